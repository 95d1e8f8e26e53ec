"""Cross-validation by subtraction for the sparse joint table, including its back-off."""

import numpy as np

from polars_probest.models.factors.class_counts import (
    EncodedClassCounts,
    compute_crosstab,
    subtract_counts,
)
from polars_probest.models.factors.terms import BackoffTerm, LookupResult, compute_joint_scores
from polars_probest.schema.axis import CodeArray, FloatArray


def look_up_held_out_rows(
    table: EncodedClassCounts, rows: EncodedClassCounts, fold_indices: CodeArray, alpha: float
) -> LookupResult:
    """Look up each of `rows`, which `table` has counted, with the row's fold subtracted."""
    codes = [*map(np.concatenate, zip(table.codes, rows.codes, strict=True))]
    classes = np.concatenate([table.class_indices, rows.class_indices])
    weights = np.pad(table.weights, (0, len(rows.weights)))
    combined = table._replace(codes=codes, class_indices=classes, weights=weights)
    merged, entries = combined.merge_duplicates()
    row_entries = entries[len(table.weights) :]
    return look_up_held_out_entries(merged, row_entries, rows.weights, fold_indices, alpha)


def look_up_held_out_entries(
    table: EncodedClassCounts,
    entries: CodeArray,
    weights: FloatArray,
    fold_indices: CodeArray,
    alpha: float,
) -> LookupResult:
    """Look up parts of a duplicate-free `table`, with each part's fold subtracted.

    Part i is `weights[i]` of the entry `entries[i]`, and belongs to the fold `fold_indices[i]`.
    """
    class_count, classes = table.class_count, table.class_indices[entries]
    cells = table.factorize_cells()[1]
    # There is one query per distinct pair of fold and cell.
    keys = fold_indices * len(cells) + cells[entries]
    _, first_parts, queries = np.unique(keys, return_index=True, return_inverse=True)
    query_entries, query_folds = entries[first_parts], fold_indices[first_parts]
    held_out = compute_crosstab(classes, queries, weights, (class_count, len(first_parts)))
    counts = subtract_counts(_gather_cell_counts(table, cells, cells[query_entries]), held_out)

    is_empty = ~counts.any(axis=0)
    for fold_index in np.unique(query_folds[is_empty]):
        is_held_out, backs_off = fold_indices == fold_index, is_empty & (query_folds == fold_index)
        fold_weights = np.bincount(entries[is_held_out], weights[is_held_out], len(cells))
        remaining = subtract_counts(table.weights, fold_weights.astype(float))
        term = BackoffTerm(table._replace(weights=remaining).select_entries(remaining > 0), alpha)
        query_codes = table.select_entries(query_entries[backs_off]).codes
        counts[:, backs_off] = term.look_up_counts(query_codes)[0]

    shape = class_count, fold_indices.max() + 1
    fold_totals = compute_crosstab(classes, fold_indices, weights, shape)
    class_totals = subtract_counts(table.compute_class_totals(), fold_totals)[:, query_folds]
    scores = compute_joint_scores(counts * table.effective_size_ratio, class_totals, alpha)
    return LookupResult(scores, queries)


def _gather_cell_counts(
    table: EncodedClassCounts, cells: CodeArray, query_cells: CodeArray
) -> FloatArray:
    """Return counts of shape (class_count, len(query_cells)), without densifying other `cells`."""
    is_queried = np.bincount(query_cells, minlength=len(cells)) > 0
    columns, mask = is_queried.cumsum() - 1, is_queried[cells]
    classes, shape = table.class_indices[mask], (table.class_count, columns[-1] + 1)
    counts = compute_crosstab(classes, columns[cells[mask]], table.weights[mask], shape)
    return counts.take(columns[query_cells], axis=1)
