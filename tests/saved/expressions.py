"""One expression for each operation that a file can store, and input rows for them."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl

ROWS = pl.DataFrame(
    {
        "x": [-1.5, 0.25, 7.0, None],
        "n": [65, 97, 98, 100],
        "flag": [True, False, None, True],
        "*": [1, 2, 3, 4],
        "s": [" Ab-c ", "b-é", "abab", None],
        "digits": ["10", "11", "20", "30"],
        "json": ['{"a": 1}', '{"a": 2}', None, "{}"],
        "stamp": ["2024-01-31 10:30", "2023-06-01 00:00", "2020-02-29 23:59", None],
        "t": [datetime(2024, 1, 31, 10, 30, 5, 123456), datetime(1999, 6, 5), None, None],
    }
).with_columns(
    zoned=pl.col("t").dt.replace_time_zone("Europe/Paris"),
    day=pl.col("t").dt.date(),
    span=pl.col("t") - datetime(2000, 1, 1),
)
x, n, flag, s, digits, json, stamp, t, zoned, day, span = (
    pl.col(name) for name in ROWS.columns if name != "*"
)

ARITHMETIC = [
    *(x + n, x - 1, 2 * x, x / 3, n // 2, n % 7, -x, x**2, x.sqrt(), x.cbrt(), x.abs(), x.sign()),
    *(x.ceil(), x.floor(), x.round(1), x.round(0, "half_away_from_zero"), x.exp(), x.log1p()),
    *(x.log(), x.log10(), x.clip(0, 1), x.clip(0), x.clip(upper_bound=n), x.fill_null(0)),
    *(x.fill_nan(None), pl.coalesce(x, n, 3), pl.max_horizontal(x, n), pl.min_horizontal(x, 1)),
    *(pl.sum_horizontal(x, n), pl.sum_horizontal(x, n, ignore_nulls=False), t.to_physical()),
    *(n.replace(65, 0), n.replace({97: 1, 98: 2}), pl.struct(n, b=x), n.alias("m") + 1),
    pl.selectors.by_name("*").as_expr() + 1,
    pl.when(x > 1).then(pl.lit("high")).when(x > 0).then(s).otherwise(None),
]
BOOLEAN_OPERATIONS = [
    *(x < 1, x <= 7, x > 0, x >= 7, x == 7, x != 7, x.eq_missing(None), x.ne_missing(7), ~flag),
    *(flag & (n > 70), flag | (n > 70), flag ^ (n > 70), x.is_null(), x.is_not_null()),
    *(x.is_nan(), x.is_not_nan(), x.is_finite(), x.is_infinite(), x.is_between(0, 7, "left")),
    *(n.is_in([65, 98]), s.is_in(["abab", None], nulls_equal=True), x.is_close(7.01, abs_tol=0.1)),
    *(pl.any_horizontal(flag, n > 97), pl.all_horizontal(flag, n > 97)),
    day.is_in(pl.Series([date(1999, 6, 5)]).implode()),
]
NON_ELEMENTWISE = [
    *(flag.any(), flag.all(ignore_nulls=False), x.is_unique(), x.is_duplicated(), x.has_nulls()),
    *(x.is_first_distinct(), x.is_last_distinct(), x.is_empty(), n.is_sorted(), s.str.join("/")),
    n + pl.Series([1, 2, 3, 4]),
]
CONSTANTS = [
    *(day > date(2000, 1, 1), t > datetime(2000, 1, 1), pl.lit(datetime(2000, 1, 1, tzinfo=UTC))),
    *(span > timedelta(1), t.dt.time() > time(9), n * Decimal("1.25"), flag | False, n + 2**70),
    *(x * pl.lit(0.1, pl.Float32), n + pl.lit(1, pl.UInt8), s.cast(pl.Binary) == b"abab"),
    *(x.fill_null(pl.lit(None, pl.Float64)), s == pl.lit("abab", pl.Enum(["abab"])).cast(str)),
    *(n.cast(pl.Int8), (n * 9).cast(pl.Int8, strict=False), s.cast(pl.Categorical)),
    *((n * 9).cast(pl.Int8, wrap_numerical=True), digits.cast(pl.Enum(ROWS["digits"]))),
    *(x.cast(pl.Decimal(9, 2)), day.cast(pl.Datetime("ms", "UTC")), n.cast(pl.Duration("ns"))),
    s.cast(pl.Categorical(pl.Categories("kinds", "shop", pl.UInt8))),
    s.str.split("-").cast(pl.List(pl.Binary)),
    pl.lit([1, 2], pl.Array(pl.Int8, 2)),
    pl.lit({"a": 1, "b": "c"}),
]
TEXT = [
    *(s.str.contains("^a"), s.str.contains("-", literal=True), s.str.count_matches("b")),
    *(s.str.starts_with("a"), s.str.ends_with("b"), s.str.find("b"), s.str.escape_regex()),
    *(s.str.contains_any(["a"], ascii_case_insensitive=True), s.str.extract("(a)(b)", 2)),
    *(s.str.extract_all("b"), s.str.extract_groups("(a)(?<x>b)"), s.str.extract_many(["a", "b"])),
    *(s.str.find_many(["b"], overlapping=True), s.str.head(2), s.str.tail(2), s.str.reverse()),
    *(s.str.slice(1), s.str.slice(1, 2), s.str.len_bytes(), s.str.len_chars(), s.str.zfill(7)),
    *(s.str.normalize("NFD"), s.str.pad_start(7, "."), s.str.pad_end(7), s.str.split("-")),
    *(s.str.replace("b", "X"), s.str.replace("b", "X", literal=True, n=2), s.str.splitn("-", 2)),
    *(s.str.replace_all("[ab]", "X"), s.str.replace_many(["a", "b"], ["1", "2"])),
    *(s.str.split("[ab]", literal=False, inclusive=True), s.str.split_exact("-", 1)),
    *(s.str.strip_chars(), s.str.strip_chars_start(" a"), s.str.strip_chars_end()),
    *(s.str.strip_prefix("ab"), s.str.strip_suffix("ab"), s.str.to_lowercase()),
    *(s.str.to_uppercase(), s.str.to_titlecase(), s.str.encode("hex"), s.str.encode("base64")),
    *(digits.str.decode("hex"), s.str.decode("base64", strict=False), n.str.from_code_point()),
    *(digits.str.to_integer(base=16, dtype=pl.Int16), digits.str.to_decimal(scale=1)),
    *(json.str.json_path_match("$.a"), json.str.json_decode(pl.Struct({"a": pl.Int8}))),
    *(stamp.str.to_datetime("%F %R", time_zone="Asia/Tokyo"), stamp.str.tail(5).str.to_time("%R")),
    *(stamp.str.to_date("%F", exact=False), pl.concat_str(s, n, separator="/", ignore_nulls=True)),
    pl.format("{} of {}", n, s),
]
TIME = [
    *(t.dt.millennium(), t.dt.century(), t.dt.year(), t.dt.iso_year(), t.dt.is_leap_year()),
    *(t.dt.quarter(), t.dt.month(), t.dt.days_in_month(), t.dt.week(), t.dt.weekday(), t.dt.day()),
    *(t.dt.ordinal_day(), t.dt.hour(), t.dt.minute(), t.dt.second(), t.dt.second(fractional=True)),
    *(t.dt.millisecond(), t.dt.microsecond(), t.dt.nanosecond(), t.dt.date(), t.dt.time()),
    *(t.dt.month_start(), t.dt.month_end(), t.dt.truncate("1w"), t.dt.round("1h")),
    *(t.dt.offset_by("1mo"), t.dt.strftime("%A"), t.dt.to_string(), t.dt.timestamp("ms")),
    *(t.dt.epoch("s"), t.dt.epoch("d"), t.dt.cast_time_unit("ns"), day.dt.combine(time(1), "ms")),
    *(t.dt.replace(day=1, hour=2), zoned.dt.convert_time_zone("UTC"), zoned.dt.dst_offset()),
    *(zoned.dt.base_utc_offset(), zoned.dt.replace_time_zone(None)),
    t.dt.replace_time_zone("Asia/Tokyo", ambiguous="earliest", non_existent="null"),
    *(span.dt.total_days(), span.dt.total_hours(fractional=True), span.dt.total_minutes()),
    *(span.dt.total_seconds(), span.dt.total_milliseconds(), span.dt.total_microseconds()),
    *(span.dt.total_nanoseconds(), t + pl.duration(days=n, minutes=3), pl.date(2020, 1, n % 9)),
    pl.datetime(2020, n % 9, 1, 12, time_unit="ms", time_zone="UTC"),
]


def assign_unique_aliases(expressions):
    return [expression.alias(f"e{i}") for i, expression in enumerate(expressions)]


ELEMENTWISE = [*ARITHMETIC, *BOOLEAN_OPERATIONS, *CONSTANTS, *TEXT, *TIME]
