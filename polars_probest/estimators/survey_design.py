"""From the cells of a count table to the arrays that describe how its rows were sampled."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.estimators.groups import factorize_keys
from polars_probest.exceptions import ProbError
from polars_probest.execution.executor import execute_request, fit_edges
from polars_probest.execution.request import CountRequest, Role
from polars_probest.execution.scan import build_non_missing_predicate
from polars_probest.execution.weights import (
    COUNT,
    ROWS,
    SQUARES,
    Weights,
    build_effective_size_expression,
    is_sample,
    is_survey,
)
from polars_probest.schema.axis import Axis, FloatArray
from polars_probest.schema.levels import convert_to_python_values
from polars_probest.schema.variables import Variable, resolve_variables
from polars_probest.stats.design import SamplingDesign, WeightSums
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.precision import add_row_sizes
from polars_probest.validation import format_values

# From the name of a measure to its sum over some rows.
type MeasureGetter = Callable[[str], pl.Expr]


def resolve_survey_design(
    schema: pl.Schema, cluster: object, strata: object
) -> dict[Role, Sequence[Variable]]:
    return {
        "cluster": resolve_variables("cluster", cluster, schema),
        "stratum": resolve_variables("strata", strata, schema),
    }


def has_survey_design(request: CountRequest) -> bool:
    return bool(request.roles.get("cluster") or request.roles.get("stratum"))


def validate_survey_design(request: CountRequest) -> None:
    if has_survey_design(request) and not is_sample(request.weights):
        raise ProbError('`cluster` and `strata` need weight_kind="survey" or "frequency"')


def read_weight_sums(cells: pl.DataFrame, prefix: str = "") -> WeightSums:
    """Return the measures of `cells` with `prefix`. A frequency counts as rows of weight 1."""
    weights = cells[prefix + COUNT].to_numpy().astype(float)
    if SQUARES not in cells:
        return WeightSums(weights, weights, weights)
    # Survey weights have no scale, and at this one their squares cannot overflow.
    weights /= cells[COUNT].to_numpy().max(initial=0) or 1
    kish_size = build_effective_size_expression(lambda name: pl.col(prefix + name))
    sizes = cells.select(kish_size).to_series().to_numpy()
    squares = np.divide(weights**2, sizes, out=np.zeros_like(weights), where=sizes > 0)
    # Files of format 1 have no row counts.
    return WeightSums(weights, squares, cells[prefix + ROWS].to_numpy() if ROWS in cells else sizes)


def add_sample_sizes(
    table: pl.LazyFrame,
    weights: Weights | None,
    has_row_counts: bool,
    get_total: MeasureGetter,
    get_event_sum: MeasureGetter,
) -> pl.LazyFrame:
    """Add the sizes `kish`, `effective` and `corrected` of a proportion of independent rows."""
    total = get_total(COUNT).cast(pl.Float64)
    if not is_survey(weights):
        return table.with_columns_seq(kish=total, effective=total, corrected=total)
    columns = {"proportion": get_event_sum(COUNT) / total}
    for prefix, get_sum in ("", get_total), ("event_", get_event_sum):
        columns[f"{prefix}kish"] = kish_size = build_effective_size_expression(get_sum)
        columns[f"{prefix}row_count"] = get_sum(ROWS) if has_row_counts else kish_size
    return add_row_sizes(table.with_columns_seq(**columns))


def count_sample(request: CountRequest) -> tuple[pl.DataFrame, SamplingDesign | None]:
    """Return the cells of `request`, and their design if it has clusters or strata.

    Rows that the null policy excludes are still part of the design, as those outside a subgroup.
    """
    if not has_survey_design(request):
        return execute_request(request)[0].frame, None
    request = fit_edges(request)
    scan, names = request.scan, {axis.name for axis in request.axes}
    required = [variable for variable in scan.required_variables if variable.name in names]
    scan = replace(scan, required_variables=(request.event,) if request.event else ())
    stratum_axes, stratum_cells = request.get_axes("stratum"), None
    if request.event and not request.roles.get("cluster"):
        # No measure counts the rows without an event, which are units too.
        scan = scan.make_repeatable()
        all_rows = replace(scan, required_variables=())
        stratum_cells = execute_request(CountRequest(all_rows, [tuple(stratum_axes)]))[0].frame
    cells = execute_request(replace(request, scan=scan))[0].frame
    return select_sample(cells, request, required, stratum_cells)


def select_sample(
    cells: pl.DataFrame,
    request: CountRequest,
    required: Sequence[Variable],
    stratum_cells: pl.DataFrame | None = None,
) -> tuple[pl.DataFrame, SamplingDesign]:
    """Return the occupied `cells` in which no `required` variable is missing, and their design.

    All `cells` define the units. Without clusters, `stratum_cells` may count the rows instead.
    """
    is_included = cells[COUNT].to_numpy() > 0
    if required:
        predicate = build_non_missing_predicate(required).fill_null(False)
        is_included &= cells.select(predicate).to_series().to_numpy()
    stratum_axes, design_axes = request.get_axes("stratum"), request.get_axes("stratum", "cluster")
    if request.scan.nulls != "keep" and any(cells[axis.key].has_nulls() for axis in design_axes):
        has_unit = _find_cells_with_units(cells, design_axes, is_included)
        cells, is_included = cells.filter(has_unit), is_included[has_unit]

    strata, clusters = factorize_keys(cells, stratum_axes), None
    if request.roles.get("cluster"):
        clusters = factorize_keys(cells, design_axes, is_sorted=False)
        unit_counts = clusters.map_to_parent_groups(strata).sum_by_group()
    else:
        unit_counts = _count_rows(cells, strata, stratum_axes, stratum_cells)
    if not is_included.all():
        indices = np.flatnonzero(is_included)
        unit_counts = unit_counts[np.unique(strata.group_ids[indices])]
        cells, strata = cells.filter(is_included), strata.select_items(indices)
        clusters = clusters and clusters.select_items(indices)

    if stratum_axes and len(singletons := np.flatnonzero(unit_counts < 2)):
        keys = cells[strata.representative_indices[singletons]].select(a.key for a in stratum_axes)
        values = zip(*map(convert_to_python_values, keys), strict=True)
        raise ProbError(
            "a variance needs two clusters in each stratum, but "
            f"{format_values(request.roles['stratum'])} has only one cluster in "
            f"{format_values((key if key[1:] else key[0] for key in values), 5)}; merge such a "
            "stratum with a similar one"
        )
    return cells, SamplingDesign(strata, unit_counts, clusters)


def select_independent_sample(
    cells: pl.DataFrame, weights: Weights | None
) -> tuple[pl.DataFrame, SamplingDesign | None]:
    """Return the occupied `cells`, and with survey `weights` the design of independent rows."""
    is_occupied = cells[COUNT].to_numpy() > 0
    cells = cells if is_occupied.all() else cells.filter(is_occupied)
    return cells, SamplingDesign.create_unstratified(cells.height) if is_survey(weights) else None


def _find_cells_with_units(
    cells: pl.DataFrame, design_axes: Sequence[Axis], is_included: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return which `cells` have a cluster and a stratum. Refuse an included one that does not."""
    has_unit = np.ones(cells.height, bool)
    for axis in design_axes:
        has_unit &= cells[axis.key].is_not_null().to_numpy()
        if (is_included & ~has_unit).any():
            raise ProbError(
                f"{axis.name!r} is missing in some rows, so their cluster or stratum is unknown; "
                'fill it, or pass nulls="drop" to omit those rows or "keep" to treat them as one'
            )
    return has_unit


def _count_rows(
    cells: pl.DataFrame,
    strata: GroupIndex,
    stratum_axes: Sequence[Axis],
    stratum_cells: pl.DataFrame | None,
) -> FloatArray:
    """Return the number of rows in each of `strata`, from `stratum_cells` if there are any."""
    if stratum_cells is None:
        return strata.sum_by_group(read_weight_sums(cells).row_counts)
    keys = [axis.key for axis in stratum_axes]
    matched = cells[strata.representative_indices][keys].join(
        stratum_cells, on=keys, how="left", nulls_equal=True, maintain_order="left"
    )
    return read_weight_sums(matched).row_counts
