"""Named rules that choose the number of bins from a quantile sketch."""

import math
from fractions import Fraction

import numpy as np

from polars_probest.schema.binning import spacing
from polars_probest.schema.binning.sketch import QuantileSketch
from polars_probest.schema.numeric_domain import Number, NumericDomain

MAX_RULE_BIN_COUNT = 10_000
# Limits of the "auto" rule in one dimension: for the central range, and for each long tail.
_MAX_CENTRAL_BIN_COUNT = 100
_MAX_TAIL_BIN_COUNT = 12


@np.errstate(all="ignore")  # Overflow near the float limits does not affect the result.
def compute_rule_edges(
    rule: str,
    domain: NumericDomain,
    sketch: QuantileSketch,
    maximum: Number,
    sample_size: float,
    dimension_count: int,
) -> list[Number]:
    minimum = sketch.bucket_minima.item(0)
    if len(sketch.bucket_minima) == 1:
        return spacing.compute_equal_width_edges(domain, minimum, maximum, 1)
    sample_size = max(sample_size, 1.0)
    # The optimal width is proportional to n^(-1/(2+d)) in d dimensions. The rules assume d = 1.
    n = sample_size ** (3 / (2 + dimension_count))
    if rule == "auto":
        resolution = _infer_resolution(domain, sketch, sample_size)
        return _compute_auto_edges(domain, sketch, maximum, n, dimension_count, resolution)
    if rule == "sqrt":
        bin_count = math.sqrt(n)
    elif rule == "cv":
        bin_count = _cross_validate_bin_count(domain, sketch, maximum, sample_size)
        bin_count *= (n / sample_size) ** (1 / 3)
    elif rule == "scott":
        relative_std = _compute_relative_std(sketch, maximum)
        bin_count = (n / (24 * math.sqrt(math.pi))) ** (1 / 3) / relative_std
    elif rule == "fd" and (iqr := _compute_iqr(sketch)) > 0:
        bin_count = _apply_freedman_diaconis_rule(maximum - minimum, iqr, n)
    else:
        bin_count = _apply_sturges_rule(n)
    max_bin_count = min(MAX_RULE_BIN_COUNT, max(sample_size, _MAX_CENTRAL_BIN_COUNT))
    bin_count = max(1, math.ceil(min(max_bin_count, bin_count)))
    return spacing.compute_equal_width_edges(domain, minimum, maximum, bin_count)


def _apply_sturges_rule(sample_size: float) -> float:
    return math.log2(sample_size) + 1


def _apply_freedman_diaconis_rule(value_range: float, iqr: float, sample_size: float) -> float:
    return float(value_range / (2 * iqr) * sample_size ** (1 / 3))


def _compute_iqr(sketch: QuantileSketch) -> float:
    """Return the interquartile range of `sketch`, with NumPy's linear interpolation."""
    cumulative = np.cumsum(sketch.bucket_weights)
    row_weight = min(1.0, float(sketch.bucket_weights.min()))
    ranks = np.array([0.25, 0.75]) * (cumulative[-1] / row_weight - 1)
    adjacent_ranks = np.array([np.floor(ranks), np.ceil(ranks)])
    indices = np.searchsorted(cumulative[:-1], adjacent_ranks * row_weight, side="right")
    below, above = sketch.compute_offsets(sketch.bucket_minima[indices])
    lower, upper = below + (above - below) * (ranks % 1)
    return float(upper - lower)


def _compute_relative_std(sketch: QuantileSketch, maximum: Number) -> float:
    """Return the standard deviation of `sketch` divided by its range, or 1 if that is 0."""
    offsets = sketch.compute_offsets() / (maximum - sketch.bucket_minima.item(0))
    deviations = offsets - np.average(offsets, weights=sketch.bucket_weights)
    return math.sqrt(np.average(deviations**2, weights=sketch.bucket_weights)) or 1.0


def _cross_validate_bin_count(
    domain: NumericDomain, sketch: QuantileSketch, maximum: Number, sample_size: float
) -> int:
    """Return the number of equal-width bins that minimizes the leave-one-out squared error."""
    cdf = np.concatenate([[0], np.cumsum(sketch.bucket_weights)]) / sketch.bucket_weights.sum()
    minimum, offsets = sketch.bucket_minima.item(0), sketch.compute_offsets()
    # Bins narrower than the resolution of rounded data would always have the lowest risk.
    gaps = np.diff(offsets)
    step_count = (maximum - minimum) / gaps.min(initial=math.inf, where=gaps > 0)
    max_count = int(min(max(100, math.sqrt(sample_size)), MAX_RULE_BIN_COUNT, step_count + 1))

    def compute_risk(bin_count: int) -> float:
        edges = spacing.compute_equal_width_edges(domain, minimum, maximum, bin_count)
        edge_offsets = sketch.compute_offsets(edges)
        proportions = np.diff(cdf[np.searchsorted(offsets, edge_offsets[:-1])], append=1.0)
        widths = np.diff(edge_offsets) / edge_offsets[-1]
        return float(np.sum((2 * proportions - (sample_size + 1) * proportions**2) / widths))

    log_spaced: list[int] = np.geomspace(1, max_count, 100).astype(int).tolist()
    return min(sorted({*range(1, min(max_count, 100) + 1), *log_spaced}), key=compute_risk)


def _compute_auto_edges(
    domain: NumericDomain,
    sketch: QuantileSketch,
    maximum: Number,
    sample_size: float,
    dimension_count: int,
    resolution: Fraction | None,
) -> list[Number]:
    """Return equal-width bins over the central range, and geometric bins over each long tail."""
    minimum = sketch.bucket_minima.item(0)
    start, stop, spread = _find_central_range(sketch, maximum)
    max_bin_count = max(2, round(_MAX_CENTRAL_BIN_COUNT ** (3 / (2 + dimension_count))))
    fd_bin_count = _apply_freedman_diaconis_rule(stop - start, spread, sample_size)
    bin_count = math.ceil(min(max_bin_count, max(fd_bin_count, _apply_sturges_rule(sample_size))))
    is_coarse = resolution is not None and maximum - minimum < 20 * bin_count * resolution
    if (start, stop) == (minimum, maximum) and not is_coarse:
        return spacing.compute_equal_width_edges(domain, minimum, maximum, bin_count)

    origin = Fraction(domain.convert_to_exact(start))
    central_range = Fraction(domain.convert_to_exact(stop)) - origin
    width = central_range / bin_count
    if resolution:
        # A width that is a multiple of `resolution` avoids aliasing in the bin counts.
        value_count = central_range // resolution + 1
        has_few_values = value_count <= 20 / dimension_count
        width = resolution * (1 if has_few_values else math.ceil(value_count / bin_count))
        bin_count = central_range // width + 1
    central = spacing.compute_grid_edges(domain, origin, width, range(bin_count + 1))
    max_tail_count = max(1, _MAX_TAIL_BIN_COUNT // dimension_count)
    left = _compute_tail_edges(domain, origin, minimum, width, max_tail_count)
    if stop != maximum:
        tail_start = origin + bin_count * width
        right = _compute_tail_edges(domain, tail_start, maximum, width, max_tail_count)
        return spacing.add_outer_edges(domain, minimum, maximum, [*left, *central, *right])
    edges = spacing.add_outer_edges(domain, minimum, maximum, [*left, *central[:-1]])
    if not resolution:
        return edges
    edge_at_maximum = [maximum] if maximum in central[:-1] else []
    last_edge = domain.round_to_dtype(domain.convert_to_exact(maximum) + resolution)
    return sorted({*edges[:-1], *edge_at_maximum, max(edges[-1], last_edge)})


def _find_central_range(sketch: QuantileSketch, maximum: Number) -> tuple[Number, Number, Number]:
    """Return the bounds of the range without long tails, and a nonzero interquantile range."""
    minimum = sketch.bucket_minima.item(0)
    for level in (0.25, 0.05, 0.01, 0.001):
        lower, upper = sketch.compute_quantiles([level, 1 - level])
        if upper > lower:
            break
    else:
        lower, upper = minimum, maximum
    start, spread = minimum, upper - lower
    if lower - minimum > 8 * spread:
        start = sketch.bucket_minima.item(np.searchsorted(sketch.bucket_minima, lower - 3 * spread))
    return start, maximum if maximum - upper <= 8 * spread else upper + 3 * spread, spread


def _compute_tail_edges(
    domain: NumericDomain, start: Fraction, end: Number, width: Fraction, max_bin_count: int
) -> list[Number]:
    """Return inner edges from `start` toward `end`, at power-of-two multiples of `width`."""
    distance = Fraction(domain.convert_to_exact(end)) - start
    if abs(distance) < 4 * width:
        return []
    max_exponent = math.log2(abs(distance) // width)
    bin_count = min(max_bin_count, int(max_exponent))
    signed_width = width if distance > 0 else -width
    multiples = (2 ** round(max_exponent * i / bin_count) for i in range(1, bin_count))
    return [domain.round_to_dtype(start + signed_width * multiple) for multiple in multiples]


def _infer_resolution(
    domain: NumericDomain, sketch: QuantileSketch, sample_size: float
) -> Fraction | None:
    """Return the greatest common divisor of the value differences, if the data looks rounded."""
    if domain.has_integer_bin_widths:
        return Fraction(1)
    values = sketch.bucket_minima
    if sketch.truncated_bit_count or len(values) > min(sample_size / 2, MAX_RULE_BIN_COUNT):
        return None
    origin = domain.convert_to_exact(values.item(0))
    offsets = [Fraction(domain.convert_to_exact(value) - origin) for value in values.tolist()]
    denominator = math.lcm(*(offset.denominator for offset in offsets))
    return Fraction(math.gcd(*(int(offset * denominator) for offset in offsets)), denominator)
