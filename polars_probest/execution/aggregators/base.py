"""The interface between an aggregation and the drivers that feed it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl


class BatchOptions(NamedTuple):
    # Bounds the memory that one `update_state` needs.
    max_row_count: int = 2**21
    # The fewest rows that are given a thread; None for `ExecutionConfig.min_thread_row_count`.
    min_row_count: int | None = None
    # Whether a LazyFrame's batches may be aggregated by the threads that read them, while they are
    # in the cache. They then have no order and no offset, and `update_state` must not run a
    # group-by or a join, since those need the threads that it occupies.
    is_unordered: bool = False


class Aggregator[State, Result](ABC):
    """Each thread updates a state of its own. The states are merged in order, then finalized."""

    # The text of the progress bar.
    label: str
    batch_options = BatchOptions()

    @abstractmethod
    def update_state(self, state: State | None, batch: pl.DataFrame, row_offset: int) -> State:
        """Add `batch`, whose first row has index `row_offset`. `state` is None at first."""

    @abstractmethod
    def merge_states(self, states: Sequence[State]) -> State:
        """Combine one or more `states`, which may be modified."""

    @abstractmethod
    def finalize_state(self, state: State) -> Result: ...
