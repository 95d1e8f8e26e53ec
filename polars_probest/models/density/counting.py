"""Count all rows into the tables of trees whose structure was chosen on a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from polars_probest.execution.aggregators.base import Aggregator, BatchOptions
from polars_probest.execution.row_encoder import RowEncoder
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import (
    WEIGHT,
)
from polars_probest.models.density import learning
from polars_probest.models.density.kernel import try_load_kernel
from polars_probest.models.density.marginal import Marginal
from polars_probest.models.density.mixture import Mixture
from polars_probest.models.density.tables import WeightedStates
from polars_probest.schema.axis import CodeArray, FloatArray

# With more rows, each is counted in only one mixture of the ensemble.
_MAX_SHARED_ROW_COUNT = 10**6
# A smaller weight of a row in a tree is rounded at random.
_MIN_WEIGHT = 0.1


def encode_states(scan: Scan, marginals: Sequence[Marginal], rows: pl.DataFrame) -> CodeArray:
    encoder = RowEncoder([m.axis for m in marginals], rows.height, scan.backend, scan.config)
    codes = zip(marginals, encoder.encode_rows(rows), strict=True)
    return np.array([marginal.states.take(column) for marginal, column in codes])


# The flat table counts of each tree of each mixture.
type _TreeCounts = list[list[FloatArray]]


@dataclass(eq=False)
class TreeAggregator(Aggregator[_TreeCounts, list[Mixture]]):
    """One round of expectation maximization on all rows, with the structure fixed."""

    scan: Scan
    marginals: Sequence[Marginal]
    ensemble: Sequence[Mixture]

    label = "counting"
    batch_options = BatchOptions(max_row_count=2**17)

    def __post_init__(self) -> None:
        self._layouts = [[tree.layout for tree in mixture.trees] for mixture in self.ensemble]
        self._weight_scale = self.marginals[0].row_count / self.marginals[0].counts.total_weight

    def update_state(
        self, state: _TreeCounts | None, batch: pl.DataFrame, row_offset: int
    ) -> _TreeCounts:
        # Multiples of the golden ratio are uniform modulo 1, and do not depend on the batching.
        uniforms = np.arange(row_offset + 1, row_offset + 1 + batch.height) * 0.6180339887498949 % 1
        batch = self.scan.filter_valid_rows(batch.hstack([pl.Series("uniform", uniforms)]))
        states = encode_states(self.scan, self.marginals, batch)
        weights = batch[WEIGHT].to_numpy() if self.scan.weights else np.ones(batch.height)
        weights = weights * self._weight_scale
        is_shared = self.scan.weights or self.marginals[0].row_count <= _MAX_SHARED_ROW_COUNT
        part_count = 1 if is_shared else len(self.ensemble)
        parts, uniforms = divmod(batch["uniform"].to_numpy() * part_count, 1)

        table_count = sum(mixture.table_count for mixture in self.ensemble) // part_count
        uses_kernel = try_load_kernel(
            batch.height, table_count, self.scan.backend, self.scan.config
        )
        counts: _TreeCounts = []
        for index, mixture in enumerate(self.ensemble):
            indices = np.flatnonzero(parts == index % part_count)
            rows = WeightedStates(states.take(indices, 1), weights[indices])
            posteriors, _ = mixture.compute_posteriors(rows.states, uses_kernel)
            select_rows = partial(
                learning.select_tree_rows, rows, uniforms=uniforms[indices], min_weight=_MIN_WEIGHT
            )
            trees = zip(self._layouts[index], posteriors, strict=True)
            counts.append(
                [
                    layout.count_cells(select_rows(posterior), uses_kernel)
                    for layout, posterior in trees
                ]
            )
        return counts if state is None else self.merge_states([state, counts])

    def merge_states(self, states: Sequence[_TreeCounts]) -> _TreeCounts:
        return [
            [np.sum(tree, 0) for tree in zip(*m, strict=True)] for m in zip(*states, strict=True)
        ]

    def finalize_state(self, state: _TreeCounts) -> list[Mixture]:
        priors = np.concat([marginal.state_probabilities for marginal in self.marginals])
        members = zip(self._layouts, state, strict=True)
        return [learning.estimate_mixture(layouts, counts, priors) for layouts, counts in members]
