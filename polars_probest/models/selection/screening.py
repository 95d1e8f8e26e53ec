"""Screen pairs and triples of features for structure in the residuals of the current model."""

from collections.abc import Mapping, Sequence

import numpy as np

from polars_probest.models.selection.cross_validation import CrossValidator
from polars_probest.models.selection.design import FeatureSet
from polars_probest.schema.axis import Axis, CodeArray, FloatArray

# The limit on set_count * row_count * class_count in one stage, unless that leaves too few rows.
_MAX_OPERATION_COUNT, _MIN_ROW_COUNT = 200_000, 600
# The number of cell indices that are counted in one call.
_BATCH_SIZE = 2**15
# Added to each cell's sum of squares, so that small cells get small scores.
_RIDGE_PENALTY = 5


class SetScreener:
    def __init__(self, validator: CrossValidator, axes: Mapping[int, Axis]) -> None:
        """`axes` has a coarse axis for each feature index that may occur in a set."""
        self._uniforms = np.random.default_rng(0).random(validator.row_count)
        self._uniforms[0] = 0  # No sample is empty.
        feature_count = max(axes, default=0) + 1
        # A set within the size limit has fewer than 2**16 cells.
        self._codes = np.zeros((feature_count, validator.row_count), np.uint16)
        self._code_counts = np.zeros(feature_count, np.uint16)
        for index, axis in axes.items():
            self._codes[index], self._code_counts[index] = (
                validator.get_codes(axis),
                axis.code_count,
            )

    def select_sets(
        self, sets: Sequence[FeatureSet], count: int, residuals: FloatArray
    ) -> list[FeatureSet]:
        """Return the `count` best of `sets`, which have one order, by successive halving."""
        magnitudes = np.abs(residuals).sum(axis=0) + 1e-30
        effective_size = magnitudes.sum() ** 2 / (magnitudes @ magnitudes)
        max_row_count = max(_MIN_ROW_COUNT, 2 * effective_size)
        while len(sets) > count:
            row_count = _MAX_OPERATION_COUNT / (len(sets) * len(residuals))
            row_count = np.clip(row_count, _MIN_ROW_COUNT, max_row_count)
            # Rows are sampled in proportion to their residuals, since small ones carry no signal.
            probabilities = np.minimum(1, magnitudes * (row_count / magnitudes.sum()))
            rows = np.flatnonzero(self._uniforms < probabilities)
            sampled = residuals[:, rows] / probabilities[rows]
            scores = self._score_sets(np.array(sets), self._codes.take(rows, axis=1), sampled)
            is_last = row_count >= max_row_count or len(sets) <= 3 * count
            kept_count = count if is_last else max(2 * count, len(sets) // 4)
            sets = [sets[index] for index in np.argsort(-scores, kind="stable")[:kept_count]]
        return list(sets)

    def _score_sets(self, sets: CodeArray, codes: CodeArray, residuals: FloatArray) -> FloatArray:
        """Return how much `residuals` agree within the cells of each of `sets`."""
        batch_size = min(len(sets), max(1, _BATCH_SIZE // residuals.shape[1]))
        measures = np.tile([np.square(residuals).sum(axis=0), *residuals], batch_size)
        scores = []
        for start in range(0, len(sets), batch_size):
            batch = sets[start : start + batch_size]
            cells = codes[batch[:, 0]]
            for features in batch.T[1:]:
                cells = cells * self._code_counts[features, None] + codes[features]
            cell_counts = self._code_counts[batch].prod(axis=1, dtype=np.intp)
            offsets = cell_counts.cumsum() - cell_counts
            cells = (cells + offsets[:, None]).ravel()
            squares, *sums = (np.bincount(cells, values[: len(cells)]) for values in measures)
            # Subtracting the squares leaves the cross products of distinct rows.
            signals = (np.square(sums).sum(axis=0) - squares) / (squares + _RIDGE_PENALTY)
            scores.append(np.add.reduceat(signals, offsets))
        return np.concatenate(scores)
