"""Tests of `polars_probest.plot.decisions`."""

import numpy as np
import polars as pl
from pytest import approx
from scipy.stats import norm

import polars_probest as pp
from tests.plot.rendering import RenderedChart


def test_shaded_area_equals_bayes_error():
    rendered = RenderedChart(
        pp.BayesClassifier.from_densities({0: norm(0, 1), 1: norm(2, 1)}).plot()
    )
    error_area = [point for point in rendered.get_marks("area") if point.fill == "#222222"]
    x, y = (
        rendered.read_values(channel, [getattr(point, channel) for point in error_area])
        for channel in "xy"
    )
    assert np.trapezoid(y[x.argsort()], np.sort(x)) == approx(norm.cdf(-1), abs=0.004)
    assert rendered.read_values("x", [rule.x for rule in rendered.get_dashed_rules()]) == approx(
        [1], abs=0.02
    )
    assert -6 < x.min() < -3


def test_region_opacity_encodes_probability():
    cells = [("p", "u", 10), ("p", "v", 6), ("q", "u", 0), ("q", "v", 4)]
    frame = pl.DataFrame(
        [(a, b, i < n) for a, b, n in cells for i in range(10)], list("aby"), orient="row"
    )
    rendered = RenderedChart(frame.prob.classifier("y", model="joint").plot())
    no, yes = [item.fill for item in rendered.items if item.role == "legend-symbol"][:2]
    assert [cell.fill for cell in rendered.get_marks("rect")] == [yes, yes, no, no]
    assert [cell.opacity for cell in rendered.get_marks("rect")] == approx([1, 0.32, 1, 0.32])
