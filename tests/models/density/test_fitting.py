"""`fit_density` on unusual columns, weights and sources."""

import io
import sys

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import polars_probest as pp
from polars_probest import progress
from polars_probest.models.density import counting, fitting, learning
from tests.helpers import create_streaming_frame
from tests.models.density.cases import create_clustered_frame
from tests.serialization.helpers import save_and_load

c = pl.col
FRAME = create_clustered_frame(400)
DISCRETE_NAMES = ["word", "level", "flag"]


@pytest.mark.parametrize("backend", ["polars", "kernel"])
def test_model_does_not_depend_on_row_order_source_or_backend(backend):
    frame = create_streaming_frame(FRAME.reverse())
    assert_frame_equal(
        frame.prob.fit_density(backend=backend).joint(), FRAME.prob.fit_density().joint()
    )


def test_threads_do_not_change_the_model(monkeypatch):
    expected = FRAME.prob.fit_density().joint()
    monkeypatch.setattr(learning, "_MIN_PARALLEL_ROW_COUNT", 1)
    assert_frame_equal(FRAME.prob.fit_density().joint(), expected, rel_tol=1e-12)


def test_constant_empty_nested_and_identifier_columns_change_nothing(tmp_path):
    extras = {
        "constant": pl.lit(2.5),
        "empty_text": pl.lit(None, pl.String),
        "empty_float": pl.lit(np.nan),
        "empty": pl.lit(None),
        "row_id": pl.int_range(400) * 2 + 10**9,
        "email": pl.format("{}@example.org", pl.int_range(400)),
        "tags": pl.lit([1]),
    }
    frame = FRAME.with_columns(**extras)
    model = save_and_load(frame.prob.fit_density(), tmp_path / "model.parquet")
    assert model.variables == [*FRAME.columns, *extras][:8]
    assert "'row_id', 'email' (identifiers)" in repr(model)
    sample = model.sample(20, 0)
    assert sample.schema == frame[model.variables].schema
    assert sample[:, 4:].unique().rows() == [(2.5, None, None, None)]
    scores = model.score_rows(frame)["log_density"]
    assert scores.to_numpy() == approx(model.score_rows(frame, FRAME.columns)["log_density"])
    assert_frame_equal(model.fill_missing(frame)[:, 4:], frame[:, 4:])
    assert model.score_rows(frame.with_columns(empty_text=1))["log_density"].is_finite().all()
    with pytest.raises(pp.ProbError, match=r"'email'.*is an identifier"):
        model.joint("email")


def test_identifier_rule_spares_amounts_declared_columns_and_repeated_words():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"amount": rng.integers(0, 10**7, 400), "row_id": np.arange(400)})
    assert frame.prob.fit_density().variables == ["amount"]
    assert frame.prob.fit_density(bins={"row_id": 4}).variables == frame.columns
    words = pl.DataFrame({"word": rng.integers(0, 50, 400).astype(str)})
    assert words.prob.fit_density().variables == ["word"]
    assert pl.concat([frame.hstack(FRAME)] * 3).prob.fit_density().variables[:2] == [
        "amount",
        "word",
    ]
    with pytest.raises(pp.ProbError, match="every variable is an identifier"):
        frame.prob.fit_density("row_id")


@pytest.mark.parametrize("row_count", [1, 2, 11])
@pytest.mark.parametrize("bins", [None, {"x": 3}, {"x": [-np.inf, np.inf]}], ids=str)
def test_few_rows_give_a_usable_model(row_count, bins):
    model = FRAME.head(row_count).prob.fit_density(bins=bins)
    assert model.joint()["prob"].sum() == approx(1)
    assert model.score_rows(FRAME)["log_density"].is_finite().all()
    assert model.explain(FRAME)["log_prob"].is_between(-100, 1e-12).all()
    assert set(model.sample(50, 0)["level"]) <= set(FRAME["level"][:row_count])


@pytest.mark.parametrize("bins", [None, {"x": 3}, {"x": [0, 1]}], ids=str)
@pytest.mark.parametrize("values", [[np.inf, -np.inf], [None], [-1e308, 1e308]], ids=str)
@pytest.mark.parametrize("kept_row_count", [0, 300])
def test_extreme_values_give_finite_scores(values, bins, kept_row_count):
    x = [*FRAME["x"][:kept_row_count], *values * 400][:400]
    frame = FRAME.with_columns(x=pl.Series(x, dtype=pl.Float64))
    model = frame.prob.fit_density(bins=bins)
    assert model.score_rows(pl.concat([frame, FRAME]))["log_density"].is_finite().all()
    assert model.joint("x")["prob"].sum() == approx(1)
    assert model.fill_missing(frame).height == model.sample(400, 0).height


def test_declared_edges_are_extended_to_the_data():
    table = FRAME.prob.fit_density("x", bins=[0, 1]).joint("x")
    assert table["x_left"].to_list() == [FRAME["x"].min(), 0, 1]
    assert table["prob"].to_numpy() == approx(FRAME.prob.hist("x", bins=[0, 1])["prob"], abs=0.005)


def test_many_levels_and_bins_share_states_and_keep_their_frequencies():
    rng = np.random.default_rng(0)
    levels = rng.zipf(1.3, 3000) % 1000
    frame = pl.DataFrame({"level": levels.astype(str), "x": levels % 2 + rng.random(3000)})
    model = frame.prob.fit_density(bins={"x": 500})
    assert max(model._mixture.state_counts) <= 128
    assert model.joint("level")["prob"].to_numpy() == approx(
        frame.prob.joint("level")["prob"].to_numpy(), rel=0.35
    )
    assert (model.sample(1000, 0, where={"level": "1"})["x"] > 1).mean() > 0.9


def test_expression_is_a_variable_but_is_not_filled():
    model = FRAME.prob.fit_density(["word", (c("x") > 0).alias("is_positive")])
    assert model.joint().columns == ["word", "is_positive", "prob"]
    filled = model.fill_missing(FRAME)
    assert filled.columns == FRAME.columns and not filled["word"].has_nulls()


@pytest.mark.parametrize(
    ("weight_kind", "scale", "tolerance"),
    [
        (None, 1, 0.003),
        ("frequency", 1000, 0.001),
        ("survey", 1e-3, 0.05),
        ("probability", 1e-3, 0.001),
    ],
)
def test_weighted_cells_give_their_distribution(weight_kind, scale, tolerance):
    cells = create_clustered_frame(20_000).prob.joint(DISCRETE_NAMES, complete=True)
    frame = cells.select(*DISCRETE_NAMES, w=c("count") * scale)
    frame = pl.concat([frame] * 20) if weight_kind == "survey" else frame
    model = frame.prob.fit_density(weights="w", weight_kind=weight_kind)
    for names in ["flag"], ["word"], DISCRETE_NAMES:
        expected = frame.prob.joint(names, weights="w", complete=True)["prob"].to_numpy()
        # Trees only approximate the interaction of all three variables.
        max_error = tolerance if len(names) == 1 else max(tolerance, 0.005)
        assert model.joint(names)["prob"].to_numpy() == approx(expected, abs=max_error)


@pytest.mark.parametrize("max_shared_row_count", [0, 10**6])
def test_rows_beyond_the_sample_are_counted(monkeypatch, max_shared_row_count):
    monkeypatch.setattr(fitting, "_SAMPLE_ROW_COUNT_RANGE", (2000, 2000))
    monkeypatch.setattr(counting, "_MAX_SHARED_ROW_COUNT", max_shared_row_count)
    frame = create_clustered_frame(200_000).with_columns(
        rare=pl.int_range(200_000).is_between(70_000, 70_009)
    )
    model = create_streaming_frame(frame).prob.fit_density()
    for name in [*DISCRETE_NAMES, "rare"]:
        expected = frame.prob.joint(name)["prob"].to_numpy()
        assert model.joint(name)["prob"].to_numpy() == approx(expected, abs=5e-4, rel=0)
    assert model.joint("rare")["prob"][1] == approx(5e-5, rel=0.3)


def test_only_improbable_repeats_are_copies():
    rows = pl.concat([FRAME] * 2)
    assert fitting.find_original_rows(rows).tolist() == [*range(400)] * 2
    assert fitting.find_original_rows(rows[["word", "flag"]]).tolist() == [*range(800)]


def test_long_work_shows_progress(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.setattr(sys, "stdout", output := io.StringIO())
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    FRAME.prob.fit_density().score_rows(FRAME)
    assert "fitting: 0 rounds" in output.getvalue() and "scoring" in output.getvalue()


def test_too_many_columns_are_refused_before_any_row_is_read():
    frame = pl.LazyFrame({str(i): ["a"] for i in range(257)})
    with pytest.raises(pp.ProbError, match=r"257 variables.*limit is 256"):
        frame.map_batches(lambda _: pytest.fail("rows were read")).prob.fit_density()


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME.clear(), {}, "no rows"),
        (FRAME, {"weights": c("level") * 0}, "no rows"),
        (FRAME, {"weights": c("x").abs()}, "needs a sample size"),
        (FRAME, {"weights": "x", "weight_kind": "survey"}, "not negative"),
        (FRAME, {"seed": -1}, "`seed`"),
        (FRAME, {"bins": {"x": "supervised"}}, "needs classes"),
        (FRAME.with_columns(x=pl.Series(["#N/A", *map(str, range(399))])), {}, "#N/A"),
    ],
)
def test_invalid_input_is_refused(frame, options, message):
    with pytest.raises(pp.ProbError, match=message):
        frame.prob.fit_density(**options)
