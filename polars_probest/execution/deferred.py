"""Plan steps that run a Python function at each `collect`."""

from collections.abc import Callable
from typing import Any, ClassVar
from uuid import UUID, uuid4
from weakref import WeakValueDictionary

import polars as pl

from polars_probest.execution.parallel import ONE_ROW


def create_deferred_frame(compute: Callable[[], pl.DataFrame], schema: pl.Schema) -> pl.LazyFrame:
    """Return a frame that is computed at `collect`.

    `pl.defer` would hold a thread for each such frame of a query, until Polars had none left.
    Inside `map_batches`, the streaming engine would allow `compute` only one thread.
    """
    return ONE_ROW.lazy().group_by("once").map_groups(lambda _: compute(), schema)


def add_barrier_column(rows: pl.LazyFrame, name: str, callback: Callable[[], None]) -> pl.LazyFrame:
    """Add the null column `name`. At each `collect` that reads it, rows wait for `callback`."""
    schema = pl.Schema({name: pl.Boolean()})

    def run_callback() -> pl.DataFrame:
        callback()
        return pl.DataFrame(schema=schema)

    return pl.concat([rows, create_deferred_frame(run_callback, schema)], how="horizontal_extend")


class SharedState:
    """A value that the Python functions of one plan share, even if they are pickled separately."""

    _instances: ClassVar[WeakValueDictionary[UUID, SharedState]] = WeakValueDictionary()

    def __init__(self, key: UUID | None = None) -> None:
        self.value: Any = None
        self._key = key or uuid4()
        self._instances[self._key] = self

    @classmethod
    def _restore_instance(cls, key: UUID) -> SharedState:
        return cls._instances.get(key) or cls(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._restore_instance, (self._key,)
