"""`tables` and `regions` agree with `predict`."""

from datetime import time

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import softmax

from tests.helpers import FLOWERS, MODELS, create_mixed_frame, predict_probabilities
from tests.models.cases import (
    CASES,
    SAVED_CASES,
    get_case,
    list_key_features,
    match_row,
    match_value,
)
from tests.saved import objects


def compute_backoff_scores(table, classifier, row):
    """Return the class scores of `row` under the joint model's documented back-off rule."""
    matches = []
    for name in classifier.features:
        value, actual = row[name], match_value(table, name, row[name])
        if f"{name}_left" in table and not actual.any() and value is not None and value == value:
            left, right = table[f"{name}_left"], table[f"{name}_right"]
            if (left > value).sum() == (left.is_not_null() | right.is_not_null()).sum():
                actual = match_value(table, name, left.min())
            elif (right <= value).sum() == (left.is_not_null() | right.is_not_null()).sum():
                actual = (right == right.max()).fill_null(False).to_numpy()
        matches += [actual] if actual.any() else []
    while matches and not np.all(matches, axis=0).any():
        matches.pop()
    counts = table["count"].to_numpy() * np.all([np.ones(table.height), *matches], axis=0)
    classes = len(classifier.classes)
    counts = counts.reshape(-1, classes).sum(axis=0) + classifier.alpha
    class_totals = table["count"].to_numpy().reshape(-1, classes).sum(axis=0)
    with np.errstate(divide="ignore"):
        return np.log(counts / counts.sum()) - np.log(class_totals / class_totals.sum())


@pytest.mark.parametrize("name", CASES)
def test_tables_reproduce_probabilities(name):
    classifier, rows = get_case(name)
    rows, tables = rows[:80], classifier.tables
    assert len({frozenset(list_key_features(table, classifier)) for table in tables}) == len(tables)
    scores = np.tile([*classifier.intercept.values()], (rows.height, 1))
    for score, row in zip(scores, rows.rows(named=True), strict=True):
        for table in tables:
            actual = table["score"].to_numpy()[match_row(table, classifier, row)]
            if classifier.model == "joint" and not len(actual):
                actual = compute_backoff_scores(table, classifier, row)
            assert len(actual) == len(score)
            score += actual
    assert softmax(scores, axis=1) == approx(predict_probabilities(classifier, rows), abs=1e-9)


@pytest.mark.parametrize("name", ["weighted", "weighted-plain", "weighted-dates"])
def test_table_counts_match_training_rows(name):
    classifier, _ = get_case(name)
    train = objects.TRAINING_ROWS if name in SAVED_CASES else create_mixed_frame(1500)

    def convert_to_floats(column):
        return column.to_physical().cast(pl.Float64).to_numpy()

    for table in classifier.tables:
        inside = table["y"].to_numpy() == train["y"].to_numpy()[:, None]
        for key in list_key_features(table, classifier):
            if key in table:
                is_listed = {value: match_value(table, key, value) for value in train[key].unique()}
                inside &= [is_listed[value] for value in train[key]]
            else:
                x, left, right = map(
                    convert_to_floats, [train[key], *table[f"{key}_left", f"{key}_right"]]
                )
                is_missing, x = np.isnan(left) & np.isnan(right), x[:, None]
                inside &= np.where(
                    np.isnan(x), is_missing, ~((x < left) | (x >= right) | is_missing)
                )
        assert (table["count"] == pl.Series(inside.sum(axis=0))).all()
        assert name in SAVED_CASES or table["count"].sum() == 1500


def test_table_lists_empty_missing_and_unseen_cells():
    frame = pl.DataFrame({"x": [0.5, 0.5, 2.5], "w": list("aab"), "y": [0, 1, 1]})
    classifier = frame.prob.classifier("y", model="naive", bins={"x": [0, 1, 2, 3]})
    binned, levels = (table.filter(y=1) for table in classifier.tables)
    assert binned.select("x_left", "x_right", "count", "total", "prob").rows() == [
        (None, 0, 0, 0, None),
        (0, 1, 1, 2, 0.5),
        (1, 2, 0, 0, None),
        (2, 3, 1, 1, 1),
        (3, None, 0, 0, None),
        (None, None, 0, 0, None),
    ]
    assert levels.select("w", "w_unseen", "score").rows() == [
        ("a", False, approx(np.log(0.5 / (2 / 9 + 1 / 3)))),
        ("b", False, approx(np.log(0.5 / (1 / 9 + 1 / 3)))),
        (None, False, 0),
        (None, True, 0),
    ]
    assert classifier.edges == {"x": [0, 1, 2, 3]}
    assert classifier.intercept == approx({0: np.log(1 / 3), 1: np.log(2 / 3)})
    assert "table 0 x (3 bins) table 1 w" in " ".join(repr(classifier).split())


@pytest.mark.parametrize(
    "values", [pl.Series([0, 9, 255], dtype=pl.UInt8), pl.Series([time(0), time(9), time.max])]
)
def test_bin_at_dtype_limit_differs_from_missing(values):
    frame = pl.DataFrame({"x": values.append(values.clear(1)), "y": [0, 0, 1, 0]})
    classifier = frame.prob.classifier("y", model="naive", bins=2)
    for row in frame.rows(named=True):
        assert match_row(classifier.tables[0], classifier, row).sum() == 2
        assert match_row(classifier.regions(), classifier, row).sum() == 1


def test_regions_merge_adjacent_bins():
    line = pl.DataFrame({"x": [0.5, 1.5, 2.5, 3.5, None], "y": list("aabab")}).prob.classifier(
        "y", bins=range(5), model="joint"
    )
    assert line.regions().rows() == [(None, 2, "a"), (2, 3, "b"), (3, None, "a"), (None, None, "b")]
    flowers = pl.DataFrame(FLOWERS).prob.classifier("Y", model="joint")
    assert flowers.regions().rows() == [(2, 0), (3, 0), (4, 1), (5, 1)]
    assert flowers.regions(complete=True).rows()[4:] == [(None, 1, False), (None, 1, True)]


@pytest.mark.parametrize("model", MODELS)
def test_regions_cover_values_outside_training_range(model):
    classifier = create_mixed_frame(800).drop_nulls().prob.classifier("y", ["x", "z"], model=model)
    rows = pl.DataFrame(np.random.default_rng(0).normal(0, 5, (500, 2)), ["x", "z"])
    inside = [
        (pl.col(f"{n}_left") <= pl.col(n)).fill_null(True)
        & (pl.col(n) < pl.col(f"{n}_right")).fill_null(True)
        for n in "xz"
    ]
    pairs = classifier.predict(rows, name="expected").join(classifier.regions(), how="cross")
    matched = pairs.filter(inside)
    assert matched.height == matched.n_unique(["x", "z"]) == rows.height
    assert (matched["expected"] == matched["prediction"]).all()


@pytest.mark.parametrize("features", [["x", "z"], ["word", "x"], ["level", "x", "word"]], ids=str)
@pytest.mark.parametrize("model", MODELS)
def test_each_row_matches_one_region_with_its_prediction(model, features):
    classifier = create_mixed_frame(1500).prob.classifier(
        "y", features, model=model, costs={(0, 1): 2}
    )
    regions, rows = classifier.regions(complete=True), get_case("weighted")[1]
    rows = rows.with_columns(pl.col("level") + (pl.int_range(pl.len()) % 7 == 0) / 2)
    for row in classifier.predict(rows).rows(named=True):
        actual = regions["prediction"].filter(match_row(regions, classifier, row))
        assert actual.to_list() == [row["prediction"]]


def test_model_without_tables_has_one_region():
    classifier = pl.DataFrame({"x": 1, "y": list("abb")}).prob.classifier("y", model="weighted")
    assert (classifier.tables, classifier.edges) == ([], {})
    assert classifier.regions().rows() == [("b",)]
