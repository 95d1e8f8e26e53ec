"""Merge adjacent cells of a score table by Ward's criterion.

`scores` and `weights` have the shape (class_count, *code_counts). If `weights` is the curvature of
the loss, the cost of a merge approximates the increase in loss, in nats.
"""

import numpy as np

from polars_probest.models.selection import constants
from polars_probest.schema.axis import CodeArray, FloatArray

# More cells than this are first pooled by weight quantile, which bounds the number of steps.
_MAX_MERGED_CELL_COUNT = 64


def compute_merge_costs(scores: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the cost of merging each index of the last dimension with the next one."""
    left, right = weights[..., :-1], weights[..., 1:]
    costs = left * right / (left + right) * np.square(scores[..., 1:] - scores[..., :-1])
    return np.asarray(np.einsum(costs, range(costs.ndim), [costs.ndim - 1]))


def average_runs(
    values: FloatArray, weights: FloatArray, starts: CodeArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weighted means and total weights of the last dimension's runs from `starts`."""
    totals = np.add.reduceat(weights, starts, axis=-1)
    return np.add.reduceat(values * weights, starts, axis=-1) / totals, totals


def center_scores(scores: FloatArray, weights: FloatArray) -> FloatArray:
    """Subtract each cell's weighted mean over the classes, which changes no probability."""
    return np.asarray(scores - (scores * weights).sum(axis=0) / weights.sum(axis=0))


def find_run_starts(
    scores: FloatArray, counts: FloatArray, max_run_count: int, direction: int = 0
) -> CodeArray:
    """Partition cells with class `counts` into at most `max_run_count` runs of similar `scores`.

    Of two classes, runs are also merged if their rates are not ordered as their scores are, or
    as a non-zero `direction` requires.
    """
    totals = counts.sum(axis=0) + 1e-6
    rates = (counts + counts.sum(axis=1, keepdims=True) / totals.sum() + 1e-6) / (totals + 1)
    weights = totals * np.abs(rates * (1 - rates)) + 1e-12
    scores, starts = center_scores(scores, weights), np.arange(len(totals))
    if len(starts) > (limit := max(_MAX_MERGED_CELL_COUNT, max_run_count)):
        midpoints = (totals.cumsum() - totals / 2) / totals.sum()
        starts = np.unique((midpoints * limit).astype(int), return_index=True)[1]
    while len(starts) > 1:
        means, run_weights = average_runs(scores, weights, starts)
        costs = compute_merge_costs(means, run_weights)
        if len(scores) == 2:
            trends = direction or np.diff(means[1] - means[0])
            run_rates = np.add.reduceat(counts[1], starts) / np.add.reduceat(totals, starts)
            costs[np.diff(run_rates) * trends <= 0] *= 1e-6
        if len(starts) <= max_run_count and costs.min() >= constants.MIN_BIN_GAIN:
            break
        starts = np.delete(starts, costs.argmin() + 1)
    return starts


def group_levels(scores: FloatArray, counts: FloatArray, max_group_count: int) -> CodeArray:
    """Return a group index per level, from `scores` and `counts` of shape (classes, levels)."""
    centered = scores - scores.mean(axis=0)
    # Levels are ordered by the class that they favor, then by how much; of two classes, by rate.
    favored = centered.argmax(axis=0) * (len(scores) > 2)
    order = np.lexsort([centered[favored, np.arange(len(favored))], favored])
    starts = find_run_starts(scores[:, order], counts[:, order], max_group_count)
    return np.searchsorted(starts, np.argsort(order), "right") - 1
