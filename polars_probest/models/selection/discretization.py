"""Supervised discretization: find the bins that maximize a penalized likelihood."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.execution.summary import extract_finite_values
from polars_probest.models.factors.class_counts import compute_crosstab
from polars_probest.schema.axis import BinnedAxis, CodeArray, FloatArray
from polars_probest.schema.binning import spacing
from polars_probest.schema.binning.edges import fit_binned_axis, round_edges_to_microseconds
from polars_probest.schema.binning.sketch import ColumnSummary
from polars_probest.schema.binning.specs import RegularBins, SupervisedBins
from polars_probest.schema.numeric_domain import Number, NumericDomain
from polars_probest.schema.variables import Variable

MAX_CANDIDATE_COUNT = 160
# The limit on candidate_count ** 2 * class_count * stratum_count.
_MAX_OPERATION_COUNT = 2**19
_MAX_STRATUM_COUNT = 64
# With more classes, the limit above leaves too few candidates, so cuts are found greedily.
_MAX_CLASS_COUNT = 40
_MAX_POINT_MASS_COUNT = 12


@dataclass(frozen=True, eq=False)
class RankedFeature:
    """A sampled feature, encoded as ranks among its distinct finite `values`.

    A cut is the first rank of a bin.
    """

    variable: Variable
    values: NDArray[Any]
    # The rows with a finite value, sorted by value, and their ranks.
    row_indices: CodeArray
    ranks: CodeArray
    row_count: int
    # The range over all rows, which the edges must cover.
    value_range: ColumnSummary | None
    _quantile_cuts: dict[int, CodeArray] = field(default_factory=dict)
    _edges: dict[int, Number] = field(default_factory=dict)

    @classmethod
    def from_sample(
        cls, sample: pl.DataFrame, variable: Variable, value_range: ColumnSummary | None
    ) -> RankedFeature:
        values, rows = extract_finite_values(sample.select(variable.key).with_row_index(), variable)
        order = np.argsort(values)
        values = values[order]
        is_first = np.concatenate([[True], values[1:] != values[:-1]])[: len(values)]
        row_indices, ranks = rows["index"].to_numpy().astype(np.intp)[order], is_first.cumsum() - 1
        return cls(variable, values[is_first], row_indices, ranks, sample.height, value_range)

    @cached_property
    def rank_offsets(self) -> CodeArray:
        """The offset of each rank in `row_indices`, followed by their length."""
        return np.concatenate([[0], np.bincount(self.ranks).cumsum()])

    def get_quantile_cuts(self, bin_count: int) -> CodeArray:
        """Return cuts for about `bin_count` equal-frequency bins; a heavy value gets its own."""
        if len(self.values) <= bin_count:
            return np.arange(1, len(self.values))
        if bin_count not in self._quantile_cuts:
            # Capping each value's count at one bin leaves more bins for the other values.
            bin_size = len(self.ranks) / bin_count
            counts = np.minimum(np.diff(self.rank_offsets), bin_size)
            targets = np.arange(1, bin_count) * (counts.sum() / bin_count)
            cuts = np.searchsorted(np.cumsum(counts) - counts / 2, targets)
            heavy_ranks = np.flatnonzero(counts >= bin_size)
            cuts = np.unique(np.concatenate([cuts, heavy_ranks, heavy_ranks + 1]))
            self._quantile_cuts[bin_count] = cuts[(cuts > 0) & (cuts < len(self.values))]
        return self._quantile_cuts[bin_count]

    def refine_cuts(self, cuts: CodeArray, bin_count: int) -> CodeArray:
        """Return `cuts` plus the quantile cuts that are over a third of a bin away from them."""
        quantile_cuts = self.get_quantile_cuts(bin_count)
        offsets = np.subtract.outer(self.rank_offsets[quantile_cuts], self.rank_offsets[cuts])
        is_distant = (np.abs(offsets) > len(self.ranks) / bin_count / 3).all(axis=1)
        return np.union1d(cuts, quantile_cuts[is_distant])

    def compute_bin_indices(
        self, cuts: CodeArray, first_index: int = 1, missing_index: int = 0
    ) -> CodeArray:
        """Return each row's bin under `cuts`, or `missing_index` if its value is not finite."""
        indices = np.append(np.arange(len(cuts) + 1) + first_index, missing_index)
        rank_counts = np.diff([0, *cuts.tolist(), len(self.values), len(self.values) + 1])
        return indices.astype(np.uint32).repeat(rank_counts).take(self._row_ranks)

    @cached_property
    def _row_ranks(self) -> CodeArray:
        row_ranks = np.full(self.row_count, len(self.values))
        row_ranks[self.row_indices] = self.ranks
        return row_ranks

    def create_axis(self, cuts: CodeArray, is_bounded: bool = True) -> BinnedAxis:
        """Create an axis with an edge per cut and, if `is_bounded`, at the extremes of the data."""
        if self.value_range is None:
            return fit_binned_axis(self.variable, RegularBins(1), None)
        domain = NumericDomain(SupervisedBins().get_edge_dtype(self.variable.dtype))
        new_cuts = np.array([cut for cut in cuts.tolist() if cut not in self._edges], np.intp)
        bounds = self.values[new_cuts - 1].tolist(), self.values[new_cuts].tolist()
        for cut, lower, upper in zip(new_cuts.tolist(), *bounds, strict=True):
            self._edges[cut] = spacing.compute_midpoint_edge(domain, lower, upper)
        inner_edges = [self._edges[cut] for cut in cuts.tolist()]
        minimum, maximum = self.value_range.minimum, self.value_range.maximum
        edges = spacing.add_outer_edges(domain, minimum, maximum, inner_edges)
        edges = round_edges_to_microseconds(domain, edges)
        return BinnedAxis(
            self.variable, tuple(edges if is_bounded or len(edges) < 3 else edges[1:-1]), domain
        )


def find_optimal_cuts(
    feature: RankedFeature,
    class_indices: CodeArray,
    weights: FloatArray,
    strata: CodeArray | None = None,
    max_candidate_count: int = MAX_CANDIDATE_COUNT,
) -> CodeArray:
    """Return the cuts of `feature` that best predict `class_indices` within each of `strata`."""
    if len(feature.values) < 2:
        return np.empty(0, np.intp)
    if class_indices.max() >= _MAX_CLASS_COUNT:
        return _find_greedy_cuts(feature, class_indices, weights)
    class_count = int(class_indices.max()) + 1
    stratum_count = 1 if strata is None else int(strata.max()) + 1
    group_count = class_count * stratum_count
    groups = class_indices if strata is None else class_indices * stratum_count + strata
    groups, weights = groups[feature.row_indices], weights[feature.row_indices]

    def accumulate_counts(bins: CodeArray, bin_count: int, rows: slice = slice(None)) -> FloatArray:
        """Return cumulative counts of shape (class_count, stratum_count, bin_count + 1)."""
        shape = group_count, bin_count + 1
        counts = compute_crosstab(groups[rows], bins + 1, weights[rows], shape)
        return counts.reshape(class_count, stratum_count, -1).cumsum(2)

    candidate_count = np.clip(math.sqrt(_MAX_OPERATION_COUNT / group_count), 4, max_candidate_count)
    bounds = np.union1d([0, len(feature.values)], feature.get_quantile_cuts(int(candidate_count)))
    if strata is None:
        point_masses = _find_informative_point_masses(feature, groups, weights)
        bounds = np.union1d(bounds, np.append(point_masses, point_masses + 1))
    sizes = np.diff(feature.rank_offsets[bounds])
    cumulative = accumulate_counts(np.repeat(np.arange(len(sizes)), sizes), len(sizes))
    selected = _find_optimal_partition(cumulative)

    # Refine each cut over the ranks between its two neighboring candidates.
    cuts = bounds[selected]
    for position, index in enumerate(selected[1:-1], 1):
        low, high = bounds[index - 1], bounds[index + 1]
        if high - low > 2:
            rows = slice(feature.rank_offsets[low], feature.rank_offsets[high])
            step = math.ceil((high - low) * group_count / _MAX_OPERATION_COUNT)
            fine_bins = (feature.ranks[rows] - low) // step
            increments = accumulate_counts(fine_bins, math.ceil((high - low) / step), rows)
            fine = cumulative[..., index - 1 : index] + increments[..., 1:-1]
            left, right = (cumulative[..., selected[position + side], None] for side in (-1, 1))
            losses = _compute_bin_losses(fine - left) + _compute_bin_losses(right - fine)
            cuts[position] = low + step * (1 + np.argmin(losses))
    return np.unique(cuts[1:-1])


def find_joint_cuts(
    features: Sequence[RankedFeature],
    class_indices: CodeArray,
    weights: FloatArray,
    fixed_codes: Sequence[CodeArray],
    max_candidate_count: int = MAX_CANDIDATE_COUNT,
) -> list[CodeArray]:
    """Return cuts for one table of `features` and `fixed_codes`, by coordinate descent.

    Each feature is stratified by up to two others, which finds patterns such as XOR.
    """
    cuts = [feature.get_quantile_cuts(4) for feature in features]
    for _ in range(2 if 1 < len(features) <= 3 else 1):
        for index, feature in enumerate(features):
            columns = [*map(RankedFeature.compute_bin_indices, features, cuts, strict=True)]
            strata = _combine_strata([*fixed_codes, *columns[:index], *columns[index + 1 :]])
            cuts[index] = find_optimal_cuts(
                feature, class_indices, weights, strata, max_candidate_count
            )
    return cuts


def count_trend_reversals(
    feature: RankedFeature, class_indices: CodeArray, weights: FloatArray
) -> int:
    """Count the direction changes of the majority class's rate over the optimal bins."""
    is_majority = (class_indices == np.bincount(class_indices, weights).argmax()).astype(np.intp)
    bins = feature.compute_bin_indices(find_optimal_cuts(feature, is_majority, weights))
    rates = np.bincount(bins, weights * is_majority)[1:] / np.bincount(bins, weights)[1:]
    return int(np.count_nonzero(np.diff(np.diff(rates) > 0)))


def _find_informative_point_masses(
    feature: RankedFeature, class_indices: CodeArray, weights: FloatArray
) -> CodeArray:
    """Return the ranks of repeated values with an atypical class distribution, such as -9.

    `class_indices` and `weights` are in the order of `feature.row_indices`.
    """
    repeated = np.flatnonzero(np.diff(feature.rank_offsets) >= 5)
    if not len(repeated) or len(feature.values) <= MAX_CANDIDATE_COUNT // 2:
        return repeated[:0]
    columns = np.full(len(feature.values), len(repeated))
    columns[repeated] = np.arange(len(repeated))
    totals = np.bincount(class_indices, weights)
    shape = len(totals), len(repeated) + 1
    counts = compute_crosstab(class_indices, columns[feature.ranks], weights, shape)[:, None, :-1]
    prior_losses = -np.log(np.maximum(totals / totals.sum(), 1e-300)) @ counts[:, 0]
    gains = prior_losses - _compute_bin_losses(counts)
    best = np.argsort(-gains, kind="stable")[:_MAX_POINT_MASS_COUNT]
    return repeated[best[gains[best] > math.log(shape[1]) + len(totals)]]


def _find_greedy_cuts(
    feature: RankedFeature, class_indices: CodeArray, weights: FloatArray
) -> CodeArray:
    """Split every bin at its best rank until no split gains, in time independent of the classes."""
    class_indices, weights = class_indices[feature.row_indices], weights[feature.row_indices]
    class_order = np.argsort(class_indices, kind="stable")
    is_boundary = np.append(np.diff(feature.ranks) > 0, False)
    is_bin_start = np.arange(len(weights)) == 0

    def sum_segments(values: FloatArray, is_start: CodeArray) -> tuple[FloatArray, FloatArray]:
        """Return each element's cumulative sum within its segment, and the segment's total."""
        starts, segments, sums = np.flatnonzero(is_start), is_start.cumsum() - 1, values.cumsum()
        return sums - (sums - values)[starts][segments], np.add.reduceat(values, starts)[segments]

    for _ in range(40):
        starts, bins = np.flatnonzero(is_bin_start), np.cumsum(is_bin_start) - 1
        keys = class_indices[class_order] * len(starts) + bins[class_order]
        is_new_key = np.diff(keys, prepend=-1) != 0
        # The change in a class's log-likelihood when one row moves to the left of the split.
        moved, changes = weights[class_order], np.empty(len(weights))
        left, total = sum_segments(moved, is_new_key)
        after = _compute_xlogx(left) + _compute_xlogx(total - left)
        changes[class_order] = (
            after - _compute_xlogx(left - moved) - _compute_xlogx(total - left + moved)
        )
        left, total = sum_segments(weights, is_bin_start)
        gains = sum_segments(changes, is_bin_start)[0] + _compute_xlogx(total)
        gains = gains - _compute_xlogx(left) - _compute_xlogx(total - left)
        # The penalty is the code length of the split position and of each class's side.
        class_counts = np.bincount(bins[class_order][is_new_key])[bins]
        gains = np.where(is_boundary, gains - np.log(total + 1) - class_counts * math.log(3), 0)
        best = np.flatnonzero((gains > 0) & (gains == np.maximum.reduceat(gains, starts)[bins]))
        if not len(best):
            break
        is_bin_start[best[np.unique(bins[best], return_index=True)[1]] + 1] = True
    return feature.ranks[np.flatnonzero(is_bin_start)[1:]]


def _combine_strata(columns: Sequence[CodeArray]) -> CodeArray | None:
    """Factorize one or two code `columns`; return None otherwise, or for too many strata."""
    if len(columns) not in (1, 2):
        return None
    combined = np.ravel_multi_index(tuple(columns), [int(codes.max()) + 1 for codes in columns])
    levels, strata = np.unique(combined, return_inverse=True)
    return strata if len(levels) <= _MAX_STRATUM_COUNT else None


def _compute_bin_losses(counts: FloatArray) -> FloatArray:
    """Return each bin's plug-in log-loss, from `counts` of shape (classes, strata, bins)."""
    return (_compute_xlogx(counts.sum(axis=0)) - _compute_xlogx(counts).sum(axis=0)).sum(axis=0)


def _compute_xlogx(values: FloatArray) -> FloatArray:
    return values * np.log(np.maximum(values, 1e-300))


def _find_optimal_partition(cumulative: FloatArray) -> list[int]:
    """Return the boundaries that minimize the penalized loss, by dynamic programming.

    `cumulative` has the shape (class_count, stratum_count, boundary_count).
    """
    class_count, stratum_count, boundary_count = cumulative.shape
    stops, starts = np.tri(boundary_count, k=-1, dtype=bool).nonzero()
    counts = np.asarray(cumulative.take(stops, axis=2) - cumulative.take(starts, axis=2))
    # A bin's penalty is the code length of its position and, per stratum, of the set of classes
    # that it contains and of their proportions (as in BIC).
    present_counts = np.arange(class_count + 1).clip(1)
    parameter_penalty = math.log(max(cumulative[..., -1].sum() / stratum_count, 2)) / 2
    penalties = (present_counts - 1) * parameter_penalty
    penalties += present_counts * np.log(class_count / present_counts)
    losses = _compute_bin_losses(counts) + penalties[(counts > 0).sum(axis=0)].sum(axis=0)
    losses += math.log(max(boundary_count - 2, 1))
    bin_losses = np.full((boundary_count, boundary_count), np.inf)
    bin_losses[stops, starts], bin_losses[0, 0] = losses, 0
    # Each iteration allows one more bin. There are few, so this is faster than one per boundary.
    best_losses = bin_losses[:, 0]
    while ((new_losses := (bin_losses + best_losses).min(axis=1)) < best_losses).any():
        best_losses = new_losses
    predecessors = (bin_losses + best_losses).argmin(axis=1).tolist()
    boundaries = [boundary_count - 1]
    while boundaries[-1]:
        boundaries.append(predecessors[boundaries[-1]])
    return boundaries[::-1]
