"""Estimate a model's plug-in error on its training rows, and its error on held-out rows.

An error table has the shape (3, class_count): per actual class, the misclassified weight, the
cost, and the total weight.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution import weights as weighting
from polars_probest.execution.executor import count_grouping_sets
from polars_probest.execution.sampling import subsample_rows
from polars_probest.execution.scan import Scan
from polars_probest.models.classifier.results import BayesError
from polars_probest.models.factors.class_counts import compute_crosstab
from polars_probest.models.factors.model import Model, get_nonzero_cells
from polars_probest.models.factors.terms import BackoffTerm, LookupResult
from polars_probest.models.selection import fitting, joint_validation
from polars_probest.models.selection.copies import find_copies
from polars_probest.models.selection.cross_validation import CrossValidator
from polars_probest.models.selection.design import Hyperparameters, TermSpec
from polars_probest.models.selection.fitting import ValidationSample
from polars_probest.models.selection.scoring import rebuild_terms
from polars_probest.models.selection.structure import select_structure
from polars_probest.models.selection.training import TrainingSample
from polars_probest.schema.axis import CategoricalAxis, CodeArray, FloatArray
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.stats import folds as fold_assignment
from polars_probest.validation import validate_integer

MAX_FOLD_COUNT = 1000
# Refitting stops after testing this many rows, or after fitting on this many values.
_TARGET_TEST_ROW_COUNT, _MAX_REFIT_VALUE_COUNT = 15_000, 3_000_000
# Limits on row_count * class_count, per block and in total.
_BLOCK_SCORE_COUNT, _MAX_SCORE_COUNT = 2**21, 2**24


def compute_table_error(
    scan: Scan, target: object, given: object, bins: IntoBins, folds: object, seed: int
) -> BayesError:
    """Estimate the error of the joint table. `folds` is a fold count or a group variable."""
    validate_integer("seed", seed, 0, 2**64 - 1)
    groups = folds if isinstance(folds, str | pl.Expr) else None
    fold_count = validate_integer("folds", folds, 2, MAX_FOLD_COUNT) if groups is None else 0
    training = TrainingSample.from_scan(scan, target, given, bins, groups, sorts_features=True)
    structure = select_structure(training, options := Hyperparameters("joint"))
    model = _sort_features_by_association(fitting.count_model(training, structure))
    needs_refit = training.supervised_features and training.sample.contains_all_rows
    if training.fold_variable and not needs_refit:
        axes = CategoricalAxis(training.fold_variable), *model.tables[0].axes
        cells = count_grouping_sets(training.scan, [axes])[0].get_occupied_cells()
        fold_indices = fold_assignment.assign_group_folds(training.get_groups(cells))
        return _summarize_errors(model, [], _validate_grouped_cells(model, cells, fold_indices))
    samples = [
        sample._replace(training=replace(sample.training, features=model.features))
        for sample in fitting.create_validation_samples(training, structure, options)
    ]
    return compute_model_error(model, samples, fold_count, seed)


def _sort_features_by_association(model: Model) -> Model:
    """Reorder a joint model so that back-off drops the least informative feature first."""
    counts, [table] = model.terms[0].counts, model.tables
    gains = []
    for codes in counts.codes if len(counts.axes) > 1 and counts.class_count > 1 else ():
        shape = counts.class_count, int(codes.max()) + 1
        observed = compute_crosstab(counts.class_indices, codes, counts.weights, shape)
        observed *= counts.effective_size_ratio
        expected = np.outer(model.frequencies, observed.sum(axis=0))
        log_ratios = np.log(observed[observed > 0] / expected[observed > 0])
        # The gain in log-likelihood, less the number of parameters (as in AIC).
        gains.append(
            observed[observed > 0] @ log_ratios - (shape[0] - 1) * expected.any(axis=0).sum()
        )
    order = np.argsort(np.negative(gains).round(6), kind="stable")
    if (np.diff(order) > 0).all():
        return model
    features = tuple(model.features[index] for index in order)
    table = table.marginalize_to([*(table.axes[index] for index in order), table.axes[-1]])
    return rebuild_terms(replace(model, features=features, tables=(table,)))


def compute_model_error(
    model: Model, samples: Sequence[ValidationSample], fold_count: int = 5, seed: int = 0
) -> BayesError:
    rng = np.random.default_rng(seed)
    if samples:
        return _summarize_errors(model, samples, _validate_samples(model, samples, fold_count, rng))
    if model.kind != "joint":
        raise ProbError(
            "this classifier was loaded and then changed, and a file holds no rows to estimate the "
            "new error from; use `evaluate` on labelled rows, or fit it again"
        )
    return _summarize_errors(model, samples, _validate_cells(model, fold_count, rng))


def _summarize_errors(
    model: Model, samples: Sequence[ValidationSample], held_out_tables: Iterator[FloatArray]
) -> BayesError:
    """Build the result. `held_out_tables` is consumed only if the weights have a sample size."""
    plug_in, held_out = _weight_by_prior(model, _compute_plug_in_table(model, samples)), None
    if weighting.is_sample(model.class_counts.weights):
        table = sum(held_out_tables, np.zeros((3, len(model.classes))))
        held_out = _weight_by_prior(model, table) if table.any() else None
    expected, costs = plug_in if held_out is None else held_out, model.cost_matrix
    return BayesError(
        plug_in=math.fsum(plug_in[0]),
        by_class=model.label_values(plug_in[0]),
        held_out=None if held_out is None else math.fsum(held_out[0]),
        baseline=float(np.sort(model.prior)[:-1].sum()),
        unseen_share=_estimate_unseen_proportion(model),
        cost=None if costs is None else math.fsum(expected[1]),
        baseline_cost=None if costs is None else float((model.prior @ costs).min()),
    )


def _estimate_unseen_proportion(model: Model) -> float | None:
    """Return the largest Good-Turing estimate, over the terms, of the weight in empty cells."""
    if model.class_counts.sample_size is None:
        return 0.0 if weighting.is_known_distribution(model.class_counts.weights) else None
    proportion = 0.0
    for table, term in zip(model.tables, model.terms, strict=True):
        cells, weights = term.counts.factorize_cells()[1], term.counts.weights
        sizes = weighting.compute_cell_sample_sizes(get_nonzero_cells(table)).to_numpy()
        is_singleton = np.bincount(cells, sizes)[cells] <= 1 + 1e-12
        proportion = max(proportion, float(weights[is_singleton].sum() / weights.sum()))
    return proportion


def _compute_error_table(
    model: Model, lookups: Sequence[LookupResult], class_indices: CodeArray, weights: FloatArray
) -> FloatArray:
    class_count, costs = len(model.classes), model.cost_matrix
    table, block_size = np.zeros((3, class_count)), max(1, _BLOCK_SCORE_COUNT // class_count)
    for start in range(0, len(class_indices), block_size):
        rows = slice(start, start + block_size)
        actual = class_indices[rows]
        block = [LookupResult(cells, indices[rows]) for cells, indices in lookups]
        predicted = model.predict_class_indices(model.compute_probabilities(block, len(actual)))
        losses = predicted != actual, 0 if costs is None else costs[actual, predicted], 1
        table += [np.bincount(actual, weights[rows] * loss, class_count) for loss in losses]
    return table


def _weight_by_prior(model: Model, table: FloatArray) -> FloatArray:
    """Return P(error and Y = c) and its cost, under the prior of the classes in `table`."""
    prior = model.prior * (table[2] > 0)
    return np.asarray(prior / (prior.sum() or 1) * table[:2] / np.where(table[2], table[2], 1))


def _limit_sample_size(model: Model, training: TrainingSample) -> TrainingSample:
    max_row_count = max(2000, _MAX_SCORE_COUNT // len(model.classes))
    return training.with_rows(subsample_rows(training.rows, max_row_count), model.class_axis)


def _compute_plug_in_table(model: Model, samples: Sequence[ValidationSample]) -> FloatArray:
    """Return the error table of a joint model's cells, or of another model's `samples`."""
    if model.terms and isinstance(term := model.terms[0], BackoffTerm):
        *_, lookup = term.look_up_occupied_cells()
        return _compute_error_table(model, [lookup], term.counts.class_indices, term.counts.weights)
    table = np.zeros((3, len(model.classes)))
    for sample in samples:
        rows = _limit_sample_size(model, sample.training)
        lookups = model.look_up_terms({axis: rows.get_codes(axis) for axis in model.axes})
        table += _compute_error_table(model, lookups, rows.class_indices, rows.expansion_weights)
    return table


def _validate_samples(
    model: Model, samples: Sequence[ValidationSample], fold_count: int, rng: np.random.Generator
) -> Iterator[FloatArray]:
    for sample in samples:
        if sample.selection_options and sample.training.fold_variable:
            fold_indices = fold_assignment.assign_group_folds(sample.training.get_groups())
            yield from _validate_by_refitting(model, sample, fold_indices, uses_all_folds=True)
        elif sample.selection_options:
            classes = model.class_axis.encode_cells(sample.training.rows[model.target.key])
            fold_indices = fold_assignment.assign_stratified_folds(classes, fold_count, rng)
            yield from _validate_by_refitting(model, sample, fold_indices)
        else:
            rows = _limit_sample_size(model, sample.training)
            folds = fold_assignment.assign_stratified_folds(rows.class_indices, fold_count, rng)
            yield _validate_by_subtraction(model, rows, folds)


def _validate_by_subtraction(
    model: Model, rows: TrainingSample, fold_indices: CodeArray
) -> FloatArray:
    """Cross-validate `rows` that model selection did not use, by subtracting their counts."""
    classes, weights = rows.class_indices, rows.expansion_weights
    # Rows that are at most a fifth of each class are subtracted as one fold.
    totals = model.frequencies * model.class_counts.total_weight
    if (np.bincount(classes, rows.row_weights, len(totals)) <= totals / 5).all():
        fold_indices = np.zeros_like(fold_indices)
    get_table = {tuple(term.counts.axes): term.counts for term in model.terms}.__getitem__
    validator = CrossValidator.from_test_rows(rows, rows.row_weights, fold_indices, get_table)
    terms = (TermSpec(tuple(term.counts.axes), term.parameters) for term in model.terms)
    lookups = [validator.look_up_held_out(term, model.alpha) for term in terms]
    return _compute_error_table(model, lookups, classes, weights)


def _validate_by_refitting(
    model: Model, sample: ValidationSample, fold_indices: CodeArray, uses_all_folds: bool = False
) -> Iterator[FloatArray]:
    """Repeat model selection without each fold, and test on that fold."""
    assert sample.selection_options
    if fold_indices.min() == fold_indices.max():
        return
    full = sample.training.with_rows(sample.training.rows, model.class_axis)
    table, test_row_count, value_count = np.zeros((3, len(model.classes))), 0, 0
    for fold_index in np.unique(fold_indices):
        is_test = fold_indices == fold_index
        train = full.with_rows(full.rows.filter(~is_test), model.class_axis)
        test = _limit_sample_size(model, full.with_rows(full.rows.filter(is_test)))
        structure = select_structure(train, sample.selection_options)
        classes, weights = test.class_indices, test.expansion_weights
        folds = np.zeros_like(classes)
        validator = CrossValidator.from_test_rows(test, test.weights, folds, full.get_class_counts)
        alpha = model.alpha if structure.kind == model.kind else structure.alpha
        lookups = []
        for axes, parameters in structure.terms:
            axes = tuple(map(full.intern_axis, axes))
            term = TermSpec(axes, parameters.align_offsets([model.class_axis, *axes]))
            lookups.append(validator.look_up_held_out(term, alpha))
        bias = {} if structure.bias is None else model.label_values(structure.bias)
        table += _compute_error_table(replace(model, bias=bias), lookups, classes, weights)
        test_row_count += test.rows.height
        value_count += full.rows.height * full.rows.width
        is_done = test_row_count >= _TARGET_TEST_ROW_COUNT or value_count >= _MAX_REFIT_VALUE_COUNT
        if is_done and not uses_all_folds:
            break
    # Scale the tested folds to the weight of all rows.
    yield table * full.expansion_weights.sum() / table[2].sum()


def _validate_cells(
    model: Model, fold_count: int, rng: np.random.Generator
) -> Iterator[FloatArray]:
    """Cross-validate a joint table by splitting the row count of each entry into folds."""
    table, merged_indices = model.terms[0].counts.merge_duplicates()
    sizes = weighting.compute_cell_sample_sizes(get_nonzero_cells(model.tables[0])).to_numpy()
    row_counts = np.rint(np.bincount(merged_indices, sizes)).clip(1, 2**62).astype(np.int64)
    features = pl.DataFrame([*table.codes], orient="col")
    if copies := find_copies(features, pl.Series(table.class_indices), row_counts.astype(float)):
        row_counts[copies[0]] = 1
    entries, counts, folds = fold_assignment.split_counts_into_folds(row_counts, fold_count, rng)
    if folds.min() < folds.max():
        weights, alpha = table.weights[entries] * (counts / row_counts[entries]), model.alpha
        lookup = joint_validation.look_up_held_out_entries(table, entries, weights, folds, alpha)
        yield _compute_error_table(model, [lookup], table.class_indices[entries], weights)


def _validate_grouped_cells(
    model: Model, cells: pl.DataFrame, fold_indices: CodeArray
) -> Iterator[FloatArray]:
    """Cross-validate a joint table from `cells`, its counts per group."""
    table = model.terms[0].counts
    rows = model.encode_cells(cells, table.axes)
    lookup = joint_validation.look_up_held_out_rows(table, rows, fold_indices, model.alpha)
    yield _compute_error_table(model, [lookup], rows.class_indices, rows.weights)
