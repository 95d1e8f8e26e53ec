"""Prediction gives the same result for every dtype, frame kind and execution path."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

from tests.helpers import MODELS, create_mixed_frame, predict_probabilities


@pytest.mark.parametrize("backend", ["polars", "kernel"])
@pytest.mark.parametrize("model", MODELS)
def test_compatible_dtypes_give_equal_probabilities(model, backend):
    frame = create_mixed_frame(1500).with_columns(
        whole=(pl.col("x") * 30).round(), wide=(pl.col("z") * 99).cast(pl.Int64)
    )
    classifier = frame.prob.classifier(
        "y", ["level", "word", "whole", "wide"], model=model, backend=backend
    )
    expected = predict_probabilities(classifier.with_options(backend="polars"), frame)
    for dtypes in (
        {},
        {"level": pl.Int32, "word": pl.Categorical, "whole": pl.Int16, "wide": pl.Float64},
        {
            "level": pl.Float32,
            "word": pl.Enum(["other", *"dcba"]),
            "whole": pl.Float32,
            "wide": pl.Decimal(9, 2),
        },
    ):
        assert predict_probabilities(classifier, frame.cast(dtypes)) == approx(expected, abs=1e-15)


@pytest.mark.parametrize("features", [["word"], ["cell", "word", "^a$"]])
def test_expression_cell_and_row_paths_agree(features, tmp_path, configure):
    configure(min_expression_prediction_row_count=2000)
    names = {"x": "cell", "level": "^a$"}
    classifier = create_mixed_frame(300).rename(names).prob.classifier("y", features, model="joint")
    small_frame = create_mixed_frame(200, seed=1).with_columns(
        pl.col("word").replace("c", "new"), x=pl.col("x") * 2
    )
    small_frame = small_frame.rename(names).cast({"word": pl.Categorical})
    large_frame = pl.concat([small_frame] * 20)
    small_frame.cast({"word": pl.String}).write_parquet(path := tmp_path / "small_frame.parquet")
    for backend in "polars", "kernel", "auto":
        model = classifier.with_options(backend=backend)
        for call in model.predict, model.predict_proba:
            expected = pl.concat(call(rows, details=True) for rows in small_frame.iter_slices(4))
            assert_frame_equal(call(small_frame.lazy(), details=True).collect(), expected)
            scanned = call(pl.scan_parquet(path), details=True).collect()
            assert_frame_equal(scanned, expected.cast({"word": pl.String}))
            assert_frame_equal(call(large_frame, details=True), pl.concat([expected] * 20))


@pytest.mark.parametrize("model", MODELS)
def test_lazy_prediction_streams_and_preserves_order(model, tmp_path):
    classifier = create_mixed_frame(1000).prob.classifier("y", model=model)
    frame = create_mixed_frame(150_000, seed=1)
    frame.write_parquet(tmp_path / "new.parquet", row_group_size=20_000)
    plan = (
        pl.scan_parquet(tmp_path / "new.parquet")
        .pipe(classifier.predict, details=True)
        .pipe(classifier.predict_proba)
    )
    assert "in-memory-map" not in plan.show_graph(
        plan_stage="physical", engine="streaming", raw_output=True
    )
    assert_frame_equal(
        plan.collect(), frame.pipe(classifier.predict, details=True).pipe(classifier.predict_proba)
    )
    assert_frame_equal(
        classifier.predict(frame.clear()), classifier.predict(frame.lazy().head(0)).collect()
    )
