"""What the dense and the sort aggregator share: both count the flat index of each row's cell.

A flat index has one digit per dictionary, the first being the least significant. If the request
has an event, that is the first digit, and decoding turns it into measures.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.execution.dictionary import ColumnDictionary
from polars_probest.execution.request import EVENT_PREFIX, INVALID_EVENTS, CountRequest
from polars_probest.execution.weights import COUNT
from polars_probest.schema.axis import CodeArray

type Dictionaries = tuple[ColumnDictionary, ...]


@dataclass(eq=False)
class EncodedState:
    # For each grouping set, the rows of the last batch that have a value without a code.
    fallback_rows: list[pl.DataFrame | None] = field(default_factory=list, kw_only=True)


class EncodedCells(NamedTuple):
    """The occupied cells of one table."""

    codes: dict[ColumnDictionary, CodeArray]
    sums: Mapping[str, NDArray[Any]]

    @classmethod
    def from_flat_indices(
        cls,
        request: CountRequest,
        radices: Mapping[ColumnDictionary, int],
        flat_indices: CodeArray,
        sums: Mapping[str, NDArray[Any]],
    ) -> Self:
        """Split distinct sorted `flat_indices` into their digits, and the event into measures."""
        key_codes = {}
        for index, (dictionary, radix) in enumerate(radices.items()):
            quotients = flat_indices // radix
            codes, flat_indices = flat_indices - quotients * radix, quotients
            if request.event and index == 0:
                is_first = mark_run_starts(flat_indices)
                flat_indices = flat_indices[is_first]
                sums = _sum_by_event(sums, codes, is_first.cumsum() - 1)
            else:
                key_codes[dictionary] = codes
        if request.event and request.event.dtype != pl.Boolean:
            # An invalid value has no code, so its row is a fallback row.
            sums = {**sums, INVALID_EVENTS: np.zeros(len(flat_indices), np.int64)}
        return cls(key_codes, sums)


def decode_cells(tables: Sequence[EncodedCells]) -> list[pl.DataFrame]:
    """Return the frames that `build_count_plan` would.

    Each column is created once for all `tables` and then sliced, which saves most of the time of
    thousands of small tables.
    """
    parts: dict[ColumnDictionary | str, list[NDArray[Any]]] = {}
    arrays_by_table: list[list[tuple[ColumnDictionary | str, NDArray[Any]]]] = [
        [*table.codes.items(), *table.sums.items()] for table in tables
    ]
    for source, array in chain.from_iterable(arrays_by_table):
        parts.setdefault(source, []).append(array)
    slices = {}
    for source, arrays in parts.items():
        values = np.concatenate(arrays) if arrays[1:] else arrays[0]
        column = (
            pl.Series(source, values) if isinstance(source, str) else source.decode_codes(values)
        )
        lengths = [*map(len, arrays)]
        slices[source] = map(column.slice, accumulate(lengths, initial=0), lengths, strict=False)
    return [pl.DataFrame([next(slices[source]) for source, _ in each]) for each in arrays_by_table]


def mark_run_starts(values: CodeArray) -> NDArray[np.bool_]:
    """Return whether each of `values` differs from the one before it."""
    is_start = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start


@np.errstate(invalid="ignore", over="ignore")
def _sum_by_event(
    sums: Mapping[str, NDArray[Any]], event_codes: CodeArray, cell_ids: CodeArray
) -> dict[str, NDArray[Any]]:
    """Return each measure by cell: over event codes 0 and 1, then over code 1."""
    measures, cell_count = {}, cell_ids[-1] + 1 if len(cell_ids) else 0
    slots = event_codes * cell_count + cell_ids
    for name, values in sums.items():
        by_event = np.zeros((3, cell_count), values.dtype)
        by_event.put(slots, values)
        without_event, with_event, unknown = by_event
        measures[name], measures[EVENT_PREFIX + name] = without_event + with_event, with_event
        if name == COUNT and values.dtype.kind == "f":
            measures[name] += 0 * unknown  # An invalid weight stays invalid.
    return {
        prefix + name: measures[prefix + name] for prefix in ("", EVENT_PREFIX) for name in sums
    }
