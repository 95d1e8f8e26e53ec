"""Evaluate a model on labelled rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.aggregators.base import BatchOptions
from polars_probest.execution.config import get_config
from polars_probest.execution.drivers import summarize_batches
from polars_probest.execution.executor import count_on_axes
from polars_probest.execution.scan import AnyFrame, Scan
from polars_probest.execution.summary import merge_weight_sums
from polars_probest.execution.weights import COUNT, WEIGHT, Weights, get_count_dtype
from polars_probest.models.classifier.results import Evaluation
from polars_probest.models.factors.model import Model
from polars_probest.models.factors.prediction import BlockEncoder, EncodedBlock
from polars_probest.models.metrics.curves import COUNT_COLUMNS, RocCurve
from polars_probest.models.metrics.score_sketch import ClassScoreSketches, merge_class_sketches
from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.schema.variables import IntoVariable

_CONFUSION_KEYS = ["actual", "predicted"]
_EPSILON = np.finfo(float).eps


class _ScoredBlock(NamedTuple):
    probabilities: FloatArray
    actual: CodeArray
    predicted: CodeArray
    loss_sums: dict[str, float]


class _Summary(NamedTuple):
    confusion: pl.DataFrame
    loss_sums: dict[str, float]
    sketches: list[ClassScoreSketches]


def evaluate_model(model: Model, frame: AnyFrame, weights: IntoVariable | None) -> Evaluation:
    scan = _create_labelled_scan(model, frame, weights)
    confusion, loss_sums, sketches = _summarize_scan(model, scan)
    if not confusion.height:
        raise ProbError(
            f"there is nothing to evaluate: no row has a label in {model.target.name!r}"
        )
    means = {name: total / loss_sums[COUNT] for name, total in loss_sums.items()}
    is_binary, costs = len(model.classes) == 2, None
    if is_binary and not loss_sums["unknown"]:
        costs = 1 - np.eye(2) if model.cost_matrix is None else model.cost_matrix
        # The curves expect the positive class last.
        costs = costs if model.positive_index else costs[::-1, ::-1]
    labels = model.class_axis.levels[_list_evaluated_classes(model)]
    aucs, precisions, calibrations, thresholds = [], [], [], []
    for index in range(len(labels)):
        curve = RocCurve.from_sketches(sketches, index)
        aucs.append(curve.compute_auc())
        precisions.append(curve.compute_average_precision())
        calibrations.append(curve.compute_calibration())
        thresholds.append(curve.compute_threshold_metrics(costs, 1000 if is_binary else 100))
    count_dtype = get_count_dtype(scan.weights)
    return Evaluation(
        accuracy=means["accuracy"],
        error=means["error"],
        log_loss=means["log_loss"],
        brier=means["brier"] / 2 if is_binary else means["brier"],
        cost=means["cost"],
        confusion=confusion.sort(_CONFUSION_KEYS),
        auc=_average_defined_values(aucs),
        average_precision=_average_defined_values(precisions),
        calibration=_concat_class_columns(labels, calibrations, count_dtype),
        thresholds=_concat_class_columns(labels, thresholds, count_dtype),
    )


def _create_labelled_scan(model: Model, frame: AnyFrame, weights: IntoVariable | None) -> Scan:
    """Scan `frame` with `weights`, or else with the training weights if it has their columns."""
    scan, parsed_weights = model.create_scan(frame), Weights.from_argument(weights, None, frame)
    has_columns = scan.weights and set(scan.weights.variable.source_columns) <= set(scan.schema)
    if not parsed_weights and scan.weights and has_columns:
        parsed_weights = scan.weights.bind_frame(frame)
    variables = *model.get_bindable_variables(model.used_features), model.target
    scan = replace(scan, variables=variables, weights=None, required_variables=(model.target,))
    return replace(scan.bind_frame(frame), weights=parsed_weights)


def _summarize_scan(model: Model, scan: Scan) -> _Summary:
    axes, config = [*model.axes, model.class_axis], get_config()
    batch_size = config.evaluation_batch_score_count // len(model.classes)
    batch_size = min(batch_size, config.evaluation_batch_row_count)
    if len(model.terms) != 1 or scan.weights:
        summarize = partial(_summarize_batch, model, BlockEncoder(model, scan.variables, axes))
        options = BatchOptions(batch_size)
        return summarize_batches(scan, "scoring", summarize, _merge_summaries, options)

    # With one term, all rows of a cell and class have equal losses, and counting them is faster.
    def summarize_cells(rows: pl.DataFrame) -> _Summary:
        block = EncodedBlock(rows, {axis: axis.encode_cells(rows[axis.key]) for axis in axes})
        return _summarize_blocks(model, rows, [_score_block(model, block)])

    [counts] = count_on_axes(scan, [model.tables[0].axes])
    cells = counts.get_occupied_cells().rename({COUNT: WEIGHT})
    summary = summarize_cells(cells.head(batch_size))
    for batch in cells.slice(batch_size).iter_slices(batch_size):
        summary = _merge_summaries([summary, summarize_cells(batch)])
    return summary


def _summarize_batch(model: Model, encoder: BlockEncoder, rows: pl.DataFrame) -> _Summary:
    return _summarize_blocks(model, rows, encoder.map_blocks(partial(_score_block, model), rows))


def _score_block(model: Model, block: EncodedBlock) -> _ScoredBlock:
    rows, class_count, costs = block.rows, len(model.classes), model.cost_matrix
    lookups = model.look_up_terms(block.codes)
    probabilities = model.compute_probabilities(lookups, rows.height, block.add_scores)
    actual, predicted = block.codes[model.class_axis], model.predict_class_indices(probabilities)
    # A label that was not in the training rows has probability 0 and is always misclassified.
    is_known, clipped = actual < class_count, np.minimum(actual, class_count - 1)
    likelihoods = probabilities[clipped, np.arange(rows.height)] * is_known
    is_error = actual != predicted
    losses = {
        COUNT: np.ones(rows.height),
        "accuracy": ~is_error,
        "error": is_error,
        "unknown": ~is_known,
        "cost": is_error if costs is None else np.where(is_known, costs[clipped, predicted], 1),
        "log_loss": -np.log(likelihoods.clip(_EPSILON, 1 - _EPSILON)),
        "brier": np.einsum("ij,ij->j", probabilities, probabilities) - 2 * likelihoods + 1,
    }
    if WEIGHT in rows:
        weights = rows[WEIGHT].to_numpy()
        losses = {name: loss * weights for name, loss in losses.items()}
    loss_sums = {name: float(loss.sum()) for name, loss in losses.items()}
    return _ScoredBlock(probabilities, actual, predicted, loss_sums)


def _summarize_blocks(model: Model, rows: pl.DataFrame, blocks: Sequence[_ScoredBlock]) -> _Summary:
    probabilities, actual, predicted, loss_sums = zip(*blocks, strict=True)
    labels = model.class_axis.decode_codes(np.concatenate(predicted)).alias("predicted")
    pairs = pl.DataFrame([rows[model.target.key].alias("actual"), labels])
    if WEIGHT in rows:
        weights = rows[WEIGHT].to_numpy().astype(float)
        confusion = _sum_confusion_counts(pairs.hstack([rows[WEIGHT].alias(COUNT)]))
    else:
        weights = None
        confusion = pairs.group_by(_CONFUSION_KEYS).agg(pl.len().cast(pl.Int64).alias(COUNT))
    classes = _list_evaluated_classes(model)
    sketch = ClassScoreSketches.from_blocks(probabilities, np.concatenate(actual), weights, classes)
    return _Summary(confusion, merge_weight_sums(loss_sums), [sketch])


def _merge_summaries(summaries: Sequence[_Summary]) -> _Summary:
    confusions, loss_sums, sketch_lists = zip(*summaries, strict=True)
    sketches = merge_class_sketches([part for parts in sketch_lists for part in parts])
    confusion = _sum_confusion_counts(pl.concat(confusions))
    return _Summary(confusion, merge_weight_sums(loss_sums), sketches)


def _sum_confusion_counts(pairs: pl.DataFrame) -> pl.DataFrame:
    """Sum the counts of `pairs` in row order, so that float rounding is deterministic."""
    return pairs.group_by(_CONFUSION_KEYS).agg(COUNT).with_columns(pl.col(COUNT).list.sum())


def _list_evaluated_classes(model: Model) -> list[int]:
    """List the indices of the classes that get curves; of two classes, the positive one."""
    return [model.positive_index] if len(model.classes) == 2 else list(range(len(model.classes)))


def _average_defined_values(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None


def _concat_class_columns(
    labels: pl.Series, parts: Sequence[dict[str, FloatArray]], count_dtype: pl.DataType
) -> pl.DataFrame:
    """Concatenate `parts`, the columns of each of `labels`, and prepend a `class` column."""
    heights = [len(next(iter(part.values()))) for part in parts]
    columns = [labels[np.repeat(np.arange(len(parts)), heights)].alias("class")]
    for name in parts[0]:
        column = pl.Series(name, np.concatenate([part[name] for part in parts]), nan_to_null=True)
        columns.append(column.cast(count_dtype) if name in COUNT_COLUMNS else column)
    return pl.DataFrame(columns)
