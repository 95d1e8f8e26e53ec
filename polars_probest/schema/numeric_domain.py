"""Exact arithmetic on the values of a numeric or temporal dtype.

A float represents itself. Any other value is an integer count of ticks, the dtype's smallest step.
Edges are computed as fractions and then rounded once to that representation.
"""

import datetime as dt
import math
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache, cached_property, lru_cache
from numbers import Integral, Real
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.schema.variables import get_dtype_category

type Number = int | float
# A float only if it is infinite.
type ExactNumber = Fraction | float

SECONDS_PER_DAY = 86_400
_EPOCH = dt.datetime(1970, 1, 1)
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_FLOAT_TYPES = {pl.Float16: np.float16, pl.Float32: np.float32, pl.Float64: np.float64}


def is_binnable_dtype(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype.is_temporal()


def is_time_point_dtype(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Date | pl.Datetime | pl.Time)


@dataclass(frozen=True)
class NumericDomain:
    dtype: pl.DataType

    @cached_property
    def is_float(self) -> bool:
        return self.dtype.is_float()

    @property
    def has_integer_bin_widths(self) -> bool:
        return self.dtype.is_integer() or self.dtype == pl.Date

    @cached_property
    def tick_size(self) -> Fraction:
        """The value of one tick, in seconds for a temporal dtype."""
        if isinstance(self.dtype, pl.Decimal):
            return Fraction(1, 10**self.dtype.scale)
        if isinstance(self.dtype, pl.Datetime | pl.Duration):
            return Fraction(1, _TICKS_PER_SECOND[self.dtype.time_unit])
        if self.dtype == pl.Time:
            return Fraction(1, 10**9)
        return Fraction(SECONDS_PER_DAY if self.dtype == pl.Date else 1)

    @property
    def density_unit(self) -> float:
        """The width of one tick in a density: in days for Date, and otherwise `tick_size`."""
        return 1.0 if self.dtype == pl.Date else float(self.tick_size)

    @cached_property
    def physical_dtype(self) -> pl.DataType:
        return _get_physical_dtype(self.dtype)

    @cached_property
    def limits(self) -> tuple[Number, Number]:
        if self.is_float:
            return -math.inf, math.inf
        if isinstance(self.dtype, pl.Decimal):
            maximum = 10 ** (self.dtype.precision or 38) - 1
            return -maximum, maximum
        if self.dtype == pl.Time:
            return 0, SECONDS_PER_DAY * 10**9 - 1
        bit_count = int(str(self.physical_dtype).rpartition("Int")[2])
        if self.physical_dtype.is_unsigned_integer():
            return 0, 2**bit_count - 1
        return -(2 ** (bit_count - 1)), 2 ** (bit_count - 1) - 1

    @cached_property
    def python_limits(self) -> tuple[Number, Number]:
        """The subrange of `limits` that Python's types represent: for dates, years 1 to 9999."""
        if isinstance(self.dtype, pl.Duration):
            low, high = convert_to_seconds(dt.timedelta.min), convert_to_seconds(dt.timedelta.max)
        elif isinstance(self.dtype, pl.Date | pl.Datetime):
            # Both the UTC time and the local time must be in range.
            zones = dt.UTC, ZoneInfo(getattr(self.dtype, "time_zone", None) or "UTC")
            low = max(_convert_to_timestamp(dt.datetime.min.replace(tzinfo=z)) for z in zones)
            high = min(_convert_to_timestamp(dt.datetime.max.replace(tzinfo=z)) for z in zones)
        else:
            return self.limits
        minimum, maximum = self.limits
        return max(minimum, math.ceil(low / self.tick_size)), min(maximum, high // self.tick_size)

    @property
    def _float_type(self) -> Any:
        return _FLOAT_TYPES[self.dtype.base_type()]  # type: ignore[index]

    def is_wider_float(self, other: NumericDomain) -> bool:
        if not (self.is_float and other.is_float):
            return False
        return bool(np.finfo(self._float_type).bits > np.finfo(other._float_type).bits)

    def convert_to_exact(self, number: Number) -> ExactNumber:
        """Convert `number` to a fraction. A float is read as its shortest decimal in `dtype`."""
        return convert_to_fraction(self._float_type(number) if self.is_float else number)

    def parse_value(self, value: object) -> ExactNumber:
        """Convert a user-supplied `value` to ticks, or raise if it is incomparable with `dtype`."""
        category, magnitude = _parse_scalar(value)
        if category != get_dtype_category(self.dtype):
            remedy = "pass values of the column's type"
            if {category, get_dtype_category(self.dtype)} == {"naive time", "zoned time"}:
                remedy = "set a time zone on both or on neither"
            raise ProbError(f"{value!r} cannot be compared with {self.dtype}; {remedy}")
        return magnitude / self.tick_size

    def round_to_dtype(self, number: ExactNumber) -> Number:
        """Round `number` to the nearest float, or up to the next tick."""
        if self.is_float:
            return self.round_floats([float(number)])[0]
        return number if isinstance(number, float) else math.ceil(number)

    def round_floats(self, numbers: list[float]) -> list[float]:
        with np.errstate(over="ignore"):
            return np.array(numbers, self._float_type).tolist()  # type: ignore[no-any-return]

    def get_adjacent_value(self, number: Number, toward: float = math.inf) -> Number:
        """Return the next representable value after `number` in the direction of `toward`."""
        if not self.is_float:
            return number + (1 if toward > 0 else -1)
        with np.errstate(over="ignore"):
            return float(np.nextafter(self._float_type(number), self._float_type(toward)))

    def create_series(self, numbers: Iterable[Number | None]) -> pl.Series:
        """Convert `numbers` to `dtype`. Those outside `limits`, such as 24:00, become null."""
        minimum, maximum = self.limits
        in_range = [n if n is not None and minimum <= n <= maximum else None for n in numbers]
        if isinstance(self.dtype, pl.Decimal):
            values = [None if n is None else Decimal(f"{n}e-{self.dtype.scale}") for n in in_range]
            return pl.Series(values, dtype=self.dtype)
        return pl.Series(in_range, dtype=self.physical_dtype).cast(self.dtype)


def has_integer_storage(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is stored as integers of at most 64 bits."""
    physical_dtype = _get_physical_dtype(dtype)
    return physical_dtype.is_integer() and not isinstance(physical_dtype, pl.Int128 | pl.UInt128)


def convert_to_physical(values: pl.Series) -> pl.Series:
    # `to_physical` runs a query even if the dtype does not change.
    dtype = values.dtype
    return values if _get_physical_dtype(dtype) == dtype else values.to_physical()


@cache
def get_numpy_dtype(physical_dtype: pl.DataType) -> np.dtype[Any]:
    return pl.Series(dtype=physical_dtype).to_numpy().dtype  # type: ignore[no-any-return]


def _get_physical_dtype(dtype: pl.DataType) -> pl.DataType:
    # Hashing an Enum reads all its categories, so its cache key is their count.
    return _infer_physical_dtype(len(dtype.categories) if isinstance(dtype, pl.Enum) else dtype)


@lru_cache(maxsize=64)
def _infer_physical_dtype(cache_key: pl.DataType | int) -> pl.DataType:
    dtype = pl.Enum(map(str, range(cache_key))) if isinstance(cache_key, int) else cache_key
    return pl.Series(dtype=dtype).to_physical().dtype


def convert_to_fraction(value: Any) -> ExactNumber:
    """Convert `value` through its decimal text, so that 0.1 becomes exactly 1/10."""
    if isinstance(value, Integral):
        return Fraction(int(value))
    if math.isnan(value):
        raise ProbError("NaN cannot be compared with other values; remove it")
    if math.isinf(value):
        return float(value)
    return Fraction(int(value)) if value == int(value) else Fraction(str(value))


def is_number(value: object) -> bool:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def convert_to_seconds(duration: dt.timedelta) -> Fraction:
    return Fraction(duration // dt.timedelta(microseconds=1), 10**6)


def _convert_to_timestamp(value: dt.datetime) -> Fraction:
    return convert_to_seconds(value - _EPOCH.replace(tzinfo=dt.UTC if value.tzinfo else None))


def _parse_scalar(value: object) -> tuple[str, ExactNumber]:
    """Return the dtype category of `value` and its magnitude, in seconds if it is temporal."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pl.Series(np.array([value])).item()
    if isinstance(value, dt.datetime):
        return "zoned time" if value.tzinfo else "naive time", _convert_to_timestamp(value)
    if isinstance(value, dt.date):
        return "naive time", convert_to_seconds(value - _EPOCH.date())
    if isinstance(value, dt.timedelta):
        return "duration", convert_to_seconds(value)
    if isinstance(value, dt.time):
        return "Time", convert_to_seconds(dt.datetime.combine(_EPOCH, value, None) - _EPOCH)
    return ("number", convert_to_fraction(value)) if is_number(value) else ("other", Fraction(0))
