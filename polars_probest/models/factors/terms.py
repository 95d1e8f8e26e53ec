"""A term is a count table, plus the score that each of its cells adds to each class."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.execution.factor import Factor
from polars_probest.models.factors.class_counts import EncodedClassCounts, compute_crosstab
from polars_probest.models.factors.decision import compute_safe_log, normalize_counts
from polars_probest.schema.axis import Axis, CategoricalAxis, CodeArray, FloatArray
from polars_probest.schema.grid import compute_flat_indices, enumerate_grid_codes

type Method = Literal["joint", "naive", "weighted"]

# A joint table's scores are precomputed up to this many entries, or entries per occupied entry.
_MAX_DENSE_ENTRY_COUNT, _MAX_SPARSITY_RATIO = 2**15, 16


class ScoringParameters(NamedTuple):
    """The parameters that convert counts to scores. Prediction does not use them."""

    method: Method
    weight: float = 1.0
    # Of the Gaussian smoothing kernel, as a proportion of the axis.
    bandwidth: float = 0.0
    alpha_multiplier: float = 1.0
    # Empty, or per axis: 1 if the last class's score must not decrease, -1 if not increase, or 0.
    monotone: tuple[int, ...] = ()
    # Whether the scores are a linear function of one binned feature.
    is_linear: bool = False
    # If not 0, one feature's levels form at most this many groups of equal score, and the scores
    # of two classes are ordered as the rates are.
    max_bins: int = 0
    # Fitted corrections that are added to the scores, over the class axis and the term's axes.
    offsets: Factor | None = None

    def align_offsets(self, axes: Sequence[Axis]) -> ScoringParameters:
        """Reindex `offsets` to `axes`, the class axis first. A new level or class gets 0."""
        if self.offsets is None:
            return self
        codes = [
            np.append(old.encode_cells(new.levels), [old.missing_code, old.unseen_code])
            if isinstance(new, CategoricalAxis) and new is not old
            else np.arange(new.code_count)
            for old, new in zip(self.offsets.axes, axes, strict=True)
        ]
        return self._replace(
            offsets=Factor(axes, self.offsets.gather_values(np.ix_(*codes)).ravel())
        )

    def has_independent_cells(self, axes: Sequence[Axis]) -> bool:
        """Return whether a cell's scores depend only on its own counts and the class totals."""
        is_coupled = self.bandwidth or self.monotone or self.is_linear or self.max_bins
        return self.method == "weighted" and len(axes) == 1 and not (is_coupled or self.offsets)

    def find_source_cells(self, counts: EncodedClassCounts) -> CodeArray:
        """Return, for each cell of the dense grid, the cell whose scores it uses."""
        source_codes, masks = [], counts.compute_observed_masks()
        for index, (axis, is_observed) in enumerate(zip(counts.axes, masks, strict=True)):
            codes = axis.find_nearest_occupied_codes(is_observed)
            is_free = self.method == "weighted" and not (self.monotone and self.monotone[index])
            if is_free and axis.variable.dtype in (pl.Date, pl.Datetime):
                # A term that fits short-term fluctuations must not extrapolate the last one.
                codes[codes != np.arange(axis.code_count)] = axis.unseen_code
            source_codes.append(codes)
        return compute_flat_indices(counts.axes, np.ix_(*source_codes)).ravel()


class CellScores(NamedTuple):
    """A term's values for some cells, which are the last dimension of each array."""

    scores: FloatArray
    # The training weight behind each cell's scores, and whether the cell itself was empty.
    support: FloatArray = np.empty(0)
    backed_off: NDArray[np.bool_] = np.empty(0, bool)
    # Set if the term is the entire model: the probabilities, free of logarithm rounding.
    probabilities: FloatArray | None = None


class LookupResult(NamedTuple):
    cells: CellScores
    # Each row's index into `cells`.
    indices: CodeArray


class DenseTerm:
    """A term whose `factor` holds the scores of every cell."""

    def __init__(
        self, counts: EncodedClassCounts, parameters: ScoringParameters, scores: FloatArray
    ) -> None:
        self.counts, self.parameters, self.factor = counts, parameters, Factor(counts.axes, scores)

    def look_up_cells(self, codes: Sequence[CodeArray]) -> LookupResult:
        return LookupResult(self._cell_scores, self.factor.find_cells(codes))

    @cached_property
    def _cell_scores(self) -> CellScores:
        counts = self.counts
        totals = np.bincount(counts.flat_indices, counts.weights, math.prod(counts.shape))
        support = totals.astype(float)[self.parameters.find_source_cells(counts)]
        return CellScores(self.factor.values, support, support == 0)


class BackoffTerm:
    """A sparse joint table. A row in an empty cell backs off to a marginal table."""

    parameters = ScoringParameters("joint")

    def __init__(self, counts: EncodedClassCounts, alpha: float) -> None:
        self.counts, self._alpha, self._class_totals = counts, alpha, counts.compute_class_totals()
        self.observed_masks = counts.compute_observed_masks()
        pairs = zip(counts.axes, self.observed_masks, strict=True)
        self.nearest_codes = [axis.find_nearest_occupied_codes(mask) for axis, mask in pairs]

    def look_up_cells(self, codes: Sequence[CodeArray]) -> LookupResult:
        counts = self.counts
        entry_count = math.prod(counts.shape) * counts.class_count
        if entry_count <= max(_MAX_DENSE_ENTRY_COUNT, _MAX_SPARSITY_RATIO * len(counts.weights)):
            return LookupResult(self._dense_scores, compute_flat_indices(counts.axes, codes))
        return LookupResult(self._compute_scores(codes), np.arange(len(codes[0]), dtype=np.uint32))

    def look_up_occupied_cells(self) -> tuple[Sequence[CodeArray], FloatArray, LookupResult]:
        """Return the occupied cells' codes and class counts, and the lookup of each entry."""
        table = self.counts
        first_entries, cells = table.factorize_cells()
        shape = table.class_count, len(first_entries)
        counts = compute_crosstab(table.class_indices, cells, table.weights, shape)
        effective_counts = counts * table.effective_size_ratio
        scores = compute_joint_scores(effective_counts, self._class_totals, self._alpha)
        return table.select_entries(first_entries).codes, counts, LookupResult(scores, cells)

    def look_up_counts(self, codes: Sequence[CodeArray]) -> tuple[FloatArray, NDArray[np.bool_]]:
        """Return class counts of shape (class_count, row_count), and which rows backed off."""
        codes = [*map(np.take, self.nearest_codes, codes, strict=True)]
        is_observed = np.array([*map(np.take, self.observed_masks, codes, strict=True)])
        counts = np.empty((self.counts.class_count, len(codes[0])))
        depths = np.empty(len(codes[0]), int)
        # Rows with unobserved values in the same features back off together.
        order = np.lexsort(np.packbits(is_observed, axis=0))
        boundaries = np.flatnonzero(np.diff(is_observed[:, order], axis=1).any(axis=0)) + 1
        for rows in np.split(order, boundaries) if len(order) else ():
            axis_indices = np.flatnonzero(is_observed[:, rows[0]]).tolist()
            observed_codes = {index: codes[index][rows] for index in axis_indices}
            counts[:, rows], depths[rows] = self._match_longest_prefix(observed_codes, len(rows))
        return counts, depths < len(codes)

    @cached_property
    def _dense_scores(self) -> CellScores:
        return self._compute_scores(enumerate_grid_codes(self.counts.axes))

    def _compute_scores(self, codes: Sequence[CodeArray]) -> CellScores:
        counts, backed_off = self.look_up_counts(codes)
        effective_counts = counts * self.counts.effective_size_ratio
        scores = compute_joint_scores(effective_counts, self._class_totals, self._alpha)
        return scores._replace(support=counts.sum(axis=0), backed_off=backed_off)

    def _match_longest_prefix(
        self, codes: dict[int, CodeArray], row_count: int
    ) -> tuple[FloatArray, CodeArray]:
        """Return the counts of each row's longest occupied prefix of `codes`, and its length."""
        table = self.counts
        counts, depths = np.repeat(self._class_totals, row_count, axis=1), np.zeros(row_count, int)
        rows, row_groups = np.arange(row_count), np.zeros(row_count, np.int64)
        entries = np.arange(len(table.weights))
        entry_groups = np.zeros(len(entries), np.int64)
        for axis_index, row_codes in codes.items():
            code_count = table.axes[axis_index].code_count
            row_keys = row_groups * code_count + row_codes[rows]
            keys, row_groups = np.unique(row_keys, return_inverse=True)
            entry_keys = entry_groups * code_count + table.codes[axis_index][entries]
            entry_groups = np.searchsorted(keys[:-1], entry_keys)
            is_match = keys[entry_groups] == entry_keys
            entries, entry_groups = entries[is_match], entry_groups[is_match]
            classes, shape = table.class_indices[entries], (table.class_count, len(keys))
            group_counts = compute_crosstab(classes, entry_groups, table.weights[entries], shape)
            is_occupied = group_counts.sum(axis=0)[row_groups] > 0
            rows, row_groups = rows[is_occupied], row_groups[is_occupied]
            if not len(rows):
                break
            counts[:, rows] = group_counts[:, row_groups]
            depths[rows] += 1
        return counts, depths


def compute_joint_scores(counts: FloatArray, class_totals: FloatArray, alpha: float) -> CellScores:
    """Score cells with `counts` of shape (class_count, cell_count) against `class_totals`."""
    probabilities, prior = normalize_counts(counts, alpha), normalize_counts(class_totals)
    scores = compute_safe_log(probabilities) - np.log(np.where(prior, prior, 1))
    return CellScores(scores, probabilities=probabilities)


type Term = DenseTerm | BackoffTerm
