"""Fold assignment."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_probest as pp
from polars_probest.stats import folds


@given(st.lists(st.integers(0, 3), min_size=1, max_size=40), st.integers(2, 6))
def test_stratified_fold_sizes_differ_by_at_most_one(labels, fold_count):
    labels = np.array(labels)
    fold_indices = folds.assign_stratified_folds(labels, fold_count, np.random.default_rng(0))
    for mask in [labels >= 0, *(labels == label for label in set(labels))]:
        assert np.ptp(np.bincount(fold_indices[mask], minlength=fold_count)) <= 1


def test_group_folds_keep_groups_together():
    groups = pl.Series([None, *map(str, range(25))] * 3)
    frame = pl.DataFrame({"group": groups, "fold": folds.assign_group_folds(groups)})
    assert (frame.n_unique(), frame["fold"].n_unique()) == (26, 10)
    with pytest.raises(pp.ProbError, match="only one value"):
        folds.assign_group_folds(pl.Series([1, 1]))


@given(st.lists(st.integers(1, 10**9), min_size=1, max_size=10), st.integers(2, 6))
def test_split_counts_sum_to_totals(counts, fold_count):
    rng = np.random.default_rng(0)
    indices, parts, fold_indices = folds.split_counts_into_folds(np.array(counts), fold_count, rng)
    assert np.bincount(indices, parts).tolist() == counts
    assert set(fold_indices) <= set(range(fold_count))
