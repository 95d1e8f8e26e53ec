"""Count and smooth many two-variable tables at once, in one flat array."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_probest.schema.axis import CodeArray, FloatArray
lazy from polars_probest.models.density import loops

# The parent of a root: an implicit last variable with one state.
ROOT = -1
# Pseudo-rows per occupied cell: of a root's table, and the candidates for any table.
_MARGINAL_PRIOR_STRENGTH = 2.0
_PRIOR_STRENGTHS = np.array([0.5, 2.0, 8.0, 32.0])[:, None]
# One call of `bincount` counts as many tables as have this many values in total.
_BLOCK_VALUE_COUNT = 2**15


class WeightedStates(NamedTuple):
    # Shape (variables, rows).
    states: CodeArray
    weights: FloatArray


class CellIndices(NamedTuple):
    """For each cell of a `TableLayout`: its table, and the state of its child and of its parent.

    States are numbered consecutively across the variables.
    """

    tables: CodeArray
    child_states: CodeArray
    parent_states: CodeArray


@dataclass(frozen=True, eq=False)
class TableLayout:
    """Tables of shape (child's states, parent's states), concatenated into a flat array."""

    children: CodeArray
    parents: CodeArray
    # By variable, and lastly 1 for `ROOT`.
    state_counts: CodeArray

    @classmethod
    def from_parents(cls, parents: Sequence[int], state_counts: Sequence[int]) -> TableLayout:
        """Return the layout of a tree, which has one table per variable."""
        return cls(np.arange(len(parents)), np.array(parents), np.array([*state_counts, 1]))

    @cached_property
    def sizes(self) -> CodeArray:
        return np.asarray(self.state_counts[self.children] * self.state_counts[self.parents])

    @cached_property
    def offsets(self) -> CodeArray:
        return compute_offsets(self.sizes)

    def compute_cell_indices(self) -> CellIndices:
        tables = np.repeat(np.arange(len(self.sizes)), self.sizes)
        children, parents = self.children[tables], self.parents[tables]
        rows, columns = divmod(
            np.arange(len(tables)) - self.offsets[tables], self.state_counts[parents]
        )
        state_offsets = compute_offsets(self.state_counts)[:-1]
        return CellIndices(tables, state_offsets[children] + rows, state_offsets[parents] + columns)

    def count_cells(self, rows: WeightedStates, uses_kernel: bool = False) -> FloatArray:
        states = append_root_states(rows.states)
        if not uses_kernel:
            return self._count_in_blocks(states, rows.weights)
        columns = self.children, self.parents, self.state_counts[self.parents], self.offsets[:-1]
        counts = np.zeros(self.offsets[-1])
        loops.add_cell_weights(np.column_stack(columns), states, rows.weights, counts)
        return counts

    def _count_in_blocks(self, states: CodeArray, weights: FloatArray) -> FloatArray:
        block_length = min(_BLOCK_VALUE_COUNT // (len(weights) + 1) + 1, len(self.sizes))
        weights, counts = np.tile(weights, block_length), []
        strides = self.state_counts[self.parents, None].astype(np.int16)
        for start in range(0, len(self.sizes), block_length):
            block = slice(start, start + block_length)
            cells = states[self.children[block]] * strides[block] + states[self.parents[block]]
            offsets = self.offsets[start : block.stop + 1] - self.offsets[start]
            cells = (cells + offsets[:-1, None]).ravel()
            counts.append(np.bincount(cells, weights[: len(cells)], offsets[-1]))
        return np.concat(counts)

    def estimate_probabilities(self, counts: FloatArray, priors: FloatArray) -> FloatArray:
        """Smooth each table of a tree toward its marginal, and that toward the states' `priors`.

        A distribution gets pseudo-rows in proportion to its occupied cells (Witten-Bell). Each
        table takes the proportion with the best leave-one-out likelihood.
        """
        variables, states, parent_states = self.compute_cell_indices()
        # A column holds the distribution of one variable for one state of its parent.
        column_offsets = compute_offsets(self.state_counts[self.parents])[:-1]
        column_offsets -= compute_offsets(self.state_counts)[:-1][self.parents]
        columns = parent_states + column_offsets[variables]

        marginals = _smooth_counts(
            np.bincount(states, counts),
            np.repeat(self.children, self.state_counts[:ROOT]),
            priors,
            _MARGINAL_PRIOR_STRENGTH,
        )[states]
        held_out = _smooth_counts(counts, columns, marginals, _PRIOR_STRENGTHS, counts.clip(max=1))
        likelihoods = np.add.reduceat(counts * np.log(held_out), self.offsets[:-1], axis=1)
        strengths = _PRIOR_STRENGTHS[likelihoods.argmax(axis=0), 0][variables]
        smoothed = _smooth_counts(counts, columns, marginals, strengths)
        return np.where(self.parents[variables] == ROOT, marginals, smoothed)


def append_root_states(states: CodeArray) -> CodeArray:
    return np.vstack([states, np.zeros_like(states[0])])


def find_distinct_rows(matrix: CodeArray) -> tuple[CodeArray, CodeArray]:
    """Return the index of each distinct row's first occurrence, and each row's index among them."""
    keys = np.ascontiguousarray(matrix).view(f"V{matrix.shape[1] * matrix.itemsize}").ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def compute_offsets(sizes: CodeArray) -> CodeArray:
    return np.cumulative_sum(sizes, include_initial=True)


def _smooth_counts(
    counts: FloatArray,
    groups: CodeArray,
    priors: FloatArray,
    strength: float | FloatArray,
    removed: float | FloatArray = 0,
) -> FloatArray:
    """Return P(cell | group), after `removed` rows are taken out of each cell in turn."""
    remaining = counts - removed
    occupied = np.bincount(groups, counts.clip(max=1))[groups]
    pseudo_counts = strength * (occupied - counts.clip(max=1) + remaining.clip(max=1)).clip(1)
    totals = np.bincount(groups, counts)[groups] - removed
    return np.asarray((remaining + pseudo_counts * priors) / (totals + pseudo_counts))
