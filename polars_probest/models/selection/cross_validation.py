"""Cross-validation by subtraction: score each row on counts that exclude its fold."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from polars_probest.models.factors.class_counts import (
    EncodedClassCounts,
    compute_crosstab,
    subtract_counts,
)
from polars_probest.models.factors.terms import CellScores, LookupResult
from polars_probest.models.selection.design import TermSpec
from polars_probest.models.selection.joint_validation import look_up_held_out_rows
from polars_probest.models.selection.smoothing import compute_log_likelihood_ratios
from polars_probest.models.selection.training import TrainingSample
from polars_probest.schema.axis import Axis, CodeArray, FloatArray
from polars_probest.schema.grid import compute_flat_indices
from polars_probest.stats.folds import assign_group_folds, assign_stratified_folds

# Log-odds against the first class, of shape (class_count - 1, row_count). Omitting that class and
# using single precision make a two-class search four times as fast.
type LogOdds = NDArray[np.float32]
type CountGetter = Callable[[tuple[Axis, ...]], EncodedClassCounts]

# The limit on row_count * class_count.
_MAX_SCORE_COUNT = 400_000
_MIN_ROW_COUNT = 400


@dataclass(eq=False)
class CrossValidator:
    """Validation rows with their folds. Every array has one element per row."""

    encode_rows: Callable[[Axis], CodeArray]
    class_indices: CodeArray
    class_count: int
    # What each row contributed to the counts.
    row_weights: FloatArray
    fold_indices: CodeArray
    loss_weights: FloatArray
    # Returns the counts on some axes, if those include more rows than the validation rows.
    get_total_counts: CountGetter | None = None
    prior_log_odds: LogOdds = field(default_factory=lambda: np.zeros((0, 1), np.float32))
    # Whether the folds consist of groups of dependent rows.
    has_groups: bool = False
    _codes: dict[Axis, CodeArray] = field(default_factory=dict, init=False)

    @classmethod
    def from_sample(
        cls,
        training: TrainingSample,
        get_total_counts: CountGetter | None = None,
        *,
        use_population_prior: bool = False,
    ) -> CrossValidator:
        """Validate a bounded subset of `training` against its counts, or `get_total_counts`.

        The sample oversamples rare classes; `use_population_prior` corrects the loss for that.
        """
        class_count = training.class_count
        max_row_count = max(_MIN_ROW_COUNT, _MAX_SCORE_COUNT // class_count)
        rows = _subsample_by_class(training.class_indices, max_row_count)
        sample_totals = np.bincount(training.class_indices, training.weights, class_count)
        full_totals = np.bincount(training.class_indices, training.expansion_weights, class_count)
        classes, weights = training.class_indices[rows], training.weights[rows]
        row_weights = training.row_weights[rows] if get_total_counts else weights
        # A fold holds at most a tenth of any class's counts.
        counted_totals = full_totals if get_total_counts else sample_totals
        proportion = (np.bincount(classes, row_weights)[classes] / counted_totals[classes]).max()
        fold_count = min(math.ceil(10 * proportion), 10)
        # Rescale each class to its total, with a factor of 1 for the most densely sampled class.
        totals = full_totals if use_population_prior else sample_totals
        scales = totals[classes] / np.bincount(classes, weights)[classes]
        fold_indices = assign_stratified_folds(classes, fold_count)
        if training.fold_variable and (groups := training.get_groups()[rows]).n_unique() > 1:
            # Only the validation rows are counted, because the others share their groups.
            fold_indices = assign_group_folds(groups)
        elif not get_total_counts and len(rows) < len(training.class_indices):
            get_total_counts = training.get_class_counts
        return cls(
            lambda axis: training.get_codes(axis)[rows],
            classes,
            class_count,
            row_weights,
            fold_indices,
            weights * scales / scales.min(),
            get_total_counts,
            convert_to_log_odds(np.log(np.maximum(totals / totals.sum(), 1e-12))[:, None]),
            training.fold_variable is not None,
        )

    @classmethod
    def from_test_rows(
        cls, rows: TrainingSample, weights: FloatArray, folds: CodeArray, get_counts: CountGetter
    ) -> CrossValidator:
        """Validate all `rows`, which contributed `weights` to the tables of `get_counts`."""
        classes, loss_weights = rows.class_indices, rows.expansion_weights
        return cls(
            rows.get_codes, classes, rows.class_count, weights, folds, loss_weights, get_counts
        )

    def merge_folds(self, max_fold_count: int) -> CrossValidator:
        fold_indices = self.fold_indices % max_fold_count
        return replace(self, encode_rows=self.get_codes, fold_indices=fold_indices)

    @property
    def row_count(self) -> int:
        return len(self.class_indices)

    @cached_property
    def one_hot_targets(self) -> LogOdds:
        return np.equal(self.class_indices, np.arange(1, self.class_count)[:, None]).astype("f4")

    def get_codes(self, axis: Axis) -> CodeArray:
        if axis not in self._codes:
            self._codes[axis] = self.encode_rows(axis)
        return self._codes[axis]

    def find_cells(self, axes: Sequence[Axis]) -> CodeArray:
        """Return each row's flat index in the grid of `axes`."""
        return compute_flat_indices(axes, [*map(self.get_codes, axes)])

    def get_class_counts(self, axes: Sequence[Axis]) -> EncodedClassCounts:
        codes, classes = [*map(self.get_codes, axes)], self.class_indices
        return EncodedClassCounts(axes, codes, classes, self.row_weights, self.class_count)

    def look_up_held_out(self, term: TermSpec, alpha: float) -> LookupResult:
        """Look up each row in `term`, scored on counts that exclude the row's fold."""
        rows = self.get_class_counts(term.axes)
        table = self.get_total_counts(term.axes) if self.get_total_counts else rows
        if term.parameters.method == "joint":
            return look_up_held_out_rows(table, rows, self.fold_indices, alpha)
        shape, cells, totals = rows.shape, rows.flat_indices, None
        if term.parameters.has_independent_cells(term.axes) and shape[0] > len(cells) / 4:
            # Pool the cells without a validation row into one.
            used_cells, cells = np.unique(cells, return_inverse=True)
            pooled_cells = np.full(shape[0], len(used_cells))
            pooled_cells[used_cells] = np.arange(len(used_cells))
            shape, columns = (len(used_cells) + 1,), pooled_cells[table.codes[0]]
            pooled_shape = self.class_count, shape[0]
            totals = compute_crosstab(table.class_indices, columns, table.weights, pooled_shape)
        elif self.get_total_counts:
            totals = table.to_dense()
        cell_count = math.prod(shape)
        indices = self.fold_indices * cell_count + cells
        by_fold = compute_crosstab(
            self.class_indices,
            indices,
            self.row_weights,
            (self.class_count, self.fold_count * cell_count),
        ).reshape(self.class_count, self.fold_count, cell_count)
        counts: CodeArray = self._other_fold_mask @ by_fold.astype(np.float32)
        if totals is not None:
            counts += subtract_counts(
                totals.reshape(self.class_count, -1), by_fold.sum(axis=1)
            ).astype(np.float32)[:, None]
        counts *= table.effective_size_ratio
        scores = compute_log_likelihood_ratios(
            counts.reshape(*counts.shape[:2], *shape), *term, alpha
        )
        return LookupResult(CellScores(scores.reshape(self.class_count, -1)), indices)

    def compute_scores(self, term: TermSpec, alpha: float) -> LogOdds:
        cells, indices = self.look_up_held_out(term, alpha)
        return np.take(convert_to_log_odds(cells.scores), indices, axis=1)

    def gather_offsets(self, term: TermSpec) -> LogOdds:
        """Return the offsets of `term` for each row. They are not cross-fitted."""
        assert term.parameters.offsets
        offsets = term.parameters.offsets.values.reshape(self.class_count + 2, -1)[:-2]
        return convert_to_log_odds(offsets).take(self.find_cells(term.axes), axis=1)

    def compute_term_loss(self, scores: LogOdds) -> float:
        """Return the total log-loss of the prior plus `scores`."""
        return self.compute_loss(self.prior_log_odds + scores)[0]

    def compute_loss(self, log_odds: LogOdds) -> tuple[float, LogOdds]:
        """Return the total log-loss, and the probabilities of all classes but the first."""
        maxima = log_odds.max(axis=0, initial=0)
        odds = np.exp(log_odds - maxima)
        totals = odds.sum(axis=0) + np.exp(-maxima)
        losses = np.log(totals) + (maxima - (log_odds * self.one_hot_targets).sum(axis=0))
        return float(np.einsum("i,i", self.loss_weights, losses)), odds / totals

    @cached_property
    def fold_count(self) -> int:
        return int(self.fold_indices.max(initial=0)) + 1

    @cached_property
    def _other_fold_mask(self) -> LogOdds:
        return 1 - np.eye(self.fold_count, dtype=np.float32)


def _subsample_by_class(class_indices: CodeArray, max_row_count: int) -> CodeArray:
    """Return at most `max_row_count` shuffled row indices, sorted by class and capped per class."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(class_indices))
    rows = rows[np.argsort(class_indices[rows].astype(np.int16), kind="stable")]
    if len(rows) <= max_row_count:
        return rows
    class_sizes = np.bincount(class_indices)
    offsets = np.cumsum(class_sizes) - class_sizes + rng.random(len(class_sizes))
    ranks_in_class = np.arange(len(rows)) - np.repeat(offsets, class_sizes)
    return rows[np.sort(np.argsort(ranks_in_class)[:max_row_count])]


def convert_to_log_odds(scores: FloatArray) -> LogOdds:
    return np.asarray(scores[1:] - scores[0], np.float32)
