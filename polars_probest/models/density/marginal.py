"""One variable of a density model: its cells, and the states in which the trees see them.

A state is one cell, a run of adjacent bins, or the rare levels. Within its state, a cell has a
probability that does not depend on other variables. Within its bin, a value is uniform.
"""

import math
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self, cast

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.count_table import CountTable
from polars_probest.execution.weights import COUNT
from polars_probest.models.density.mixture import HIDDEN
from polars_probest.schema.axis import Axis, BinnedAxis, CodeArray, FloatArray
from polars_probest.schema.numeric_domain import Number, NumericDomain

# A cell without a training row is scored as if it had this many.
_EMPTY_CELL_ROW_COUNT = 0.5
# A level with fewer rows is pooled with the other rare levels.
_MIN_LEVEL_ROW_COUNT = 1.5
# More ordered cells are merged into runs, unless there are many rows.
_MIN_ORDERED_STATE_COUNT = 40


@dataclass(frozen=True, eq=False)
class Selection:
    """The cells of a variable that satisfy a condition."""

    # The variable's axis, with its bins split at the bounds of the condition.
    axis: Axis
    # For each selected cell of `axis`: its code, its code on the unsplit axis, its state, and
    # P(cell | state).
    codes: CodeArray
    source_codes: CodeArray
    states: CodeArray
    probabilities: FloatArray
    # P(condition | state).
    likelihoods: FloatArray


@dataclass(frozen=True, eq=False)
class Marginal:
    # The occupied cells, and the state of each.
    counts: CountTable
    cell_states: CodeArray
    # The effective number of training rows.
    row_count: float
    # The same rows in narrower bins. Filled and sampled values follow them, to keep the shape of
    # the data within each bin.
    fine_counts: CountTable | None = None

    @classmethod
    def from_counts(cls, counts: CountTable, row_count: float, max_state_count: int) -> Self:
        """Group the cells of `counts` into at most `max_state_count` states."""
        [axis], cells = counts.axes, _select_finite_cells(counts)
        sizes = cells.drop_nulls()[COUNT].to_numpy() / counts.total_weight * row_count
        if axis.fit_categories(cells[axis.key]).ordered_code_count:
            groups = np.arange(len(sizes))
            max_count = int(min(max_state_count - 1, max(_MIN_ORDERED_STATE_COUNT, row_count**0.5)))
            if len(sizes) > max_count:
                groups = (np.cumsum(sizes) - sizes / 2) / sizes.sum() * max_count // 1
                groups = groups.clip(max=max_count - 1)
        else:
            groups = np.argsort(np.argsort(-sizes, kind="stable")).clip(max=max_state_count - 2)
            groups[sizes < _MIN_LEVEL_ROW_COUNT] = max_state_count - 2
        groups = np.append(groups, [max_state_count] * cells[axis.key].null_count())
        states = np.unique(groups, return_inverse=True)[1]
        return cls(replace(counts, frame=cells), states, row_count)

    @cached_property
    def axis(self) -> Axis:
        [axis] = self.counts.axes
        return axis.fit_categories(self.counts.frame[axis.key])

    @cached_property
    def fine_marginal(self) -> Marginal:
        """The same states over the bins of `fine_counts`, whose edges include those of `axis`."""
        if self.fine_counts is None:
            return self
        [axis], cells = self.fine_counts.axes, _select_finite_cells(self.fine_counts)
        source_codes = self._find_source_codes(cast(BinnedAxis, axis).edges)
        states = self.states[source_codes[axis.encode_cells(cells[axis.key])]]
        return Marginal(replace(self.fine_counts, frame=cells), states, self.row_count)

    @cached_property
    def probabilities(self) -> FloatArray:
        """P(code)."""
        counts = self.counts.frame[COUNT].to_numpy()
        return np.bincount(self._cell_codes, counts / counts.sum(), self.axis.code_count)

    @cached_property
    def states(self) -> CodeArray:
        """The state of each code. An empty bin has that of a neighbor; other empty cells, none."""
        states = np.full(self.axis.code_count, HIDDEN, np.int16)
        states[self._cell_codes] = self.cell_states
        occupied = np.flatnonzero(self.probabilities[: self.axis.missing_code])
        if isinstance(self.axis, BinnedAxis) and len(occupied):
            indices = occupied.searchsorted(np.arange(self.axis.missing_code))
            states[: self.axis.missing_code] = states[occupied.take(indices, mode="clip")]
        return states

    @cached_property
    def state_probabilities(self) -> FloatArray:
        return np.bincount(self.cell_states, self.probabilities[self._cell_codes])

    @cached_property
    def log_emissions(self) -> FloatArray:
        """log P(code | state), which is finite for empty cells too."""
        empty_probability = _EMPTY_CELL_ROW_COUNT / max(self.row_count, 1)
        probabilities = np.where(self.probabilities > 0, self.probabilities, empty_probability)
        emissions = probabilities / np.append(self.state_probabilities, 1)[self.states]
        return np.asarray(np.log(emissions.clip(max=np.where(self.probabilities > 0, 1, 0.5))))

    @cached_property
    def log_widths(self) -> FloatArray:
        """The log width of each code: for underflow and overflow, that of all bins together."""
        log_widths = np.zeros(self.axis.code_count)
        if isinstance(axis := self.axis, BinnedAxis):
            widths = [self._range_width, *_compute_widths(axis.domain, axis.edges)]
            log_widths[: axis.missing_code] = np.log([*widths, self._range_width])
        return log_widths

    def convert_to_numbers(self, values: pl.Series) -> FloatArray:
        """Return `values` of a binned variable in the unit of its edges, with NaN for null."""
        numbers: FloatArray = values.to_physical().cast(pl.Float64).to_numpy()
        return numbers * self.get_tick_ratio(values.dtype)

    def get_tick_ratio(self, dtype: pl.DataType) -> float:
        """Return the size of one physical unit of `dtype`, in the unit of the edges."""
        return float(NumericDomain(dtype).tick_size / cast(BinnedAxis, self.axis).domain.tick_size)

    def compute_tail_decay(self, codes: CodeArray, values: pl.Series) -> FloatArray | float:
        """Return the log of `(1 + d) ** -2`, for `values` that are d ranges outside the edges."""
        if not isinstance(axis := self.axis, BinnedAxis):
            return 0.0
        indices = np.flatnonzero((codes == 0) | (codes == axis.bin_count + 1))
        if not len(indices):
            return 0.0
        numbers = self.convert_to_numbers(values[indices])
        with np.errstate(over="ignore"):
            distances = abs(numbers - numbers.clip(float(axis.edges[0]), float(axis.edges[-1])))
            distances *= axis.domain.density_unit
            distances /= self._range_width
        decay = np.zeros(len(codes))
        decay[indices] = -2 * np.log1p(distances.clip(max=sys.float_info.max))
        return decay

    @cached_property
    def all_cells(self) -> Selection:
        return self._create_selection(self.axis, self._cell_codes, self._cell_codes, 1.0)

    def select_cells(self, condition: object) -> Selection:
        """Return the cells that match a value, a list of values or a `(low, high)` range."""
        if isinstance(self.axis, BinnedAxis) or not isinstance(condition, str | int | None):
            return self._match_cells(condition)
        if (key := (type(condition), condition)) not in self._level_selections:
            self._level_selections[key] = self._match_cells(condition)
        return self._level_selections[key]

    @cached_property
    def _level_selections(self) -> dict[object, Selection]:
        """The results of `select_cells` for single levels."""
        return {}

    def _match_cells(self, condition: object) -> Selection:
        is_list = isinstance(condition, Collection) and not isinstance(condition, str | bytes)
        values = [*condition] if is_list else [condition]  # type: ignore[misc]
        try:
            if self.axis.ordered_code_count:
                is_range = isinstance(condition, tuple)
                axis, source_codes, fractions = self._match_intervals(values, is_range)
            else:
                axis, source_codes = self.axis, np.arange(self.axis.code_count)
                levels = axis.decode_codes(source_codes[:-1]).to_list()
                fractions = np.array([*(level in values for level in levels), False], float)
        except ProbError as error:
            raise ProbError(f"invalid `where` for {self.axis.name!r}: {error}") from None
        codes = np.flatnonzero(fractions * (self.probabilities[source_codes] > 0))
        if not len(codes):
            summary = self.axis.format_summary(self.counts.frame[self.axis.key])
            raise ProbError(
                f"`where` is impossible: no training row has {self.axis.name!r} in or near "
                f"{repr(condition)[:80]} ({summary}); `joint({self.axis.name!r})` lists its values"
            )
        return self._create_selection(axis, codes, source_codes[codes], fractions[codes])

    def _create_selection(
        self, axis: Axis, codes: CodeArray, source_codes: CodeArray, fractions: FloatArray | float
    ) -> Selection:
        states = self.states[source_codes]
        probabilities = np.exp(self.log_emissions[source_codes]) * fractions
        likelihoods = np.bincount(states, probabilities, len(self.state_probabilities))
        return Selection(axis, codes, source_codes, states, probabilities, likelihoods)

    def _match_intervals(
        self, values: Sequence[object], is_range: bool
    ) -> tuple[Axis, CodeArray, FloatArray]:
        """Return the split axis, and each of its codes' source code and matching part of that."""
        axis = self.axis
        domain = axis.domain if isinstance(axis, BinnedAxis) else NumericDomain(axis.variable.dtype)
        intervals = _parse_intervals(domain, values, is_range)
        if isinstance(axis, BinnedAxis):
            bounds = [b for pair in intervals for b in pair if axis.edges[0] < b < axis.edges[-1]]
            edges = tuple(sorted({*axis.edges, *bounds}))
            minima = [math.nan, *edges[:-1], math.nan]
            source_codes = self._find_source_codes(edges)
            widths = np.array([0, *_compute_widths(domain, edges), 0, 1, 0])
            fractions = widths / np.exp(self.log_widths[source_codes])
            axis = BinnedAxis(axis.variable, edges, domain)
        else:
            minima = axis.decode_codes(np.arange(axis.missing_code)).to_physical().to_list()
            source_codes, fractions = np.arange(axis.code_count), np.ones(axis.code_count)
        is_match = [any(low <= minimum < high for low, high in intervals) for minimum in minima]
        is_match += [not is_range and any(map(_is_missing, values)), False]
        return axis, source_codes, fractions * is_match

    def _find_source_codes(self, edges: Sequence[Number]) -> CodeArray:
        """Map each code of an axis with `edges`, which split the bins of `axis`, to its code."""
        source_edges = set(cast(BinnedAxis, self.axis).edges)
        return np.cumsum([0, *(edge in source_edges for edge in edges), 1, 1])

    @cached_property
    def _cell_codes(self) -> CodeArray:
        return self.axis.encode_cells(self.counts.frame[self.axis.key])

    @cached_property
    def _range_width(self) -> float:
        assert isinstance(self.axis, BinnedAxis)
        edges = self.axis.edges[0], self.axis.edges[-1]
        return _compute_widths(self.axis.domain, edges)[0] or 1.0


def _select_finite_cells(counts: CountTable) -> pl.DataFrame:
    """Return the occupied cells of `counts`, without the infinite values beyond its edges."""
    [axis], cells = counts.axes, counts.get_occupied_cells()
    return cells.filter(~axis.is_outside_edges()) if isinstance(axis, BinnedAxis) else cells


def _compute_widths(domain: NumericDomain, edges: Sequence[Number]) -> list[float]:
    """Return the width of each bin. A bin of one value is a point mass, whose width is 1."""
    return [
        1.0
        if right == domain.get_adjacent_value(left)
        else min((right - left) * domain.density_unit, sys.float_info.max)
        for left, right in pairwise(edges)
    ]


def _parse_intervals(
    domain: NumericDomain, values: Sequence[object], is_range: bool
) -> list[tuple[Number, Number]]:
    """Return the range `values`, or each of the `values`, as a half-open interval of `domain`."""
    if not is_range:
        exact_values = [domain.parse_value(value) for value in values if not _is_missing(value)]
        numbers = [domain.round_to_dtype(x) for x in exact_values if domain.is_float or x % 1 == 0]
        return [(number, domain.get_adjacent_value(number)) for number in numbers]
    if len(values) != 2:
        raise ProbError(
            f"a range is (low, high); got {(*values,)!r}. Pass several values as a list"
        )
    low, high = (
        default if bound is None else domain.round_to_dtype(domain.parse_value(bound))
        for bound, default in zip(values, (-math.inf, math.inf), strict=True)
    )
    if not low < high:
        raise ProbError(f"a range needs low below high, which it excludes; got {(*values,)!r}")
    return [(low, high)]


def _is_missing(value: object) -> bool:
    return value is None or value != value
