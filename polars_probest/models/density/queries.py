"""Probability tables and samples of a density model, under a `where` condition."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_probest.estimators.base import build_key_columns, validate_output_names
from polars_probest.exceptions import ProbError
from polars_probest.models.density.marginal import Marginal, Selection
from polars_probest.models.density.mixture import Mixture, draw_indices
from polars_probest.progress import track_progress
from polars_probest.schema.axis import FloatArray
from polars_probest.validation import format_values

# The index and the selected cells of each variable of a table.
type _Keys = Sequence[tuple[int, Selection]]

MAX_TABLE_ROW_COUNT = 10**6
_MAX_CACHED_CELL_COUNT, _MAX_CACHED_QUERY_COUNT = 2**18, 32


class _CachedTable(NamedTuple):
    labels: pl.DataFrame
    # With a row per label, and a column per combination of the other conditions' states.
    probabilities: FloatArray


@dataclass(frozen=True, eq=False)
class TableQueries:
    """Computes probability tables. Variables are identified by their index in `marginals`.

    Passing messages takes a few NumPy calls per edge of every tree. So when a query recurs with
    conditions on the same variables, it is computed once for all their states, and cached.
    """

    marginals: Sequence[Marginal]
    mixture: Mixture
    # None for a query that has occurred once.
    _cache: dict[object, _CachedTable | None] = field(default_factory=dict)

    def compute_table(
        self, given: Sequence[int], outcomes: Sequence[int], conditions: Mapping[int, Selection]
    ) -> pl.DataFrame:
        """Return P(`outcomes` | `given`, `conditions`)."""
        keys = [(i, conditions.get(i) or self.marginals[i].all_cells) for i in (*given, *outcomes)]
        likelihoods = {
            index: selection.likelihoods
            for index, selection in conditions.items()
            if index not in given and index not in outcomes
        }
        if table := self._get_cached_table(keys, [*likelihoods]):
            labels, probabilities = table
            for likelihood in reversed(likelihoods.values()):
                probabilities = probabilities.reshape(-1, len(likelihood)) @ likelihood
        else:
            labels = self._build_labels(keys)
            probabilities = self._compute_probabilities(keys, likelihoods)
        group_count = math.prod(len(selection.codes) for _, selection in keys[: len(given)])
        probabilities = probabilities.reshape(group_count, -1)
        probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
        return labels.hstack([pl.Series("prob", probabilities.ravel())])

    def _get_cached_table(self, keys: _Keys, conditioned: Sequence[int]) -> _CachedTable | None:
        signature = (*keys, *conditioned)
        if table := self._cache.get(signature):
            return table
        sizes = [len(selection.codes) for _, selection in keys]
        sizes += [self.mixture.state_counts[index] for index in conditioned]
        if signature in self._cache and math.prod(sizes) <= _MAX_CACHED_CELL_COUNT:
            labels = self._build_labels(keys)
            table = _CachedTable(labels, self._compute_probabilities(keys, {}, conditioned))
        if len(self._cache) >= _MAX_CACHED_QUERY_COUNT:
            self._cache.clear()
        self._cache[signature] = table
        return table

    def _build_labels(self, keys: _Keys) -> pl.DataFrame:
        """Return the key columns of a table, or raise if it would be invalid or too large."""
        axes = [self.marginals[index].axis for index, _ in keys]
        validate_output_names(axes, ["prob"])
        row_count = math.prod(len(selection.codes) for _, selection in keys)
        if row_count > MAX_TABLE_ROW_COUNT:
            raise ProbError(
                f"a table of {format_values(axis.name for axis in axes)} would have "
                f"{row_count:,} rows, and the limit is {MAX_TABLE_ROW_COUNT:,}; "
                "name fewer variables, or restrict them with `where`"
            )
        codes = np.meshgrid(*(selection.source_codes for _, selection in keys), indexing="ij")
        cells = pl.DataFrame(
            axis.decode_codes(column.ravel()) for axis, column in zip(axes, codes, strict=True)
        )
        return cells.select_seq(build_key_columns(axes))

    def _compute_probabilities(
        self, keys: _Keys, likelihoods: Mapping[int, FloatArray], conditioned: Sequence[int] = ()
    ) -> FloatArray:
        """Return P(cells of `keys`, states of `conditioned`, `likelihoods`), times a constant."""
        states = {index: selection.states for index, selection in keys}
        states |= {index: np.arange(self.mixture.state_counts[index]) for index in conditioned}
        emissions = reduce(np.multiply.outer, [selection.probabilities for _, selection in keys])
        table = self.mixture.compute_table(states, likelihoods)
        return np.asarray(table.reshape(emissions.size, -1) * emissions.reshape(-1, 1))


def draw_rows(
    mixture: Mixture,
    selections: Sequence[Selection],
    row_count: int,
    seed: int | None,
) -> pl.DataFrame:
    rng, columns = np.random.default_rng(seed), []
    states = mixture.draw_states(
        [selection.likelihoods for selection in selections], row_count, rng
    )
    with track_progress("sampling", "columns", len(selections)) as advance:
        for selection, row in zip(selections, states, strict=True):
            axis = selection.axis
            indices = draw_indices(selection.probabilities, selection.states, row, rng)
            cells = axis.decode_codes(selection.codes[indices])
            columns.append(axis.get_cell_values(cells, rng.random(row_count)).alias(axis.name))
            advance(1)
    return pl.DataFrame(columns)
