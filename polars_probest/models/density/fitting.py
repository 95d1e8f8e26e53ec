"""Fit a density model: choose its structure on a sample, then count all rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.automatic import select_automatic_variables
from polars_probest.execution.drivers import run_aggregator
from polars_probest.execution.sampling import EXPANSION_WEIGHT, draw_sample
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import (
    WEIGHT,
    is_known_distribution,
)
from polars_probest.models.density import learning
from polars_probest.models.density.binning import fit_marginals
from polars_probest.models.density.counting import TreeAggregator, encode_states
from polars_probest.models.density.kernel import try_load_kernel
from polars_probest.models.density.marginal import Marginal
from polars_probest.models.density.mixture import Mixture
from polars_probest.models.density.model import DensityModel
from polars_probest.models.density.regression import fit_regression
from polars_probest.models.density.tables import WeightedStates, find_distinct_rows
from polars_probest.progress import track_progress
from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.schema.binning.specs import BinsByVariable, IntoBins
from polars_probest.schema.variables import get_dtype_category
from polars_probest.validation import format_values, validate_integer

MAX_VARIABLE_COUNT = 256
_SAMPLE_VALUE_COUNT, _SAMPLE_ROW_COUNT_RANGE = 10**6, (20_000, 100_000)
# A row that repeats more often is a common combination of values, however improbable.
_MAX_COPY_COUNT = 50
_MIN_IDENTIFIER_ROW_COUNT = 10
# These estimate the work of a fit, which decides whether loading the kernel pays.
_TYPICAL_ROUND_COUNT, _TYPICAL_TREE_COUNT = 50, 10


def fit_density_model(scan: Scan, variables: object, bins: IntoBins, seed: int) -> DensityModel:
    rng = np.random.default_rng(validate_integer("seed", seed, 0, 2**64 - 1))
    scan, specs = select_automatic_variables(scan, variables, bins, max_count=MAX_VARIABLE_COUNT)
    rows, contains_all_rows = _draw_training_rows(scan, rng)
    scan, identifiers = _drop_identifiers(scan, rows, specs)
    rows = rows[[*(variable.key for variable in scan.variables), WEIGHT]]
    originals = np.arange(rows.height)
    if not is_known_distribution(scan.weights):
        originals = find_original_rows(rows.drop(WEIGHT))
    original_count = len(np.unique(originals))
    marginals = fit_marginals(scan, specs, original_count, rows.height / original_count)

    weights = rows[WEIGHT].to_numpy()
    weights = weights * min(original_count / rows.height, marginals[0].row_count / weights.sum())
    folds = (rng.permutation(rows.height) % learning.FOLD_COUNT)[originals]
    states = encode_states(scan, marginals, rows)
    ensemble = _learn_ensemble(scan, marginals, states, weights, folds, rng)
    if not contains_all_rows:
        ensemble = run_aggregator(scan, TreeAggregator(scan.detach_source(), marginals, ensemble))
    mixture = Mixture(
        np.concat([member.weights for member in ensemble]) / len(ensemble),
        [tree for member in ensemble for tree in member.trees],
    )
    regression = fit_regression(marginals, rows, WeightedStates(states, weights), rng)
    return DensityModel(marginals, mixture, regression, identifiers, scan.backend)


def find_original_rows(rows: pl.DataFrame) -> CodeArray:
    """Return each row's own index or, if it is a copy, the index of the first row that equals it.

    Equal rows are copies if independent columns would rarely give their values even once.
    """
    first_index = pl.first("index").over(pl.struct(pl.exclude("index")))
    first_indices = rows.with_row_index().select(first_index).to_series().to_numpy()
    repeat_counts = np.bincount(first_indices)[first_indices]
    if repeat_counts.max() == 1:
        return first_indices
    value_counts = rows.select(pl.len().over(pl.nth(i)).alias(str(i)) for i in range(rows.width))
    probabilities = (value_counts.to_numpy() / rows.height).prod(axis=1)
    expected_counts = probabilities * (1 / repeat_counts).sum()
    is_copy = (expected_counts < 0.25) & (repeat_counts <= _MAX_COPY_COUNT)
    return np.where(is_copy, first_indices, np.arange(rows.height))


def _draw_training_rows(scan: Scan, rng: np.random.Generator) -> tuple[pl.DataFrame, bool]:
    """Return a sample with the column `WEIGHT`, and whether it is equivalent to all rows."""
    size = int(np.clip(_SAMPLE_VALUE_COUNT // len(scan.variables), *_SAMPLE_ROW_COUNT_RANGE))
    weights = scan.weights and replace(scan.weights, kind=scan.weights.kind or "frequency")
    sample = draw_sample(replace(scan, weights=weights), None, size)
    if sample.rows.is_empty():
        raise ProbError("cannot fit a density to no rows; the frame is empty or all weights are 0")
    if not is_known_distribution(weights):
        return sample.rows, sample.contains_all_rows
    # Folds need rows, so a known distribution is represented by draws from it.
    probabilities = sample.rows[EXPANSION_WEIGHT].to_numpy()
    indices = rng.choice(len(probabilities), size, p=probabilities / probabilities.sum())
    return sample.rows[indices].with_columns(pl.lit(1.0).alias(WEIGHT)), False


def _drop_identifiers(
    scan: Scan, rows: pl.DataFrame, specs: BinsByVariable
) -> tuple[Scan, list[str]]:
    """Return `scan` without the identifiers that `specs` does not mention, and their names."""
    rows = rows[[variable.key for variable in scan.variables]]
    rows = rows[np.unique(find_original_rows(rows))]
    names = [v.name for v in scan.variables if v.name not in specs and _is_identifier(rows[v.key])]
    if len(names) == len(scan.variables):
        raise ProbError(
            f"every variable is an identifier, whose values do not repeat: {format_values(names)}; "
            "to model one anyway, name it in `bins`"
        )
    return replace(scan, variables=tuple(v for v in scan.variables if v.name not in names)), names


def _is_identifier(column: pl.Series) -> bool:
    values = column.drop_nulls()
    if len(values) < _MIN_IDENTIFIER_ROW_COUNT:
        return False
    if get_dtype_category(values.dtype) == "text" or values.dtype == pl.Binary:
        return values.n_unique() > 0.8 * len(values)
    if not values.dtype.is_integer() or values.n_unique() < len(values):
        return False
    # Independent draws of a quantity would have had this many ties.
    median_gap = np.median(np.diff(values.sort().cast(pl.Float64).to_numpy()))
    return bool(median_gap and len(values) / (3 * median_gap) > _MIN_IDENTIFIER_ROW_COUNT)


def _learn_ensemble(
    scan: Scan,
    marginals: Sequence[Marginal],
    states: CodeArray,
    weights: FloatArray,
    folds: CodeArray,
    rng: np.random.Generator,
) -> list[Mixture]:
    first_indices, indices = find_distinct_rows(states.T)
    fold_weights = np.zeros((learning.FOLD_COUNT, len(first_indices)))
    np.add.at(fold_weights, (folds, indices), weights)
    visit_count = len(first_indices) * _TYPICAL_ROUND_COUNT
    uses_kernel = try_load_kernel(
        visit_count, len(states) * _TYPICAL_TREE_COUNT, scan.backend, scan.config
    )
    with track_progress("fitting", "rounds") as advance:
        return learning.MixtureLearner(
            states.take(first_indices, 1),
            fold_weights,
            [len(marginal.state_probabilities) for marginal in marginals],
            [min(m.axis.ordered_code_count, len(m.state_probabilities)) for m in marginals],
            rng,
            uses_kernel,
            advance,
        ).learn_ensemble()
