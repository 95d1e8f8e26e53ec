"""Seeded data with known class probabilities, and a classifier's metrics against them."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import logsumexp, xlogy


class GaussianProblem(NamedTuple):
    """Three class-conditional normal features, an informative text key, then noise features."""

    classes: int = 2
    features: int = 5
    # The prior of the last class; by default the prior is uniform.
    rare_proportion: float | None = None
    # The distance between adjacent class means, in standard deviations.
    separation: float = 1.2

    @property
    def prior(self):
        last = self.rare_proportion or 1 / self.classes
        return np.append(np.full(self.classes - 1, (1 - last) / (self.classes - 1)), last)

    def draw_rows(self, row_count, seed, prior=None):
        rng = np.random.default_rng([seed, row_count])
        y = rng.choice(self.classes, row_count, p=self.prior if prior is None else prior)
        columns = {"y": y}
        for index in range(self.features):
            if index == 3:
                keys = rng.integers(0, 10, row_count)
                keys += 10 * ((y + (rng.random(row_count) < 0.3)) % 2)
                columns["x3"] = pl.Series([f"key {key}" for key in range(20)]).gather(keys)
            else:
                noise = rng.standard_normal(row_count, np.float32)
                columns[f"x{index}"] = noise + self._compute_means(index)[y]
        return pl.DataFrame(columns)

    def compute_log_probabilities(self, frame):
        scores = np.tile(np.log(self.prior), (frame.height, 1))
        for index in range(min(self.features, 3)):
            scores -= (frame[f"x{index}"].to_numpy()[:, None] - self._compute_means(index)) ** 2 / 2
        if self.features > 3:
            parity = frame["x3"].str.slice(4).cast(int).to_numpy()[:, None] // 10
            scores += np.log(np.where(parity == np.arange(self.classes) % 2, 0.7, 0.3))
        return scores - logsumexp(scores, axis=1, keepdims=True)

    def _compute_means(self, feature_index):
        classes = np.arange(self.classes)
        means = [classes, classes % 2 / 2, classes % 3 / 3, 0 * classes][min(feature_index, 3)]
        return np.float32(self.separation) * means.astype(np.float32)


class Metrics(NamedTuple):
    log_loss: float
    optimal_log_loss: float
    # The expected calibration error of the predicted class, in ten bins.
    miscalibration: float
    error: float
    held_out: float
    # Of `held_out - error`, assuming independent errors.
    standard_error: float


def score_classifier(problem, row_count, seed=0, test_row_count=40_000):
    """Fit on `row_count` rows, and compare with the true probabilities of class-balanced rows."""
    classifier = problem.draw_rows(row_count, seed).prob.classifier("y")
    test_row_count = min(test_row_count, 10**7 // problem.classes)
    test = problem.draw_rows(test_row_count, 1000, np.full(problem.classes, 1 / problem.classes))
    truth = np.exp(problem.compute_log_probabilities(test))
    # Importance weights from the uniform prior to the true one.
    weights = 1 / (truth / problem.prior).sum(axis=1)
    weights /= weights.sum()
    predicted = np.full(truth.shape, 1e-15)
    predicted[:, classifier.classes] = classifier.predict_proba(test).drop(test.columns).to_numpy()
    top = np.arange(test_row_count), predicted.argmax(axis=1)
    bins = (predicted[top] * 10).astype(int)
    calibration_errors = np.bincount(bins, weights * (predicted[top] - truth[top]))
    error = weights @ (1 - truth[top])
    held_out_count = min(row_count, 15_000, 1_000_000 // problem.features)
    return Metrics(
        weights @ -xlogy(truth, predicted).sum(axis=1),
        weights @ -xlogy(truth, truth).sum(axis=1),
        np.abs(calibration_errors).sum(),
        error,
        classifier.bayes_error().held_out,
        np.sqrt(error * (1 - error) * (1 / held_out_count + 1 / test_row_count)),
    )
