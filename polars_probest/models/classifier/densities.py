"""Build the optimal classifier of known class-conditional distributions as a fine joint table."""

import warnings
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.scan import Scan
from polars_probest.models.factors import decision
from polars_probest.models.factors.decision import Costs, Priors
from polars_probest.models.factors.model import Model
from polars_probest.models.selection.design import Hyperparameters
from polars_probest.models.selection.fitting import fit_model
from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.schema.variables import make_unique_name

_QUANTILE_LEVELS = np.concatenate(
    [np.linspace(0, 0.5, 1001), np.geomspace(1e-100, 1e-12, 100), np.geomspace(1e-12, 1e-2, 500)]
)
_MAX_SUPPORT_SIZE = 1_000_000
# Method names in SciPy's classic distribution API, and in its newer one.
_METHOD_NAMES = {"cdf": "cdf", "sf": "ccdf", "ppf": "icdf", "isf": "iccdf"}


def fit_known_densities(
    densities: Mapping[Any, Any], priors: Priors | None, costs: Costs | None, feature: str
) -> Model:
    if not isinstance(densities, Mapping) or not densities:
        raise ProbError(f"`densities` must be {{class: distribution}}; got {densities!r}")
    classes = sorted(densities)
    prior = np.full(len(classes), 1 / len(classes))
    if priors is not None:
        prior = decision.parse_priors(priors, classes)
    if not prior.all():
        raise ProbError(f"class {classes[prior.argmin()]!r} has prior 0; remove it")

    # SciPy warns in the far tails. The total probabilities are validated instead.
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        distributions = [_adapt_distribution(label, densities[label]) for label in classes]
        is_discrete = [bool(distribution.pmf) for distribution in distributions]
        if all(is_discrete):
            values, edges = _compute_support(distributions), None
            likelihoods = [_compute_pmf(distribution, values) for distribution in distributions]
        elif any(is_discrete):
            raise ProbError("the distributions must be all discrete or all continuous")
        else:
            cost_matrix = None if costs is None else decision.parse_costs(costs, classes)
            edges = _compute_edges(distributions, prior, cost_matrix)
            values = edges[:-1]
            likelihoods = [_integrate_bins(distribution, edges) for distribution in distributions]
    for label, total in zip(classes, map(np.sum, likelihoods), strict=True):
        if not abs(total - 1) < 1e-6:
            raise ProbError(
                f"the distribution of class {label!r} sums to {total:.6g} over its detected "
                'support; pass its probabilities as `weights`, with weight_kind="probability"'
            )
    target, weight = make_unique_name("class", [feature]), make_unique_name("weight", [feature])
    columns = {
        feature: np.tile(values, len(classes)),
        target: pl.Series(classes).gather(np.repeat(np.arange(len(classes)), len(values))),
        weight: (prior[:, None] * likelihoods).ravel(),
    }
    scan = Scan.from_frame(pl.DataFrame(columns), weight, "probability")
    bins = {feature: edges, target: None}
    return fit_model(scan, target, feature, bins, Hyperparameters("joint"), None, costs)[0]


def _adapt_distribution(label: Any, density: Any) -> Any:
    """Wrap `density` in SciPy's classic method names. `pmf` is None unless it is discrete."""
    methods = {
        classic_name: getattr(density, classic_name, getattr(density, new_name, None))
        for classic_name, new_name in _METHOD_NAMES.items()
    }
    pmf, logpdf = getattr(density, "pmf", None), getattr(density, "logpdf", None)
    adapter = SimpleNamespace(**methods, pmf=pmf, logpdf=logpdf, source=density)
    if not (all(methods.values()) and (pmf or logpdf)):
        raise ProbError(
            f"the distribution of class {label!r} needs the methods cdf, sf, ppf, isf and logpdf "
            f"or pmf, as `scipy.stats.norm()` has; got {density!r}"
        )
    try:
        median = float(adapter.ppf(0.5))
    except TypeError:
        median = np.nan
    if not np.isfinite(median):
        raise ProbError(f"the distribution of class {label!r} has no median; check its parameters")
    # The newer API has both methods, and only a discrete distribution has an infinite density.
    if logpdf and not (pmf and logpdf(median) == np.inf and pmf(median) > 0):
        adapter.pmf = None
    return adapter


def _compute_support(distributions: list[Any]) -> CodeArray:
    """Return the union of the supports: each one's listed values, or unit steps over its range."""
    supports = []
    for distribution in distributions:
        low, high, source = distribution.ppf(1e-12), distribution.isf(1e-12), distribution.source
        listed_values = getattr(getattr(source, "dist", source), "xk", None)
        if listed_values is not None:
            supports.append(listed_values + (source.support()[0] - listed_values[0]))
        elif high - low < _MAX_SUPPORT_SIZE:
            supports.append(low + np.arange(round(high - low) + 1))
        else:
            raise ProbError(
                f"a distribution spans {low} to {high}; the limit is {_MAX_SUPPORT_SIZE:,} values"
            )
    values = np.concatenate(supports)
    if (values % 1 == 0).all() and np.abs(values).max() < 2**63:
        return np.unique(values.astype(np.int64))
    # Round to 15 digits, so that 2 shifted by 0.1 equals the literal 2.1.
    return np.unique([float(f"{value:.15g}") for value in values])


def _compute_pmf(distribution: Any, values: CodeArray) -> FloatArray:
    if distribution.logpdf or values.dtype.kind == "i":
        return np.asarray(distribution.pmf(values))
    # The classic `pmf` returns 0 if subtracting `loc` from a value is inexact.
    edges = np.concatenate([[-np.inf], (values[1:] + values[:-1]) / 2, [np.inf]])
    return _integrate_bins(distribution, edges)


def _compute_edges(
    distributions: list[Any], prior: FloatArray, costs: FloatArray | None
) -> FloatArray:
    """Return closely spaced quantiles of all `distributions`, plus the decision boundaries."""

    def predict_classes(points: FloatArray) -> CodeArray:
        scores = np.array([distribution.logpdf(points) for distribution in distributions])
        scores = np.nan_to_num(scores, nan=-1e300, posinf=1e300, neginf=-1e300)
        probabilities = decision.apply_softmax(scores + np.log(prior)[:, None])
        return decision.select_min_cost_classes(probabilities, costs)

    quantiles = [[each.ppf(_QUANTILE_LEVELS), each.isf(_QUANTILE_LEVELS)] for each in distributions]
    points = np.unique(quantiles)
    points = points[np.abs(points) < 1e150]
    if len(points) < 2:
        raise ProbError("the distributions have no finite quantiles; check their parameters")
    # The probability of a narrower bin would be lost to rounding in the CDF.
    min_width = 1e-8 * min(each.isf(0.25) - each.ppf(0.25) for each in distributions)
    points = points[np.diff(points, prepend=-np.inf) > min_width]
    changes = np.flatnonzero(np.diff(predict_classes(points)))
    low, high = points[changes], points[changes + 1]
    boundaries, last_classes = [], predict_classes(high)
    # Bisect repeatedly, because an interval can contain more than one boundary.
    while len(low):
        first_classes, stop = predict_classes(low), high
        for _ in range(100):
            middle = (low + stop) / 2
            is_same = predict_classes(middle) == first_classes
            low, stop = np.where(is_same, middle, low), np.where(is_same, stop, middle)
        boundaries.append(stop)
        has_more = (predict_classes(stop) != last_classes) & (len(boundaries) < len(distributions))
        low, high, last_classes = stop[has_more], high[has_more], last_classes[has_more]
    boundary_points = np.concatenate([[], *boundaries])
    distances = np.abs(points[:, None] - boundary_points).min(axis=1, initial=np.inf)
    return np.union1d(points[distances > min_width], boundary_points)


def _integrate_bins(distribution: Any, edges: FloatArray) -> FloatArray:
    """Return each bin's probability, computed from the nearer tail to avoid cancellation."""
    cdf, survival = distribution.cdf(edges), distribution.sf(edges)
    survival = np.where(np.isnan(survival), 1 - cdf, survival)
    probabilities = np.where(cdf[1:] < 0.5, np.diff(cdf), -np.diff(survival))
    return np.asarray(np.nan_to_num(probabilities).clip(0))
