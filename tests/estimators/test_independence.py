"""`independence`, against SciPy and the definition of Rao and Scott's test."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import polars_probest as pp
from tests.helpers import expect_prob_error
from tests.surveys import DESIGN, SURVEY, create_count_rows, create_survey_rows


@pytest.mark.parametrize("shape", [(2, 2), (3, 5), (6, 2)])
def test_independence_agrees_with_scipy(prob, shape):
    counts = np.random.default_rng(0).integers(15, 60, (3, *shape))
    rows = create_count_rows(counts, "s", "a", "b")
    oracles = [stats.chi2_contingency(t, correction=False) for t in (counts.sum(axis=0), *counts)]
    actual = prob(rows).independence("a", "b", weights="n")
    assert (actual.statistic, actual.p_value, actual.df) == approx(oracles[0][:3])
    assert actual.cramers_v == approx(stats.contingency.association(counts.sum(axis=0)))
    actual = prob(rows).independence("a", "b", "s", weights="n")
    statistic, df = (sum(oracle[i] for oracle in oracles[1:]) for i in (0, 2))
    assert (actual.statistic, actual.p_value) == approx((statistic, stats.chi2.sf(statistic, df)))
    stored = rows.prob.distribution("b", "s", "a", weights="n").independence("a", "b", "s")
    assert vars(stored) == approx(vars(actual), rel=1e-12)


def test_sparse_tables_get_the_permutation_p_value():
    assert create_count_rows([[3, 0], [1, 9]], "a", "b").prob.independence(
        "a", "b", weights="n"
    ).p_value == approx(stats.fisher_exact([[3, 0], [1, 9]]).pvalue)
    counts = np.array([[2, 0, 1], [0, 3, 1], [1, 0, 9]])
    expected = stats.contingency.expected_freq(counts)
    tables = stats.random_table(counts.sum(axis=1), counts.sum(axis=0)).rvs(200_000, random_state=0)
    statistics = ((np.array([counts, *tables]) - expected) ** 2 / expected).sum(axis=(1, 2))
    actual = create_count_rows(counts, "a", "b").prob.independence("a", "b", weights="n")
    assert actual.statistic == approx(statistics[0])
    assert actual.p_value == approx(np.mean(statistics >= statistics[0] - 1e-9), abs=0.003)
    assert (
        actual.p_value
        == create_count_rows(counts.T[::-1], "a", "b")
        .prob.independence("a", "b", weights="n")
        .p_value
    )
    # One row in a column of its own falls in the first row with that row's share.
    huge = create_count_rows([[10**9, 1], [9 * 10**9, 0], [10**10, 0]], "a", "b")
    assert huge.prob.independence("a", "b", weights="n").p_value == approx(0.05, abs=0.01)


def test_constant_or_empty_variables_give_no_statistic(prob):
    rows = pl.DataFrame({"a": [1, 1], "b": [1, 2]})
    assert prob(rows).independence("a", "b") == pp.Independence(0, 0, 1, None)
    assert prob(rows.clear()).independence("a", "b") == pp.Independence(None, 0, None, None)
    with expect_prob_error("`independence` needs a sample size"):
        prob(create_survey_rows(0)).independence("y", "g", weights="w")


def compute_rao_scott_p_value(rows):
    """Return the F test of `svychisq` for `g` and `y`, from dense interaction contrasts."""
    totals = np.zeros((6, 4, 3, 2))
    np.add.at(
        totals,
        tuple(rows["stratum", "psu", "g", "y"].cast(pl.Int64).to_numpy().T),
        rows["w"].to_numpy(),
    )
    totals = totals.reshape(6, 4, 6) / totals.sum()
    cells = totals.sum(axis=(0, 1))
    residuals = totals - totals.sum(axis=2, keepdims=True) * cells
    covariance = sum(4 * np.cov(stratum.T) for stratum in residuals)
    contrasts = np.kron([[1, 0], [0, 1], [-1, -1]], [[1], [-1]]) / cells[:, None]
    effects = np.linalg.solve(contrasts.T * cells @ contrasts, contrasts.T @ covariance @ contrasts)
    statistic = stats.chi2_contingency(cells.reshape(3, 2), correction=False).statistic
    degrees = np.trace(effects) ** 2 / np.trace(effects @ effects)
    return stats.f.sf(statistic / np.trace(effects), degrees, degrees * 18)


def test_design_p_value_is_at_least_that_of_svychisq(prob):
    ratios = []
    for seed in range(6):
        rows = create_survey_rows(seed)
        actual = prob(rows).independence("g", "y", **SURVEY, **DESIGN)
        ratios.append(actual.p_value / compute_rao_scott_p_value(rows))
    assert min(ratios) == approx(1) and max(ratios) < 2
    counted = rows.prob.distribution(pl.exclude("w"), **SURVEY)
    assert vars(counted.independence("g", "y", **DESIGN)) == approx(vars(actual))


def test_copying_each_row_within_its_cluster_adds_no_evidence(prob):
    rows = create_survey_rows(0).with_row_index()
    once, repeated = (
        prob(pl.concat([rows] * k)).independence("g", "y", cluster="index").p_value for k in (1, 20)
    )
    assert repeated == approx(once)
    with expect_prob_error("need weight_kind"):
        prob(rows).independence("g", "y", cluster="unit", weights="w")
