"""Rao and Scott's second-order correction of Pearson's test, for weights, clusters and strata.

Pearson's statistic is the squared length of the table's interaction residuals, which are a sum
over units. Its null mean and variance follow from the covariance of the units' contributions.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import diags_array
lazy from scipy.special import fdtrc

from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.stats.design import (
    SamplingDesign,
    SparseMatrix,
    WeightSums,
    build_sparse_matrix,
)
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.independence import ContingencyTable, compute_scaled_chi_square_tail

# The covariance of the cells is a dense matrix, so only tables up to this size use it.
_MAX_DENSE_CELL_COUNT = 256
_PROBE_COUNT = 32
_MIN_GRAM_BUDGET = 10**7


class CorrectedTest(NamedTuple):
    """The p-value of the table's Pearson statistic, and the statistic's null moments."""

    p_value: float
    null_mean: float
    null_variance: float


def apply_rao_scott_correction(
    table: ContingencyTable, design: SamplingDesign, sums: WeightSums, cells: GroupIndex
) -> CorrectedTest:
    """Test the independence of `table`, whose counts are the sums of `sums.weights` by `cells`.

    R's `svychisq` estimates the covariance at the observed table. That rejects too often if a cell
    is sparse or a few clusters dominate, so it is also estimated under independence, and the test
    with the larger p-value is returned.
    """
    if not table.degrees_of_freedom:
        return CorrectedTest(1.0, 0.0, 0.0)
    statistic = float(table.compute_statistics().sum())
    mean, variance = _estimate_moments_under_null(table, design, sums, cells)
    # The ratio is free of the weights' scale.
    p_value = compute_scaled_chi_square_tail(statistic / mean, 1, variance / mean**2)
    tests = [CorrectedTest(float(p_value), mean, variance)]
    cell_count = len(table.counts)
    if table.shapes.prod(axis=0).sum() == cell_count <= _MAX_DENSE_CELL_COUNT:
        mean, variance = _estimate_moments_at_observed(table, design, sums, cells)
        if variance > 0:
            degrees = 2 * mean**2 / variance
            design_degrees = min(design.degrees_of_freedom, 1e9)
            p_value = fdtrc(degrees, degrees * design_degrees, statistic / mean)
            tests.append(CorrectedTest(float(p_value), mean, variance))
    return max(tests)


def _estimate_moments_at_observed(
    table: ContingencyTable, design: SamplingDesign, sums: WeightSums, cells: GroupIndex
) -> tuple[float, float]:
    """Return the null moments as `svychisq` estimates them. Every cell must be occupied."""

    def sum_outer_products(parts: GroupIndex | None, factors: FloatArray) -> FloatArray:
        if parts is None:
            return np.diag(cells.sum_by_group(sums.squares * factors**2))
        shape = parts.group_count, cells.group_count
        totals = build_sparse_matrix(
            parts.group_ids, cells.group_ids, sums.weights * factors, shape
        )
        products: FloatArray = (totals.T @ totals).toarray()
        return products

    scales = np.sqrt(table.counts)
    covariance = design.compute_variance(sum_outer_products) / np.outer(scales, scales)
    indicators = np.hstack([np.eye(axis.group_count)[axis.group_ids] for axis in table.axes])
    main_effects = indicators * scales[:, None]
    projection = np.eye(len(scales)) - main_effects @ np.linalg.pinv(main_effects, rtol=1e-12)
    design_effects = projection @ covariance @ projection
    return float(np.trace(design_effects)), 2 * float(np.sum(design_effects**2))


def _estimate_moments_under_null(
    table: ContingencyTable, design: SamplingDesign, sums: WeightSums, cells: GroupIndex
) -> tuple[float, float]:
    """Return the null moments from the units' residuals about the independent table.

    The inner product of two units' residuals is a signed sum of products of their totals: by
    cell, less by row, less by column, plus by table stratum. No dense table is needed.
    """
    groupings = [cells, *(cells.merge_groups(index) for index in (*table.axes, table.strata))]
    totals = [table.expected_counts, *table.margins, table.stratum_totals]
    coefficients = np.concatenate(
        [sign / t for sign, t in zip([1, -1, -1, 1], totals, strict=True)]
    )
    offsets = np.cumsum([0, *map(len, totals)])
    column_ids = np.array([index.group_ids for index in groupings]) + offsets[:-1, None]

    def build_unit_totals(units: GroupIndex, amounts: FloatArray) -> SparseMatrix:
        shape = units.group_count, int(offsets[-1])
        return build_sparse_matrix(units.group_ids, column_ids, amounts, shape)

    # A cell's rows act as one unit whose squared total is the sum of their squared weights.
    rows, row_amounts = GroupIndex.create_singletons(len(sums.weights)), np.sqrt(sums.squares)
    unit_totals = build_unit_totals(rows, row_amounts)
    mean_floor = _predict_mean_from_margins(table, unit_totals, offsets)
    units, amounts, unit_weights = rows, row_amounts, sums.squares / sums.weights
    if design.clusters is not None:
        units, amounts = design.clusters, sums.weights
        parts = units.intersect_groups(groupings[-1])
        unit_weights = parts.sum_by_group(amounts)[parts.group_ids]
        cluster_mean = _predict_mean_from_margins(table, build_unit_totals(units, amounts), offsets)
        mean_floor = max(mean_floor, cluster_mean)

    # Fitting the margins shrinks a unit's residuals by its leverage in its table stratum.
    leverages = unit_weights / table.stratum_totals[groupings[-1].group_ids]
    amounts = amounts / np.sqrt(np.where(leverages < 1 - 1e-6, 1 - leverages, 1))
    mean, squared_norm = _compute_gram_moments(build_unit_totals(units, amounts), coefficients)
    degrees = np.clip(mean**2 / squared_norm, 1, table.degrees_of_freedom) if squared_norm else 1
    mean = max(mean, mean_floor)
    return mean, float(2 * mean**2 / degrees)


def _predict_mean_from_margins(
    table: ContingencyTable, unit_totals: SparseMatrix, offsets: CodeArray
) -> float:
    """Return the statistic's null mean if the two variables' design effects multiply.

    Residuals understate the variance of a cell that is empty by chance. This estimate does not.
    """
    _, *margin_squares, stratum_squares = np.split(unit_totals.power(2).sum(axis=0), offsets[1:-1])
    stratum_terms = stratum_squares / table.stratum_totals
    row_terms, column_terms = (
        strata.sum_by_group(squares / margin) - stratum_terms
        for strata, squares, margin in zip(
            table.margin_strata, margin_squares, table.margins, strict=True
        )
    )
    return float(np.sum(row_terms * column_terms / stratum_terms))


def _compute_gram_moments(matrix: SparseMatrix, coefficients: FloatArray) -> tuple[float, float]:
    """Return the trace and the sum of squares of `matrix @ diag(coefficients) @ matrix.T`.

    Where the exact sum of squares would cost more than linear time, its off-diagonal part is
    Hutchinson's estimate from seeded random vectors.
    """
    diagonal = matrix.power(2) @ coefficients
    exact_cost = np.sum(np.diff(matrix.indptr).astype(float) ** 2)
    if exact_cost <= _PROBE_COUNT * matrix.nnz + _MIN_GRAM_BUDGET:
        products = diags_array(coefficients) @ (matrix.T @ matrix)
        return float(diagonal.sum()), float(products.multiply(products.T).sum())
    random, off_diagonal = np.random.default_rng(0), 0.0
    for _ in range(_PROBE_COUNT):
        probe = random.choice([-1.0, 1.0], len(diagonal))
        image = matrix @ (coefficients * (matrix.T @ probe)) - diagonal * probe
        off_diagonal += image @ image / _PROBE_COUNT
    return float(diagonal.sum()), float(diagonal @ diagonal + off_diagonal)
