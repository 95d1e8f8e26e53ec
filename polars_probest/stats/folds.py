"""Assign rows, groups or counts to cross-validation folds."""

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.schema.axis import CodeArray

MAX_GROUP_FOLD_COUNT = 10


def assign_random_folds(row_count: int, fold_count: int, rng: np.random.Generator) -> CodeArray:
    """Return an independent uniform fold index per row, for a `fold_count` of at most 256."""
    return rng.integers(0, fold_count, row_count, np.uint8)


def assign_stratified_folds(
    class_indices: CodeArray, fold_count: int, rng: np.random.Generator | None = None
) -> CodeArray:
    """Return a fold index per row, such that a class's fold sizes differ by at most 1.

    The rows of a class are shuffled with `rng`, or taken in order if it is None.
    """
    row_indices = np.arange(len(class_indices))
    order = row_indices if rng is None else np.argsort(rng.permutation(row_indices))
    fold_indices = np.empty_like(row_indices)
    fold_indices[order[np.argsort(class_indices[order], kind="stable")]] = row_indices % fold_count
    return fold_indices


def assign_group_folds(groups: pl.Series) -> CodeArray:
    """Return a fold index per row, such that rows with equal `groups` share a fold.

    The sorted groups are assigned round-robin to at most `MAX_GROUP_FOLD_COUNT` folds.
    """
    validate_groups(groups)
    return groups.rank("dense").fill_null(0).to_numpy().astype(np.intp) % MAX_GROUP_FOLD_COUNT


def validate_groups(groups: pl.Series) -> None:
    if groups.n_unique() < 2:
        raise ProbError("`folds` has only one value; holding out a group requires at least two")


def split_counts_into_folds(
    counts: CodeArray, fold_count: int, rng: np.random.Generator
) -> list[CodeArray]:
    """Split each of the integer `counts` multinomially over `fold_count` folds.

    Returns three arrays with one element per non-zero part: the index into `counts`, the part's
    count, and its fold index.
    """
    parts = []
    for fold_index in range(fold_count):
        fold_counts = rng.binomial(counts, 1 / (fold_count - fold_index))
        counts, indices = counts - fold_counts, np.flatnonzero(fold_counts)
        parts.append((indices, fold_counts[indices], np.full(len(indices), fold_index)))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
