"""`rate` and `shrink`, against statsmodels, SciPy and the definitions."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import polars_probest as pp
from tests import datasets
from tests.helpers import expect_prob_error
from tests.simulation import compute_coverage
from tests.surveys import (
    BERKELEY,
    BOUNDS,
    DESIGN,
    FREQUENCY,
    SURVEY,
    create_survey_rows,
    create_trial_rows,
)

c = pl.col


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.UInt8, pl.Int64, pl.Float32, pl.Decimal(5, 1)])
def test_rate_has_wilson_intervals(prob, dtype):
    y = pl.Series([1, 0, 0, None, 1, 1, 0, None]).cast(dtype)
    table = prob({"g": ["a", "a", "a", "a", None, None, "b", "c"], "y": y}).rate("y", "g")
    assert table.columns == ["g", "count", "total", "prob", *BOUNDS, "lift"]
    assert table.drop(BOUNDS).rows() == [
        ("a", 1, 3, 1 / 3, 2 / 3),
        ("b", 0, 1, 0, 0),
        (None, 2, 2, 1, 2),
    ]
    expected = proportion_confint([1, 0, 2], [3, 1, 2], method="wilson")
    assert approx(np.array(expected)) == table[BOUNDS].to_numpy().T


def test_lazy_rate_plan_has_no_python_step():
    for adjust, kind in [(None, "frequency"), ("dept", "frequency"), ("dept", "survey")]:
        plan = (
            BERKELEY.lazy()
            .prob.rate("admitted", "sex", adjust=adjust, weights="n", weight_kind=kind)
            .explain()
        )
        assert "python" not in plan.lower() and "opaque" not in plan.lower()


def test_one_column_may_have_several_roles(prob):
    frame = {"*": [1.0, 2.0, 7.0, float("nan"), 9.0], "^u$": [1, 2, 1, 2, 2]}
    x = pl.nth(0).fill_nan(None)
    table = prob(frame).rate(x > 1, "*", bins={"*": [0, 5, 10]}, cluster="^u$")
    assert table["*_left", "count", "total"].rows() == [(0, 1, 2), (5, 2, 2)]
    single_cluster = prob(frame).rate(x > 1, "^u$", cluster="^u$")
    assert single_cluster["ci_low", "effective"].rows() == [(None, None)] * 2


@pytest.mark.parametrize(
    "options", [{}, {"shrink": True}, {"adjust": "s"}, {"cluster": "u"}, {"strata": "s"}]
)
def test_undefined_values_are_null(prob, options):
    frame = pl.DataFrame({"y": False, "g": [1, 1, 2, 2], "s": 0, "u": [1, 2, 1, 2]})
    table = prob(frame).rate("y", "g", **options)
    assert table["prob", "ci_low", "lift"].rows() == [(0, 0, None)] * 2
    assert (table["ci_high"] > 0.5).all()
    assert prob(frame.clear()).rate("y", "g", **options).schema == table.schema
    empty_result = prob(frame.clear()).rate("y", **options)
    assert empty_result["count", "total", "prob", "ci_high", "lift"].rows() == [
        (0, 0, None, None, None)
    ]


def test_numeric_shrink_gives_posterior_mean_and_plain_interval(prob):
    events, sizes = np.array([0, 3, 40]), np.array([2, 10, 88])
    rows = create_trial_rows(events, sizes, "g")
    table = prob(rows).rate("y", "g", shrink=20, **FREQUENCY)
    means = stats.beta(events + 20 * 0.43, sizes - events + 20 * 0.57).mean()
    low, high = proportion_confint(events, sizes, method="wilson")
    assert approx(np.array([means, low, high])) == table["prob", *BOUNDS].to_numpy().T
    strong = prob(rows).rate("y", "g", shrink=1e6, **FREQUENCY).filter(g=1)
    assert strong["ci_low"].item() <= strong["prob"].item() <= strong["ci_high"].item()
    for shrink in 20, True:
        both = prob(rows).cond("y", given="g", shrink=shrink, ci=0.95, **FREQUENCY)
        table = prob(rows).rate("y", "g", shrink=shrink, **FREQUENCY)
        assert_frame_equal(both.filter(y=1).drop("y"), table.drop("lift"))


@pytest.mark.parametrize(("a", "b"), [(2, 8), (1, 99), (60, 140), (0.5, 0.5)])
def test_shrinkage_error_is_near_that_of_the_true_prior(a, b):
    random, errors, coverage = np.random.default_rng(0), np.zeros(2), []
    for _ in range(10):
        truth, sizes = random.beta(a, b, 500), random.lognormal(3, 1.3, 500).astype(int) + 1
        events = random.binomial(sizes, truth)
        table = create_trial_rows(events, sizes, "g").prob.rate("y", "g", shrink=True, **FREQUENCY)
        estimates = np.array([table["prob"], (events + a) / (sizes + a + b)])
        errors += ((estimates - truth) ** 2).sum(axis=1)
        coverage.append(compute_coverage(table, truth))
    assert errors[0] < 1.05 * errors[1]
    assert min(coverage) > 0.92


def test_cond_shrinks_many_outcomes_toward_their_marginal():
    random = np.random.default_rng(0)
    prior = np.array([6, 3, 1])
    counts = random.multinomial(12, random.dirichlet(prior, 3000))
    g, y = np.indices(counts.shape).reshape(2, -1)
    rows = pl.DataFrame({"g": g, "y": y, "n": counts.ravel()})
    table = rows.prob.cond("y", given="g", shrink=True, weights="n")
    assert table["prob"].to_numpy() == approx(((counts + prior) / 22).ravel(), abs=0.02)


def test_shrunk_interval_extends_to_an_estimate_outside_the_plain_one():
    rows = create_trial_rows([10, 900], [10, 9000], "g")
    table = rows.prob.rate("y", "g", shrink=100, **FREQUENCY)
    assert table["ci_low"][0] == table["prob"][0] == approx((10 + 100 * 910 / 9010) / 110)


@pytest.mark.parametrize("given", [["month", "tailnum"], ["tailnum", "month"]])
def test_shrinkage_keeps_the_main_effect_of_each_variable(given):
    flights = (
        datasets.flights().filter(c("month").is_in([6, 9])).with_columns(late=c("arr_delay") > 15)
    )
    table = flights.prob.rate("late", given, shrink=True)
    means = table.group_by("month").agg(c("prob").mean()).sort("month")["prob"]
    assert means.to_list() == approx([0.31, 0.13], abs=0.01)
    for complete in None, False:
        outcomes = flights.prob.cond("late", given=given, shrink=True, complete=complete)
        joined = outcomes.filter("late").join(table, on=given)
        assert joined["prob"].to_numpy() == approx(joined["prob_right"].to_numpy(), rel=1e-5)
    rows = flights.prob.with_rate("late", given, shrink=True).join(table, on=given)
    assert rows["rate"].to_numpy() == approx(rows["prob"].to_numpy(), rel=1e-5)


@pytest.mark.parametrize(
    ("event", "options", "message"),
    [
        ("g", {}, "must be Boolean, or 0 and 1.*'g' has other values"),
        (-c("age"), {}, "must be Boolean, or 0 and 1.*'age' has other values"),
        ("w", {}, "must be Boolean, or 0 and 1.*'w' has other values"),
        (c("y").cast(pl.String), {}, "must be Boolean, or 0 and 1.*is String"),
        ("y", {"cluster": "stratum", "strata": "stratum"}, "only one cluster in 0, 1"),
        ("y", {"cluster": c("psu").replace(0, None)}, "'psu' is missing in some rows"),
        ("y", {"cluster": "psu", "shrink": True}, "`shrink` cannot be combined with `cluster`"),
        ("y", {"adjust": "age", "shrink": 3}, "`shrink` cannot be combined with `adjust`"),
        ("y", {"shrink": -1}, "`shrink` must be"),
        ("y", {"weights": "w"}, "`ci` depends on what the weights are"),
        ("y", {"weights": "w", "ci": None, "shrink": True}, "`shrink` needs a sample size"),
        ("y", {"given": c("g").alias("lift")}, "two columns named 'lift'"),
    ],
)
def test_invalid_rate_arguments_raise(prob, event, options, message):
    with expect_prob_error(message):
        prob(create_survey_rows(0)).rate(event, **options)


@pytest.mark.parametrize("options", [{"shrink": True}, {"adjust": "age"}, DESIGN])
def test_distribution_gives_the_rates_of_its_rows(options, tmp_path):
    rows = create_survey_rows(3)
    counted = rows[:100].prob.distribution(pl.exclude("w"), **SURVEY)
    counted.save(tmp_path / "counts")
    counted = pp.Distribution.load(tmp_path / "counts").update(rows[100:])
    for event in "y", ~c("y"):
        expected = rows.prob.rate(event, "g", **options, **SURVEY)
        assert_frame_equal(counted.rate(event, "g", **options), expected)
    with expect_prob_error("only its bins were counted"):
        rows.prob.distribution("w", bins={"w": 3}).rate(c("w") > 1)
