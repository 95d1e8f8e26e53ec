"""Frames with a known segment."""

import numpy as np
import polars as pl

c = pl.col
SEGMENT = (c("plan") == "b") & (c("size") >= 3)
SEGMENT_SQL = """"plan" = 'b' AND "size" >= 3"""


def create_frame(rates=None, row_count=4000, seed=0):
    """Return independent variables, and an event `y` with `rates`: by default high in `SEGMENT`."""
    random = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "plan": random.choice([*"abcd"], row_count),
            "size": random.integers(0, 6, row_count),
            "amount": random.random(row_count),
        }
    )
    rates = pl.when(SEGMENT).then(0.6).otherwise(0.1) if rates is None else rates
    return frame.with_columns(y=pl.Series(random.random(row_count)) < rates)


def assert_segments_select_totals(frame, result, event="y"):
    assert result.height
    for segment, count, total in result["segment", "count", "total"].rows():
        rows = frame.filter(pl.sql_expr(segment))
        assert (rows[event].sum(), rows[event].count()) == (count, total), segment
