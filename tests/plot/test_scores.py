"""Tests of `polars_probest.plot.scores`."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

import polars_probest as pp
from tests.plot.frames import create_event_frame
from tests.plot.rendering import RenderedChart


def test_each_table_gets_a_panel_and_two_classes_get_one_series():
    rng = np.random.default_rng(0)
    x, a, b = rng.normal(size=4000), rng.integers(0, 2, 4000), rng.integers(0, 2, 4000)
    y = rng.logistic(size=4000) < 2 * x + 3 * (a ^ b) - 1.5
    classifier = pl.DataFrame({"x": x, "a": a, "b": b, "y": y}).prob.classifier("y", interactions=2)
    rendered = RenderedChart(classifier.plot())
    headings = [frozenset(text.split(", ")) for text in rendered.get_texts("title-text")[:-1]]
    assert len(headings) == len(set(headings)) == len(classifier.tables)
    assert {"a", "b"} in headings
    assert len({point.stroke for point in rendered.get_marks("line")}) == 1
    assert rendered.get_texts("legend-title") == ["log-odds"]


def test_categorical_table_shows_log_odds():
    frame = create_event_frame(a=(10, 50), b=(40, 50)).with_columns(p=0, q=0)
    chart = frame.prob.classifier("event", model="naive", alpha=0).plot()
    rendered = RenderedChart(chart.concat[0])
    assert rendered.get_labels("y") == ["b", "a"]
    assert rendered.read_dots() == approx([np.log(4), -np.log(4)], abs=0.02)


@pytest.fixture(scope="module")
def scorecard():
    rng = np.random.default_rng(0)
    x, flag, level = rng.normal(size=3000), np.arange(3000) % 3 // 2, rng.integers(0, 4, 3000)
    frame = pl.DataFrame({"x": x, "flag": flag, "level": level})
    frame = frame.with_columns(
        pl.format("a level with a very long descriptive label {}", "level").alias("level"),
        y=rng.logistic(size=3000) < x + flag + level - 2,
    )
    return frame.prob.classifier("y", model="naive", bins={"x": 20, "flag": [0, 1, 2]})


def test_chart_is_under_1000_pixels_wide(scorecard):
    assert RenderedChart(scorecard.plot()).width < 1000


def test_binary_feature_is_two_rows_with_counts(scorecard):
    rendered = RenderedChart(scorecard.plot(tables="flag"))
    assert rendered.get_labels("y") == ["0", "1"]
    assert {"2,000", "1,000", "rows"} <= set(rendered.get_texts())
    assert not rendered.get_marks("line")


def test_continuous_feature_shows_bin_counts(scorecard):
    rendered = RenderedChart(scorecard.plot(tables="x"))
    counts = scorecard.tables[0].filter("y").drop_nulls(["x_left", "x_right"])["total"].to_numpy()
    heights = np.array([bar.height for bar in rendered.get_marks("rect")])
    assert heights / heights.max() == approx(counts / counts.max())
    assert f"x (tallest bar: {counts.max()})" in rendered.get_texts("axis-title")


def test_tables_are_selected_by_index_or_feature(scorecard):
    headings = RenderedChart(scorecard.plot(tables=[0, "level"])).get_texts("title-text")[:-1]
    assert sorted(headings) == ["level", "x"]


@pytest.mark.parametrize("tables", ["unknown", 3, []], ids=str)
def test_invalid_table_selection_raises_prob_error(scorecard, tables):
    with pytest.raises(pp.ProbError, match=r"`tables` takes indices below 3 .*'flag'"):
        scorecard.plot(tables=tables)


@pytest.mark.parametrize(("positive_class", "sign"), [("bad", 1), ("good", -1)])
def test_log_odds_refer_to_positive_class(positive_class, sign):
    frame = create_event_frame(a=(10, 50), b=(40, 50))
    status = pl.when("event").then(pl.lit("bad")).otherwise(pl.lit("good")).alias("status")
    classifier = frame.prob.classifier(status, model="joint", positive_class=positive_class)
    chart = classifier.plot(tables=0)
    rendered = RenderedChart(chart)
    log_odds = dict(zip(rendered.get_labels("y"), rendered.read_dots(), strict=True))
    assert log_odds == approx({"a": -sign * np.log(4), "b": sign * np.log(4)}, abs=0.02)
    assert chart.title.text.endswith(f"status = {positive_class}")
    [subtitle] = classifier.evaluate(frame).plot().title.subtitle
    assert subtitle.startswith(f"Positive class: {positive_class};")
