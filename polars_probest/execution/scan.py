"""A logical scan: a source, the variables and weights to read from it, and the null policy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import and_
from typing import Literal, Self

import polars as pl

from polars_probest import polars_compat
from polars_probest.execution.config import ExecutionConfig, get_config
from polars_probest.execution.count_table import CountTable
from polars_probest.execution.determinism import get_determinism
from polars_probest.execution.kernel.status import Backend as Backend
from polars_probest.execution.kernel.status import kernel_monitor
from polars_probest.execution.source import Source
from polars_probest.execution.spill import SpilledRows
from polars_probest.execution.weights import WEIGHT, WeightKind, Weights
from polars_probest.schema.variables import Variable, get_frame_schema, validate_distinct_names
from polars_probest.validation import require_extra, validate_choice

type Nulls = Literal["keep", "drop", None]
type AnyFrame = pl.DataFrame | pl.LazyFrame


@dataclass(frozen=True, eq=False)
class Scan:
    source: Source
    schema: pl.Schema
    weights: Weights | None = None
    nulls: Nulls = None
    backend: Backend = "auto"
    variables: tuple[Variable, ...] = ()
    # A row in which one of these is missing is dropped.
    required_variables: tuple[Variable, ...] = ()
    config: ExecutionConfig = field(default_factory=get_config)
    # The index of `source` among the partitions of a `PartitionedSource`.
    partition_index: int = 0
    # Whether `source` holds the internal columns instead of the columns that they are made from.
    is_evaluated: bool = False
    # Keeps the temporary files behind `source` in existence.
    spill: SpilledRows | None = None

    @classmethod
    def from_frame(
        cls,
        frame: AnyFrame,
        weights: object = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        backend: Backend = "auto",
    ) -> Self:
        """Start a public call on `frame`, with that call's options."""
        schema = get_frame_schema(frame)
        validate_backend(backend)
        kernel_monitor.begin_call()
        return cls(
            frame, schema, Weights.from_argument(weights, weight_kind, frame), nulls, backend
        )

    @classmethod
    def from_counts(cls, counts: CountTable, nulls: Nulls = None) -> Self:
        """Start a public call on stored `counts`, whose variables act as the columns."""
        schema = pl.Schema({axis.name: axis.variable.dtype for axis in counts.axes})
        return cls(counts, schema, counts.weights, nulls)

    def select_variables(
        self,
        variables: Sequence[Variable],
        outcomes: Sequence[Variable] = (),
        needs_sample_size: bool = True,
    ) -> Self:
        """Read `variables`. By default, rows in which one of `outcomes` is missing are dropped."""
        validate_distinct_names(variable.name for variable in variables)
        return replace(
            self,
            variables=tuple(variables),
            required_variables=get_required_variables(self.nulls, variables, outcomes),
            weights=self.weights and replace(self.weights, needs_sample_size=needs_sample_size),
        )

    def bind_frame(self, frame: AnyFrame) -> Self:
        """Read the same variables and weights from `frame`, which may have other dtypes."""
        schema = get_frame_schema(frame)
        bound = {
            variable.name: variable.bind_compatible_frame(frame) for variable in self.variables
        }
        return replace(
            self,
            source=frame,
            schema=schema,
            is_evaluated=False,
            weights=self.weights and self.weights.bind_frame(frame),
            variables=tuple(bound.values()),
            required_variables=tuple(bound[variable.name] for variable in self.required_variables),
        )

    def bind_evaluated_rows(self, rows: AnyFrame) -> Self:
        """Read from `rows`, which hold the internal columns."""
        return replace(self, source=rows, is_evaluated=True)

    def detach_source(self) -> Self:
        """Return this scan without its rows, so that it can be stored or sent to a worker."""
        return replace(self, source=pl.DataFrame(), spill=None)

    def materialize_if_small(self) -> Self:
        """Evaluate the internal columns in memory, if the source is there or is small files.

        No other variables can be selected from the result.
        """
        source = self.source
        if isinstance(source, pl.LazyFrame) and polars_compat.is_in_memory(source):
            return replace(self, source=source.collect(engine="in-memory")).materialize_if_small()
        if isinstance(source, pl.DataFrame):
            needs_evaluation = not (self.is_evaluated or self._reads_plain_columns)
            return self.bind_evaluated_rows(self.collect_rows()) if needs_evaluation else self
        max_row_count = self.config.max_materialized_value_count // len(self._column_keys)
        rows = self.collect_if_within(max_row_count) if self.estimated_row_count else None
        return self if rows is None else self.bind_evaluated_rows(rows)

    @cached_property
    def estimated_row_count(self) -> int | None:
        """The height of a DataFrame, or of the files behind a LazyFrame. Use it only to plan."""
        if isinstance(self.source, pl.LazyFrame):
            return polars_compat.estimate_file_row_count(self.source)
        return self.source.height if isinstance(self.source, pl.DataFrame) else None

    def read_head(self, row_count: int) -> pl.DataFrame:
        """Return the internal columns of the first rows of a DataFrame or LazyFrame source."""
        if isinstance(self.source, pl.DataFrame) and (
            self.is_evaluated or self._reads_plain_columns
        ):
            return self.collect_rows().head(row_count)
        return self.build_plan().head(row_count).collect(engine="streaming")

    def collect_if_within(self, max_row_count: int) -> pl.DataFrame | None:
        """Return all rows, or None if there are more than `max_row_count`."""
        if (self.estimated_row_count or 0) > max_row_count:
            return None
        # The estimate may be unknown, and a join may give more rows than the files hold.
        rows = self.read_head(max_row_count + 1)
        return rows if rows.height <= max_row_count else None

    def make_repeatable(self) -> Self:
        """Return a scan that gives the same rows on every pass. Call it before a first of several.

        No other variables can be selected from the result.
        """
        scan = self.materialize_if_small()
        if not isinstance(scan.source, pl.LazyFrame) or get_determinism(scan.build_plan()):
            return scan
        spill = SpilledRows(scan.build_plan(), self.config)
        return replace(scan.bind_evaluated_rows(spill.get_frame()), spill=spill)

    def build_plan(self) -> pl.LazyFrame:
        """Return the internal columns of a DataFrame or LazyFrame source."""
        assert isinstance(self.source, pl.DataFrame | pl.LazyFrame)
        rows = self.source.lazy()
        if self.is_evaluated:
            return rows.select(self._column_keys)
        columns = [variable.source_expression.alias(variable.key) for variable in self.variables]
        columns += [self.weights.build_expression()] if self.weights else []
        if self._reads_plain_columns:
            return rows.select(columns)
        # `select` alone would let an aggregate or a literal change the row count.
        return rows.with_columns(columns).select(self._column_keys)

    def collect_rows(self) -> pl.DataFrame:
        """Return the internal columns of a DataFrame source. Plain columns need no query."""
        source = self.source
        assert isinstance(source, pl.DataFrame)
        if self.is_evaluated:
            return source[self._column_keys]
        if self._reads_plain_columns:
            return pl.DataFrame([source.get_column(v.name).alias(v.key) for v in self.variables])
        # Only the streaming engine splits the rows of one expression among the threads.
        is_large = source.height > self.config.min_thread_row_count
        return self.build_plan().collect(engine="streaming" if is_large else "in-memory")

    def filter_valid_rows[Frame: (pl.DataFrame, pl.LazyFrame)](self, rows: Frame) -> Frame:
        """Drop the `rows` that the null policy excludes or whose weight is 0.

        The weights of a DataFrame are validated too.
        """
        if self.weights and isinstance(rows, pl.DataFrame):
            self.weights.validate_batch(rows)
        rows = drop_missing_rows(rows, self.required_variables)
        return rows.filter(pl.col(WEIGHT) > 0) if self.weights else rows

    def reduce_partitions[T](
        self, task: Callable[[Scan], T], merge: Callable[[Sequence[T]], T]
    ) -> T:
        """Call `task` with a scan of each partition, and `merge` the results. A frame has one."""
        if isinstance(self.source, pl.DataFrame | pl.LazyFrame | CountTable):
            return task(self)
        return self.source.reduce_partitions(partial(_run_task, task, self.detach_source()), merge)

    @property
    def _column_keys(self) -> list[str]:
        return [variable.key for variable in self.variables] + [WEIGHT] * bool(self.weights)

    @property
    def _reads_plain_columns(self) -> bool:
        return not self.weights and all(variable.expression is None for variable in self.variables)


def validate_backend(backend: Backend) -> None:
    validate_choice("backend", backend, Backend)
    if backend == "kernel":
        require_extra("numba", "fast")


def get_required_variables[T](
    nulls: Nulls, variables: Sequence[T], outcomes: Sequence[T]
) -> tuple[T, ...]:
    """Return the `variables` that must not be missing in a counted row, under policy `nulls`."""
    validate_choice("nulls", nulls, Nulls)
    return tuple({"keep": (), "drop": variables, None: outcomes}[nulls])


def drop_missing_rows[Frame: (pl.DataFrame, pl.LazyFrame)](
    frame: Frame, variables: Sequence[Variable]
) -> Frame:
    """Drop the rows or cells of `frame` in which one of `variables` is null or NaN."""
    if isinstance(frame, pl.DataFrame):
        variables = [v for v in variables if _has_missing_values(frame.get_column(v.key))]
    return frame.filter(build_non_missing_predicate(variables)) if variables else frame


def build_non_missing_predicate(variables: Sequence[Variable]) -> pl.Expr:
    # A bin index is never NaN, so the same predicate serves a float's rows and its cells.
    predicates = (
        pl.col(variable.key).is_not_nan()
        if variable.dtype.is_float()
        else pl.col(variable.key).is_not_null()
        for variable in variables
    )
    return reduce(and_, predicates)


def _has_missing_values(values: pl.Series) -> bool:
    return values.has_nulls() or (values.dtype.is_float() and math.isnan(values.sum()))


def _run_task[T](
    task: Callable[[Scan], T], scan: Scan, partition: pl.LazyFrame, partition_index: int
) -> T:
    return task(replace(scan, source=partition, partition_index=partition_index))
