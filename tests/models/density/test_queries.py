"""`joint`, `cond` and `sample` agree with enumeration of the density."""

import datetime as dt
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import polars_probest as pp
from polars_probest.models.density.mixture import Tree
from tests.models.density.cases import create_clustered_frame, enumerate_cells, fit_small_model

c = pl.col
# Each `where`, and the part of each cell that satisfies it.
CONDITIONS = [
    (None, pl.lit(1)),
    ({"word": "a", "flag": True}, c("word").eq_missing("a") & c("flag")),
    ({"word": [None, "b", "unseen"]}, c("word").ne_missing("a")),
    ({"word": None, "level": (10, None)}, c("word").is_null() & (c("level") >= 10)),
    ({"level": [0.0, 20]}, c("level") != 10),
    ({"x": (-1, 0.5)}, c("x").is_between(-1, 0.5)),
    ({"x": (-0.25, 2)}, c("x_left").replace_strict({-1.0: 0.25, 0.0: 1.0, 0.5: 0.2}, default=0.0)),
    ({"x": [0.1, 3]}, c("x_left").replace_strict({0.0: 2.0, 0.5: 1 / 7.5}, default=0.0)),
]


def list_keys(names):
    return [*(["x_left", "x_right"] if name == "x" else [name]) for name in names]


def enumerate_table(outcomes, given, fraction):
    keys = list_keys([*given, *outcomes])
    cells = enumerate_cells().with_columns(c("prob") * fraction).filter(c("prob") > 0)
    table = cells.group_by(keys).agg(pl.sum("prob")).sort(keys, nulls_last=True)
    return table.with_columns(c("prob") / pl.sum("prob").over(list_keys(given) or pl.lit(0)))


def test_density_integrates_to_one():
    assert len(fit_small_model()._mixture.trees) > 1
    assert enumerate_cells()["prob"].sum() == approx(1, abs=1e-12)


@pytest.mark.parametrize(("where", "fraction"), CONDITIONS)
@pytest.mark.parametrize(
    ("outcomes", "given"),
    [
        (["word"], []),
        (["x", "flag"], []),
        (["level", "x", "word", "flag"], []),
        (["flag"], ["x", "word"]),
        (["word", "level"], ["flag"]),
    ],
)
def test_tables_equal_enumeration(outcomes, given, where, fraction):
    model = fit_small_model()
    expected = enumerate_table(outcomes, given, fraction)
    # The second call caches a table of all states, and the third reads it.
    for _ in range(3):
        actual = model.cond(outcomes, given=given, where=where)
        assert_frame_equal(actual, expected, rel_tol=1e-9, abs_tol=0)
    if not given:
        assert_frame_equal(model.joint(*outcomes, where=where), actual)


def test_recurring_query_passes_no_messages_and_is_not_changed_by_its_caller(monkeypatch):
    model = fit_small_model()
    for _ in range(2):
        model.joint("flag", where={"word": "a", "level": 0})[0, "flag"] = True
    monkeypatch.setattr(Tree, "pass_messages_up", lambda *_: pytest.fail("not cached"))
    actual = model.joint("flag", where={"word": "b", "level": 20})
    expected = enumerate_table(["flag"], [], c("word").eq_missing("b") & (c("level") == 20))
    assert_frame_equal(actual, expected, rel_tol=1e-9, abs_tol=0)


def test_variables_default_to_all_others_and_may_be_selectors():
    model = fit_small_model()
    assert_frame_equal(model.cond(given="x"), model.cond(~cs.float(), given=cs.float()))
    assert model.joint().height == enumerate_cells().height


@pytest.mark.parametrize(("where", "fraction"), CONDITIONS)
def test_samples_follow_the_table(where, fraction):
    sample = fit_small_model().sample(30_000, 0, where=where)
    assert sample.schema == create_clustered_frame(1).schema
    actual = sample.prob.joint("word", "level", "flag")
    expected = enumerate_table(["word", "level", "flag"], [], fraction)
    joined = expected.join(actual, on=expected.columns[:3], how="left", nulls_equal=True)
    assert joined["count"].sum() == 30_000
    assert joined["prob_right"].fill_null(0).to_numpy() == approx(
        joined["prob"].to_numpy(), abs=0.01
    )


def test_samples_satisfy_conditions_inside_a_bin_and_repeat_with_a_seed():
    model = fit_small_model()
    values = model.sample(2000, 0, where={"x": (0.1, 0.3)})["x"]
    assert 0.1 <= values.min() < 0.11 and 0.29 < values.max() < 0.3
    assert set(model.sample(50, 0, where={"x": [0.1, 0.3]})["x"]) == {0.1, 0.3}
    assert model.sample(9, 1).equals(model.sample(9, 1))
    assert not model.sample(9, 1).equals(model.sample(9, 2))
    assert model.sample(0).schema == model.sample(1).schema


@pytest.mark.parametrize(
    "dtype",
    [pl.UInt8, pl.Float32, pl.Decimal(9, 2), pl.Date, pl.Datetime("ns", "Asia/Tokyo"), pl.Time],
    ids=str,
)
def test_samples_keep_the_dtype_and_the_range(dtype):
    values = pl.Series("x", np.random.default_rng(0).integers(50, 250, 1000))
    values = (values * 10**9 if dtype in (pl.Datetime, pl.Time) else values).cast(dtype)
    model, low, high = values.to_frame().prob.fit_density(), *values.sort()[[300, 600]]
    sample = model.sample(500, 0, where={"x": (low, high)})["x"]
    assert sample.dtype == dtype
    assert low <= sample.min() < sample.max() < high
    table = model.joint("x")
    assert table["x_left"][0] == values.min() and table["prob"].sum() == approx(1)


def test_samples_keep_a_point_mass_and_heaped_values():
    rng = np.random.default_rng(0)
    amounts = np.where(rng.random(5000) < 0.8, 0, rng.geometric(0.03, 5000) * 50.0)
    sample = pl.DataFrame({"x": amounts}).prob.fit_density().sample(20_000, 0)["x"]
    for value in 0, 50:
        assert (sample == value).mean() == approx((amounts == value).mean(), rel=0.2)
    assert sample.mean() == approx(amounts.mean(), rel=0.05)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"word": "z"}, "impossible.*'word'.*'z'"),
        ({"level": None}, "impossible.*'level'"),
        ({"level": 10.5}, "impossible.*'level'"),
        ({"word": []}, "impossible.*'word'"),
        ({"x": (20, 30)}, "impossible.*'x'.*from -8 to 8"),
        ({"x": (1, 0)}, "'x'.*low below high"),
        ({"x": (0, 1, 2)}, r"'x'.*\(low, high\)"),
        ({"x": dt.date(2020, 1, 1)}, "'x'.*cannot be compared"),
        ({"word": Decimal(1)}, "impossible.*'word'"),
        ({"absent": 1}, "'absent'"),
        (c("x") > 0, "must be a dict"),
    ],
)
def test_invalid_conditions_are_refused(where, message):
    with pytest.raises(pp.ProbError, match=message):
        fit_small_model().joint("flag", where=where)
    with pytest.raises(pp.ProbError, match=message):
        fit_small_model().sample(1, where=where)


def test_invalid_tables_are_refused():
    with pytest.raises(pp.ProbError, match="two columns named 'word'"):
        fit_small_model().cond("word", given="word")
    with pytest.raises(pp.ProbError, match="not expressions"):
        fit_small_model().joint(c("x") > 0)
    with pytest.raises(pp.ProbError, match="selects none"):
        fit_small_model().joint(cs.date())
    with pytest.raises(pp.ProbError, match="2,097,152 rows, and the limit is 1,000,000"):
        pl.DataFrame(np.eye(21, dtype=int)).prob.fit_density().joint()
