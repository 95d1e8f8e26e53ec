"""The sum of several terms on one grid."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polars_probest.models.factors.merged_axis import MergedAxis
from polars_probest.models.factors.model import Model
from polars_probest.models.factors.terms import Term
from polars_probest.schema.axis import Axis, CodeArray, FloatArray
from polars_probest.schema.grid import compute_flat_indices


@dataclass(frozen=True, eq=False)
class MergedTermTable:
    """`cells` has the shape (axis_count, cell_count), and results (class_count, cell_count)."""

    model: Model
    terms: Sequence[Term]
    merged_axes: Sequence[MergedAxis]

    @classmethod
    def from_terms(
        cls, model: Model, terms: Sequence[Term], names: Iterable[str]
    ) -> MergedTermTable:
        axes = [axis for term in terms for axis in term.counts.axes]
        groups = ([axis for axis in axes if axis.name == name] for name in names)
        return cls(model, terms, [*map(MergedAxis.from_axes, groups)])

    @property
    def axes(self) -> list[Axis]:
        return [axis for merged_axis in self.merged_axes for axis in merged_axis.axes]

    @property
    def cell_count(self) -> int:
        return math.prod(axis.cell_count for axis in self.merged_axes)

    def enumerate_cells(self, indices: Sequence[CodeArray] = ()) -> CodeArray:
        """Return the Cartesian product of `indices`, one array per merged axis; by default all."""
        indices = indices or [np.arange(axis.cell_count) for axis in self.merged_axes]
        grid = np.array(np.meshgrid(*indices, indexing="ij", copy=False), np.uint32)
        return grid.reshape(len(indices), math.prod(map(len, indices)))

    def get_codes(self, axes: Sequence[Axis], cells: CodeArray) -> list[CodeArray]:
        positions = {axis.name: position for position, axis in enumerate(self.merged_axes)}
        pairs = ((axis, positions[axis.name]) for axis in axes)
        return [self.merged_axes[index].get_codes(axis)[cells[index]] for axis, index in pairs]

    def compute_observed_mask(self, merged_axis: MergedAxis) -> NDArray[np.bool_]:
        """Return a mask of the cells of `merged_axis` in which every term has counted a row."""
        is_observed = np.ones(merged_axis.cell_count, bool)
        for counts in (term.counts for term in self.terms):
            for axis, mask in zip(counts.axes, counts.compute_observed_masks(), strict=True):
                if axis.name == merged_axis.name:
                    is_observed &= mask[merged_axis.get_codes(axis)]
        return is_observed

    def count_bins(self, merged_axis: MergedAxis) -> int:
        """Count the bins between the edges of `merged_axis`, and the occupied ones beyond them."""
        assert merged_axis.bins
        bins, is_observed = merged_axis.bins, self.compute_observed_mask(merged_axis)
        outer_cells = [-bins.missing_code - 1, -2]
        return bins.bin_count + int(is_observed[outer_cells].sum())

    def compute_scores(self, cells: CodeArray) -> FloatArray:
        scores = np.zeros((len(self.model.classes), cells.shape[1]))
        for term in self.terms:
            term_cells, indices = term.look_up_cells(self.get_codes(term.counts.axes, cells))
            scores += self.model.normalize_scores(term_cells.scores).take(indices, axis=1)
        return scores

    def compute_counts(self, cells: CodeArray) -> FloatArray:
        """Return the counts of `cells`, or NaN for one that every term pools with other cells."""
        counts = np.full((len(self.model.classes), cells.shape[1]), np.nan)
        for term in self.terms:
            axes = term.counts.axes
            indices = compute_flat_indices(axes, self.get_codes(axes, cells))
            term_counts = term.counts.to_dense().reshape(len(counts), -1)
            is_exact = (np.bincount(indices)[indices] == 1) | ~term_counts.any(axis=0)[indices]
            counts[:, is_exact] = term_counts[:, indices[is_exact]]
        return counts

    def compute_probabilities(self, cells: CodeArray) -> FloatArray:
        """Return the model's probabilities in `cells`. The table must contain all terms."""
        model = self.model
        codes = dict(zip(model.axes, self.get_codes(model.axes, cells), strict=True))
        return model.compute_probabilities(model.look_up_terms(codes), cells.shape[1])


def merge_terms_by_features(model: Model) -> list[MergedTermTable]:
    """Return one table per distinct set of features."""
    groups: dict[frozenset[str], list[Term]] = {}
    for term in model.terms:
        groups.setdefault(frozenset(axis.name for axis in term.counts.axes), []).append(term)
    return [
        MergedTermTable.from_terms(model, terms, (axis.name for axis in terms[0].counts.axes))
        for terms in groups.values()
    ]


def merge_all_terms(model: Model) -> MergedTermTable:
    names = (feature.name for feature in model.used_features)
    return MergedTermTable.from_terms(model, model.terms, names)
