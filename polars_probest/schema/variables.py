"""Resolution of column names, expressions and selectors to named, typed variables."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.schema.expression_analysis import (
    cast_columns,
    expand_selectors,
    find_portability_error,
    find_source_columns,
    select_column,
)
from polars_probest.schema.text import read_text_profile
from polars_probest.validation import format_values

type IntoVariable = str | pl.Expr
type IntoVariables = IntoVariable | Sequence[IntoVariable]


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    dtype: pl.DataType
    # None if the variable is the input column `name`.
    expression: pl.Expr | None = None
    # The schema against which `expression` was last resolved.
    schema: pl.Schema | None = None

    @property
    def key(self) -> str:
        """The internal column name, which cannot be a regex or collide with a measure's name."""
        return f"v:{self.name}"

    @property
    def source_expression(self) -> pl.Expr:
        return select_column(self.name) if self.expression is None else self.expression

    @property
    def source_columns(self) -> list[str]:
        names = [self.name] if self.expression is None else find_source_columns(self.expression)
        if names is None:
            raise ProbError(f"cannot determine the input columns of {self.name!r}; name them")
        return names

    def build_value_expression(self, source: pl.Expr | None = None) -> pl.Expr:
        """Return `source`, which defaults to the column `key`, with NaN replaced by null."""
        value = pl.col(self.key) if source is None else source
        return value.fill_nan(None) if self.dtype.is_float() else value

    def bind_schema(self, schema: pl.Schema) -> Variable:
        """Resolve this variable against `schema`, in which its dtype may differ."""
        if self.expression is None:
            return _resolve_column(self.name, schema)
        dtype = _infer_output_schema(self.expression, schema).dtypes()[0]
        variable = Variable(self.name, dtype, self.expression, schema)
        variable.validate_portability()
        return variable

    def bind_compatible_frame(self, frame: pl.DataFrame | pl.LazyFrame) -> Variable:
        """Resolve this variable against `frame`, and require a dtype comparable with `dtype`."""
        schema = get_frame_schema(frame)
        # Polars rejects some operations on the Null dtype only when it executes them.
        source_dtypes = [schema.get(name) for name in self.source_expression.meta.root_names()]
        with suppress(ProbError):
            if pl.Null() not in source_dtypes and (
                bound := self._align_dtype(self.bind_schema(schema))
            ):
                return bound
        # `read_csv` gives an all-null column the dtype String.
        null_column_dtypes = {
            name: self._get_source_dtype(name)
            for name in self.source_columns
            if schema.get(name) == pl.Null
            or (schema.get(name) == pl.String and _is_all_null(frame, name))
        }
        expression = self.expression
        if null_column_dtypes:
            expression = cast_columns(self.source_expression, null_column_dtypes)
        variable = replace(self, expression=expression).bind_schema(schema)
        if bound := self._align_dtype(variable):
            return bound
        remedy = "cast it first"
        if variable.dtype == pl.String and self.dtype.is_numeric():
            profile = read_text_profile(frame.lazy(), variable.source_expression)
            remedy = profile.describe_conversion(self.name)
        raise ProbError(
            f"column {self.name!r} was counted as {self.dtype}, but here it is "
            f"{variable.dtype}: {remedy}"
        )

    def cast(self, dtype: pl.DataType) -> Variable:
        return replace(self, dtype=dtype, expression=self.source_expression.cast(dtype))

    def validate_portability(self) -> None:
        """Raise `ProbError` if a row's value would depend on the frame that contains the row."""
        if self.expression is None:
            return
        if reason := find_portability_error(self.expression, self.schema):
            raise ProbError(f"cannot apply {self.name!r} to other rows: its expression {reason}")

    def has_same_expression(self, other: Variable) -> bool:
        expression = self.source_expression.meta.undo_aliases()
        return expression.meta.eq(other.source_expression.meta.undo_aliases())

    def _align_dtype(self, other: Variable) -> Variable | None:
        """Return `other` in a dtype that is comparable with `self.dtype`, or None."""
        if other.dtype == self.dtype or self.dtype == pl.Null:
            return other
        if other.dtype == pl.Null or (other.dtype == pl.Boolean and self.dtype.is_numeric()):
            return other.cast(self.dtype)
        return other if get_dtype_category(other.dtype) == get_dtype_category(self.dtype) else None

    def _get_source_dtype(self, name: str) -> pl.DataType:
        """Return the original dtype of input column `name`, or Float64 if it was not saved."""
        if self.expression is None:
            return self.dtype
        return self.schema[name] if self.schema else pl.Float64()


def get_dtype_category(dtype: pl.DataType) -> str:
    """Return a name that is the same for all dtypes whose values are comparable with `dtype`."""
    if dtype.is_numeric() or dtype == pl.Boolean:
        return "number"
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        return "text"
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return "zoned time"
    if isinstance(dtype, pl.Date | pl.Datetime):
        return "naive time"
    return "duration" if isinstance(dtype, pl.Duration) else str(dtype)


def validate_frame(argument: str, frame: object) -> None:
    if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        package = type(frame).__module__.partition(".")[0]
        converter = "from_pandas" if package == "pandas" else "DataFrame"
        raise ProbError(
            f"`{argument}` must be a Polars DataFrame or LazyFrame; got "
            f"{package}.{type(frame).__name__}. Convert it with `pl.{converter}`"
        )


def get_frame_schema(frame: pl.DataFrame | pl.LazyFrame) -> pl.Schema:
    validate_frame("frame", frame)
    return frame.collect_schema()


def validate_new_column_names(schema: pl.Schema, names: Sequence[str], remedy: str) -> None:
    """Raise `ProbError` if one of `names` would overwrite a column of `schema`."""
    for name in names:
        if name in schema:
            raise ProbError(
                f"the frame already has a column {name!r}; rename or drop it, or {remedy}"
            )


def resolve_variables(argument: str, value: object, schema: pl.Schema) -> tuple[Variable, ...]:
    """Resolve `value` against `schema`. `argument` is the parameter name for error messages."""
    if value is None:
        return ()
    if isinstance(value, Variable):
        return (value,)
    if isinstance(value, str):
        return (_resolve_column(value, schema),)
    if isinstance(value, pl.Expr):
        return _resolve_expression(value, schema)
    if isinstance(value, list | tuple):
        return tuple(*resolve_variables(argument, item, schema) for item in value)
    raise ProbError(
        f"`{argument}` takes column names, expressions or selectors; "
        f"got {type(value).__name__} {repr(value)[:60]}"
    )


def resolve_required_variables(
    argument: str, value: object, schema: pl.Schema
) -> tuple[Variable, ...]:
    variables = resolve_variables(argument, value, schema)
    if not variables:
        raise ProbError(f"`{argument}` selects no column; name one of {format_values(schema)}")
    return variables


def resolve_single_variable(argument: str, value: object, schema: pl.Schema) -> Variable:
    variables = resolve_required_variables(argument, value, schema)
    if len(variables) > 1:
        names = format_values(variable.name for variable in variables)
        raise ProbError(f"`{argument}` must be one column or expression; got {names}")
    return variables[0]


def validate_distinct_names(names: Iterable[str], prefix: str = "two variables are named") -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ProbError(f"{prefix} {name!r}; rename the variable with `.alias`")


def make_unique_name(name: str, existing_names: Container[str]) -> str:
    while name in existing_names:
        name += "_"
    return name


def _is_all_null(frame: pl.DataFrame | pl.LazyFrame, name: str) -> bool:
    return frame.lazy().select(select_column(name)).drop_nulls().head(1).collect().is_empty()


def _resolve_column(name: str, schema: pl.Schema) -> Variable:
    if name not in schema:
        columns = format_values(schema)
        raise ProbError(f"column {name!r} is not in the frame; its columns are {columns}")
    if schema[name] == pl.Object:
        raise ProbError(f"column {name!r} holds Python objects; convert it to a Polars dtype")
    return Variable(name, schema[name])


def _resolve_expression(expression: pl.Expr, schema: pl.Schema) -> tuple[Variable, ...]:
    output_schema = _infer_output_schema(expression, schema)
    if expression.meta.is_column_selection():
        return tuple(_resolve_column(name, schema) for name in output_schema)
    expanded = expand_selectors(expression, schema)
    if len(expanded) != len(output_schema):
        # The fields are renamed because `struct.field` interprets some names as regexes.
        field_names = [str(i) for i in range(len(output_schema))]
        struct = pl.struct(expanded).struct.rename_fields(field_names)
        expanded = [struct.struct.field(name) for name in field_names]
    outputs = zip(output_schema.items(), expanded, strict=True)
    return tuple(Variable(name, dtype, output, schema) for (name, dtype), output in outputs)


def _infer_output_schema(expression: pl.Expr, schema: pl.Schema) -> pl.Schema:
    # Creating a frame takes time linear in its width, so unused columns are omitted.
    names = schema if expression.meta.has_multiple_outputs() else expression.meta.root_names()
    empty_frame = pl.LazyFrame(schema={name: schema[name] for name in names if name in schema})
    try:
        return empty_frame.select(expression).collect_schema()
    except pl.exceptions.ColumnNotFoundError as error:
        for name in expression.meta.root_names():
            _resolve_column(name, schema)
        reason = str(error).splitlines()[0]
        raise ProbError(f"{reason}; the frame's columns are {format_values(schema)}") from None
    except (pl.exceptions.InvalidOperationError, pl.exceptions.SchemaError) as error:
        reason = str(error).splitlines()[0]
        raise ProbError(f"cannot evaluate {expression}: {reason}; cast its columns first") from None
