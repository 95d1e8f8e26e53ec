"""Axes of bounded size, fitted to a sample of the rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.execution.automatic import fit_automatic_axis
from polars_probest.execution.scan import drop_missing_rows
from polars_probest.execution.summary import extract_finite_values
from polars_probest.execution.weights import WEIGHT
from polars_probest.schema.axis import Axis, BinnedAxis, CategoricalAxis
from polars_probest.schema.binning.sketch import QuantileSketch
from polars_probest.schema.levels import MAX_INTEGER_LEVEL_COUNT
from polars_probest.schema.numeric_domain import Number, NumericDomain
from polars_probest.schema.variables import Variable

_ROUND_SECONDS = 86_400, 3600, 60, 1


@dataclass(frozen=True, eq=False)
class SearchAxis:
    """An axis whose first and last bins are unbounded, or whose rare levels are pooled.

    The pooled levels share `axis.unseen_code`.
    """

    axis: Axis
    # Whether the sample has a NaN, which a SQL comparison takes for the largest number.
    has_nan: bool
    # The bins that hold a single value of the sample, and that value.
    point_values: frozendict[int, Number] = frozendict()
    # Whether levels are pooled before counting, because a table of all of them would be too large.
    is_counted_as_codes: bool = False

    @classmethod
    def from_levels(cls, variable: Variable, sample: pl.DataFrame, max_level_count: int) -> Self:
        """Keep the most frequent levels. Among many levels, those that occur once are pooled."""
        values = sample[variable.key].drop_nulls()
        values = values.drop_nans() if variable.dtype.is_float() else values
        counts = values.value_counts(name="count")
        is_too_large = counts.height > max_level_count
        if counts.height > MAX_INTEGER_LEVEL_COUNT:
            counts = counts.filter(pl.col("count") > 1)
            counts = counts.top_k(max_level_count, by=["count", variable.key])
        axis = CategoricalAxis(variable, counts[variable.key].sort())
        return cls(axis, _contains_nan(sample[variable.key]), is_counted_as_codes=is_too_large)

    @classmethod
    def from_bins(cls, axis: BinnedAxis, sample: pl.DataFrame, max_edge_count: int) -> Self:
        """Keep evenly spaced edges of `axis`, in the dtype of its variable."""
        edges, domain = axis.physical_edges[1].unique().sort(), NumericDomain(axis.variable.dtype)
        edges = edges.gather_every(1 + (len(edges) - 1) // max_edge_count) if len(edges) else edges
        thinned = replace(axis, edges=tuple(edges) or (0,), domain=domain)
        return cls(thinned, _contains_nan(sample[axis.key]))

    @property
    def is_ordered(self) -> bool:
        return isinstance(self.axis, BinnedAxis)


def fit_quantile_axes(
    variable: Variable, sample: pl.DataFrame, bin_counts: Sequence[int], tolerance: float
) -> list[SearchAxis]:
    """Return an axis for each of `bin_counts`, with the automatic bins and rounded edges.

    Rounding moves an edge across at most `tolerance` of the weight of an adjacent bin.
    """
    domain, has_nan = NumericDomain(variable.dtype), _contains_nan(sample[variable.key])
    rows = drop_missing_rows(sample[[variable.key, WEIGHT]], [variable])
    # An infinity is a value like any other.
    values = (
        rows.to_series().to_numpy() if domain.is_float else extract_finite_values(rows, variable)[0]
    )
    if not len(values):
        return [SearchAxis(BinnedAxis(variable, (0,), domain), has_nan)] * len(bin_counts)
    weights = rows[WEIGHT].to_numpy()
    sketch = QuantileSketch.from_values(values, weights if np.ptp(weights) else None)
    minima, maxima = sketch.bucket_minima, sketch.bucket_maxima

    def fit_axis(bin_count: int) -> SearchAxis:
        axis, starts = fit_automatic_axis(variable, sketch, bin_count), np.arange(len(minima))
        if isinstance(axis, BinnedAxis):
            starts = np.searchsorted(
                minima, np.array(axis.physical_edges[1].to_list(), minima.dtype)
            )
            starts = np.union1d([0], starts[starts < len(minima)])
        is_point = minima[starts] == maxima[np.append(starts[1:], len(minima)) - 1]
        edges = _round_edges(sketch, starts, is_point, domain, tolerance) or [minima.item(0)]
        points = {int(i): minima.item(starts[i]) for i in np.flatnonzero(is_point)}
        axis = BinnedAxis(variable, tuple(edges), domain)
        return SearchAxis(axis, has_nan, frozendict(points if len(starts) > 1 else {}))

    # A discrete variable gets the same axis for every bin count.
    axes: dict[object, SearchAxis] = {}
    return [axes.setdefault(each.axis.identity, each) for each in map(fit_axis, bin_counts)]


def _round_edges(
    sketch: QuantileSketch,
    starts: NDArray[Any],
    is_point: NDArray[Any],
    domain: NumericDomain,
    tolerance: float,
) -> list[Number]:
    """Return a round number near the first value of each bin but the first.

    `starts` indexes the buckets of `sketch`. A bin that `is_point` keeps exactly its value.
    """
    weight_below = np.append(0, np.cumsum(sketch.bucket_weights))
    bin_weights = np.add.reduceat(sketch.bucket_weights, starts) * ~is_point
    tolerances = tolerance * np.minimum(bin_weights[:-1], bin_weights[1:])
    positions = weight_below[starts[1:]]
    lows = sketch.bucket_maxima[np.searchsorted(weight_below, positions - tolerances) - 1]
    highs = sketch.bucket_minima[np.searchsorted(weight_below, positions + tolerances, "right") - 1]
    values = sketch.bucket_minima[starts[1:]]
    bounds = zip(lows.tolist(), values.tolist(), highs.tolist(), strict=True)
    return [
        value if is_fixed else _round_within(low, value, high, domain)
        for (low, value, high), is_fixed in zip(bounds, is_point[1:], strict=True)
    ]


def _round_within(low: Number, value: Number, high: Number, domain: NumericDomain) -> Number:
    """Round `value` to the fewest digits, or the coarsest unit of time, within `(low, high]`."""
    if not math.isfinite(high - low) or domain.get_adjacent_value(low) == high:
        return value
    if domain.dtype.is_temporal():
        steps = [seconds / domain.tick_size for seconds in _ROUND_SECONDS]
    else:
        # The interval has at most one multiple of this power of ten, or of any larger one.
        exponent = math.ceil(math.log10(high - low))
        powers = range(exponent, exponent - 3, -1)
        steps = [10**power if power >= 0 else Fraction(1, 10**-power) for power in powers]
    # Integer arithmetic is several times as fast as that of fractions.
    exact = domain.convert_to_exact(value) if domain.is_float else value
    for step in steps:
        for multiple in exact // step * step, -(-exact // step) * step:
            if low < (number := domain.round_to_dtype(multiple)) <= high:
                return number
    return value


def _contains_nan(values: pl.Series) -> bool:
    return values.dtype.is_float() and bool(values.is_nan().any())
