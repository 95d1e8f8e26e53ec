"""`pdf`: look up each row of a frame in a table of densities or probabilities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polars_probest.estimators.probability import ProbabilityEstimator
from polars_probest.execution.config import get_config
from polars_probest.execution.count_table import CountTable
from polars_probest.execution.executor import execute_request
from polars_probest.execution.factor import Factor
from polars_probest.execution.row_encoder import RowEncoder
from polars_probest.execution.scan import Scan
from polars_probest.schema.axis import Axis, BinnedAxis, filter_binned_axes
from polars_probest.schema.grid import enumerate_grid_codes

# A larger factor would make the plan slow to build and to send.
_MAX_DENSE_CELL_COUNT = 2**16
# No density is negative, so this marks a cell that the table does not list.
_EMPTY_CELL = -1.0


@dataclass(frozen=True, eq=False)
class DensityLookup:
    """p(outcomes | given) of a count table, as an expression on any frame."""

    counts: CountTable
    densities: Factor
    # 0 for a group that was observed, and otherwise NaN. None if nothing is given.
    group_defaults: Factor | None
    drops_missing_outcomes: bool

    @classmethod
    def from_counts(
        cls, counts: CountTable, outcomes: Sequence[Axis], given: Sequence[Axis]
    ) -> DensityLookup:
        """Follow `joint` if all `outcomes` are discrete and nothing is given, and else `hist`."""
        drops_missing = bool(given or filter_binned_axes(outcomes))
        estimator, scan = (
            ProbabilityEstimator("hist", complete=False),
            Scan.from_counts(counts, None if drops_missing else "keep"),
        )
        request = estimator.create_request(
            scan, [a.name for a in outcomes], [a.name for a in given]
        )
        table = estimator.compute_estimates(
            execute_request(request)[0].frame, request, None
        ).collect()
        values, group_defaults = table["density"].to_numpy(), None
        default = _EMPTY_CELL if table.height else np.nan
        densities = Factor.from_cells(request.axes, table, values, default, _MAX_DENSE_CELL_COUNT)
        if given:
            zeros = np.zeros(table.height)
            group_defaults = Factor.from_cells(given, table, zeros, np.nan, _MAX_DENSE_CELL_COUNT)
        return cls(counts, densities, group_defaults, drops_missing)

    def add_column[Frame: (pl.DataFrame, pl.LazyFrame)](self, frame: Frame, name: str) -> Frame:
        variables = [
            self.counts.get_bindable_variable(axis.name).bind_compatible_frame(frame)
            for axis in self.densities.axes
        ]
        axes = [a.bind_variable(v) for a, v in zip(self.densities.axes, variables, strict=True)]
        factor = self._complete_factor
        min_row_count = get_config().min_kernel_row_count
        if factor and isinstance(frame, pl.DataFrame) and frame.height >= min_row_count:
            scan = Scan.from_frame(frame).select_variables(variables)
            encoder = RowEncoder(axes, frame.height, scan.backend, scan.config)
            if encoder.uses_kernel:
                densities = factor.gather_column(scan.collect_rows(), encoder)
                return frame.with_columns(densities.alias(name))
        codes = [
            # A null cell gathers a null faster than the missing code does.
            axis.build_cell_expression(variable.source_expression)
            if isinstance(axis, BinnedAxis) and index >= self._given_count
            else axis.build_code_expression(variable.source_expression)
            for index, (axis, variable) in enumerate(zip(axes, variables, strict=True))
        ]
        density = factor.build_gather_expression(codes) if factor else self._build_density(codes)
        result = frame.lazy().with_columns(density.alias(name))
        return result if isinstance(frame, pl.LazyFrame) else result.collect()

    @property
    def _given_count(self) -> int:
        return len(self.group_defaults.axes) if self.group_defaults else 0

    @cached_property
    def _complete_factor(self) -> Factor | None:
        """The density of every cell, so that a row needs one gather; None if there are too many."""
        axes = self.densities.axes
        if math.prod(axis.code_count for axis in axes) > _MAX_DENSE_CELL_COUNT:
            return None
        density = self._build_density([*map(pl.nth, range(len(axes)))])
        return Factor(
            axes, pl.DataFrame(enumerate_grid_codes(axes)).select(density).to_series().to_numpy()
        )

    def _build_density(self, codes: Sequence[pl.Expr]) -> pl.Expr:
        given_count, default = self._given_count, pl.lit(0.0)
        if self.group_defaults:
            default = self.group_defaults.build_gather_expression(codes[:given_count])
        if self.drops_missing_outcomes:
            outcomes = zip(self.densities.axes[given_count:], codes[given_count:], strict=True)
            has_outcomes = pl.all_horizontal(code != axis.missing_code for axis, code in outcomes)
            default = pl.when(has_outcomes).then(default)
        density = self.densities.build_gather_expression(codes)
        return pl.when(density == _EMPTY_CELL).then(default).otherwise(density)
