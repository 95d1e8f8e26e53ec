"""The linear regression that `fill_missing` averages with the trees' median."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from polars_probest.models.density.gaussian import Gaussian

c = pl.col


def create_sums(row_count, seed):
    a, b = np.random.default_rng(seed).integers(0, 100, (2, row_count))
    return pl.DataFrame({"a": a, "b": b, "total": a + b})


@given(st.integers(0, 2**32))
def test_predictions_equal_the_schur_complement(seed):
    rng = np.random.default_rng(seed)
    means, covariance = rng.normal(size=5), np.cov(rng.normal(size=(5, 12)))
    values = np.where(rng.random((20, 5)) < 0.5, np.nan, rng.normal(size=(20, 5)))
    gaussian = Gaussian(means, np.linalg.inv(covariance), np.ones(5))
    for row, filled, variances in zip(values, *gaussian.predict_missing(values), strict=True):
        missing, known = np.isnan(row), ~np.isnan(row)
        slopes = np.linalg.solve(covariance[known][:, known], covariance[known][:, missing]).T
        assert filled[missing] == approx(means[missing] + slopes @ (row - means)[known])
        residual = covariance[missing][:, missing] - slopes @ covariance[known][:, missing]
        assert variances[missing] == approx(residual.diagonal())


def test_fit_recovers_the_covariance_despite_missing_values():
    rng, covariance = np.random.default_rng(0), np.array([[1, 0.8], [0.8, 1]])
    values = rng.multivariate_normal([0, 0], covariance, 20_000)
    values[rng.random(values.shape) < 0.3] = np.nan
    gaussian = Gaussian.from_rows(values, np.ones(len(values)), 2)
    assert np.linalg.inv(gaussian.precision) == approx(covariance, abs=0.04)


@pytest.mark.parametrize("shape", [(60, 30), (40, 80), (1000, 30)], ids=str)
def test_variance_is_that_of_new_rows(shape):
    rng, (row_count, column_count) = np.random.default_rng(0), shape
    values = rng.normal(size=(row_count + 2000, column_count))
    values = (values + rng.normal(size=(len(values), 1))) / 2**0.5
    gaussian = Gaussian.from_rows(values[:row_count], np.ones(row_count), column_count)
    is_hidden = np.arange(2000)[:, None] % column_count == np.arange(column_count)
    filled, variances = gaussian.predict_missing(np.where(is_hidden, np.nan, values[row_count:]))
    squared_errors = (filled - values[row_count:])[is_hidden] ** 2
    assert variances[is_hidden].mean() == approx(squared_errors.mean(), rel=0.25)


@pytest.mark.parametrize(
    "dtype",
    [pl.UInt8, pl.Float32, pl.Decimal(9, 2), pl.Date, pl.Datetime("ms", "Asia/Tokyo")],
    ids=str,
)
def test_linear_relation_is_filled_exactly_in_the_dtype(dtype):
    frame = create_sums(500, 0).cast({"total": dtype})
    rows = create_sums(100, 1).filter(c("total").is_between(30, 170)).cast({"total": dtype})
    filled = frame.prob.fit_density().fill_missing(rows.with_columns(total=pl.lit(None, dtype)))
    assert filled.schema == rows.schema
    actual, expected = (f["total"].to_physical().cast(float).to_numpy() for f in (filled, rows))
    assert actual == approx(expected, abs=0.01)


def test_another_time_unit_gives_the_same_values():
    frame = (create_sums(500, 0) * 1000).cast(pl.Duration("ms"))
    model, rows = frame.prob.fit_density(), frame.head(20).cast(pl.Duration("ns"))
    filled = model.fill_missing(rows.with_columns(b=pl.lit(None, pl.Duration("ns"))))
    assert (filled["b"] - rows["b"]).dt.total_milliseconds().abs().max() <= 1


def test_filled_values_stay_in_the_training_range():
    frame = create_sums(500, 0).cast(float)
    rows = pl.DataFrame({"a": [1e300, -np.inf, -500.0], "b": 5.0, "total": np.nan})
    filled = frame.prob.fit_density().fill_missing(rows)["total"]
    assert filled.is_between(frame["total"].min(), frame["total"].max()).all()


def test_dominant_value_is_filled_exactly():
    rng = np.random.default_rng(0)
    amounts = np.where(rng.random(2000) < 0.9, 2.5, rng.lognormal(5, 1, 2000))
    frame = pl.DataFrame({"x": rng.normal(size=2000), "amount": amounts})
    filled = frame.prob.fit_density().fill_missing(frame.with_columns(amount=np.nan))
    assert filled["amount"].unique().to_list() == [2.5]
