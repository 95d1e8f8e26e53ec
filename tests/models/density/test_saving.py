"""A saved density model gives the same results, and an inconsistent file is refused."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_probest as pp
from polars_probest.serialization import files
from tests.models.density.cases import create_clustered_frame
from tests.serialization.helpers import save_and_load

FRAME = create_clustered_frame(300)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["b", "c", "a"])], ids=str)
def test_loaded_model_gives_the_same_results(tmp_path, dtype):
    frame = FRAME.cast({"word": dtype})
    model = frame.prob.fit_density([pl.all(), pl.col("x").abs().alias("size")])
    loaded = save_and_load(model, tmp_path / "model.parquet")
    assert repr(loaded) == repr(model)
    assert_frame_equal(loaded.sample(50, 0), model.sample(50, 0), check_exact=True)
    assert_frame_equal(loaded.score_rows(frame), model.score_rows(frame), check_exact=True)
    frame = frame.with_columns(x=None)
    assert_frame_equal(loaded.fill_missing(frame), model.fill_missing(frame), check_exact=True)


def change_tree(**changes):
    return lambda document: document["trees"][0].update(changes)


@pytest.mark.parametrize(
    "corrupt",
    [
        change_tree(parents=[1, 0, -1, -1]),
        change_tree(parents=[-1, -1, -1, 4]),
        change_tree(parents=[-1, -1, -1]),
        change_tree(parents=[-1, -1, -1, 0.5]),
        change_tree(weight=2.0),
        change_tree(probabilities=pl.Series([1.0])),
        lambda d: d["trees"][0].update(probabilities=d["trees"][0]["probabilities"] * 2),
        lambda d: d.update(trees=[]),
        lambda d: d["regression"].update(quantities=[0]),
        lambda d: d["regression"].update(indicators=[[4, 0]] * len(d["regression"]["indicators"])),
        lambda d: d["regression"].update(means=d["regression"]["means"][1:]),
        lambda d: d["regression"].update(scales=d["regression"]["scales"] * 0),
        lambda d: d["regression"].update(precision=-d["regression"]["precision"]),
        lambda d: d.update(sample_size=0),
        lambda d: d.update(states=[states + 1 for states in d["states"]]),
        lambda d: d.update(states=[states[1:] for states in d["states"]]),
        lambda d: d["tables"].reverse(),
        lambda d: d["tables"][-1]["sums"].update(count=d["tables"][-1]["sums"]["count"] ** 2),
    ],
)
def test_inconsistent_files_are_refused(tmp_path, corrupt):
    FRAME.prob.fit_density().save(path := tmp_path / "model.parquet")
    document = files.read_document(path, "DensityModel", dict)
    del document["sha256"]
    files.write_document(path, "DensityModel", document, dict)
    pp.DensityModel.load(path)
    corrupt(document)
    files.write_document(path, "DensityModel", document, dict)
    with pytest.raises(pp.ProbError, match=r"cannot load .* as a DensityModel"):
        pp.DensityModel.load(path)


def test_other_kind_is_refused(tmp_path):
    FRAME.prob.distribution("word").save(path := tmp_path / "distribution.parquet")
    with pytest.raises(pp.ProbError, match=r"use `Distribution\.load`"):
        pp.DensityModel.load(path)
