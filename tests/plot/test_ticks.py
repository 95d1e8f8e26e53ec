"""Tests of `polars_probest.plot.ticks`."""

from datetime import datetime, timedelta

import polars as pl
import pytest
from pytest import approx

import polars_probest as pp
from tests.plot.rendering import RenderedChart


@pytest.mark.parametrize(
    ("start", "hours"),
    [(datetime(2024, 11, 3, 4), [0, 1, 1, 2]), (datetime(2024, 3, 10, 5), [0, 1, 3, 4])],
)
def test_hourly_bins_have_equal_width_across_dst_transition(start, hours):
    times = pl.Series("t", [start + timedelta(hours=h) for h in range(4)])
    frame = times.dt.convert_time_zone("America/New_York").to_frame()
    rendered = RenderedChart(frame.prob.plot.hist("t", bins=pp.Bins.width("1h")))
    bars = rendered.get_marks("rect")
    assert [bar.width for bar in bars] == approx([150] * 4)
    assert [rendered.get_nearest_label("x", bar.x) for bar in bars] == [
        f"0{hour}:00" for hour in hours
    ]
