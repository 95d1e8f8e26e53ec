"""Sampling and weights in training."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

import polars_probest as pp
from tests.helpers import (
    MODELS,
    create_mixed_frame,
    predict_probabilities,
)


@pytest.mark.parametrize("model", MODELS)
def test_frequency_weights_equal_repeated_rows(model):
    frame = create_mixed_frame(400).with_columns(w=pl.int_range(pl.len()) % 4)
    repeated = (
        frame[np.repeat(np.arange(400), frame["w"])].drop("w").prob.classifier("y", model=model)
    )
    weighted = frame.prob.classifier("y", weights="w", weight_kind="frequency", model=model)
    assert predict_probabilities(weighted, frame) == approx(predict_probabilities(repeated, frame))


@pytest.mark.parametrize("model", MODELS)
def test_fit_is_invariant_to_survey_weight_scale(model):
    frame = create_mixed_frame(400)
    survey_weighted = frame.prob.classifier(
        "y", weights=pl.lit(512), weight_kind="survey", model=model, alpha=1
    )
    assert predict_probabilities(survey_weighted, frame) == approx(
        predict_probabilities(frame.prob.classifier("y", model=model, alpha=1), frame)
    )


def test_large_input_is_sampled_for_selection_and_fully_counted():
    frame = create_mixed_frame(250_000).sort("y")
    eager = frame.prob.classifier("y")
    assert {table["count"].sum() for table in eager.tables} == {250_000}
    assert pl.concat(frame.iter_slices(30_000), rechunk=False).lazy().prob.classifier("y") == eager
    assert eager.update(frame).tables[0]["count"].sum() == 500_000


@pytest.mark.parametrize("model", ["naive", "weighted"])
@pytest.mark.parametrize("copy_count", [1, 2])
def test_counts_from_sample_equal_counts_from_source(model, copy_count):
    frame = pl.concat([create_mixed_frame(500, classes=3)] * copy_count)
    classifier = frame.prob.classifier("y", model=model)
    # `update` counts the source, whereas a fit on so few rows counts its sample.
    for table, doubled in zip(classifier.tables, classifier.update(frame).tables, strict=True):
        assert doubled["count"].equals(2 * table["count"])


def test_integer_weights_require_weight_kind():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(1000, 3))).with_columns(
        y=rng.random(1000) < 0.5, w=rng.integers(500, 3000, 1000)
    )
    with pytest.raises(pp.ProbError, match="weight_kind"):
        frame.prob.classifier("y", weights="w")
    binned = frame.prob.classifier("y", weights="w", bins=5, model="joint")
    assert binned.bayes_error().held_out is None
    survey_weighted = frame.prob.classifier("y", weights="w", weight_kind="survey")
    assert survey_weighted.bayes_error().held_out == approx(0.5, abs=0.05)
