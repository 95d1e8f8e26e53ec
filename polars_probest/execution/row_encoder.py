"""Encode rows as the codes of a set of axes, with the fastest encoder that each column has."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from polars_probest.execution.config import ExecutionConfig
from polars_probest.execution.dictionary import ColumnDictionary
from polars_probest.execution.kernel.status import Backend, kernel_monitor
from polars_probest.schema.axis import Axis, BinnedAxis, CategoricalAxis, CodeArray
from polars_probest.schema.integer_range import IntegerRange
lazy from polars_probest.execution.kernel.encoders import compile_encoder

# The codes of this many rows stay in the cache.
BLOCK_ROW_COUNT = 2**17

type _Encode = Callable[[pl.Series], CodeArray]


class RowEncoder:
    """Gives the codes of `Axis.build_code_expression`, for axes bound to the rows' dtypes."""

    def __init__(
        self, axes: Sequence[Axis], row_count: int, backend: Backend, config: ExecutionConfig
    ) -> None:
        """`row_count` estimates how many rows will be encoded."""
        status = kernel_monitor.record_job(row_count, len(axes))
        self.uses_kernel = status.should_use_kernel(backend, row_count, config)
        self._axes, self._backend = axes, backend
        self._encoders = [*map(self._create_array_encoder, axes)]

    def encode_rows(self, rows: pl.DataFrame) -> list[CodeArray]:
        """Return the codes on each axis. `rows` holds the variables' internal columns."""
        queried = iter(rows.select_seq(self._expressions) if self._expressions else ())
        return [
            encode(rows.get_column(axis.key)) if encode else next(queried).to_numpy()
            for axis, encode in zip(self._axes, self._encoders, strict=True)
        ]

    @cached_property
    def _expressions(self) -> list[pl.Expr]:
        """For the axes without an array encoder. Each is built once, as it may hold the levels."""
        return [
            axis.build_code_expression().alias(str(index))
            for index, axis in enumerate(self._axes)
            if not self._encoders[index]
        ]

    def _create_array_encoder(self, axis: Axis) -> _Encode | None:
        if isinstance(axis, BinnedAxis):
            dictionary = ColumnDictionary.from_bins(axis) if self.uses_kernel else None
            return self._compile_encoder(dictionary) if dictionary else None
        assert isinstance(axis, CategoricalAxis)
        levels, axis_codes = axis.representable_levels
        if not (dictionary := ColumnDictionary.from_levels(axis, levels)):
            return None
        encode, level_codes = self._compile_encoder(dictionary), np.arange(len(levels))
        if isinstance(dictionary.entries, IntegerRange):
            encode = encode or dictionary.entries.encode_column
            level_codes = dictionary.entries.encode_column(levels)
        is_identity = dictionary.code_count == axis.unseen_code
        if encode is None or (is_identity and np.array_equal(level_codes, axis_codes)):
            return encode
        translation = np.full(dictionary.code_count + 1, axis.unseen_code, np.uint32)
        translation[level_codes] = axis_codes
        translation[dictionary.code_count - 1] = axis.missing_code
        return lambda column: translation.take(encode(column))

    def _compile_encoder(self, dictionary: ColumnDictionary) -> _Encode | None:
        if not self.uses_kernel:
            return None
        encoder = kernel_monitor.try_compile(self._backend, lambda: compile_encoder(dictionary))
        return encoder.encode_column if encoder else None


def iterate_blocks(rows: pl.DataFrame) -> Iterator[tuple[slice, pl.DataFrame]]:
    """Yield at least one block of `rows`, with its slice. Blocks end with long chunks."""
    chunk_lengths = rows.to_series().chunk_lengths()
    if len(chunk_lengths) * BLOCK_ROW_COUNT > 8 * rows.height:
        chunk_lengths = [rows.height]
    for chunk_start, chunk_stop in pairwise(accumulate(chunk_lengths, initial=0)):
        for start in range(chunk_start, max(chunk_stop, 1), BLOCK_ROW_COUNT):
            stop = min(start + BLOCK_ROW_COUNT, chunk_stop)
            yield slice(start, stop), rows.slice(start, stop - start)
