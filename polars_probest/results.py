"""Result types of `sparsity` and `independence`."""

from dataclasses import dataclass
from decimal import Decimal

from polars_probest.display import DisplayMixin, format_proportion


@dataclass(frozen=True, repr=False)
class Sparsity(DisplayMixin):
    """Occupancy statistics of a count table.

    Attributes
    ----------
    cells
        The number of cells in the table.
    occupied
        The number of cells with at least one row.
    singletons
        The number of cells with exactly one row.
    unseen_share
        The probability that a new row is in an empty cell (the Good-Turing estimate).
    """

    cells: int
    occupied: int
    singletons: int
    unseen_share: float | None

    def _get_display_fields(self) -> list[tuple[str, str]]:
        return [
            ("cells", f"{self.cells:,}" if self.cells < 10**24 else f"{Decimal(self.cells):.3e}"),
            ("occupied", f"{self.occupied:,}"),
            ("singletons", f"{self.singletons:,}"),
            (
                "unseen_share",
                format_proportion(self.unseen_share, "of new rows land in an empty cell"),
            ),
        ]


@dataclass(frozen=True, repr=False)
class Independence(DisplayMixin):
    """The result of a test of independence. For empty input, all fields but `df` are None.

    Attributes
    ----------
    statistic
        Pearson's chi-square, with no continuity correction, summed over the `given` groups. With
        survey weights, clusters or strata, it is divided by the mean design effect.
    df
        The degrees of freedom of `statistic`, from the observed levels.
    p_value
        From the chi-square distribution; for a sparse table, exact or from a seeded simulation.
        With survey weights, clusters or strata, it has Rao and Scott's second-order correction.
    cramers_v
        The strength of the association, from 0 to 1; None if a variable is constant. It is
        corrected for chance if a variable has over 32 values and is not in `bins`.
    """

    statistic: float | None
    df: int
    p_value: float | None
    cramers_v: float | None

    def _get_display_fields(self) -> list[tuple[str, str]]:
        return [
            ("statistic", "n/a" if self.statistic is None else f"{self.statistic:,.3f}"),
            ("df", f"{self.df:,}"),
            ("p_value", "n/a" if self.p_value is None else f"{self.p_value:.3g}"),
            ("cramers_v", format_proportion(self.cramers_v, "from 0 (independent) to 1")),
        ]
