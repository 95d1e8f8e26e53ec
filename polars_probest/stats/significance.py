"""P-values of 2x2 tables, their agreement with intervals, and Holm's correction."""

from collections.abc import Sequence
from functools import cache

import numpy as np
lazy from scipy.special import chdtrc, ndtri

from polars_probest.schema.axis import FloatArray
from polars_probest.stats.effects import MIN_ASYMPTOTIC_CELL_COUNT, EffectMeasure, TwoByTwoTables
from polars_probest.stats.proportions import Interval, compute_normal_critical_value

# For a count whose mean is under `MIN_ASYMPTOTIC_CELL_COUNT`, the tail past this underflows.
_MAX_SUPPORT_LENGTH = 600


def compute_chi_square(tables: TwoByTwoTables) -> FloatArray:
    """Return Pearson's statistic; with strata, that of Cochran, Mantel and Haenszel."""
    (a, b, c, d), sum_strata = tables.cells, tables.comparisons.sum_by_group
    n = a + b + c + d
    divisor = np.maximum(n - 1, 1) if tables.is_stratified else n
    variance = sum_strata((a + b) * (c + d) / n * (a + c) / n * (b + d) / divisor)
    return np.where(variance == 0, 0, sum_strata((a * d - b * c) / n) ** 2 / variance)


def compute_p_values(tables: TwoByTwoTables) -> FloatArray:
    """Return two-sided p-values: exact given the margins, unless every expected count is large."""
    (a, b, c, d), comparisons = tables.cells, tables.comparisons
    p_values: FloatArray = chdtrc(1, compute_chi_square(tables))
    # Mantel and Fleiss's rule: the distance from the expected sum of `a` to its two limits.
    excess = (a * d - b * c) / (a + b + c + d)
    below = comparisons.sum_by_group(np.minimum(a, d) - excess)
    above = comparisons.sum_by_group(np.minimum(b, c) + excess)
    is_small = np.minimum(below, above) < MIN_ASYMPTOTIC_CELL_COUNT
    # Swapping the columns makes the nearer limit the lower one.
    cells = np.where((below <= above)[comparisons.group_ids], [a, b, c, d], [b, a, d, c]).round()
    strata: dict[int, list[tuple[float, ...]]] = {i: [] for i in np.flatnonzero(is_small).tolist()}
    indices = np.flatnonzero(is_small[comparisons.group_ids])
    comparison_ids = comparisons.group_ids[indices].tolist()
    for comparison_id, table in zip(comparison_ids, cells.T[indices].tolist(), strict=True):
        strata[comparison_id].append(tuple(table))
    compute_cached = cache(_compute_exact_p_value)  # Many small groups have the same table.
    p_values[is_small] = [compute_cached(tuple(some)) for some in strata.values()]
    return p_values


def _compute_exact_p_value(strata: Sequence[Sequence[float]]) -> float:
    """Return Fisher's p-value for the sum over `strata` of `min(a, d)`, whose mean is small."""
    probabilities, observed = np.ones(1), 0
    for a, b, c, d in strata:
        count = min(a, d)
        if max_count := min(b, c) + count:
            k = np.arange(min(max_count, _MAX_SUPPORT_LENGTH))
            steps = np.log((b + count - k) * (c + count - k) / ((k + 1) * (abs(a - d) + k + 1)))
            logs = np.concatenate([[0], np.cumsum(steps)])
            masses = np.exp(logs - logs.max())
            probabilities = np.convolve(probabilities, masses / masses.sum())[:_MAX_SUPPORT_LENGTH]
            observed += int(count)
    if observed >= len(probabilities):
        return 0.0
    is_as_extreme = probabilities <= probabilities[observed] * (1 + 1e-9)
    return min(1.0, float(probabilities[is_as_extreme].sum()))


def align_intervals_with_tests(
    measure: EffectMeasure,
    effects: FloatArray,
    interval: Interval,
    p_values: FloatArray,
    confidence_level: float,
) -> Interval:
    """Return intervals that exclude "no effect" exactly where the p-value is significant.

    An interval and a test are different approximations, so near the threshold they can disagree.
    There, the bound nearer to "no effect" becomes Miettinen's test-based bound. A ratio `r` is
    taken on the scale `(r - 1) / (r + 1)`, where 0 and infinity are finite.
    """
    (low, high), no_effect = interval, 0 if measure == "difference" else 1
    is_significant = p_values < 1 - confidence_level
    disagrees = is_significant != ((low > no_effect) | (high < no_effect))
    scaled_effects = effects if measure == "difference" else 1 - 2 / (effects + 1)
    z_ratios = compute_normal_critical_value(confidence_level) / np.abs(ndtri(p_values / 2))
    bounds = (scaled_effects * (1 - z_ratios)).clip(-1, 1)
    bounds = bounds if measure == "difference" else (1 + bounds) / (1 - bounds)
    return (
        np.where(disagrees & (effects > no_effect), bounds, low),
        np.where(disagrees & (effects < no_effect), bounds, high),
    )


def apply_holm_correction(p_values: FloatArray) -> FloatArray:
    """Return Holm's adjusted p-values. NaN stays NaN, and does not count as a hypothesis."""
    test_count = int(np.count_nonzero(~np.isnan(p_values)))
    order, adjusted = np.argsort(p_values)[:test_count], np.full(len(p_values), np.nan)
    scaled = p_values[order] * np.arange(test_count, 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted
