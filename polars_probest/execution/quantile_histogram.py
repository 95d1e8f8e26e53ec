"""The first pass for continuous quantiles: a histogram per group, and the candidate rows.

A cell is a (group, bucket) pair, numbered `group_id * bucket_count + bucket`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.exceptions import ProbError
from polars_probest.execution.aggregators.base import Aggregator, BatchOptions
from polars_probest.execution.factor import Factor
from polars_probest.execution.kernel.status import kernel_monitor
from polars_probest.execution.row_encoder import RowEncoder
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import COUNT, WEIGHT
from polars_probest.schema.axis import Axis, CodeArray, FloatArray
from polars_probest.schema.numeric_domain import convert_to_physical
lazy from polars_probest.execution.kernel.quantile_loops import compile_candidate_finder

type CellMask = NDArray[np.bool_]

ROWS_CHANGED_MESSAGE = (
    "`quantiles` read the rows more than once, but they changed in between; do not write to the "
    "files while they are read"
)
_EMPTY_FLOATS = np.empty(0)


class UnknownGroupError(ProbError):
    """A row belongs to none of the bucketizer's groups."""


@dataclass(frozen=True, eq=False)
class QuantileBucketizer:
    """Maps rows to cells. Buckets are ordered by value; their bounds affect only speed."""

    scan: Scan
    given: Sequence[Axis]
    groups: pl.DataFrame
    bucket_count: int
    origin: float
    # The bucket of each prefix; see `_compute_prefixes`.
    prefix_buckets: CodeArray

    @classmethod
    def from_sample(
        cls, scan: Scan, given: Sequence[Axis], groups: pl.DataFrame, sample: pl.DataFrame
    ) -> Self:
        """Create buckets of equal frequency in `sample`, fewer if there are many `groups`."""
        values = convert_to_physical(sample[scan.variables[-1].key]).cast(pl.Float64).to_numpy()
        values = np.sort(values[np.isfinite(values)]) if np.isfinite(values).any() else np.zeros(1)
        origin = float(values[len(values) // 2])
        bucket_count = max(8, 2**14 >> max(3, groups.height.bit_length() // 2))
        indices = np.linspace(0, len(values) - 1, bucket_count * 3 // 4 + 1, dtype=int)
        prefixes = _compute_prefixes(values[indices], origin)
        # Prefixes are sign and magnitude, so the negative half is reversed to order them by value.
        sign_bit = 2**18
        edges = np.where(prefixes < sign_bit, sign_bit + prefixes, 2 * sign_bit - 1 - prefixes)
        # A quarter of the buckets lie outside the sample's range, for sorted or trending data.
        margins = np.linspace(1, 2**14, bucket_count // 8 - 1, dtype=int)
        edges = np.concatenate([[0], edges[0] - margins[::-1], edges, edges[-1] + margins])
        widths = np.diff(edges.clip(0, 2 * sign_bit), append=2 * sign_bit)
        buckets = np.repeat(np.arange(bucket_count, dtype=np.uint16), widths)
        prefix_buckets = np.concatenate([buckets[sign_bit:], buckets[sign_bit - 1 :: -1]])
        return cls(scan.detach_source(), given, groups, bucket_count, origin, prefix_buckets)

    def select_candidate_rows(
        self, rows: pl.DataFrame, is_candidate: CellMask, weight_sums: FloatArray = _EMPTY_FLOATS
    ) -> pl.DataFrame:
        """Return `cell`, sort `key` and any weight of the `rows` in candidate cells.

        The weights of all `rows` are added to their cells in `weight_sums`, unless it is empty.
        """
        group_ids = self._find_group_ids(rows) if self.given else np.empty(0, np.int32)
        if group_ids.min(initial=0) < 0:
            raise UnknownGroupError(ROWS_CHANGED_MESSAGE)
        column = convert_to_physical(rows.get_column(self.scan.variables[-1].key))
        values = (column if column.dtype == pl.Float64 else column.cast(pl.Float64)).to_numpy()
        weights = rows.get_column(WEIGHT).to_numpy() if self.scan.weights else _EMPTY_FLOATS
        backend, compiled = self.scan.backend, None
        status = kernel_monitor.record_job(rows.height, 1)
        if status.should_use_kernel(backend, rows.height, self.scan.config):
            compiled = kernel_monitor.try_compile(backend, lambda: compile_candidate_finder())
        buckets = self.origin, self.prefix_buckets, self.bucket_count
        indices, cells = (compiled or find_candidates)(
            values, weights, group_ids, *buckets, weight_sums, is_candidate
        )
        columns = {"cell": cells.astype(np.uint32), "key": _encode_sort_keys(column, indices)}
        return pl.DataFrame(columns | {COUNT: weights[indices]} if self.scan.weights else columns)

    @cached_property
    def _find_group_ids(self) -> Callable[[pl.DataFrame], CodeArray]:
        config, group_ids = self.scan.config, np.arange(self.groups.height, dtype=np.int32)
        max_cell_count = config.max_dense_factor_cell_count
        factor = Factor.from_cells(self.given, self.groups, group_ids, -1, max_cell_count)
        encoder = RowEncoder(factor.axes, config.batch_row_count, self.scan.backend, config)
        return partial(factor.gather_rows, encoder=encoder)


@dataclass(eq=False)
class QuantileHistogram:
    weight_sums: FloatArray
    # Whether all rows of a cell are in `buffered_rows`. An entry never changes back to True.
    is_buffered: CellMask
    buffered_rows: list[pl.DataFrame] = field(default_factory=list)
    buffered_row_count: int = 0
    row_count: int = 0

    def buffer_rows(self, rows: pl.DataFrame) -> None:
        if rows.height:
            self.buffered_rows.append(rows)
            self.buffered_row_count += rows.height

    def prune_buffer(self) -> None:
        """Drop the rows of cells that are no longer buffered."""
        if self.buffered_rows:
            rows = pl.concat(self.buffered_rows, rechunk=True)
            self.buffered_rows, self.buffered_row_count = [], 0
            self.buffer_rows(rows[np.flatnonzero(self.is_buffered.take(rows["cell"].to_numpy()))])


@dataclass(frozen=True, eq=False)
class QuantileHistogramAggregator(Aggregator[QuantileHistogram, QuantileHistogram]):
    """Sums the weight of each cell, and buffers the rows of cells likely to contain a quantile."""

    bucketizer: QuantileBucketizer
    sorted_levels: FloatArray
    max_buffered_row_count: int

    label = "finding quantiles"
    batch_options = BatchOptions(max_row_count=2**17, min_row_count=2**15, is_unordered=True)

    def update_state(
        self, state: QuantileHistogram | None, batch: pl.DataFrame, row_offset: int
    ) -> QuantileHistogram:
        cell_count = self.bucketizer.groups.height * self.bucketizer.bucket_count
        state = state or QuantileHistogram(np.zeros(cell_count), np.ones(cell_count, bool))
        rows = self.bucketizer.scan.filter_valid_rows(batch)
        state.buffer_rows(
            self.bucketizer.select_candidate_rows(rows, state.is_buffered, state.weight_sums)
        )
        previous_row_count = state.row_count
        state.row_count += rows.height
        has_doubled = state.row_count.bit_length() > previous_row_count.bit_length()
        if has_doubled and state.row_count > cell_count // 2:
            state.is_buffered = self._find_likely_cells(state, rows)
            if state.buffered_row_count > self.max_buffered_row_count // 4:
                state.prune_buffer()
        return self._limit_buffer(state, 1)

    def merge_states(self, states: Sequence[QuantileHistogram]) -> QuantileHistogram:
        merged = states[0]
        for state in states[1:]:
            with np.errstate(over="ignore"):
                merged.weight_sums = merged.weight_sums + state.weight_sums
            merged.is_buffered = merged.is_buffered & state.is_buffered
            merged.buffered_rows += state.buffered_rows
            merged.buffered_row_count += state.buffered_row_count
        return self._limit_buffer(merged, len(states))

    def finalize_state(self, state: QuantileHistogram) -> QuantileHistogram:
        return state

    def _limit_buffer(self, state: QuantileHistogram, state_count: int) -> QuantileHistogram:
        limit = state_count * self.max_buffered_row_count + 32 * self.bucketizer.groups.height
        if state.buffered_row_count > limit:
            return QuantileHistogram(state.weight_sums, np.zeros_like(state.is_buffered))
        return state

    @np.errstate(all="ignore")
    def _find_likely_cells(self, state: QuantileHistogram, rows: pl.DataFrame) -> CellMask:
        """Return which buffered cells are within five standard errors of a quantile level.

        The weights of the latest `rows` give the effective sample size per unit of weight.
        """
        weights = rows[WEIGHT].to_numpy() if self.bucketizer.scan.weights else np.ones(1)
        scaled_weights = weights / weights.max()
        size_ratio = scaled_weights.sum() / np.square(scaled_weights).sum() / weights.max()
        cumulative = state.weight_sums.reshape(-1, self.bucketizer.bucket_count).cumsum(axis=1)
        cells = np.flatnonzero(state.is_buffered)
        totals = cumulative[:, -1][cells // self.bucketizer.bucket_count]
        sizes = totals * size_ratio
        upper = cumulative.take(cells) / totals
        lower = upper - state.weight_sums.take(cells) / totals
        start, stop = (
            self.sorted_levels.searchsorted(
                cdf + z * (np.sqrt(abs(cdf * (1 - cdf)) / sizes) + 2 / sizes)
            )
            for cdf, z in [(lower, -5), (upper, 5)]
        )
        is_likely = np.zeros_like(state.is_buffered)
        is_likely[cells] = (start < stop) | (sizes <= 100)
        return is_likely


def find_distinct_groups(rows: pl.DataFrame, given: Sequence[Axis]) -> pl.DataFrame:
    """Return the sorted cells of `given` in `rows`; one placeholder row if `given` is empty."""
    if not given:
        return pl.DataFrame({"all": [0]})
    cells = rows.lazy().select(axis.build_cell_expression().alias(axis.key) for axis in given)
    return cells.unique().sort(pl.all(), nulls_last=True).collect()


@np.errstate(over="ignore")
def find_candidates(
    values: FloatArray,
    weights: FloatArray,
    group_ids: CodeArray,
    origin: float,
    prefix_buckets: CodeArray,
    bucket_count: int,
    weight_sums: FloatArray,
    is_candidate: CellMask,
) -> tuple[CodeArray, CodeArray]:
    """Return candidates' indices and cells. `weights`, `group_ids`, `weight_sums` may be empty."""
    cells = prefix_buckets.take(_compute_prefixes(values, origin), mode="wrap").astype(np.intp)
    if len(group_ids):
        cells += np.multiply(group_ids, bucket_count, dtype=np.intp)
    if len(weight_sums):
        np.add.at(weight_sums, cells, weights if len(weights) else 1.0)
    indices = np.flatnonzero(is_candidate.take(cells, mode="clip"))
    return indices, cells[indices]


@np.errstate(over="ignore")
def _compute_prefixes(values: FloatArray, origin: float) -> CodeArray:
    """Return the top 19 bits of `float32(values - origin)`. The rounding is monotone."""
    offsets = np.empty(len(values), np.float32)
    # Adding `0.0 - origin` gives -0.0 the prefix of 0.0.
    np.add(values, 0.0 - origin, offsets, dtype=float, casting="same_kind")
    return offsets.view(np.uint32) >> 13


def _encode_sort_keys(column: pl.Series, indices: CodeArray) -> pl.Series | CodeArray:
    """Return integers that sort as `column[indices]` does, with one key for 0.0 and -0.0."""
    if column.dtype in (pl.UInt64, pl.Int128, pl.UInt128):
        return column.gather(indices)
    values = column.to_numpy().take(indices)
    if not column.dtype.is_float():
        return values.astype(np.int64, copy=False)
    bits = values.astype(float, copy=False).view(np.int64)
    return np.where(bits < 0, -(bits & (2**63 - 1)), bits)


def decode_sort_keys(keys: pl.Series, dtype: pl.DataType) -> pl.Series:
    if not dtype.is_float():
        return keys
    bits = keys.to_numpy()
    return pl.Series(np.copysign(np.abs(bits).view(float), bits))
