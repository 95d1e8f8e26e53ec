"""Exact, readable labels for the rows of a scorecard."""

import json
import re
from math import inf
from typing import NamedTuple

import polars as pl

from polars_probest.schema.axis import BinnedAxis
from polars_probest.schema.levels import convert_to_python_values
from polars_probest.schema.numeric_domain import Number, NumericDomain

MISSING_LABEL, UNSEEN_LABEL = "missing", "any other"
# Without quotes, such text could be read as a list of levels or as one of the labels above.
_AMBIGUOUS_TEXT = re.compile(rf'\A(|{MISSING_LABEL}|{UNSEEN_LABEL})\z|\A\s|\s\z|[,"\n]')


class _Boundary(NamedTuple):
    text: str
    # Whether the value of `text` belongs to the bin below the boundary, instead of that above.
    is_below: bool


def format_levels(levels: pl.Series) -> list[str]:
    """Return the text of each of `levels`, in quotes if it is ambiguous."""
    return [
        json.dumps(text, ensure_ascii=False) if _AMBIGUOUS_TEXT.search(text) else text
        for text in _format_values(levels)
    ]


def format_bin_range(axis: BinnedAxis, first_code: int, last_code: int) -> str:
    """Describe the values whose code on `axis` is from `first_code` to `last_code`."""
    left, right = (
        _describe_edge(axis.domain, axis.edges[index]) if 0 <= index < len(axis.edges) else None
        for index in (first_code - 1, last_code)
    )
    if left and right:
        if axis.domain.get_adjacent_value(axis.edges[first_code - 1]) == axis.edges[last_code]:
            return _format_values(axis.edge_values[[first_code - 1]])[0]
        opening, closing = "(" if left.is_below else "[", "]" if right.is_below else ")"
        return f"{opening}{left.text}, {right.text}{closing}"
    if left:
        return f"{'>' if left.is_below else '>='} {left.text}"
    if right:
        return f"{'<=' if right.is_below else '<'} {right.text}"
    return f"not {MISSING_LABEL}"


def _describe_edge(domain: NumericDomain, edge: Number) -> _Boundary | None:
    """Return the boundary at `edge`, or None if all values of `domain` are on one side of it."""
    minimum, maximum = domain.python_limits
    if not minimum < edge <= maximum:
        return None
    [predecessor], [text] = (
        _format_values(domain.create_series([number]))
        for number in (domain.get_adjacent_value(edge, -inf), edge)
    )
    # An edge that isolates a value is its successor: "> 0" is ">= 5e-324".
    is_successor = len(predecessor) + 2 < len(text)
    return _Boundary(predecessor if is_successor else text, is_successor)


def _format_values(values: pl.Series) -> list[str]:
    if values.dtype.is_float():
        # Polars writes the shortest text that identifies a value in its own dtype, as for Float32.
        return (values + 0.0).cast(pl.String).str.strip_suffix(".0").to_list()
    return [*map(str, convert_to_python_values(values))]
