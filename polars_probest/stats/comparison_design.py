"""The 2x2 table of independent rows that a weighted or clustered comparison is equivalent to.

Each side is a proportion, whose size comes from `estimate_precision`. Shared clusters, strata and
adjustment make the effect's variance differ from the sum of the sides' variances, so both sizes
are then scaled by the ratio of the two, as linearization gives them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_probest.schema.axis import FloatArray
from polars_probest.stats.comparison_layout import ComparisonLayout
from polars_probest.stats.design import (
    SamplingDesign,
    SparseMatrix,
    WeightSums,
    build_sparse_matrix,
)
from polars_probest.stats.effects import EffectMeasure, TwoByTwoTables
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.precision import Precision, estimate_precision

# The baselines of this many of each block's largest levels are analyzed one by one.
_EXACT_BASELINE_COUNT = 2


@dataclass(frozen=True, eq=False)
class DesignedComparisons:
    """Comparisons under a sampling design. In an array of two rows, the second is the baseline."""

    layout: ComparisonLayout
    design: SamplingDesign
    totals: WeightSums
    events: WeightSums
    # The sums of weights in each slot and its baseline.
    tables: TwoByTwoTables

    @cached_property
    def proportions(self) -> FloatArray:
        return self.tables.pool_strata()[0]

    def compute_sample_sizes(self, measure: EffectMeasure) -> FloatArray:
        """Return the sizes of two independent samples that estimate `measure` as precisely."""
        has_plain_baselines = self.layout.baseline_level_ids is not None
        if has_plain_baselines and self.design.strata.group_count == 1 and not self._overlaps.any():
            return self._precision.corrected_sizes  # The two sides are independent.
        p = self.proportions
        slopes = 1 / {"difference": np.ones_like(p), "ratio": p, "odds_ratio": p * (1 - p)}[measure]
        side_variances = np.nan_to_num(p * (1 - p) / self._precision.linearized_sizes)
        separate_variances = (slopes**2 * side_variances).sum(axis=0)
        # One more discordant pair of rows keeps a variance of zero from claiming certainty.
        row_variances = ((slopes / self._kish_sizes) ** 2).sum(axis=0)
        variances = self._compute_effect_variances(measure)
        gains = (separate_variances + row_variances) / (variances + row_variances)
        sizes: FloatArray = self._precision.corrected_sizes * gains
        return sizes

    @cached_property
    def degrees_of_freedom(self) -> FloatArray:
        """Welch's combination of both sides. Clusters that hold both sides count once."""
        if self.design.clusters is None:
            return np.full(self.layout.levels.group_count, self.design.degrees_of_freedom)
        shares = 1 / self._precision.corrected_sizes
        errors = shares / shares.sum(axis=0) / np.sqrt(self._precision.degrees_of_freedom)
        degrees = 1 / ((errors**2).sum(axis=0) + 2 * self._overlaps * errors.prod(axis=0))
        return np.minimum(np.nan_to_num(degrees), self.design.degrees_of_freedom)

    @cached_property
    def _overlaps(self) -> FloatArray:
        """The share of each level's weight that is in clusters with baseline rows."""
        layout, weights, clusters = self.layout, self.totals.weights, self.design.clusters
        if clusters is None or clusters.group_count == len(weights):
            return np.zeros(layout.levels.group_count)
        units = clusters.intersect_groups(layout.cell_blocks)
        pairs = units.intersect_groups(layout.cell_levels)
        is_baseline = layout.can_be_baseline[layout.slots.group_ids[pairs.representative_indices]]
        baseline_counts = pairs.map_to_parent_groups(units).sum_by_group(is_baseline)
        is_shared = baseline_counts[units.group_ids] > is_baseline[pairs.group_ids]
        sum_levels = layout.cell_levels.sum_by_group
        return sum_levels(weights * is_shared) / sum_levels(weights)

    def _compute_kish_sizes(self, slot_squares: FloatArray) -> FloatArray:
        """Return each side's effective number of parts, from their squared weights in each slot."""
        factors, sum_slots = self.tables.compute_row_factors(), self.layout.levels.sum_by_group
        weights = sum_slots((self.tables.cells[0] + self.tables.cells[1]) * factors[0])
        squares: FloatArray = np.array([sum_slots(side) for side in slot_squares * factors**2])
        return weights**2 / squares

    @cached_property
    def _kish_sizes(self) -> FloatArray:
        return self._compute_kish_sizes(self.layout.sum_by_slot(self.totals.squares))

    @cached_property
    def _unit_squares(self) -> FloatArray:
        """The sum of the units' squared weights, in each slot and in its baseline."""
        has_clusters = self.design.clusters is not None
        return self.layout.sum_by_slot(
            self.totals.weights**2 if has_clusters else self.totals.squares
        )

    @cached_property
    def _precision(self) -> Precision:
        """The precision of both sides' proportions, in arrays of two rows."""
        if (baseline_ids := self.layout.baseline_level_ids) is not None:
            own = estimate_precision(self.design, self.totals, self.events, self.layout.cell_levels)
            return Precision(*(np.array([field, field[baseline_ids]]) for field in own))
        slot_factors = self.tables.compute_row_factors()[0]
        own = self._estimate_reweighted_precision(slot_factors, self.layout.cell_levels)
        return Precision(*np.stack([own, self._estimate_baseline_precision()], axis=1))

    def _estimate_reweighted_precision(
        self, slot_factors: FloatArray, estimates: GroupIndex
    ) -> Precision:
        factors = slot_factors[self.layout.slots.group_ids]
        totals, events = self.totals.scale_weights(factors), self.events.scale_weights(factors)
        return estimate_precision(self.design, totals, events, estimates)

    def _estimate_baseline_precision(self) -> Precision:
        """Return the precision of each level's baseline, in time linear in the cells.

        Only the largest levels change their baseline much. The others take the design effect of
        all of the block's baseline rows.
        """
        layout, block_ids = self.layout, self.layout.blocks.group_ids
        ranks = self._rank_levels()
        results = np.full((len(Precision._fields), len(ranks)), np.nan)
        for rank in range(min(int(ranks.max(initial=-1)) + 1, _EXACT_BASELINE_COUNT)):
            is_compared = (ranks == rank)[layout.levels.group_ids]
            pool_factors = layout.pools.sum_by_group(
                self.tables.compute_row_factors()[1] * is_compared
            )
            factors = pool_factors[layout.pools.group_ids] * (layout.can_be_baseline & ~is_compared)
            precision = self._estimate_reweighted_precision(factors, layout.cell_blocks)
            results = np.where(ranks == rank, np.array(precision)[:, block_ids], results)
        if (is_small := ranks >= _EXACT_BASELINE_COUNT).any():
            results = np.where(is_small, self._estimate_shared_baseline_precision(), results)
        return Precision(*results)

    def _estimate_shared_baseline_precision(self) -> Precision:
        layout, block_ids = self.layout, self.layout.blocks.group_ids
        factors = layout.can_be_baseline.astype(float)
        shared = self._estimate_reweighted_precision(factors, layout.cell_blocks)
        shared = Precision(*np.array(shared)[:, block_ids])
        sums = self.totals.scale_weights(factors[layout.slots.group_ids])
        sums = sums.sum_by_group(layout.cell_blocks)
        size_ratios = self._kish_sizes[1] / (sums.weights**2 / sums.squares)[block_ids]
        # A level may lie in adjustment strata where the baseline has few units.
        unit_counts = self._compute_kish_sizes(self._unit_squares)[1]
        return Precision(
            shared.linearized_sizes * size_ratios,
            shared.effective_sizes * size_ratios,
            shared.corrected_sizes * size_ratios,
            np.minimum(shared.unit_counts, unit_counts),
            np.minimum(shared.degrees_of_freedom, np.maximum(unit_counts - 1, 1)),
        )

    def _rank_levels(self) -> FloatArray:
        """Return each level's rank by descending weight in its block; -1 for a named baseline."""
        layout = self.layout
        weights = layout.cell_levels.sum_by_group(self.totals.weights)
        if layout.is_baseline is not None:
            weights = np.where(layout.is_baseline, np.inf, weights)
        order = np.lexsort([-weights, layout.blocks.group_ids])
        sorted_block_ids = layout.blocks.group_ids[order]
        ranks = np.empty(len(order))
        ranks[order] = np.arange(len(order)) - np.searchsorted(sorted_block_ids, sorted_block_ids)
        return ranks if layout.is_baseline is None else ranks - 1

    def _compute_effect_variances(self, measure: EffectMeasure) -> FloatArray:
        """Return the linearized variance of the difference, or of the logarithm of a ratio."""
        layout, others = self.layout, self.totals.subtract_sums(self.events)
        gradients = self.tables.compute_gradients(measure) * self._compute_residual_factors()
        gradients = np.nan_to_num(gradients, posinf=0, neginf=0)
        # For every slot, its gradient applies to the baseline rows of its whole pool.
        pool_columns = 2 * layout.pools.group_ids + np.array([[0], [1]])
        shape = 2 * layout.pools.group_count, layout.levels.group_count
        pool_gradients = build_sparse_matrix(
            pool_columns, layout.levels.group_ids, gradients[2:], shape
        )
        own_gradients = gradients[:2] - gradients[2:] * layout.can_be_baseline

        def sum_squares(parts: GroupIndex | None, factors: FloatArray) -> FloatArray:
            if parts is None:
                squares = [
                    layout.sum_by_slot(s.squares * factors**2) for s in (self.events, others)
                ]
                terms = gradients**2 * np.stack(squares, axis=1).reshape(4, -1)
                return layout.levels.sum_by_group(terms.sum(axis=0))
            parts = parts.intersect_groups(layout.cell_blocks)
            pairs = parts.intersect_groups(layout.slots)
            part_ids = pairs.map_to_parent_groups(parts).group_ids
            slot_ids = pairs.map_to_parent_groups(layout.slots).group_ids
            weights = np.array(
                [pairs.sum_by_group(s.weights * factors) for s in (self.events, others)]
            )
            direct = build_sparse_matrix(
                part_ids,
                layout.levels.group_ids[slot_ids],
                own_gradients[0, slot_ids] * weights[0] + own_gradients[1, slot_ids] * weights[1],
                (parts.group_count, shape[1]),
            )
            in_baseline = np.flatnonzero(layout.can_be_baseline[slot_ids])
            pooled = build_sparse_matrix(
                part_ids[in_baseline],
                pool_columns.take(slot_ids[in_baseline], axis=1),
                weights.take(in_baseline, axis=1),
                (parts.group_count, shape[0]),
            )
            return _sum_column_squares(direct, pooled, pool_gradients)

        variances: FloatArray = self.design.compute_variance(sum_squares)
        return np.maximum(variances, 0)

    def _compute_residual_factors(self) -> FloatArray | float:
        """Return the factor on each slot's residuals that undoes the fitting of its stratum's rate.

        The factor is the square root of 2 for a matched pair, and near 1 for a large stratum. A
        stratum that lies within one cluster needs none.
        """
        if not self.layout.is_stratified:
            return 1.0
        weights, squares = self.tables.cells[::2] + self.tables.cells[1::2], self._unit_squares
        side_variances, totals = squares * weights[::-1] ** 2, weights.sum(axis=0)
        leverages = (side_variances * squares / weights).sum(axis=0) / side_variances.sum(axis=0)
        factors = (1 - 2 * leverages / totals + squares.sum(axis=0) / totals**2) ** -0.5
        if self.design.clusters is None:
            return factors
        cell_pools = self.layout.slots.merge_groups(self.layout.pools)
        units = self.design.clusters.intersect_groups(cell_pools)
        cluster_counts = units.map_to_parent_groups(cell_pools).sum_by_group()
        return np.where(cluster_counts[self.layout.pools.group_ids] > 1, factors, 1)


def _sum_column_squares(
    direct: SparseMatrix, left: SparseMatrix, right: SparseMatrix
) -> FloatArray:
    """Return the sum of squares of each column of `direct + left @ right`.

    The product can have an entry for every pair of a cluster and a level, and the Gram matrix of
    `left` one for every pair of adjustment strata. Each row takes the cheaper of the two.
    """
    entry_counts = np.diff(left.indptr).astype(float)
    is_expanded = left.astype(bool) @ np.diff(right.indptr).astype(float) <= entry_counts**2
    expanded = direct[is_expanded] + left[is_expanded] @ right
    direct, left = direct[~is_expanded], left[~is_expanded]
    products = right.multiply(2 * (left.T @ direct) + (left.T @ left) @ right)
    terms = expanded.power(2), direct.power(2), products
    return np.sum([term.sum(axis=0) for term in terms], axis=0)
