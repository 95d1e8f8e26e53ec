"""Under the default configuration, each input is counted by the expected aggregator."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.execution.helpers import count_cells, count_expected_cells, create_batched_frame

ROW_COUNT = 120_000
GENERATOR = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        "small": GENERATOR.integers(0, 5, ROW_COUNT),
        "string": pl.Series(["a", "b", None]).gather(GENERATOR.integers(0, 3, ROW_COUNT)),
        "sparse": GENERATOR.integers(0, 10**9, ROW_COUNT),
    }
)
DENSE_SET, SPARSE_SET = ["small", "string"], ["sparse", "small"]


@pytest.fixture(params=["eager", "streamed", "parquet"])
def source(request, tmp_path, configure):
    if request.param == "parquet":
        configure(max_materialized_value_count=1000)
        FRAME.write_parquet(path := tmp_path / "rows.parquet", row_group_size=ROW_COUNT // 2)
        return pl.scan_parquet(path)
    return FRAME if request.param == "eager" else create_batched_frame(FRAME, ROW_COUNT // 2)


@pytest.mark.parametrize(
    ("grouping_sets", "is_kernel_loaded", "expected_aggregators"),
    [
        ([DENSE_SET], True, ["dense"]),
        ([DENSE_SET], False, ["group_by"]),
        ([SPARSE_SET], True, ["sort"]),
        ([["sparse"]], False, ["sort"]),
        ([DENSE_SET, ["small"], ["string"]], True, ["dense", "dense", "dense"]),
        ([DENSE_SET, ["small"]], False, ["group_by", "group_by"]),
        ([["sparse"], DENSE_SET], True, ["group_by", "dense"]),
    ],
    ids=str,
)
def test_default_plan_runs_expected_aggregator(
    source, grouping_sets, is_kernel_loaded, expected_aggregators, set_kernel_status, aggregator_log
):
    set_kernel_status(is_loaded=is_kernel_loaded)
    assert count_cells(source, grouping_sets) == count_expected_cells(FRAME, grouping_sets)
    assert aggregator_log.names == set(expected_aggregators) - {"group_by"}
    for set_index, expected_name in enumerate(expected_aggregators):
        for name in aggregator_log.names:
            expected_count = ROW_COUNT if name == expected_name else 0
            assert aggregator_log.sum_counts(name, set_index) == expected_count


@pytest.mark.parametrize(("variables", "aggregator"), [(DENSE_SET, "dense"), (SPARSE_SET, "sort")])
def test_public_call_runs_default_plan(variables, aggregator, set_kernel_status, aggregator_log):
    set_kernel_status(is_loaded=True)
    expected = FRAME.prob.joint(variables, backend="polars")
    FRAME.head(1000).prob.joint(variables)
    assert not aggregator_log.names
    assert_frame_equal(FRAME.prob.joint(variables), expected)
    assert aggregator_log.sum_counts(aggregator) == ROW_COUNT


def test_repeated_grouping_set_is_counted_once(configure, aggregator_log):
    configure(forced_aggregator="dense")
    frame, grouping_sets = FRAME.head(100), [["small"], DENSE_SET, ["small"]]
    assert count_cells(frame, grouping_sets) == count_expected_cells(frame, grouping_sets)
    [(_, frames_by_set)] = aggregator_log.results
    assert len(frames_by_set) == 2


def test_parquet_scan_of_many_batches(large_frame, tmp_path, aggregator_log):
    pl.concat([large_frame] * 6).write_parquet(path := tmp_path / "rows.parquet")
    variables, bins = ["string", "float32"], {"float32": 5}
    result = pl.scan_parquet(path).prob.distribution(variables, bins=bins, backend="kernel")
    expected = large_frame.prob.joint(variables, bins=bins, backend="polars")
    assert_frame_equal(result.joint(), expected.with_columns(pl.col("count", "total") * 6))
    assert aggregator_log.sum_counts("dense") > 0.9 * result.total
