"""`Bins.width` on temporal columns."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from pytest import approx

from polars_probest import Bins
from tests.helpers import get_bin_edges
from tests.schema.binning.helpers import compute_histogram

NEW_YORK = ZoneInfo("America/New_York")


def test_month_edges_use_local_calendar(prob):
    timestamps = [
        datetime(2024, 2, 29, 23, 30, tzinfo=NEW_YORK),
        datetime(2024, 3, 31, 23, 59, tzinfo=NEW_YORK),
    ]
    table = prob({"x": timestamps}).hist("x", bins=Bins.width("1mo"))
    assert get_bin_edges(table) == [
        datetime(2024, month, 1, tzinfo=NEW_YORK) for month in (2, 3, 4)
    ]
    assert table["density"][1] == approx(0.5 / (31 * 86_400 - 3600), abs=0)


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata", "America/New_York"])
@pytest.mark.parametrize("width", ["1h", "15m", "1d", "1w", "1mo", "1q", "1y"])
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_temporal_bins_match_truncate(zone, width, unit):
    timestamps = pl.datetime_range(
        date(2023, 10, 20), date(2024, 4, 2), "31h7m", time_unit=unit, time_zone=zone, eager=True
    )
    table = compute_histogram(timestamps, Bins.width(width), complete=False)
    assert (
        table.select("x_left", "count").rows()
        == timestamps.dt.truncate(width).alias("x").value_counts().sort("x").rows()
    )


def test_day_width_when_transition_skips_midnight():
    noon = datetime(2018, 11, 4, 12, tzinfo=ZoneInfo("America/Sao_Paulo"))
    assert compute_histogram([noon], Bins.width("1d"))["density"].item() == 1 / (23 * 3600)


def test_calendar_edges_align_with_origin():
    table = compute_histogram([date(2024, 3, 1)], Bins.width("1y", origin=date(2000, 4, 6)))
    assert get_bin_edges(table) == [date(2023, 4, 6), date(2024, 4, 6)]
