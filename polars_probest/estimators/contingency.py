"""The two-way tables on which `independence` and `mutual_info` measure an association."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_probest.estimators.groups import factorize_keys
from polars_probest.execution.automatic import fit_automatic_axis
from polars_probest.schema.axis import Axis, BinnedAxis, CategoricalAxis, FloatArray
from polars_probest.schema.binning.sketch import QuantileSketch
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.levels import MAX_INTEGER_LEVEL_COUNT
from polars_probest.schema.numeric_domain import is_binnable_dtype
from polars_probest.schema.variables import Variable
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.independence import ContingencyTable

_BIN_COUNT = 10


class TwoWayTable(NamedTuple):
    table: ContingencyTable
    # For each cell of the count table, its cell in `table`.
    cells: GroupIndex

    @classmethod
    def from_cells(
        cls, weights: FloatArray, strata: GroupIndex, rows: GroupIndex, columns: GroupIndex
    ) -> TwoWayTable:
        """Sum `weights` by `rows` and `columns`, which both subdivide `strata`."""
        cells = rows.intersect_groups(columns)
        indices = map(cells.map_to_parent_groups, [strata, rows, columns])
        return cls(ContingencyTable(cells.sum_by_group(weights), *indices), cells)


def find_high_cardinality_axes(
    cells: pl.DataFrame, axes: Sequence[Axis], bins: IntoBins
) -> list[Axis]:
    """Return the `axes` with so many levels that chance inflates a plug-in measure.

    A variable that `bins` mentions is taken as it is.
    """
    return [
        axis
        for axis in axes
        if isinstance(axis, CategoricalAxis)
        and not (isinstance(bins, Mapping) and axis.name in bins)
        and cells[axis.key].drop_nulls().n_unique() > MAX_INTEGER_LEVEL_COUNT
    ]


def build_two_way_tables(
    cells: pl.DataFrame,
    weights: FloatArray,
    given: Sequence[Axis],
    sides: Sequence[Sequence[Axis]],
    high_cardinality_axes: Sequence[Axis],
) -> list[TwoWayTable]:
    """Return the table of the two `sides` within `given`; and if it is sparse, a binned one too.

    An integer may be a code, whose dependence shows only level by level, or an amount, whose
    dependence shows only in bins. The second table has the deciles of every such variable.
    """
    strata = factorize_keys(cells, given)
    levels = {axis: factorize_keys(cells, [axis]) for side in sides for axis in side}

    def build_table() -> TwoWayTable:
        rows, columns = (strata.intersect_groups(*map(levels.__getitem__, side)) for side in sides)
        return TwoWayTable.from_cells(weights, strata, rows, columns)

    tables = [build_table()]
    ordered_axes = [
        axis
        for axis in levels
        if axis in high_cardinality_axes and is_binnable_dtype(axis.variable.dtype)
    ]
    if ordered_axes and not tables[0].table.satisfies_cochran_rule:
        for axis in ordered_axes:
            bins = _bin_levels(levels[axis].sum_by_group(weights), cells[axis.key].has_nulls())
            levels[axis] = levels[axis].merge_groups(bins)
        tables.append(build_table())
    return tables


def _bin_levels(level_weights: FloatArray, has_missing: bool) -> GroupIndex:
    """Group sorted levels into automatic bins. With `has_missing`, the last level stays apart."""
    ranks = np.arange(len(level_weights))
    known_ranks = ranks[: len(ranks) - has_missing]
    sketch = QuantileSketch(known_ranks, known_ranks, level_weights[known_ranks])
    axis = fit_automatic_axis(Variable("rank", pl.Int64()), sketch, _BIN_COUNT)
    assert isinstance(axis, BinnedAxis)
    return GroupIndex(np.searchsorted(np.array(axis.edges), ranks, "right"), len(axis.edges) + 1)
