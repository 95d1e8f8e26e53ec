"""A stream is planned from its first batch. Later batches with other values are counted too."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.execution.helpers import count_cells, count_expected_cells, create_batched_frame
from tests.helpers import create_streaming_frame, predict_probabilities

c = pl.col
SEGMENT_ROW_COUNT = 60_000
ROW_COUNT = 4 * SEGMENT_ROW_COUNT
KEY_EXPRESSIONS = {
    "Int8": (c("n") % 256 - 128).cast(pl.Int8),
    "UInt64": 2**64 - 1 - c("n").cast(pl.UInt64),
    "sparse": c("n") * 2**32,
    "Date": c("n").cast(pl.Date),
    "Decimal": c("n").cast(pl.Decimal(9, 2)),
    "Boolean": c("n") % 2 == 1,
    "String": c("n").cast(pl.String).replace("0", ""),
    "Categorical": (-c("n")).cast(pl.String).cast(pl.Categorical("streams")),
}


def generate_segmented_integers(generator, upper_bound):
    """Return null, constant, sorted and random segments in random order, with one outlier each."""
    segments = [
        pl.repeat(None, SEGMENT_ROW_COUNT, dtype=pl.Int64, eager=True),
        pl.Series(np.full(SEGMENT_ROW_COUNT, upper_bound // 2)),
        pl.Series(np.sort(generator.integers(0, upper_bound, SEGMENT_ROW_COUNT))),
        pl.Series(generator.integers(0, upper_bound, SEGMENT_ROW_COUNT)),
    ]
    integers = pl.concat([segments[i] for i in generator.permutation(4)], rechunk=True)
    outlier_indices = np.arange(7, ROW_COUNT, SEGMENT_ROW_COUNT)
    return integers.scatter(outlier_indices, generator.integers(0, upper_bound, 4))


def stream_segments(frame):
    return create_batched_frame(frame, SEGMENT_ROW_COUNT)


@pytest.fixture(scope="module", params=[*enumerate(KEY_EXPRESSIONS)], ids=list(KEY_EXPRESSIONS))
def frame(request):
    seed, key_name = request.param
    generator = np.random.default_rng(seed)
    n, x = (generate_segmented_integers(generator, upper_bound) for upper_bound in (500, 20))
    return pl.DataFrame({"n": n, "x": x}).select(
        "x", key=KEY_EXPRESSIONS[key_name], y=generator.random(ROW_COUNT) < 0.3
    )


@pytest.fixture(params=["auto", "kernel"])
def backend(request):
    return request.param


def test_counts_and_rates_of_nonstationary_stream(frame, backend):
    expected = frame.group_by("key", "x").len().sort("key", "x", nulls_last=True)
    table = stream_segments(frame).prob.distribution("key", "x", backend=backend).joint()
    assert table["key", "x", "count"].rows() == expected.rows()
    rates = stream_segments(frame).prob.with_rate("y", ["key", "x"], backend=backend).collect()
    assert_frame_equal(rates, frame.with_columns(rate=c("y").mean().over("key", "x")))


def test_quantiles_of_nonstationary_stream(frame, backend):
    medians = frame.drop_nulls("x").group_by("key").agg(c("x").sort().get((pl.len() - 1) // 2))
    # Unweighted quantiles would be selected in memory.
    options = {"weights": pl.lit(2), "backend": backend}
    result = stream_segments(frame).prob.quantiles("x", 0.5, "key", **options).collect()
    assert result["key", "quantile"].rows() == medians.sort("key", nulls_last=True).rows()


def test_several_grouping_sets_of_nonstationary_stream(frame, backend, configure):
    configure(batch_row_count=2**9)
    options = {"bins": {"key": None, "x": None}, "model": "naive", "alpha": 0, "backend": backend}
    # `update` streams the rows, whereas fitting would materialize so few.
    classifier = frame[:100].prob.classifier("y", **options).update(stream_segments(frame[100:]))
    odds = c("y").sum() / (~c("y")).sum()
    posterior_odds = odds.over("key") * odds.over("x") / odds
    expected = frame.select(1 - 1 / (1 + posterior_odds)).to_series().to_numpy()
    np.testing.assert_allclose(predict_probabilities(classifier, frame)[:, 1], expected, atol=1e-5)


@pytest.mark.parametrize("weights", [None, "weight"])
def test_kernel_counts_keys_absent_from_first_batch(weights):
    sorted_rows = pl.select(day=pl.int_range(3_000_000) // 1000, weight=2.0).with_columns(
        label=(c("day") // 100).cast(pl.String)
    )
    lazy_frame = create_streaming_frame(sorted_rows)
    result = lazy_frame.prob.joint("day", "label", weights=weights, backend="kernel").collect()
    assert result["day"].to_list() == [*range(3000)]
    assert set(result["count"]) == {2000 if weights else 1000}


@pytest.mark.parametrize(
    ("aggregator", "grouping_sets"),
    [
        ("dense", [["key", "flag"]]),
        ("dense", [["key"], ["key", "flag"]]),
        ("sort", [["key", "flag"]]),
    ],
    ids=str,
)
@pytest.mark.parametrize(("max_replan_count", "expected_key_count"), [(16, 3), (0, 1)])
def test_sorted_stream_is_replanned_up_to_limit(
    aggregator, grouping_sets, max_replan_count, expected_key_count, configure, aggregator_log
):
    batch_row_count = 1000
    configure(
        forced_aggregator=aggregator,
        max_replan_count=max_replan_count,
        sample_row_count=16,
        batch_row_count=batch_row_count,
        min_thread_row_count=batch_row_count,
    )
    # Every thread gets several batches of each key, and no dictionary of one key covers another.
    rows_per_key = 8 * pl.thread_pool_size() * batch_row_count
    index = pl.int_range(3 * rows_per_key)
    frame = pl.select(key=index // rows_per_key * 2**50, flag=index % 3 == 0)
    result = count_cells(create_batched_frame(frame, batch_row_count), grouping_sets)
    assert result == count_expected_cells(frame, grouping_sets)
    encoded_keys = pl.concat(aggregator_log.get_frames(aggregator)).to_series()
    assert encoded_keys.n_unique() == expected_key_count
