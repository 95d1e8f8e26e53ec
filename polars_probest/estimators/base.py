"""The base of the estimators whose result is a table: at once, as a plan, or deferred."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_probest import polars_compat
from polars_probest.estimators.survey_design import (
    count_sample,
    has_survey_design,
    validate_survey_design,
)
from polars_probest.exceptions import ProbError
from polars_probest.execution.counting import build_lazy_counts
from polars_probest.execution.deferred import create_deferred_frame
from polars_probest.execution.executor import fit_edges
from polars_probest.execution.request import CountRequest
from polars_probest.execution.scan import AnyFrame
from polars_probest.execution.weights import (
    COUNT,
    ROWS,
    WEIGHT_KIND_HINT,
    format_sample_size_error,
    get_count_dtype,
)
from polars_probest.schema.axis import Axis, FloatArray
from polars_probest.schema.variables import validate_distinct_names
from polars_probest.stats.design import SamplingDesign
from polars_probest.stats.proportions import apply_to_columns, get_interval_builder
from polars_probest.validation import validate_number


@dataclass(frozen=True, kw_only=True)
class Estimator(ABC):
    ci: float | None = None
    shrink: bool | float = False

    def __post_init__(self) -> None:
        validate_confidence_level(self.ci)
        if not isinstance(self.shrink, bool | np.bool_):
            validate_number("shrink", self.shrink)

    @abstractmethod
    def get_value_names(self, request: CountRequest) -> list[str]:
        """Return the result's columns after the keys."""

    @abstractmethod
    def compute_estimates[Frame: (pl.DataFrame, pl.LazyFrame)](
        self, cells: Frame, request: CountRequest, design: SamplingDesign | None
    ) -> pl.LazyFrame:
        """Return the result, still keyed by cell, from the counted `cells` of `request`.

        `design` describes `cells` if the request has clusters or strata.
        """

    def accepts_lazy_cells(self, request: CountRequest) -> bool:
        """Return whether `compute_estimates` is a plain plan, without a Python step."""
        return not (self.shrink or has_survey_design(request))

    @property
    def interval_names(self) -> list[str]:
        return ["ci_low", "ci_high"] if self.ci else []

    def validate_request(self, request: CountRequest) -> None:
        """Refuse options that do not suit `request`, before any row is read."""
        if self.shrink and has_survey_design(request):
            raise ProbError(
                "`shrink` cannot be combined with `cluster` or `strata`: its posterior assumes "
                "independent rows. Omit one of them"
            )
        validate_interval_weights(request, self.ci)
        if request.weights and self.shrink and request.weights.kind == "probability":
            raise ProbError(format_sample_size_error(request.weights, "`shrink`"))
        validate_survey_design(request)

    def add_intervals(self, table: pl.LazyFrame, request: CountRequest) -> pl.LazyFrame:
        """Add Wilson's interval for `prob`, with the sample size in the column `corrected`."""
        if not self.ci:
            return table
        builder = get_interval_builder(has_design=has_survey_design(request))
        bounds = apply_to_columns(builder, "prob", "corrected", confidence_level=self.ci)
        return table.with_columns_seq(bounds)

    def replace_estimates(self, table: pl.DataFrame, shrunk_estimates: FloatArray) -> pl.LazyFrame:
        """Replace `prob`, and extend the interval to contain it.

        The posterior's own interval misses any group that is unlike the prior.
        """
        plan = table.with_columns(create_float_columns({"prob": shrunk_estimates})).lazy()
        if not self.ci:
            return plan
        low, high, prob = map(pl.col, ["ci_low", "ci_high", "prob"])
        return plan.with_columns(low.clip(upper_bound=prob), high.clip(lower_bound=prob))

    def estimate_table(self, request: CountRequest) -> AnyFrame:
        """Return the result. It is a LazyFrame if the source of `request` is one."""
        output_axes, value_names = get_output_axes(request), self.get_value_names(request)
        validate_output_names(output_axes, value_names)
        self.validate_request(request)
        if not isinstance(request.scan.source, pl.LazyFrame):
            return self._compute_result(request)
        if self.accepts_lazy_cells(request) and (cells := build_lazy_counts(request)) is not None:
            return self._build_result(cells, request, None)
        count_dtype = get_count_dtype(request.weights)
        count_names = COUNT, "total", "baseline_count", "baseline_total"
        dtypes = dict.fromkeys(count_names, count_dtype) | {ROWS: pl.Int64()}
        schema = create_output_schema(
            output_axes, {n: dtypes.get(n, pl.Float64()) for n in value_names}
        )
        return create_deferred_frame(lambda: self._compute_result(request), schema)

    def _compute_result(self, request: CountRequest) -> pl.DataFrame:
        request = fit_edges(request, needs_rows=has_survey_design(request))
        cells, design = count_sample(request)
        result = self._build_result(cells, request, design)
        return polars_compat.collect_in_memory(result, cells.height)

    def _build_result[Frame: (pl.DataFrame, pl.LazyFrame)](
        self, cells: Frame, request: CountRequest, design: SamplingDesign | None
    ) -> pl.LazyFrame:
        key_columns = build_key_columns(get_output_axes(request))
        estimates = self.compute_estimates(cells, request, design)
        return estimates.select_seq(*key_columns, *self.get_value_names(request))


def validate_confidence_level(ci: float | None) -> None:
    if ci is not None and not 0 < validate_number("ci", ci, 0, 1) < 1:
        raise ProbError(f"`ci` must be a level between 0 and 1, such as 0.95; got {ci!r}")


def validate_interval_weights(request: CountRequest, ci: float | None) -> None:
    """Refuse an interval if the weights of `request` give no sample size."""
    weights = request.weights
    if weights and ci and weights.kind is None:
        raise ProbError(f"`ci` depends on what the weights are; {WEIGHT_KIND_HINT}")
    if weights and ci and weights.kind == "probability":
        raise ProbError(format_sample_size_error(weights, "`ci`") + "; pass ci=None")


def require_interval_for_design(request: CountRequest, ci: float | None) -> None:
    if has_survey_design(request) and not ci:
        raise ProbError("`cluster` and `strata` affect only the interval; pass ci=0.95 too")


def get_output_axes(request: CountRequest) -> list[Axis]:
    return request.get_axes("given", "outcome")


def validate_output_names(axes: Sequence[Axis], value_names: Sequence[str]) -> None:
    key_names = [name for axis in axes for name in axis.output_schema]
    validate_distinct_names([*key_names, *value_names], "the result would have two columns named")


def create_output_schema(
    axes: Sequence[Axis], value_dtypes: Mapping[str, pl.DataType]
) -> pl.Schema:
    return pl.Schema({**axis.output_schema for axis in axes} | dict(value_dtypes))


def build_key_columns(axes: Sequence[Axis]) -> list[pl.Expr]:
    return [*axis.build_label_expressions() for axis in axes]


def create_float_columns(arrays: Mapping[str, FloatArray]) -> list[pl.Series]:
    """Return `arrays` as named columns, with null for NaN."""
    return [
        pl.Series(name, values, pl.Float64, nan_to_null=True) for name, values in arrays.items()
    ]
