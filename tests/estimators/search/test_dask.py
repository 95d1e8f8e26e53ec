"""A search of partitioned files equals that of their rows in one frame."""

import polars as pl
import pytest
from distributed import Client
from polars.testing import assert_frame_equal

import polars_probest.dask as ppd
from tests.estimators.search.frames import SEGMENT_SQL, c, create_frame

EXTRA_COLUMNS = {"user": pl.row_index() // 10, "id": pl.row_index().cast(pl.String), "w": 2.5}
BEFORE = create_frame(pl.lit(0.1), seed=1).with_columns(**EXTRA_COLUMNS)
AFTER = create_frame().with_columns(**EXTRA_COLUMNS)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, threads_per_worker=1, **options) as client:
        yield client


def write_partitions(frame, directory):
    for index, partition in enumerate([*frame.sort("plan").iter_slices(2500), frame.clear()]):
        partition.write_parquet(directory / f"{index}.parquet", mkdir=True)
    return directory


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "user", "weights": "w", "weight_kind": "survey"}]
)
def test_results_equal_local_results(client, tmp_path, options):
    before, after = (
        write_partitions(BEFORE, tmp_path / "a"),
        write_partitions(AFTER, tmp_path / "b"),
    )
    event = c("y").cast(pl.Int8)
    segments = ppd.find_segments(client, after, event, max_depth=3, **options)
    assert segments["segment"].to_list() == [SEGMENT_SQL]
    assert_frame_equal(segments, AFTER.prob.find_segments(event, max_depth=3, **options))
    assert_frame_equal(
        ppd.explain_change(client, before, after, event, **options),
        BEFORE.prob.explain_change(AFTER, event, **options),
    )
    assert_frame_equal(
        ppd.rank_associations(client, after, **options), AFTER.prob.rank_associations(**options)
    )
