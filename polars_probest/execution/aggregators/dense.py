"""Count into dense arrays, with the compiled loops. Importing this loads Numba."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.execution.aggregators.base import Aggregator
from polars_probest.execution.aggregators.encoded import (
    Dictionaries,
    EncodedCells,
    EncodedState,
    decode_cells,
)
from polars_probest.execution.aggregators.group_by import PartialCounts
from polars_probest.execution.aggregators.layouts import Layout, count_cells, flatten_layout
from polars_probest.execution.kernel.encoders import (
    ColumnEncoder,
    compile_encoder,
    compile_identity_encoder,
    make_read_only,
)
from polars_probest.execution.kernel.loops import add_weights
from polars_probest.execution.request import CountRequest
from polars_probest.execution.weights import COUNT
from polars_probest.schema.axis import CodeArray

# The flat indices of a block stay in the cache; so do its codes, if arrays share them.
_BLOCK_ROW_COUNT, _SHARED_BLOCK_ROW_COUNT = 2**19, 2**18
# A sole array up to this size gets four lanes of counters; one of several, up to a quarter of it.
_MAX_LANE_CELL_COUNT = 2**14

# By measure, an array of shape (lanes, cells + 1). The last cell receives the fallback rows.
type _Sums = dict[str, NDArray[Any]]
# One digit of a flat index: an encoder, and the values to give it.
type _Digit = tuple[ColumnEncoder, pl.Series | CodeArray]


@dataclass(eq=False)
class DenseState(EncodedState):
    arrays: list[_Sums]
    # Scratch space for one block. Allocating it for each batch would cost page faults.
    flat_indices: CodeArray


class DenseAggregator(Aggregator[DenseState, PartialCounts]):
    """A column of one array is encoded as it is counted. A shared one is encoded once."""

    def __init__(
        self,
        request: CountRequest,
        tables: Sequence[Dictionaries | None],
        layouts: Sequence[Layout | None],
    ) -> None:
        """Each grouping set has one of `tables` and `layouts`, or None for the group-by."""
        self._request, self._tables = request, tables
        self._row_measures = request.build_row_measures()
        # Layouts with equal first groups are adjacent.
        self._layouts = sorted({*filter(None, layouts)}, key=lambda layout: [*map(id, layout)])
        array_indices = {layout: index for index, layout in enumerate(self._layouts)}
        self._array_indices = [array_indices[layout] if layout else None for layout in layouts]
        use_counts = Counter(group for layout in self._layouts for group in layout)
        self._encoders = {group: [*map(compile_encoder, group)] for group in use_counts}
        self._code_encoders = {
            group: compile_identity_encoder(count_cells(group))
            for group, use_count in use_counts.items()
            if use_count > 1 or len(group) > 1
        }
        if self._row_measures:
            add_weights(np.empty(0, np.uint32), make_read_only(np.empty(0)), np.empty((1, 1)))

    def update_state(
        self, state: DenseState | None, batch: pl.DataFrame, row_offset: int
    ) -> DenseState:
        block_length = _SHARED_BLOCK_ROW_COUNT if self._code_encoders else _BLOCK_ROW_COUNT
        state = state or DenseState(
            [*map(self._create_sums, self._layouts)], np.empty(block_length, np.uint32)
        )
        measure_columns = batch.select(**self._row_measures) if self._row_measures else ()
        fallback_indices: list[list[CodeArray]] = [[] for _ in state.arrays]
        for start in range(0, batch.height, block_length):
            block = batch.slice(start, block_length) if batch.height > block_length else batch
            flat_indices, prefix = state.flat_indices[: block.height], None
            digits = {g: self._read_group(g, block, flat_indices) for g in self._encoders}
            # A null weight becomes NaN, which marks it as invalid.
            weights = [
                make_read_only(c.slice(start, block_length).to_numpy()) for c in measure_columns
            ]
            for layout, sums, indices in zip(
                self._layouts, state.arrays, fallback_indices, strict=True
            ):
                # Consecutive layouts that differ only in their last group share the other digits.
                skipped_count = len(layout) - 1 if layout[:-1] == prefix else 0
                layout_digits = [digits[group] for group in layout]
                rows = _count_block(layout_digits, skipped_count, weights, flat_indices, sums)
                # After a fallback row, the digits may hold the fallback index of this array.
                prefix = None if weights or len(rows) else layout[:-1]
                indices += [start + rows] if len(rows) else []
        fallback_rows = [batch[np.concatenate(each)] if each else None for each in fallback_indices]
        state.fallback_rows = [
            batch if index is None else fallback_rows[index] for index in self._array_indices
        ]
        return state

    @np.errstate(over="ignore")  # One of the two scales of squared weights may overflow.
    def merge_states(self, states: Sequence[DenseState]) -> DenseState:
        merged, *others = states
        for other in others:
            for merged_sums, other_sums in zip(merged.arrays, other.arrays, strict=True):
                for name, sums in merged_sums.items():
                    sums += other_sums[name]
        return merged

    @np.errstate(over="ignore")
    def finalize_state(self, state: DenseState) -> PartialCounts:
        totals = [
            {name: sum(lanes[1:, :-1], lanes[0, :-1]) for name, lanes in sums.items()}
            for sums in state.arrays
        ]
        frames = decode_cells(
            [
                self._extract_cells(table, self._layouts[index], totals[index])
                for table, index in zip(self._tables, self._array_indices, strict=True)
                if table and index is not None
            ]
        )
        remaining_frames = iter(frames)
        return [[next(remaining_frames)] if table else [] for table in self._tables]

    def _create_sums(self, layout: Layout) -> _Sums:
        cell_count = count_cells(flatten_layout(layout))
        has_lanes = cell_count * (4 if self._layouts[1:] else 1) <= _MAX_LANE_CELL_COUNT
        shape = 4 if has_lanes else 1, cell_count + 1
        # Adding any weight changes -0.0, which tells a cell of weight 0 from an empty one.
        weight_sums: _Sums = {name: np.full(shape, -0.0) for name in self._row_measures}
        return weight_sums or {COUNT: np.zeros(shape, np.int64)}

    def _read_group(self, group: Dictionaries, block: pl.DataFrame, scratch: CodeArray) -> _Digit:
        """Return the only column of `group` in `block`, or else the codes of `group`."""
        columns = (block.get_column(dictionary.axis.key) for dictionary in group)
        digits: list[_Digit] = [*zip(self._encoders[group], columns, strict=True)]
        if not (encoder := self._code_encoders.get(group)):
            return digits[0]
        _accumulate_digits(digits, 0, encoder.code_count, scratch)
        return encoder, scratch.astype(encoder.value_dtype)

    def _extract_cells(self, table: Dictionaries, layout: Layout, totals: _Sums) -> EncodedCells:
        dictionaries = flatten_layout(layout)
        totals = {
            name: _marginalize_sums(sums, dictionaries, table) for name, sums in totals.items()
        }
        occupied = np.flatnonzero(_is_occupied(totals[COUNT]))
        radices = {dictionary: dictionary.code_count for dictionary in table}
        occupied_sums = {name: values[occupied] for name, values in totals.items()}
        return EncodedCells.from_flat_indices(self._request, radices, occupied, occupied_sums)


def _accumulate_digits(
    digits: Sequence[_Digit], skipped_count: int, fallback_index: int, flat_indices: CodeArray
) -> int:
    """Write `digits` to `flat_indices`, which has the first `skipped_count`. Return the stride."""
    stride = 0
    for index, (encoder, column) in enumerate(digits):
        if index >= skipped_count:
            encoder.accumulate_flat_indices(column, stride, fallback_index, flat_indices)
        stride = (stride or 1) * encoder.code_count
    return stride


def _count_block(
    digits: Sequence[_Digit],
    skipped_count: int,
    weights: Sequence[NDArray[Any]],
    flat_indices: CodeArray,
    sums: _Sums,
) -> CodeArray:
    """Add a block to `sums`, and return the indices of its fallback rows."""
    fallback_index = sums[COUNT].shape[1] - 1
    if not weights:
        *first_digits, (encoder, column) = digits
        stride = _accumulate_digits(first_digits, skipped_count, fallback_index, flat_indices)
        counts = sums[COUNT].ravel()
        return encoder.accumulate_flat_indices(column, stride, fallback_index, flat_indices, counts)
    _accumulate_digits(digits, skipped_count, fallback_index, flat_indices)
    for measure_weights, measure_sums in zip(weights, sums.values(), strict=True):
        add_weights(flat_indices, measure_weights, measure_sums)
    has_fallback_rows = bool(_is_occupied(sums[COUNT][:, -1]).any())
    sums[COUNT][:, -1] = -0.0
    return np.flatnonzero(flat_indices == fallback_index if has_fallback_rows else ())


def _marginalize_sums(
    sums: NDArray[Any], source: Dictionaries, target: Dictionaries
) -> NDArray[Any]:
    """Convert `sums` from the flat indices of `source` to those of `target`, a subset of it."""
    if source == target:
        return sums
    dimensions = [*reversed(source)]
    array = sums.reshape([dictionary.code_count for dictionary in dimensions])
    # Outer dimensions first, whose sums run over long contiguous rows.
    for dictionary in [each for each in dimensions if each not in target]:
        array = array.sum(dimensions.index(dictionary), initial=-0.0)
        dimensions.remove(dictionary)
    return array.transpose([*map(dimensions.index, reversed(target))]).ravel()


def _is_occupied(sums: NDArray[Any]) -> NDArray[np.bool_]:
    is_nonzero: NDArray[np.bool_] = sums != 0
    return is_nonzero | ~np.signbit(sums) if sums.dtype.kind == "f" else is_nonzero
