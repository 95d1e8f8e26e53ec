"""Results satisfy the identities of probability, and agree with NumPy and SciPy."""

from fractions import Fraction

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from tests.execution.helpers import draw_frame_and_edges
from tests.helpers import convert_table_to_dict, create_streaming_frame, get_bin_edges


@given(draw_frame_and_edges())
def test_posterior_satisfies_bayes_theorem(case):
    frame, edges = case
    prob = frame.fill_nan(None).drop_nulls().prob
    prior = convert_table_to_dict(prob.marginal("key"))
    marginal = convert_table_to_dict(prob.hist("x", bins=edges))
    likelihood = convert_table_to_dict(prob.hist("x", given="key", bins=edges))
    posteriors = convert_table_to_dict(prob.cond("key", given="x", bins={"x": edges}))
    for (left, right, key), posterior in posteriors.items():
        joint = likelihood.get((key, left, right), 0) * prior.get(key, 0)
        assert posterior == approx(joint / marginal[left, right])


@given(st.lists(st.tuples(st.none() | st.booleans(), st.none() | st.booleans()), max_size=60))
def test_event_probability_is_exact(rows):
    frame = pl.DataFrame(rows, {"a": pl.Boolean, "b": pl.Boolean}, orient="row")
    events = [a for a, b in rows if b and a is not None]
    expected = float(Fraction(sum(events), len(events))) if events else None
    assert frame.prob.of("a", "b") == create_streaming_frame(frame).prob.of("a", "b") == expected


@given(
    st.lists(st.integers(-100, 100), min_size=1),
    st.lists(st.integers(-60, 60), min_size=2, unique=True),
)
def test_density_integrates_to_proportion_within_edges(values, edges):
    table = pl.DataFrame({"x": values}).prob.hist("x", bins=sorted(edges), backend="kernel")
    expected = sum(min(edges) <= x < max(edges) for x in values) / len(values)
    assert table["prob"].sum() == approx(1)
    assert (table["density"] * (table["x_right"] - table["x_left"])).sum() == approx(expected)


def test_histogram_agrees_with_numpy(prob):
    points = np.random.default_rng(1).normal(size=(2000, 3))
    table = prob(pl.DataFrame(points, list("abc"))).hist("a", "b", "c", bins=4, complete=True)
    edges = [get_bin_edges(table, name) for name in "abc"]
    expected, _ = np.histogramdd(points, edges, density=True)
    assert table["density"].to_list() == approx(expected.ravel())


def test_histogram_converges_to_true_density():
    def compute_l1_error(row_count):
        table = pl.DataFrame({"x": np.random.default_rng(2).normal(size=row_count)}).prob.hist("x")
        left, right = table["x_left"].to_numpy(), table["x_right"].to_numpy()
        return (abs(table["density"] - stats.norm.pdf((left + right) / 2)) * (right - left)).sum()

    small_error, medium_error, large_error = map(compute_l1_error, [100, 10_000, 1_000_000])
    assert small_error > medium_error > 4 * large_error
    assert large_error < 0.01


def test_complete_table_omits_unbounded_bin_without_weight(prob):
    rows = {"x": [5, 5, 20], "y": [True, True, False], "w": [1, 1, 0]}
    table = prob(rows).cond("y", given="x", bins={"x": [0, 10]}, weights="w", complete=True)
    assert convert_table_to_dict(table, "count") == {(0, 10, False): 0, (0, 10, True): 2}
