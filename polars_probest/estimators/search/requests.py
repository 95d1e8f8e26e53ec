"""Parse the arguments of a search into a count request for each frame.

Every variable of such a request is a plain column of its source, so that SQL can refer to it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from polars_probest.estimators.survey_design import (
    select_independent_sample,
    select_sample,
    validate_survey_design,
)
from polars_probest.execution.automatic import select_automatic_variables
from polars_probest.execution.constraints import require_sample_size
from polars_probest.execution.count_table import CountTable
from polars_probest.execution.executor import execute_request
from polars_probest.execution.inspection import is_empty_text
from polars_probest.execution.parser import rename_apart, resolve_event
from polars_probest.execution.request import CountRequest, GroupingSet, Role
from polars_probest.execution.scan import AnyFrame, Scan
from polars_probest.execution.source import Source
from polars_probest.execution.weights import WEIGHT, add_survey_row_count
from polars_probest.schema.axis import CategoricalAxis
from polars_probest.schema.binning.specs import BinsByVariable, IntoBins
from polars_probest.schema.variables import Variable, make_unique_name, resolve_variables
from polars_probest.stats.design import SamplingDesign

MAX_PAIRED_VARIABLE_COUNT = 256


def parse_search_requests(
    scans: Sequence[Scan],
    event: object,
    variables: object,
    bins: IntoBins,
    cluster: object,
    counts_pairs: bool,
) -> tuple[list[CountRequest], BinsByVariable]:
    """Return a request for each of one or two `scans`, and the specs that `bins` declares.

    The searched variables have the role "outcome". Only the first scan's options apply.
    """
    scan, other = scans[0], scans[-1]
    named = resolve_variables("variables", variables, scan.schema)
    clusters = [rename_apart(v, named) for v in resolve_variables("cluster", cluster, scan.schema)]
    events = (
        [] if event is None else [rename_apart(resolve_event(scan, event), [*named, *clusters])]
    )
    column_names = scan.schema.names()
    if _is_selector(variables):
        # It narrows the default, so that `pl.exclude("id")` does not add the event's own column.
        column_names, variables = [variable.name for variable in named], None
    shared = pl.Schema({name: scan.schema[name] for name in column_names if name in other.schema})
    scan = replace(scan, weights=add_survey_row_count(scan.weights))
    selected, specs = select_automatic_variables(
        replace(scan, schema=shared) if variables is None else scan,
        variables,
        bins,
        [*clusters, *events],
        MAX_PAIRED_VARIABLE_COUNT if counts_pairs else None,
    )
    names = [variable.name for variable in selected.variables]
    roles: dict[Role, tuple[str, ...]] = {
        "outcome": tuple(names[: len(names) - len(clusters) - len(events)]),
        "cluster": tuple(variable.name for variable in clusters),
    }
    bound, casts = _bind_other(selected, other) if scans[1:] else (None, {})
    requests = [_create_request(selected, roles, bool(events), casts)]
    validate_survey_design(requests[0])
    return [*requests, _create_request(bound, roles, True, {})] if bound else requests, specs


def select_grouping_sets(
    request: CountRequest, grouping_sets: Sequence[GroupingSet]
) -> CountRequest:
    """Return `request` for `grouping_sets`, on a scan that reads only their variables."""
    request = replace(request, grouping_sets=grouping_sets)
    variables = {axis.name: axis.variable for axis in [*request.axes, *request.event_axes]}
    return replace(request, scan=replace(request.scan, variables=tuple(variables.values())))


def count_total(request: CountRequest, call_name: str) -> CountTable:
    """Return the sums over all rows. Refuse weights that give `call_name` no sample size."""
    [table] = execute_request(select_grouping_sets(request, [()]))
    require_sample_size(table.frame, request.weights, f"`{call_name}`")
    return table


def select_design(
    cells: pl.DataFrame, request: CountRequest
) -> tuple[pl.DataFrame, SamplingDesign | None]:
    """Return the occupied `cells`, and their design; None for unweighted independent rows."""
    if request.roles["cluster"]:
        return select_sample(cells, request, [])
    return select_independent_sample(cells, request.weights)


def _is_selector(variables: object) -> bool:
    """Return whether `variables` is one expression that selects several columns unchanged."""
    if not isinstance(variables, pl.Expr):
        return False
    return variables.meta.is_column_selection() and variables.meta.has_multiple_outputs()


def _bind_other(scan: Scan, other: Scan) -> tuple[Scan, dict[str, pl.DataType]]:
    """Read the variables of `scan` from `other`. Also return a dtype for each empty one."""
    empty_dtypes = {
        variable.name: dtype
        for variable in scan.variables
        if variable.dtype in (pl.String, pl.Null)
        and (dtype := variable.bind_schema(other.schema).dtype) != variable.dtype
        and (variable.dtype == pl.Null or is_empty_text(scan, variable))
    }
    variables = [replace(v, dtype=empty_dtypes.get(v.name, v.dtype)) for v in scan.variables]
    bound = replace(scan, variables=tuple(variables)).bind_frame(_get_frame(other))
    return replace(bound, source=other.source).make_repeatable(), empty_dtypes


def _get_frame(scan: Scan) -> AnyFrame:
    """Return the source of `scan`, or an empty frame in place of partitions."""
    source = scan.source
    return source if isinstance(source, pl.DataFrame | pl.LazyFrame) else scan.schema.to_frame()


def _create_request(
    scan: Scan,
    roles: Mapping[Role, tuple[str, ...]],
    has_event: bool,
    casts: Mapping[str, pl.DataType],
) -> CountRequest:
    """Evaluate the variables of `scan`, of which the event is the last, as columns."""
    variables = {v.name: Variable(v.name, casts.get(v.name, v.dtype)) for v in scan.variables}
    weight = Variable(make_unique_name(WEIGHT, variables), pl.Float64())
    columns = [
        pl.col(v.key).cast(variables[v.name].dtype).alias(v.name) for v in scan.variables
    ] + [pl.col(WEIGHT).alias(weight.name)] * bool(scan.weights)
    schema = pl.Schema({v.name: v.dtype for v in [*variables.values(), weight][: len(columns)]})
    source: Source = _EvaluatedPartitions(scan, columns, schema)
    if isinstance(scan.source, pl.DataFrame):
        source = scan.collect_rows().select(columns)
    elif isinstance(scan.source, pl.LazyFrame):
        source = scan.build_plan().select(columns)
    event = variables[scan.variables[-1].name] if has_event else None
    evaluated = replace(
        scan,
        source=source,
        schema=schema,
        is_evaluated=False,
        weights=scan.weights and replace(scan.weights, variable=weight),
        variables=tuple(variables.values()),
        required_variables=(event,) if event else (),
    )
    clusters = tuple(CategoricalAxis(variables[name]) for name in roles["cluster"])
    return CountRequest(evaluated, [clusters], frozendict(roles), event)


@dataclass
class _EvaluatedPartitions:
    """A `PartitionedSource` that selects `columns` from the internal columns of `scan`."""

    scan: Scan
    columns: list[pl.Expr]
    schema: pl.Schema

    def reduce_partitions[T](
        self, task: Callable[[pl.LazyFrame, int], T], merge: Callable[[Sequence[T]], T]
    ) -> T:
        return self.scan.reduce_partitions(partial(_run_on_columns, task, self.columns), merge)


def _run_on_columns[T](
    task: Callable[[pl.LazyFrame, int], T], columns: list[pl.Expr], scan: Scan
) -> T:
    return task(scan.build_plan().select(columns), scan.partition_index)
