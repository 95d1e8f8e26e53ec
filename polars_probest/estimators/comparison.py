"""`compare`: an event's rate in each level of a variable, against that in a baseline."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.estimators.base import Estimator, create_float_columns
from polars_probest.estimators.groups import factorize_keys
from polars_probest.estimators.survey_design import read_weight_sums, select_independent_sample
from polars_probest.exceptions import ProbError
from polars_probest.execution.constraints import require_sample_size
from polars_probest.execution.request import EVENT_COUNT, EVENT_PREFIX, CountRequest
from polars_probest.execution.weights import COUNT
from polars_probest.schema.axis import Axis, BinnedAxis
from polars_probest.schema.levels import cast_levels, convert_to_python_values
from polars_probest.schema.variables import get_dtype_category
from polars_probest.stats.comparison_layout import ComparisonLayout
from polars_probest.stats.comparisons import compute_comparisons
from polars_probest.stats.design import SamplingDesign
from polars_probest.stats.effects import EffectMeasure
from polars_probest.validation import format_values, validate_choice


@dataclass(frozen=True, kw_only=True)
class ComparisonEstimator(Estimator):
    """The last `given` variable of the request is the one whose levels are compared."""

    baseline: Any = None
    measure: EffectMeasure = "difference"

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_choice("measure", self.measure, EffectMeasure)

    def accepts_lazy_cells(self, request: CountRequest) -> bool:
        return False

    def get_value_names(self, request: CountRequest) -> list[str]:
        estimate_names = ["prob", "baseline_prob", "effect", *self.interval_names]
        test_names = ["p_value", "p_adjusted"]
        return [COUNT, "total", *estimate_names, *test_names, "baseline_count", "baseline_total"]

    def validate_request(self, request: CountRequest) -> None:
        require_sample_size(pl.DataFrame(), request.weights, "`compare`")
        super().validate_request(request)

    def compute_estimates[Frame: (pl.DataFrame, pl.LazyFrame)](
        self, cells: Frame, request: CountRequest, design: SamplingDesign | None
    ) -> pl.LazyFrame:
        assert isinstance(cells, pl.DataFrame)
        cells = require_sample_size(cells, request.weights, "`compare`")
        if design is None:
            cells, design = select_independent_sample(cells, request.weights)
        table, layout = self._create_layout(cells, request)
        totals, events = read_weight_sums(cells), read_weight_sums(cells, EVENT_PREFIX)
        estimates = compute_comparisons(
            layout, totals, events, design, self.measure, self.ci or 0.95
        )
        columns = create_float_columns(estimates)
        for name, measure in ("count", EVENT_COUNT), ("total", COUNT):
            sums = layout.sum_by_level(cells[measure].to_numpy())
            for prefix, side in zip(["", "baseline_"], sums, strict=True):
                columns.append(pl.Series(prefix + name, side).cast(cells[COUNT].dtype))
        table = table.hstack(columns)
        return (table if layout.is_baseline is None else table.filter(~layout.is_baseline)).lazy()

    def _create_layout(
        self, cells: pl.DataFrame, request: CountRequest
    ) -> tuple[pl.DataFrame, ComparisonLayout]:
        """Return the keys of each level, and how `cells` nest in the levels."""
        *given, by = request.get_axes("given")
        adjust: list[Axis] = request.get_axes("adjust")
        slots = factorize_keys(cells, [*given, by, *adjust])
        slot_keys = cells[slots.representative_indices]
        levels = factorize_keys(slot_keys, [*given, by])
        keys = slot_keys[levels.representative_indices][[axis.key for axis in (*given, by)]]
        is_baseline = None if self.baseline is None else self._find_baseline(keys, by)
        pools, blocks = factorize_keys(slot_keys, [*given, *adjust]), factorize_keys(keys, given)
        return keys, ComparisonLayout(slots, levels, pools, blocks, is_baseline, bool(adjust))

    def _find_baseline(self, table: pl.DataFrame, by: Axis) -> NDArray[np.bool_]:
        """Return whether each row of `table` is the baseline's level, or the bin that holds it."""
        if (cell := _find_cell(self.baseline, by)) is not None:
            is_baseline = (table[by.key] == cell).fill_null(False)
            if is_baseline.any():
                return is_baseline.to_numpy()
        cells = table[by.key].drop_nulls().unique().sort()
        is_binned = isinstance(by, BinnedAxis)
        levels = by.format_cells(cells.to_frame()) if is_binned else convert_to_python_values(cells)
        raise ProbError(
            f"the baseline {self.baseline!r} does not occur in {by.name!r}; choose one of its "
            f"levels: {format_values(levels) or 'it has none'}"
        )


def _find_cell(value: object, axis: Axis) -> pl.Series | None:
    """Return the cell of `value`, or None if it is not comparable with the values of `axis`."""
    values = pl.Series(axis.key, [value])
    if get_dtype_category(values.dtype) != get_dtype_category(axis.variable.dtype):
        return None
    if not isinstance(axis, BinnedAxis):
        return cast_levels(values, axis.variable.dtype)
    return axis.bind_variable(replace(axis.variable, dtype=values.dtype)).compute_cells(values)
