"""Convert a two-class model of single-feature tables to a frame of points."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.models.classifier import bin_labels
from polars_probest.models.factors.merged_axis import MergedAxis
from polars_probest.models.factors.merged_table import MergedTermTable
from polars_probest.models.factors.model import Model
from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.validation import format_values, validate_number

_BASE_FEATURE = "(base)"
# Cells whose log-odds are equal to this many decimals share a row.
_DECIMAL_COUNT = 11
# Larger log-odds are the finite substitute for a probability of 0.
_MAX_LOG_ODDS = 5_000


def build_scorecard(
    model: Model, tables: Sequence[MergedTermTable], points: float, odds: float, pdo: float
) -> pl.DataFrame:
    """Return the base row, and the rows of each of `tables` in the order of the features."""
    validate_number("points", points, -math.inf)
    for argument, value in ("odds", odds), ("pdo", pdo):
        if not validate_number(argument, value):
            raise ProbError(f"`{argument}` must be positive; got {value!r}")
    model.require_two_classes("`to_scorecard`")
    for table in tables:
        if len(names := [axis.name for axis in table.merged_axes]) > 1:
            raise ProbError(
                f"`to_scorecard` requires one feature per table, but a table has "
                f"{format_values(names)}; fit the classifier with interactions=1"
            )
    class_totals = model.frequencies * model.class_counts.total_weight
    rows: list[tuple[object, ...]] = [
        (_BASE_FEATURE, None, *class_totals, float(model.compute_log_odds(model.intercept)))
    ]
    by_name = {table.merged_axes[0].name: table for table in tables}
    for feature in model.used_features:
        rows += _list_rows(by_name[feature.name])
    features, labels, *columns = zip(*rows, strict=True)
    counts, log_odds = np.array(columns[:2]), np.array(columns[2])
    if abs(log_odds).max() > _MAX_LOG_ODDS:
        raise ProbError(
            "`to_scorecard` cannot give points for a probability of 0; use "
            "`with_options(alpha=1)`, and no prior of 0"
        )

    row_points = -pdo / math.log(2) * log_odds + 0.0
    row_points[0] += points - pdo * math.log2(odds)
    count, total = counts[model.positive_index], counts.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        woe = -model.compute_log_odds(np.log(counts / class_totals[:, None])) + 0.0
        numbers = {"count": count, "total": total, "prob": count / total}
    numbers |= {"woe": np.where(np.isfinite(woe), woe, np.nan), "points": row_points}
    card = pl.DataFrame({"feature": features, "bin": pl.Series(labels, dtype=pl.String), **numbers})
    sizes = pl.col("count", "total")
    if model.count_dtype.is_integer():
        sizes = sizes.round().cast(model.count_dtype)
    return card.fill_nan(None).with_columns(sizes)


def _list_rows(table: MergedTermTable) -> Iterator[tuple[object, ...]]:
    """Yield the feature, label, two class counts and log-odds of each group of cells."""
    [axis], cells = table.merged_axes, table.enumerate_cells()
    log_odds = table.model.compute_log_odds(table.compute_scores(cells))
    counts = table.compute_counts(cells)
    for label, group in _group_cells(axis, log_odds.round(_DECIMAL_COUNT)):
        yield axis.name, label, *counts[:, group].sum(axis=1), log_odds[group[0]]


def _group_cells(axis: MergedAxis, log_odds: FloatArray) -> Iterator[tuple[str, CodeArray]]:
    """Yield the label and cells of each set of levels, and run of bins, with equal `log_odds`."""
    levels, bins = axis.levels, axis.bins
    labels = bin_labels.format_levels(levels.levels) if levels else []
    # A feature with bins has no unseen value, so its last cell is the missing value.
    special_labels = [bin_labels.MISSING_LABEL, *[bin_labels.UNSEEN_LABEL] * (bins is None)]
    first_special = axis.cell_count - len(special_labels)
    labels_by_cell = dict(enumerate(labels)) | dict(enumerate(special_labels, first_special))
    sets: dict[float, list[int]] = {}
    for cell in labels_by_cell:
        sets.setdefault(log_odds[cell], []).append(cell)
    groups = [(", ".join(map(labels_by_cell.__getitem__, cells)), cells) for cells in sets.values()]

    if bins:
        codes, prefix = axis.get_codes(bins), f"{bin_labels.UNSEEN_LABEL} " if levels else ""
        bin_cells = [cell for cell in axis.list_reachable_cells() if cell not in labels_by_cell]
        for _, run in groupby(bin_cells, log_odds.__getitem__):
            cells = [*run]
            label = bin_labels.format_bin_range(bins, codes[cells[0]], codes[cells[-1]])
            groups.append((prefix + label, cells))

    # Quantities are in ascending order, other levels in descending order of risk.
    is_ordered = bool(bins or axis.axes[0].ordered_code_count)

    def get_sort_key(group: tuple[str, list[int]]) -> tuple[bool, float]:
        cell = group[1][0]
        is_special = cell >= first_special
        return is_special, cell if is_ordered or is_special else -log_odds[cell]

    for label, cells in sorted(groups, key=get_sort_key):
        yield label, np.array(cells)
