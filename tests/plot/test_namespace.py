"""Tests of `polars_probest.plot.namespace`."""

import polars as pl
import pytest

import polars_probest as pp
from tests.plot.frames import MIXED_FRAME


def test_invalid_arguments_raise_prob_error():
    plot = MIXED_FRAME.prob.plot
    with pytest.raises(pp.ProbError, match=r"`plot.rate` has no option 'colour'.*'shrink'"):
        plot.rate(pl.col("x") > 0, colour="red")
    with pytest.raises(pp.ProbError, match="`title` must be a str, got 3"):
        plot.hist("x", title=3)
    with pytest.raises(pp.ProbError, match="cumulative chart shows one variable"):
        plot.hist("x", "z", cumulative=True)
