"""The sampled rows of a search, on which segments are refined and screened without a pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.estimators.search.axes import SearchAxis
from polars_probest.estimators.search.conditions import Condition
from polars_probest.execution.weights import WEIGHT
from polars_probest.schema.axis import CodeArray, FloatArray

# For each frame, a subset of its rows or cells.
type Masks = Sequence[NDArray[np.bool_]]


@dataclass(frozen=True, eq=False)
class SearchSample:
    """Sums have the shape (frames, 2, ...): the weight of all rows, and of those with the event."""

    # For each frame, the internal columns of some rows, and `WEIGHT`.
    frames: Sequence[pl.DataFrame]
    event_key: str | None
    _codes: dict[SearchAxis, list[CodeArray]] = field(default_factory=dict)

    def match_rows(self, conditions: Sequence[Condition]) -> Masks:
        masks = [np.ones(frame.height, bool) for frame in self.frames]
        for condition in conditions:
            for mask, codes in zip(masks, self._encode_rows(condition.axis), strict=True):
                mask &= condition.mask.take(codes)
        return masks

    def sum_rows(self, masks: Masks) -> FloatArray:
        return np.array([rows @ mask for rows, mask in zip(self._measures, masks, strict=True)])

    def count_rows(self, axis: SearchAxis, masks: Masks) -> FloatArray:
        """Return the sums of the rows in `masks` for each code of `axis`."""
        table = np.empty((len(self.frames), 2, axis.axis.code_count))
        for index, codes in enumerate(self._encode_rows(axis)):
            rows = np.flatnonzero(masks[index])
            codes, measures = codes.take(rows), self._measures[index].take(rows, axis=1)
            table[index] = [np.bincount(codes, each, table.shape[2]) for each in measures]
        return table

    @cached_property
    def total(self) -> FloatArray:
        return np.array([measures.sum(axis=1) for measures in self._measures])

    @cached_property
    def _measures(self) -> list[FloatArray]:
        assert self.event_key
        columns = pl.col(WEIGHT), pl.col(self.event_key).cast(pl.Float64) * pl.col(WEIGHT)
        return [frame.select_seq(columns).to_numpy().T for frame in self.frames]

    def _encode_rows(self, axis: SearchAxis) -> list[CodeArray]:
        def encode_frame(frame: pl.DataFrame) -> CodeArray:
            variable = replace(axis.axis.variable, dtype=frame.get_column(axis.axis.key).dtype)
            codes = frame.select_seq(axis.axis.bind_variable(variable).build_code_expression())
            return codes.to_series().to_numpy().astype(np.intp)

        if axis not in self._codes:
            self._codes[axis] = [*map(encode_frame, self.frames)]
        return self._codes[axis]
