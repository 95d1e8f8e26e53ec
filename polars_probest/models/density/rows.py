"""Apply a density model to each row of a frame, in a plan that streams."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_probest.execution.config import ExecutionConfig
from polars_probest.execution.kernel.status import kernel_monitor
from polars_probest.execution.row_encoder import RowEncoder
from polars_probest.execution.scan import Backend
from polars_probest.models.density import filling
from polars_probest.models.density.kernel import try_load_kernel
from polars_probest.models.density.marginal import Marginal
from polars_probest.models.density.mixture import HIDDEN, Mixture
from polars_probest.models.density.regression import Regression
from polars_probest.progress import track_progress
from polars_probest.schema.axis import Axis, CategoricalAxis, CodeArray, FloatArray
from polars_probest.schema.variables import make_unique_name

# Rows per block: large enough to amortize a NumPy call per table, and small enough for the cache.
_SCORING_ROW_COUNT, _MESSAGE_VALUE_COUNT = 2**15, 2**20


class _Block(NamedTuple):
    rows: pl.DataFrame
    # By the index of each variable that is read.
    codes: dict[int, CodeArray]
    # Shape (variables, rows). A variable that is not read is hidden.
    states: CodeArray
    uses_kernel: bool


@dataclass(frozen=True, eq=False)
class RowModel:
    """A model whose axes are bound to the dtypes of one frame."""

    marginals: Sequence[Marginal]
    mixture: Mixture
    regression: Regression | None
    # By the index of each variable that is read.
    axes: dict[int, Axis]
    backend: Backend
    config: ExecutionConfig

    def score_rows[Frame: (pl.DataFrame, pl.LazyFrame)](self, frame: Frame, name: str) -> Frame:
        def build_plan(scores: pl.Expr) -> pl.LazyFrame:
            return frame.lazy().with_columns(scores.alias(name))

        is_complete = len(self.axes) == len(self.marginals)
        row_count = _SCORING_ROW_COUNT if is_complete else self._message_row_count
        return self._map_rows(frame, self._score_block, pl.Float64(), row_count, build_plan)

    def explain_rows[Frame: (pl.DataFrame, pl.LazyFrame)](self, frame: Frame) -> Frame:
        names = [axis.name for axis in self.axes.values()]

        def build_plan(log_probs: pl.Expr) -> pl.LazyFrame:
            rows = frame.lazy().select(log_prob=log_probs).with_row_index("row")
            features = pl.lit(names, pl.Array(pl.String, len(names)))
            return rows.select("row", feature=features, log_prob="log_prob").explode(
                "feature", "log_prob"
            )

        dtype = pl.Array(pl.Float64, len(names))
        return self._map_rows(
            frame, self._explain_block, dtype, self._message_row_count, build_plan
        )

    def fill_missing[Frame: (pl.DataFrame, pl.LazyFrame)](self, frame: Frame) -> Frame:
        # An expression has no column to fill, and an empty variable no value to fill it with.
        targets = [
            index
            for index, marginal in enumerate(self.marginals)
            if marginal.axis.variable.expression is None
            and marginal.probabilities[: marginal.axis.missing_code].any()
        ]
        if not targets:
            return frame
        dtype = pl.Struct({str(index): self.axes[index].variable.dtype for index in targets})
        name = make_unique_name("filled", frame.collect_schema())

        def build_plan(filled: pl.Expr) -> pl.LazyFrame:
            fields = {self.axes[i].name: pl.col(name).struct.field(str(i)) for i in targets}
            columns = [field.alias(column) for column, field in fields.items()]
            return frame.lazy().with_columns(filled.alias(name)).with_columns(columns).drop(name)

        fill_block = partial(self._fill_block, targets)
        return self._map_rows(frame, fill_block, dtype, self._message_row_count, build_plan)

    @property
    def _message_row_count(self) -> int:
        return min(_SCORING_ROW_COUNT, _MESSAGE_VALUE_COUNT // sum(self.mixture.state_counts))

    def _map_rows[Frame: (pl.DataFrame, pl.LazyFrame)](
        self,
        frame: Frame,
        compute: Callable[[_Block], pl.Series],
        dtype: pl.DataType,
        block_row_count: int,
        build_plan: Callable[[pl.Expr], pl.LazyFrame],
    ) -> Frame:
        """Return `build_plan` of the column that `compute` gives; collected if `frame` is eager."""
        kernel_monitor.begin_call()
        inputs = pl.struct(a.variable.source_expression.alias(a.key) for a in self.axes.values())

        def create_plan(advance: Callable[[int], object]) -> pl.LazyFrame:
            function = partial(self._map_batch, compute, dtype, block_row_count, advance)
            return build_plan(inputs.map_batches(function, dtype, is_elementwise=True))

        if isinstance(frame, pl.LazyFrame):
            return create_plan(int)
        with track_progress("scoring", "rows") as advance:
            # The streaming engine would split even a single block among its threads.
            is_single_block = frame.height <= block_row_count
            return create_plan(advance).collect(
                engine="in-memory" if is_single_block else "streaming"
            )

    def _map_batch(
        self,
        compute: Callable[[_Block], pl.Series],
        dtype: pl.DataType,
        block_row_count: int,
        advance: Callable[[int], object],
        batch: pl.Series,
    ) -> pl.Series:
        uses_kernel = try_load_kernel(
            len(batch), self.mixture.table_count, self.backend, self.config
        )
        encoder = RowEncoder([*self.axes.values()], len(batch), self.backend, self.config)
        results = [pl.Series(dtype=dtype)]
        for rows in batch.struct.unnest().iter_slices(block_row_count):
            codes = dict(zip(self.axes, encoder.encode_rows(rows), strict=True))
            states = np.full((len(self.marginals), rows.height), HIDDEN, np.int16)
            for index, column in codes.items():
                states[index] = self.marginals[index].states.take(column)
            results.append(compute(_Block(rows, codes, states, uses_kernel)))
            advance(rows.height)
        return pl.concat(results)

    def _score_block(self, block: _Block) -> pl.Series:
        _, scores = self.mixture.compute_posteriors(block.states, block.uses_kernel)
        for index, codes in block.codes.items():
            marginal = self.marginals[index]
            scores += (marginal.log_emissions - marginal.log_widths).take(codes)
            scores += marginal.compute_tail_decay(codes, block.rows[marginal.axis.key])
        return pl.Series(scores)

    def _explain_block(self, block: _Block) -> pl.Series:
        conditionals = self.mixture.compute_conditionals(block.states, [*self.axes])
        columns = []
        for (index, codes), conditional in zip(block.codes.items(), conditionals, strict=True):
            marginal, states = self.marginals[index], block.states[index]
            probabilities = conditional[states, np.arange(len(states))]
            log_probs = np.log(np.where(states == HIDDEN, 1, probabilities))
            log_probs += marginal.compute_tail_decay(codes, block.rows[marginal.axis.key])
            columns.append(log_probs + marginal.log_emissions[codes])
        return pl.Series(np.column_stack(columns))

    def _fill_block(self, targets: Sequence[int], block: _Block) -> pl.Series:
        is_missing = np.array([block.codes[i] == a.missing_code for i, a in self.axes.items()])
        columns = {str(index): block.rows[self.axes[index].key] for index in targets}
        targets = [index for index in targets if is_missing[index].any()]
        if not len(row_indices := np.flatnonzero(is_missing[targets].any(axis=0))):
            return pl.DataFrame(columns).to_struct()
        states = np.where(is_missing, HIDDEN, block.states).take(row_indices, 1)
        conditionals = self.mixture.compute_conditionals(states, targets)
        predictions = self._predict_quantities(targets, block.rows[row_indices], states)
        for index, conditional in zip(targets, conditionals, strict=True):
            marginal, axis = self.marginals[index], self.axes[index]
            is_filled = is_missing[index, row_indices]
            if isinstance(axis, CategoricalAxis):
                values = filling.find_modes(marginal, axis, conditional[:, is_filled])
            elif index in predictions:
                values = filling.combine_estimates(
                    marginal, axis, conditional[:, is_filled], *predictions[index][:, is_filled]
                )
            else:
                [values] = filling.find_quantiles(marginal, axis, conditional[:, is_filled], [0.5])
            sources = np.arange(block.rows.height)
            sources[row_indices[is_filled]] = len(sources) + np.arange(len(values))
            columns[str(index)] = pl.concat([columns[str(index)], values]).gather(sources)
        return pl.DataFrame(columns).to_struct()

    def _predict_quantities(
        self, targets: Sequence[int], rows: pl.DataFrame, states: CodeArray
    ) -> dict[int, FloatArray]:
        """Return `Regression.predict_missing`, unless it would predict none of `targets`."""
        if not (self.regression and set(targets) & set(self.regression.features.quantities)):
            return {}
        numbers = {
            index: self.marginals[index].convert_to_numbers(rows[self.axes[index].key])
            for index in self.regression.features.quantities
        }
        return self.regression.predict_missing(numbers, states)
