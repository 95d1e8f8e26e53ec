"""Metrics, curves and calibration on labelled rows."""

import math

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit
from sklearn import metrics

from tests.helpers import (
    FLOWERS,
    convert_table_to_dict,
    create_mixed_frame,
    predict_probabilities,
)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", ["joint", "naive"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_metrics_match_scikit_learn(classes, model, weights):
    train, test = (create_mixed_frame(300, seed, classes) for seed in (0, 1))
    classifier = train.prob.classifier("y", model=model, costs={(0, 1): 5})
    test = test.with_columns(w=pl.int_range(pl.len()) % 3 / 2)
    scores = classifier.evaluate(
        pl.concat([test, test.with_columns(y=None)]).lazy(), weights=weights
    )
    probabilities, predicted = (
        predict_probabilities(classifier, test),
        classifier.predict(test)["prediction"],
    )
    labels, weight_options = (
        test["y"].to_numpy(),
        {"sample_weight": weights and test[weights].to_numpy()},
    )
    confusion = metrics.confusion_matrix(labels, predicted, **weight_options)
    assert (
        scores.accuracy
        == approx(1 - scores.error)
        == approx(metrics.accuracy_score(labels, predicted, **weight_options))
    )
    assert scores.log_loss == approx(metrics.log_loss(labels, probabilities, **weight_options))
    assert scores.brier == approx(metrics.brier_score_loss(labels, probabilities, **weight_options))
    assert scores.cost == approx(scores.error + 4 * confusion[0, 1] / confusion.sum())
    assert convert_table_to_dict(scores.confusion, "count") == {
        cell: n for cell, n in np.ndenumerate(confusion) if n
    }


def test_unknown_label_counts_as_misclassified():
    scores = (
        pl.DataFrame(FLOWERS)
        .prob.classifier("Y", model="joint")
        .evaluate(pl.DataFrame({"X": [4, 4], "Y": [1, 9]}))
    )
    assert (scores.accuracy, scores.log_loss) == (0.5, approx(-math.log(2**-52) / 2))


@pytest.mark.parametrize("features", ["word", None])
@pytest.mark.parametrize("weights", [None, pl.col("x").abs()])
def test_evaluation_is_bitwise_deterministic(features, weights):
    classifier, frame = (
        create_mixed_frame(900).prob.classifier("y", features),
        create_mixed_frame(300_000),
    )
    for rows in frame, frame.lazy():
        first, *others = (classifier.evaluate(rows, weights=weights) for _ in range(3))
        assert others == [first] * 2


def create_lookup_classifier(probabilities):
    """Return a classifier whose probability of class 1 for `x = i` is `probabilities[i]`."""
    table = {
        "x": np.tile(np.arange(len(probabilities)), 2),
        "y": np.repeat([0, 1], len(probabilities)),
    }
    table = pl.DataFrame(
        table | {"p": np.append(1 - probabilities, probabilities) / len(probabilities)}
    )
    return table.prob.classifier(
        "y", weights="p", weight_kind="probability", model="joint", bins={"x": None}
    )


LINK_FUNCTIONS = {
    "spread": expit,
    "ties": lambda z: expit(z.round()),
    "narrow": lambda z: 0.3 + 1e-11 * z,
    "narrow cluster": lambda z: np.where(abs(z) < 1, 0.5 + 1e-11 * z, expit(z)),
    "near 0": lambda z: 1e-12 * expit(z),
    "near 1": lambda z: 1 - 1e-10 * expit(-z),
}


@pytest.mark.parametrize("shape", LINK_FUNCTIONS)
@pytest.mark.parametrize(("offset", "weights"), [(0, None), (-13, None), (-3, "w")])
def test_auc_and_average_precision_match_scikit_learn(shape, offset, weights, configure):
    # Force many small sketches, as a much longer frame would.
    configure(evaluation_batch_row_count=10_000)
    rng = np.random.default_rng(0)
    z, x = rng.normal(size=60_000), rng.integers(0, 60_000, 150_000)
    classifier = create_lookup_classifier(LINK_FUNCTIONS[shape](z))
    frame = pl.DataFrame(
        {
            "x": x,
            "y": (rng.random(len(x)) < expit(3 * z[x] + offset)).astype(int),
            "w": rng.lognormal(0, 2, len(x)),
        }
    ).sort("y" if weights else "x")
    scores = classifier.evaluate(frame.lazy(), weights=weights)
    given = frame["y"], predict_probabilities(classifier, frame)[:, 1]
    weight_options = {"sample_weight": weights and frame[weights]}
    assert scores.auc == approx(metrics.roc_auc_score(*given, **weight_options), abs=5e-4)
    assert scores.average_precision == approx(
        metrics.average_precision_score(*given, **weight_options), abs=5e-4
    )
    curve = scores.thresholds
    assert curve.height <= 1000
    assert np.trapezoid(curve["recall"], curve["false_positive_rate"]) == approx(
        scores.auc, abs=1e-3
    )


@pytest.mark.parametrize("classes", [3, 40])
def test_multiclass_metrics_average_one_versus_rest(classes):
    train, test = create_mixed_frame(5000, 0, classes), create_mixed_frame(40_000, 1, classes)
    classifier = train.prob.classifier("y", model="naive", bins={"x": 60, "z": 60})
    test = test.filter(pl.col("y") != 1)
    scores, probabilities = (
        classifier.evaluate(test.lazy()),
        predict_probabilities(classifier, test),
    )
    pairs = [(test["y"] == label, probabilities[:, label]) for label in test["y"].unique()]
    for actual, metric in (
        (scores.auc, metrics.roc_auc_score),
        (scores.average_precision, metrics.average_precision_score),
    ):
        assert actual == approx(np.mean([metric(*pair) for pair in pairs]), abs=5e-4)
    assert set(scores.calibration["class"]) == set(scores.thresholds["class"]) == {*range(classes)}
    assert scores.thresholds.filter(pl.col("class") == 1)["recall"].is_null().all()


def test_thresholds_and_calibration_of_textbook_example():
    frame = pl.DataFrame(FLOWERS)
    scores = frame.prob.classifier("Y", model="joint", costs={(1, 0): 5}).evaluate(frame)
    assert scores.thresholds.rows() == [
        (1, math.inf, 0, 0, 6, 4, 0, 0, None, 3),
        (1, 1, 3, 0, 3, 4, 0.5, 0, 1, 1.5),
        (1, 2 / 3, 5, 1, 1, 3, 5 / 6, 0.25, 5 / 6, 0.6),
        (1, 0.5, 6, 2, 0, 2, 1, 0.5, 0.75, 0.2),
        (1, 0, 6, 4, 0, 0, 1, 1, 0.6, 0.4),
    ]
    assert scores.cost == scores.thresholds["cost"].min()
    assert scores.calibration.rows() == [
        (1, 0, 2, 0, 0),
        (1, 1, 2, 0.5, 0.5),
        (1, 2, 3, 2 / 3, 2 / 3),
        (1, 3, 3, 1, 1),
    ]


def test_calibration_detects_miscalibrated_model():
    rng = np.random.default_rng(0)
    probabilities, x = rng.random(50_000), rng.integers(0, 50_000, 200_000)
    frame = pl.DataFrame({"x": x, "y": (rng.random(len(x)) < probabilities[x] / 2).astype(int)})
    table = create_lookup_classifier(probabilities).evaluate(frame).calibration
    assert table["predicted"].to_list() == approx(np.arange(0.05, 1, 0.1), abs=0.01)
    assert table["observed"].to_list() == approx(table["predicted"].to_numpy() / 2, abs=0.01)
    assert (table["count"].sum(), table["total"].sum()) == (frame["y"].sum(), frame.height)


@pytest.mark.parametrize(("label", "precision"), [(0, None), (1, 1), (9, None)])
def test_undefined_metrics_are_none(label, precision):
    frame = pl.DataFrame(FLOWERS)
    scores = frame.prob.classifier("Y", model="joint").evaluate(frame.with_columns(Y=label))
    assert (scores.auc, scores.average_precision) == (None, precision)
    assert "n/a" in repr(scores)
    assert not scores.thresholds.select(pl.selectors.float().is_nan().any()).row(0).count(True)
