"""Calls on a local Dask cluster equal those in one process."""

import os
from pathlib import Path

import polars as pl
import pytest
from distributed import Client

import polars_probest as pp
import polars_probest.dask as ppd
from tests.helpers import MODELS, create_mixed_frame

FRAME = create_mixed_frame(6000).sort("y", "x")


@pytest.fixture(scope="module")
def client():
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        yield client


@pytest.fixture
def files(tmp_path):
    for index, partition in enumerate([*FRAME.iter_slices(600), FRAME.clear()]):
        partition.write_parquet(tmp_path / f"part[{index}].parquet")
    return sorted(tmp_path.iterdir())


@pytest.mark.parametrize("spec", [[-1, 0, 1], 7, "auto", pp.Bins.quantiles(4)])
def test_distribution_equals_local_result(client, files, spec):
    variables = ["x", pl.col("word").cast(pl.Categorical)]
    options = {"bins": {"x": spec}, "weights": "level"}
    assert ppd.distribution(client, files, variables, **options) == FRAME.prob.distribution(
        variables, **options
    )


@pytest.mark.parametrize("weights", [None, "level"])
@pytest.mark.parametrize("given", [None, "y", pl.col("word").cast(pl.Categorical)], ids=str)
def test_quantiles_equal_local_result(client, files, given, weights):
    result = ppd.quantiles(client, files, "x", [0, 0.5, 0.99], given, weights=weights)
    assert result.equals(FRAME.prob.quantiles("x", [0, 0.5, 0.99], given, weights=weights))


def test_estimates_from_distribution_equal_local_results(client, files):
    distribution = ppd.distribution(client, files, "y", "word", "level")
    assert distribution.rate("y", "word").equals(FRAME.prob.rate("y", "word"))
    assert distribution.compare("y", "level").equals(FRAME.prob.compare("y", "level"))
    assert distribution.independence("y", "word") == FRAME.prob.independence("y", "word")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("bins", [None, 5])
def test_classifier_equals_local_result(client, files, model, bins):
    result = ppd.classifier(client, files[0].parent, "y", model=model, bins=bins)
    assert result == FRAME.prob.classifier("y", model=model, bins=bins)


def test_scorecard_equals_local_result(client, files):
    options = {"interactions": 1, "max_bins": 3, "positive_class": 0, "folds": "level"}
    actual = ppd.classifier(client, files, "y", **options)
    assert actual == FRAME.prob.classifier("y", **options)
    assert (actual.positive_class, actual.features) == (0, ["x", "z", "word"])


def test_task_is_retried_after_worker_exits(client, files, tmp_path):
    marker_path = str(tmp_path / "killed")

    def exit_process_once(values):
        if len(values) and values.min() > 0 and not Path(marker_path).exists():
            Path(marker_path).touch()
            os._exit(1)
        return values

    variable = pl.col("y").map_batches(exit_process_once, pl.Int64, is_elementwise=True)
    assert ppd.distribution(client, files, variable) == FRAME.prob.distribution("y")
    assert Path(marker_path).exists()


@pytest.mark.parametrize(
    "corrupt_file",
    [Path.unlink, lambda path: path.write_text("invalid"), FRAME.drop("word").write_parquet],
)
def test_unreadable_file_error_names_file(client, files, corrupt_file):
    corrupt_file(files[4])
    with pytest.raises(pp.ProbError, match=r"cannot count .*part\[3\]"):
        ppd.distribution(client, files, "word")


def test_wildcard_column_name_and_selectors(client, tmp_path):
    frame = FRAME.select("level", pl.col("y").alias("*"))
    frame.write_parquet(path := tmp_path / "odd.parquet")
    for variables in pl.all(), pl.all() % 2:
        assert ppd.distribution(client, path, variables) == frame.prob.distribution(variables)


def test_nonportable_expressions_and_empty_glob_are_rejected(client, files):
    with pytest.raises(pp.ProbError, match="depends on other rows"):
        ppd.distribution(client, files, pl.col("x") > pl.col("x").mean())
    with pytest.raises(pp.ProbError, match="Categorical's codes"):
        ppd.distribution(client, files, pl.col("word").cast(pl.Categorical).to_physical())
    with pytest.raises(pp.ProbError, match="matches no file"):
        ppd.distribution(client, files[0].parent / "*.pq", "word")


def write_partitions(directory, *names):
    for index, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        FRAME.select("word", "y")[index::7].write_parquet(directory / name)


@pytest.mark.parametrize(
    "names",
    [
        ["t.parquet/part-0.parquet", "t.parquet/part-1.parquet"],
        ["a.pq", "deep/b.pq"],
        ["day=2024-01-01/n=1/a.parquet", "day=2024-01-02/n=__HIVE_DEFAULT_PARTITION__/a.parquet"],
        ["path=a%20b/0.parquet", "path=c/0.parquet"],
        ["y=0/0.parquet", "y=1/0.parquet"],
    ],
)
def test_directory_scan_matches_polars(client, names, tmp_path, monkeypatch):
    write_partitions(tmp_path / "data", *names)
    (tmp_path / "data" / "_SUCCESS").touch()
    (tmp_path / "data" / "empty.parquet").touch()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for path in tmp_path / "data", "~/data", "data/**/*.p*", ["data/" + name for name in names]:
        expected = pl.scan_parquet(path).prob.distribution(pl.all())
        assert ppd.distribution(client, path, pl.all()) == expected


def test_directory_with_non_parquet_files_is_rejected(client, tmp_path):
    write_partitions(tmp_path, "a.parquet", "b.pq")
    with pytest.raises(pp.ProbError, match="extensions"):
        ppd.distribution(client, tmp_path, "y")
    (tmp_path / "b.pq").rename(tmp_path / "b.parquet").write_text("no Parquet file at all")
    with pytest.raises(pp.ProbError, match=r"cannot count .*b\.parquet"):
        ppd.distribution(client, tmp_path, "y")


def test_constrained_classifier_with_more_rows_than_training_sample(client, tmp_path):
    frame, test_rows = create_mixed_frame(200_000), create_mixed_frame(5000, seed=1)
    for index, partition in enumerate(frame.sort("y").iter_slices(70_000)):
        partition.write_parquet(tmp_path / f"{index}.parquet")
    options = {"interactions": 1, "monotone": {"x": -1}}
    result, expected = (
        ppd.classifier(client, tmp_path, "y", **options),
        frame.prob.classifier("y", **options),
    )
    assert result.evaluate(test_rows).log_loss == pytest.approx(
        expected.evaluate(test_rows).log_loss, abs=0.005
    )
    assert (
        result.evaluate(test_rows).log_loss
        > frame.prob.classifier("y").evaluate(test_rows).log_loss + 0.05
    )
    assert {table["count"].sum() for table in result.tables} == {frame.height}
