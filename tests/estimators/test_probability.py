"""`joint`, `marginal`, `cond`, `hist` and `of` on cases with known compute_results."""

import gc
import io
import re
import weakref
from datetime import date
from importlib.metadata import version

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats

import polars_probest as pp
from tests.helpers import (
    FLOWERS,
    PENGUIN_EDGES,
    PENGUINS,
    PETALS,
    convert_table_to_dict,
    expect_prob_error,
)

X, Y = pl.col("X"), pl.col("Y")


def test_known_joint_distribution(prob):
    known = prob(PETALS)
    marginal = known.marginal("X", weights="p", complete=True)
    assert marginal["prob"].to_list() == approx([0, 0.05, 0.15, 0.3, 0.25, 0.15, 0.1])
    assert known.of(Y == 1, weights="p") == approx(0.65)
    assert known.of(Y == 1, given=X == 4, weights="p") == approx(0.8)
    assert convert_table_to_dict(known.cond("X", given="Y", weights="p"))[0, 3] == approx(3 / 7)
    assert known.of(Y == 1, given=X == 0, weights="p") is None
    assert (
        convert_table_to_dict(known.cond("Y", given="X", weights="p", complete=True))[0, 1] is None
    )


def test_discrete_tables_match_known_values(prob):
    flowers = prob(FLOWERS)
    joint = convert_table_to_dict(flowers.joint("X", "Y"))
    assert (joint[4, 1], joint[3, 0], (3, 1) in joint) == (0.3, 0.2, False)
    assert convert_table_to_dict(flowers.joint("X", "Y", complete=True))[3, 1] == 0
    assert convert_table_to_dict(flowers.marginal("Y"))[1] == 0.6
    assert convert_table_to_dict(flowers.cond("X", given="Y"))[1, 4] == 0.5
    assert convert_table_to_dict(flowers.cond("X", given="Y"))[0, 2] == 0.25
    posterior = convert_table_to_dict(flowers.cond("Y", given="X"))
    assert (posterior[4, 1], posterior[4, 0], posterior[2, 0]) == (1, 0, 0.5)
    assert flowers.of(Y == 0, given=X == 6) is None


def test_tables_of_two_features_match_known_values(prob):
    frame = prob(
        {
            "X1": FLOWERS["X"],
            "X2": [1, 3, 2, 5, 3, 2, 1, 1, 2, 6],
            "Y": [0, 0, 1, 1, 0, 1, 1, 1, 0, 0],
        }
    )
    assert convert_table_to_dict(frame.cond("Y", given=["X1", "X2"]))[4, 2, 1] == 0.5
    assert convert_table_to_dict(frame.cond("X1", "X2", given="Y"))[1, 5, 1] == 0.2
    assert frame.of(Y == 1, given=[pl.col("X1") == 4, pl.col("X2") == 2]) == 0.5


def test_densities_match_known_values(prob):
    penguins = prob(PENGUINS)
    density = penguins.hist("X", bins=PENGUIN_EDGES)
    assert density.columns == ["X_left", "X_right", "count", "total", "prob", "density"]
    assert density["density"].to_list() == approx([3 / 30, 2 / 30, 4 / 30, 1 / 30])
    by_class = penguins.hist("X", bins=PENGUIN_EDGES, given="Y")
    assert by_class["density"].to_list()[:4] == approx([2 / 12, 1 / 12, 1 / 12, 0])
    posterior = convert_table_to_dict(penguins.cond("Y", given="X", bins={"X": PENGUIN_EDGES}))
    assert (posterior[4, 7, 1], posterior[10, 13, 1]) == (1 / 3, 3 / 4)


def test_bivariate_and_mixed_densities(prob):
    points = prob(
        {
            "a": [4.1, 3.6, 4.2, 4.2, 2.3, 4.9, 2.1, 3.2, 4.7, 3.8],
            "b": [1.8, 2.9, 2.2, 2.4, 3.2, 2.4, 0.8, 1.1, 2.3, 4.9],
        }
    )
    density = convert_table_to_dict(points.hist("a", "b", bins=range(6), complete=True), "density")
    assert len(density) == 25
    assert [density[a, a + 1, 2, 3] for a in (2, 3, 4)] == [0, 0.1, 0.4]
    mixed = prob(PENGUINS).hist("X", "Y", bins={"X": PENGUIN_EDGES, "Y": None})
    assert convert_table_to_dict(mixed, "density")[10, 13, 1] == approx(3 / 30)


def test_null_policy(prob):
    frame_with_nulls = prob({"x": [2.0, float("nan"), None, 7.0]})
    assert frame_with_nulls.hist("x", bins=[0, 5, 10])["prob"].to_list() == [0.5, 0.5]
    kept = frame_with_nulls.hist("x", bins=[0, 5, 10], nulls="keep")
    assert kept.select("x_left", "x_right", "prob", "density").row(-1) == (None, None, 0.5, None)
    assert convert_table_to_dict(frame_with_nulls.marginal("x")) == {2: 0.25, 7: 0.25, None: 0.5}

    pairs = prob({"X": ["u", "u", "v", "v", None], "Y": ["p", "q", "p", None, "q"]})
    assert pairs.joint("X", "Y", nulls="drop")["total"].to_list() == [3] * 3
    assert pairs.joint("X", "Y")["total"].to_list() == [5] * 5
    assert convert_table_to_dict(pairs.cond("Y", given="X"), "total") == {
        (x, y): total for x, total in [("u", 2), ("v", 1), (None, 1)] for y in "pq"
    }
    assert pairs.of(Y == "p", given=X == "v") == 1


def test_dropped_rows_do_not_affect_edges(prob):
    table = prob({"x": [0.0, 1.0, 100.0], "y": [1, 1, None]}).cond("y", given="x", bins={"x": 2})
    assert table["x_left"].to_list() == [0, 0.5]


@pytest.mark.parametrize("values", [[], [None, None]])
@pytest.mark.parametrize("bins", [3, [0, 1], "auto", pp.Bins.width(1), pp.Bins.log(2)])
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Null])
def test_empty_input_keeps_result_schema(prob, values, bins, dtype):
    table = prob(pl.Series("x", values, dtype)).hist("x", bins=bins)
    assert_frame_equal(table, prob({"x": [0.5]}).hist("x", bins=bins).clear())


def test_certain_outcome_has_probability_exactly_one(prob):
    assert prob({"x": [1] * 49}).marginal("x")["prob"].item() == 1
    groups = prob({"g": [0] * 49 + [1] * 98, "x": [1] * 49 + [2] * 98})
    assert groups.cond("x", given="g")["prob"].to_list() == [1, 0, 0, 1]
    assert prob({"x": [0.5] * 49}).hist("x", bins=[0, 1, 2])["prob"].to_list() == [1, 0]


def test_keys_keep_dtype_and_order(prob):
    size = pl.Enum(["small", "medium", "large"])
    frame = {"s": pl.Series(["large", None, "small"], dtype=size), "d": [date(2020, 1, 2)] * 3}
    table = prob(frame).joint("s", "d", complete=True)
    assert table.schema["s"] == size
    assert table.schema["d"] == pl.Date
    assert table["s"].to_list() == ["small", "medium", "large", None]
    assert table["count"].to_list() == [1, 0, 1, 1]


def test_other_columns_categories_are_not_levels(prob):
    frame = pl.DataFrame({"a": ["z", "y"], "b": ["p", "q"]}).cast(pl.Categorical)
    assert prob(frame).marginal("a", complete=True)["a"].to_list() == ["y", "z"]


def test_overflow_cells_are_listed_only_if_occupied(prob):
    table = prob({"g": [0, 1], "x": [0.5, 9.0]}).hist("x", given="g", bins=[0, 1], complete=True)
    assert convert_table_to_dict(table, "count") == {(0, 0, 1): 1, (1, 0, 1): 0, (1, 1, None): 1}


@pytest.mark.parametrize(
    "name", ["*", "^a$", "a.b", "len", "with space", "weight", "v:a", "any", ""]
)
def test_special_column_names_are_literal(prob, name):
    frame = prob({name: [1.0, 1.0, 3.0], "a": [0, 1, 1]})
    assert convert_table_to_dict(frame.cond("a", given=name))[1, 0] == 0.5
    assert frame.hist(name, bins=2)[f"{name}_left"].to_list() == [1, 2]
    assert frame.joint(pl.all() * 2).row(0)[:2] == (2, 0)
    assert frame.marginal("a", weights=name)["count"].to_list() == [1, 4]


def test_expressions_and_selectors(prob):
    flowers = prob(FLOWERS)
    assert_frame_equal(flowers.joint(cs.numeric()), flowers.joint("X", "Y"))
    assert convert_table_to_dict(flowers.cond(X > 3, given="Y"))[1, True] == 5 / 6
    assert convert_table_to_dict(flowers.joint(pl.all() % 2))[1, 0] == 0.3
    assert convert_table_to_dict(flowers.marginal(pl.lit("all").alias("k")), "count") == {"all": 10}


def test_weight_sums_do_not_overflow_or_round(prob):
    large_weights = prob(
        {"k": [0, 0, 1], "w": pl.Series([3 * 10**9, 2 * 10**9, 10**9], dtype=pl.UInt32)}
    )
    assert large_weights.marginal("k", weights="w")["prob"].to_list() == [5 / 6, 1 / 6]
    skewed_table = prob({"x": [1, 3], "w": [1e18, 7.0]}).hist("x", bins=[0, 2, 4], weights="w")
    assert skewed_table["count"].to_list() == [1e18, 7]


@pytest.mark.parametrize("invalid_weight", [-1.0, float("nan"), float("inf"), None])
@pytest.mark.parametrize("bins", [[0, 5], 2, "auto"])
def test_invalid_weight_error_names_column(prob, invalid_weight, bins):
    frame = prob({"x": [1.0, 1.0, 2.0], "mass": [5.0, invalid_weight, 1.0]})
    with expect_prob_error("'mass' must be finite and not negative"):
        frame.hist("x", bins=bins, weights="mass")
    with expect_prob_error("'mass' must be finite"):
        frame.of(pl.col("x") > 1, weights="mass")


def test_alpha_adds_pseudo_counts(prob):
    table = prob(FLOWERS).cond("Y", given="X", alpha=1)
    assert (
        convert_table_to_dict(table)[4, 0],
        convert_table_to_dict(table, "count")[4, 0],
        convert_table_to_dict(table, "total")[4, 0],
    ) == (
        0.2,
        0,
        3,
    )
    outside = prob({"x": [0.5, 7.0]}).hist("x", bins=[0, 1, 3], alpha=1)
    assert outside.select("prob", "density").rows() == [(0.4, 0.4), (0.2, 0.1), (0.4, None)]
    assert prob(FLOWERS).joint("X", "Y", alpha=0.5)["prob"].sum() == approx(1)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_intervals_agree_with_scipy(prob, level):
    for row in prob(FLOWERS).cond("Y", given="X", ci=level).iter_rows(named=True):
        expected = stats.binomtest(row["count"], row["total"]).proportion_ci(level, "wilson")
        assert (row["ci_low"], row["ci_high"]) == approx(tuple(expected))
        assert row["ci_low"] <= row["prob"] <= row["ci_high"]


@pytest.mark.parametrize("option", [{"ci": 0.9}, {"alpha": 2}])
def test_weight_kind_determines_sample_size(prob, option):
    weighted = prob(FLOWERS | {"w": [1000] * 10, "share": [0.1] * 10})
    plain = prob(FLOWERS).cond("Y", given="X", **option).drop("count", "total")
    survey = weighted.cond("Y", given="X", weights="w", weight_kind="survey", **option)
    assert_frame_equal(survey.drop("count", "total"), plain)
    repeated = prob(pl.concat([pl.DataFrame(FLOWERS)] * 1000)).cond("Y", given="X", **option)
    frequency = weighted.cond("Y", given="X", weights="w", weight_kind="frequency", **option)
    assert_frame_equal(frequency, repeated, check_dtypes=False)
    with expect_prob_error("weight_kind"):
        weighted.cond("Y", given="X", weights="share", **option)
    with expect_prob_error("sample size"):
        weighted.cond("Y", given="X", weights="share", weight_kind="probability", **option)


def test_cell_limit_raises_before_allocation(prob):
    frame = prob({f"c{i}": [0.5, 1.5, 2.5] for i in range(20)})
    assert frame.hist(pl.all(), bins=range(6)).height == 3
    with expect_prob_error("95,?367,?431,?640,?625 cells, and the limit is 50,000,000"):
        frame.hist(pl.all(), bins=range(6), complete=True)
    with expect_prob_error("limit is 50,000,000"):
        prob({"a": range(10_000), "b": range(10_000)}).cond("a", given="b")


def test_continuous_variable_requires_bins(prob):
    frame = prob({"x": np.arange(101.0)})
    with expect_prob_error("'x' has over 100 distinct values; bin it"):
        frame.marginal("x")
    assert frame.marginal("x", bins={"x": None}).height == 101
    assert prob({"x": [*np.arange(100.0), np.nan]}).marginal("x").height == 101


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.joint("Z"), "'Z' is not in the frame; its columns are 'X', 'Y'"),
        (lambda p: p.joint(pl.col("Z") + 1), "'Z' is not in the frame"),
        (lambda p: p.joint(cs.by_name("Z")), "Z.* not found; the frame's columns are"),
        (lambda p: p.joint(), "selects no column"),
        (lambda p: p.joint(3), "got int 3"),
        (lambda p: p.cond(X > 1, given="X"), r"named 'X'.*\.alias"),
        (lambda p: p.joint(X.alias("prob")), r"named 'prob'.*\.alias"),
        (lambda p: p.hist("X", given=Y.alias("X_left")), r"named 'X_left'.*\.alias"),
        (lambda p: p.joint("X", "Y", bins=3), "which variable"),
        (lambda p: p.joint("X", bins={"Y": 3}), "names 'Y'"),
        (lambda p: p.hist(X.cast(pl.String)), "'X' has dtype String, which cannot be binned"),
        (lambda p: p.joint("X", nulls="skip"), "`nulls` must be one of"),
        (lambda p: p.joint("X", alpha=-1), "`alpha` must be"),
        (lambda p: p.joint("X", ci=95), "`ci` must be"),
        (lambda p: p.joint("X", ci=0.9, alpha=1), "exclude"),
        (lambda p: p.joint("X", ci=0.9, weights="Y"), "weight_kind"),
        (lambda p: p.joint("X", weights=Y.cast(pl.String)), "weights 'Y' have dtype String"),
        (lambda p: p.joint("X", backend="gpu"), "`backend` must be one of"),
        (lambda p: p.of(X), "must be Boolean, but 'X' is Int64"),
    ],
)
def test_invalid_arguments_raise_before_collect(call, message):
    with pytest.raises(pp.ProbError, match=message):
        call(pl.LazyFrame(FLOWERS).prob)


@pytest.mark.parametrize("bins", [[0, 3, 6], 2, "auto", pp.Bins.quantiles(2)])
def test_source_is_read_only_at_collect(bins):
    reads = []
    source = pl.defer(
        lambda: reads.append(1) or pl.DataFrame(FLOWERS), schema={"X": pl.Int64, "Y": pl.Int64}
    )
    plan = source.prob.hist("X", given="Y", bins=bins)
    plan.collect_schema()
    assert not reads
    assert_frame_equal(plan.collect(), pl.DataFrame(FLOWERS).prob.hist("X", given="Y", bins=bins))
    assert len(reads) == 1


def list_row_level_node_kinds(plan):
    """Return the kinds of the physical plan's nodes from the scan to the first group-by."""
    graph = plan.show_graph(plan_stage="physical", engine="streaming", raw_output=True)
    kinds = dict(re.findall(r'^(\d+) \[label="([\w-]+)', graph, re.MULTILINE))
    edges = re.findall(r"^(\d+) -> (\d+)", graph, re.MULTILINE)
    node_ids = [node_id for node_id, kind in kinds.items() if kind == "multi-scan"]
    for node_id in node_ids:
        if kinds[node_id] != "group-by":
            node_ids += [target for source, target in edges if source == node_id]
    assert kinds[node_ids[-1]] == "group-by"
    return {kinds[node_id] for node_id in node_ids}


def test_known_edges_give_plan_without_python_function(tmp_path):
    pl.DataFrame(PENGUINS | {"w": [1.0] * 10, "unused": [0] * 10}).write_parquet(
        tmp_path / "p.parquet"
    )
    plan = pl.scan_parquet(tmp_path / "p.parquet").prob.hist(
        "X", given="Y", bins=PENGUIN_EDGES, weights="w", alpha=1
    )
    assert "python" not in plan.explain().lower()
    assert "PROJECT 3/4 COLUMNS" in plan.explain()
    assert "SELECTION" not in pl.scan_parquet(tmp_path / "p.parquet").prob.cond("Y").explain()
    assert list_row_level_node_kinds(plan) <= {"multi-scan", "select", "with-columns", "group-by"}
    sparse_plan = pl.scan_parquet(tmp_path / "p.parquet").prob.hist(
        "X", given="Y", bins=PENGUIN_EDGES, weights="w", complete=False
    )
    assert "in-memory-map" not in sparse_plan.show_graph(
        plan_stage="physical", engine="streaming", raw_output=True
    )
    assert_frame_equal(
        pl.LazyFrame.deserialize(io.BytesIO(plan.serialize())).collect(), plan.collect()
    )


def test_filter_on_lazy_result_preserves_totals():
    table = pl.LazyFrame(FLOWERS).prob.cond("Y", given="X")
    assert_frame_equal(table.filter(Y == 1).collect(), table.collect().filter(Y == 1))


def test_frame_is_not_mutated_or_retained():
    frame = pl.DataFrame(FLOWERS)
    assert_frame_equal(frame.prob.joint("X"), pp.Prob(frame).joint("X"))
    assert_frame_equal(frame, pl.DataFrame(FLOWERS))
    namespace = frame.prob
    frame.extend(frame.clone())
    assert namespace.marginal("Y")["total"][0] == frame.prob.marginal("Y")["total"][0] == 20
    del namespace
    gc.disable()
    try:
        reference = weakref.ref(frame)
        del frame
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("constant_outcome", [False, True])
def test_boolean_outcome_lists_both_levels(prob, constant_outcome):
    frame = prob({"service": ["a", "b"], "slow": [constant_outcome] * 2})
    assert convert_table_to_dict(frame.cond("slow", given="service")) == {
        (service, slow): slow == constant_outcome for service in "ab" for slow in (False, True)
    }
    assert (
        convert_table_to_dict(frame.cond("slow", given="service", alpha=1))["a", constant_outcome]
        == 2 / 3
    )


@pytest.mark.parametrize("scale", [1e-300, 1e-160, 3e-4, 5e3, 1e160, 1e300])
def test_survey_results_are_invariant_to_weight_scale(prob, scale):
    def compute_results(unit):
        frame = prob(PENGUINS | {"w": [unit, 3 * unit] * 5})
        survey = {"weights": "w", "weight_kind": "survey"}
        return [
            *frame.cond("Y", ci=0.9, **survey)[:, -3:].to_numpy().ravel(),
            *frame.hist("X", bins="fd", alpha=1, **survey)["density"],
            frame.sparsity("X", **survey).singletons,
            frame.bayes_error("Y", "X", bins=2, **survey).held_out,
            frame.classifier("Y", model="naive", **survey).evaluate(frame.frame).log_loss,
        ]

    assert compute_results(scale) == approx(compute_results(1.0))


def test_error_messages_include_remedy():
    churn = pl.DataFrame({"churn": ["yes", "no"], "tenure": [1, 2]})
    with pytest.raises(pp.ProbError, match=r"bins=\{'tenure': 5\}"):
        churn.with_columns(age=1).prob.cond("churn", given=["tenure", "age"], bins=5)
    for use in pp.Prob, churn.prob.classifier("churn").predict:
        with pytest.raises(pp.ProbError, match=r"got pandas.DataFrame.*pl.from_pandas"):
            use(churn.to_pandas())
    with pytest.raises(pp.ProbError, match=r"`plot.cond` has no option 'colour'.*'bins'"):
        churn.prob.plot.cond("churn", given="tenure", colour="red")


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame])
def test_namespace_is_registered(kind):
    assert isinstance(vars(kind)["prob"], pl.api.NameSpace)
    assert isinstance(kind(FLOWERS).prob, pp.Prob)
    assert pp.__version__ == version("polars_probest")


def test_complete_table_sorts_null_groups_last(prob):
    rows = {"a": [None, 1, 1], "b": ["p", None, "q"], "y": [0, 1, 0]}
    table = prob(rows).cond("y", given=["a", "b"])
    groups = (1, "q"), (1, None), (None, "p")
    assert table["a", "b", "y"].rows() == [(*group, y) for group in groups for y in (0, 1)]
    assert table["count"].to_list() == [1, 0, 0, 1, 1, 0]
