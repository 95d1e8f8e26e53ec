"""Tests of `polars_probest.plot.tails`."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.stats import norm

import polars_probest as pp
from tests.plot.rendering import RenderedChart


def test_long_tail_is_merged_into_overflow_bar():
    values = np.r_[norm.ppf(np.linspace(0.001, 0.999, 990)), np.geomspace(10, 1e6, 10)]
    rendered = RenderedChart(pl.DataFrame({"x": values}).prob.plot.hist("x"))
    assert rendered.get_labels("x")[-1].endswith("+")
    assert rendered.get_texts() == ["1.0%"]
    assert sum(bar.width for bar in rendered.get_marks("rect") if bar.height > 30) > 150


@pytest.mark.parametrize("bins", [pp.Bins.log(12), None])
@pytest.mark.parametrize("zero_count", [0, 100])
def test_skewed_values_get_log_axis(bins, zero_count):
    frame = pl.DataFrame({"ms": np.r_[np.zeros(zero_count), np.geomspace(1, 1e6, 1200)]})
    rendered = RenderedChart(frame.prob.plot.hist("ms", bins=bins))
    bars = rendered.get_marks("rect")[bool(zero_count) :]
    assert rendered.read_values("x", [bars[0].x, bars[-1].x2], log=True) == approx(
        [1, 1e6], rel=0.05
    )
    assert min(bar.width for bar in bars) > 10
    assert rendered.read_bar_heights()[bool(zero_count) :] == approx(
        1200 / frame.height / 6, rel=0.05
    )
    assert ("< 1" in rendered.get_labels("x")) == bool(zero_count)
