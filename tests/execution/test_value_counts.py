"""Edges that are derived from value counts, in the same pass as the table."""

from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_probest as pp
from polars_probest.execution import summary
from polars_probest.execution.config import get_config, use_config
from tests.helpers import assert_rows_within_bounds, create_streaming_frame

ROW_COUNT = 6000
CONVERSIONS = {
    "integer": lambda value: value,
    "float": lambda value: {0: -0.0, 1: float("nan")}.get(value, float(value)),
    "tenths": lambda value: value / 10,
    "date": lambda value: date(2020, 1, 1) + timedelta(value),
    "decimal": lambda value: Decimal(value) / 4,
}


def create_frame(kind, unsampled_value=3):
    random = np.random.default_rng(0)
    values = [*(random.geometric(0.3, ROW_COUNT - 2).clip(0, 12) - 3).tolist(), unsampled_value, 2]
    x = pl.Series([*map(CONVERSIONS[kind], values)]).scatter([5, 50], None)
    group = pl.Series(["a", "b", None]).gather(random.integers(0, 3, ROW_COUNT))
    return pl.DataFrame({"x": x, "group": group})


@pytest.fixture
def sketched_row_counts(monkeypatch, configure):
    """The number of values in each call that builds a sketch."""
    configure(min_value_count_row_count=0, value_sample_row_count=1000)
    row_counts, build_sketch = [], summary._build_sketch

    def record_call(scan, values, weights):
        row_counts.append(len(values))
        return build_sketch(scan, values, weights)

    monkeypatch.setattr(summary, "_build_sketch", record_call)
    return row_counts


@pytest.mark.parametrize("kind", CONVERSIONS)
@pytest.mark.parametrize(
    "options",
    [{}, {"given": "group", "nulls": "keep"}, {"given": "group", "nulls": "drop"}],
    ids=["plain", "keep", "drop"],
)
@pytest.mark.parametrize("bins", ["auto", pp.Bins.quantiles(4)], ids=["auto", "quantiles"])
def test_one_pass_equals_sketch_then_count(prob, sketched_row_counts, kind, options, bins):
    frame = create_frame(kind)
    table = prob(frame).hist("x", bins=bins, **options)
    assert 0 < max(sketched_row_counts) < 50
    with use_config(replace(get_config(), max_value_count_cell_count=0)):
        assert_frame_equal(table, prob(frame).hist("x", bins=bins, **options), check_exact=True)
    assert max(sketched_row_counts) > 1000


@pytest.mark.parametrize("unsampled_value", [10**6, float("inf")])
def test_unsampled_value_needs_no_second_pass(prob, sketched_row_counts, unsampled_value):
    frame = create_frame("float", unsampled_value)
    table = prob(frame).hist("x", bins=pp.Bins.quantiles(4))
    assert 0 < max(sketched_row_counts) < 50
    assert_rows_within_bounds(frame["x"], table)


@pytest.mark.parametrize("nulls", ["keep", "drop", None])
@pytest.mark.parametrize("other_bins", ["auto", 3, [0, 2, 5]])
def test_two_binned_variables_equal_two_passes(prob, sketched_row_counts, nulls, other_bins):
    frame = create_frame("float").with_columns(y=pl.col("x").shift(7).abs().sqrt())
    options = {"bins": {"x": "auto", "y": other_bins}, "nulls": nulls}
    table = prob(frame).hist("x", "y", **options)
    assert 0 < max(sketched_row_counts) < 200
    with use_config(replace(get_config(), max_value_count_cell_count=0)):
        assert_frame_equal(table, prob(frame).hist("x", "y", **options), check_exact=True)


def test_column_that_proves_continuous_takes_two_passes(configure, sketched_row_counts):
    configure(max_value_count_cell_count=100, value_sample_row_count=100)
    values = pl.Series("x", [0.0, 2.0] * 2000 + [*np.random.default_rng(0).normal(size=5000)])
    table = create_streaming_frame(values.to_frame()).prob.hist("x").collect()
    assert max(sketched_row_counts) > 1000
    assert_rows_within_bounds(values, table)
