"""The text of exported queries, their limits, and the dialects that no test can execute."""

import math
import re
from contextlib import closing
from datetime import time, timedelta

import numpy as np
import polars as pl
import pytest
import sqlglot
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlglot import exp

import polars_probest as pp
from tests.models.cases import get_case
from tests.models.export.engines import DuckDB, SQLite, assert_query_matches
from tests.models.export.fixtures import FRAGMENTS, fit_distinct_scores


def fit_joint_model(columns, features=None):
    frame = pl.DataFrame({"x": 0, "y": 0} | columns)
    return frame.prob.classifier("y", features, model="joint", bins={"x": None})


def test_table_is_one_case_expression_with_a_branch_per_line():
    frame = pl.DataFrame({"age": [20, 20, 40, 60], "home": list("abcc"), "y": [0, 0, 1, 1]})
    query = frame.prob.classifier("y", model="naive", bins={"age": [0, 30, 99]}).to_sql("t")
    lines = [re.sub(r"-?\d\.\d{9,}", "SCORE", line.strip()) for line in query.splitlines()]
    start = lines.index("+ /* table 0 */ CASE")
    assert lines[start + 1 : start + 10] == [
        "WHEN _pp_age IS NULL THEN 0",
        "WHEN _pp_age < 30 THEN SCORE",
        "ELSE SCORE",
        "END",
        "+ /* table 1 */ CASE",
        "WHEN _pp_home IS NULL THEN 0",
        "WHEN _pp_home IN ('a', 'b') THEN SCORE",
        "WHEN _pp_home = 'c' THEN SCORE",
        "ELSE 0",
    ]


@settings(max_examples=15)
@given(
    training_rows=st.lists(
        st.tuples(*[st.sampled_from([None, 0, 1, 2])] * 5, st.sampled_from("abc")),
        min_size=1,
        max_size=15,
    )
)
def test_query_backs_off_and_breaks_ties_for_every_cell(training_rows):
    schema = dict.fromkeys("stuvw", pl.Int64)
    frame = pl.DataFrame(training_rows, schema | {"y": pl.String}, orient="row")
    cells = pl.DataFrame(np.indices([4] * 5).reshape(5, -1).T, schema)
    classifier = frame.prob.classifier("y", model="joint")
    with closing(SQLite(None)) as engine:
        assert_query_matches(engine, classifier, cells.select(pl.all().replace(3, None)))


def test_joint_model_of_many_features_is_exported():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.integers(0, 5, (30, 25)))
    classifier = frame.prob.classifier("column_0", model="joint")
    with closing(SQLite(None)) as engine:
        assert_query_matches(engine, classifier, frame + pl.DataFrame(rng.random((30, 25)) < 0.1))


def test_table_column_with_a_generated_name_does_not_change_predictions():
    frame = pl.DataFrame({"x": [0, 1, 2]})
    classifier = fit_distinct_scores(frame)
    query = classifier.to_sql("t")
    extra_columns = dict.fromkeys(re.findall(r"AS (_pp_\w+)", query), 99)
    with closing(DuckDB(None)) as engine:
        engine.load_table("t", frame.with_columns(**extra_columns))
        _, rows = engine.fetch_result(query)
    expected = classifier.predict_proba(frame)["prob_1"].to_list()
    assert [row[-2] for row in rows] == pytest.approx(expected, abs=1e-9)


def test_sqlite_reads_each_iso_8601_spelling():
    texts = ["2020-01-01 05:30:00.25+05:30", "2020-01-01T00:00:00.250000Z", "2020-01-01"]
    frame = pl.DataFrame({"x": [1_577_836_800_000, 1_577_836_800_250]})
    frame = frame.cast(pl.Datetime("ms", "UTC"))
    classifier = fit_distinct_scores(frame, bins={"x": None})
    with closing(SQLite(None)) as engine:
        engine.load_table("t", pl.DataFrame({"x": texts}))
        _, rows = engine.fetch_result(classifier.to_sql("t", "sqlite"))
    assert [row[-1] for row in rows] == [1, 1, 0]


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake"])
@pytest.mark.parametrize("name", ["weighted", "joint-dates", "naive-decisions"])
def test_unexecuted_dialect_has_the_same_constructs_as_duckdb(dialect, name):
    def list_constructs(dialect):
        query = get_case(name)[0].to_sql(("shop", "rows"), dialect, name="best", prefix="p")
        tree = sqlglot.parse_one(query, dialect)
        assert [name.lower() for name in tree.named_selects[-3:]] == ["p0", "p1", "best"]
        # The first step normalizes columns with the functions of each dialect.
        tree.ctes[0].pop()
        return [type(node) for node in tree.walk()]

    assert list_constructs(dialect) == list_constructs("duckdb")


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake"])
def test_unexecuted_dialect_escapes_text(dialect):
    query = fit_distinct_scores(pl.DataFrame({"word": FRAGMENTS})).to_sql("t", dialect)
    scores = sqlglot.parse_one(query, dialect).ctes[1]
    literals = {node.this for node in scores.find_all(exp.Literal) if node.is_string}
    assert literals == set(FRAGMENTS)


def test_snowflake_names_resolve_like_unquoted_ones():
    classifier = fit_joint_model({"order": 0, "net pay": 0})
    tree = sqlglot.parse_one(classifier.to_sql(("Risk", "loans"), "snowflake"), "snowflake")
    quoted_names = {node.this for node in tree.find_all(exp.Identifier) if node.quoted}
    assert quoted_names == {"RISK", "LOANS", "X", "ORDER", "net pay", "PROB_0", "PREDICTION"}


def fit_long_levels(level_count):
    return fit_distinct_scores(pl.DataFrame({"x": [f"{i:0200}" for i in range(level_count)]}))


@pytest.mark.parametrize(
    ("dialect", "level_count", "message"),
    [
        ("bigquery", 1_500, "above 256,000 in bigquery, it cannot define a view"),
        ("clickhouse", 1_500, "above 262,144 in clickhouse, .*`max_query_size`"),
        ("snowflake", 5_000, "above 1,000,000 in snowflake"),
    ],
)
def test_query_above_a_soft_limit_warns(dialect, level_count, message):
    with pytest.warns(UserWarning, match=message) as warnings:
        fit_long_levels(level_count).to_sql("t", dialect)
    assert warnings[0].filename == __file__


@pytest.mark.parametrize("dialect", ["tsql", "dax", "prql", "tableau", "solr", "duck", None, []])
def test_unsupported_dialect_is_refused(dialect):
    with pytest.raises(pp.ProbError, match=r"`dialect` must be one of .*'duckdb'.*load `tables`"):
        fit_joint_model({}).to_sql("t", dialect)


@pytest.mark.parametrize(
    ("columns", "dialect", "message"),
    [
        ({"Prediction": 0}, "duckdb", "'Prediction' and 'prediction'"),
        ({"y": ["a", "A"]}, "duckdb", "'prob_A' and 'prob_a'"),
        ({"x": "a\0"}, "duckdb", "NUL"),
        ({"x": b"a"}, "duckdb", "no type for 'x'"),
        ({"x": timedelta(1)}, "sqlite", "no type for 'x'"),
        ({"x": timedelta(40)}, "mysql", "no type for 'x'"),
        ({"x": time(1)}, "spark", "no type for 'x'"),
        ({"y": math.inf}, "mysql", "cannot represent the class inf"),
        ({"${env:HOME}": 0}, "spark", "not valid in spark"),
        ({"y": 2.5}, "bigquery", "'prob_2.5' is not valid in bigquery"),
        ({"a" * 256: 0}, "snowflake", "not valid in snowflake"),
        ({"y": range(101)}, "duckdb", "101 classes .* limit is 100"),
        ({"x": range(100_001)}, "duckdb", "limit is 100,000"),
        ({"x": [f"{i:0200}" for i in range(10_000)], "y": [0, 1] * 5_000}, "bigquery", "1,024,000"),
    ],
)
def test_model_that_a_dialect_cannot_express_is_refused(columns, dialect, message):
    with pytest.raises(pp.ProbError, match=message):
        fit_joint_model(columns).to_sql("t", dialect)


def test_invalid_table_and_expression_feature_are_refused():
    with pytest.raises(pp.ProbError, match="`table` must be a name"):
        fit_joint_model({}).to_sql(pl.DataFrame())
    with pytest.raises(pp.ProbError, match="'x' is a Polars expression"):
        fit_joint_model({}, pl.col("x") + 1).to_sql("t")


def test_bigquery_table_path_may_contain_dots():
    assert "FROM `my-project`.`risk`.`loans`" in fit_joint_model({}).to_sql(
        "my-project.risk.loans", "bigquery"
    )
