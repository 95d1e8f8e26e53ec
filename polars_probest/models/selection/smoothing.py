"""Convert counts to smoothed log-likelihood ratios, log P(class | cell) - log P(class).

Every `counts` array has the shape (class_count, fold_count, *code_counts), and folds are
independent. Results have the same shape, and are defined up to a constant per cell.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
lazy from scipy.optimize import isotonic_regression

from polars_probest.models.factors.decision import compute_safe_log, normalize_counts
from polars_probest.models.factors.terms import ScoringParameters
from polars_probest.models.selection.merging import group_levels
from polars_probest.schema.axis import (
    Axis,
    BinnedAxis,
    CategoricalAxis,
    FloatArray,
    filter_binned_axes,
)

_EPSILON = 1e-6
_MAX_SMOOTHED_CODE_COUNT = 256


def compute_log_likelihood_ratios(
    counts: FloatArray, axes: Sequence[Axis], parameters: ScoringParameters, alpha: float
) -> FloatArray:
    alpha *= parameters.alpha_multiplier
    if parameters.method == "naive":
        scores = _compute_naive_scores(counts, axes[0], alpha)
    elif parameters.is_linear:
        scores = _compute_linear_scores(counts, filter_binned_axes(axes)[0], alpha)
    else:
        class_totals = counts.sum(axis=tuple(range(2, counts.ndim)), keepdims=True)
        prior = normalize_counts(class_totals, _EPSILON)
        smoothed = smooth_counts(counts, axes, parameters.bandwidth)
        scores = _compute_shrunk_scores(smoothed, prior, alpha)
    if parameters.max_bins:
        scores = _apply_scorecard_constraints(scores, counts, axes[0], parameters.max_bins)
    scores *= parameters.weight
    if parameters.offsets:
        scores += parameters.offsets.values.reshape(-1, 1, *counts.shape[2:])[: len(counts)]
        if parameters.max_bins:
            scores = _apply_scorecard_constraints(scores, counts, axes[0], parameters.max_bins)
    if parameters.monotone:
        return _enforce_monotonicity(scores, counts, axes, parameters.monotone)
    return scores


def _apply_scorecard_constraints(
    scores: FloatArray, counts: FloatArray, axis: Axis, max_bins: int
) -> FloatArray:
    """Give each group of levels one score, and order two classes' scores as their rates are."""
    scores = scores.copy()
    scores -= scores[0].copy()
    for fold_scores, fold_counts in zip(scores.swapaxes(0, 1), counts.swapaxes(0, 1), strict=True):
        cells = np.flatnonzero(fold_counts.any(axis=0))
        cell_scores, cell_counts = fold_scores[:, cells], fold_counts[:, cells]
        groups = np.arange(len(cells))
        if isinstance(axis, CategoricalAxis) and len(cells) > 2:
            groups = group_levels(cell_scores, cell_counts, max_bins)
        elif isinstance(axis, BinnedAxis) and axis.bin_count <= max_bins:
            # An update can add rows beyond the outer edges. They join the outer bins.
            bins = np.where(cells < axis.missing_code, cells.clip(1, axis.bin_count), cells)
            groups = np.unique(bins, return_inverse=True)[1]
        cell_totals = cell_counts.sum(axis=0)
        totals = np.bincount(groups, cell_totals)
        means = np.array([np.bincount(groups, row * cell_totals) / totals for row in cell_scores])
        if len(means) == 2 and len(cells):
            order = np.argsort(np.bincount(groups, cell_counts[1]) / totals, kind="stable")
            means[1, order] = isotonic_regression(means[1, order], weights=totals[order]).x
        fold_scores[:, cells] = means[:, groups]
    return scores


def _enforce_monotonicity(
    scores: FloatArray, counts: FloatArray, axes: Sequence[Axis], directions: Sequence[int]
) -> FloatArray:
    """Project two-class `scores` onto log-odds that follow `directions` along each axis."""
    log_odds, totals = (scores[1] - scores[0]).astype(float), counts.sum(axis=0) + _EPSILON

    def get_view(array: FloatArray, index: int) -> FloatArray:
        """Return a view in which the log-odds must increase along the last dimension."""
        view = np.moveaxis(array, index + 1, -1)[..., : axes[index].missing_code]
        return view[..., :: directions[index]]

    indices = np.flatnonzero(directions).tolist()
    for index in indices:
        view, weights = get_view(log_odds, index), get_view(totals, index)
        # Each slice is offset above the previous one, so that one call fits all of them.
        slice_indices = np.arange(math.prod(view.shape[:-1])).reshape(*view.shape[:-1], 1)
        offsets = slice_indices * (np.ptp(log_odds) + 1)
        fitted = isotonic_regression((view + offsets).ravel(), weights=weights.ravel()).x
        view[:] = fitted.reshape(view.shape) - offsets
    for index in indices:
        # Isotonic regression along one axis can violate another; a cumulative maximum cannot.
        view = get_view(log_odds, index)
        view[:] = np.maximum.accumulate(view, axis=-1)
    return np.stack([np.zeros_like(log_odds), log_odds]).astype(scores.dtype)


def _compute_naive_scores(counts: FloatArray, axis: Axis, alpha: float) -> FloatArray:
    """Return log P(value | class) with Laplace smoothing `alpha`, or 0 for an unobserved value."""
    is_observed = counts.sum(axis=0) > 0
    is_possible = is_observed.copy()
    if isinstance(axis, BinnedAxis):
        is_possible[:, 1 : axis.bin_count + 1] = True
    totals = counts.sum(axis=2, keepdims=True) + alpha * is_possible.sum(axis=1, keepdims=True)
    likelihoods = (counts + alpha) / np.where(totals > 0, totals, 1)
    return np.where(is_observed, compute_safe_log(likelihoods), 0)


def compute_bin_centers(axis: BinnedAxis) -> FloatArray:
    """Return the center of each non-missing code, scaled so that the inner edges span 0 to 1."""
    # The outer edges are the extremes of the data, so the outer centers are extrapolated.
    first, last = axis.edges[1], axis.edges[-2]
    if axis.domain.is_float:
        edges = (np.array(axis.edges[1:-1]) / 2 - first / 2) / (last / 2 - first / 2)
    else:
        edges = np.array([(edge - first) / (last - first) for edge in axis.edges[1:-1]])
    centers = (edges[:-1] + edges[1:]) / 2
    low, high = 2 * centers[0] - centers[1], 2 * centers[-1] - centers[-2]
    return np.concatenate([[low, low], centers, [high, high]])


def _compute_linear_scores(counts: FloatArray, axis: BinnedAxis, alpha: float) -> FloatArray:
    """Return linear discriminant scores of the bin centers, or 0 for a missing value."""
    centers = compute_bin_centers(axis)
    counts = counts[..., : axis.missing_code]
    class_totals = counts.sum(axis=2, keepdims=True)
    total = class_totals.sum(axis=0) + _EPSILON
    offsets = centers - (counts @ centers).sum(axis=0)[:, None] / total
    means = (counts * offsets).sum(axis=2, keepdims=True) / (class_totals + max(alpha, _EPSILON))
    variance = (counts.sum(axis=0) * offsets**2).sum(axis=1, keepdims=True) / total + _EPSILON
    # A factor of 1 would give the within-class variance, which is near 0 for separated classes.
    variance = variance - 0.8 * (class_totals * means**2).sum(axis=0) / total
    scores = means * (offsets - means / 2) / variance
    return np.concatenate([scores, np.zeros((*scores.shape[:2], 2))], axis=2, dtype=counts.dtype)


def smooth_counts(counts: FloatArray, axes: Sequence[Axis], bandwidth: float) -> FloatArray:
    """Convolve `counts` with a Gaussian kernel along each ordered axis."""
    for dimension, axis in enumerate(axes, 2):
        if bandwidth and 2 < axis.ordered_code_count <= _MAX_SMOOTHED_CODE_COUNT:
            kernel = _build_smoothing_matrix(axis.ordered_code_count, bandwidth, counts.dtype)
            slices = counts.reshape(-1, len(kernel), math.prod(counts.shape[dimension + 1 :]))
            smoothed = slices[..., 0] @ kernel if dimension == counts.ndim - 1 else kernel @ slices
            counts = smoothed.reshape(counts.shape)
    return counts


def _compute_shrunk_scores(
    counts: FloatArray, prior: FloatArray, prior_strength: float
) -> FloatArray:
    """Return the log ratio of each cell's posterior class distribution to its parent's.

    The parent is `prior` for one feature, and the product of the marginals for several. Cells
    are shrunk toward it by `prior_strength` rows, so an empty cell scores 0.
    """
    dimensions, prior_strength = range(2, counts.ndim), max(prior_strength, _EPSILON)

    def compute_ratios(counts: FloatArray, parent: FloatArray) -> FloatArray:
        ratios = counts / parent
        ratios += prior_strength
        ratios /= counts.sum(axis=0) + prior_strength
        return ratios

    parent = prior
    if len(dimensions) > 1:
        for dimension in dimensions:
            marginal = _sum_other_dimensions(counts, dimension)
            # The exponent tempers the product, because interacting features tend to correlate.
            parent = parent * compute_ratios(marginal, prior) ** len(dimensions) ** -0.5
        # These operations are in place because they dominate the search time.
        parent /= parent.sum(axis=0)
        np.maximum(parent, _EPSILON**2, out=parent)
    scores = compute_ratios(counts, parent)
    return np.log(scores, out=scores)


def _sum_other_dimensions(counts: FloatArray, dimension: int) -> FloatArray:
    """Sum `counts` over all code dimensions but `dimension`, three times as fast as `sum` does."""
    marginal = np.einsum(counts, range(counts.ndim), [0, 1, dimension])
    return np.expand_dims(marginal, tuple({*range(2, counts.ndim)} - {dimension}))


@lru_cache(maxsize=256)
def _build_smoothing_matrix(ordered_count: int, bandwidth: float, dtype: np.dtype) -> FloatArray:
    """Build a Gaussian kernel over `ordered_count` codes; `bandwidth` is a proportion of them."""
    codes = np.arange(ordered_count)
    distances = np.subtract.outer(codes, codes) / (bandwidth * ordered_count)
    kernel = np.eye(ordered_count + 2, dtype=dtype)
    kernel[:ordered_count, :ordered_count] = np.exp(-(distances**2) / 2) * (np.abs(distances) < 4)
    return kernel
