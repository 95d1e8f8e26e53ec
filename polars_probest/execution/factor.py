"""A factor is axes plus an array of values, which is gathered by row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest import polars_compat
from polars_probest.execution.parallel import map_in_parallel
from polars_probest.execution.row_encoder import RowEncoder, iterate_blocks
from polars_probest.schema.axis import Axis, CodeArray

_MIN_SLICE_ROW_COUNT = 2**18


@dataclass(frozen=True, eq=False)
class Factor:
    axes: Sequence[Axis]
    # The last dimension runs over the cells, with the last axis changing fastest. Any leading
    # dimensions, such as one of classes, are gathered together.
    values: NDArray[Any]
    # Makes the factor sparse. After the axis with this index, the flat indices so far are replaced
    # by their position in this sorted array; those that it lacks, by its length.
    occupied_indices: frozendict[int, CodeArray] = frozendict()

    @classmethod
    def from_cells(
        cls,
        axes: Sequence[Axis],
        cells: pl.DataFrame,
        values: NDArray[Any],
        default: float,
        max_dense_cell_count: int,
    ) -> Self:
        """Return a factor with one of `values` per distinct row of `cells`, else `default`.

        Categorical `axes` get the levels that occur in `cells`.
        """
        axes = [axis.fit_categories(cells[axis.key]) for axis in axes]
        indices, cell_count, occupied_indices = np.zeros(cells.height, np.intp), 1, {}
        for axis_index, axis in enumerate(axes):
            indices = indices * axis.code_count + axis.encode_cells(cells[axis.key])
            cell_count *= axis.code_count
            if axis_index and cell_count > max_dense_cell_count:
                occupied_indices[axis_index], indices = np.unique(indices, return_inverse=True)
                cell_count = len(occupied_indices[axis_index]) + 1
        dense_values = np.full(cell_count, default, values.dtype)
        dense_values[indices] = values
        return cls(axes, dense_values, frozendict(occupied_indices))

    def find_cells(self, codes: Sequence[CodeArray]) -> CodeArray:
        """Return each row's index in the last dimension of `values`, from its `codes` per axis."""
        indices = codes[0]
        for axis_index, axis in enumerate(self.axes[1:], 1):
            indices = np.multiply(indices, axis.code_count, dtype=np.intp) + codes[axis_index]
            if (occupied := self.occupied_indices.get(axis_index)) is not None:
                indices = _find_sorted_positions(occupied, indices)
        return indices

    def gather_values(self, codes: Sequence[CodeArray]) -> NDArray[Any]:
        return self.values.take(self.find_cells(codes), axis=-1)

    def gather_rows(self, rows: pl.DataFrame, encoder: RowEncoder) -> NDArray[Any]:
        """Return the value of each of `rows`, block by block. `values` must have one dimension."""
        gathered = np.empty(rows.height, self.values.dtype)
        for block_slice, block in iterate_blocks(rows):
            indices = self.find_cells(encoder.encode_rows(block))
            self.values.take(indices, out=gathered[block_slice], mode="wrap")
        return gathered

    def gather_column(self, rows: pl.DataFrame, encoder: RowEncoder) -> pl.Series:
        """Return `gather_rows` of float `values`, with NaN as null. Many rows use all threads."""

        def gather_slice(sliced_rows: pl.DataFrame) -> pl.Series:
            values = self.gather_rows(sliced_rows, encoder)
            return pl.Series(values, nan_to_null=bool(np.isnan(values.sum())))

        slice_length = max(_MIN_SLICE_ROW_COUNT, -(-rows.height // pl.thread_pool_size()))
        slices = [*rows.iter_slices(slice_length)] or [rows]
        return pl.concat(map_in_parallel(gather_slice, slices), rechunk=False)

    def build_gather_expression(self, codes: Sequence[pl.Expr]) -> pl.Expr:
        """Return `gather_values` of one-dimensional `values` as an expression, with NaN as null."""
        indices = codes[0]
        for axis_index, axis in enumerate(self.axes[1:], 1):
            indices = indices.cast(pl.Int64) * axis.code_count + codes[axis_index]
            if (occupied := self.occupied_indices.get(axis_index)) is not None:
                indices = _build_position_expression(occupied, indices)
        return pl.lit(pl.Series(self.values, nan_to_null=True)).gather(indices)


def _build_position_expression(sorted_values: CodeArray, queries: pl.Expr) -> pl.Expr:
    """Return `_find_sorted_positions` as an expression, with a null query as absent.

    It contains `queries` once. Otherwise its size would be exponential in the number of axes.
    """
    # Each value is alone in a bin, and the other bins are gaps.
    edges = np.union1d(sorted_values, sorted_values + 1)
    positions = np.full(len(edges) + 1, len(sorted_values))
    positions[edges.searchsorted(sorted_values) + 1] = np.arange(len(sorted_values))
    bin_indices = polars_compat.build_bin_index_expression(queries, pl.Series(edges))
    return pl.lit(pl.Series(positions)).gather(bin_indices.fill_null(0))


def _find_sorted_positions(sorted_values: CodeArray, queries: CodeArray) -> CodeArray:
    """Return the position of each of `queries` in `sorted_values`, or its length if absent."""
    order, positions = queries.argsort(), np.empty(len(queries), np.intp)
    # Sorted queries keep the search in the cache.
    positions[order] = sorted_values.searchsorted(queries[order])
    is_found = len(sorted_values) and sorted_values.take(positions, mode="clip") == queries
    return np.where(is_found, positions, len(sorted_values))
