"""Feed a scan's rows to an aggregator on Polars' threads, and report the progress."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import polars as pl

from polars_probest import polars_compat
from polars_probest.execution.aggregators.base import Aggregator, BatchOptions
from polars_probest.execution.config import ExecutionConfig
from polars_probest.execution.parallel import map_batches_with_state, map_in_parallel
from polars_probest.execution.scan import Scan
from polars_probest.progress import track_progress

# After this many rows each, the threads pause for the progress bar and for Ctrl-C.
_ROUND_ROW_COUNT = 2**24
_MAX_BUFFERED_BATCH_COUNT = 256
# The row offsets of consecutive partitions start this far apart, so that they sample differently.
_PARTITION_ROW_OFFSET = 76_543_217


def run_aggregator[State, Result](scan: Scan, aggregator: Aggregator[State, Result]) -> Result:
    """Aggregate all rows of `scan`. `update_state` gets at least one batch, which may be empty."""
    state = scan.reduce_partitions(
        partial(_aggregate_partition, aggregator), aggregator.merge_states
    )
    return aggregator.finalize_state(state)


def summarize_batches[T](
    scan: Scan,
    label: str,
    summarize: Callable[[pl.DataFrame], T],
    merge: Callable[[Sequence[T]], T],
    batch_options: BatchOptions = Aggregator.batch_options,
) -> T:
    """Call `summarize` on the valid rows of each batch of `scan`, and `merge` the summaries."""
    aggregator = _SummaryAggregator(scan.detach_source(), summarize, merge)
    aggregator.label, aggregator.batch_options = label, batch_options
    return run_aggregator(scan, aggregator)


@dataclass
class _SummaryAggregator[T](Aggregator[T, T]):
    scan: Scan
    summarize: Callable[[pl.DataFrame], T]
    merge: Callable[[Sequence[T]], T]

    def update_state(self, state: T | None, batch: pl.DataFrame, row_offset: int) -> T:
        summary = self.summarize(self.scan.filter_valid_rows(batch))
        return summary if state is None else self.merge([state, summary])

    def merge_states(self, states: Sequence[T]) -> T:
        return self.merge(states)

    def finalize_state(self, state: T) -> T:
        return state


class _BatchBuffer:
    """Small batches that are concatenated before they are aggregated."""

    def __init__(self, *batches: pl.DataFrame) -> None:
        self.batches, self._row_count = [*batches], sum(map(len, batches))

    def append_batch(self, batch: pl.DataFrame) -> None:
        self.batches.append(batch)
        self._row_count += batch.height

    def is_full(self, row_count: int, config: ExecutionConfig, multiple: int = 1) -> bool:
        """Return whether it holds `multiple * row_count` rows, or too many values or batches."""
        capacity = multiple * min(row_count, config.batch_value_count // self.batches[0].width)
        return self._row_count >= capacity or len(self.batches) > _MAX_BUFFERED_BATCH_COUNT

    def pop_rows(self) -> pl.DataFrame:
        batches, self.batches, self._row_count = self.batches, [], 0
        return pl.concat(batches, rechunk=False) if batches[1:] else batches[0]


@dataclass
class _WorkerState:
    state: Any = None
    buffer: _BatchBuffer = field(default_factory=_BatchBuffer)


class _BatchDriver[State]:
    """Aggregates one partition, with a state for each thread."""

    def __init__(
        self, aggregator: Aggregator[State, Any], scan: Scan, advance: Callable[[int], object]
    ) -> None:
        self._aggregator, self._scan, self._advance = aggregator, scan, advance
        self._min_row_count = (
            aggregator.batch_options.min_row_count or scan.config.min_thread_row_count
        )
        self._row_offset = scan.partition_index * _PARTITION_ROW_OFFSET
        self._thread_count = pl.thread_pool_size()
        self._buffer = _BatchBuffer()
        self._states: list[Any] = []

    def compute_states(self) -> list[State]:
        scan = self._scan
        if isinstance(scan.source, pl.DataFrame):
            self._buffer.append_batch(scan.collect_rows())
        elif self._aggregator.batch_options.is_unordered:
            self._aggregate_in_stream()
        else:
            polars_compat.stream_batches(scan.build_plan(), self._receive_ordered_batch)
        if not (self._buffer.batches or self._states):
            self._buffer.append_batch(pl.DataFrame(schema=scan.build_plan().collect_schema()))
        if self._buffer.batches:
            self._aggregate_in_parallel(self._buffer.pop_rows())
        return self._states

    def _receive_ordered_batch(self, batch: pl.DataFrame) -> None:
        config = self._scan.config
        self._buffer.append_batch(batch)
        batch_count = min(self._thread_count, config.max_concurrent_batch_count)
        if self._buffer.is_full(config.batch_row_count, config, batch_count):
            self._aggregate_in_parallel(self._buffer.pop_rows())

    def _aggregate_in_stream(self) -> None:
        def receive_batch(worker: _WorkerState, batch: pl.DataFrame) -> None:
            worker.buffer.append_batch(batch)
            if worker.buffer.is_full(2 * self._min_row_count, self._scan.config):
                rows = worker.buffer.pop_rows()
                worker.state = self._aggregator.update_state(worker.state, rows, 0)
                self._advance(rows.height)

        plan = self._scan.build_plan()
        workers, _ = map_batches_with_state(plan, receive_batch, _WorkerState)
        self._states = [worker.state for worker in workers if worker.state is not None]
        self._buffer = _BatchBuffer(*(batch for w in workers for batch in w.buffer.batches))

    def _aggregate_in_parallel(self, rows: pl.DataFrame) -> None:
        """Give each thread one slice of `rows` per round."""
        slice_length = max(self._min_row_count, -(-rows.height // self._thread_count))
        slice_length = min(slice_length, _ROUND_ROW_COUNT)
        starts = range(0, max(rows.height, 1), slice_length)

        def aggregate_slice(task: tuple[int, int]) -> State:
            thread_index, start = task
            state, batch_length = (
                self._states[thread_index],
                self._aggregator.batch_options.max_row_count,
            )
            stop = min(start + slice_length, rows.height)
            for offset in range(start, max(stop, 1), batch_length):
                batch = rows.slice(offset, min(batch_length, stop - offset))
                state = self._aggregator.update_state(state, batch, self._row_offset + offset)
            return state  # type: ignore[no-any-return]

        for first in range(0, len(starts), self._thread_count):
            tasks = [*enumerate(starts[first : first + self._thread_count])]
            self._states.extend(None for _ in tasks[len(self._states) :])
            self._states[: len(tasks)] = map_in_parallel(aggregate_slice, tasks)
            self._advance(min(slice_length * len(tasks), rows.height - starts[first]))
        self._row_offset += rows.height


def _aggregate_partition[State](aggregator: Aggregator[State, Any], scan: Scan) -> State:
    with track_progress(aggregator.label, "rows") as advance:
        states = _BatchDriver(aggregator, scan, advance).compute_states()
    return aggregator.merge_states(states)
