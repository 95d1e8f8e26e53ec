"""An axis maps each value of a variable to a cell, and each cell to an integer code.

A cell is a key of a count table: a level or a bin index, or null for a missing value.
A code is an array index: the values come first, then `missing_code`, then `unseen_code`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from math import inf
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest import polars_compat
from polars_probest.schema.levels import (
    EMPTY_LEVELS,
    build_level_index_expression,
    cast_levels,
    convert_to_python_values,
    get_declared_levels,
)
from polars_probest.schema.numeric_domain import (
    Number,
    NumericDomain,
    convert_to_physical,
    has_integer_storage,
    is_binnable_dtype,
)
from polars_probest.schema.variables import Variable

type CodeArray = NDArray[Any]
type FloatArray = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Axis(ABC):
    """Base class. The default implementations use each value as its own cell."""

    variable: Variable

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def key(self) -> str:
        return self.variable.key

    @property
    def identity(self) -> tuple[object, ...]:
        """A value that is equal for two axes that map values to the same cells."""
        return (self.name,)

    @property
    @abstractmethod
    def missing_code(self) -> int: ...

    @property
    def unseen_code(self) -> int:
        return self.missing_code + 1

    @property
    def code_count(self) -> int:
        return self.missing_code + 2

    @property
    def ordered_code_count(self) -> int:
        """The number of leading codes that are in numeric or temporal order."""
        return self.missing_code if is_binnable_dtype(self.variable.dtype) else 0

    @property
    def declared_cells(self) -> pl.Series:
        """The cells that exist even if they contain no row."""
        return get_declared_levels(self.variable.dtype)

    @property
    def output_schema(self) -> dict[str, pl.DataType]:
        return {self.name: self.variable.dtype}

    @abstractmethod
    def build_code_expression(self, source: pl.Expr | None = None) -> pl.Expr:
        """Return the code of each value of `source`, which defaults to the column `key`."""

    @abstractmethod
    def encode_cells(self, cells: pl.Series) -> CodeArray: ...

    @abstractmethod
    def decode_codes(self, codes: CodeArray) -> pl.Series: ...

    def fit_categories(self, cells: pl.Series) -> Self:
        """Return an axis that has a code for each of `cells`."""
        return self

    def bind_variable(self, variable: Variable) -> Self:
        """Return an axis with the same cells that reads values of the dtype of `variable`."""
        return self if variable.dtype == self.variable.dtype else replace(self, variable=variable)

    def build_cell_expression(self, source: pl.Expr | None = None) -> pl.Expr:
        return self.variable.build_value_expression(source)

    def compute_cells(self, column: pl.Series) -> pl.Series:
        """Evaluate `build_cell_expression` on `column`, which must be named `key`."""
        expression = self.build_cell_expression()
        if expression.meta.is_column():
            return column
        return column.to_frame().select_seq(expression.alias(self.key)).to_series()

    def build_label_expressions(self) -> list[pl.Expr]:
        """Return expressions that convert the cell column `key` to `output_schema`."""
        return [pl.col(self.key).alias(self.name)]

    def format_cells(self, cells: pl.DataFrame) -> list[str]:
        values = convert_to_python_values(cells[self.key])
        return ["null" if value is None else str(value) for value in values]

    def get_cell_values(self, cells: pl.Series, fractions: Any = None) -> pl.Series:
        """Return the minimum of each of `cells`, or the value at `fractions` of its range."""
        return cells.cast(self.variable.dtype)

    def find_nearest_occupied_codes(self, is_occupied: NDArray[np.bool_]) -> CodeArray:
        """Map each bin beyond the range of `is_occupied` to that range, and keep other codes."""
        return np.arange(self.code_count)

    def format_summary(self, cells: pl.Series) -> str:
        return f"{self.variable.dtype.base_type()}, {cells.n_unique():,} values"


@dataclass(frozen=True, eq=False)
class CategoricalAxis(Axis):
    # Distinct values, in the dtype in which they were counted. Counting does not require them.
    levels: pl.Series = field(default_factory=lambda: EMPTY_LEVELS)

    @property
    def missing_code(self) -> int:
        return len(self.levels)

    @cached_property
    def representable_levels(self) -> tuple[pl.Series, CodeArray]:
        """The levels that the variable's dtype can represent, in that dtype, and their codes."""
        if self.levels.dtype == self._comparison_dtype:
            return self.levels, np.arange(self.missing_code, dtype=np.uint32)
        levels = cast_levels(self.levels, self._comparison_dtype)
        is_representable = levels.is_not_null() & levels.is_first_distinct()
        return levels.filter(is_representable), is_representable.arg_true().to_numpy()

    def fit_categories(self, cells: pl.Series) -> Self:
        is_integer = cells.dtype.is_integer() and has_integer_storage(cells.dtype)
        if is_integer and len(cells) < 4096 and not cells.has_nulls():
            # The overhead of the two Polars queries below would exceed the time of the work.
            return replace(self, levels=pl.Series(cells.name, np.unique(cells.to_numpy())))
        levels = cells.unique()
        levels = levels.drop_nulls() if levels.has_nulls() else levels
        levels = levels.drop_nans() if cells.dtype.is_float() else levels
        return replace(self, levels=levels.sort())

    def build_code_expression(self, source: pl.Expr | None = None) -> pl.Expr:
        cell, (levels, codes) = self.build_cell_expression(source), self.representable_levels
        index = build_level_index_expression(cell.cast(self._comparison_dtype), levels)
        index = (
            pl.when(cell.is_null()).then(len(levels) + 1).otherwise(index.fill_null(len(levels)))
        )
        all_codes = np.append(codes, [self.unseen_code, self.missing_code])
        return pl.lit(pl.Series(all_codes, dtype=pl.UInt32)).gather(index)

    def encode_cells(self, cells: pl.Series) -> CodeArray:
        levels = self._sorted_integer_levels
        if cells.dtype == self.levels.dtype and levels is not None and not cells.has_nulls():
            # The overhead of a Polars query would exceed the time of the search.
            values = convert_to_physical(cells).to_numpy()
            codes = np.searchsorted(levels[:-1], values).astype(np.uint32)
            return np.where(levels[codes] == values, codes, np.uint32(self.unseen_code))
        if cells.dtype == self.levels.dtype == pl.String and len(cells) + self.missing_code < 4096:
            # Building and running a query takes longer than this many dictionary lookups.
            level_codes = {level: code for code, level in enumerate([*self.levels.to_list(), None])}
            return np.array(
                [level_codes.get(cell, len(level_codes)) for cell in cells.to_list()], np.uint32
            )
        axis = self.bind_variable(replace(self.variable, dtype=cells.dtype))
        return cells.to_frame(self.key).select(axis.build_code_expression()).to_series().to_numpy()

    def decode_codes(self, codes: CodeArray) -> pl.Series:
        codes = codes.astype(np.uint32, copy=False)  # Polars would run a query for this cast.
        has_missing = len(codes) and codes.max() >= self.missing_code
        return (self._levels_with_null if has_missing else self.levels.alias(self.key))[codes]

    @cached_property
    def _sorted_integer_levels(self) -> CodeArray | None:
        """The physical values of `levels`, or None unless they are increasing integers."""
        dtype = self.levels.dtype
        if not (len(self.levels) and (has_integer_storage(dtype) or dtype == pl.Boolean)):
            return None
        values = convert_to_physical(self.levels).to_numpy()
        return values if (values[1:] > values[:-1]).all() else None

    @cached_property
    def _levels_with_null(self) -> pl.Series:
        return pl.concat([self.levels, self.levels.clear(1)], rechunk=True).alias(self.key)

    @property
    def _comparison_dtype(self) -> pl.DataType:
        """The variable's dtype, or the narrower of two float dtypes, in which 0.7 equals 0.7."""
        is_wider = NumericDomain(self.variable.dtype).is_wider_float(
            NumericDomain(self.levels.dtype)
        )
        return self.levels.dtype if is_wider else self.variable.dtype


@dataclass(frozen=True, eq=False)
class BinnedAxis(Axis):
    """An axis on which a value's cell is the number of `edges` less than or equal to it.

    Cell 0 is underflow, cells 1 to `bin_count` are the bins, and cell `bin_count + 1` is overflow.
    """

    edges: tuple[Number, ...]
    domain: NumericDomain

    @property
    def bin_count(self) -> int:
        return len(self.edges) - 1

    @property
    def identity(self) -> tuple[object, ...]:
        return self.name, self.edges

    @property
    def missing_code(self) -> int:
        return self.bin_count + 2

    @property
    def declared_cells(self) -> pl.Series:
        return pl.Series(np.arange(1, self.bin_count + 1, dtype=np.uint32))

    @property
    def output_schema(self) -> dict[str, pl.DataType]:
        return {f"{self.name}_{side}": self.domain.dtype for side in ("left", "right")}

    @cached_property
    def physical_edges(self) -> tuple[int, pl.Series]:
        """The count of edges up to the column dtype's minimum, and the other edges in its range."""
        source, target, edges = self.domain, NumericDomain(self.variable.dtype), list(self.edges)
        involves_float = source.is_float or target.is_float
        if source.tick_size != target.tick_size or (involves_float and source != target):
            ratio = source.tick_size / target.tick_size
            edges = [target.round_to_dtype(source.convert_to_exact(edge) * ratio) for edge in edges]
        if target.is_wider_float(source):
            # A value on an edge may have been widened through its decimal text or bit for bit.
            edges = [*map(min, edges, self.edges, strict=True)]
        elif target.is_float and target != source and target.dtype != pl.Float64:
            edges = [*accumulate((self._round_edge(i, target) for i in range(len(edges))), max)]
        minimum, maximum = target.limits
        in_range = [edge for edge in edges if minimum < edge <= maximum]
        offset = sum(edge <= minimum for edge in edges)
        return offset, pl.Series(in_range, dtype=target.physical_dtype)

    @cached_property
    def edge_values(self) -> pl.Series:
        """The edges in their dtype. An outer edge beyond `domain.python_limits` is null."""
        minimum, maximum = self.domain.python_limits
        edges: list[Number | None] = [*self.edges]
        if self.bin_count and self.edges[-2] <= maximum < self.edges[-1]:
            edges[-1] = None
        if self.bin_count and self.edges[0] < minimum < self.edges[1]:
            edges[0] = None
        return self.domain.create_series(edges)

    def _round_edge(self, index: int, target: NumericDomain) -> Number:
        """Round edge `index` to the narrow float dtype of `target`.

        A value equal to the edge stays equal to it. An edge that is the successor of a value, as
        the last edge is of the maximum, stays above that value.
        """

        def round_number(number: Number) -> tuple[Number, bool]:
            exact = self.domain.convert_to_exact(number) * self.domain.tick_size
            rounded = target.round_to_dtype(exact)
            is_identical = rounded == number * self.domain.tick_size
            return rounded, is_identical or target.convert_to_exact(rounded) == exact

        rounded, is_exact = round_number(self.edges[index])
        if is_exact:
            return rounded
        predecessor = self.domain.get_adjacent_value(self.edges[index], -inf)
        rounded_predecessor, is_predecessor_exact = round_number(predecessor)
        if is_predecessor_exact or index == self.bin_count or self.edges[index - 1] == predecessor:
            return max(rounded, target.get_adjacent_value(rounded_predecessor))
        return rounded

    def build_cell_expression(self, source: pl.Expr | None = None) -> pl.Expr:
        return self._build_bin_index(source, None)

    def build_code_expression(self, source: pl.Expr | None = None) -> pl.Expr:
        return self._build_bin_index(source, self.missing_code)

    def _build_bin_index(self, source: pl.Expr | None, missing_code: int | None) -> pl.Expr:
        value, dtype = pl.col(self.key) if source is None else source, self.variable.dtype
        if dtype == pl.Null:
            index = value.cast(pl.UInt32)
        else:
            offset, edges = self.physical_edges
            physical_value = value if edges.dtype == dtype else value.to_physical()
            index = polars_compat.build_bin_index_expression(physical_value, edges)
            index = index + offset if offset else index
        if dtype.is_float():
            return pl.when(value.is_not_nan()).then(index).otherwise(missing_code)
        return index if missing_code is None else index.fill_null(missing_code)

    def encode_cells(self, cells: pl.Series) -> CodeArray:
        return (cells.fill_null(self.missing_code) if cells.has_nulls() else cells).to_numpy()

    def decode_codes(self, codes: CodeArray) -> pl.Series:
        cells, is_missing = pl.Series(self.key, codes.astype(np.uint32)), codes == self.missing_code
        return cells.scatter(np.flatnonzero(is_missing), None) if is_missing.any() else cells

    def build_label_expressions(self) -> list[pl.Expr]:
        null = self.edge_values.clear(1)
        bounds = pl.concat([null, self.edge_values, null], rechunk=True)
        sides = zip((bounds[:-1], bounds[1:]), self.output_schema, strict=True)
        return [pl.lit(side).gather(pl.col(self.key)).alias(name) for side, name in sides]

    def format_cells(self, cells: pl.DataFrame) -> list[str]:
        left, right = map(convert_to_python_values, cells.select(self.build_label_expressions()))
        return [*map(_format_interval, left, right, strict=True)]

    def is_outside_edges(self) -> pl.Expr:
        return pl.col(self.key).eq_missing(0) | pl.col(self.key).eq_missing(self.bin_count + 1)

    def is_unbounded(self) -> pl.Expr:
        """Return whether each cell is underflow or overflow, or has an infinite edge."""
        return pl.col(self.key).is_not_null() & self.build_width_expression().is_null()

    def build_width_expression(self) -> pl.Expr:
        """Return the width of each cell, or null if the cell is unbounded or missing."""
        widths = ((right - left) * self.domain.density_unit for left, right in pairwise(self.edges))
        finite_widths = [None, *(width if width < inf else None for width in widths), None]
        return pl.lit(pl.Series(finite_widths, dtype=pl.Float64)).gather(pl.col(self.key))

    def get_cell_values(self, cells: pl.Series, fractions: Any = None) -> pl.Series:
        if self.variable.dtype == pl.Null:
            return super().get_cell_values(cells)
        domain = NumericDomain(self.variable.dtype)
        (offset, edges), (minimum, maximum) = self.physical_edges, domain.limits
        values = pl.Series([minimum] * (offset + 1) + edges.to_list(), dtype=edges.dtype)
        values = values.gather(cells)
        if fractions is not None:
            predecessors = [domain.get_adjacent_value(edge, -inf) for edge in edges]
            maxima = pl.Series([minimum] * offset + predecessors + [maximum], dtype=edges.dtype)
            values = _interpolate_values(values, maxima.gather(cells), pl.Series(fractions))
        is_decimal = domain.dtype.is_decimal()
        values = domain.create_series(values) if is_decimal else values.cast(domain.dtype)
        return values.alias(cells.name)

    def find_nearest_occupied_codes(self, is_occupied: NDArray[np.bool_]) -> CodeArray:
        codes = np.arange(self.code_count)
        if len(occupied := np.flatnonzero(is_occupied[: self.missing_code])):
            codes[: self.missing_code] = codes[: self.missing_code].clip(occupied[0], occupied[-1])
        return codes

    def format_summary(self, cells: pl.Series) -> str:
        bounds = convert_to_python_values(self.edge_values[[0, -1]])
        low, high = (f"{bound:.6g}" if isinstance(bound, float) else bound for bound in bounds)
        return f"{self.bin_count:,} bins from {low} to {high}"


def filter_binned_axes(axes: Iterable[Axis]) -> list[BinnedAxis]:
    return [axis for axis in axes if isinstance(axis, BinnedAxis)]


def _format_interval(left: object, right: object) -> str:
    if left is None:
        return "null" if right is None else f"< {right}"
    return f">= {left}" if right is None else f"[{left}, {right})"


def _interpolate_values(minima: pl.Series, maxima: pl.Series, fractions: pl.Series) -> pl.Series:
    if minima.dtype.is_float():
        values = minima.cast(pl.Float64) * (1 - fractions) + maxima.cast(pl.Float64) * fractions
    else:
        widths = maxima.cast(pl.Int128) - minima.cast(pl.Int128)
        offsets = (fractions * (widths.cast(pl.Float64) + 1)).cast(pl.Int128).clip(0, widths)
        values = minima.cast(pl.Int128) + offsets
    return values.cast(minima.dtype).clip(minima, maxima)
