"""Files that earlier releases saved load and give the same results."""

import json

import pytest
from pytest import approx

import polars_probest as pp
from tests.helpers import predict_probabilities
from tests.saved import objects
from tests.serialization.helpers import DISTRIBUTION, save_and_load


def test_format_1_files_load():
    assert pp.Distribution.load(objects.SAVED_DIRECTORY / "distribution-1.parquet") == DISTRIBUTION
    classifier = pp.BayesClassifier.load(objects.SAVED_DIRECTORY / "classifier-1.parquet")
    expected = json.loads((objects.SAVED_DIRECTORY / "classifier-1.json").read_text())
    assert predict_probabilities(classifier, expected["rows"])[:, 1] == approx(
        expected["probabilities"], abs=1e-12
    )


def flatten_json(tree, key_path=()):
    if not isinstance(tree, dict | list):
        return {key_path: tree}
    children = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {
        k: v for key, child in children for k, v in flatten_json(child, (*key_path, key)).items()
    }


def replace_survey_intervals(expected, has_row_counts):
    """Expect the intervals that the training rows give now: the saved ones used Kish's size.

    The row counts, which format 1 lacks, enter only a small correction.
    """
    variables, options = objects.DISTRIBUTIONS["survey"]
    recounted = objects.TRAINING_ROWS.prob.distribution(variables, **options)
    results = flatten_json(objects.compute_results("distribution-survey", recounted))
    for key_path in expected:
        if {"ci_low", "ci_high"} & set(key_path):
            expected[key_path] = approx(results[key_path], rel=1e-9 if has_row_counts else 0.02)


@pytest.mark.parametrize(
    "saved_path",
    sorted(objects.SAVED_DIRECTORY.glob("*/*.parquet")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_saved_files_reproduce_expected_results(saved_path, tmp_path):
    expected, loaded = (
        flatten_json(json.loads(saved_path.with_suffix(".json").read_text())),
        objects.load_object(saved_path),
    )
    if saved_path.stem == "distribution-survey":
        replace_survey_intervals(expected, has_row_counts=saved_path.parent.name != "1")
    for instance in loaded, save_and_load(loaded, tmp_path / "saved.parquet"):
        actual = flatten_json(objects.compute_results(saved_path.stem, instance))
        assert {key_path: actual[key_path] for key_path in expected} == {
            key_path: approx(value, rel=1e-9, nan_ok=True) if isinstance(value, float) else value
            for key_path, value in expected.items()
        }
