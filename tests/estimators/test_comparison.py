"""`compare`, against statsmodels, SciPy and the definitions."""

import datetime as dt
import tracemalloc

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats
from statsmodels.stats.contingency_tables import StratifiedTable
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep

from tests.helpers import expect_prob_error
from tests.simulation import (
    MEASURES,
    Scenario,
)
from tests.surveys import (
    BERKELEY,
    BOUNDS,
    DESIGN,
    FREQUENCY,
    SURVEY,
    compute_linearized_error,
    create_count_rows,
    create_survey_rows,
    create_trial_rows,
)

c = pl.col
EFFECT_COLUMNS = ["effect", *BOUNDS, "p_value"]


def compare_two_arms(events, sizes, measure="difference"):
    table = create_trial_rows(events, sizes, "arm").prob.compare(
        "y", "arm", baseline=0, measure=measure, **FREQUENCY
    )
    return table[EFFECT_COLUMNS].row(0)


def compute_true_effect(measure, p1, p0):
    return {"difference": p1 - p0, "ratio": p1 / p0, "odds_ratio": p1 / (1 - p1) * (1 - p0) / p0}[
        measure
    ]


def test_published_comparisons(prob):
    assert compare_two_arms([157, 235], [2435] * 2)[:3] == approx(
        (0.0320, 0.0168, 0.0474), abs=5e-5
    )
    assert compare_two_arms([157, 235], [2435] * 2, "ratio")[:3] == approx(
        (1.497, 1.233, 1.817), abs=5e-4
    )
    assert compare_two_arms([157, 235], [2435] * 2)[3] == approx(0.00004, abs=5e-6)
    assert compare_two_arms([0, 5], [29, 56])[:3] == approx((0.089, -0.038, 0.193), abs=5e-4)
    options = {"baseline": "women", "adjust": "dept", "measure": "odds_ratio", **FREQUENCY}
    table = prob(BERKELEY).compare("admitted", "sex", **options)
    assert table.columns == [
        "sex",
        "count",
        "total",
        "prob",
        "baseline_prob",
        *EFFECT_COLUMNS,
        "p_adjusted",
        "baseline_count",
        "baseline_total",
    ]
    assert table[EFFECT_COLUMNS].row(0) == approx((0.9047, 0.7719, 1.0603, 0.2169), abs=5e-5)
    actual = prob(BERKELEY).independence("sex", "admitted", weights="n")
    assert (actual.statistic, actual.df) == (approx(92.205, abs=5e-4), 1)


@given(st.lists(st.integers(1, 12) | st.integers(1, 900), min_size=4, max_size=4))
def test_two_arms_agree_with_statsmodels_and_scipy(cells):
    a, b, c_, d = cells
    for measure, name, method in [
        ("difference", "diff", "newcomb"),
        ("ratio", "ratio", "score"),
        ("odds_ratio", "odds-ratio", "score"),
    ]:
        effect, *bounds, p = compare_two_arms([c_, a], [c_ + d, a + b], measure)
        assert effect == approx(compute_true_effect(measure, a / (a + b), c_ / (c_ + d)))
        try:
            with np.errstate(all="ignore"):
                expected = confint_proportions_2indep(a, a + b, c_, c_ + d, method, name)
        except ValueError:  # Its search for a root fails on some lopsided tables.
            continue
        no_effect = 0 if measure == "difference" else 1
        assert (bounds[0] <= no_effect <= bounds[1]) == (p >= 0.05)
        # The bound nearer to no effect moves only where it would contradict the test.
        agrees = (expected[0] <= no_effect <= expected[1]) == (p >= 0.05)
        for side in [0, 1] if agrees else [int(effect > no_effect)]:
            assert bounds[side] == approx(expected[side], rel=1e-5)
    pearson = stats.chi2_contingency([[a, b], [c_, d]], correction=False)
    is_sparse = pearson.expected_freq.min() < 30
    assert p == approx(
        (stats.fisher_exact([[a, b], [c_, d]]) if is_sparse else pearson).pvalue, 1e-6, 1e-250
    )


def test_zero_counts():
    assert compare_two_arms([0, 0], [10, 20], "ratio") == (None, None, None, 1)
    assert compare_two_arms([10, 20], [10, 20], "odds_ratio") == (None, None, None, 1)
    for measure in MEASURES[1:]:
        effect, low, high, _ = compare_two_arms([0, 5], [29, 56], measure)
        assert effect == high == np.inf and 0.5 < low < 1
        assert compare_two_arms([5, 0], [56, 29], measure)[:3] == approx((0, 0, 1 / low))
    # Matched pairs that agree say nothing about the odds ratio.
    pairs = create_trial_rows(
        [[1, 0], *[[1, 1], [0, 0]] * 50], np.ones((101, 2), int), "pair", "arm"
    )
    table = pairs.prob.compare(
        "y", "arm", baseline=0, adjust="pair", measure="odds_ratio", **FREQUENCY
    )
    assert table[EFFECT_COLUMNS].row(0) == approx((0, 0, stats.norm.ppf(0.975) ** 2, 1))


def test_each_level_against_the_rest_within_groups(prob):
    random = np.random.default_rng(0)
    sizes = random.integers(5, 500, (2, 4))
    events = random.binomial(sizes, [0.2, 0.3, 0.3, 0.5])
    table = prob(create_trial_rows(events, sizes, "day", "arm")).compare(
        "y", "arm", given="day", **FREQUENCY
    )
    for day, arm, *actual in table["day", "arm", *EFFECT_COLUMNS].rows():
        sides = [[x[day].sum() - x[day, arm], x[day, arm]] for x in (events, sizes)]
        assert actual == approx(compare_two_arms(*sides))
    assert table["p_adjusted"].to_list() == approx(
        multipletests(table["p_value"], method="holm")[1]
    )


def test_a_group_that_lacks_the_baseline_gives_null(prob):
    rows = {"day": [1, 1, 2, 2], "arm": ["a", "b", "b", None], "y": [0, 1, 1, 0], "u": [1, 2, 3, 4]}
    for options in {}, {"cluster": "u"}, {"adjust": "u"}:
        table = prob(rows).compare("y", "arm", baseline="a", given="day", **options)
        assert table["arm"].to_list() == ["b", "b", None]
        assert table[1:]["baseline_prob", *EFFECT_COLUMNS, "p_adjusted"].rows() == [(None,) * 6] * 2
        assert (
            prob(pl.DataFrame(rows).clear()).compare("y", "arm", given="day", **options).schema
            == table.schema
        )


@pytest.mark.parametrize(
    ("levels", "baseline", "bins"),
    [
        (pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"])), "a", None),
        (pl.Series(["a", "b"], dtype=pl.Categorical), "a", None),
        (pl.Series([0.1, 0.7], dtype=pl.Float32), 0.1, None),
        (pl.Series([False, True]), False, None),
        (pl.Series([dt.date(2020, 1, 1), dt.date(2021, 1, 1)]), dt.date(2020, 1, 1), None),
        (pl.Series([1.5, 7.5]), 0, {"arm": [0, 5, 10]}),
    ],
)
def test_baselines_of_any_dtype(prob, levels, baseline, bins):
    frame = {"arm": levels, "y": [0, 1]}
    assert prob(frame).compare("y", "arm", baseline=baseline, bins=bins)["effect"].to_list() == [1]
    for absent in "z", 11.5:
        with expect_prob_error(f"the baseline {absent!r} does not occur in 'arm'"):
            prob(frame).compare("y", "arm", baseline=absent, bins=bins)


@pytest.mark.parametrize("seed", range(5))
def test_mantel_haenszel_agrees_with_statsmodels(seed):
    counts = np.random.default_rng(seed).integers(10, 90, (2, 2, 5))
    oracle, rows = StratifiedTable(counts[::-1, ::-1]), create_count_rows(counts, "arm", "y", "s")
    options = {"baseline": 0, "adjust": "s", **FREQUENCY}
    odds = rows.prob.compare("y", "arm", measure="odds_ratio", **options)[EFFECT_COLUMNS].row(0)
    p = oracle.test_null_odds().pvalue
    assert odds == approx((oracle.oddsratio_pooled, *oracle.oddsratio_pooled_confint(), p))
    ratio = rows.prob.compare("y", "arm", measure="ratio", **options)
    assert ratio["effect"].item() == approx(oracle.riskratio_pooled)


def test_matched_pairs_get_the_exact_mcnemar_test():
    pairs = create_trial_rows(
        [[0, 1]] * 9 + [[1, 0]] * 2 + [[1, 1]] * 5, np.ones((16, 2), int), "pair", "arm"
    )
    table = pairs.prob.compare("y", "arm", baseline=0, adjust="pair", **FREQUENCY)
    assert table["p_value"].item() == approx(stats.binomtest(9, 11).pvalue)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("baseline", [None, 0])
@pytest.mark.parametrize("adjust", [None, "age"])
def test_survey_comparisons_match_linearization(measure, baseline, adjust):
    rows = create_survey_rows(0, 3000)
    g, age = rows["g"].to_numpy(), rows["age"].to_numpy() * bool(adjust)
    sides = g == 2, g != 2 if baseline is None else g == 0

    def effect(w, y):
        a, b, c_, d = (np.bincount(age, w * side * z) for side in sides for z in (y, ~y))
        n1, n0, n = a + b, c_ + d, a + b + c_ + d
        if measure == "difference":
            return np.average(a / n1 - c_ / n0, weights=n1 * n0 / n)
        top, bottom = (a * n0, c_ * n1) if measure == "ratio" else (a * d, b * c_)
        return np.log(np.sum(top / n) / np.sum(bottom / n))

    center, error, degrees_of_freedom = compute_linearized_error(rows, effect, DESIGN)
    half_width = stats.t.ppf(0.975, degrees_of_freedom) * error
    options = {"measure": measure, "baseline": baseline, "adjust": adjust, **DESIGN}
    table = rows.prob.compare("y", "g", **options, **SURVEY)
    estimates = np.array(table["effect", *BOUNDS].row(-1))
    estimate, low, high = estimates if measure == "difference" else np.log(estimates)
    assert estimate == approx(center)
    # The small-sample corrections add a few percent.
    assert 0.99 < (high - low) / (2 * half_width) < 1.06
    counted = rows.prob.distribution(pl.exclude("w"), **SURVEY)
    assert_frame_equal(counted.compare("y", "g", **options), table)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("options", [{}, {"adjust": "age"}, DESIGN])
def test_survey_weights_have_no_scale(options, scale):
    rows = create_survey_rows(1)
    scaled = rows.with_columns(c("w") * scale)
    one, other = (
        f.prob.compare("y", "g", **options, **SURVEY)[EFFECT_COLUMNS] for f in (rows, scaled)
    )
    assert_frame_equal(one, other)
    one, other = (f.prob.independence("y", "g", **SURVEY).p_value for f in (rows, scaled))
    assert one == approx(other)


def test_invalid_compare_arguments_raise(prob):
    for options, message in [
        ({"measure": "lift"}, "`measure` must be one of"),
        ({"weights": "w", "ci": None}, "`compare` needs a sample size"),
        ({"weights": "w", "weight_kind": "probability"}, "`compare` needs a sample size"),
        ({"adjust": "g"}, "two variables are named 'g'"),
    ]:
        with expect_prob_error(message):
            prob(create_survey_rows(0)).compare("y", "g", **options)


@pytest.mark.parametrize("baseline", [None, 0])
def test_baseline_counts_are_the_last_columns(prob, baseline):
    rows = create_trial_rows([1, 20, 300], [10, 100, 1000], "arm")
    rows = rows[np.repeat(np.arange(rows.height), rows["n"])]
    table = prob(rows).compare("y", "arm", baseline=baseline)
    expected = [(320, 1100), (301, 1010), (21, 110)] if baseline is None else [(1, 10)] * 2
    assert table[:, -2:].rows() == expected
    assert table.schema["baseline_count"] == table.schema["baseline_total"] == pl.Int64


def test_two_levels_without_a_baseline_are_one_hypothesis(prob):
    table = prob(create_trial_rows([100, 130], [1000] * 2, "arm")).compare("y", "arm", **FREQUENCY)
    assert table["p_adjusted"].to_list() == approx([0.0355] * 2, abs=5e-5)
    rows = create_trial_rows([[100, 130], [100, 100]], np.full((2, 2), 1000), "day", "arm")
    table = prob(rows).compare("y", "arm", given="day", **FREQUENCY)
    assert table["p_adjusted"].to_list() == approx([0.071, 0.071, 1, 1], abs=5e-4)


@pytest.mark.parametrize("options", [{}, {"cluster": "pair"}, SURVEY])
def test_matched_pairs_agree_with_mcnemar_under_any_design(prob, options):
    events = np.repeat([[0, 1], [1, 0], [1, 1], [0, 0]], [60, 20, 50, 70], axis=0).ravel()
    rows = {"y": events, "arm": [0, 1] * 200, "pair": np.arange(400) // 2, "w": [1.0] * 400}
    options = options | {"baseline": 0, "adjust": "pair"}
    *difference, p_value = prob(rows).compare("y", "arm", **options)[EFFECT_COLUMNS].row(0)
    assert 0.5 < p_value / stats.chi2.sf(40**2 / 80, 1) < 2
    assert difference == approx([0.2, 0.117, 0.283], abs=0.003)
    odds = prob(rows).compare("y", "arm", measure="odds_ratio", **options)["effect", *BOUNDS]
    assert odds.row(0) == approx((3, 1.81, 4.98), rel=0.01)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("options", [{}, {"adjust": "cell"}, SURVEY, {"cluster": "cluster"}])
@pytest.mark.parametrize("level", [0.9, 0.99])
def test_interval_excludes_no_effect_exactly_when_significant(measure, options, level):
    rows = (
        Scenario((8, 12), rate=0.6, rate_ratio=0.3, cell_count=3)
        .draw_rows(300)
        .sample(fraction=0.3, seed=0)
    )
    table = rows.prob.compare("y", "level", given="run", measure=measure, ci=level, **options)
    table, no_effect = table.drop_nulls("effect"), int(measure != "difference")
    is_significant = table["p_value"] < 1 - level
    assert is_significant.any() and not is_significant.all()
    assert (
        ((table["ci_low"] > no_effect) | (table["ci_high"] < no_effect)) == is_significant
    ).all()


@pytest.mark.parametrize("options", [{}, {"cluster": "user"}, {"strata": "stratum"}])
@pytest.mark.parametrize(("level_count", "cell_count"), [(2, 5000), (5000, 2), (5000, 5000)])
def test_memory_is_linear_in_the_cells(options, level_count, cell_count):
    random, row_count = np.random.default_rng(0), 50_000
    counts = {"level": level_count, "cell": cell_count, "user": 5000, "stratum": 3, "y": 2}
    rows = pl.DataFrame({name: random.integers(0, n, row_count) for name, n in counts.items()})
    rows = rows.with_columns(w=random.lognormal(size=row_count))
    options = {"adjust": "cell", "backend": "polars", **SURVEY, **options}
    rows.head(2000).prob.compare("y", "level", **options)  # Imports SciPy.
    tracemalloc.start()
    try:
        rows.prob.compare("y", "level", **options)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 3000 * row_count
