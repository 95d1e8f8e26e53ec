"""The effect, interval and p-value of each level against its baseline."""

import numpy as np
lazy from scipy.special import stdtr

from polars_probest.schema.axis import FloatArray
from polars_probest.stats.comparison_design import DesignedComparisons
from polars_probest.stats.comparison_layout import ComparisonLayout
from polars_probest.stats.design import SamplingDesign, WeightSums
from polars_probest.stats.effects import EffectMeasure, TwoByTwoTables
from polars_probest.stats.proportions import Interval, compute_t_size_factors
from polars_probest.stats.significance import (
    align_intervals_with_tests,
    apply_holm_correction,
    compute_chi_square,
    compute_p_values,
)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def compute_comparisons(
    layout: ComparisonLayout,
    totals: WeightSums,
    events: WeightSums,
    design: SamplingDesign | None,
    measure: EffectMeasure,
    confidence_level: float,
) -> dict[str, FloatArray]:
    """Return the result's estimates for each level, with NaN for null.

    `totals` and `events` are each cell's sums over all rows and over those with the event. With
    `design=None`, the weights count independent rows.
    """
    outcome_weights = events.weights, np.maximum(totals.weights - events.weights, 0)
    cells = np.stack([layout.sum_by_slot(weights) for weights in outcome_weights], axis=1)
    tables = TwoByTwoTables(cells.reshape(4, -1), layout.levels, layout.is_stratified)
    effects = tables.compute_effects(measure)
    if design is None:
        p_values = compute_p_values(tables)
        interval = tables.compute_intervals(measure, confidence_level)
    else:
        comparisons = DesignedComparisons(layout, design, totals, events, tables)
        p_values, interval = _infer_under_design(comparisons, measure, confidence_level)
    low, high = align_intervals_with_tests(measure, effects, interval, p_values, confidence_level)

    is_tested = ~np.isnan(tables.compute_effects("difference"))
    if layout.is_baseline is not None:
        is_tested &= ~layout.is_baseline
    p_values, hypotheses = np.where(is_tested, p_values, np.nan), layout.find_hypotheses()
    adjusted_p_values = apply_holm_correction(hypotheses.max_by_group(p_values))
    event_weights, other_weights = map(layout.sum_by_level, outcome_weights)
    proportions = event_weights / (event_weights + other_weights)
    return {
        "prob": proportions[0],
        "baseline_prob": proportions[1],
        "effect": effects,
        "ci_low": np.minimum(low, effects),
        "ci_high": np.maximum(high, effects),
        "p_value": p_values,
        "p_adjusted": adjusted_p_values[hypotheses.group_ids],
    }


def _infer_under_design(
    comparisons: DesignedComparisons, measure: EffectMeasure, confidence_level: float
) -> tuple[FloatArray, Interval]:
    """Return the p-values and intervals of the equivalent tables of independent rows."""
    proportions, degrees = comparisons.proportions, comparisons.degrees_of_freedom
    sizes = comparisons.compute_sample_sizes("difference")
    tables = TwoByTwoTables.from_proportions(proportions, sizes)
    # The exact test allows for few events, and Student's t for few clusters.
    t_p_values = 2 * stdtr(degrees, -np.sqrt(compute_chi_square(tables)))
    p_values = np.where(degrees > 0, np.maximum(compute_p_values(tables), t_p_values), np.nan)

    corrections: FloatArray | float = 1.0
    if measure != "difference":
        # A pooled odds ratio differs from the odds ratio of the pooled proportions.
        ratios = comparisons.tables.compute_effects(measure) / tables.compute_effects(measure)
        is_finite = np.isfinite(np.log(ratios))
        corrections = np.where(is_finite, ratios, 1)
        sizes = np.where(is_finite, comparisons.compute_sample_sizes(measure), sizes)
    sizes = sizes * compute_t_size_factors(confidence_level, degrees)
    tables = TwoByTwoTables.from_proportions(proportions, sizes)
    bounds = np.array(tables.compute_intervals(measure, confidence_level)) * corrections
    low, high = np.where(degrees > 0, bounds, np.nan)
    return p_values, (low, high)
