"""The scikit-learn adapter."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import _safe_indexing
from sklearn.utils.estimator_checks import parametrize_with_checks

from polars_probest.sklearn import HistogramBayesClassifier
from tests.helpers import create_mixed_frame, predict_probabilities

FRAME = create_mixed_frame(600)


# One check requires `sample_weight` to be equivalent to repeated rows.
@parametrize_with_checks([HistogramBayesClassifier(weight_kind="frequency")])
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_pandas, pl.DataFrame.to_numpy])
def test_every_input_type_matches_core_classifier(convert):
    features, labels = convert(FRAME.drop("y")), np.array(["no", "yes"])[FRAME["y"]]
    model = HistogramBayesClassifier().fit(features, labels)
    assert model.predict_proba(features) == approx(
        predict_probabilities(FRAME.prob.classifier("y"), FRAME)
    )
    assert cross_val_score(model, features, labels, cv=3).min() > 0.7


def test_grid_search_over_pipeline_with_weights():
    pipeline = make_pipeline(StandardScaler(), HistogramBayesClassifier())
    search = GridSearchCV(
        pipeline, {"histogrambayesclassifier__bins": [1, 6]}, cv=3, scoring="neg_log_loss"
    )
    weights = {"histogrambayesclassifier__sample_weight": np.linspace(0.5, 1.5, 600)}
    search.set_params(estimator__histogrambayesclassifier__alpha=1).fit(
        FRAME["x", "z"], FRAME["y"], **weights
    )
    assert search.best_params_ == {"histogrambayesclassifier__bins": 6}


def test_pandas_categories_are_never_binned():
    codes = np.arange(8000) % 400
    model = HistogramBayesClassifier().fit(pd.DataFrame({"c": pd.Categorical(codes)}), codes % 2)
    for column in pd.Categorical(codes, range(500)[::-1]), codes, codes.astype(float):
        assert model.score(pd.DataFrame({"c": column}), codes % 2) == 1


def create_object_array(values):
    return np.array(values, object)[:, None]


@pytest.mark.parametrize(
    "features",
    [
        [[1], [pd.NA]],
        [["a"], [pd.NA]],
        create_object_array([1.5, pd.NA]),
        create_object_array([True, None]),
        create_object_array([3, "none"]),
        create_object_array([pd.Timestamp("2020-01-01"), pd.NaT]),
        np.array([["2020-01-01"], ["2021-01-01"]], "datetime64[s]"),
        np.array([[1], [9]], "timedelta64[h]"),
        *(
            pd.DataFrame({"x": column})
            for column in (
                [3, "none"],
                ["a", np.nan],
                pd.array([1, None], "Int64"),
                pd.array([True, None], "boolean"),
                pd.array(["a", None], "string"),
                pd.to_datetime(["2020-01-01", "2021-01-01"]).as_unit("s"),
                pd.to_datetime(["2020-01-01", None], utc=True).as_unit("s"),
                pd.period_range("2020-01", periods=2, freq="M"),
                pd.cut([1, 9], 2),
                pd.Categorical([2.5, None]),
                pd.arrays.SparseArray([0, 1]),
            )
        ),
    ],
)
def test_pandas_dtypes_need_no_preprocessing(features):
    rows, labels = [0, 1] * 20, ["a", "b"] * 20
    features = _safe_indexing(features, rows)
    model = HistogramBayesClassifier().fit(features, labels, sample_weight=2)
    assert model.predict(features).tolist() == labels
    assert [model.predict(_safe_indexing(features, [row]))[0] for row in (0, 1)] == ["a", "b"]


def test_all_null_text_column_is_accepted():
    full = pd.DataFrame({"n": [0, 1] * 20, "note": ["a", "b", "c", "c"] * 10})
    for train, test in (full, full.assign(note=np.nan)), (full.assign(note=np.nan), full):
        assert HistogramBayesClassifier().fit(train, full["n"]).score(test, full["n"]) == 1


def test_constraints_are_passed_to_core_classifier():
    options = {"interactions": 1, "monotone": {"x": -1}}
    model = HistogramBayesClassifier(**options).fit(FRAME.drop("y"), FRAME["y"])
    assert model.classifier_ == FRAME.prob.classifier("y", **options) != FRAME.prob.classifier("y")


def test_folds_column_is_not_a_feature():
    frame = FRAME.with_columns(user=pl.int_range(pl.len()) // 3)
    options = {"interactions": 1, "max_bins": 3, "positive_class": 0, "folds": "user"}
    features = frame.drop("y").to_pandas()
    model = HistogramBayesClassifier(**options).fit(features, frame["y"])
    assert model.classifier_.features == ["x", "z", "level", "word"]
    expected = predict_probabilities(frame.prob.classifier("y", **options), frame)
    assert model.predict_proba(features) == approx(expected)
    assert model.classifier_.to_scorecard().filter(pl.col("total") > 0, feature="x").height == 3


def test_sample_weights_are_relative():
    weights, features = np.arange(600) % 5 + 1, FRAME.drop("y")
    small, large = (
        HistogramBayesClassifier()
        .fit(features, FRAME["y"], weights * scale)
        .predict_proba(features)
        for scale in (1 / 1024, 1024)
    )
    assert small == approx(large)
