"""The public calls whose result frames a chart draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from itertools import chain
from typing import Any, Self

import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.determinism import get_determinism
from polars_probest.execution.spill import SpilledRows
from polars_probest.execution.weights import Weights, is_sample
from polars_probest.schema.expression_analysis import find_source_columns, select_column
from polars_probest.schema.variables import Variable, resolve_variables
from polars_probest.validation import format_values

# Options that name variables which are counted but not drawn.
DESIGN_OPTIONS = "adjust", "cluster", "strata"


@dataclass
class Call:
    """The method `name` of `source`, a `Prob` or a `Distribution`, with its keyword arguments."""

    source: Any
    name: str
    options: dict[str, Any]
    weights: Weights | None
    # The resolved variables, by argument name.
    variables: Mapping[str, Sequence[Variable]] = field(default_factory=dict)
    # Owns the temporary files that `source` reads.
    spill: SpilledRows | None = None

    @classmethod
    def from_frame(
        cls, frame: Any, name: str, options: Mapping[str, Any], **arguments: Any
    ) -> Self:
        """Bind `frame.prob.<name>` so that every execution reads the same rows.

        `arguments` are the arguments that name variables. Without any, `frame` is not spilled.
        """
        _validate_options(frame, name, options)
        schema, spill = frame.collect_schema(), None
        weights = Weights.from_argument(options.get("weights"), options.get("weight_kind"), frame)
        values = arguments | {key: options.get(key) for key in (*DESIGN_OPTIONS, "weights")}
        variables = {key: resolve_variables(key, value, schema) for key, value in values.items()}
        if arguments and isinstance(frame, pl.LazyFrame):
            plan = _select_source_columns(frame, [*chain(*variables.values())])
            if not get_determinism(plan):
                spill = SpilledRows(plan)
                frame = spill.get_frame()
        # Selectors are expanded, because they may match differently among the spilled columns.
        expanded = {
            key: [*map(convert_to_argument, variables[key])]
            for key in (*DESIGN_OPTIONS, "weights")
            if spill and variables[key]
        }
        return cls(frame.prob, name, {**options, **expanded}, weights, variables, spill)

    @property
    def has_design(self) -> bool:
        return bool(self.variables.get("cluster") or self.variables.get("strata"))

    @property
    def count_unit(self) -> str:
        return "rows" if self.weights is None or self.weights.kind == "frequency" else "weight"

    def set_default_ci(self) -> None:
        """Request 95% intervals, unless `ci` or `alpha` is set or there is no sample size."""
        is_supported = self.has_design or is_sample(self.weights)
        has_alpha = self.options.get("alpha")
        self.options.setdefault("ci", 0.95 if is_supported and not has_alpha else None)

    def get_arguments(self, key: str) -> list[str | pl.Expr]:
        return [*map(convert_to_argument, self.variables[key])]

    def execute(self, *arguments: object, **overrides: object) -> pl.DataFrame:
        result = getattr(self.source, self.name)(*arguments, **self.options | overrides)
        return _collect_result(result)

    def count_missing(self, variables: Sequence[Variable]) -> pl.DataFrame:
        """Return one Boolean is-missing column for each of `variables`, followed by `count`."""
        flags = {
            str(index): variable.build_value_expression(variable.source_expression).is_null()
            for index, variable in enumerate(variables)
        }
        keys = self.options.keys() & {"weights", "weight_kind", "backend"}
        result = self.source.joint(
            [flag.alias(name) for name, flag in flags.items()],
            **{key: self.options[key] for key in keys},
        )
        return _collect_result(result).select(*flags, "count")


def convert_to_argument(variable: Variable) -> str | pl.Expr:
    if variable.expression is None:
        return variable.name
    return variable.expression.alias(variable.name)


def _collect_result(result: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
    return result.collect(engine="streaming") if isinstance(result, pl.LazyFrame) else result


def _select_source_columns(frame: pl.LazyFrame, variables: Sequence[Variable]) -> pl.LazyFrame:
    """Project `frame` to the columns that `variables` read, if those can be determined."""
    names: list[str] = []
    for variable in variables:
        expression = variable.expression
        sources = [variable.name] if expression is None else find_source_columns(expression)
        if not sources:
            return frame
        names += sources
    return frame.select(map(select_column, dict.fromkeys(names)))


def _validate_options(frame: Any, name: str, options: Mapping[str, Any]) -> None:
    parameters = signature(getattr(frame.prob, name)).parameters.values()
    allowed = [parameter.name for parameter in parameters if parameter.kind.name == "KEYWORD_ONLY"]
    if unknown := options.keys() - allowed:
        raise ProbError(
            f"`plot.{name}` has no option {format_values(sorted(unknown))}; its options are "
            f"{format_values([*allowed, 'title'])}. Style the chart with its `.properties`"
        )
