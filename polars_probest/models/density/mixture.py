"""Exact inference in a mixture of trees, on arrays of states.

A variable's evidence is either an integer array of observed states, or a float array with the
likelihood of each state in its first dimension. The other dimensions are those of the batch, and
broadcast against each other.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np

from polars_probest.models.density.lookup import TableLookup, normalize_scores
from polars_probest.models.density.tables import ROOT, TableLayout
from polars_probest.schema.axis import CodeArray, FloatArray

type Evidence = Sequence[CodeArray]

# The state of a variable that is summed out.
HIDDEN = -1
# The evidence of a variable that is hidden throughout a batch. Its subtree may need no message.
NO_EVIDENCE = np.ones(1)
# States are 16-bit integers, which must also hold the index of a cell in a table of two variables.
MAX_STATE_COUNT = 128
# Keeps a product of normalized messages from underflowing.
_MIN_BELIEF = 1e-140


@dataclass(frozen=True, eq=False)
class Tree:
    """One component. It may have several roots."""

    layout: TableLayout
    # The cells of `tables`, in the order of `layout`.
    probabilities: FloatArray

    @cached_property
    def parents(self) -> list[int]:
        return [*self.layout.parents.tolist()]

    @cached_property
    def tables(self) -> list[FloatArray]:
        """P(state | parent's state) of each variable, with shape (states, parent's states)."""
        parts = np.split(self.probabilities, self.layout.offsets[1:-1])
        state_counts = self.layout.state_counts[:ROOT]
        return [part.reshape(count, -1) for part, count in zip(parts, state_counts, strict=True)]

    @cached_property
    def order(self) -> list[int]:
        """The variables, each after its parent."""
        sorter = TopologicalSorter({child: [parent] for child, parent in enumerate(self.parents)})
        return [variable for variable in sorter.static_order() if variable != ROOT]

    def pass_messages_up(
        self, evidence: Evidence
    ) -> tuple[FloatArray, dict[int, FloatArray], dict[int, FloatArray]]:
        """Return log P(evidence), and two dicts by variable that omit the observed variables.

        The first has the normalized product of the messages from each variable's children, and
        the second the message to its parent.
        """
        log_likelihood = np.zeros(())
        products: dict[int, FloatArray] = {}
        messages: dict[int, FloatArray] = {}
        for child in reversed(self.order):
            parent, table, value = self.parents[child], self.tables[child], evidence[child]
            parent_value = np.zeros((), np.intp) if parent == ROOT else evidence[parent]
            if child in products:
                value = value * products[child]
            elif value is NO_EVIDENCE:
                continue
            if _is_observed(parent_value):
                if _is_observed(value):
                    likelihood = table[value, parent_value]
                else:
                    likelihood = np.einsum("s...,s...", table[:, parent_value], value)
            else:
                message = (
                    table.T.take(value, 1) if _is_observed(value) else _apply_matrix(table.T, value)
                )
                messages[child] = message
                product = products[parent] * message if parent in products else message
                likelihood = product.sum(axis=0)
                products[parent] = (product / likelihood).clip(_MIN_BELIEF)
            log_likelihood = log_likelihood + np.log(likelihood)
        return log_likelihood, products, messages

    def compute_cavities(self, evidence: Evidence) -> dict[int, FloatArray]:
        """Return P(state, other evidence) / P(all evidence) of each unobserved variable.

        The batch must have one dimension.
        """
        _, products, messages = self.pass_messages_up(evidence)
        cavities: dict[int, FloatArray] = {}
        for child in self.order:
            if _is_observed(evidence[child]):
                continue
            parent, prior = self.parents[child], self.tables[child]
            if parent in cavities:
                prior = prior @ (cavities[parent] * evidence[parent] / messages.get(child, 1))
            elif parent != ROOT:
                prior = prior.take(evidence[parent], 1)
            cavity = prior * products[child] if child in products else prior
            cavities[child] = cavity / np.einsum("s...,s...", cavity, evidence[child])
        return cavities

    def draw_states(
        self, likelihoods: Sequence[FloatArray], row_count: int, rng: np.random.Generator
    ) -> CodeArray:
        """Draw states of shape (variables, `row_count`), given `likelihoods` of one dimension."""
        _, products, _ = self.pass_messages_up(likelihoods)
        states = np.zeros((len(self.parents) + 1, row_count), np.int16)
        for child in self.order:
            weights = self.tables[child].T * likelihoods[child] * products.get(child, 1)
            parent_states, child_states = np.indices(weights.shape).reshape(2, -1)
            indices = draw_indices(weights.ravel(), parent_states, states[self.parents[child]], rng)
            states[child] = child_states[indices]
        return states[:ROOT]


@dataclass(frozen=True, eq=False)
class Mixture:
    weights: FloatArray
    trees: Sequence[Tree]

    @cached_property
    def state_counts(self) -> list[int]:
        return [*self.trees[0].layout.state_counts[:ROOT].tolist()]

    @property
    def table_count(self) -> int:
        return len(self.trees) * len(self.state_counts)

    @cached_property
    def _lookup(self) -> TableLookup:
        probabilities = np.concat([tree.probabilities for tree in self.trees])
        return TableLookup([tree.layout for tree in self.trees], probabilities)

    def compute_posteriors(
        self, states: CodeArray, uses_kernel: bool = False
    ) -> tuple[FloatArray, FloatArray]:
        """Return P(tree | row), with shape (trees, rows), and log P(row).

        `states` has the shape (variables, rows).
        """
        is_complete = (states != HIDDEN).all(axis=0)
        if is_complete.all():
            return self._lookup.compute_posteriors(self.weights, states, uses_kernel)
        posteriors = np.empty((len(self.trees), len(is_complete)))
        log_likelihoods = np.empty(len(is_complete))
        if len(indices := np.flatnonzero(is_complete)):
            results = self.compute_posteriors(states.take(indices, 1), uses_kernel)
            posteriors[:, indices], log_likelihoods[indices] = results
        indices = np.flatnonzero(~is_complete)
        scores = self.compute_log_likelihoods(
            self._build_evidence(states.take(indices, 1)), indices.shape
        )
        posteriors[:, indices], log_likelihoods[indices] = normalize_scores(np.array([*scores]))
        return posteriors, log_likelihoods

    def compute_log_likelihoods(
        self, evidence: Evidence, shape: tuple[int, ...]
    ) -> Iterator[FloatArray]:
        """Yield log P(tree, evidence) of each tree, with the `shape` of the batch."""
        for weight, tree in zip(self.weights, self.trees, strict=True):
            yield np.broadcast_to(np.log(weight) + tree.pass_messages_up(evidence)[0], shape)

    def compute_table(
        self, states: Mapping[int, CodeArray], likelihoods: Mapping[int, FloatArray]
    ) -> FloatArray:
        """Return P(`states`, `likelihoods`) times a constant. Both are by variable.

        Each variable of `states` is observed along a dimension of its own.
        """
        evidence = [NO_EVIDENCE] * len(self.state_counts)
        for variable, likelihood in likelihoods.items():
            evidence[variable] = likelihood.reshape(-1, *[1] * len(states))
        for variable, grid in zip(states, np.ix_(*states.values()), strict=True):
            evidence[variable] = grid
        table, log_scale = np.zeros([*map(len, states.values())]), -np.inf
        for scores in self.compute_log_likelihoods(evidence, table.shape):
            if (maximum := scores.max()) > log_scale:
                table *= np.exp(log_scale - maximum)
                log_scale = maximum
            table += np.exp(scores - log_scale)
        return table

    def compute_conditionals(self, states: CodeArray, targets: Sequence[int]) -> list[FloatArray]:
        """Return P(state | the row's other states) of each of `targets`, shaped (states, rows)."""
        evidence = self._build_evidence(states, targets)
        posteriors, _ = self.compute_posteriors(states)
        sums = [np.zeros((self.state_counts[target], states.shape[1])) for target in targets]
        for posterior, tree in zip(posteriors, self.trees, strict=True):
            cavities = tree.compute_cavities(evidence)
            for target, total in zip(targets, sums, strict=True):
                total += cavities[target] * posterior
        return [total / total.sum(axis=0) for total in sums]

    def _build_evidence(self, states: CodeArray, targets: Sequence[int] = ()) -> Evidence:
        """Convert `states` to likelihoods for `targets`, and for variables with a hidden state."""
        evidence = []
        for variable, row in enumerate(states):
            is_hidden = row == HIDDEN
            if is_hidden.all():
                evidence.append(NO_EVIDENCE)
            elif variable in targets or is_hidden.any():
                all_states = np.arange(self.state_counts[variable])[:, None]
                evidence.append(((all_states == row) | is_hidden).astype(float))
            else:
                evidence.append(row.astype(np.intp))
        return evidence

    def draw_states(
        self, likelihoods: Sequence[FloatArray], row_count: int, rng: np.random.Generator
    ) -> CodeArray:
        """As `Tree.draw_states`."""
        posteriors, _ = normalize_scores(np.array([*self.compute_log_likelihoods(likelihoods, ())]))
        tree_row_counts = rng.multinomial(row_count, posteriors)
        parts = zip(self.trees, tree_row_counts, strict=True)
        states = np.hstack([tree.draw_states(likelihoods, count, rng) for tree, count in parts])
        return states[:, rng.permutation(row_count)]


def draw_indices(
    weights: FloatArray, groups: CodeArray, draw_groups: CodeArray, rng: np.random.Generator
) -> CodeArray:
    """For each of `draw_groups`, draw an index at which `groups` equals it, by `weights`."""
    order = np.argsort(groups, kind="stable")
    order = order[weights[order] > 0]
    groups, weights = groups[order], weights[order]
    cumulative = np.cumsum(weights / np.bincount(groups, weights)[groups])
    stops = np.cumulative_sum(np.bincount(groups), include_initial=True)
    first, last = stops[draw_groups], stops[draw_groups + 1] - 1
    draws = cumulative[last] - rng.random(len(draw_groups))
    return np.asarray(order[cumulative.searchsorted(draws).clip(first, last)])


def _is_observed(value: CodeArray) -> bool:
    return value.dtype.kind == "i"


def _apply_matrix(matrix: FloatArray, values: FloatArray) -> FloatArray:
    """Multiply the first dimension of `values` by `matrix`."""
    return (matrix @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])
