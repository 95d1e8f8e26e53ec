"""Run Python functions on Polars' threads.

This package may itself be called from a query, on one of those threads. So it blocks only inside
Polars, whose blocked threads execute other tasks. Blocking on a thread or a lock could deadlock.
"""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

import polars as pl

from polars_probest.polars_compat import collect_in_memory

ONE_ROW = pl.DataFrame({"once": [0]})


def map_in_parallel[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `function` of each of `items`, computed on Polars' threads."""
    if len(items) < 2:
        return [function(item) for item in items]
    results: dict[int, R] = {}
    errors: list[Exception] = []
    queue = deque(enumerate(items))

    def drain_queue(frame: pl.DataFrame) -> pl.DataFrame:
        with suppress(IndexError):
            while not errors:
                index, item = queue.popleft()
                try:
                    results[index] = function(item)
                except Exception as error:  # Polars would rewrite its message.
                    errors.append(error)
        return frame

    plans = [ONE_ROW.lazy().map_batches(drain_queue)] * min(len(items), pl.thread_pool_size())
    try:
        collect_in_memory(pl.concat(plans), 1)
    finally:
        queue.clear()  # After KeyboardInterrupt, no thread starts another item.
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]


def map_batches_with_state[T](
    rows: pl.LazyFrame,
    process_batch: Callable[[T, pl.DataFrame], pl.DataFrame | None],
    create_state: Callable[[], T],
    extend_plan: Callable[[pl.LazyFrame], pl.LazyFrame] = lambda plan: plan,
) -> tuple[list[T], pl.DataFrame]:
    """Call `process_batch` with a state and each batch, unordered, on the thread that read it.

    Return the states, and the result of `extend_plan` on the rows that `process_batch` returned.
    `process_batch` must not group or join, since those need the threads that it occupies.
    """
    idle_states: deque[T] = deque()
    errors: list[Exception] = []

    def process_with_state(batch: pl.DataFrame) -> pl.DataFrame:
        try:
            state = idle_states.pop()
        except IndexError:
            state = create_state()
        try:
            remaining_rows = process_batch(state, batch)
        except Exception as error:  # Polars would rewrite its message.
            errors.append(error)
            raise
        idle_states.append(state)
        return empty_frame if remaining_rows is None else remaining_rows

    empty_frame = pl.DataFrame(schema=rows.collect_schema())
    plan = extend_plan(
        rows.map_batches(process_with_state, streamable=True, validate_output_schema=False)
    )
    try:
        result = plan.collect(engine="streaming")
    except Exception as error:
        raise (errors[0] if errors else error) from None
    return list(idle_states), result
