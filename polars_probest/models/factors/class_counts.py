"""Sparse class counts in coordinate format, for the cells of a table or the rows of a sample."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_probest.exceptions import ProbError
from polars_probest.schema.axis import Axis, CodeArray, FloatArray
from polars_probest.schema.grid import compute_flat_indices
from polars_probest.validation import format_values

MAX_ENTRY_COUNT = 200_000_000


class EncodedClassCounts(NamedTuple):
    """A list of entries, each with a code per axis, a class index and a weight."""

    axes: Sequence[Axis]
    codes: Sequence[CodeArray]
    class_indices: CodeArray
    weights: FloatArray
    class_count: int
    # The effective number of rows per unit of weight.
    effective_size_ratio: float = 1.0

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.code_count for axis in self.axes)

    @property
    def flat_indices(self) -> CodeArray:
        return compute_flat_indices(self.axes, self.codes)

    def compute_observed_masks(self) -> list[NDArray[np.bool_]]:
        """Return, for each axis, a mask of the codes that occur."""
        pairs = zip(self.codes, self.shape, strict=True)
        return [np.bincount(codes, minlength=code_count) > 0 for codes, code_count in pairs]

    def to_dense(self) -> FloatArray:
        """Return the counts as an array of shape (class_count, *shape)."""
        shape = self.class_count, math.prod(self.shape)
        if math.prod(shape) > MAX_ENTRY_COUNT:
            raise ProbError(
                f"the table of {format_values(axis.name for axis in self.axes)} by "
                f"{self.class_count:,} classes would have {math.prod(shape):,} entries, and the "
                f"limit is {MAX_ENTRY_COUNT:,}; remove the feature, or merge its rare values"
            )
        counts = compute_crosstab(self.class_indices, self.flat_indices, self.weights, shape)
        return counts.reshape(-1, *self.shape)

    def compute_class_totals(self) -> FloatArray:
        """Return the weight of each class, with shape (class_count, 1)."""
        totals = np.bincount(self.class_indices, self.weights, self.class_count)
        return totals.astype(float)[:, None]

    def select_entries(self, selector: NDArray[np.bool_] | CodeArray) -> EncodedClassCounts:
        codes, classes = [codes[selector] for codes in self.codes], self.class_indices[selector]
        return self._replace(codes=codes, class_indices=classes, weights=self.weights[selector])

    def factorize_cells(self) -> tuple[CodeArray, CodeArray]:
        """Return the first entry of each distinct cell in sorted order, and each entry's cell."""
        cells, cell_count = np.zeros(len(self.weights), np.int64), 1
        for codes, code_count in zip(self.codes, self.shape, strict=True):
            if cell_count * code_count * self.class_count >= 2**63:
                cells, cell_count = np.unique(cells, return_inverse=True)[1], len(cells)
            cells, cell_count = cells * code_count + codes, cell_count * code_count
        return np.unique(cells, return_index=True, return_inverse=True)[1:]

    def merge_duplicates(self) -> tuple[EncodedClassCounts, CodeArray]:
        """Return one entry per cell and class, sorted, and the new index of each old entry."""
        keys = self.factorize_cells()[1] * self.class_count + self.class_indices
        _, first_entries, new_indices = np.unique(keys, return_index=True, return_inverse=True)
        weights = np.bincount(new_indices, self.weights).astype(float)
        return self.select_entries(first_entries)._replace(weights=weights), new_indices


def compute_crosstab(
    rows: CodeArray, columns: CodeArray, weights: FloatArray, shape: tuple[int, int]
) -> FloatArray:
    """Sum `weights` into a matrix of `shape`, at the indices `rows` and `columns`."""
    indices = rows.astype(np.intp, copy=False) * shape[1] + columns
    return np.bincount(indices, weights, math.prod(shape)).astype(float, copy=False).reshape(shape)


def subtract_counts(total_counts: FloatArray, holdout_counts: FloatArray) -> FloatArray:
    """Return `total_counts - holdout_counts`, with rounding residue set to 0."""
    difference = total_counts - holdout_counts
    difference *= difference > 1e-6 * holdout_counts
    return difference
