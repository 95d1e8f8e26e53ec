"""The dense aggregator equals the oracle, and leaves only unsampled values to the group-by."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_probest as pp
from polars_probest.execution.executor import count_grouping_sets
from tests.execution.helpers import (
    allow_function_fixtures,
    count_cells,
    count_expected_cells,
    create_batched_frame,
    create_request,
    draw_frame_and_edges,
    record_aggregators,
)
from tests.helpers import convert_table_to_dict, create_streaming_frame

optional_weights = st.sampled_from([None, "weight"])


@pytest.mark.parametrize("grouping_sets", [[["key", "x"]], [["key"], ["x", "key"], ["x"]]], ids=str)
@allow_function_fixtures
@given(case=draw_frame_and_edges(), weights=optional_weights)
def test_forced_counts_equal_oracle(configure, grouping_sets, case, weights):
    configure(forced_aggregator="dense")
    frame, edges = case
    options = {"bins": {"x": edges}, "weights": weights}
    expected = count_expected_cells(frame, grouping_sets, **options)
    with record_aggregators() as log:
        assert count_cells(frame, grouping_sets, **options) == expected
    total = frame["weight"].sum() if weights else frame.height
    for set_index in range(len(grouping_sets)):
        assert log.sum_counts("dense", set_index) == total
    with record_aggregators() as log:
        assert count_cells(create_streaming_frame(frame), grouping_sets, **options) == expected
    assert log.names == ({"dense"} if frame.height else set())


def compute_exact_probabilities(frame, edges, weights):
    """Return the joint probability by key and bin bounds, without rounding error."""
    [cells] = count_expected_cells(frame, [["key", "x"]], {"x": edges}, weights=weights)
    bounds, total = [None, *edges, None], sum(count for [count] in cells.values())
    return {
        (key, *((None, None) if index is None else bounds[index : index + 2])): float(
            Fraction(count, total)
        )
        for (key, index), [count] in cells.items()
        if count
    }


@given(draw_frame_and_edges(), optional_weights)
def test_joint_table_is_exact_on_both_backends(case, weights):
    frame, edges = case
    options = {"bins": {"x": edges}, "weights": weights}
    expected = frame.prob.joint("key", "x", backend="polars", **options)
    assert convert_table_to_dict(expected) == compute_exact_probabilities(frame, edges, weights)
    for source in frame, frame.lazy(), create_streaming_frame(frame), frame.reverse().rechunk():
        table = source.prob.joint("key", "x", backend="kernel", **options)
        assert_frame_equal(table.lazy().collect(), expected, check_exact=True)


@pytest.mark.parametrize("chunk_length", [10**6, 70_001, 999])
@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize(
    ("variables", "bins"),
    [
        (["skewed", "flag"], {}),
        (["string", "flag"], {}),
        (["sparse"], {}),
        (["flag", "long_string"], {}),
        (["rounded", "float32"], {"rounded": pp.Bins.width(0.1), "float32": 7}),
        (["skewed", "timestamp"], {"skewed": pp.Bins.log(30), "timestamp": pp.Bins.width("1w")}),
    ],
)
def test_large_chunked_frame_equals_group_by(
    large_frame, chunk_length, weights, variables, bins, aggregator_log
):
    frame = pl.concat(large_frame.iter_slices(chunk_length), rechunk=False).slice(3)
    result, expected = (
        frame.prob.joint(variables, bins=bins, weights=weights, backend=backend)
        for backend in ("kernel", "polars")
    )
    assert_frame_equal(result, expected, check_exact=True)
    assert aggregator_log.sum_counts("dense") > 0.9 * expected["count"].sum()


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([2**63 - 1, 2**63], pl.UInt64),
        ([2**63 - 1] * 5000 + [-(2**63)], pl.Int64),
        ([1] * 5000 + [2**32 + 1], pl.Int64),
    ],
)
def test_integers_do_not_collide_by_wraparound(values, dtype, aggregator_log):
    table = pl.DataFrame({"x": pl.Series(values, dtype=dtype)}).prob.marginal("x", backend="kernel")
    assert convert_table_to_dict(table, "count") == Counter(values)
    assert aggregator_log.sum_counts("dense") >= len(values) - 1


@pytest.mark.parametrize("weights", [None, "weight"])
def test_value_in_column_with_all_null_sample_is_counted(weights):
    strings = pl.repeat(None, 300_000, dtype=pl.String, eager=True).scatter([200_001], "rare")
    frame = pl.DataFrame({"string": strings, "y": True, "weight": 1})
    for source in frame, create_streaming_frame(frame):
        table = source.prob.joint("string", "y", weights=weights, backend="kernel").lazy().collect()
        assert convert_table_to_dict(table, "count") == {("rare", True): 1, (None, True): 299_999}


def test_concurrent_calls_give_same_table(large_frame):
    def compute_table(backend):
        return large_frame.prob.cond("flag", given="string", backend=backend)

    expected = compute_table("polars")
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(compute_table, ["kernel"] * 8):
            assert_frame_equal(result, expected)


def test_table_over_cell_budget_stores_only_occupied_cells(aggregator_log):
    points = pl.DataFrame(np.random.default_rng(3).random((20_000, 20)))
    assert points.prob.hist(pl.all(), bins=5, backend="kernel").height == 20_000
    assert not aggregator_log.names


# Columns that grouping sets share

SHARED_COLUMNS = ["first", "string", "x", "wide", "last"]
SHARED_BINS = {"x": [-1.0, 0.0, 1.0]}
# Three blocks. The second has no outlier.
SHARED_ROW_COUNT = 2**18 + 5000
OUTLIER_INDICES = {
    "first": [11, 5003, 2**18 + 7],
    "string": [11, 70_001],
    "last": [5003, 2**17 - 1, 2**18, 2**18 + 901],
}


@pytest.fixture(scope="module")
def shared_frame():
    """Nullable columns, with values that no sample contains at `OUTLIER_INDICES`."""
    generator = np.random.default_rng(0)
    levels = {
        "first": [0, 1, 2, None],
        "string": ["a", "thirteen byte", None],
        "x": [-2.0, -1.0, 0.5, 1.0, float("nan"), None],
        # Its codes do not fit in a byte.
        "wide": [0, 150, 300, None],
        "last": [-1, 0, None],
        "event": [True, False, None],
        "weight": [0.5, 2.0],
    }
    columns = {
        name: pl.Series(values).gather(generator.integers(0, len(values), SHARED_ROW_COUNT))
        for name, values in levels.items()
    }
    for name, indices in OUTLIER_INDICES.items():
        columns[name].scatter(indices, "outlier" if name == "string" else 10**9)
    return pl.DataFrame(columns)


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("event", [None, "event"])
@pytest.mark.parametrize(
    "grouping_sets",
    [
        [*combinations(SHARED_COLUMNS, 2)],
        # After a set with outliers in its last column comes one with the same leading columns.
        [("x", "wide", "last"), ("x", "wide", "first"), ("x", "wide", "string"), ("x", "wide")],
        # A set of one column must not read the flat indices that another set left.
        [("last",), ("x",), ("first",), ("first", "x"), ("first", "wide")],
    ],
    ids=["pairs", "triples", "singles"],
)
def test_shared_columns_equal_oracle(
    shared_frame, grouping_sets, event, weights, configure, aggregator_log
):
    # One thread takes all blocks, whatever the size of the thread pool.
    configure(forced_aggregator="dense", min_thread_row_count=SHARED_ROW_COUNT)
    options = {"bins": SHARED_BINS, "event": event, "weights": weights}
    measures = ["count", "event_count"] if event else ["count"]
    expected = count_expected_cells(shared_frame, grouping_sets, **options)
    assert count_cells(shared_frame, grouping_sets, measures, **options) == expected
    for set_index, cells in enumerate(expected):
        encodable_total = sum(
            count for cell, (count, *_) in cells.items() if not {10**9, "outlier"} & {*cell}
        )
        # An outlier in another column of the same column group also makes a fallback row.
        max_outlier_total = 2 * sum(map(len, OUTLIER_INDICES.values()))
        dense_total = aggregator_log.sum_counts("dense", set_index)
        assert encodable_total - max_outlier_total <= dense_total <= encodable_total


@allow_function_fixtures
@given(
    grouping_sets=st.lists(
        st.lists(st.sampled_from("abcd"), min_size=1, max_size=3, unique=True).map(tuple),
        min_size=2,
        max_size=8,
        unique=True,
    ),
    outlier_positions=st.lists(st.tuples(st.integers(0, 999), st.integers(0, 3)), max_size=4),
    event=st.sampled_from([None, "event"]),
    weights=optional_weights,
)
def test_arbitrary_grouping_sets_with_outliers_equal_oracle(
    configure, grouping_sets, outlier_positions, event, weights
):
    configure(forced_aggregator="dense", sample_row_count=128)
    values = np.random.default_rng(0).integers(0, [2, 3, 4, 5, 2, 3], (1000, 6))
    for position in outlier_positions:
        values[position] = 10**9
    frame = pl.DataFrame(values, [*"abcd", "event", "weight"])
    options = {"event": event, "weights": weights}
    measures = ["count", "event_count"] if event else ["count"]
    for ordered_sets in grouping_sets, sorted(grouping_sets):
        expected = count_expected_cells(frame, ordered_sets, **options)
        with record_aggregators() as log:
            assert count_cells(frame, ordered_sets, measures, **options) == expected
        assert log.names == {"dense"}


def test_outlier_in_single_column_after_pair_is_counted_once(aggregator_log):
    values = np.random.default_rng(0).integers(0, [9, 3, 2], (200_000, 3))
    values[100_003, 2] = 50
    frame, grouping_sets = pl.DataFrame(values, [*"abc"]), [["a", "b"], ["c"]]
    result = count_cells(frame, grouping_sets, backend="kernel")
    assert result == count_expected_cells(frame, grouping_sets)
    assert aggregator_log.sum_counts("dense", 1) == frame.height - 1


def test_shared_columns_of_stream_equal_oracle(shared_frame, configure, aggregator_log):
    configure(forced_aggregator="dense", batch_row_count=2**14, min_thread_row_count=2**13)
    grouping_sets = [*combinations(SHARED_COLUMNS, 2)]
    result = count_cells(
        create_batched_frame(shared_frame, 30_000), grouping_sets, bins=SHARED_BINS
    )
    assert result == count_expected_cells(shared_frame, grouping_sets, SHARED_BINS)
    for set_index in range(len(grouping_sets)):
        assert aggregator_log.sum_counts("dense", set_index) >= SHARED_ROW_COUNT - 9


def test_grouping_set_without_dictionary_is_left_to_group_by(configure, aggregator_log):
    configure(forced_aggregator="dense")
    frame = pl.DataFrame({"a": [1, 1, 2], "binary": [b"x", b"y", b"x"], "b": [True, None, True]})
    grouping_sets = [["a", "b"], ["a", "binary"], ["b"]]
    assert count_cells(frame, grouping_sets) == count_expected_cells(frame, grouping_sets)
    assert [aggregator_log.sum_counts("dense", index) for index in range(3)] == [3, 0, 3]


def test_known_levels_need_not_be_sampled(aggregator_log):
    keys = pl.Series("key", ["frequent"] * 200_000).scatter([100_003], "rare")
    request = create_request(keys.to_frame(), [["key"]], backend="kernel")
    axis = request.axes[0].fit_categories(keys)
    [table] = count_grouping_sets(request.scan, [(axis,)])
    assert dict(table.frame.rows()) == {"frequent": 199_999, "rare": 1}
    assert aggregator_log.sum_counts("dense") == 200_000
