"""`rate(adjust=)`: each group's rate under the distribution that all rows have on `adjust`.

A slot is one group's rows in one combination of the `adjust` variables.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from polars_probest.estimators.completion import sort_cells
from polars_probest.estimators.groups import build_group_sum
from polars_probest.execution.weights import COUNT, ROWS
from polars_probest.schema.axis import Axis, FloatArray
from polars_probest.stats.design import SamplingDesign, WeightSums
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.precision import Precision, estimate_precision
from polars_probest.stats.proportions import build_wilson_expressions, compute_normal_critical_value

# A group has no rate if the combinations that it lacks hold a larger share of all rows.
MAX_LACKING_SHARE = 0.1

_PROB, _TOTAL, _MEAN, _WEIGHT = map(pl.col, ["prob", "total", "mean", "weight"])


def standardize_rates(
    slots: pl.LazyFrame, given: Sequence[Axis], adjust: Sequence[Axis], confidence_level: float
) -> pl.LazyFrame:
    """Return a row per group, with the inputs of `build_standardized_interval`.

    `slots` has the columns of a plain rate, and `slot_size`: the size for each slot's own interval.
    """
    keys, sum_by_group = [axis.key for axis in adjust], partial(build_group_sum, given=given)
    is_complete = sum_by_group(_PROB.is_not_null()) == pl.struct(keys).n_unique()
    # Two sums of the same floats can differ, so only this form keeps a rate of 1 exactly 1.
    event_sum, other_sum = sum_by_group(_WEIGHT * _PROB), sum_by_group(_WEIGHT * (1 - _PROB))
    slots = slots.with_columns(weight=_TOTAL.sum().over(keys) / _TOTAL.sum()).with_columns(
        weight=_WEIGHT / sum_by_group(_WEIGHT),
        lacking=pl.when(is_complete).then(0.0).otherwise(1 - sum_by_group(_WEIGHT)),
        mean=event_sum / (event_sum + other_sum),
    )

    # Two pseudo-rows at the group's rate keep a small slot's variance positive.
    smoothed_rate = (_PROB * pl.col("effective") + 2 * _MEAN) / (pl.col("effective") + 2)
    variance = smoothed_rate * (1 - smoothed_rate)
    is_mixed = _MEAN.is_between(0, 1, "none")
    relative_variance = pl.when(is_mixed).then(variance / (_MEAN * (1 - _MEAN))).otherwise(1)
    # How far a slot's own interval reaches beyond what its variance implies, as a squared distance.
    slot_size = pl.col("slot_size")
    normal_square = compute_normal_critical_value(confidence_level) ** 2 * variance / slot_size
    low_excess, high_excess = (
        (_WEIGHT**2 * ((bound - _PROB) ** 2 - normal_square)).max()
        for bound in build_wilson_expressions(_PROB, slot_size, confidence_level)
    )
    has_rate = pl.col("lacking").first() <= MAX_LACKING_SHARE
    columns = [
        pl.col(COUNT, "total").sum(),
        pl.when(pl.col(ROWS).null_count() == 0).then(pl.col(ROWS).sum()),
        pl.when(has_rate).then(_MEAN.first()).alias("prob"),
        pl.col("lacking").first(),
        low_excess.alias("low_excess"),
        high_excess.alias("high_excess"),
    ]
    for name in "effective", "corrected":
        size = 1 / (_WEIGHT**2 / pl.col(name) * relative_variance).sum()
        columns.append(pl.when(has_rate).then(size).alias(name))
    group_keys = [axis.key for axis in given]
    table = slots.group_by(group_keys).agg(columns) if given else slots.select(columns)
    return sort_cells(table, group_keys)


def build_standardized_interval(confidence_level: float) -> list[pl.Expr]:
    """Return `ci_low` and `ci_high`, given Wilson's interval for the size `corrected`.

    One small slot can hide a high rate, so the interval is widened to the MOVER interval that takes
    the most uncertain slot's own bounds. The lacking combinations may have any rate.
    """
    z, lacking = compute_normal_critical_value(confidence_level), pl.col("lacking")
    normal_square = z**2 * _PROB * (1 - _PROB) / pl.col("corrected")
    below, above = (
        (normal_square + pl.col(name)).clip(0).sqrt() for name in ("low_excess", "high_excess")
    )
    low = pl.min_horizontal("ci_low", (_PROB - below).clip(0, 1)) * (1 - lacking)
    high = pl.max_horizontal("ci_high", (_PROB + above).clip(0, 1))
    return [low.alias("ci_low"), (high + lacking * (1 - high)).alias("ci_high")]


@np.errstate(divide="ignore", invalid="ignore")
def estimate_standardized_precision(
    design: SamplingDesign,
    totals: WeightSums,
    events: WeightSums,
    slots: GroupIndex,
    groups: GroupIndex,
    combinations: GroupIndex,
) -> Precision:
    """Return the precision of each group's standardized rate. The last two index the slots.

    It is that of the reweighted rows, less the variance between the slots' rates.
    """
    slot_weights = slots.sum_by_group(totals.weights)
    shares = combinations.sum_by_group(slot_weights)[combinations.group_ids]
    shares /= groups.sum_by_group(shares)[groups.group_ids]
    factors, cell_groups = (shares / slot_weights)[slots.group_ids], slots.merge_groups(groups)
    totals, events = totals.scale_weights(factors), events.scale_weights(factors)
    precision = estimate_precision(design, totals, events, cell_groups)
    if design.clusters is None:
        return precision._replace(
            effective_sizes=np.full(groups.group_count, np.inf),
            corrected_sizes=np.full(groups.group_count, np.inf),
        )

    rates = cell_groups.sum_by_group(events.weights)
    # Fitting a slot's rate shrinks its residuals. One with a single cluster takes the group's rate.
    leverages = slots.sum_by_group(totals.weights**2) / shares**2
    is_fitted = leverages < 1 - 1e-9
    centers = np.where(
        is_fitted, slots.sum_by_group(events.weights) / shares, rates[groups.group_ids]
    )
    free_shares = (1 - leverages) / (1 - 1 / precision.unit_counts[groups.group_ids])
    scales = np.where(is_fitted, free_shares**-0.5, 1)
    residuals = scales[slots.group_ids] * (
        events.weights - centers[slots.group_ids] * totals.weights
    )

    def sum_squares(parts: GroupIndex | None, factors: FloatArray) -> FloatArray:
        assert parts is not None
        parts = parts.intersect_groups(cell_groups)
        squares = parts.sum_by_group(residuals * factors) ** 2
        return parts.map_to_parent_groups(cell_groups).sum_by_group(squares)

    variances = np.maximum(design.compute_variance(sum_squares), 0)
    gains = rates * (1 - rates) / precision.linearized_sizes / variances
    gains = np.where(gains > 0, gains, 1)
    return precision._replace(
        effective_sizes=precision.effective_sizes * gains,
        corrected_sizes=precision.corrected_sizes * gains,
    )
