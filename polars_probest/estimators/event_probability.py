"""`of`: the probability of one event."""

from functools import reduce
from operator import and_

import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.executor import execute_request
from polars_probest.execution.parser import parse_request, resolve_event_operand
from polars_probest.execution.request import EVENT_COUNT
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import COUNT
from polars_probest.schema.variables import Variable, resolve_single_variable, resolve_variables


def compute_event_probability(scan: Scan, event: object, given: object) -> float | None:
    """Return P(`event` | all of `given`), or None if no row has the event and the conditions."""
    value = _require_boolean(scan, resolve_single_variable("event", event, scan.schema))
    conditions = [_require_boolean(scan, v) for v in resolve_variables("given", given, scan.schema)]
    if conditions:
        value = pl.when(reduce(and_, conditions)).then(value)
    request = parse_request(
        scan, {}, event=Variable("event", pl.Boolean(), value), needs_sample_size=False
    )
    sums = execute_request(request)[0].frame.row(0, named=True)
    return sums[EVENT_COUNT] / sums[COUNT] if sums[COUNT] else None


def _require_boolean(scan: Scan, variable: Variable) -> pl.Expr:
    variable = resolve_event_operand(scan, variable)
    if variable.dtype != pl.Boolean:
        raise ProbError(
            f"events and conditions must be Boolean, but {variable.name!r} is {variable.dtype}; "
            f"compare it, as in pl.col({variable.name!r}) == ..., or use `cond` for every value"
        )
    return variable.source_expression
