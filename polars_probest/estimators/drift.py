"""`drift`: how the distribution of each variable differs between two frames."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_probest.estimators.groups import factorize_keys
from polars_probest.estimators.survey_design import (
    has_survey_design,
    read_weight_sums,
    resolve_survey_design,
    select_independent_sample,
    select_sample,
    validate_survey_design,
)
from polars_probest.exceptions import ProbError
from polars_probest.execution.automatic import fit_automatic_axes
from polars_probest.execution.constraints import require_sample_size
from polars_probest.execution.count_table import CountTable
from polars_probest.execution.executor import count_grouping_sets, count_on_axes
from polars_probest.execution.inspection import (
    check_numeric_text,
    coerce_text_to_number,
    is_empty_text,
    list_scalar_columns,
    resolve_bins,
)
from polars_probest.execution.parser import parse_request
from polars_probest.execution.request import CountRequest
from polars_probest.execution.scan import AnyFrame, Scan, drop_missing_rows
from polars_probest.execution.weights import COUNT, is_known_distribution
from polars_probest.schema.axis import BinnedAxis
from polars_probest.schema.binning.specs import Bins, IntoBins
from polars_probest.schema.levels import concat_with_common_dtypes
from polars_probest.schema.numeric_domain import is_binnable_dtype
from polars_probest.schema.variables import (
    Variable,
    get_dtype_category,
    resolve_required_variables,
    validate_frame,
)
from polars_probest.stats.design import SamplingDesign
from polars_probest.stats.drift import DriftScores, measure_drift, measure_known_drift
from polars_probest.stats.groups import GroupIndex
from polars_probest.validation import format_values

# Stands for automatic bins, so that one spec in `bins` applies to all ordered variables.
_DEFAULT_BINS = Bins()
_SIDE = "side"


def compute_drift(
    scan: Scan,
    other: AnyFrame,
    variables: object,
    bins: IntoBins,
    cluster: object = None,
    strata: object = None,
) -> pl.DataFrame:
    validate_frame("other", other)
    other_schema, is_automatic = other.collect_schema(), variables is None
    design_roles = resolve_survey_design(scan.schema, cluster, strata)
    if is_automatic:
        variables = _list_shared_columns(
            scan, other_schema, [*each for each in design_roles.values()]
        )
    named = resolve_required_variables("variables", variables, scan.schema)
    resolved = tuple(_conform_reference(scan, variable, other_schema) for variable in named)
    ordered = [variable for variable in resolved if is_binnable_dtype(variable.dtype)]
    resolved, specs = resolve_bins(scan, bins, resolved, ordered, _DEFAULT_BINS)
    specs = {name: spec for name, spec in specs.items() if spec is not _DEFAULT_BINS}
    # A cluster or stratum is kept apart from a variable of the same column that may be binned.
    binned = {variable.name: 1 for variable in ordered} | specs
    request = parse_request(scan, {"outcome": resolved, **design_roles}, bins=binned)
    validate_survey_design(request)

    # Each variable has a table of its own, so a row is dropped only from those that it misses.
    reference = replace(request.scan, required_variables=())
    conformed = [replace(old, dtype=new.dtype) for old, new in zip(named, resolved, strict=True)]
    conformed += reference.variables[len(named) :]
    current = replace(reference, variables=tuple(conformed)).bind_frame(other)
    reference = reference.make_repeatable()
    if is_automatic:
        check_numeric_text(reference, [v for v in resolved if v.name not in specs])
    axes = fit_automatic_axes(
        replace(reference, variables=reference.variables[: len(named)]), specs
    )
    design_axes = request.get_axes("cluster", "stratum")
    grouping_sets = [
        (axis, *(each for each in design_axes if each.name != axis.name)) for axis in axes
    ]
    tables = count_grouping_sets(reference, grouping_sets), count_on_axes(current, grouping_sets)
    return build_drift_table(zip(*tables, strict=True), request)


def build_drift_table(
    table_pairs: Iterable[tuple[CountTable, CountTable]], request: CountRequest | None = None
) -> pl.DataFrame:
    """Return the result of `drift`, with a row for the first axis of each pair of tables.

    `request` gives the null policy, and the clusters and strata among the other axes.
    """
    rows = [(pair[0].axes[0].name, *_compare_tables(pair, request)) for pair in table_pairs]
    schema = {"variable": pl.String} | dict.fromkeys(DriftScores._fields, pl.Float64)
    table = pl.DataFrame(rows, schema, orient="row")
    order = pl.col("psi").round(12), pl.col("distance").round(12)
    return table.sort(order, descending=True, nulls_last=True, maintain_order=True)


def _list_shared_columns(
    scan: Scan, other_schema: pl.Schema, design: Sequence[Variable]
) -> list[str]:
    """Return the scalar columns of both frames that neither the weights nor `design` read."""
    used = [*design, scan.weights.variable] if scan.weights else design
    excluded = [*variable.source_columns for variable in used]
    if names := [n for n in list_scalar_columns(scan.schema, excluded) if n in other_schema]:
        return names
    raise ProbError(f"`other` has none of the columns {format_values(scan.schema)}; rename them")


def _conform_reference(scan: Scan, variable: Variable, other_schema: pl.Schema) -> Variable:
    """Return `variable`, in the other frame's dtype if the reference frame has no value of it."""
    if variable.dtype not in (pl.String, pl.Null):
        return variable
    other_dtype = variable.bind_schema(other_schema).dtype
    if get_dtype_category(other_dtype) == "text" or other_dtype == pl.Null:
        return variable
    if variable.dtype == pl.Null or is_empty_text(scan, variable):
        expression = pl.when(variable.source_expression.is_null()).then(pl.lit(None, other_dtype))
        return Variable(variable.name, other_dtype, expression)
    problem = f"column {variable.name!r} is String in this frame, but {other_dtype} in `other`"
    return coerce_text_to_number(scan, variable, problem) if other_dtype.is_numeric() else variable


def _compare_tables(tables: Sequence[CountTable], request: CountRequest | None) -> DriftScores:
    variable, weights = tables[0].axes[0].variable, tables[0].weights
    frames = [table.frame for table in tables]
    if not is_known_distribution(weights):
        frames = [require_sample_size(frame, weights, "`drift`") for frame in frames]
    # One frame may have a measure that the other lacks, such as that for fractional weights.
    shared_names = [name for name in frames[0].columns if name in frames[1]]
    cells = concat_with_common_dtypes(
        *(
            frame[shared_names].hstack([pl.Series(_SIDE, np.full(frame.height, side))])
            for side, frame in enumerate(frames)
        )
    )
    drops_missing = request is not None and request.scan.nulls == "drop"
    design: SamplingDesign | None
    if request and has_survey_design(request):
        required = [axis.variable for axis in tables[0].axes] if drops_missing else []
        cells, design = select_sample(cells, request, required)
    else:
        cells = drop_missing_rows(cells, [variable] if drops_missing else [])
        cells, design = select_independent_sample(cells, weights)
    sides = GroupIndex(cells[_SIDE].to_numpy(), 2)
    if not sides.sum_by_group().all():
        return DriftScores(None, None, None)
    levels = factorize_keys(cells, [variable.key])
    if is_known_distribution(weights):
        return measure_known_drift(cells[COUNT].to_numpy(), sides, levels)
    is_outside = np.zeros(levels.group_count, bool)
    if isinstance(axis := tables[0].axes[0], BinnedAxis):
        level_cells = cells[levels.representative_indices]
        is_outside = level_cells.select(axis.is_outside_edges()).to_series().to_numpy()
    return measure_drift(read_weight_sums(cells), sides, levels, design, is_outside)
