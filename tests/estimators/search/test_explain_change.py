import datetime as dt

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_probest as pp
from tests.estimators.search.frames import SEGMENT, SEGMENT_SQL, c, create_frame
from tests.helpers import create_streaming_frame

BEFORE, AFTER = create_frame(pl.lit(0.1), seed=1), create_frame()


def explain_cells(before, after):
    """Each frame is `{group: (events, rows)}`."""
    frames = [
        pl.DataFrame(
            [(g, y, n) for g, (k, size) in cells.items() for y, n in [(1, k), (0, size - k)]],
            ["g", "y", "n"],
            orient="row",
        )
        for cells in (before, after)
    ]
    return frames[0].prob.explain_change(frames[1], "y", weights="n")


def test_rate_change_names_its_segment(prob):
    assert prob(BEFORE).explain_change(AFTER, "y")["segment"].to_list() == [SEGMENT_SQL, None]


@pytest.mark.parametrize("weights", [None, "w"])
def test_table_follows_from_assigning_each_row_to_its_first_segment(weights):
    after = create_frame(0.1 + 0.5 * SEGMENT + 0.3 * (c("amount") < 0.2), 6000)
    frames = [f.with_columns(w=1 + pl.row_index() % 4 / 3 * bool(weights)) for f in (BEFORE, after)]
    result = frames[0].prob.explain_change(
        frames[1], "y", ["plan", "size", "amount"], weights=weights, weight_kind="survey"
    )
    assert result.height > 2
    first = pl.coalesce(
        *(pl.when(pl.sql_expr(s)).then(i) for i, s in enumerate(result["segment"][:-1])), 99
    )
    (w0, e0), (w1, e1) = (
        frame.group_by(first=first)
        .agg(c("w").sum(), e=c("w").dot("y"))
        .sort("first")[:, 1:]
        .to_numpy()
        .T
        for frame in frames
    )
    s0, s1, p0, p1 = w0 / w0.sum(), w1 / w1.sum(), e0 / w0, e1 / w1
    mix = (s1 - s0) * (p0 + p1 - s0 @ p0 - s1 @ p1) / 2
    rate = (s0 + s1) / 2 * (p1 - p0)
    np.testing.assert_allclose(
        result[:, 1:-1].to_numpy().T, [s0, s1, p0, p1, mix, rate, mix + rate]
    )
    assert result["effect"].sum() == pytest.approx(s1 @ p1 - s0 @ p0, abs=1e-15)


def test_pure_mix_shift_has_no_rate_effect():
    result = explain_cells({"a": (100, 1000), "b": (500, 1000)}, {"a": (50, 500), "b": (750, 1500)})
    assert result["segment"].to_list() == [""""g" = 'b'""", None]
    assert result["rate_effect"].to_list() == [0, 0]
    assert result["mix_effect"].sum() == pytest.approx(0.1)


@pytest.mark.parametrize("counts", [(100, 100), (0, 100), (100, 0), (0, 0)])
def test_pure_rate_change_has_no_mix_effect(counts):
    others = {"a": (counts[0], 3000)}
    result = explain_cells(others | {"b": (counts[1], 1000)}, others | {"b": (400, 1000)})
    assert result["segment"].to_list() == [""""g" = 'b'""", None]
    assert result["mix_effect"].to_list() == [0, 0]
    assert result["rate_effect"].to_list() == pytest.approx([(400 - counts[1]) / 4000, 0])


def test_simpson_reversal_has_opposite_effects():
    result = explain_cells(
        {"a": (100, 1000), "b": (1500, 3000)}, {"a": (450, 3000), "b": (550, 1000)}
    )
    assert result["rate_effect"].to_list() == pytest.approx([0.025, 0.025])
    assert result["mix_effect"].sum() == pytest.approx(-0.2)


@pytest.mark.parametrize("rates", [(0.15, 0.5), (0.075, 0.6), (0.05 / 0.525, 0.4 / 0.7)], ids=str)
def test_common_difference_ratio_or_odds_ratio_lists_no_segment(rates):
    size = 10**6
    before = {"a": (size // 20, size), "b": (size * 2 // 5, size)}
    result = explain_cells(
        before, {g: (round(r * size), size) for g, r in zip("ab", rates, strict=True)}
    )
    assert result["segment", "share_before", "share_after", "p_adjusted"].rows() == [
        (None, 1, 1, None)
    ]


def test_new_level_is_a_mix_effect():
    result = explain_cells({"a": (100, 1000)}, {"a": (100, 1000), "b": (100, 200)})
    assert result["segment", "prob_before", "rate_effect"].row(0) == (""""g" = 'b'""", None, 0)
    assert result["effect"].sum() == pytest.approx(200 / 1200 - 0.1)


def test_automatic_variables_are_shared_and_do_not_separate_the_frames():
    def add_dates(frame, start):
        return frame.with_columns(date=dt.date(2020, start, 1) + pl.duration(days="size"))

    before, after = add_dates(BEFORE, 1).with_columns(extra=1), add_dates(AFTER, 2).drop("size")
    assert '"date"' not in str(before.prob.explain_change(after, "y")["segment"].to_list())
    assert before.prob.explain_change(after, "y", "date").height > 1


def test_frames_may_differ_in_dtype_and_kind():
    other = AFTER.cast({"plan": pl.Enum([*"dcba"]), "size": pl.Float32, "y": pl.Int8})
    result = BEFORE.prob.explain_change(create_streaming_frame(other), "y")
    assert_frame_equal(result[:, 1:-1], BEFORE.prob.explain_change(AFTER, "y")[:, 1:-1])


@pytest.mark.parametrize("dtype", [pl.String, pl.Null])
def test_column_that_is_empty_in_one_frame_is_missing(dtype):
    before = BEFORE.with_columns(amount=pl.lit(None, dtype))
    after = create_frame(0.1 + 0.5 * (c("amount") < 0.2))
    after = after.with_columns(pl.when(c("amount") < 0.2).then("amount"))
    for frames in (before, after), (after, before):
        result = frames[0].prob.explain_change(frames[1], "y")
        assert result.height == 2
        assert '"amount" IS' in result["segment"][0]


def test_copied_rows_are_significant_only_without_cluster():
    before, after = (
        pl.concat([create_frame(pl.lit(0.3), 200, seed).with_row_index("user")] * 30)
        for seed in (1, 2)
    )
    assert before.prob.explain_change(after, "y").height > 1
    assert before.prob.explain_change(after, "y", cluster="user").height == 1
    user = (pl.int_range(pl.len()) // 10).alias("user")
    before, after = BEFORE.with_columns(user), AFTER.with_columns(user)
    assert before.prob.explain_change(after, "y", cluster="user")["segment"][0] == SEGMENT_SQL


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (AFTER.to_pandas(), "`other` must be a Polars DataFrame or LazyFrame"),
        (AFTER.clear(), "`other` has no row with a known event"),
        (AFTER.drop("y"), "'y'"),
        (AFTER.with_columns(size="plan"), "column 'size' was counted as Int64"),
    ],
)
def test_unsuitable_other_frame_is_refused(other, message):
    with pytest.raises(pp.ProbError, match=message):
        BEFORE.prob.explain_change(other, "y")
