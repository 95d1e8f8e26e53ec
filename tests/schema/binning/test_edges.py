"""Edge placement, and the assignment of values to bins."""

import math
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from polars.testing.parametric import series
from pytest import approx

from polars_probest import Bins
from tests.helpers import assert_rows_within_bounds
from tests.schema.binning.helpers import DERIVED_SPECS, compute_histogram


@pytest.mark.parametrize(
    ("values", "bins", "counts"),
    [
        ([0, 0.4, 0.9], 3, [1, 1, 1]),
        (np.arange(22.0), Bins.regular(22, range=(0, 22)), [1] * 22),
        ([0.1, 0.2, 0.3, 0.7], Bins.width(0.1), [1, 1, 1, 0, 0, 0, 1]),
        (np.float32([0.1, 0.2, 0.3, 0.7]), Bins.width(0.1), [1, 1, 1, 0, 0, 0, 1]),
        (np.float32([0.7]), [0, 0.7, 1], [0, 1]),
        ([-3e-20, 3e-20], [-4, 0, 4], [1, 1]),
        ([2, 20, 20.0000001], [0, 10, 20], [1, 0, 2]),
        ([1, 2, 5, math.inf], 2, [2, 1, 1]),
        ([1.0, -math.inf, math.inf], [-math.inf, 0, math.inf], [1, 1, 1]),
        ([2**60 + i for i in range(4)], 2, [2, 2]),
        ([2**60 + i for i in range(4)], Bins.quantiles(2), [2, 2]),
        (np.int8([-100, 110]), 2, [1, 1]),
        (np.int8([-128, 127]), [-1000, -128, 0, 128, 1000], [0, 1, 1, 0]),
        (np.uint64([0, 2**64 - 1]), 2, [1, 1]),
        ([1, 2, 3], [0.5, 1.2, 1.7, 3.5], [1, 0, 2]),
        ([5] * 7 + [6, 8, 9], Bins.quantiles(3), [7, 3]),
        ([*range(-30, 0), *[0] * 40, *range(1, 31)], Bins.quantiles(3), [30, 40, 30]),
        ([1.0] * 24 + [2] * 26 + [3] * 26 + [4] * 24, Bins.quantiles(4), [24, 26, 26, 24]),
        (list(range(10)), Bins.quantiles(3), [4, 3, 3]),
        ([-1.7e308, 1.7e308], 10, [1, *[0] * 8, 1]),
        ([0, 10, 100], Bins.regular(10, range=(0, 100)), [1, 1, *[0] * 7, 1]),
        ([1.0, 10, 100, 1000], Bins.log(3), [1, 1, 2]),
        ([-1.0, 0, 1, 100], Bins.log(2), [2, 1, 1]),
        ([Decimal("0.10"), Decimal("0.30")], [0.1, 0.3, 0.5], [1, 1]),
        ([0.9, 1.0], Bins.width(1, origin=0.95), [1, 1]),
    ],
)
def test_bin_counts_match_expected_values(prob, values, bins, counts):
    frame = pl.DataFrame({"x": values}, strict=False)
    table = prob(frame).hist("x", bins=bins)
    assert table["count"].to_list() == counts
    assert_rows_within_bounds(frame["x"], table)


def test_density_is_probability_divided_by_width():
    assert compute_histogram([0.5, 1.5, 3, 9], [0, 2, 10])["density"].to_list() == [0.25, 0.0625]
    assert compute_histogram(range(1, 11), 4)["density"].to_list() == approx([0.1] * 4)
    assert compute_histogram([2.0, 20], [0, 10, 20]).row(-1) == (20, None, 1, 2, 0.5, None)
    assert compute_histogram([date(2024, 1, 1)], Bins.width("1w"))["density"].item() == 1 / 7
    assert compute_histogram([timedelta(seconds=1)], Bins.width("1m"))["density"].item() == 1 / 60
    assert compute_histogram([Decimal("0.10")], Bins.width(0.25))["density"].item() == 4


@pytest.mark.parametrize(
    ("values", "bins", "density"),
    [
        (pl.Series([time(23, 30)]), Bins.width("1h"), 1 / 3600),
        (pl.Series([2**63 - 1]), 1, 1),
        (pl.Series([Decimal("9.9")], dtype=pl.Decimal(2, 1)), 1, 10),
    ],
)
def test_out_of_range_edge_is_null_and_density_is_defined(prob, values, bins, density):
    table = prob({"x": values}).hist("x", bins=bins)
    assert table.select("x_right", "count", "density").row(0) == (None, 1, approx(density))


ORDERED_DTYPES = [
    *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128, pl.UInt8, pl.UInt32, pl.UInt64),
    *(pl.Float16, pl.Float32, pl.Float64, pl.Decimal(12, 3), pl.Decimal(38, 2), pl.Date, pl.Time),
    *(pl.Datetime("ns"), pl.Datetime("us", "UTC"), pl.Duration("ms")),
]


@pytest.mark.parametrize("dtype", ORDERED_DTYPES, ids=str)
@given(
    data=st.data(),
    bins=st.sampled_from(DERIVED_SPECS),
    backend=st.sampled_from(["polars", "kernel"]),
)
def test_rows_lie_within_reported_bounds(dtype, data, bins, backend):
    values = data.draw(series(dtype=dtype, min_size=1, max_size=12))
    table = compute_histogram(values, bins, backend=backend)
    finite = values.filter(values.is_finite()) if dtype.is_float() else values.drop_nulls()
    if len(finite):
        assert_rows_within_bounds(values, table)
        assert table["x_left"].to_physical().drop_nulls()[0] <= finite.to_physical().min()


@given(
    rows=st.lists(st.tuples(st.integers(1, 60), st.integers(0, 4)), min_size=1, max_size=30),
    bins=st.sampled_from([*DERIVED_SPECS, Bins.log(3), Bins.width(2)]),
    dtype=st.sampled_from([pl.Int64, pl.Float64]),
)
def test_frequency_weights_equal_repeated_rows(rows, bins, dtype):
    frame = pl.DataFrame(rows, {"x": dtype, "w": pl.Int64}, orient="row")
    repeated = compute_histogram(
        pl.Series([x for x, w in rows for _ in range(w)], dtype=dtype), bins
    )
    assert_frame_equal(frame.prob.hist("x", bins=bins, weights="w"), repeated, check_dtypes=False)
