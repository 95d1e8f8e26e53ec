"""Evaluate all trees of a mixture on rows in which every state is observed."""

import sys
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from polars_probest.models.density.tables import TableLayout, append_root_states, compute_offsets
from polars_probest.schema.axis import CodeArray, FloatArray
lazy from polars_probest.models.density import loops

# The kernel keeps the products of this many rows in the cache.
_KERNEL_RUN_LENGTH = 1024


class TableLookup:
    """The tables of several trees in one array, with a lookup per table.

    A lookup is a row `child, parent, stride, tree, offset`. It selects the value at
    `offset + child's state * stride + parent's state`.
    """

    def __init__(self, layouts: Sequence[TableLayout], probabilities: FloatArray) -> None:
        children = np.concat([layout.children for layout in layouts])
        parents = np.concat([layout.parents for layout in layouts])
        trees = np.repeat(np.arange(len(layouts)), len(layouts[0].children))
        offsets = compute_offsets(np.concat([layout.sizes for layout in layouts]))[:-1]
        columns = children, parents, layouts[0].state_counts[parents], trees, offsets
        # Lookups of the same edge are adjacent, and share the computation of their cells.
        lookups = np.column_stack(columns)[np.lexsort([parents, children])]
        # The product of this many probabilities cannot underflow.
        factor_count = max(1, int(np.log(sys.float_info.min) / np.log(probabilities.min() / 2)))
        step = factor_count * len(layouts)
        self._groups = [lookups[start : start + step] for start in range(0, len(lookups), step)]
        self._probabilities, self._tree_count = probabilities, len(layouts)

    def compute_posteriors(
        self, weights: FloatArray, states: CodeArray, uses_kernel: bool
    ) -> tuple[FloatArray, FloatArray]:
        """As `Mixture.compute_posteriors`, without hidden states."""
        states = append_root_states(states)
        products = (self._multiply_values(group, states, uses_kernel) for group in self._groups)
        if len(self._groups) > 1:
            return normalize_scores(sum(map(np.log, products), np.log(weights)[:, None]))
        # A logarithm and an exponential per tree would take as long as ten lookups.
        [posteriors] = products
        posteriors *= weights[:, None]
        totals = posteriors.sum(axis=0)
        posteriors /= totals
        return posteriors, np.log(totals)

    def _multiply_values(
        self, lookups: CodeArray, states: CodeArray, uses_kernel: bool
    ) -> FloatArray:
        """Return the product of each tree's `lookups`, with shape (trees, rows)."""
        products = np.ones((self._tree_count, states.shape[1]))
        if uses_kernel:
            buffer = np.empty(_KERNEL_RUN_LENGTH, np.uint16)
            loops.multiply_table_values(lookups, self._probabilities, states, products, buffer)
            return products
        tree_products = [*products]
        for (child, parent, stride), tables in groupby(lookups.tolist(), itemgetter(0, 1, 2)):
            cells = (states[child] * stride + states[parent]).astype(np.intp)
            for *_, tree, offset in tables:
                tree_products[tree] *= self._probabilities[offset:].take(cells, mode="wrap")
        return products


def normalize_scores(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the softmax and the log-sum-exp of `scores` over its first dimension, in place."""
    maxima = scores.max(axis=0)
    scores -= maxima
    totals = np.exp(scores, out=scores).sum(axis=0)
    scores /= totals
    return scores, maxima + np.log(totals)
