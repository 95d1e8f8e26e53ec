"""Column summaries are exact, and independent of row order, batching and backend."""

import numpy as np
import polars as pl
import pytest

from polars_probest import Bins
from polars_probest.execution import summary
from polars_probest.execution.scan import Scan
from polars_probest.schema.variables import resolve_variables
from tests.helpers import create_streaming_frame

ROW_COUNT = 100_000


def summarize_column(frame, bins, weights=None, backend="polars"):
    scan = Scan.from_frame(frame, weights, backend=backend)
    scan = scan.select_variables(resolve_variables("variables", "x", scan.schema))
    return summary.summarize_columns(scan, {"x": bins}).get("x")


def record_results(monkeypatch, function_name):
    function, results = getattr(summary, function_name), []

    def call_function(*arguments):
        results.append(function(*arguments))
        return results[-1]

    monkeypatch.setattr(summary, function_name, call_function)
    return results


def test_extremes_ignore_non_finite_values_and_zero_weights():
    frame = pl.DataFrame({"x": [np.inf, 2, None, np.nan, -1, 9], "w": [1, 1, 1, 1, 1, 0]})
    assert summarize_column(frame, Bins.width(1), "w") == (-1, 2, None, None)
    assert summarize_column(frame[[0, 2, 3]], Bins.width(1)) is None


@pytest.mark.parametrize("weights", [None, "n"])
@pytest.mark.parametrize("is_rounded", [False, True])
@pytest.mark.parametrize("backend", ["polars", "kernel"])
def test_sketch_buckets_match_sorted_rows(configure, monkeypatch, weights, is_rounded, backend):
    random = np.random.default_rng(0)
    values = random.normal(size=ROW_COUNT).round(3 if is_rounded else 15)
    frame = pl.DataFrame({"x": values, "n": random.integers(1, 4, ROW_COUNT)})
    expected = summarize_column(frame.sort("x"), Bins.quantiles(10), weights).sketch

    configure(sketch_block_row_count=2**14)
    compiled = record_results(monkeypatch, "compile_sketch_builder")
    source = create_streaming_frame(frame)
    sketch = summarize_column(source, Bins.quantiles(10), weights, backend).sketch
    assert any(compiled) == (backend == "kernel")
    assert bool(sketch.truncated_bit_count) != is_rounded
    np.testing.assert_array_equal(sketch.bucket_minima, expected.bucket_minima)
    np.testing.assert_array_equal(sketch.bucket_maxima, expected.bucket_maxima)
    buckets = np.searchsorted(sketch.bucket_minima, values, "right") - 1
    expected_weights = np.bincount(buckets, frame["n"].to_numpy() if weights else None)
    np.testing.assert_array_equal(sketch.bucket_weights, expected_weights)


def test_further_pass_splits_heavy_buckets(monkeypatch):
    random = np.random.default_rng(1)
    values = np.append(random.lognormal(0, 5, ROW_COUNT), 1 + 1e-9 * random.random(ROW_COUNT))
    passes = record_results(monkeypatch, "summarize_batches")
    sketch = summarize_column(pl.DataFrame({"x": values}), Bins.quantiles(10)).sketch
    assert len(passes) > 1
    assert sketch.bucket_weights.sum() == len(values)
    assert sketch.bucket_weights.max() <= len(values) / 2000
