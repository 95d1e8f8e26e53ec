"""Export a model as a Polars expression."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.models.export.limits import MAX_LOOKUP_COUNT, validate_export_size
from polars_probest.models.export.scores import (
    MIN_EXPONENT,
    ScoreTable,
    build_score_tables,
    select_scored_classes,
)
from polars_probest.models.factors.decision import TIE_TOLERANCE
from polars_probest.models.factors.model import PROBABILITY_BOUNDS, Model
from polars_probest.schema.dtype_dispatch import build_code_for_any_dtype
from polars_probest.validation import format_values

# Polars' planning time is quadratic in the class count.
_MAX_CLASS_COUNT = 1_000
_MAX_NUMBER_COUNT = 20_000_000


class _Bindings:
    """Intermediate values, held as the fields of one struct so that each is evaluated once."""

    def __init__(self, column: pl.Expr) -> None:
        # `column` gives the struct its length, even if the model has no table.
        self._struct, self._field_count = pl.struct(row=column.is_null()), 0

    def bind_values(self, values: Iterable[pl.Expr]) -> list[pl.Expr]:
        fields = {str(i): value for i, value in enumerate(values, self._field_count)}
        self._field_count += len(fields)
        if fields:
            self._struct = self._struct.struct.with_fields(**fields)
        return [pl.field(name) for name in fields]

    def build_result(self, value: pl.Expr) -> pl.Expr:
        return self._struct.struct.with_fields(result=value).struct.field("result")


def build_expression(model: Model, label: Any) -> pl.Expr:
    """Return an expression for the probability of `label`, or for the prediction if it is None."""
    if label is not None and label not in model.classes:
        raise ProbError(f"`label` is {label!r}, but the classes are {format_values(model.classes)}")
    validate_export_size(len(model.classes), _MAX_CLASS_COUNT, "classes")
    for feature in model.used_features:
        feature.validate_portability()
    bindings = _Bindings(
        model.used_features[0].source_expression if model.used_features else pl.first()
    )
    probabilities = _bind_probabilities(model, bindings)
    if label is not None:
        index = model.classes.index(label)
        return bindings.build_result(probabilities[index]).alias(f"prob_{model.classes[index]}")

    losses = [-probability for probability in probabilities]
    if model.cost_matrix is not None:
        validate_export_size(model.cost_matrix.size, MAX_LOOKUP_COUNT, "costs")
        losses = [
            pl.sum_horizontal(map(pl.Expr.mul, probabilities, costs, strict=True))
            for costs in model.cost_matrix.T.tolist()
        ]
    losses = bindings.bind_values(losses)
    [min_loss] = bindings.bind_values([pl.min_horizontal(losses)])
    threshold = min_loss + TIE_TOLERANCE * min_loss.abs()
    candidates = (pl.when(loss <= threshold).then(i) for i, loss in enumerate(losses))
    class_index = pl.coalesce(candidates)
    return (
        pl.lit(model.class_axis.levels)
        .gather(bindings.build_result(class_index))
        .alias("prediction")
    )


def _bind_probabilities(model: Model, bindings: _Bindings) -> list[pl.Expr]:
    tables = build_score_tables(model, _MAX_NUMBER_COUNT)
    axes = {a.identity: a for table in tables for merged in table.merged_axes for a in merged.axes}
    codes = dict(
        zip(axes, bindings.bind_values(map(build_code_for_any_dtype, axes.values())), strict=True)
    )
    lookups = [(table.scores, _build_cell_index(table, codes, bindings)) for table in tables]
    scores = [pl.lit(0.0)] if len(model.classes) == 2 else []
    for i, intercept in enumerate(select_scored_classes(model.intercept).tolist()):
        terms = (pl.lit(pl.Series(values[i])).gather(index) for values, index in lookups)
        scores.append(pl.sum_horizontal(pl.lit(intercept, pl.Float64), *terms))
    scores = bindings.bind_values(scores)
    [max_score] = bindings.bind_values([pl.max_horizontal(scores)])
    exponents = (score - max_score for score in scores)
    odds = bindings.bind_values(
        pl.when(e < MIN_EXPONENT).then(0.0).otherwise(e.exp()) for e in exponents
    )
    [total] = bindings.bind_values([pl.sum_horizontal(odds)])
    bounds = PROBABILITY_BOUNDS if model.is_smoothed else (0.0, 1.0)
    return bindings.bind_values((value / total).clip(*bounds) for value in odds)


def _build_cell_index(table: ScoreTable, codes: dict[Any, pl.Expr], bindings: _Bindings) -> pl.Expr:
    """Return each row's index into `table.scores`, given its `codes` by axis identity."""
    axis_indices = []
    for axis in table.merged_axes:
        index = codes[axis.axes[0].identity]
        if axis.levels and axis.bins:
            level_count = axis.levels.missing_code
            bin_index = codes[axis.bins.identity] + level_count
            index = pl.when(index < level_count).then(index).otherwise(bin_index)
        axis_indices.append(index)
    if not table.transitions:
        cell_index = axis_indices[0]
        for axis, index in zip(table.merged_axes[1:], axis_indices[1:], strict=True):
            cell_index = cell_index * axis.cell_count + index
        return cell_index
    state = pl.lit(1, pl.Int64)
    for matrix, index in zip(table.transitions, axis_indices, strict=True):
        flat_index = (state.abs() - 1) * matrix.shape[1] + index
        next_state = pl.lit(pl.Series(matrix.ravel())).gather(flat_index)
        [state] = bindings.bind_values([pl.when(state < 0).then(state).otherwise(next_state)])
    return state.abs() - 1
