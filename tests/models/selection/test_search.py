"""Selection of the weighted model's terms."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import log_softmax

import polars_probest as pp
from tests.helpers import (
    MODELS,
    create_mixed_frame,
    predict_probabilities,
)


@pytest.mark.parametrize(
    ("order", "features", "continuous", "model"),
    [
        (2, 2, True, "auto"),
        (2, 12, True, "weighted"),
        (2, 60, False, "auto"),
        (3, 10, False, "weighted"),
        (5, 5, False, "auto"),
    ],
)
def test_parity_is_found_without_main_effects(order, features, continuous, model):
    values = np.random.default_rng(0).normal(size=(6000, features))
    frame = pl.DataFrame(values if continuous else values > 0).with_columns(
        y=(values[:, -order:] > 0).sum(axis=1) % 2
    )
    assert frame[:4000].prob.classifier("y", model=model).evaluate(frame[4000:]).accuracy > 0.96


def test_default_beats_joint_and_naive_and_ignores_row_order():
    train, test = create_mixed_frame(5000), create_mixed_frame(5000, seed=1)
    losses = {
        model: train.prob.classifier("y", model=model).evaluate(test).log_loss
        for model in ["auto", *MODELS]
    }
    assert losses["auto"] == losses["weighted"] < min(losses["joint"], losses["naive"])
    reordered = train.reverse().cast({"word": pl.Enum(list("cab"))}).lazy().prob.classifier("y")
    assert reordered.evaluate(test).log_loss == approx(losses["auto"], abs=1e-6)


def test_four_separable_rows_are_classified_correctly():
    frame = pl.DataFrame({"x": [1.0, 2, 8, 9], "u": list("ppqq"), "v": 0, "y": list("aabb")})
    assert frame.prob.classifier("y").predict(frame)["prediction"].equals(frame["y"])


def test_uninformative_columns_and_singleton_class_preserve_loss():
    def add_uninformative_columns(frame, start):
        row = pl.int_range(pl.len()) + start
        return frame.with_columns(
            row=row, id=row.cast(pl.String), same=1.5, empty=None, gaps=pl.lit(None, pl.Float64)
        )

    train, test = create_mixed_frame(3000), create_mixed_frame(3000, seed=1)
    clean = train.prob.classifier("y").evaluate(test).log_loss
    noisy = add_uninformative_columns(
        pl.concat([train, train[:1].with_columns(pl.col("y") + 7)]), 0
    )
    assert (
        noisy.prob.classifier("y").evaluate(add_uninformative_columns(test, 5000)).log_loss
        < clean + 0.01
    )


@pytest.mark.parametrize("model", ["auto", *MODELS])
@pytest.mark.parametrize("rows", [1, 50])
def test_single_class_has_probability_one(model, rows):
    frame = create_mixed_frame(rows).with_columns(y=pl.lit("only"))
    classifier = frame.prob.classifier("y", model=model)
    assert predict_probabilities(classifier, frame).tolist() == [[1]] * rows
    assert classifier.bayes_error().plug_in == 0


@pytest.mark.parametrize("rate", [0.5, 0.1])
def test_loss_on_noise_matches_prior(rate):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.integers(0, 5, (6000, 8))).with_columns(y=rng.random(6000) < rate)
    assert (
        frame[:1000].prob.classifier("y").evaluate(frame[1000:]).log_loss
        < frame[1000:].prob.entropy("y", base=np.e) + 0.01
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotone": {"q": 1}}, "names 'q'"),
        ({"monotone": {"x": 2}}, "1 or -1"),
        ({"monotone": {"word": 1}}, "discrete"),
        ({"monotone": {"x": 1}, "model": "naive"}, "requires model"),
        ({"interactions": 0}, "interactions"),
        ({"interactions": 1, "model": "joint"}, "forbids"),
    ],
)
def test_invalid_constraints_raise(options, message):
    with pytest.raises(pp.ProbError, match=message):
        create_mixed_frame(100).prob.classifier("y", **options)
    with pytest.raises(pp.ProbError, match="two classes"):
        create_mixed_frame(100, classes=3).prob.classifier("y", monotone={"x": 1})


def test_correlated_features_approach_multinomial_regression():
    rng = np.random.default_rng(0)
    shared, differences = rng.normal(size=(8000, 1)), rng.normal(size=(8000, 6))
    log_odds = (differences - differences.mean(axis=1, keepdims=True)) @ rng.normal(size=(6, 4))
    y = (log_odds + rng.gumbel(size=log_odds.shape)).argmax(axis=1)
    frame = pl.DataFrame(shared + differences).with_columns(y=y)
    optimal_loss = -log_softmax(log_odds, axis=1)[np.arange(8000), y][3000:].mean()
    assert frame[:3000].prob.classifier("y").evaluate(frame[3000:]).log_loss < 1.06 * optimal_loss


def test_gaussian_classes_approach_optimal_loss_with_few_cells():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 22_000)
    means, mixing = rng.normal(size=(3, 12)) / 2, np.eye(12) + rng.normal(size=(12, 12)) / 5
    values = means[y] + rng.normal(size=(len(y), 12))
    log_odds = values @ means.T - (means**2).sum(axis=1) / 2
    optimal_loss = -log_softmax(log_odds, axis=1)[np.arange(len(y)), y][2000:].mean()
    frame = pl.DataFrame(values @ mixing).with_columns(y=y)
    classifier = frame[:2000].prob.classifier("y")
    assert classifier.evaluate(frame[2000:]).log_loss < 1.1 * optimal_loss
    assert sum(table.height for table in classifier.tables) / 3 < 2000


@pytest.mark.parametrize(("user_count", "row_count"), [(1000, 8000), (2000, 150_000)])
def test_fold_column_prevents_memorizing_groups(user_count, row_count):
    def create_visits(user_count, row_count, seed):
        rng = np.random.default_rng(seed)
        user, x = rng.integers(0, user_count, row_count), rng.normal(size=user_count)
        y = x > rng.logistic(size=user_count)
        columns = {"x": x[user], "device": user.astype(str), "y": y[user]}
        return pl.DataFrame(columns | {"user": user, "noise": rng.random(row_count)})

    train, test = create_visits(user_count, row_count, 0), create_visits(20_000, 20_000, 1)
    classifier = train.prob.classifier("y", folds="user")
    assert classifier.features == ["x", "device", "noise"]
    metrics = classifier.evaluate(test)
    assert metrics.log_loss < 0.68
    assert classifier.bayes_error().held_out == approx(metrics.error, abs=1.5 / user_count**0.5)
    gains = dict(train.prob.informative("y", folds="user").rows())
    assert gains["device"] == approx(0, abs=1e-3)
    assert dict(train.prob.informative("y").rows())["device"] > 0.5


def test_fold_column_with_one_group_raises():
    with pytest.raises(pp.ProbError, match="only one value"):
        create_mixed_frame(100).with_columns(day=1).prob.classifier("y", folds="day")
