"""Find promising segments in the count tables, as if the rows were independent.

A segment's gain is its log likelihood ratio, and its cost is minus the logarithm of its share of
the error rate. Its score is the gain less the cost. A significant segment scores about 0 or more.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_probest.estimators.search.axes import SearchAxis
from polars_probest.estimators.search.best_condition import find_best_conditions
from polars_probest.estimators.search.conditions import Condition, compute_costs, format_segment
from polars_probest.estimators.search.space import AxisSet, SearchSpace
from polars_probest.schema.axis import CategoricalAxis, CodeArray, FloatArray
from polars_probest.schema.variables import Variable, make_unique_name
from polars_probest.stats.contrasts import Contrast, Split

# The weight of the cost in choosing between significant segments. At 1, it would keep coarse edges.
RANKING_COST_WEIGHT = 0.5
# Above this score, refining or extending a segment may still make it significant.
_MIN_PROMISING_SCORE = -4
# Above this score, a segment is tested.
_MIN_FINAL_SCORE = -1
# A parent is searched if the squared z-scores of its cells sum to this much, less some noise.
_MIN_PARENT_STATISTIC = 20
_REFINED_COUNT, _EXTENDED_COUNT = 24, 12


class Candidate(NamedTuple):
    conditions: tuple[Condition, ...]
    contrast: Contrast
    score: float
    # Orders the candidates of different classes of contrast, whose scores are not comparable.
    importance: float


class _Seeds(NamedTuple):
    """Each single level or bin of an axis, and each range that is bounded on one side."""

    segments: list[tuple[Condition]]
    masks: FloatArray
    costs: FloatArray

    @classmethod
    def from_axis(cls, axis: SearchAxis) -> _Seeds:
        value_count = axis.axis.missing_code
        runs = [(code, code + 1) for code in range(value_count + 1)]
        if axis.is_ordered:
            runs += [(0, stop) for stop in range(2, value_count + 1)]
            runs += [(start, value_count) for start in range(1, value_count - 1)]
        (starts, stops), codes = np.transpose(runs), np.arange(axis.axis.code_count)
        masks = (starts[:, None] <= codes) & (codes < stops[:, None])
        segments = [(Condition(axis, tuple(range(*run))),) for run in runs]
        return cls(segments, masks.astype(float), compute_costs(axis, starts, stops))


class _Parents(NamedTuple):
    """Segments that a condition on `axis` may be added to."""

    axis: SearchAxis
    conditions: Sequence[tuple[Condition, ...]]
    costs: FloatArray
    # The table of `axis` in each segment, of shape (frames, 2, segments, codes), and in all rows.
    sums: FloatArray
    marginal: FloatArray


def sort_candidates(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Sort those of one class of contrast by score, and merge the classes by importance."""
    by_contrast = defaultdict(list)
    for candidate in sorted(candidates, key=lambda each: -round(each.score, 6)):
        by_contrast[type(candidate.contrast)].append(candidate)
    return [*heapq.merge(*by_contrast.values(), key=lambda each: -round(each.importance, 12))]


@dataclass(frozen=True, eq=False)
class CandidateSearch:
    space: SearchSpace
    contrasts: Sequence[Contrast]
    max_depth: int
    # For each frame, the effective number of rows per unit of weight.
    size_ratios: FloatArray

    @cached_property
    def axis_cost(self) -> float:
        coarse_axes = self.space.coarse_axes if self.max_depth > 1 else ()
        return math.log(len({*self.space.fine_axes, *coarse_axes}))

    def compute_shape_cost(self, depth: int) -> float:
        """Return the cost of choosing a contrast, a `depth`, and that many axes."""
        choice_count = len(self.contrasts) * self.max_depth / math.factorial(depth)
        return math.log(choice_count) + depth * self.axis_cost

    def compute_cost(self, conditions: Sequence[Condition]) -> float:
        return self.compute_shape_cost(len(conditions)) + sum(each.cost for each in conditions)

    def find_candidates(self, max_count: int) -> list[Candidate]:
        """Return at most `max_count` segments that may be significant, the best first."""
        pairs = [*combinations(self.space.coarse_axes, 2)] if self.max_depth > 1 else []
        tables = self._count_tables([*pairs, *((axis,) for axis in self.space.fine_axes)])
        candidates = [
            *islice(self._search_axis(contrast, axis, tables[axis,]), max_count // 8)
            for contrast in self.contrasts
            for axis in self.space.fine_axes
        ]
        if pairs:
            best_pairs = self._refine_best(self._search_pairs(tables, max_count))
            candidates += best_pairs
            if self.max_depth > 2:
                triples = self._extend_candidates(best_pairs[:_EXTENDED_COUNT])
                candidates += self._refine_best(triples)
        promising = [each for each in candidates if each.score > _MIN_FINAL_SCORE]
        return sort_candidates(promising)[:max_count]

    def _count_tables(self, axis_sets: Sequence[AxisSet]) -> dict[AxisSet, FloatArray]:
        """Count `axis_sets`, in effective rows."""
        tables = self.space.count_tables(axis_sets)
        for table in tables.values():
            table.T[:] *= self.size_ratios
        return tables

    def _search_axis(
        self, contrast: Contrast, axis: SearchAxis, table: FloatArray
    ) -> Iterator[Candidate]:
        """Yield disjoint conditions on `axis`, the best first."""
        total, is_taken = table.sum(axis=-1), np.zeros(axis.axis.code_count, bool)
        while True:
            best = find_best_conditions(contrast, axis, table[:, :, None], total, is_taken)
            score = best.gains[0] - best.costs[0] - self.compute_shape_cost(1)
            if score <= _MIN_FINAL_SCORE:
                return
            is_taken |= best.masks[0]
            importance = contrast.compute_importance(Split.from_sums(best.sums[..., 0], total))
            conditions = (Condition.from_mask(axis, best.masks[0]),)
            yield Candidate(conditions, contrast, score, float(importance))

    def _search_pairs(self, tables: dict[AxisSet, FloatArray], max_count: int) -> list[Candidate]:
        """Add the best condition on each axis to each simple condition on each other axis."""
        seeds = {axis: _Seeds.from_axis(axis) for axis in self.space.coarse_axes}
        candidates: list[Candidate] = []
        for axis in seeds:
            others = [other for other in seeds if other is not axis]
            oriented = [
                tables[other, axis] if (other, axis) in tables else tables[axis, other].mT
                for other in others
            ]
            sums = [
                seeds[other].masks @ table for other, table in zip(others, oriented, strict=True)
            ]
            parents = _Parents(
                axis,
                [*seeds[other].segments for other in others],
                np.concatenate([seeds[other].costs for other in others]),
                np.concatenate(sums, axis=2),
                oriented[0].sum(axis=2),
            )
            for found in self._add_conditions(self.contrasts, parents):
                candidates += islice(_drop_overlapping(found), max_count)
        return [*islice(_drop_overlapping(sort_candidates(candidates)), max_count)]

    def _extend_candidates(self, parents: Sequence[Candidate]) -> list[Candidate]:
        """Add a condition to each of `parents`, from one more pass."""
        extensions = []
        for index, parent in enumerate(parents):
            name = make_unique_name(f"parent {index}", self.space.requests[0].scan.schema)
            flag = Variable(name, pl.Boolean(), pl.sql_expr(format_segment(parent.conditions)))
            flag_axis = SearchAxis(CategoricalAxis(flag, pl.Series([True])), has_nan=False)
            used_names = {condition.axis.axis.name for condition in parent.conditions}
            axes = (axis for axis in self.space.coarse_axes if axis.axis.name not in used_names)
            extensions += [(parent, flag_axis, axis) for axis in axes]
        tables = self._count_tables([each[1:] for each in extensions]).values()
        candidates: list[Candidate] = []
        for (parent, _, axis), table in zip(extensions, tables, strict=True):
            cost = np.array([sum(condition.cost for condition in parent.conditions)])
            single = _Parents(axis, [parent.conditions], cost, table[:, :, :1], table.sum(axis=2))
            candidates += next(self._add_conditions([parent.contrast], single))
        return sort_candidates(candidates)

    def _add_conditions(
        self, contrasts: Sequence[Contrast], parents: _Parents
    ) -> Iterator[Iterator[Candidate]]:
        """For each of `contrasts`, extend those `parents` whose cells show some evidence."""
        total = parents.marginal.sum(axis=-1)
        cells = Split.from_sums(parents.sums, total[..., None, None])
        # The cells of a large segment are compared in part with each other, which lowers their z.
        outside_shares = 1 - parents.sums[:, 0].sum(axis=(0, 2)) / total[:, 0].sum()
        for contrast in contrasts:
            z = contrast.compute_evidence(cells).z
            statistics = np.sum(z**2 - 0.5, axis=1, where=z > 0)
            indices = np.flatnonzero(statistics > _MIN_PARENT_STATISTIC * outside_shares.clip(0.6))
            yield self._add_best_conditions(contrast, parents, indices)

    def _add_best_conditions(
        self, contrast: Contrast, parents: _Parents, indices: CodeArray
    ) -> Iterator[Candidate]:
        """Yield the `parents` at `indices` with their best condition, if both parts are needed."""
        if not len(indices):
            return
        sums, costs = parents.sums[:, :, indices], parents.costs[indices]
        total = parents.marginal.sum(axis=-1, keepdims=True)
        best = find_best_conditions(contrast, parents.axis, sums, total[..., 0])
        depth = len(parents.conditions[0]) + 1
        scores = best.gains - best.costs - costs - self.compute_shape_cost(depth)
        is_kept = scores > _MIN_PROMISING_SCORE
        for wider_sums, added_costs in [
            (sums.sum(axis=-1), best.costs),
            (parents.marginal @ best.masks.T, costs),
        ]:
            gains = best.gains - contrast.compute_gains(wider_sums, total)
            gains = np.minimum(gains, contrast.compute_gains(best.sums, wider_sums))
            is_kept &= gains - added_costs - self.axis_cost > _MIN_PROMISING_SCORE
        importances = contrast.compute_importance(Split.from_sums(best.sums, total))
        for i in np.flatnonzero(is_kept)[np.argsort(-scores[is_kept], kind="stable")]:
            condition = Condition.from_mask(parents.axis, best.masks[i])
            conditions = (*parents.conditions[indices[i]], condition)
            yield Candidate(conditions, contrast, scores[i], importances[i])

    def _refine_best(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Return `candidates`, and the refinements of the first ones."""
        refined = map(self._refine_candidate, candidates[:_REFINED_COUNT])
        distinct = {(frozenset(c.conditions), c.contrast): c for c in [*refined, *candidates]}
        return sort_candidates(distinct.values())

    def _refine_candidate(self, candidate: Candidate) -> Candidate:
        """Fit each condition again given the others, on its fine axis and the sampled rows."""
        contrast, conditions, score = candidate.contrast, [*candidate.conditions], candidate.score
        sample, fine_axes = self.space.sample, {a.axis.name: a for a in self.space.fine_axes}
        gain = contrast.compute_gains(sample.sum_rows(sample.match_rows(conditions)), sample.total)
        # The conditions before the last are fitted twice, the second time given the refined ones.
        for index in [*range(len(conditions)), *range(len(conditions) - 1)]:
            current, others = conditions[index], [*conditions[:index], *conditions[index + 1 :]]
            axis = fine_axes[current.axis.axis.name]
            table = sample.count_rows(axis, sample.match_rows(others))
            best = find_best_conditions(contrast, axis, table[:, :, None], sample.total)
            added_cost = RANKING_COST_WEIGHT * (best.costs[0] - current.cost)
            improvement = best.gains[0] - gain - added_cost
            # Where the sample is too small to show the segment, its best condition is noise.
            is_visible = best.gains[0] - best.costs[0] > self.compute_cost(others) + self.axis_cost
            if is_visible and improvement > 1e-6:
                conditions[index] = Condition.from_mask(axis, best.masks[0])
                gain, score = best.gains[0], score + improvement
        return candidate._replace(conditions=tuple(conditions), score=score)


def _drop_overlapping(candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    """Skip each candidate that shares a cell of its count table with an earlier one."""
    kept: defaultdict[object, list[dict[SearchAxis, set[int]]]] = defaultdict(list)
    for candidate in candidates:
        codes = {axis: set(codes) for axis, codes in candidate.conditions}
        earlier = kept[frozenset(codes), candidate.contrast]
        if not any(all(codes[axis] & other[axis] for axis in codes) for other in earlier):
            earlier.append(codes)
            yield candidate
