"""The thresholds that choose how a call is executed. None of them changes a result."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

type AggregatorName = Literal["group_by", "dense", "sort"]


@dataclass(frozen=True)
class ExecutionConfig:
    # Count with this aggregator wherever it applies, whatever the size of the input.
    forced_aggregator: AggregatorName | None = None

    # Files with at most this many of the values that a call needs are read once, into memory.
    max_materialized_value_count: int = 2**22
    # A plan that cannot be executed twice is buffered up to this size, and spills beyond it.
    max_spill_buffer_bytes: int = 2**26
    # A larger scan is counted batch by batch, so that it can report progress.
    max_query_row_count: int = 10**8

    # A thread's batch is filled up to this many rows, or values if that is reached first.
    batch_row_count: int = 2**20
    batch_value_count: int = 2**23
    # More threads than this divide as many batches among them, so that memory stays bounded.
    max_concurrent_batch_count: int = 3
    # On fewer rows, starting a thread takes longer than the work.
    min_thread_row_count: int = 2**16
    # On fewer rows, the group-by is the fastest aggregator, and its in-memory engine the faster.
    min_encoded_row_count: int = 20_000
    # The planner reads this many rows of a column to estimate its levels.
    sample_row_count: int = 2048
    # A thread plans again at most this often when the values of a stream leave its dictionaries.
    max_replan_count: int = 16

    # `backend="auto"` uses the kernel from this many rows on. It loads Numba once one job, the
    # current call or all earlier calls reach these sizes, in rows of two columns.
    min_kernel_row_count: int = 50_000
    kernel_load_job_size: int = 250_000_000
    kernel_load_call_size: int = 600_000_000
    kernel_load_process_size: int = 16_000_000

    # A dense table has at most `dense_cells_per_row` cells per row, within these two bounds.
    # Reading out a larger array takes longer than a group-by.
    dense_cells_per_row: int = 4
    min_dense_cell_budget: int = 2**16
    max_dense_cell_count: int = 2**23
    # For the dense arrays of all threads together.
    max_dense_bytes: int = 2**29
    max_hashed_level_count: int = 2**16

    # Sorting beats hashing if more than this fraction of the sampled rows are in distinct cells.
    min_sort_distinct_fraction: float = 0.95
    sort_buffer_row_count: int = 2**23

    # A larger factor stores only its occupied cells.
    max_dense_factor_cell_count: int = 2**24

    # Polars selects unweighted quantiles in memory: at few levels, and on few rows in total or per
    # group, or without groups; never on more rows than the last limit.
    max_selection_level_count: int = 16
    max_selection_row_count: int = 2**20
    max_selection_rows_per_group: int = 2**14
    max_materialized_quantile_row_count: int = 2**25
    # A quantile histogram buffers at most this many candidate rows per thread.
    max_buffered_quantile_row_count: int = 2**21

    # Quantiles and edges come from value counts if a sample of this size predicts a table with at
    # most this many cells, and at least this many rows per cell.
    value_sample_row_count: int = 2**14
    max_value_count_cell_count: int = 2**20
    min_rows_per_value_count_cell: int = 16
    # On fewer rows in memory, value counts do not regain the time of that sample.
    min_value_count_row_count: int = 2**18

    # A sketch sorts blocks of this many values. The kernel takes only batches of at least one.
    sketch_block_row_count: int = 2**20

    # A model of one table is evaluated by a Polars expression from this many rows on, up to this
    # many scores. A LazyFrame is assumed to have enough rows.
    min_expression_prediction_row_count: int = 2**18
    max_expression_prediction_score_count: int = 2**16
    # `evaluate` summarizes at most this many rows, and this many probabilities, at a time.
    evaluation_batch_row_count: int = 2**19
    evaluation_batch_score_count: int = 2**23


_active_config = ContextVar("execution_config", default=ExecutionConfig())  # noqa: B039


def get_config() -> ExecutionConfig:
    return _active_config.get()


@contextmanager
def use_config(config: ExecutionConfig) -> Iterator[None]:
    """Apply `config` to the calls made in this context, including their lazy results."""
    with _active_config.set(config):
        yield
