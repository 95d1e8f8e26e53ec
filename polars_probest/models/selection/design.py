"""The user's model options, and the model structure that is selected from them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from polars_probest.execution.factor import Factor
from polars_probest.models.factors.terms import Method, ScoringParameters
from polars_probest.schema.axis import Axis, CategoricalAxis, FloatArray

type ModelChoice = Literal["auto", "joint", "naive", "weighted"]
# The feature axes of a term.
type Grid = tuple[Axis, ...]
# Sorted indices into `TrainingSample.features`.
type FeatureSet = tuple[int, ...]


class Hyperparameters(NamedTuple):
    model: ModelChoice
    alpha: float | None = None
    interactions: int | None = None
    monotone: Mapping[str, int] | None = None
    max_bins: int | None = None
    # By default the last class. `fit_model` restates `monotone` for the last class.
    positive_class: object = None
    # A variable whose groups are held out whole.
    folds: object = None


class TermSpec(NamedTuple):
    """The feature axes of a term, and the parameters that convert its counts to scores."""

    axes: Grid
    parameters: ScoringParameters

    @property
    def groups_levels(self) -> bool:
        return bool(self.parameters.max_bins) and isinstance(self.axes[0], CategoricalAxis)

    def with_parameters(self, **changes: Any) -> TermSpec:
        return TermSpec(self.axes, self.parameters._replace(**changes))

    def scale_scores(self, factor: float) -> TermSpec:
        offsets = self.parameters.offsets
        offsets = offsets and Factor(offsets.axes, offsets.values * factor)
        return self.with_parameters(weight=self.parameters.weight * factor, offsets=offsets)

    def add_offsets(self, class_axis: Axis, values: FloatArray) -> TermSpec:
        """Return the term plus `values`, which run by class code and then by cell."""
        axes, offsets = [class_axis, *self.axes], self.parameters.offsets
        size = math.prod(axis.code_count for axis in axes)
        totals = offsets.values.copy() if offsets else np.zeros(size)
        totals[: values.size] += values.ravel()
        return self.with_parameters(offsets=Factor(axes, totals))


def combine_offsets(terms: Sequence[TermSpec]) -> list[TermSpec]:
    """Add the offsets of each term of weight 0 to the last other term on the same axes."""
    combined = [term for term in terms if term.parameters.weight]
    indices = {term.axes: index for index, term in enumerate(combined)}
    for term in terms:
        if not term.parameters.weight and (offsets := term.parameters.offsets):
            if (index := indices.setdefault(term.axes, len(combined))) == len(combined):
                combined.append(term)
            else:
                combined[index] = combined[index].add_offsets(offsets.axes[0], offsets.values)
    return combined


class ModelStructure(NamedTuple):
    """The result of model selection, before the terms are counted on all rows."""

    kind: Method
    terms: tuple[TermSpec, ...]
    alpha: float
    # Shape (class_count,).
    bias: FloatArray | None = None
    # Candidates that can be evaluated only on the counts of all rows.
    deferred_terms: tuple[TermSpec, ...] = ()

    @property
    def all_terms(self) -> tuple[TermSpec, ...]:
        return self.terms + self.deferred_terms
