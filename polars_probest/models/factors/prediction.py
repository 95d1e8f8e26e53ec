"""Encode a frame's rows on a model's axes, and append the model's outputs to the frame."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_probest import polars_compat
from polars_probest.execution.config import get_config
from polars_probest.execution.kernel.status import kernel_monitor
from polars_probest.execution.parallel import map_in_parallel
from polars_probest.execution.row_encoder import RowEncoder
from polars_probest.execution.scan import AnyFrame, Scan
from polars_probest.models.factors.model import GatherLoop, Model
from polars_probest.models.factors.terms import LookupResult
from polars_probest.schema.axis import Axis, CodeArray, FloatArray
from polars_probest.schema.expression_analysis import select_column
from polars_probest.schema.grid import compute_flat_indices, enumerate_grid_codes
from polars_probest.schema.variables import Variable, make_unique_name, validate_new_column_names
lazy from polars_probest.execution.kernel.encoders import compile_gather_loop

# The scores of a block stay in the cache while several terms are added to them.
_BLOCK_SCORE_COUNT = 2**18
# Encoding fewer rows at a time is dominated by the overhead per call.
_MIN_ENCODED_ROW_COUNT = 2**15


class EncodedBlock(NamedTuple):
    rows: pl.DataFrame
    codes: dict[Axis, CodeArray]
    add_scores: GatherLoop | None = None


class BlockEncoder:
    """Splits batches into cache-sized blocks, encoded on `axes` as bound to `variables`.

    `unit_count` is the number of scores that the caller holds per row and class.
    """

    def __init__(
        self, model: Model, variables: Iterable[Variable], axes: Iterable[Axis], unit_count: int = 1
    ) -> None:
        by_name = {variable.name: variable for variable in variables}
        self.bound_axes = {axis: axis.bind_variable(by_name[axis.name]) for axis in axes}
        self._backend, self._config = model.backend, get_config()
        score_count = _BLOCK_SCORE_COUNT * (1 if len(model.terms) > 1 else 4)
        self._block_size = max(2**8, score_count // (len(model.classes) * unit_count))
        self._encoder: RowEncoder | None = None

    def map_blocks[T](self, function: Callable[[EncodedBlock], T], batch: pl.DataFrame) -> list[T]:
        """Apply `function` to each block of `batch`, which holds the internal columns."""
        encoder, size, add_scores = self._encoder, self._block_size, None
        # The kernel can become available while a stream is read.
        if not (encoder and encoder.uses_kernel):
            axes = [*self.bound_axes.values()]
            encoder = self._encoder = RowEncoder(axes, batch.height, self._backend, self._config)
        if encoder.uses_kernel:
            add_scores = kernel_monitor.try_compile(self._backend, lambda: compile_gather_loop())

        def process_rows(rows: pl.DataFrame) -> list[T]:
            columns, results = encoder.encode_rows(rows), []
            for start in range(0, max(rows.height, 1), size):
                slices = (column[start : start + size] for column in columns)
                codes = dict(zip(self.bound_axes, slices, strict=True))
                results.append(function(EncodedBlock(rows.slice(start, size), codes, add_scores)))
            return results

        slices = list(batch.iter_slices(max(size, _MIN_ENCODED_ROW_COUNT))) or [batch]
        parts = map_in_parallel(process_rows, slices)
        return [result for part in parts for result in part]


def bind_model(frame: AnyFrame, model: Model, unit_count: int = 1) -> tuple[BlockEncoder, Scan]:
    scan = Scan.from_frame(frame)
    # A model without terms still reads one column, which determines the row count.
    variables = model.get_bindable_variables(model.used_features) or [
        Variable("row", pl.Boolean(), select_column(scan.schema.names()[0]).is_null())
    ]
    scan = scan.select_variables(variables).bind_frame(frame)
    return BlockEncoder(model, scan.variables, model.axes, unit_count), scan


def append_outputs[Frame: (pl.DataFrame, pl.LazyFrame)](
    frame: Frame,
    scan: Scan,
    encoder: BlockEncoder,
    compute_outputs: Callable[[EncodedBlock], pl.Series],
    dtype: pl.DataType,
) -> Frame:
    """Return `frame` plus the fields of `compute_outputs`, which returns a struct of `dtype`."""

    def process_batch(batch: pl.DataFrame) -> pl.Series:
        return pl.concat(encoder.map_blocks(compute_outputs, batch), rechunk=False)

    if isinstance(frame, pl.DataFrame):
        return frame.hstack(process_batch(scan.collect_rows()).struct.unnest())
    # Polars pushes filters and projections past an elementwise expression.
    inputs = (variable.source_expression.alias(variable.key) for variable in scan.variables)
    expression = pl.struct(inputs).map_batches(
        lambda rows: process_batch(rows.struct.unnest()), dtype, is_elementwise=True
    )
    return frame.with_columns(expression.struct.unnest())


def add_predictions[Frame: (pl.DataFrame, pl.LazyFrame)](
    frame: Frame, model: Model, name: str, details: bool
) -> Frame:
    def build_columns(probabilities: FloatArray) -> list[pl.Series]:
        class_indices = model.predict_class_indices(probabilities)
        return [model.class_axis.decode_codes(class_indices).alias(name)]

    return _Predictor(model, build_columns, details).add_columns(frame, "pass another `name`")


def add_probabilities[Frame: (pl.DataFrame, pl.LazyFrame)](
    frame: Frame, model: Model, prefix: str, details: bool
) -> Frame:
    def build_columns(probabilities: FloatArray) -> list[pl.Series]:
        pairs = zip(model.classes, probabilities, strict=True)
        return [pl.Series(f"{prefix}{label}", values) for label, values in pairs]

    return _Predictor(model, build_columns, details).add_columns(frame, "pass another `prefix`")


@dataclass(frozen=True, eq=False)
class _Predictor:
    """Computes the output columns of one call, as the fields of a struct."""

    model: Model
    build_columns: Callable[[FloatArray], list[pl.Series]]
    has_details: bool

    @cached_property
    def _cell_count(self) -> float:
        """The number of cells if the model has one term, and otherwise infinity."""
        terms = self.model.terms
        return math.prod(terms[0].counts.shape) if len(terms) == 1 else math.inf

    @cached_property
    def _cell_outputs(self) -> pl.Series:
        [term] = self.model.terms
        lookup = term.look_up_cells(enumerate_grid_codes(term.counts.axes))
        return self._build_outputs([lookup], int(self._cell_count))

    def add_columns[Frame: (pl.DataFrame, pl.LazyFrame)](self, frame: Frame, remedy: str) -> Frame:
        encoder: BlockEncoder
        encoder, scan = bind_model(frame, self.model)
        empty_output = self._build_outputs([], 0)
        validate_new_column_names(scan.schema, empty_output.struct.fields, remedy)
        if self._should_use_expression(frame, scan.variables):
            return self._gather_outputs(frame, [*encoder.bound_axes.values()], scan)
        return append_outputs(frame, scan, encoder, self._predict_block, empty_output.dtype)

    def _gather_outputs[Frame: (pl.DataFrame, pl.LazyFrame)](
        self, frame: Frame, axes: Sequence[Axis], scan: Scan
    ) -> Frame:
        outputs: pl.DataFrame = self._cell_outputs.struct.unnest()
        sources = {variable.name: variable.source_expression for variable in scan.variables}
        codes = [axis.build_code_expression(sources[axis.name]) for axis in axes]
        name = make_unique_name("cell", [*scan.schema, *outputs.columns])
        plan = frame.lazy().with_columns(compute_flat_indices(axes, codes).alias(name))
        plan = plan.with_columns(pl.lit(column).gather(pl.col(name)) for column in outputs)
        plan = plan.drop(name)
        return plan.collect(engine="streaming") if isinstance(frame, pl.DataFrame) else plan

    def _should_use_expression(self, frame: AnyFrame, variables: Sequence[Variable]) -> bool:
        """Return whether gathering from `_cell_outputs` in a Polars plan is the fastest path."""
        model, config = self.model, get_config()
        min_row_count = config.min_expression_prediction_row_count
        row_count = frame.height if isinstance(frame, pl.DataFrame) else min_row_count
        score_count = self._cell_count * len(model.classes)
        if row_count < min_row_count or score_count > config.max_expression_prediction_score_count:
            return False
        status = kernel_monitor.record_job(row_count, len(variables))
        if not status.should_use_kernel(model.backend, row_count, config):
            return True
        # Polars encodes text while it reads a file, which is faster than the kernel.
        is_text = all(variable.dtype == pl.String for variable in variables)
        is_lazy_auto = model.backend == "auto" and isinstance(frame, pl.LazyFrame)
        if not (is_text and is_lazy_auto):
            return False
        return polars_compat.estimate_file_row_count(frame.lazy()) is not None

    def _predict_block(self, block: EncodedBlock) -> pl.Series:
        if self._cell_count < block.rows.height:
            return self._cell_outputs[compute_flat_indices([*block.codes], [*block.codes.values()])]
        lookups = self.model.look_up_terms(block.codes)
        return self._build_outputs(lookups, block.rows.height, block.add_scores)

    def _build_outputs(
        self, lookups: Sequence[LookupResult], row_count: int, add_scores: GatherLoop | None = None
    ) -> pl.Series:
        columns = self.build_columns(
            self.model.compute_probabilities(lookups, row_count, add_scores)
        )
        if self.has_details:
            # `support` is the minimum over the terms in which the row's cell is occupied.
            support = np.full(row_count, float(self.model.class_counts.total_weight))
            backed_off = np.zeros(row_count, bool)
            for cells, indices in lookups:
                term_support = cells.support[indices]
                np.minimum(support, term_support, out=support, where=term_support > 0)
                backed_off |= cells.backed_off[indices]
            columns.append(pl.Series("support", support).cast(self.model.count_dtype))
            columns.append(pl.Series("backed_off", backed_off))
        return pl.DataFrame(columns).to_struct()
