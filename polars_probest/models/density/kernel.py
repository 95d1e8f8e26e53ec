"""Decide whether a job of a density model uses the compiled `loops`."""

import numpy as np

from polars_probest.execution.config import ExecutionConfig
from polars_probest.execution.kernel.status import Backend, kernel_monitor
from polars_probest.models.density.lookup import TableLookup
from polars_probest.models.density.tables import ROOT, TableLayout, WeightedStates

# This many table lookups take as long as counting one column.
_LOOKUPS_PER_COLUMN = 4


def try_load_kernel(
    row_count: int, lookup_count: int, backend: Backend, config: ExecutionConfig
) -> bool:
    """Record a job of `lookup_count` lookups per row, and return whether it uses the kernel."""
    status = kernel_monitor.record_job(row_count, lookup_count // _LOOKUPS_PER_COLUMN)
    if not status.should_use_kernel(backend, row_count, config):
        return False
    return bool(kernel_monitor.try_compile(backend, _compile_loops))


def _compile_loops() -> bool:
    """Run each loop on one row, so that a failure of Numba is raised here and not in a batch."""
    layout, ones = TableLayout.from_parents([ROOT], [1]), np.ones(1)
    states = np.zeros((1, 1), np.int16)
    layout.count_cells(WeightedStates(states, ones), uses_kernel=True)
    TableLookup([layout], ones).compute_posteriors(ones, states, uses_kernel=True)
    return True
