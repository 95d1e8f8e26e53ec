"""Convert a model to and from a saved document, in which classes are given by index."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from polars_probest.execution.factor import Factor
from polars_probest.models.classifier.results import BayesError
from polars_probest.models.factors.class_counts import EncodedClassCounts
from polars_probest.models.factors.model import Model
from polars_probest.models.factors.terms import DenseTerm, Method, ScoringParameters, Term
from polars_probest.models.selection.scoring import create_term
from polars_probest.serialization import tables
from polars_probest.serialization.files import Document, check_condition
from polars_probest.validation import get_choices

# The saved key of each field of `ScoringParameters`. The keys are part of the file format.
_SAVED_KEYS = frozendict(
    method="method",
    weight="weight",
    bandwidth="blur",
    alpha_multiplier="shrink",
    monotone="monotone",
    is_linear="is_straight",
    max_bins="max_bins",
)


def _serialize_parameters(parameters: ScoringParameters) -> Document:
    return {key: getattr(parameters, field) for field, key in _SAVED_KEYS.items()}


def _deserialize_parameters(entry: Document) -> ScoringParameters:
    """Build the parameters from `entry`. A key that an older format lacks gets its default."""
    fields = {field: entry[key] for field, key in _SAVED_KEYS.items() if key in entry}
    fields["monotone"] = tuple(fields.get("monotone", ()))
    return ScoringParameters(**fields)


def serialize_model(model: Model, error: BayesError | None) -> Document:
    variables = *model.features, model.target
    counts = tables.serialize_tables(variables, [model.class_counts, *model.tables])
    scores = [
        pl.Series(term.factor.values.ravel()) if isinstance(term, DenseTerm) else None
        for term in model.terms
    ]
    offsets = [term.parameters.offsets for term in model.terms]
    arrays = {"scores": scores, "offsets": [each and pl.Series(each.values) for each in offsets]}
    error_fields = error and vars(error) | {"by_class": list(error.by_class.values())}
    return {**counts, **serialize_settings(model), **arrays, "error": error_fields}


def serialize_settings(model: Model) -> Document:
    indices = {label: index for index, label in enumerate(model.classes)}
    costs = [
        [indices[actual], indices[predicted], float(cost)]
        for (actual, predicted), cost in (model.costs or {}).items()
    ]
    return {
        "model": model.kind,
        "alpha": float(model.alpha),
        "recipes": [_serialize_parameters(term.parameters) for term in model.terms],
        "bias": [model.bias.get(label, 0.0) for label in model.classes],
        "priors": model.priors and [float(model.priors[label]) for label in model.classes],
        "costs": costs,
        "positive_class": None if model.positive_class is None else model.positive_index,
        "drops_missing": model.drops_missing,
    }


def deserialize_model(document: Document) -> tuple[Model, BayesError | None]:
    (*features, _), (class_counts, *counts) = tables.deserialize_tables(document)
    kind, alpha = document["model"], document["alpha"]
    model = Model(kind, tuple(features), class_counts, tuple(counts), alpha)
    parameters = [_deserialize_parameters(entry) for entry in document["recipes"]]
    check_condition(
        {kind, *(entry.method for entry in parameters)} <= set(get_choices(Method))
        and all(map(math.isfinite, [alpha, *document["bias"]]))
        and all(math.isclose(table.total_weight, class_counts.total_weight) for table in counts),
        "it is inconsistent: its tables and settings do not match",
    )

    def load_term(
        counts: EncodedClassCounts,
        parameters: ScoringParameters,
        stored: pl.Series | None,
        offsets: pl.Series | None,
    ) -> Term:
        if stored is None:
            return create_term(counts, parameters, alpha)
        scores = np.array(stored, float).reshape(counts.class_count, math.prod(counts.shape))
        check_condition(np.isfinite(scores).all(), "it is inconsistent: a score is not finite")
        if offsets is not None:
            values = np.array(offsets, float).reshape(counts.class_count + 2, scores.shape[1])
            check_condition(
                np.isfinite(values).all(), "it is inconsistent: an offset is not finite"
            )
            factor = Factor([model.class_axis, *counts.axes], values.ravel())
            parameters = parameters._replace(offsets=factor)
        return DenseTerm(counts, parameters, scores)

    classes, error = model.classes, document["error"]
    costs = {
        (classes[actual], classes[predicted]): cost for actual, predicted, cost in document["costs"]
    }
    # Formats 1 and 2 lack this key: their positive class is the last.
    positive_index = document.get("positive_class")
    arrays = document["scores"], document.get("offsets", [None] * len(parameters))
    terms = map(load_term, model.encode_tables(), parameters, *arrays, strict=True)
    loaded = replace(
        model,
        terms=tuple(terms),
        bias=model.label_values(document["bias"]),
        priors=document["priors"] and model.label_values(document["priors"]),
        costs=costs or None,
        positive_class=None if positive_index is None else classes[positive_index],
        drops_missing=document["drops_missing"],
    )
    if error is None:
        return loaded, None
    return loaded, BayesError(**error | {"by_class": model.label_values(error["by_class"])})
