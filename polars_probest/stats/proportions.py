"""Estimates and intervals for a proportion, given the size of its sample."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from statistics import NormalDist

import numpy as np
import polars as pl
lazy from scipy.special import stdtrit
lazy from scipy.stats import binom

from polars_probest.polars_compat import collect_in_memory
from polars_probest.schema.axis import FloatArray

type Interval = tuple[FloatArray, FloatArray]
type ExpressionBuilder = Callable[..., Sequence[pl.Expr]]

# Up to this many events, Wilson's lower bound is replaced by Poisson's.
_MAX_POISSON_COUNT = 3


@lru_cache(maxsize=64)
def apply_to_columns(
    build_expressions: ExpressionBuilder, *names: str, **options: float
) -> Sequence[pl.Expr]:
    """Return `build_expressions` of the columns `names`. Building costs more than a small query."""
    return build_expressions(*map(pl.col, names), **options)


def apply_to_arrays(
    build_expressions: ExpressionBuilder, *arrays: FloatArray, **options: float
) -> list[FloatArray]:
    """Evaluate `build_expressions` with one column per array. NaN stands for null.

    A formula that lazy plans need is written once, as expressions; this applies it to arrays.
    """
    frame = create_float_frame({str(index): array for index, array in enumerate(arrays)})
    plan = frame.lazy().select_seq(apply_to_columns(build_expressions, *frame.columns, **options))
    return [column.to_numpy() for column in collect_in_memory(plan, frame.height)]


def create_float_frame(arrays: Mapping[str, FloatArray]) -> pl.DataFrame:
    """Return `arrays` as columns, with null for NaN."""
    return pl.DataFrame([pl.Series(name, a, nan_to_null=True) for name, a in arrays.items()])


def build_laplace_expression(
    count: pl.Expr, sample_size: pl.Expr, outcome_count: pl.Expr, alpha: float
) -> pl.Expr:
    return (count + alpha) / (sample_size + alpha * outcome_count)


def compute_normal_critical_value(confidence_level: float) -> float:
    return -NormalDist().inv_cdf((1 - confidence_level) / 2)


def compute_t_size_factors(confidence_level: float, degrees_of_freedom: FloatArray) -> FloatArray:
    """Return the factors on a sample size that turn a normal interval into Student's t interval.

    The factor is NaN where `degrees_of_freedom` is not positive.
    """
    valid_degrees = np.where(degrees_of_freedom > 0, degrees_of_freedom, np.nan)
    distinct_degrees, indices = np.unique(valid_degrees, return_inverse=True)
    critical_values: FloatArray = stdtrit(distinct_degrees, (1 - confidence_level) / 2)[indices]
    return (compute_normal_critical_value(confidence_level) / critical_values) ** 2


@np.errstate(invalid="ignore", divide="ignore")
def compute_quantile_level_bounds(
    quantile_levels: FloatArray, sample_sizes: FloatArray, confidence_level: float
) -> Interval:
    """Return the levels of the two order statistics that enclose each population quantile.

    A bound is NaN if the sample is too small to have such an order statistic.
    """
    # The tolerance keeps a whole number whole when rounding error has lowered it.
    sizes, tail = np.floor(sample_sizes + 1e-6), (1 - confidence_level) / 2
    low_ranks = binom.ppf(tail, sizes, quantile_levels)
    high_ranks = binom.ppf(1 - tail, sizes, quantile_levels) + 1
    return (
        np.where(low_ranks >= 1, (low_ranks - 0.5) / sizes, np.nan),
        np.where(high_ranks <= sizes, (high_ranks - 0.5) / sizes, np.nan),
    )


def get_interval_builder(*, has_design: bool) -> ExpressionBuilder:
    """Return the formula of a proportion's interval.

    Independent rows get exactly Wilson's, which users can reproduce in R or SciPy.
    """
    return build_modified_wilson_expressions if has_design else build_wilson_expressions


def build_wilson_expressions(
    proportion: pl.Expr, sample_size: pl.Expr, confidence_level: float
) -> list[pl.Expr]:
    """Return `ci_low` and `ci_high` of Wilson's score interval."""
    shrinkage = compute_normal_critical_value(confidence_level) ** 2 / sample_size
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    spread = proportion * (1 - proportion) * shrinkage + shrinkage * shrinkage / 4
    half_width = spread.sqrt() / (1 + shrinkage)
    low = pl.when(proportion == 0).then(0.0).otherwise(center - half_width)
    high = pl.when(proportion == 1).then(1.0).otherwise(center + half_width)
    return [low.clip(0, 1).alias("ci_low"), high.clip(0, 1).alias("ci_high")]


def build_modified_wilson_expressions(
    proportion: pl.Expr, sample_size: pl.Expr, confidence_level: float
) -> list[pl.Expr]:
    """Return Wilson's interval with Brown, Cai and DasGupta's bound for a count of 1, 2 or 3.

    Without it, the coverage of a 95% interval falls to 84% where less than one event is expected.
    """

    def build_poisson_bound(share: pl.Expr) -> pl.Expr:
        # An effective count takes the relative bound of the nearest integer.
        factor = pl.lit(None, pl.Float64)
        for count in range(_MAX_POISSON_COUNT, 0, -1):
            relative_bound = _compute_poisson_lower_bound(count, confidence_level) / count
            factor = (
                pl.when(share * sample_size < count + 0.5).then(relative_bound).otherwise(factor)
            )
        return share * factor

    low, high = build_wilson_expressions(proportion, sample_size, confidence_level)
    return [
        pl.min_horizontal(low, build_poisson_bound(proportion)),
        pl.max_horizontal(high, 1 - build_poisson_bound(1 - proportion)),
    ]


def _compute_poisson_lower_bound(count: int, confidence_level: float) -> float:
    """Return the mean at which a Poisson variable is below `count` with that probability."""
    # Newton's method, from the inflection point. Importing SciPy would slow down the first call.
    mean = count - 1.0
    for _ in range(30):
        masses = [math.exp(-mean) * mean**k / math.factorial(k) for k in range(count)]
        mean += (sum(masses) - confidence_level) / masses[-1]
    return mean
