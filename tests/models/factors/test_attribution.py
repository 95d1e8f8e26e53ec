"""`explain` agrees with `predict` and `tables`."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from scipy.special import softmax

import polars_probest as pp
from tests.helpers import (
    MODELS,
    predict_probabilities,
)
from tests.models.cases import CASES, get_case, list_key_features, match_row


@pytest.mark.parametrize("name", CASES)
def test_contributions_sum_to_scores(name):
    classifier, rows = get_case(name)
    sums = []
    for by, parts in ("table", classifier.tables), ("feature", classifier.features):
        contributions = classifier.explain(rows, by=by)
        assert_frame_equal(contributions, classifier.explain(rows.lazy(), by=by).collect())
        scores = contributions.select("^score_.*$").to_numpy()
        sums.append(scores.reshape(rows.height, len(parts) + 1, -1).sum(axis=1))
    assert sums[0] == approx(sums[1], abs=1e-9)
    assert softmax(sums[0], axis=1) == approx(predict_probabilities(classifier, rows), abs=1e-9)


def test_explanation_references_table_scores():
    classifier, rows = get_case("weighted")
    row, tables = rows.row(0, named=True), classifier.tables
    contributions = classifier.explain(rows.lazy()).filter(row=0).drop("row").collect().rows()
    assert contributions[0] == (None, "(prior)", *classifier.intercept.values())
    for table_index, features, *scores in contributions[1:]:
        table = tables[table_index]
        assert set(features.split(", ")) == set(list_key_features(table, classifier))
        assert table["score"].filter(match_row(table, classifier, row)).to_list() == approx(scores)


@pytest.mark.parametrize("model", MODELS)
def test_contributions_rank_features_by_effect(model):
    """`noise` has the rarest values, and `debt` the most frequent, which must not matter."""
    rng = np.random.default_rng(0)
    noise, late, debt = (rng.integers(0, n, 30_000) for n in (10, 3, 2))
    odds = np.exp(3 * (debt - 0.5) + 0.7 * (late - 1))
    frame = pl.DataFrame({"noise": noise, "late": late, "debt": debt}).cast(pl.String)
    frame = frame.with_columns(y=rng.random(30_000) < odds / (1 + odds))
    classifier = frame.prob.classifier("y", model=model)
    row = pl.DataFrame({"noise": ["3"], "late": ["0"], "debt": ["1"]})
    contributions = dict(
        classifier.explain(row, by="feature")[1:].select("feature", "score_True").rows()
    )
    assert contributions["debt"] > 0.4
    assert contributions["late"] < -0.15
    assert contributions["noise"] == approx(0, abs=0.05)
    with pytest.raises(pp.ProbError, match="`by` must be one of 'table', 'feature'"):
        classifier.explain(row, by="column")


@pytest.mark.parametrize("positive_class", [0, 1])
@pytest.mark.parametrize("name", ["weighted", "smoothed joint", "naive-decisions"])
def test_reasons_are_ranked_by_log_odds(name, positive_class):
    classifier, rows = get_case(name)
    classifier = classifier.with_options(positive_class=positive_class)
    log_odds = (pl.col(f"score_{positive_class}") - pl.col(f"score_{1 - positive_class}")).round(9)
    is_reason = (log_odds > 0) & (pl.col("feature") != "(prior)")
    ranking = (
        pl.col("feature")
        .filter(is_reason)
        .sort_by(-log_odds.filter(is_reason), maintain_order=True)
    )
    contributions = classifier.explain(rows, by="feature")
    expected = contributions.group_by("row", maintain_order=True).agg(ranking)["feature"]
    assert expected.list.len().max() > 2
    for top_k in 1, 2, 100:
        actual = classifier.rank_reasons(rows, top_k=top_k)
        assert actual.equals(rows.with_columns(reasons=expected.list.head(top_k)))


def test_reasons_of_lazy_frame_are_computed_at_collect():
    classifier, rows = get_case("weighted")
    batches = []

    def record_batch(batch):
        batches.append(batch)
        return batch

    plan = classifier.rank_reasons(rows.lazy().map_batches(record_batch), name="why")
    assert plan.collect_schema()["why"] == pl.List(pl.String)
    assert not batches
    assert plan.collect(engine="streaming").equals(classifier.rank_reasons(rows, name="why"))
    assert classifier.rank_reasons(rows.clear(), name="why").schema == plan.collect_schema()


def test_invalid_reason_request_is_refused():
    classifier, rows = get_case("weighted")
    with pytest.raises(pp.ProbError, match=r"`top_k` must be an integer .*; got 0"):
        classifier.rank_reasons(rows, top_k=0)
    with pytest.raises(pp.ProbError, match=r"already has a column 'x'.*`name`"):
        classifier.rank_reasons(rows, name="x")
    with pytest.raises(pp.ProbError, match="`rank_reasons` requires two classes"):
        get_case("naive-three-classes")[0].rank_reasons(rows)
