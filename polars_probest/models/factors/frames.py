"""Convert a model's score tables and decision regions to result frames."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.models.factors.merged_axis import MergedAxis
from polars_probest.models.factors.merged_table import MergedTermTable, merge_all_terms
from polars_probest.models.factors.model import Model
from polars_probest.models.factors.terms import BackoffTerm
from polars_probest.schema.axis import Axis, CategoricalAxis, CodeArray, FloatArray
from polars_probest.schema.variables import make_unique_name
from polars_probest.validation import format_values

MAX_TABLE_ROW_COUNT = 50_000_000
MAX_REGION_CELL_COUNT = 2_000_000
_BLOCK_SCORE_COUNT = 2**21
_PREDICTION = "prediction"


def build_table_frame(table: MergedTermTable) -> pl.DataFrame:
    """Return a frame with one row per cell and class; only occupied cells of a joint table."""
    model, class_count, term = table.model, len(table.model.classes), table.terms[0]
    if isinstance(term, BackoffTerm):
        codes, counts, (cell_scores, _) = term.look_up_occupied_cells()
        assert cell_scores.probabilities is not None
        probabilities = cell_scores.probabilities
        # With one table, log(0) need not be finite: some class of each cell is possible.
        scores = np.where(probabilities > 0, model.normalize_scores(cell_scores.scores), -np.inf)
    else:
        if (row_count := table.cell_count * class_count) > MAX_TABLE_ROW_COUNT:
            raise ProbError(
                f"the table of {format_values(axis.name for axis in table.merged_axes)} would have "
                f"{row_count:,} rows, and the limit is {MAX_TABLE_ROW_COUNT:,}; use `explain`"
            )
        cells = table.enumerate_cells([axis.list_reachable_cells() for axis in table.merged_axes])
        codes, counts = table.get_codes(table.axes, cells), table.compute_counts(cells)
        with np.errstate(invalid="ignore"):
            probabilities = counts / counts.sum(axis=0)
        scores = table.compute_scores(cells)

    def create_column(name: str, values: FloatArray | float) -> pl.Series:
        return pl.Series(name, np.broadcast_to(values, counts.shape).T.ravel(), nan_to_null=True)

    labels = model.class_axis.decode_codes(np.tile(np.arange(class_count), counts.shape[1]))
    columns = [
        labels.alias(model.target.name),
        create_column("count", counts).cast(model.count_dtype),
        create_column("total", counts.sum(axis=0)).cast(model.count_dtype),
        create_column("prob", probabilities),
        create_column("weight", float(sum(term.parameters.weight for term in table.terms))),
        create_column("score", scores),
    ]
    codes = [np.repeat(axis_codes, class_count) for axis_codes in codes]
    return _build_keyed_frame(table.axes, codes, codes, columns, not isinstance(term, BackoffTerm))


def build_region_frame(model: Model, complete: bool) -> pl.DataFrame:
    """Return boxes of constant prediction. Adjacent bins are merged, last feature first.

    Unless `complete`, missing and unseen values are listed only if training had them.
    """
    table = merge_all_terms(model)
    if table.cell_count > MAX_REGION_CELL_COUNT:
        raise ProbError(
            f"the regions require {table.cell_count:,} cells, and the limit is "
            f"{MAX_REGION_CELL_COUNT:,}; use `tables` or `explain`"
        )
    indices = []
    for axis in table.merged_axes:
        is_value = axis.get_codes(axis.axes[-1]) < axis.axes[-1].missing_code
        is_listed = is_value | table.compute_observed_mask(axis) | complete
        indices.append(np.intersect1d(axis.list_reachable_cells(), np.flatnonzero(is_listed)))
    cells = table.enumerate_cells(indices)
    block_count = 1 + table.cell_count * len(model.classes) // _BLOCK_SCORE_COUNT
    blocks = map(table.compute_probabilities, np.array_split(cells, block_count, axis=1))
    predictions = np.concatenate([*map(model.predict_class_indices, blocks)])

    # A box is a first and a last cell index on each axis.
    starts = {f"first{position}": row.astype(np.int64) for position, row in enumerate(cells)}
    ends = {f"last{position}": row for position, row in enumerate(cells)}
    boxes = pl.DataFrame({**starts, **ends, _PREDICTION: predictions})
    for axis, start, end in reversed([*zip(table.merged_axes, starts, ends, strict=True)]):
        if axis.bins:
            boxes = _merge_adjacent_boxes(boxes, axis, start, end)
    boxes = boxes.sort(*starts, _PREDICTION)

    first_codes = table.get_codes(table.axes, boxes[[*starts]].to_numpy().T)
    last_codes = table.get_codes(table.axes, boxes[[*ends]].to_numpy().T)
    labels = model.class_axis.decode_codes(boxes[_PREDICTION].to_numpy()).alias(_PREDICTION)
    # A feature with both levels and bins always lists unseen values.
    lists_unseen = complete or any(axis.levels and axis.bins for axis in table.merged_axes)
    return _build_keyed_frame(table.axes, first_codes, last_codes, [labels], lists_unseen)


def _merge_adjacent_boxes(
    boxes: pl.DataFrame, axis: MergedAxis, start_name: str, end_name: str
) -> pl.DataFrame:
    """Merge runs of bins on `axis`. A full run is split, because two null bounds mean missing."""
    cells = axis.list_reachable_cells()
    bin_cells = cells[cells >= (axis.levels.missing_code if axis.levels else 0)]
    low, high, start = int(bin_cells[0]), int(bin_cells[-2]), pl.col(start_name)
    keys = [name for name in boxes.columns if name not in (start_name, end_name)]
    is_bin = start.is_between(low, high)
    # Consecutive cells have the same difference between their index and their rank.
    runs = boxes.filter(is_bin).with_columns(run=start - start.rank().over(keys))
    is_full_run = pl.len().over(*keys, "run") == high - low + 1
    runs = runs.with_columns(is_split=is_full_run & (start == low))
    runs = runs.group_by(*keys, "run", "is_split").agg(start.min(), pl.col(end_name).max())
    return pl.concat([runs.select(boxes.columns), boxes.filter(~is_bin)])


def _build_keyed_frame(
    axes: Sequence[Axis],
    first_codes: Sequence[CodeArray],
    last_codes: Sequence[CodeArray],
    columns: Iterable[pl.Series],
    with_unseen_flags: bool,
) -> pl.DataFrame:
    """Return the keys of the code ranges, `columns`, and optionally `<feature>_unseen` flags.

    A duplicate name, such as that of a feature called `count`, gets an underscore suffix.
    """
    keys: list[pl.Series] = []
    flags = []
    for axis, *bounds in zip(axes, first_codes, last_codes, strict=True):
        for codes, label in zip(bounds, axis.build_label_expressions(), strict=False):
            cells = axis.decode_codes(np.minimum(codes, axis.missing_code))
            keys.extend(cells.to_frame().select(label))
        if with_unseen_flags and isinstance(axis, CategoricalAxis):
            flags.append(pl.Series(f"{axis.name}_unseen", bounds[0] == axis.unseen_code))
    named_columns: dict[str, pl.Series] = {}
    for column in (*keys, *columns, *flags):
        named_columns[make_unique_name(column.name, named_columns)] = column
    return pl.DataFrame(named_columns)
