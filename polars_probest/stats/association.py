"""Measures of association, less the part that chance explains."""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy.special import gammaln, xlog1py, xlogy

from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.stats.groups import GroupIndex, expand_ranges
from polars_probest.stats.independence import ContingencyTable

# From this expected count on, asymptotic moments replace the sum over a binomial distribution.
_MIN_ASYMPTOTIC_COUNT = 30
# Margins that differ by less than this relative step share one expected mutual information.
_MARGIN_RESOLUTION = 0.04


@np.errstate(divide="ignore", invalid="ignore")
def compute_corrected_cramers_v(
    statistics: Any, null_means: Any, null_variances: Any, max_statistics: Any
) -> FloatArray:
    """Return Cramér's V of the part of each statistic above its null mean plus two deviations.

    `max_statistics` comes from `compute_max_corrected_statistics`.
    """
    excess = np.maximum(statistics - null_means - 2 * np.sqrt(null_variances), 0)
    return np.where(max_statistics > 0, np.sqrt(np.minimum(excess / max_statistics, 1)), 0.0)


def compute_max_corrected_statistics(table: ContingencyTable) -> FloatArray:
    """Return Bergsma's bound on the statistic less its null mean, in each stratum."""
    n, shapes = table.stratum_totals, table.shapes
    bounds: FloatArray = n * ((shapes - 1) * (n - shapes) / np.maximum(n - 1, 1)).min(axis=0)
    return bounds.clip(0)


def compute_mutual_information(table: ContingencyTable) -> FloatArray:
    """Return the plug-in mutual information in each stratum, in nats."""
    terms = table.counts * np.log(table.counts / table.expected_counts)
    return (table.strata.sum_by_group(terms) / table.stratum_totals).clip(0)


def compute_expected_mutual_information(table: ContingencyTable, squares: FloatArray) -> FloatArray:
    """Return the mean plug-in mutual information of independent variables, in each stratum.

    `squares` is each cell's sum of squared weights: its count, if rows are unweighted. Each level
    of the variable with more levels draws its effective number of rows from the other's margin.
    """
    fine = int(len(table.margins[1]) > len(table.margins[0]))
    shares = [
        margin / table.stratum_totals[strata.group_ids]
        for margin, strata in zip(table.margins, table.margin_strata, strict=True)
    ]
    sizes = table.margins[fine] ** 2 / table.axes[fine].sum_by_group(squares)
    sizes = np.maximum(sizes.round(), 1)
    # The second factor corrects for drawing without replacement.
    level_weights = shares[fine] * (1 - shares[fine]) / np.maximum(1 - shares[fine] / sizes, 1e-12)
    levels, level_strata, sizes = _merge_similar_margins(sizes, table.margin_strata[fine])
    outcomes, outcome_strata, probabilities = _merge_similar_margins(
        shares[1 - fine], table.margin_strata[1 - fine]
    )

    # Pair every merged level with every merged outcome of its stratum.
    outcome_counts = outcome_strata.sum_by_group().astype(np.intp)
    pairs, offsets = expand_ranges(outcome_counts[level_strata.group_ids])
    first_outcome_ids = (np.cumsum(outcome_counts) - outcome_counts)[level_strata.group_ids]
    outcome_ids = first_outcome_ids[pairs.group_ids] + offsets
    trials, p = sizes.round()[pairs.group_ids], probabilities[outcome_ids]
    terms, _ = compute_binomial_moments(
        trials, p, lambda x, i: xlogy(x / trials[i], x / trials[i] / p[i]), (1 - p) / (2 * trials)
    )
    divergences = pairs.sum_by_group(terms * outcomes.sum_by_group()[outcome_ids])
    return level_strata.sum_by_group(divergences * levels.sum_by_group(level_weights))


def _merge_similar_margins(
    values: FloatArray, strata: GroupIndex
) -> tuple[GroupIndex, GroupIndex, FloatArray]:
    """Group nearly equal `values` within strata. Return the groups, their strata and means."""
    codes = (np.log(values / values.min(initial=1)) / _MARGIN_RESOLUTION).astype(np.intp)
    groups = strata.split_groups(codes, int(codes.max(initial=0)) + 1)
    means = groups.sum_by_group(values) / groups.sum_by_group()
    return groups, groups.map_to_parent_groups(strata), means


def compute_binomial_moments(
    trials: FloatArray,
    probabilities: FloatArray,
    compute_terms: Callable[[CodeArray, CodeArray], FloatArray],
    asymptotic_means: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and variance of `compute_terms(count, index)` for each binomial count.

    Where the expected count is large, the term is taken to be `asymptotic_means` times a
    chi-square variable with one degree of freedom.
    """
    expected_counts = trials * probabilities
    is_exact = expected_counts < _MIN_ASYMPTOTIC_COUNT
    max_counts = np.minimum(trials, expected_counts + 6 * np.sqrt(expected_counts) + 4)
    binomials, counts = expand_ranges(np.where(is_exact, max_counts + 1, 0).astype(np.intp))
    n, p = trials[binomials.group_ids], probabilities[binomials.group_ids]
    log_coefficients = gammaln(n + 1) - gammaln(counts + 1) - gammaln(n - counts + 1)
    masses = np.exp(log_coefficients + xlogy(counts, p) + xlog1py(n - counts, -p))
    terms = compute_terms(counts, binomials.group_ids)
    means = np.where(is_exact, binomials.sum_by_group(masses * terms), asymptotic_means)
    variances = binomials.sum_by_group(masses * (terms - means[binomials.group_ids]) ** 2)
    return means, np.where(is_exact, variances, 2 * means**2)
