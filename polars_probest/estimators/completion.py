"""Add the empty cells of a count table, and sort its cells."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import mul

import numpy as np
import polars as pl

from polars_probest import polars_compat
from polars_probest.estimators.groups import (
    MAX_SERIAL_CELL_COUNT,
    factorize_keys,
    sum_column_by_group,
)
from polars_probest.execution.constraints import FrameConstraint, check_constraints
from polars_probest.execution.count_table import get_measure_names, sum_cells
from polars_probest.execution.scan import AnyFrame
from polars_probest.execution.weights import COUNT
from polars_probest.schema.axis import Axis, filter_binned_axes
from polars_probest.stats.groups import GroupIndex

MAX_OUTPUT_CELL_COUNT = 50_000_000

_GROUP, _ROW_INDEX = "group", "row_index"


def complete_cells(
    cells: AnyFrame, given: Sequence[Axis], outcomes: Sequence[Axis], *, all_groups: bool
) -> AnyFrame:
    """Return every outcome of each observed group, or with `all_groups` of each possible one."""
    given_keys = [axis.key for axis in given]
    # The table is the product of the observed groups and the levels of each crossed axis.
    group_keys, crossed_axes = ([], [*given, *outcomes]) if all_groups else (given_keys, outcomes)
    if isinstance(cells, pl.LazyFrame):
        cells = _complete_lazy_cells(cells, group_keys, crossed_axes, all_groups)
    elif cells.height or all_groups:
        cells = _complete_eager_cells(cells, group_keys, crossed_axes)

    # A cell or group outside the edges is listed only if it has a count. With one axis, no such
    # cell was added.
    is_open_outcome = [axis.is_outside_edges() for axis in filter_binned_axes(outcomes)]
    if is_open_outcome and (all_groups or given or len(outcomes) > 1):
        cells = cells.filter((pl.col(COUNT) > 0) | ~pl.any_horizontal(is_open_outcome))
    is_open_group = [axis.is_outside_edges() for axis in filter_binned_axes(given)]
    if all_groups and is_open_group:
        is_observed = pl.col(COUNT).sum().over(given_keys) > 0
        cells = cells.filter(is_observed | ~pl.any_horizontal(is_open_group))
    return cells


def sort_cells[Frame: (pl.DataFrame, pl.LazyFrame)](cells: Frame, keys: Sequence[str]) -> Frame:
    if not keys:
        return cells
    if isinstance(cells, pl.LazyFrame):
        return cells.sort(keys, nulls_last=True)
    is_large = cells.height > MAX_SERIAL_CELL_COUNT
    plan = cells.lazy().sort(keys, nulls_last=True, multithreaded=is_large)
    return polars_compat.collect_in_memory(plan, cells.height)


def sum_grouped_cells(
    cells: pl.DataFrame, axes: Sequence[Axis], groups: GroupIndex
) -> pl.DataFrame:
    """Return `sum_cells(cells, axes)` in the order of `groups`, which factorizes those `axes`."""
    if not axes:
        return sum_cells(cells, axes)
    keys = [cells[axis.key][groups.representative_indices.astype(np.uint32)] for axis in axes]
    sums = [pl.Series(n, sum_column_by_group(groups, cells[n])) for n in get_measure_names(cells)]
    return pl.DataFrame(keys + sums)


def get_possible_cells(cells: pl.DataFrame, axis: Axis) -> pl.Series:
    """Return the cells of `axis` in `cells`, then its declared cells. Duplicates remain."""
    observed, declared = cells.get_column(axis.key), axis.declared_cells
    return observed.clone().append(declared) if len(declared) else observed


def _complete_eager_cells(
    cells: pl.DataFrame, group_keys: list[str], crossed_axes: Sequence[Axis]
) -> pl.DataFrame:
    """Scatter `cells` into the product of the dimensions, which needs no join."""
    dimensions = [pl.DataFrame([*map(cells.get_column, group_keys)])] if group_keys else []
    dimensions += [get_possible_cells(cells, axis).to_frame() for axis in crossed_axes]
    levels = [factorize_keys(dimension, dimension.columns) for dimension in dimensions]
    shape = [each.group_count for each in levels]
    if (cell_count := math.prod(shape)) > MAX_OUTPUT_CELL_COUNT:
        check_constraints(cells, [_create_size_constraint(pl.lit(float(cell_count)))])
    columns = []
    for index, dimension in enumerate(dimensions):
        rows = np.tile(
            levels[index].representative_indices.astype(np.uint32), math.prod(shape[:index])
        )
        rows = rows.repeat(math.prod(shape[index + 1 :]))
        columns += [column[rows] for column in dimension]
    occupied = np.ravel_multi_index([each.group_ids[: cells.height] for each in levels], shape)
    for name in get_measure_names(cells):
        sums = cells[name].to_numpy()
        complete_sums = np.zeros(cell_count, sums.dtype)
        complete_sums[occupied] = sums
        columns.append(pl.Series(name, complete_sums))
    return pl.DataFrame(columns)


def _complete_lazy_cells(
    cells: pl.LazyFrame, group_keys: list[str], crossed_axes: Sequence[Axis], even_if_empty: bool
) -> pl.LazyFrame:
    """Join `cells` to the product of the dimensions. All are listed in one step, to save steps."""
    keys = [*group_keys, *(axis.key for axis in crossed_axes)]
    if len(keys) == 1:
        return sort_cells(_add_declared_cells(cells, crossed_axes[0], even_if_empty), keys)
    dimensions = {axis.key: _build_sorted_level_list(axis) for axis in crossed_axes}
    if group_keys:
        group_name = _GROUP if group_keys[1:] else group_keys[0]
        dimensions = {group_name: _build_sorted_group_list(group_keys)} | dimensions
    cells = cells.cache()  # A scan or a random step upstream must run only once.
    if group_keys or even_if_empty:
        lists = cells.select(**dimensions)
    else:
        lists = (
            cells.select(**dimensions, has_cells=pl.len() > 0).filter("has_cells").drop("has_cells")
        )
    cell_count = reduce(mul, (pl.col(name).list.len().cast(pl.Float64) for name in dimensions))
    lists = check_constraints(lists, [_create_size_constraint(cell_count)])
    grid = reduce(pl.LazyFrame.explode, dimensions, lists).with_row_index(_ROW_INDEX)
    grid = grid.unnest(_GROUP) if group_keys[1:] else grid
    # A streaming join is slow to maintain an order, and one key sorts faster than several.
    joined = grid.join(cells, on=keys, how="left", nulls_equal=True, build_side="force_left")
    return joined.with_columns(pl.col(COUNT).fill_null(0)).sort(_ROW_INDEX)


def _build_sorted_group_list(keys: Sequence[str]) -> pl.Expr:
    if len(keys) == 1:
        return pl.col(keys).unique().sort(nulls_last=True).implode()
    # Sorted by field, because a struct's null fields would not come last.
    by_fields = pl.element().sort_by(map(pl.element().struct.field, keys), nulls_last=True)
    return pl.struct(keys).unique().implode().list.eval(by_fields)


def _build_sorted_level_list(axis: Axis) -> pl.Expr:
    values = pl.col(axis.key)
    values = values.append(pl.lit(axis.declared_cells)) if len(axis.declared_cells) else values
    return values.unique().sort(nulls_last=True).implode()


def _add_declared_cells(cells: pl.LazyFrame, axis: Axis, even_if_empty: bool) -> pl.LazyFrame:
    """Complete a table of one `axis`, which needs no product and uses `cells` only once."""
    if not len(axis.declared_cells):
        return cells
    declared = pl.LazyFrame({axis.key: axis.declared_cells})
    joined = declared.join(cells, on=axis.key, how="full", coalesce=True, nulls_equal=True)
    joined = joined if even_if_empty else joined.filter(pl.col(COUNT).count() > 0)
    return joined.with_columns(pl.col(COUNT).fill_null(0))


def _create_size_constraint(cell_count: pl.Expr) -> FrameConstraint:
    return FrameConstraint(
        cell_count,
        MAX_OUTPUT_CELL_COUNT,
        "the complete table would have ",
        f" cells, and the limit is {MAX_OUTPUT_CELL_COUNT:,}; list only the occupied cells "
        "(complete=False, no alpha), or use fewer variables or bins",
    )
