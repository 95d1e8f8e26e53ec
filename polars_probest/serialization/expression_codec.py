"""Decoding of the saved expression nodes that docs/format.md specifies.

Only the public Polars functions in the allowlists are called, so a file cannot execute code.
"""

import re
from operator import attrgetter
from typing import Any

import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.schema.expression_analysis import select_column

ALLOWED_METHODS = {
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "neg", "pow", "sqrt", "cbrt", "abs"),
    *("sign", "ceil", "floor", "round", "clip", "exp", "log", "log1p", "and_", "or_", "xor"),
    *("not_", "lt", "le", "gt", "ge", "eq", "ne", "eq_missing", "ne_missing", "any", "all"),
    *("alias", "cast", "to_physical", "fill_null", "replace", "has_nulls"),
}
ALLOWED_FUNCTIONS = {
    *("any_horizontal", "all_horizontal", "max_horizontal", "min_horizontal", "sum_horizontal"),
    *("coalesce", "struct", "concat_str", "format", "duration", "datetime"),
}
_ALLOWED_METHOD_PATTERN = re.compile(r"(is_|str\.|dt\.)[a-z][a-z_]*")


def decode_expression(node: Any) -> Any:
    """Convert `node` to an expression, or to a dtype or scalar if it is a function's option."""
    match node:
        case {"column": str(name)}:
            return select_column(name)
        case {"number": str(text)}:
            return pl.lit(parse_number(text))
        case {"dtype": pl.Series() as series}:
            return series.dtype
        case {"values": pl.Series() as series}:
            return pl.lit(series)
        case {"value": pl.Series() as series}:
            return _decode_scalar(series)
        case {"call": "when", "args": [_, _, _] as arg_nodes}:
            condition, if_true, if_false = map(decode_expression, arg_nodes)
            return pl.when(condition).then(if_true).otherwise(if_false)
        case {"call": str(name), "args": list(arg_nodes), "options": dict(option_nodes)}:
            args = [*map(decode_expression, arg_nodes)]
            options = {key: decode_expression(value) for key, value in option_nodes.items()}
            if name in ALLOWED_FUNCTIONS:
                return getattr(pl, name)(*args, **options)
            is_allowed = name in ALLOWED_METHODS or _ALLOWED_METHOD_PATTERN.fullmatch(name)
            if is_allowed and isinstance(args[0], pl.Expr):
                return attrgetter(name)(args[0])(*args[1:], **options)
        case None | str() | int() | float():
            return node
    raise ProbError("it contains an expression that is not in the allowlist and could run code")


def parse_number(text: str) -> int | float:
    """Parse a number saved as `text`. JSON has no infinity, and large integers get rounded."""
    return int(text) if text.removeprefix("-").isdigit() else float(text)


def _decode_scalar(series: pl.Series) -> pl.Expr:
    if series.has_nulls():
        return pl.lit(None, series.dtype)
    if isinstance(series.dtype, pl.List | pl.Array):
        return pl.lit(series[0].to_list(), series.dtype)
    # Conversion to Python's temporal types would truncate nanoseconds.
    return pl.lit((series.to_physical() if series.dtype.is_temporal() else series)[0], series.dtype)
