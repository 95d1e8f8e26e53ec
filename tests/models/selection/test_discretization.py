"""Supervised bin edges."""

import numpy as np
import polars as pl
from pytest import approx

from tests.helpers import predict_probabilities


def test_supervised_edges_match_true_steps():
    x = np.random.default_rng(0).random(20_000)
    frame = pl.DataFrame({"x": x, "noise": x[::-1], "y": (x > 0.123) & (x < 0.456)})
    edges = frame.prob.classifier("y", model="naive").edges
    assert edges["x"] == approx([0, 0.123, 0.456, 1], abs=5e-4)
    assert len(edges["noise"]) == 2


def test_joint_cuts_match_xor_thresholds():
    x, z = np.random.default_rng(0).random((2, 20_000))
    frame = pl.DataFrame({"x": x, "z": z, "y": (x > 0.31) ^ (z > 0.57)})
    classifier = frame[:10_000].prob.classifier("y")
    assert classifier.evaluate(frame[10_000:]).accuracy > 0.998
    assert {table["count"].sum() for table in classifier.tables} == {10_000}


def test_rare_sentinel_values_get_separate_bins():
    rng = np.random.default_rng(0)
    x = [*rng.integers(0, 5000, 20_000), *[-9] * 60, *[-8] * 60]
    frame = pl.DataFrame({"x": x, "y": [*rng.integers(0, 2, 20_000), *[1] * 60, *[0] * 60]})
    actual = predict_probabilities(frame.prob.classifier("y"), {"x": [-9, -8, 77]})[:, 1]
    assert actual == approx([1, 0, 0.5], abs=0.07)
