"""Validate the hyperparameters, and select a model structure on the training sample."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.weights import is_known_distribution
from polars_probest.models.factors.terms import ScoringParameters
from polars_probest.models.selection import constants, design
from polars_probest.models.selection.compression import limit_bin_count
from polars_probest.models.selection.cross_validation import CrossValidator
from polars_probest.models.selection.design import Hyperparameters, ModelStructure, TermSpec
from polars_probest.models.selection.search import search_weighted_structure
from polars_probest.models.selection.training import TrainingSample
from polars_probest.schema.axis import Axis, BinnedAxis, CategoricalAxis
from polars_probest.schema.numeric_domain import is_binnable_dtype
from polars_probest.validation import (
    format_values,
    validate_choice,
    validate_integer,
    validate_number,
)

_JOINT_ALPHAS = 0.1, 1.0
_JOINT_CUT_PENALTY = 8
_MAX_JOINT_ENTRY_COUNT = 2_000_000


def select_structure(training: TrainingSample, options: Hyperparameters) -> ModelStructure:
    weights, feature_count, alpha = training.scan.weights, len(training.features), options.alpha
    is_known = is_known_distribution(weights)
    if options.model == "naive":
        parameters = ScoringParameters("naive", max_bins=options.max_bins or 0)
        axes = _limit_axes(training, training.main_effect_axes, options.max_bins)
        terms = tuple(TermSpec((axis,), parameters) for axis in axes)
        default_alpha = 0.0 if is_known else 1.0
        return ModelStructure("naive", terms, default_alpha if alpha is None else alpha)
    exceeds_order = options.interactions is not None and feature_count > options.interactions
    allows_joint = options.model == "auto" and not (exceeds_order or options.monotone)
    # Weights without a sample size allow no cross-validation: they specify the joint table.
    is_table = is_known or (weights and not weights.kind and feature_count <= 2)
    if options.model == "joint" or (allows_joint and is_table):
        return _create_joint_structure(training, alpha or 0, options.max_bins)
    training.require_sample_size('choosing tables (unlike model="joint" or "naive")')
    if options.max_bins is None and options.interactions == 1 and training.class_count == 2:
        options = options._replace(max_bins=constants.DEFAULT_SCORECARD_BIN_COUNT)
    validator = CrossValidator.from_sample(training)
    candidates = [search_weighted_structure(training, validator, options)]
    # Random folds cannot detect that a joint table extrapolates its last time bin.
    has_time = any(feature.dtype in (pl.Date, pl.Datetime) for feature in training.features)
    if allows_joint and feature_count > 3 and not (has_time or options.max_bins):
        alphas = _JOINT_ALPHAS if alpha is None else [alpha]
        candidates += _evaluate_joint_structures(training, validator, alphas)
    return min(candidates, key=lambda candidate: candidate[1])[0]


def _evaluate_joint_structures(
    training: TrainingSample, validator: CrossValidator, alphas: Sequence[float]
) -> Iterator[tuple[ModelStructure, float]]:
    """Yield a joint structure and its penalized loss per alpha, unless the table is sparse."""
    term = TermSpec(
        tuple(map(training.intern_axis, training.joint_axes)), ScoringParameters("joint")
    )
    max_cell_count = min(validator.row_count / 4, _MAX_JOINT_ENTRY_COUNT / validator.class_count)
    codes = pl.DataFrame([*map(validator.get_codes, term.axes)], orient="col")
    if codes.hash_rows().n_unique() <= max_cell_count:
        # The edges were fitted on the held-out rows.
        optimism_penalty = _JOINT_CUT_PENALTY * sum(map(len, training.cuts.values()))
        for alpha in alphas:
            loss = validator.compute_term_loss(validator.compute_scores(term, alpha))
            yield _create_joint_structure(training, alpha), 1.02 * loss + 2 + optimism_penalty


def _create_joint_structure(
    training: TrainingSample, alpha: float, max_bins: int | None = None
) -> ModelStructure:
    axes = _limit_axes(training, training.joint_axes, max_bins)
    for axis in axes if max_bins else ():
        level_count = training.intern_axis(axis).missing_code
        if max_bins and isinstance(axis, CategoricalAxis) and level_count > max_bins:
            raise ProbError(
                f"a joint table cannot group the {level_count:,} levels of {axis.name!r} into "
                f'max_bins={max_bins}; group them with an expression, or use model="weighted"'
            )
    return ModelStructure("joint", (TermSpec(axes, ScoringParameters("joint")),), alpha)


def _limit_axes(
    training: TrainingSample, axes: tuple[Axis, ...], max_bins: int | None
) -> tuple[Axis, ...]:
    """Replace each of `axes` that has more than `max_bins` bins or integer levels."""
    if not max_bins:
        return axes
    sizes = (
        axis.bin_count if isinstance(axis, BinnedAxis) else training.intern_axis(axis).missing_code
        for axis in axes
    )
    return tuple(
        limit_bin_count(training, axis, max_bins) if size > max_bins else axis
        for axis, size in zip(axes, sizes, strict=True)
    )


def validate_hyperparameters(training: TrainingSample, options: Hyperparameters) -> None:
    model, interactions, monotone = options.model, options.interactions, options.monotone
    validate_choice("model", model, design.ModelChoice)
    if options.alpha is not None:
        validate_number("alpha", options.alpha)
    if options.max_bins is not None:
        validate_integer("max_bins", options.max_bins, 2, 1000)
    features = {feature.name: feature for feature in training.features}
    if interactions is not None:
        validate_integer("interactions", interactions, 1, 10**6)
        if model == "joint" and interactions < len(features):
            raise ProbError(
                f'model="joint" is one table of {len(features)} features, which '
                f"interactions={interactions} forbids; remove one of the two options"
            )
    if not isinstance(monotone, Mapping | None):
        raise ProbError(f"`monotone` must be {{feature: 1 or -1}}; got {monotone!r}")
    for name, direction in (monotone or {}).items():
        if name not in features:
            raise ProbError(
                f"`monotone` names {name!r}, but the features are {format_values(features)}"
            )
        if direction not in (1, -1) or isinstance(direction, bool):
            raise ProbError(f"`monotone[{name!r}]` must be 1 or -1; got {direction!r}")
        dtype, axis = features[name].dtype, training.fixed_axes.get(name)
        is_discrete = isinstance(axis, CategoricalAxis) and name in training.declared_names
        if dtype != pl.Boolean and (is_discrete or not is_binnable_dtype(dtype)):
            raise ProbError(
                f"`monotone` requires a binned feature, but {name!r} is discrete ({dtype}); "
                "cast it to a number, and do not set its `bins` to None"
            )
        if model in ("joint", "naive"):
            raise ProbError(f'`monotone` requires model="weighted" or "auto"; got {model!r}')
