"""Where a call's rows come from, and what the planner may know about them."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import polars as pl

from polars_probest.execution.count_table import CountTable


class PartitionedSource(Protocol):
    """Rows that other processes read, one partition per task."""

    schema: pl.Schema

    def reduce_partitions[T](
        self, task: Callable[[pl.LazyFrame, int], T], merge: Callable[[Sequence[T]], T]
    ) -> T:
        """Call `task` with each partition and its index, and `merge` the results."""


type Source = pl.DataFrame | pl.LazyFrame | PartitionedSource | CountTable
type SourceKind = Literal["memory", "stream", "partitions", "counts"]


class SourceStatistics(NamedTuple):
    kind: SourceKind
    # An estimate; None if it is unknown.
    row_count: int | None = None
    # Rows with the scan's internal columns: all of them, or one batch of a stream.
    sample: pl.DataFrame | None = None
    thread_count: int = 1


def get_source_kind(source: Source) -> SourceKind:
    match source:
        case pl.DataFrame():
            return "memory"
        case pl.LazyFrame():
            return "stream"
        case CountTable():
            return "counts"
    return "partitions"
