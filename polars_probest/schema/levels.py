"""The levels of a discrete variable, and their conversion between dtypes."""

import datetime as dt
from typing import Any

import numpy as np
import polars as pl

from polars_probest import polars_compat
from polars_probest.exceptions import ProbError
from polars_probest.schema.numeric_domain import NumericDomain
from polars_probest.schema.variables import get_dtype_category

# An integer column with at most this many distinct values is treated as categorical.
MAX_INTEGER_LEVEL_COUNT = 32
# These are shared, because constructing a Series is a measurable part of a small call.
EMPTY_LEVELS = pl.Series()
_BOOLEAN_LEVELS = pl.Series([False, True])


def get_declared_levels(dtype: pl.DataType) -> pl.Series:
    """Return all values of an Enum or Boolean `dtype`, and an empty Series for other dtypes."""
    if isinstance(dtype, pl.Enum):
        return dtype.categories.cast(dtype)
    return _BOOLEAN_LEVELS if dtype == pl.Boolean else EMPTY_LEVELS


def convert_to_python_values(levels: pl.Series) -> list[Any]:
    """Convert `levels` to Python objects, or to NumPy scalars if `datetime` would lose data."""
    if levels.dtype.is_temporal():
        domain, ticks = NumericDomain(levels.dtype), levels.to_physical()
        has_nanoseconds = domain.tick_size * 10**6 < 1 and (ticks % 1000 != 0).any()
        if has_nanoseconds or not ticks.is_between(*domain.python_limits).all():
            is_datetime = levels.dtype in (pl.Date, pl.Datetime)
            scalar_type: Any = np.datetime64 if is_datetime else np.timedelta64
            unit = getattr(levels.dtype, "time_unit", "D" if levels.dtype == pl.Date else "ns")
            return [None if tick is None else scalar_type(tick, unit) for tick in ticks]
    values = levels.to_list()
    if isinstance(levels.dtype, pl.Datetime) and any(value and value.fold for value in values):
        # Python ignores `fold` when it compares datetimes of one zone, so use fixed UTC offsets.
        return [v and v.replace(tzinfo=dt.timezone(v.utcoffset()), fold=0) for v in values]
    return values


def build_level_index_expression(values: pl.Expr, levels: pl.Series) -> pl.Expr:
    """Return the index of each of `values` in the distinct `levels`, or null if it is absent.

    `replace_strict` is only the fallback, because it rebuilds its hash table for every batch.
    """
    if levels.is_empty():
        return pl.when(values.is_null()).then(pl.lit(None, pl.UInt32))
    if levels.dtype == pl.String:
        return values.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.UInt32)
    physical_levels = levels.to_physical()
    if not physical_levels.dtype.is_numeric():
        indices = pl.int_range(len(levels), dtype=pl.UInt32, eager=True)
        return values.replace_strict(levels, indices, default=None)
    order, values = physical_levels.arg_sort(), values.to_physical()
    rank = polars_compat.build_bin_index_expression(values, physical_levels[order][1:])
    is_match = pl.lit(physical_levels[order]).gather(rank) == values
    return pl.when(is_match).then(pl.lit(order).gather(rank))


def cast_levels(levels: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast `levels` to a comparable `dtype`. A level that it cannot represent becomes null."""
    if levels.dtype == dtype:
        return levels
    if levels.is_null().all():
        return pl.Series(levels.name, dtype=dtype).clear(len(levels))
    if get_dtype_category(dtype) == "text":
        return levels.cast(pl.String).cast(dtype, strict=False)
    levels = levels.cast(pl.UInt8) if levels.dtype == pl.Boolean else levels
    converted = levels.cast(dtype, strict=False)
    if dtype.is_float() and levels.dtype.is_float():
        return converted
    is_lossless = converted.cast(levels.dtype, strict=False) == levels
    return pl.select(pl.when(is_lossless).then(converted)).to_series().alias(levels.name)


def concat_with_common_dtypes(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    """Concatenate `first` and `second`, casting each shared column to a lossless common dtype."""
    for name in set(first.columns) & set(second.columns):
        if first[name].dtype != second[name].dtype:
            first_column, second_column = _cast_to_common_dtype(first[name], second[name])
            first, second = first.with_columns(first_column), second.with_columns(second_column)
    return pl.concat([first, second], how="diagonal")


def _cast_to_common_dtype(first: pl.Series, second: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Cast `first` and `second` without loss, preferring the dtype of `first`."""
    category = get_dtype_category(first.dtype)
    if second.is_null().all() and first.dtype != pl.Null:
        return first, cast_levels(second, first.dtype)
    if first.is_null().all() and category != get_dtype_category(second.dtype):
        return cast_levels(first, second.dtype), second
    if first.dtype.is_float() and second.dtype.is_float():
        if NumericDomain(first.dtype).is_wider_float(NumericDomain(second.dtype)):
            return first, _widen_floats(second, first)
        widened = _widen_floats(first, second)
        if second.drop_nulls().is_in(widened.implode()).all():
            return first, second.cast(first.dtype)
        return widened, second
    supertype: pl.DataType = pl.String()
    if category != "text":
        empty_frames = [first.clear().to_frame(), second.clear().to_frame()]
        supertype = pl.concat(empty_frames, how="vertical_relaxed").dtypes[0]
    for dtype in first.dtype, second.dtype, supertype:
        converted = cast_levels(first, dtype), cast_levels(second, dtype)
        if sum(map(pl.Series.null_count, converted)) == first.null_count() + second.null_count():
            return converted
    raise ProbError(
        f"no dtype holds all the values of {first.name.removeprefix('v:')!r}, which is "
        f"{first.dtype} in one input and {second.dtype} in the other; cast both to one dtype"
    )


def _widen_floats(narrow: pl.Series, wide: pl.Series) -> pl.Series:
    """Cast `narrow` through its decimal text, except for integers and exact matches in `wide`."""
    exact = narrow.cast(wide.dtype)
    from_text = narrow.cast(pl.String).cast(wide.dtype)
    return exact.zip_with(exact.is_in(wide.implode()) | (exact % 1 == 0), from_text)
