"""The process-wide state of the kernel, and whether a job should use it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from polars_probest.exceptions import ProbError
from polars_probest.execution.config import ExecutionConfig

type Backend = Literal["auto", "polars", "kernel"]


class KernelStatus(NamedTuple):
    """An immutable snapshot. Sizes are in rows of two columns."""

    is_loaded: bool = False
    is_broken: bool = False
    job_size: int = 0
    current_call_size: int = 0
    earlier_calls_size: int = 0

    def should_use_kernel(self, backend: Backend, row_count: int, config: ExecutionConfig) -> bool:
        """Return whether the last recorded job, of `row_count` rows, should use the kernel.

        Loading it takes as long as a group-by of 100 million rows. That pays before a huge job,
        is hardly noticed in a long call, and pays in a process that keeps making large calls.
        """
        if backend != "auto" or self.is_broken or row_count < config.min_kernel_row_count:
            return backend == "kernel"
        return (
            self.is_loaded
            or self.job_size >= config.kernel_load_job_size
            or self.current_call_size >= config.kernel_load_call_size
            or self.earlier_calls_size >= config.kernel_load_process_size
        )


class KernelMonitor:
    """Tracks the work of this process, and the outcome of compiling."""

    def __init__(self) -> None:
        self.status = KernelStatus()

    def begin_call(self) -> None:
        total_size = self.status.earlier_calls_size + self.status.current_call_size
        self.status = self.status._replace(current_call_size=0, earlier_calls_size=total_size)

    def record_job(self, row_count: int, column_count: int) -> KernelStatus:
        """Add a job to the current call, and return the status that includes it."""
        job_size = row_count * max(1, column_count // 2)
        call_size = self.status.current_call_size + job_size
        self.status = status = self.status._replace(job_size=job_size, current_call_size=call_size)
        return status

    def try_compile[T](self, backend: Backend, compile_loops: Callable[[], T]) -> T | None:
        """Return `compile_loops()`, which imports Numba lazily; None if that fails under "auto"."""
        try:
            compiled = compile_loops()
        except Exception as error:  # Numba has no common base class for its failures.
            if backend == "kernel":
                raise ProbError(
                    f"the kernel cannot be compiled ({type(error).__name__}: {error}); repair "
                    'Numba, point NUMBA_CACHE_DIR at an empty directory, or use backend="auto"'
                ) from error
            self.status = self.status._replace(is_broken=True)
            return None
        self.status = self.status._replace(is_loaded=True)
        return compiled


kernel_monitor = KernelMonitor()
