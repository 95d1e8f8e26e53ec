"""Pearson's test of independence within strata, for counts of independent rows."""

from typing import Any

import numpy as np
lazy from numpy.random import Generator
lazy from scipy.special import chdtrc

from polars_probest.schema.axis import FloatArray
from polars_probest.stats.effects import TwoByTwoTables
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.significance import compute_p_values

# A larger table is simulated fewer times, to bound the number of cells drawn.
_MAX_SIMULATED_TABLES, _MIN_SIMULATED_TABLES, _MAX_SIMULATED_CELLS = 19_999, 999, 20_000_000
_SUFFICIENT_EXCEEDANCES = 400
_MAX_HYPERGEOMETRIC_POPULATION = 10**9  # A limit of NumPy.


class ContingencyTable:
    """The occupied cells of a two-way table in each stratum.

    `rows` and `columns` subdivide `strata`, and are numbered in the order of the strata. To
    measure many unrelated tables at once, pass each as a stratum and use the per-stratum results.
    """

    def __init__(
        self, counts: FloatArray, strata: GroupIndex, rows: GroupIndex, columns: GroupIndex
    ) -> None:
        self.counts, self.strata, self.axes = counts, strata, (rows, columns)
        self.stratum_totals = strata.sum_by_group(counts)
        self.margins = [axis.sum_by_group(counts) for axis in self.axes]
        # The stratum of each row, and of each column.
        self.margin_strata = [axis.map_to_parent_groups(strata) for axis in self.axes]
        self.shapes = np.array([index.sum_by_group() for index in self.margin_strata])
        row_shares = self.margins[0][rows.group_ids] / self.stratum_totals[strata.group_ids]
        self.expected_counts = row_shares * self.margins[1][columns.group_ids]
        self.degrees_of_freedom = int(np.prod(self.shapes - 1, axis=0).sum())
        # Whether each stratum has more than one row and more than one column.
        self.is_informative = self.shapes.min(axis=0) > 1

    @classmethod
    def from_matrix(cls, matrix: FloatArray) -> ContingencyTable:
        """Build a table with one stratum from a dense matrix of counts."""
        row_ids, column_ids = np.nonzero(matrix)
        strata = GroupIndex.create_single_group(len(row_ids))
        rows = strata.split_groups(row_ids, matrix.shape[0])
        columns = strata.split_groups(column_ids, matrix.shape[1])
        return cls(matrix[row_ids, column_ids], strata, rows, columns)

    def compute_statistics(self) -> FloatArray:
        """Return Pearson's statistic in each stratum."""
        sum_cells, expected = self.strata.sum_by_group, self.expected_counts
        # An empty cell adds its expected count.
        has_empty_cells = sum_cells() < self.shapes.prod(axis=0)
        empty_terms = (self.stratum_totals - sum_cells(expected)).clip(0) * has_empty_cells
        occupied_terms = sum_cells((self.counts - expected) ** 2 / expected)
        return np.where(self.is_informative, occupied_terms + empty_terms, 0)

    def compute_null_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the statistic's exact mean and variance in each stratum (Haldane's)."""
        n, shapes = np.maximum(self.stratum_totals, 2), self.shapes
        inverse_sums = np.array(
            [s.sum_by_group(1 / m) for s, m in zip(self.margin_strata, self.margins, strict=True)]
        )
        balanced = (shapes - 1) * (n - shapes) / (n - 1)
        imbalance = (n * inverse_sums - shapes**2) / np.maximum(n - 2, 1)
        variances = 2 * n / np.maximum(n - 3, 1) * (balanced - imbalance).prod(axis=0)
        variances += n**2 / (n - 1) * imbalance.prod(axis=0)
        means = n / (n - 1) * (shapes - 1).prod(axis=0)
        return means, np.where(self.is_informative, variances.clip(0), 0)

    @property
    def satisfies_cochran_rule(self) -> bool:
        """Whether no expected count is under 1, and at most a fifth are under 5."""
        if not self.degrees_of_freedom:
            return True
        # Under that rule most cells are occupied, so a larger table need not be materialized.
        if self._informative_cell_count > 4 * len(self.counts) + 100:
            return False
        margins = self._split_margins()
        expected = np.concatenate([np.outer(r, c).ravel() / r.sum() for r, c in margins])
        return bool(expected.min() >= 1 and np.mean(expected < 5) <= 0.2)

    def compute_p_value(self) -> float:
        """Return the p-value of the statistic's sum over the strata."""
        if not self.degrees_of_freedom:
            return 1.0
        if self.satisfies_cochran_rule:
            return float(chdtrc(self.degrees_of_freedom, self.compute_statistics().sum()))
        table = self._round_counts()
        return table._compute_conditional_p_value() if table.degrees_of_freedom else 1.0

    def _round_counts(self) -> ContingencyTable:
        counts = self.counts.round()
        indices = np.flatnonzero(counts)
        groups = (index.select_items(indices) for index in (self.strata, *self.axes))
        return ContingencyTable(counts[indices], *groups)

    @property
    def _informative_cell_count(self) -> int:
        return int(self.shapes.prod(axis=0)[self.is_informative].sum())

    def _split_margins(self) -> list[tuple[FloatArray, FloatArray]]:
        """Return the row and column totals of each informative stratum."""
        rows, columns = (
            np.split(margin, np.cumsum(lengths[:-1], dtype=np.intp))
            for margin, lengths in zip(self.margins, self.shapes, strict=True)
        )
        return [(rows[i], columns[i]) for i in np.flatnonzero(self.is_informative)]

    def _compute_conditional_p_value(self) -> float:
        """Return the p-value among tables with the same margins."""
        if self.shapes.tolist() == [[2], [2]]:
            cell_ids = 2 * self.axes[0].group_ids + self.axes[1].group_ids
            cells = GroupIndex(cell_ids, 4).sum_by_group(self.counts)
            table = TwoByTwoTables(cells[:, None], GroupIndex.create_single_group(1))
            return float(compute_p_values(table)[0])
        statistic = self.compute_statistics().sum()
        max_count = min(_MAX_SIMULATED_TABLES, _MAX_SIMULATED_CELLS // self._informative_cell_count)
        if max_count < _MIN_SIMULATED_TABLES:
            mean, variance = map(np.sum, self.compute_null_moments())
            return float(compute_scaled_chi_square_tail(statistic, mean, variance))
        random = np.random.default_rng(0)
        margins, threshold = self._split_margins(), statistic * (1 - 1e-7) - 1e-7
        table_count = exceedance_count = 0
        # Besag and Clifford's stopping rule: a large p-value needs few tables.
        while table_count < max_count and exceedance_count < _SUFFICIENT_EXCEEDANCES:
            batch_size = min(max_count - table_count, table_count or _MIN_SIMULATED_TABLES)
            simulated = sum(_simulate_statistics(r, c, batch_size, random) for r, c in margins)
            table_count += batch_size
            exceedance_count += int(np.count_nonzero(simulated >= threshold))
        return (exceedance_count + 1) / (table_count + 1)


@np.errstate(divide="ignore", invalid="ignore")
def compute_scaled_chi_square_tail(statistics: Any, means: Any, variances: Any) -> FloatArray:
    """Return p-values from chi-square distributions that are scaled to the null moments.

    A statistic with no variance, as that of an identifier column, has a p-value of 1.
    """
    tails = chdtrc(2 * means**2 / variances, 2 * means / variances * statistics)
    return np.where(variances > 1e-9 * means, tails, 1.0)


def _simulate_statistics(
    row_totals: FloatArray, column_totals: FloatArray, table_count: int, random: Generator
) -> FloatArray:
    """Return Pearson's statistic of random tables with these margins, drawn cell by cell."""
    # Sorted, so that the result does not depend on the names of the levels.
    margins = np.sort(row_totals), np.sort(column_totals)
    row_totals, column_totals = sorted(margins, key=lambda margin: (-len(margin), margin.tolist()))
    total, statistics = row_totals.sum(), np.zeros(table_count)
    remaining = np.repeat(column_totals.astype(np.int64)[:, None], table_count, axis=1)
    for row_total in row_totals:
        row_remaining, others = np.full(table_count, int(row_total)), remaining.sum(axis=0)
        for column_remaining, column_total in zip(remaining, column_totals, strict=True):
            others -= column_remaining
            counts = _draw_hypergeometric(column_remaining, others, row_remaining, random)
            column_remaining -= counts
            row_remaining -= counts
            expected = row_total * column_total / total
            statistics += (counts - expected) ** 2 / expected
    return statistics


def _draw_hypergeometric(successes: Any, failures: Any, draws: Any, random: Generator) -> Any:
    if max(successes.max(), failures.max()) < _MAX_HYPERGEOMETRIC_POPULATION:
        return random.hypergeometric(successes, failures, draws)
    # For a larger population, scale a binomial draw to the hypergeometric variance.
    population = np.maximum(successes + failures, 1)
    trials, probability = np.minimum(successes, draws), np.maximum(successes, draws) / population
    deviations = random.binomial(trials, probability) - trials * probability
    counts = trials * probability + deviations * np.sqrt(1 - trials / population)
    return counts.round().astype(np.int64).clip(np.maximum(draws - failures, 0), trials)
