"""Rank features by their univariate decrease in held-out log-loss."""

import numpy as np
import polars as pl

from polars_probest.execution.weights import is_known_distribution
from polars_probest.models.factors.terms import ScoringParameters
from polars_probest.models.selection.cross_validation import CrossValidator, convert_to_log_odds
from polars_probest.models.selection.design import TermSpec
from polars_probest.models.selection.scoring import create_term
from polars_probest.models.selection.training import TrainingSample

_ALPHAS = 1, 10, 100


def rank_features(training: TrainingSample) -> pl.DataFrame:
    validator = CrossValidator.from_sample(training, use_population_prior=True)
    prior_loss = validator.compute_term_loss(np.zeros_like(validator.one_hot_targets))
    parameters, gains = ScoringParameters("weighted"), []
    for axis in map(training.intern_axis, training.main_effect_axes):
        if is_known_distribution(training.scan.weights):
            # A known distribution has no sampling error, so nothing is held out.
            term = create_term(validator.get_class_counts([axis]), parameters, 0)
            cells, indices = term.look_up_cells([validator.get_codes(axis)])
            scores = [convert_to_log_odds(cells.scores)[:, indices]]
        else:
            spec = TermSpec((axis,), parameters)
            scores = [validator.compute_scores(spec, alpha) for alpha in _ALPHAS]
        loss = min(map(validator.compute_term_loss, scores))
        gains.append((prior_loss - loss) / validator.loss_weights.sum())
    names = [feature.name for feature in training.features]
    ranking = pl.DataFrame({"feature": names, "gain": gains})
    return ranking.sort("gain", descending=True, maintain_order=True)
