"""The count table that every answer is computed from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.weights import COUNT, ROWS, Weights, compute_sample_size
from polars_probest.schema.axis import Axis, BinnedAxis, filter_binned_axes
from polars_probest.schema.levels import concat_with_common_dtypes, convert_to_python_values
from polars_probest.schema.variables import Variable, get_dtype_category
from polars_probest.validation import format_values


@dataclass(frozen=True, eq=False)
class CountTable:
    axes: tuple[Axis, ...]
    # One row per observed cell: the key of each axis, then `COUNT` and any other measures.
    frame: pl.DataFrame
    weights: Weights | None

    @property
    def total_weight(self) -> float:
        return self.frame[COUNT].sum()  # type: ignore[return-value]

    @property
    def sample_size(self) -> float | None:
        sums = {name: float(self.frame[name].sum()) for name in get_measure_names(self.frame)}
        return compute_sample_size(self.weights, sums)

    def get_axis(self, name: str) -> Axis:
        for axis in self.axes:
            if axis.name == name:
                return axis
        names = format_values(axis.name for axis in self.axes)
        raise ProbError(f"{name!r} was not counted; the variables are {names}")

    def get_bindable_variable(self, name: str) -> Variable:
        """Return the variable `name`. If it is text without any value, it accepts every dtype."""
        variable = self.get_axis(name).variable
        if variable.dtype == pl.String and self.frame[variable.key].is_null().all():
            return replace(variable, dtype=pl.Null())
        return variable

    def marginalize_to(self, axes: Sequence[Axis]) -> CountTable:
        """Return the counts on `axes`, summed over the other axes."""
        if len(axes) == len(self.axes):
            return replace(self, axes=tuple(axes))
        return CountTable(tuple(axes), sum_cells(self.frame, axes), self.weights)

    def get_occupied_cells(self) -> pl.DataFrame:
        """Return the cells with a positive count, sorted by their keys."""
        return self._occupied_cells

    @cached_property
    def _occupied_cells(self) -> pl.DataFrame:
        is_occupied = self.frame[COUNT].to_numpy() > 0
        cells = self.frame if is_occupied.all() else self.frame.filter(is_occupied)
        return cells.sort([axis.key for axis in self.axes], nulls_last=True) if self.axes else cells

    def drop_missing(self, axes: Sequence[Axis]) -> CountTable:
        return replace(
            self, frame=self.frame.drop_nulls([axis.key for axis in axes]) if axes else self.frame
        )

    def __add__(self, other: CountTable) -> CountTable:
        _check_addable(self, other)
        first_frame, second_frame = self.frame, other.frame
        weights = self.weights or other.weights
        if weights:
            first_frame, second_frame = (
                c.cast({COUNT: pl.Float64}) for c in (first_frame, second_frame)
            )
        if (ROWS in first_frame) != (ROWS in second_frame):
            # A weighted table from a saved file may lack the row count.
            first_frame, second_frame = (
                c.drop(ROWS, strict=False) for c in (first_frame, second_frame)
            )
        cells = concat_with_common_dtypes(first_frame, second_frame)
        axes = tuple(
            axis
            if isinstance(axis, BinnedAxis)
            else axis.bind_variable(replace(axis.variable, dtype=cells[axis.key].dtype))
            for axis in self.axes
        )
        return CountTable(axes, sum_cells(cells, axes), weights)


def get_measure_names[Frame: (pl.DataFrame, pl.LazyFrame)](cells: Frame) -> list[str]:
    """Return the names of the columns that are not keys."""
    return [name for name in cells.collect_schema() if not name.startswith("v:")]


def sum_cells[Frame: (pl.DataFrame, pl.LazyFrame)](cells: Frame, axes: Sequence[Axis]) -> Frame:
    """Sum the measures of the cells that have equal keys on `axes`."""
    sums = [pl.col(name).sum() for name in get_measure_names(cells)]
    return cells.group_by(axis.key for axis in axes).agg(sums) if axes else cells.select(sums)


def _check_addable(first: CountTable, second: CountTable) -> None:
    names = [sorted(axis.name for axis in counts.axes) for counts in (first, second)]
    if names[0] != names[1]:
        raise ProbError(
            f"cannot add counts of {format_values(names[0])} to counts of {format_values(names[1])}"
        )
    kinds = [(counts.weights and counts.weights.kind) or "frequency" for counts in (first, second)]
    if kinds[0] != kinds[1]:
        raise ProbError(
            f"cannot add {kinds[0]} and {kinds[1]} weights; give both one `weight_kind`"
        )
    for axis in first.axes:
        if not axis.variable.has_same_expression(other := second.get_axis(axis.name).variable):
            raise ProbError(
                f"cannot add counts that differ on {axis.name!r}: it is "
                f"{axis.variable.source_expression} in "
                f"one and {other.source_expression} in the other. Use one expression for both"
            )
        axis.variable.validate_portability()
        if difference := _describe_difference(first, second, axis.name):
            raise ProbError(
                f"cannot add counts that differ on {axis.name!r}: {difference}. Count both with "
                "the same dtypes and edges, as with `bins=first.edges`, or use `update`"
            )


def _describe_difference(
    first_table: CountTable, second_table: CountTable, name: str
) -> str | None:
    first, second = first_table.get_axis(name), second_table.get_axis(name)
    dtypes = [table.get_bindable_variable(name).dtype for table in (first_table, second_table)]
    if pl.Null not in dtypes and get_dtype_category(dtypes[0]) != get_dtype_category(dtypes[1]):
        return f"it is {dtypes[0]} in one and {dtypes[1]} in the other"
    if not (isinstance(first, BinnedAxis) and isinstance(second, BinnedAxis)):
        return "it is binned in only one" if filter_binned_axes([first, second]) else None
    if (first.edges, first.variable.dtype) == (second.edges, second.variable.dtype):
        return None
    exact_edges = (
        [a.domain.convert_to_exact(edge) * a.domain.tick_size for edge in a.edges]
        for a in (first, second)
    )
    for index, (first_edge, second_edge) in enumerate(zip_longest(*exact_edges)):
        if first_edge != second_edge:
            first_values, second_values = (
                convert_to_python_values(axis.edge_values[index:]) for axis in (first, second)
            )
            return (
                f"of {len(first.edges)} and {len(second.edges)} edges, from index {index} on they "
                f"are [{format_values(first_values, 5)}] and [{format_values(second_values, 5)}]"
            )
    return None


def are_counts_equal(first: CountTable, second: CountTable) -> bool:
    def get_layout(counts: CountTable) -> object:
        axes = [(axis.identity, axis.variable.dtype) for axis in counts.axes]
        return axes, counts.weights and counts.weights.kind

    if get_layout(first) != get_layout(second):
        return False
    first_frame, second_frame = first.get_occupied_cells(), second.get_occupied_cells()
    keys = [axis.key for axis in first.axes]
    if not first_frame[keys].equals(second_frame[keys]):
        return False
    first_counts, second_counts = first_frame[COUNT].to_numpy(), second_frame[COUNT].to_numpy()
    # The last digits of a sum of floats depend on the order in which they were added.
    is_exact = (first_counts % 1 == 0) & (second_counts % 1 == 0) & (first_counts < 2**53)
    return bool(np.isclose(first_counts, second_counts, np.where(is_exact, 0, 1e-9), 0).all())
