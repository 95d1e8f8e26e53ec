"""Decide whether two executions of a LazyFrame give the same rows.

The analysis walks the typed nodes of the optimized plan, so paths, column names and literals have
no effect on it. It is an allowlist: any node or function that is not listed is `NONE`.
"""

from enum import IntEnum
from typing import Any

import polars as pl

from polars_probest import polars_compat


class Determinism(IntEnum):
    NONE = 0
    SAME_ROWS = 1
    SAME_ORDER = 2


_ROW_WISE_NODES = {
    "Scan",
    "DataFrameScan",
    "Select",
    "HStack",
    "SimpleProjection",
    "Filter",
    "Cache",
}
_ROW_WISE_MAP_FUNCTIONS = {"explode", "unnest", "rename", "rechunk"}
_EQUI_JOINS = {"Inner", "Left", "Right", "Full", "Semi", "Anti", "Cross"}
# The attributes that hold each expression node's operands.
_OPERANDS = {
    "Column": (),
    "Literal": (),
    "Cast": ("expr",),
    "BinaryExpr": ("left", "right"),
    "Ternary": ("predicate", "truthy", "falsy"),
    "Function": (),
}
_ELEMENTWISE_FUNCTIONS = {
    *("abs", "negate", "sign", "round", "floor", "ceil", "clip", "pow", "sqrt", "cbrt", "exp"),
    *("log", "log1p", "sin", "cos", "tan", "fill_null", "coalesce", "replace", "replace_strict"),
    *("max_horizontal", "min_horizontal", "sum_horizontal", "mean_horizontal", "as_struct"),
    *("to_physical", "hash", "bin_intervals", "fused", "ListFunction.Get", "ListFunction.Length"),
    *(f"BooleanFunction.Is{test}" for test in ("Null", "NotNull", "Nan", "NotNan", "In")),
    *(f"BooleanFunction.Is{test}" for test in ("Finite", "Infinite", "Between", "Close")),
    *(f"BooleanFunction.{name}" for name in ("Not", "AllHorizontal", "AnyHorizontal")),
}
_ELEMENTWISE_FAMILIES = {"StringFunction", "TemporalFunction", "StructFunction"}


def get_determinism(plan: pl.LazyFrame) -> Determinism:
    """Return what is known to be equal between two executions of `plan`. No row is read."""
    try:
        return _analyze_node(polars_compat.create_plan_traverser(plan))
    except NotImplementedError, ValueError, OverflowError:
        # Polars has no Python view of Python functions, of some others, and of extreme literals.
        return Determinism.NONE


def _analyze_node(traverser: Any) -> Determinism:
    node = traverser.view_current_node()
    if not all(_is_elementwise(traverser, expr.node) for expr in traverser.get_exprs()):
        return Determinism.NONE
    inputs = Determinism.SAME_ORDER
    for input_id in traverser.get_inputs():
        traverser.set_node(input_id)
        inputs = min(inputs, _analyze_node(traverser))
    unordered = min(inputs, Determinism.SAME_ROWS)

    match type(node).__name__:
        case name if name in _ROW_WISE_NODES:
            return inputs
        case "MapFunction" if node.function[0] in _ROW_WISE_MAP_FUNCTIONS:
            return inputs
        case "MapFunction" if node.function[0] == "row_index":
            return _require_order(inputs)
        case "Slice" | "HConcat":
            return _require_order(inputs)
        case "Union":
            merged = inputs if node.maintain_order else unordered
            return merged if node.slice is None else _require_order(merged)
        case "Join" if node.options[0] in _EQUI_JOINS and node.options[2] is None:
            return unordered
    return Determinism.NONE


def _require_order(inputs: Determinism) -> Determinism:
    """Return the determinism of a step that selects or numbers its input rows by position."""
    return inputs if inputs == Determinism.SAME_ORDER else Determinism.NONE


def _is_elementwise(traverser: Any, expression_id: int) -> bool:
    """Return whether each value of the expression is a pure function of its own row."""
    expression = traverser.view_expression(expression_id)
    kind = type(expression).__name__
    if kind not in _OPERANDS:
        return False
    operand_ids = [getattr(expression, attribute) for attribute in _OPERANDS[kind]]
    if kind == "Function":
        name, operand_ids = str(expression.function_data[0]), expression.input
        is_in_family = name.partition(".")[0] in _ELEMENTWISE_FAMILIES
        if name == "StringFunction.ConcatVertical":
            return False
        if not (is_in_family or name in _ELEMENTWISE_FUNCTIONS):
            return False
    return all(_is_elementwise(traverser, operand_id) for operand_id in operand_ids)
