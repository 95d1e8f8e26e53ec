"""Choose the value that replaces a missing one, from its distribution given the row's others.

`conditionals` is P(state), with shape (states, rows). Results have the dtype of `axis`.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_probest.models.density.marginal import Marginal
from polars_probest.schema.axis import Axis, CategoricalAxis, FloatArray
from polars_probest.schema.numeric_domain import NumericDomain

# The interquartile range of a normal distribution, in standard deviations.
_NORMAL_INTERQUARTILE_RANGE = 1.349


def find_modes(marginal: Marginal, axis: CategoricalAxis, conditionals: FloatArray) -> pl.Series:
    """Return the most probable level that `axis` can represent."""
    levels, codes = axis.representable_levels
    if levels.is_empty():
        return levels.clear(conditionals.shape[1]).cast(axis.variable.dtype)
    # Only the most frequent level of a state can be the mode.
    order = np.argsort(-marginal.probabilities[codes], kind="stable")
    states, first_indices = np.unique(marginal.states[codes[order]], return_index=True)
    candidates = order[first_indices]
    emissions = np.exp(marginal.log_emissions[codes[candidates], None])
    modes = candidates[(conditionals[states] * emissions).argmax(axis=0)]
    return levels.gather(modes).cast(axis.variable.dtype)


def find_quantiles(
    marginal: Marginal, axis: Axis, conditionals: FloatArray, levels: Sequence[float]
) -> list[pl.Series]:
    """Return each row's quantile of a binned variable, for each of `levels`."""
    cells = marginal.fine_marginal.all_cells
    has_value = cells.codes < cells.axis.missing_code
    cumulative = np.cumsum(conditionals[: cells.states[has_value].max() + 1], axis=0)
    targets = np.outer(levels, cumulative[-1])
    states, rows = (cumulative[:, None] < targets).sum(axis=0), np.arange(targets.shape[1])
    # The probabilities of a state's cells sum to 1, so state s covers (s, s + 1] of their sums.
    positions = states + 1 - (cumulative[states, rows] - targets) / conditionals[states, rows]
    stops = np.cumsum(cells.probabilities[has_value])
    indices = stops.searchsorted(positions).clip(max=len(stops) - 1)
    fractions = (1 - (stops[indices] - positions) / cells.probabilities[indices]).clip(0, 1)
    axis = cells.axis.bind_variable(axis.variable)
    values = axis.get_cell_values(
        axis.decode_codes(cells.codes[indices.ravel()]), fractions.ravel()
    )
    return [values.slice(start, len(rows)) for start in range(0, len(values), len(rows))]


def combine_estimates(
    marginal: Marginal,
    axis: Axis,
    conditionals: FloatArray,
    means: FloatArray,
    deviations: FloatArray,
) -> pl.Series:
    """Average the median and a regression's `means`, weighted by their inverse variances.

    The median's variance comes from the interquartile range, so a dominant value stays exact.
    """
    quartiles = find_quantiles(marginal, axis, conditionals, [0, 0.25, 0.5, 0.75, 1])
    minima, lower, medians, upper, maxima = map(marginal.convert_to_numbers, quartiles)
    spreads = (upper - lower) / _NORMAL_INTERQUARTILE_RANGE
    weights = (spreads / np.hypot(spreads, deviations)) ** 2
    shifts = weights * (means.clip(minima, maxima) - medians)

    # Integers are shifted as integers, since a float cannot hold every one.
    domain = NumericDomain(axis.variable.dtype)
    dtype = pl.Float64() if domain.is_float else pl.Int128()
    shifts /= marginal.get_tick_ratio(domain.dtype)
    minimum, _, median, _, maximum = (values.to_physical().cast(dtype) for values in quartiles)
    values = median + pl.Series(shifts if domain.is_float else shifts.round()).cast(dtype)
    values = values.clip(minimum, maximum)
    if domain.dtype.is_decimal():
        return domain.create_series(values)
    return values.cast(domain.physical_dtype).cast(domain.dtype)
