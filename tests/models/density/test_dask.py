"""`fit_density` on a local cluster."""

import polars as pl
from distributed import Client
from polars.testing import assert_frame_equal
from pytest import approx

import polars_probest.dask as ppd
from polars_probest.models.density import fitting
from tests.models.density.cases import create_clustered_frame


def test_cluster_gives_the_model_of_one_process(tmp_path, monkeypatch):
    frame = create_clustered_frame(6000).sort("level")
    for index, part in enumerate([*frame.iter_slices(2500), frame.clear()]):
        part.write_parquet(tmp_path / f"{index}.parquet")
    address = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, threads_per_worker=1, **address) as client:
        model = ppd.fit_density(client, tmp_path)
        assert_frame_equal(model.joint(), frame.prob.fit_density().joint())
        monkeypatch.setattr(fitting, "_SAMPLE_ROW_COUNT_RANGE", (500, 500))
        sampled_model = ppd.fit_density(client, tmp_path, weights=pl.col("flag") + 1)
    expected = frame.prob.joint("level", weights=pl.col("flag") + 1)["prob"].to_numpy()
    assert sampled_model.joint("level")["prob"].to_numpy() == approx(expected, abs=0.003)
