"""The steps of expectation maximization."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.sparse.csgraph import minimum_spanning_tree
from sklearn.metrics import mutual_info_score

from polars_probest.models.density.learning import select_tree_rows
from polars_probest.models.density.structure import PairSet, find_maximum_forest
from polars_probest.models.density.tables import ROOT, TableLayout, WeightedStates


@given(st.integers(0, 2**32), st.integers(1, 9))
def test_forest_has_the_gain_of_scipys(seed, variable_count):
    gains = np.triu(np.random.default_rng(seed).normal(size=(variable_count,) * 2), 1)
    parents = find_maximum_forest(gains + gains.T)
    total = sum((gains + gains.T)[edge] for edge in enumerate(parents) if edge[1] != ROOT)
    assert total == approx(-minimum_spanning_tree(-gains.clip(0)).sum())


@pytest.mark.parametrize("state_count", [3, 20], ids=["one-hot", "bincount"])
def test_gain_is_mutual_information_on_many_rows_and_negative_by_chance(state_count):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(0, state_count, (3, 50_000), np.int16)
    b = np.where(rng.random(len(a)) < 0.5, a, b)
    rows = WeightedStates(np.array([a, b, c]), np.ones(len(a)))
    gains = PairSet.from_state_counts([state_count] * 3).compute_gains(rows)
    assert gains[0, 1] / len(a) == approx(mutual_info_score(a, b), rel=0.02)
    assert gains[0, 2] < 1


@given(st.integers(0, 2**32), st.sampled_from([0, 1, 50, 12_000]), st.booleans())
def test_cell_counts_equal_weighted_histograms(seed, row_count, uses_kernel):
    rng, state_counts, parents = np.random.default_rng(seed), [3, 128, 1, 128], [ROOT, 3, 0, 0]
    states = rng.integers(0, [*state_counts, 1], (row_count, 5)).T.astype(np.int16, order="C")
    weights, sizes = rng.random(row_count), [*state_counts, 1]
    expected = [
        np.histogram2d(
            *states[[child, parent]],
            [range(sizes[child] + 1), range(sizes[parent] + 1)],
            weights=weights,
        )[0]
        for child, parent in enumerate(parents)
    ]
    layout = TableLayout.from_parents(parents, state_counts)
    actual = layout.count_cells(WeightedStates(states[:ROOT], weights), uses_kernel)
    np.testing.assert_allclose(actual, np.concat(expected, axis=None))


def test_wide_table_keeps_a_linear_number_of_pairs_that_includes_the_dependent_ones():
    states = np.random.default_rng(0).integers(0, 8, (200, 300), np.int16)
    states[100:] = states[:100]
    rows = WeightedStates(states, np.ones(300))
    all_pairs = PairSet.from_state_counts([8] * 200)
    pairs = all_pairs.select_strongest(rows)
    gains = pairs.compute_gains(rows)
    assert len(pairs.layout.children) < 200 * 12
    assert gains.argmax(axis=1).tolist() == [*range(100, 200), *range(100)]
    is_kept = np.isfinite(gains)
    assert gains[is_kept] == approx(all_pairs.compute_gains(rows)[is_kept])


def test_rounding_of_small_weights_is_unbiased():
    rng = np.random.default_rng(0)
    posteriors = np.repeat([[0.9], [0.098], [0.002]], 100_000, axis=1)
    rows = WeightedStates(np.zeros((1, 100_000), np.int16), np.ones(100_000))
    uniforms = rng.random(100_000)
    parts = [select_tree_rows(rows, posterior, uniforms, 0.1) for posterior in posteriors]
    assert [part.weights.sum() for part in parts] == approx([90_000, 9800, 200], rel=0.06)
    assert len(parts[2].weights) < 3000
