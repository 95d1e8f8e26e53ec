"""Compute a model's scores from its counts, after a fit, an update or a change of `alpha`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polars_probest.exceptions import ProbError
from polars_probest.execution.executor import count_on_axes
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import format_sample_size_error
from polars_probest.models.factors.class_counts import EncodedClassCounts
from polars_probest.models.factors.model import Model
from polars_probest.models.factors.terms import BackoffTerm, DenseTerm, ScoringParameters, Term
from polars_probest.models.selection.smoothing import compute_log_likelihood_ratios
from polars_probest.schema.axis import filter_binned_axes
from polars_probest.schema.variables import Variable
from polars_probest.validation import validate_number

MAX_CLASS_COUNT = 10_000


def rebuild_terms(model: Model, parameters: Sequence[ScoringParameters] | None = None) -> Model:
    """Return `model` with a term per count table, from `parameters` or its current ones."""
    weights, alpha = model.class_counts.weights, model.alpha
    if validate_number("alpha", alpha) and weights and model.class_counts.sample_size is None:
        raise ProbError(format_sample_size_error(weights, "smoothing (`alpha`)"))
    validate_class_count(model.target, len(model.classes))
    if parameters is None:
        parameters = [term.parameters for term in model.terms]
    if any(term_parameters.monotone for term_parameters in parameters):
        validate_monotone_class_count(len(model.classes))
    terms = (
        create_term(counts, term_parameters.align_offsets([model.class_axis, *counts.axes]), alpha)
        for counts, term_parameters in zip(model.encode_tables(), parameters, strict=True)
    )
    return replace(model, terms=tuple(terms))


def create_term(counts: EncodedClassCounts, parameters: ScoringParameters, alpha: float) -> Term:
    if parameters.method == "joint":
        return BackoffTerm(counts, alpha)
    dense_counts = counts.to_dense()[:, None] * counts.effective_size_ratio
    scores = compute_log_likelihood_ratios(dense_counts, counts.axes, parameters, alpha)
    scores = scores.reshape(counts.class_count, -1).take(parameters.find_source_cells(counts), 1)
    return DenseTerm(counts, parameters, np.ascontiguousarray(scores))


def update_model(model: Model, scan: Scan) -> Model:
    """Return `model` with the rows of `scan` added to its counts."""
    old_tables = [model.class_counts, *model.tables]
    increments = count_on_axes(scan, [table.axes for table in old_tables])
    class_counts, *tables = (old + new for old, new in zip(old_tables, increments, strict=True))
    has_single_bin = any(axis.bin_count < 2 for axis in filter_binned_axes(model.axes))
    gains_classes = len(model.classes) == 1 < class_counts.get_occupied_cells().height
    if gains_classes and (model.kind == "weighted" or has_single_bin):
        raise ProbError(
            f"this classifier's tables were selected when {model.target.name!r} had one class, so "
            "they cannot separate classes; fit it again on rows of every class"
        )
    # Adding rows of another dtype can widen a variable's dtype.
    features = {feature.name: feature for feature in model.features}
    for old_table, table in zip(model.tables, tables, strict=True):
        for axis in table.axes:
            old_dtype = old_table.get_axis(axis.name).variable.dtype
            if axis.name in features and axis.variable.dtype != old_dtype:
                features[axis.name] = axis.variable
    model = replace(model, class_counts=class_counts, tables=tuple(tables))
    return rebuild_terms(replace(model, features=tuple(features.values())))


def validate_monotone_class_count(class_count: int) -> None:
    if class_count != 2:
        raise ProbError(f"`monotone` requires exactly two classes; the target has {class_count:,}")


def validate_class_count(target: Variable, class_count: int) -> None:
    if class_count > MAX_CLASS_COUNT:
        raise ProbError(
            f"target {target.name!r} has {class_count:,} classes or more, and the limit is "
            f"{MAX_CLASS_COUNT:,}; merge classes, or bin a quantity with an expression"
        )
