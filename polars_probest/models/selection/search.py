"""Forward selection of the weighted model's terms: main effects, then pairs and triples."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from polars_probest.models.selection import constants
from polars_probest.models.selection.candidates import CandidateGenerator
from polars_probest.models.selection.compression import compress_terms
from polars_probest.models.selection.cross_validation import CrossValidator
from polars_probest.models.selection.design import (
    FeatureSet,
    Grid,
    Hyperparameters,
    ModelStructure,
    TermSpec,
    combine_offsets,
)
from polars_probest.models.selection.offsets import LinearModel, create_table_step
from polars_probest.models.selection.regression import Candidate, Derivatives, TermWeightRegression
from polars_probest.models.selection.screening import SetScreener
from polars_probest.models.selection.training import TrainingSample
from polars_probest.progress import track_progress
from polars_probest.schema.axis import BinnedAxis

# The limit on the held-out scores of all pending main effects, which are in memory together.
_MAX_PENDING_SCORE_COUNT = 30_000_000


def search_weighted_structure(
    training: TrainingSample, validator: CrossValidator, options: Hyperparameters
) -> tuple[ModelStructure, float]:
    """Return the structure and its held-out loss."""
    alpha = constants.DEFAULT_ALPHA if options.alpha is None else options.alpha
    generator = CandidateGenerator(training, options)
    search = _TermSearch(training, validator, generator, alpha)
    regression = search.regression
    main_effects = [*map(generator.create_main_effects, range(len(training.features)))]
    ranking = search.add_main_effects(main_effects)
    if options.interactions != 1:
        regression.save_checkpoint()
        search.add_interactions(ranking, options.interactions or 3)
    terms, loss = regression.finalize_terms()
    variances, bias = regression.compute_derivatives().variances, regression.bias
    terms = combine_offsets(terms)
    terms = compress_terms(terms, training, validator, alpha, variances, regression.loss)
    # Cross-validation is unreliable on very few rows, so the mean of the main effects competes.
    if ranking and (row_count := validator.row_count) <= 100:
        means = [
            main_effects[index][0].with_parameters(weight=1 / len(ranking), alpha_multiplier=0.25)
            for index in sorted(ranking)
        ]
        scores = np.sum([validator.compute_scores(term, alpha) for term in means], axis=0)
        if row_count <= 12 or validator.compute_term_loss(scores) < loss + 20 / row_count:
            terms, bias = means, None
    deferred_terms = tuple(generator.create_deferred_terms())
    return ModelStructure("weighted", tuple(terms), alpha, bias, deferred_terms), loss


class _TermSearch:
    """Adds candidates to `regression`."""

    def __init__(
        self,
        training: TrainingSample,
        validator: CrossValidator,
        generator: CandidateGenerator,
        alpha: float,
    ) -> None:
        self._training, self._generator, self._alpha = training, generator, alpha
        self._validator = validator
        # Interactions and linear models take time in proportion to the folds.
        self._fast_validator = validator.merge_folds(constants.INTERACTION_FOLD_COUNT)
        self._fits_offsets = 1 < validator.class_count <= constants.MAX_BIAS_CLASS_COUNT
        self._linear_grids: list[Grid] = []
        self.regression = TermWeightRegression(validator)

    def add_main_effects(self, terms: Sequence[Sequence[TermSpec]]) -> list[int]:
        """Select from each feature's `terms`. Return the usable features' indices, best first."""
        validator, generator, regression = self._validator, self._generator, self.regression
        memory_limit = max(16, _MAX_PENDING_SCORE_COUNT // max(1, validator.one_hot_targets.size))
        max_count = min(constants.MAX_MAIN_EFFECT_COUNT, memory_limit)
        losses: dict[Candidate, float] = {}
        feature_losses, is_truncated = {}, False
        for index in (index for index, group in enumerate(terms) if group):
            candidates = [self._create_candidate(term, validator) for term in terms[index]]
            new_losses = {each: validator.compute_term_loss(each.scores) for each in candidates}
            best = min(candidates, key=new_losses.__getitem__)
            feature_losses[index] = new_losses[best]
            # Two terms would group the levels in two ways.
            losses |= {best: new_losses[best]} if best.terms[0].groups_levels else new_losses
            while len(losses) > max_count:
                del losses[max(losses, key=losses.__getitem__)]
                is_truncated = True
        ranking = sorted(feature_losses, key=feature_losses.__getitem__)

        if is_truncated:
            self._select_best_of_many([*losses], len(ranking), max_count)
        else:
            # Weak effects add up, so the threshold is low. The second pass has better gains.
            for _ in range(2):
                min_gain = constants.MIN_RELATIVE_MAIN_EFFECT_GAIN * regression.loss
                unselected = [each for each in losses if each not in regression.selected]
                regression.add_best_candidates(unselected, min_gain)

        steps = [step for index in ranking for step in generator.create_rate_steps(terms[index][0])]
        candidates = [
            Candidate([step], validator.gather_offsets(step)) for step in steps[:memory_limit]
        ]
        regression.add_best_candidates(candidates, constants.MIN_RATE_STEP_GAIN)

        used_names = {candidate.axes[0].name for candidate in regression.selected}
        for index in ranking:
            # The smoothed term has the quantile bins.
            [axis] = max(terms[index], key=lambda term: term.parameters.bandwidth).axes
            # Without a main effect, a categorical feature would only cancel collinear ones.
            is_used = axis.name in used_names or (isinstance(axis, BinnedAxis) and not is_truncated)
            if is_used and self._allows_offsets((axis,)):
                self._linear_grids.append((axis,))
        if self._linear_grids:
            model = self._add_discriminants(self._linear_grids)
            self._select_linear_fits(model.create_steps(regression.compute_derivatives()))
        return ranking

    def add_interactions(self, ranking: Sequence[int], max_order: int) -> None:
        """Select pairs and triples of the features in `ranking`, in rounds."""
        generator, regression = self._generator, self.regression
        indices = [*filter(generator.allows_interactions, ranking)]
        indices = sorted(indices[: math.isqrt(2 * constants.MAX_PAIR_COUNT)])
        screener = SetScreener(self._validator, {i: generator.get_axis(i, 4) for i in indices})
        pairs: list[FeatureSet] = [*combinations(indices, 2)]
        pairs = [*filter(generator.is_within_size_limit, pairs)]
        evaluated: set[FeatureSet] = set()
        with track_progress("choosing tables", "rounds") as advance:
            for round_index in range(constants.MAX_ROUND_COUNT):
                advance(1)
                derivatives, start_loss = regression.compute_derivatives(), regression.loss
                residuals, set_count = derivatives.residuals, constants.ROUND_SET_COUNT
                pairs = [pair for pair in pairs if pair not in evaluated]
                pairs = screener.select_sets(pairs, constants.SCREENED_PAIR_COUNT, residuals)
                sets = screener.select_sets(pairs, set_count, residuals)
                # Finding supervised edges is slow, so only the first round's best pair gets them.
                best_pairs = [] if round_index else screener.select_sets(sets, 1, residuals)
                if round_index and max_order > 2:
                    triples = self._list_triples(indices, evaluated)
                    sets += screener.select_sets(triples, set_count, residuals)
                evaluated.update(sets)
                groups = [generator.create_interactions(each, each in best_pairs) for each in sets]
                terms = [term for group in groups for term in group]
                candidates = [self._create_candidate(term, self._fast_validator) for term in terms]
                candidates += self._create_table_steps([term.axes for term in terms], derivatives)
                self._select_best_of_many(candidates, len(indices), 3 * set_count)
                improvement = start_loss - regression.loss
                if round_index and improvement <= constants.MIN_ROUND_IMPROVEMENT * start_loss:
                    break
        if grids := [*filter(self._allows_offsets, self._list_selected_interactions())]:
            self._add_discriminants(self._linear_grids + grids)

    def _create_candidate(self, term: TermSpec, validator: CrossValidator) -> Candidate:
        scores = validator.compute_scores(term, self._alpha)
        return Candidate([term], scores, self._generator.compute_complexity_penalty(term))

    def _create_table_steps(
        self, new_grids: Sequence[Grid], derivatives: Derivatives
    ) -> list[Candidate]:
        """Return a smooth Newton step on each of `new_grids`, and a finer one on selected grids."""
        bandwidths = dict.fromkeys(new_grids, constants.FIRST_STEP_BANDWIDTH)
        bandwidths |= dict.fromkeys(self._list_selected_interactions(), constants.STEP_BANDWIDTH)
        terms = [
            self._generator.create_term(grid, bandwidth)
            for grid, bandwidth in bandwidths.items()
            if self._allows_offsets(grid)
        ]
        validator, class_axis = self._fast_validator, self._training.class_axis
        return [create_table_step(validator, class_axis, derivatives, term) for term in terms]

    def _add_discriminants(self, grids: Sequence[Grid]) -> LinearModel:
        model = LinearModel(self._fast_validator, self._training.class_axis, grids)
        self._select_linear_fits(model.create_discriminants())
        return model

    def _select_linear_fits(self, candidates: Sequence[Candidate]) -> None:
        regression = self.regression
        # Choosing k of n features by their losses gains about k * log(n / k) by chance.
        count = sum(len(term.axes) == 1 for each in candidates[:1] for term in each.terms)
        selection_bias = count * math.log(len(self._training.features) / max(count, 1))
        min_gain = 1 + constants.MIN_RELATIVE_GAIN * regression.loss
        regression.add_best_candidates(
            candidates, min_gain + selection_bias * regression.loss_ratio**3
        )

    def _select_best_of_many(
        self, candidates: Sequence[Candidate], feature_count: int, max_count: int
    ) -> None:
        """Select from `candidates`, the best of all sets of `feature_count` features."""
        regression = self.regression
        loss, loss_ratio = regression.loss, regression.loss_ratio
        orders = np.array([len(candidate.axes) for candidate in candidates])
        min_gain = max(constants.MIN_GAIN * loss_ratio, constants.MIN_RELATIVE_GAIN * loss)
        # The best of n uninformative terms has an apparent gain of about log(n).
        selected_grids = {candidate.axes for candidate in regression.selected}
        set_counts = [
            0.0 if each.axes in selected_grids else math.comb(feature_count, len(each.axes))
            for each in candidates
        ]
        noise_level = min(1, loss_ratio / constants.NOISY_LOSS_RATIO) ** 3
        factors = np.where(
            orders > 1, constants.MULTIPLICITY_FACTOR, constants.MAIN_EFFECT_MULTIPLICITY_FACTOR
        )
        penalties = factors * np.log1p(set_counts) * noise_level
        regression.add_best_candidates(
            candidates, min_gain * (1 + orders) / 2, penalties, max_count
        )

    def _allows_offsets(self, grid: Grid) -> bool:
        return self._fits_offsets and all(map(self._generator.allows_offsets, grid))

    def _list_selected_interactions(self) -> list[Grid]:
        return [
            *dict.fromkeys(each.axes for each in self.regression.selected if len(each.axes) > 1)
        ]

    def _list_triples(self, indices: Sequence[int], evaluated: set[FeatureSet]) -> list[FeatureSet]:
        """List the new triples that extend a selected pair, or all if there are few features."""
        indices_by_name = {self._training.features[index].name: index for index in indices}
        triples: list[FeatureSet] = [*combinations(indices, 3)] if len(indices) <= 12 else []
        for grid in self._list_selected_interactions():
            if len(pair := [indices_by_name[axis.name] for axis in grid]) == 2:
                triples += [tuple(sorted([*pair, i])) for i in indices if i not in pair]
        triples = [triple for triple in dict.fromkeys(triples) if triple not in evaluated]
        triples = triples[: constants.MAX_TRIPLE_COUNT]
        return [*filter(self._generator.is_within_size_limit, triples)]
