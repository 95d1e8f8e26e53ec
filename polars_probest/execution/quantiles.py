"""Exact group quantiles: by Polars' selection, from value counts, or from a histogram."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_probest.execution.count_table import sum_cells
from polars_probest.execution.kernel.status import kernel_monitor
from polars_probest.execution.quantile_histogram import find_distinct_groups
from polars_probest.execution.rank_search import (
    GroupQuantiles,
    RankSearch,
    compute_histogram_quantiles,
)
from polars_probest.execution.request import CountRequest
from polars_probest.execution.scan import Scan, drop_missing_rows
from polars_probest.execution.value_counts import count_by_value, read_sample
from polars_probest.execution.weights import COUNT
from polars_probest.schema.axis import Axis, CategoricalAxis, FloatArray
from polars_probest.schema.integer_range import IntegerRange
from polars_probest.schema.numeric_domain import NumericDomain, convert_to_physical

_MAX_CACHED_RANGE_LENGTH, _MAX_CACHED_LEVEL_COUNT = 2**15, 2**9


def compute_group_quantiles(
    scan: Scan, given: Sequence[Axis], levels: FloatArray
) -> GroupQuantiles:
    """Return the non-empty groups of `given` and the quantiles of the last variable of `scan`.

    `levels` has shape (k,), or (group count, k) with the groups in result order. The groups are
    sorted, nulls last, and have a `COUNT`. The quantiles, k per group, have the variable's dtype.
    """
    scan = scan.materialize_if_small()
    # On so few rows, no method can regain the time of a sample. One column is selected fastest.
    max_row_count = scan.config.min_value_count_row_count * (1 if given else 16)
    result = _select_quantiles(scan, given, levels, max_row_count)
    groups, values = result or _compute_sampled_quantiles(scan, given, levels)
    domain = NumericDomain(scan.variables[-1].dtype)
    values = values.cast(domain.physical_dtype)
    is_decimal = domain.dtype.is_decimal()
    return groups, domain.create_series(values) if is_decimal else values.cast(domain.dtype)


def _compute_sampled_quantiles(
    scan: Scan, given: Sequence[Axis], levels: FloatArray
) -> GroupQuantiles:
    """Try the methods from the fastest to the most general, as a sample of the rows orders them."""
    config, sample = scan.config, read_sample(scan)

    def select_quantiles() -> GroupQuantiles | None:
        max_row_count = config.max_materialized_quantile_row_count
        if given and (scan.estimated_row_count or math.inf) > config.max_selection_row_count:
            group_count = find_distinct_groups(sample, given).height
            group_limit = group_count * config.max_selection_rows_per_group
            max_row_count = min(max_row_count, max(group_limit, config.max_selection_row_count))
        return _select_quantiles(scan, given, levels, max_row_count)

    def count_values() -> GroupQuantiles | None:
        return _compute_counted_quantiles(scan, given, levels, sample)

    if given or _is_counting_faster(scan, sample):
        result = count_values() or select_quantiles()
    else:
        result = select_quantiles() or count_values()
    return result or compute_histogram_quantiles(scan, given, levels, sample)


def _is_counting_faster(scan: Scan, sample: pl.DataFrame) -> bool:
    """Return whether one column is counted faster than selected: by the kernel, in the cache."""
    row_count = scan.estimated_row_count or scan.config.min_kernel_row_count
    if not kernel_monitor.status.should_use_kernel(scan.backend, row_count, scan.config):
        return False
    values = sample[scan.variables[-1].key]
    integer_range = IntegerRange.from_column(values)
    is_narrow = integer_range is not None and integer_range.length <= _MAX_CACHED_RANGE_LENGTH
    return is_narrow or values.n_unique() <= _MAX_CACHED_LEVEL_COUNT


def _select_quantiles(
    scan: Scan, given: Sequence[Axis], levels: FloatArray, max_row_count: int
) -> GroupQuantiles | None:
    """Select quantiles with Polars. Return None if it cannot, or Float64 may have rounded one."""
    is_local = isinstance(scan.source, pl.DataFrame | pl.LazyFrame)
    has_few_levels = levels.ndim == 1 and len(levels) <= scan.config.max_selection_level_count
    if scan.weights or not (is_local and has_few_levels):
        return None
    if (rows := scan.collect_if_within(max_row_count)) is None:
        return None
    key, keys = scan.variables[-1].key, [axis.key for axis in given]
    # Polars' quantiles skip null values, which is faster than a filter on them.
    has_nan = rows[key].dtype.is_float() and rows[key].is_nan().any()
    rows = drop_missing_rows(rows, [v for v in scan.required_variables if has_nan or v.key != key])
    column = convert_to_physical(rows.get_column(key))
    exact_limit = math.inf if column.dtype.is_float() else 2**53
    if not column.count() or abs(column[0] or 0) > exact_limit:
        return None
    if given:
        value = pl.col(key).to_physical()
        quantiles = {str(i): value.quantile(q, "equiprobable") for i, q in enumerate(levels)}
        table = (
            rows.lazy()
            .group_by(axis.build_cell_expression().alias(axis.key) for axis in given)
            .agg(value.count().cast(pl.Int64).alias(COUNT), **quantiles)
            .filter(pl.col(COUNT) > 0)
            .sort(keys, nulls_last=True)
            .collect(engine="in-memory")
        )
        groups, values = table[[*keys, COUNT]], table[[*quantiles]].to_numpy(order="c").ravel()
    else:
        groups = pl.DataFrame({COUNT: [column.count()]})
        values = np.array(column.quantile(levels.tolist(), "equiprobable"))
    is_exact = column.dtype.is_float() or abs(values).max() < exact_limit
    return (groups, pl.Series(values)) if is_exact else None


def _compute_counted_quantiles(
    scan: Scan, given: Sequence[Axis], levels: FloatArray, sample: pl.DataFrame
) -> GroupQuantiles | None:
    """Count rows by (group, value). Return None if that table is large or empty."""
    value_axis, keys = CategoricalAxis(scan.variables[-1]), [axis.key for axis in given]
    if not (table := count_by_value(CountRequest(scan, [(*given, value_axis)]), sample)):
        return None
    cells = table.get_occupied_cells()
    if cells.is_empty():
        return None
    groups, group_ids = sum_cells(cells, given), np.zeros(cells.height, np.intp)
    if given:
        groups = groups.sort(keys, nulls_last=True)
        group_ids[:] = cells.select(pl.struct(keys).rle_id()).to_series().to_numpy()
    weights = cells[COUNT].to_numpy().astype(float)
    search = RankSearch(group_ids, weights, levels, is_weighted=scan.weights is not None)
    cell_indices = search.narrow_ranges(group_ids, weights)[search.range_ids]
    return groups[[*keys, COUNT]], convert_to_physical(cells[value_axis.key].gather(cell_indices))
