"""The compiled loops, on arrays only.

Numba validates its cache against the file of a compiled function alone, so everything that these
functions inline lives here. Rows are processed in short runs, one stage at a time, which lets most
stages vectorize.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import config, float32, float64, int32, int64, njit, types, uint32, uint64
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, overload

if config.DISABLE_JIT:
    raise RuntimeError("NUMBA_DISABLE_JIT is set, and these loops only work when compiled")

type Array = Any

RUN_LENGTH = 256
PREFETCH_BYTES = 4096
HASH_MULTIPLIER = 0x9E3779B97F4A7C15
_VIEW_BYTES = 16
# No view has this tail, since it is neither UTF-8 nor a buffer's index.
_NO_TAIL = np.uint64(2**64 - 1)
_MAX_INLINE_STRING_BYTES = 12
_WORD_OFFSETS = tuple(np.arange(0, 32, 8, dtype=np.uint64))

# No loop allocates, so Numba's reference counting is disabled.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
compile_loop = njit(nogil=True, cache=True, **_OPTIONS)
compile_inline = njit(forceinline=True, **_OPTIONS)


class IdentityEncoding(NamedTuple):
    """Booleans, and values that are codes already."""

    # Numba cannot type a named tuple without fields.
    unused: int = 0


class OffsetEncoding(NamedTuple):
    """Integers in a range: the code is the distance from `minimum`."""

    minimum: Any
    length: int


class BinSearchTable(NamedTuple):
    """Bins: a uniform grid of slots narrows the search to the edges in the value's slot."""

    # A value's position is `(value - origin) * scale`: a slot index and `fraction_bits` more bits.
    origin: float
    scale: float
    fraction_bits: int
    # If positive, the slots are the bins, and each edge has at least this fraction within its
    # slot. Only values with such a fraction need a comparison with the edge.
    min_edge_fraction: int
    # Whether any slot has more than one edge.
    has_shared_slots: bool
    first_edge_indices: Array
    # With the last edge repeated as padding.
    edges: Array
    # The code of the values below `edges[0]`.
    first_code: int


class StringHashTable(NamedTuple):
    """Strings: open addressing on Arrow's 16-byte views, which are a head and a tail word."""

    # Each slot holds a code, or `len(keys) - 1` if it is free. Small slots keep a sparse table,
    # which has few collisions, in the cache.
    slots: Array
    # The view of each code, and a last entry. That and long strings have `_NO_TAIL`.
    keys: Array
    multiplier: Any
    shift: int
    # The levels' bytes, and the offset of each code in them.
    text: Array
    text_offsets: Array
    # The address and size of each buffer that holds long strings of the column.
    buffers: Array
    # What the first guess reads: `slots` and `keys`, or copies for one chunk. The copies get the
    # first view of each long string, which repeats in a column that was decoded from a dictionary.
    guess_slots: Array
    guess_keys: Array
    caches_views: bool


class NumberHashTable(NamedTuple):
    """Floats and scattered integers: the slots of a `StringHashTable`, with their bits as tails."""

    slots: Array
    keys: Array
    multiplier: Any
    shift: int


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """Emit a prefetch hint. It never faults, so `address` may be past the end of an array."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        hint = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(hint, [builder.inttoptr(arguments[0], pointer), flag(0), flag(3), flag(1)])

    return types.void(address), emit_code


@intrinsic
def _load_word(context: Any, address: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], ir.IntType(64).as_pointer()), align=1)

    return types.uint64(address), emit_code


@intrinsic
def _are_views_different(context: Any, left_address: Any, right_address: Any) -> Any:
    """Compare 16 bytes, which compiles to vector instructions."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = (builder.inttoptr(each, ir.IntType(128).as_pointer()) for each in arguments)
        return builder.icmp_unsigned("!=", *(builder.load(each, align=1) for each in pointers))

    return types.boolean(left_address, right_address), emit_code


def _copy_codes(values: Array, table: Any, code_count: Any, codes: Array) -> None:
    for i in range(len(values)):
        codes[i] = values[i]


def _encode_offsets(values: Array, table: Any, code_count: Any, codes: Array) -> None:
    minimum, length, offset_bits = uint64(table.minimum), uint32(table.length), uint64(0)
    for i in range(len(values)):
        offset = uint64(values[i]) - minimum
        codes[i] = uint32(offset) if uint32(offset) < length else code_count
        offset_bits |= offset
    # Comparing all 64 bits is slower, and seldom needed.
    for i in range(len(values) if offset_bits >> uint64(32) else 0):
        codes[i] = codes[i] if uint64(values[i]) - minimum < length else code_count


def _encode_bins(values: Array, table: Any, code_count: Any, codes: Array) -> None:
    first_edges, edges = table.first_edge_indices, table.edges
    origin, scale = table.origin, table.scale
    fraction_bits, last_slot = uint32(table.fraction_bits), uint32(len(first_edges) - 2)
    max_position = float64(last_slot << fraction_bits)
    fraction_mask = uint32((1 << fraction_bits) - 1)
    max_fraction, has_nan = uint32(0), False
    for i in range(len(values)):
        position = (float64(values[i]) - origin) * scale
        position = position if position > 0.0 else 0.0  # This form maps NaN to slot 0.
        fixed_point = uint32(int32(position if position < max_position else max_position))
        codes[i] = fixed_point >> fraction_bits
        max_fraction = max(max_fraction, uint32(fixed_point & fraction_mask))
        has_nan |= values[i] != values[i]
    if table.has_shared_slots:
        for i in range(len(values)):
            value = values[i]
            start, stop = uint64(first_edges[codes[i]]), uint64(first_edges[codes[i] + 1])
            while stop > start + uint64(1):
                middle = (start + stop) >> uint64(1)
                if value >= edges[middle]:
                    start = middle + uint64(1)
                else:
                    stop = middle
            codes[i] = min(start + uint64(value >= edges[start]), stop)
    elif not table.min_edge_fraction:
        edge_count = uint32(len(edges) - 1)
        for i in range(len(values)):
            first_edge = first_edges[codes[i]]
            codes[i] = min(uint32(first_edge + uint32(values[i] >= edges[first_edge])), edge_count)
    elif max_fraction >= table.min_edge_fraction:
        for i in range(len(values)):
            codes[i] = min(uint32(codes[i] + uint32(values[i] >= edges[codes[i]])), last_slot)
    if has_nan or table.first_code:
        for i in range(len(values)):
            codes[i] = codes[i] + table.first_code if values[i] == values[i] else code_count - 1


@compile_inline
def _get_string_address(head: Any, tail: Any, buffers: Array) -> Any:
    """Return the address of a string that is outside its view; 0 if the view is invalid."""
    buffer, offset = tail & uint64(0xFFFFFFFF), tail >> uint64(32)
    if buffer >= len(buffers) or offset + (head & uint64(0xFFFFFFFF)) > buffers[buffer, 1]:
        return uint64(0)
    return buffers[buffer, 0] + offset


@compile_inline
def _get_level_address(code: Any, table: Any) -> Any:
    return uint64(table.text.ctypes.data) + uint64(table.text_offsets[code])


@compile_inline
def _get_view_address(views: Array, index: Any) -> Any:
    return uint64(views.ctypes.data) + uint64(_VIEW_BYTES) * uint64(index)


@compile_inline
def _get_home_slot(digest: Any, table: Any) -> Any:
    return (digest * uint64(table.multiplier)) >> uint64(table.shift)


@compile_inline
def _hash_view(address: Any) -> Any:
    """Hash the 12 bytes of an inline string, as two overlapping words."""
    return _load_word(address + uint64(4)) + _load_word(address + uint64(8))


@compile_inline
def _hash_bytes(address: Any, length: Any) -> Any:
    """Hash at least 8 bytes, 32 at a time, so that most lengths cause no branch."""
    digest, start, last = uint64(0), uint64(0), length - uint64(8)
    while start < length:
        for offset in _WORD_OFFSETS:
            word = _load_word(address + min(start + offset, last))
            digest = (digest ^ (digest >> uint64(29))) * uint64(HASH_MULTIPLIER) + word
        start += uint64(32)
    return digest


@compile_inline
def _are_bytes_equal(left: Any, right: Any, length: Any) -> Any:
    start, last = uint64(0), length - uint64(8)
    while start < length:
        differences = uint64(0)
        for offset in _WORD_OFFSETS:
            position = min(start + offset, last)
            differences |= _load_word(left + position) ^ _load_word(right + position)
        if differences:
            return False
        start += uint64(32)
    return True


@compile_inline
def _guess_string(views: Array, row: Any, table: Any) -> tuple[Any, bool]:
    view = _get_view_address(views, row)
    code = table.guess_slots[_get_home_slot(_hash_view(view), table)]
    return code, _are_views_different(view, _get_view_address(table.guess_keys, code))


@compile_inline
def _probe_string(views: Array, row: Any, table: Any, code_count: Any) -> Any:
    slots, keys, view = table.slots, table.keys, _get_view_address(views, row)
    head, tail = _load_word(view), _load_word(view + uint64(8))
    length, address = head & uint64(0xFFFFFFFF), uint64(0)
    is_inline = length <= _MAX_INLINE_STRING_BYTES
    if not is_inline:
        address = _get_string_address(head, tail, table.buffers)
        if address == 0:
            return uint32(code_count)
    slot = _get_home_slot(_hash_view(view) if is_inline else _hash_bytes(address, length), table)
    while slots[slot] != len(keys) - 1:
        code = slots[slot]
        # Equal heads imply equal lengths, so the comparison stays inside both strings.
        if keys[code].head == head and (
            keys[code].tail == tail
            if is_inline
            else _are_bytes_equal(address, _get_level_address(code, table), length)
        ):
            if table.caches_views and table.guess_keys[code].tail == _NO_TAIL:
                table.guess_keys[code].tail = tail
                slot = _get_home_slot(_hash_view(view), table)
                if table.guess_slots[slot] == len(keys) - 1:
                    table.guess_slots[slot] = code
            return code
        slot = (slot + uint64(1)) & uint64(len(slots) - 1)
    return uint32(code_count)


@compile_inline
def get_float_bits(value: Any) -> Any:
    return np.float64(value + 0.0).view(np.uint64)  # The addition converts -0.0 to 0.0.


@compile_inline
def _get_number_bits(value: Any) -> Any:
    return get_float_bits(value) if isinstance(value, (float32, float64)) else uint64(value)


@compile_inline
def _guess_number(values: Array, row: Any, table: Any) -> tuple[Any, bool]:
    key = _get_number_bits(values[row])
    code = table.slots[_get_home_slot(key, table)]
    return code, (table.keys[code].tail != key) | (code == len(table.keys) - 1)


@compile_inline
def _probe_number(values: Array, row: Any, table: Any, code_count: Any) -> Any:
    slots, keys, key = table.slots, table.keys, _get_number_bits(values[row])
    slot = _get_home_slot(key, table)
    while slots[slot] != len(keys) - 1:
        if keys[slots[slot]].tail == key:
            return slots[slot]
        slot = (slot + uint64(1)) & uint64(len(slots) - 1)
    return uint32(code_count if values[row] == values[row] else code_count - 1)


def _create_hash_encoder(guess_code: Any, probe_code: Any) -> Any:
    """Return an encoder that tries the home slots of 64 rows without a branch, then probes.

    `guess_code` returns the code in a row's home slot, and whether that may be another value's.
    """

    def encode_values(values: Array, table: Any, code_count: Any, codes: Array) -> None:
        for start in range(0, len(values), 64):
            # The top bit is the first row. All rows of a shorter last group are probed.
            row_count = min(len(values) - start, 64)
            miss_mask = ~uint64(0) << uint64(64 - row_count)
            for first in range(start, start + 64 if row_count == 64 else start, 4):
                prefetch(int64(values.ctypes.data) + first * values.itemsize + PREFETCH_BYTES)
                for offset in range(4):
                    row = uint64(first + offset)
                    codes[row], is_miss = guess_code(values, row, table)
                    miss_mask = miss_mask + miss_mask + uint64(is_miss)
            while miss_mask:
                row = uint64(start + 63) - trailing_zeros(miss_mask)
                codes[row] = probe_code(values, row, table, code_count)
                miss_mask &= miss_mask - uint64(1)

    return encode_values


def _encode_run(values: Array, table: Any, code_count: Any, codes: Array) -> None:
    """Write each value's code: `code_count - 1` for NaN, `code_count` if `table` lacks it."""


@overload(_encode_run, jit_options={"forceinline": True, **_OPTIONS})
def _select_encoder(values: Array, table: Any, code_count: Any, codes: Array) -> Any:
    encoders = {
        IdentityEncoding: _copy_codes,
        OffsetEncoding: _encode_offsets,
        BinSearchTable: _encode_bins,
        NumberHashTable: _create_hash_encoder(_guess_number, _probe_number),
        StringHashTable: _create_hash_encoder(_guess_string, _probe_string),
    }
    return encoders[table.instance_class]


@compile_loop
def fill_hash_table(table: StringHashTable, is_text: bool) -> int:
    """Insert the distinct `table.keys` into `table.slots`, and return the number of collisions."""
    slots, keys, collision_count = table.slots, table.keys, 0
    slots[:] = free_code = len(keys) - 1
    keys[free_code].tail = _NO_TAIL
    for code in range(free_code):
        digest = _hash_view(_get_view_address(keys, code)) if is_text else keys[code].tail
        length = keys[code].head & uint64(0xFFFFFFFF)
        if length > _MAX_INLINE_STRING_BYTES:
            digest = _hash_bytes(_get_level_address(code, table), length)
            keys[code].tail = _NO_TAIL
        slot = int64(_get_home_slot(digest, table))
        while slots[slot] != free_code:
            slot, collision_count = (slot + 1) % len(slots), collision_count + 1
        slots[slot] = code
    return collision_count


@compile_loop
def accumulate_flat_indices(
    values: Array,
    validity: Array,
    table: Any,
    code_count: int,
    stride: int,
    fallback_index: int,
    flat_indices: Array,
    counts: Array,
    fallback_rows: Array,
    codes: Array,
) -> int:
    """Add `stride` times each value's code to `flat_indices`. With `stride` 0, assign the code.

    A row whose value `table` lacks gets `fallback_index`, which is also the largest index.
    `validity` is empty if there are no nulls, and `codes` is scratch space for one run.

    If `counts` is not empty, the rows are counted in it and `flat_indices` is left unchanged. The
    rows with `fallback_index` are listed in `fallback_rows`, and their number is returned. `counts`
    may have four lanes, so that rows of one cell do not wait for each other's increments.
    """
    value_bytes, fallback_count = values.itemsize, 0
    code_count, stride, fallback = uint32(code_count), uint32(stride), uint32(fallback_index)
    lane_length = fallback + 1 if len(counts) > fallback + 1 else 0
    lane_1, lane_2 = counts[lane_length:], counts[2 * lane_length :]
    lane_3 = counts[3 * lane_length :]
    for start in range(0, len(values), RUN_LENGTH):
        run, indices = values[start : start + RUN_LENGTH], flat_indices[start : start + RUN_LENGTH]
        prefetch_address = int64(values.ctypes.data) + start * value_bytes + PREFETCH_BYTES
        if not len(counts) and value_bytes < _VIEW_BYTES:
            # The hardware prefetcher alone requests the next rows too late.
            for offset in range(0, RUN_LENGTH * value_bytes, 64):
                prefetch(prefetch_address + offset)
        _encode_run(run, table, code_count, codes)
        if len(validity):
            is_valid = validity[start : start + RUN_LENGTH]
            for i in range(len(run)):
                codes[i] = codes[i] if is_valid[i] else uint32(code_count - 1)
        if not (stride or len(counts)):
            for i in range(len(run)):
                indices[i] = codes[i] if codes[i] < code_count else fallback
            continue
        if stride:
            for i in range(len(run)):
                index = min(uint32(indices[i] + uint32(codes[i] * stride)), fallback)
                codes[i] = index if codes[i] < code_count else fallback
        if not len(counts):
            for i in range(len(run)):
                indices[i] = codes[i]
            continue
        for octet in range(len(run) // 8):
            # Without a prefetch, the memory bus would be idle during this stage.
            prefetch(prefetch_address + octet * 8 * value_bytes)
            for row in (uint64(8 * octet), uint64(8 * octet + 4)):
                cell_0, cell_1 = codes[row], codes[row + uint64(1)]
                cell_2, cell_3 = codes[row + uint64(2)], codes[row + uint64(3)]
                counts[cell_0] += 1
                lane_1[cell_1] += 1
                lane_2[cell_2] += 1
                lane_3[cell_3] += 1
        for i in range(len(run) // 8 * 8, len(run)):
            counts[codes[i]] += 1
        if counts[fallback] | lane_1[fallback] | lane_2[fallback] | lane_3[fallback]:
            counts[fallback] = lane_1[fallback] = lane_2[fallback] = lane_3[fallback] = 0
            for i in range(len(run)):
                if codes[i] == fallback:
                    fallback_rows[fallback_count] = start + i
                    fallback_count += 1
    return fallback_count


@compile_loop
def add_weights(flat_indices: Array, weights: Array, sums: Array) -> None:
    """Add `weights` to `sums`, of shape (lanes, cells). A negative weight adds NaN."""
    lane_mask = uint64(len(sums) - 1)
    for i in range(len(flat_indices)):
        weight = abs(weights[i]) if weights[i] >= 0 else np.nan
        sums[uint64(i) & lane_mask, flat_indices[i]] += weight


@compile_loop
def add_gathered_values(values: Array, indices: Array, sums: Array) -> None:
    """Compute `sums += values[:, indices]`, with `indices` clipped to the last column."""
    last_index = uint32(values.shape[1] - 1)
    for row in range(len(values)):
        row_values, row_sums = values[row], sums[row]
        for i in range(len(indices)):
            row_sums[i] += row_values[min(uint32(indices[i]), last_index)]
