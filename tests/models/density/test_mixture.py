"""Inference in random mixtures equals enumeration of all states."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from polars_probest.models.density.mixture import HIDDEN, Mixture, Tree
from polars_probest.models.density.tables import ROOT, TableLayout


def create_tree(parents, tables):
    return Tree(
        TableLayout.from_parents(parents, [*map(len, tables)]), np.concat(tables, axis=None)
    )


def create_random_mixture(rng):
    """Return a mixture, and its joint probabilities with one dimension per variable."""
    shape = rng.integers(1, 4, rng.integers(1, 6))
    weights, trees, joint = rng.dirichlet(np.ones(3)), [], np.zeros(shape)
    for weight in weights:
        order, parents = rng.permutation(len(shape)), [ROOT] * len(shape)
        for position, variable in enumerate(order):
            parents[variable] = int(rng.choice([ROOT, *order[:position]]))
        tables = [
            rng.dirichlet(np.ones(size), 1 if parent == ROOT else shape[parent]).T
            for size, parent in zip(shape, parents, strict=True)
        ]
        trees.append(create_tree(parents, tables))
        for cell in np.ndindex(*shape):
            factors = [table[cell[i], (*cell, 0)[parents[i]]] for i, table in enumerate(tables)]
            joint[cell] += weight * np.prod(factors)
    return Mixture(weights, trees), joint


def sum_matching_cells(joint, states):
    return joint[tuple(slice(None) if state == HIDDEN else state for state in states)].sum()


@given(st.integers(0, 2**32), st.sampled_from([0, 0.1, 0.5, 1]))
def test_scores_and_conditionals_equal_enumeration(seed, hidden_fraction):
    rng = np.random.default_rng(seed)
    mixture, joint = create_random_mixture(rng)
    states = rng.integers(0, joint.shape, (6, joint.ndim)).astype(np.int16).T
    states[rng.random(states.shape) < hidden_fraction] = HIDDEN
    expected = [sum_matching_cells(joint, row) for row in states.T]
    for uses_kernel in False, True:
        _, log_likelihoods = mixture.compute_posteriors(states, uses_kernel)
        assert np.exp(log_likelihoods) == approx(expected, rel=1e-9)

    targets = np.flatnonzero(rng.random(joint.ndim) < 0.6).tolist()
    for target, actual in zip(targets, mixture.compute_conditionals(states, targets), strict=True):
        expected = np.array(
            [
                [
                    sum_matching_cells(joint, [*row[:target], state, *row[target + 1 :]])
                    for row in states.T
                ]
                for state in range(joint.shape[target])
            ]
        )
        assert actual == approx(expected / expected.sum(axis=0), rel=1e-9)


def test_draws_follow_the_conditional_distribution():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        mixture, joint = create_random_mixture(rng)
        likelihoods = [np.resize([0.2, 0, 1], size) for size in joint.shape]
        for index, likelihood in enumerate(likelihoods):
            joint *= likelihood.reshape(-1, *[1] * (joint.ndim - 1 - index))
        cells = np.ravel_multi_index(mixture.draw_states(likelihoods, 40_000, rng), joint.shape)
        frequencies = np.bincount(cells, minlength=joint.size) / len(cells)
        assert frequencies == approx(joint.ravel() / joint.sum(), abs=0.01)
        assert not frequencies[joint.ravel() == 0].any()


def test_many_contradicting_children_do_not_underflow():
    copy_table = np.array([[1 - 1e-9, 1e-9], [1e-9, 1 - 1e-9]])
    tree = create_tree([ROOT] + [0] * 255, [np.full((2, 1), 0.5)] + [copy_table] * 255)
    mixture, states = Mixture(np.ones(1), [tree]), np.array([[1]] + [[0]] * 255, np.int16)
    root, child, *_ = mixture.compute_conditionals(states, range(256))
    assert 0 < root[1, 0] < 1e-100
    assert child[0, 0] == approx(1e-9)


@pytest.mark.parametrize("uses_kernel", [False, True])
def test_tree_that_is_improbable_in_the_first_variables_can_win_in_the_last(uses_kernel):
    trees = [create_tree([ROOT] * 256, [np.array([[p], [1 - p]])] * 256) for p in (1e-9, 1 - 1e-9)]
    states = np.repeat(np.int16([[0], [1]]), [100, 156], axis=0).repeat(1500, axis=1)
    mixture = Mixture(np.array([0.25, 0.75]), trees)
    posteriors, log_likelihoods = mixture.compute_posteriors(states, uses_kernel)
    assert posteriors[0] == approx(1)
    assert log_likelihoods == approx(np.log(0.25) + 100 * np.log(1e-9))
