import numpy as np
import polars as pl
import pytest

from tests.estimators.search.frames import SEGMENT, SEGMENT_SQL, c, create_frame
from tests.plot.rendering import RenderedChart

BEFORE = create_frame(pl.lit(0.1), seed=1)


def test_segment_chart_shows_rates_intervals_and_the_overall_rate():
    frame = create_frame(0.05 + 0.2 * (c("size") == 0) * 2 + 0.7 * (SEGMENT & (c("amount") < 1)))
    result, chart = frame.prob.find_segments("y"), RenderedChart(frame.prob.plot.find_segments("y"))
    assert chart.get_labels("y") == [SEGMENT_SQL, '"size" = 0']
    np.testing.assert_allclose(chart.read_dots(), result["prob"], atol=0.005)
    np.testing.assert_allclose(chart.read_intervals(), result["ci_low", "ci_high"], atol=0.005)
    [rule] = chart.get_dashed_rules()
    assert chart.read_values("x", rule.x) == pytest.approx(frame["y"].mean(), abs=0.005)


def test_long_segment_is_wrapped_and_complete():
    frame = create_frame(0.05 + 0.7 * SEGMENT)
    frame = frame.rename(
        {name: f"{name} with a long and descriptive name" for name in frame.columns if name != "y"}
    )
    chart = RenderedChart(frame.prob.plot.find_segments("y"))
    [lines] = [
        item.text for item in chart.items if (item.role, item.channel) == ("axis-label", "y")
    ]
    assert len(lines) > 1
    assert " ".join(lines) == frame.prob.find_segments("y")["segment"].item()
    assert chart.width < 1000


def test_segment_chart_says_when_nothing_is_significant():
    assert RenderedChart(BEFORE.prob.plot.find_segments("y")).get_texts() == [
        "no segment is significant"
    ]


def test_waterfall_leads_from_the_first_rate_to_the_second():
    before = create_frame(0.1 + 0.3 * (c("plan") == "a"), seed=1)
    after = create_frame(0.05 + 0.6 * (c("plan") == "a")).filter(
        (c("plan") == "a") | (c("amount") < 0.5)
    )
    result = before.prob.explain_change(after, "y", "plan")
    chart = RenderedChart(before.prob.plot.explain_change(after, "y", "plan"))
    assert chart.get_labels("y") == ["before", """"plan" = 'a'""", "all other rows", "after"]
    start, end = before["y"].mean(), after["y"].mean()
    expected_dots = [start, start + result["effect"][0], end, end]
    np.testing.assert_allclose(chart.read_dots(), expected_dots, atol=0.002)
    bars = chart.read_values("x", [(bar.x, bar.x2) for bar in chart.get_marks_by_row("rect")])
    effects = result["mix_effect", "rate_effect"].to_numpy().ravel()
    np.testing.assert_allclose(np.ptp(bars, axis=1), abs(effects), atol=0.002)


def test_waterfall_without_a_segment_has_one_step():
    chart = RenderedChart(BEFORE.prob.plot.explain_change(BEFORE, "y"))
    assert chart.get_labels("y") == ["before", "all rows", "after"]


def test_heat_map_puts_related_variables_next_to_each_other():
    frame = BEFORE.select(a="plan", b="size", c="amount", d="plan", e=c("size") % 2)
    chart = RenderedChart(frame.prob.plot.rank_associations())
    labels = [item for item in chart.items if (item.role, item.channel) == ("axis-label", "y")]
    order = [label.text for label in sorted(labels, key=lambda label: label.y)]
    assert abs(order.index("a") - order.index("d")) == abs(order.index("b") - order.index("e")) == 1
    assert len(chart.get_marks("rect")) == 20
    assert chart.get_texts() == ["1.00"] * 4


def test_names_and_values_cannot_end_the_script_element():
    name = "</script>"
    frame = create_frame().select("y", c("size").alias(name), c("plan").replace("b", name))
    plot = frame.prob.plot
    for chart in (
        plot.find_segments("y"),
        plot.explain_change(frame.with_columns(y=BEFORE["y"]), "y"),
        plot.rank_associations(),
    ):
        assert "script>" in chart.to_json()
        assert name not in chart.to_json()
