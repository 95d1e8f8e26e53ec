"""Generate the candidate terms of the weighted model."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from polars_probest.models.factors.decision import normalize_counts
from polars_probest.models.factors.terms import ScoringParameters
from polars_probest.models.selection import constants
from polars_probest.models.selection.compression import limit_bin_count
from polars_probest.models.selection.design import FeatureSet, Hyperparameters, TermSpec
from polars_probest.models.selection.discretization import count_trend_reversals, find_joint_cuts
from polars_probest.models.selection.training import TrainingSample
from polars_probest.schema.axis import Axis, BinnedAxis, CategoricalAxis
from polars_probest.schema.variables import Variable


class CandidateGenerator:
    def __init__(self, training: TrainingSample, options: Hyperparameters) -> None:
        self._training, self._monotone = training, options.monotone or {}
        self._max_bins = options.max_bins or 0
        self._bandwidth_scale = scale = constants.compute_bandwidth_scale(training.weights.sum())
        self._axes: dict[tuple[int, int], Axis] = {}
        self._cut_counts: dict[TermSpec, int] = {}
        self._reversal_counts: dict[Variable, int] = {}
        # Bins per feature, by interaction order: more with many rows, fewer with many classes.
        max_cell_count = constants.MAX_INTERACTION_ENTRY_COUNT / training.class_count
        self._max_cell_count = min(max_cell_count, constants.MAX_INTERACTION_CELL_COUNT)
        # A multiple of 4 nests the quantile edges of all orders, so that few are computed.
        bin_count = 4 * round(np.clip(constants.BIN_COUNT / scale, 4, constants.MAX_BIN_COUNT) / 4)
        self._bin_counts = {
            1: bin_count,
            2: int(max(4, min(bin_count, max_cell_count ** (1 / 2) - 4))),
            3: int(max(4, min(bin_count / 2, 14, max_cell_count ** (1 / 3) - 4))),
        }

    def create_main_effects(self, feature_index: int) -> list[TermSpec]:
        """Return a step term, a smoothed one and optional others, all on nested edges."""
        training = self._training
        feature, cut_count = training.features[feature_index], 0
        if self._max_bins:
            step_axis = fine_axis = self.get_axis(feature_index, 32)
        elif feature in training.supervised_features:
            ranked, cuts = training.get_ranked_feature(feature), training.cuts[feature.name]
            step_axis, cut_count = training.main_effect_axes[feature_index], len(cuts)
            fine_cuts = ranked.refine_cuts(cuts, self._bin_counts[1])
            fine_axis = training.create_binned_axis(feature, fine_cuts)
        else:
            step_axis = fine_axis = self._create_axis(feature, 32, is_bounded=True)
        terms = [self.create_term([step_axis])]
        terms.append(self.create_term([fine_axis], constants.WIDE_BANDWIDTH))
        self._cut_counts[terms[0]] = cut_count
        # The linear model fits a better slope, but among many features only for selected ones.
        is_wide = 3 * len(training.features) > constants.MAX_MAIN_EFFECT_COUNT
        is_ordered = isinstance(fine_axis, BinnedAxis) and fine_axis.bin_count > 3
        if is_ordered and (is_wide or not self.allows_offsets(fine_axis)):
            terms.append(terms[1].with_parameters(bandwidth=0, is_linear=True))
        if not self._max_bins and self._may_be_nominal(feature) and self._is_overdispersed(feature):
            every_cut = np.arange(1, len(training.get_ranked_feature(feature).values))
            terms.append(self.create_term([training.create_binned_axis(feature, every_cut)]))
        return [term for term in terms if self._is_usable(term.axes[0])]

    def create_interactions(self, features: FeatureSet, with_cuts: bool) -> list[TermSpec]:
        """Return a smoothed term of `features` and, if `with_cuts`, one on supervised edges."""
        training, bin_count = self._training, self._bin_counts[len(features)]
        axes, terms = [self.get_axis(index, bin_count) for index in features], []
        free_axes = [axis for axis in axes if axis.variable in training.supervised_features]
        if with_cuts and free_axes and not self._max_bins:
            ranked = [training.get_ranked_feature(axis.variable) for axis in free_axes]
            fixed_codes = [training.get_codes(axis) for axis in axes if axis not in free_axes]
            cuts = find_joint_cuts(
                ranked, training.class_indices, training.weights, fixed_codes, 32
            )
            if 0 < (cut_count := sum(map(len, cuts))) <= bin_count:
                step_axes, fine_axes = {}, {}
                for axis, feature, step_cuts in zip(free_axes, ranked, cuts, strict=True):
                    fine_cuts = feature.refine_cuts(step_cuts, bin_count)
                    step_axes[axis] = training.create_binned_axis(axis.variable, step_cuts, False)
                    fine_axes[axis] = training.create_binned_axis(axis.variable, fine_cuts, False)
                terms.append(self.create_term([step_axes.get(axis, axis) for axis in axes]))
                self._cut_counts[terms[0]] = cut_count
                axes = [fine_axes.get(axis, axis) for axis in axes]
        scale = min(1, self._bandwidth_scale)
        multiplier = constants.INTERACTION_ALPHA_MULTIPLIER
        narrow = self.create_term(
            axes, constants.NARROW_BANDWIDTH * scale, max(0.25, multiplier * scale**3)
        )
        return [*terms, narrow]

    def create_rate_steps(self, term: TermSpec) -> Iterator[TermSpec]:
        """Yield offsets for a scorecard's `term` that raise the bins from each event rate upward.

        Their positive combinations are all the scores that are ordered as the rates are.
        """
        training, [axis] = self._training, term.axes
        is_free = isinstance(axis, BinnedAxis) and axis.name not in self._monotone
        if self._max_bins and training.class_count == 2 and is_free:
            counts = training.get_class_counts([axis]).to_dense()
            rates, totals = normalize_counts(counts)[1], counts.sum(axis=0)
            for rate in np.unique(rates[totals > 0])[1:]:
                step = ((rates >= rate) - np.average(rates >= rate, weights=totals)) * (totals > 0)
                offsets = np.outer([0, constants.RATE_STEP_HEIGHT], step)
                yield term.with_parameters(weight=0).add_offsets(training.class_axis, offsets)

    def create_deferred_terms(self) -> list[TermSpec]:
        """Return the terms that can be evaluated only on the counts of all rows."""
        if not self._training.has_independent_holdout or self._max_bins:
            return []
        axes = [*self._create_sparse_key_axes(), *self._create_rare_class_axes()]
        return [self.create_term([axis]) for axis in axes]

    def compute_complexity_penalty(self, term: TermSpec) -> float:
        """Return the penalty for edges that were fitted on held-out rows, and for a large table."""
        cut_count = self._cut_counts.get(term, 0)
        if len(term.axes) > 1:
            return constants.INTERACTION_CUT_PENALTY * cut_count
        size_penalty = constants.LARGE_TERM_PENALTY * (term.axes[0].code_count > 64)
        return constants.MAIN_EFFECT_CUT_PENALTY * cut_count + size_penalty

    def allows_offsets(self, axis: Axis) -> bool:
        return not self._max_bins and axis.name not in self._monotone

    def allows_interactions(self, feature_index: int) -> bool:
        """Return whether a feature may interact. Grouped levels exist only in a main effect."""
        axis = self.get_axis(feature_index, 4)
        is_grouped = isinstance(axis, CategoricalAxis) and 0 < self._max_bins < axis.missing_code
        return not is_grouped and self.is_within_size_limit((feature_index,))

    def is_within_size_limit(self, features: FeatureSet) -> bool:
        bin_count, cell_count = self._bin_counts[len(features)], 1
        for index in features:
            is_free = self._training.features[index].name not in self._training.fixed_axes
            cell_count *= bin_count + 2 if is_free else self.get_axis(index, bin_count).code_count
        return cell_count <= self._max_cell_count

    def get_axis(self, feature_index: int, bin_count: int) -> Axis:
        """Return an open-ended axis of about `bin_count` bins; with `max_bins`, the only axis."""
        key = feature_index, 0 if self._max_bins else bin_count
        if key not in self._axes:
            feature = self._training.features[feature_index]
            if self._max_bins:
                axis = self._create_axis(feature, 32, is_bounded=True)
                if isinstance(axis, BinnedAxis):
                    direction = self._monotone.get(feature.name, 0)
                    axis = limit_bin_count(self._training, axis, self._max_bins, direction)
            else:
                axis = self._create_axis(feature, bin_count, is_bounded=False)
            self._axes[key] = axis
        return self._axes[key]

    def _create_axis(self, feature: Variable, bin_count: int, is_bounded: bool) -> Axis:
        """Create an axis of about `bin_count` quantile bins, or return the feature's fixed axis."""
        training, axis = self._training, self._training.fixed_axes.get(feature.name)
        # Integers of low cardinality are binned too, so an unseen value gets the nearest bin.
        is_ordinal = training.is_undeclared_integer(feature)
        if axis is None or (is_ordinal and not self._is_nominal(feature, bin_count)):
            cuts = training.get_ranked_feature(feature).get_quantile_cuts(bin_count)
            return training.create_binned_axis(feature, cuts, is_bounded)
        return training.intern_axis(axis)

    def _create_rare_class_axes(self) -> list[Axis]:
        """Return fine bins around rare classes, where the sample has few rows of other classes."""
        training = self._training
        class_totals = np.bincount(training.class_indices, training.expansion_weights)
        is_rare = class_totals < constants.RARE_CLASS_RATIO * class_totals.max()
        axes: list[Axis] = []
        for feature in training.supervised_features if is_rare.any() else ():
            ranked, cuts = training.get_ranked_feature(feature), training.cuts[feature.name]
            ranks = ranked.ranks[is_rare[training.class_indices[ranked.row_indices]]]
            if len(cuts) and len(ranks):
                ranks = ranks[:: math.ceil(len(ranks) / min(30, 2 * len(ranks) ** 0.5))]
                cuts = np.concatenate([cuts, ranked.get_quantile_cuts(32), ranks[ranks > 0]])
                axes.append(training.create_binned_axis(feature, np.unique(cuts)))
        return axes

    def _create_sparse_key_axes(self) -> list[Axis]:
        """Return categorical axes of keys that repeat in the data but rarely in the sample."""
        training = self._training
        total_row_count = training.expansion_weights.sum() / training.row_weights.mean()
        max_key_count = constants.MAX_MAIN_EFFECT_ENTRY_COUNT / training.class_count
        axes: list[Axis] = []
        for feature in training.features:
            is_categorical = isinstance(training.fixed_axes.get(feature.name), CategoricalAxis)
            is_key = is_categorical or self._may_be_nominal(feature)
            if is_key and 0 < (repeat_count := self._estimate_repeat_count(feature)) < 20:
                key_count = training.rows.height / repeat_count
                if total_row_count > 2 * key_count and key_count <= max_key_count:
                    axes.append(CategoricalAxis(feature))
        return axes

    def _is_usable(self, axis: Axis) -> bool:
        """Return whether `axis` is within the size limit, not constant, and not an identifier."""
        codes = self._training.get_codes(axis)
        distinct_count = int(np.count_nonzero(np.bincount(codes)))
        entry_count = axis.code_count * self._training.class_count
        is_small = entry_count <= constants.MAX_MAIN_EFFECT_ENTRY_COUNT
        return is_small and 1 < distinct_count < max(0.9 * len(codes), 100)

    def create_term(
        self, axes: Sequence[Axis], bandwidth: float = 0, alpha_multiplier: float = 1
    ) -> TermSpec:
        """Create a term. Without an ordered axis, a wide `bandwidth` becomes more shrinkage."""
        directions = tuple(self._monotone.get(axis.name, 0) for axis in axes)
        parameters = ScoringParameters(
            "weighted",
            monotone=directions if any(directions) else (),
            max_bins=self._max_bins if len(axes) == 1 else 0,
        )
        term = TermSpec(tuple(map(self._training.intern_axis, axes)), parameters)
        ordered_counts = (
            axis.ordered_code_count
            - 2 * (isinstance(axis, BinnedAxis) and axis not in self._training.open_ended_axes)
            for axis in axes
        )
        if max(ordered_counts) > 2:
            bandwidth *= self._bandwidth_scale
            return term.with_parameters(bandwidth=bandwidth, alpha_multiplier=alpha_multiplier)
        is_wide = bandwidth == constants.WIDE_BANDWIDTH
        return term.with_parameters(alpha_multiplier=10) if is_wide else term

    def _is_nominal(self, feature: Variable, max_level_count: int) -> bool:
        """Return whether the class rate along an integer reverses its trend at least 3 times.

        An unseen value of such a feature, like a later month, must not use the nearest bin.
        """
        training, ranked = self._training, self._training.get_ranked_feature(feature)
        if not 3 < len(ranked.values) <= max_level_count or feature.name in self._monotone:
            return False
        if feature not in self._reversal_counts:
            count = count_trend_reversals(ranked, training.class_indices, training.weights)
            self._reversal_counts[feature] = count
        return self._reversal_counts[feature] >= 3

    def _may_be_nominal(self, feature: Variable) -> bool:
        training = self._training
        is_free = training.is_undeclared_integer(feature) and feature.name not in self._monotone
        return is_free and feature in training.supervised_features

    def _is_overdispersed(self, feature: Variable) -> bool:
        """Return whether the class rates of single values vary more than their bins explain."""
        training, ranked = self._training, self._training.get_ranked_feature(feature)
        if (
            not 0
            < len(ranked.values)
            <= min(constants.MAX_INTEGER_CODE_COUNT, len(ranked.ranks) / 2)
        ):
            return False
        # The classes are split in two by parity, which keeps the cost independent of their number.
        is_odd = training.class_indices[ranked.row_indices] % 2
        bins = np.searchsorted(ranked.get_quantile_cuts(32), ranked.ranks, "right")
        rates = (np.bincount(bins, is_odd) / np.bincount(bins).clip(1))[bins]
        residuals = np.bincount(ranked.ranks, is_odd - rates)
        variances = np.bincount(ranked.ranks, rates * (1 - rates))
        statistics = (residuals**2 - variances) / (variances + 1)
        return bool(statistics.sum() > 3 * np.sqrt(2 * np.sum((variances / (variances + 1)) ** 2)))

    def _estimate_repeat_count(self, feature: Variable) -> float:
        """Estimate how many other sampled rows have a row's value, for equally common values."""
        counts = self._training.rows[feature.key].drop_nulls().unique_counts().to_numpy()
        mean_count = float(counts.mean()) if len(counts) else 1.0
        return (mean_count - 1) * (2 if mean_count < 2 else 1)
