"""The `quantiles` method: its result table, missing values and argument validation."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polars_probest import ProbError
from tests.execution.test_quantiles import LEVELS, compute_expected_quantiles


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.floats(allow_nan=False), st.integers(1, 5)), min_size=1
    ),
    st.lists(st.floats(0, 1), min_size=1, max_size=4),
    st.sampled_from([None, "n"]),
)
def test_quantiles_of_arbitrary_floats_match_numpy(rows, levels, weights):
    frame = pl.DataFrame(rows, ["g", "x", "n"], orient="row")
    table = frame.prob.quantiles("x", levels, "g", weights=weights)
    assert table["quantile"].equals(compute_expected_quantiles(frame, levels, weights))


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_fractional_weights_of_any_scale_match_numpy(prob, scale):
    random = np.random.default_rng(2)
    frame = pl.DataFrame(
        {"g": random.integers(0, 40, 2000), "x": random.normal(size=2000), "w": random.random(2000)}
    )
    table = prob(frame).quantiles("x", LEVELS, "g", weights=pl.col("w") * scale)
    assert table["quantile"].equals(compute_expected_quantiles(frame, LEVELS, "w"))


@pytest.mark.parametrize(("value", "expected"), [(np.nan, None), (np.inf, np.inf)])
def test_column_without_finite_values(prob, value, expected):
    table = prob({"x": np.full(30_000, value), "n": 2}).quantiles("x", 0.5, weights="n")
    assert table["quantile"].to_list() == [expected]


def test_missing_values_binned_groups_and_special_column_names(prob):
    frame = pl.DataFrame({"*": [1.0, float("nan"), 3.0, 8.0, None], "count": [1, 1, None, 2, 3]})
    assert prob(frame).quantiles("*", 0.5).rows() == [(0.5, 3, 3)]
    table = prob(frame).quantiles("*", 1, "*", bins={"*": [0, 5, 10]})
    assert table.rows() == [(0, 5, 1, 3, 2), (5, 10, 1, 8, 1)]
    table = prob(frame).quantiles("*", [1, 0], "count", nulls="drop")
    assert table.rows() == [(1, 1, 1, 1), (1, 0, 1, 1), (2, 1, 8, 1), (2, 0, 8, 1)]
    assert prob(frame.clear()).quantiles("*", 0.5, "count").schema == table.schema
    for frame_without_values in frame.clear(), frame[4:], {"*": [None]}:
        assert prob(frame_without_values).quantiles("*", 0.5).rows() == [(0.5, None, 0)]


def test_invalid_arguments_raise(prob):
    frame = {"x": [dt.date(2020, 1, 1)], "text": "a", "q": 1, "w": -1}
    for q in 1.5, [0.5, -0.1], float("nan"), "0.5", True:
        with pytest.raises(ProbError, match="`q` must be a finite number from 0 to 1"):
            prob(frame).quantiles("x", q)
    with pytest.raises(ProbError, match="'text' has dtype String, which has no quantiles"):
        prob(frame).quantiles("text", 0.5)
    with pytest.raises(ProbError, match="'x' has over 100 distinct values"):
        prob({"x": np.arange(200.0), "y": 1}).quantiles("y", 0.5, "x")
    with pytest.raises(ProbError, match="two columns named 'q'"):
        prob(frame).quantiles("x", 0.5, "q")
    with pytest.raises(ProbError, match="must be finite and not negative"):
        prob(frame).quantiles("x", 0.5, weights="w")
    with pytest.raises(ProbError, match="sum of the weights overflows"):
        prob({"x": [1, 2], "w": 1e308}).quantiles("x", 0.5, weights="w")
