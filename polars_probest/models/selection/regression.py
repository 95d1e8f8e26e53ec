"""Fit one weight per candidate, by ridge softmax regression on held-out scores."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_probest.models.selection import constants
from polars_probest.models.selection.cross_validation import CrossValidator, LogOdds
from polars_probest.models.selection.design import TermSpec
from polars_probest.schema.axis import Axis, CodeArray, FloatArray

_BLOCK_SIZE = 4096
_MIN_HESSIAN_ROW_COUNT = 4000


class Derivatives(NamedTuple):
    """Weighted, with a row per class, or only the second class's row if there are two."""

    residuals: FloatArray
    variances: FloatArray


@dataclass(eq=False)
class Candidate:
    """Terms that share one weight, with the sum of their held-out `scores`."""

    terms: Sequence[TermSpec]
    scores: LogOdds
    # In nats, for choices that were fitted on the held-out rows.
    complexity_penalty: float = 0.0

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.terms[0].axes

    @property
    def penalty_group(self) -> int:
        """The index of its ridge penalty in `constants.SEARCH_RIDGE_PENALTIES`."""
        return 1 if len(self.axes) == 1 and self.terms[0].parameters.weight else 2


class TermWeightRegression:
    """The coefficients are the class biases, if there are few classes, then the weights.

    Weights are positive, so that collinear tables cannot cancel with opposite signs.
    """

    def __init__(self, validator: CrossValidator) -> None:
        self._validator, self._loss_weights = validator, validator.loss_weights.astype(np.float32)
        has_biases = validator.class_count <= constants.MAX_BIAS_CLASS_COUNT
        self._bias_count = validator.class_count - 1 if has_biases else 0
        self._ridge_penalties = np.array(constants.SEARCH_RIDGE_PENALTIES)
        self.selected: list[Candidate] = []
        self._scores: LogOdds = np.empty((0, *validator.one_hot_targets.shape), np.float32)
        self._coefficients = np.zeros(self._bias_count)
        self.loss, self._probabilities = self._compute_loss(self._coefficients)
        self._prior_loss = self.loss
        self._checkpoint: tuple[list[Candidate], FloatArray, float] | None = None

    @property
    def loss_ratio(self) -> float:
        """The proportion of the prior's loss that remains; a proxy for the noise level."""
        return self.loss / self._prior_loss if self._prior_loss else 0.0

    @property
    def bias(self) -> FloatArray | None:
        return np.append(0, self._coefficients[: self._bias_count]) if self._bias_count else None

    def compute_derivatives(self) -> Derivatives:
        probabilities, weights = self._probabilities, self._validator.loss_weights
        residuals = self._validator.one_hot_targets - probabilities
        if len(probabilities) != 1:
            first_probabilities = (1 - probabilities.sum(axis=0)).clip(0)
            probabilities = np.vstack([first_probabilities, probabilities])
            residuals = np.vstack([-residuals.sum(axis=0), residuals])
        return Derivatives(residuals * weights, probabilities * (1 - probabilities) * weights)

    def add_candidates(self, candidates: Sequence[Candidate], weights: Sequence[float]) -> None:
        """Add `candidates` with the initial `weights`, and refit."""
        self.selected += candidates
        self._scores = np.concatenate([self._scores, *(each.scores[None] for each in candidates)])
        self._coefficients = np.append(self._coefficients, weights)
        self._fit_coefficients()

    def add_best_candidates(
        self,
        candidates: Sequence[Candidate],
        min_gains: FloatArray | float,
        multiplicity_penalties: FloatArray | float = 0.0,
        max_count: int = constants.MAX_MAIN_EFFECT_COUNT,
    ) -> bool:
        """Add up to `max_count` `candidates` by forward selection; return whether any was added.

        Gains come from a quadratic approximation of the loss, and must exceed `min_gains` plus
        `multiplicity_penalties`, which are the gains expected by chance without a ridge penalty.
        """
        if not candidates:
            return False
        size, combined = len(self._coefficients), [*self.selected, *candidates]
        ridges = self._ridge_penalties[self._get_penalty_groups(combined)]
        coefficients = np.append(self._coefficients, np.zeros(len(candidates)))
        scores = np.stack([candidate.scores for candidate in combined])
        gradient, hessian = self._compute_newton_system(scores, coefficients, ridges)
        # The Schur complement accounts for refitting the current coefficients.
        projection = np.linalg.solve(hessian[:size, :size], hessian[:size, size:])
        gradient = gradient[size:] - gradient[:size] @ projection
        hessian = hessian[size:, size:] - hessian[size:, :size] @ projection
        thresholds = np.array([each.complexity_penalty for each in candidates]) + min_gains
        added: list[Candidate] = []
        while len(added) < max_count:
            curvatures = np.maximum(hessian.diagonal(), ridges[size:])
            gains = gradient * np.abs(gradient) / (2 * curvatures) - thresholds
            gains -= multiplicity_penalties * (1 - ridges[size:] / curvatures)
            if gains[best := int(gains.argmax())] <= 0:
                break
            added.append(candidates[best])
            thresholds[best], direction = np.inf, hessian[best] / curvatures[best]
            gradient = gradient - direction * gradient[best]
            hessian -= direction[:, None] * hessian[best]
        if added:
            self.add_candidates(added, [0] * len(added))
        return bool(added)

    def save_checkpoint(self) -> None:
        """Store the best fit of the current candidates, toward which `finalize_terms` shrinks."""
        relaxed = copy(self)
        relaxed._update_ridge_penalties()
        self._checkpoint = list(relaxed.selected), relaxed._coefficients, relaxed.loss

    def finalize_terms(self) -> tuple[list[TermSpec], float]:
        """Fit the final weights. Return the weighted terms, and their estimated held-out loss."""
        degrees_of_freedom = self._update_ridge_penalties()
        count = self._bias_count
        weights = dict(zip(self.selected, self._coefficients[count:].tolist(), strict=True))
        if self._checkpoint:
            # Part of the gain of each later candidate is selection bias.
            candidates, coefficients, loss = self._checkpoint
            added_count = len(weights.keys() - set(candidates))
            selection_bias = constants.SELECTION_BIAS * added_count * self.loss_ratio
            shrinkage = min(0.5, selection_bias / max(loss - self.loss, 1e-9))
            weights = {candidate: weight * (1 - shrinkage) for candidate, weight in weights.items()}
            for candidate, weight in zip(candidates, coefficients[count:].tolist(), strict=True):
                weights[candidate] = weights.get(candidate, 0) + shrinkage * weight
            self._coefficients[:count] += shrinkage * (
                coefficients[:count] - self._coefficients[:count]
            )
        terms = [
            term.scale_scores(weight)
            for candidate, weight in weights.items()
            for term in candidate.terms
            if weight
        ]
        # `self.loss` is optimistically biased, because the weights were fitted on the same rows.
        return terms, self.loss + 2 * self.loss_ratio * degrees_of_freedom

    def _update_ridge_penalties(self) -> float:
        """Apply MacKay's evidence update; return the weights' effective degrees of freedom."""
        degrees_of_freedom: CodeArray = np.zeros(3)
        for _ in range(2 if self.selected else 0):
            groups = self._get_penalty_groups(self.selected)
            ridges = self._ridge_penalties[groups]
            _, hessian = self._compute_newton_system(self._scores, self._coefficients, ridges)
            leverages = 1 - ridges * np.linalg.inv(hessian).diagonal()
            degrees_of_freedom = np.bincount(groups, leverages, 3)
            squared_norms = np.bincount(groups, self._coefficients**2, 3)
            penalties = (degrees_of_freedom / (squared_norms + 1e-9)).clip(1, 200)
            self._ridge_penalties = np.array([self._ridge_penalties[0], *penalties[1:]])
            self._fit_coefficients()
        return float(degrees_of_freedom[1:].sum())

    def _get_penalty_groups(self, candidates: Sequence[Candidate]) -> CodeArray:
        return np.array([0] * self._bias_count + [each.penalty_group for each in candidates], int)

    def _fit_coefficients(self) -> None:
        """Minimize the penalized loss by Newton's method, and drop candidates with weight 0."""
        self.loss, self._probabilities = self._compute_loss(self._coefficients)
        ridges = self._ridge_penalties[self._get_penalty_groups(self.selected)]
        for _ in range(20 if len(ridges) else 0):
            start = self._coefficients
            gradient, hessian = self._compute_newton_system(self._scores, start, ridges)
            step = self._solve_bounded_step(gradient, hessian)
            objective = self.loss + ridges @ start**2 / 2
            for step_size in 0.5 ** np.arange(10):
                trial = start + step_size * step
                loss, probabilities = self._compute_loss(trial)
                if loss + ridges @ trial**2 / 2 < objective:
                    self._coefficients, self.loss, self._probabilities = trial, loss, probabilities
                    break
            if gradient @ step <= 0.005 * objective:
                break
        if not (is_kept := self._coefficients[self._bias_count :] > 0).all():
            self.selected = [self.selected[index] for index in np.flatnonzero(is_kept)]
            self._scores = self._scores[is_kept]
            self._coefficients = self._coefficients[
                np.append([True] * self._bias_count, is_kept) > 0
            ]

    def _solve_bounded_step(self, gradient: FloatArray, hessian: FloatArray) -> FloatArray:
        """Return the Newton step, in which each weight that would become negative is set to 0."""
        is_free = np.ones(len(gradient), bool)
        while True:
            step = np.where(is_free, 0, -self._coefficients)
            target = (gradient - hessian @ step)[is_free]
            step[is_free] = np.linalg.solve(hessian[is_free][:, is_free], target)
            is_negative = self._coefficients + step < 0
            is_negative[: self._bias_count] = False
            if not is_negative.any():
                return step
            is_free &= ~is_negative

    def _compute_loss(self, coefficients: FloatArray) -> tuple[float, LogOdds]:
        bias, weights = np.split(coefficients.astype(np.float32), [self._bias_count])
        log_odds = np.tensordot(weights, self._scores, 1) + self._validator.prior_log_odds
        log_odds[: self._bias_count] += bias[:, None]
        return self._validator.compute_loss(log_odds)

    def _compute_newton_system(
        self, scores: LogOdds, coefficients: FloatArray, ridges: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the negative gradient and the Hessian of the penalized loss.

        `scores` has the shape (term_count, class_count - 1, row_count).
        """
        probabilities = self._probabilities
        residuals = (self._validator.one_hot_targets - probabilities) * self._loss_weights
        flat_scores, biased = scores.reshape(len(scores), residuals.size), slice(self._bias_count)
        gradient = np.concatenate([residuals[biased].sum(axis=1), flat_scores @ residuals.ravel()])
        # The Hessian is estimated on a subset of the rows, if its effective size is large enough.
        curvatures = (probabilities * (1 - probabilities)).sum(axis=0) * self._loss_weights
        effective_size = curvatures.sum() ** 2 / (curvatures @ curvatures + 1e-30)
        step = max(1, int(effective_size // _MIN_HESSIAN_ROW_COUNT))
        is_binary = len(probabilities) == 1
        scores, probabilities = np.ascontiguousarray(scores[..., ::step]), probabilities[:, ::step]
        flat_scores = scores.reshape(len(scores), probabilities.size)
        row_weights = self._loss_weights[::step] * step
        weights = probabilities * row_weights
        weights = weights * (1 - probabilities) if is_binary else weights
        bias_block = np.diag(weights[biased].sum(axis=1))
        cross_block = (scores[:, biased].swapaxes(0, 1) @ weights[biased, :, None])[..., 0]
        term_block = _compute_weighted_gram(flat_scores, weights.ravel())
        hessian = np.block([[bias_block, cross_block], [cross_block.T, term_block]])
        if not is_binary:
            mean_scores = np.einsum("tkn,kn->tn", scores, probabilities)
            means = np.concatenate([probabilities[biased], mean_scores])
            means *= np.sqrt(row_weights)
            hessian -= means @ means.T
        return gradient - ridges * coefficients, hessian + np.diag(ridges)


def _compute_weighted_gram(matrix: LogOdds, weights: LogOdds) -> FloatArray:
    """Return `matrix @ diag(weights) @ matrix.T`, computed in cache-sized column blocks."""
    gram, roots = np.zeros((len(matrix), len(matrix))), np.sqrt(weights)
    for start in range(0, len(roots), _BLOCK_SIZE):
        block = matrix[:, start : start + _BLOCK_SIZE] * roots[start : start + _BLOCK_SIZE]
        gram += block @ block.T
    return gram
