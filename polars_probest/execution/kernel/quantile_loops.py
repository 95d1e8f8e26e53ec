"""The compiled loops of sketches and quantiles, and their wrappers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numba import int64, uint64

from polars_probest.execution.dictionary import KERNEL_DTYPES
from polars_probest.execution.kernel.encoders import make_read_only
from polars_probest.execution.kernel.loops import (
    HASH_MULTIPLIER,
    PREFETCH_BYTES,
    RUN_LENGTH,
    Array,
    compile_loop,
    get_float_bits,
    prefetch,
)
from polars_probest.schema.binning.sketch import QuantileSketch

_SLOT_BITS = 18


def compile_sketch_builder(dtype: np.dtype[Any]) -> Callable[..., Any] | None:
    if dtype.hasobject or pl.Series(np.empty(0, dtype)).dtype not in KERNEL_DTYPES:
        return None
    _build_hashed_sketch(np.zeros(1, dtype), None, 0)
    return _build_hashed_sketch


def compile_candidate_finder() -> Callable[..., tuple[Array, Array]]:
    """Return the compiled equivalent of `quantile_histogram.find_candidates`."""

    def find_candidates(values: Array, weights: Array, *tables: Any) -> tuple[Array, Array]:
        output = np.empty((2, len(values)), np.uint32)
        values, weights = make_read_only(values.view()), make_read_only(weights.view())
        count = _write_candidates(values, weights, *tables, output)
        return output[0, :count], output[1, :count]

    empty, group_ids, buckets = np.empty(0), np.empty(0, np.int32), np.empty(0, np.uint16)
    find_candidates(empty, empty, group_ids, 0.0, buckets, 0, empty, empty > 0)
    return find_candidates


def _build_hashed_sketch(values: Array, weights: Array, bit_count: int) -> tuple[Any, Array]:
    """Return a sketch with unsorted buckets, and the indices of the `values` that it omits."""
    fields = [("weight", float), ("minimum", values.dtype), ("maximum", values.dtype)]
    table = np.zeros(2**_SLOT_BITS, np.dtype(fields, align=True))
    collisions, slots = np.empty(len(values), np.uint32), np.zeros(RUN_LENGTH, np.uint32)
    values = make_read_only(values.view())
    weights = make_read_only(np.empty(0) if weights is None else weights.view())
    collision_count = _add_to_buckets(values, weights, bit_count, table, collisions, slots)
    occupied = np.flatnonzero(table["weight"] > 0)
    minima, maxima, sums = (table[name][occupied] for name in ("minimum", "maximum", "weight"))
    return QuantileSketch(minima, maxima, sums, bit_count), collisions[:collision_count]


@compile_loop
def _add_to_buckets(
    values: Array, weights: Array, bit_count: int, table: Array, collisions: Array, slots: Array
) -> int:
    """Hash finite `values` without their last `bit_count` bits into `table`, without probing.

    Write the indices of values whose slot has another key to `collisions`, and return their count.
    `weights` is empty or positive. `slots` is scratch space for one run.
    """
    # With truncated bits, adjacent buckets get adjacent slots, which keeps them in the cache.
    multiplier = uint64(1) << uint64(64 - _SLOT_BITS) if bit_count else uint64(HASH_MULTIPLIER)
    collision_count = 0
    for start in range(0, len(values), RUN_LENGTH):
        run = values[start : start + RUN_LENGTH]
        for i in range(len(run)):
            bits = get_float_bits(run[i])
            hashed = ((bits >> uint64(bit_count)) * multiplier) ^ (bits & uint64(1 << 63))
            slots[i] = hashed >> uint64(64 - _SLOT_BITS)
        for i in range(len(run)):
            prefetch(int64(run.ctypes.data) + i * run.itemsize + PREFETCH_BYTES)
            later_slot = int64(slots[(i + 24) & (RUN_LENGTH - 1)])
            prefetch(int64(table.ctypes.data) + table.itemsize * later_slot)
            value, bucket = run[i], table[slots[i]]
            minimum, maximum, weight = bucket.minimum, bucket.maximum, bucket.weight
            if weight == 0:
                minimum = maximum = value
            key_difference = (get_float_bits(minimum) ^ get_float_bits(value)) >> uint64(bit_count)
            if key_difference == 0 and (bit_count or minimum == value):
                bucket.minimum = minimum if minimum < value else value
                bucket.maximum = maximum if maximum > value else value
                bucket.weight = weight + (weights[start + i] if len(weights) else 1.0)
            else:
                collisions[collision_count] = start + i
                collision_count += 1
    return collision_count


@compile_loop
def _write_candidates(
    values: Array,
    weights: Array,
    group_ids: Array,
    origin: float,
    prefix_buckets: Array,
    bucket_count: int,
    weight_sums: Array,
    is_candidate: Array,
    output: Array,
) -> int:
    """Write candidates' indices to `output[0]` and cells to `output[1]`; return their count."""
    count = uint64(0)
    for i in range(len(values)):
        prefix = np.float32(values[i] + (0.0 - origin)).view(np.uint32) >> 13
        group_offset = group_ids[i] * bucket_count if len(group_ids) else 0
        cell = uint64(prefix_buckets[uint64(prefix)] + group_offset)
        if len(weight_sums):
            weight_sums[cell] += weights[i] if len(weights) else 1.0
        output[0, count], output[1, count] = i, cell
        count += uint64(is_candidate[cell])
    return int64(count)  # type: ignore[no-any-return]
