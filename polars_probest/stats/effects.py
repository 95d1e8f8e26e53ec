"""Effects in 2x2 tables of independent rows, pooled over strata by Mantel and Haenszel's method."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from polars_probest.schema.axis import FloatArray
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.proportions import (
    Interval,
    apply_to_arrays,
    build_wilson_expressions,
    compute_normal_critical_value,
)

type EffectMeasure = Literal["difference", "ratio", "odds_ratio"]

# With a smaller cell, the normal approximation is inaccurate in the tails that Holm's method uses.
MIN_ASYMPTOTIC_CELL_COUNT = 30


class TwoByTwoTables(NamedTuple):
    """One table for each stratum of each comparison. A result that is 0/0 is NaN."""

    # Rows a, b, c and d: the level's events and non-events, then the baseline's.
    cells: FloatArray
    comparisons: GroupIndex
    # Whether the caller asked for strata, even if there is only one.
    is_stratified: bool = False

    @classmethod
    def from_proportions(cls, proportions: FloatArray, sample_sizes: FloatArray) -> TwoByTwoTables:
        """Build one table per column from arrays whose rows are the level and the baseline."""
        counts = np.stack([proportions * sample_sizes, (1 - proportions) * sample_sizes], axis=1)
        return cls(counts.reshape(4, -1), GroupIndex.create_singletons(proportions.shape[1]))

    def compute_effects(self, measure: EffectMeasure) -> FloatArray:
        terms = _compute_effect_terms(measure, self.cells)
        numerators, denominators = map(self.comparisons.sum_by_group, terms)
        return numerators / denominators

    def compute_gradients(self, measure: EffectMeasure) -> FloatArray:
        """Return the derivative in each cell of the difference, or of the logarithm of a ratio."""
        numerators, denominators = (
            self.comparisons.sum_by_group(term)[self.comparisons.group_ids]
            for term in _compute_effect_terms(measure, self.cells)
        )
        step, gradients = 1e-30 * self.cells.sum(axis=0), []
        for direction in np.eye(4):
            # Complex-step differentiation, which has no cancellation error.
            terms = _compute_effect_terms(measure, self.cells + 1j * direction[:, None] * step)
            numerator_slopes, denominator_slopes = (term.imag / step for term in terms)
            slopes = numerator_slopes - numerators / denominators * denominator_slopes
            gradients.append(slopes / (denominators if measure == "difference" else numerators))
        return np.array(gradients)

    def compute_row_factors(self) -> FloatArray:
        """Return the row weights that give the level and the baseline the same mix of strata."""
        a, b, c, d = self.cells
        factors: FloatArray = np.array([c + d, a + b]) / (a + b + c + d)
        return factors

    def pool_strata(self) -> tuple[FloatArray, FloatArray]:
        """Return both sides' proportions under `compute_row_factors`, and Kish's sample sizes."""
        factors, sum_strata = self.compute_row_factors(), self.comparisons.sum_by_group
        events, others, squares = (
            np.array([sum_strata(side) for side in values])
            for values in (
                self.cells[::2] * factors,
                self.cells[1::2] * factors,
                (self.cells[::2] + self.cells[1::2]) * factors**2,
            )
        )
        return events / (events + others), (events + others) ** 2 / squares

    def compute_intervals(self, measure: EffectMeasure, confidence_level: float) -> Interval:
        if not self.is_stratified:
            return self._compute_pooled_intervals(measure, confidence_level)
        z, effects = compute_normal_critical_value(confidence_level), self.compute_effects(measure)
        if measure == "odds_ratio":
            is_asymptotic = (effects > 0) & (effects < np.inf)
            small_sample_bounds = self._compute_sato_intervals(z)
        else:
            is_asymptotic = self._has_large_counts()
            small_sample_bounds = self._compute_pooled_intervals(measure, confidence_level)
        half_widths = np.array([[-z], [z]]) * self._compute_standard_errors(measure)
        if measure == "difference":
            wald_bounds = (effects + half_widths).clip(-1, 1)
        else:
            wald_bounds = effects * np.exp(half_widths)
        low, high = np.where(is_asymptotic, wald_bounds, small_sample_bounds)
        return low, high

    def _has_large_counts(self) -> Any:
        a, b, c, d = self.cells
        has_both_sides = (a + b > 0) & (c + d > 0)
        sums = [self.comparisons.sum_by_group(cell * has_both_sides) for cell in self.cells]
        return np.min(sums, axis=0) >= MIN_ASYMPTOTIC_CELL_COUNT

    def _compute_pooled_intervals(
        self, measure: EffectMeasure, confidence_level: float
    ) -> Interval:
        """Return Newcombe's interval, or Miettinen and Nurminen's, for the pooled proportions."""
        (p1, p0), (n1, n0) = self.pool_strata()
        if measure == "difference":
            (low1, high1), (low0, high0) = (
                apply_to_arrays(build_wilson_expressions, p, n, confidence_level=confidence_level)
                for p, n in [(p1, n1), (p0, n0)]
            )
            below, above = np.hypot(p1 - low1, high0 - p0), np.hypot(high1 - p1, p0 - low0)
            return p1 - p0 - below, p1 - p0 + above
        compute_score = _compute_ratio_score if measure == "ratio" else _compute_odds_ratio_score
        effects = p1 / p0 if measure == "ratio" else p1 * (1 - p0) / (p0 * (1 - p1))
        # The divisor makes the variance unbiased.
        z = compute_normal_critical_value(confidence_level)
        max_scores = z**2 / np.maximum(1 - 1 / (n1 + n0), 0.5)
        return _invert_test(
            lambda ratio: compute_score(ratio, p1, n1, p0, n0) <= max_scores, effects
        )

    def _compute_standard_errors(self, measure: EffectMeasure) -> FloatArray:
        """Use Sato's variance; Greenland and Robins'; or Robins, Breslow and Greenland's."""
        (a, b, c, d), sum_strata = self.cells, self.comparisons.sum_by_group
        n1, n0, n = a + b, c + d, a + b + c + d
        numerator_terms, denominator_terms = _compute_effect_terms(measure, self.cells)
        numerators, denominators = sum_strata(numerator_terms), sum_strata(denominator_terms)
        if measure == "difference":
            p = sum_strata((n1**2 * c - n0**2 * a + n1 * n0 * (n0 - n1) / 2) / n**2)
            q = sum_strata((a * d + b * c) / (2 * n))
            return np.sqrt(numerators / denominators * p + q) / denominators
        if measure == "ratio":
            spread = sum_strata((n1 * n0 * (a + c) - a * c * n) / n**2)
            return np.sqrt(spread / (numerators * denominators))
        ids = self.comparisons.group_ids
        weights = numerator_terms / numerators[ids] + denominator_terms / denominators[ids]
        concordant = sum_strata(weights * (a + d) / n)
        discordant = sum_strata(weights * (b + c) / n)
        return np.sqrt((concordant / numerators + discordant / denominators) / 2)

    def _compute_sato_intervals(self, z: float) -> Interval:
        """Return Sato's interval for a pooled odds ratio of zero or infinity."""
        (a, b, c, d), sum_strata = self.cells, self.comparisons.sum_by_group
        numerator_terms, denominator_terms = _compute_effect_terms("odds_ratio", self.cells)
        terms = (a + d + 1) * denominator_terms + (b + c + 1) * numerator_terms
        spread = z**2 * sum_strata(terms / (a + b + c + d))
        numerators, denominators = sum_strata(numerator_terms), sum_strata(denominator_terms)
        return numerators**2 / spread, spread / denominators**2


def _compute_effect_terms(measure: EffectMeasure, cells: Any) -> tuple[Any, Any]:
    """Return each stratum's term in the numerator of `measure`, and in its denominator."""
    a, b, c, d = cells
    n = a + b + c + d
    if measure == "difference":
        return (a * d - b * c) / n, (a + b) * (c + d) / n
    if measure == "ratio":
        return a * (c + d) / n, c * (a + b) / n
    return a * d / n, b * c / n


def _compute_ratio_score(
    ratio: FloatArray, p1: FloatArray, n1: FloatArray, p0: FloatArray, n0: FloatArray
) -> Any:
    """Return the squared score statistic, at the maximum-likelihood proportions with `ratio`."""
    events, linear = p1 * n1 + p0 * n0, ratio * (n1 + p0 * n0) + p1 * n1 + n0
    root = np.sqrt(np.maximum(linear**2 - 4 * (n1 + n0) * ratio * events, 0))
    fit0 = 2 * events / (linear + root)
    fit1 = ratio * fit0
    return (p1 - ratio * p0) ** 2 / (fit1 * (1 - fit1) / n1 + ratio**2 * fit0 * (1 - fit0) / n0)


def _compute_odds_ratio_score(
    ratio: FloatArray, p1: FloatArray, n1: FloatArray, p0: FloatArray, n0: FloatArray
) -> Any:
    events = p1 * n1 + p0 * n0
    # The maximum-likelihood odds in the baseline solve a quadratic equation.
    quadratic, linear = ratio * (n1 + n0 - events), ratio * (n1 - events) + n0 - events
    root = np.sqrt(linear**2 + 4 * quadratic * events)
    odds0 = np.where(linear > 0, 2 * events / (linear + root), (root - linear) / (2 * quadratic))
    odds1 = ratio * odds0
    precision = (1 + odds1) ** 2 / (n1 * odds1) + (1 + odds0) ** 2 / (n0 * odds0)
    return (n1 * (p1 - (1 - p1) * odds1) / (1 + odds1)) ** 2 * precision


def _invert_test(is_accepted: Callable[[FloatArray], Any], effects: FloatArray) -> Interval:
    """Return the least and the greatest ratio that a test accepts, by bisection on a log scale."""
    inner = np.tile(np.log(effects).clip(-30, 30), (2, 1))
    outer = np.broadcast_to([[-45.0], [45.0]], inner.shape)
    for _ in range(46):
        middle = (inner + outer) / 2
        is_inside = is_accepted(np.exp(middle))
        inner, outer = np.where(is_inside, middle, inner), np.where(is_inside, outer, middle)
    low, high = np.exp(inner)
    return np.where(effects == 0, 0, low), np.where(effects == np.inf, np.inf, high)
