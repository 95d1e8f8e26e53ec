"""Write a model's scores in SQL: its intercept plus one `CASE` expression per table."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import numpy as np
import polars as pl

from polars_probest.models.export import sql_case, sql_values
from polars_probest.models.export.scores import (
    ScoreTable,
    build_score_tables,
    select_scored_classes,
)
from polars_probest.models.export.sql_dialects import Dialect
from polars_probest.models.export.sql_layout import QueryBuilder
from polars_probest.models.factors.merged_axis import MergedAxis
from polars_probest.models.factors.model import Model
from polars_probest.schema.axis import BinnedAxis, CategoricalAxis
from polars_probest.schema.variables import get_dtype_category

_MAX_NUMBER_COUNT = 2_000_000
# Engines limit the depth of an expression, so longer sums are nested.
_MAX_SUM_LENGTH = 64


class ScoreWriter:
    """Adds the steps that compute each class's score to a `QueryBuilder`."""

    def __init__(self, model: Model, dialect: Dialect, builder: QueryBuilder) -> None:
        self._model, self._dialect, self._builder = model, dialect, builder
        reads = {}
        for feature in model.used_features:
            column = f"{builder.source_alias}.{sql_values.quote_identifier(dialect, feature.name)}"
            reads[feature.name] = sql_values.format_column_read(dialect, column, feature.dtype)
        self._inputs = dict(zip(reads, builder.add_step("inputs", reads.items()), strict=True))
        self._index_columns: dict[str, str] = {}

    def add_scores(self) -> list[str]:
        """Add the steps, and return the score column of each class."""
        model = self._model
        tables = build_score_tables(model, _MAX_NUMBER_COUNT)
        # Ratios of counts can tie exactly, so their rounding error must be below the tie tolerance.
        # Otherwise, it is enough that the errors of all tables add up to less than 1e-9.
        decimals = 9 + len(str(len(tables) // 3)) if model.kind == "weighted" else 15
        lookups = [self._format_table(table, decimals) for table in tables]
        sums = [self._format_sum("0", [])] if len(model.classes) == 2 else []
        for i, intercept in enumerate(select_scored_classes(model.intercept).tolist()):
            terms = [f"/* table {number} */ {sql[i]}" for number, sql in enumerate(lookups)]
            sums.append("/* intercept */ " + self._format_sum(repr(intercept), terms))
        return self._builder.add_step("scores", ((f"score_{i}", sql) for i, sql in enumerate(sums)))

    def _format_sum(self, constant: str, terms: Sequence[str]) -> str:
        """Format `constant` plus `terms` as a double; a DECIMAL sum loses digits in Spark."""
        while len(terms) > _MAX_SUM_LENGTH:
            chunks = batched(terms, _MAX_SUM_LENGTH, strict=False)
            terms = [f"({self._format_sum('0', chunk)})" for chunk in chunks]
        return "\n+ ".join([f"CAST({constant} AS {self._dialect.double_type})", *terms])

    def _format_table(self, table: ScoreTable, decimals: int) -> list[str]:
        """Format a lookup in `table` for each scored class, with scores rounded to `decimals`."""
        class_results = [
            [f"{score:z.{decimals}f}".rstrip("0").rstrip(".") for score in scores]
            for scores in table.scores.tolist()
        ]
        if table.transitions:
            state = f"ABS({self._add_backoff_steps(table)})"
            return [sql_case.format_index_lookup(state, results, 1) for results in class_results]
        # Inner lookups repeat for each outer cell, so they test an index that is computed once.
        outer_axis, *inner_axes = table.merged_axes
        for axis in reversed(inner_axes):
            index = self._add_index_column(axis)
            class_results = [
                [
                    sql_case.format_index_lookup(index, row)
                    for row in batched(results, axis.cell_count, strict=True)
                ]
                for results in class_results
            ]
        return [self._format_axis_lookup(outer_axis, results) for results in class_results]

    def _add_index_column(self, axis: MergedAxis) -> str:
        lookup = self._format_axis_lookup(axis, [str(index) for index in range(axis.cell_count)])
        if lookup not in self._index_columns:
            [name] = self._builder.add_step("indices", [(f"{axis.name}_bin", lookup)])
            self._index_columns[lookup] = name
        return self._index_columns[lookup]

    def _add_backoff_steps(self, table: ScoreTable) -> str:
        """Add a step per transition of the automaton, and return the final state's column."""
        [state] = self._builder.add_step("backoff_0", [("state_0", "1")])
        for i, matrix in enumerate(table.transitions, 1):
            # Most transitions keep the state or make it final, and so share a default.
            states = np.arange(1, len(matrix) + 1)[:, None]
            targets = np.where(matrix == states, state, matrix.astype(np.dtypes.StringDType()))
            targets[matrix == -states] = f"-{state}"
            results = [sql_case.format_index_lookup(state, row, 1) for row in targets.T.tolist()]
            lookup = self._format_axis_lookup(table.merged_axes[i - 1], results)
            next_state = sql_case.format_case([(f"{state} < 0", state)], lookup)
            [state] = self._builder.add_step(f"backoff_{i}", [(f"state_{i}", next_state)])
        return state

    def _format_axis_lookup(self, axis: MergedAxis, results: Sequence[str]) -> str:
        """Format the selection from `results`, by cell index on `axis`, for the feature's value."""
        value = self._inputs[axis.name]
        level_count = axis.levels.missing_code if axis.levels else 0
        if axis.bins:
            missing_result = results[level_count + axis.bins.missing_code]
            ranges = self._list_ranges(axis.bins, results[level_count:])
            branches, default = sql_case.build_range_branches(value, ranges)
        else:
            missing_result, default = results[level_count:]
            branches = []
        if axis.levels:
            entries = self._list_levels(axis.levels, results)
            if branches:
                level_lookup = sql_case.build_key_branches(value, entries, "NULL")
                lookups = (
                    sql_case.format_case(*level_lookup),
                    sql_case.format_case(branches, default),
                )
                branches, default = [], f"COALESCE({', '.join(lookups)})"
            else:
                branches, default = sql_case.build_key_branches(value, entries, default)
        return sql_case.format_case([(f"{value} IS NULL", missing_result), *branches], default)

    def _list_ranges(self, axis: BinnedAxis, results: Sequence[str]) -> sql_case.Branches:
        """Return (lower bound, result) for each bin that the engine's type can reach."""
        dtype = pl.Float64() if axis.variable.dtype.is_float() else axis.variable.dtype
        first_bin, edges = axis.bind_variable(replace(axis.variable, dtype=dtype)).physical_edges
        bounds = sql_values.format_literals(self._dialect, axis.name, edges, dtype)
        ranges = [("", results[first_bin])]
        for edge, bound, result in zip(edges, bounds, results[first_bin + 1 :], strict=False):
            if bound:
                ranges.append((bound, result))
            elif edge < 0:
                ranges = [("", result)]
        return ranges

    def _list_levels(self, axis: CategoricalAxis, results: Sequence[str]) -> sql_case.Branches:
        """Return (key, result) for each level that the engine's type can hold, in key order."""
        levels = axis.levels.to_frame("level").with_row_index()
        if get_dtype_category(axis.levels.dtype) == "text":
            levels = levels.cast({"level": pl.String})
        elif axis.levels.dtype.is_float():
            # A narrow float may have been widened exactly, or through its decimal representation.
            variants = levels, levels.cast({"level": pl.String})
            levels = pl.concat(frame.cast({"level": pl.Float64}) for frame in variants).unique()
        indices, values = levels.sort("level")
        keys = sql_values.format_literals(
            self._dialect, axis.name, values.to_physical(), values.dtype
        )
        return [(key, results[index]) for key, index in zip(keys, indices, strict=True) if key]
