"""The common refinement of all axes that a model's terms have for one feature."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import inf

import numpy as np

from polars_probest.schema.axis import Axis, BinnedAxis, CategoricalAxis, CodeArray


@dataclass(frozen=True, eq=False)
class MergedAxis:
    """A cell index is a code of `levels` or of `bins`.

    If both are set, the levels come first, followed by the bins for all other values.
    """

    levels: CategoricalAxis | None
    bins: BinnedAxis | None

    @classmethod
    def from_axes(cls, axes: Iterable[Axis]) -> MergedAxis:
        distinct_axes = list(dict.fromkeys(axes))
        levels = next((axis for axis in distinct_axes if isinstance(axis, CategoricalAxis)), None)
        binned_axes = [axis for axis in distinct_axes if isinstance(axis, BinnedAxis)]
        if len(binned_axes) > 1:
            edges = sorted({edge for axis in binned_axes for edge in axis.edges})
            return cls(levels, replace(binned_axes[0], edges=tuple(edges)))
        return cls(levels, binned_axes[0] if binned_axes else None)

    @property
    def axes(self) -> list[Axis]:
        return [axis for axis in (self.levels, self.bins) if axis]

    @property
    def name(self) -> str:
        return self.axes[0].name

    @property
    def cell_count(self) -> int:
        return len(self.get_codes(self.axes[0]))

    def get_codes(self, axis: Axis) -> CodeArray:
        """Return each cell's code on `axis`, which is one of the axes that were merged."""
        if not isinstance(axis, BinnedAxis):
            if not self.bins:
                return np.arange(axis.code_count)
            bin_codes = [*[axis.unseen_code] * self.bins.missing_code, axis.missing_code]
            return np.append(np.arange(axis.missing_code), bin_codes)
        assert self.bins
        codes = [bisect_right(axis.edges, edge) for edge in self.bins.edges]
        return np.array([0, *codes, axis.missing_code])[self._bin_codes]

    def list_reachable_cells(self) -> CodeArray:
        """List the cell indices, except bins outside the dtype's range, such as from 24:00 on."""
        if not self.bins:
            return np.arange(self.cell_count)
        domain = self.bins.domain
        low, high = domain.python_limits if self.bins.edge_values.has_nulls() else domain.limits
        intervals = pairwise([-inf, *self.bins.edges, inf])
        is_reachable = [*(left <= high and right >= low for left, right in intervals), True]
        return np.flatnonzero(np.array(is_reachable)[self._bin_codes])

    @cached_property
    def _bin_codes(self) -> CodeArray:
        assert self.bins
        codes = np.arange(self.bins.missing_code + 1)
        if not self.levels:
            return codes
        levels = self.levels.levels.to_frame(self.bins.key)
        bins = self.bins.bind_variable(replace(self.bins.variable, dtype=levels.dtypes[0]))
        return np.append(levels.select(bins.build_code_expression()).to_series().to_numpy(), codes)
