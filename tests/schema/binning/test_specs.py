"""Validation of the `bins` argument, and the dtype of the edges."""

import math
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import polars_probest as pp
from polars_probest import Bins
from tests.schema.binning.helpers import compute_histogram


@pytest.mark.parametrize(
    ("dtype", "bins", "expected"),
    [
        (pl.Int8, 2, pl.Int64),
        (pl.Int64, [0.0, 9.0], pl.Int64),
        (pl.UInt64, 2, pl.Int128),
        (pl.Int32, Bins.width(0.5), pl.Float64),
        (pl.Float32, [0, 9], pl.Float32),
        (pl.Decimal(5, 2), 2, pl.Decimal(5, 2)),
    ],
)
def test_edge_dtype_depends_on_column_and_spec(prob, dtype, bins, expected):
    assert (
        prob({"x": pl.Series([1, 2]).cast(dtype)}).hist("x", bins=bins)["x_left"].dtype == expected
    )


@pytest.mark.parametrize(
    ("values", "bins", "cause"),
    [
        ([1.0], [3, 1], "strictly increase"),
        ([1.0], [0, 1, 1], "strictly increase"),
        ([1.0], [0, math.nan], "NaN"),
        ([1.0], [0], "from 2 to"),
        ([1.0], [0, "a"], "cannot be compared"),
        ([1.0], 0, "must be an integer"),
        ([1.0], 10**9, "1,000,000"),
        ([1.0], 2.5, "must be a count"),
        ([1.0], "rice", "must be a count"),
        ([1.0], "supervised", "needs classes"),
        ([1.0], Bins.regular(2, range=(1, 1)), "low below high"),
        ([0.0, 1e12], Bins.width(1), "limit is 1,000,000"),
        ([1.0], Bins.width("1h"), "cannot be compared"),
        ([-1.0], Bins.log(2), "positive values"),
        (np.float32([1]), [1, 1 + 1e-10], "as Float32"),
        (["a"], [0, 1], "cannot be binned"),
        (
            [datetime(2024, 1, 1, tzinfo=UTC)],
            [datetime(2024, 1, 1), datetime(2025, 1, 1)],
            "time zone",
        ),
        ([date(2024, 1, 1)], Bins.width("1h"), "multiple of the resolution"),
        ([date(2024, 1, 1)], Bins.width("soon"), "not a duration"),
        ([timedelta(1)], Bins.width("1mo"), "no fixed length"),
    ],
)
def test_invalid_bins_error_names_column_and_cause(values, bins, cause):
    with pytest.raises(pp.ProbError, match=f"'x'.*{cause}"):
        compute_histogram(values, bins)
