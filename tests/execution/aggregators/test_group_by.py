"""The group-by aggregator equals the oracle."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.execution.helpers import (
    allow_function_fixtures,
    count_cells,
    count_expected_cells,
    create_batched_frame,
    draw_frame_and_edges,
)
from tests.helpers import create_streaming_frame


@pytest.fixture(autouse=True)
def force_group_by(configure, aggregator_log):
    configure(forced_aggregator="group_by")
    yield
    assert not aggregator_log.names


@pytest.mark.parametrize("grouping_sets", [[["key", "x"]], [["key"], ["x", "key"], ["x"]]], ids=str)
@allow_function_fixtures
@given(case=draw_frame_and_edges(), weights=st.sampled_from([None, "weight"]))
def test_counts_equal_oracle(grouping_sets, case, weights):
    frame, edges = case
    options = {"bins": {"x": edges}, "weights": weights}
    expected = count_expected_cells(frame, grouping_sets, **options)
    for source in frame, create_streaming_frame(frame):
        assert count_cells(source, grouping_sets, **options) == expected


def test_partial_counts_of_many_batches_are_merged(configure):
    configure(batch_row_count=8, min_thread_row_count=8)
    frame = pl.DataFrame(np.random.default_rng(0).integers(0, 30, (3000, 2)), ["a", "b"])
    grouping_sets = [["a"], ["a", "b"]]
    result = count_cells(create_batched_frame(frame, 20), grouping_sets, backend="kernel")
    assert result == count_expected_cells(frame, grouping_sets)


def test_more_grouping_sets_than_concurrent_queries():
    frame = pl.DataFrame(np.random.default_rng(0).integers(0, 9, (50, 70)))
    grouping_sets = [[name] for name in frame.columns]
    assert count_cells(frame, grouping_sets) == count_expected_cells(frame, grouping_sets)
