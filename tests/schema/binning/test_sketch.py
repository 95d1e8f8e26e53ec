"""The quantile sketch, on more distinct values than it has buckets."""

import numpy as np
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

from polars_probest import Bins
from polars_probest.schema.binning.sketch import MAX_BUCKET_COUNT, QuantileSketch
from tests.schema.binning.helpers import compute_histogram


@pytest.mark.parametrize(("shift", "tolerance"), [(0, 1e-4), (1e6, 0.01)])
def test_quantile_edges_are_accurate_and_order_independent(shift, tolerance):
    values = np.random.default_rng(0).lognormal(0, 3, 1_200_000) + shift
    table = compute_histogram(values, Bins.quantiles(10))
    assert table["prob"].to_list() == approx([0.1] * 10, abs=tolerance)
    assert_frame_equal(
        table, compute_histogram(np.sort(values), Bins.quantiles(10)), check_exact=True
    )


@pytest.mark.parametrize(
    ("center", "spread"), [(1e6, 1.0), (-3e15, 1e7), (2**62, 10**6), (17 * 10**17, 10**9)]
)
def test_heavy_buckets_are_refined(prob, center, spread):
    rng = np.random.default_rng(0)
    cluster = center + (rng.random(400_000) * spread).astype(type(spread))
    values = np.concatenate([cluster, (rng.random(100_000) * center).astype(type(spread))])
    table = prob({"x": values}).hist("x", bins=Bins.quantiles(10))
    assert table["prob"].to_list() == approx([0.1] * 10, abs=1e-3)


@pytest.mark.parametrize("chunk_count", [2, 7])
def test_merged_sketches_equal_sketch_of_all_values(chunk_count):
    values = np.random.default_rng(0).normal(size=200_000)
    expected = QuantileSketch.from_values(values)
    chunks = np.array_split(values, chunk_count)
    merged = QuantileSketch.merge_sketches([QuantileSketch.from_values(c) for c in chunks])
    assert len(merged.bucket_minima) <= MAX_BUCKET_COUNT
    assert merged.bucket_weights.sum() == len(values)
    np.testing.assert_equal(vars(merged), vars(expected))
