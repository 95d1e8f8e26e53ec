"""A progress bar for long operations, shown only in a terminal or a notebook."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import RLock
from typing import Any

lazy from IPython.display import display
lazy from tqdm import tqdm

DELAY_SECONDS = 2.0

_is_suppressed = ContextVar("is_progress_suppressed", default=False)


@contextmanager
def suppress_progress() -> Iterator[None]:
    """Show no bar in this context: on a Dask worker, whose client shows the only one."""
    with _is_suppressed.set(True):
        yield


@contextmanager
def track_progress(
    label: str, unit: str, total: int | None = None
) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances the bar."""
    if not is_progress_enabled():
        yield lambda steps: None
        return

    with _create_bar_class()(
        desc=label,
        total=total,
        unit=f" {unit}",
        unit_scale=unit == "rows",
        file=_NotebookLine() if _is_notebook() else sys.stderr,
        delay=DELAY_SECONDS,
        leave=False,
    ) as bar:
        yield bar.update


class _NotebookLine:
    """A file that replaces one output of the cell. A notebook keeps every write to a stream."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._handle: Any = None

    def write(self, text: str) -> None:
        data = {"text/plain": line} if (line := text.strip()) else {}
        if self._handle:
            self._handle.update(data, raw=True)
        elif data:
            self._handle = display(data, raw=True, display_id=True)  # type: ignore[no-untyped-call]


def is_progress_enabled() -> bool:
    try:
        return not _is_suppressed.get() and (_is_notebook() or sys.stderr.isatty())
    except AttributeError, ValueError:  # `sys.stderr` is None, closed or not a stream.
        return False


def _is_notebook() -> bool:
    return "ipykernel" in sys.modules


@cache
def _create_bar_class() -> Any:
    # tqdm's own lock would fix the start method of `multiprocessing`, and its monitor is a thread.
    return type("Bar", (tqdm,), {"_lock": RLock(), "monitor_interval": 0})
