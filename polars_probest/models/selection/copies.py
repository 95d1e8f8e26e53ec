"""Detect copied rows, which cross-validation must not treat as independent."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.execution.sampling import EXPANSION_WEIGHT, ROW_WEIGHT
from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.schema.variables import get_dtype_category

# A smaller proportion of repeated rows does not affect selection.
_MIN_REPEATED_PROPORTION = 0.01
# Equal rows are improbable if they are this many times as frequent as independence predicts.
_MIN_EXCESS_RATIO = 10
# Improbable repeats are copies if their classes differ at most this often, relative to chance.
_MAX_DISAGREEMENT_RATIO = 0.25
# Equal values of a float with more distinct values than this are improbable.
_MAX_DISCRETE_FLOAT_COUNT = 100


def find_copies(
    features: pl.DataFrame, labels: pl.Series, counts: FloatArray
) -> tuple[NDArray[np.bool_], CodeArray] | None:
    """Return a mask of the rows that are copied, and an index per distinct row and class.

    Each row stands for `counts` observations. Natural repeats of discrete features are either
    probable or differ in their classes; if there are no other repeats, return None.
    """
    total, hashes = counts.sum(), features.hash_rows()
    if hashes.n_unique() > total * (1 - _MIN_REPEATED_PROPORTION):
        return None
    groups, class_indices = _factorize_column(hashes), _factorize_column(labels)
    sizes = np.bincount(groups, counts)[groups]
    expected_sizes = np.full(len(groups), float(total))
    for column in features:
        values = _factorize_column(column)
        value_counts = np.bincount(values, counts)[values]
        if column.dtype.is_float() and values.max() >= _MAX_DISCRETE_FLOAT_COUNT:
            value_counts[np.isfinite(column.to_numpy())] = 1e-9
        elif get_dtype_category(column.dtype) == "text":
            # A key that occurs only in these rows explains their equality.
            value_counts = np.where(value_counts == sizes, total, value_counts)
        expected_sizes *= value_counts / total
    is_copy = (sizes > 1) & (sizes > _MIN_EXCESS_RATIO * expected_sizes)
    if not is_copy.any():
        return None
    # Compare the Gini impurity within the improbable groups with that of all rows.
    entries = np.unique(groups * (class_indices.max() + 1) + class_indices, return_inverse=True)[1]
    differing = (sizes - np.bincount(entries, counts)[entries])[is_copy] / (sizes[is_copy] - 1)
    chance = 1 - (np.bincount(class_indices, counts) / total)[class_indices[is_copy]]
    if differing @ counts[is_copy] > _MAX_DISAGREEMENT_RATIO * (chance @ counts[is_copy]):
        return None
    return is_copy, entries


def collapse_copies(
    rows: pl.DataFrame, feature_keys: list[str], class_key: str
) -> tuple[pl.DataFrame, float]:
    """Keep one of each set of copies in the sample `rows`, with their summed population weights.

    Also returns the estimated number of times that a row occurs in the population.
    """
    copies = find_copies(rows[feature_keys], rows[class_key], np.ones(rows.height))
    if copies is None:
        return rows, 1.0
    is_copy, entries = copies
    keys = np.where(is_copy, entries, rows.height + np.arange(rows.height))
    _, first_rows, groups, sizes = np.unique(keys, True, True, True)
    sums = {name: np.bincount(groups, rows[name]) for name in (ROW_WEIGHT, EXPANSION_WEIGHT)}
    # A row's other copies were sampled with the probability ROW_WEIGHT / EXPANSION_WEIGHT. The
    # sizes are clipped so that one heavily copied row does not dominate the mean.
    sizes = sizes.clip(max=np.quantile(sizes, 0.99, method="higher"))
    other_copies = (sizes - 1) * sums[EXPANSION_WEIGHT] / sums[ROW_WEIGHT]
    collapsed = rows[first_rows].with_columns(**sums)[np.argsort(first_rows)]
    return collapsed, 1 + float(np.average(other_copies, weights=sizes))


def _factorize_column(values: pl.Series) -> CodeArray:
    """Return an index per distinct value, for `values` of any dtype."""
    return np.unique(values.hash().to_numpy(), return_inverse=True)[1]
