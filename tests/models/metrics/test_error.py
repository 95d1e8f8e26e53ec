"""Plug-in and held-out error estimates."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

from tests.helpers import MODELS, PETALS, create_mixed_frame


@pytest.mark.parametrize("kind", [None, "probability"])
def test_error_of_known_joint_distribution(prob, kind):
    error = prob(PETALS).bayes_error("Y", "X", weights="p", weight_kind=kind)
    assert (error.plug_in, error.baseline, error.held_out) == (approx(0.25), approx(0.35), None)
    assert error.by_class == approx({0: 0.05, 1: 0.2})


def test_frequency_weights_are_held_out_row_by_row():
    timestamps = (pl.col("p") * 1e6).round()
    error = pl.DataFrame(PETALS).prob.bayes_error(
        "Y", "X", weights=timestamps, weight_kind="frequency"
    )
    assert error.held_out == approx(0.25, abs=0.002)


def test_held_out_error_detects_overfitting_on_noise(prob):
    frame = pl.DataFrame(np.random.default_rng(0).integers(0, 5, (1000, 8))).with_columns(
        y=np.arange(1000) % 2
    )
    error = prob(frame).bayes_error("y", pl.exclude("y"))
    assert (error.plug_in, error.held_out, error.unseen_share) == approx((0, 0.5, 1), abs=0.05)
    assert "TOO LOW" in repr(error)


def create_two_normal_classes(rows, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, rows)
    return pl.DataFrame({"x": rng.normal(2 * y), "y": y})


@pytest.mark.parametrize(("rows", "tolerance"), [(2000, 0.02), (300_000, 0.003)])
def test_held_out_error_converges_to_closed_form(rows, tolerance):
    frame = create_two_normal_classes(rows)
    error = frame.prob.bayes_error("y", "x")
    assert error.held_out == approx(stats.norm.cdf(-1), abs=tolerance)
    assert error == frame.prob.classifier("y", model="joint").bayes_error()


def test_too_many_bins_overfit_and_too_few_underfit():
    few, right, many = (
        create_two_normal_classes(300).prob.bayes_error("y", "x", bins=k) for k in (1, 10, 20_000)
    )
    assert min(few.plug_in, few.held_out, many.held_out) > 0.4
    assert many.plug_in < 0.02
    assert right.held_out < 0.22


@pytest.mark.parametrize("users", [3, 40])
@pytest.mark.parametrize("dtype", [pl.String, pl.Float64])
def test_fold_column_holds_out_entire_groups(prob, users, dtype):
    user = np.arange(3000) % users
    frame = prob(pl.DataFrame({"user": user, "y": user}).cast({"user": dtype}))
    assert frame.bayes_error("y", "user", folds="user").held_out == approx(1)
    assert frame.bayes_error("y", "user").held_out < 0.01


@pytest.mark.parametrize("model", MODELS)
def test_estimated_errors_match_evaluation(model):
    train, test = create_mixed_frame(6000), create_mixed_frame(20_000, seed=1)
    classifier = train[:3000].prob.classifier("y", model=model).update(train[3000:])
    error = classifier.bayes_error()
    assert error.plug_in == approx(classifier.evaluate(train).error)
    assert error.held_out == approx(classifier.evaluate(test).error, abs=0.02)


def test_priors_reweight_error():
    error = (
        create_two_normal_classes(100_000)
        .prob.classifier("y", bins=100, priors={0: 0.3, 1: 0.7})
        .bayes_error()
    )
    assert (error.plug_in, error.held_out, error.baseline) == approx(
        (0.138749, 0.138749, 0.3), abs=0.003
    )


@pytest.mark.parametrize("wide", [False, True])
def test_naive_fit_with_explicit_bins_estimates_error_on_holdout_rows(wide):
    frame, new = (create_mixed_frame(200_000, seed) for seed in (0, 1))
    if wide:
        frame, new = (
            rows.with_columns(level=(pl.col("x") * 99).cast(int)) for rows in (frame, new)
        )
    edges = [-2.0, -1, 0, 1, 2]
    clf = frame.prob.classifier("y", model="naive", bins={"x": edges, "z": edges})
    assert ("level" in clf.edges) == wide
    assert clf.bayes_error().held_out == approx(clf.evaluate(new).error, abs=0.01)


@pytest.mark.parametrize("bins", [None, 5])
def test_table_error_ignores_feature_order(bins):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2000, 12))
    frame = pl.DataFrame(values).with_columns(y=2 * values[:, 7] > rng.logistic(size=2000))
    names = frame.columns[:-1]
    forward, backward = (
        frame.prob.bayes_error("y", given, bins=bins) for given in (names, names[::-1])
    )
    assert forward == backward
    assert forward.held_out < 0.36
