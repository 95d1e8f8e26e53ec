"""Translation of Polars 2.2 syntax trees, which format 1 also stores, to saved expression nodes.

An unsupported tree raises `LookupError`, `TypeError` or `ValueError`.
"""

import re
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

type ExpressionNode = dict[str, Any]

_TIME_UNITS = {"Milliseconds": "ms", "Microseconds": "us", "Nanoseconds": "ns"}
_NAMESPACE_PREFIXES = {"StringExpr": "str.", "TemporalExpr": "dt.", "Boolean": "", "Pow": ""}
# A function's public name is its tag in snake case, with these exceptions.
_FUNCTION_NAMES = {
    **{"plus": "add", "minus": "sub", "multiply": "mul", "true_divide": "truediv"},
    **{"floor_divide": "floordiv", "modulus": "mod", "lt_eq": "le", "gt_eq": "ge", "not_eq": "ne"},
    **{"eq_validity": "eq_missing", "not_eq_validity": "ne_missing", "and": "and_", "or": "or_"},
    **{"not": "not_", "negate": "neg", "generic": "pow", "as_struct": "struct"},
    **{f"str.{case}": f"str.to_{case}" for case in ("lowercase", "uppercase", "titlecase")},
    **{"str.z_fill": "str.zfill", "str.split_n": "str.splitn", "str.concat_vertical": "str.join"},
    **{"dt.week_day": "dt.weekday", "dt.time_stamp": "dt.timestamp"},
    "dt.d_s_t_offset": "dt.dst_offset",
}
# The keyword of each function whose only option is unnamed in the tree.
_UNNAMED_OPTION_NAMES = {
    **{"str.count_matches": "literal", "str.split": "inclusive", "str.extract": "group_index"},
    **{"str.splitn": "n", "dt.to_string": "format"},
}
_DATETIME_ARGUMENTS = "year", "month", "day", "hour", "minute", "second", "microsecond", "ambiguous"
_DURATION_UNITS = "weeks", "days", "hours", "minutes", "seconds"
_SUBSECOND_UNITS = "milliseconds", "microseconds", "nanoseconds"


def translate_syntax_tree(node: Any) -> ExpressionNode:
    tag, body = _split_tag(node)
    match tag:
        case "Column":
            return {"column": body}
        case "Selector":
            [name] = body["ByName"]["names"]
            return {"column": name}
        case "Literal":
            return _translate_literal(*_split_tag(body))
        case "Alias":
            return _build_call("alias", translate_syntax_tree(body[0]), body[1])
        case "BinaryExpr":
            operands = map(translate_syntax_tree, (body["left"], body["right"]))
            return _build_call(_to_snake_case(body["op"]), *operands)
        case "Ternary":
            operands = map(
                translate_syntax_tree, (body["predicate"], body["truthy"], body["falsy"])
            )
            return _build_call("when", *operands)
        case "Cast":
            return _build_call(
                "cast",
                translate_syntax_tree(body["expr"]),
                _translate_dtype(body["dtype"]["Literal"]),
                strict=body["options"] != "NonStrict",
                wrap_numerical=body["options"] == "Overflowing",
            )
        case "Function":
            name, options = _split_tag(body["function"])
            prefix = _NAMESPACE_PREFIXES.get(name, "")
            if name in _NAMESPACE_PREFIXES:
                name, options = _split_tag(options)
            inputs = [*map(translate_syntax_tree, body["input"])]
            return _translate_function(prefix + _to_snake_case(name), inputs, options)
    raise ValueError(f"the operation {tag} is not in the allowlist and could run code")


def _translate_function(name: str, inputs: list[ExpressionNode], options: Any) -> ExpressionNode:
    name, (first, *rest) = _FUNCTION_NAMES.get(name, name), inputs
    match name:
        case "clip":
            lower = rest[0] if options["has_min"] else None
            return _build_call(name, first, lower, rest[-1] if options["has_max"] else None)
        case "round":
            return _build_call(name, first, options["decimals"], _to_snake_case(options["mode"]))
        case "is_between":
            return _build_call(name, *inputs, options["closed"].lower())
        case "str.hex_encode" | "str.base64_encode":
            return _build_call("str.encode", first, name[4:-7])
        case "str.hex_decode" | "str.base64_decode":
            return _build_call("str.decode", first, name[4:-7], strict=options)
        case "str.split_regex":
            return _build_call("str.split", *inputs, literal=False, **options)
        case "str.extract_groups":
            return _build_call(name, first, options["pat"])
        case "str.json_decode":
            return _build_call(name, first, _translate_dtype(options["Literal"]))
        case "str.to_integer":
            dtype = _translate_dtype(options["dtype"])
            return _build_call(name, first, base=rest[0], dtype=dtype, strict=options["strict"])
        case "str.strptime":
            dtype = _translate_dtype(options[0]["Literal"])
            return _build_call(name, first, dtype, ambiguous=rest[0], **options[1])
        case "str.concat_horizontal":
            options = {"separator": options["delimiter"], "ignore_nulls": options["ignore_nulls"]}
            return _build_call("concat_str", *inputs, **options)
        case "str.format":
            return _build_call("format", _build_format_string(**options), *inputs)
        case "dt.timestamp" | "dt.cast_time_unit" | "dt.combine":
            return _build_call(name, *inputs, _TIME_UNITS[options])
        case "dt.convert_time_zone":
            return _build_call(name, first, _parse_time_zone(options))
        case "dt.replace_time_zone":
            zone, non_existent = _parse_time_zone(options[0]), options[1].lower()
            return _build_call(name, first, zone, ambiguous=rest[0], non_existent=non_existent)
        case "dt.replace":
            return _build_call(name, first, **dict(zip(_DATETIME_ARGUMENTS, rest, strict=True)))
        case "dt.duration":
            components = dict(zip(_DURATION_UNITS + _SUBSECOND_UNITS, inputs, strict=True))
            return _build_call("duration", time_unit=_TIME_UNITS[options], **components)
        case "dt.datetime_function":
            unit, zone = _TIME_UNITS[options["time_unit"]], _parse_time_zone(options["time_zone"])
            components = dict(zip(_DATETIME_ARGUMENTS, inputs, strict=True))
            return _build_call("datetime", time_unit=unit, time_zone=zone, **components)
    if name in _UNNAMED_OPTION_NAMES:
        options = {_UNNAMED_OPTION_NAMES[name]: options}
    return _build_call(name, *inputs, **options or {})


def _build_call(name: str, /, *args: Any, **options: Any) -> ExpressionNode:
    return {"call": _FUNCTION_NAMES.get(name, name), "args": list(args), "options": options}


def _build_format_string(format: str, insertions: list[int], specs: list[str | None]) -> str:
    text, offsets = format.encode(), [0, *insertions, None]
    segments = [text[start:stop].decode() for start, stop in pairwise(offsets)]
    fields = [f"{{:{spec}}}" if spec else "{}" for spec in specs or [None] * len(insertions)]
    escaped = (segment.replace("{", "{{").replace("}", "}}") for segment in segments)
    return "".join(segment + field for segment, field in zip(escaped, [*fields, ""], strict=True))


def _translate_literal(tag: str, body: Any) -> ExpressionNode:
    if tag == "Series":
        return {"values": _parse_series(body)}
    if tag == "Scalar":
        return {"value": _parse_scalar(*_split_tag(body))}
    tag, number = _split_tag(body)
    if tag not in ("Int", "Float"):
        raise ValueError(f"the literal {tag} is not in the allowlist")
    return {"number": repr(_parse_integer(number) if tag == "Int" else float(number))}


def _parse_scalar(tag: str, body: Any) -> pl.Series:
    """Return the literal with dtype `tag` and content `body` as a Series of length 1."""
    match tag:
        case "Null":
            return pl.Series([None], dtype=_parse_dtype(body))
        case "List":
            return _parse_series(body).implode()
        case "Array":
            return _parse_series(body[0]).reshape((1, body[1]))
        case "Struct":
            fields = {name: _parse_scalar(*_split_tag(value)) for name, value in body}
            return pl.DataFrame(fields).to_struct()
        case "Enum":
            levels = _parse_series(body["categories"])
            return levels.slice(body["value"], 1).cast(pl.Enum(levels))
        case "Categorical":
            return pl.Series([body["value"]], dtype=_parse_dtype({tag: body}))
        case "Decimal":
            value = Decimal(f"{_parse_integer(body[0])}e-{body[2]}")
            return pl.Series([value], dtype=_parse_dtype({tag: body[1:]}))
        case "Datetime" | "Duration":
            unit = body[1:] if tag == "Datetime" else body[1]
            return pl.Series([body[0]]).cast(_parse_dtype({tag: unit}))
        case "Float16":
            return pl.Series(np.array([body], np.uint16).view(np.float16))
        case "Binary":
            return pl.Series([bytes(body)])
        case "Float32" | "Float64":
            return pl.Series([float(body)], dtype=_parse_dtype(tag))
    return pl.Series([_parse_integer(body, signed=tag != "UInt128")], dtype=_parse_dtype(tag))


def _translate_dtype(node: Any) -> ExpressionNode:
    return {"dtype": pl.Series(dtype=_parse_dtype(node))}


def _parse_dtype(node: Any) -> pl.DataType:
    tag, body = _split_tag(node)
    match tag:
        case "Datetime":
            return pl.Datetime(_TIME_UNITS[body[0]], _parse_time_zone(body[1]))  # type: ignore[arg-type]
        case "Duration":
            return pl.Duration(_TIME_UNITS[body])  # type: ignore[arg-type]
        case "Decimal":
            return pl.Decimal(*body)
        case "Enum":
            return pl.Enum(_parse_series(body["strings"]))
        case "Categorical":
            physical_dtype = _parse_dtype(body["physical"].replace("U", "UInt"))
            return pl.Categorical(pl.Categories(body["name"], body["namespace"], physical_dtype))
        case "List":
            return pl.List(_parse_dtype(body))
        case "Array":
            return pl.Array(_parse_dtype(body[0]), body[1])
        case "Struct":
            return pl.Struct({field["name"]: _parse_dtype(field["dtype"]) for field in body})
    if not re.fullmatch(r"(U?Int|Float)\d+|Boolean|String|Binary|Date|Time|Null", tag):
        raise ValueError(f"the dtype {tag} is not in the allowlist")
    return getattr(pl, tag)()  # type: ignore[no-any-return]


def _split_tag(node: Any) -> tuple[str, Any]:
    [(tag, body)] = [(node, None)] if isinstance(node, str) else node.items()
    return tag, body


def _to_snake_case(tag: str) -> str:
    return re.sub("(?<=.)([A-Z])", r"_\1", tag).lower()


def _parse_time_zone(node: Any) -> str | None:
    return node and node["inner"]  # type: ignore[no-any-return]


def _parse_integer(number: Any, *, signed: bool = True) -> Any:
    return int.from_bytes(number, signed=signed) if isinstance(number, bytes) else number


def _parse_series(stream: Any) -> pl.Series:
    return pl.read_ipc_stream(bytes(stream)).to_series()
