"""Choose the bins of each variable of a density model, and count its marginal on all rows."""

import math
from dataclasses import replace

import numpy as np

from polars_probest.exceptions import ProbError
from polars_probest.execution.automatic import fit_automatic_axis
from polars_probest.execution.executor import count_grouping_sets
from polars_probest.execution.scan import Scan
from polars_probest.execution.summary import fit_binned_axes, summarize_columns
from polars_probest.execution.weights import (
    format_sample_size_error,
    is_known_distribution,
)
from polars_probest.models.density.marginal import Marginal
from polars_probest.models.density.mixture import MAX_STATE_COUNT
from polars_probest.schema.axis import Axis, BinnedAxis, CategoricalAxis
from polars_probest.schema.binning.sketch import ColumnSummary
from polars_probest.schema.binning.specs import Bins, BinsByVariable
from polars_probest.schema.numeric_domain import is_binnable_dtype

_MAX_TOTAL_STATE_COUNT = 2048
_MAX_BIN_COUNT, _MAX_FINE_BIN_COUNT = 24, 250
_MIN_TAIL_BIN_ROW_COUNT = 20
# A known distribution is smoothed as a sample of this size would be.
_KNOWN_DISTRIBUTION_ROW_COUNT = 1e9


def fit_marginals(
    scan: Scan, specs: BinsByVariable, sample_row_count: int, copy_count: float
) -> list[Marginal]:
    """Fit the axes and count each. `copy_count` is the mean number of copies of a row."""
    axes, fine_axes = _fit_axes(scan, specs, sample_row_count)
    tables = count_grouping_sets(scan, [(axis,) for axis in (*axes, *fine_axes)])
    fine_tables = {table.axes[0].name: table for table in tables[len(axes) :]}
    row_count = tables[0].sample_size
    if is_known_distribution(scan.weights):
        row_count = _KNOWN_DISTRIBUTION_ROW_COUNT
    elif row_count is None:
        assert scan.weights
        raise ProbError(format_sample_size_error(scan.weights, "`fit_density`"))
    max_state_count = min(MAX_STATE_COUNT, _MAX_TOTAL_STATE_COUNT // len(axes))
    return [
        replace(
            Marginal.from_counts(table, row_count / copy_count, max_state_count),
            fine_counts=fine_tables.get(table.axes[0].name),
        )
        for table in tables[: len(axes)]
    ]


def _fit_axes(
    scan: Scan, specs: BinsByVariable, sample_row_count: int
) -> tuple[list[Axis], list[Axis]]:
    """Return the axis of each variable, and a finer one for each that is binned automatically."""
    bin_count = int(np.clip(round(sample_row_count ** (1 / 3)), 2, _MAX_BIN_COUNT))
    fine_bin_count = int(np.clip(sample_row_count // 10, 1, _MAX_FINE_BIN_COUNT))
    tail_levels = _compute_tail_levels(bin_count, _MIN_TAIL_BIN_ROW_COUNT / sample_row_count)
    fine_tail_levels = _compute_tail_levels(fine_bin_count, 1 / sample_row_count)
    ordered = [variable.name for variable in scan.variables if is_binnable_dtype(variable.dtype)]
    summaries = summarize_columns(scan, dict.fromkeys(ordered, Bins.quantiles(bin_count)))
    declared_axes = fit_binned_axes(scan, specs)
    axes: list[Axis] = []
    fine_axes: list[Axis] = []
    for variable in scan.variables:
        summary = summaries.get(variable.name)
        axis: Axis = CategoricalAxis(variable)
        if summary and variable.name in declared_axes:
            axis = _bound_edges(declared_axes[variable.name], summary)
        elif variable.name not in specs and summary and summary.sketch:
            axis = fit_automatic_axis(variable, summary.sketch, bin_count, tail_levels)
            fine = fit_automatic_axis(variable, summary.sketch, fine_bin_count, fine_tail_levels)
            if isinstance(axis, BinnedAxis) and isinstance(fine, BinnedAxis):
                fine_axes.append(replace(axis, edges=tuple(sorted({*axis.edges, *fine.edges}))))
        axes.append(axis)
    return axes, fine_axes


def _compute_tail_levels(bin_count: int, min_proportion: float) -> list[float]:
    """Return quantile levels that split the outer bins, so that a long tail is not uniform."""
    levels = 4.0 ** -np.arange(1, 4) / bin_count
    levels = levels[levels >= min_proportion]
    return [*levels, *(1 - levels)]


def _bound_edges(axis: BinnedAxis, summary: ColumnSummary) -> Axis:
    """Return `axis` with finite edges that enclose the values of `summary`."""
    edges = [edge for edge in axis.edges if math.isfinite(edge)]
    low, high = map(float if axis.domain.is_float else int, [summary.minimum, summary.maximum])
    bounds = [low, axis.domain.get_adjacent_value(high), *edges]
    return replace(axis, edges=tuple(sorted({min(bounds), *edges, max(bounds)})))
