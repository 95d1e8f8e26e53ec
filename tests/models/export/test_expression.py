"""`to_expr` agrees with `predict`."""

from contextlib import closing

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx
from scipy.special import softmax

import polars_probest as pp
from tests.helpers import (
    create_mixed_frame,
    predict_probabilities,
)
from tests.models.cases import (
    CASES,
    get_case,
    match_row,
)
from tests.models.export.engines import SQLite, assert_query_matches
from tests.models.export.fixtures import COLUMNS


def assert_expression_matches(classifier, rows):
    expected = rows.pipe(classifier.predict_proba).pipe(classifier.predict)
    exprs = [*map(classifier.to_expr, classifier.classes), classifier.to_expr()]
    assert_frame_equal(rows.lazy().with_columns(exprs).collect(), expected, rel_tol=0, abs_tol=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_expression_matches_predictions(name):
    assert_expression_matches(*get_case(name))


CELLS = st.tuples(*[st.sampled_from([None, 0, 1, 2])] * 5)


@settings(max_examples=15)
@given(train=st.lists(st.tuples(CELLS, st.sampled_from("abc")), min_size=1, max_size=15))
def test_expression_matches_backoff_and_tie_breaking(train):
    frame = pl.DataFrame([row for row, _ in train], dict.fromkeys("stuvw", pl.Int64), orient="row")
    labelled = frame.with_columns(y=pl.Series(y for _, y in train))
    all_cells = pl.DataFrame(np.indices([4] * 5).reshape(5, -1).T, frame.schema)
    all_cells = all_cells.select(pl.all().replace(3, None))
    assert_expression_matches(labelled.prob.classifier("y", model="joint"), all_cells)


def test_joint_table_of_many_features_is_exported():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.integers(0, 5, (30, 25)))
    classifier = frame.prob.classifier("column_0", model="joint")
    assert_expression_matches(classifier, frame + pl.DataFrame(rng.random(frame.shape) < 0.1))


def test_integer_codes_with_levels_and_bins_share_one_table():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 21_000, 150_000)
    rates = x / 42_000 + rng.integers(0, 2, 21_000)[x] / 2
    frame = pl.DataFrame({"x": 2 * x, "y": rng.random(len(x)) < rates})
    classifier = frame.prob.classifier("y")
    [table], rows = classifier.tables, pl.DataFrame({"x": [None, -1.0, 2, 2.5, 3, 30_000, 1e9]})
    assert {"x", "x_left"} < {*table.columns}
    assert table["count"].sum() == frame.height
    scores = [table["score"].filter(match_row(table, classifier, row)) for row in rows.to_dicts()]
    scores = np.add(scores, [*classifier.intercept.values()])
    assert softmax(scores, axis=1) == approx(predict_probabilities(classifier, rows))
    assert_expression_matches(classifier, rows)
    with closing(SQLite(None)) as engine:
        assert_query_matches(engine, classifier, rows)


@pytest.mark.parametrize("is_binned", [True, False])
@pytest.mark.parametrize("values", COLUMNS.values(), ids=COLUMNS)
def test_each_dtype_is_exported_with_values_on_edges(values, is_binned):
    frame = pl.DataFrame({"x": values.sort()}).with_columns(y=pl.int_range(pl.len()) % 3)
    edges = frame["x"].to_list() if values.dtype != pl.Datetime("ns") else 40
    train = frame.filter(pl.int_range(pl.len()) % 9 != 4)
    classifier = train.prob.classifier("y", model="naive", bins={"x": edges if is_binned else None})
    rows = pl.concat([frame, frame.clear(1)])
    assert_expression_matches(classifier, rows)


def test_names_and_values_are_not_patterns():
    words = ["it's", '"', "\\", "--", "/* */", "", " ", "é", "É", "🙂", "%s?", "a\nb", "a", "a "]
    words = [a + b for a in words for b in words]
    frame = pl.DataFrame({"a \"b\" 'c'": words, "^x.*$": True, "select": None})
    frame = frame.with_columns(y=pl.Series(["o'k", 'n"o', "\\"] * 66)[:196])
    classifier = frame[:150].prob.classifier("y", model="naive")
    assert_expression_matches(classifier, frame)


@pytest.mark.parametrize(
    "labels", [[True, False], [2.5, -0.1], [7], pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"]))]
)
@pytest.mark.parametrize("model", ["joint", "weighted"])
def test_expression_preserves_class_dtype(labels, model):
    frame = pl.DataFrame({"y": labels}).with_row_index("x")
    assert_expression_matches(frame.prob.classifier("y", model=model), frame)


def test_expression_accepts_same_dtypes_as_predict():
    frame = create_mixed_frame(600).with_columns(
        pl.col("x").round(1),
        day=(pl.col("z") * 9).cast(pl.Int32).cast(pl.Date),
        twice=pl.col("level") * 2,
    )
    features = ["x", "level", "word", "day", pl.col("twice") // 2]
    bins = {"x": [-0.7, 0.1, 0.7, 1], "day": 5}
    classifier = frame.prob.classifier("y", features, model="naive", bins=bins)
    for dtypes in (
        {"x": pl.Float32, "level": pl.UInt8, "word": pl.Categorical, "day": pl.Datetime("ns")},
        {"x": pl.Int16, "level": pl.Float32, "word": pl.Enum([*"dcba"]), "day": pl.Datetime("ms")},
        {"x": pl.Decimal(5, 1), "level": pl.Boolean},
    ):
        assert_expression_matches(classifier, frame.cast(dtypes))
    assert_expression_matches(classifier, frame.with_columns(x=None, word=None, day=None))
    assert_expression_matches(classifier, frame.clear())
    with pytest.raises(pl.exceptions.InvalidOperationError, match="word was counted as"):
        frame.with_columns(word=1).select(classifier.to_expr())


def test_expression_is_native_and_streams():
    classifier, rows = get_case("weighted")
    plan = rows.lazy().select(classifier.to_expr())
    assert "python" not in plan.explain().lower()
    graph = plan.show_graph(plan_stage="physical", engine="streaming", raw_output=True)
    assert "in-memory-map" not in graph
    assert plan.collect().equals(rows.select(classifier.to_expr()))


@pytest.mark.parametrize(
    ("columns", "label", "message"),
    [
        ({}, "cat", "`label` is 'cat', but the classes are 0"),
        ({"y": range(1001)}, None, "limit is 1,000"),
        (
            {"x": range(5000), "w": [*map(str, range(5000))]},
            None,
            "limit is 20,000,000; use `save`",
        ),
    ],
)
def test_unknown_label_and_large_model_are_refused(columns, label, message):
    frame = pl.DataFrame({"x": 0, "y": 0} | columns)
    classifier = frame.prob.classifier("y", model="joint", bins={"x": None})
    with pytest.raises(pp.ProbError, match=message):
        classifier.to_expr(label)
