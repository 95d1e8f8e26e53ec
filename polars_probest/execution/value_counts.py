"""Count columns with few distinct values by value. That table gives any quantile and any edges."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from polars_probest.execution.count_table import CountTable, sum_cells
from polars_probest.execution.counting import count_tables
from polars_probest.execution.dictionary import LevelSample
from polars_probest.execution.marginalization import create_cell_scan
from polars_probest.execution.request import CellLimitError, CountRequest
from polars_probest.execution.scan import Scan
from polars_probest.execution.summary import fit_binned_axes
from polars_probest.schema.axis import CategoricalAxis

# A stream is sampled from this many times as many of its first rows.
_HEAD_ROWS_PER_SAMPLED_ROW = 7


def read_sample(scan: Scan) -> pl.DataFrame:
    """Return evenly spaced rows of a DataFrame, or of the first rows of each partition."""
    size = scan.config.value_sample_row_count
    sample: pl.DataFrame = scan.reduce_partitions(
        partial(_sample_partition, size), partial(_thin_rows, size)
    )
    return sample


def count_by_value(request: CountRequest, sample: pl.DataFrame) -> CountTable | None:
    """Return the only table of `request`, or None if it is large in `sample` or proves to be."""
    scan, config = request.scan, request.scan.config
    row_count = scan.estimated_row_count or math.inf
    sample = _thin_rows(config.sample_row_count * 2, [sample])
    max_cell_count = config.max_value_count_cell_count
    cell_budget = min(max_cell_count, row_count / config.min_rows_per_value_count_cell)
    # The last axis is the likeliest to be continuous, which ends the loop.
    for axis in reversed(request.axes):
        cells = axis.compute_cells(sample[axis.key])
        if (cell_budget := cell_budget / LevelSample.from_column(cells).estimated_level_count) < 1:
            return None
    try:
        return count_tables(replace(request, max_cell_count=max_cell_count))[0]
    except CellLimitError:
        return None


def count_and_fit_edges(request: CountRequest) -> CountTable | None:
    """Return the table of `request` from one pass by value, or None if two passes are faster."""
    scan, specs, [axes, *other_sets] = request.scan, request.pending_bins, request.grouping_sets
    summaries = {name: spec.required_summary for name, spec in specs.items() if spec}
    if other_sets or scan.weights or len(axes) < len(scan.variables):
        return None
    if isinstance(scan.source, pl.DataFrame) and (
        scan.source.height < scan.config.min_value_count_row_count
        or "sketch" not in summaries.values()
    ):
        return None
    pending = [axis for axis in axes if summaries.get(axis.name, "nothing") != "nothing"]
    value_axes = tuple(CategoricalAxis(a.variable) if a in pending else a for a in axes)
    if (sample := read_sample(scan)).height < scan.config.value_sample_row_count // 2:
        return None  # That was the whole stream.
    if not (table := count_by_value(replace(request, grouping_sets=[value_axes]), sample)):
        return None
    cell_scan = replace(create_cell_scan(table, scan.nulls), variables=scan.variables)
    fitted = fit_binned_axes(cell_scan, specs)
    cells = table.frame.with_columns(
        fitted[axis.name].build_cell_expression().alias(axis.key) for axis in pending
    )
    axes = tuple(fitted[axis.name] if axis in pending else axis for axis in axes)
    return CountTable(axes, sum_cells(cells, axes), None)


def _sample_partition(size: int, scan: Scan) -> pl.DataFrame:
    if isinstance(scan.source, pl.DataFrame):
        return _thin_rows(size, [scan.collect_rows()])
    return _thin_rows(size, [scan.read_head(_HEAD_ROWS_PER_SAMPLED_ROW * size)])


def _thin_rows(size: int, frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    rows = pl.concat(frames) if frames[1:] else frames[0]
    # An even stride would alias with alternating rows.
    stride = rows.height // size | 1
    return rows[np.arange(0, rows.height, stride, dtype=np.uint32)] if stride > 1 else rows
