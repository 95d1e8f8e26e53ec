"""The input of model selection: the resolved variables, a sample, and the features' axes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution import inspection, sampling
from polars_probest.execution import weights as weighting
from polars_probest.execution.constraints import MAX_FLOAT_LEVEL_COUNT
from polars_probest.execution.count_table import CountTable
from polars_probest.execution.executor import fit_axes
from polars_probest.execution.parallel import map_in_parallel
from polars_probest.execution.scan import Scan
from polars_probest.models.factors.class_counts import EncodedClassCounts
from polars_probest.models.selection import discretization
from polars_probest.models.selection.copies import collapse_copies
from polars_probest.models.selection.design import ModelChoice
from polars_probest.models.selection.discretization import RankedFeature
from polars_probest.models.selection.scoring import validate_class_count
from polars_probest.schema import variables
from polars_probest.schema.axis import Axis, BinnedAxis, CategoricalAxis, CodeArray, FloatArray
from polars_probest.schema.binning.specs import BinsByVariable, IntoBins, SupervisedBins, parse_bins
from polars_probest.schema.expression_analysis import find_source_columns
from polars_probest.schema.levels import MAX_INTEGER_LEVEL_COUNT
from polars_probest.schema.numeric_domain import is_binnable_dtype
from polars_probest.schema.variables import Variable
from polars_probest.stats.folds import validate_groups

_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE, _MAX_SAMPLE_VALUE_COUNT = 10_000, 100_000, 5_000_000
# If the sample is not all rows, every fifth sampled row is a holdout row.
_HOLDOUT_INTERVAL = 5
_MAX_INDEPENDENT_COPY_COUNT = 1.05
# A known distribution is binned as finely as a sample of this size.
_KNOWN_DISTRIBUTION_SIZE = 1e8


@dataclass(frozen=True, eq=False)
class TrainingSample:
    scan: Scan
    target: Variable
    features: tuple[Variable, ...]
    # The names of the variables that `bins` mentions.
    declared_names: frozenset[str]
    # Its groups are held out whole.
    fold_variable: Variable | None = None
    # Whether the terms of a weighted model are searched.
    searches_terms: bool = False
    # If False, only the holdout rows are sampled, which nearly halves the time of a naive fit.
    is_used_for_selection: bool = True
    # The axes that do not depend on the target. The other features get supervised edges.
    fixed_axes: dict[str, Axis] = field(default_factory=dict)
    # Set by `with_rows`, to override what would be sampled from `scan`.
    _fixed_sample: tuple[sampling.Sample, float] | None = None
    _class_axis: CategoricalAxis | None = None
    # The axes without outer edges. Compression may remove their inner ones too.
    open_ended_axes: set[Axis] = field(default_factory=set, init=False)
    _ranked_features: dict[Variable, RankedFeature] = field(default_factory=dict, init=False)
    _codes: dict[Axis, CodeArray] = field(default_factory=dict, init=False)
    _interned_axes: dict[object, Axis] = field(default_factory=dict, init=False)

    @classmethod
    def from_scan(
        cls,
        scan: Scan,
        target: object,
        features: object,
        bins: IntoBins,
        folds: object = None,
        *,
        model: ModelChoice = "joint",
        sorts_features: bool = False,
    ) -> TrainingSample:
        """Resolve the arguments. With `sorts_features`, the features are ordered by name."""
        label = variables.resolve_single_variable("target", target, scan.schema)
        fold_variable = None if folds is None else _resolve_fold_variable(folds, scan.schema)
        groups = [fold_variable] if fold_variable else []
        resolved = _resolve_features(features, scan, label, groups)
        if sorts_features:
            resolved = tuple(sorted(resolved, key=lambda feature: feature.name))
        resolved += (label,)
        for variable in resolved:
            if variable.dtype.is_nested():
                raise ProbError(
                    f"column {variable.name!r} has the nested dtype {variable.dtype}; "
                    "remove it, or extract a scalar from it with an expression"
                )
        (*inputs, label), declared = inspection.resolve_bins(scan, bins, resolved, (), "supervised")
        scan = scan.select_variables((*inputs, label), [label])
        required = scan.required_variables or (label,)
        scan = replace(scan, variables=(*groups, *scan.variables))
        scan = replace(scan, required_variables=required).make_repeatable()
        if features is None:
            inspection.check_numeric_text(scan, [v for v in inputs if v.name not in declared])

        def parse_specs(is_binned: Callable[[Variable], bool]) -> BinsByVariable:
            return parse_bins(bins, [*inputs, label], [*filter(is_binned, inputs)], "supervised")

        def has_supervised_bins(specs: BinsByVariable) -> bool:
            return any(isinstance(spec, SupervisedBins) for spec in specs.values())

        declared_specs = parse_specs(lambda _: False)
        if declared_specs.get(label.name):
            raise ProbError(
                f"the target {label.name!r} cannot be binned; derive classes with an expression"
            )
        training = cls(
            scan,
            label,
            tuple(inputs),
            frozenset(declared_specs),
            fold_variable,
            model in ("auto", "weighted"),
        )
        if not (model != "naive" or has_supervised_bins(parse_specs(training._is_always_binned))):
            training = replace(training, is_used_for_selection=False)
        specs = parse_specs(training._is_binned)
        needs_sample = has_supervised_bins(specs) and not training.is_used_for_selection
        if needs_sample and not training.sample.contains_all_rows:
            # The holdout rows showed that an integer feature needs supervised edges.
            training = replace(training, is_used_for_selection=True)
        fixed = tuple(v for v in inputs if not isinstance(specs.get(v.name), SupervisedBins))
        for axis in fit_axes(replace(scan, variables=fixed), specs):
            training.fixed_axes[axis.name] = axis
        return training

    @cached_property
    def _collapsed_sample(self) -> tuple[sampling.Sample, float]:
        if self._fixed_sample:
            return self._fixed_sample
        max_size = compute_max_sample_size(self.scan)
        size = max_size if self.is_used_for_selection else max_size // _HOLDOUT_INTERVAL
        sample = sampling.draw_sample(self.scan, self.target.key, max_size, size)
        self.validate_class_count(sample.rows[self.target.key].n_unique())
        if self.fold_variable:
            validate_groups(self.get_groups(sample.rows))
        if self.scan.weights and not weighting.is_sample(self.scan.weights):
            return sample, 1.0
        keys = [feature.key for feature in self.features]
        rows, copy_count = collapse_copies(sample.rows, keys, self.target.key)
        return sample._replace(rows=rows), copy_count

    @property
    def sample(self) -> sampling.Sample:
        """The sampled rows, with one row for each set of copies. It is drawn on first use."""
        return self._collapsed_sample[0]

    @property
    def copy_count(self) -> float:
        """The estimated mean number of times that a row occurs among all rows."""
        return self._collapsed_sample[1]

    @property
    def has_independent_holdout(self) -> bool:
        """Whether there are unsampled rows, and they share no group or copies with sampled ones."""
        is_dependent = self.fold_variable or self.copy_count > _MAX_INDEPENDENT_COPY_COUNT
        return not (self.sample.contains_all_rows or is_dependent)

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The sampled rows that model selection uses."""
        rows = self.sample.rows
        return rows.filter(~self._is_holdout) if self.has_independent_holdout else rows

    @property
    def holdout_rows(self) -> pl.DataFrame:
        """The sampled rows that model selection does not use, if `has_independent_holdout`."""
        rows = self.sample.rows
        return rows.filter(self._is_holdout) if self.is_used_for_selection else rows

    @cached_property
    def _is_holdout(self) -> pl.Series:
        position = pl.int_range(pl.len()).over(self.target.key) + 1
        return self.sample.rows.select(position % _HOLDOUT_INTERVAL == 0).to_series()

    def with_rows(
        self, rows: pl.DataFrame, class_axis: CategoricalAxis | None = None
    ) -> TrainingSample:
        """Return a sample of exactly `rows`, with no reference to the source frame."""
        sample = sampling.Sample(rows, np.inf, self.sample.ranges), self.copy_count
        scan = self.scan.detach_source()
        return replace(self, scan=scan, _fixed_sample=sample, _class_axis=class_axis)

    def get_groups(self, rows: pl.DataFrame | None = None) -> pl.Series:
        """Return the values of `fold_variable` in `rows`, by default in the sampled rows."""
        assert self.fold_variable
        rows = self.rows if rows is None else rows
        return rows.select(self.fold_variable.build_value_expression()).to_series()

    @cached_property
    def supervised_features(self) -> list[Variable]:
        return [feature for feature in self.features if feature.name not in self.fixed_axes]

    def validate_class_count(self, class_count: int) -> None:
        name = self.target.name
        if not class_count:
            raise ProbError(
                f"there are no rows to learn {name!r} from: the frame is empty, or every row has a "
                'null label, a weight of 0 or, with nulls="drop", a missing feature'
            )
        is_continuous = self.target.dtype.is_float() and name not in self.declared_names
        if is_continuous and class_count > MAX_FLOAT_LEVEL_COUNT:
            raise ProbError(
                f"the float target {name!r} has over {MAX_FLOAT_LEVEL_COUNT} distinct values; "
                f"derive classes with an expression, or pass bins={{{name!r}: None}}"
            )
        validate_class_count(self.target, class_count)

    def is_undeclared_integer(self, feature: Variable) -> bool:
        """Return whether `feature` is an integer that a term may treat as ordinal or nominal."""
        return feature.dtype.is_integer() and feature.name not in self.declared_names

    def _is_always_binned(self, feature: Variable) -> bool:
        return is_binnable_dtype(feature.dtype) and not self.is_undeclared_integer(feature)

    def _is_binned(self, feature: Variable) -> bool:
        if not self.is_undeclared_integer(feature):
            return is_binnable_dtype(feature.dtype)
        column = self.sample.rows[feature.key]
        return column.n_unique() - column.has_nulls() > MAX_INTEGER_LEVEL_COUNT

    @cached_property
    def class_axis(self) -> CategoricalAxis:
        labels = self.sample.rows[self.target.key]
        return self._class_axis or CategoricalAxis(self.target).fit_categories(labels)

    @property
    def class_count(self) -> int:
        return len(self.class_axis.levels)

    @cached_property
    def class_indices(self) -> CodeArray:
        return self.get_codes(self.class_axis).astype(np.intp)

    @cached_property
    def weights(self) -> FloatArray:
        """Each row's weight, in effective rows of the sample."""
        weights: FloatArray = self.rows[weighting.WEIGHT].to_numpy()
        if weighting.is_known_distribution(self.scan.weights):
            return weights * (_KNOWN_DISTRIBUTION_SIZE / weights.sum())
        self.require_sample_size("choosing bins")
        return weights

    @property
    def row_weights(self) -> FloatArray:
        """Each row's contribution to the counts of all rows."""
        return self.rows[sampling.ROW_WEIGHT].to_numpy()

    @property
    def expansion_weights(self) -> FloatArray:
        """Each row's Horvitz-Thompson weight."""
        return self.rows[sampling.EXPANSION_WEIGHT].to_numpy()

    def require_sample_size(self, purpose: str) -> None:
        """Raise unless the weights define a sample size. Integer weights may be survey weights."""
        weights = self.scan.weights
        if weights is None or weighting.is_sample(weights):
            return
        if weights.kind:
            raise ProbError(weighting.format_sample_size_error(weights, purpose))
        name, hint = weights.variable.name, weighting.WEIGHT_KIND_HINT
        raise ProbError(f"{purpose} depends on the kind of the weights {name!r}; {hint}")

    def intern_axis(self, axis: Axis) -> Axis:
        """Return `axis` with the sample's categories, as one object per axis identity."""
        if axis.identity not in self._interned_axes:
            self._interned_axes[axis.identity] = axis.fit_categories(self.rows[axis.key])
        return self._interned_axes[axis.identity]

    def get_codes(self, axis: Axis) -> CodeArray:
        if axis not in self._codes:
            column = self.rows[axis.key]
            bound_axis = axis.bind_variable(replace(axis.variable, dtype=column.dtype))
            self._codes[axis] = axis.encode_cells(bound_axis.compute_cells(column))
        return self._codes[axis]

    def create_binned_axis(
        self, feature: Variable, cuts: CodeArray, is_bounded: bool = True
    ) -> Axis:
        """Create an interned axis from `cuts`. Unless `is_bounded`, it has no outer edges."""
        ranked, column = self.get_ranked_feature(feature), self.rows[feature.key]
        # A date beyond the outer edges counts as unseen, so dates need them.
        is_bounded = is_bounded or not len(cuts) or feature.dtype in (pl.Date, pl.Datetime)
        axis = self.intern_axis(ranked.create_axis(cuts, is_bounded))
        if not is_bounded:
            self.open_ended_axes.add(axis)
        # The ranks give the codes, unless edges were rounded together or values are not finite.
        has_all_cuts = axis.missing_code == len(cuts) + 1 + 2 * is_bounded
        is_finite = len(ranked.ranks) + column.null_count() == len(column)
        if (
            axis not in self._codes
            and has_all_cuts
            and is_finite
            and not column.dtype.is_temporal()
        ):
            self._codes[axis] = ranked.compute_bin_indices(cuts, is_bounded, axis.missing_code)
        return axis

    def coarsen_axis(self, axis: Axis, starts: CodeArray) -> Axis:
        """Return an interned axis on which each run of the codes of `axis` from `starts` is one."""
        if len(starts) == axis.code_count:
            return axis
        assert isinstance(axis, BinnedAxis)
        edges = tuple(axis.edges[start - 1] for start in starts[1:-2].tolist())
        coarse_axis = self.intern_axis(replace(axis, edges=edges))
        if coarse_axis not in self._codes:
            codes = np.searchsorted(starts, np.arange(axis.code_count), "right") - 1
            self._codes[coarse_axis] = codes.astype(np.uint32)[self.get_codes(axis)]
        return coarse_axis

    def get_class_counts(self, axes: Sequence[Axis]) -> EncodedClassCounts:
        codes = [*map(self.get_codes, axes)]
        return EncodedClassCounts(axes, codes, self.class_indices, self.weights, self.class_count)

    @property
    def holds_exact_counts(self) -> bool:
        """Whether `count_sampled_rows` equals a count of the source, which also normalizes -0.0."""
        axes = *self.fixed_axes.values(), self.class_axis
        has_float_levels = any(
            isinstance(axis, CategoricalAxis) and axis.variable.dtype.is_float() for axis in axes
        )
        return self.sample.contains_all_rows and not (self.scan.weights or has_float_levels)

    def count_sampled_rows(self, axes: Sequence[Axis]) -> CountTable:
        """Count on `axes`, the target's last, from cached codes and without a query."""
        feature_axes = [*map(self.intern_axis, axes[:-1])]
        counts = self.get_class_counts(feature_axes)._replace(weights=self.row_weights).to_dense()
        classes, *codes = indices = counts.nonzero()
        cells = [
            axis.decode_codes(axis_codes)
            for axis, axis_codes in zip(
                (*feature_axes, self.class_axis), (*codes, classes), strict=True
            )
        ]
        cells.append(pl.Series(weighting.COUNT, counts[indices].astype(np.int64)))
        return CountTable(tuple(axes), pl.DataFrame(cells), None)

    def get_ranked_feature(self, feature: Variable) -> RankedFeature:
        if feature not in self._ranked_features:
            value_range = self.sample.ranges.get(feature.name)
            ranked = RankedFeature.from_sample(self.rows, feature, value_range)
            self._ranked_features[feature] = ranked
        return self._ranked_features[feature]

    @cached_property
    def cuts(self) -> dict[str, CodeArray]:
        """The optimal univariate cuts of each supervised feature, by name."""
        if not self.supervised_features:
            return {}
        classes, weights = self.class_indices, self.weights
        # The search also has smoothed terms, so a coarser grid of candidates suffices for it.
        candidate_count = discretization.MAX_CANDIDATE_COUNT
        if self.searches_terms:
            candidate_count = int(np.clip(len(classes) ** 0.5 / 2, 32, candidate_count))

        groups = (
            self.get_groups().rank("dense").fill_null(0).to_numpy() if self.fold_variable else None
        )

        def find_cuts(feature: Variable) -> tuple[str, CodeArray]:
            ranked, feature_weights = self.get_ranked_feature(feature), weights
            if groups is not None and len(rows := ranked.row_indices):
                # A run of one group and class along the feature is one independent observation.
                is_new = (np.diff(groups[rows]) != 0) | (np.diff(classes[rows]) != 0)
                feature_weights = weights * (1 + is_new.sum()) / len(rows)
            cuts = discretization.find_optimal_cuts(
                ranked, classes, feature_weights, None, candidate_count
            )
            return feature.name, cuts

        return dict(map_in_parallel(find_cuts, self.supervised_features))

    @cached_property
    def main_effect_axes(self) -> tuple[Axis, ...]:
        return self._create_axes(list(self.cuts.values()))

    @cached_property
    def joint_axes(self) -> tuple[Axis, ...]:
        """Each feature's axis in the joint table of all features."""
        if not self.supervised_features or len(self.features) > 3:
            return self.main_effect_axes
        ranked = [*map(self.get_ranked_feature, self.supervised_features)]
        codes = [self.get_codes(self.intern_axis(axis)) for axis in self.fixed_axes.values()]
        cuts = discretization.find_joint_cuts(ranked, self.class_indices, self.weights, codes)
        return self._create_axes(cuts)

    def _create_axes(self, cuts: Sequence[CodeArray]) -> tuple[Axis, ...]:
        """Return an axis per feature, given the `cuts` of each supervised feature."""
        axes = dict(self.fixed_axes)
        for feature, feature_cuts in zip(self.supervised_features, cuts, strict=True):
            axes[feature.name] = self.create_binned_axis(feature, feature_cuts)
        return tuple(axes[feature.name] for feature in self.features)


def compute_max_sample_size(scan: Scan) -> int:
    size = _MAX_SAMPLE_VALUE_COUNT // len(scan.variables)
    return int(np.clip(size, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))


def _resolve_fold_variable(folds: object, schema: pl.Schema) -> Variable:
    """Resolve `folds` under a new name, because it can also be a feature."""
    variable = variables.resolve_single_variable("folds", folds, schema)
    name = variables.make_unique_name(f"{variable.name} (folds)", schema)
    return replace(variable, name=name, expression=variable.source_expression)


def _resolve_features(
    features: object, scan: Scan, target: Variable, groups: Sequence[Variable]
) -> tuple[Variable, ...]:
    """Resolve `features`. A source column of `target` leaks it, so it must be named explicitly."""
    schema, target_columns = scan.schema, set(target.source_columns)
    if features is None:
        weight_columns = scan.weights.variable.source_columns if scan.weights else []
        excluded = {target.name, *target_columns, *weight_columns}
        excluded.update(*(group.source_columns for group in groups))
        columns = inspection.list_scalar_columns(schema, excluded)
        return variables.resolve_required_variables("features", columns, schema)
    resolved = []
    for item in features if isinstance(features, list | tuple) else [features]:
        is_selector = isinstance(item, pl.Expr) and find_source_columns(item) is None
        for feature in variables.resolve_variables("features", item, schema):
            if not is_selector or target_columns.isdisjoint(feature.source_columns):
                resolved.append(feature)
    return tuple(resolved) or variables.resolve_required_variables("features", [], schema)
