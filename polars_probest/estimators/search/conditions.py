"""The conditions that make up a segment, as SQL that `pl.sql_expr` evaluates."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy from scipy.special import gammaln

from polars_probest.estimators.search.axes import SearchAxis
from polars_probest.schema.axis import BinnedAxis, CategoricalAxis, CodeArray, FloatArray
from polars_probest.schema.numeric_domain import Number, NumericDomain
from polars_probest.schema.variables import get_dtype_category

_NAN = "CAST('NaN' AS DOUBLE)"
_TIME_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


class Condition(NamedTuple):
    axis: SearchAxis
    # In ascending order: adjacent bins, the missing code alone, or any levels.
    codes: tuple[int, ...]

    @classmethod
    def from_mask(cls, axis: SearchAxis, mask: CodeArray) -> Condition:
        return cls(axis, tuple(np.flatnonzero(mask).tolist()))

    @property
    def mask(self) -> CodeArray:
        """Whether each code of the axis meets the condition."""
        mask = np.zeros(self.axis.axis.code_count, bool)
        mask[[*self.codes]] = True
        return mask

    @property
    def cost(self) -> float:
        return float(compute_costs(self.axis, self.codes[0], self.codes[0] + len(self.codes)))

    def format_sql(self) -> str:
        axis = self.axis.axis
        name = '"' + axis.name.replace('"', '""') + '"'
        codes, terms = [code for code in self.codes if code != axis.missing_code], []
        if codes and isinstance(axis, BinnedAxis):
            return self._format_range(name, axis)
        if codes and isinstance(axis, CategoricalAxis):
            operand, literals = _format_literals(name, axis.levels[codes])
            test = f"IN ({', '.join(literals)})" if codes[1:] else f"= {literals[0]}"
            terms.append(f"{operand} {test}")
        if axis.missing_code in self.codes:
            terms += [f"{name} IS NULL", *[f"{name} = {_NAN}"] * self.axis.has_nan]
        return f"({' OR '.join(terms)})" if terms[1:] else terms[0]

    def _format_range(self, name: str, axis: BinnedAxis) -> str:
        (first, last), points = (self.codes[0], self.codes[-1]), self.axis.point_values
        bounds: dict[str, Number] = {}
        if first - 1 in points and first not in points:
            bounds[">"] = points[first - 1]
        elif first:
            bounds[">="] = axis.edges[first - 1]
        if last < len(axis.edges):
            bounds |= {"<=": points[last]} if last in points else {"<": axis.edges[last]}
        if first == last and first in points:
            bounds = {"=": points[first]}
        operand, literals = _format_literals(name, axis.domain.create_series(bounds.values()))
        if bounds.keys() == {">=", "<="}:
            return f"{operand} BETWEEN {literals[0]} AND {literals[1]}"
        terms = [f"{operand} {sign} {text}" for sign, text in zip(bounds, literals, strict=True)]
        if self.axis.has_nan and last == len(axis.edges) and "=" not in bounds:
            terms.append(f"{name} <> {_NAN}")
        return " AND ".join(terms) or f"{name} IS NOT NULL"


def format_segment(conditions: Sequence[Condition]) -> str:
    return " AND ".join(condition.format_sql() for condition in conditions)


def compute_costs(axis: SearchAxis, starts: Any, stops: Any) -> FloatArray:
    """Return minus the logarithm of each condition's share of the error rate of `axis`.

    A condition is the bins `range(start, stop)`, or any `stop - start` levels. The shares of all
    conditions sum to at most 1, and a simpler kind of condition has a larger share.
    """
    value_count = axis.axis.missing_code
    if axis.is_ordered:
        is_one_sided = (starts == 0) | (stops == value_count)
        run_count = np.where(is_one_sided, 2 * value_count, math.comb(value_count + 1, 2))
        return np.log(np.where(starts == value_count, 1 / 0.2, run_count / 0.4))
    sizes, level_count = stops - starts, value_count + 1
    # There are fewer sets of most levels than of half, but a further level must not lower the cost.
    k = np.minimum(sizes, level_count // 2)
    log_set_count = gammaln(level_count + 1) - gammaln(k + 1) - gammaln(level_count - k + 1)
    return np.asarray(log_set_count + np.log(sizes * (sizes + 1)))


def _format_literals(name: str, values: pl.Series) -> tuple[str, list[str]]:
    """Return the operand that stands for the column `name`, and a literal for each of `values`."""
    dtype = values.dtype
    if dtype.is_temporal():
        return _format_temporal_literals(name, values)
    if dtype == pl.Binary:
        return name, [f"x'{value.hex()}'" for value in values]
    # A literal is rounded to a Float32 column's precision, but not always to a Float16 one's.
    values = values.cast(pl.Float64) if dtype == pl.Float16 else values
    texts = values.cast(pl.String).to_list()
    if get_dtype_category(dtype) == "text":
        return name, ["'" + text.replace("'", "''") + "'" for text in texts]
    return name, [f"CAST('{t}' AS DOUBLE)" if t.endswith("inf") else t.upper() for t in texts]


def _format_temporal_literals(name: str, values: pl.Series) -> tuple[str, list[str]]:
    dtype, domain, ticks = values.dtype, NumericDomain(values.dtype), values.to_physical().to_list()
    minimum, maximum = domain.python_limits
    if isinstance(dtype, pl.Duration):
        # An interval has 64 bits of nanoseconds.
        maximum = int((2**63 - 1) / (domain.tick_size * 10**9))
        minimum = -maximum
    if not all(minimum <= tick <= maximum for tick in ticks):
        return f"CAST({name} AS BIGINT)", [*map(str, ticks)]
    if isinstance(dtype, pl.Duration):
        return name, [_format_interval(int(tick * domain.tick_size * 10**9)) for tick in ticks]
    if not isinstance(dtype, pl.Datetime):
        return name, [f"{str(dtype).upper()} '{text}'" for text in values.dt.to_string()]
    # Without a precision, Polars compares microseconds.
    keyword = "TIMESTAMP(9)" if dtype.time_unit == "ns" else "TIMESTAMP"
    if dtype.time_zone:
        # No literal is comparable with a zoned column. This cast gives the time in UTC.
        name, values = f"CAST({name} AS {keyword})", values.dt.convert_time_zone("UTC")
    return name, [f"{keyword} '{text}'" for text in values.dt.to_string("%F %T%.f")]


def _format_interval(nanoseconds: int) -> str:
    if nanoseconds < 0:  # Polars has no negative interval literal.
        return f"{_format_interval(-nanoseconds)} * -1"
    for unit, seconds in _TIME_UNITS.items():
        if nanoseconds % (seconds * 10**9) == 0:
            return f"INTERVAL '{nanoseconds // (seconds * 10**9)} {unit}s'"
    return f"INTERVAL '{nanoseconds} nanoseconds'"
