import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import polars_probest as pp
from tests.estimators.search.frames import (
    SEGMENT,
    SEGMENT_SQL,
    assert_segments_select_totals,
    c,
    create_frame,
)
from tests.helpers import create_streaming_frame

FRAME = create_frame()


def find_segment_names(frame, *arguments, **options):
    return frame.prob.find_segments("y", *arguments, **options)["segment"].to_list()


def test_planted_segment_has_its_rate_and_wilson_interval(prob):
    [row] = prob(FRAME).find_segments("y").to_dicts()
    events = FRAME.filter(SEGMENT)["y"]
    interval = stats.binomtest(events.sum(), len(events)).proportion_ci(method="wilson")
    assert row.pop("p_adjusted") < 1e-20
    assert row == {
        "segment": SEGMENT_SQL,
        "count": events.sum(),
        "total": len(events),
        "prob": pytest.approx(events.mean()),
        "ci_low": pytest.approx(interval.low),
        "ci_high": pytest.approx(interval.high),
        "lift": pytest.approx(events.mean() / FRAME["y"].mean()),
    }


@pytest.mark.parametrize("counts", [(30, 100, 100, 1000), (4, 5, 6, 3000), (200, 400, 130, 400)])
def test_p_adjusted_is_near_fisher_p_value_times_the_number_of_hypotheses(counts):
    a, inside, b, outside = counts
    cells = {"x": [True, True, False, False], "y": [True, False] * 2}
    frame = pl.DataFrame(cells | {"n": [a, inside - a, b, outside - b]})
    result = frame.prob.find_segments("y", weights="n", max_depth=1)
    exact = stats.fisher_exact(frame["n"].reshape((2, 2)).to_list(), alternative="greater").pvalue
    # Single levels have half of the error rate, and there are three: false, true and missing.
    assert 0.8 < result["p_adjusted"].item() / (6 * exact) < (2 if a > 10 else 5)


def test_selector_omits_the_columns_of_other_arguments_and_nested_ones():
    frame = FRAME.with_columns(leak="y", tags=[1], user=pl.row_index() // 2)
    assert find_segment_names(frame, pl.exclude("leak"), cluster="user") == [SEGMENT_SQL]
    assert find_segment_names(frame, ["plan", "y"]) == ['"y" = TRUE']


def test_direction_selects_high_or_low_rates():
    frame = create_frame(
        0.3 + 0.3 * (c("plan") == "a") - 0.25 * (c("size") == 0) * (c("plan") != "a")
    )
    assert find_segment_names(frame, max_depth=1)[0] == """"plan" = 'a'"""
    low = frame.prob.find_segments("y", direction="low")
    assert low.height and (low["lift"] < 1).all()
    both = frame.prob.find_segments("y", direction="both")
    assert both["lift"].min() < 1 < both["lift"].max()


def test_complement_of_a_segment_is_not_listed():
    frame = create_frame(0.1 + 0.3 * (c("size") >= 3))
    assert len(find_segment_names(frame, direction="both")) == 1


def test_disjoint_segments_are_listed_by_strength_up_to_top_k():
    frame = create_frame(0.05 + 0.6 * (c("size") == 5) + 0.4 * (c("size") == 0))
    assert find_segment_names(frame) == ['"size" = 5', '"size" = 0']
    assert find_segment_names(frame, top_k=1) == ['"size" = 5']


def test_copies_of_a_variable_give_one_segment():
    copies = {f"copy_{i}": c("size") + i for i in range(12)}
    assert find_segment_names(FRAME.with_columns(**copies)) == [SEGMENT_SQL]


def test_depth_limits_the_conditions():
    rates = pl.when(SEGMENT & (c("amount") < 0.5)).then(0.8).otherwise(0.1)
    frame = create_frame(rates)
    assert " AND " not in find_segment_names(frame, max_depth=1)[0]
    assert find_segment_names(frame, max_depth=3) == [SEGMENT_SQL + ' AND "amount" < 0.5']
    assert find_segment_names(FRAME, max_depth=3) == [SEGMENT_SQL]


def test_set_of_levels_may_include_missing():
    frame = create_frame(0.1 + 0.4 * (c("plan") != "a")).with_columns(c("plan").replace("d", None))
    assert find_segment_names(frame) == ["""("plan" IN ('b', 'c') OR "plan" IS NULL)"""]


def test_set_of_most_levels_has_no_level_without_rows():
    assert find_segment_names(create_frame(0.1 + 0.4 * (c("plan") != "a"))) == [
        """"plan" IN ('b', 'c', 'd')"""
    ]


def test_dominant_value_has_a_bin_of_its_own():
    frame = create_frame(0.1 + 0.4 * (c("amount") > 0.9))
    frame = frame.with_columns(c("amount") * (c("amount") > 0.9))
    assert find_segment_names(frame) == ['"amount" > 0.0']


def test_bins_replace_the_automatic_edges():
    frame = create_frame(0.1 + 0.4 * (c("amount") > 0.7))
    assert find_segment_names(frame, bins={"amount": [0, 0.25, 0.75, 1]}) == ['"amount" >= 0.75']
    frame = create_frame(0.1 + 0.4 * c("size").is_in([1, 4]))
    assert find_segment_names(frame, bins={"size": None}) == ['"size" IN (1, 4)']


def test_small_segment_beyond_the_sample_is_found_in_all_rows():
    random = np.random.default_rng(1)
    store = random.integers(0, 2000, 150_000)
    events = random.random(len(store)) < np.where(store == 7, 0.7, 0.1)
    frame = pl.DataFrame({"store": store, "y": events}).with_row_index("id")
    frame = frame.cast({"store": pl.String, "id": pl.String})
    result = create_streaming_frame(frame).prob.find_segments("y")
    assert result["segment"].to_list() == [""""store" = '7'"""]
    assert_segments_select_totals(frame, result)


def test_rows_with_a_null_event_are_not_counted(prob):
    frame = FRAME.with_columns(pl.when(pl.row_index() % 3 > 0).then(c("y").cast(pl.Int8)))
    assert_frame_equal(prob(frame).find_segments("y"), prob(frame.drop_nulls()).find_segments("y"))


def test_frequency_weights_equal_repeated_rows(prob):
    frame = FRAME.with_columns(weight=pl.row_index() % 3)
    repeated = frame[np.repeat(np.arange(frame.height), frame["weight"])].drop("weight")
    result = prob(frame).find_segments("y", weights="weight", weight_kind="frequency")
    assert_frame_equal(result, repeated.prob.find_segments("y"), check_dtypes=False)


@pytest.mark.parametrize("cluster", [None, "user"])
def test_interval_under_a_design_is_that_of_rate(cluster):
    frame = FRAME.with_columns(user=pl.row_index() // 20, w=1e6 * (1 + pl.row_index() % 5))
    options = {"weights": "w", "weight_kind": "survey", "cluster": cluster}
    result = frame.prob.find_segments("y", ["plan", "size"], **options)
    expected = frame.prob.rate("y", SEGMENT.alias("inside"), **options).filter("inside")
    names = ["count", "total", "prob", "ci_low", "ci_high", "lift"]
    assert_frame_equal(result[names], expected[names], rel_tol=1e-3)


def test_copied_rows_are_significant_only_without_cluster():
    users = create_frame(pl.lit(0.3), 200).with_row_index("user")
    frame = pl.concat([users] * 30)
    assert find_segment_names(frame) != []
    assert find_segment_names(frame, cluster="user") == []
    assert find_segment_names(frame, ["user", "plan"], cluster="user") == []


def test_expression_variables_appear_under_their_names(prob):
    result = prob(FRAME).find_segments(
        ~c("y"), ["plan", (c("size") >= 3).alias("y")], direction="low"
    )
    assert result["segment"].to_list() == [""""plan" = 'b' AND "y" = TRUE"""]


def test_automatic_variables_omit_nested_columns_and_those_of_the_event():
    frame = FRAME.with_columns(tags=pl.concat_list("y"), y=c("y") * 7)
    assert frame.prob.find_segments(c("y") > 0)["segment"].to_list() == [SEGMENT_SQL]


def test_random_plan_is_executed_once():
    random, events = np.random.default_rng(0), FRAME["y"]
    shuffled = FRAME.lazy().map_batches(
        lambda rows: rows.with_columns(
            y=events & pl.Series(random.random(len(events)) < random.random())
        )
    )
    result = shuffled.prob.find_segments("y")
    random = np.random.default_rng(0)
    assert_frame_equal(result, shuffled.collect().prob.find_segments("y"))


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.clear(),
        FRAME.head(1),
        FRAME.with_columns(y=True),
        FRAME.with_columns(y=False),
        FRAME.with_columns(y=None),
        FRAME.select("y", a=None, b=pl.lit(None, pl.Float64), c=1.5, d=pl.lit(None, pl.String)),
    ],
)
def test_frame_without_a_contrast_gives_an_empty_table(prob, frame):
    assert_frame_equal(prob(frame).find_segments("y"), FRAME.prob.find_segments("y").clear())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_depth": 4}, "`max_depth` must be an integer from 1 to 3; got 4"),
        ({"top_k": 0}, "`top_k` must be an integer from 1 to 100"),
        ({"direction": "up"}, "`direction` must be one of"),
        ({"event": "size"}, "an event must be Boolean, or 0 and 1, but 'size'"),
        ({"event": None}, "`event` must be"),
        ({"variables": "nope"}, "column 'nope' is not in the frame"),
        ({"variables": pl.concat_list("size")}, "nested dtype"),
        ({"weights": "amount"}, "`find_segments` needs a sample size"),
        ({"weights": "amount", "weight_kind": "probability"}, "needs a sample size"),
        ({"weights": -c("size")}, "must be finite and not negative"),
        ({"cluster": c("plan").replace("a", None)}, "'plan' is missing in some rows"),
    ],
)
def test_invalid_argument_is_refused(options, message):
    with pytest.raises(pp.ProbError, match=message):
        FRAME.prob.find_segments(**{"event": "y"} | options)


def test_too_many_variables_are_refused_before_a_row_is_read():
    frame = FRAME.head(500).with_columns(**{f"x{i}": pl.row_index() % 2 for i in range(260)})
    unreadable = frame.lazy().map_batches(lambda _: pytest.fail("rows were read"))
    with pytest.raises(pp.ProbError, match=r"263 variables .* limit is 256 .* `variables`"):
        unreadable.prob.find_segments("y")
    assert find_segment_names(frame, max_depth=1) == [""""plan" = 'b'"""]
