"""Format identifiers, column reads and literals in a dialect."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.models.export.sql_dialects import Dialect
from polars_probest.schema.numeric_domain import NumericDomain
from polars_probest.schema.variables import get_dtype_category

# Replaces a newline in quoted text until the query has been indented. Such text has no NUL.
NEWLINE_PLACEHOLDER = "\0"
_MAX_MYSQL_TIME_SECONDS = 839 * 3600 - 1
_TIME_UNITS = frozendict(ms=("Millisecond", 6), us=("Microsecond", 6), ns=("Nanosecond", 9))


def quote_identifier(dialect: Dialect, name: str) -> str:
    if match := re.search(dialect.invalid_identifier_pattern, name):
        raise ProbError(
            f"the name {name!r} is not valid in {dialect.name}, because of {match[0]!r}; rename "
            "the table, feature or class, or pass another `name` or `prefix`"
        )
    if dialect.name == "snowflake" and re.fullmatch(r"[A-Za-z_][\w$]*", name, re.ASCII):
        # Snowflake stores unquoted names in upper case. Quoting still protects reserved words.
        name = name.upper()
    return _quote_text(name, dialect.identifier_quote, dialect.identifier_escapes)


def format_column_read(dialect: Dialect, column: str, dtype: pl.DataType) -> str:
    """Format `column` so that it compares with literals of `dtype` as in Polars; NaN is null."""
    default = "CAST({} AS {double})" if dtype.is_float() else "{}"
    unit, digits = _TIME_UNITS[getattr(dtype, "time_unit", "us")]
    template = dialect.reads.get(_get_value_kind(dtype), default)
    value = template.format(column, double=dialect.double_type, unit=unit, digits=digits)
    if dialect.is_nan and (dtype.is_float() or dtype.is_integer()):
        return f"CASE WHEN {dialect.is_nan.format(column)} THEN NULL ELSE {value} END"
    return value


def format_literals(
    dialect: Dialect, name: str, values: pl.Series, dtype: pl.DataType
) -> list[str]:
    """Format the physical `values` of column `name`; "" for those beyond the engine's range."""
    if get_dtype_category(dtype) == "text":
        return [_quote_text(text, "'", dialect.string_escapes) for text in values]
    try:
        return [_format_literal(dialect, number, dtype) for number in values]
    except KeyError:
        raise ProbError(
            f"{dialect.name} has no type for {name!r}, which is {dtype}; cast it to a number or "
            "to text before fitting"
        ) from None


def _format_float(dialect: Dialect, number: float) -> str:
    """Format `number` so that the engine reads exactly that double."""
    text = f"{number:z}"
    if math.isinf(number):
        template = dialect.literals["infinity"]
        return template.format(text=text, sign=text[:-3], double=dialect.double_type)
    if dialect.name == "sqlite":
        # SQLite can misround a decimal with a large exponent, or near the midpoint of two doubles.
        error = abs(Fraction(text) - Fraction(number)) / Fraction(math.ulp(number))
        if "e" in text or error > 0.49:
            exponent = max(math.frexp(number)[1] - 53, -1074)
            return f"{int(math.ldexp(number, -exponent))} * POWER(2, {exponent}) /* {text} */"
    # Without an exponent it is a DECIMAL, whose conversion is exact only up to 15 digits.
    return text if len(text) <= 16 or "e" in text else f"{text}e0"


def _quote_text(text: str, quote: str, escapes: Mapping[str, str]) -> str:
    if "\0" in text:
        raise ProbError(f"SQL cannot represent the NUL in {text!r}; remove it before fitting")
    for character, escape in escapes.items():
        text = text.replace(character, escape)
    return quote + text.replace("\n", NEWLINE_PLACEHOLDER) + quote


def _format_literal(dialect: Dialect, number: Any, dtype: pl.DataType) -> str:
    """Format one physical value. Raise `KeyError` if `dialect` has no type for it."""
    if dtype == pl.Boolean or (dtype.is_integer() and abs(number) < 2**63):
        return str(number).upper()
    if not dtype.is_numeric():
        return _format_temporal(dialect, number, dtype)
    if dtype.is_float() or "decimal" not in dialect.literals:
        return _format_float(dialect, float(number * NumericDomain(dtype).tick_size))
    scale = getattr(dtype, "scale", 0)
    return dialect.literals["decimal"].format(
        text=f"{Decimal(f'{number}e-{scale}'):f}", scale=scale
    )


def _format_temporal(dialect: Dialect, ticks: int, dtype: pl.DataType) -> str:
    kind = _get_value_kind(dtype)
    template = dialect.literals[kind]
    nanoseconds = int(ticks * NumericDomain(dtype).tick_size * 10**9)
    if nanoseconds % 1000 and f"{kind}_ns" in dialect.literals:
        template = dialect.literals[f"{kind}_ns"]
    else:
        # For a column of microseconds, an edge is equivalent to the next whole microsecond.
        nanoseconds += -nanoseconds % 1000
    seconds, fraction = divmod(abs(nanoseconds) if kind == "duration" else nanoseconds, 10**9)
    decimals = f".{fraction:09}".rstrip("0").rstrip(".")
    if kind == "duration":
        if dialect.name == "mysql" and seconds >= _MAX_MYSQL_TIME_SECONDS:
            raise KeyError(kind)
        sign = "-" if nanoseconds < 0 else ""
        text = f"{sign}{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimals}"
        return template.format(text=text, ticks=ticks)
    date, time = str(np.datetime64(seconds, "s")).split("T")
    if int(date[:-6]) not in dialect.years or (kind == "time" and date != "1970-01-01"):
        return ""
    text = {"date": date, "time": time + decimals}.get(kind, f"{date} {time}{decimals}")
    return template.format(text=text)


def _get_value_kind(dtype: pl.DataType) -> str:
    """Return the key of `dtype` in `Dialect.reads` and `Dialect.literals`."""
    category = get_dtype_category(dtype)
    kinds = {"naive time": "datetime", "zoned time": "zoned_datetime", "Time": "time"}
    if dtype.is_float():
        return "float"
    return "date" if dtype == pl.Date else kinds.get(category, category)
