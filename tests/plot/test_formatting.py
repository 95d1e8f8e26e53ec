"""Tests of `polars_probest.plot.formatting`."""

import polars as pl
import pytest

from tests.plot.frames import MIXED_FRAME
from tests.plot.rendering import RenderedChart


@pytest.mark.parametrize(
    ("event", "name"),
    [
        (pl.col("x") > 1, "x > 1"),
        (pl.col("word") == "a", 'word = "a"'),
        (pl.col("paid"), "paid"),
        (~pl.col("paid"), "not paid"),
        (pl.col("x").is_null(), "missing x"),
        ((pl.col("x") > 1) & (pl.col("x") <= pl.col("z")), "a condition on x"),
        ((pl.col("x") > 1).alias("big"), "big"),
    ],
    ids=str,
)
def test_title_formats_event_expression(event, name):
    assert MIXED_FRAME.with_columns(paid=True).prob.plot.rate(event).title.text == f"Rate of {name}"


def test_levels_with_equal_labels_get_separate_rows():
    frame = pl.DataFrame({"count": ["missing", None, "a\nb", "a b", "constructor", ""]})
    assert (
        len({bar.y for bar in RenderedChart(frame.prob.plot.joint("count")).get_marks("rect")}) == 6
    )
