"""Serialization of variables and count tables as document entries."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import polars as pl

from polars_probest import polars_compat
from polars_probest.exceptions import ProbError
from polars_probest.execution.count_table import CountTable
from polars_probest.execution.weights import COUNT, WeightKind, Weights
from polars_probest.schema.axis import Axis, BinnedAxis, CategoricalAxis
from polars_probest.schema.numeric_domain import NumericDomain
from polars_probest.schema.variables import Variable
from polars_probest.serialization.expression_codec import decode_expression, parse_number
from polars_probest.serialization.expression_translation import translate_syntax_tree
from polars_probest.serialization.files import DECODE_ERRORS, Document, check_condition
from polars_probest.validation import validate_choice


def serialize_tables(variables: Sequence[Variable], tables: Sequence[CountTable]) -> Document:
    weights = tables[0].weights
    return {
        "variables": [_serialize_variable(variable) for variable in variables],
        "weights": weights and _serialize_variable(weights.variable) | {"kind": weights.kind},
        "tables": [_serialize_table(table) for table in tables],
    }


def deserialize_tables(document: Document) -> tuple[list[Variable], list[CountTable]]:
    variables = {entry["name"]: _deserialize_variable(entry) for entry in document["variables"]}
    weights = None
    if entry := document["weights"]:
        validate_choice("weight_kind", entry["kind"], WeightKind)
        weights = Weights(_deserialize_variable(entry), entry["kind"])
    tables = [_deserialize_table(entry, variables, weights) for entry in document["tables"]]
    return [*variables.values()], tables


def _serialize_variable(variable: Variable) -> Document:
    entry = {"name": variable.name, "dtype": pl.Series(dtype=variable.dtype), "formula": None}
    if variable.expression is None:
        return entry
    with suppress(*DECODE_ERRORS, ImportError):
        node = translate_syntax_tree(polars_compat.serialize_syntax_tree(variable.expression))
        if decode_expression(node).meta.eq(variable.expression):
            return {**entry, "formula": node}
    raise ProbError(
        f"cannot save the expression of {variable.name!r}: only arithmetic, comparisons, casts, "
        "and string and temporal functions are supported. Compute it with `with_columns` first"
    )


def _deserialize_variable(entry: Document) -> Variable:
    name, expression = entry["name"], entry["formula"] and decode_expression(entry["formula"])
    message = f"it is inconsistent: the `formula` of {name!r} is not an expression"
    check_condition(isinstance(expression, pl.Expr | None), message)
    return Variable(name, entry["dtype"].dtype, expression)


def _serialize_table(table: CountTable) -> Document:
    axis_entries = []
    for axis in table.axes:
        entry = {"name": axis.name, "cells": table.frame[axis.key]}
        if isinstance(axis, BinnedAxis):
            entry["edges"] = pl.Series(map(repr, axis.edges), dtype=pl.String)
            entry["scale"] = pl.Series(dtype=axis.domain.dtype)
        axis_entries.append(entry)
    sums = table.frame.drop(axis.key for axis in table.axes).to_dict()
    return {"axes": axis_entries, "sums": sums}


def _deserialize_table(
    entry: Document, variables: dict[str, Variable], weights: Weights | None
) -> CountTable:
    axes = [_deserialize_axis(item, variables[item["name"]]) for item in entry["axes"]]
    key_columns = {axis.key: item["cells"] for axis, item in zip(axes, entry["axes"], strict=True)}
    frame = pl.DataFrame(key_columns | entry["sums"])
    has_valid_counts = (frame[COUNT].is_finite() & (frame[COUNT] >= 0)).fill_null(False).all()
    check_condition(has_valid_counts, "it is inconsistent: a count is negative or not finite")
    has_unique_cells = frame.n_unique([*key_columns]) == frame.height
    check_condition(has_unique_cells, "it is inconsistent: a table has duplicate cells")
    return CountTable(tuple(axes), frame, weights)


def _deserialize_axis(entry: Document, variable: Variable) -> Axis:
    cells, edges = entry["cells"], tuple(map(parse_number, entry.get("edges", ())))
    message = f"it is inconsistent: the cells of {variable.name!r} do not match its edges or dtype"
    if not edges:
        check_condition(cells.dtype == variable.dtype, message)
        return CategoricalAxis(variable)
    check_condition(cells.dtype == pl.UInt32 and (cells <= len(edges)).all(), message)
    check_condition(all(left < right for left, right in pairwise(edges)), message)
    return BinnedAxis(variable, edges, NumericDomain(entry["scale"].dtype))
