import numpy as np
import polars as pl
import pytest

from polars_probest.execution.kernel.status import KernelStatus, kernel_monitor
from tests.execution.helpers import record_aggregators


@pytest.fixture
def aggregator_log():
    with record_aggregators() as log:
        yield log


@pytest.fixture
def set_kernel_status(monkeypatch):
    """`set_kernel_status(**fields)` replaces the process-wide status, which earlier tests set."""
    return lambda **fields: monkeypatch.setattr(kernel_monitor, "status", KernelStatus(**fields))


@pytest.fixture(scope="package")
def large_frame():
    """400,000 rows, with 10% of nulls in every column but `weight`."""
    generator, row_count = np.random.default_rng(0), 400_000
    frame = pl.DataFrame(
        {
            "skewed": generator.zipf(1.5, row_count),
            "sparse": (generator.zipf(2, row_count) % 999 - 9) * 10**12,
            "rounded": generator.normal(size=row_count).round(1),
            "float32": generator.normal(size=row_count).astype(np.float32),
            "flag": generator.random(row_count) < 0.3,
            "weight": generator.integers(0, 4, row_count) / 2,
            "is_null": generator.random(row_count) < 0.1,
        }
    )
    long_strings = pl.Series(f"a longer key, number {i}" for i in range(9000))
    frame = frame.with_columns(
        string=pl.format("{} is a key", pl.col("skewed") % 5000),
        long_string=pl.lit(long_strings).gather(pl.col("skewed") % 9000),
        timestamp=(pl.col("float32") * 1e12).cast(pl.Int64).cast(pl.Datetime),
    )
    return frame.with_columns(pl.when(~pl.col("is_null")).then(pl.exclude("weight", "is_null")))
