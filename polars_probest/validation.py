"""Argument validation that all packages share."""

import math
from importlib.util import find_spec
from numbers import Integral, Real
from typing import Any, TypeAliasType, get_args

from polars_probest.exceptions import ProbError


def require_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        package = {"sklearn": "scikit-learn"}.get(module, module)
        raise ModuleNotFoundError(
            f"this feature requires {package}, from the extra polars_probest[{extra}]: "
            f"run `pip install {package}`",
            name=module,
        )


def get_choices(literal: Any) -> tuple[Any, ...]:
    """Return the values of a `Literal`, or of the `type` alias of one."""
    return get_args(literal.__value__ if isinstance(literal, TypeAliasType) else literal)


def validate_choice(argument: str, value: object, literal: Any) -> None:
    allowed = get_choices(literal)
    if not any(isinstance(value, type(choice)) and value == choice for choice in allowed):
        raise ProbError(f"`{argument}` must be one of {format_values(allowed)}; got {value!r}")


def validate_number(
    argument: str, value: object, minimum: float = 0, maximum: float = math.inf
) -> float:
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and minimum <= number <= maximum:
            return number
    bounds = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
    raise ProbError(f"`{argument}` must be a finite number {bounds}; got {value!r}")


def validate_integer(argument: str, value: object, minimum: int, maximum: int) -> int:
    if (
        isinstance(value, Integral)
        and not isinstance(value, bool)
        and minimum <= int(value) <= maximum
    ):
        return int(value)
    raise ProbError(f"`{argument}` must be an integer from {minimum} to {maximum:,}; got {value!r}")


def format_values(values: Any, max_count: int = 20) -> str:
    """Join the reprs of the first `max_count` of `values`, and count the remainder."""
    values = list(values)
    text = ", ".join(repr(value) for value in values[:max_count])
    return text if len(values) <= max_count else f"{text} and {len(values) - max_count:,} more"
