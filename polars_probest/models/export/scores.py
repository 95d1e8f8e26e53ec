"""A model's scores as dense arrays, which both exporters index by cell."""

from collections.abc import Sequence
from typing import NamedTuple

from polars_probest.models.export.backoff import build_backoff_automaton
from polars_probest.models.export.limits import MAX_LOOKUP_COUNT, validate_export_size
from polars_probest.models.factors.merged_axis import MergedAxis
from polars_probest.models.factors.merged_table import merge_terms_by_features
from polars_probest.models.factors.model import Model
from polars_probest.models.factors.terms import BackoffTerm
from polars_probest.schema.axis import CodeArray, FloatArray

# PostgreSQL raises an error where `exp` underflows, so lower exponents give exactly 0.
MIN_EXPONENT = -690
# A joint table with more cells is exported as a back-off automaton instead of a full grid.
_MAX_JOINT_GRID_CELL_COUNT = 1_000


class ScoreTable(NamedTuple):
    """One table's `scores`, by scored class and by row-major cell index on `merged_axes`.

    With `transitions`, the second index of `scores` is the back-off automaton's final state.
    """

    merged_axes: Sequence[MergedAxis]
    scores: FloatArray
    transitions: Sequence[CodeArray] = ()


def build_score_tables(model: Model, max_number_count: int) -> list[ScoreTable]:
    """Return a `ScoreTable` per table of `model`, with at most `max_number_count` numbers."""
    tables = merge_terms_by_features(model)
    validate_export_size(len(tables) * len(model.classes), MAX_LOOKUP_COUNT, "lookups")
    cell_count = sum(table.cell_count for table in tables)
    scored_class_count = len(select_scored_classes(model.intercept))
    match model.terms:
        case [BackoffTerm() as term] if cell_count > _MAX_JOINT_GRID_CELL_COUNT:
            transitions, state_codes = build_backoff_automaton(term, max_number_count)
            number_count = sum(transition.size for transition in transitions)
            number_count += len(state_codes[0]) * scored_class_count
            validate_export_size(number_count, max_number_count, "numbers")
            cell_scores, indices = term.look_up_cells(state_codes)
            scores = select_scored_classes(cell_scores.scores.take(indices, axis=1))
            return [ScoreTable(tables[0].merged_axes, scores, transitions)]
    validate_export_size(cell_count * scored_class_count, max_number_count, "numbers")
    return [
        ScoreTable(
            table.merged_axes, select_scored_classes(table.compute_scores(table.enumerate_cells()))
        )
        for table in tables
    ]


def select_scored_classes(scores: FloatArray) -> FloatArray:
    """Return `scores`, indexed by class; of two classes, only the second's log-odds."""
    return scores[1:] - scores[:1] if len(scores) == 2 else scores
