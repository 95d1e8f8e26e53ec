"""The sample size that a weighted, clustered or stratified proportion is equivalent to.

Every such interval and test is the one for independent rows, applied to the sample size and the
degrees of freedom from `estimate_precision`. The linearized variance is too small when a few
units dominate or an outcome is rare, so four corrections apply:

1. Cluster residuals are those of the delete-one jackknife (CR3), and clustering never lowers the
   variance below that of independent rows.
2. The degrees of freedom are Bell and McCaffrey's.
3. Where few units show the rarer outcome, they say little about the variance. The size then moves
   toward Kish's effective number of units, which is valid however the outcomes are distributed.
4. Where a few rows hold much of the weight, the variance is raised, to at most twice its value.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_probest.polars_compat import collect_in_memory
from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.stats.design import SamplingDesign, WeightSums
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.proportions import (
    apply_to_arrays,
    compute_t_size_factors,
    create_float_frame,
)

# The effective number of units with the rarer outcome at which correction 3 has half its effect.
HALF_WEIGHT_UNIT_COUNT = 4.0
# Student's t with `d` degrees of freedom widens an interval about as a variance of `1 + 2.5 / d`
# does. This is twice that, because correction 4 can only underestimate `1 / d`.
_DOMINANCE_SCALE = 5
_MAX_STRATIFICATION_GAIN = 1e6


class Precision(NamedTuple):
    """Sample sizes of proportions. The size for a variance `v` is `p * (1 - p) / v`."""

    # From the linearized variance alone. It may be infinite or NaN.
    linearized_sizes: FloatArray
    # The same, but with clusters at most the size of independent rows. Results report this one.
    effective_sizes: FloatArray
    # With corrections 1, 3 and 4. Intervals and tests use this one.
    corrected_sizes: FloatArray
    # Kish's effective number of units.
    unit_counts: FloatArray
    degrees_of_freedom: FloatArray

    def compute_interval_sizes(self, confidence_level: float) -> FloatArray:
        """Return the sizes for a normal-theory interval; NaN with no degree of freedom."""
        factors = compute_t_size_factors(confidence_level, self.degrees_of_freedom)
        return self.corrected_sizes * factors


def add_row_sizes(table: pl.LazyFrame) -> pl.LazyFrame:
    """Add the sizes `effective` and `corrected` of proportions of independent weighted rows.

    `table` has the columns `proportion`; `kish` and `row_count`, for all rows; and `event_kish` and
    `event_row_count`, for those with the event. Other columns are added as intermediate results.
    """
    for expressions in _build_row_size_steps():
        table = table.with_columns_seq(**expressions)
    return table


@cache
def _build_row_size_steps() -> list[dict[str, pl.Expr]]:
    """Return the formulas in steps. As one expression, their shared terms would be copied."""
    c = pl.col
    p, q, other_row_count = c.proportion, 1 - c.proportion, c.row_count - c.event_row_count
    # Sums of squared weights, where all weights sum to 1.
    event_squares = p**2 / c.event_kish
    other_squares = (1 / c.kish - event_squares).clip(0)
    variance = q**2 * event_squares + p**2 * c.other_squares
    size = pl.when(p.is_between(0, 1, "none")).then(p * q / variance).otherwise(c.kish)

    # The variance rests on the weights' higher moments, and a rare outcome may have missed the
    # large weights by chance. So rows count for less the more either outcome's weights vary.
    weight_effect = pl.max_horizontal(
        c.event_row_count / c.event_kish, other_row_count * c.other_squares / q**2
    )
    supporting_count = pl.min_horizontal(c.event_row_count, other_row_count) / c.weight_effect**3
    corrected_size, _ = _build_rare_outcome_correction(c.effective, c.kish, p, supporting_count)
    # Satterthwaite's `1 / d` needs the weights' fourth moment, which is not counted. It is at
    # least about their squared relative variance over the row count.
    dominance = (_DOMINANCE_SCALE * (c.weight_effect - 1) ** 2 / c.row_count).clip(0, 1)
    return [
        {"other_squares": other_squares},
        {"effective": size, "weight_effect": weight_effect},
        {"corrected": corrected_size / (1 + dominance.fill_nan(0).fill_null(0))},
    ]


def _build_rare_outcome_correction(
    size: pl.Expr, unit_count: pl.Expr, proportion: pl.Expr, supporting_count: pl.Expr
) -> list[pl.Expr]:
    """Apply correction 3: move `size` down toward `unit_count`, on a logarithmic scale.

    Returns the new size, and the weight that `size` keeps in it. `supporting_count` is the
    effective number of units with the rarer outcome. The correction fades as `proportion` nears
    1/2, where the estimate's distribution is not skewed.
    """
    # Its cube fades soon enough that 20 equal clusters at a rate of 0.1 cost little width.
    skew = HALF_WEIGHT_UNIT_COUNT * (1 - 2 * proportion) / supporting_count
    weight = (
        pl.when(proportion.is_between(0, 1, "none")).then(1 / (1 + skew.abs() ** 3)).otherwise(0)
    )
    corrected_size = size * (unit_count / size).clip(upper_bound=1) ** (1 - weight)
    return [corrected_size.alias("corrected"), weight.alias("weight")]


@np.errstate(divide="ignore", invalid="ignore")
def estimate_precision(
    design: SamplingDesign,
    totals: WeightSums,
    events: WeightSums,
    estimates: GroupIndex,
    denominators: GroupIndex | None = None,
) -> Precision:
    """Return the precision of many proportions, in time and memory linear in the cells.

    Parameters
    ----------
    totals, events
        For each cell, the sums over all its rows and over those with the event.
    estimates
        For each cell, the proportion whose numerator includes its `events`.
    denominators
        For each proportion, the group of proportions whose `totals` form its denominator, as for
        the outcomes of one conditional distribution. By default each has its own.
    """
    sample = _Sample(totals, events, estimates, denominators)
    proportions, event_sums = sample.proportions, sample.event_sums
    kish_sizes = sample.total_sums.weights**2 / sample.total_sums.squares
    columns = {
        "proportion": proportions,
        "kish": kish_sizes,
        "row_count": sample.total_sums.row_counts,
        "event_kish": event_sums.weights**2 / event_sums.squares,
        "event_row_count": event_sums.row_counts,
    }
    table = collect_in_memory(add_row_sizes(create_float_frame(columns).lazy()), len(proportions))
    row_sizes, corrected_row_sizes = table["effective"].to_numpy(), table["corrected"].to_numpy()
    variances = np.maximum(design.compute_variance(sample.sum_squared_residuals), 0)
    sizes = proportions * (1 - proportions) / variances
    if design.clusters is None:
        # A variance of zero shows only that the strata are too small to estimate it.
        effective_sizes = np.where(sizes < _MAX_STRATIFICATION_GAIN * row_sizes, sizes, row_sizes)
        corrected_sizes = corrected_row_sizes * (effective_sizes / row_sizes)
        degrees = np.full(len(sizes), design.degrees_of_freedom)
        return Precision(sizes, effective_sizes, corrected_sizes, kish_sizes, degrees)

    clusters = sample.sum_by_part(design.clusters)
    cluster_counts = 1 / clusters.sum_by_denominator(clusters.leverages**2)
    inflations, degrees, max_degrees = _compute_jackknife_corrections(design, sample, clusters)
    # A cluster's squared residual about 0 is its squared share of the events, and likewise for 1.
    supporting_counts = np.minimum(
        proportions**2 / clusters.sum_squared_residuals(np.zeros_like(proportions)),
        (1 - proportions) ** 2 / clusters.sum_squared_residuals(np.ones_like(proportions)),
    )
    # An infinite inflation is a rounding error divided by a variance of zero.
    jackknife_sizes = np.fmin(np.where(np.isinf(inflations), np.inf, sizes / inflations), row_sizes)
    corrected_sizes, jackknife_weights = apply_to_arrays(
        _build_rare_outcome_correction,
        jackknife_sizes,
        cluster_counts,
        proportions,
        supporting_counts,
    )
    # The corrected size varies only as far as it depends on the jackknife.
    degrees = np.fmin(degrees / jackknife_weights**2, max_degrees)
    is_mixed = (proportions > 0) & (proportions < 1)
    effective_sizes = np.where(is_mixed, np.fmin(sizes, row_sizes), cluster_counts)
    corrected_sizes = np.minimum(corrected_sizes, corrected_row_sizes)
    return Precision(sizes, effective_sizes, corrected_sizes, cluster_counts, degrees)


def _compute_jackknife_corrections(
    design: SamplingDesign, sample: _Sample, clusters: _PartSums
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the jackknife variance over the linearized one, and its degrees of freedom.

    Both are computed as if there were one stratum, and then adapted to the strata. The third array
    has the degrees of freedom that equal clusters would give.
    """
    sum_clusters, leverages = clusters.sum_by_denominator, clusters.leverages
    cluster_counts = sum_clusters(leverages > 0)
    strata = sample.sum_by_part(design.strata)
    # Each stratum takes one degree of freedom, spread over its clusters.
    stratum_sizes = design.strata.repeat_by_item(design.unit_counts)
    stratified_degrees = sum_clusters(
        (leverages > 0) * (1 - 1 / stratum_sizes[clusters.cell_indices])
    )
    max_degrees = np.minimum(np.maximum(stratified_degrees, 1), cluster_counts - 1)
    drawn_counts = strata.sum_by_denominator(
        stratum_sizes[strata.cell_indices] * (strata.leverages > 0)
    )

    deletion_factors = np.where(leverages < 1, 1 / (1 - leverages), 0)
    inflations = (
        clusters.sum_squared_residuals(sample.proportions, deletion_factors)
        / clusters.sum_squared_residuals(sample.proportions)
        * (1 - 1 / cluster_counts)
        * (1 - 1 / drawn_counts)
    )

    # Satterthwaite's approximation for that variance, if the rows were independent.
    odds = leverages * deletion_factors
    squared_odds = odds * odds
    diagonal = sum_clusters(squared_odds)
    off_diagonal = np.maximum(diagonal**2 - sum_clusters(squared_odds * squared_odds), 0)
    degrees = sum_clusters(odds) ** 2 / (diagonal + off_diagonal)
    return inflations, np.fmax(degrees * max_degrees / (cluster_counts - 1), 1), max_degrees


class _Sample:
    """The arguments of `estimate_precision`, summed by proportion and by part."""

    def __init__(
        self,
        totals: WeightSums,
        events: WeightSums,
        estimates: GroupIndex,
        denominators: GroupIndex | None,
    ) -> None:
        self._totals, self._events, self._estimates = totals, events, estimates
        self._denominators = denominators or GroupIndex.create_singletons(estimates.group_count)
        # The denominator of each cell.
        self._groups = estimates.merge_groups(denominators) if denominators else estimates
        self._part_sums: dict[GroupIndex, _PartSums] = {}
        # Summed in the same order as the events, so that a certain outcome's proportion is 1.
        group_sums = totals.sum_by_group(estimates).sum_by_group(self._denominators)
        self._inverse_weights = np.where(group_sums.weights > 0, 1 / group_sums.weights, 0)
        self.total_sums = WeightSums(*map(self._denominators.repeat_by_item, group_sums))
        self.event_sums = events.sum_by_group(estimates)
        self.proportions = self.event_sums.weights / self.total_sums.weights

    def sum_by_part(self, partition: GroupIndex) -> _PartSums:
        if partition not in self._part_sums:
            parts = pairs = partition.intersect_groups(self._groups)
            groups = estimates = parts.map_to_parent_groups(self._groups)
            pair_parts, scales = None, groups.repeat_by_item(self._inverse_weights)
            leverages = parts.sum_by_group(self._totals.weights) * scales
            if self._groups is not self._estimates:
                pairs = parts.intersect_groups(self._estimates)
                estimates = pairs.map_to_parent_groups(self._estimates)
                pair_parts = pairs.map_to_parent_groups(parts).group_ids
                scales = scales[pair_parts]
            event_weights = pairs.sum_by_group(self._events.weights) * scales
            self._part_sums[partition] = _PartSums(
                self._denominators,
                parts.representative_indices,
                groups,
                leverages,
                pair_parts,
                estimates,
                event_weights,
            )
        return self._part_sums[partition]

    def sum_squared_residuals(self, parts: GroupIndex | None, factors: FloatArray) -> FloatArray:
        """The callback of `SamplingDesign.compute_variance`."""
        if parts is not None:
            sums = self.sum_by_part(parts)
            return sums.sum_squared_residuals(self.proportions, factors[sums.cell_indices])
        event_squares = self._estimates.sum_by_group(self._events.squares * factors**2)
        squares = self._groups.sum_by_group(self._totals.squares * factors**2)
        other_squares = self._denominators.repeat_by_item(squares) - event_squares
        p = self.proportions
        return ((1 - p) ** 2 * event_squares + p**2 * other_squares) / self.total_sums.weights**2


class _PartSums(NamedTuple):
    """Sums for each part: the cells of one denominator that share a cluster, or a stratum.

    Weights are shares of their denominator's weight.
    """

    denominators: GroupIndex
    # For each part: one of its cells, its denominator, and its weight.
    cell_indices: CodeArray
    groups: GroupIndex
    leverages: FloatArray
    # For each pair of a part and a proportion that has a cell: both, and the weight of its events.
    # `pair_parts` is None if each part is one pair.
    pair_parts: CodeArray | None
    estimates: GroupIndex
    event_weights: FloatArray

    def sum_by_denominator(self, part_values: Any) -> FloatArray:
        return self.denominators.repeat_by_item(self.groups.sum_by_group(part_values))

    def sum_squared_residuals(self, centers: FloatArray, factors: Any = 1.0) -> FloatArray:
        """Return the sum over parts of `(factor * (events - center * leverage)) ** 2`."""
        pair_centers = self.estimates.repeat_by_item(centers)
        if self.pair_parts is None:
            residuals = self.event_weights - pair_centers * self.leverages
            residuals *= factors
            return self.estimates.sum_by_group(np.square(residuals, out=residuals))
        leverages = self.leverages * factors
        expected = pair_centers * leverages[self.pair_parts]
        observed = self.event_weights * np.broadcast_to(factors, leverages.shape)[self.pair_parts]
        # The first term takes every part to have no events, and the second corrects those that do.
        squares = centers**2 * self.sum_by_denominator(leverages**2)
        corrections = self.estimates.sum_by_group(observed * (observed - 2 * expected))
        return np.maximum(squares + corrections, 0)
