"""Tests of `polars_probest.plot.positions`."""

from datetime import time

import polars as pl
import pytest
from pytest import approx

import polars_probest as pp
from tests.plot.rendering import RenderedChart


def test_bin_ending_at_midnight_has_full_width():
    frame = pl.DataFrame({"t": [time(22, 30), time(23, 30)]})
    bars = RenderedChart(frame.prob.plot.hist("t", bins=pp.Bins.width("1h"))).get_marks("rect")
    assert [bar.width for bar in bars] == approx([300, 300])


@pytest.mark.parametrize(
    "values",
    [[-1.7e308, 1.7e308], [2**62, 2**62 + 1], [float("inf"), 1.0], [5, 5], [None, None]],
    ids=str,
)
def test_extreme_and_degenerate_values_are_drawn(values):
    frame = pl.DataFrame({"x": values})
    bars = RenderedChart(frame.prob.plot.hist("x", bins=2)).get_marks("rect")
    assert sum(min(bar.width, bar.height) > 10 for bar in bars) == len(set(values))
