"""Count with Polars' group-by. It defines counting, and takes the rows that others cannot."""

import math
from collections.abc import Sequence
from itertools import batched, chain

import polars as pl

from polars_probest import polars_compat
from polars_probest.execution.aggregators.base import Aggregator, BatchOptions
from polars_probest.execution.count_table import sum_cells
from polars_probest.execution.request import (
    EVENT_COUNT,
    EVENT_PREFIX,
    INVALID_EVENTS,
    CountRequest,
    GroupingSet,
)
from polars_probest.execution.weights import COUNT, WEIGHT
from polars_probest.schema.variables import Variable

# For each grouping set, frames of cells that are still to be summed.
type PartialCounts = list[list[pl.DataFrame]]

_MAX_PARTIAL_FRAME_COUNT = 64
# Each concurrent query takes about a megabyte.
_MAX_CONCURRENT_QUERY_COUNT = 32


def build_count_plan(rows: pl.LazyFrame, axes: GroupingSet, request: CountRequest) -> pl.LazyFrame:
    """Return one row per occupied cell of `axes`. An invalid weight makes its count non-finite."""
    measures = [measure.alias(name) for name, measure in _build_measures(request).items()]
    if not axes:
        return rows.select(measures)
    return rows.group_by(axis.build_cell_expression().alias(axis.key) for axis in axes).agg(
        measures
    )


def _build_measures(request: CountRequest) -> dict[str, pl.Expr]:
    if request.weights is None:
        return _build_unweighted_measures(request.event)
    weight = pl.when(pl.col(WEIGHT) >= 0).then(WEIGHT).otherwise(float("nan"))
    row_measures = request.build_row_measures() | {COUNT: weight}
    if request.event is None:
        return {name: measure.sum() for name, measure in row_measures.items()}
    event = pl.col(request.event.key)
    measures = {
        prefix + name: pl.when(is_included).then(measure).sum()
        for prefix, is_included in [
            ("", event.is_not_null()),
            (EVENT_PREFIX, event.cast(pl.Boolean)),
        ]
        for name, measure in row_measures.items()
    }
    # Products keep an invalid weight visible, and sum alike where the event always holds.
    measures[COUNT] = (weight * event.is_not_null()).sum()
    measures[EVENT_COUNT] = (weight * event.cast(pl.Boolean).fill_null(False)).sum()
    if request.event.dtype != pl.Boolean:
        measures[INVALID_EVENTS] = (~event.is_between(0, 1) & (weight > 0)).any().cast(pl.Int64)
    return measures


def _build_unweighted_measures(event: Variable | None) -> dict[str, pl.Expr]:
    # Polars counts in UInt32, which would wrap in later sums.
    if event is None:
        return {COUNT: pl.len().cast(pl.Int64)}
    value = pl.col(event.key)
    measures = {COUNT: value.count().cast(pl.Int64)}
    if event.dtype == pl.Boolean:
        return measures | {EVENT_COUNT: value.sum().cast(pl.Int64)}
    # The bitwise OR of integers is 0 or 1 only if all of them are.
    is_invalid = ~value.bitwise_or().is_between(0, 1)
    return measures | {
        EVENT_COUNT: value.cast(pl.Int64, strict=False).sum(),
        INVALID_EVENTS: is_invalid.cast(pl.Int64).fill_null(0),
    }


class GroupByAggregator(Aggregator[PartialCounts, list[pl.DataFrame]]):
    label = "counting"
    batch_options = BatchOptions(max_row_count=2**24)

    def __init__(self, request: CountRequest) -> None:
        self._request = request

    def update_state(
        self, state: PartialCounts | None, batch: pl.DataFrame, row_offset: int
    ) -> PartialCounts:
        return self.add_rows(state, [batch] * len(self._request.grouping_sets))

    def add_rows(
        self, state: PartialCounts | None, rows_by_set: Sequence[pl.DataFrame | None]
    ) -> PartialCounts:
        """Count different rows into each grouping set, or none."""
        grouping_sets = self._request.grouping_sets
        state = state or [[] for _ in grouping_sets]
        tasks = [(index, rows) for index, rows in enumerate(rows_by_set) if rows is not None]
        for concurrent_tasks in batched(tasks, _MAX_CONCURRENT_QUERY_COUNT, strict=False):
            plans = [
                build_count_plan(rows.lazy(), grouping_sets[index], self._request)
                for index, rows in concurrent_tasks
            ]
            results = self._collect_plans(plans, max(rows.height for _, rows in concurrent_tasks))
            for (index, _), cells in zip(concurrent_tasks, results, strict=True):
                merged, *unmerged = state[index] = [*state[index], cells]
                # Merging only once the new cells outnumber the merged ones keeps the work linear.
                is_outnumbered = sum(map(len, unmerged)) > max(merged.height, 2**16)
                if is_outnumbered or len(unmerged) > _MAX_PARTIAL_FRAME_COUNT:
                    state[index] = [self._sum_frames(state[index], grouping_sets[index])]
                self._request.check_cell_limit(state[index][0].height)
        return state

    def count_plan(self, rows: pl.LazyFrame, row_count: int | None) -> list[pl.DataFrame]:
        """Count the only grouping set in one query over `rows`, of which there are `row_count`."""
        [axes] = self._request.grouping_sets
        plan = build_count_plan(rows, axes, self._request)
        return self._collect_plans([plan], math.inf if row_count is None else row_count)

    def merge_states(self, states: Sequence[PartialCounts]) -> PartialCounts:
        return [[*chain.from_iterable(frames)] for frames in zip(*states, strict=True)]

    def finalize_state(self, state: PartialCounts) -> list[pl.DataFrame]:
        return [*map(self._sum_frames, state, self._request.grouping_sets, strict=True)]

    def _sum_frames(self, frames: Sequence[pl.DataFrame], axes: GroupingSet) -> pl.DataFrame:
        frames = [cells for cells in frames if cells.height] or frames[:1]
        if len(frames) == 1:
            return frames[0]
        plan = sum_cells(pl.concat(frames).lazy(), axes)
        return self._collect_plans([plan], sum(map(len, frames)))[0]

    def _collect_plans(self, plans: Sequence[pl.LazyFrame], row_count: float) -> list[pl.DataFrame]:
        if row_count < self._request.scan.config.min_encoded_row_count:
            return [polars_compat.collect_in_memory(plan, 0) for plan in plans]
        return pl.collect_all(plans, engine="streaming")
