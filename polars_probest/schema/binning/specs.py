"""Bin specifications, and the parser of the `bins` argument."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.exceptions import ProbError
from polars_probest.schema.numeric_domain import convert_to_fraction, is_binnable_dtype, is_number
from polars_probest.schema.variables import Variable
from polars_probest.validation import format_values, get_choices, validate_integer

MAX_BIN_COUNT = 1_000_000

type RuleName = Literal["auto", "sqrt", "sturges", "scott", "fd", "cv"]


class Bins:
    """Bin specifications other than a bin count, a list of edges or a rule name.

    Every bin is `[left, right)`.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [0.1, 0.2, 0.3, 0.3]})
    >>> df.prob.hist("x", bins=pp.Bins.width(0.1)).select("x_left", "x_right", "count").rows()
    [(0.1, 0.2, 1), (0.2, 0.3, 1), (0.3, 0.4, 2)]
    """

    @staticmethod
    def regular(k: int, range: tuple[Any, Any] | None = None) -> Bins:
        """Create `k` equal-width bins over the closed interval `range`, or else over the data."""
        if range is not None and (not isinstance(range, tuple | list) or len(range) != 2):
            raise ProbError(f"`range` must be a pair (low, high); got {range!r}")
        bin_count = validate_integer("k", k, 1, MAX_BIN_COUNT)
        return RegularBins(bin_count, range and (range[0], range[1]))

    @staticmethod
    def width(width: Any, origin: Any = 0) -> Bins:
        """Create bins of equal `width`, with an edge at `origin`.

        `width` is a number, a `timedelta` or a string such as `"15m"`, `"1d"` or `"1mo"`.
        Days, weeks, months, quarters and years follow the calendar of the column's time zone.
        """
        is_positive_duration = isinstance(width, dt.timedelta) and width > dt.timedelta(0)
        is_positive_number = is_number(width) and np.isfinite(float(width)) and width > 0
        if not (isinstance(width, str) or is_positive_duration or is_positive_number):
            raise ProbError(
                f'`width` must be a positive number, timedelta or string like "1h"; got {width!r}'
            )
        return FixedWidthBins(width, origin)

    @staticmethod
    def quantiles(k: int) -> Bins:
        """Create at most `k` bins with about equal counts. Equal values stay in one bin."""
        return QuantileBins(validate_integer("k", k, 1, MAX_BIN_COUNT))

    @staticmethod
    def log(k: int) -> Bins:
        """Create `k` log-spaced bins over the positive values. Other values are underflow."""
        return LogBins(validate_integer("k", k, 1, MAX_BIN_COUNT))

    @property
    def required_summary(self) -> Literal["nothing", "range", "sketch"]:
        """The statistic of the data that the edges depend on."""
        return "sketch"

    def get_edge_dtype(self, dtype: pl.DataType) -> pl.DataType:
        if not dtype.is_integer():
            return dtype
        numbers = filter(is_number, self._get_user_values())
        if any(convert_to_fraction(number) % 1 != 0 for number in numbers):
            return pl.Float64()
        if dtype == pl.UInt128:
            return dtype
        return pl.Int128() if dtype in (pl.UInt64, pl.Int128) else pl.Int64()

    def _get_user_values(self) -> Sequence[Any]:
        """Return the edges, bounds, width or origin that the user passed."""
        return ()


@dataclass(frozen=True, eq=False)
class ExplicitBins(Bins):
    edges: Sequence[Any] | pl.Series
    required_summary = "nothing"

    def _get_user_values(self) -> Sequence[Any]:
        return list(self.edges)


@dataclass(frozen=True, repr=False)
class RegularBins(Bins):
    bin_count: int
    range: tuple[Any, Any] | None = None

    @property
    def required_summary(self) -> Literal["nothing", "range"]:
        return "nothing" if self.range else "range"

    def _get_user_values(self) -> Sequence[Any]:
        return self.range or ()

    def __repr__(self) -> str:
        return f"Bins.regular({self.bin_count}, range={self.range!r})"


@dataclass(frozen=True, repr=False)
class FixedWidthBins(Bins):
    bin_width: Any
    origin: Any
    required_summary = "range"

    def _get_user_values(self) -> Sequence[Any]:
        return self.bin_width, self.origin

    def __repr__(self) -> str:
        return f"Bins.width({self.bin_width!r}, origin={self.origin!r})"


@dataclass(frozen=True, repr=False)
class QuantileBins(Bins):
    bin_count: int

    def __repr__(self) -> str:
        return f"Bins.quantiles({self.bin_count})"


@dataclass(frozen=True, repr=False)
class LogBins(Bins):
    bin_count: int

    def __repr__(self) -> str:
        return f"Bins.log({self.bin_count})"


@dataclass(frozen=True)
class RuleBins(Bins):
    name: str


class SupervisedBins(Bins):
    """Edges that separate the classes, which only a classifier can compute."""


type BinSpec = (
    int | Sequence[Any] | NDArray[Any] | pl.Series | RuleName | Literal["supervised"] | Bins | None
)
type IntoBins = BinSpec | Mapping[str, BinSpec]
# None declares a variable discrete. A variable that `bins` does not mention has no entry.
type BinsByVariable = dict[str, Bins | None]


def parse_bins(
    bins: IntoBins,
    variables: Sequence[Variable],
    binned: Sequence[Variable] = (),
    default: BinSpec = None,
) -> BinsByVariable:
    """Parse `bins`. Variables in `binned` get `default` unless `bins` specifies otherwise."""
    variables_by_name = {variable.name: variable for variable in variables}
    requested = get_requested_bins(bins, variables, binned, default)
    return {name: _parse_spec(spec, variables_by_name[name]) for name, spec in requested.items()}


def get_requested_bins(
    bins: IntoBins, variables: Sequence[Variable], binned: Sequence[Variable], default: BinSpec
) -> dict[str, BinSpec]:
    """Return the unparsed spec of each variable that `bins` or `binned` mentions."""
    names = [variable.name for variable in variables]
    if isinstance(bins, Mapping):
        requested = {variable.name: default for variable in binned} | dict(bins)
    elif bins is None or default is not None:
        requested = {variable.name: default if bins is None else bins for variable in binned}
    else:
        binnable = [variable for variable in variables if is_binnable_dtype(variable.dtype)]
        if not binnable:
            raise ProbError(f"none of {format_values(names)} is numeric or temporal; omit `bins`")
        example = min(binnable, key=lambda variable: variable.dtype.is_integer())
        raise ProbError(
            "`bins` must specify which variable to bin, as in "
            f"bins={{{example.name!r}: {repr(bins)[:60]}}}"
        )
    for name in requested:
        if name not in names:
            raise ProbError(f"`bins` names {name!r}, but the variables are {format_values(names)}")
    return requested


def _parse_spec(spec: BinSpec, variable: Variable) -> Bins | None:
    name = variable.name
    if spec is None:
        return None
    if not (is_binnable_dtype(variable.dtype) or variable.dtype == pl.Null):
        raise ProbError(
            f"column {name!r} has dtype {variable.dtype}, which cannot be binned; cast it to a "
            f"numeric or temporal dtype, or leave it discrete with bins={{{name!r}: None}}"
        )
    if isinstance(spec, Bins):
        return spec
    if isinstance(spec, Integral):
        return RegularBins(validate_integer(f"bins[{name!r}]", spec, 1, MAX_BIN_COUNT))
    if isinstance(spec, str):
        if spec == "supervised":
            return SupervisedBins()
        if spec in get_choices(RuleName):
            return RuleBins(spec)
    elif isinstance(spec, Sequence | pl.Series | np.ndarray) and getattr(spec, "ndim", 1) == 1:
        if not 2 <= len(spec) <= MAX_BIN_COUNT + 1:
            raise ProbError(
                f"bins for {name!r} need from 2 to {MAX_BIN_COUNT + 1:,} edges; got {len(spec):,}"
            )
        is_temporal_array = isinstance(spec, np.ndarray) and spec.dtype.kind in "mM"
        keeps_dtype = is_temporal_array or isinstance(spec, pl.Series)
        return ExplicitBins(pl.Series(spec) if keeps_dtype else tuple(spec))
    raise ProbError(
        f"bins for {name!r} must be a count, a list of edges, a `Bins` or one of "
        f"{format_values(get_choices(RuleName))}; got {spec!r}"
    )
