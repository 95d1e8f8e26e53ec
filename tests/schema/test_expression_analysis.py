"""Selector expansion, and detection of expressions that depend on their frame."""

import polars as pl
import polars.selectors as cs
import pytest

import polars_probest as pp
from tests.helpers import predict_probabilities
from tests.schema.helpers import FRAME


@pytest.mark.parametrize(
    "feature",
    [
        pl.nth(0) * 2,
        pl.sum_horizontal(cs.starts_with("d")),
        pl.col("^d.$").abs(),
        pl.last() + pl.first(),
    ],
)
def test_selectors_are_expanded_at_fit_time(feature, tmp_path):
    other = FRAME.select("y", "x", "d2", "d1", d3=pl.col("x") + 1)
    classifier = FRAME.prob.classifier("x", feature, model="joint")
    classifier.save(tmp_path / "saved")
    for candidate in classifier, pp.BayesClassifier.load(tmp_path / "saved"):
        assert (
            predict_probabilities(candidate, other) == predict_probabilities(classifier, FRAME)
        ).all()
    distribution = FRAME.prob.distribution(feature)
    assert distribution.update(other) == distribution + distribution


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        (pl.col("x") - pl.col("x").mean().round(), "depends on other rows"),
        (pl.col("x").rank("dense"), "depends on other rows"),
        (pl.col("x").shift(), "depends on other rows"),
        (pl.col("x").max().over("d1"), "depends on other rows"),
        (pl.col("x").is_in(pl.col("d1").implode()), "depends on other rows"),
        (pl.col("x").cast(pl.String).cast(pl.Categorical).to_physical(), "Categorical's codes"),
        (
            pl.col("x").cast(pl.String).cast(pl.Categorical("own")).to_physical(),
            "Categorical's codes",
        ),
    ],
)
def test_non_portable_expression_is_rejected_on_other_frames(prob, variable, cause):
    distribution, classifier = (
        prob(FRAME).distribution(variable),
        prob(FRAME).classifier("y", variable, model="naive"),
    )
    target_classifier = prob(FRAME).classifier(variable, "y")
    assert distribution.total == 400
    assert target_classifier.predict(FRAME).height == 400
    for method in (
        *(
            distribution.update,
            distribution.pdf,
            lambda _: distribution + distribution,
            target_classifier.evaluate,
        ),
        *(classifier.predict, classifier.predict_proba, classifier.explain, classifier.update),
    ):
        with pytest.raises(pp.ProbError, match=f"'x'.*{cause}"):
            method(FRAME[:50])


def test_non_elementwise_weights_are_rejected_in_update():
    weights = pl.col("x").abs() / pl.col("x").abs().sum()
    with pytest.raises(pp.ProbError, match="depends on other rows"):
        FRAME.prob.distribution("y", weights=weights).update(FRAME)
    assert FRAME.prob.classifier("y", "x").evaluate(FRAME, weights=weights).accuracy > 0.2


def test_lookup_series_is_elementwise():
    distribution = FRAME.prob.distribution(pl.col("x").is_in(pl.Series([1, 2]).implode()))
    assert distribution.update(FRAME).total == 800
