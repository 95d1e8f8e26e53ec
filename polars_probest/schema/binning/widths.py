"""Edges for `Bins.width`, with a numeric width, a fixed duration or a calendar interval."""

import datetime as dt
import re
from fractions import Fraction
from typing import Any

import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.schema.binning import spacing
from polars_probest.schema.binning.specs import FixedWidthBins
from polars_probest.schema.numeric_domain import (
    SECONDS_PER_DAY,
    Number,
    NumericDomain,
    convert_to_seconds,
    is_number,
)

_SECONDS_PER_UNIT: dict[str, Fraction | int] = {
    "ns": Fraction(1, 10**9),
    "us": Fraction(1, 10**6),
    "ms": Fraction(1, 10**3),
    "s": 1,
    "m": 60,
    "h": 3600,
    "d": SECONDS_PER_DAY,
    "w": 7 * SECONDS_PER_DAY,
}
_MONTHS_PER_UNIT = {"mo": 1, "q": 3, "y": 12}
_MEAN_SECONDS_PER_MONTH = Fraction(146_097 * SECONDS_PER_DAY, 4800)
_DURATION_PATTERN = r"(\d+)(ns|us|ms|mo|s|m|h|d|w|q|y)"
_MILLISECOND_DOMAIN = NumericDomain(pl.Datetime("ms"))


def compute_fixed_width_edges(
    spec: FixedWidthBins, domain: NumericDomain, minimum: Number, maximum: Number
) -> list[Number]:
    width, bounds = spec.bin_width, (minimum, maximum)
    origin = None if is_number(spec.origin) and spec.origin == 0 else spec.origin
    if not domain.dtype.is_temporal():
        return _compute_uniform_edges(domain, Fraction(domain.parse_value(width)), origin, bounds)
    if isinstance(width, dt.timedelta):
        tick_count = convert_to_seconds(width) / domain.tick_size
        return _compute_uniform_edges(domain, tick_count, origin, bounds)

    components = _parse_duration(width)
    months = sum(count * _MONTHS_PER_UNIT.get(unit, 0) for unit, count in components)
    seconds = Fraction(sum(count * _SECONDS_PER_UNIT.get(unit, 0) for unit, count in components))
    has_calendar = isinstance(domain.dtype, pl.Date | pl.Datetime)
    if months and (seconds or not has_calendar):
        raise ProbError(f"`width` {width!r} has no fixed length; specify it in days or hours")
    if has_calendar and all(unit in ("d", "w", *_MONTHS_PER_UNIT) for unit, _ in components):
        epoch = dt.date(1970, 1, 5 if components[0][0] == "w" else 1)  # Weeks start on Monday.
        start = _parse_local_datetime(domain, origin) if origin else epoch
        return _compute_calendar_edges(domain, months, seconds, start, bounds)
    return _compute_uniform_edges(domain, seconds / domain.tick_size, origin, bounds)


def _parse_duration(width: object) -> list[tuple[str, int]]:
    """Return the nonzero (unit, count) components of a `width` such as `"1h30m"`."""
    if isinstance(width, str) and re.fullmatch(f"({_DURATION_PATTERN})+", width):
        matches = re.findall(_DURATION_PATTERN, width)
        if components := [(unit, int(count)) for count, unit in matches if int(count)]:
            return components
    raise ProbError(f'`width` {width!r} is not a duration; use a timedelta, "15m", "1d" or "1mo"')


def _compute_uniform_edges(
    domain: NumericDomain, width: Fraction, origin: Any, bounds: tuple[Number, Number]
) -> list[Number]:
    """Return edges that are `width` ticks apart, aligned with `origin`, and cover `bounds`."""
    if not domain.is_float and width % 1:
        raise ProbError(
            f"`width` must be a multiple of the resolution of {domain.dtype}, but it is {width} "
            "times that; change `width`, or cast the column to a finer dtype"
        )
    if origin is not None:
        start = Fraction(domain.parse_value(origin))
    elif getattr(domain.dtype, "time_zone", None):
        # Align with local midnight, so that hourly bins start on the hour in every time zone.
        timestamp = domain.create_series(bounds[:1]).dt
        utc_offset = (timestamp.base_utc_offset() + timestamp.dst_offset()).item()
        start = -convert_to_seconds(utc_offset) / domain.tick_size
    else:
        start = Fraction(0)
    first, last = ((Fraction(domain.convert_to_exact(bound)) - start) // width for bound in bounds)
    edges = spacing.compute_grid_edges(domain, start, width, range(first - 1, last + 3))
    # If `width` is below the float spacing, no grid edge may exceed the maximum.
    last_edge = max(domain.get_adjacent_value(bounds[1]), edges[-1])
    return spacing.select_enclosing_edges([*edges, last_edge], *bounds)


def _parse_local_datetime(domain: NumericDomain, value: object) -> dt.datetime:
    """Convert `value` to a naive datetime in the time zone of `domain`."""
    timestamp = domain.create_series([domain.round_to_dtype(Fraction(domain.parse_value(value)))])
    if getattr(domain.dtype, "time_zone", None):
        timestamp = timestamp.dt.replace_time_zone(None)
    return timestamp.cast(pl.Datetime("us")).item()  # type: ignore[no-any-return]


def _compute_calendar_edges(
    domain: NumericDomain,
    months: int,
    seconds: Fraction,
    start: dt.date,
    bounds: tuple[Number, Number],
) -> list[Number]:
    """Return edges from `start` in steps of `months`, or of `seconds` taken as calendar days."""
    mean_width = seconds or months * _MEAN_SECONDS_PER_MONTH
    origin = Fraction(_MILLISECOND_DOMAIN.parse_value(start)) * _MILLISECOND_DOMAIN.tick_size
    first, last = ((int(bound) * domain.tick_size - origin) // mean_width for bound in bounds)
    spacing.validate_bin_count(last - first)
    step, unit = (months, "mo") if months else (seconds // SECONDS_PER_DAY, "d")
    offsets = pl.format(f"{{}}{unit}", pl.int_range(first - 2, last + 4) * step)
    edges = pl.lit(start).cast(_MILLISECOND_DOMAIN.dtype).dt.offset_by(offsets)
    if time_zone := getattr(domain.dtype, "time_zone", None):
        # If a UTC offset transition skips midnight, the day starts at the first valid time.
        edges = pl.coalesce(
            (edges + dt.timedelta(minutes=minutes)).dt.replace_time_zone(
                time_zone, ambiguous="earliest", non_existent="null"
            )
            for minutes in (0, 30, 60, 120, 24 * 60)
        )
    ticks_per_millisecond = _MILLISECOND_DOMAIN.tick_size / domain.tick_size
    milliseconds = pl.select(edges.to_physical()).to_series()
    ticks = (domain.round_to_dtype(edge * ticks_per_millisecond) for edge in milliseconds)
    return spacing.select_enclosing_edges(ticks, *bounds)
