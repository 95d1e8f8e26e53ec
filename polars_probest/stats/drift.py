"""The population stability index of two samples, their distance, and a test of their equality."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import chdtri

from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.stats.association import compute_binomial_moments
from polars_probest.stats.design import SamplingDesign, WeightSums
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.independence import ContingencyTable
from polars_probest.stats.precision import estimate_precision
from polars_probest.stats.rao_scott import apply_rao_scott_correction

# `psi` keeps its standard value if chance exceeds this tolerance with at most this probability.
PSI_TOLERANCE, _PSI_TAIL_PROBABILITY = 0.03, 0.01
# The sample size that an empty cell of a known distribution is given.
_NOMINAL_SAMPLE_SIZE = 10_000


class DriftScores(NamedTuple):
    psi: float | None
    distance: float | None
    p_value: float | None


def measure_known_drift(weights: FloatArray, sides: GroupIndex, levels: GroupIndex) -> DriftScores:
    """Compare two known distributions, given the weight, side and level of each cell."""
    shares = _compute_shares(weights, sides, levels)
    psi = _compute_psi_terms(shares, np.full(2, float(_NOMINAL_SAMPLE_SIZE))).sum()
    return DriftScores(float(psi), _compute_distance(shares), None)


def measure_drift(
    sums: WeightSums,
    sides: GroupIndex,
    levels: GroupIndex,
    design: SamplingDesign | None,
    is_outside: NDArray[np.bool_],
) -> DriftScores:
    """Compare two samples. With `design=None`, the weights count independent rows.

    `is_outside` tells whether each level lies outside bin edges that the first sample may have set.
    """
    shares, side_sums = _compute_shares(sums.weights, sides, levels), sums.sum_by_group(sides)
    # Each sample's weights are scaled to sum to Kish's effective size.
    factors = side_sums.weights / side_sums.squares
    sample_sizes, distance = side_sums.weights * factors, _compute_distance(shares)
    counts = shares * sample_sizes[:, None]
    # The first sample has no row beyond its own extremes, which is no evidence of drift. So the
    # row that set an outer edge also counts beyond it.
    counts[0, is_outside & (counts[0] == 0)] = 1
    if design is None:
        psi = _compute_corrected_psi(shares, sample_sizes)
        return DriftScores(psi, distance, _test_counts(counts))

    sums, table = sums.scale_weights(factors[sides.group_ids]), ContingencyTable.from_matrix(counts)
    cell_ids = np.cumsum(counts > 0).reshape(2, -1) - 1
    cells = GroupIndex(cell_ids[sides.group_ids, levels.group_ids], len(table.counts))
    p_value = apply_rao_scott_correction(table, design, sums, cells).p_value

    cell_sides, cell_levels = table.axes
    sizes = estimate_precision(design, sums, sums, cells, cell_sides).corrected_sizes
    cell_effects = sample_sizes[cell_sides.group_ids] / sizes
    design_effects = cell_levels.sum_by_group(table.counts * cell_effects) / table.margins[1]
    psi = _compute_corrected_psi(shares, sample_sizes, design_effects)
    return DriftScores(psi, distance, p_value)


def _compute_corrected_psi(
    shares: FloatArray, sample_sizes: FloatArray, design_effects: FloatArray | float = 1.0
) -> float:
    """Return the index of two rows of `shares`, less what chance could add over `PSI_TOLERANCE`.

    Under no drift, each level's rows fall into the two samples at random. `design_effects` is the
    number of effective rows of each level that do so together.
    """
    order = np.argsort(sample_sizes)
    shares, sample_sizes = shares[order], sample_sizes[order]
    level_totals, total = sample_sizes @ shares, sample_sizes.sum()
    trials = np.maximum((level_totals / design_effects).round(), 1)
    unit_shares = level_totals / trials / sample_sizes[:, None]

    def compute_terms(counts: CodeArray, i: CodeArray) -> FloatArray:
        return _compute_psi_terms(unit_shares[:, i] * [counts, trials[i] - counts], sample_sizes)

    probabilities = np.full(len(trials), sample_sizes[0] / total)
    means, variances = compute_binomial_moments(
        trials, probabilities, compute_terms, unit_shares.sum(axis=0)
    )
    # The samples' sizes are fixed, so a level that holds most rows varies less.
    free_shares = 1 - level_totals / total
    mean, variance = means @ free_shares, variances @ free_shares
    chance_psi = mean
    if variance > 1e-12 * mean**2:
        chance_psi = variance / (2 * mean) * chdtri(2 * mean**2 / variance, _PSI_TAIL_PROBABILITY)
    psi = _compute_psi_terms(shares, sample_sizes).sum()
    return max(float(psi) - max(float(chance_psi) - PSI_TOLERANCE, 0.0), 0.0)


def _compute_shares(weights: FloatArray, sides: GroupIndex, levels: GroupIndex) -> FloatArray:
    cell_ids = sides.group_ids * levels.group_count + levels.group_ids
    sums = GroupIndex(cell_ids, 2 * levels.group_count).sum_by_group(weights).reshape(2, -1)
    shares: FloatArray = sums / sums.sum(axis=1, keepdims=True)
    return shares


def _compute_distance(shares: FloatArray) -> float:
    return min(1.0, float(np.abs(shares[1] - shares[0]).sum() / 2))


def _compute_psi_terms(shares: FloatArray, sample_sizes: FloatArray) -> FloatArray:
    # A cell counts as at least half a row, unless that is a larger share than in the other sample.
    p, q = np.maximum(shares, np.minimum(0.5 / sample_sizes[:, None], shares[::-1]))
    terms: FloatArray = (q - p) * np.log(q / p)
    return terms


def _test_counts(counts: FloatArray) -> float:
    """Return the p-value of a table with one row per sample."""
    # A few rare levels require a simulation, which cannot resolve small p-values. The levels that
    # are frequent enough for the chi-square distribution can.
    is_frequent = counts.sum(axis=0) * counts.sum(axis=1).min() / counts.sum() >= 5
    frequent = ContingencyTable.from_matrix(counts[:, is_frequent])
    if not is_frequent.all() and frequent.satisfies_cochran_rule:
        p_value = 2 * frequent.compute_p_value()  # It is one of two tests.
        if p_value < 1e-4:
            return p_value
    return ContingencyTable.from_matrix(counts).compute_p_value()
