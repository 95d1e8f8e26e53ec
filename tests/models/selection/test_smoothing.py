"""Conversion of counts to scores."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.naive_bayes import CategoricalNB

from tests.helpers import (
    create_mixed_frame,
    predict_probabilities,
)


@pytest.mark.parametrize("alpha", [None, 0.3])
def test_naive_equals_categorical_nb(prob, alpha):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 4, (300, 5))
    labels = (codes[:, 0] + rng.integers(0, 3, 300)) % 3
    frame = pl.DataFrame(codes)
    classifier = prob(frame.with_columns(y=labels)).classifier("y", model="naive", alpha=alpha)
    expected = CategoricalNB(alpha=alpha or 1).fit(codes, labels).predict_proba(codes)
    assert predict_probabilities(classifier, frame) == approx(expected)


def test_naive_probabilities_are_finite():
    wide = pl.DataFrame(np.random.default_rng(0).integers(0, 3, (20, 2000))).with_columns(
        y=np.arange(20) % 2
    )
    assert predict_probabilities(wide.prob.classifier("y", model="naive"), wide).sum(
        axis=1
    ) == approx(1)
    unsmoothed = pl.DataFrame({"a": [0, 1], "b": [0, 1], "y": [0, 1]}).prob.classifier(
        "y", model="naive", alpha=0
    )
    assert predict_probabilities(unsmoothed, {"a": [0, 0], "b": [1, 0]}).tolist() == [
        [0.5, 0.5],
        [1, 0],
    ]


def test_offset_beyond_float_precision_preserves_probabilities():
    frame = create_mixed_frame(600).select((pl.col("x") * 20).cast(pl.Int64), "y")
    shifted = frame.with_columns(pl.col("x") + 2**62)
    reference, actual = (predict_probabilities(f.prob.classifier("y"), f) for f in (frame, shifted))
    assert actual == approx(reference, abs=0.02)


@pytest.mark.parametrize("interactions", [1, 2, None])
@pytest.mark.parametrize("rows", [40, 4000, 150_000])
def test_monotone_constraint_holds_for_every_row(interactions, rows):
    rng = np.random.default_rng(0)
    x, z, u = rng.normal(size=(3, rows))
    n = rng.integers(0, 6, rows)
    odds = x + np.sin(4 * x) + 2 * x * (z > 0) * u - n / 2 + n % 2 * z
    frame = pl.DataFrame({"x": x, "z": z, "u": u, "n": n, "y": odds > rng.logistic(size=rows)})
    frame = frame.with_columns(pl.when(pl.int_range(rows) % 9 > 0).then("x"))
    fitted = frame.prob.classifier("y", monotone={"x": 1, "n": -1}, interactions=interactions)
    assert max(table.columns.index("y") for table in fitted.tables) <= 2 * (interactions or 3)
    for classifier in fitted, fitted.update(frame[:500].with_columns(~pl.col("y"))):
        for name, line in ("x", np.linspace(-6, 6, 200)), ("n", np.arange(8, -3, -1)):
            grid = (
                frame[:40]
                .drop(name)
                .join(pl.DataFrame({name: line}), how="cross", maintain_order="left_right")
            )
            steps = np.diff(predict_probabilities(classifier, grid)[:, 1].reshape(40, -1))
            assert steps.min() >= 0
            assert steps.max() > 0 or rows < 100
