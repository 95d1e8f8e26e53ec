"""What differs between SQL engines: quoting, type names, limits and the layout of a query."""

from collections.abc import Mapping
from typing import Literal, NamedTuple


class Dialect(NamedTuple):
    """The syntax of one engine. The defaults are those of standard SQL."""

    name: str
    # How intermediate columns are kept out of the result; see `sql_layout`.
    layout: Literal["EXCEPT", "EXCLUDE", "LATERAL", "LATERAL_WITH", "JSON_EACH"]
    # Templates that normalize the column `{}`, by kind of value. Text gets a binary collation.
    reads: Mapping[str, str]
    # A template for whether the numeric column `{}` is NaN, if the engine has NaN.
    is_nan: str | None
    # Literal templates by kind of value; see `sql_values`. A kind that is absent is refused.
    literals: Mapping[str, str]
    double_type: str = "DOUBLE"
    greatest: str = "GREATEST"
    least: str = "LEAST"
    # Ends a subquery whose columns the planner would otherwise inline at each use.
    optimizer_fence: str = ""
    years: range = range(1, 10_000)
    identifier_quote: str = '"'
    identifier_escapes: Mapping[str, str] = frozendict({'"': '""'})
    invalid_identifier_pattern: str = "\0"
    string_escapes: Mapping[str, str] = frozendict({"'": "''"})
    max_query_bytes: int | None = None
    # A query size in bytes that the engine exceeds only with a restriction, and that restriction.
    soft_limit: tuple[int, str] | None = None


def _normalize_sqlite_time(function: str, length: int) -> str:
    """Return a template that rewrites ISO 8601 text in UTC, so that its order is chronological.

    `function` rounds to milliseconds, so the fraction after the first `length` characters skips it.
    """
    suffix = f"SUBSTR({{0}}, {length + 1})"
    zone = f"LTRIM({suffix}, '.0123456789')"
    fraction = f"RTRIM(RTRIM(REPLACE({suffix}, {zone}, ''), '0'), '.')"
    return f"{function}(SUBSTR({{0}}, 1, {length}) || {zone})\n  || {fraction}"


_BACKSLASH_ESCAPES = frozendict({"\\": r"\\", "'": r"\'", "\n": r"\n", "\r": r"\r"})
_STANDARD_LITERALS = frozendict(
    decimal="{text}",
    infinity="CAST('{text}' AS {double})",
    date="DATE '{text}'",
    time="TIME '{text}'",
    datetime="TIMESTAMP '{text}'",
    zoned_datetime="TIMESTAMP '{text}+00:00'",
)
_POSTGRES_LITERALS = _STANDARD_LITERALS | {
    "zoned_datetime": "TIMESTAMPTZ '{text}+00:00'",
    "duration": "INTERVAL '{text}'",
}

_DIALECTS = [
    Dialect(
        "bigquery",
        layout="EXCEPT",
        reads={"text": "COLLATE({}, '')"},
        is_nan="IS_NAN({})",
        literals=_STANDARD_LITERALS
        | {"decimal": "BIGNUMERIC '{text}'", "datetime": "DATETIME '{text}'"},
        double_type="FLOAT64",
        identifier_quote="`",
        identifier_escapes=_BACKSLASH_ESCAPES,
        invalid_identifier_pattern=r'[\0!"$()*,./;?@[\\\]^`{}~]|.{301}',
        string_escapes=_BACKSLASH_ESCAPES,
        max_query_bytes=1_024_000,
        soft_limit=(256_000, "it cannot define a view"),
    ),
    Dialect(
        "clickhouse",
        layout="EXCEPT",
        reads={
            "text": "toString({})",
            # `IN` and `CASE` would distinguish -0.0 from 0.0.
            "float": "toFloat64({}) + 0",
            "datetime": "toDateTime64(toString({}), {digits}, 'UTC')",
            "duration": "toInt64(toInterval{unit}({}))",
        },
        is_nan="isNaN({})",
        literals=_STANDARD_LITERALS
        | {
            "decimal": "toDecimal256('{text}', {scale})",
            "date": "toDate32('{text}')",
            "time": "toTime64('{text}', 6)",
            "datetime": "toDateTime64('{text}', 6, 'UTC')",
            "datetime_ns": "toDateTime64('{text}', 9, 'UTC')",
            "zoned_datetime": "toDateTime64('{text}', 6, 'UTC')",
            "zoned_datetime_ns": "toDateTime64('{text}', 9, 'UTC')",
            "duration": "{ticks}",
        },
        identifier_escapes={"\\": r"\\", '"': r"\""},
        string_escapes=_BACKSLASH_ESCAPES,
        soft_limit=(262_144, "it needs higher `max_query_size` and `max_ast_elements` settings"),
    ),
    Dialect(
        "duckdb",
        layout="EXCLUDE",
        reads={"text": 'CAST({} AS TEXT) COLLATE "C"', "time": "CAST({} AS TIME_NS)"},
        is_nan="ISNAN({})",
        literals=_POSTGRES_LITERALS
        | {"datetime_ns": "TIMESTAMP_NS '{text}'"}
        | dict.fromkeys(["time", "time_ns"], "TIME_NS '{text}'"),
        years=range(-290_000, 290_000),
    ),
    Dialect(
        "mysql",
        layout="LATERAL",
        reads={"text": "CONVERT({} USING utf8mb4) COLLATE utf8mb4_0900_bin"},
        is_nan=None,
        literals=_STANDARD_LITERALS | {"infinity": "", "duration": "TIME '{text}'"},
        identifier_quote="`",
        identifier_escapes={"`": "``"},
        string_escapes={"\\": r"\\", "'": "''"},
    ),
    Dialect(
        "postgres",
        layout="LATERAL_WITH",
        reads={"text": 'CAST({} AS TEXT) COLLATE "C"'},
        is_nan="{} = CAST('NaN' AS DOUBLE PRECISION)",
        literals=_POSTGRES_LITERALS,
        double_type="DOUBLE PRECISION",
        optimizer_fence="\nOFFSET 0",
        years=range(1, 290_000),
    ),
    Dialect(
        "snowflake",
        layout="EXCLUDE",
        reads={"text": "COLLATE({}, 'utf8')"},
        is_nan="{} = CAST('NaN' AS DOUBLE)",
        literals=_STANDARD_LITERALS
        | {
            "datetime": "CAST('{text}' AS TIMESTAMP_NTZ)",
            "datetime_ns": "CAST('{text}' AS TIMESTAMP_NTZ)",
            "zoned_datetime": "CAST('{text} +00:00' AS TIMESTAMP_TZ)",
            "zoned_datetime_ns": "CAST('{text} +00:00' AS TIMESTAMP_TZ)",
        },
        invalid_identifier_pattern="\0|.{256}",
        string_escapes=_BACKSLASH_ESCAPES,
        soft_limit=(1_000_000, "it is truncated in the query history, and cannot be retried"),
    ),
    Dialect(
        "spark",
        layout="EXCEPT",
        reads={"text": "CAST({} AS STRING) COLLATE UTF8_BINARY"},
        is_nan="ISNAN({})",
        literals={kind: text for kind, text in _STANDARD_LITERALS.items() if kind != "time"}
        | {"datetime": "TIMESTAMP_NTZ '{text}'", "duration": "INTERVAL '{text}' HOUR TO SECOND"},
        years=range(-290_000, 290_000),
        identifier_quote="`",
        identifier_escapes={"`": "``"},
        # Spark substitutes variables for `${...}` before it parses a query.
        invalid_identifier_pattern=r"\0|\$\{",
        string_escapes=_BACKSLASH_ESCAPES | {"${": r"$\{"},
    ),
    Dialect(
        "sqlite",
        layout="JSON_EACH",
        reads={
            "text": "CAST({} AS TEXT) COLLATE BINARY",
            "date": "DATE({})",
            "time": _normalize_sqlite_time("TIME", 8),
            "datetime": _normalize_sqlite_time("DATETIME", 19),
            "zoned_datetime": _normalize_sqlite_time("DATETIME", 19) + " || '+00:00'",
        },
        is_nan=None,
        literals={"infinity": "{sign}9e999"}
        | dict.fromkeys(["date", "time", "time_ns", "datetime", "datetime_ns"], "'{text}'")
        | dict.fromkeys(["zoned_datetime", "zoned_datetime_ns"], "'{text}+00:00'"),
        greatest="MAX",
        least="MIN",
        optimizer_fence="\nLIMIT 1 OFFSET 0",
        # Unlike a double-quoted name, a name in backticks is never read as a string literal.
        identifier_quote="`",
        identifier_escapes={"`": "``"},
    ),
]
DIALECTS = frozendict({dialect.name: dialect for dialect in _DIALECTS})
