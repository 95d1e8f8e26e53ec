"""Find the condition on one axis that gives a contrast the highest score."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from polars_probest.estimators.search.axes import SearchAxis
from polars_probest.estimators.search.conditions import compute_costs
from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.stats.contrasts import Contrast, Split

MAX_SET_SIZE = 10


class BestConditions(NamedTuple):
    """For each parent: the codes of the best further condition, and the segment that it gives."""

    masks: CodeArray
    sums: FloatArray
    # The log likelihood ratio of the segment, and the cost of the condition.
    gains: FloatArray
    costs: FloatArray


def find_best_conditions(
    contrast: Contrast, axis: SearchAxis, sums: FloatArray, total: FloatArray, is_taken: Any = False
) -> BestConditions:
    """Search `sums`, of shape (frames, 2, parents, codes), without the codes that are `is_taken`.

    Every condition is a run `range(start, stop)` of the codes: bins in their order, or levels in
    the order of their own evidence.
    """
    total, (parent_count, code_count) = total[..., None, None], sums.shape[2:]
    parents, bin_count = np.arange(parent_count), axis.axis.missing_code
    is_excluded = is_taken | (np.arange(code_count) == axis.axis.unseen_code)
    if axis.is_ordered:
        order = np.broadcast_to(np.arange(code_count), (parent_count, code_count))
        step = math.isqrt(bin_count // 4) or 1
        starts, stops = _list_runs(bin_count, step)
    else:
        strengths = contrast.compute_evidence(Split.from_sums(sums, total)).strength
        order = np.argsort(np.where(is_excluded, np.inf, -strengths), kind="stable")
        order = order[:, : min(MAX_SET_SIZE, code_count - 1)]
        step, stops = 1, np.arange(1, order.shape[1] + 1)
        starts, sums = np.zeros_like(stops), np.take_along_axis(sums, order[None, None], axis=-1)
    cumulative = np.cumulative_sum(sums, axis=-1, include_initial=True)
    offsets = cumulative.shape[-1] * parents[:, None]
    cumulative = cumulative.reshape(len(sums), 2, -1)
    exclusions = np.cumulative_sum(is_excluded[order[0]], include_initial=True)

    def select_best_run(starts: CodeArray, stops: CodeArray) -> list[Any]:
        inside = cumulative.take(offsets + stops, axis=2) - cumulative.take(
            offsets + starts, axis=2
        )
        gains, costs = contrast.compute_gains(inside, total), compute_costs(axis, starts, stops)
        costs[exclusions[stops] > exclusions[starts]] = np.inf
        choices = (gains - costs).round(6).argmax(axis=1)
        fields = np.broadcast_arrays(starts, stops, gains, costs)
        return [each[..., parents, choices] for each in (*fields, inside)]

    starts, stops, gains, costs, inside = select_best_run(starts, stops)
    if step > 1:
        starts, stops, gains, costs, inside = select_best_run(
            *_list_nearby_runs(starts, stops, bin_count, step)
        )
    positions, masks = np.arange(order.shape[1]), np.zeros((parent_count, code_count), bool)
    masks[parents[:, None], order] = (starts[:, None] <= positions) & (positions < stops[:, None])
    return BestConditions(masks, inside, gains, costs)


@lru_cache(maxsize=64)
def _list_runs(bin_count: int, step: int) -> tuple[CodeArray, CodeArray]:
    """Return the short runs of bins, those between every `step`-th edge, and the missing code."""
    starts, stops = np.triu_indices(bin_count + 1, 1)
    is_on_grid = (starts % step == 0) & ((stops % step == 0) | (stops == bin_count))
    is_kept = is_on_grid | (stops - starts <= step // 2)
    return np.append(starts[is_kept], bin_count), np.append(stops[is_kept], bin_count + 1)


def _list_nearby_runs(
    starts: CodeArray, stops: CodeArray, bin_count: int, step: int
) -> tuple[CodeArray, CodeArray]:
    """Return a row for each run, of the runs whose ends are less than `step` from its own."""
    shifts = np.indices((2 * step - 1,) * 2).reshape(2, -1) - (step - 1)
    starts, stops = starts[:, None], stops[:, None]
    new_starts, new_stops = starts + shifts[0], stops + shifts[1]
    is_valid = (new_starts >= 0) & (new_starts < new_stops) & (new_stops <= bin_count)
    is_valid &= starts < bin_count
    return np.where(is_valid, new_starts, starts), np.where(is_valid, new_stops, stops)
