"""`joint`, `cond` and `hist`: the probability of each outcome within each group."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from polars_probest.estimators.base import (
    Estimator,
    create_float_columns,
    get_output_axes,
    require_interval_for_design,
)
from polars_probest.estimators.completion import complete_cells, sort_cells
from polars_probest.estimators.groups import (
    add_group_totals,
    build_group_sum,
    factorize_each_key,
    factorize_keys,
)
from polars_probest.estimators.survey_design import (
    add_sample_sizes,
    has_survey_design,
    read_weight_sums,
    resolve_survey_design,
)
from polars_probest.exceptions import ProbError
from polars_probest.execution.constraints import require_sample_size
from polars_probest.execution.count_table import sum_cells
from polars_probest.execution.parser import parse_request
from polars_probest.execution.request import CountRequest
from polars_probest.execution.scan import AnyFrame, Scan
from polars_probest.execution.weights import (
    COUNT,
    ROWS,
    build_effective_size_expression,
    format_sample_size_error,
    is_survey,
)
from polars_probest.schema.axis import Axis, filter_binned_axes
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.variables import resolve_required_variables, resolve_variables
from polars_probest.stats.design import SamplingDesign
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.precision import estimate_precision
from polars_probest.stats.proportions import build_laplace_expression
from polars_probest.stats.shrinkage import shrink_proportions
from polars_probest.validation import validate_choice, validate_number


@dataclass(frozen=True)
class ProbabilityEstimator(Estimator):
    kind: Literal["joint", "cond", "hist"]
    complete: bool | None = None
    alpha: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_choice("complete", self.complete, Literal[True, False, None])
        validate_number("alpha", self.alpha)
        if self.alpha and self.ci:
            raise ProbError("`alpha` and `ci` exclude each other: the interval is not smoothed")
        if self.alpha and self.shrink:
            raise ProbError("`alpha` and `shrink` exclude each other: each is a prior; choose one")

    def create_request(
        self,
        scan: Scan,
        variables: object,
        given: object = None,
        bins: IntoBins = None,
        cluster: object = None,
        strata: object = None,
    ) -> CountRequest:
        outcomes = resolve_required_variables("variables", variables, scan.schema)
        conditions = resolve_variables("given", given, scan.schema)
        design = resolve_survey_design(scan.schema, cluster, strata)
        return parse_request(
            scan,
            {"given": conditions, "outcome": outcomes, **design},
            bins,
            outcome_bins="auto" if self.kind == "hist" else None,
            drops_missing_outcomes=self.kind != "joint",
            needs_sample_size=bool(self.alpha or self.ci or self.shrink),
        )

    def validate_request(self, request: CountRequest) -> None:
        super().validate_request(request)
        require_interval_for_design(request, self.ci)
        if request.weights and self.alpha and request.weights.kind == "probability":
            raise ProbError(format_sample_size_error(request.weights, "`alpha`"))

    def get_value_names(self, request: CountRequest) -> list[str]:
        density_names = ["density"] if self.kind == "hist" else []
        return [COUNT, "total", "prob", *density_names, *self.interval_names]

    def compute_estimates[Frame: (pl.DataFrame, pl.LazyFrame)](
        self, cells: Frame, request: CountRequest, design: SamplingDesign | None
    ) -> pl.LazyFrame:
        given, outcomes = request.get_axes("given"), request.get_axes("outcome")
        count, total, prob = pl.col(COUNT), pl.col("total"), pl.col("prob")

        def get_total(name: str) -> pl.Expr:
            return total if name == COUNT else build_group_sum(pl.col(name), given)

        estimate: pl.Expr = pl.when(total > 0).then(count / total)
        if self.alpha:
            row_count, sample_size = count, total.cast(pl.Float64)
            if is_survey(request.weights):
                sample_size = build_effective_size_expression(get_total)
                row_count = estimate.fill_null(0) * sample_size
            outcome_count = build_group_sum(count.is_not_null(), given)
            estimate = build_laplace_expression(row_count, sample_size, outcome_count, self.alpha)

        table = add_group_totals(self._list_output_cells(cells, request), given)
        table = table.with_columns_seq(prob=estimate)
        if self.ci or self.shrink:
            has_rows = bool(request.weights) and ROWS in cells.collect_schema()
            table = add_sample_sizes(table, request.weights, has_rows, get_total, pl.col)
        if design:
            table = self._apply_design(table.collect(), cells.lazy().collect(), request, design)
        table = self.add_intervals(table, request)
        if self.shrink:
            table = self._apply_shrinkage(table.collect(), given, outcomes)
        if self.kind == "hist":
            widths = [axis.build_width_expression() for axis in filter_binned_axes(outcomes)]
            density = prob / math.prod(widths[1:], start=widths[0]) if widths else prob
            # With a single expression, Polars would start its threads.
            table = table.with_columns_seq(prob, density=density)
        is_sparse = self.complete is False and self._needs_every_outcome(request)
        return table.filter(count > 0) if is_sparse else table

    def _needs_every_outcome(self, request: CountRequest) -> bool:
        """Return whether the prior of an occupied cell depends on the empty ones."""
        return bool(self.alpha or (self.shrink and len(request.roles["given"]) > 1))

    def _list_output_cells[Frame: (pl.DataFrame, pl.LazyFrame)](
        self, cells: Frame, request: CountRequest
    ) -> AnyFrame:
        """Return the cells that the result lists, in order."""
        given: list[Axis] = request.get_axes("given")
        outcomes: list[Axis] = request.get_axes("outcome")
        if has_survey_design(request):
            cells = sum_cells(cells, [*given, *outcomes])
        if self.alpha or self.shrink:
            cells = require_sample_size(
                cells, request.weights, "`alpha`" if self.alpha else "`shrink`"
            )
        if request.weights and self.complete is not True:
            cells = cells.filter(pl.col(COUNT) > 0)
        is_complete_by_default = self.kind == "cond" or (self.kind == "hist" and len(outcomes) == 1)
        is_complete = is_complete_by_default if self.complete is None else self.complete
        if is_complete or self._needs_every_outcome(request):
            return complete_cells(cells, given, outcomes, all_groups=self.complete is True)
        return sort_cells(cells, [axis.key for axis in (*given, *outcomes)])

    def _apply_shrinkage(
        self, table: pl.DataFrame, given: Sequence[Axis], outcome_axes: Sequence[Axis]
    ) -> pl.LazyFrame:
        groups, outcomes = factorize_keys(table, given), factorize_keys(table, outcome_axes)
        weights = table[COUNT].to_numpy()
        overall = outcomes.sum_by_group(weights)[outcomes.group_ids] / (weights.sum() or np.nan)
        counts = (table["prob"] * table["kish"]).fill_null(0).to_numpy()
        variables = factorize_each_key(table[groups.representative_indices], given)
        estimates = shrink_proportions(self.shrink, counts, overall, groups, outcomes, variables)
        return self.replace_estimates(table, estimates)

    def _apply_design(
        self,
        table: pl.DataFrame,
        cells: pl.DataFrame,
        request: CountRequest,
        design: SamplingDesign,
    ) -> pl.LazyFrame:
        assert self.ci
        keys = [axis.key for axis in get_output_axes(request)]
        row_ids = factorize_keys(pl.concat([table[keys], cells[keys]]), keys).group_ids
        estimates = GroupIndex(row_ids[table.height :], table.height)
        sums, groups = read_weight_sums(cells), factorize_keys(table, request.get_axes("given"))
        precision = estimate_precision(design, sums, sums, estimates, groups)
        sizes = {"corrected": precision.compute_interval_sizes(self.ci)}
        return table.with_columns(create_float_columns(sizes)).lazy()
