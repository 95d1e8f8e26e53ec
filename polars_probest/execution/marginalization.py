"""Answer a count request from a stored count table, by summing out the other axes."""

from dataclasses import replace

import polars as pl

from polars_probest.execution.count_table import CountTable, get_measure_names, sum_cells
from polars_probest.execution.request import EVENT_PREFIX, INVALID_EVENTS, CountRequest
from polars_probest.execution.scan import Nulls, Scan
from polars_probest.execution.weights import COUNT, WEIGHT, Weights, is_survey
from polars_probest.schema.variables import Variable


def marginalize_counts(request: CountRequest) -> list[pl.DataFrame]:
    """Return the cells of each grouping set. The source of `request` must be a `CountTable`."""
    counts = request.scan.source
    assert isinstance(counts, CountTable)
    cells = _add_event_measures(counts, request.event) if request.event else counts.frame
    return [
        cells if len(axes) == len(counts.axes) else sum_cells(cells, axes)
        for axes in request.grouping_sets
    ]


def create_cell_scan(counts: CountTable, nulls: Nulls) -> Scan:
    """Return a scan with one weighted row per cell of `counts`, for calls that sample rows.

    A bin is represented by its lowest value. Survey weights become frequencies that sum to their
    effective sample size.
    """
    cells = counts.get_occupied_cells()
    weights = counts.weights or Weights(Variable("rows", pl.Int32(), pl.lit(1)), "frequency")
    weight_scale = 1.0
    if is_survey(weights) and cells.height:
        weight_scale = (counts.sample_size or 0) / counts.total_weight
        scaled_weight = weights.variable.source_expression * weight_scale
        weights = Weights(Variable(weights.variable.name, pl.Float64(), scaled_weight), "frequency")
    columns = [axis.get_cell_values(cells[axis.key]) for axis in counts.axes]
    rows = pl.DataFrame([*columns, (cells[COUNT] * weight_scale).alias(WEIGHT)])
    return replace(Scan.from_counts(counts, nulls), weights=weights).bind_evaluated_rows(rows)


def _add_event_measures(counts: CountTable, event: Variable) -> pl.DataFrame:
    """Return the occupied cells with the measures of `event`, an expression of their levels."""
    cells = counts.frame.filter(pl.col(COUNT) > 0)
    levels = pl.DataFrame([cells[axis.key].alias(axis.name) for axis in counts.axes])
    value = pl.lit(levels.with_columns(event.source_expression.alias(event.key))[event.key])
    measures = {
        prefix + name: pl.when(is_included).then(name).otherwise(0)
        for prefix, is_included in [
            ("", value.is_not_null()),
            (EVENT_PREFIX, value.cast(pl.Boolean)),
        ]
        for name in get_measure_names(cells)
    }
    if event.dtype != pl.Boolean:
        measures[INVALID_EVENTS] = (~value.is_between(0, 1)).cast(pl.Int64).fill_null(0)
    return cells.with_columns(**measures)
