"""Dictionaries map a column's values to dense codes, which index the arrays of an aggregator."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from polars_probest.execution.config import ExecutionConfig
from polars_probest.schema.axis import Axis, BinnedAxis, CategoricalAxis, CodeArray, FloatArray
from polars_probest.schema.integer_range import IntegerRange, convert_from_physical
from polars_probest.schema.numeric_domain import (
    NumericDomain,
    convert_to_physical,
    has_integer_storage,
)

KERNEL_DTYPES = {
    *(pl.Int8(), pl.Int16(), pl.Int32(), pl.Int64()),
    *(pl.UInt8(), pl.UInt16(), pl.UInt32(), pl.UInt64()),
    *(pl.Float32(), pl.Float64()),
}


class LevelSample(NamedTuple):
    """The levels in a sample of a column, and what they imply about the other rows."""

    # Without null, by descending frequency.
    levels: pl.Series
    # By Good-Turing, their fraction of the sample estimates that of rows with an unsampled level.
    singleton_count: int
    # Chao's estimate for the whole column.
    estimated_level_count: float

    @classmethod
    def from_column(cls, sample: pl.Series) -> Self:
        levels, counts = sample.alias("").drop_nulls().value_counts(sort=True).get_columns()
        singletons, doubletons = (np.count_nonzero(counts.to_numpy() == n) for n in (1, 2))
        unsampled_count = singletons**2 / (2 * doubletons + 1)
        return cls(levels, int(singletons), float(max(1, len(levels) + unsampled_count)))


@dataclass(frozen=True, eq=False)
class ColumnDictionary:
    """The last of its `code_count` codes is for missing. Any value it lacks gets `code_count`."""

    axis: Axis
    # A range of integers, or distinct physical values in code order. None for a binned axis.
    entries: IntegerRange | pl.Series | None = None

    @classmethod
    def from_bins(cls, axis: BinnedAxis) -> Self | None:
        """Return None if the kernel cannot bin the column of `axis`."""
        is_supported = NumericDomain(axis.variable.dtype).physical_dtype in KERNEL_DTYPES
        return cls(axis) if is_supported and len(axis.physical_edges[1]) else None

    @classmethod
    def from_levels(cls, axis: Axis, levels: pl.Series) -> Self | None:
        """Return a dictionary of exactly the distinct `levels`, if their dtype has one."""
        integer_range = IntegerRange.from_column(levels)
        if integer_range and _is_dense_range(integer_range.length, len(levels)):
            return cls(axis, integer_range)
        # A wider float column must first be rounded to the dtype of `levels`.
        is_supported = _is_hashable(levels.dtype) and levels.dtype == axis.variable.dtype
        return cls(axis, convert_to_physical(levels)) if is_supported else None

    @classmethod
    def from_sample(
        cls,
        axis: Axis,
        column: pl.Series,
        max_code_count: int,
        config: ExecutionConfig,
        *,
        is_crossed: bool,
    ) -> Self | None:
        """Return a dictionary that covers nearly all of `column`, from a sample of it.

        Return None if the dtype has no dictionary, or it would exceed `max_code_count`.
        `is_crossed` means that a table multiplies its codes by those of another column.
        """
        if isinstance(axis, BinnedAxis):
            return cls.from_bins(axis)
        if integer_range := _estimate_dense_range(column, max_code_count, config, is_crossed):
            return cls(axis, integer_range)
        assert isinstance(axis, CategoricalAxis)
        has_levels = axis.levels.dtype == column.dtype
        levels = _estimate_frequent_levels(
            column, axis.levels if has_levels else column.clear(), config
        )
        return None if levels is None else cls(axis, levels)

    @cached_property
    def code_count(self) -> int:
        if self.entries is None:
            return self.axis.unseen_code
        is_range = isinstance(self.entries, IntegerRange)
        return 1 + (self.entries.length if is_range else len(self.entries))  # type: ignore[union-attr]

    def decode_codes(self, codes: CodeArray) -> pl.Series:
        """Return the cells of the axis that `codes` stand for."""
        variable = self.axis.variable
        if self.entries is None:
            return self.axis.decode_codes(codes)
        if isinstance(self.entries, IntegerRange):
            return self.entries.decode_codes(codes, variable.dtype).alias(variable.key)
        physical_levels = CategoricalAxis(variable, self.entries).decode_codes(codes)
        return convert_from_physical(physical_levels, variable.dtype).alias(variable.key)


def _is_dense_range(length: int, level_count: float, max_ratio: int = 32) -> bool:
    """Return whether `level_count` integers within `length` are better indexed than hashed."""
    return length <= min(2**23, max(2**12, max_ratio * level_count))


def _is_hashable(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Float32, pl.Float64) or has_integer_storage(dtype)


def _estimate_dense_range(
    column: pl.Series, max_length: int, config: ExecutionConfig, is_crossed: bool
) -> IntegerRange | None:
    if column.dtype == pl.Boolean:
        return IntegerRange(0, 2)
    if not has_integer_storage(column.dtype):
        return None
    sample = convert_to_physical(_sample_evenly(column, config.sample_row_count))
    integers = (sample.drop_nulls() if sample.has_nulls() else sample).to_numpy()
    low, high = (int(integers.min()), int(integers.max())) if len(integers) else (0, 0)
    if not _is_dense_range(high - low, 0):
        if high - low >= max_length:
            return None
        level_count = LevelSample.from_column(sample).estimated_level_count
        is_hashable = level_count <= config.max_hashed_level_count
        if is_hashable and not _is_dense_range(high - low, level_count, 8 if is_crossed else 128):
            return None
    # If an extreme value is rare in the sample, the column likely has values just beyond it.
    margin = min(high - low + 8, 1024) + (high - low) // 64
    below, above = (0 if np.count_nonzero(integers == end) > 16 else margin for end in (low, high))
    dtype_minimum, dtype_maximum = NumericDomain(sample.dtype).limits
    low, high = max(low - below, int(dtype_minimum)), min(high + above, int(dtype_maximum))
    return IntegerRange(low, high - low + 1)


def _estimate_frequent_levels(
    column: pl.Series, known_levels: pl.Series, config: ExecutionConfig
) -> pl.Series | None:
    """Return sampled and known levels, the frequent first so that they get their home slots."""
    if not _is_hashable(column.dtype) or len(known_levels) > config.max_hashed_level_count:
        return None
    sample_size, row_count = config.sample_row_count, len(column)
    while True:
        sample = _sample_evenly(column, sample_size)
        if len(known_levels):
            # Twice, so that none of them counts as a singleton.
            sample = pl.concat([sample, known_levels, known_levels])
        sample = convert_to_physical(sample)
        levels, singleton_count, level_count = LevelSample.from_column(
            sample.drop_nans() if sample.dtype.is_float() else sample
        )
        # A larger sample pays while it costs less than a group-by of the rows that it would cover.
        best_size = max(32 * singleton_count, math.isqrt(singleton_count * row_count // 3))
        is_covered = sample_size >= min(best_size / 2, row_count)
        if (len(levels) if is_covered else level_count) > config.max_hashed_level_count:
            return None
        if is_covered:
            return levels
        sample_size = max(best_size, int(5 * level_count))


def _sample_evenly(column: pl.Series, sample_size: int) -> pl.Series:
    """Return `sample_size` rows, with a golden-ratio jitter so that no period can hide a value."""
    if len(column) <= sample_size:
        return column
    return column[(_get_sample_fractions(sample_size) * len(column)).astype(np.uint32)]


@lru_cache(maxsize=1)
def _get_sample_fractions(sample_size: int) -> FloatArray:
    indices = np.arange(sample_size)
    return (indices + (indices * 40503 & 0xFFFF) / 2**16) / sample_size
