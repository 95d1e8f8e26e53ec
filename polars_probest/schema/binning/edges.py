"""Fitting of a binned axis to a bin specification and a column summary."""

import math
from fractions import Fraction
from itertools import pairwise
from typing import Any

import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.schema.axis import BinnedAxis
from polars_probest.schema.binning import spacing, specs
from polars_probest.schema.binning.rules import compute_rule_edges
from polars_probest.schema.binning.sketch import ColumnSummary
from polars_probest.schema.binning.widths import compute_fixed_width_edges
from polars_probest.schema.numeric_domain import Number, NumericDomain, is_time_point_dtype
from polars_probest.schema.variables import Variable


def fit_binned_axis(
    variable: Variable, spec: specs.Bins, summary: ColumnSummary | None, dimension_count: int = 1
) -> BinnedAxis:
    """Compute the edges of `spec`, for one of `dimension_count` binned variables of a table.

    `summary` is None if `variable` has no known finite value. Derived edges then give no bins.
    """
    dtype = pl.Float64() if variable.dtype == pl.Null else variable.dtype
    try:
        domain = NumericDomain(spec.get_edge_dtype(dtype))
        edges = _compute_edges(spec, domain, summary, dimension_count)
    except ProbError as error:
        raise ProbError(f"cannot bin column {variable.name!r}: {error}") from None
    if spec.required_summary != "nothing" and not isinstance(spec, specs.FixedWidthBins):
        edges = round_edges_to_microseconds(domain, edges)
    return BinnedAxis(variable, tuple(edges), domain)


def _compute_edges(
    spec: specs.Bins, domain: NumericDomain, summary: ColumnSummary | None, dimension_count: int
) -> list[Number]:
    if isinstance(spec, specs.ExplicitBins):
        return _parse_explicit_edges(spec, domain)
    if isinstance(spec, specs.RegularBins) and spec.range:
        return _compute_range_edges(spec.bin_count, spec.range, domain)
    if isinstance(spec, specs.SupervisedBins):
        raise ProbError('"supervised" needs classes; use it in `classifier`, or use "auto" here')
    if isinstance(spec, specs.LogBins) and is_time_point_dtype(domain.dtype):
        raise ProbError(
            f"`Bins.log` requires a numeric or Duration dtype, got {domain.dtype}; use `Bins.width`"
        )
    if summary is None:
        if isinstance(spec, specs.FixedWidthBins):
            compute_fixed_width_edges(spec, domain, 0, 0)  # Validates the width for the dtype.
        return [domain.round_to_dtype(Fraction(0))]

    minimum, maximum, sketch = summary.minimum, summary.maximum, summary.sketch
    if isinstance(spec, specs.FixedWidthBins):
        return compute_fixed_width_edges(spec, domain, minimum, maximum)
    if isinstance(spec, specs.RegularBins):
        return spacing.compute_equal_width_edges(domain, minimum, maximum, spec.bin_count)
    assert sketch is not None
    if isinstance(spec, specs.QuantileBins):
        return spacing.compute_quantile_edges(domain, sketch, maximum, spec.bin_count)
    if isinstance(spec, specs.LogBins):
        if maximum <= 0:
            raise ProbError(f"`Bins.log` needs positive values, but the maximum is {maximum}")
        min_positive = sketch.bucket_minima[sketch.bucket_minima > 0].item(0)
        if min_positive == maximum and domain.is_float:
            return [maximum, maximum * 2]
        return spacing.compute_geometric_edges(domain, min_positive, maximum, spec.bin_count)
    assert isinstance(spec, specs.RuleBins)
    if summary.sample_size is None:
        raise ProbError(
            f"the rule {spec.name!r} needs a sample size, but the weights are not integers; "
            'pass weight_kind="frequency", "survey" or "probability", or a bin count'
        )
    if math.isinf(maximum - minimum):
        return spacing.compute_equal_width_edges(domain, minimum, maximum, 10)
    sample_size = summary.sample_size
    return compute_rule_edges(spec.name, domain, sketch, maximum, sample_size, dimension_count)


def _parse_explicit_edges(spec: specs.ExplicitBins, domain: NumericDomain) -> list[Number]:
    values, dtype = spec.edges, domain.dtype
    edges: list[Any]
    if isinstance(values, pl.Series) and values.dtype == dtype and dtype.is_temporal():
        # Conversion to Python objects would truncate nanoseconds.
        edges = values.to_physical().to_list()
    elif domain.is_float and all(isinstance(edge, float) and edge == edge for edge in values):
        edges = [edge + 0.0 for edge in domain.round_floats(list(values))]
    else:
        edges = [
            None if v is None else domain.round_to_dtype(domain.parse_value(v)) for v in values
        ]
    # Results report an outer edge beyond `python_limits` as null, so null is accepted there.
    minimum, maximum = domain.python_limits
    if not domain.is_float:
        edges[0] = minimum if edges[0] is None else edges[0]
        edges[-1] = maximum + 1 if edges[-1] is None else edges[-1]
    if None in edges:
        raise ProbError(f"edge {edges.index(None)} is None; pass values of the column's type")
    for index, (left, right) in enumerate(pairwise(edges)):
        if not left < right:
            raise ProbError(
                f"edges must strictly increase as {dtype}, but {values[index]!r} is "
                f"followed by {values[index + 1]!r}; sort them and remove duplicates"
            )
    return edges


def _compute_range_edges(
    bin_count: int, bounds: tuple[object, object], domain: NumericDomain
) -> list[Number]:
    low, high = (domain.round_to_dtype(domain.parse_value(bound)) for bound in bounds)
    if not -math.inf < low < high < math.inf:
        raise ProbError(f"`range` must be finite, with low below high; got {bounds!r}")
    if domain.has_integer_bin_widths and (high - low) % bin_count == 0:
        # For example, 10 bins on (0, 100) start at multiples of 10, and the last includes 100.
        return [*range(int(low), int(high), int(high - low) // bin_count), high + 1]
    return spacing.compute_equal_width_edges(domain, low, high, bin_count)


def round_edges_to_microseconds(domain: NumericDomain, edges: list[Number]) -> list[Number]:
    """Round nanosecond `edges` that span at least 1 s, so that `datetime` can represent them."""
    has_nanoseconds = domain.dtype.is_temporal() and domain.tick_size == Fraction(1, 10**9)
    if not has_nanoseconds or edges[-1] - edges[0] < 10**9:
        return edges
    return sorted({edges[0] // 1000 * 1000, *(-(-edge // 1000) * 1000 for edge in edges[1:])})
