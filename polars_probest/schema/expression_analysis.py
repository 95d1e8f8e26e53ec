"""Selector expansion, and checks that an expression gives the same values on every frame."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from polars_probest.polars_compat import (
    deserialize_syntax_tree,
    is_elementwise,
    serialize_syntax_tree,
)

# These functions take all matches of a selector as inputs. Others are applied to each match.
_VARIADIC_FUNCTIONS = "Horizontal", "Coalesce", "AsStruct", "Concat", "Format"
# These functions use all inputs after the first as lookup tables.
_LOOKUP_FUNCTIONS = "IsIn", "Replace", "ContainsAny", "Many"
_NULL_LITERAL = {"Literal": {"Scalar": {"Null": {"List": "Null"}}}}


def select_column(name: str) -> pl.Expr:
    """Select the column `name` literally. `pl.col` would interpret `*` and `^a$` as patterns."""
    if name == "*" or name.startswith("^"):
        return pl.selectors.by_name(name).as_expr()
    return pl.col(name)


def expand_selectors(expression: pl.Expr, schema: pl.Schema) -> list[pl.Expr]:
    """Replace the selectors in `expression` by the columns of `schema` that they match.

    If that fails, return `[expression]`, which `find_portability_error` then reports.
    """
    if not expression.meta.has_multiple_outputs():
        return [expression]
    try:
        trees = _expand_node(serialize_syntax_tree(expression), schema)
        expanded = [deserialize_syntax_tree(tree) for tree in trees]
        # The expansion is accepted only if it has the same query plan as `expression`.
        frame = pl.LazyFrame(schema=schema)
        plans = {frame.select(exprs).explain(optimized=False) for exprs in (expression, expanded)}
    except pl.exceptions.PolarsError, ImportError, ValueError:
        return [expression]
    return expanded if len(plans) == 1 else [expression]


def find_source_columns(expression: pl.Expr) -> list[str] | None:
    """Return the input columns of `expression`, or None if it selects any other than by name."""
    if not expression.meta.has_multiple_outputs():
        return expression.meta.root_names()
    tree = _try_serialize_tree(expression)
    selectors = [node["Selector"] for node in _find_nodes(tree, "Selector")]
    if tree is None or any("ByName" not in selector for selector in selectors):
        return None
    return expression.meta.root_names() + [*selector["ByName"]["names"] for selector in selectors]


def cast_columns(expression: pl.Expr, dtypes: Mapping[str, pl.DataType]) -> pl.Expr:
    """Return `expression` with each input column in `dtypes` cast to its dtype there."""
    tree = serialize_syntax_tree(expression)
    for node in [*_find_nodes(tree, "Column")]:
        if (name := node["Column"]) in dtypes:
            node.clear()
            node.update(serialize_syntax_tree(select_column(name).cast(dtypes[name])))
    return deserialize_syntax_tree(tree)


def find_portability_error(expression: pl.Expr, schema: pl.Schema | None) -> str | None:
    """Return why a row's value of `expression` depends on its frame, and the remedy, or None."""
    if find_source_columns(expression) is None:
        return "can select different columns in each frame; name them"
    if not _is_elementwise(expression, schema):
        return (
            "depends on other rows; compute that part first, and pass it as a constant. Datetime "
            "parsing requires `format`, and a Python function requires `is_elementwise=True`"
        )
    if any(_find_calls(_try_serialize_tree(expression), ["Sample"])):
        return "is random; compute it with `with_columns` first"
    if schema and _uses_category_codes(expression, schema):
        return "uses a Categorical's codes, which differ between processes; use its values"
    return None


def _uses_category_codes(expression: pl.Expr, schema: pl.Schema) -> bool:
    for call in _find_calls(_try_serialize_tree(expression), ["Physical"]):
        inputs = pl.LazyFrame(schema=schema).select(deserialize_syntax_tree(call["input"][0]))
        if any(isinstance(dtype, pl.Categorical) for dtype in inputs.collect_schema().dtypes()):
            return True
    return False


def _try_serialize_tree(expression: pl.Expr) -> Any:
    """Return the syntax tree, or None if `expression` contains an unpicklable Python function."""
    try:
        return serialize_syntax_tree(expression)
    except pl.exceptions.PolarsError, ImportError:
        return None


def _find_nodes(node: Any, tag: str) -> Iterator[Any]:
    """Yield each dict in the tree under `node` that has the key `tag`."""
    if isinstance(node, dict):
        if tag in node:
            yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _find_nodes(child, tag)


def _find_calls(tree: Any, substrings: Sequence[str]) -> Iterator[dict[str, Any]]:
    calls = (node["Function"] for node in _find_nodes(tree, "Function"))
    return (call for call in calls if _matches_function_name(call, substrings))


def _matches_function_name(call: dict[str, Any], substrings: Sequence[str]) -> bool:
    """Return whether the namespace or name of `call` contains one of `substrings`."""
    name = call["function"]
    if not isinstance(name, str):
        [(namespace, function)] = name.items()
        name = f"{namespace}.{next(iter(function), '') if isinstance(function, dict) else function}"
    return any(substring in name for substring in substrings)


def _is_elementwise(expression: pl.Expr, schema: pl.Schema | None) -> bool:
    """Apply Polars' check after replacing the selectors and lookup tables that it would reject."""
    tree = _try_serialize_tree(expression)
    if tree is None:
        return is_elementwise(expression, schema)
    for node in [*_find_nodes(tree, "Selector")]:
        node["Column"] = node.pop("Selector")["ByName"]["names"][0]
    if is_elementwise(deserialize_syntax_tree(tree), schema):
        return True
    for call in _find_calls(tree, _LOOKUP_FUNCTIONS):
        tables = call["input"][1:]
        call["input"][1:] = [t if any(_find_nodes(t, "Column")) else _NULL_LITERAL for t in tables]
    try:
        return is_elementwise(deserialize_syntax_tree(tree), schema)
    except pl.exceptions.PolarsError:
        # A null lookup table fails some dtype checks, which Polars skips without a schema.
        return is_elementwise(deserialize_syntax_tree(tree), None)


def _expand_node(node: Any, schema: pl.Schema) -> list[Any]:
    """Return one copy of `node` for each column of `schema` that its selectors match."""
    if not isinstance(node, dict | list):
        return [node]
    if isinstance(node, list):
        return _broadcast_lists([_expand_node(child, schema) for child in node])
    if "Selector" in node:
        matches = pl.LazyFrame(schema=schema).select(deserialize_syntax_tree(node))
        return [serialize_syntax_tree(select_column(name)) for name in matches.collect_schema()]
    is_call = node.keys() == {"input", "function"}
    is_variadic = is_call and _matches_function_name(node, _VARIADIC_FUNCTIONS)
    children = []
    for key, child in node.items():
        if key == "partition_by" or (key == "input" and is_variadic):
            children.append([[*_expand_node(item, schema) for item in child]])
        else:
            children.append(_expand_node(child, schema))
    return [dict(zip(node, values, strict=True)) for values in _broadcast_lists(children)]


def _broadcast_lists(lists: list[list[Any]]) -> list[list[Any]]:
    """Zip `lists`, repeating those of length 1. Raise `ValueError` if other lengths differ."""
    [length] = {len(items) for items in lists} - {1} or {1}
    return [[items[i % len(items)] for items in lists] for i in range(length)]
