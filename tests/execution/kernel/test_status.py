import pytest

import polars_probest as pp
from polars_probest.execution.config import ExecutionConfig
from polars_probest.execution.kernel.status import KernelMonitor, KernelStatus

CONFIG = ExecutionConfig(
    min_kernel_row_count=10,
    kernel_load_job_size=100,
    kernel_load_call_size=200,
    kernel_load_process_size=50,
)


@pytest.mark.parametrize(
    ("status", "backend", "row_count", "expected"),
    [
        (KernelStatus(), "kernel", 0, True),
        (KernelStatus(is_loaded=True), "polars", 10, False),
        (KernelStatus(is_loaded=True), "auto", 10, True),
        (KernelStatus(is_loaded=True), "auto", 9, False),
        (KernelStatus(is_loaded=True, is_broken=True), "auto", 10, False),
        (
            KernelStatus(job_size=99, current_call_size=199, earlier_calls_size=49),
            "auto",
            10,
            False,
        ),
        (KernelStatus(job_size=100), "auto", 10, True),
        (KernelStatus(current_call_size=200), "auto", 10, True),
        (KernelStatus(earlier_calls_size=50), "auto", 10, True),
    ],
)
def test_should_use_kernel(status, backend, row_count, expected):
    assert status.should_use_kernel(backend, row_count, CONFIG) == expected


def test_job_sizes_accumulate_by_call():
    monitor = KernelMonitor()
    monitor.record_job(10, 1)
    assert monitor.record_job(10, 6) == KernelStatus(job_size=30, current_call_size=40)
    monitor.begin_call()
    assert (monitor.status.current_call_size, monitor.status.earlier_calls_size) == (0, 40)


def test_compilation_failure_raises_only_for_kernel_backend():
    monitor = KernelMonitor()
    with pytest.raises(pp.ProbError, match=r"cannot be compiled \(ZeroDivisionError"):
        monitor.try_compile("kernel", lambda: 1 / 0)
    assert monitor.try_compile("auto", lambda: 1 / 0) is None
    assert monitor.status.is_broken
