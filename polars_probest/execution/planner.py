"""Decide how the rows of a request are counted. Nothing here reads a source or changes state."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl

from polars_probest.execution.aggregators.encoded import Dictionaries
from polars_probest.execution.aggregators.layouts import Layout, count_cells, create_layouts
from polars_probest.execution.config import AggregatorName
from polars_probest.execution.dictionary import ColumnDictionary
from polars_probest.execution.kernel.status import KernelStatus
from polars_probest.execution.request import CountRequest
from polars_probest.execution.source import SourceStatistics
from polars_probest.schema.axis import Axis, CategoricalAxis
from polars_probest.schema.grid import compute_flat_indices
from polars_probest.schema.integer_range import IntegerRange

type DriverName = Literal["marginalize", "partitions", "lazy_plan", "query", "stream", "batches"]

_EVENT_RANGE = IntegerRange(0, 2)


@dataclass(frozen=True)
class PhysicalPlan:
    """How to count.

    | driver | what it does |
    |---|---|
    | `marginalize` | sums the cells of a count table |
    | `partitions` | plans and counts each partition in a worker |
    | `lazy_plan` | returns the group-by as a LazyFrame |
    | `query` | collects the group-by |
    | `stream` | aggregates on the threads that read the rows, then groups the fallback rows |
    | `batches` | aggregates slices of the rows in parallel |
    """

    driver: DriverName
    aggregator: AggregatorName = "group_by"
    # Whether a sample of the rows, or more rows, could select another aggregator.
    is_provisional: bool = False
    # For each grouping set; None for one that is left to the group-by.
    dictionaries: tuple[Dictionaries | None, ...] = field(default=(), repr=False, compare=False)
    # For the dense aggregator, the array that counts each grouping set.
    layouts: Sequence[Layout | None] = field(default=(), repr=False, compare=False)


def create_physical_plan(
    request: CountRequest, source_statistics: SourceStatistics, kernel_status: KernelStatus
) -> PhysicalPlan:
    """Select the driver and the aggregator. This is the only function that does so."""
    scan, config = request.scan, request.scan.config
    kind, row_count, sample, thread_count = source_statistics
    if kind in ("counts", "partitions"):
        return PhysicalPlan("marginalize" if kind == "counts" else "partitions")

    # The caller may demand an array-based aggregator, whatever the number of rows.
    is_demanded = scan.backend == "kernel" or config.forced_aggregator in ("dense", "sort")
    if (
        kind == "stream"
        and request.accepts_lazy_counts
        and not (is_demanded or request.pending_bins)
    ):
        return PhysicalPlan("lazy_plan")

    is_single_table = len(request.grouping_sets) == 1
    batch_driver: DriverName = "stream" if kind == "stream" and is_single_table else "batches"
    is_small = kind == "memory" and (row_count or 0) < config.min_encoded_row_count
    can_encode = (
        scan.backend != "polars"
        and config.forced_aggregator != "group_by"
        and all(request.grouping_sets)
        and (is_demanded or not is_small)
    )
    expected_row_count = config.min_kernel_row_count if row_count is None else row_count
    uses_kernel = kernel_status.should_use_kernel(scan.backend, expected_row_count, config)
    if kind == "stream" and request.max_cell_count is not None and not (can_encode and uses_kernel):
        # Only this driver sees the cells of the group-by before the last row.
        return PhysicalPlan("batches")
    if can_encode:
        if sample is None or (sample.height < config.min_encoded_row_count and not is_demanded):
            return PhysicalPlan(batch_driver, is_provisional=True)
        if config.forced_aggregator == "dense" or (uses_kernel and not config.forced_aggregator):
            max_cell_count = config.max_dense_bytes // (16 * thread_count)
            tables = _create_dense_dictionaries(request, sample, row_count or 0, max_cell_count)
            if any(tables):
                layouts = create_layouts(tables, (row_count or 0) // thread_count, max_cell_count)
                return PhysicalPlan(batch_driver, "dense", dictionaries=tables, layouts=layouts)
        can_sort = is_single_table and not scan.weights and config.forced_aggregator != "dense"
        if can_sort and (sort_dictionaries := _create_sort_dictionaries(request, sample)):
            return PhysicalPlan(batch_driver, "sort", dictionaries=(sort_dictionaries,))
        if kind == "stream":
            return PhysicalPlan(batch_driver, is_provisional=True)

    is_long_scan = kind == "stream" and (row_count or 0) > config.max_query_row_count
    return PhysicalPlan("query" if is_single_table and not is_long_scan else batch_driver)


def _create_dense_dictionaries(
    request: CountRequest, sample: pl.DataFrame, row_count: int, remaining_cell_count: int
) -> tuple[Dictionaries | None, ...]:
    """Return the dictionaries of each grouping set whose array is small enough, and else None."""
    config = request.scan.config
    cell_budget = config.dense_cells_per_row * row_count
    cell_budget = min(config.max_dense_cell_count, max(config.min_dense_cell_budget, cell_budget))
    is_crossed = bool(request.event) or max(map(len, request.grouping_sets)) > 1
    dictionaries_by_axis = {
        axis: ColumnDictionary.from_sample(
            axis, sample[axis.key], cell_budget, config, is_crossed=is_crossed
        )
        for axis in request.axes
    }
    event_dictionaries = [ColumnDictionary(axis, _EVENT_RANGE) for axis in request.event_axes]
    tables: list[Dictionaries | None] = []
    for axes in request.grouping_sets:
        key_dictionaries = [found for axis in axes if (found := dictionaries_by_axis[axis])]
        table = (*event_dictionaries, *key_dictionaries)
        cell_count = count_cells(table)
        is_complete = len(key_dictionaries) == len(axes)
        fits = is_complete and cell_count <= min(cell_budget, remaining_cell_count)
        remaining_cell_count -= cell_count if fits else 0
        tables.append(table if fits else None)
    return tuple(tables)


def _create_sort_dictionaries(request: CountRequest, sample: pl.DataFrame) -> Dictionaries | None:
    """Return dictionaries if the keys are integers and nearly every row is in a cell of its own."""
    config, [axes] = request.scan.config, request.grouping_sets
    step = 1 + sample.height // config.sample_row_count
    indices = np.arange(1, sample.height, step, dtype=np.uint32)
    # Each sampled row, then the row before each.
    indices = np.concatenate([indices, indices - 1])
    columns = [sample[axis.key][indices] for axis in axes if isinstance(axis, CategoricalAxis)]
    ranges = _widen_ranges([found for found in map(IntegerRange.from_column, columns) if found])
    if len(ranges) < len(axes):
        return None
    codes = [*map(IntegerRange.encode_column, ranges, columns, strict=True)]
    cells, previous_cells = np.split(compute_flat_indices(ranges, codes), 2)
    is_sparse = len(np.unique(cells)) > config.min_sort_distinct_fraction * len(cells)
    # A hash table is fast on long runs of one cell.
    if config.forced_aggregator or (is_sparse and np.mean(cells == previous_cells) < 0.9):
        all_axes: list[Axis] = [*request.event_axes, *axes]
        all_ranges = [_EVENT_RANGE] * len(request.event_axes) + ranges
        return tuple(map(ColumnDictionary, all_axes, all_ranges, strict=True))
    return None


def _widen_ranges(ranges: list[IntegerRange]) -> list[IntegerRange]:
    """Share the unused bits of a flat index among `ranges`, as margins for unsampled values.

    Return an empty list if they need more than 61 bits. The other two are for an event.
    """
    required_bits = [(2 * integer_range.code_count).bit_length() for integer_range in ranges]
    if not ranges or (spare_bits := (61 - sum(required_bits)) // len(ranges)) < 0:
        return []
    lengths = [2 ** (bits + spare_bits) - 2 for bits in required_bits]
    return [
        IntegerRange(integer_range.minimum - (length - integer_range.length) // 2, length)
        for integer_range, length in zip(ranges, lengths, strict=True)
    ]
