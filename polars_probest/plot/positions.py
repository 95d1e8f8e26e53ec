"""Positions of the levels of a `Dimension` on a continuous axis.

Open bins, infinite values and missing values get labeled overflow bands beyond the ends of the
axis, so that the same marks draw them. `bounds` is a 2 by n array of start and end positions.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polars_probest.plot import style, ticks
from polars_probest.plot.dimensions import Dimension
from polars_probest.plot.scales import ContinuousScale
from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.schema.numeric_domain import SECONDS_PER_DAY, NumericDomain

IS_OVERFLOW = pl.col("x_is_overflow")
_SECONDS_PER_UNIT = {"day": SECONDS_PER_DAY, "hour": 3600, "minute": 60, "second": 1.0}
_SECONDS_PER_UNIT |= {"millisecond": 1e-3, "microsecond": 1e-6, "nanosecond": 1e-9}
_BAND_GAP = 16


@dataclass(frozen=True, eq=False, kw_only=True)
class PositionScale(ContinuousScale):
    # For each row of the result frame: `x`, `x_mid`, `x2` and `x_is_overflow`, or those of `y`.
    positions: pl.DataFrame
    # The drawn width of each row's bin, in `unit`: the denominator of its density.
    widths: FloatArray
    unit: str

    @classmethod
    def from_dimension(
        cls, dimension: Dimension, pixels: int, channel: str = "x", is_log: bool | None = None
    ) -> Self | None:
        """Return None if `dimension` is categorical, or its levels cannot be told apart."""
        if not dimension.is_quantitative:
            return None
        bounds, unit = _convert_to_bounds(dimension)
        is_inside = np.isfinite(bounds).all(axis=0)
        if is_log is None:
            is_log = dimension.is_binned and are_log_spaced(*bounds[:, is_inside])
        is_log = is_log and not dimension.is_time_point
        if is_log:
            is_inside &= bounds[0] > 0
        bounds = np.log10(bounds[:, is_inside]) if is_log else bounds[:, is_inside]
        if not _is_resolvable(bounds, dimension, pixels):
            return None
        if not dimension.is_binned:
            bounds = _pad_points(bounds[0], pixels, dimension.is_time_point)
        (start, end), pixels = _add_overflow_bands(bounds, is_inside, dimension, pixels, channel)

        low, high, widths = bounds.min(), bounds.max(), end - start
        middle = start + widths / 2
        detail = f"{unit}s" if unit else getattr(dimension.dtype, "time_zone", None)
        if is_log:
            start, middle, end, unit = 10**start, 10**middle, 10**end, "factor of 10"
            scale_type, labels = "log", ticks.compute_log_ticks(10**low, 10**high, pixels)
        elif dimension.is_time_point:
            # The factor 1.05 keeps the unit "day" for a 23-hour day.
            unit = _choose_time_unit(np.median(widths[is_inside]) / 1e3 * 1.05)
            middle, widths = middle.round(), widths / 1e3 / _SECONDS_PER_UNIT[unit]
            scale_type, labels = "utc", ticks.compute_time_ticks(low, high, pixels, dimension.dtype)
        else:
            min_step = int(dimension.dtype.is_integer())
            scale_type, labels = "linear", ticks.compute_linear_ticks(low, high, pixels, min_step)
            if dimension.is_binned and is_inside.sum() * 50 < pixels:
                labels = ticks.compute_edge_ticks(np.unique(bounds), pixels) or labels
        for index in np.flatnonzero(~is_inside):
            labels[float(middle[index])] = dimension.labels[index]
        names = [channel + suffix for suffix in ("", "_mid", "2", "_is_overflow")]
        return cls(
            f"{dimension.name} ({detail})" if detail else dimension.name,
            [float(start.min()), float(end.max())],
            scale_type,
            labels,
            has_grid=False,
            positions=pl.DataFrame([start, middle, end, ~is_inside], names, orient="col")[
                dimension.codes
            ],
            widths=widths[dimension.codes],
            unit=unit,
        )


def are_log_spaced(left: FloatArray, right: FloatArray) -> bool:
    """Return whether the bins `[left, right)` vary less in ratio than in width."""
    is_positive = left > 0
    left, right = left[is_positive], right[is_positive]
    # One bin may start at 0. It becomes an overflow band, which requires a wider range.
    overflow_count = (~is_positive).sum()
    min_ratio = 100 if overflow_count else 10
    if len(left) < 2 or overflow_count > 1 or right.max() / min_ratio < left.min():
        return False
    with np.errstate(divide="ignore", invalid="ignore"):
        widths = np.log([right - left, np.log(right) - np.log(left)])
        deviations = abs(widths - np.median(widths, axis=1, keepdims=True))
    linear_deviation, log_deviation = np.median(deviations, axis=1)
    return bool(log_deviation < linear_deviation - 1e-6)


def _convert_to_bounds(dimension: Dimension) -> tuple[FloatArray, str]:
    """Return the bounds of each level, and the unit of a Duration. Times are in milliseconds."""
    is_temporal = dimension.dtype.is_temporal()
    levels = dimension.levels.select(pl.all().to_physical()) if is_temporal else dimension.levels
    bounds = levels.cast(pl.Float64).to_numpy().T[[0, -1]]
    if not is_temporal:
        return bounds, ""
    seconds = bounds * float(NumericDomain(dimension.dtype).tick_size)
    if dimension.dtype == pl.Time:
        # 24:00 is not a valid Time, so the last bin of the day has a null right edge.
        seconds[1, np.isnan(seconds[1]) & ~np.isnan(seconds[0])] = SECONDS_PER_DAY
    if dimension.is_time_point:
        return seconds / _SECONDS_PER_UNIT["millisecond"], ""
    unit = _choose_time_unit(np.nan_to_num(abs(seconds)).max() / 3)
    return seconds / _SECONDS_PER_UNIT[unit], unit


def _choose_time_unit(seconds: float) -> str:
    return next((unit for unit, size in _SECONDS_PER_UNIT.items() if size <= seconds), "second")


def _is_resolvable(bounds: FloatArray, dimension: Dimension, pixels: int) -> bool:
    """Return whether `bounds` are distinguishable on an axis that is `pixels` long."""
    if not bounds.size or abs(bounds).max() > 1e300:
        return False
    (start, end), span = bounds, np.ptp(bounds)
    if not dimension.is_binned:
        min_span = 1000 if dimension.is_time_point else abs(end).max() * 1e-12
        return bool(len(start) == 1 or span > min_span)
    # Up to 30 bins get labeled bands instead if one is narrower than a pixel.
    min_width = span / pixels if len(start) <= 30 else 0
    return bool((end - start).min() > min_width and (span > 1000 or not dimension.is_time_point))


def _pad_points(values: FloatArray, pixels: int, is_time_point: bool) -> FloatArray:
    """Return bounds around `values` as wide as their minimum spacing, and at least 2 pixels."""
    distinct = np.unique(values)
    if len(distinct) == 1:
        width = max(SECONDS_PER_DAY * 1e3 if is_time_point else 1, abs(distinct[0]) * 1e-6)
    else:
        width = max(np.diff(distinct).min(), 2 * np.ptp(distinct) / pixels)
    return np.array([values - width / 2, values + width / 2])


def _add_overflow_bands(
    bounds: FloatArray, is_inside: CodeArray, dimension: Dimension, pixels: int, channel: str
) -> tuple[FloatArray, int]:
    """Return the bounds of all levels, and the pixels left for the levels in `is_inside`."""
    low, high, indices = bounds.min(), bounds.max(), np.flatnonzero(~is_inside)
    label_length = max((len(dimension.labels[index]) for index in indices), default=0)
    min_width = max(label_length * style.CHARACTER_WIDTH + 12, 44) if channel == "x" else 20
    median_width = np.median(bounds[1] - bounds[0])
    width = max(pixels * median_width / (high - low + len(indices) * median_width), min_width)
    width = min(width, pixels * 0.7 / max(len(indices), 1))
    inner_pixels = pixels - len(indices) * (width + _BAND_GAP)
    width, gap = (length * (high - low) / inner_pixels for length in (width, _BAND_GAP))
    # Levels are sorted, so a negative offset is a band below `low`.
    offsets = np.arange(len(indices)) - is_inside.argmax()
    starts = np.where(offsets < 0, low, high + gap) + offsets * (width + gap)
    all_bounds = np.empty((2, len(is_inside)))
    all_bounds[:, is_inside], all_bounds[:, indices] = bounds, [starts, starts + width]
    return all_bounds, int(inner_pixels)
