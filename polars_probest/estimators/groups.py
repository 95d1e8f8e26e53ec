"""Factorize the keys of a count table's cells, and sum over the resulting groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.execution.scan import AnyFrame
from polars_probest.execution.weights import COUNT
from polars_probest.schema.axis import Axis, CodeArray
from polars_probest.schema.integer_range import IntegerRange
from polars_probest.schema.numeric_domain import convert_to_physical
from polars_probest.stats.groups import GroupIndex

# Up to this size, starting Polars' threads takes longer than the work.
MAX_SERIAL_CELL_COUNT = 2**11


def factorize_keys(
    cells: pl.DataFrame, axes: Sequence[Axis | str], *, is_sorted: bool = True
) -> GroupIndex:
    """Group `cells` by `axes` or key names. With `is_sorted`, IDs follow a result's row order."""
    groups = GroupIndex.create_single_group(cells.height)
    for axis in axes:
        keys = cells[axis if isinstance(axis, str) else axis.key]
        groups = groups.split_groups(*_rank_values(keys, is_sorted))
    return groups


def factorize_each_key(groups: pl.DataFrame, axes: Sequence[Axis]) -> list[GroupIndex]:
    """Group the distinct rows of `groups` by each of `axes`, if there are several."""
    return [factorize_keys(groups, [axis]) for axis in axes] if len(axes) > 1 else []


def sum_column_by_group(groups: GroupIndex, column: pl.Series) -> NDArray[Any]:
    values = column.to_numpy()
    return groups.sum_by_group(values).astype(values.dtype, copy=False)


def build_group_sum(values: pl.Expr, given: Sequence[Axis]) -> pl.Expr:
    """Return, for each cell, the sum of `values` over its `given` group."""
    # Polars divides by a scalar through its reciprocal, which makes 49/49 less than 1. Adding the
    # sum to zeros makes it a column.
    total = values.sum().over(axis.key for axis in given) if given else values.sum()
    return pl.col(COUNT) * 0 + total


def add_group_totals(cells: AnyFrame, given: Sequence[Axis]) -> pl.LazyFrame:
    """Add `total`, the count of each cell's `given` group."""
    if isinstance(cells, pl.LazyFrame) or cells.height > MAX_SERIAL_CELL_COUNT:
        return cells.lazy().with_columns(total=build_group_sum(pl.col(COUNT), given))
    groups = factorize_keys(cells, given)
    totals = sum_column_by_group(groups, cells[COUNT])[groups.group_ids]
    return cells.hstack([pl.Series("total", totals)]).lazy()


def _rank_values(values: pl.Series, is_sorted: bool) -> tuple[CodeArray, int]:
    """Return small integers in the order of `values`, with missing last, and their upper bound."""
    # A Categorical's codes are not in the order of its values.
    is_categorical = isinstance(values.dtype, pl.Categorical)
    integer_range = None if is_categorical else IntegerRange.from_column(values)
    if integer_range and integer_range.code_count <= 4 * len(values) + 256:
        return integer_range.encode_column(values), integer_range.code_count
    if len(values) <= MAX_SERIAL_CELL_COUNT and not values.dtype.is_nested():
        items = (values if is_categorical else convert_to_physical(values)).to_list()
        ranks = {item: rank for rank, item in enumerate([*sorted({*items} - {None}), None])}
        return np.array([ranks[item] for item in items], np.intp), len(ranks)
    frame = values.to_frame("value")
    if not is_sorted:
        first_indices = frame.with_row_index().select(pl.col("index").first().over("value"))
        return first_indices.to_series().to_numpy().astype(np.intp), len(values)
    levels = frame.unique().sort("value", nulls_last=True).with_row_index()
    joined = frame.join(levels, on="value", how="left", nulls_equal=True, maintain_order="left")
    return joined["index"].to_numpy().astype(np.intp), levels.height
