"""Edge-case values of each dtype, and a model that distinguishes them."""

import math
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl

STEPS = pl.Series(range(80))
MICROSECONDS = STEPS * 40_000_000_001 - 10**12 - 1
COLUMNS = {
    "float": pl.Series(np.random.default_rng(0).normal(size=80) * 10.0 ** np.arange(-120, 120, 3)),
    "short float": (STEPS - 40) / 7 // 0.01 / 100,
    "adjacent floats": pl.Series(0.1 + np.arange(80) * math.ulp(0.1)),
    "extreme float": pl.Series([-math.inf, -0.0, 5e-324, 0.1, 7.0, 1e308, math.inf]),
    "float32": (STEPS / 10).cast(pl.Float32),
    "large integer": STEPS + 2**60,
    "uint8": (STEPS + 176).cast(pl.UInt8),
    "decimal": pl.Series([Decimal(i - 9) / 100 for i in range(80)]),
    "date": (STEPS * 600 - 25_000).cast(pl.Date),
    "extreme date": pl.Series([date(y, 12, 31) for y in (1, 1000, 1582, 1899, 1969, 2300, 9999)]),
    "datetime": MICROSECONDS.cast(pl.Datetime("us")),
    "subsecond datetime": (STEPS * 25_001 - 10**6).cast(pl.Datetime("us")),
    "extreme datetime": pl.Series([datetime(y, 1, 2, 3) for y in (1000, 1899, 1969, 2300, 9999)]),
    "zoned datetime": MICROSECONDS.cast(pl.Datetime("us", "Asia/Kolkata")),
    "millisecond datetime": (MICROSECONDS // 1000).cast(pl.Datetime("ms")),
    "nanosecond datetime": (MICROSECONDS * 1000 + STEPS).cast(pl.Datetime("ns")),
    "time": (STEPS * 1_000_000_001_000).cast(pl.Time),
    "duration": MICROSECONDS.cast(pl.Duration("us")),
    "millisecond duration": (STEPS * 250 - 5_000).cast(pl.Duration("ms")),
}
FRAGMENTS = ["it's", '"', "`", "\\", "--", "/* */", "", " ", "é", "É", "e", "🙂", "%s?", "a\nb"]
FRAGMENTS += ["a", "A", "a ", "${env:HOME}", "\r", "{x}", "ß", "ss", "\uffff"]


def fit_distinct_scores(frame, **options):
    """Fit a naive model in which neighbouring rows of `frame` have different scores."""
    row_index = pl.int_range(pl.len())
    weighted = frame.with_columns(y=row_index % 2, weight=1 + row_index % 7)
    return weighted.prob.classifier("y", frame.columns, model="naive", weights="weight", **options)
