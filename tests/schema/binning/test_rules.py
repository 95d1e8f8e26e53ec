"""Named rules that choose the bin count."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import polars_probest as pp
from tests.helpers import get_bin_edges
from tests.schema.binning.helpers import compute_histogram


@pytest.mark.parametrize("value_type", [int, float])
def test_auto_gives_each_of_few_values_one_bin(prob, value_type):
    table = prob({"x": np.repeat(np.arange(1, 7), 500).astype(value_type)}).hist("x")
    assert table["density"].to_list() == approx([1 / 6] * 6)


def test_rule_bin_count_is_capped():
    assert compute_histogram([0.0, 5, 5, 5, 5 + 1e-9, 5 + 1e-9, 5 + 1e-9, 60.0], "fd").height <= 100


@pytest.mark.parametrize("rule", ["sqrt", "sturges", "scott", "fd"])
@pytest.mark.parametrize("size", [12, 100, 5000])
def test_rules_match_numpy(rule, size):
    values = np.random.default_rng(size).gamma(2, size=size)
    assert get_bin_edges(compute_histogram(values, rule)) == approx(
        np.histogram_bin_edges(values, rule)
    )


def test_cv_minimizes_leave_one_out_risk():
    values = np.random.default_rng(0).normal(size=500)
    assert (
        compute_histogram(values, "cv").height == len(np.histogram_bin_edges(values, "stone")) - 1
    )


@pytest.mark.parametrize(
    "distribution", [stats.cauchy(), stats.lognorm(3), stats.zipf(1.5), stats.norm()]
)
def test_auto_bounds_bin_count_on_heavy_tails(distribution):
    values = distribution.rvs(200_000, random_state=0)
    table = compute_histogram(values)
    assert 20 <= table.height <= 130
    assert table["prob"].max() < 0.5
    assert table["density"].null_count() == 0


def test_auto_bounds_bin_count_by_sample_size_and_dimension():
    points = pl.DataFrame(np.random.default_rng(0).normal(size=(20_000, 4)), list("abcd"))
    assert points.prob.hist("a", weights=pl.lit(50_000)).height <= 100
    bins = [points.prob.hist(*"abcd"[:d])["a_left"].n_unique() for d in (1, 2, 4)]
    assert bins[0] > bins[1] > bins[2]


def test_auto_avoids_aliasing_on_rounded_data():
    values = np.random.default_rng(0).integers(0, 250, 100_000) / 10
    assert compute_histogram(values)["density"].to_list() == approx(
        [1 / 25] * compute_histogram(values).height, rel=0.2
    )


def test_rule_requires_weight_kind_for_fractional_weights():
    frame = pl.DataFrame({"x": np.arange(100.0), "w": 0.5})
    with pytest.raises(pp.ProbError, match="weight_kind"):
        frame.prob.hist("x", weights="w")
    assert frame.prob.hist("x", bins="sqrt", weights="w", weight_kind="survey").height == 10
