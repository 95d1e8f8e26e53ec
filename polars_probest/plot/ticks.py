"""Tick positions and labels for a `PositionScale`.

Vega would also put ticks in the overflow bands, and supports only UTC and the viewer's time zone.
"""

import math

import numpy as np
import polars as pl

from polars_probest.plot.formatting import format_levels, format_value, strip_separators
from polars_probest.plot.style import CHARACTER_WIDTH
from polars_probest.schema.axis import FloatArray
from polars_probest.schema.numeric_domain import SECONDS_PER_DAY

# Labels by position.
type Ticks = dict[float, str]

# Each entry: a Polars time unit, its seconds, the allowed multiples, and two label line formats.
_TIME_STEPS = [
    ("ms", 1e-3, (200, 500), "%M:%S%.3f", "%b %-d %H:%M"),
    ("s", 1, (1, 2, 5, 15, 30), "%H:%M:%S", "%b %-d"),
    ("m", 60, (1, 2, 5, 15, 30), "%H:%M", "%b %-d"),
    ("h", 3600, (1, 2, 3, 6, 12), "%H:%M", "%b %-d"),
    ("d", SECONDS_PER_DAY, (1, 2), "%b %-d", "%Y"),
    ("w", 7 * SECONDS_PER_DAY, (1, 2), "%b %-d", "%Y"),
    ("mo", 30.5 * SECONDS_PER_DAY, (1, 2, 3, 6), "%b", "%Y"),
]


def round_step(min_step: float) -> float:
    """Return the smallest of 1, 2 or 5 times a power of 10 that is at least `min_step`."""
    power = 10.0 ** math.floor(math.log10(min_step))
    return next(power * digit for digit in (1, 2, 5, 10) if power * digit >= min_step * (1 - 1e-9))


def compute_linear_ticks(low: float, high: float, pixels: float, min_step: float = 0) -> Ticks:
    step = max(round_step((high - low) * 36 / pixels), min_step)
    indices = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    values = [float(min(max(float(f"{index * step:.15g}"), low), high)) for index in indices]
    labels = strip_separators([format_value(value, 14) for value in values])
    if _has_overlap(labels, step / (high - low) * pixels):
        return compute_linear_ticks(low, high, pixels, round_step(step * 1.5))
    return dict(zip(values, labels, strict=True))


def compute_edge_ticks(edges: FloatArray, pixels: float) -> Ticks:
    """Return a tick at each of `edges`, or no ticks if the labels would overlap."""
    labels = format_levels(pl.Series(edges))
    spacing = np.diff(edges).min() / np.ptp(edges) * pixels
    return {} if _has_overlap(labels, spacing) else dict(zip(edges.tolist(), labels, strict=True))


def compute_log_ticks(low: float, high: float, pixels: float) -> Ticks:
    if high < 4 * low:
        return compute_linear_ticks(low, high, pixels * 0.7)
    decade_width = pixels / math.log10(high / low)
    mantissas = (1, 2, 5) if decade_width > 130 else (1, 3) if decade_width > 90 else (1,)
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    values = [
        float(f"{mantissa}e{exponent}")
        for exponent in exponents
        for mantissa in mantissas
        if exponent % math.ceil(36 / decade_width) == 0
    ]
    visible = [value for value in values if low * (1 - 1e-9) <= value <= high * (1 + 1e-9)]
    return {float(min(max(value, low), high)): _format_with_suffix(value) for value in visible}


def compute_time_ticks(low: float, high: float, pixels: float, dtype: pl.DataType) -> Ticks:
    """Return ticks at round local times of `dtype`. `low` and `high` are epoch milliseconds."""
    min_seconds = max((high - low) / 1e3 * 48 / pixels, SECONDS_PER_DAY if dtype == pl.Date else 0)
    step, line_format, context_format = _choose_time_step(min_seconds)
    zone = getattr(dtype, "time_zone", None) or "UTC"
    # The margin covers an hour that repeats when daylight saving time ends.
    margin = 3_600_000 if zone != "UTC" and min_seconds > 5 else 0
    bounds = pl.Series([int(low) - margin, int(high) + margin]).cast(pl.Datetime("ms", zone))
    naive = pl.lit(bounds.dt.replace_time_zone(None).dt.truncate(step))
    local_times = pl.select(pl.datetime_range(naive.first(), naive.last(), step, time_unit="ms"))
    times = pl.concat(
        local_times.to_series().dt.replace_time_zone(zone, ambiguous=choice, non_existent="null")
        for choice in ("earliest", "latest")
    )
    times = times.filter(times.to_physical().is_between(low, high)).unique().sort()
    labels = times.dt.to_string(line_format)
    if context_format and dtype != pl.Time:
        context = times.dt.to_string(context_format)
        labels = (labels + "\n" + context).zip_with(context.ne_missing(context.shift()), labels)
    return dict(zip(times.to_physical().cast(pl.Float64), labels, strict=True))


def _choose_time_step(min_seconds: float) -> tuple[str, str, str]:
    """Return the first step over `min_seconds` that fits its labels, and both label formats."""
    for unit, seconds, multiples, line_format, context_format in _TIME_STEPS:
        required_seconds = min_seconds if unit == "mo" else min_seconds * 1.4
        for multiple in multiples:
            step = multiple * seconds
            if step >= required_seconds or step == min_seconds == SECONDS_PER_DAY:
                return f"{multiple}{unit}", line_format, context_format
    return f"{max(1, int(round_step(min_seconds / 365 / SECONDS_PER_DAY)))}y", "%Y", ""


def _has_overlap(labels: list[str], spacing: float) -> bool:
    return any(len(label) * CHARACTER_WIDTH + 14 > spacing for label in labels)


def _format_with_suffix(value: float) -> str:
    for factor, suffix in (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if factor <= value < 1e12:
            return format_value(value / factor) + suffix
    return f"{value:g}"
