"""Intervals for quantiles: order statistics, on the effective sample size (Woodruff's method)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from polars_probest.estimators.groups import factorize_keys
from polars_probest.estimators.survey_design import (
    count_sample,
    has_survey_design,
    read_weight_sums,
)
from polars_probest.execution.factor import Factor
from polars_probest.execution.quantiles import compute_group_quantiles
from polars_probest.execution.request import CountRequest
from polars_probest.execution.weights import COUNT, is_survey
from polars_probest.schema.axis import CategoricalAxis, FloatArray
from polars_probest.schema.variables import Variable, make_unique_name
from polars_probest.stats.design import SamplingDesign
from polars_probest.stats.precision import estimate_precision
from polars_probest.stats.proportions import compute_quantile_level_bounds


def compute_quantile_intervals(
    request: CountRequest,
    groups: pl.DataFrame,
    levels: FloatArray,
    quantiles: pl.Series,
    confidence_level: float,
) -> list[pl.Series]:
    """Return `ci_low` and `ci_high` for the `quantiles` of the last variable of the scan.

    `quantiles` holds the value at each of `levels` for each of `groups` in turn.
    """
    names = "ci_low", "ci_high"
    if not groups.height:
        return [quantiles.alias(name) for name in names]
    sample_sizes = groups[COUNT].to_numpy().astype(float)[:, None]
    if has_survey_design(request) or is_survey(request.weights):
        sample_sizes = _estimate_sample_sizes(request, groups, levels, quantiles, confidence_level)
    bound_levels = np.stack(
        compute_quantile_level_bounds(levels, sample_sizes, confidence_level), -1
    )
    _, bounds = compute_group_quantiles(
        request.scan,
        request.get_axes("given"),
        np.nan_to_num(bound_levels).reshape(groups.height, -1),
    )
    indices = pl.Series(np.arange(len(bounds))).scatter(
        np.flatnonzero(np.isnan(bound_levels)), None
    )
    return [bounds.gather(indices[side::2]).alias(name) for side, name in enumerate(names)]


def _estimate_sample_sizes(
    request: CountRequest,
    groups: pl.DataFrame,
    levels: FloatArray,
    quantiles: pl.Series,
    confidence_level: float,
) -> FloatArray:
    """Return, by group and level, the sample size of the proportion at or below the quantile."""
    request = _add_rank_axis(request, groups, quantiles, len(levels))
    cells, design = count_sample(request)
    design = design or SamplingDesign.create_unstratified(cells.height)
    cell_groups = factorize_keys(cells, request.get_axes("given"))
    # Groups whose weights are all 0 have cells, but no quantiles.
    totals, ranks = read_weight_sums(cells), cells[request.axes[-1].key].to_numpy()
    is_listed = cell_groups.sum_by_group(totals.weights) > 0
    sizes = []
    for level in levels:
        events = totals.scale_weights((ranks <= np.count_nonzero(levels < level)).astype(float))
        precision = estimate_precision(design, totals, events, cell_groups)
        sizes.append(precision.compute_interval_sizes(confidence_level)[is_listed])
    return np.column_stack(sizes)


def _add_rank_axis(
    request: CountRequest, groups: pl.DataFrame, quantiles: pl.Series, level_count: int
) -> CountRequest:
    """Add a last axis: the number of its group's `quantiles` that each row's value exceeds."""
    scan, given = request.scan, request.get_axes("given")
    first_indices = np.arange(groups.height) * level_count
    factor = Factor.from_cells(
        given, groups, first_indices, 0, scan.config.max_dense_factor_cell_count
    )

    def build_rank(read: Callable[[Variable], pl.Expr]) -> pl.Expr:
        codes = [axis.build_code_expression(read(axis.variable)) for axis in factor.axes]
        first_index = factor.build_gather_expression(codes) if given else pl.lit(0)
        value = scan.variables[-1].build_value_expression(read(scan.variables[-1]))
        exceeds = [value > pl.lit(quantiles).gather(first_index + i) for i in range(level_count)]
        return pl.sum_horizontal(exceeds, ignore_nulls=False).cast(pl.Int32)

    name = make_unique_name("rank", [variable.name for variable in scan.variables])
    rank = Variable(name, pl.Int32(), build_rank(lambda variable: variable.source_expression))
    source = scan.source
    if scan.is_evaluated:
        assert isinstance(source, pl.DataFrame | pl.LazyFrame)
        source = source.with_columns(build_rank(lambda v: pl.col(v.key)).alias(rank.key))
    variables, required = (*scan.variables[:-1], rank), (*scan.required_variables[:-1], rank)
    scan = replace(scan, source=source, variables=variables, required_variables=required)
    return replace(request, scan=scan, grouping_sets=[(*request.axes, CategoricalAxis(rank))])
