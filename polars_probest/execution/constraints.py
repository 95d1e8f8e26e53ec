"""Constraints on a count table, which are checked alike on eager and lazy frames."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.request import INVALID_EVENTS
from polars_probest.execution.weights import COUNT, FRACTIONAL, Weights, format_sample_size_error
from polars_probest.schema.variables import Variable

MAX_FLOAT_LEVEL_COUNT = 100


class FrameConstraint(NamedTuple):
    # An aggregate of all cells, or a value per cell. The latter is much faster in a stream.
    measure: pl.Expr
    maximum: int
    message: str
    # If it is not empty, the error is `message`, the measure's value, then this.
    message_suffix: str = ""


def check_constraints[Frame: (pl.DataFrame, pl.LazyFrame)](
    cells: Frame, constraints: Sequence[FrameConstraint]
) -> Frame:
    """Return `cells`. A violation raises now for a DataFrame, and at `collect` for a LazyFrame."""
    if not constraints:
        return cells
    if isinstance(cells, pl.LazyFrame):
        # A strict cast of the message is the only way to raise without a Python function.
        messages = map(_build_violation_message, constraints)
        return cells.filter(pl.coalesce(*messages, pl.lit("0")).cast(pl.Int8) == 0)
    maxima = (each.measure.max().alias(str(index)) for index, each in enumerate(constraints))
    for constraint, value in zip(constraints, cells.select(maxima).row(0), strict=True):
        if (value or 0) > constraint.maximum:
            suffix = constraint.message_suffix
            raise ProbError(constraint.message + (suffix and f"{value:,.0f}{suffix}"))
    return cells


def require_sample_size[Frame: (pl.DataFrame, pl.LazyFrame)](
    cells: Frame, weights: Weights | None, purpose: str
) -> Frame:
    """Return `cells`, unless `weights` do not determine the sample size that `purpose` needs."""
    if weights and weights.kind == "probability":
        raise ProbError(format_sample_size_error(weights, purpose))
    if weights and FRACTIONAL in cells.collect_schema():
        message = format_sample_size_error(weights, purpose)
        return check_constraints(cells, [FrameConstraint(pl.col(FRACTIONAL), 0, message)])
    return cells


def create_level_count_constraint(variable: Variable) -> FrameConstraint:
    """Limit the levels of an unbinned float `variable`. With more, it is continuous."""
    name = variable.name
    return FrameConstraint(
        variable.build_value_expression().filter(pl.col(COUNT) > 0).drop_nulls().n_unique(),
        MAX_FLOAT_LEVEL_COUNT,
        f"float column {name!r} has over {MAX_FLOAT_LEVEL_COUNT} distinct values; bin it, as in "
        f"bins={{{name!r}: 10}}, or declare it discrete with bins={{{name!r}: None}}",
    )


def create_event_constraint(event: Variable) -> FrameConstraint:
    return FrameConstraint(pl.col(INVALID_EVENTS), 0, format_event_error(event, "has other values"))


def format_event_error(event: Variable, problem: str) -> str:
    return (
        f"an event must be Boolean, or 0 and 1, but {event.name!r} {problem}; compare it, as in "
        f"pl.col({event.name!r}) == ..., or use `cond` for every value"
    )


def _build_violation_message(constraint: FrameConstraint) -> pl.Expr:
    message = pl.lit(constraint.message)
    if constraint.message_suffix:
        value = constraint.measure.cast(pl.String).str.strip_suffix(".0")
        message = pl.concat_str(message, value, pl.lit(constraint.message_suffix))
    return pl.when(constraint.measure > constraint.maximum).then(message)
