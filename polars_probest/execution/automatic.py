"""The variables and axes of a call in which the user need not name either."""

from collections.abc import Sequence

import numpy as np

from polars_probest.exceptions import ProbError
from polars_probest.execution.inspection import (
    check_numeric_text,
    list_scalar_columns,
    resolve_bins,
)
from polars_probest.execution.scan import Scan
from polars_probest.execution.summary import summarize_columns
from polars_probest.schema.axis import Axis, BinnedAxis, CategoricalAxis
from polars_probest.schema.binning.edges import fit_binned_axis, round_edges_to_microseconds
from polars_probest.schema.binning.sketch import QuantileSketch
from polars_probest.schema.binning.spacing import add_outer_edges
from polars_probest.schema.binning.specs import Bins, BinsByVariable, IntoBins
from polars_probest.schema.levels import MAX_INTEGER_LEVEL_COUNT
from polars_probest.schema.numeric_domain import NumericDomain, is_binnable_dtype
from polars_probest.schema.variables import Variable, resolve_required_variables
from polars_probest.validation import format_values

# A value on fewer rows is not treated as a level or as a point mass.
_MIN_REPEAT_COUNT = 4


def select_automatic_variables(
    scan: Scan,
    variables: object,
    bins: IntoBins,
    excluded: Sequence[Variable] = (),
    max_count: int | None = None,
) -> tuple[Scan, BinsByVariable]:
    """Return a repeatable scan of `variables`, then `excluded`; and the specs that `bins` declares.

    `variables` defaults to the scalar columns that neither `excluded` nor the weights read. More
    than `max_count` of them are refused before any row is read.
    """
    is_automatic = variables is None
    if is_automatic:
        inputs = [*excluded, scan.weights.variable] if scan.weights else excluded
        variables = list_scalar_columns(scan.schema, {n for v in inputs for n in v.source_columns})
        if not variables:
            raise ProbError(
                f"none of the columns {format_values(scan.schema)} can be a variable; add a scalar "
                "column that no other argument uses"
            )
    resolved = resolve_required_variables("variables", variables, scan.schema)
    if max_count and len(resolved) > max_count:
        raise ProbError(
            f"{len(resolved):,} variables have too many pairs to count: the limit is {max_count} "
            "variables. Select fewer with `variables`"
        )
    for variable in resolved:
        if variable.dtype.is_nested():
            raise ProbError(
                f"column {variable.name!r} has the nested dtype {variable.dtype}; "
                "omit it, or extract a scalar from it with an expression"
            )
    resolved, specs = resolve_bins(scan, bins, resolved)
    scan = scan.select_variables([*resolved, *excluded]).make_repeatable()
    if is_automatic:
        check_numeric_text(scan, [variable for variable in resolved if variable.name not in specs])
    return scan, specs


def fit_automatic_axes(
    scan: Scan, specs: BinsByVariable, bin_count: int = 10, extra_levels: Sequence[float] = ()
) -> list[Axis]:
    """Return an axis for each variable of `scan`, as `specs` declares or else automatically.

    A quantity gets about `bin_count` quantile bins, which are split at the quantile `extra_levels`.
    An integer with few values is categorical, and so is another quantity whose few values repeat.
    """
    ordered = [variable.name for variable in scan.variables if is_binnable_dtype(variable.dtype)]
    summaries = summarize_columns(scan, dict.fromkeys(ordered, Bins.quantiles(bin_count)) | specs)
    axes: list[Axis] = []
    for variable in scan.variables:
        summary = summaries.get(variable.name)
        sketch = None if variable.name in specs else summary and summary.sketch
        if spec := specs.get(variable.name):
            axes.append(fit_binned_axis(variable, spec, summary))
        elif sketch:
            axes.append(fit_automatic_axis(variable, sketch, bin_count, extra_levels))
        else:
            axes.append(CategoricalAxis(variable))
    return axes


def fit_automatic_axis(
    variable: Variable, sketch: QuantileSketch, bin_count: int, extra_levels: Sequence[float] = ()
) -> Axis:
    """Return the axis that `fit_automatic_axes` gives the quantity that `sketch` summarizes."""
    if _is_discrete(variable, sketch):
        return CategoricalAxis(variable)
    return _fit_quantile_axis(variable, sketch, bin_count, extra_levels)


def _is_discrete(variable: Variable, sketch: QuantileSketch) -> bool:
    weights = sketch.bucket_weights
    has_repeats = len(weights) == 1 or float(weights.mean()) >= _MIN_REPEAT_COUNT
    return len(weights) <= MAX_INTEGER_LEVEL_COUNT and (variable.dtype.is_integer() or has_repeats)


def _fit_quantile_axis(
    variable: Variable, sketch: QuantileSketch, bin_count: int, extra_levels: Sequence[float]
) -> BinnedAxis:
    """Give each value with `1 / bin_count` of the weight a bin, and divide the others equally."""
    domain = NumericDomain(Bins().get_edge_dtype(variable.dtype))
    minima, maxima, weights = sketch.bucket_minima, sketch.bucket_maxima, sketch.bucket_weights
    min_weight = max(weights.sum() / bin_count, _MIN_REPEAT_COUNT)
    is_other = (weights < min_weight) | (minima < maxima)
    dominant_values = minima[~is_other].tolist()
    inner_edges = [*dominant_values, *map(domain.get_adjacent_value, dominant_values)]
    if is_other.any():
        others = QuantileSketch(minima[is_other], maxima[is_other], weights[is_other])
        other_bin_count = max(1, bin_count - len(dominant_values))
        levels = [*np.arange(1, other_bin_count) / other_bin_count, *extra_levels]
        inner_edges += others.compute_quantiles(levels, nearest=True)
    edges = add_outer_edges(domain, minima.item(0), maxima.item(-1), inner_edges)
    if not is_other[-1]:
        edges = sorted({*edges, maxima.item(-1)})
    return BinnedAxis(variable, tuple(round_edges_to_microseconds(domain, edges)), domain)
