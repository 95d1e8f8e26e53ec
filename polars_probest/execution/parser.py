"""Turn the arguments of a public call into a `CountRequest`, for every kind of source."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.constraints import format_event_error
from polars_probest.execution.count_table import CountTable
from polars_probest.execution.executor import fit_axes
from polars_probest.execution.inspection import is_empty_text, resolve_bins
from polars_probest.execution.request import CountRequest, Role
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import add_survey_row_count
from polars_probest.schema.axis import Axis, filter_binned_axes
from polars_probest.schema.binning.specs import BinsByVariable, BinSpec, IntoBins
from polars_probest.schema.variables import Variable, make_unique_name, resolve_single_variable

# A result has no column for these roles, so their variables may share a name with another.
_DESIGN_ROLES = "fold", "cluster", "stratum"


def parse_request(
    scan: Scan,
    roles: Mapping[Role, Sequence[Variable]],
    bins: IntoBins = None,
    *,
    event: Variable | None = None,
    outcome_bins: BinSpec = None,
    drops_missing_outcomes: bool = False,
    needs_sample_size: bool = True,
) -> CountRequest:
    """Return the request for one table of all variables in `roles`, in that order.

    Outcomes that `bins` does not mention get `outcome_bins`. A row without `event` is dropped,
    and by default with `drops_missing_outcomes` one without an outcome.
    """
    role_names = {role: tuple(v.name for v in variables) for role, variables in roles.items()}
    keys = [variable for role in roles if role not in _DESIGN_ROLES for variable in roles[role]]
    specs: BinsByVariable = {}
    if not isinstance(scan.source, CountTable):
        binned_outcomes = roles["outcome"] if outcome_bins else ()
        coerced_keys, specs = resolve_bins(scan, bins, keys, binned_outcomes, outcome_bins)
        keys = [*coerced_keys]
    for role in filter(_DESIGN_ROLES.__contains__, roles):
        role_names[role] = tuple(_add_design_variable(v, keys, specs) for v in roles[role])

    outcomes = [key for key in keys if drops_missing_outcomes and key.name in role_names["outcome"]]
    events = [rename_apart(event, keys)] if event else []
    if needs_sample_size:
        scan = replace(scan, weights=add_survey_row_count(scan.weights))
    scan = scan.select_variables([*keys, *events], outcomes, needs_sample_size)
    scan = replace(
        scan, required_variables=tuple(dict.fromkeys([*scan.required_variables, *events]))
    )
    request = CountRequest(scan, [], frozendict(role_names), events[0] if events else None)
    if isinstance(scan.source, CountTable):
        return replace(request, grouping_sets=[get_counted_axes(scan.source, keys)])
    derives_edges = any(spec and spec.required_summary != "nothing" for spec in specs.values())
    return replace(
        request,
        grouping_sets=[fit_axes(scan, specs, reads_rows=False)[: len(keys)]],
        pending_bins=specs if derives_edges else {},
        undeclared_floats=tuple(v for v in keys if v.dtype.is_float() and v.name not in specs),
    )


def get_counted_axes(counts: CountTable, variables: Sequence[Variable]) -> tuple[Axis, ...]:
    """Return the axes of `counts` that `variables` name."""
    for variable in variables:
        if variable.expression is not None:
            raise ProbError(
                f"a Distribution takes only the names {[axis.name for axis in counts.axes]}, not "
                f"expressions; got {variable.expression}"
            )
    return tuple(counts.get_axis(variable.name) for variable in variables)


def resolve_event(scan: Scan, event: object) -> Variable:
    """Return `event` as a Boolean or integer variable. The counts show if it is not 0 or 1."""
    variable = resolve_event_operand(scan, resolve_single_variable("event", event, scan.schema))
    if variable.dtype == pl.Boolean or variable.dtype.is_integer():
        return variable
    if not variable.dtype.is_numeric():
        raise ProbError(format_event_error(variable, f"is {variable.dtype}"))
    # Any number other than 0 and 1 becomes 2.
    value = variable.build_value_expression(variable.source_expression)
    code = (value != 0).cast(pl.Int8) + ((value != 0) & (value != 1)).cast(pl.Int8)
    return Variable(variable.name, pl.Int8(), code)


def resolve_event_operand(scan: Scan, variable: Variable) -> Variable:
    """Return `variable`, as a Boolean if it has no value. Stored counts must determine it."""
    if isinstance(scan.source, CountTable):
        variable.validate_portability()
        if binned_axes := filter_binned_axes(map(scan.source.get_axis, variable.source_columns)):
            raise ProbError(
                f"the event needs the values of {binned_axes[0].name!r}, but only its bins were "
                "counted; count the event as a variable of its own"
            )
    elif variable.dtype == pl.String and is_empty_text(scan, variable):
        return variable.cast(pl.Int8()).cast(pl.Boolean())
    return variable.cast(pl.Boolean()) if variable.dtype == pl.Null else variable


def rename_apart(variable: Variable, others: Sequence[Variable]) -> Variable:
    """Return `variable` under a name that none of `others` has."""
    name = make_unique_name(variable.name, [other.name for other in others])
    if name == variable.name:
        return variable
    return Variable(name, variable.dtype, variable.source_expression)


def _add_design_variable(variable: Variable, keys: list[Variable], specs: BinsByVariable) -> str:
    """Append `variable` to `keys` as a discrete variable, unless it is there. Return its name."""
    for key in keys:
        is_same_column = key.name == variable.name and key.expression is variable.expression is None
        if is_same_column and not specs.get(key.name):
            return key.name
    keys.append(renamed := rename_apart(variable, keys))
    specs[renamed.name] = None
    return renamed.name
