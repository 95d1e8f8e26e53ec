"""Convert scores to probabilities, and probabilities to the class of minimum expected cost.

The first dimension of every array is the class.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from polars_probest.exceptions import ProbError
from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.validation import format_values, validate_number

type Priors = Mapping[Any, float]
type Costs = Mapping[tuple[Any, Any], float]

# Expected costs within this relative tolerance are tied.
TIE_TOLERANCE = 1e-12
# A finite log(0), so that the softmax is defined even if every class has probability 0.
_LOG_ZERO = -1e4


def compute_safe_log(values: FloatArray) -> FloatArray:
    return np.log(values, out=np.full(values.shape, _LOG_ZERO), where=values > 0)


def normalize_counts(counts: FloatArray, alpha: float = 0) -> FloatArray:
    """Return P(class | cell) with Laplace smoothing `alpha`, or 0 where it is undefined."""
    totals = counts.sum(axis=0) + alpha * len(counts)
    return (counts + alpha) / np.where(totals > 0, totals, 1)


def apply_softmax(scores: FloatArray) -> FloatArray:
    """Convert `scores` to probabilities in place, and return them."""
    scores -= scores.max(axis=0)
    np.exp(scores, out=scores)
    scores /= scores.sum(axis=0)
    return scores


def select_min_cost_classes(probabilities: FloatArray, costs: FloatArray | None) -> CodeArray:
    """Return, for each row, the index of the first class with the minimum expected cost."""
    expected_costs = -probabilities if costs is None else costs.T @ probabilities
    thresholds = expected_costs.min(axis=0)
    thresholds += TIE_TOLERANCE * np.abs(thresholds)
    class_indices = np.zeros(len(thresholds), np.uint32)
    is_undecided = np.ones(len(thresholds), bool)
    for class_costs in expected_costs[:-1]:
        is_undecided &= class_costs > thresholds
        class_indices += is_undecided
    return class_indices


def parse_priors(priors: Priors, classes: Sequence[Any]) -> FloatArray:
    if not isinstance(priors, Mapping):
        raise ProbError(f"`priors` must be {{class: probability}}; got {priors!r}")
    _validate_labels("priors", priors, classes)
    if missing := [label for label in classes if label not in priors]:
        raise ProbError(f"`priors` must cover every class, but lacks {format_values(missing)}")
    values = [validate_number(f"priors[{label!r}]", priors[label], 0, 1) for label in classes]
    if abs((total := np.sum(values)) - 1) > 1e-6:
        raise ProbError(f"`priors` must sum to 1, but sum to {total:.6g}")
    return np.asarray(np.divide(values, total))


def parse_costs(costs: Costs, classes: Sequence[Any]) -> FloatArray:
    """Return `costs` as a matrix indexed by actual and predicted class; the default is 0-1 loss."""
    expected_form = "`costs` must be {(actual, predicted): cost}"
    if not isinstance(costs, Mapping):
        raise ProbError(f"{expected_form}; got {costs!r}")
    matrix, indices = 1 - np.eye(len(classes)), {label: i for i, label in enumerate(classes)}
    for pair, cost in costs.items():
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise ProbError(f"{expected_form}; got the key {pair!r}")
        _validate_labels("costs", pair, classes)
        actual, predicted = indices[pair[0]], indices[pair[1]]
        matrix[actual, predicted] = validate_number(f"costs[{pair!r}]", cost, -np.inf)
    return matrix


def parse_positive_class(label: object, classes: Sequence[Any]) -> int:
    """Return the index of `label` in `classes`, or the last index if `label` is None."""
    if label is None:
        return len(classes) - 1
    if len(classes) > 2:
        raise ProbError(
            f"`positive_class` requires two classes, but the target has {len(classes):,}: "
            f"{format_values(classes)}; omit it, or derive two classes with an expression"
        )
    try:
        return classes.index(label)
    except TypeError, ValueError:  # Comparing with an expression or a Series raises TypeError.
        message = f"`positive_class` must be one of {format_values(classes)}; got {label!r}"
        raise ProbError(message) from None


def _validate_labels(argument: str, labels: Iterable[Any], classes: Sequence[Any]) -> None:
    class_set = set(classes)
    if unknown := [label for label in labels if label not in class_set]:
        raise ProbError(
            f"`{argument}` names {format_values(unknown)}, but the classes are "
            f"{format_values(classes)}"
        )
