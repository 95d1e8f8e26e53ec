"""How rows were sampled, and the linearized variance of a total under that design.

A unit is a cluster; without clusters it is a row. Units are drawn with replacement within strata.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.stats.groups import GroupIndex

type SparseMatrix = Any


def build_sparse_matrix(
    row_ids: CodeArray, column_ids: CodeArray, values: Any, shape: tuple[int, int]
) -> SparseMatrix:
    """Return a CSR matrix from broadcastable arrays. Values at the same position are added."""
    row_ids, column_ids, values = map(np.ravel, np.broadcast_arrays(row_ids, column_ids, values))
    return csr_array((values.astype(float, copy=False), (row_ids, column_ids)), shape)


class WeightSums(NamedTuple):
    """For each cell: the sum of the row weights, the sum of their squares, and the row count."""

    weights: FloatArray
    squares: FloatArray
    row_counts: FloatArray

    def scale_weights(self, factors: FloatArray) -> WeightSums:
        """Multiply the weight of every row by its cell's factor."""
        row_counts = self.row_counts * (factors > 0)
        return WeightSums(self.weights * factors, self.squares * factors**2, row_counts)

    def scale_to_row_count(self) -> WeightSums:
        """Scale all weights so that they sum to the number of rows."""
        factor = self.row_counts.sum() / self.weights.sum()
        return WeightSums(self.weights * factor, self.squares * factor**2, self.row_counts)

    def subtract_sums(self, other: WeightSums) -> WeightSums:
        """Return the sums of the rows that are not among those of `other`."""
        return WeightSums(*(np.maximum(a - b, 0) for a, b in zip(self, other, strict=True)))

    def sum_by_group(self, groups: GroupIndex) -> WeightSums:
        return WeightSums(*map(groups.sum_by_group, self))


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """The stratum and the cluster of each cell of a count table.

    Attributes
    ----------
    strata
        The stratum of each cell.
    unit_counts
        The number of units drawn in each stratum, including those that have no cell.
    clusters
        The cluster of each cell, nested in the strata; None if each row is a unit.
    """

    strata: GroupIndex
    unit_counts: FloatArray
    clusters: GroupIndex | None = None

    @classmethod
    def create_unstratified(cls, cell_count: int) -> SamplingDesign:
        """Return the design of independent rows, which need no finite-sample correction."""
        return cls(GroupIndex(np.zeros(cell_count, np.intp), 1), np.array([np.inf]))

    @property
    def degrees_of_freedom(self) -> float:
        """The number of units less the number of strata."""
        return float(np.sum(self.unit_counts - 1))

    def compute_variance(self, sum_squares: Callable[[GroupIndex | None, FloatArray], Any]) -> Any:
        """Return the variance of linear functions of the row weights, as R's `survey` does.

        `sum_squares(parts, factors)` must multiply the weights in each cell by its factor, apply
        the functions to each part of the cells, and sum the squared results over the parts. With
        `parts=None`, each row is a part. The variance is that sum for units less that for strata.
        """
        inverse_degrees = 1 / np.maximum(self.unit_counts - 1, 1)
        unit_factors = self.strata.repeat_by_item(np.sqrt(1 + inverse_degrees))
        unit_squares = sum_squares(self.clusters, unit_factors)
        if not inverse_degrees.any():
            return unit_squares
        stratum_factors = self.strata.repeat_by_item(np.sqrt(inverse_degrees))
        return unit_squares - sum_squares(self.strata, stratum_factors)
