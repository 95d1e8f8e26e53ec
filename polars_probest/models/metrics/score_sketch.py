"""A mergeable, bounded summary of predicted probabilities.

Its error is bounded in rank, so it does not depend on how the probabilities are distributed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polars_probest.schema.axis import CodeArray, FloatArray

# The maximum rank error of one compression, as a proportion of the weight above that rank.
_RANK_ERROR, _MAX_POSITIVE_RANK_ERROR = 4e-4, 2e-3


class ScoreSketch(NamedTuple):
    # The distinct probabilities, negated and sorted in ascending order.
    keys: FloatArray
    cumulative_weights: FloatArray

    @classmethod
    def from_keys(cls, keys: FloatArray, weights: FloatArray | None) -> ScoreSketch:
        """Build an exact sketch. If `weights` is None, `keys` is sorted in place."""
        if not len(keys):
            return cls(keys, keys)
        if weights is None:
            keys.sort()
        else:
            order = keys.argsort()
            keys, weights = keys[order], weights[order]
        ends = np.flatnonzero(np.append(keys[1:] != keys[:-1], True))
        cumulative = np.add(ends, 1, dtype=float) if weights is None else weights.cumsum()[ends]
        return cls(keys.take(ends), cumulative)

    @classmethod
    def from_sketches(cls, sketches: Sequence[ScoreSketch]) -> ScoreSketch:
        if len(sketches) == 1:
            return sketches[0]
        weights = [np.diff(sketch.cumulative_weights, prepend=0) for sketch in sketches]
        keys = [sketch.keys for sketch in sketches]
        return cls.from_keys(np.concatenate(keys), np.concatenate(weights))

    def compress_keys(self, rank_error: float) -> ScoreSketch:
        """Replace runs of keys by their median. Runs grow geometrically, for accurate precision."""
        cumulative = self.cumulative_weights
        if len(cumulative) <= 8 / rank_error:
            return self
        limits = np.exp(np.arange(math.log(cumulative[0]), math.log(cumulative[-1]), rank_error))
        ends = np.append(np.searchsorted(cumulative[1:], limits, "right"), len(cumulative) - 1)
        kept = cumulative[ends]
        kept = kept[np.append(True, kept[1:] > kept[:-1])]
        medians = (np.append(0, kept[:-1]) + kept) / 2
        return ScoreSketch(self.keys[np.searchsorted(cumulative, medians)], kept)

    def get_cumulative_weights(self, keys: FloatArray) -> FloatArray:
        return np.append(0, self.cumulative_weights)[np.searchsorted(self.keys, keys, "right")]


class ClassScoreSketches(NamedTuple):
    row_count: int
    # Per evaluated class, the sketches of its probability in positive rows and in negative rows.
    sketches: list[tuple[ScoreSketch, ScoreSketch]]

    @classmethod
    def from_blocks(
        cls,
        blocks: Sequence[FloatArray],
        actual: CodeArray,
        weights: FloatArray | None,
        class_indices: Sequence[int],
    ) -> ClassScoreSketches:
        """Summarize `blocks` of probabilities, each of shape (class_count, block_row_count)."""

        def create_sketch(mask: CodeArray, rank_error: float) -> ScoreSketch:
            row_weights = None if weights is None else weights.compress(mask)
            return ScoreSketch.from_keys(keys.compress(mask), row_weights).compress_keys(rank_error)

        positive_error, negative_error = _compute_rank_errors(len(class_indices))
        keys, sketches = np.empty(len(actual)), []
        for class_index in class_indices:
            np.concatenate([block[class_index] for block in blocks], out=keys)
            np.negative(keys, out=keys)
            is_positive = actual == class_index
            positives = create_sketch(is_positive, positive_error)
            sketches.append((positives, create_sketch(~is_positive, negative_error)))
        return cls(len(actual), sketches)


def merge_class_sketches(parts: Sequence[ClassScoreSketches]) -> list[ClassScoreSketches]:
    """Merge `parts` of similar size, so that a row is compressed once per doubling of the rows."""
    stack: list[ClassScoreSketches] = []
    for part in sorted(parts, key=lambda part: -part.row_count):
        while stack and stack[-1].row_count < 2 * part.row_count:
            other, sketches = stack.pop(), []
            positive_error, negative_error = _compute_rank_errors(len(part.sketches))
            for pairs in zip(other.sketches, part.sketches, strict=True):
                positives, negatives = map(ScoreSketch.from_sketches, zip(*pairs, strict=True))
                positives = positives.compress_keys(positive_error)
                sketches.append((positives, negatives.compress_keys(negative_error)))
            part = ClassScoreSketches(other.row_count + part.row_count, sketches)
        if part.row_count:
            stack.append(part)
    return stack


def _compute_rank_errors(class_count: int) -> tuple[float, float]:
    """Return the errors for positive and negative rows. They average out over `class_count`."""
    rank_error = _RANK_ERROR * math.sqrt(class_count)
    return min(rank_error, _MAX_POSITIVE_RANK_ERROR), rank_error
