"""A bounded priority sample of the rows, with a quota for each rare class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_probest.execution.aggregators.base import Aggregator, BatchOptions
from polars_probest.execution.drivers import run_aggregator
from polars_probest.execution.scan import Scan
from polars_probest.execution.summary import ColumnSummaries, compute_extremes, merge_extremes
from polars_probest.execution.weights import WEIGHT
from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.schema.numeric_domain import is_binnable_dtype
from polars_probest.schema.variables import get_dtype_category

# A sample's `WEIGHT` is in units of sampled rows. These columns hold a row's original weight, and
# its Horvitz-Thompson weight.
ROW_WEIGHT, EXPANSION_WEIGHT = "row_weight", "expansion_weight"

# A row's key is a hash of its index, in [0, _HASH_RANGE), divided by its weight.
_KEY = "key"
_HASH_RANGE = 2.0**32
# The constant class column of a sample without `class_key`.
_SINGLE_CLASS = "single_class"
_MAX_QUOTA_CLASS_COUNT = 10_000


class Sample(NamedTuple):
    """The rows with the smallest keys, overall and within each rare class."""

    rows: pl.DataFrame
    # Every row with a smaller key is in the sample.
    threshold: float
    # The extremes of each ordered variable over all rows; empty if `size < max_row_count` applied.
    ranges: ColumnSummaries

    @property
    def contains_all_rows(self) -> bool:
        return self.threshold == np.inf


def draw_sample(
    scan: Scan, class_key: str | None, max_row_count: int, size: int | None = None
) -> Sample:
    """Return all rows of `scan` if they are at most `max_row_count`, otherwise `size` of them.

    `size` defaults to `max_row_count`. The sample does not depend on the chunking of the rows; if
    it contains all rows, nor does it depend on their order.
    """
    aggregator = SampleAggregator(
        scan.detach_source(), class_key or _SINGLE_CLASS, max_row_count, size or max_row_count
    )
    return run_aggregator(scan, aggregator)


def subsample_rows(rows: pl.DataFrame, max_row_count: int) -> pl.DataFrame:
    """Return at most `max_row_count` of a sample's `rows`, with rescaled expansion weights."""
    if rows.height <= max_row_count:
        return rows
    expansion_weight = pl.col(EXPANSION_WEIGHT) * rows.height / max_row_count
    return rows.sample(max_row_count, seed=0).with_columns(expansion_weight)


@dataclass(frozen=True, eq=False)
class SampleAggregator(Aggregator[Sample, Sample]):
    scan: Scan
    class_key: str
    max_row_count: int
    size: int

    label = "sampling"
    # Each thread keeps a sample of its own, so it must get many more rows than that.
    batch_options = BatchOptions(min_row_count=2**19)

    def update_state(self, state: Sample | None, batch: pl.DataFrame, row_offset: int) -> Sample:
        keys = _hash_row_indices(row_offset, batch.height)
        if self.class_key == _SINGLE_CLASS:
            batch = batch.hstack([pl.Series(_SINGLE_CLASS, np.zeros(batch.height, np.uint8))])
        rows = self.scan.filter_valid_rows(batch.hstack([pl.Series(_KEY, keys)]))
        keys, classes = rows[_KEY].to_numpy(), rows[self.class_key]
        if self.scan.weights:
            keys = keys / rows[WEIGHT].to_numpy().clip(1e-290)
        states = [] if state is None else [state]
        threshold = np.inf if state is None else state.threshold
        if threshold == np.inf and rows.height > self.max_row_count:
            threshold = self._compute_threshold(keys)

        indices = np.flatnonzero(keys < threshold)
        if len(indices) < rows.height:
            sampled = pl.concat([classes[indices], *(s.rows[self.class_key] for s in states)])
            quota = _compute_class_quota(sampled.n_unique(), self.size)
            if quota and (is_rare := _is_rare_class(classes, sampled, quota)).any():
                indices = np.flatnonzero((keys < threshold) | is_rare.to_numpy())
        selected = rows[indices].with_columns(pl.Series(_KEY, keys[indices], pl.Float64))
        has_ranges = self._get_capacity(threshold) == self.max_row_count
        ordered = [v for v in self.scan.variables if has_ranges and is_binnable_dtype(v.dtype)]
        states.append(Sample(selected, threshold, compute_extremes(ordered, rows)))
        # Trimming only at twice the size keeps the total work linear.
        return self.merge_states(states, min_capacity=2 * self.size)

    def merge_states(self, states: Sequence[Sample], min_capacity: int = 0) -> Sample:
        rows = pl.concat([state.rows for state in states])
        threshold = min(state.threshold for state in states)
        if rows.height > max(self._get_capacity(threshold), min_capacity):
            threshold = min(threshold, self._compute_threshold(rows[_KEY].to_numpy()))
            rows = self._trim_rows(rows, threshold)
        if rows.n_chunks() > 64:
            rows = rows.rechunk()
        return Sample(rows, threshold, merge_extremes([state.ranges for state in states]))

    def finalize_state(self, state: Sample) -> Sample:
        """Sort the rows of `state`, and replace their keys with the three weight columns."""
        threshold, size = state.threshold, self._get_capacity(state.threshold)
        quota = _compute_class_quota(state.rows[self.class_key].n_unique(), size)
        rows, class_thresholds = self._sort_rows(state, quota)
        row_weights = rows[WEIGHT].to_numpy() if self.scan.weights else np.ones(rows.height)
        expansion_weights = np.maximum(row_weights, _HASH_RANGE / class_thresholds)

        if not (self.scan.weights and rows.height):
            weights = row_weights
        elif (kind := self.scan.weights.kind) in ("survey", "frequency"):
            class_ids = (rows[self.class_key].rank("dense") - 1).to_numpy()
            class_sizes = np.bincount(class_ids, expansion_weights if kind == "frequency" else None)
            units = _compute_unit_weights(class_ids, expansion_weights, class_sizes, size, quota)
            weights = expansion_weights / units
            if kind == "survey":
                weights *= weights.sum() / (weights @ weights)
            else:
                indices = _resample_systematically(weights, class_ids)
                rows, expansion_weights = rows[indices], units[indices]
                row_weights = weights = np.ones(len(indices))
                threshold = min(threshold, _HASH_RANGE) if class_sizes.sum() > size else threshold
        else:
            weights = expansion_weights
        columns = {WEIGHT: weights, ROW_WEIGHT: row_weights, EXPANSION_WEIGHT: expansion_weights}
        rows = rows.drop(_KEY, WEIGHT, _SINGLE_CLASS, strict=False)
        rows = rows.hstack(pl.DataFrame(columns)).rechunk()
        return Sample(rows, threshold, state.ranges if size == self.max_row_count else {})

    def _get_capacity(self, threshold: float) -> int:
        return self.max_row_count if threshold == np.inf else self.size

    def _compute_threshold(self, keys: FloatArray) -> float:
        return float(np.partition(keys, self.size)[self.size])

    def _trim_rows(self, rows: pl.DataFrame, threshold: float) -> pl.DataFrame:
        """Keep keys below `threshold`, and quota + 1 per rare class: the last is its threshold."""
        classes, is_kept = rows[self.class_key], pl.Series(rows[_KEY].to_numpy() < threshold)
        max_rank = _compute_class_quota(classes.n_unique(), self.size) + 1
        is_rare = _is_rare_class(classes, classes.filter(is_kept), max_rank)
        if is_rare.any():
            rank = pl.col(_KEY).rank("ordinal").over(self.class_key)
            is_in_quota = rows.filter(is_rare).select(rank <= max_rank).to_series()
            is_kept |= is_rare.clone().scatter(is_rare.arg_true(), is_in_quota)
        return rows.filter(is_kept)

    def _sort_rows(self, state: Sample, quota: int) -> tuple[pl.DataFrame, FloatArray]:
        """Return the sampled rows in canonical order, and the key threshold of each one's class."""
        if state.contains_all_rows:
            # Sorting as String makes the order independent of an Enum's category order.
            rows = state.rows.sort(
                pl.col(name).cast(pl.String)
                if get_dtype_category(dtype) == "text"
                else pl.col(name)
                for name, dtype in state.rows.drop(_KEY).schema.items()
            )
            return rows, np.full(rows.height, np.inf)
        rows = state.rows[np.argsort(state.rows[_KEY].to_numpy())]
        quota_key = pl.col(_KEY).get(quota, null_on_oob=True).over(self.class_key).fill_null(np.inf)
        thresholds = rows.select(quota_key.clip(state.threshold)).to_series().to_numpy()
        is_kept = rows[_KEY].to_numpy() < thresholds
        return rows.filter(is_kept), thresholds[is_kept]


def _compute_unit_weights(
    class_ids: CodeArray, weights: FloatArray, class_sizes: CodeArray, size: int, quota: int
) -> FloatArray:
    """Return, for each row, the weight that one sampled row of its class represents.

    Classes divide `size` rows by their `weights`; each gets at least `min(quota, class size)`.
    """
    totals = np.bincount(class_ids, weights)
    target_sizes = totals / totals.sum() * min(size, class_sizes.sum())
    if class_sizes.sum() > size:
        target_sizes = np.maximum(target_sizes, np.minimum(quota, class_sizes))
    return (totals / target_sizes)[class_ids]


def _resample_systematically(weights: FloatArray, class_ids: CodeArray) -> CodeArray:
    """Return sorted row indices in which row i occurs about `weights[i]` times."""
    order = np.argsort(class_ids, kind="stable")
    cumulative = np.cumsum(weights[order])
    draw_count = max(1, round(cumulative[-1]))
    midpoints = (np.arange(draw_count) + 0.5) * (cumulative[-1] / draw_count)
    return np.sort(order[np.searchsorted(cumulative, midpoints)])  # type: ignore[no-any-return]


def _compute_class_quota(class_count: int, size: int) -> int:
    if class_count > _MAX_QUOTA_CLASS_COUNT:
        return 0
    return max(10, min(size // 20, size // (4 * class_count + 1)))


def _is_rare_class(classes: pl.Series, sampled_classes: pl.Series, quota: int) -> pl.Series:
    """Return whether each of `classes` occurs at most `quota` times in `sampled_classes`."""
    distinct, counts = sampled_classes.value_counts(name=_KEY)
    return ~classes.is_in(distinct.filter(counts > quota).implode())


def _hash_row_indices(row_offset: int, row_count: int) -> CodeArray:
    """Hash `row_count` indices from `row_offset` on. A fixed stride would skip adjacent rows."""
    keys = np.arange(row_count, dtype=np.uint32)
    keys += np.uint32(row_offset % 2**32)
    for multiplier in 0x9E3779B1, 0x85EBCA6B:
        keys *= np.uint32(multiplier)
        keys ^= keys >> np.uint32(15)
    return keys
