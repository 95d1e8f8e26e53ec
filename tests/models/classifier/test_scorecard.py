"""A scorecard is read as a person would read it, and compared with `predict_proba`."""

import datetime as dt
import json
import math
import re
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from pytest import approx

import polars_probest as pp
from tests.helpers import create_mixed_frame
from tests.models.cases import get_case
from tests.saved import objects

TRAINING_ROWS = create_mixed_frame(3000)


def match_interval(label, value):
    if bounds := re.fullmatch(r"([\[(])(\S+), (\S+)([\])])", label):
        opening, low, high, closing = bounds.groups()
        is_above = value >= float(low) if opening == "[" else value > float(low)
        return is_above and (value <= float(high) if closing == "]" else value < float(high))
    if bound := re.fullmatch(r"([<>]=?) (\S+)", label):
        limit = float(bound[2])
        comparisons = {"<": value < limit, ">": value > limit}
        return comparisons[bound[1][0]] or (bound[1][-1] == "=" and value == limit)
    return label == "not missing"


def match_label(label, value):
    items = re.findall(r'"(?:[^"\\]|\\.)*"|[^, ][^,]*', label)
    if value is None or value != value:
        return "missing" in items
    if isinstance(value, str):
        levels = [item for item in items if item not in ("missing", "any other")]
        return value in [json.loads(item) if item[0] == '"' else item for item in levels]
    numbers = [float(item) for item in items if re.fullmatch(r"-?[\d.e+-]+", item)]
    return value in numbers or match_interval(label, value)


def find_card_row(card, feature, value):
    rows = card.with_row_index().filter(feature=feature).rows(named=True)
    [row] = [row for row in rows if match_label(row["bin"], value)] or [
        row
        for row in rows
        if "any other" in row["bin"].split(", ")
        or (row["bin"].startswith("any other ") and match_label(row["bin"][10:], value))
    ]
    return row


def assert_points_match_probabilities(classifier, rows, points=600, odds=50, pdo=20):
    card = classifier.to_scorecard(points, odds, pdo)
    features = card["feature"].unique(maintain_order=True)[1:]
    actual = [
        card["points"][0] + sum(find_card_row(card, name, row[name])["points"] for name in features)
        for row in rows.rows(named=True)
    ]
    risks = classifier.predict_proba(rows)[f"prob_{classifier.positive_class}"].to_numpy()
    assert actual == approx(points + pdo * np.log2((1 - risks) / risks / odds), abs=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"interactions": 1},
        {"interactions": 1, "monotone": {"x": -1}, "positive_class": 0},
        {"interactions": 1, "max_bins": 3, "priors": {0: 0.9, 1: 0.1}},
        {"model": "naive", "bins": {"x": [-9, -8, 0, 8, 9]}},
        {"model": "joint", "features": "level", "alpha": 1},
    ],
    ids=str,
)
def test_points_sum_to_scaled_log_odds(options):
    classifier, (_, rows) = TRAINING_ROWS.prob.classifier("y", **options), get_case("weighted")
    edge_rows = pl.DataFrame({"x": classifier.edges.get("x", [0.0])}, {"x": pl.Float64})
    rows = pl.concat([rows.head(100), edge_rows], how="diagonal")
    assert_points_match_probabilities(classifier, rows, points=500, odds=20, pdo=40)


def test_format_2_scorecard_has_points():
    classifier = pp.BayesClassifier.load(objects.SAVED_DIRECTORY / "2/classifier-scorecard.parquet")
    assert_points_match_probabilities(classifier, objects.TEST_ROWS)


@pytest.mark.parametrize("positive_class", [0, 1])
@pytest.mark.parametrize("weights", [None, "copies"])
def test_counts_and_woe_describe_training_rows(positive_class, weights):
    rows = TRAINING_ROWS.head(600).with_columns(copies=pl.int_range(pl.len()) % 3 if weights else 1)
    features = ["x", "level", "word"]
    options = {"weights": weights, "weight_kind": "frequency", "positive_class": positive_class}
    card = rows.prob.classifier("y", features, interactions=1, **options).to_scorecard()
    expected = np.zeros((card.height, 2))
    for row in rows.rows(named=True):
        indices = [0, *(find_card_row(card, name, row[name])["index"] for name in features)]
        expected[indices, int(row["y"] == positive_class)] += row["copies"]
    assert card.columns == ["feature", "bin", "count", "total", "prob", "woe", "points"]
    assert card.row(0)[:2] == ("(base)", None)
    assert card["count"].dtype == (pl.Float64 if weights else pl.Int64)
    for row, (good, bad) in zip(card.rows(named=True), expected, strict=True):
        assert (row["count"], row["total"]) == approx((bad, good + bad))
        assert row["prob"] == (approx(bad / (good + bad)) if good + bad else None)
        odds = good and bad and good / bad * expected[0, 1] / expected[0, 0]
        assert row["woe"] == (approx(math.log(odds), abs=1e-12) if odds else None)


def list_bin_labels(values, bins):
    """Return the labels of a card on which each of `values` has a different rate."""
    count = len(values)
    rows = pl.DataFrame({"x": values, "copies": range(1, count + 1), "y": 1})
    rows = pl.concat([rows, rows.with_columns(copies=pl.lit(count, pl.Int64), y=0)])
    classifier = rows.prob.classifier("y", model="naive", weights="copies", bins={"x": bins})
    return classifier.to_scorecard()["bin"].to_list()[1:]


@pytest.mark.parametrize(
    ("values", "bins", "expected"),
    [
        ([0, 1, 3, 9], [0, 1, 2, 6, 10], ["< 1", "1", "[2, 6)", ">= 6"]),
        ([-1.0, 0, 0.2, 3], [-2, 0, 5e-324, 0.7, 9], ["< 0", "0", "(0, 0.7)", ">= 0.7"]),
        (pl.Series([0.1, 0.8], dtype=pl.Float32), [0, 0.7, 1], ["< 0.7", ">= 0.7"]),
        ([Decimal("1.25"), Decimal("3.00")], [1, 2.5, 4], ["< 2.50", ">= 2.50"]),
        (
            [dt.date(2024, 1, 5), dt.date(2024, 3, 5)],
            [dt.date(2024, month, 1) for month in (1, 3, 4)],
            ["< 2024-03-01", ">= 2024-03-01"],
        ),
        ([dt.time(3), dt.time(23)], pp.Bins.width("12h"), ["< 12:00:00", ">= 12:00:00"]),
    ],
)
def test_bin_labels_are_exact(values, bins, expected):
    assert list_bin_labels(values, bins) == [*expected, "missing"]


def test_levels_are_sorted_by_risk_and_quoted_if_ambiguous():
    labels = list_bin_labels(["plain", "a, b", "missing", "", " é", None], None)
    assert labels == ['" é"', '""', '"missing"', '"a, b"', "plain", "missing", "any other"]


def test_levels_with_equal_points_share_a_row():
    rows = pl.DataFrame({"x": list("aabbccc"), "y": [0, 1, 0, 1, 0, 0, 1]})
    card = rows.prob.classifier("y", model="naive").to_scorecard()
    assert card["bin", "count", "total"].rows()[1:3] == [("a, b", 2, 4), ("c", 1, 3)]


def test_model_without_tables_has_only_base_row():
    rows = pl.DataFrame({"x": 1, "y": [0, 0, 0, 1] * 50})
    card = rows.prob.classifier("y", interactions=1).to_scorecard(odds=3)
    assert card.rows() == [("(base)", None, 50, 200, 0.25, approx(0), approx(600, abs=0.5))]


@pytest.mark.parametrize(
    ("fit_options", "card_options", "message"),
    [
        ({"model": "joint"}, {}, "one feature per table.*interactions=1"),
        ({"target": "level", "model": "naive"}, {}, "two classes, but 'level' has 4"),
        ({"model": "joint", "features": "x", "bins": 50}, {}, "probability of 0.*alpha=1"),
        ({"model": "naive"}, {"pdo": 0}, "`pdo` must be positive; got 0"),
        ({"model": "naive"}, {"odds": -1}, "`odds` must be .*; got -1"),
        ({"model": "naive"}, {"points": "600"}, "`points` must be .*; got '600'"),
    ],
)
def test_invalid_scorecard_is_refused(fit_options, card_options, message):
    classifier = TRAINING_ROWS.prob.classifier(**{"target": "y"} | fit_options)
    with pytest.raises(pp.ProbError, match=message):
        classifier.to_scorecard(**card_options)
