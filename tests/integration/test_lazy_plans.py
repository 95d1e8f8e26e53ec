"""A call that reads a LazyFrame twice sees the same rows both times, or reads it once."""

import gc
import io
import pickle
import tempfile

import numpy as np
import polars as pl
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal
from pytest import approx

from polars_probest.execution import spill
from polars_probest.execution.determinism import Determinism, get_determinism
from polars_probest.execution.executor import execute_request

c = pl.col
ROW_COUNT = 240_000
BACKENDS = ["polars", "kernel"]


@pytest.fixture(scope="module")
def events():
    generator = np.random.default_rng(0)
    x = generator.normal(size=ROW_COUNT)
    return pl.DataFrame(
        {
            "id": np.arange(ROW_COUNT),
            "user": generator.integers(0, 20_000, ROW_COUNT),
            "group": generator.integers(0, 500, ROW_COUNT),
            "x": x,
            "y": x + generator.logistic(size=ROW_COUNT) / 4 > 0,
            "coin": pl.repeat([0, 1], ROW_COUNT, eager=True),
        }
    )


@pytest.fixture(scope="module")
def rows(events):
    return pl.concat(part.lazy() for part in events.iter_slices(ROW_COUNT // 4))


NONDETERMINISTIC_STEPS = {
    "unique": lambda rows: rows.unique("user"),
    "unique and head": lambda rows: rows.unique("id").head(5000),
    "sample": lambda rows: rows.filter(pl.int_range(pl.len()).shuffle() < 5000),
    "list sample": lambda rows: rows.filter(c("coin").list.sample(1).list.first() == 1),
    "random column": lambda rows: rows.with_columns(c("group").shuffle()).head(5000),
    "python": lambda rows: rows.map_batches(lambda b: b.sample(fraction=0.1), streamable=True),
    "join and head": lambda rows: rows.join(rows.select("id"), on="id").head(5000),
    "union and head": lambda rows: pl.union([rows, rows.reverse()]).head(5000),
}


@pytest.fixture(params=NONDETERMINISTIC_STEPS.values(), ids=list(NONDETERMINISTIC_STEPS))
def varying_rows(request, rows):
    return request.param(rows)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("folds", [None, 5])
def test_with_rate_gives_rates_of_returned_rows(varying_rows, folds, backend):
    result = varying_rows.prob.with_rate("y", "group", folds=folds, backend=backend).collect()
    if folds:
        expected = result.drop("rate").prob.with_rate("y", "group", folds=folds)
    else:
        expected = result.with_columns(rate=c("y").mean().over("group"))
    assert_frame_equal(result, expected)


def create_shifting_source(events):
    """Return a LazyFrame whose `x` grows by 100 at each execution, and the list of executions."""
    executions = []

    def generate_batches(columns, predicate, row_limit, batch_size):
        shifted = events.with_columns(c("x") + 100 * len(executions)).head(row_limit or ROW_COUNT)
        executions.append(columns)
        shifted = shifted if predicate is None else shifted.filter(predicate)
        yield from shifted.select(columns or pl.all()).iter_slices(50_000)

    return register_io_source(generate_batches, schema=events.schema), executions


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("buffered_bytes", [2**26, 2**18], ids=["in memory", "spilled"])
@pytest.mark.parametrize(
    "call",
    [
        lambda prob, **options: prob.hist("x", bins=7, **options),
        lambda prob, **options: prob.hist("x", given="y", **options),
        lambda prob, **options: prob.rate("y", "x", bins=4, **options),
        lambda prob, **options: prob.distribution("x", bins="auto", **options).hist(),
        lambda prob, **options: prob.quantiles("x", [0.1, 0.9], "y", weights=pl.lit(2), **options),
        lambda prob, **options: prob.classifier("y", "x", model="naive", **options).tables[0],
        lambda prob, **options: prob.drift(pl.DataFrame({"x": [0.0]}), **options),
    ],
)
def test_multipass_call_executes_opaque_source_once(
    events, call, buffered_bytes, backend, configure
):
    configure(max_spill_buffer_bytes=buffered_bytes)
    source, executions = create_shifting_source(events)
    result = call(source.prob, backend=backend).lazy().collect()
    assert len(executions) == 1
    assert_frame_equal(result, call(events.prob, backend=backend))


@pytest.mark.parametrize(
    "create_chart", [lambda plot: plot.hist("x"), lambda plot: plot.quantiles("x", 0.5, "y")]
)
def test_chart_executes_opaque_source_once(events, create_chart):
    source, executions = create_shifting_source(events)
    assert create_chart(source.prob.plot).to_dict() == create_chart(events.prob.plot).to_dict()
    assert len(executions) == 1


def test_spill_files_are_deleted(events, tmp_path, monkeypatch, configure):
    configure(max_spill_buffer_bytes=2**18)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    labelled = events.with_columns(label=c("group").cast(pl.String).cast(pl.Categorical))
    spilled = spill.SpilledRows(pl.concat(part.lazy() for part in labelled.iter_slices(50_000)))
    assert_frame_equal(spilled.get_frame().collect(), labelled)
    assert [*tmp_path.rglob("*.arrow")]
    del spilled
    classifier = create_shifting_source(events)[0].prob.classifier("y", "x")
    gc.collect()
    assert classifier.classes == [False, True]
    assert not [*tmp_path.iterdir()]


def test_classifier_of_unseeded_sample_matches_collected_sample(rows):
    sampled = rows.filter(pl.int_range(pl.len()).shuffle() < 3000)
    classifier = sampled.prob.classifier("y", "x", model="naive")
    table = classifier.tables[0].drop_nulls(["x_left", "x_right"])
    assert table["count"].sum() == 3000


@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.parametrize("has_intermediate_steps", [False, True])
def test_chained_with_rate_is_linear(events, folds, has_intermediate_steps):
    source, executions = create_shifting_source(events.head(2000))
    expected = events.head(2000)
    for index in range(10):
        options = {"name": f"rate_{index}", "folds": folds, "seed": index}
        source = source.prob.with_rate("y", c("group") % (index + 2), **options)
        source = source.filter(c("id") >= 0) if has_intermediate_steps else source
        expected = expected.prob.with_rate("y", c("group") % (index + 2), **options)
    assert not executions
    assert_frame_equal(source.collect(), expected)
    assert len(executions) == 1


@pytest.mark.parametrize("folds", [None, 3])
def test_chained_with_rate_streams_with_one_count_per_call(rows, events, folds, monkeypatch):
    def add_rates(frame):
        frame = frame.prob.with_rate("y", "group", name="rate_0", folds=folds)
        for index in range(1, 10):
            given = (c(f"rate_{index - 1}") * 100).round().cast(pl.Int64)
            frame = frame.prob.with_rate("y", given, name=f"rate_{index}", folds=folds)
        return frame

    expected, chained = add_rates(events), add_rates(rows)
    source_types = []
    monkeypatch.setattr(
        "polars_probest.estimators.row_rates.execute_request",
        lambda request: source_types.append(type(request.scan.source)) or execute_request(request),
    )
    assert_frame_equal(chained.collect(), expected)
    assert source_types == [pl.LazyFrame] * 10


@pytest.mark.parametrize("folds", [None, 5])
@pytest.mark.parametrize(
    "copy_plan",
    [
        lambda plan: pickle.loads(pickle.dumps(plan)),
        lambda plan: pl.LazyFrame.deserialize(io.BytesIO(plan.serialize())),
    ],
    ids=["pickle", "serialize"],
)
def test_lazy_with_rate_survives_serialization(events, folds, copy_plan):
    copied = copy_plan(events.lazy().prob.with_rate("y", "group", folds=folds))
    gc.collect()
    assert_frame_equal(copied.collect(), events.prob.with_rate("y", "group", folds=folds))


@pytest.mark.parametrize(
    "text", ["plain", "python", "maintain_order: false", 'shuffle()\n0 [label="sort']
)
def test_user_text_does_not_affect_determinism(text, tmp_path):
    pl.DataFrame({text: [text], "x": [1.0]}).write_parquet(path := tmp_path / text)
    plan = pl.scan_parquet(path, glob=False).filter(c(text) == text).with_columns(c("x").log())
    assert get_determinism(plan) == Determinism.SAME_ORDER


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda rows: rows.filter(c("x").abs() > 1).head(9).with_row_index(), "SAME_ORDER"),
        (lambda rows: rows.explode("coin").select(c("id").cast(pl.Date).dt.year()), "SAME_ORDER"),
        (lambda rows: rows.join(rows.select("id"), on="id"), "SAME_ROWS"),
        (lambda rows: pl.union([rows, rows]), "SAME_ROWS"),
        (lambda rows: pl.union([rows, rows]).with_row_index(), "NONE"),
        (lambda rows: rows.select(c("x") - c("x").mean()), "NONE"),
        (lambda rows: rows.select(c("x").rank("random")), "NONE"),
        *((step, "NONE") for step in NONDETERMINISTIC_STEPS.values()),
    ],
)
def test_determinism_of_steps(rows, step, expected):
    assert get_determinism(step(rows)) == Determinism[expected]


def test_join_may_reorder_rows_between_passes(rows):
    joined = rows.join(rows.select("id", other="x"), on="id")
    result = joined.prob.with_rate("y", "group").collect()
    assert result["rate"].to_numpy() == approx(result.select(c("y").mean().over("group"))["y"])


LATER_STEPS = {
    "filter": lambda frame: frame.filter(pl.col("key") > 2),
    "filter on rate": lambda frame: frame.filter(pl.col("second") > 0.5).select("key"),
    "head": lambda frame: frame.head(7),
    "no rows": lambda frame: frame.head(0),
    "slice": lambda frame: frame.slice(5, 10),
    "tail": lambda frame: frame.tail(3),
    "first rate": lambda frame: frame.select("rate"),
    "second rate": lambda frame: frame.select("second"),
    "no rate": lambda frame: frame.select("other"),
    "length": lambda frame: frame.select(pl.len()),
    "top": lambda frame: frame.sort("second", "index").head(4),
    "used twice": lambda frame: pl.concat([frame.slice(2, 3), frame.filter(pl.col("key") == 1)]),
}


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.parametrize("add_steps", LATER_STEPS.values(), ids=LATER_STEPS)
def test_later_steps_do_not_change_lazy_rates(tmp_path, add_steps, folds, engine):
    def add_rates(frame):
        frame = frame.prob.with_rate("event", "key", folds=folds)
        return frame.prob.with_rate("event", ["other", pl.col("rate") > 0.5], name="second")

    values = np.random.default_rng(0).integers(0, [5, 4, 2], (300, 3))
    frame = pl.DataFrame(values, ["key", "other", "event"]).with_row_index()
    frame.write_parquet(path := tmp_path / "rows.parquet", row_group_size=50)
    result = add_steps(add_rates(pl.scan_parquet(path))).collect(engine=engine)
    assert_frame_equal(result, add_steps(add_rates(frame)))
