"""`with_rate`: give each row the rate of its group, optionally from the other folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from polars_probest.estimators.groups import factorize_each_key, factorize_keys
from polars_probest.estimators.rates import RateEstimator
from polars_probest.estimators.survey_design import read_weight_sums
from polars_probest.exceptions import ProbError
from polars_probest.execution.constraints import require_sample_size
from polars_probest.execution.determinism import Determinism, get_determinism
from polars_probest.execution.executor import execute_request, fit_edges
from polars_probest.execution.factor import Factor
from polars_probest.execution.fitted_columns import add_fitted_column
from polars_probest.execution.parser import parse_request, resolve_event
from polars_probest.execution.request import EVENT_PREFIX, CountRequest, Role
from polars_probest.execution.row_encoder import RowEncoder
from polars_probest.execution.scan import AnyFrame, Scan
from polars_probest.execution.weights import COUNT
from polars_probest.schema.axis import Axis, CategoricalAxis, CodeArray, FloatArray
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.variables import (
    Variable,
    make_unique_name,
    resolve_required_variables,
    resolve_single_variable,
    validate_new_column_names,
)
from polars_probest.stats.folds import assign_group_folds, assign_random_folds
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.shrinkage import shrink_rates
from polars_probest.validation import validate_integer

MAX_FOLD_COUNT = 100
# Folds repeat a random pattern of this prime length, so that a row's index determines its fold.
_FOLD_PATTERN_LENGTH = 65_521

# From rows with the internal columns of the keys to their rates.
type _RateLookup = Callable[[pl.DataFrame], pl.Series]


def add_rate_column(
    scan: Scan,
    event: object,
    given: object,
    bins: IntoBins,
    name: str,
    shrink: bool | float,
    folds: object,
    seed: int,
) -> AnyFrame:
    if not isinstance(name, str):
        raise ProbError(f"`name` must be a string; got {name!r}")
    validate_new_column_names(scan.schema, [name], "pass another `name`")
    roles: dict[Role, Sequence[Variable]] = {
        "given": resolve_required_variables("given", given, scan.schema)
    }
    generator = np.random.default_rng(validate_integer("seed", seed, 0, 2**64 - 1))
    fold_pattern = None
    if isinstance(folds, str | pl.Expr):
        roles["fold"] = [resolve_single_variable("folds", folds, scan.schema)]
    elif folds is not None:
        fold_count = validate_integer("folds", folds, 2, MAX_FOLD_COUNT)
        fold_pattern = assign_random_folds(_FOLD_PATTERN_LENGTH, fold_count, generator)
    request = parse_request(scan, roles, bins, event=resolve_event(scan, event))
    RateEstimator(shrink=shrink).validate_request(request)
    column = _RateColumn(
        replace(request, scan=request.scan.detach_source()), name, shrink, fold_pattern
    )
    if isinstance(scan.source, pl.DataFrame):
        return column.add_in_memory(scan.source)
    assert isinstance(scan.source, pl.LazyFrame)
    return add_fitted_column(scan.source, column)


@dataclass(frozen=True, eq=False)
class _RateColumn:
    """Implements `FittedColumn`."""

    request: CountRequest
    name: str
    shrink: bool | float
    fold_pattern: CodeArray | None

    def add_in_memory(self, frame: pl.DataFrame) -> pl.DataFrame:
        # The variables are evaluated once, for both the counts and the lookup.
        rows = replace(self.request.scan, source=frame).collect_rows()
        if self.fold_pattern is not None:
            rows = rows.hstack(
                [pl.Series(self._fold.key, np.resize(self.fold_pattern, rows.height))]
            )
        return frame.with_columns(self._fit_lookup(rows)(rows))

    def is_repeatable(self, frame: pl.LazyFrame) -> bool:
        # A different order would put a row in two folds, and leak its event into its rate.
        required = Determinism.SAME_ROWS if self.fold_pattern is None else Determinism.SAME_ORDER
        return get_determinism(replace(self.request.scan, source=frame).build_plan()) >= required

    def fit_stream(self, frame: pl.LazyFrame) -> _RateLookup:
        rows = replace(self.request.scan, source=frame).build_plan()
        return self._fit_lookup(self._add_folds(rows, ""))

    def add_input_columns(self, frame: pl.LazyFrame, prefix: str) -> pl.LazyFrame:
        variables = (axis.variable for axis in self.request.axes)
        keys = (variable.source_expression.alias(prefix + variable.key) for variable in variables)
        return self._add_folds(frame.with_columns(keys), prefix)

    @cached_property
    def _fold(self) -> Variable:
        names = [variable.name for variable in self.request.scan.variables]
        return Variable(make_unique_name("fold", names), pl.UInt8())

    def _add_folds(self, rows: pl.LazyFrame, prefix: str) -> pl.LazyFrame:
        if self.fold_pattern is None:
            return rows
        name = prefix + self._fold.key
        fold = pl.lit(pl.Series(self.fold_pattern)).gather(pl.col(name) % _FOLD_PATTERN_LENGTH)
        return rows.with_row_index(name).with_columns(fold.alias(name))

    def _fit_lookup(self, rows: AnyFrame) -> _RateLookup:
        """Count `rows`, which hold the internal columns and the fold."""
        fold_axes = () if self.fold_pattern is None else (CategoricalAxis(self._fold),)
        scan = self.request.scan
        scan = replace(scan, variables=(*scan.variables, *(axis.variable for axis in fold_axes)))
        grouping_sets = [(*self.request.axes, *fold_axes)]
        request = fit_edges(
            replace(self.request, scan=scan.bind_evaluated_rows(rows), grouping_sets=grouping_sets)
        )
        cells = execute_request(request)[0].frame
        cells = require_sample_size(cells, scan.weights, "`shrink`") if self.shrink else cells
        fold_ids = cells[self._fold.key].to_numpy() if fold_axes else None
        if cells.height and (group_axes := request.get_axes("fold")):
            fold_ids = assign_group_folds(cells[group_axes[0].key])
        rates = self._compute_rates(cells, request.get_axes("given"), fold_ids)
        factor = Factor.from_cells(
            request.axes, cells, rates, np.nan, scan.config.max_dense_factor_cell_count
        )
        row_count = rows.height if isinstance(rows, pl.DataFrame) else int(cells[COUNT].sum())
        encoder = RowEncoder(factor.axes, min(row_count, 2**20), scan.backend, scan.config)
        return lambda batch: factor.gather_column(batch, encoder).alias(self.name)

    @np.errstate(divide="ignore", invalid="ignore")
    def _compute_rates(
        self, cells: pl.DataFrame, given: Sequence[Axis], fold_ids: CodeArray | None
    ) -> FloatArray:
        """Return the rate of each of `cells`, from its group's cells in the other folds."""
        groups, has_folds = factorize_keys(cells, given, is_sorted=False), fold_ids is not None
        variables = (
            factorize_each_key(cells[groups.representative_indices], given) if self.shrink else []
        )
        fold_count, flat_indices = 1, groups.group_ids
        if fold_ids is not None:
            fold_count = int(fold_ids.max(initial=0)) + 1
            flat_indices = fold_ids.astype(np.intp) * groups.group_count + groups.group_ids
        slots = GroupIndex(flat_indices, fold_count * groups.group_count)
        totals, events = read_weight_sums(cells), read_weight_sums(cells, EVENT_PREFIX)
        sums = np.array(
            [*map(slots.sum_by_group, [events.weights, totals.weights, totals.squares])]
        )
        sums = sums.reshape(3, fold_count, groups.group_count)
        rates = np.empty((fold_count, groups.group_count))
        for fold in range(fold_count):
            # Summed anew, because subtracting a fold from the total would leave rounding errors.
            is_included = (np.arange(fold_count) != fold)[:, None] | (not has_folds)
            event_weights, weights, squares = sums.sum(axis=1, where=is_included)
            rates[fold], overall_rate = event_weights / weights, event_weights.sum() / weights.sum()
            if self.shrink:
                sizes = np.nan_to_num(weights**2 / squares)
                rates[fold] = shrink_rates(self.shrink, rates[fold], sizes, overall_rate, variables)
            elif has_folds:
                rates[fold, weights == 0] = overall_rate
        return rates.ravel()[flat_indices]
