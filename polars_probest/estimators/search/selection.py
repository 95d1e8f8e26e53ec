"""Test candidate segments on all rows, under the sampling design, and each given those before it.

A pass evaluates the SQL of some conditions, and counts the rows by which of them they meet.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy from scipy.special import stdtr

from polars_probest.estimators.search.candidates import (
    RANKING_COST_WEIGHT,
    Candidate,
    CandidateSearch,
    sort_candidates,
)
from polars_probest.estimators.search.conditions import Condition, format_segment
from polars_probest.estimators.search.requests import select_design, select_grouping_sets
from polars_probest.estimators.search.sample import Masks, SearchSample
from polars_probest.estimators.survey_design import read_weight_sums
from polars_probest.execution.executor import execute_request
from polars_probest.execution.request import EVENT_COUNT, EVENT_PREFIX, CountRequest
from polars_probest.execution.weights import COUNT
from polars_probest.schema.axis import CategoricalAxis, CodeArray, FloatArray
from polars_probest.schema.variables import Variable, make_unique_name
from polars_probest.stats.contrasts import Contrast, Proportions, Split
from polars_probest.stats.design import SamplingDesign, WeightSums
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.precision import estimate_precision

SIGNIFICANCE_LEVEL = 0.05
MAX_SEGMENT_COUNT = 100
# A segment must keep this fraction of its z-score outside the segments before it. With many rows,
# a near-duplicate would otherwise be significant because of a few rows beyond a rounded edge.
_MIN_RETAINED_Z = 1 / 3
# A condition's z-score must be this fraction of the segment's, for the same reason.
_MIN_CONDITION_Z = 1 / 6
# Two segments are near-duplicates if they share more than this fraction of their rows.
_MAX_JACCARD_INDEX = 0.5
_MAX_PASS_CONDITION_COUNT = 20
# A candidate needs no pass if the sample puts it this many standard errors below `_MIN_RETAINED_Z`.
_SCREENING_MARGIN = 2.5
# Stands for the index of the segment of a row that is in none.
_REMAINDER = MAX_SEGMENT_COUNT


class Segment(NamedTuple):
    sql: str
    p_adjusted: float
    # Of shape (frames, 2): the weight and the event weight of all its rows, and of those that no
    # earlier segment has.
    sums: FloatArray
    exclusive_sums: FloatArray
    # The effective sample size of its rate in the first frame, and the degrees of freedom.
    sample_size: float
    degrees_of_freedom: float


@dataclass(frozen=True, eq=False)
class _PatternTable:
    """The rows of one frame, by cluster, by first segment, and by the conditions they meet."""

    # A bit for each condition.
    patterns: CodeArray
    # Selecting a segment updates this array.
    segment_ids: CodeArray
    # Of shape (2, cells): the weight, and the event weight.
    sums: FloatArray
    # The design, the sums of all rows and those of the events; None for independent rows.
    sample: tuple[SamplingDesign, WeightSums, WeightSums] | None

    @classmethod
    def from_predicates(
        cls, request: CountRequest, segments: Sequence[Segment], conditions: Sequence[str]
    ) -> Self:
        code = pl.lit(_REMAINDER << len(conditions), pl.UInt32)
        for index, segment in reversed([*enumerate(segments)]):
            segment_code = pl.lit(index << len(conditions), pl.UInt32)
            code = pl.when(pl.sql_expr(segment.sql)).then(segment_code).otherwise(code)
        for index, sql in enumerate(conditions):
            code += pl.sql_expr(sql).fill_null(False).cast(pl.UInt32) * 2**index
        name = make_unique_name("pattern", request.scan.schema)
        axis = CategoricalAxis(Variable(name, pl.UInt32(), code))
        request = select_grouping_sets(request, [(axis, *request.get_axes("cluster"))])
        cells, design = select_design(execute_request(request)[0].frame, request)
        sample = None
        if design:
            sample = design, read_weight_sums(cells), read_weight_sums(cells, EVENT_PREFIX)
        sums = np.array([cells[COUNT].to_numpy(), cells[EVENT_COUNT].to_numpy()], float)
        codes = cells[axis.key].to_numpy()
        return cls(codes, codes >> len(conditions), sums, sample)

    def estimate_proportions(
        self, is_inside: NDArray[np.bool_], is_compared: NDArray[np.bool_]
    ) -> FloatArray:
        """Return the rates, sample sizes and degrees of freedom of the three fields of `Split`."""
        inside, total = self.sums @ is_inside, self.sums @ is_compared
        split = Split.from_sums(inside[None], total[None])
        rates, sizes = np.array([split.inside, split.outside, split.share])[..., 0].T
        if self.sample is None:
            return np.array([rates, sizes, np.full(3, np.inf)])
        design, totals, events = self.sample
        # The last group holds the rows that are not compared.
        sides = GroupIndex(np.where(is_compared, ~is_inside, 2), 3)
        rate = estimate_precision(design, totals, events, sides)
        compared = GroupIndex((~is_compared).astype(np.intp), 2)
        share = estimate_precision(
            design, totals, totals.scale_weights(is_inside.astype(float)), compared
        )
        degrees = np.append(rate.degrees_of_freedom[:2], share.degrees_of_freedom[0])
        corrected_sizes = np.append(rate.corrected_sizes[:2], share.corrected_sizes[0])
        # A side without rows has no precision to limit the test.
        is_empty = sizes <= 0
        corrected_sizes[is_empty], degrees[is_empty] = 0, np.inf
        return np.array([rates, corrected_sizes, degrees])


class _Test(NamedTuple):
    z: float
    strength: float
    p_value: float
    split: Split
    inside_degrees_of_freedom: float


def select_segments(search: CandidateSearch, top_k: int) -> list[Segment]:
    """Return up to `top_k` significant segments, of which each condition is needed."""
    segments: list[Segment] = []
    sample, pending = search.space.sample, search.find_candidates(40 + 6 * top_k)
    is_remaining = sample.match_rows(())
    while pending:
        batch, conditions = _take_batch(pending)
        predicates = [condition.format_sql() for condition in conditions]
        tables = [
            _PatternTable.from_predicates(r, segments, predicates) for r in search.space.requests
        ]
        selection, earlier_count = _Selection(search, tables, conditions), len(segments)
        for candidate, test in selection.rank_candidates(batch):
            if segment := selection.select_candidate(candidate, test, len(segments)):
                segments.append(segment)
                is_inside = sample.match_rows(candidate.conditions)
                is_remaining = [a & ~b for a, b in zip(is_remaining, is_inside, strict=True)]
            if len(segments) == top_k:
                return segments
        pending = pending[len(batch) :]
        if len(segments) > earlier_count:
            pending = _drop_explained(pending, sample, is_remaining)
    return segments


def _take_batch(candidates: Sequence[Candidate]) -> tuple[list[Candidate], list[Condition]]:
    """Return as many of the first `candidates` as one pass can test, and their conditions."""
    batch: list[Candidate] = []
    conditions: dict[Condition, None] = {}
    for candidate in candidates:
        if len(conditions.keys() | candidate.conditions) > _MAX_PASS_CONDITION_COUNT:
            break
        batch.append(candidate)
        conditions |= dict.fromkeys(candidate.conditions)
    return batch, [*conditions]


def _drop_explained(
    candidates: Sequence[Candidate], sample: SearchSample, is_remaining: Masks
) -> list[Candidate]:
    """Omit the `candidates` that clearly lose their evidence among the rows `is_remaining`."""
    totals, kept = np.stack([sample.total, sample.sum_rows(is_remaining)], axis=-1), []
    for candidate in candidates:
        is_inside = sample.match_rows(candidate.conditions)
        is_exclusive = [*map(np.logical_and, is_inside, is_remaining, strict=True)]
        inside = np.stack([sample.sum_rows(is_inside), sample.sum_rows(is_exclusive)], axis=-1)
        z, remaining_z = candidate.contrast.compute_evidence(Split.from_sums(inside, totals)).z
        if remaining_z > _MIN_RETAINED_Z * z - _SCREENING_MARGIN:
            kept.append(candidate)
    return kept


class _Selection(NamedTuple):
    search: CandidateSearch
    tables: Sequence[_PatternTable]
    # The condition of each bit of a pattern.
    conditions: Sequence[Condition]

    def rank_candidates(self, candidates: Sequence[Candidate]) -> list[tuple[Candidate, _Test]]:
        """Test `candidates` against all other rows, and sort them by the result."""
        tests = {}
        for candidate in candidates:
            test = self._run_test(candidate.contrast, candidate.conditions, self._match_cells(()))
            cost = self.search.compute_cost(candidate.conditions)
            score = test.strength**2 / 2 - RANKING_COST_WEIGHT * cost
            importance = float(candidate.contrast.compute_importance(test.split))
            tests[candidate._replace(score=score, importance=importance)] = test
        return [(candidate, tests[candidate]) for candidate in sort_candidates(tests)]

    def select_candidate(self, candidate: Candidate, overall: _Test, index: int) -> Segment | None:
        """Make `candidate` segment `index`, if it adds to the earlier ones."""
        conditions, contrast = candidate.conditions, candidate.contrast
        multiplicity = math.exp(self.search.compute_cost(conditions))
        is_inside = self._match_cells(conditions)
        if overall.p_value * multiplicity >= SIGNIFICANCE_LEVEL or self._is_duplicate(is_inside):
            return None
        is_remaining = [table.segment_ids == _REMAINDER for table in self.tables]
        conditional = self._run_test(contrast, conditions, is_remaining)
        p_adjusted = max(overall.p_value, conditional.p_value) * multiplicity
        if p_adjusted >= SIGNIFICANCE_LEVEL or conditional.z < _MIN_RETAINED_Z * overall.z:
            return None
        for condition in conditions if conditions[1:] else ():
            is_parent = self._match_cells([each for each in conditions if each != condition])
            test = self._run_test(contrast, [condition], is_parent)
            p_value = test.p_value * math.exp(condition.cost + self.search.axis_cost)
            if p_value >= SIGNIFICANCE_LEVEL or test.z < _MIN_CONDITION_Z * overall.z:
                return None

        is_exclusive = [*map(np.logical_and, is_inside, is_remaining, strict=True)]
        for table, mask in zip(self.tables, is_exclusive, strict=True):
            table.segment_ids[mask] = index
        names = self.search.space.requests[0].roles["outcome"]
        return Segment(
            format_segment(sorted(conditions, key=lambda each: names.index(each.axis.axis.name))),
            p_adjusted,
            self._sum_cells(is_inside),
            self._sum_cells(is_exclusive),
            overall.split.inside.sizes[0],
            overall.inside_degrees_of_freedom,
        )

    def _is_duplicate(self, is_inside: Masks) -> bool:
        """Compare with each earlier segment, among the rows that those before it leave."""
        sizes, shared = np.zeros((2, _REMAINDER + 1))
        for table, mask in zip(self.tables, is_inside, strict=True):
            sizes += np.bincount(table.segment_ids, table.sums[0], len(sizes))
            shared += np.bincount(table.segment_ids, table.sums[0] * mask, len(sizes))
        unions = sizes + shared.sum() - shared.cumsum()
        return bool((shared > _MAX_JACCARD_INDEX * unions)[(sizes > 0)[:-1].nonzero()].any())

    def _run_test(
        self, contrast: Contrast, conditions: Sequence[Condition], is_compared: Masks
    ) -> _Test:
        """Test the rows that meet `conditions` against the others, among those `is_compared`."""
        estimates = [
            table.estimate_proportions(is_match & mask, mask)
            for table, is_match, mask in zip(
                self.tables, self._match_cells(conditions), is_compared, strict=True
            )
        ]
        rates, sizes, degrees = np.stack(estimates, axis=-1)
        split = Split(*map(Proportions, rates, sizes, strict=True))
        z, strength = map(float, contrast.compute_evidence(split))
        p_value = float(stdtr(degrees.min(), -z)) if degrees.min() > 0 else 1.0
        return _Test(z, max(strength, 0), p_value, split, degrees[0, 0])

    def _match_cells(self, conditions: Sequence[Condition]) -> Masks:
        bits = sum(1 << self.conditions.index(condition) for condition in conditions)
        return [table.patterns & bits == bits for table in self.tables]

    def _sum_cells(self, masks: Masks) -> FloatArray:
        return np.array([table.sums @ mask for table, mask in zip(self.tables, masks, strict=True)])
