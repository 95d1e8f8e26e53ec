"""Subtitle lines: the estimation method, and the rows that were excluded."""

from collections.abc import Sequence
from itertools import chain, compress

import polars as pl

from polars_probest.display import format_number
from polars_probest.plot.calls import DESIGN_OPTIONS, Call
from polars_probest.plot.formatting import format_count, format_variable
from polars_probest.schema.variables import Variable


def describe_method(call: Call, expects_intervals: bool = False) -> str:
    """Describe the intervals, adjustment, smoothing and weights of `call`."""
    names = {
        key: ", ".join(variable.name for variable in call.variables.get(key, ()))
        for key in DESIGN_OPTIONS
    }
    parts, weights = [], call.weights
    if expects_intervals and (level := call.options.get("ci")):
        units = {"clusters": names["cluster"], "strata": names["strata"]}
        design = " and ".join(f"{unit} of {name}" for unit, name in units.items() if name)
        parts.append(f"{level * 100:g}% intervals" + (f", allowing for {design}" if design else ""))
    if names["adjust"]:
        parts.append(f"adjusted for {names['adjust']}")
    if call.options.get("shrink"):
        parts.append("small groups are shrunk toward the overall rate")
    if alpha := call.options.get("alpha"):
        parts.append(f"smoothed with alpha = {alpha:g}")
    if weights and weights.kind in ("survey", None):
        parts.append(f"weighted by {weights.variable.name}")
    if expects_intervals and weights and weights.kind is None:
        parts.append("no intervals: they require weight_kind")
    return "; ".join(parts)


def describe_excluded_rows(
    call: Call, outcomes: Sequence[Variable], groups: Sequence[Variable]
) -> str:
    """Describe the rows that `call` drops, at the cost of one more pass over the source."""
    required = [*outcomes]
    if call.options.get("nulls") == "drop":
        required += chain(groups, *(call.variables[key] for key in DESIGN_OPTIONS))
    return describe_missing_counts(call.count_missing(required), required, call.count_unit)


def describe_missing_counts(counts: pl.DataFrame, variables: Sequence[Variable], unit: str) -> str:
    """Describe `counts`, which has the columns that `Call.count_missing(variables)` returns."""
    flags = pl.exclude("count")
    excluded = counts.filter(pl.any_horizontal(flags), pl.col("count") > 0)
    total, *has_missing = excluded.select(pl.sum("count"), flags.any()).row(0)
    if not total:
        return ""
    if unit == "rows":
        amount = "1 row" if total == 1 else f"{format_number(total)} rows"
    else:
        amount = f"a weight of {format_count(total)}"
    names = dict.fromkeys(map(format_variable, compress(variables, has_missing)))
    return f"not counted: {amount} where {' or '.join(names)} is missing"
