"""`crosstab`: the wide form of a two-way table."""

from typing import Literal

import numpy as np
import polars as pl

from polars_probest.estimators.base import build_key_columns, validate_output_names
from polars_probest.estimators.completion import MAX_OUTPUT_CELL_COUNT
from polars_probest.estimators.groups import factorize_keys
from polars_probest.exceptions import ProbError
from polars_probest.execution.executor import execute_request
from polars_probest.execution.parser import parse_request
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import COUNT
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.levels import convert_to_python_values
from polars_probest.schema.variables import (
    make_unique_name,
    resolve_required_variables,
    resolve_single_variable,
)
from polars_probest.validation import validate_choice

type Normalize = Literal["all", "rows", "columns", None]

MAX_COLUMN_COUNT = 10_000


def build_crosstab(
    scan: Scan,
    rows: object,
    columns: object,
    normalize: Normalize,
    margins: bool | str,
    bins: IntoBins = None,
) -> pl.DataFrame:
    validate_choice("normalize", normalize, Normalize)
    column_variable = resolve_single_variable("columns", columns, scan.schema)
    variables = *resolve_required_variables("rows", rows, scan.schema), column_variable
    [counts] = execute_request(
        parse_request(scan, {"outcome": variables}, bins, needs_sample_size=False)
    )
    (*row_axes, column_axis), cells = counts.axes, counts.get_occupied_cells()
    row_groups, column_groups = (
        factorize_keys(cells, row_axes),
        factorize_keys(cells, [column_axis]),
    )
    row_count, column_count = row_groups.group_count, column_groups.group_count
    if column_count > MAX_COLUMN_COUNT or row_count * column_count > MAX_OUTPUT_CELL_COUNT:
        raise ProbError(
            f"the crosstab would have {row_count:,} rows and {column_count:,} columns, and the "
            f"limits are {MAX_COLUMN_COUNT:,} columns and {MAX_OUTPUT_CELL_COUNT:,} cells; use "
            "`joint`"
        )
    weights = cells[COUNT].to_numpy()
    matrix = np.zeros((row_count, column_count), weights.dtype, order="F")
    matrix[row_groups.group_ids, column_groups.group_ids] = weights

    validate_output_names(row_axes, [])
    keys = cells[row_groups.representative_indices].select(build_key_columns(row_axes))
    headings = column_axis.format_cells(cells[column_groups.representative_indices])
    total, row_totals, column_totals = matrix.sum(), matrix.sum(axis=1), matrix.sum(axis=0)
    margin_name = margins if isinstance(margins, str) else "All"
    # A margin that would be all ones is omitted.
    if margins and cells.height and normalize != "rows":
        matrix, column_totals = (
            np.column_stack([matrix, row_totals]),
            np.append(column_totals, total),
        )
        headings.append(margin_name)
    if margins and cells.height and normalize != "columns":
        matrix, row_totals = np.vstack([matrix, column_totals]), np.append(row_totals, total)
        text_keys = [*map(_format_keys, keys)]
        margin_key = make_unique_name(margin_name, {*key for key in text_keys})
        keys = pl.DataFrame([key.extend_constant(margin_key, 1) for key in text_keys])
    if normalize:
        matrix = (
            matrix
            / {"all": total, "rows": row_totals[:, None], "columns": column_totals}[normalize]
        )

    result = keys.to_dict()
    for heading, values in zip(headings, matrix.T, strict=True):
        result[make_unique_name(heading, result)] = pl.Series(values)
    return pl.DataFrame(result)


def _format_keys(keys: pl.Series) -> pl.Series:
    if not (keys.dtype.is_nested() or keys.dtype in (pl.Duration, pl.Binary, pl.Time)):
        return keys.cast(pl.String)
    texts = [None if value is None else str(value) for value in convert_to_python_values(keys)]
    return pl.Series(keys.name, texts, pl.String)
