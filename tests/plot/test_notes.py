"""Tests of `polars_probest.plot.notes`."""

import polars as pl
import pytest
from pytest import approx
from statsmodels.stats.proportion import proportion_confint

from tests.plot.frames import create_event_frame
from tests.plot.rendering import RenderedChart


def test_excluded_rows_are_counted_when_event_and_group_share_a_name():
    frame = pl.DataFrame({"x": [0, 0, 1, 1, 2, None]})
    event = pl.col("x").replace(2, None)
    assert (
        "2 rows where x is"
        in RenderedChart(frame.prob.plot.rate(event, "x", nulls="drop")).subtitle
    )


@pytest.mark.parametrize("method", ["rate", "cond"])
def test_missing_weight_kind_omits_intervals_with_note(method):
    plot = getattr(create_event_frame(a=(1, 4), b=(3, 4)).with_columns(w=2.5).prob.plot, method)
    unknown = RenderedChart(plot("event", given="group", weights="w"))
    assert "weight_kind" in unknown.subtitle
    assert not len(unknown.read_intervals())
    survey = RenderedChart(plot("event", given="group", weights="w", weight_kind="survey"))
    assert survey.read_intervals()[0] == approx(
        proportion_confint(3, 4, method="wilson"), abs=0.004
    )


@pytest.mark.parametrize("method", ["rate", "cond"])
def test_clustered_intervals_match_rate(method):
    frame = create_event_frame(a=(40, 100)).with_columns(user=pl.int_range(100) // 10)
    rendered = RenderedChart(
        getattr(frame.prob.plot, method)("event", given="group", cluster="user")
    )
    expected = frame.prob.rate("event", "group", cluster="user")["ci_low", "ci_high"].to_numpy()
    assert rendered.read_intervals() == approx(expected, abs=0.004)
    assert "clusters of user" in rendered.subtitle
