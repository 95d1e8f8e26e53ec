"""Encode a variable in an expression that will be applied to a frame of unknown dtypes."""

from dataclasses import replace

import polars as pl
import polars.selectors as cs

from polars_probest.schema.axis import Axis
from polars_probest.schema.variables import get_dtype_category


def build_code_for_any_dtype(axis: Axis) -> pl.Expr:
    """Return each row's Int64 code on `axis`, with one case for each comparable dtype.

    A null is missing in every dtype. Any other value of an incomparable dtype raises at `collect`.
    """
    variable, column = axis.variable, axis.variable.source_expression
    if variable.dtype == pl.Null or (variable.dtype == pl.String and not axis.missing_code):
        return pl.when(column.is_null()).then(axis.missing_code).otherwise(axis.unseen_code)
    code, is_comparable = pl.lit(axis.missing_code), pl.lit(False)
    # Polars prunes the `when` branches of other dtypes, whose casts may be invalid.
    for selector, dtype in reversed(_list_dtype_cases(variable.dtype)):
        matches = pl.dtype_of(column).matches(selector)
        bound_axis = axis.bind_variable(replace(variable, dtype=dtype))
        code = (
            pl.when(matches)
            .then(bound_axis.build_code_expression(column.cast(dtype, strict=False)))
            .otherwise(code)
        )
        is_comparable |= matches
    # Only a failed cast can raise an error from a plain expression.
    message = pl.lit(f"{variable.name} was counted as {variable.dtype}; cast it first")
    error = pl.when(column.is_not_null()).then(message).cast(pl.Int64).fill_null(0)
    return code.cast(pl.Int64) + pl.when(is_comparable).then(0).otherwise(error)


def _list_dtype_cases(dtype: pl.DataType) -> list[tuple[cs.Selector, pl.DataType]]:
    """Return selectors of the dtypes comparable with `dtype`, each with a dtype to cast them to."""
    same_dtype = cs.by_dtype(dtype), dtype
    zone = getattr(dtype, "time_zone", None)
    timestamps = cs.datetime(time_zone="*") if zone else cs.datetime(time_zone=None) | cs.date()
    match get_dtype_category(dtype):
        case "text":
            return [(cs.string(include_categorical=True) | cs.enum(), pl.String())]
        case "number":
            return [
                same_dtype,
                (cs.integer() | cs.boolean(), pl.Int128()),
                (cs.decimal(), pl.Float64() if dtype.is_float() else pl.Decimal(38, 18)),
                *((cs.by_dtype(d), d) for d in (pl.Float64(), pl.Float32(), pl.Float16())),
            ]
        case "naive time" | "zoned time":
            nanosecond_timestamps = timestamps & cs.datetime("ns")
            return [
                same_dtype,
                (nanosecond_timestamps, pl.Datetime("ns", zone)),
                (timestamps, pl.Datetime("us", zone)),
            ]
        case "duration":
            return [
                same_dtype,
                (cs.duration("ns"), pl.Duration("ns")),
                (cs.duration(), pl.Duration("us")),
            ]
    return [same_dtype]
