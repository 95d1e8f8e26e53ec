"""`with_rate`, against Polars' window functions."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from sklearn.metrics import roc_auc_score

import polars_probest as pp
from tests.helpers import expect_prob_error
from tests.surveys import SURVEY, create_survey_rows

c = pl.col


@pytest.mark.parametrize("dtype", [pl.Int16, pl.String, pl.Categorical, pl.Float64, pl.Int128])
def test_with_rate_is_the_mean_over_the_group(prob, dtype):
    rows = create_survey_rows(4).with_columns(
        c("g").replace(1, None).cast(pl.String).cast(dtype), pl.when(c("psu") > 0).then("y")
    )
    for given in ["g"], ["g", "psu"]:
        expected = rows.with_columns(rate=c("y").mean().over(given))
        assert_frame_equal(prob(rows).with_rate("y", given), expected)
    expected = rows.with_columns(p=pl.when(c("g").is_not_null()).then(c("y").mean().over("g")))
    assert_frame_equal(prob(rows).with_rate("y", "g", name="p", nulls="drop"), expected)
    assert prob(rows.clear()).with_rate("y", "g", folds=3, shrink=True).columns[-1] == "rate"


def test_with_rate_takes_the_options_of_rate(prob):
    rows = create_survey_rows(5)
    options = {"bins": {"w": pp.Bins.quantiles(5)}, "shrink": True, **SURVEY}
    table = rows.prob.rate("y", "w", **options)
    expected = table["prob"].gather(np.searchsorted(table["w_left"], rows["w"], "right") - 1)
    assert prob(rows).with_rate("y", "w", **options)["rate"].to_list() == approx(expected.to_list())


@pytest.mark.parametrize("shrink", [False, True])
def test_out_of_fold_rate_is_independent_of_the_rows_event(prob, shrink):
    rows = create_survey_rows(6).with_row_index().with_columns(g=c("index") // 3)
    before = prob(rows).with_rate("y", "g", folds=3, shrink=shrink)["rate"]
    assert before.null_count() == 0
    for i in range(3):
        flipped = rows.with_columns(c("y") ^ (c("index") == i))
        after = prob(flipped).with_rate("y", "g", folds=3, shrink=shrink)["rate"]
        assert after[i] == before[i] and not after.equals(before)
    assert not prob(rows).with_rate("y", "g", folds=3, shrink=shrink, seed=1)["rate"].equals(before)


def test_out_of_fold_rate_of_noise_is_uncorrelated_with_the_event(tmp_path):
    random = np.random.default_rng(0)
    rows = pl.DataFrame(
        {"g": random.integers(0, 50_000, 300_000), "y": random.random(300_000) < 0.3}
    )

    def compute_correlation(table):
        return table.lazy().select(pl.corr("y", "rate")).collect().item()

    eager = rows.prob.with_rate("y", "g", folds=5)
    assert (
        abs(compute_correlation(eager)) < 0.01
        and compute_correlation(rows.prob.with_rate("y", "g")) > 0.3
    )
    rows.write_parquet(tmp_path / "rows", row_group_size=20_000)
    plan = pl.scan_parquet(tmp_path / "rows").prob.with_rate("y", "g", folds=5)
    for engine in "streaming", "in-memory":
        assert_frame_equal(plan.collect(engine=engine), eager)
    assert_frame_equal(plan.filter("y").tail(9).collect(), eager.filter("y").tail(9))
    shuffled = rows.lazy().select(pl.struct(pl.all()).shuffle().struct.unnest())
    assert abs(compute_correlation(shuffled.prob.with_rate("y", "g", folds=5))) < 0.02


def test_folds_are_stable_for_an_unordered_source():
    rows = pl.select(g=pl.int_range(600_000), y=pl.int_range(600_000) % 3 == 0).lazy()
    mixed = pl.union([rows.filter(c("g") % 4 == i) for i in range(4)])
    for engine in "streaming", "in-memory":
        rates = mixed.prob.with_rate("y", "g", folds=5).collect(engine=engine)["rate"]
        # Each row is alone in its group, so it gets the overall rate of the other folds.
        assert not rates.has_nulls() and rates.is_between(0.33, 0.34).all()


def test_each_collect_recounts():
    events = [True]
    rows = pl.LazyFrame({"g": 1, "y": False}).map_batches(lambda f: f.with_columns(y=events[0]))
    plan = rows.prob.with_rate("y", "g")
    assert plan.collect()["rate"].item() == 1
    events[0] = False
    assert plan.collect()["rate"].item() == 0


def test_special_column_names_are_literal(prob):
    rows = pl.DataFrame({"g": [1, 1, 2], "*": [1, 0, 1], "^a$": 0}).rename({"g": ""})
    assert prob(rows).with_rate("*", "").equals(rows.with_columns(rate=pl.Series([0.5, 0.5, 1])))


def test_invalid_with_rate_arguments_raise(prob):
    with expect_prob_error("already has a column 'w'"):
        prob(create_survey_rows(0)).with_rate("y", "g", name="w")
    with expect_prob_error("`folds` must be an integer from 2"):
        prob(create_survey_rows(0)).with_rate("y", "g", folds=1)
    with expect_prob_error("must be Boolean, or 0 and 1"):
        prob(create_survey_rows(0)).with_rate("g", "age")
    with expect_prob_error("`folds` has only one value"):
        prob(create_survey_rows(0)).with_rate("y", "g", folds=c("g") * 0)


def create_key_columns(numbers):
    words = numbers.cast(pl.String)
    return {
        "scattered": numbers * 10**15,
        "unsigned": 2**64 - 1 - numbers.cast(pl.UInt64),
        "wide": pl.Series([n and n * 10**30 for n in numbers], dtype=pl.Int128),
        "float": numbers / 4,
        "decimal": (numbers / 4).cast(pl.Decimal(9, 2)),
        "stamp": (numbers * 10**12).cast(pl.Datetime("ns", "Asia/Tokyo")),
        "time": (numbers * 10**9).cast(pl.Time),
        "text": words,
        "category": words.cast(pl.Categorical),
        "named category": words.cast(pl.Categorical("keys")),
        "enum": words.cast(pl.Enum([str(n) for n in range(99, -1, -1)])),
        "binary": words.cast(pl.Binary),
        "list": pl.select(pl.concat_list(numbers % 7, numbers)).to_series(),
        "struct": pl.select(pl.struct(a=numbers % 7, b=words)).to_series(),
        "null": pl.Series([None] * len(numbers)),
    }


@pytest.mark.parametrize("kind", create_key_columns(pl.Series([1])))
@pytest.mark.parametrize("others", [[], ["a", "b"]])
def test_keys_of_any_dtype_group_as_in_polars(prob, kind, others):
    random, rows = np.random.default_rng(0), 3000
    numbers = pl.Series(random.integers(0, 40, rows)).scatter([3, 70], None)
    frame = pl.DataFrame({"key": create_key_columns(numbers)[kind], "y": random.random(rows) < 0.3})
    # These make more combinations than an array could hold.
    frame = frame.with_columns(
        a=random.integers(0, 3, rows) * 10**6, b=random.integers(0, 3, rows) * 10**6
    )
    given, mean = ["key", *others], c("y").mean()
    expected = frame.group_by(given).agg(prob=mean).sort(given, nulls_last=True)
    assert_frame_equal(prob(frame).rate("y", given)[[*given, "prob"]], expected)
    assert_frame_equal(prob(frame).with_rate("y", given), frame.with_columns(rate=mean.over(given)))
    listed = prob(frame).cond("y", given=given).filter("y")
    assert_frame_equal(listed[[*given, "prob"]], expected)


def test_folds_of_a_deterministic_plan_stream(tmp_path):
    random = np.random.default_rng(0)
    frame = pl.DataFrame({"g": random.integers(0, 9, 300_000), "x": random.random(300_000)})
    frame.write_parquet(tmp_path / "rows.parquet", row_group_size=50_000)
    parts = [pl.scan_parquet(tmp_path / "rows.parquet"), frame.lazy()]
    chain = pl.concat(parts).filter(c("x") > 0.1).with_columns(y=c("x") > 0.7)
    plan = chain.prob.with_rate("y", "g", folds=5)
    graph = plan.show_graph(plan_stage="physical", engine="streaming", raw_output=True)
    assert "with-row-index" in graph
    assert_frame_equal(plan.collect(), chain.collect().prob.with_rate("y", "g", folds=5))


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String, pl.Float64])
def test_fold_column_holds_out_each_of_its_groups(prob, dtype):
    rows = create_survey_rows(0).with_columns(c("stratum").replace(0, None).cast(dtype))
    others = c("y").sum().over("g") - c("y").sum().over("g", "stratum")
    expected = rows.with_columns(rate=others / (pl.len().over("g") - pl.len().over("g", "stratum")))
    assert_frame_equal(prob(rows).with_rate("y", "g", folds="stratum"), expected)
    assert prob(rows.clear()).with_rate("y", "g", folds="stratum").schema == expected.schema


def test_fold_column_stops_the_leak_through_repeated_users():
    random = np.random.default_rng(0)
    users = pl.DataFrame(
        {
            "user": range(4000),
            "noise": random.integers(0, 1000, 4000),
            "y": random.random(4000) < 0.3,
        }
    )
    rows = pl.concat([users] * 5)
    leaky, grouped = (
        roc_auc_score(rows["y"], rows.prob.with_rate("y", "noise", folds=folds)["rate"])
        for folds in (5, "user")
    )
    assert leaky > 0.7 and grouped == approx(0.5, abs=0.03)
