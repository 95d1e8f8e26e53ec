"""Tests of `polars_probest.plot.histograms`."""

import numpy as np
import polars as pl
from pytest import approx

import polars_probest as pp
from tests.plot.frames import MIXED_FRAME
from tests.plot.rendering import RenderedChart


def test_histogram_includes_out_of_range_and_missing_values():
    frame = pl.DataFrame({"x": [-1, 0.5, 1.5, 3, 9, 99, 99, 99, None, float("nan")]}, strict=False)
    rendered = RenderedChart(frame.prob.plot.hist("x", bins=[0, 2, 10]))
    below, first, second, above, missing = bars = rendered.get_marks("rect")
    assert rendered.read_values("x", [first.x, second.x, second.x2]) == approx([0, 2, 10], abs=0.05)
    assert rendered.read_bar_heights()[1:3] == approx([2 / 8 / 2, 2 / 8 / 8], abs=0.001)
    overflow_labels = [
        rendered.get_nearest_label("x", (bar.x + bar.x2) / 2) for bar in (below, above, missing)
    ]
    assert overflow_labels == ["< 0", "10+", "missing"]
    assert rendered.get_texts() == ["12.5%", "37.5%", "20.0%"]
    areas = np.array([bar.width * bar.height for bar in bars[:4]])
    assert areas / areas.sum() == approx([1 / 8, 2 / 8, 2 / 8, 3 / 8])
    dropped = RenderedChart(frame.prob.plot.hist("x", bins=[0, 2, 10], nulls="drop"))
    assert len(dropped.get_marks("rect")) == 4
    assert "2 rows where x is missing" in dropped.subtitle


def test_grouped_histogram_data_is_deterministic():
    first, *others = (MIXED_FRAME.prob.plot.hist("x", given="word").data for _ in range(4))
    assert others == [first] * 3


def test_cumulative_histogram_matches_cdf():
    frame = pl.DataFrame({"x": [-1, 0, 1, 1, 1, 2, 3, 3, 9, 9]})
    rendered = RenderedChart(frame.prob.plot.hist("x", bins=[0, 1, 2, 4], cumulative=True))
    curve = rendered.get_marks("line")
    assert rendered.read_values("x", [point.x for point in curve]) == approx([0, 1, 2, 4], abs=0.02)
    assert rendered.read_values("y", [point.y for point in curve]) == approx(
        [0.1, 0.2, 0.5, 0.8], abs=0.005
    )
    assert rendered.get_texts() == ["10.0%", "20.0%"]


def test_small_group_does_not_set_y_axis_and_legend_shows_sizes():
    values = np.r_[np.linspace(0, 99.9, 2000), np.full(12, 50.0)]
    frame = pl.DataFrame({"x": values, "group": ["large"] * 2000 + ["small"] * 12})
    rendered = RenderedChart(frame.prob.plot.hist("x", given="group", bins=pp.Bins.width(5)))
    assert rendered.get_texts("legend-label") == ["large (n = 2,000)", "small (n = 12)"]
    # The density is 0.01 in the large group, and 0.2 at the peak of the small group.
    assert 0.01 <= float(rendered.get_labels("y")[0]) < 0.02
    assert len({point.fill for point in rendered.get_marks("area")}) == 1
    assert len({point.stroke for point in rendered.get_marks("line")}) == 2
    assert "clipped" in rendered.subtitle


def test_overflow_bar_does_not_compress_the_other_bars():
    frame = pl.DataFrame({"x": [-1.0] * 9000 + [0.5, 1.5] * 500})
    rendered = RenderedChart(frame.prob.plot.hist("x", bins=[0, 1, 2]))
    assert rendered.read_bar_heights() == approx([0.075, 0.05, 0.05], abs=0.001)
    assert rendered.get_texts() == ["90.0%"]
