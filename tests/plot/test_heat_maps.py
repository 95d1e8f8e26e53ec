"""Tests of `polars_probest.plot.heat_maps`."""

import numpy as np
import polars as pl
from pytest import approx

import polars_probest as pp
from tests.plot.rendering import RenderedChart, parse_rgb


def test_log_binned_heat_map_has_gradient_and_legend():
    frame = pl.DataFrame(np.exp(np.random.default_rng(0).normal(5, 2, (5000, 2))), ["a", "b"])
    rendered = RenderedChart(frame.prob.plot.hist("a", "b", bins=pp.Bins.log(10)))
    cells = rendered.get_marks("rect")
    darkest = min(cells, key=lambda cell: sum(parse_rgb(cell.fill)))
    assert abs(np.log(rendered.read_values("x", darkest.x + darkest.width / 2, log=True)) - 5) < 1.5
    assert min(min(cell.width, cell.height) for cell in cells) > 30
    assert len({cell.fill for cell in cells}) > 15
    assert rendered.get_texts("legend-title") == ["density"]
    assert any(item.role == "legend-gradient" for item in rendered.items)


def test_joint_shows_probabilities():
    frame = pl.DataFrame({"a": ["p", "q", "q", None], "b": ["u", "v", "v", "v"]})
    rendered = RenderedChart(frame.prob.plot.joint("a", "b"))
    cells = [
        (rendered.get_nearest_label("x", t.x), rendered.get_nearest_label("y", t.y), t.text)
        for t in rendered.get_marks("text")
    ]
    assert cells == [("p", "u", "25.0%"), ("q", "v", "50.0%"), ("missing", "v", "25.0%")]
    bars = RenderedChart(frame.prob.plot.joint("a"))
    assert bars.get_labels("y") == ["q", "p", "missing"]
    assert bars.read_values("x", [bar.x2 for bar in bars.get_marks_by_row("rect")]) == approx(
        [0.5, 0.25, 0.25], abs=0.003
    )


def test_long_labels_are_rotated_so_that_all_fit_in_1000_pixels():
    labels = pl.Series([f"a long label {index}" for index in range(16)])
    frame = labels.to_frame("a").join(labels.to_frame("b"), how="cross")
    rendered = RenderedChart(frame.prob.plot.joint("a", "b"))
    x_labels = [item for item in rendered.items if (item.role, item.channel) == ("axis-label", "x")]
    assert sorted((label.text, label.angle % 360) for label in x_labels) == [
        (text, 270) for text in labels.sort()
    ]
    assert rendered.width < 1000
