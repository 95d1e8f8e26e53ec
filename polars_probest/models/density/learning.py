"""Expectation maximization of a mixture of Chow-Liu trees, on arrays of states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_probest.execution.parallel import map_in_parallel
from polars_probest.models.density.lookup import normalize_scores
from polars_probest.models.density.mixture import Mixture, Tree
from polars_probest.models.density.structure import PairSet
from polars_probest.models.density.tables import ROOT, TableLayout, WeightedStates
from polars_probest.schema.axis import CodeArray, FloatArray

FOLD_COUNT = 10
_TREE_COUNTS, _MAX_TOTAL_TREE_COUNT = (3, 10, 32), 160
_INITIAL_ROUND_COUNT, _MAX_ROUND_COUNT, _ROUNDS_PER_STRUCTURE = 3, 15, 3
# Training stops when `_ROUNDS_PER_STRUCTURE` rounds gain less than this, in nats per value.
_MIN_GAIN = 5e-4
# More trees make every query slower, so they must gain this much.
_MIN_GROWTH_GAIN = 1.5e-3
# A mixture has at most one tree per this many rows.
_MIN_ROWS_PER_TREE = 20
# The `min_weight` of `select_tree_rows`, per distinct row. A larger sample tolerates more rounding.
_MIN_WEIGHT_PER_ROW = 1 / 150_000
# With fewer distinct rows, NumPy calls are so short that threads would only contend for the GIL.
_MIN_PARALLEL_ROW_COUNT = 10_000


def select_tree_rows(
    rows: WeightedStates, posterior: FloatArray, uniforms: FloatArray, min_weight: float
) -> WeightedStates:
    """Return the `rows` of one tree, weighted by its `posterior`.

    A weight below `min_weight` is rounded to it or to 0 without bias, by the row's `uniforms`, so
    that a row is counted in only a few trees.
    """
    weights = posterior * rows.weights
    indices = np.flatnonzero(weights > uniforms * min_weight)
    return WeightedStates(rows.states.take(indices, 1), weights[indices].clip(min_weight))


def estimate_mixture(
    layouts: Sequence[TableLayout], counts: Sequence[FloatArray], priors: FloatArray
) -> Mixture:
    """Return the mixture of the trees whose `counts` are not all 0."""
    totals = np.array([table.sum() for table in counts])
    indices = np.flatnonzero(totals).tolist()
    trees = [
        Tree(layouts[i], layouts[i].estimate_probabilities(counts[i], priors)) for i in indices
    ]
    return Mixture(totals[indices] / totals.sum(), trees)


class _TrainingRun(NamedTuple):
    # Mean log-likelihoods of the held-out fold.
    best_score: float
    last_score: float
    # P(tree | row) in the best round.
    posteriors: FloatArray


@dataclass(frozen=True, eq=False)
class MixtureLearner:
    # The distinct rows, with shape (variables, rows), and their weights, with shape (folds, rows).
    states: CodeArray
    fold_weights: FloatArray
    state_counts: Sequence[int]
    # For each variable, the number of leading states that are in order.
    ordered_state_counts: Sequence[int]
    rng: np.random.Generator
    uses_kernel: bool
    advance: Callable[[int], object]

    def learn_ensemble(self) -> list[Mixture]:
        """Return mixtures that each stopped training on another fold, refitted on all rows."""
        weights = self.fold_weights.sum(axis=0)
        single_tree = self._maximize_likelihood(np.ones((1, len(weights))), weights)
        if not self.fold_weights.any(axis=1).all() or len(self.states) == 1:
            return [single_tree]
        # Small data needs more folds to choose the size, and gains more from averaging.
        member_count = int(np.clip(50_000 / weights.sum(), 3, 8))
        folds = range(int(np.clip(10_000 / weights.sum(), 1, member_count)))
        best_count, best_runs = 1, [self._train_mixture(1, fold) for fold in folds]
        baseline = sum(run.best_score for run in best_runs)
        for tree_count in _TREE_COUNTS:
            if tree_count * _MIN_ROWS_PER_TREE > weights.sum():
                break
            runs = [self._train_mixture(tree_count, fold) for fold in folds]
            gain = sum(run.best_score for run in runs) - sum(run.best_score for run in best_runs)
            # The best of several rounds could beat a single tree by chance.
            if (
                gain <= _MIN_GROWTH_GAIN * len(self.states) * len(runs)
                or sum(run.last_score for run in runs) <= baseline
            ):
                break
            best_count, best_runs = tree_count, runs
        if best_count == 1:
            return [single_tree]
        member_count = min(member_count, _MAX_TOTAL_TREE_COUNT // best_count)
        best_runs += [
            self._train_mixture(best_count, fold) for fold in range(len(folds), member_count)
        ]
        return [
            self._maximize_likelihood(run.posteriors, weights) for run in best_runs[:member_count]
        ]

    def _train_mixture(self, tree_count: int, fold: int) -> _TrainingRun:
        """Train on the rows outside `fold`, until the likelihood of `fold` stops improving."""
        weights = np.delete(self.fold_weights, fold, axis=0).sum(axis=0)
        posteriors, scores = self._assign_to_random_centers(tree_count, weights), [-np.inf]
        best_posteriors = posteriors
        edgeless_layout = TableLayout.from_parents([ROOT] * len(self.states), self.state_counts)
        layouts = [edgeless_layout] * tree_count
        # The rounds with a negative index have no edges.
        for index in range(-_INITIAL_ROUND_COUNT, _MAX_ROUND_COUNT) if tree_count > 1 else [0]:
            learns_structure = index >= 0 and index % _ROUNDS_PER_STRUCTURE == 0
            mixture = self._maximize_likelihood(
                posteriors, weights, None if learns_structure else layouts
            )
            layouts = [tree.layout for tree in mixture.trees]
            posteriors, likelihoods = self._compute_posteriors(mixture)
            score = float(np.average(likelihoods, weights=self.fold_weights[fold]))
            best_posteriors = posteriors if score > max(scores) else best_posteriors
            scores.append(score)
            self.advance(1)
            if index >= _ROUNDS_PER_STRUCTURE:
                gain = max(scores) - max(scores[:-_ROUNDS_PER_STRUCTURE])
                if gain < _MIN_GAIN * len(self.states):
                    break
        return _TrainingRun(max(scores), scores[-1], best_posteriors)

    def _assign_to_random_centers(self, tree_count: int, weights: FloatArray) -> FloatArray:
        """Return initial posteriors, from each row's distance to one random row per tree."""
        centers = self.rng.choice(len(weights), tree_count, p=weights / weights.sum())
        similarities = np.zeros((tree_count, len(weights)))
        for index, row in enumerate(self.states):
            differences = abs(np.arange(self.state_counts[index]) - row[centers, None])
            scale = max(1, self.ordered_state_counts[index] / 2)
            similarities -= (differences / scale).clip(max=2 if scale > 1 else 1).take(row, 1)
        return normalize_scores(similarities)[0]

    def _maximize_likelihood(
        self,
        posteriors: FloatArray,
        weights: FloatArray,
        layouts: Sequence[TableLayout] | None = None,
    ) -> Mixture:
        """Estimate the tables of each tree, and also its structure unless `layouts` gives it."""
        rows, uniforms = WeightedStates(self.states, weights), self.rng.random(len(weights))
        min_weight = len(weights) * _MIN_WEIGHT_PER_ROW if len(posteriors) > 1 else 0
        # Its own marginals would not smooth a single tree, so they are flattened.
        exponent = 1 if len(posteriors) > 1 else 0.5
        columns = zip(self.states, self.state_counts, strict=True)
        priors = [(np.bincount(row, weights, size) + 0.5) ** exponent for row, size in columns]
        priors = [prior / prior.sum() for prior in priors]
        pairs = self._candidate_pairs

        def count_tree(index: int) -> tuple[TableLayout, FloatArray]:
            tree_rows = select_tree_rows(rows, posteriors[index], uniforms, min_weight)
            layout = layouts[index] if layouts else pairs.select_tree(tree_rows, len(posteriors))
            return layout, layout.count_cells(tree_rows, self.uses_kernel)

        tree_layouts, counts = zip(
            *self._map_items(count_tree, range(len(posteriors))), strict=True
        )
        return estimate_mixture(tree_layouts, counts, np.concat(priors))

    def _compute_posteriors(self, mixture: Mixture) -> tuple[FloatArray, FloatArray]:
        row_count = self.states.shape[1]
        block_count = min(pl.thread_pool_size(), row_count // _MIN_PARALLEL_ROW_COUNT + 1)
        blocks = np.array_split(self.states, block_count, axis=1)
        compute_block = partial(mixture.compute_posteriors, uses_kernel=self.uses_kernel)
        posteriors, likelihoods = zip(*self._map_items(compute_block, blocks), strict=True)
        return np.hstack(posteriors), np.concat(likelihoods)

    def _map_items[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if self.states.shape[1] < _MIN_PARALLEL_ROW_COUNT:
            return [*map(function, items)]
        return map_in_parallel(function, items)

    @cached_property
    def _candidate_pairs(self) -> PairSet:
        rows = WeightedStates(self.states, self.fold_weights.sum(axis=0))
        return PairSet.from_state_counts(self.state_counts, self.uses_kernel).select_strongest(rows)
