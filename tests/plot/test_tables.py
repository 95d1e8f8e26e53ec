"""Tests of `polars_probest.plot.tables`."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from statsmodels.stats.proportion import proportion_confint

from tests.plot.frames import MIXED_FRAME, create_event_frame
from tests.plot.rendering import RenderedChart


@pytest.mark.parametrize(("no", "yes"), [(False, True), (0, 1), (0.0, 1.0), ("No", "Yes")])
def test_binary_outcome_shows_only_positive_level(no, yes):
    def render_chart(frame):
        outcome = pl.col("event").replace_strict({False: no, True: yes})
        return RenderedChart(frame.with_columns(outcome).prob.plot.cond("event", given="group"))

    rare = render_chart(create_event_frame(A=(157, 2435), B=(235, 2435)))
    assert rare.read_dots() == approx([235 / 2435, 157 / 2435], abs=0.0005)
    assert rare.get_marks_by_row("symbol")[0].x - rare.get_marks_by_row("symbol")[1].x > 100
    no_events = render_chart(create_event_frame(A=(0, 30), B=(0, 60)))
    assert no_events.read_dots() == approx([0, 0], abs=0.0005)
    assert no_events.read_intervals()[:, 1] == approx(
        proportion_confint(0, [30, 60], method="wilson")[1], abs=0.0005
    )


def test_cond_shows_rarer_of_two_levels_and_all_of_three():
    frame = pl.DataFrame({"plan": ["p"] * 10, "end": ["stayed"] * 7 + ["left"] * 2 + ["moved"]})
    binary = RenderedChart(frame[:9].prob.plot.cond("end", given="plan"))
    assert (binary.get_texts("title-text"), binary.read_dots()) == (
        ["P(end = left | plan)"],
        approx([2 / 9], abs=0.004),
    )
    ternary = RenderedChart(frame.prob.plot.cond("end", given="plan"))
    assert ternary.get_texts("legend-label") == ["left", "moved", "stayed"]
    assert ternary.read_dots() == approx([0.2, 0.1, 0.7], abs=0.004)


def test_smoothed_event_matches_cond():
    outcomes = pl.Series(["stayed"] * 3 + ["left"], dtype=pl.Enum(["stayed", "left", "moved"]))
    plot = pl.DataFrame({"plan": "p", "end": outcomes}).prob.plot
    assert RenderedChart(plot.cond("end", given="plan", alpha=1)).read_dots() == approx(
        [2 / 7], abs=0.004
    )


@pytest.mark.parametrize(
    "options", [{}, {"ci": 0.95}, {"alpha": 2}, {"ci": 0.95, "cluster": "user"}], ids=str
)
def test_histogram_with_missing_values_matches_hist(options):
    frame = pl.DataFrame({"x": [0.5, 1.5, 1.5, 3.0, None] * 4, "user": np.arange(20) // 2})
    options = {"bins": [0, 1, 2, 4], **options}
    rendered = RenderedChart(frame.prob.plot.hist("x", **options))
    expected = frame.prob.hist("x", **options)["density"].to_numpy()
    assert rendered.read_bar_heights()[:3] == approx(expected, abs=0.004)
    assert rendered.get_texts() == ["20.0%"]


def test_cond_excludes_missing_outcomes_with_note():
    frame = pl.DataFrame({"group": "a", "event": [True, False, False, False, None, None]})
    rendered = RenderedChart(frame.prob.plot.cond("event", given="group"))
    assert rendered.read_dots() == approx([0.25], abs=0.004)
    assert "2 rows where event is missing" in rendered.subtitle


def test_sparse_cond_shows_groups_without_event():
    frame = create_event_frame(a=(0, 10), b=(5, 10))
    rendered = RenderedChart(frame.prob.plot.cond("event", given="group", complete=False))
    assert rendered.read_dots() == approx([0.5, 0], abs=0.004)


def test_distribution_chart_equals_frame_chart():
    frame = MIXED_FRAME.select("x", "word")
    distribution = frame.prob.distribution("x", "word", bins={"x": 5})
    expected = frame.prob.plot.hist("x", given="word", bins=5)
    assert distribution.plot("x", given="word").to_dict() == expected.to_dict()
