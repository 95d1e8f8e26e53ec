"""Export a model as a query of `CASE` expressions and arithmetic."""

import warnings
from collections.abc import Sequence
from typing import Any

from polars_probest.exceptions import ProbError
from polars_probest.models.export import sql_case, sql_values
from polars_probest.models.export.limits import validate_export_size
from polars_probest.models.export.scores import MIN_EXPONENT
from polars_probest.models.export.sql_dialects import DIALECTS, Dialect
from polars_probest.models.export.sql_layout import QueryBuilder
from polars_probest.models.export.sql_scores import ScoreWriter
from polars_probest.models.factors.decision import TIE_TOLERANCE
from polars_probest.models.factors.model import PROBABILITY_BOUNDS, Model
from polars_probest.schema.variables import get_dtype_category
from polars_probest.validation import format_values

_MAX_CLASS_COUNT = 100
_MAX_KEY_COUNT = 100_000
_MAX_COLUMN_COUNT = 1_500


def build_query(
    model: Model, table: str | Sequence[str], dialect_name: str, name: str, prefix: str
) -> str:
    """Return a `SELECT` of the columns of `table`, the probabilities and the prediction."""
    if not isinstance(dialect_name, str) or dialect_name not in DIALECTS:
        raise ProbError(
            f"`dialect` must be one of {format_values(DIALECTS)}; got {dialect_name!r}. For "
            "another engine, load `tables` into it and join them, or score with `predict_proba`"
        )
    dialect = DIALECTS[dialect_name]
    source = _format_table_name(dialect, table)
    output_names = [*(f"{prefix}{label}" for label in model.classes), name]
    column_names = [*(feature.name for feature in model.features), *output_names]
    _validate_model(model, column_names)

    builder = QueryBuilder(dialect, [*column_names, source])
    scores = ScoreWriter(model, dialect, builder).add_scores()
    outputs = _add_outputs(model, dialect, builder, scores)
    validate_export_size(len(builder.column_names), _MAX_COLUMN_COUNT, "columns")
    quoted_names = (sql_values.quote_identifier(dialect, name) for name in output_names)
    query = builder.format_query(source, dict(zip(quoted_names, outputs, strict=True)))
    _validate_query_size(dialect, len(query.encode()))
    return query.replace(sql_values.NEWLINE_PLACEHOLDER, "\n")


def _format_table_name(dialect: Dialect, table: object) -> str:
    parts: list[Any] = list(table) if isinstance(table, list | tuple) else [table]
    if not (1 <= len(parts) <= 3 and all(isinstance(part, str) and part for part in parts)):
        raise ProbError(f"`table` must be a name, or a tuple of schema and name; got {table!r}")
    if dialect.name == "bigquery":
        # BigQuery reads a quoted name with dots as a path.
        parts = ".".join(parts).split(".")
    return ".".join(sql_values.quote_identifier(dialect, part) for part in parts)


def _validate_model(model: Model, column_names: Sequence[str]) -> None:
    validate_export_size(len(model.classes), _MAX_CLASS_COUNT, "classes")
    key_count = sum(axis.missing_code for axis in model.axes)
    validate_export_size(key_count, _MAX_KEY_COUNT, "values and edges")
    for feature in model.used_features:
        if feature.expression is not None:
            raise ProbError(
                f"feature {feature.name!r} is a Polars expression, which SQL cannot run; make it "
                "a column, both before fitting and in the database, or use `to_expr`"
            )
    names_by_lowercase: dict[str, str] = {}
    for name in column_names:
        if name.lower() in names_by_lowercase:
            raise ProbError(
                f"the columns {names_by_lowercase[name.lower()]!r} and {name!r} would have one "
                "name in SQL; rename the feature or the class, or pass another `name` or `prefix`"
            )
        names_by_lowercase[name.lower()] = name


def _validate_query_size(dialect: Dialect, byte_count: int) -> None:
    if dialect.max_query_bytes:
        validate_export_size(byte_count, dialect.max_query_bytes, f"bytes of {dialect.name} SQL")
    if dialect.soft_limit and byte_count > dialect.soft_limit[0]:
        limit, restriction = dialect.soft_limit
        message = f"the query has {byte_count:,} bytes; above {limit:,} in {dialect.name}, "
        warnings.warn(message + restriction, stacklevel=4)


def _add_outputs(
    model: Model, dialect: Dialect, builder: QueryBuilder, scores: Sequence[str]
) -> list[str]:
    """Add the softmax of `scores`, and return the probabilities' and the prediction's SQL."""
    [max_score] = builder.add_step(
        "maximum", [("max_score", _format_call(dialect.greatest, scores))]
    )
    min_odds = repr(PROBABILITY_BOUNDS[0]) if model.is_smoothed else "0"
    exponents = (f"{score} - {max_score}" for score in scores)
    powers = (
        sql_case.format_case([(f"{e} < {MIN_EXPONENT}", min_odds)], f"EXP({e})") for e in exponents
    )
    odds = builder.add_step("odds", ((f"odds_{i}", power) for i, power in enumerate(powers)))
    [total] = builder.add_step("totals", [("total_odds", " + ".join(odds))])
    probabilities = [f"{value} / {total}" for value in odds]
    if model.is_smoothed:
        probabilities = [
            f"{dialect.least}({value}, 1 - {1 - PROBABILITY_BOUNDS[1]!r})"
            for value in probabilities
        ]

    if model.cost_matrix is None:
        tests = [f"{value} >= 1 - {TIE_TOLERANCE}" for value in odds]
    else:
        sums = (
            " + ".join(f"{cost!r} * {value}" for cost, value in zip(costs, odds, strict=True))
            for costs in model.cost_matrix.T.tolist()
        )
        losses = builder.add_step("totals", ((f"loss_{i}", sql) for i, sql in enumerate(sums)))
        [min_loss] = builder.add_step(
            "minimum", [("min_loss", _format_call(dialect.least, losses))]
        )
        tests = [f"{loss} <= {min_loss} + {TIE_TOLERANCE} * ABS({min_loss})" for loss in losses]
    *labels, last_label = _format_labels(model, dialect)
    return [*probabilities, sql_case.format_case([*zip(tests, labels, strict=False)], last_label)]


def _format_labels(model: Model, dialect: Dialect) -> list[str]:
    classes = model.class_axis.levels
    values = classes if get_dtype_category(classes.dtype) == "text" else classes.to_physical()
    labels = sql_values.format_literals(dialect, model.target.name, values, classes.dtype)
    if not all(labels):
        label = model.classes[labels.index("")]
        raise ProbError(f"{dialect.name} cannot represent the class {label!r}; cast it to text")
    if classes.dtype.is_float():
        return [f"CAST({label} AS {dialect.double_type})" for label in labels]
    return labels


def _format_call(function: str, arguments: Sequence[str]) -> str:
    return f"{function}({', '.join(arguments)})" if arguments[1:] else arguments[0]
