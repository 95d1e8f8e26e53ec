"""Null moments of many tables at once, against scikit-learn and random permutations."""

import numpy as np
from pytest import approx
from scipy import stats
from sklearn.metrics.cluster import expected_mutual_information

from polars_probest.stats.association import compute_expected_mutual_information
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.independence import ContingencyTable


def create_matrices():
    random, matrices = np.random.default_rng(0), []
    for row_count, column_count, total in (300, 2, 1000), (40, 30, 2000), (5, 3, 9000):
        shares = np.outer(1 / np.arange(1, row_count + 1), 1 / np.arange(1, column_count + 1))
        matrix = random.multinomial(total, shares.ravel() / shares.sum()).reshape(shares.shape)
        matrices.append(matrix[matrix.any(axis=1)])
    return matrices


def stack_tables(matrices):
    cells = [(i, *cell, m[tuple(cell)]) for i, m in enumerate(matrices) for cell in np.argwhere(m)]
    table_ids, row_ids, column_ids, counts = np.array(cells).T
    strata = GroupIndex(table_ids, len(matrices))
    rows, columns = (strata.split_groups(ids, ids.max() + 1) for ids in (row_ids, column_ids))
    return ContingencyTable(counts.astype(float), strata, rows, columns)


def test_expected_mutual_information_matches_scikit_learn():
    matrices = create_matrices()
    table = stack_tables(matrices)
    expected = [expected_mutual_information(matrix, matrix.sum()) for matrix in matrices]
    assert compute_expected_mutual_information(table, table.counts) == approx(expected, rel=0.03)


def test_null_moments_match_random_tables():
    matrices = create_matrices()
    means, variances = stack_tables(matrices).compute_null_moments()
    for matrix, mean, variance in zip(matrices, means, variances, strict=True):
        expected = stats.contingency.expected_freq(matrix)
        tables = stats.random_table(matrix.sum(1), matrix.sum(0)).rvs(2000, random_state=0)
        statistics = ((tables - expected) ** 2 / expected).sum(axis=(1, 2))
        assert (mean, variance**0.5) == approx((statistics.mean(), statistics.std()), rel=0.06)
