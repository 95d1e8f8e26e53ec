"""Source columns and equality of variables."""

import polars as pl
import polars.selectors as cs
import pytest

import polars_probest as pp
from tests.schema.helpers import FRAME


@pytest.mark.parametrize(
    "target",
    [
        pl.any_horizontal(pl.col("d1", "d2") > 0),
        pl.any_horizontal(pl.col("^d.$") > 0),
        pl.sum_horizontal(cs.starts_with("d")) > 0,
        pl.nth(0) > pl.nth(1),
        pl.fold(0, lambda a, b: a + b, pl.exclude("x", "y"), return_dtype=pl.Int64) > 0,
        pl.concat_list(cs.contains("d")).list.max() > 0,
    ],
)
@pytest.mark.parametrize("features", [None, pl.all(), cs.numeric()])
def test_target_source_columns_are_excluded_from_features(prob, target, features):
    classifier = prob(FRAME).classifier(target.alias("t"), features)
    assert classifier.features == ["x", "y"]
    assert classifier.bayes_error().held_out > 0.25


def test_feature_exclusion_handles_pattern_names_and_explicit_features():
    renamed = FRAME.rename({"d1": "*", "d2": "^x$"})
    assert renamed.prob.classifier((pl.nth(0) > pl.nth(1)).alias("t")).features == ["x", "y"]
    assert FRAME.prob.classifier((pl.col("x") > pl.col("y")).alias("t"), ["x"]).features == ["x"]


@pytest.mark.parametrize(
    "other", [pl.col("x") > 2, pl.col("x") >= 0, (pl.col("y") > 0).alias("x"), "x"]
)
def test_adding_counts_of_different_expressions_raises(other):
    distribution = FRAME.prob.distribution(pl.col("x") > 0)
    assert (distribution + FRAME.prob.distribution((pl.col("x") > 0).alias("x"))).total == 800
    with pytest.raises(pp.ProbError, match="differ on 'x'"):
        distribution + FRAME.prob.distribution(other)
