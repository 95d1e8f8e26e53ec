"""Run a physical plan's aggregator, and plan again as a stream reveals its size and its values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from polars_probest.execution.aggregators.base import Aggregator
from polars_probest.execution.aggregators.group_by import GroupByAggregator, PartialCounts
from polars_probest.execution.aggregators.sort import SortAggregator
from polars_probest.execution.kernel.status import kernel_monitor
from polars_probest.execution.planner import PhysicalPlan, create_physical_plan
from polars_probest.execution.request import CountRequest
from polars_probest.execution.scan import drop_missing_rows
from polars_probest.execution.source import SourceStatistics
lazy from polars_probest.execution.aggregators.dense import DenseAggregator

type _EncodedAggregator = Aggregator[Any, PartialCounts]


@dataclass(eq=False)
class AdaptiveState:
    # The dense or sort aggregator of this thread, and its state.
    aggregator: _EncodedAggregator | None = None
    encoded_state: Any = None
    replan_count: int = 0
    fallback_row_count: int = 0
    # From the group-by, and from aggregators that were replaced.
    grouped_counts: PartialCounts | None = None
    flushed_counts: list[PartialCounts] = field(default_factory=list)


class AdaptiveAggregator(Aggregator[AdaptiveState, list[pl.DataFrame]]):
    """Gives each batch to the planned aggregator, and that one's fallback rows to the group-by."""

    label, batch_options = GroupByAggregator.label, GroupByAggregator.batch_options

    def __init__(
        self, request: CountRequest, statistics: SourceStatistics, plan: PhysicalPlan
    ) -> None:
        self._request, self._statistics = request, statistics
        self._group_by = GroupByAggregator(request)
        # Threads share it, so that their states have the same dictionaries and merge as arrays.
        self._shared_aggregator = self._create_aggregator(plan)
        self._is_provisional = plan.is_provisional
        self._read_row_count = self._planned_row_count = 0
        self._recorded_row_count = statistics.row_count or 0
        # A table without a required variable cannot drop its cells afterwards, so rows are dropped.
        names_by_set = [{axis.name for axis in axes} for axes in request.grouping_sets]
        self._row_filter_variables = [
            variable
            for variable in request.scan.required_variables
            if variable is not request.event
            and not all(variable.name in names for names in names_by_set)
        ]

    def update_state(
        self, state: AdaptiveState | None, batch: pl.DataFrame, row_offset: int
    ) -> AdaptiveState:
        state = state or AdaptiveState()
        fallback_rows = self.count_encodable_rows(state, batch)
        state.grouped_counts = self._group_by.add_rows(state.grouped_counts, fallback_rows)
        return state

    def count_encodable_rows(
        self, state: AdaptiveState, batch: pl.DataFrame
    ) -> Sequence[pl.DataFrame | None]:
        """Add to `state` without any group-by, and return each grouping set's remaining rows."""
        config = self._request.scan.config
        self._read_row_count += batch.height
        batch = drop_missing_rows(batch, self._row_filter_variables)
        is_plan_outdated = self._is_provisional and self._read_row_count > self._planned_row_count
        if is_plan_outdated and not self._shared_aggregator:
            # Threads plan concurrently, since none may wait for another. The first result wins.
            row_count = self._estimate_row_count()
            aggregator = self._replan_aggregator(batch)
            self._shared_aggregator = self._shared_aggregator or aggregator
            if batch.height >= config.min_encoded_row_count:
                self._planned_row_count = row_count
        if not state.aggregator and state.replan_count <= config.max_replan_count:
            state.aggregator = self._shared_aggregator
        if not (state.aggregator and batch.height):
            return [batch] * len(self._request.grouping_sets)

        state.encoded_state = state.aggregator.update_state(state.encoded_state, batch, 0)
        fallback_rows: list[pl.DataFrame | None] = state.encoded_state.fallback_rows
        max_fallback_count = max(batch.height / 16, config.sample_row_count)
        if any(
            r is not None and r is not batch and r.height > max_fallback_count
            for r in fallback_rows
        ):
            # The values have left the dictionaries, as they do in sorted data.
            state.flushed_counts.append(state.aggregator.finalize_state(state.encoded_state))
            state.encoded_state, state.replan_count = None, state.replan_count + 1
            can_replan = state.replan_count <= config.max_replan_count
            state.aggregator = self._replan_aggregator(batch) if can_replan else None
        return fallback_rows

    def merge_states(self, states: Sequence[AdaptiveState]) -> AdaptiveState:
        merged = AdaptiveState()
        states_by_aggregator: dict[_EncodedAggregator, list[Any]] = {}
        for state in states:
            merged.flushed_counts += state.flushed_counts
            merged.flushed_counts += [state.grouped_counts] if state.grouped_counts else []
            if state.aggregator and state.encoded_state:
                states_by_aggregator.setdefault(state.aggregator, []).append(state.encoded_state)
        for aggregator, encoded_states in states_by_aggregator.items():
            merged_state = aggregator.merge_states(encoded_states)
            merged.flushed_counts.append(aggregator.finalize_state(merged_state))
        return merged

    def finalize_state(self, state: AdaptiveState) -> list[pl.DataFrame]:
        self._record_read_rows()
        return self._group_by.finalize_state(self._group_by.merge_states(state.flushed_counts))

    def _estimate_row_count(self) -> int:
        """Return the source's estimate. A stream that has exceeded it may double again."""
        row_count = self._statistics.row_count or 0
        return row_count if self._read_row_count <= row_count else 2 * self._read_row_count

    def _record_read_rows(self) -> None:
        """Report the rows beyond the source's estimate to `kernel_monitor`."""
        if (row_count := self._read_row_count - self._recorded_row_count) > 0:
            self._recorded_row_count += row_count
            kernel_monitor.record_job(row_count, sum(map(len, self._request.grouping_sets)))

    def _replan_aggregator(self, batch: pl.DataFrame) -> _EncodedAggregator | None:
        """Plan with `batch` as the sample."""
        request = self._request
        self._record_read_rows()
        statistics = self._statistics._replace(row_count=self._estimate_row_count(), sample=batch)
        return self._create_aggregator(
            create_physical_plan(request, statistics, kernel_monitor.status)
        )

    def _create_aggregator(self, plan: PhysicalPlan) -> _EncodedAggregator | None:
        request = self._request
        match plan.aggregator, plan.dictionaries:
            case "dense", dictionaries:
                backend = request.scan.backend
                return kernel_monitor.try_compile(
                    backend, lambda: DenseAggregator(request, dictionaries, plan.layouts)
                )
            case "sort", [table] if table:
                return SortAggregator(request, table)
        return None
