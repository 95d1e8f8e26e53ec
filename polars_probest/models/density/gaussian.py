"""A multivariate normal distribution, fitted to and conditioned on rows with missing values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_probest.models.density.tables import find_distinct_rows
from polars_probest.schema.axis import CodeArray, FloatArray

_ROUND_COUNT = 5
# Candidates for the constant that is added to each variance, of standardized columns.
_RIDGE_PENALTIES = 10.0 ** np.array([-8, -6, -4, -3, -2, -1.5, -1, -0.5, 0, 0.5])
# The covariance matrices of one block of rows have at most this many entries.
_BLOCK_ENTRY_COUNT = 2**20


class _Conditionals(NamedTuple):
    """The distribution of the missing values in a block of rows, which lack equally many."""

    # Both broadcast to the shape (rows, missing values).
    row_indices: CodeArray
    column_indices: CodeArray
    means: FloatArray
    # Shape (rows, missing values, missing values).
    covariances: FloatArray


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Its methods take `values` of shape (rows, columns), in which NaN is missing."""

    means: FloatArray
    precision: FloatArray
    # For each column, the factor by which a conditional variance understates the error on new rows.
    variance_factors: FloatArray

    @classmethod
    def from_rows(cls, values: FloatArray, weights: FloatArray, target_count: int) -> Gaussian:
        """Fit standardized `values` by expectation maximization, with a ridge penalty.

        The penalty is the one that best predicts the first `target_count` columns.
        """
        column_count, is_missing = values.shape[1], np.isnan(values)
        row_counts = (weights @ ~is_missing).clip(1)
        gaussian = cls(np.zeros(column_count), np.eye(column_count), np.ones(column_count))
        for _ in range(_ROUND_COUNT if is_missing.any() else 1):
            means, covariance = gaussian._compute_moments(values, weights)
            candidates = [
                cls._from_moments(means, covariance, row_counts, penalty)
                for penalty in _RIDGE_PENALTIES
            ]
            errors = np.array([c.variance_factors / c.precision.diagonal() for c in candidates])
            losses = np.log(errors[:, :target_count]) @ row_counts[:target_count]
            gaussian = candidates[losses.argmin()]
        return gaussian

    @classmethod
    def _from_moments(
        cls, means: FloatArray, covariance: FloatArray, row_counts: FloatArray, penalty: float
    ) -> Gaussian:
        """Estimate each column's error on new rows by generalized cross-validation."""
        precision = np.linalg.inv(covariance + penalty * np.eye(len(means)))
        precision = (precision + precision.T) / 2
        parameter_count = 1 + len(means) - penalty * precision.trace()
        # The training error of each column, relative to its conditional variance.
        errors = 1 - penalty * (precision**2).sum(axis=0) / precision.diagonal()
        inflation = (1 - parameter_count / row_counts).clip(1e-9) ** -2
        return cls(means, precision, errors.clip(1e-3) * inflation)

    def predict_missing(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the conditional mean and variance of each missing value, shaped as `values`."""
        means, variances = values.copy(), np.zeros_like(values)
        for rows, columns, block_means, covariances in self._compute_conditionals(values):
            means[rows, columns] = block_means
            variances[rows, columns] = covariances.diagonal(axis1=1, axis2=2)
        return means, variances * self.variance_factors

    def _compute_moments(
        self, values: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the expected mean and covariance of `values`."""
        filled, products = values.copy(), np.zeros_like(self.precision)
        for rows, columns, means, covariances in self._compute_conditionals(values):
            filled[rows, columns] = means
            cells = columns[:, :, None] * len(products) + columns[:, None, :]
            np.add.at(products.ravel(), cells.ravel(), (weights[rows, None] * covariances).ravel())
        means = np.average(filled, axis=0, weights=weights)
        filled -= means
        return means, (products + (filled.T * weights) @ filled) / weights.sum()

    def _compute_conditionals(self, values: FloatArray) -> Iterator[_Conditionals]:
        is_missing = np.isnan(values)
        gradients = np.where(is_missing, 0, self.means - values) @ self.precision
        missing_counts = is_missing.sum(axis=1)
        for count in np.unique(missing_counts[missing_counts > 0]):
            indices = np.flatnonzero(missing_counts == count)
            for rows in np.array_split(indices, len(indices) * count**2 // _BLOCK_ENTRY_COUNT + 1):
                columns = is_missing[rows].nonzero()[1].reshape(-1, count)
                covariances = self._invert_submatrices(columns)
                shifts = np.matvec(covariances, gradients[rows[:, None], columns])
                yield _Conditionals(
                    rows[:, None], columns, self.means[columns] + shifts, covariances
                )

    def _invert_submatrices(self, columns: CodeArray) -> FloatArray:
        """Invert `precision` on each row of `columns`, once per distinct row."""
        first_indices, inverse = find_distinct_rows(columns)
        distinct = columns[first_indices]
        submatrices = self.precision[distinct[:, :, None], distinct[:, None, :]]
        return np.asarray(np.linalg.inv(submatrices)[inverse])
