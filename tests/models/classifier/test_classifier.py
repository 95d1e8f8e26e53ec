"""The public classifier: decisions, priors, costs, updates and argument validation."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from pytest import approx

import polars_probest as pp
from tests.helpers import (
    FLOWERS,
    PENGUIN_EDGES,
    PENGUINS,
    PETALS,
    create_mixed_frame,
    predict_probabilities,
)


def test_textbook_predictions(prob):
    known = prob(PETALS).classifier("Y", "X", weights="p")
    assert known.predict(pl.DataFrame({"X": range(1, 7)}))["prediction"].to_list() == [
        0,
        0,
        0,
        1,
        1,
        1,
    ]
    flowers = prob(FLOWERS).classifier("Y", model="joint")
    assert pl.DataFrame({"X": [5]}).pipe(flowers.predict).pipe(flowers.predict_proba).row(0) == (
        5,
        1,
        1 / 3,
        2 / 3,
    )
    penguins = prob(PENGUINS).classifier("Y", bins=PENGUIN_EDGES, model="joint")
    assert predict_probabilities(penguins, {"X": [10.8, 4.3]})[:, 1].tolist() == [3 / 4, 1 / 3]


@pytest.mark.parametrize(
    "labels", [[True, False], [2.5, -1.0], [datetime(2021, 1, 1), datetime(2020, 1, 1)], ["b", "a"]]
)
def test_tie_selects_first_class_for_any_dtype(labels):
    frame = pl.DataFrame({"count": [0, 0, 0], "prob": [1, 1, 1], "*": [*labels, None]})
    classifier = frame.prob.classifier("*", model="joint")
    assert classifier.classes == sorted(labels)
    assert classifier.predict(frame)["prediction"].to_list() == [min(labels)] * 3
    assert classifier.tables[0]["count_"].to_list() == [1, 1]


def test_tie_tolerates_rounding_in_weights():
    frame = pl.DataFrame({"x": 0, "y": list("abb"), "w": [0.3, 0.1, 0.2]})
    assert frame.prob.classifier("y", weights="w").predict(frame)["prediction"][0] == "a"


def test_priors_and_costs_change_predictions():
    flowers, five = (
        pl.DataFrame(FLOWERS).prob.classifier("Y", model="joint"),
        pl.DataFrame({"X": [5]}),
    )
    reweighted = flowers.with_options(priors={0: 0.8, 1: 0.2})
    assert predict_probabilities(reweighted, five)[0, 1] == approx(
        0.2 * 2 / 6 / (0.2 * 2 / 6 + 0.8 / 4)
    )
    assert reweighted == pl.DataFrame(FLOWERS).prob.classifier(
        "Y", model="joint", priors={0: 0.8, 1: 0.2}
    )
    assert reweighted.with_options(priors=None) == flowers != reweighted
    decisions = [
        flowers.with_options(costs={(0, 1): cost}).predict(five)["prediction"].item()
        for cost in (1.9, 2, 2.1)
    ]
    assert decisions == [1, 0, 0]


@pytest.mark.parametrize("model", ["joint", "naive"])
def test_update_equals_refitting(model):
    frame = create_mixed_frame(600).sort("y", "word")
    options = {"model": model, "bins": [-1, 0, 1]}
    assert frame[:100].prob.classifier("y", **options).update(
        frame[100:].lazy()
    ) == frame.prob.classifier("y", **options)


def test_default_features_exclude_target_source_columns():
    frame = pl.DataFrame(FLOWERS | {"w": [1] * 10})
    assert frame.prob.classifier((pl.col("Y") > 0).alias("big"), weights="w").features == ["X"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda df: df.clear().prob.classifier("Y"), "no rows to learn 'Y' from"),
        (lambda df: df.with_columns(Y=None).prob.classifier("Y"), "null label"),
        (lambda df: df.prob.classifier("Y", ["X", "Y"]), "named 'Y'"),
        (lambda df: df.prob.classifier("Y", model="tree"), "`model` must be one of"),
        (lambda df: df.prob.classifier("Y", bins={"Y": 2}), "target 'Y' cannot be binned"),
        (lambda df: df.with_columns(L=[1]).prob.classifier("Y", "L"), "'L' has the nested dtype"),
        (lambda df: df.prob.classifier("Y", priors={0: 1}), "lacks 1"),
        (lambda df: df.prob.classifier("Y", priors={0: 1, 1: 1}), "sum to 1"),
        (lambda df: df.prob.classifier("Y", costs={(0, "cat"): 2}), "names 'cat'"),
        (
            lambda df: df.prob.classifier("Y", "X", weights=pl.lit(0.1), model="naive"),
            "weight_kind",
        ),
        (lambda df: df.prob.classifier("Y").predict(df.drop("X")), "'X' is not in the frame"),
        (lambda df: df.prob.classifier("Y").predict(df, name="Y"), "already has a column 'Y'"),
        (lambda df: df.prob.classifier("Y").evaluate(df.clear()), "nothing to evaluate"),
        (
            lambda df: pl.DataFrame({"X": 0, "Y": np.arange(200.0)}).prob.classifier("Y"),
            "float target 'Y'",
        ),
        (
            lambda df: pl.DataFrame({"X": 0, "Y": range(20_000)}).prob.classifier("Y"),
            "limit is 10,000",
        ),
    ],
)
def test_invalid_input_raises_with_its_name(call, message):
    with pytest.raises(pp.ProbError, match=message):
        call(pl.DataFrame(FLOWERS))


def test_classes_in_repeated_daylight_saving_hour_are_distinct():
    timestamps = pl.Series([datetime(2024, 10, 27, 0, 30), datetime(2024, 10, 27, 1, 30)] * 20)
    frame = pl.DataFrame({"x": [0, 1] * 20, "y": timestamps.dt.convert_time_zone("Europe/Paris")})
    classifier = frame.prob.classifier("y")
    assert list(classifier.priors.values()) == [0.5, 0.5]
    actual = frame.select(classifier.to_expr(classifier.classes[0])).to_series().to_numpy()
    assert actual == approx(predict_probabilities(classifier, frame)[:, 0])


@pytest.mark.parametrize("dtype", [pl.Datetime("ns"), pl.Duration("ns"), pl.Time])
def test_classes_one_nanosecond_apart_are_distinct(dtype):
    frame = pl.DataFrame({"x": [0, 1], "y": pl.Series([1, 2]).cast(dtype)})
    classifier = frame.prob.classifier("y", model="joint")
    assert predict_probabilities(classifier, frame).tolist() == [[1, 0], [0, 1]]
    assert classifier.with_options(priors=classifier.priors).evaluate(frame).accuracy == 1


def test_update_of_single_class_model_rejects_new_class():
    frame = create_mixed_frame(600)
    with pytest.raises(pp.ProbError, match="fit it again"):
        frame.filter(y=0).prob.classifier("y").update(frame)


def test_joint_table_shows_log_of_zero_as_infinity():
    classifier = pl.DataFrame(FLOWERS).prob.classifier("Y", model="joint")
    [table] = classifier.tables
    assert table.filter(prob=0)["score"].to_list() == [-np.inf] * 2
    assert table.filter(pl.col("prob") > 0)["score"].abs().max() < 1
    assert "9999" not in classifier._repr_html_()
