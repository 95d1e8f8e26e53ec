"""`Distribution`: tables, merging, densities and integrals from stored counts."""

import math
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats

import polars_probest as pp
from tests.helpers import PENGUIN_EDGES, PENGUINS, convert_table_to_dict, create_mixed_frame

BINS = {"X": PENGUIN_EDGES}
PENGUIN_COUNTS = pl.DataFrame(PENGUINS).prob.distribution("X", "Y", bins=BINS)

frame_strategy = st.lists(
    st.tuples(st.none() | st.floats(0, 20), st.sampled_from([None, "a", "b"]), st.integers(0, 3)),
    max_size=20,
).map(
    lambda rows: pl.DataFrame(rows, {"X": pl.Float64, "Y": pl.String, "w": pl.Int64}, orient="row")
)


@given(
    frame_strategy,
    st.sampled_from([None, "w"]),
    st.sampled_from([{}, {"alpha": 1}, {"complete": True}, {"nulls": "keep"}]),
)
def test_tables_equal_those_of_namespace(frame, weights, options):
    distribution = frame.prob.distribution("X", "Y", bins=BINS, weights=weights)
    frame_options = {"bins": BINS, "weights": weights} | options
    assert_frame_equal(distribution.joint(**options), frame.prob.joint("X", "Y", **frame_options))
    assert_frame_equal(
        distribution.marginal("X", **options), frame.prob.marginal("X", **frame_options)
    )
    assert_frame_equal(
        distribution.cond("Y", given="X", **options),
        frame.prob.cond("Y", given="X", **frame_options),
    )
    assert_frame_equal(
        distribution.hist("X", given="Y", **options),
        frame.prob.hist("X", given="Y", **frame_options),
    )


@given(
    frame_strategy, frame_strategy, st.sampled_from([None, "w"]), st.sampled_from([None, "drop"])
)
def test_merged_distributions_equal_distribution_of_concatenation(first, second, weights, nulls):
    def count_rows(frame):
        return frame.prob.distribution("X", "Y", bins=BINS, weights=weights, nulls=nulls)

    expected = count_rows(pl.concat([first, second]))
    assert count_rows(first) + count_rows(second) == expected
    assert count_rows(first).update(second.lazy()) == expected
    assert (count_rows(first) == expected) == (count_rows(second).total == 0)


def test_update_accepts_compatible_dtypes():
    first = pl.DataFrame(
        {
            "n": pl.Series([1], dtype=pl.Int8),
            "s": pl.Series(["a"], dtype=pl.Enum(["a"])),
            "x": [0.7],
        }
    )
    new_rows = pl.DataFrame({"n": [1, 300], "s": ["a", "b"], "x": np.float32([0.7, 0.7])})
    updated = first.prob.distribution(pl.all(), bins={"x": [0, 0.7, 1]}).update(new_rows)
    assert updated.joint().select("n", "s", "x_left", "count").rows() == [
        (1, "a", 0.7, 2),
        (300, "b", 0.7, 1),
    ]
    with pytest.raises(pp.ProbError, match="'s' was counted as String, but here it is Int32"):
        updated.update(new_rows.with_columns(s=1))


def test_adding_incompatible_distributions_names_difference():
    frame = pl.DataFrame(PENGUINS)
    with pytest.raises(pp.ProbError, match=r"'X'.*\[10.0, 13.0, 16.0\] and \[11.0\]"):
        PENGUIN_COUNTS + frame.prob.distribution("X", "Y", bins={"X": [4, 7, 11]})
    with pytest.raises(pp.ProbError, match="counts of 'X', 'Y' to counts of 'Y'"):
        PENGUIN_COUNTS + frame.prob.distribution("Y")
    with pytest.raises(pp.ProbError, match="frequency and survey"):
        PENGUIN_COUNTS + frame.prob.distribution(
            "X", "Y", bins=BINS, weights="Y", weight_kind="survey"
        )


@pytest.mark.parametrize(
    "values",
    [
        pl.Series([0.1, 0.9, 7.3], dtype=pl.Float32),
        pl.Series([datetime(2020, 1, 1), datetime(2021, 1, 1)], dtype=pl.Datetime("ns")),
        pl.Series([time(1), time(20)]),
        pl.Series([date(2020, 1, 1), date(2021, 1, 1)]),
        pl.Series([Decimal("1.25"), Decimal("9.50")]),
        pl.Series([-100, 100], dtype=pl.Int8),
    ],
    ids=lambda values: str(values.dtype),
)
def test_edges_round_trip_and_samples_fall_in_occupied_bins(values):
    frame = values.to_frame("x")
    distribution = frame.prob.distribution("x", bins={"x": 7})
    assert frame.prob.distribution("x", bins=distribution.edges) == distribution
    sample = distribution.sample(500, seed=0)
    assert sample.schema == frame.schema
    assert sample.prob.marginal("x", bins=distribution.edges)["x_left"].equals(
        distribution.joint()["x_left"]
    )
    assert distribution.cdf("x", distribution.quantile("x", 0.25)) == approx(0.25, abs=0.01)


def test_density_matches_hand_computed_values():
    marginal = pl.DataFrame(PENGUINS).prob.distribution("X", bins=BINS)
    assert marginal.pdf(pl.DataFrame({"X": [4.7, 99, None]}))["pdf"].to_list() == [
        approx(0.1),
        0,
        None,
    ]
    assert marginal.between("X", 7.5, 10) == approx(1 / 6)


@pytest.mark.parametrize("frame_class", [pl.DataFrame, pl.LazyFrame])
def test_joint_and_conditional_pdf_of_mixed_variables(frame_class):
    points = frame_class({"X": [4.3, 14, 5, 5], "Y": [1.0, 0, 7, 0.5]})
    assert PENGUIN_COUNTS.pdf(points).lazy().collect()["pdf"].to_list() == approx([1 / 30, 0, 0, 0])
    given_class = PENGUIN_COUNTS.pdf(points, given="Y")
    assert isinstance(given_class, frame_class)
    assert given_class.lazy().collect()["pdf"].to_list() == [approx(1 / 18), 0, None, None]
    with pytest.raises(pp.ProbError, match="already has a column 'pdf'"):
        PENGUIN_COUNTS.pdf(given_class)


def test_integrals_agree_with_scipy():
    values = np.random.default_rng(0).gamma(2, size=1000)
    distribution = pl.DataFrame({"x": values}).prob.distribution(
        "x", bins={"x": pp.Bins.quantiles(9)}
    )
    expected = stats.rv_histogram(np.histogram(values, distribution.edges["x"]), density=False)
    for x in -1, 0.3, 2, 5, 99, math.inf:
        assert distribution.cdf("x", x) == approx(expected.cdf(x))
    for q in 0, 0.1, 0.5, 0.99, 1:
        assert distribution.quantile("x", q) == approx(expected.ppf(q))
    sample = distribution.sample(5000, seed=1)
    assert stats.kstest(sample["x"], expected.cdf).pvalue > 0.01
    assert_frame_equal(sample, distribution.sample(5000, seed=1))


def test_grouped_integrals_agree_with_scipy():
    generator = np.random.default_rng(0)
    rows = pl.DataFrame({"g": ["a", "b", None] * 99, "x": generator.beta(2, 3, 297)})
    edges, points = [0, 0.25, 0.5, 1], [0.1, 0.7]
    distribution = rows.prob.distribution("g", "x", bins={"x": edges})
    references = [
        stats.rv_histogram(np.histogram(rows["x"][i::3], edges), density=False) for i in range(3)
    ]
    cdf_table = distribution.cdf("x", points, given="g")
    assert cdf_table.drop("prob").rows() == [(g, x, 99) for g in ("a", "b", None) for x in points]
    assert cdf_table["prob"].to_list() == approx(
        np.ravel([reference.cdf(points) for reference in references])
    )
    interval_table = distribution.between("x", 0.1, points, given="g")
    assert interval_table.columns == ["g", "x_left", "x_right", "prob", "total"]
    assert interval_table["prob"].to_list() == approx(
        np.ravel([reference.cdf(points) - reference.cdf(0.1) for reference in references])
    )
    quantile_table = distribution.quantile("x", points, given="g")
    assert quantile_table.columns == ["g", "q", "quantile", "x_left", "x_right", "total"]
    assert quantile_table["quantile"].to_list() == approx(
        np.ravel([reference.ppf(points) for reference in references])
    )
    assert quantile_table["x_left", "x_right"].rows()[:2] == [(0, 0.25), (0.25, 0.5)]
    assert distribution.cdf("x", points)["prob"].to_list() == [
        distribution.cdf("x", x) for x in points
    ]


@pytest.mark.parametrize("dtype", [pl.Int16, pl.Float32, pl.Float64, pl.Decimal(9, 2), pl.Date])
@pytest.mark.parametrize("input_dtype", [None, pl.Float64, pl.Int64])
def test_labels_match_counted_bins(dtype, input_dtype):
    rows = pl.DataFrame({"x": pl.Series([-4, 0, 9, 10, 10, 100, 500, None]).cast(dtype)})
    distribution = rows.prob.distribution(
        "x", bins={"x": pl.Series([0, 10, 100]).cast(dtype).to_list()}
    )
    rows = rows.cast(input_dtype) if input_dtype and dtype.is_numeric() else rows
    labels = rows.lazy().select(distribution.label("x")).collect()["x"]
    assert labels.to_physical().to_list() == [0, 1, 1, 2, 2, 3, 3, None]
    if dtype == pl.Int16:
        assert labels.dtype == pl.Enum(["< 0", "[0, 10)", "[10, 100)", ">= 100"])


def test_integrals_inside_unbounded_bin_are_none():
    distribution = pl.DataFrame({"x": [0.5, 9.0, None]}).prob.distribution("x", bins={"x": [0, 1]})
    assert [distribution.cdf("x", x) for x in (-5, 0.5, 1, 2, math.inf)] == [0, 0.25, 0.5, None, 1]
    assert [distribution.quantile("x", q) for q in (0.5, 0.75, 1)] == [1, None, None]
    assert distribution.between("x", 0, 3) is None
    assert distribution.pdf(pl.DataFrame({"x": [-1, 9]}))["pdf"].to_list() == [0, None]
    with pytest.raises(pp.ProbError, match=r"'x'.*open bin"):
        distribution.sample(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.marginal("Z"), "'Z'"),
        (lambda d: d.cdf("Y", 1), "'Y' is not binned"),
        (lambda d: d.cdf("X", "a"), "'X'.*cannot be compared"),
        (lambda d: d.quantile("X", 2), "`q` must be"),
        (lambda d: d.between("X", 9, 5), "`a` must not be above `b`"),
        (lambda d: d.cond(pl.col("X") > 1), "not expressions"),
        (lambda d: d.update({"X": [1]}), "must be a Polars DataFrame"),
    ],
)
def test_invalid_argument_is_rejected(call, message):
    with pytest.raises(pp.ProbError, match=message):
        call(PENGUIN_COUNTS)


def test_merging_float32_and_float64_preserves_all_levels(prob):
    wide = pl.DataFrame({"x": [0.7, 16777216, 16777217, 1e300]})
    narrow = pl.DataFrame({"x": np.float32([0.7, 16777216])})
    first, second = (prob(frame).distribution("x") for frame in (narrow, wide))
    for merged in first + second, second + first, first.update(wide), second.update(narrow):
        assert convert_table_to_dict(merged.joint(), "count") == {
            0.7: 2,
            16777216: 2,
            16777217: 1,
            1e300: 1,
        }
    assert first.update(narrow.cast(pl.Float64)) == first + first


def test_levels_without_common_dtype_are_rejected():
    integer, fraction = (pl.DataFrame({"x": [x]}).prob.distribution("x") for x in (2**53 + 1, 0.5))
    with pytest.raises(pp.ProbError, match="no dtype holds all the values of 'x'"):
        integer + fraction


def test_equality_ignores_float_summation_order():
    frame = create_mixed_frame(400_000).with_columns(w=pl.col("x").abs())
    first, *others = (
        rows.prob.distribution("level", weights="w", backend=backend)
        for rows in (frame, frame.lazy(), frame.reverse())
        for backend in ("polars", "kernel")
    )
    assert others == [first] * 5
    assert first != frame[1:].prob.distribution("level", weights="w")


def test_rates_of_known_distribution_have_no_interval():
    table = pl.DataFrame({"x": [0, 0, 1], "y": [0, 1, 1], "p": [0.375, 0.125, 0.5]})
    known = table.prob.distribution("x", "y", weights="p", weight_kind="probability")
    rates = known.rate("y", given="x")
    assert rates.columns == ["x", "count", "total", "prob", "lift"]
    assert rates["prob"].to_list() == [0.25, 1]
    with pytest.raises(pp.ProbError, match="`ci` needs a sample size"):
        known.rate("y", ci=0.95)
