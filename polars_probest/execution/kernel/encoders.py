"""Compile a dictionary into an encoder, and bind the encoder to a column's Arrow buffers."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from polars_probest.execution.dictionary import ColumnDictionary
from polars_probest.execution.kernel import loops
from polars_probest.execution.kernel.loops import (
    BinSearchTable,
    IdentityEncoding,
    NumberHashTable,
    OffsetEncoding,
    StringHashTable,
)
from polars_probest.schema.axis import BinnedAxis, CodeArray
from polars_probest.schema.integer_range import IntegerRange
from polars_probest.schema.numeric_domain import NumericDomain, get_numpy_dtype

# Chunks that are shorter on average cost more in calls than in one copy.
_MIN_MEAN_CHUNK_WORD_COUNT = 2**14
_STRING_VIEW = np.dtype([("head", np.uint64), ("tail", np.uint64)])
_NO_COUNTS = np.empty(0, np.int64)
_NO_VALIDITY = np.empty(0, np.uint8)


class ColumnEncoder(NamedTuple):
    """Gives the codes of a `ColumnDictionary` with this `code_count`."""

    table: IdentityEncoding | OffsetEncoding | BinSearchTable | NumberHashTable | StringHashTable
    code_count: int
    # The dtype of the column's physical values, or of their views.
    value_dtype: np.dtype[Any]

    def accumulate_flat_indices(
        self,
        column: pl.Series | CodeArray,
        stride: int,
        fallback_index: int,
        flat_indices: CodeArray,
        counts: CodeArray = _NO_COUNTS,
    ) -> CodeArray:
        """Call `loops.accumulate_flat_indices` on each chunk. Return the fallback rows' indices."""
        fallback_rows = np.empty(len(column) if len(counts) else 0, np.uint32)
        fallback_count = start = 0
        run_codes = np.empty(loops.RUN_LENGTH, np.uint32)
        for values, validity, table in self._iterate_chunks(column):
            chunk_fallback_rows = fallback_rows[fallback_count:]
            chunk_fallback_count = loops.accumulate_flat_indices(
                make_read_only(values),
                validity,
                table,
                self.code_count,
                stride,
                fallback_index,
                flat_indices[start : start + len(values)],
                counts,
                chunk_fallback_rows,
                run_codes,
            )
            if start and chunk_fallback_count:
                chunk_fallback_rows[:chunk_fallback_count] += start
            fallback_count += chunk_fallback_count
            start += len(values)
        return fallback_rows[:fallback_count].copy()

    def encode_column(self, column: pl.Series | CodeArray) -> CodeArray:
        codes = np.empty(len(column), np.uint32)
        self.accumulate_flat_indices(column, 0, self.code_count, codes)
        return codes

    def _iterate_chunks(
        self, column: pl.Series | CodeArray
    ) -> Iterator[tuple[NDArray[Any], NDArray[Any], Any]]:
        """Yield each chunk's values, validity and table. They are valid until the last yield."""
        # Unlike a conversion to Arrow, `to_numpy` keeps the GIL, which is slow to take back.
        if isinstance(column, np.ndarray) or (
            column.n_chunks() == 1 and not column.has_nulls() and column.dtype.is_numeric()
        ):
            values = column if isinstance(column, np.ndarray) else column.to_numpy()
            yield values, _NO_VALIDITY, self.table
            return
        for array in _convert_to_arrow(column):
            validity_buffer, value_buffer, *text_buffers = array.buffers()
            validity = _unpack_bitmap(validity_buffer, array) if array.null_count else _NO_VALIDITY
            table = self.table
            if text_buffers and isinstance(table, StringHashTable):
                table = _bind_text_buffers(table, text_buffers, len(array))
            if self.value_dtype.kind == "b":
                yield _unpack_bitmap(value_buffer, array), validity, table
            else:
                yield _view_values(value_buffer, array, self.value_dtype), validity, table


def compile_encoder(dictionary: ColumnDictionary) -> ColumnEncoder:
    """Return the encoder of `dictionary`. Every failure of Numba is raised here, not in a batch."""
    entries = dictionary.entries
    table: Any
    if entries is None:
        assert isinstance(dictionary.axis, BinnedAxis)
        table = _build_bin_search_table(dictionary.axis)
    elif isinstance(entries, IntegerRange):
        table = OffsetEncoding(entries.unsigned_minimum, entries.length)
        if dictionary.axis.variable.dtype == pl.Boolean and entries == (0, 2):
            table = IdentityEncoding()
    else:
        table = _build_hash_table(entries)
    physical_dtype = NumericDomain(dictionary.axis.variable.dtype).physical_dtype
    value_dtype = _STRING_VIEW if physical_dtype == pl.String else get_numpy_dtype(physical_dtype)
    encoder = ColumnEncoder(table, dictionary.code_count, value_dtype)
    encoder.encode_column(_create_null_column(physical_dtype))
    return encoder


def compile_identity_encoder(code_count: int) -> ColumnEncoder:
    """Return the encoder of an array that already holds codes, in its `value_dtype`."""
    dtype = np.dtype(np.uint8 if code_count < 256 else np.uint32)
    encoder = ColumnEncoder(IdentityEncoding(), code_count, dtype)
    encoder.encode_column(np.zeros(1, dtype))
    return encoder


def compile_gather_loop() -> Callable[[NDArray[Any], CodeArray, NDArray[Any]], None]:
    """Return `loops.add_gathered_values`, compiled."""
    loops.add_gathered_values(np.zeros((1, 1)), np.zeros(1, np.uint32), np.zeros((1, 1)))
    return loops.add_gathered_values  # type: ignore[no-any-return]


def make_read_only(values: NDArray[Any]) -> NDArray[Any]:
    values.flags.writeable = False  # Numba would compile a second time for a writable array.
    return values


@cache
def _create_null_column(dtype: pl.DataType) -> pl.Series:
    return pl.Series(dtype=dtype).clear(1)


@np.errstate(all="ignore")
def _build_bin_search_table(axis: BinnedAxis) -> BinSearchTable:
    first_code, edge_series = axis.physical_edges
    edges = edge_series.to_numpy()
    float_edges, edge_count = edges.astype(np.float64), len(edges)
    finite_edges = float_edges[np.isfinite(float_edges)]
    start, span = (finite_edges[0], np.ptp(finite_edges)) if len(finite_edges) else (0.0, 0.0)

    def compute_positions(origin: float, scale: float, maximum: int) -> NDArray[np.int64]:
        """Apply the loop's formula, which is monotone, so that rounding cannot reorder values."""
        return np.fmax((float_edges - origin) * scale, 0).clip(0, maximum).astype(np.int64)

    # First try one slot per bin, with each edge slightly before the end of its slot.
    slot_count, fraction_bits = edge_count + 1, 30 - edge_count.bit_length()
    width = span / (edge_count - 1) if edge_count > 1 else 0.0
    deviation = np.abs((float_edges - start) / width - np.arange(edge_count)).max()
    origin = start - width * (1 - 2 * deviation - 2.0 ** (2 - fraction_bits))
    scale = np.float64(2**fraction_bits) / width
    positions = compute_positions(origin, scale, edge_count << fraction_bits)
    min_edge_fraction = int((positions % 2**fraction_bits).min())
    is_uniform = np.array_equal(positions >> fraction_bits, np.arange(edge_count))
    if not (0 < scale < np.inf and min_edge_fraction > 0 and is_uniform):
        # Use enough slots to separate the closest edges, as far as the cache holds them.
        ideal_slot_count = 2 * span / np.diff(finite_edges).min(initial=np.inf)
        slot_count = int(np.clip(np.nan_to_num(ideal_slot_count), 2, max(2**15, 2 * edge_count)))
        origin, fraction_bits, min_edge_fraction = start, 0, 0
        scale = np.float64(slot_count - 1) / span
        scale = scale if 0 < scale < np.inf else np.float64(1)
        positions = compute_positions(origin, scale, slot_count - 1)
    slot_edge_counts = np.bincount((positions >> fraction_bits) + 1, minlength=slot_count + 1)
    return BinSearchTable(
        origin=float(origin),
        scale=float(scale),
        fraction_bits=fraction_bits,
        min_edge_fraction=min_edge_fraction,
        has_shared_slots=bool(slot_edge_counts.max() > 1),
        first_edge_indices=slot_edge_counts.cumsum(dtype=np.uint32),
        edges=np.append(edges, edges[-1]),
        first_code=first_code,
    )


def _build_hash_table(levels: pl.Series) -> StringHashTable | NumberHashTable:
    """Map each of the distinct strings or numbers in `levels` to its index."""
    level_count, is_text = len(levels), levels.dtype == pl.String
    keys = np.zeros(level_count + 1, _STRING_VIEW)
    text, text_offsets = np.empty(0, np.uint8), np.empty(0, np.int64)
    if levels.dtype.is_float():
        keys["tail"][:-1] = (levels.to_numpy().astype(np.float64) + 0.0).view(np.uint64)
    elif not is_text:
        keys["tail"][:-1] = levels.to_numpy().astype(np.uint64)
    elif level_count:
        [array] = _convert_to_arrow(levels := levels.rechunk())
        keys[:-1] = _view_values(array.buffers()[1], array, _STRING_VIEW)
        _, offset_buffer, text_buffer = levels.to_arrow().buffers()
        text = np.frombuffer(text_buffer, np.uint8).copy()
        text_offsets = np.frombuffer(offset_buffer, np.int64).copy()
    # A collision costs a mispredicted branch, so a table is sparse, and a small one tries seeds.
    slot_bits = max(level_count * 8, min(level_count**2, 2**14), 2**10).bit_length()
    slots = np.empty(2**slot_bits, np.uint16 if level_count < 2**16 else np.uint32)
    no_buffers = np.empty((0, 2), np.uint64)
    for seed in range(1, 9 if level_count <= 400 else 2):
        multiplier = np.uint64(pow(0xC2B2AE3D27D4EB4F, seed, 2**64))
        table = StringHashTable(
            slots,
            keys,
            multiplier,
            64 - slot_bits,
            text,
            text_offsets,
            no_buffers,
            slots,
            keys,
            False,
        )
        if not loops.fill_hash_table(table, is_text):
            break
    return table if is_text else NumberHashTable(*table[:4])


def _bind_text_buffers(table: StringHashTable, buffers: Any, row_count: int) -> StringHashTable:
    """Return `table` for a chunk of `row_count` rows whose long strings are in `buffers`."""
    # A view names its buffer by index, so an empty buffer must keep its index.
    extents = [(buffer.address, buffer.size) if buffer else (0, 0) for buffer in buffers]
    table = table._replace(buffers=np.array(extents, np.uint64))
    if row_count < 2 * len(table.keys):
        return table
    return table._replace(
        guess_slots=table.slots.copy(), guess_keys=table.keys.copy(), caches_views=True
    )


def _convert_to_arrow(column: pl.Series) -> list[Any]:
    """Return the non-empty chunks of `column`, without a copy if they are long."""
    if isinstance(dtype := column.dtype, pl.Categorical | pl.Enum):
        column = column.to_physical()
    word_count = len(column) // 64 if dtype == pl.Boolean else len(column)
    if column.n_chunks() > 1 + word_count // _MIN_MEAN_CHUNK_WORD_COUNT:
        column = column.rechunk()
    return [array for array in pa.chunked_array(column).chunks if len(array)]


def _view_values(buffer: Any, array: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.frombuffer(buffer, dtype, len(array), dtype.itemsize * array.offset)


def _unpack_bitmap(buffer: Any, array: Any) -> NDArray[np.uint8]:
    byte_offset, bit_offset = divmod(array.offset, 8)
    packed = np.frombuffer(buffer, np.uint8, (bit_offset + len(array) + 7) // 8, byte_offset)
    return np.unpackbits(packed, bitorder="little")[bit_offset : bit_offset + len(array)]
