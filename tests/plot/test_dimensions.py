"""Tests of `polars_probest.plot.dimensions`."""

import numpy as np
import polars as pl
import pytest

import polars_probest as pp
from tests.plot.frames import create_event_frame
from tests.plot.rendering import RenderedChart, parse_rgb


def test_enum_levels_keep_declared_order():
    frame = create_event_frame(low=(1, 10), high=(9, 10), mid=(5, 10))
    frame = frame.cast({"group": pl.Enum(["low", "mid", "high"])})
    assert RenderedChart(frame.prob.plot.rate("event", "group")).get_labels("y") == [
        "low",
        "mid",
        "high",
    ]


def test_high_cardinality_second_group_uses_panels_up_to_limit():
    frame = pl.DataFrame({"a": "x", "b": [f"{i:02}" for i in range(61)], "event": True})
    rendered = RenderedChart(frame[:8].prob.plot.rate("event", ["a", "b"]))
    assert rendered.get_texts("title-text")[:8] == [f"b: {b:02}" for b in range(8)]
    with pytest.raises(pp.ProbError, match="61 panels"):
        frame.prob.plot.rate("event", ["a", "b"])


@pytest.mark.parametrize("groups", [list("abcdefghijkl"), range(12)])
def test_twelve_groups_get_distinct_colors(groups):
    frame = pl.DataFrame({"g": groups, "x": np.arange(12.0)})
    colors = {
        point.stroke
        for point in RenderedChart(frame.prob.plot.hist("x", given="g")).get_marks("line")
    }
    points = np.array([*map(parse_rgb, colors)])
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    assert len(colors) == 12
    assert distances[~np.eye(12, dtype=bool)].min() > 40
