"""A model is an intercept, a list of terms and a decision rule."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.count_table import CountTable
from polars_probest.execution.scan import AnyFrame, Backend, Scan
from polars_probest.execution.weights import COUNT
from polars_probest.models.factors import decision
from polars_probest.models.factors.class_counts import EncodedClassCounts
from polars_probest.models.factors.terms import LookupResult, Method, Term
from polars_probest.schema.axis import Axis, CategoricalAxis, CodeArray, FloatArray
from polars_probest.schema.levels import convert_to_python_values
from polars_probest.schema.variables import Variable

# The kernel's fused gather and add, which halves the time of a prediction.
type GatherLoop = Callable[[FloatArray, CodeArray, FloatArray], None]

# The probabilities of a smoothed model are clipped to this range inside (0, 1).
PROBABILITY_BOUNDS = 1e-300, 1 - 2**-53


@dataclass(frozen=True, eq=False)
class Model:
    """score(class) = intercept(class) + the sum over terms of score(class, the row's cell)."""

    kind: Method
    features: tuple[Variable, ...]
    class_counts: CountTable
    # One per term, over its features and the target.
    tables: tuple[CountTable, ...]
    alpha: float
    terms: tuple[Term, ...] = ()
    # The intercept minus the log prior, by class label.
    bias: dict[Any, float] = field(default_factory=dict)
    priors: decision.Priors | None = None
    costs: decision.Costs | None = None
    # The label as the user gave it, or None for the last class.
    positive_class: object = None
    drops_missing: bool = False
    backend: Backend = "auto"

    @property
    def target(self) -> Variable:
        return self.class_axis.variable

    @cached_property
    def class_axis(self) -> CategoricalAxis:
        [axis] = self.class_counts.axes
        return CategoricalAxis(axis.variable, self.class_counts.get_occupied_cells()[axis.key])

    @cached_property
    def classes(self) -> list[Any]:
        return convert_to_python_values(self.class_axis.levels)

    @cached_property
    def positive_index(self) -> int:
        return decision.parse_positive_class(self.positive_class, self.classes)

    @cached_property
    def frequencies(self) -> FloatArray:
        return decision.normalize_counts(self.class_counts.get_occupied_cells()[COUNT].to_numpy())

    @cached_property
    def prior(self) -> FloatArray:
        if self.priors is None:
            return self.frequencies
        return decision.parse_priors(self.priors, self.classes)

    @cached_property
    def intercept(self) -> FloatArray:
        bias: FloatArray = np.array([self.bias.get(label, 0.0) for label in self.classes])
        return decision.compute_safe_log(self.prior) + bias

    @cached_property
    def cost_matrix(self) -> FloatArray | None:
        return None if self.costs is None else decision.parse_costs(self.costs, self.classes)

    @cached_property
    def axes(self) -> list[Axis]:
        """The distinct axes of all terms."""
        return list(dict.fromkeys(axis for term in self.terms for axis in term.counts.axes))

    @property
    def used_features(self) -> list[Variable]:
        names = {axis.name for axis in self.axes}
        return [feature for feature in self.features if feature.name in names]

    @property
    def is_smoothed(self) -> bool:
        return bool(self.alpha) and len(self.classes) > 1

    @property
    def count_dtype(self) -> pl.DataType:
        return self.class_counts.frame[COUNT].dtype

    def get_bindable_variables(self, features: Sequence[Variable]) -> list[Variable]:
        """Return `features` as they are bound to other frames; an unused one accepts any dtype."""
        tables = {axis.name: table for table in self.tables for axis in table.axes}
        return [
            tables[feature.name].get_bindable_variable(feature.name)
            if feature.name in tables
            else replace(feature, dtype=pl.Null())
            for feature in features
        ]

    def encode_tables(self) -> list[EncodedClassCounts]:
        """Encode `tables`. Equal axes become one object, so that each column is encoded once."""
        sample_size = self.class_counts.sample_size
        ratio = 1.0 if sample_size is None else sample_size / self.class_counts.total_weight
        shared_axes: dict[object, Axis] = {}
        encoded = []
        for table in self.tables:
            cells = get_nonzero_cells(table)
            axes = [axis for axis in table.axes if axis.name != self.target.name]
            for axis in axes:
                if axis.identity not in shared_axes:
                    shared_axes[axis.identity] = axis.fit_categories(cells[axis.key])
            axes = [shared_axes[axis.identity] for axis in axes]
            encoded.append(self.encode_cells(cells, axes)._replace(effective_size_ratio=ratio))
        return encoded

    def encode_cells(self, cells: pl.DataFrame, axes: Sequence[Axis]) -> EncodedClassCounts:
        """Encode `cells`, the frame of a count table over `axes` and the target."""
        *codes, classes = (axis.encode_cells(cells[axis.key]) for axis in (*axes, self.class_axis))
        weights = cells[COUNT].to_numpy().astype(float)
        return EncodedClassCounts(axes, codes, classes, weights, len(self.classes))

    def create_scan(self, frame: AnyFrame) -> Scan:
        """Return an unbound scan of `frame` with the variables and options of training."""
        scan = Scan.from_frame(
            frame, nulls="drop" if self.drops_missing else None, backend=self.backend
        )
        variables = *self.get_bindable_variables(self.features), self.target
        scan = replace(scan, weights=self.class_counts.weights)
        return scan.select_variables(variables, [self.target])

    def look_up_terms(self, codes: Mapping[Axis, CodeArray]) -> list[LookupResult]:
        return [term.look_up_cells([codes[a] for a in term.counts.axes]) for term in self.terms]

    def compute_probabilities(
        self, lookups: Sequence[LookupResult], row_count: int, add_scores: GatherLoop | None = None
    ) -> FloatArray:
        """Return probabilities of shape (class_count, row_count), from one lookup per term."""
        if self.priors is None and lookups and lookups[0].cells.probabilities is not None:
            return lookups[0].cells.probabilities.take(lookups[0].indices, axis=1)
        scores = np.repeat(self.intercept[:, None], row_count, axis=1)
        for cells, indices in lookups:
            if add_scores:
                add_scores(cells.scores, indices, scores)
            else:
                scores += cells.scores.take(indices, axis=1)
        decision.apply_softmax(scores)
        return scores.clip(*PROBABILITY_BOUNDS, out=scores) if self.is_smoothed else scores

    def normalize_scores(self, scores: FloatArray) -> FloatArray:
        """Shift each cell's `scores` so that they equal log P(class | cell) - log P(class)."""
        scores = scores.astype(float) - scores.max(axis=0)
        return np.asarray(scores - np.log(np.average(np.exp(scores), 0, self.frequencies)))

    def compute_log_odds(self, scores: FloatArray) -> FloatArray:
        """Return the log-odds of the positive class, from `scores` of shape (2, ...)."""
        return np.asarray(scores[self.positive_index] - scores[1 - self.positive_index])

    def require_two_classes(self, operation: str) -> None:
        if len(self.classes) != 2:
            raise ProbError(
                f"{operation} requires two classes, but {self.target.name!r} has "
                f"{len(self.classes):,}; use `tables` and `explain`, or fit a Boolean target"
            )

    def predict_class_indices(self, probabilities: FloatArray) -> CodeArray:
        return decision.select_min_cost_classes(probabilities, self.cost_matrix)

    def label_values(self, values: Iterable[float]) -> dict[Any, float]:
        """Return `values`, which has one element per class, as a dict by class label."""
        return dict(zip(self.classes, map(float, values), strict=True))


def get_nonzero_cells(table: CountTable) -> pl.DataFrame:
    """Return the occupied cells of `table`, and skip sorting if all cells are occupied."""
    return table.frame if table.frame[COUNT].to_numpy().all() else table.get_occupied_cells()
