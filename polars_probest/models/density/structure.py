"""Choose the edges of a tree: score pairs of variables, then find the best spanning forest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polars_probest.models.density.tables import (
    ROOT,
    CellIndices,
    TableLayout,
    WeightedStates,
    compute_offsets,
)
from polars_probest.schema.axis import FloatArray

# Each variable keeps this many partners, and more while their tables have this many cells in total.
_MIN_PARTNER_COUNT, _MAX_CANDIDATE_CELL_COUNT = 4, 2**17
# A matrix product computes this many cells in the time that `bincount` takes for one pair.
_PRODUCT_CELLS_PER_PAIR = 140


@dataclass(frozen=True, eq=False)
class PairSet:
    """Unordered pairs of variables, which are the candidate edges of a tree."""

    layout: TableLayout
    uses_kernel: bool = False

    @classmethod
    def from_state_counts(cls, state_counts: Sequence[int], uses_kernel: bool = False) -> PairSet:
        """Return all pairs."""
        first, second = np.triu_indices(len(state_counts), 1)
        return cls(TableLayout(first, second, np.array([*state_counts, 1])), uses_kernel)

    def select_strongest(self, rows: WeightedStates) -> PairSet:
        """Return each variable's strongest pairs in `rows`, or all pairs if they are few."""
        layout = self.layout
        if layout.sizes.sum() <= _MAX_CANDIDATE_CELL_COUNT:
            return self
        ranks = np.argsort(np.argsort(-self.compute_gains(rows), kind="stable"))
        pair_ranks = np.minimum(ranks, ranks.T)[layout.children, layout.parents]
        cell_counts = np.bincount(pair_ranks, layout.sizes).cumsum()
        partner_count = max(_MIN_PARTNER_COUNT, cell_counts.searchsorted(_MAX_CANDIDATE_CELL_COUNT))
        is_kept = pair_ranks < partner_count
        kept = replace(layout, children=layout.children[is_kept], parents=layout.parents[is_kept])
        return replace(self, layout=kept)

    def select_tree(self, rows: WeightedStates, tree_count: int) -> TableLayout:
        """Return the best forest for `rows`, as one of a mixture's `tree_count` trees."""
        gains = self.compute_gains(rows)
        # The penalty corrects for choosing among the edges of a variable. Chance edges matter less
        # among many trees, where they average out.
        parents = find_maximum_forest(gains - 2 * np.log(len(gains)) / tree_count**0.7)
        return TableLayout.from_parents(parents, [*self.layout.state_counts[:ROOT]])

    def compute_gains(self, rows: WeightedStates) -> FloatArray:
        """Return the leave-one-out log-likelihood that each pair's table gains over independence.

        The result is a symmetric matrix, with -inf for other pairs. Unlike mutual information, a
        gain does not grow with the number of sparse cells.
        """
        layout = self.layout
        gains = np.full((len(rows.states),) * 2, -np.inf)
        if not (pair_count := len(layout.sizes)):
            return gains
        counts = self._count_cells(rows)
        occupied = np.flatnonzero(counts > 0)
        pairs, first, second = (indices[occupied] for indices in self._cell_indices)
        counts, total = counts[occupied], max(rows.weights.sum(), 1.0)

        marginals = TableLayout.from_parents([ROOT] * len(gains), [*layout.state_counts[:ROOT]])
        inverses = 1 / (marginals.count_cells(rows, self.uses_kernel) - 1).clip(0.5)
        lifts = (counts - 1).clip(0) * (total - 1) * inverses[first] * inverses[second]
        occupied_counts = np.bincount(pairs, counts.clip(max=1), pair_count).clip(1)
        shrinkage = (occupied_counts / (occupied_counts + total))[pairs]
        cell_gains = counts * np.log(lifts * (1 - shrinkage) + shrinkage)
        gains[layout.children, layout.parents] = np.bincount(pairs, cell_gains, pair_count)
        return np.asarray(np.maximum(gains, gains.T))

    @cached_property
    def _cell_indices(self) -> CellIndices:
        return self.layout.compute_cell_indices()

    def _count_cells(self, rows: WeightedStates) -> FloatArray:
        """Count the pairs: with a product of one-hot matrices, if that is faster."""
        offsets = compute_offsets(self.layout.state_counts[:ROOT])
        if offsets[-1] ** 2 > _PRODUCT_CELLS_PER_PAIR * len(self.layout.sizes):
            return self.layout.count_cells(rows, self.uses_kernel)
        one_hot = np.zeros((len(rows.weights), offsets[-1]), np.float32)
        np.put_along_axis(one_hot, rows.states.T + offsets[:-1], rows.weights[:, None] ** 0.5, 1)
        _, first, second = self._cell_indices
        return np.asarray((one_hot.T @ one_hot)[first, second], float)


def find_maximum_forest(gains: FloatArray) -> list[int]:
    """Return each variable's parent in the forest with the largest sum of `gains` (Prim)."""
    parents, best_gains = np.full(len(gains), ROOT), np.zeros(len(gains))
    is_pending = np.ones(len(gains), bool)
    for _ in gains:
        variable = np.where(is_pending, best_gains, -1).argmax()
        is_pending[variable] = False
        is_better = is_pending & (gains[variable] > best_gains)
        parents[is_better], best_gains[is_better] = variable, gains[variable, is_better]
    return [*map(int, parents)]
