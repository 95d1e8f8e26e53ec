"""Long-tailed histograms: detect the need for a log axis, and merge sparse tail bins.

`bounds` names the left-edge and right-edge columns of one variable in a result frame.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_probest.plot.positions import are_log_spaced
from polars_probest.schema.axis import FloatArray
from polars_probest.schema.binning.specs import Bins
from polars_probest.schema.expression_analysis import select_column
from polars_probest.schema.numeric_domain import is_time_point_dtype

# The proportions that may be merged at each end. The smallest sufficient one is used.
_TAIL_PROPORTIONS = 1e-5, 1e-3, 0.01, 0.025, 0.05
_MAX_LOG_BIN_COUNT = 40


def has_log_bins(table: pl.DataFrame, bounds: Sequence[str]) -> bool:
    bins = table[list(bounds)].unique()
    left, right = map(_convert_to_floats, bins)
    is_finite = np.isfinite(left) & np.isfinite(right)
    return are_log_spaced(left[is_finite], right[is_finite])


def suggest_log_bins(table: pl.DataFrame, bounds: Sequence[str]) -> Bins | None:
    """Return log bins if values are not negative and the 98th percentile is over 12 medians."""
    edge_values, cdf = _compute_cdf(table, bounds)
    edges = _convert_to_floats(edge_values)
    if is_time_point_dtype(edge_values.dtype) or not cdf.any():
        return None
    if not 0 <= edges[0] < edges[-1] < 1e300:
        return None
    bin_count = len(edges) - 1
    median = edges[min(int(np.searchsorted(cdf, 0.5)), bin_count)]
    is_skewed = np.interp(0.98, cdf, edges) > 12 * median
    return Bins.log(min(bin_count, _MAX_LOG_BIN_COUNT)) if is_skewed else None


def merge_tail_bins(
    table: pl.DataFrame, bounds: Sequence[str], keys: Sequence[str]
) -> pl.DataFrame:
    """Merge wide, nearly empty outer bins into the open bins. `keys` names all key columns.

    The other columns are summed, except that merged rows have no interval.
    """
    edge_values, cdf = _compute_cdf(table, bounds)
    edges, (left, right) = _convert_to_floats(edge_values), map(select_column, bounds)
    if len(edges) < 2 or abs(edges).max() > 1e300:
        return table
    # In a sparse table, a run of unlisted bins looks like one wide bin.
    widths, is_listed = np.diff(edges), np.isin(edges[:-1], _convert_to_floats(table[bounds[0]]))
    is_wide = is_listed & (widths > 1.5 * np.median(widths[is_listed]))
    low, high = np.interp([0.05, 0.95], cdf, edges)
    first, last = 0, len(widths)
    for tail in _TAIL_PROPORTIONS:
        if edges[last] - edges[first] <= 4 * (high - low):
            break
        first = int(np.flatnonzero(is_wide & (cdf[1:] < tail)).max(initial=-1)) + 1
        last = int(np.flatnonzero(is_wide & (cdf[:-1] > 1 - tail)).min(initial=len(widths)))
    if not 0 < last - first < len(widths):
        return table
    start, end = (pl.lit(edge_values[index : index + 1]).first() for index in (first, last))
    is_below, is_above = right <= start, left >= end
    table = table.with_columns(
        pl.when(is_below).then(None).when(is_above).then(end).otherwise(left).alias(bounds[0]),
        pl.when(is_above).then(None).when(is_below).then(start).otherwise(right).alias(bounds[1]),
    )
    intervals = cs.by_name("ci_low", "ci_high", require_all=False)
    merged = table.group_by(cs.by_name(keys), maintain_order=True).agg(
        (~cs.by_name(keys) - intervals).sum(),
        pl.when(pl.len() == 1).then(intervals.first()).name.keep(),
    )
    is_open = left.is_null() != right.is_null()
    return merged.filter(~is_open | (pl.col("prob") > 0))


def _compute_cdf(table: pl.DataFrame, bounds: Sequence[str]) -> tuple[pl.Series, FloatArray]:
    """Return the sorted edges, and the proportion of non-missing values below each edge."""
    left, right = (table[name] for name in bounds)
    edges = pl.concat([left, right]).drop_nulls().unique().sort()
    total = table["count"].filter(left.is_not_null() | right.is_not_null()).sum()
    indices = edges.to_physical().search_sorted(right.drop_nulls().to_physical())
    counts = np.bincount(indices, table["count"].filter(right.is_not_null()), len(edges))
    return edges, counts.cumsum() / float(total or 1)


def _convert_to_floats(values: pl.Series) -> FloatArray:
    return values.to_physical().cast(pl.Float64).to_numpy()
