"""Treat a histogram as a density that is constant within each bin: integrate it and sample it."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from polars_probest.estimators.base import build_key_columns, validate_output_names
from polars_probest.estimators.quantiles import is_sequence, parse_quantile_levels
from polars_probest.exceptions import ProbError
from polars_probest.execution.count_table import CountTable
from polars_probest.execution.weights import COUNT
from polars_probest.schema.axis import Axis, BinnedAxis, filter_binned_axes
from polars_probest.schema.dtype_dispatch import build_code_for_any_dtype
from polars_probest.schema.levels import convert_to_python_values
from polars_probest.schema.variables import validate_distinct_names


class _CumulativeDistribution:
    """The distribution function of one binned variable, among the rows that have a value."""

    def __init__(self, axis: BinnedAxis, cells: pl.DataFrame) -> None:
        """`cells` holds each non-missing cell of `axis` at most once."""
        self._axis, self._bounds = axis, [-math.inf, *axis.edges, math.inf]
        self._weights = np.zeros(axis.bin_count + 2)
        self._weights[cells[axis.key].to_numpy()] = cells[COUNT].to_numpy()
        self._weights_below = np.concatenate([[0], np.cumsum(self._weights)])

    def compute_cdf(self, value: object) -> float | None:
        """Return the probability below `value`; None if it is inside an occupied open bin."""
        domain, total = self._axis.domain, self._weights_below[-1]
        try:
            x = domain.parse_value(value)
        except ProbError as error:
            raise ProbError(f"invalid value for {self._axis.name!r}: {error}") from None
        x = domain.round_to_dtype(x) if domain.is_float else x
        if not total:
            return None
        if abs(x) == math.inf:
            return float(x > 0)
        cell = bisect_right(self._axis.edges, x)
        (left, right), fraction = self._bounds[cell : cell + 2], 0.0
        if self._weights[cell] and x != left:
            if right - left == math.inf:
                return None
            fraction = float((x - left) / (right - left))
        return float((self._weights_below[cell] + fraction * self._weights[cell]) / total)

    def compute_interval_probability(self, a: object, b: object) -> float | None:
        low, high = self.compute_cdf(a), self.compute_cdf(b)
        if self._axis.domain.parse_value(a) > self._axis.domain.parse_value(b):
            raise ProbError(f"`a` must not be above `b`; got {a!r} and {b!r}")
        return None if low is None or high is None else high - low

    def compute_quantile(self, level: float) -> tuple[Any, int | None]:
        """Return the quantile at `level`, and its cell."""
        occupied = np.flatnonzero(self._weights)
        if not len(occupied):
            return None, None
        target = level * self._weights_below[-1]
        cell = occupied[np.searchsorted(self._weights_below[occupied[:-1] + 1], target)]
        fraction = min(1.0, float((target - self._weights_below[cell]) / self._weights[cell]))
        return self._interpolate_value(cell, fraction), int(cell)

    def _interpolate_value(self, cell: int, fraction: float) -> Any:
        left, right = self._bounds[cell : cell + 2]
        if fraction in (0, 1):
            left = right = right if fraction else left
        if not math.isfinite(right - left):
            return None
        ticks, domain = (
            Fraction(left) + Fraction(fraction) * Fraction(right - left),
            self._axis.domain,
        )
        if not domain.dtype.is_temporal():
            return float(ticks * domain.tick_size)
        _, maximum = domain.python_limits if self._axis.edge_values.has_nulls() else domain.limits
        return convert_to_python_values(domain.create_series([min(math.floor(ticks), maximum)]))[0]


def compute_cdf(counts: CountTable, name: str, x: Any, given: Sequence[Axis] | None) -> Any:
    """Return a scalar for one point `x` without `given`, and otherwise a frame."""
    points = list(x) if is_sequence(x) else [x]
    groups, distributions = _split_by_group(counts, name, given or ())
    probabilities = [each.compute_cdf(point) for each in distributions for point in points]
    if given is None and not is_sequence(x):
        return probabilities[0]
    values = pl.Series("prob", probabilities, pl.Float64)
    return _build_table(groups, given or (), [pl.Series(name, points, strict=False)], [values])


def compute_interval_probability(
    counts: CountTable, name: str, a: Any, b: Any, given: Sequence[Axis] | None
) -> Any:
    """Return a scalar for one interval from `a` to `b` without `given`, and otherwise a frame."""
    lengths = {len(bound) for bound in (a, b) if is_sequence(bound)}
    if len(lengths) > 1:
        raise ProbError(f"`a` and `b` must be as long as each other; got {len(a)} and {len(b)}")
    bounds = [
        list(bound) if is_sequence(bound) else [bound] * max(lengths, default=1) for bound in (a, b)
    ]
    groups, distributions = _split_by_group(counts, name, given or ())
    probabilities = [
        *map(each.compute_interval_probability, *bounds, strict=True) for each in distributions
    ]
    if given is None and not lengths:
        return probabilities[0]
    names = counts.get_axis(name).output_schema
    points = [pl.Series(n, values, strict=False) for n, values in zip(names, bounds, strict=True)]
    return _build_table(groups, given or (), points, [pl.Series("prob", probabilities, pl.Float64)])


def compute_quantile(counts: CountTable, name: str, q: Any, given: Sequence[Axis] | None) -> Any:
    """Return a scalar for one level `q` without `given`, and otherwise a frame."""
    levels, axis = parse_quantile_levels(q), _get_binned_axis(counts, name)
    groups, distributions = _split_by_group(counts, name, given or ())
    results = [each.compute_quantile(level) for each in distributions for level in levels.tolist()]
    if given is None and not is_sequence(q):
        return results[0][0]
    dtype = axis.domain.dtype if axis.domain.dtype.is_temporal() else pl.Float64
    values = pl.Series("quantile", [value for value, _ in results], dtype)
    cells = pl.Series(axis.key, [cell for _, cell in results], pl.UInt32).to_frame()
    bounds = cells.select(axis.build_label_expressions())
    return _build_table(groups, given or (), [pl.Series("q", levels)], [values, *bounds])


def build_bin_label_expression(counts: CountTable, name: str) -> pl.Expr:
    axis = _get_binned_axis(counts, name)
    axis.variable.validate_portability()
    cells = pl.int_range(axis.missing_code, dtype=pl.UInt32, eager=True).to_frame(axis.key)
    texts = axis.format_cells(cells)
    # An edge that the dtype cannot hold is shown as open, so the last texts may repeat.
    labels = pl.Series([*texts, None], dtype=pl.Enum([*dict.fromkeys(texts)]))
    if axis.variable.dtype == pl.Null:
        axis = axis.bind_variable(replace(axis.variable, dtype=axis.domain.dtype))
    return pl.lit(labels).gather(build_code_for_any_dtype(axis)).alias(name)


def draw_rows(counts: CountTable, row_count: int, seed: int | None) -> pl.DataFrame:
    cells = counts.get_occupied_cells()
    if not cells.height:
        raise ProbError("cannot sample from an empty distribution")
    for axis in filter_binned_axes(counts.axes):
        if cells.select(axis.is_unbounded().any()).item():
            raise ProbError(
                f"cannot sample {axis.name!r}: some of its values are in an open bin, which has "
                "no density; use finite edges that cover the data"
            )
    generator, weights = np.random.default_rng(seed), cells[COUNT].to_numpy()
    sampled_cells = cells[generator.choice(cells.height, row_count, p=weights / weights.sum())]
    return pl.DataFrame(
        axis.get_cell_values(sampled_cells[axis.key], generator.random(row_count)).alias(axis.name)
        for axis in counts.axes
    )


def _get_binned_axis(counts: CountTable, name: str) -> BinnedAxis:
    if not isinstance(axis := counts.get_axis(name), BinnedAxis):
        raise ProbError(f"{name!r} is not binned, so it has no density; use `marginal`")
    return axis


def _split_by_group(
    counts: CountTable, name: str, given: Sequence[Axis]
) -> tuple[pl.DataFrame, Iterator[_CumulativeDistribution]]:
    """Return the groups with a value of `name` and their `COUNT`, and their distributions."""
    axis = _get_binned_axis(counts, name)
    validate_distinct_names(each.name for each in (*given, axis))
    counts = counts.marginalize_to([*given, axis]).drop_missing([axis])
    if not given:
        groups = pl.DataFrame({COUNT: [counts.total_weight]}, {COUNT: counts.frame[COUNT].dtype})
        return groups, iter([_CumulativeDistribution(axis, counts.frame)])
    partitions = counts.get_occupied_cells().partition_by([each.key for each in given])
    groups = counts.marginalize_to(given).get_occupied_cells()
    return groups, (_CumulativeDistribution(axis, cells) for cells in partitions)


def _build_table(
    groups: pl.DataFrame, given: Sequence[Axis], points: list[pl.Series], values: list[pl.Series]
) -> pl.DataFrame:
    """Return one row per group and point. `values` are in that order already."""
    validate_output_names(given, [*(column.name for column in points + values), "total"])
    group_indices, point_indices = np.indices((groups.height, len(points[0]))).reshape(2, -1)
    *keys, total = groups[group_indices].select(*build_key_columns(given), total=COUNT)
    return pl.DataFrame([*keys, *(column[point_indices] for column in points), *values, total])
