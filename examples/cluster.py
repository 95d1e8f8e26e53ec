"""Count Parquet files on a Dask cluster; here, two workers on this machine."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from distributed import Client, LocalCluster

import polars_probest.dask as ppd


def write_files(directory):
    for index in range(8):
        rng = np.random.default_rng(index)
        y = rng.integers(0, 2, 100_000)
        pl.DataFrame({"x": rng.normal(2 * y), "y": y}).write_parquet(directory / f"{index}.parquet")


# Workers import this file again, so the work must not start on import.
if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
    ):
        write_files(Path(directory))
        print(ppd.distribution(client, directory, "x", "y", bins={"x": 8}).cond("y", given="x"))
        classifier = ppd.classifier(client, directory, "y", model="joint", bins=range(-1, 4))
        print(classifier.bayes_error())
