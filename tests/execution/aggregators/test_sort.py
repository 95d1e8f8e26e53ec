"""The sort aggregator equals the oracle, and leaves only unsampled values to the group-by."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tests.execution.helpers import (
    STRINGS,
    allow_function_fixtures,
    count_cells,
    count_expected_cells,
    record_aggregators,
)
from tests.helpers import create_streaming_frame

# Any three of these fit in one 61-bit flat index.
INTEGER_STRATEGIES = {
    pl.Int8: st.integers(-128, 127),
    pl.Int32: st.integers(-9999, 9999),
    pl.Int64: st.integers(-(2**63), -(2**63) + 3),
    pl.UInt64: st.integers(2**64 - 3, 2**64 - 1),
    pl.Boolean: st.booleans(),
    pl.Enum(STRINGS): st.sampled_from(STRINGS),
}


@st.composite
def draw_integer_frame(draw):
    """Draw at least two rows of one to three integer-backed columns. The first row has no null."""
    dtypes = draw(st.lists(st.sampled_from(list(INTEGER_STRATEGIES)), min_size=1, max_size=3))
    strategies = [INTEGER_STRATEGIES[dtype] for dtype in dtypes]
    nullable_row = st.tuples(*(st.none() | strategy for strategy in strategies))
    rows = [draw(st.tuples(*strategies)), *draw(st.lists(nullable_row, min_size=1, max_size=30))]
    return pl.DataFrame(rows, dict(zip("abc", dtypes, strict=False)), orient="row")


@allow_function_fixtures
@given(frame=draw_integer_frame())
def test_forced_counts_equal_oracle(configure, frame):
    configure(forced_aggregator="sort")
    expected = count_expected_cells(frame, [frame.columns])
    with record_aggregators() as log:
        assert count_cells(frame, [frame.columns]) == expected
    assert log.sum_counts("sort") == frame.height
    assert count_cells(create_streaming_frame(frame), [frame.columns]) == expected


def test_buffer_flushes_and_unsampled_values_equal_oracle(configure, aggregator_log):
    configure(forced_aggregator="sort", sort_buffer_row_count=1, min_thread_row_count=10**6)
    values = np.random.default_rng(0).integers(0, 40, (300_000, 2))
    values[[20, 200_020], [0, 1]] = -(2**63), 2**63 - 1
    frame = pl.DataFrame(values, ["a", "b"])
    assert count_cells(frame, [["a", "b"]]) == count_expected_cells(frame, [["a", "b"]])
    assert aggregator_log.sum_counts("sort") == frame.height - 2


@pytest.mark.parametrize("order", ["random", "sorted"])
@pytest.mark.parametrize(
    "key",
    [
        pl.col("key"),
        pl.when(pl.col("key") % 7 > 0).then(-pl.col("key")).cast(pl.Int32),
        pl.col("key").cast(pl.Date),
        2**64 - 1 - pl.col("key").cast(pl.UInt64),
        pl.col("key").cast(pl.String).cast(pl.Categorical),
        pl.when(pl.col("key") == 500_001).then(-(2**63)).otherwise("key"),
    ],
    ids=["Int64", "nullable", "Date", "UInt64", "Categorical", "outlier"],
)
def test_large_sparse_table_equals_group_by(key, order, configure):
    configure(sort_buffer_row_count=2**17)
    generator, row_count = np.random.default_rng(0), 400_000
    keys = np.append(generator.integers(0, 10**6, row_count - 1), 500_001)
    frame = pl.DataFrame({"key": np.sort(keys) if order == "sorted" else keys}).select(
        key.alias("key"),
        group=pl.col("key") % 100,
        flag=pl.Series([True, False, None]).gather(generator.integers(0, 3, row_count)),
    )
    expected = frame.prob.joint(pl.all(), backend="polars")
    for source in frame, create_streaming_frame(frame):
        with record_aggregators() as log:
            assert_frame_equal(source.prob.distribution(pl.all()).joint(), expected)
        assert log.sum_counts("sort") > 0
