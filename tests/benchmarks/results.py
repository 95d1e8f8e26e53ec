"""Reduce the results of a call and of its peers to numbers that can be compared."""

import numpy as np
import polars as pl

import polars_probest as pp


def extract_sorted_values(result):
    """Return the nonzero values of `result` in ascending order.

    For a table, these are from the column `count`, or else the last column. Sorting and dropping
    zeros makes them independent of the row order, and of whether empty cells are listed.
    """
    if isinstance(result, pp.Distribution):
        result = result.joint()
    if isinstance(result, pp.BayesClassifier):
        result = result.tables[0]
    if isinstance(result, pl.DataFrame):
        result = (result["count"] if "count" in result else result[:, -1]).drop_nulls()
    values = np.ravel(result)
    return np.sort(values[values != 0])


def extract_total_count(result):
    """Return the sum of the counts, for peers whose bins differ from those of the call."""
    return extract_sorted_values(result).sum()


def extract_columns(table, keys, names):
    """Return columns `names` of `table`, sorted by `keys`, without rows with a null or NaN."""
    values = table.sort(keys, maintain_order=True)[names]
    return values.drop_nulls().drop_nans().to_numpy()


def extract_quantiles(table, key):
    """Return the quantiles in the order of `key`, then of their levels.

    `table` has a column `quantile` of values or of lists, or else one column per level.
    """
    table = table.sort(key, maintain_order=True)
    if "quantile" in table:
        return np.ravel(table["quantile"].to_list())
    return np.ravel(table.drop(key).to_numpy())
