"""Exact quantiles in bounded memory, by narrowing the range of values that contains each one.

The histogram gives the cell of each quantile, and has buffered that cell's rows unless the values
trend along the rows. Otherwise a refinement pass counts the cell's values; if they are too many it
counts ranges of values, and the next pass refines the ranges that contain a quantile.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.aggregators.base import Aggregator
from polars_probest.execution.drivers import run_aggregator
from polars_probest.execution.executor import count_grouping_sets
from polars_probest.execution.quantile_histogram import (
    ROWS_CHANGED_MESSAGE,
    CellMask,
    QuantileBucketizer,
    QuantileHistogram,
    QuantileHistogramAggregator,
    UnknownGroupError,
    decode_sort_keys,
    find_distinct_groups,
)
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import COUNT, WEIGHT_OVERFLOW_MESSAGE, get_count_dtype
from polars_probest.schema.axis import Axis, CodeArray, FloatArray

# The sorted groups with their `COUNT`, and the quantiles of each group in turn.
type GroupQuantiles = tuple[pl.DataFrame, pl.Series]

_WIDTH_GROWTH_FACTOR = 64


def compute_histogram_quantiles(
    scan: Scan, given: Sequence[Axis], levels: FloatArray, sample: pl.DataFrame
) -> GroupQuantiles:
    """Return the quantiles at `levels` as physical values, with buckets fitted to `sample`."""
    buffer_size = scan.config.max_buffered_quantile_row_count

    def build_histogram(groups: pl.DataFrame) -> tuple[QuantileBucketizer, QuantileHistogram]:
        bucketizer = QuantileBucketizer.from_sample(scan, given, groups, sample)
        aggregator = QuantileHistogramAggregator(bucketizer, np.unique(levels), buffer_size)
        return bucketizer, run_aggregator(scan, aggregator)

    try:
        bucketizer, histogram = build_histogram(find_distinct_groups(sample, given))
    except UnknownGroupError:  # A group is missing from `sample`.
        group_scan = scan.select_variables([axis.variable for axis in given])
        [table] = count_grouping_sets(group_scan, [tuple(given)])
        all_groups = table.get_occupied_cells()[[axis.key for axis in given]]
        bucketizer, histogram = build_histogram(all_groups)

    with np.errstate(over="ignore"):
        totals = histogram.weight_sums.reshape(-1, bucketizer.bucket_count).sum(axis=1)
    if not np.isfinite(totals).all():
        raise ProbError(WEIGHT_OVERFLOW_MESSAGE)
    counts = pl.Series(COUNT, totals).cast(get_count_dtype(scan.weights))
    groups = bucketizer.groups.with_columns(counts).filter(totals > 0)
    if groups.is_empty():
        return groups, pl.Series(dtype=pl.Float64)

    cells = np.flatnonzero(histogram.weight_sums)
    group_ids, weights = cells // bucketizer.bucket_count, histogram.weight_sums[cells]
    search = RankSearch(group_ids, weights, levels, is_weighted=scan.weights is not None)
    cells = cells[search.narrow_ranges(group_ids, weights)]
    is_target = np.bincount(cells, minlength=len(histogram.weight_sums)) > 0
    # This many ranges guarantee that each pass ends with a smaller width than the previous one.
    max_range_count = buffer_size + 2 * _WIDTH_GROWTH_FACTOR * len(search.range_ids)
    refinement = RefinementAggregator(bucketizer, is_target, max_range_count)
    if histogram.is_buffered[cells].all():
        histogram.is_buffered = is_target
        histogram.prune_buffer()
        range_counts = RangeCounts(histogram.buffered_rows, 1)
    else:
        histogram.buffered_rows.clear()
        range_counts = run_aggregator(scan, refinement)

    expected_weights = histogram.weight_sums[cells]
    while True:
        ranges = _sort_ranges(pl.concat(range_counts.frames, rechunk=True))
        parent_ids = refinement.compute_parent_ids(ranges)
        weights = ranges[COUNT].to_numpy() if COUNT in ranges else np.ones(ranges.height)
        sums = np.bincount(parent_ids, weights)
        if len(sums) != len(expected_weights) or not np.allclose(sums, expected_weights, 1e-7, 0):
            raise ProbError(ROWS_CHANGED_MESSAGE)
        indices = search.narrow_ranges(parent_ids, weights)
        if range_counts.width == 1:
            keys = ranges["key"].gather(indices[search.range_ids])
            return groups, decode_sort_keys(keys, scan.variables[-1].dtype)
        parents = ranges[indices].drop(COUNT)
        refinement = replace(refinement, parents=parents, parent_width=range_counts.width)
        range_counts, expected_weights = run_aggregator(scan, refinement), weights[indices]


class RankSearch:
    """Tracks the range that contains each quantile, starting from its whole group."""

    def __init__(
        self, group_ids: CodeArray, weights: FloatArray, levels: FloatArray, *, is_weighted: bool
    ) -> None:
        """Start a search over cells with `group_ids` and positive `weights`, at `levels`."""
        group_totals = np.bincount(group_ids, weights)
        nonempty_groups = np.flatnonzero(group_totals)
        self.range_ids = np.repeat(nonempty_groups, levels.shape[-1])
        totals = group_totals[self.range_ids]
        levels = np.broadcast_to(levels, (len(nonempty_groups), levels.shape[-1])).ravel()
        self._has_exact_sums = not (weights % 1).any() and weights.sum() < 2**53
        # A quantile is reached where `cumulative weight / divisor >= threshold`. NumPy compares
        # proportions with weights and ranks without, which round differently.
        self._divisors = totals if is_weighted else 1.0
        thresholds = levels if is_weighted else totals * levels
        # The tolerance keeps a tie independent of the order of floating-point addition.
        tolerance = 0 if self._has_exact_sums else 1e-13
        self._thresholds = np.where(levels == 1, np.inf, thresholds * (1 - tolerance))
        self._weight_below = np.zeros(len(levels))

    def narrow_ranges(self, parent_ids: CodeArray, weights: FloatArray) -> CodeArray:
        """Binary-search sorted subranges, and return the indices of those that contain a quantile.

        Subrange i has `weights[i]` and lies in the current range `parent_ids[i]`. Afterwards,
        `range_ids` gives each quantile's index into the returned array.
        """
        lengths = np.bincount(parent_ids)
        high = lengths.cumsum()[self.range_ids] - 1
        low = first = high + 1 - lengths[self.range_ids]
        if self._has_exact_sums and not (weights % 1).any():
            cumulative = weights.cumsum()
            offsets = self._weight_below - (cumulative[first] - weights[first])
        else:
            # One cumulative sum over all ranges would lose the precision of small weights.
            subranges = pl.DataFrame({"parent": parent_ids, COUNT: weights})
            cumulative = subranges.select(pl.col(COUNT).cum_sum().over("parent"))[COUNT].to_numpy()
            offsets = self._weight_below
        for _ in range(int(lengths.max() - 1).bit_length()):
            middle = (low + high) >> 1
            is_reached = (offsets + cumulative[middle]) / self._divisors >= self._thresholds
            low = np.where(is_reached, low, np.minimum(middle + 1, high))
            high = np.where(is_reached, middle, high)
        self._weight_below = np.where(
            low > first, offsets + cumulative[low - 1], self._weight_below
        )
        is_selected = np.bincount(low, minlength=len(weights)) > 0
        self.range_ids = is_selected.cumsum()[low] - 1
        return np.flatnonzero(is_selected)


class RangeCounts(NamedTuple):
    """Frames of `cell`, `key` and `COUNT`, where each row covers `width` keys from `key` on."""

    frames: list[pl.DataFrame]
    width: int


@dataclass(frozen=True, eq=False)
class RefinementAggregator(Aggregator[RangeCounts, RangeCounts]):
    """Counts the rows of target cells by key range; only within the `parents` ranges, if any."""

    bucketizer: QuantileBucketizer
    is_target: CellMask
    max_range_count: int
    parents: pl.DataFrame | None = None
    parent_width: int = 0

    label = "finding quantiles"

    def update_state(
        self, state: RangeCounts | None, batch: pl.DataFrame, row_offset: int
    ) -> RangeCounts:
        state = state or RangeCounts([], 1)
        rows = self.bucketizer.scan.filter_valid_rows(batch)
        rows = self.bucketizer.select_candidate_rows(rows, self.is_target)
        if self.parents is not None:
            parent = [pl.col("cell"), _floor_key(self.parent_width)]
            rows = rows.join(self.parents, left_on=parent, right_on=["cell", "key"], how="semi")
        state.frames.append(_count_ranges(rows, state.width))
        is_full = sum(map(len, state.frames)) > self.max_range_count
        return self.merge_states([state]) if is_full else state

    def merge_states(self, states: Sequence[RangeCounts]) -> RangeCounts:
        ranges = pl.concat(frame for state in states for frame in state.frames)
        width = max(state.width for state in states)
        while (ranges := _count_ranges(ranges, width)).height > self.max_range_count // 2:
            width *= _WIDTH_GROWTH_FACTOR
        return RangeCounts([ranges], width)

    def finalize_state(self, state: RangeCounts) -> RangeCounts:
        return state

    def compute_parent_ids(self, sorted_ranges: pl.DataFrame) -> CodeArray:
        """Return the index of the target cell or parent range that contains each range."""
        parent = ["cell", _floor_key(self.parent_width)] if self.parent_width else ["cell"]
        return sorted_ranges.select(pl.struct(parent).rle_id()).to_series().to_numpy()


def _floor_key(width: int) -> pl.Expr:
    return pl.col("key") // width * width


def _count_ranges(rows: pl.DataFrame, width: int) -> pl.DataFrame:
    weight_sum = pl.col(COUNT).sum() if COUNT in rows else pl.len().cast(pl.Float64).alias(COUNT)
    return rows.group_by("cell", _floor_key(width)).agg(weight_sum)


def _sort_ranges(ranges: pl.DataFrame) -> pl.DataFrame:
    """Sort `ranges` by cell and key in two steps, which takes less memory than one."""
    order = ranges["key"].arg_sort().to_numpy()
    order = order[ranges["cell"].to_numpy()[order].argsort(kind="stable")]
    return pl.DataFrame([column[order] for column in ranges])
