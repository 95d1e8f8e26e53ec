"""The axes of a search, the sample that they are fitted to, and their count tables as arrays."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
import polars as pl

from polars_probest.estimators.search.axes import SearchAxis, fit_quantile_axes
from polars_probest.estimators.search.requests import parse_search_requests, select_grouping_sets
from polars_probest.estimators.search.sample import SearchSample
from polars_probest.execution.executor import execute_request
from polars_probest.execution.request import EVENT_COUNT, CountRequest
from polars_probest.execution.sampling import draw_sample
from polars_probest.execution.scan import Scan
from polars_probest.execution.summary import fit_binned_axes
from polars_probest.execution.weights import COUNT
from polars_probest.schema.axis import Axis, CategoricalAxis, CodeArray, FloatArray
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.levels import MAX_INTEGER_LEVEL_COUNT, concat_with_common_dtypes
from polars_probest.schema.numeric_domain import is_binnable_dtype
from polars_probest.schema.variables import Variable, make_unique_name

MAX_LEVEL_COUNT = 4096
# The tables of all pairs have at most this many cells, as far as pooling levels achieves that.
_PAIR_CELL_BUDGET = 2**23
# A frame up to the first size is its own sample. A larger one has a sample of the second.
_SAMPLE_ROW_COUNTS = 100_000, 2**16
# The fine and the coarse resolution of a quantity, and how far a segment's edges are rounded.
_BIN_COUNTS, _EDGE_TOLERANCE = (200, 10), 0.2

type AxisSet = tuple[SearchAxis, ...]
# The cells of a count table, and their codes on each axis.
type CodedCells = tuple[pl.DataFrame, list[CodeArray]]


@dataclass(frozen=True, eq=False)
class SearchSpace:
    # One for each frame.
    requests: Sequence[CountRequest]
    sample: SearchSample
    # For each variable: its axis in a table of its own, and its axis in the tables of pairs.
    fine_axes: Sequence[SearchAxis]
    coarse_axes: Sequence[SearchAxis]

    @classmethod
    def from_arguments(
        cls,
        scans: Sequence[Scan],
        event: object,
        variables: object,
        bins: IntoBins,
        cluster: object,
        max_pair_level_count: int | None,
    ) -> Self:
        """Sample one or two `scans`. `max_pair_level_count` is None if no pairs are counted."""
        requests, specs = parse_search_requests(
            scans, event, variables, bins, cluster, bool(max_pair_level_count)
        )
        event_key = requests[0].event.key if requests[0].event else None
        samples = [draw_sample(each.scan, event_key, *_SAMPLE_ROW_COUNTS).rows for each in requests]
        sample = reduce(concat_with_common_dtypes, samples)
        scan, names = requests[0].scan, requests[0].roles["outcome"]
        chosen_axes = fit_binned_axes(scan, specs)
        # Without an event no edge is shown, and rounding would only weaken associations.
        resolution = (_BIN_COUNTS[1:], 0) if event is None else (_BIN_COUNTS, _EDGE_TOLERANCE)
        searched = [replace(v, dtype=sample[v.key].dtype) for v in scan.variables[: len(names)]]
        quantile_axes = {
            v: fit_quantile_axes(v, sample, *resolution)
            for v in searched
            if is_binnable_dtype(v.dtype) and v.name not in specs
        }

        def fit_axis(variable: Variable, max_level_count: int, index: int) -> SearchAxis:
            if variable in quantile_axes:
                return quantile_axes[variable][index]
            if axis := chosen_axes.get(variable.name):
                max_edge_count = max(max_level_count // 4, MAX_INTEGER_LEVEL_COUNT)
                return SearchAxis.from_bins(axis.bind_variable(variable), sample, max_edge_count)
            return SearchAxis.from_levels(variable, sample, max_level_count)

        fine_axes = [fit_axis(variable, MAX_LEVEL_COUNT, 0) for variable in searched]
        level_count = max_pair_level_count or MAX_LEVEL_COUNT
        while True:
            coarse_axes = [fit_axis(variable, level_count, -1) for variable in searched]
            sizes = np.array([each.axis.code_count for each in coarse_axes])
            cell_count = (sizes.sum() ** 2 - sizes @ sizes) / 2
            if cell_count <= _PAIR_CELL_BUDGET or level_count <= MAX_INTEGER_LEVEL_COUNT:
                return cls(requests, SearchSample(samples, event_key), fine_axes, coarse_axes)
            level_count //= 2

    def count_tables(self, axis_sets: Sequence[AxisSet]) -> dict[AxisSet, FloatArray]:
        """Count each of `axis_sets`, in one pass per frame, regardless of clusters.

        An array has the shape (frames, measures, *code counts). The measures are the weight, and
        the weight of the events if there is an event.
        """
        names = [COUNT, EVENT_COUNT] if self.requests[0].event else [COUNT]
        tables = [
            np.empty((len(self.requests), len(names), *(each.axis.code_count for each in axes)))
            for axes in axis_sets
        ]
        for index, request in enumerate(self.requests if axis_sets else ()):
            weights = request.weights and replace(
                request.weights, needs_sample_size=False, needs_row_count=False
            )
            plain = replace(
                request, scan=replace(request.scan, weights=weights), roles=frozendict()
            )
            for table, (cells, codes) in zip(tables, count_cells(plain, axis_sets), strict=True):
                shape = table.shape[2:]
                flat_indices = np.ravel_multi_index(codes, shape)
                for sums, name in zip(table[index], names, strict=True):
                    values = cells.get_column(name).to_numpy()
                    sums[:] = np.bincount(flat_indices, values, math.prod(shape)).reshape(shape)
        return dict(zip(axis_sets, tables, strict=True))


def count_cells(request: CountRequest, axis_sets: Sequence[AxisSet]) -> list[CodedCells]:
    """Count each of `axis_sets` together with the clusters of `request`, in one pass."""
    scan, clusters = request.scan, request.get_axes("cluster")
    variables = {variable.name: variable for variable in scan.variables}
    counted: dict[SearchAxis, Axis] = {}
    for each in dict.fromkeys(each for axes in axis_sets for each in axes):
        axis = each.axis.bind_variable(variables.get(each.axis.name, each.axis.variable))
        if each.is_counted_as_codes:
            codes = axis.build_code_expression(axis.variable.source_expression)
            name = make_unique_name(axis.name, variables)
            variables[name] = Variable(name, pl.UInt32(), codes)
            axis = CategoricalAxis(variables[name])
        counted[each] = axis
    grouping_sets = [(*map(counted.__getitem__, axes), *clusters) for axes in axis_sets]
    tables = execute_request(select_grouping_sets(request, grouping_sets))

    # The cells of all tables are encoded together, because each call takes a Polars query.
    columns = defaultdict(list)
    for axes, table in zip(axis_sets, tables, strict=True):
        for each in axes:
            columns[each].append(table.frame.get_column(counted[each].key))
    codes_by_table = {}
    for each, parts in columns.items():
        cells = pl.concat(parts)
        all_codes = cells.to_numpy() if each.is_counted_as_codes else each.axis.encode_cells(cells)
        codes_by_table[each] = iter(np.split(all_codes, np.cumsum([*map(len, parts)])))
    return [
        (table.frame, [next(codes_by_table[each]) for each in axes])
        for axes, table in zip(axis_sets, tables, strict=True)
    ]
