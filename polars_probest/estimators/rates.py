"""`rate`: the probability of an event in each group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_probest.estimators.base import (
    Estimator,
    create_float_columns,
)
from polars_probest.estimators.completion import sort_cells, sum_grouped_cells
from polars_probest.estimators.groups import factorize_each_key, factorize_keys
from polars_probest.estimators.standardization import (
    build_standardized_interval,
    estimate_standardized_precision,
    standardize_rates,
)
from polars_probest.estimators.survey_design import (
    add_sample_sizes,
    has_survey_design,
    read_weight_sums,
    resolve_survey_design,
)
from polars_probest.exceptions import ProbError
from polars_probest.execution.constraints import require_sample_size
from polars_probest.execution.parser import parse_request, resolve_event
from polars_probest.execution.request import EVENT_COUNT, EVENT_PREFIX, CountRequest
from polars_probest.execution.scan import AnyFrame, Scan
from polars_probest.execution.weights import (
    COUNT,
    ROWS,
    is_survey,
)
from polars_probest.schema.axis import Axis
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.variables import resolve_variables
from polars_probest.stats.design import SamplingDesign
from polars_probest.stats.precision import estimate_precision
from polars_probest.stats.shrinkage import shrink_rates

_COUNT, _TOTAL, _PROB = pl.col(COUNT), pl.col("total"), pl.col("prob")
# Adding zeros turns a scalar into a column. Polars would divide by a scalar inexactly.
_OVERALL_RATE = _TOTAL * 0 + _COUNT.sum() / _TOTAL.sum()


def create_event_request(
    scan: Scan,
    event: object,
    given: object,
    bins: IntoBins = None,
    adjust: object = None,
    cluster: object = None,
    strata: object = None,
) -> CountRequest:
    roles = {
        "given": resolve_variables("given", given, scan.schema),
        "adjust": resolve_variables("adjust", adjust, scan.schema),
        **resolve_survey_design(scan.schema, cluster, strata),
    }
    return parse_request(scan, roles, bins, event=resolve_event(scan, event))


@dataclass(frozen=True, kw_only=True)
class RateEstimator(Estimator):
    def validate_request(self, request: CountRequest) -> None:
        if self.shrink and request.roles.get("adjust"):
            raise ProbError(
                "`shrink` cannot be combined with `adjust`: a standardized rate has no "
                "beta-binomial posterior. Omit one of them"
            )
        super().validate_request(request)

    def get_value_names(self, request: CountRequest) -> list[str]:
        has_sizes = has_survey_design(request) or is_survey(request.weights)
        size_names = [ROWS, "effective"] if has_sizes else []
        return [COUNT, "total", "prob", *self.interval_names, "lift", *size_names]

    def compute_estimates[Frame: (pl.DataFrame, pl.LazyFrame)](
        self, cells: Frame, request: CountRequest, design: SamplingDesign | None
    ) -> pl.LazyFrame:
        given: list[Axis] = request.get_axes("given")
        adjust: list[Axis] = request.get_axes("adjust")
        cells = require_sample_size(cells, request.weights, "`shrink`") if self.shrink else cells
        if design:
            table = self._compute_design_rates(cells.lazy().collect(), request, design)
        else:
            if request.axes and (
                isinstance(cells, pl.LazyFrame) or not cells[COUNT].to_numpy().all()
            ):
                cells = cells.filter(_COUNT > 0)
            sums = sort_cells(cells, [axis.key for axis in (*given, *adjust)])
            table = _compute_plain_rates(sums, request)
            if adjust:
                slots = table.with_columns(slot_size="corrected")
                table = standardize_rates(slots, given, adjust, self.ci or 0.95)
        table = self.add_intervals(table, request)
        if adjust and self.ci:
            table = table.with_columns(build_standardized_interval(self.ci))
        if self.shrink:
            table = self._apply_shrinkage(table.collect(), given)
        return table.with_columns(lift=pl.when(_COUNT.sum() > 0).then(_PROB / _OVERALL_RATE))

    def _apply_shrinkage(self, table: pl.DataFrame, given: Sequence[Axis]) -> pl.LazyFrame:
        rates, sizes = table["prob"].to_numpy(), table["kish"].to_numpy()
        overall_rate = table.select(_COUNT.sum() / _TOTAL.sum()).item()
        variables = factorize_each_key(table, given)
        estimates = shrink_rates(self.shrink, rates, sizes, overall_rate, variables)
        return self.replace_estimates(table, estimates)

    def _compute_design_rates(
        self, cells: pl.DataFrame, request: CountRequest, design: SamplingDesign
    ) -> pl.LazyFrame:
        """Return the rates, with the sizes `effective` and `corrected` that `design` gives them."""
        given, adjust = request.get_axes("given"), request.get_axes("adjust")
        slots, level = factorize_keys(cells, [*given, *adjust]), self.ci or 0.95
        sums = sum_grouped_cells(cells, [*given, *adjust], slots)
        table = _compute_plain_rates(sums, request)
        if not cells.height:
            table = table.with_columns(slot_size="corrected", effective=pl.lit(None, pl.Float64))
            return standardize_rates(table, given, adjust, level) if adjust else table
        totals, events = read_weight_sums(cells), read_weight_sums(cells, EVENT_PREFIX)
        precision = estimate_precision(design, totals, events, slots)
        if adjust:
            table = table.with_columns(slot_size=pl.Series(precision.corrected_sizes))
            groups, combinations = factorize_keys(sums, given), factorize_keys(sums, adjust)
            rates = standardize_rates(table, given, adjust, level).collect()
            precision = estimate_standardized_precision(
                design, totals, events, slots, groups, combinations
            )
            # Clustering never makes a rate more precise than it is for independent rows.
            precision = precision._replace(
                effective_sizes=np.minimum(
                    precision.effective_sizes, rates["effective"].to_numpy()
                ),
                corrected_sizes=np.minimum(
                    precision.corrected_sizes, rates["corrected"].to_numpy()
                ),
            )
            table = rates.lazy()
        sizes = {
            "effective": np.where(
                precision.degrees_of_freedom > 0, precision.effective_sizes, np.nan
            ),
            "corrected": precision.compute_interval_sizes(level),
        }
        return table.with_columns(create_float_columns(sizes))


def _compute_plain_rates(sums: AnyFrame, request: CountRequest) -> pl.LazyFrame:
    """Return the rate of each row of `sums`, with its sample sizes if its rows are independent."""
    has_rows = bool(request.weights) and ROWS in sums.collect_schema()
    row_count: pl.Expr = pl.lit(None) if is_survey(request.weights) else _COUNT.round()
    table = add_sample_sizes(
        sums.lazy(), request.weights, has_rows, pl.col, lambda name: pl.col(EVENT_PREFIX + name)
    )
    return table.select_seq(
        *(axis.key for axis in request.get_axes("given", "adjust")),
        *("kish", "effective", "corrected"),
        count=pl.col(EVENT_COUNT),
        total=_COUNT,
        rows=(pl.col(ROWS) if has_rows else row_count).cast(pl.Int64, strict=False),
        prob=pl.when(_COUNT > 0).then(pl.col(EVENT_COUNT) / _COUNT),
    )
