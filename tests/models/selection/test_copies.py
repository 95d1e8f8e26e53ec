"""Copied rows are selected on once; natural repeats count as independent rows."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

from tests.helpers import create_mixed_frame, predict_probabilities
from tests.truths import GaussianProblem

PROBLEM = GaussianProblem(features=8)
TRAIN, TEST = PROBLEM.draw_rows(1500, 0), PROBLEM.draw_rows(20_000, 1)


@pytest.mark.parametrize(
    ("features", "model"), [(None, "auto"), (["x0"], "auto"), (["x0", "x1"], "joint")]
)
@pytest.mark.parametrize("copy_count", [2, 6])
def test_copies_preserve_probabilities_and_held_out_error(features, model, copy_count):
    expected = TRAIN.prob.classifier("y", features, model=model)
    actual = pl.concat([TRAIN] * copy_count).prob.classifier("y", features, model=model)
    assert predict_probabilities(actual, TEST) == approx(predict_probabilities(expected, TEST))
    assert actual.bayes_error().held_out == approx(actual.evaluate(TEST).error, abs=0.035)


@pytest.mark.parametrize(
    "rows",
    [
        TRAIN.sample(1500, with_replacement=True, seed=0),
        pl.concat([TRAIN, *[TRAIN.filter(y=1)] * 4]),
        pl.concat([TRAIN, *[TRAIN[:1]] * 20]),
        pl.concat([TRAIN] * 80),
    ],
    ids=["bootstrap", "oversampled class", "one repeated row", "more than the sample"],
)
def test_unequal_copies_preserve_loss(rows):
    expected = TRAIN.prob.classifier("y")
    actual = rows.prob.classifier("y", priors=expected.priors)
    metrics = actual.evaluate(TEST)
    assert metrics.log_loss < 1.03 * expected.evaluate(TEST).log_loss
    assert actual.bayes_error().held_out == approx(metrics.error, abs=0.04)


def test_copies_of_discrete_noise_have_chance_error():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.integers(0, 5, (1000, 10))).with_columns(y=rng.random(1000) < 0.5)
    error = pl.concat([frame] * 6).prob.bayes_error("y", pl.exclude("y"))
    assert error.held_out == approx(0.5, abs=0.05)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_natural_repeats_of_redundant_keys_are_learned(noise):
    rng = np.random.default_rng(0)
    key = rng.integers(0, 500, 12_000)
    y = (rng.random(500) < 0.5)[key] ^ (rng.random(len(key)) < noise)
    frame = pl.DataFrame({"key": key, "name": key.astype(str), "y": y})
    classifier = frame[:10_000].prob.classifier("y")
    assert classifier.evaluate(frame[10_000:]).error < noise + 0.02
    assert classifier.bayes_error().held_out < noise + 0.02


def test_natural_repeats_of_rounded_floats_are_kept():
    frame = create_mixed_frame(20_000).select(pl.col("x").round(2), "y")
    [term, *_] = frame.prob.classifier("y")._model.terms
    assert term.parameters.alpha_multiplier == 1
