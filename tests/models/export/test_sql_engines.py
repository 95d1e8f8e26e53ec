"""Each engine executes the exported query, and returns what `predict_proba` and `predict` do."""

import math
from datetime import date, time

import numpy as np
import polars as pl
import pytest

from tests import datasets
from tests.helpers import create_mixed_frame
from tests.models.cases import CASES, get_case
from tests.models.export.engines import assert_query_matches, assert_result_matches
from tests.models.export.fixtures import COLUMNS, FRAGMENTS, fit_distinct_scores

# PySpark warns about the version of pandas, which these tests do not use.
pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")


@pytest.mark.parametrize("name", CASES)
def test_query_matches_on_missing_unseen_and_edge_values(engine, name):
    if engine.dialect == "clickhouse" and name in ("sparse", "normals"):
        with engine.raise_size_limits(), pytest.warns(UserWarning, match="max_query_size"):
            assert_query_matches(engine, *get_case(name))
    else:
        assert_query_matches(engine, *get_case(name))


def test_query_matches_default_model_of_real_data(engine):
    columns = ["month", "hour", "carrier", "origin", "dest", "distance", "dep_delay", "time_hour"]
    flights = datasets.flights().sample(3_000, seed=0)
    flights = flights.select(*columns, late=pl.col("arr_delay") > 15).drop_nulls("late")
    assert_query_matches(engine, flights[:2_000].prob.classifier("late"), flights)


@pytest.mark.parametrize("model", ["joint", "naive", "weighted"])
def test_query_applies_priors_and_costs(engine, model):
    frame = create_mixed_frame(400, classes=3)
    options = {"priors": {0: 0.7, 1: 0.3, 2: 0}, "costs": {(0, 1): 2.5, (1, 2): -0.25}}
    assert_query_matches(engine, frame.prob.classifier("y", model=model, **options), frame)


@pytest.mark.parametrize("model", ["joint", "naive"])
def test_query_breaks_exact_ties_by_class_order(engine, model):
    frame = pl.DataFrame({"x": list("aaabbbbbbc"), "y": [0, 0, 1, 0, 1, 1, 0, 0, 0, 1]})
    classifier = frame.prob.classifier("y", model=model, alpha=0, costs={(1, 0): 2})
    assert classifier.predict(frame)["prediction"].to_list() == [0] * 9 + [1]
    assert_query_matches(engine, classifier, frame)


@pytest.mark.parametrize(("feature_count", "level_count"), [(4, 3), (5, 4), (8, 5)])
def test_query_backs_off_like_joint_model(engine, feature_count, level_count):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.integers(0, level_count, (30, feature_count + 1)))
    classifier = frame.prob.classifier("column_0", model="joint")
    frame = pl.concat([frame] * 10)
    frame += pl.DataFrame(rng.random(frame.shape) < 1 / feature_count)
    assert_query_matches(engine, classifier, frame.select(pl.all().replace(2, None)).vstack(frame))


# Each engine is tested on the values that it can store.
UNSTORABLE_COLUMNS = {
    "sqlite": ["nanosecond datetime", "duration", "millisecond duration"],
    "postgres": ["nanosecond datetime"],
    "mysql": ["nanosecond datetime"],
    "spark": ["nanosecond datetime", "time"],
}


@pytest.mark.parametrize("name", COLUMNS)
def test_query_matches_on_edges_and_levels_of_each_dtype(engine, name):
    if name in UNSTORABLE_COLUMNS.get(engine.dialect, []):
        pytest.skip(f"{engine.dialect} has no type for a {name}")
    values = COLUMNS[name].sort()
    frame = pl.DataFrame({"binned": values, "levels": values})
    edges = values.to_list() if name != "nanosecond datetime" else 40
    training_frame = frame.filter(pl.int_range(pl.len()) % 9 != 4)
    classifier = fit_distinct_scores(training_frame, bins={"binned": edges, "levels": None})
    if engine.dialect == "mysql" and values.dtype.is_float():
        frame = frame.filter(pl.col("binned").is_finite())
    assert_query_matches(engine, classifier, pl.concat([frame, frame.clear(1)]))


def test_query_matches_with_edges_beyond_the_range_of_a_type(engine):
    frame = pl.DataFrame(
        {
            "day": [date(1950, 1, 1), date(2020, 1, 1), date(9999, 12, 31)],
            "clock": [time(0), time(9), time.max],
        }
    )
    frame = frame.drop("clock") if engine.dialect == "spark" else frame
    assert_query_matches(engine, fit_distinct_scores(frame, bins=3), frame)


@pytest.mark.parametrize("suffixes", [[""], FRAGMENTS], ids=["flat", "search tree"])
def test_text_is_compared_exactly(engine, suffixes):
    words = sorted({fragment + suffix for fragment in FRAGMENTS for suffix in suffixes})
    frame = pl.DataFrame({"word": words})
    classifier = fit_distinct_scores(frame.filter(pl.int_range(pl.len()) % 5 != 3))
    assert_query_matches(engine, classifier, frame)


CASE_INSENSITIVE_TYPES = {
    "duckdb": "TEXT COLLATE NOCASE",
    "sqlite": "TEXT COLLATE NOCASE",
    "postgres": 'TEXT COLLATE "en-US-x-icu"',
    "mysql": "VARCHAR(9) CHARACTER SET latin1 COLLATE latin1_swedish_ci",
    "clickhouse": "LowCardinality(String)",
    "spark": "STRING COLLATE UTF8_LCASE",
}


def test_collation_of_column_is_ignored(engine):
    frame = pl.DataFrame({"word": ["a", "A", "a ", "é", "É", "e", "B", "b"]})
    classifier = fit_distinct_scores(frame[:-1])
    options = {"clickhouse": "ENGINE = Memory", "spark": "USING parquet"}.get(engine.dialect, "")
    column_type = CASE_INSENSITIVE_TYPES[engine.dialect]
    engine.execute("DROP TABLE IF EXISTS collated")
    engine.execute(f"CREATE TABLE collated (id INT, word {column_type}) {options}")
    frame = frame.with_row_index("id")
    engine.execute(f"INSERT INTO collated VALUES {', '.join(map(str, frame.rows()))}")
    expected = frame.pipe(classifier.predict_proba).pipe(classifier.predict)
    assert_result_matches(engine, classifier, "collated", expected)


def test_identifiers_and_labels_are_quoted(engine):
    names = ["a \"b\" 'c' `d`", "^x.*$", "select", "back\\slash", "new\nline", "Größe", "-- /*"]
    frame = pl.DataFrame(np.random.default_rng(0).integers(0, 3, (60, len(names))), names)
    frame = frame.with_columns(y=pl.Series(["o'k", 'n"o', "\\", "a\n  b"] * 15), empty=None)
    classifier = frame.prob.classifier("y", model="naive")
    assert_query_matches(engine, classifier, frame, table='my "odd" `table`\'; --')


def test_generated_names_do_not_collide_with_features_or_table(engine):
    names = ["x", "x!", "x?", "score_1", "_pp_x", "_PP_score_1", "_pp__source", "_step_0_0"]
    frame = pl.DataFrame(np.random.default_rng(0).integers(0, 3, (60, len(names))), names)
    assert_query_matches(engine, fit_distinct_scores(frame), frame, table="_pp___inputs")


def test_nan_is_missing_for_a_feature_fitted_on_integers(engine):
    frame = pl.DataFrame({"binned": [1, 5, None, 9], "levels": [1, 5, None, 9]})
    classifier = fit_distinct_scores(frame, bins={"binned": [0, 3, 7, 10]})
    assert_query_matches(engine, classifier, frame.cast(pl.Float64).fill_null(math.nan))


@pytest.mark.parametrize(
    "labels", [[True, False], [2.5, -0.1], [7], pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"]))]
)
def test_prediction_has_the_type_of_the_classes(engine, labels):
    frame = pl.DataFrame({"y": labels}).with_columns(x=pl.int_range(pl.len()), flag=True)
    assert_query_matches(engine, frame.prob.classifier("y", model="joint"), frame)


def test_query_of_model_without_tables(engine):
    frame = pl.DataFrame({"x": 1, "y": list("abb")})
    classifier = frame.prob.classifier("y", model="weighted")
    assert classifier.tables == []
    assert_query_matches(engine, classifier, frame)


def test_query_with_thousands_of_levels(engine):
    frame = pl.DataFrame({"code": range(0, 6_000, 2), "word": [f"é{i}" for i in range(3_000)]})
    classifier = fit_distinct_scores(frame[:2_500], bins={"code": None})
    assert_query_matches(engine, classifier, frame)


def test_query_with_hundreds_of_tables(engine):
    feature_count = 1_100 if engine.dialect == "sqlite" else 150
    frame = pl.DataFrame(np.random.default_rng(0).integers(0, 2, (20, feature_count)))
    assert_query_matches(engine, fit_distinct_scores(frame), frame)
