"""Fit offsets: scores that a term stores beside its counts.

A table's own counts measure marginal effects. Offsets add the conditional effects that correlated
features hide, and need no additional cells. A candidate's offsets are fitted on all validation
rows, and its held-out scores on those outside each row's fold.

Arrays of scores have a row per class, or only the second class's row if there are two.
"""

import math
from collections.abc import Sequence
from functools import cache, reduce

import numpy as np

from polars_probest.models.factors.terms import ScoringParameters
from polars_probest.models.selection import constants, smoothing
from polars_probest.models.selection.cross_validation import CrossValidator, LogOdds
from polars_probest.models.selection.design import Grid, TermSpec
from polars_probest.models.selection.regression import Candidate, Derivatives
from polars_probest.schema.axis import Axis, BinnedAxis, CodeArray, FloatArray

# The most basis functions per axis, by the number of axes in the grid.
_MAX_DEGREES = frozendict({1: 4, 2: 3, 3: 2})
# A factor on an interaction's columns, which acts as a larger ridge penalty.
_INTERACTION_SCALE = 0.3
_MAX_GRID_COLUMN_COUNT = 14
# Limits on column_count, and on column_count ** 2 * row_count * class_count.
_MAX_COLUMN_COUNT, _MAX_OPERATION_COUNT = 120, 3e8


def create_table_step(
    validator: CrossValidator, class_axis: Axis, derivatives: Derivatives, term: TermSpec
) -> Candidate:
    """Return a Newton step of each cell of `term`, smoothed with the bandwidth of `term`.

    Unless rows are grouped, each is a fold of its own, which is both faster and more accurate.
    """
    cells, values = validator.find_cells(term.axes).astype(np.intp), np.vstack(derivatives)
    shape, bandwidth = [axis.code_count for axis in term.axes], term.parameters.bandwidth

    def sum_by_cell(indices: CodeArray, fold_count: int) -> FloatArray:
        size = fold_count * math.prod(shape)
        sums: CodeArray = np.array([np.bincount(indices, row, size) for row in values], np.float32)
        sums = smoothing.smooth_counts(sums.reshape(len(values), -1, *shape), term.axes, bandwidth)
        return sums.reshape(len(values), -1)

    def compute_steps(sums: FloatArray) -> FloatArray:
        gradients, curvatures = sums.reshape(2, len(sums) // 2, -1)
        return np.asarray(gradients / (np.abs(curvatures) + constants.CELL_RIDGE_PENALTY))

    totals = sum_by_cell(cells, 1)
    held_out = totals.take(cells, axis=1)
    if validator.has_groups:
        indices = validator.fold_indices * math.prod(shape) + cells
        held_out -= sum_by_cell(indices, validator.fold_count).take(indices, axis=1)
    else:
        np.subtract(held_out, values, out=held_out, dtype=np.float32)
    scores = _convert_to_log_odds(compute_steps(held_out))
    return Candidate([_create_term(class_axis, term.axes, compute_steps(totals))], scores)


class LinearModel:
    """A model that is linear in a few smooth functions of each grid's cells.

    A leading dimension of `fold_count + 1` excludes each fold in turn, and then none.
    """

    def __init__(self, validator: CrossValidator, class_axis: Axis, grids: Sequence[Grid]) -> None:
        """`grids` are in order of priority; those beyond the limit on columns are left out."""
        self._validator, self._class_axis = validator, class_axis
        score_count = validator.one_hot_targets.size
        budget = min(_MAX_COLUMN_COUNT, math.sqrt(_MAX_OPERATION_COUNT / score_count))
        max_degree = max(1, int(budget // len(grids)))
        # For each grid, an array of shape (column_count, cell_count).
        self._bases: dict[Grid, CodeArray] = {}
        create_basis = cache(self._create_basis)
        for grid in grids:
            degree = min(max_degree, _MAX_DEGREES[len(grid)])
            factors = [create_basis(axis, degree, len(grid) > 1) for axis in grid]
            if 0 < math.prod(map(len, factors)) <= min(budget, _MAX_GRID_COLUMN_COUNT):
                scale = _INTERACTION_SCALE if len(grid) > 1 else 1
                self._bases[grid] = reduce(np.kron, factors) * scale
                budget -= len(self._bases[grid])
        folds = validator.fold_indices
        self._fold_rows = [np.flatnonzero(folds == fold) for fold in range(validator.fold_count)]
        self._column_starts = np.cumsum([0, *map(len, self._bases.values())])
        design = np.empty((self._column_starts[-1], len(folds)), np.float32)
        order = np.concatenate(self._fold_rows)
        for (grid, basis), start in zip(self._bases.items(), self._column_starts, strict=False):
            cells = validator.find_cells(grid).take(order)
            basis.take(cells, axis=1, out=design[start : start + len(basis)], mode="clip")
        self._fold_designs = np.split(design, np.bincount(folds).cumsum()[:-1], axis=1)

    def create_discriminants(self) -> list[Candidate]:
        """Return the slopes of linear discriminant analysis, for each ridge penalty."""
        validator = self._validator
        is_member = validator.class_indices == np.arange(validator.class_count)[:, None]
        weights = is_member * validator.loss_weights
        class_totals = _exclude_folds([weights[:, rows].sum(axis=1) for rows in self._fold_rows])
        sums = self._sum_columns(weights)
        means = sums / (class_totals[..., None] + 1)
        scatter = self._compute_grams(validator.loss_weights[None])[:, 0] - means.mT @ sums
        targets = means * class_totals.sum(axis=1)[:, None, None]
        targets = np.diff(targets, axis=1) if validator.class_count == 2 else targets
        return [
            self._create_candidate(solution.mT)
            for solution in _solve_ridges(scatter, targets.mT, constants.DISCRIMINANT_PENALTIES)
        ]

    def create_steps(self, derivatives: Derivatives) -> list[Candidate]:
        """Return a Newton step of all coefficients, for each ridge penalty."""
        gradients = self._sum_columns(derivatives.residuals)[..., None]
        hessians = self._compute_grams(derivatives.variances)
        return [
            self._create_candidate(solution[..., 0])
            for solution in _solve_ridges(hessians, gradients, constants.LINEAR_STEP_PENALTIES)
        ]

    def _sum_columns(self, weights: FloatArray) -> FloatArray:
        """Return each fold's column sums under each row of `weights`."""
        folds = zip(self._fold_rows, self._fold_designs, strict=True)
        return _exclude_folds([weights[:, rows].astype("f4") @ design.T for rows, design in folds])

    def _compute_grams(self, weights: FloatArray) -> FloatArray:
        """Return each fold's Gram matrix of the columns under each row of `weights`."""
        roots, grams = np.sqrt(weights, dtype=np.float32), []
        for rows, design in zip(self._fold_rows, self._fold_designs, strict=True):
            scaled_designs = (design * root for root in roots[:, rows])
            grams.append(np.array([scaled @ scaled.T for scaled in scaled_designs]))
        return _exclude_folds(grams)

    def _create_candidate(self, coefficients: FloatArray) -> Candidate:
        """`coefficients` has the shape (fold_count + 1, class_count, column_count)."""
        scores = np.empty((coefficients.shape[1], self._validator.row_count))
        for fold, rows in enumerate(self._fold_rows):
            scores[:, rows] = coefficients[fold].astype(np.float32) @ self._fold_designs[fold]
        parts = np.split(coefficients[-1], self._column_starts[1:], axis=1)
        terms = [
            _create_term(self._class_axis, grid, part @ basis)
            for (grid, basis), part in zip(self._bases.items(), parts, strict=False)
        ]
        return Candidate(terms, _convert_to_log_odds(scores))

    def _create_basis(self, axis: Axis, degree: int, is_interacting: bool) -> CodeArray:
        """Return centered functions of the codes of `axis`, one per row.

        They are the standardized bin centers and `degree - 1` cosines of the rank, or indicators.
        """
        counts = np.bincount(self._validator.get_codes(axis), minlength=axis.code_count)
        if isinstance(axis, BinnedAxis) and axis.bin_count > 3:
            weights = (counts[:-2] + 1e-9) / (counts[:-2] + 1e-9).sum()
            # The first cosine resembles the bin centers, so a short basis skips it.
            frequencies = np.arange(1, degree)[:, None] + (degree < 4)
            cosines = np.cos(np.pi * frequencies * (weights.cumsum() - weights / 2))
            cosines *= 1 if is_interacting else 0.5 / frequencies**0.5
            basis = np.vstack([smoothing.compute_bin_centers(axis), cosines])
            basis -= (basis @ weights)[:, None]
            basis[0] /= (basis[0] ** 2 @ weights) ** 0.5
            return np.hstack([basis, np.zeros((degree, 2))], dtype=np.float32)
        codes = np.flatnonzero(counts)
        # Of two codes, the first indicator is the negation of the second.
        codes = codes[int(len(codes) == 2) : len(codes) * (len(codes) <= _MAX_GRID_COLUMN_COUNT)]
        indicators = (codes[:, None] == np.arange(len(counts))) - counts[codes, None] / counts.sum()
        return np.asarray(indicators * (counts > 0), np.float32)


def _exclude_folds(fold_sums: Sequence[FloatArray]) -> FloatArray:
    """Return the total of `fold_sums` without each one in turn, and then the full total."""
    sums = np.array([*fold_sums, np.zeros_like(fold_sums[0])], float)
    return np.asarray(sums.sum(axis=0) - sums)


def _solve_ridges(
    matrices: FloatArray, targets: FloatArray, penalties: Sequence[float]
) -> list[FloatArray]:
    """Solve the systems with each of `penalties` on their diagonals, unless they are empty."""
    identity = np.eye(matrices.shape[-1])
    return [
        np.linalg.solve(matrices + each * identity, targets) for each in penalties if identity.size
    ]


def _create_term(class_axis: Axis, grid: Grid, scores: FloatArray) -> TermSpec:
    offsets = np.concatenate([np.zeros_like(scores), scores]) if len(scores) == 1 else scores
    return TermSpec(grid, ScoringParameters("weighted", weight=0)).add_offsets(class_axis, offsets)


def _convert_to_log_odds(scores: FloatArray) -> LogOdds:
    return np.asarray(scores if len(scores) == 1 else scores[1:] - scores[0], np.float32)
