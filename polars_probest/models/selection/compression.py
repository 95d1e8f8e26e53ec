"""Reduce the size of a model by merging adjacent bins."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from polars_probest.models.factors.class_counts import compute_crosstab
from polars_probest.models.factors.decision import normalize_counts
from polars_probest.models.selection import constants, merging
from polars_probest.models.selection.cross_validation import CrossValidator
from polars_probest.models.selection.design import TermSpec
from polars_probest.models.selection.smoothing import compute_log_likelihood_ratios
from polars_probest.models.selection.training import TrainingSample
from polars_probest.schema.axis import Axis, CodeArray, FloatArray

_PASS_COUNT = 5
# Each row's weight is its loss curvature plus this proportion of the mean curvature, because the
# quadratic approximation underestimates the cost of changing a confident prediction.
_CURVATURE_FLOOR = 0.2


class _ScoreTable:
    """The summed scores of the terms on one grid, with each cell's loss curvature."""

    def __init__(self, terms: Sequence[TermSpec], scores: FloatArray, weights: FloatArray) -> None:
        self.terms, self.axes = terms, terms[0].axes
        self.scores: CodeArray = merging.center_scores(scores, weights).astype(np.float32)
        self.weights: CodeArray = weights.astype(np.float32)
        # For each axis, the first original code of each merged code.
        self.starts = [np.arange(axis.code_count) for axis in self.axes]

    @property
    def cell_count(self) -> int:
        return math.prod(len(starts) - 1 for starts in self.starts)

    def merge_bins(self, index: int, cell_penalty: float) -> None:
        """Remove each edge of axis `index` whose cost is a local minimum below its penalty."""
        scores, weights = (array.swapaxes(index + 1, -1) for array in (self.scores, self.weights))
        if (bin_count := scores.shape[-1] - 2) <= 2:
            return
        costs = merging.compute_merge_costs(scores[..., :bin_count], weights[..., :bin_count])
        is_removed = costs < cell_penalty * self.cell_count / (bin_count + 1)
        is_removed[1:] &= costs[1:] < costs[:-1]
        is_removed[:-1] &= costs[:-1] <= costs[1:]
        if is_removed.any():
            kept = np.flatnonzero(np.concatenate([[True], ~is_removed, [True, True]]))
            merged = merging.average_runs(scores, weights, kept)
            self.scores, self.weights = (array.swapaxes(index + 1, -1) for array in merged)
            self.starts[index] = self.starts[index][kept]


def limit_bin_count(
    training: TrainingSample, axis: Axis, max_bins: int, direction: int = 0
) -> Axis:
    """Return at most `max_bins` supervised bins in place of `axis`, unless `bins` specified it."""
    feature = axis.variable
    if not (feature in training.supervised_features or training.is_undeclared_integer(feature)):
        return axis
    ranked, step_cuts = training.get_ranked_feature(feature), training.cuts.get(feature.name)
    cuts = ranked.get_quantile_cuts(constants.SCORECARD_CANDIDATE_COUNT)
    cuts = cuts if step_cuts is None else np.union1d(cuts, step_cuts)
    if not len(cuts):
        return axis
    bins, shape = ranked.compute_bin_indices(cuts), (training.class_count, len(cuts) + 2)
    counts = compute_crosstab(training.class_indices, bins, training.weights, shape)[:, 1:]
    # The target curve averages the kernel-smoothed rates with those of the optimal step function.
    bandwidth = constants.SCORECARD_BANDWIDTH * constants.compute_bandwidth_scale(counts.sum())
    positions = (counts.sum(axis=0).cumsum() - counts.sum(axis=0) / 2) / counts.sum()
    kernels = [np.exp(-((np.subtract.outer(positions, positions) / bandwidth) ** 2) / 2)]
    if step_cuts is not None and len(step_cuts):
        steps = np.searchsorted(step_cuts, np.append(0, cuts), "right")
        kernels.append(np.equal.outer(steps, steps))
    prior_counts = constants.DEFAULT_ALPHA * normalize_counts(counts.sum(axis=1, keepdims=True), 1)
    scores = np.mean([np.log(counts @ kernel + prior_counts) for kernel in kernels], axis=0)
    starts = merging.find_run_starts(scores, counts, max_bins, direction)
    return training.create_binned_axis(feature, cuts[starts[1:] - 1])


def compress_terms(
    terms: Sequence[TermSpec],
    training: TrainingSample,
    validator: CrossValidator,
    alpha: float,
    variances: FloatArray,
    loss: float,
) -> list[TermSpec]:
    """Return `terms` with at most one term per interaction grid, on a subset of its edges.

    `variances` and `loss` describe the fit on the rows of `validator`. The main effects absorb
    the additive part of the approximation error.
    """
    variances = np.broadcast_to(variances, (validator.class_count, validator.row_count))
    row_weights = variances + _CURVATURE_FLOOR * variances.mean() + 1e-12
    groups: dict[tuple[Axis, ...], list[TermSpec]] = {}
    for term in terms:
        groups.setdefault(term.axes, []).append(term)

    def compute_scores(term: TermSpec) -> FloatArray:
        counts: CodeArray = training.get_class_counts(term.axes).to_dense()[:, None].astype("f4")
        return compute_log_likelihood_ratios(counts, *term, alpha)[:, 0]

    def sum_by_cell(axes: Sequence[Axis], values: FloatArray) -> FloatArray:
        cells, shape = validator.find_cells(axes), [axis.code_count for axis in axes]
        sums = [np.bincount(cells, row, math.prod(shape)) for row in values]
        return np.reshape(sums, (-1, *shape))

    tables, errors = [], np.zeros_like(row_weights)
    # Two grids of the same features must stay nested, so that their table's counts are known.
    grid_counts = Counter(frozenset(axis.name for axis in axes) for axes in groups)
    grids = [axes for axes in groups if grid_counts[frozenset(axis.name for axis in axes)] == 1]
    for axes in [axes for axes in grids if len(axes) > 1 and training.open_ended_axes & {*axes}]:
        scores = np.sum([*map(compute_scores, groups[axes])], axis=0)
        weights = sum_by_cell(axes, row_weights) + 0.01 * row_weights.mean()
        tables.append(table := _ScoreTable(groups.pop(axes), scores, weights))
        errors += table.scores.reshape(len(errors), -1).take(validator.find_cells(axes), axis=1)
    for _ in range(_PASS_COUNT):
        cell_count = constants.BASE_CELL_COUNT + sum(table.cell_count for table in tables)
        cell_penalty = constants.SIZE_PENALTY * loss / cell_count
        for table in tables:
            for index, axis in enumerate(table.axes):
                if axis in training.open_ended_axes:
                    table.merge_bins(index, cell_penalty)

    compressed = []
    for table in tables:
        if (table.weights * table.scores**2).sum() < cell_penalty * table.cell_count / 2:
            continue
        axes = tuple(map(training.coarsen_axis, table.axes, table.starts, strict=True))
        errors -= table.scores.reshape(len(errors), -1).take(validator.find_cells(axes), axis=1)
        # The counts keep their total weight, so that further rows still move the scores.
        parameters = max((term.parameters for term in table.terms), key=lambda each: each.weight)
        weight = sum(term.parameters.weight for term in table.terms)
        term = TermSpec(axes, parameters._replace(weight=weight, offsets=None))
        compressed.append(
            term.add_offsets(training.class_axis, table.scores - compute_scores(term))
        )
    for axes, group in groups.items() if tables else ():
        if len(axes) == 1 and group[-1].parameters.offsets:
            means = sum_by_cell(axes, errors * row_weights)
            means /= sum_by_cell(axes, row_weights) + 5 * row_weights.mean()
            errors -= means.take(validator.find_cells(axes), axis=1)
            group[-1] = group[-1].add_offsets(training.class_axis, means)
    return [term for group in groups.values() for term in group] + compressed
