"""Tests of `polars_probest.plot.results`."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from statsmodels.stats.proportion import proportion_confint

from tests.plot.frames import create_event_frame
from tests.plot.rendering import RenderedChart


def test_rate_shows_sorted_estimates_intervals_sizes_and_overall_rate():
    frame = create_event_frame(a=(10, 100), b=(600, 2000), c=(10, 50))
    frame = pl.concat(
        [frame, pl.DataFrame({"group": [None] * 2 + ["a"], "event": [True, False, None]})]
    )
    rendered = RenderedChart(frame.lazy().prob.plot.rate("event", "group"))
    assert rendered.get_labels("y") == ["b", "c", "a", "missing"]
    assert rendered.read_dots() == approx([0.3, 0.2, 0.1, 0.5], abs=0.004)
    expected = np.transpose(
        proportion_confint([600, 10, 10, 1], [2000, 50, 100, 2], method="wilson")
    )
    assert rendered.read_intervals() == approx(expected, abs=0.004)
    assert rendered.read_values("x", rendered.get_dashed_rules()[0].x) == approx(
        621 / 2152, abs=0.004
    )
    annotations = [
        (rendered.get_nearest_label("y", text.y), text.text) for text in rendered.get_marks("text")
    ]
    assert {("b", "30.0%"), ("b", "2,000"), ("a", "10.0%"), ("a", "100")} <= set(annotations)
    assert "overall 28.9%" in rendered.get_texts()
    assert "1 row where event is missing" in rendered.subtitle


def test_outlying_interval_is_clipped():
    rendered = RenderedChart(
        create_event_frame(a=(10, 1000), b=(20, 1000), c=(0, 1)).prob.plot.rate("event", "group")
    )
    assert rendered.get_marks_by_row("symbol")[0].x - rendered.get_marks_by_row("symbol")[1].x > 30
    assert "are clipped" in rendered.subtitle


@pytest.mark.parametrize(
    ("measure", "expected", "reference"),
    [("difference", [3.20, 1.68, 4.74], 0), ("ratio", [1.497, 1.233, 1.817], 1)],
)
def test_compare_shows_effect_interval_and_reference(measure, expected, reference):
    frame, log = create_event_frame(A=(157, 2435), B=(235, 2435)), measure == "ratio"
    rendered = RenderedChart(
        frame.prob.plot.compare("event", "group", baseline="A", measure=measure)
    )
    assert [*rendered.read_dots(log), *rendered.read_intervals(log)[0]] == approx(
        expected, abs=0.02
    )
    assert rendered.read_values("x", rendered.get_dashed_rules()[0].x, log) == approx(
        reference, abs=0.02
    )
    assert {"9.7%", "6.4%", "< 0.001"} <= set(rendered.get_texts())
    assert rendered.get_texts("title-text") == ["Rate of event: group B against A"]


def test_infinite_ratio_is_clipped_to_axis():
    frame = create_event_frame(A=(0, 29), B=(5, 56))
    rendered = RenderedChart(
        frame.prob.plot.compare("event", "group", baseline="A", measure="ratio")
    )
    [dot], [interval] = rendered.get_marks("symbol"), rendered.read_intervals(log=True)
    assert rendered.read_values("x", dot.x, log=True) == approx(interval[1])
    assert "∞" in rendered.get_texts()


def test_quantile_intervals_are_drawn():
    frame = pl.DataFrame({"ms": [*range(100), *range(0, 300, 3)], "api": ["a"] * 100 + ["b"] * 100})
    table = frame.prob.quantiles("ms", [0.5, 0.99], "api", ci=0.9)
    chart = frame.prob.plot.quantiles("ms", [0.5, 0.99], "api", ci=0.9)
    rendered = RenderedChart(chart)
    assert sorted(rendered.read_dots()) == approx(sorted(table["quantile"]), abs=1)
    low, high = table["ci_low", "ci_high"].row(0)
    assert f"{low} to {high}" in chart.to_json()
    # The upper bounds of p99 are null, so their intervals run to the end of the axis.
    assert "90% intervals" in chart.to_json() and "clipped at the end" in chart.to_json()


def test_quantiles_by_group_and_of_durations():
    frame = pl.DataFrame(
        {"ms": [*range(1, 101), *range(3, 303, 3)], "api": ["a"] * 100 + ["b"] * 100}
    )
    rendered = RenderedChart(frame.prob.plot.quantiles("ms", [0.5, 0.99], "api"))
    assert rendered.get_labels("y") == ["b", "a"]
    assert rendered.read_dots() == approx([150, 297, 50, 99], abs=1)
    assert rendered.get_texts("legend-label") == ["p50", "p99"]
    durations = RenderedChart(
        frame.prob.plot.quantiles(pl.duration(minutes="ms").alias("wait"), [0.1, 0.5])
    )
    assert "wait (minutes)" in durations.get_texts("axis-title")
    assert durations.read_dots() == approx(
        np.quantile(frame["ms"], [0.1, 0.5], method="inverted_cdf"), abs=0.5
    )


def test_drift_bars_show_psi():
    before = pl.DataFrame({"same": [0, 1] * 5000, "moved": [0, 1] * 5000})
    rendered = RenderedChart(
        before.prob.plot.drift(before.with_columns(moved=pl.int_range(10_000) // 8000))
    )
    assert rendered.get_labels("y") == ["moved", "same"]
    lengths = rendered.read_values("x", [bar.x2 for bar in rendered.get_marks_by_row("rect")])
    assert lengths == approx([0.3 * np.log(0.8 / 0.2), 0], abs=0.003)
    assert "30.0%" in rendered.get_texts()


def test_variable_that_changed_entirely_does_not_compress_other_drift_bars():
    before = pl.DataFrame({"moved": [0, 1] * 5000, "month": 6})
    after = before.with_columns(moved=pl.int_range(10_000) // 8000, month=9)
    rendered = RenderedChart(before.prob.plot.drift(after))
    lengths = rendered.read_values("x", [bar.x2 for bar in rendered.get_marks_by_row("rect")])
    assert lengths == approx([1, 0.3 * np.log(0.8 / 0.2)], abs=0.003)
    assert "Bars are clipped" in rendered.subtitle
