"""Tests of `polars_probest.plot.estimates`."""

from datetime import date

import polars as pl
import pytest
from pytest import approx

from tests.plot.frames import create_event_frame
from tests.plot.rendering import RenderedChart


def test_key_column_named_ci_low_is_not_an_interval():
    frame = create_event_frame(a=(1, 4), b=(3, 4)).rename({"group": "ci_low"})
    rendered = RenderedChart(frame.prob.plot.rate("event", "ci_low", ci=None))
    assert rendered.read_dots() == approx([0.75, 0.25], abs=0.004)


@pytest.mark.parametrize("method", ["rate", "cond"])
def test_open_bins_and_missing_group_get_rows(method):
    frame = pl.DataFrame({"age": [10, 25, 45, 70, 80, None], "ill": [0, 1, 0, 1, 0, 1]})
    rendered = RenderedChart(
        getattr(frame.prob.plot, method)("ill", given="age", bins={"age": [20, 40, 60]})
    )
    assert rendered.get_labels("y") == [
        "< 20",
        "20\N{EN DASH}39",
        "40\N{EN DASH}59",
        "60+",
        "missing",
    ]
    assert rendered.read_dots() == approx([0, 1, 0, 0.5, 1], abs=0.004)


def test_date_group_is_a_line_colored_by_second_group():
    days = [date(2024, 1, 1), date(2024, 1, 2), date(2024, 1, 5)]
    frame = create_event_frame(a=(1, 4), b=(3, 4)).join(pl.DataFrame({"day": days}), how="cross")
    rendered = RenderedChart(frame.prob.plot.rate("event", ["group", "day"]))
    points = rendered.get_marks("symbol")
    assert [rendered.get_nearest_label("x", point.x) for point in points[::2]] == [
        "Jan 1",
        "Jan 2",
        "Jan 5",
    ]
    assert points[4].x - points[2].x == approx(3 * (points[2].x - points[0].x))
    assert rendered.read_values("y", [point.y for point in points]) == approx(
        [0.75, 0.25] * 3, abs=0.005
    )
    assert len({point.fill for point in points}) == 2
    assert rendered.get_texts("legend-label") == ["a", "b"]


def test_all_of_400_groups_get_a_dot():
    frame = pl.DataFrame(
        {"group": [f"g{i % 400}" for i in range(800)], "event": [True, False] * 400}
    )
    rendered = RenderedChart(frame.prob.plot.rate("event", "group"))
    assert len({dot.y for dot in rendered.get_marks("symbol")}) == 400
    assert "400 groups" in rendered.subtitle
