"""Refit the weights of the selected terms, once more rows than the sample have been counted."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polars_probest.models.factors.class_counts import EncodedClassCounts, compute_crosstab
from polars_probest.models.selection import constants
from polars_probest.models.selection.cross_validation import CrossValidator
from polars_probest.models.selection.design import ModelStructure, TermSpec, combine_offsets
from polars_probest.models.selection.regression import Candidate, TermWeightRegression
from polars_probest.models.selection.training import TrainingSample
from polars_probest.schema.axis import BinnedAxis


def refit_term_weights(
    structure: ModelStructure, training: TrainingSample, tables: Sequence[EncodedClassCounts]
) -> ModelStructure:
    """Refit the weights against `tables`, the counts of all terms over more rows than the sample.

    The deferred terms that lower the loss are added.
    """
    tables_by_axes = {tuple(table.axes): table for table in tables}
    validator = CrossValidator.from_sample(
        training, tables_by_axes.__getitem__, use_population_prior=True
    )
    validator = _add_majority_pseudo_rows(validator, tables)
    sizes = tables[0].weights.sum() * tables[0].effective_size_ratio, training.weights.sum()
    full_scale, sample_scale = map(constants.compute_bandwidth_scale, sizes)
    offset_terms, terms, weights, deferred = [], [], [], []
    log_odds = validator.prior_log_odds
    for index, table in enumerate(tables):
        axes, parameters = tuple(table.axes), structure.all_terms[index].parameters
        term = TermSpec(axes, parameters.align_offsets([training.class_axis, *axes]))
        weight = parameters.weight
        if not parameters.offsets:
            term = term.with_parameters(bandwidth=parameters.bandwidth * full_scale / sample_scale)
        elif len(axes) == 1 or not weight:
            # Newton steps cannot be cross-fitted again, so they keep their size.
            offset_terms.append(term.with_parameters(weight=0))
            log_odds = log_odds + validator.gather_offsets(term)
            term = term.with_parameters(offsets=None)
        if index >= len(structure.terms):
            deferred += [term.with_parameters(alpha_multiplier=factor) for factor in (0.25, 2)]
            if isinstance(axes[0], BinnedAxis) and axes[0].bin_count > 3:
                deferred.append(term.with_parameters(is_linear=True))
        elif weight:
            # The offsets of a compressed table are relative to its counts, and scale with them.
            terms.append(term if term.parameters.offsets else term.with_parameters(weight=1))
            weights.append(1 if term.parameters.offsets else weight)

    def create_candidate(term: TermSpec) -> Candidate:
        return Candidate([term], validator.compute_scores(term, structure.alpha))

    regression = TermWeightRegression(replace(validator, prior_log_odds=log_odds))
    regression.add_candidates([*map(create_candidate, terms)], weights)
    min_gain = constants.MIN_RELATIVE_GAIN * regression.loss + 5
    regression.add_best_candidates([*map(create_candidate, deferred)], min_gain)
    terms = combine_offsets(regression.finalize_terms()[0] + offset_terms)
    return ModelStructure("weighted", tuple(terms), structure.alpha, regression.bias)


def _add_majority_pseudo_rows(
    validator: CrossValidator, tables: Sequence[EncodedClassCounts]
) -> CrossValidator:
    """Add majority-class rows in cells where `tables` have that class but the sample has not.

    Without them a class as rare as 1 in 100,000 appears separable, and the weights diverge.
    """
    majority = np.bincount(validator.class_indices, validator.loss_weights).argmax()
    is_majority = validator.class_indices == majority
    sampling_interval = validator.loss_weights[is_majority].mean()
    if sampling_interval < 4 or is_majority.all():
        return validator
    # Each row uses the table in which the odds of the majority class are lowest.
    min_odds, is_unsampled = (
        np.full(validator.row_count, np.inf),
        np.zeros(validator.row_count, bool),
    )
    for table in tables:
        cell_count = math.prod(table.shape)
        cells = validator.find_cells(table.axes)
        minority_counts, majority_counts = compute_crosstab(
            table.class_indices == majority, table.flat_indices, table.weights, (2, cell_count)
        )[:, cells]
        odds = majority_counts / np.maximum(minority_counts, 1e-300)
        lacks_majority = np.bincount(cells, is_majority, cell_count)[cells] == 0
        is_unsampled = np.where(odds < min_odds, lacks_majority, is_unsampled)
        min_odds = np.minimum(min_odds, odds)
    source_rows = np.flatnonzero(is_unsampled & ~is_majority & (min_odds > 0))
    weights = validator.loss_weights[source_rows] * min_odds[source_rows]
    # Beyond 3 sampling intervals, at least one such row would probably have been sampled.
    weights *= 3 * sampling_interval / max(3 * sampling_interval, weights.sum())
    rows = np.append(np.arange(validator.row_count), source_rows)
    return replace(
        validator,
        encode_rows=lambda axis: validator.get_codes(axis)[rows],
        class_indices=np.append(validator.class_indices, np.full(len(weights), majority)),
        row_weights=np.append(validator.row_weights, np.zeros_like(weights)),
        fold_indices=validator.fold_indices[rows],
        loss_weights=np.append(validator.loss_weights, weights),
    )
