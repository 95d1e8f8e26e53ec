"""Add to a LazyFrame a Float64 column that is fitted on all of its rows, at each `collect`."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import polars as pl

from polars_probest.execution.deferred import SharedState, add_barrier_column

type _Lookup = Callable[[pl.DataFrame], pl.Series]


class FittedColumn(Protocol):
    @property
    def name(self) -> str: ...

    def add_in_memory(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Fit the column on `frame`, and add it."""

    def is_repeatable(self, frame: pl.LazyFrame) -> bool:
        """Return whether one pass over `frame` may fit the column, and another add it."""

    def fit_stream(self, frame: pl.LazyFrame) -> _Lookup:
        """Read `frame`, and return a function from a batch of input columns to the column."""

    def add_input_columns(self, frame: pl.LazyFrame, prefix: str) -> pl.LazyFrame:
        """Add the lookup's input columns to `frame`, with `prefix` before their names."""


# By the `id` of a result: the input of its chain of consecutive calls, and their columns.
_chains: dict[int, tuple[pl.LazyFrame, tuple[FittedColumn, ...]]] = {}


def add_fitted_column(frame: pl.LazyFrame, column: FittedColumn) -> pl.LazyFrame:
    """Return `frame` plus `column`.

    Consecutive calls are fitted in turn behind one barrier, so that each adds one pass. Nesting
    their plans would double the passes with every call.
    """
    source, columns = _chains.get(id(frame), (frame, ()))
    # Earlier columns are functions of the rows, so constants can stand in for them here.
    if not column.is_repeatable(source.with_columns(pl.lit(0.0).alias(c.name) for c in columns)):
        schema = pl.Schema({**frame.collect_schema(), column.name: pl.Float64()})
        return frame.map_batches(column.add_in_memory, schema=schema)
    columns, state = (*columns, column), SharedState()

    def fit_columns() -> None:
        lookups: list[_Lookup] = []
        for index, each in enumerate(columns):
            lookups.append(each.fit_stream(_add_columns(source, columns[:index], lambda: lookups)))
        state.value = lookups

    barrier = _create_unused_name([*source.collect_schema(), *(each.name for each in columns)])
    result = _add_columns(
        add_barrier_column(source, barrier, fit_columns), columns, lambda: state.value, barrier
    ).drop(barrier)
    _chains[id(result)] = source, columns
    weakref.finalize(result, _chains.pop, id(result))
    return result


def _add_columns(
    frame: pl.LazyFrame,
    columns: Sequence[FittedColumn],
    get_lookups: Callable[[], list[_Lookup]],
    *dependencies: str,
) -> pl.LazyFrame:
    """Add `columns`. Each also reads the columns `dependencies`, so the optimizer keeps those."""

    def look_up_values(index: int, prefix: str, inputs: pl.Series) -> pl.Series:
        fields = [each.alias(each.name.removeprefix(prefix)) for each in inputs.struct.unnest()]
        return get_lookups()[index](pl.DataFrame(fields))

    for index, column in enumerate(columns):
        prefix = _create_unused_name([*frame.collect_schema(), column.name])
        inputs = pl.selectors.starts_with(prefix)
        values = pl.struct(inputs, *dependencies).map_batches(
            partial(look_up_values, index, prefix), pl.Float64, is_elementwise=True
        )
        frame = column.add_input_columns(frame, prefix)
        frame = frame.with_columns(values.alias(column.name)).drop(inputs)
    return frame


def _create_unused_name(names: Sequence[str]) -> str:
    """Return a name that none of `names` starts with."""
    return "_" * (1 + max(map(len, names)))
