"""`positive_class` gives the results of a target that is relabelled to put that class last."""

import pickle

import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import average_precision_score

import polars_probest as pp
from polars_probest.sklearn import HistogramBayesClassifier
from tests.helpers import create_mixed_frame
from tests.saved import objects
from tests.serialization.helpers import save_and_load

# The probability of "bad", the first class, increases with `x` and `level`.
LOANS = create_mixed_frame(2000).with_columns(pl.col("y").replace_strict({1: "bad", 0: "good"}))
OPTIONS = {"interactions": 1, "monotone": {"x": 1, "level": 1}, "positive_class": "bad"}


@pytest.fixture(scope="module")
def classifier():
    return LOANS.prob.classifier("y", costs={("bad", "good"): 4}, **OPTIONS)


def assert_risk_increases(classifier):
    rows = pl.DataFrame({"x": [-2.0, -1, 0, 1, 2], "z": 0.0, "level": 1, "word": "a"})
    risks = classifier.predict_proba(rows)["prob_bad"]
    assert risks.is_sorted()
    assert risks[-1] - risks[0] > 0.5


def test_monotone_refers_to_positive_class(classifier):
    assert_risk_increases(classifier)
    mirrored = LOANS.prob.classifier(
        "y", interactions=1, monotone={"x": -1, "level": -1}, positive_class="good"
    )
    assert mirrored.predict_proba(LOANS).equals(classifier.predict_proba(LOANS))
    assert mirrored.bayes_error() == classifier.with_options(costs=None).bayes_error()


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["good", "bad"])])
def test_monotone_on_text_labels_requires_positive_class(dtype):
    with pytest.raises(pp.ProbError, match=r"ambiguous.*'y'.*positive_class='bad'"):
        LOANS.cast({"y": dtype}).prob.classifier("y", monotone={"x": 1})


def test_evaluation_refers_to_positive_class(classifier):
    evaluation, is_bad = classifier.evaluate(LOANS), LOANS["y"] == "bad"
    risks = classifier.predict_proba(LOANS)["prob_bad"]
    assert evaluation.average_precision == approx(average_precision_score(is_bad, risks))
    assert {*evaluation.thresholds["class"], *evaluation.calibration["class"]} == {"bad"}
    for row in evaluation.thresholds.gather_every(7).iter_rows(named=True):
        is_declined = risks >= row["threshold"] - 1e-12
        cost = 4 * (is_bad & ~is_declined).sum() + (~is_bad & is_declined).sum()
        assert row["cost"] == approx(cost / LOANS.height)
        assert row["true_positives"] == (is_bad & is_declined).sum()


def test_reprs_name_positive_class(classifier):
    for instance in classifier, classifier.evaluate(LOANS):
        assert "positive_class 'bad'" in " ".join(repr(instance).split())


def test_positive_class_is_preserved(classifier, tmp_path):
    for derived in (
        save_and_load(classifier, tmp_path / "classifier.parquet"),
        pickle.loads(pickle.dumps(classifier)),
        classifier.update(LOANS),
        classifier.with_options(alpha=2),
    ):
        assert derived.positive_class == "bad"
        assert_risk_increases(derived)


@pytest.mark.parametrize("version", ["1", "2"])
def test_earlier_formats_use_last_class(version):
    path = objects.SAVED_DIRECTORY / version / "classifier-weighted-plain.parquet"
    loaded = pp.BayesClassifier.load(path)
    changed = loaded.with_options(positive_class=0)
    assert (loaded.positive_class, changed.positive_class) == (1, 0)
    assert changed != loaded == changed.with_options(positive_class=None)
    assert changed.bayes_error() == loaded.bayes_error()
    assert changed.predict_proba(objects.TEST_ROWS).equals(loaded.predict_proba(objects.TEST_ROWS))


def test_distribution_and_adapter_accept_positive_class():
    counted = LOANS.prob.distribution("x", "z", "level", "word", "y", bins={"x": 12, "z": 2})
    assert_risk_increases(counted.classifier("y", **OPTIONS | {"monotone": {"x": 1}}))
    adapter = HistogramBayesClassifier(**OPTIONS).fit(LOANS.drop("y"), LOANS["y"])
    assert_risk_increases(adapter.classifier_)


@pytest.mark.parametrize("monotone", [None, {"x": 1}])
@pytest.mark.parametrize("label", ["Bad", 1, ["bad"], pl.col("y")], ids=str)
def test_unknown_positive_class_is_refused(label, monotone):
    with pytest.raises(pp.ProbError, match=r"`positive_class`.*'bad', 'good'"):
        LOANS.head(50).prob.classifier("y", positive_class=label, monotone=monotone)


def test_positive_class_requires_two_classes():
    rows = pl.DataFrame({"x": [0, 1, 2], "y": ["a", "b", "c"]})
    assert rows.prob.classifier("y").positive_class is None
    with pytest.raises(pp.ProbError, match="requires two classes, but the target has 3"):
        rows.prob.classifier("y", positive_class="a")
    with pytest.raises(pp.ProbError, match="requires two classes, but the target has 3"):
        rows.head(2).prob.classifier("y", model="joint", positive_class="a").update(rows)
