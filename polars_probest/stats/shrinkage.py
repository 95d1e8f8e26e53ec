"""Empirical Bayes: each group's proportions are a Dirichlet draw around a prior mean."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.optimize import minimize_scalar
lazy from scipy.special import betaln

from polars_probest.schema.axis import FloatArray
from polars_probest.stats.groups import GroupIndex


@np.errstate(divide="ignore", invalid="ignore")
def shrink_proportions(
    shrink: bool | float,
    counts: FloatArray,
    overall_proportions: FloatArray,
    groups: GroupIndex,
    outcomes: GroupIndex,
    variables: Sequence[GroupIndex] = (),
) -> FloatArray:
    """Return the posterior mean of each proportion.

    Parameters
    ----------
    shrink
        The prior's weight in rows; or True to estimate it.
    counts, overall_proportions, groups, outcomes
        For each pair of a group and an outcome: its effective count, the outcome's proportion in
        all rows, and the two indices.
    variables
        For each of several variables that define the groups, the level of each group. With
        `shrink=True`, their main effects move the prior mean away from the overall proportions.
        Every group must then list every outcome.
    """
    sizes, prior_means = groups.sum_by_group(counts), overall_proportions
    if not isinstance(shrink, bool | np.bool_):
        return _compute_posterior_means(counts, sizes[groups.group_ids], prior_means, shrink)
    # Coarse variables go first, so that one nested in another adds only what that one leaves.
    for variable in sorted(variables, key=lambda variable: variable.group_count):
        if variable.group_count < groups.group_count:
            levels = groups.merge_groups(variable)
            expected_counts = prior_means * sizes[groups.group_ids]
            prior_means = prior_means * _estimate_main_effects(
                counts, expected_counts, levels, outcomes
            )
            prior_means /= groups.sum_by_group(prior_means)[groups.group_ids]
    strength = _estimate_prior_strength(counts, prior_means, sizes)
    return _compute_posterior_means(counts, sizes[groups.group_ids], prior_means, strength)


def shrink_rates(
    shrink: bool | float,
    rates: FloatArray,
    sample_sizes: FloatArray,
    overall_rate: float,
    variables: Sequence[GroupIndex] = (),
) -> FloatArray:
    """Apply `shrink_proportions` to the two outcomes of an event. An empty group's rate is NaN."""
    group_count, rates = len(rates), np.nan_to_num(rates)
    counts = np.concatenate([rates * sample_sizes, (1 - rates) * sample_sizes])
    overall_proportions = np.repeat([overall_rate, 1 - overall_rate], group_count)
    groups = GroupIndex(np.tile(np.arange(group_count), 2), group_count)
    outcomes = GroupIndex(np.repeat([0, 1], group_count), 2)
    proportions = shrink_proportions(
        shrink, counts, overall_proportions, groups, outcomes, variables
    )
    return proportions[:group_count]


def _estimate_main_effects(
    counts: FloatArray, expected_counts: FloatArray, levels: GroupIndex, outcomes: GroupIndex
) -> FloatArray:
    """Return the shrunken ratio of observed to expected counts, by level and outcome."""
    cells = levels.intersect_groups(outcomes)
    level_sizes, observed = levels.sum_by_group(counts), cells.sum_by_group(counts)
    sizes = level_sizes[cells.map_to_parent_groups(levels).group_ids]
    prior_means = cells.sum_by_group(expected_counts) / sizes
    strength = _estimate_prior_strength(observed, prior_means, level_sizes)
    ratios = _compute_posterior_means(observed, sizes, prior_means, strength) / prior_means
    return np.where(prior_means > 0, ratios, 1)[cells.group_ids]


def _compute_posterior_means(
    counts: FloatArray, sizes: FloatArray, prior_means: FloatArray, strength: float
) -> FloatArray:
    return np.where(sizes > 0, (counts + strength * prior_means) / (sizes + strength), prior_means)


def _estimate_prior_strength(
    counts: FloatArray, prior_means: FloatArray, sizes: FloatArray
) -> float:
    """Return the Dirichlet concentration that best explains `counts`, given each group's size."""
    sizes, occurs = sizes[sizes > 0], (counts > 0) & (prior_means > 0)
    if len(sizes) < 2:
        return 0.0
    median_size, max_log_strength = float(np.median(sizes)), np.log(max(sizes.sum(), 2))
    sizes, size_repeats = np.unique(sizes, return_counts=True)
    # `np.unique` is faster on complex numbers than on pairs.
    pairs, pair_repeats = np.unique(counts[occurs] + 1j * prior_means[occurs], return_counts=True)

    def compute_loss(log_strength: float) -> float:
        strength = np.exp(log_strength)
        log_likelihood = size_repeats @ betaln(strength, sizes)
        log_likelihood -= pair_repeats @ betaln(strength * pairs.imag, pairs.real)
        # A uniform prior on a median group's shrinkage factor. The likelihood alone often peaks
        # at an infinite strength, which would give all groups the same proportions.
        return -float(log_likelihood + log_strength - 2 * np.log(strength + median_size))

    # The loss can have two local minima, so a grid search brackets the global one.
    grid = np.linspace(-7, max_log_strength, 24)
    best = int(np.argmin([compute_loss(point) for point in grid]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    return float(np.exp(minimize_scalar(compute_loss, bounds=bounds, options={"xatol": 1e-7}).x))
