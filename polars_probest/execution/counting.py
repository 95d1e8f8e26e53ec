"""Execute a count request whose edges are fitted: plan, count, and validate the counts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.aggregators.adaptive import AdaptiveAggregator, AdaptiveState
from polars_probest.execution.aggregators.group_by import GroupByAggregator, build_count_plan
from polars_probest.execution.constraints import (
    FrameConstraint,
    check_constraints,
    create_event_constraint,
    create_level_count_constraint,
)
from polars_probest.execution.count_table import CountTable
from polars_probest.execution.drivers import run_aggregator, summarize_batches
from polars_probest.execution.kernel.status import kernel_monitor
from polars_probest.execution.marginalization import marginalize_counts
from polars_probest.execution.parallel import map_batches_with_state
from polars_probest.execution.planner import PhysicalPlan, create_physical_plan
from polars_probest.execution.request import INVALID_EVENTS, CountRequest, GroupingSet
from polars_probest.execution.scan import Scan, build_non_missing_predicate, drop_missing_rows
from polars_probest.execution.source import SourceStatistics, get_source_kind
from polars_probest.execution.weights import COUNT, WEIGHT_OVERFLOW_MESSAGE
from polars_probest.progress import track_progress
from polars_probest.schema.axis import CategoricalAxis

_FLOAT_PREVIEW_ROW_COUNT = 20_000


def count_tables(request: CountRequest) -> list[CountTable]:
    """Return the table of each grouping set of `request`, whose edges must be fitted."""
    grouping_sets, distinct_sets = request.grouping_sets, [*dict.fromkeys(request.grouping_sets)]
    request = replace(request, grouping_sets=distinct_sets, accepts_lazy_counts=False)
    frames = _count_source(request)
    if request.weights and not math.isfinite(frames[0][COUNT].sum()):
        # This pass raises an error that names the value, unless every weight is valid.
        summarize_batches(request.scan, "checking weights", len, len)
        raise ProbError(WEIGHT_OVERFLOW_MESSAGE)
    tables = {
        axes: CountTable(axes, _finalize_counts(cells, axes, request), request.weights)
        for axes, cells in zip(distinct_sets, frames, strict=True)
    }
    return [tables[axes] for axes in grouping_sets]


def build_lazy_counts(request: CountRequest) -> pl.LazyFrame | None:
    """Return the cells of the only grouping set as a plain plan, if the planner selects that."""
    statistics = SourceStatistics(get_source_kind(request.scan.source))
    request = replace(request, accepts_lazy_counts=True)
    if create_physical_plan(request, statistics, kernel_monitor.status).driver != "lazy_plan":
        return None
    [axes] = request.grouping_sets
    cells = build_count_plan(request.scan.build_plan(), axes, request)
    if request.weights:
        message = request.weights.format_invalid_message("a negative, NaN, infinite or null value")
        is_invalid = ~pl.col(COUNT).sum().is_finite()
        cells = check_constraints(cells, [FrameConstraint(is_invalid.cast(pl.Int8), 0, message)])
    return _finalize_counts(cells, axes, request)


def execute_plan(
    plan: PhysicalPlan, request: CountRequest, statistics: SourceStatistics
) -> list[pl.DataFrame]:
    """Return the cells of each grouping set, before the null policy is applied to them."""
    scan = request.scan
    # Aggregators are sent to workers, and must not carry the source.
    detached_request = replace(request, scan=scan.detach_source())
    match plan.driver:
        case "marginalize":
            return marginalize_counts(request)
        case "partitions":
            count_partition = partial(_count_partition, detached_request)
            return scan.reduce_partitions(
                count_partition, partial(_merge_partitions, detached_request)
            )
        case "query":
            return GroupByAggregator(request).count_plan(
                scan.build_plan(), statistics.row_count if statistics.kind == "memory" else None
            )
        case "stream":
            return _count_in_stream(request, AdaptiveAggregator(request, statistics, plan))
    return run_aggregator(scan, AdaptiveAggregator(request, statistics, plan))


def _count_source(request: CountRequest) -> list[pl.DataFrame]:
    """Collect the source's statistics, plan, and execute the plan."""
    if request.undeclared_floats:
        request = replace(request, scan=request.scan.make_repeatable())
        _reject_continuous_floats(request)
    statistics = _collect_statistics(request.scan)
    if create_physical_plan(request, statistics, kernel_monitor.status).is_provisional:
        request = replace(request, scan=(scan := request.scan.materialize_if_small()))
        if isinstance(scan.source, pl.DataFrame):
            statistics = _collect_statistics(scan)._replace(sample=scan.collect_rows())
    column_count = sum(map(len, request.grouping_sets))
    kernel_status = kernel_monitor.record_job(statistics.row_count or 0, column_count)
    plan = create_physical_plan(request, statistics, kernel_status)
    return execute_plan(plan, request, statistics)


def _collect_statistics(scan: Scan) -> SourceStatistics:
    kind = get_source_kind(scan.source)
    return SourceStatistics(kind, scan.estimated_row_count, None, pl.thread_pool_size())


def _reject_continuous_floats(request: CountRequest) -> None:
    """Refuse a continuous float from the first rows, before it makes a huge table."""
    scan = request.scan
    is_long_frame = isinstance(scan.source, pl.DataFrame) and (
        scan.source.height > _FLOAT_PREVIEW_ROW_COUNT
    )
    if is_long_frame or isinstance(scan.source, pl.LazyFrame):
        rows = scan.filter_valid_rows(scan.read_head(_FLOAT_PREVIEW_ROW_COUNT))
        rows = rows.with_columns(**{COUNT: 1})
        check_constraints(rows, [*map(create_level_count_constraint, request.undeclared_floats)])


def _count_in_stream(request: CountRequest, aggregator: AdaptiveAggregator) -> list[pl.DataFrame]:
    """Count one grouping set. The query itself groups the fallback rows as they come."""
    [axes] = request.grouping_sets

    def count_batch(state: AdaptiveState, batch: pl.DataFrame) -> pl.DataFrame | None:
        advance(batch.height)
        [fallback_rows] = aggregator.count_encodable_rows(state, batch)
        if fallback_rows is not None:
            # The query's own cells are not visible here, so its rows stand for them.
            state.fallback_row_count += fallback_rows.height
            request.check_cell_limit(state.fallback_row_count)
        return fallback_rows

    with track_progress(aggregator.label, "rows") as advance:
        states, grouped_cells = map_batches_with_state(
            request.scan.build_plan(),
            count_batch,
            AdaptiveState,
            partial(build_count_plan, axes=axes, request=request),
        )
    states.append(AdaptiveState(grouped_counts=[[grouped_cells]]))
    return aggregator.finalize_state(aggregator.merge_states(states))


def _count_partition(request: CountRequest, scan: Scan) -> list[pl.DataFrame]:
    return _count_source(replace(request, scan=scan))


def _merge_partitions(
    request: CountRequest, partitions: Sequence[list[pl.DataFrame]]
) -> list[pl.DataFrame]:
    return GroupByAggregator(request).finalize_state(
        [[*frames] for frames in zip(*partitions, strict=True)]
    )


def _finalize_counts[Frame: (pl.DataFrame, pl.LazyFrame)](
    cells: Frame, axes: GroupingSet, request: CountRequest
) -> Frame:
    """Drop the cells that the null policy excludes, and check the constraints of `request`."""
    names = {axis.name for axis in axes}
    required = [variable for variable in request.scan.required_variables if variable.name in names]
    if isinstance(cells, pl.DataFrame):
        cells = drop_missing_rows(cells, required)
    elif required:
        # No count is null. Mentioning it keeps Polars from pushing the filter down to the rows.
        cells = cells.filter(build_non_missing_predicate(required) | pl.col(COUNT).is_null())
    for axis in axes:
        if axis.variable.dtype.is_float() and isinstance(axis, CategoricalAxis):
            # The cell of 0.0 and -0.0 has the key of whichever came first.
            level = pl.col(axis.key)
            cells = cells.with_columns(pl.when(level == 0).then(level.abs()).otherwise(level))
    constraints = [
        create_level_count_constraint(v) for v in request.undeclared_floats if v.name in names
    ]
    if not request.event or request.event.dtype == pl.Boolean:
        return check_constraints(cells, constraints)
    constraints.append(create_event_constraint(request.event))
    return check_constraints(cells, constraints).drop(INVALID_EVENTS)
