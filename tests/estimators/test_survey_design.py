"""Survey weights, `cluster` and `strata` in `rate` and the probability tables."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from tests.surveys import BOUNDS, DESIGN, SURVEY, compute_linearized_error, create_survey_rows

c = pl.col


def compute_wilson_interval(proportion, size, degrees_of_freedom=np.inf):
    alpha = 2 * stats.norm.sf(stats.t.ppf(0.975, degrees_of_freedom))
    return proportion_confint(proportion * size, size, alpha, "wilson")


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
@pytest.mark.parametrize("design", [DESIGN, {"cluster": "unit"}, {"strata": "stratum"}, {}])
def test_effective_size_matches_linearization(prob, design, scale):
    rows = create_survey_rows(0, 1500)
    scaled = rows.with_columns(c("w") * scale)
    table = prob(scaled).rate("y", "g", **SURVEY, **design)
    for g, rate, low, high, row_count, size in table[
        "g", "prob", *BOUNDS, "rows", "effective"
    ].rows():
        domain = rows["g"].to_numpy() == g
        mean, error, degrees = compute_linearized_error(
            rows, lambda w, y, domain=domain: w @ (y * domain) / (w @ domain), design, domain
        )
        assert (rate, row_count) == (approx(mean), domain.sum())
        # Without a design, the variance lacks the factor n / (n - 1).
        assert size == approx(mean * (1 - mean) / error**2, 1e-6 if design else 1e-3)
        expected_low, expected_high = compute_wilson_interval(mean, size, degrees)
        assert 0.99 < (high - low) / (expected_high - expected_low) < 1.06
    outcomes = prob(scaled).cond("y", given="g", ci=0.95, **SURVEY, **design)
    assert_frame_equal(outcomes.filter("y")[BOUNDS], table[BOUNDS])


@pytest.mark.parametrize("design", [DESIGN, {"strata": "stratum"}])
def test_rows_with_a_null_event_define_the_design(prob, design):
    rows = create_survey_rows(3, 3000)
    # In the first stratum, the domain lies within one cluster.
    is_in_domain = (c("g") == 0) & ((c("stratum") > 0) | (c("psu") == 0))
    expected = prob(rows).rate("y", is_in_domain.alias("domain"), **SURVEY, **design)[1]
    event = pl.when(is_in_domain).then("y")
    actual = prob(rows).rate(event, **SURVEY, **design)
    assert_frame_equal(actual.drop("lift"), expected.drop("domain", "lift"))
    outcomes = prob(rows).cond(event, given=pl.lit(0), ci=0.95, **SURVEY, **design)
    assert_frame_equal(outcomes.filter("y")[BOUNDS], expected[BOUNDS])
    counted = rows.with_columns(event).prob.distribution("y", "stratum", "psu", **SURVEY)
    assert_frame_equal(counted.rate("y", **design), actual)


def test_missing_cluster_is_accepted_where_the_event_is_missing(prob):
    rows = create_survey_rows(0)
    unknown = rows.head(5).with_columns(y=None, psu=None).cast(rows.schema)
    assert_frame_equal(
        prob(pl.concat([rows, unknown])).rate("y", **DESIGN), rows.prob.rate("y", **DESIGN)
    )


def test_certain_outcome_gets_the_interval_of_an_impossible_one(prob):
    rows = create_survey_rows(0).with_columns(y=True)
    table = prob(rows).cond("y", given=pl.lit(0), ci=0.95, **SURVEY, **DESIGN)
    assert table["ci_high"][0] == approx(1 - table["ci_low"][1]) and table["ci_high"][0] > 0.1


def test_equal_survey_weights_give_the_unweighted_results(prob):
    rows = create_survey_rows(0, 90).with_columns(w=7.0)
    for name in "rate", "compare":
        weighted, plain = (getattr(prob(rows), name)("y", "g", **each) for each in (SURVEY, {}))
        assert_frame_equal(weighted["prob", *BOUNDS], plain["prob", *BOUNDS])


def test_clusters_never_raise_the_effective_size_above_the_row_count(prob):
    rows = {"y": [True, False] * 100 + [True], "u": np.arange(201) // 10}
    assert prob(rows).rate("y", cluster="u")["effective"].item() == approx(201)


def test_joint_and_hist_have_the_intervals_of_rate(prob):
    rows = create_survey_rows(2)
    options = {"ci": 0.95, **SURVEY, **DESIGN}
    expected = rows.prob.rate(c("g") == 1, **options)[BOUNDS]
    assert_frame_equal(prob(rows).joint("g", **options)[1, BOUNDS], expected)
    table = prob(rows).hist("g", bins=[-1, 0, 1, 2], **options)
    assert_frame_equal(table[2, BOUNDS], expected)
    assert table["ci_low"][0] == 0 < table["ci_high"][0]
    counted = rows.prob.distribution("g", "stratum", "psu", **SURVEY)
    assert_frame_equal(counted.joint(ci=0.95, **DESIGN)[1, BOUNDS], expected)


def test_copying_each_row_within_its_cluster_adds_no_precision():
    rows = pl.DataFrame({"y": [True] * 9 + [False] * 31, "u": range(40)})
    for frame in rows, rows.filter(~c("y")):
        once, repeated = (pl.concat([frame] * k).prob.rate("y", cluster="u") for k in (1, 50))
        assert_frame_equal(once[BOUNDS], repeated[BOUNDS])


@pytest.mark.parametrize("outlier", [5, -(2**62)])
@pytest.mark.parametrize("options", [{}, SURVEY])
def test_sparse_cluster_ids_give_the_same_result(prob, outlier, options):
    rows = create_survey_rows(0, 11_000).with_columns(
        c("g").replace(1, None), pl.when(c("psu") > 0).then("y")
    )
    rows = rows.with_columns(rows["unit"].scatter(10_999, 24))
    scattered = rows.with_columns((c("unit") * 10**6 - 77).replace(24 * 10**6 - 77, outlier))
    actual, expected = (
        prob(f).rate("y", "g", cluster="unit", **options) for f in (scattered, rows)
    )
    assert_frame_equal(actual, expected)
