"""A linear regression of each automatically binned variable on all other variables.

A tree sees a quantity only through its bins, and only two variables at a time. So it fills in
values less precisely than a regression if columns are almost linear in each other.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_probest.models.density.gaussian import Gaussian
from polars_probest.models.density.marginal import Marginal
from polars_probest.models.density.mixture import HIDDEN
from polars_probest.models.density.tables import WeightedStates
from polars_probest.schema.axis import CodeArray, FloatArray

_MAX_INDICATOR_COUNT, _MIN_INDICATOR_ROW_COUNT = 128, 5
_MAX_TRAINING_VALUE_COUNT = 10**6


@dataclass(frozen=True, eq=False)
class Features:
    """The columns of the regression: first quantities, then indicators of one state."""

    # The index of each quantity's variable.
    quantities: Sequence[int]
    # Shape (indicators, 2): the index of the variable, and the state.
    indicators: CodeArray

    def build_matrix(self, numbers: Mapping[int, FloatArray], states: CodeArray) -> FloatArray:
        """Return the features of each row, with NaN for a hidden state or an infinite number."""
        observed = states[self.indicators[:, 0]]
        indicators = np.where(observed == HIDDEN, np.nan, observed == self.indicators[:, 1:])
        matrix = np.vstack([*(numbers[index] for index in self.quantities), indicators]).T
        return np.where(np.isfinite(matrix), matrix, np.nan)


@dataclass(frozen=True, eq=False)
class Regression:
    features: Features
    # The mean and standard deviation of each feature. `gaussian` is of the standardized features.
    centers: FloatArray
    scales: FloatArray
    gaussian: Gaussian

    def predict_missing(
        self, numbers: Mapping[int, FloatArray], states: CodeArray
    ) -> dict[int, FloatArray]:
        """Return, by variable, a row of conditional means and a row of standard deviations."""
        with np.errstate(over="ignore"):
            values = (self.features.build_matrix(numbers, states) - self.centers) / self.scales
        means, variances = self.gaussian.predict_missing(values.clip(-1e6, 1e6))
        means, deviations = means * self.scales + self.centers, np.sqrt(variances) * self.scales
        return {
            variable: np.array([means[:, column], deviations[:, column]])
            for column, variable in enumerate(self.features.quantities)
        }


def fit_regression(
    marginals: Sequence[Marginal],
    rows: pl.DataFrame,
    encoded_rows: WeightedStates,
    rng: np.random.Generator,
) -> Regression | None:
    """Return None if no variable has automatic bins. `rows` has the internal columns."""
    numbers = {
        index: marginal.convert_to_numbers(rows[marginal.axis.key])
        for index, marginal in enumerate(marginals)
        if marginal.fine_counts
    }
    quantities = [index for index, column in numbers.items() if _has_finite_spread(column)]
    if not quantities:
        return None
    features = Features(quantities, _select_indicators(marginals, quantities))
    max_row_count = _MAX_TRAINING_VALUE_COUNT // (len(quantities) + len(features.indicators))
    indices = rng.permutation(rows.height)[:max_row_count]
    states, weights = encoded_rows.states[:, indices], encoded_rows.weights[indices]
    missing_states = np.array([[m.states[m.axis.missing_code]] for m in marginals])
    values = features.build_matrix(
        {index: numbers[index][indices] for index in quantities},
        np.where(states == missing_states, HIDDEN, states),
    )
    # The subsample may lack all values of a feature.
    masked = np.ma.masked_invalid(values)
    centers, scales = masked.mean(axis=0).filled(0), masked.std(axis=0).filled(0)
    scales = np.where(scales > 0, scales, 1)
    gaussian = Gaussian.from_rows((values - centers) / scales, weights, len(quantities))
    return Regression(features, centers, scales, gaussian)


def _has_finite_spread(numbers: FloatArray) -> bool:
    numbers = numbers[np.isfinite(numbers)]
    with np.errstate(all="ignore"):
        return len(numbers) > 1 and bool(0 < numbers.std() < np.inf)


def _select_indicators(marginals: Sequence[Marginal], quantities: Sequence[int]) -> CodeArray:
    """Return the most frequent states of the other variables, except null and each one's mode."""
    row_counts = {}
    for index, marginal in enumerate(marginals):
        if index not in quantities:
            counts = dict(enumerate(marginal.state_probabilities * marginal.row_count))
            counts.pop(marginal.states[marginal.axis.missing_code], None)
            for state in sorted(counts, key=counts.__getitem__)[:-1]:
                row_counts[index, state] = counts[state]
    frequent = Counter(row_counts).most_common(_MAX_INDICATOR_COUNT)
    indicators = [key for key, row_count in frequent if row_count >= _MIN_INDICATOR_ROW_COUNT]
    return np.array(indicators, np.intp).reshape(-1, 2)
