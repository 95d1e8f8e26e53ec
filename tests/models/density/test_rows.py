"""`score_rows`, `explain` and `fill_missing` agree with enumeration of the density."""

import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import polars_probest as pp
from tests.helpers import create_streaming_frame
from tests.models.density.cases import (
    EDGES,
    create_clustered_frame,
    enumerate_cells,
    fit_small_model,
)

c = pl.col
NAMES = ["word", "level", "flag", "x"]


@pytest.mark.parametrize("names", [["word"], ["flag", "level"], ["x", "word"]])
def test_other_variables_are_summed_out(names):
    cells = enumerate_cells()
    expected = cells.select(pl.sum("prob").over(names)).to_series()
    expected /= cells["x_right"] - cells["x_left"] if "x" in names else 1
    actual = fit_small_model().score_rows(cells[names], names, name="score")["score"]
    assert actual.to_numpy() == approx(expected.log().to_numpy(), abs=1e-9)


def test_explain_equals_enumeration():
    cells = enumerate_cells()
    expected = cells.select(
        (c("prob") / pl.sum("prob").over([n for n in NAMES if n != name])).log().alias(name)
        for name in NAMES
    )
    expected = expected.with_row_index("row").unpivot(
        index="row", variable_name="feature", value_name="log_prob"
    )
    expected = expected.sort("row", maintain_order=True)
    assert_frame_equal(fit_small_model().explain(cells), expected, rel_tol=0, abs_tol=1e-9)


def test_fill_missing_gives_the_conditional_mode_and_median():
    cells, rng = enumerate_cells(), np.random.default_rng(0)
    rows = cells[NAMES].with_columns(
        pl.when(pl.Series(rng.random(72) < 0.6)).then(n) for n in NAMES
    )
    filled_rows = fit_small_model().fill_missing(rows)
    for row, filled in zip(rows.to_dicts(), filled_rows.to_dicts(), strict=True):
        matches = cells.filter(True, *(c(n) == v for n, v in row.items() if v is not None))
        for name in NAMES:
            table = matches.drop_nulls(name).group_by(name).agg(pl.sum("prob")).sort(name)
            if row[name] is not None:
                expected = row[name]
            elif name == "x":
                cumulative = [0, *table["prob"].cum_sum() / table["prob"].sum()]
                expected = approx(np.interp(0.5, cumulative, EDGES), abs=1e-9)
            else:
                expected = table[name][table["prob"].arg_max()]
            assert filled[name] == expected


def test_unknown_values_score_finite_and_low_and_are_explained():
    model, base = fit_small_model(), {"word": "a", "level": 0, "flag": True, "x": -0.5}
    changes = [("word", "new"), ("level", 5), ("flag", None), ("x", np.nan)]
    changes += [("x", x) for x in (9.0, -1e3, 1e300, np.inf)]
    rows = pl.DataFrame([base | {name: value} for name, value in changes])
    scores = model.score_rows(rows)["log_density"]
    assert scores.is_finite().all()
    assert scores.max() < model.score_rows(pl.DataFrame(base))["log_density"][0] - 5
    assert (scores[4:].diff().drop_nulls() < 0).all()
    reasons = model.explain(rows).filter(c("log_prob") == pl.min("log_prob").over("row"))
    assert reasons["feature"].to_list() == [name for name, _ in changes]


def test_density_outside_the_edges_integrates_to_half_a_row_on_each_side():
    values = 8 + np.append(0, np.geomspace(1e-3, 1e9, 5000))
    scores = fit_small_model().score_rows(pl.DataFrame({"x": values}), "x")["log_density"]
    assert np.trapezoid(scores.exp(), values) == approx(0.5 / 3000, rel=0.1)


@pytest.mark.parametrize("method", ["score_rows", "explain", "fill_missing"])
@pytest.mark.parametrize("row_count", [0, 1, 500])
def test_lazy_results_equal_eager_ones(method, row_count):
    frame = create_clustered_frame(500, 1).head(row_count).with_columns(row=7, filled=8)
    apply = getattr(fit_small_model(), method)
    expected, plan = apply(frame), apply(create_streaming_frame(frame))
    assert plan.collect_schema() == expected.schema
    assert_frame_equal(plan.collect(), expected)
    assert_frame_equal(pickle.loads(pickle.dumps(plan)).collect(engine="in-memory"), expected)
    graph = plan.show_graph(plan_stage="physical", engine="streaming", raw_output=True)
    assert "in-memory-map" not in graph and "columnar-function" not in graph


@pytest.mark.parametrize("text_dtype", [pl.Categorical, pl.Enum(["c", "b", "a"])], ids=str)
def test_other_dtypes_give_the_same_results(text_dtype):
    model, rows = fit_small_model(), create_clustered_frame(200, 1).with_columns(c("x").round(2))
    rows = rows.with_columns(pl.when(pl.int_range(200) % 7 > 0).then(c("x", "level")))
    dtypes = {"word": text_dtype, "level": pl.Float32, "x": pl.Float32}
    for apply in model.score_rows, model.fill_missing:
        assert_frame_equal(apply(rows.cast(dtypes)), apply(rows).cast(dtypes))


@pytest.mark.parametrize("dtype", [pl.String, pl.Null])
def test_empty_csv_column_is_filled_in_the_training_dtype(dtype):
    model, rows = fit_small_model(), create_clustered_frame(50, 1)
    expected = model.fill_missing(rows.with_columns(x=np.nan))
    assert expected["x"].is_finite().all()
    assert_frame_equal(model.fill_missing(rows.with_columns(x=pl.lit(None, dtype))), expected)


def test_names_that_look_like_patterns_are_literal():
    names = {"word": "^.*$", "level": "*", "flag": "weight", "x": "log_prob"}
    frame = create_clustered_frame(300)
    model, renamed_model = frame.prob.fit_density(), frame.rename(names).prob.fit_density()
    for method in "fill_missing", "score_rows":
        actual = getattr(renamed_model, method)(frame.rename(names))
        assert actual.rows() == getattr(model, method)(frame).rows()
    assert renamed_model.joint("*", where={"^.*$": "a"}).columns == ["*", "prob"]
    assert renamed_model.sample(1).columns == [*names.values()]


def test_invalid_frames_are_refused():
    model, rows = fit_small_model(), create_clustered_frame(5)
    with pytest.raises(pp.ProbError, match="already has a column 'x'"):
        model.score_rows(rows, name="x")
    with pytest.raises(pp.ProbError, match="'level' is not in the frame"):
        model.explain(rows.drop("level"))
    with pytest.raises(pp.ProbError, match="'x' was counted as Float64"):
        model.fill_missing(rows.with_columns(x=pl.lit("#N/A")))
    with pytest.raises(pp.ProbError, match="must be a Polars"):
        model.explain(rows.to_pandas())
