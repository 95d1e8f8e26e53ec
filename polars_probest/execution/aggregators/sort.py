"""Count a sparse table by sorting its rows' flat indices, which is faster than hashing them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_probest.execution.aggregators.base import Aggregator
from polars_probest.execution.aggregators.encoded import (
    Dictionaries,
    EncodedCells,
    EncodedState,
    decode_cells,
    mark_run_starts,
)
from polars_probest.execution.aggregators.group_by import PartialCounts
from polars_probest.execution.parallel import map_in_parallel
from polars_probest.execution.request import CountRequest
from polars_probest.execution.row_encoder import iterate_blocks
from polars_probest.execution.weights import COUNT
from polars_probest.schema.axis import CodeArray
from polars_probest.schema.grid import compute_flat_indices
from polars_probest.schema.integer_range import IntegerRange


class _SortedCounts(NamedTuple):
    # Distinct and ascending.
    flat_indices: CodeArray
    counts: CodeArray


_NO_COUNTS = _SortedCounts(np.empty(0, np.int64), np.empty(0, np.int64))


@dataclass(eq=False)
class SortState(EncodedState):
    counts: _SortedCounts = _NO_COUNTS
    # Flat indices that are not counted yet, in the first `buffered_count` entries.
    buffer: CodeArray = field(default_factory=lambda: np.empty(0, np.int64))
    buffered_count: int = 0

    def flush_buffer(self) -> _SortedCounts:
        flat_indices, self.buffered_count = self.buffer[: self.buffered_count], 0
        flat_indices.sort()
        starts = np.flatnonzero(mark_run_starts(flat_indices))
        new_counts = _SortedCounts(flat_indices[starts], np.diff(starts, append=len(flat_indices)))
        self.counts = _merge_sorted_counts([self.counts, new_counts])
        return self.counts


class SortAggregator(Aggregator[SortState, PartialCounts]):
    """For one unweighted grouping set whose dictionaries are all integer ranges."""

    def __init__(self, request: CountRequest, dictionaries: Dictionaries) -> None:
        self._request, self._dictionaries = request, dictionaries
        self._ranges = [
            each.entries for each in dictionaries if isinstance(each.entries, IntegerRange)
        ]

    def update_state(
        self, state: SortState | None, batch: pl.DataFrame, row_offset: int
    ) -> SortState:
        state, fallback_blocks = state or SortState(), []
        for _, block in iterate_blocks(batch):
            columns = (block.get_column(dictionary.axis.key) for dictionary in self._dictionaries)
            codes = [*map(IntegerRange.encode_column, self._ranges, columns, strict=True)]
            flat_indices = compute_flat_indices(self._ranges[::-1], codes[::-1])
            unseen_masks = [c == r.unseen_code for c, r in zip(codes, self._ranges, strict=True)]
            if any(mask.any() for mask in unseen_masks):
                is_fallback = np.logical_or.reduce(unseen_masks)
                fallback_blocks.append(block.filter(is_fallback))
                flat_indices = flat_indices[~is_fallback]
            self._buffer_indices(state, flat_indices)
        state.fallback_rows = [pl.concat(fallback_blocks) if fallback_blocks else None]
        return state

    def merge_states(self, states: Sequence[SortState]) -> SortState:
        return SortState(_merge_sorted_counts(map_in_parallel(SortState.flush_buffer, states)))

    def finalize_state(self, state: SortState) -> PartialCounts:
        flat_indices, counts = state.flush_buffer()
        radices = {d: r.code_count for d, r in zip(self._dictionaries, self._ranges, strict=True)}
        sums = {COUNT: counts}
        return [
            decode_cells(
                [EncodedCells.from_flat_indices(self._request, radices, flat_indices, sums)]
            )
        ]

    def _buffer_indices(self, state: SortState, flat_indices: CodeArray) -> None:
        if state.buffered_count + len(flat_indices) > len(state.buffer):
            # A buffer as large as the table keeps the total cost of merging linear.
            cell_count = len(state.flush_buffer().counts)
            capacity = max(self._request.scan.config.sort_buffer_row_count, len(flat_indices))
            state.buffer = np.empty(max(capacity, cell_count), np.int64)
        state.buffer[state.buffered_count : state.buffered_count + len(flat_indices)] = flat_indices
        state.buffered_count += len(flat_indices)


def _merge_sorted_counts(parts: Sequence[_SortedCounts]) -> _SortedCounts:
    parts = [part for part in parts if len(part.counts)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    flat_indices, counts = map(np.concatenate, zip(*parts, strict=True))
    order = flat_indices.argsort(kind="stable")  # The fastest sort for concatenated sorted runs.
    flat_indices = flat_indices[order]
    starts = np.flatnonzero(mark_run_starts(flat_indices))
    cumulative_counts = np.append(0, counts[order].cumsum())
    merged_counts = np.diff(cumulative_counts[starts], append=cumulative_counts[-1])
    return _SortedCounts(flat_indices[starts], merged_counts)
