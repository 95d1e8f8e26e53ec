"""Mergeable summaries of a column: its range and a quantile sketch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_probest.schema.numeric_domain import Number

MAX_BUCKET_COUNT = 2**16


@dataclass(frozen=True)
class QuantileSketch:
    """Sorted buckets of values, each with its minimum, maximum and weight sum.

    A bucket holds the values whose float64 representations differ only in the lowest
    `truncated_bit_count` bits. That count is the smallest that gives at most `MAX_BUCKET_COUNT`
    buckets, so the sketch does not depend on row order, chunking or merge order.
    """

    bucket_minima: NDArray[Any]
    bucket_maxima: NDArray[Any]
    bucket_weights: NDArray[np.float64]
    truncated_bit_count: int = 0

    @classmethod
    def from_values(
        cls, values: NDArray[Any], weights: NDArray[Any] | None = None, min_bit_count: int = 0
    ) -> QuantileSketch:
        """Sketch `values`. `min_bit_count` must not exceed the column's `truncated_bit_count`."""
        if weights is not None:
            return cls.merge_sketches([cls(values, values, weights, min_bit_count)])
        values = np.sort(values)
        starts, bit_count = _find_bucket_starts(values, min_bit_count)
        stops = np.append(starts[1:], len(values))
        return cls(values[starts], values[stops - 1], (stops - starts).astype(float), bit_count)

    @classmethod
    def merge_sketches(cls, sketches: Sequence[QuantileSketch]) -> QuantileSketch:
        merged = _concat_sketches(sketches)
        starts, bit_count = _find_bucket_starts(merged.bucket_minima, merged.truncated_bit_count)
        return merged._merge_buckets(starts, bit_count)

    def find_heavy_buckets(self, min_proportion: float) -> QuantileSketch:
        """Select the buckets that have several values and over `min_proportion` of the weight."""
        is_heavy = self.bucket_weights > min_proportion * self.bucket_weights.sum()
        return self._select_buckets((self.bucket_maxima > self.bucket_minima) & is_heavy)

    def split_buckets(self, sketches: Sequence[QuantileSketch]) -> QuantileSketch:
        """Merge `sketches` on equal-width subdivisions of these buckets, and drop other values."""
        inner = _concat_sketches(
            [
                sketch._select_buckets(self._contains_values(sketch.bucket_minima))
                for sketch in sketches
            ]
        )
        if not len(inner.bucket_minima):
            return inner
        parents = np.searchsorted(self.bucket_minima, inner.bucket_minima, "right") - 1
        # Subtract before converting, because floats cannot distinguish large integers.
        offsets = (inner.bucket_minima - self.bucket_minima[parents]).astype(float)
        widths = (self.bucket_maxima - self.bucket_minima).astype(float)[parents]
        split_count = max(16, MAX_BUCKET_COUNT // len(self.bucket_minima))
        bucket_ids = parents * (split_count + 1) + np.floor(offsets / widths * split_count)
        return inner._merge_buckets(np.flatnonzero(np.diff(bucket_ids, prepend=-1)), 0)

    def replace_buckets(self, old: QuantileSketch, new: QuantileSketch) -> QuantileSketch:
        return _concat_sketches(
            [self._select_buckets(~old._contains_values(self.bucket_minima)), new]
        )

    def compute_offsets(self, values: Any = None) -> NDArray[np.float64]:
        """Subtract the minimum from `values` (default `bucket_minima`), then convert to float."""
        dtype = float if self.bucket_minima.dtype.kind == "f" else object
        array = np.array(self.bucket_minima if values is None else values, dtype=dtype)
        return (array - self.bucket_minima.item(0)).astype(np.float64)  # type: ignore[no-any-return]

    def compute_quantiles(self, levels: Any, *, nearest: bool = False) -> list[Any]:
        """Return the first value that has at least each of `levels` of the weight below it.

        With `nearest`, return the previous value if it is closer to the level by over one row.
        """
        cumulative = np.cumsum(self.bucket_weights)
        targets = np.asarray(levels) * cumulative[-1]
        # The tolerance preserves ties despite rounding error in the weights.
        indices = np.searchsorted(cumulative, targets * (1 - 1e-12))
        excess = cumulative[indices] - targets
        deficit = self.bucket_weights[indices] - excess + min(1.0, self.bucket_weights.min())
        uses_previous = nearest & (indices > 0) & (deficit < excess - 1e-12 * cumulative[-1])
        indices = np.minimum(indices + 1 - uses_previous, len(cumulative) - 1)
        return self.bucket_minima[indices].tolist()  # type: ignore[no-any-return]

    def _contains_values(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        indices = np.searchsorted(self.bucket_minima, values, "right") - 1
        return (indices >= 0) & (values <= self.bucket_maxima[indices])

    def _select_buckets(self, indexer: NDArray[Any]) -> QuantileSketch:
        minima, maxima = self.bucket_minima[indexer], self.bucket_maxima[indexer]
        return QuantileSketch(
            minima, maxima, self.bucket_weights[indexer], self.truncated_bit_count
        )

    def _merge_buckets(self, starts: NDArray[np.intp], bit_count: int) -> QuantileSketch:
        maxima = np.maximum.reduceat(self.bucket_maxima, starts)
        weights = np.add.reduceat(self.bucket_weights, starts)
        return QuantileSketch(self.bucket_minima[starts], maxima, weights, bit_count)


def _concat_sketches(sketches: Sequence[QuantileSketch]) -> QuantileSketch:
    """Concatenate the buckets of `sketches`, and sort them by their minima."""
    unsorted = QuantileSketch(
        np.concatenate([sketch.bucket_minima for sketch in sketches]),
        np.concatenate([sketch.bucket_maxima for sketch in sketches]),
        np.concatenate([sketch.bucket_weights for sketch in sketches]),
        max(sketch.truncated_bit_count for sketch in sketches),
    )
    # The stable sort is faster on a concatenation of sorted runs.
    order = np.argsort(unsorted.bucket_minima, kind="stable" if len(sketches) > 1 else None)
    return unsorted._select_buckets(order)


def _find_bucket_starts(values: NDArray[Any], bit_count: int) -> tuple[NDArray[np.intp], int]:
    """Return the bucket starts in sorted `values`, and a truncation of at least `bit_count`."""
    if values.dtype.kind == "f":
        # Normalize -0.0, whose bits differ from those of 0.0.
        zero = values.dtype.type(0)
        values[np.searchsorted(values, zero) : np.searchsorted(values, zero, "right")] = 0
    if not bit_count:
        is_new_value = values[1:] != values[:-1]
        if np.count_nonzero(is_new_value) < MAX_BUCKET_COUNT:
            return np.flatnonzero(np.concatenate([[True], is_new_value])), 0
        bit_count = 1
    bits = values.astype(np.float64, copy=False).view(np.uint64)
    # A value starts a bucket if it differs from its predecessor above the lowest `bit_count` bits.
    changed_bits = np.empty(len(bits), np.uint64)
    changed_bits[0] = 2**64 - 1
    np.bitwise_xor(bits[1:], bits[:-1], out=changed_bits[1:])
    if np.count_nonzero(is_start := changed_bits >= 1 << bit_count) > MAX_BUCKET_COUNT:
        # Estimate `bit_count` from a sample, then search linearly for the smallest valid value.
        sample = np.sort(changed_bits[:: 1 + len(bits) // 2**12])
        estimate = int(sample[-1 - MAX_BUCKET_COUNT * len(sample) // len(bits)]).bit_length()
        bit_count = min(63, max(bit_count + 1, estimate))
        while np.count_nonzero(changed_bits >= 1 << (bit_count - 1)) <= MAX_BUCKET_COUNT:
            bit_count -= 1
        while np.count_nonzero(is_start := changed_bits >= 1 << bit_count) > MAX_BUCKET_COUNT:
            bit_count += 1
    return np.flatnonzero(is_start), bit_count


class ColumnSummary(NamedTuple):
    """Statistics of a column's finite values, in their physical representation."""

    minimum: Number
    maximum: Number
    sketch: QuantileSketch | None = None
    # None if the weights do not define a sample size.
    sample_size: float | None = None
