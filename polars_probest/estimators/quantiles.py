"""`quantiles`: the exact quantiles of a variable in each group."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.estimators.base import (
    build_key_columns,
    create_output_schema,
    require_interval_for_design,
    validate_confidence_level,
    validate_interval_weights,
    validate_output_names,
)
from polars_probest.estimators.quantile_intervals import compute_quantile_intervals
from polars_probest.estimators.survey_design import resolve_survey_design
from polars_probest.exceptions import ProbError
from polars_probest.execution.deferred import create_deferred_frame
from polars_probest.execution.executor import execute_request, fit_edges
from polars_probest.execution.inspection import coerce_text_to_number
from polars_probest.execution.parser import parse_request, rename_apart
from polars_probest.execution.quantiles import compute_group_quantiles
from polars_probest.execution.request import CountRequest
from polars_probest.execution.scan import AnyFrame, Scan
from polars_probest.execution.weights import COUNT, get_count_dtype
from polars_probest.schema.axis import FloatArray
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.numeric_domain import is_binnable_dtype
from polars_probest.schema.variables import Variable, resolve_single_variable, resolve_variables
from polars_probest.validation import validate_number

type QuantileLevels = float | Sequence[float] | NDArray[Any] | pl.Series


def is_sequence(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence | pl.Series) and not isinstance(value, str | bytes)


def parse_quantile_levels(q: Any) -> FloatArray:
    levels = [validate_number("q", level, 0, 1) for level in (q if is_sequence(q) else [q])]
    if not levels:
        raise ProbError("`q` is empty; give a level from 0 to 1, or a list of them")
    return np.array(levels)


def estimate_quantiles(
    scan: Scan,
    variable: object,
    q: QuantileLevels,
    given: object,
    bins: IntoBins,
    ci: float | None = None,
    cluster: object = None,
    strata: object = None,
) -> AnyFrame:
    """Return the table of quantiles. It is a LazyFrame if the source of `scan` is one."""
    validate_confidence_level(ci)
    levels, conditions = parse_quantile_levels(q), resolve_variables("given", given, scan.schema)
    value = _resolve_ordered_variable(scan, variable)
    roles = {"given": conditions, **resolve_survey_design(scan.schema, cluster, strata)}
    request = parse_request(scan, roles, bins, needs_sample_size=bins is not None or bool(ci))
    require_interval_for_design(request, ci)
    validate_interval_weights(request, ci)
    dtypes = {"q": pl.Float64(), "quantile": value.dtype, "total": get_count_dtype(scan.weights)}
    dtypes |= dict.fromkeys(["ci_low", "ci_high"] if ci else [], value.dtype)
    validate_output_names(request.get_axes("given"), [*dtypes])
    value = rename_apart(value, request.scan.variables)
    # The value is read, and required, but is not a key of the request's table.
    variables, required = request.scan.variables, request.scan.required_variables
    scan = replace(
        request.scan, variables=(*variables, value), required_variables=(*required, value)
    )
    request = replace(request, scan=scan)
    if not isinstance(scan.source, pl.LazyFrame):
        return _compute_table(request, levels, ci)
    schema = create_output_schema(request.get_axes("given"), dtypes)
    return create_deferred_frame(lambda: _compute_table(request, levels, ci), schema)


def _resolve_ordered_variable(scan: Scan, variable: object) -> Variable:
    value = resolve_single_variable("variable", variable, scan.schema)
    problem = f"column {value.name!r} has dtype {value.dtype}, which has no quantiles"
    value = coerce_text_to_number(scan, value, problem)
    value = value.cast(pl.Float64()) if value.dtype == pl.Null else value
    if not is_binnable_dtype(value.dtype):
        raise ProbError(f"{problem}; cast it to a numeric or temporal dtype, or use `marginal`")
    return value


def _compute_table(request: CountRequest, levels: FloatArray, ci: float | None) -> pl.DataFrame:
    request = fit_edges(replace(request, scan=request.scan.make_repeatable()))
    if request.undeclared_floats:
        execute_request(request)  # Refuses a continuous `given`.
    given = request.get_axes("given")
    groups, values = compute_group_quantiles(request.scan, given, levels)
    bounds = compute_quantile_intervals(request, groups, levels, values, ci) if ci else []
    if not (given or groups.height):
        groups, values = groups.clear(1).fill_null(0), values.clear(len(levels))
        bounds = [bound.clear(len(levels)) for bound in bounds]
    table = groups[np.repeat(np.arange(groups.height), len(levels))].select(
        *build_key_columns(given),
        q=pl.Series(np.tile(levels, groups.height)),
        quantile=values,
        total=COUNT,
    )
    return table.hstack(bounds)
