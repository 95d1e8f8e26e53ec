"""Attribute each row's score to the tables, or to the features by Shapley values."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import permutations
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from polars_probest.execution.factor import Factor
from polars_probest.models.factors.merged_table import merge_terms_by_features
from polars_probest.models.factors.model import Model
from polars_probest.models.factors.prediction import EncodedBlock, append_outputs, bind_model
from polars_probest.models.factors.terms import DenseTerm, Term
from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.schema.variables import validate_new_column_names
from polars_probest.validation import validate_choice, validate_integer

type AttributionUnit = Literal["table", "feature"]
# Returns scores of shape (class_count, row_count).
type Scorer = Callable[[EncodedBlock], FloatArray]

_ROW, _PRIOR = "row", "(prior)"
# With more features, only the given order and its reverse are averaged.
_MAX_EXACT_FEATURE_COUNT = 5
# Log-odds are rounded, so that floating-point error neither creates a reason nor breaks a tie.
_REASON_DECIMAL_COUNT = 9


class _Contribution(NamedTuple):
    scorer: Scorer
    # The coefficient of the scores, by index of the table or feature. Index 0 is the prior.
    coefficients: dict[int, float]


def explain_rows[Frame: (pl.DataFrame, pl.LazyFrame)](
    frame: Frame, model: Model, by: AttributionUnit
) -> Frame:
    """Return one row per row of `frame` and per table or feature, starting with the prior."""
    validate_choice("by", by, AttributionUnit)
    units, contributions = (_split_by_table if by == "table" else _split_by_feature)(model)
    encoder, scan = bind_model(frame, model, units.height)
    explain_block = partial(_explain_block, model, units, contributions)

    def explain_batch(batch: pl.DataFrame) -> pl.DataFrame:
        return pl.concat(encoder.map_blocks(explain_block, batch))

    if isinstance(frame, pl.DataFrame):
        return explain_batch(scan.collect_rows().with_row_index(_ROW))
    rows = scan.build_plan().with_row_index(_ROW)
    schema = explain_batch(pl.DataFrame(schema=rows.collect_schema())).schema
    # The output rows and columns differ from the input's, so every pushdown is disabled.
    return rows.map_batches(
        explain_batch,
        schema=schema,
        streamable=True,
        predicate_pushdown=False,
        projection_pushdown=False,
        slice_pushdown=False,
    )


def add_reasons[Frame: (pl.DataFrame, pl.LazyFrame)](
    frame: Frame, model: Model, top_k: int, name: str
) -> Frame:
    """Return `frame` plus a list of the features that most increase each row's log-odds."""
    top_k = min(validate_integer("top_k", top_k, 1, 10**6), len(model.features))
    model.require_two_classes("`rank_reasons`")
    units, contributions = _split_by_feature(model)
    encoder, scan = bind_model(frame, model, units.height)
    validate_new_column_names(scan.schema, [name], "pass another `name`")
    # The index of the prior, 0, represents the absence of a reason.
    names = units.to_series().scatter(0, None)

    def rank_block(block: EncodedBlock) -> pl.Series:
        log_odds = np.zeros((units.height, block.rows.height))
        for scorer, coefficients in contributions:
            term_log_odds = model.compute_log_odds(scorer(block))
            for unit_index, coefficient in coefficients.items():
                log_odds[unit_index] += coefficient * term_log_odds
        reasons = names.gather(_select_largest_units(log_odds, top_k).ravel())
        lists = reasons.reshape((-1, top_k)).arr.to_list().list.drop_nulls()
        return lists.to_frame(name).to_struct()

    return append_outputs(frame, scan, encoder, rank_block, pl.Struct({name: pl.List(pl.String)}))


def _select_largest_units(log_odds: FloatArray, top_k: int) -> CodeArray:
    """Return the unit indices of each row's `top_k` positive `log_odds`, padded with 0.

    `log_odds` has the shape (unit_count, row_count), and is 0 for unit 0, which wins ties.
    """
    by_row = np.ascontiguousarray(log_odds.round(_REASON_DECIMAL_COUNT).T)
    indices, rows = np.empty((len(by_row), top_k), np.uint32), np.arange(len(by_row))
    for rank in range(top_k):
        indices[:, rank] = largest = by_row.argmax(axis=1)
        by_row[rows, largest] = 0
    return indices


def _split_by_table(model: Model) -> tuple[pl.DataFrame, list[_Contribution]]:
    tables = merge_terms_by_features(model)
    names = [", ".join(axis.name for axis in table.merged_axes) for table in tables]
    table_indices = pl.Series([None, *range(len(names))], dtype=pl.UInt32)
    contributions = [
        _Contribution(_create_marginal_scorer(model, term, range(len(table.merged_axes))), {i: 1})
        for i, table in enumerate(tables, 1)
        for term in table.terms
    ]
    return pl.DataFrame({"table": table_indices, "features": [_PRIOR, *names]}), contributions


def _split_by_feature(model: Model) -> tuple[pl.DataFrame, list[_Contribution]]:
    indices = {feature.name: index for index, feature in enumerate(model.features, 1)}
    contributions = []
    for term in model.terms:
        axes = term.counts.axes
        for subset, by_axis in _compute_shapley_coefficients(len(axes)).items():
            coefficients = {indices[axes[index].name]: value for index, value in by_axis.items()}
            scorer = _create_marginal_scorer(model, term, subset)
            contributions.append(_Contribution(scorer, coefficients))
    return pl.DataFrame({"feature": [_PRIOR, *indices]}), contributions


def _explain_block(
    model: Model, units: pl.DataFrame, contributions: Sequence[_Contribution], block: EncodedBlock
) -> pl.DataFrame:
    totals = np.zeros((units.height, len(model.classes), block.rows.height))
    totals[0] = model.intercept[:, None]
    for scorer, coefficients in contributions:
        scores = scorer(block)
        for unit_index, coefficient in coefficients.items():
            totals[unit_index] += coefficient * scores
    row_indices, unit_indices = np.divmod(np.arange(block.rows.height * units.height), units.height)
    pairs = zip(model.classes, totals.transpose(1, 2, 0), strict=True)
    columns = [pl.Series(f"score_{label}", values.ravel()) for label, values in pairs]
    return pl.DataFrame([block.rows[_ROW][row_indices], *units[unit_indices], *columns])


def _create_marginal_scorer(model: Model, term: Term, axis_indices: Sequence[int]) -> Scorer:
    """Return a scorer of `term` that observes only the axes in `axis_indices`."""
    counts = term.counts
    if isinstance(term, DenseTerm):
        # Average over each other axis, weighted by its marginal distribution in training.
        means = model.normalize_scores(term.factor.values).reshape(-1, *counts.shape)
        for index in sorted(set(range(len(counts.axes))) - set(axis_indices), reverse=True):
            marginal = np.bincount(counts.codes[index], counts.weights, counts.shape[index])
            means = np.average(means, index + 1, marginal)
        factor = Factor(
            [counts.axes[index] for index in axis_indices], means.reshape(len(means), -1)
        )
        return lambda block: factor.gather_values([block.codes[axis] for axis in factor.axes])

    def score_with_backoff(block: EncodedBlock) -> FloatArray:
        codes = [block.codes[axis] for axis in counts.axes]
        for index in set(range(len(codes))) - set(axis_indices):
            # The joint table marginalizes out a feature whose value is unseen.
            codes[index] = np.full_like(codes[index], counts.axes[index].unseen_code)
        cells, indices = term.look_up_cells(codes)
        return model.normalize_scores(cells.scores.take(indices, axis=1))

    return score_with_backoff


@cache
def _compute_shapley_coefficients(feature_count: int) -> dict[tuple[int, ...], dict[int, float]]:
    """Return, per feature subset, the coefficient of its score in each feature's Shapley value."""
    features = tuple(range(feature_count))
    is_exact = feature_count <= _MAX_EXACT_FEATURE_COUNT
    orders = list(permutations(features)) if is_exact else [features, features[::-1]]
    coefficients: dict[tuple[int, ...], dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for order in orders:
        for position, feature in enumerate(order):
            coefficients[tuple(sorted(order[: position + 1]))][feature] += 1 / len(orders)
            if position:
                coefficients[tuple(sorted(order[:position]))][feature] -= 1 / len(orders)
    return coefficients
