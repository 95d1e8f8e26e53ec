"""Fit a classifier: sample the rows, select a structure, and count all rows."""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

from polars_probest.exceptions import ProbError
from polars_probest.execution.executor import count_grouping_sets
from polars_probest.execution.sampling import draw_sample, subsample_rows
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import is_sample
from polars_probest.models.factors.decision import Costs, Priors, parse_positive_class
from polars_probest.models.factors.model import Model
from polars_probest.models.selection.design import Hyperparameters, ModelStructure
from polars_probest.models.selection.refitting import refit_term_weights
from polars_probest.models.selection.scoring import rebuild_terms, validate_monotone_class_count
from polars_probest.models.selection.structure import select_structure, validate_hyperparameters
from polars_probest.models.selection.training import TrainingSample, compute_max_sample_size
from polars_probest.schema.axis import CategoricalAxis
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.levels import concat_with_common_dtypes, convert_to_python_values
from polars_probest.schema.variables import get_dtype_category


class ValidationSample(NamedTuple):
    """Sampled rows that a classifier retains in memory, to estimate its error."""

    training: TrainingSample
    # Set if model selection used these rows, and so must be repeated for each fold.
    selection_options: Hyperparameters | None = None


def fit_model(
    scan: Scan,
    target: object,
    features: object,
    bins: IntoBins,
    options: Hyperparameters,
    priors: Priors | None,
    costs: Costs | None,
) -> tuple[Model, list[ValidationSample]]:
    training = TrainingSample.from_scan(
        scan, target, features, bins, options.folds, model=options.model
    )
    validate_hyperparameters(training, options)
    options = _orient_monotone_constraints(training, options)
    structure = select_structure(training, options)
    # The copies isolate the model from later changes to the caller's dicts.
    model = replace(count_model(training, structure), priors=copy(priors), costs=copy(costs))
    model = replace(model, positive_class=options.positive_class)
    return model, create_validation_samples(training, structure, options)


def _orient_monotone_constraints(
    training: TrainingSample, options: Hyperparameters
) -> Hyperparameters:
    """Return `options` with `monotone` restated for the last class, which selection assumes."""
    if not options.monotone:
        return options
    classes = convert_to_python_values(training.class_axis.levels)
    validate_monotone_class_count(len(classes))
    if options.positive_class is None and get_dtype_category(training.target.dtype) == "text":
        first, last = classes
        raise ProbError(
            f"`monotone` is ambiguous for the text labels of {training.target.name!r}; pass "
            f"positive_class={first!r} or positive_class={last!r}, the class whose probability "
            "a direction of 1 increases"
        )
    sign = 1 if parse_positive_class(options.positive_class, classes) else -1
    directions = {name: sign * direction for name, direction in options.monotone.items()}
    return options._replace(monotone=directions)


def count_model(training: TrainingSample, structure: ModelStructure) -> Model:
    """Count all rows into the terms of `structure` in one scan, and return the model."""
    scan, class_axis = training.scan, CategoricalAxis(training.target)
    grouping_sets = [(*term.axes, class_axis) for term in structure.all_terms]
    if structure.kind != "joint" and grouping_sets and training.holds_exact_counts:
        tables = [*map(training.count_sampled_rows, grouping_sets)]
    else:
        tables = count_grouping_sets(scan, grouping_sets or [(class_axis,)])
    class_counts = tables[0].marginalize_to([class_axis])
    training.validate_class_count(class_counts.get_occupied_cells().height)
    term_tables = tuple(tables[: len(grouping_sets)])
    model = Model(structure.kind, training.features, class_counts, term_tables, structure.alpha)
    if term_tables and structure.kind == "weighted" and training.has_independent_holdout:
        encoded = model.encode_tables()
        tables_by_axes = dict(zip((tuple(counts.axes) for counts in encoded), tables, strict=True))
        sample = training.with_rows(training.rows, model.class_axis)
        structure = refit_term_weights(structure, sample, encoded)
        model = replace(model, tables=tuple(tables_by_axes[term.axes] for term in structure.terms))
    bias = {} if structure.bias is None else model.label_values(structure.bias)
    model = replace(model, bias=bias, drops_missing=scan.nulls == "drop", backend=scan.backend)
    # Selection counted each set of copies once, so smoothing scales with their number.
    scale = training.copy_count if structure.kind == "weighted" else 1
    parameters = [term.parameters for term in structure.terms]
    scaled = [each._replace(alpha_multiplier=each.alpha_multiplier * scale) for each in parameters]
    return rebuild_terms(model, scaled)


def create_validation_samples(
    training: TrainingSample, structure: ModelStructure, options: Hyperparameters
) -> list[ValidationSample]:
    """Return the rows to retain; none if a joint table's counts suffice for cross-validation."""
    has_selection = bool(training.supervised_features) or options.model in ("auto", "weighted")
    if structure.kind == "joint" and not training.fold_variable:
        was_selected = options.model != "joint" and is_sample(training.scan.weights)
        was_selected |= bool(training.supervised_features)
        if not (was_selected and training.sample.contains_all_rows):
            return []
    if training.has_independent_holdout:
        return [ValidationSample(training.with_rows(training.holdout_rows))]
    needs_refit = has_selection or training.fold_variable or training.copy_count > 1
    return [ValidationSample(training.with_rows(training.rows), options if needs_refit else None)]


def extend_validation_samples(
    samples: list[ValidationSample], scan: Scan
) -> list[ValidationSample]:
    """Add a sample of `scan` to the rows of `samples` that model selection did not use."""
    max_size, template = compute_max_sample_size(scan), samples[0].training
    rows = draw_sample(scan, template.target.key, max_size).rows
    if not samples[-1].selection_options:
        rows = concat_with_common_dtypes(samples[-1].training.rows, rows)
    rows = subsample_rows(rows, max_size)
    kept = [sample for sample in samples if sample.selection_options]
    return [*kept, ValidationSample(template.with_rows(rows))] if rows.height else kept
