"""A count request: which tables to count from a scan, and what to sum in each cell."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import COUNT, WEIGHT, Weights
from polars_probest.schema.axis import Axis, CategoricalAxis
from polars_probest.schema.binning.specs import BinsByVariable
from polars_probest.schema.variables import Variable

type Role = Literal["given", "outcome", "adjust", "fold", "cluster", "stratum"]
type GroupingSet = tuple[Axis, ...]

# With an event, each measure sums the rows whose event is known. The measure with this prefix sums
# those in which the event holds.
EVENT_PREFIX = "event_"
EVENT_COUNT = EVENT_PREFIX + COUNT
# Positive in a cell where an integer event has a value other than 0 and 1.
INVALID_EVENTS = "invalid_events"


class CellLimitError(Exception):
    """A table may have more than `CountRequest.max_cell_count` cells."""


@dataclass(frozen=True, eq=False)
class CountRequest:
    scan: Scan
    # The axes of each table. Until `fit_edges`, edges that depend on the data are placeholders.
    grouping_sets: Sequence[GroupingSet]
    # The names of the variables in each role. A variable may have several roles.
    roles: frozendict[Role, tuple[str, ...]] = frozendict()
    # A Boolean or integer variable of the scan, which is summed instead of grouped by.
    event: Variable | None = None
    # The specs whose edges are still to be derived from the data.
    pending_bins: BinsByVariable = field(default_factory=dict)
    # Unbinned floats that were not declared discrete, which must prove to have few levels.
    undeclared_floats: tuple[Variable, ...] = ()
    # Whether the caller can take the counts as a LazyFrame.
    accepts_lazy_counts: bool = False
    # If set, counting a stream raises `CellLimitError` before its table grows far beyond this.
    max_cell_count: int | None = None

    @property
    def weights(self) -> Weights | None:
        return self.scan.weights

    @property
    def axes(self) -> list[Axis]:
        """The axes of all grouping sets, each once."""
        return [*dict.fromkeys(axis for axes in self.grouping_sets for axis in axes)]

    @property
    def event_axes(self) -> GroupingSet:
        """The event as an axis, for aggregators that index arrays; empty without an event."""
        return (CategoricalAxis(self.event),) if self.event else ()

    def get_axes(self, *roles: Role) -> list[Axis]:
        """Return the axes of the variables in `roles`, in that order and each once."""
        axes_by_name = {axis.name: axis for axis in self.axes}
        names = dict.fromkeys(name for role in roles for name in self.roles.get(role, ()))
        return [axes_by_name[name] for name in names]

    def check_cell_limit(self, cell_count: int) -> None:
        if self.max_cell_count is not None and cell_count > self.max_cell_count:
            raise CellLimitError(f"{cell_count:,} cells exceed {self.max_cell_count:,}")

    def build_row_measures(self) -> dict[str, pl.Expr]:
        """Return what a weighted row adds to each measure. An unweighted row adds 1 to `COUNT`."""
        if self.weights is None:
            return {}
        return {COUNT: pl.col(WEIGHT), **self.weights.build_extra_measures()}
