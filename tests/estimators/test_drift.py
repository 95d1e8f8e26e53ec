"""`drift`, against SciPy and on samples with a known shift."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats

import polars_probest as pp
from tests.helpers import expect_prob_error
from tests.surveys import DESIGN, SURVEY, create_survey_rows

c = pl.col


def test_well_filled_tables_match_the_definitions(prob):
    random = np.random.default_rng(0)
    before, after = (
        pl.DataFrame({"code": random.integers(0, 20, n), "x": random.normal(shift, size=n)})
        for n, shift in [(5000, 0), (3000, 0.2)]
    )
    after = after.with_columns(
        c("x").clip(before["x"].min(), before["x"].max()), c("code").cast(pl.Int8)
    )
    edges = np.sort(before["x"])[500::500]
    table = prob(before).drift(after.lazy())
    assert table["variable"].to_list() == ["x", "code"]
    for name, *actual in table.rows():
        cells = [np.digitize(f["x"], edges) if name == "x" else f[name] for f in (before, after)]
        counts = np.array([np.bincount(some) for some in cells])
        p, q = counts / counts.sum(axis=1, keepdims=True)
        psi = stats.entropy(p, q) + stats.entropy(q, p)
        assert actual == approx(
            [psi, np.abs(p - q).sum() / 2, stats.chi2_contingency(counts).pvalue]
        )
    assert prob(before).drift(before).drop("variable").to_numpy() == approx(
        np.array([[0, 0, 1]] * 2)
    )


def test_drift_sees_missing_new_and_outlying_values(prob):
    before = pl.DataFrame({"x": np.arange(1000.0), "word": "a", "gaps": 1, "only": 0})
    is_changed = pl.int_range(pl.len()) % 4 == 0
    after = before.select(
        x=pl.when(is_changed).then(5000).otherwise("x"),
        word=pl.when(is_changed).then(pl.lit("b")).otherwise("word").cast(pl.Categorical),
        gaps=pl.when(~is_changed).then("gaps"),
    )
    table = prob(before).drift(after)
    assert table["distance"].to_list() == approx([0.25] * 3)
    assert table["psi"].is_between(1, 3).all() and (table["p_value"] < 1e-30).all()
    assert prob(before).drift(after, "gaps", nulls="drop")["psi"].item() == 0
    assert prob(before).drift(after.clear(), "x").row(0) == ("x", None, None, None)
    shifted = before.with_columns(c("x") ** 2 / 998)
    assert prob(before).drift(shifted, "x")["p_value"].item() < 1e-20
    with expect_prob_error("'only' is not in the frame"):
        prob(before).drift(after, "only")
    with expect_prob_error("'word' is String in this frame, but Int32 in `other`"):
        prob(before).drift(after.with_columns(word=1))
    for variables in None, "x":
        with pytest.raises(pp.ProbError, match=r"`other` must be a Polars.*from_pandas"):
            prob(before).drift(after.to_pandas(), variables)


def test_drift_takes_weights_as_repeated_rows(prob):
    frames = [create_survey_rows(seed).select("g", x="w", n="psu") for seed in (0, 1)]
    repeated = [f[np.repeat(np.arange(f.height), f["n"])].drop("n") for f in frames]
    actual = prob(frames[0]).drift(frames[1], weights="n", bins={"x": [0, 1, 2]})
    assert_frame_equal(actual, repeated[0].prob.drift(repeated[1], bins={"x": [0, 1, 2]}))


def create_postcode_rows(seed, shift=0, first_postcode=0):
    random = np.random.default_rng(seed)
    postcodes = random.integers(first_postcode, first_postcode + 3000, 5000).astype(str)
    return pl.DataFrame({"postcode": postcodes, "x": random.normal(shift, size=5000)})


def test_many_levels_do_not_outrank_a_real_shift(prob):
    table = prob(create_postcode_rows(0)).drift(create_postcode_rows(1, shift=0.5))
    assert table["variable"].to_list() == ["x", "postcode"]
    assert table["psi"][0] == approx(0.25, abs=0.04) and table["psi"][1] < 0.03
    moved = prob(create_postcode_rows(0)).drift(create_postcode_rows(1, first_postcode=1500))
    assert moved["variable"][0] == "postcode" and moved["psi"][0] > 0.25


def test_varying_weights_within_sparse_levels_are_no_drift():
    random = np.random.default_rng(0)
    rows = pl.DataFrame(
        {"x": (np.arange(6000) // 3).astype(str), "w": random.lognormal(0, 1.5, 6000)}
    )
    is_first = pl.Series(random.random(6000) < 0.5)
    assert rows.filter(is_first).prob.drift(rows.filter(~is_first), **SURVEY)["psi"].item() < 0.03


def test_small_unchanged_samples_have_small_psi():
    before, after = map(pl.DataFrame, np.random.default_rng(0).normal(size=(2, 200, 100)))
    psi = before.prob.drift(after)["psi"]
    assert psi.max() < 0.1 and (psi > 0.03).mean() < 0.05


@pytest.mark.parametrize("options", [{}, SURVEY])
def test_rows_beyond_the_reference_range_are_evidence_only_in_numbers(options):
    # In an unchanged sample of equal size, five rows lie beyond an extreme once in 32 times.
    before = pl.DataFrame({"x": np.arange(300.0), "w": 1})
    frames = [before.with_columns((c("x") - 149.5) * scale + 149.5) for scale in (1.033, 1.2)]
    p_values = [before.prob.drift(after, "x", **options)["p_value"].item() for after in frames]
    assert p_values[0] > 0.8 and p_values[1] < 1e-3


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Int64])
def test_values_beside_a_dominant_one_are_resolved(prob, dtype):
    random = np.random.default_rng(0)
    values = (random.random((2, 20_000)) > 0.91) * random.lognormal(7, 1, (2, 20_000))
    before, after = (pl.DataFrame({"x": x}).cast(dtype) for x in values * [[1], [5]])
    assert prob(before).drift(after)["psi"].item() == approx(0.22, abs=0.04)


@pytest.mark.parametrize("other_count", [0, 500])
def test_dominant_float_is_unchanged_as_float32(prob, other_count):
    others = np.random.default_rng(0).random(other_count)
    rows = pl.DataFrame({"x": [*[0.1, 0.3, 0.7] * 500, *others]})
    assert prob(rows).drift(rows.cast(pl.Float32))["distance"].item() < 0.005


def test_clusters_explain_an_apparent_shift(prob):
    random = np.random.default_rng(0)
    users = np.arange(4000) // 200
    before, after = (
        pl.DataFrame(
            {
                "user": users + first,
                "x": random.normal(size=20)[users] + random.normal(0, 0.3, 4000),
            }
        )
        for first in (0, 20)
    )
    [(_, psi, _, p_value)] = prob(before).drift(after, "x").rows()
    assert psi > 0.1 and p_value < 1e-10
    [(name, psi, _, p_value)] = prob(before).drift(after, cluster="user").rows()
    assert name == "x" and psi < 0.1 and p_value > 0.05
    shifted = prob(before).drift(after.with_columns(c("x") + 3), cluster="user")
    assert shifted["psi"].item() > 0.25 and shifted["p_value"].item() < 0.01
    assert prob(before).drift(after, ["user", "x"], cluster="user").height == 2


def test_survey_weights_of_each_frame_have_no_scale(prob):
    before, after = create_survey_rows(0), create_survey_rows(1)
    for design in {}, DESIGN:
        expected = prob(before).drift(after, ["g", "y"], **SURVEY, **design)
        scaled = after.with_columns(c("w") * 1e6)
        assert_frame_equal(prob(before).drift(scaled, ["g", "y"], **SURVEY, **design), expected)
