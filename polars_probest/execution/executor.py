"""Execute a count request: fit its edges, then count."""

from collections.abc import Sequence
from dataclasses import replace

from polars_probest.execution.count_table import CountTable
from polars_probest.execution.counting import count_tables
from polars_probest.execution.request import CountRequest, GroupingSet
from polars_probest.execution.scan import Scan
from polars_probest.execution.summary import fit_binned_axes
from polars_probest.execution.value_counts import count_and_fit_edges
from polars_probest.schema.axis import Axis, CategoricalAxis
from polars_probest.schema.binning.specs import BinsByVariable


def execute_request(request: CountRequest) -> list[CountTable]:
    """Return the table of each grouping set of `request`."""
    return count_tables(fit_edges(request, needs_rows=False))


def fit_axes(scan: Scan, bins: BinsByVariable, *, reads_rows: bool = True) -> tuple[Axis, ...]:
    """Return an axis for each variable of `scan`.

    Without `reads_rows`, edges that depend on the data are placeholders of the right dtype.
    """
    binned_axes = fit_binned_axes(scan, bins, reads_rows) if any(bins.values()) else {}
    return tuple(binned_axes.get(v.name) or CategoricalAxis(v) for v in scan.variables)


def fit_edges(request: CountRequest, *, needs_rows: bool = True) -> CountRequest:
    """Return `request` with its pending edges derived, on a scan that can be read again.

    Without `needs_rows`, the source of that scan may be the finished count table.
    """
    if not request.pending_bins:
        return request
    scan = request.scan.make_repeatable()
    if not needs_rows and (table := count_and_fit_edges(replace(request, scan=scan))):
        scan = replace(scan.detach_source(), source=table)
        return replace(request, scan=scan, grouping_sets=[table.axes], pending_bins={})
    binned_axes = fit_binned_axes(scan, request.pending_bins, True)
    grouping_sets = [
        tuple(binned_axes.get(axis.name, axis) for axis in axes) for axes in request.grouping_sets
    ]
    return replace(request, scan=scan, grouping_sets=grouping_sets, pending_bins={})


def count_grouping_sets(scan: Scan, grouping_sets: Sequence[GroupingSet]) -> list[CountTable]:
    """Count all rows of `scan` on each set of fitted axes, in one pass."""
    return execute_request(CountRequest(scan, grouping_sets))


def count_on_axes(scan: Scan, grouping_sets: Sequence[GroupingSet]) -> list[CountTable]:
    """Count on the axes of existing tables. The variables of `scan` may have other dtypes."""
    variables = {variable.name: variable for variable in scan.variables}
    bound = {
        axis: axis.bind_variable(variables[axis.name]) for axes in grouping_sets for axis in axes
    }
    return count_grouping_sets(
        scan, [tuple(map(bound.__getitem__, axes)) for axes in grouping_sets]
    )
