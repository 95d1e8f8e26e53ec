"""Exactly rounded bin edges with equal widths, equal ratios or equal weights."""

import decimal
import math
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from polars_probest.exceptions import ProbError
from polars_probest.schema.binning.sketch import QuantileSketch
from polars_probest.schema.binning.specs import MAX_BIN_COUNT
from polars_probest.schema.numeric_domain import Number, NumericDomain


def compute_equal_width_edges(
    domain: NumericDomain, minimum: Number, maximum: Number, bin_count: int
) -> list[Number]:
    """Return the edges of at most `bin_count` equal-width bins that cover `[minimum, maximum]`."""
    if domain.has_integer_bin_widths:
        width = -((minimum - maximum - 1) // bin_count)
        return [*range(int(minimum), int(maximum) + 1, int(width)), maximum + 1]
    start, stop = (Fraction(domain.convert_to_exact(bound)) for bound in (minimum, maximum))
    inner_edges = compute_grid_edges(domain, start, (stop - start) / bin_count, range(1, bin_count))
    return add_outer_edges(domain, minimum, maximum, inner_edges)


def compute_grid_edges(
    domain: NumericDomain, origin: Fraction, width: Fraction, multiples: range
) -> list[Number]:
    """Return `origin + i * width` for each `i` in `multiples`, rounded once to `domain`."""
    validate_bin_count(multiples.stop - multiples.start - 3)
    denominator = math.lcm(origin.denominator, width.denominator)
    start, stride = int(origin * denominator), int(width * denominator)
    if not domain.is_float:
        return [-(-(start + i * stride) // denominator) for i in multiples]
    try:
        return list(domain.round_floats([(start + i * stride) / denominator for i in multiples]))
    except OverflowError:
        raise ProbError(f"the edges would overflow {domain.dtype}; pass a bin count") from None


def compute_geometric_edges(
    domain: NumericDomain, minimum: Number, maximum: Number, bin_count: int
) -> list[Number]:
    start, stop = (Fraction(domain.convert_to_exact(bound)) for bound in (minimum, maximum))
    inner_edges = []
    with decimal.localcontext(decimal.Context(prec=50)):
        edge = decimal.Decimal(start.numerator) / start.denominator
        ratio = (stop.numerator / (stop.denominator * edge)) ** (decimal.Decimal(1) / bin_count)
        # Rounding off 10 guard digits makes a power such as 100 exact.
        output_context = decimal.Context(prec=40)
        for _ in range(bin_count - 1):
            edge *= ratio
            inner_edges.append(domain.round_to_dtype(Fraction(output_context.plus(edge))))
    return add_outer_edges(domain, minimum, maximum, inner_edges)


def compute_quantile_edges(
    domain: NumericDomain, sketch: QuantileSketch, maximum: Number, bin_count: int
) -> list[Number]:
    inner_edges = sketch.compute_quantiles(np.arange(1, bin_count) / bin_count, nearest=True)
    if len(sketch.bucket_minima) > 1 and not domain.has_integer_bin_widths:
        # An edge at `maximum` would create a bin of minimal width and extreme density.
        midpoint = compute_midpoint_edge(domain, sketch.bucket_minima.item(-2), maximum)
        inner_edges = [midpoint if edge == maximum else edge for edge in inner_edges]
    return add_outer_edges(domain, sketch.bucket_minima.item(0), maximum, inner_edges)


def compute_midpoint_edge(domain: NumericDomain, lower: Number, upper: Number) -> Number:
    """Return a representable edge in `(lower, upper]` that is close to their midpoint."""
    exact_midpoint = (domain.convert_to_exact(lower) + domain.convert_to_exact(upper)) / 2
    midpoint = domain.round_to_dtype(exact_midpoint)
    return midpoint if midpoint > lower else upper


def add_outer_edges(
    domain: NumericDomain, minimum: Number, maximum: Number, inner_edges: Iterable[Number]
) -> list[Number]:
    """Return `minimum`, the distinct `inner_edges` in range, and the successor of `maximum`."""
    if minimum == maximum and domain.is_float:
        value = domain.convert_to_exact(minimum)
        low, high = (domain.round_to_dtype(value + Fraction(sign, 2)) for sign in (-1, 1))
        return [low, max(high, domain.get_adjacent_value(low + (high - low) / 2))]
    max_inner = domain.get_adjacent_value(maximum, -math.inf) if domain.is_float else maximum
    in_range = {edge for edge in inner_edges if minimum < edge <= max_inner}
    return [minimum, *sorted(in_range), domain.get_adjacent_value(maximum)]


def select_enclosing_edges(
    edges: Iterable[Number], minimum: Number, maximum: Number
) -> list[Number]:
    """Return the shortest run of the sorted `edges` whose bins cover `[minimum, maximum]`."""
    grid = sorted(set(edges))
    first_index = max(i for i, edge in enumerate(grid) if edge <= minimum)
    last_index = next(i for i, edge in enumerate(grid) if edge > maximum)
    validate_bin_count(last_index - first_index)
    return grid[first_index : last_index + 1]


def validate_bin_count(bin_count: int) -> None:
    if bin_count > MAX_BIN_COUNT:
        raise ProbError(
            f"`bins` gives about {bin_count:,} bins, and the limit is {MAX_BIN_COUNT:,}; "
            "use wider bins, or filter out the outliers"
        )
