"""`BayesClassifier.drift` equals `df.prob.drift` from the training rows, on the model's bins."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_probest as pp
from tests.helpers import create_mixed_frame, create_streaming_frame
from tests.serialization.helpers import save_and_load

WEIGHT = (pl.int_range(pl.len()) % 3 + 1).alias("w")
TRAINING_ROWS = create_mixed_frame(2000).with_columns(WEIGHT)
NEW_ROWS = create_mixed_frame(1500, seed=1).with_columns(
    WEIGHT, pl.col("x") + 0.5, pl.col("word").replace("c", "new")
)
FEATURES, BINS = ["x", "z", "level", "word"], {"x": [-2, -1, 0, 1, 2], "z": [-1, 0, 1]}


@pytest.mark.parametrize("model", ["naive", "joint"])
@pytest.mark.parametrize("weight_kind", [None, "frequency", "survey", "probability"])
def test_drift_equals_drift_from_training_rows(model, weight_kind, tmp_path):
    options = {"bins": BINS, "weights": weight_kind and "w", "weight_kind": weight_kind}
    classifier = TRAINING_ROWS.prob.classifier("y", FEATURES, model=model, **options)
    classifier = save_and_load(classifier, tmp_path / "classifier.parquet")
    expected = TRAINING_ROWS.prob.drift(NEW_ROWS, FEATURES, **options)
    assert expected["variable"][:2].to_list() == ["word", "x"]
    assert_frame_equal(classifier.drift(NEW_ROWS.drop("y")), expected)
    assert_frame_equal(classifier.drift(create_streaming_frame(NEW_ROWS)), expected)
    assert_frame_equal(
        classifier.drift(create_streaming_frame(NEW_ROWS.drop("w"))),
        classifier.drift(NEW_ROWS.with_columns(w=1)),
    )


@pytest.mark.parametrize("options", [{}, {"interactions": 1}, {"nulls": "drop"}], ids=str)
def test_only_shifted_feature_drifts(options):
    classifier = TRAINING_ROWS.prob.classifier("y", FEATURES, **options)
    assert classifier.drift(TRAINING_ROWS)["psi"].max() < 1e-12
    shifted = create_mixed_frame(1500, seed=1).with_columns(pl.col("x").cast(pl.Float32) + 0.7)
    (variable, psi), *others = classifier.drift(shifted)["variable", "psi"].rows()
    assert (variable, psi) == ("x", pytest.approx(0.49, abs=0.15))
    assert max(psi for _, psi in others) < 0.03


def test_updated_rows_join_reference():
    classifier = TRAINING_ROWS.prob.classifier("y", FEATURES, model="naive", bins=BINS)
    expected = pl.concat([TRAINING_ROWS, NEW_ROWS]).prob.drift(NEW_ROWS, FEATURES, bins=BINS)
    assert_frame_equal(classifier.update(NEW_ROWS).drift(NEW_ROWS), expected)


def test_only_used_features_are_required():
    rows = TRAINING_ROWS.with_columns(constant=1)
    drift = rows.prob.classifier("y", ["x", "constant"]).drift(NEW_ROWS["x",])
    assert drift["variable"].to_list() == ["x"]
    assert rows.prob.classifier("y", "constant").drift(NEW_ROWS).equals(drift.clear())
    with pytest.raises(pp.ProbError, match="'x'"):
        rows.prob.classifier("y", "x").drift(NEW_ROWS.drop("x"))


def test_empty_frame_has_null_drift():
    drift = TRAINING_ROWS.prob.classifier("y", "x").drift(NEW_ROWS.clear())
    assert drift.rows() == [("x", None, None, None)]
