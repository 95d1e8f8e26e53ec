"""Chart specs for the result frames of `rate`, `compare`, `quantiles` and `drift`.

`groups` are the dimensions of the key columns, and `unit` is the unit of the column `total`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_probest.plot import formatting
from polars_probest.plot.dimensions import Dimension
from polars_probest.plot.estimates import EstimatePlot, select_estimates
from polars_probest.plot.formatting import (
    format_count,
    format_p_value,
    format_percent,
    format_value,
)
from polars_probest.plot.positions import PositionScale
from polars_probest.plot.scales import ContinuousScale, create_linear_scale, create_percent_scale
from polars_probest.plot.spec import EMPTY_SPEC, ChartSpec
from polars_probest.plot.style import CHART_SIZE
from polars_probest.plot.ticks import compute_log_ticks
from polars_probest.stats.effects import EffectMeasure

# A variable that changed entirely, such as a date, would compress all other bars.
_MAX_DRAWN_PSI = 1


def build_rate_spec(
    result: pl.DataFrame, groups: Sequence[Dimension], unit: str, outcome: Dimension | None = None
) -> ChartSpec:
    """Draw the rate of one event, or the probability of each level of `outcome`."""
    if not (total := float(result["total"].sum())):
        return EMPTY_SPEC
    estimates, sizes = select_estimates(result), _get_sizes(result, unit)
    overall = float(result["count"].sum()) / total
    references = {} if outcome or not groups else {f"overall {format_percent(overall)}": overall}
    low, high = _compute_range(estimates, *references.values())
    # The axis omits 0 if including it would hide the differences.
    start = low if low > high * 0.85 else 0
    scale = create_percent_scale("probability" if outcome else "rate", high, start)
    annotations = {
        scale.title: [*map(format_percent, result["prob"])],
        sizes.name: [*map(format_count, sizes)],
    }
    return EstimatePlot(estimates, scale, annotations, references, sizes).build_spec(
        groups, outcome
    )


def build_comparison_spec(
    result: pl.DataFrame, groups: Sequence[Dimension], unit: str, measure: EffectMeasure
) -> ChartSpec:
    if result.is_empty():
        return EMPTY_SPEC
    estimates, sizes = select_estimates(result, "effect"), _get_sizes(result, unit)
    name = measure.replace("_", " ")
    if measure == "difference":
        estimates, formatter, references = estimates * 100, _format_points, {"no effect": 0}
        scale = create_linear_scale(
            "difference, in percentage points", *_compute_range(estimates, 0)
        )
    else:
        formatter, references = _format_ratio, {"no effect": 1}
        low, high = np.exp(_compute_range(estimates.select(pl.all().log()), 0)) * [1 / 1.1, 1.1]
        scale = ContinuousScale(name, [low, high], "log", compute_log_ticks(low, high, 300))
    annotations = {
        name: [*map(formatter, estimates["value"])],
        "rate": [*map(format_percent, result["prob"])],
        "baseline": [*map(format_percent, result["baseline_prob"])],
        sizes.name: [*map(format_count, sizes)],
        "adjusted p" if result.height > 1 else "p": [*map(format_p_value, result["p_adjusted"])],
    }
    plot = EstimatePlot(estimates, scale, annotations, references, sizes, formatter=formatter)
    return plot.build_spec(groups)


def build_quantile_spec(
    result: pl.DataFrame, groups: Sequence[Dimension], unit: str, variable_name: str
) -> ChartSpec:
    if not result["total"].sum():
        return EMPTY_SPEC
    series = Dimension.from_columns("percentile", result["q"])
    names = (f"p{format_value(100 * level, 8)}" for level in series.levels["value"])
    series = replace(series, labels=formatting.make_labels_unique(names)).convert_to_enum()
    values, sizes = select_estimates(result, "quantile"), _get_sizes(result, unit)
    scale, estimates, labels = _position_quantiles(values, variable_name)
    texts, size_texts = labels["value"].to_list(), [*map(format_count, sizes)]
    if "low" in values or not groups:
        annotations = {"value": texts, sizes.name: size_texts}
        intervals = (
            [f"{low} to {high}" for _, low, high in labels.rows()] if "low" in values else []
        )
        plot = EstimatePlot(estimates, scale, annotations, interval_texts=intervals)
        return plot.build_spec(groups, series) if groups else plot.build_spec([series])
    labeled_series = enumerate(series.labels if len(series) < 8 else [])
    annotations = {label: series.mask_texts(texts, code) for code, label in labeled_series}
    annotations[sizes.name] = series.mask_texts(size_texts, 0)
    plot = EstimatePlot(estimates, scale, annotations, sizes=sizes, mark_type="range")
    return plot.build_spec(groups, series)


def build_drift_spec(result: pl.DataFrame) -> ChartSpec:
    estimates = result.select(value="psi")
    low, high = _compute_range(estimates, 0, 0.3)
    scale = create_linear_scale("population stability index", low, min(high, _MAX_DRAWN_PSI))
    annotations = {
        "PSI": [*map(formatting.format_fixed, result["psi"])],
        "distance": [*map(format_percent, result["distance"])],
        "p": [*map(format_p_value, result["p_value"])],
    }
    references = {"0.1": 0.1, "0.25": 0.25}
    plot = EstimatePlot(estimates, scale, annotations, references, mark_type="bar")
    spec = plot.build_spec([Dimension.from_labels("variable", result["variable"])])
    return spec.add_notes("by convention, below 0.1 is stable and above 0.25 is a large shift")


def _format_points(effect: float | None) -> str:
    return format_percent(effect and effect / 100, "+").rstrip("%")


def _format_ratio(effect: float | None) -> str:
    return f"{effect:.2f}" if effect and 0.1 < effect < 10 else format_value(effect)


def _get_sizes(result: pl.DataFrame, unit: str) -> pl.Series:
    """Return the column `rows` of `result` if it is known, and otherwise `total` named `unit`."""
    # A key column may be named `rows` too, but keys precede `total`.
    if "rows" in result.columns[result.columns.index("total") :] and not result["rows"].has_nulls():
        return result["rows"]
    return result["total"].alias(unit)


def _compute_range(estimates: pl.DataFrame, *required_values: float) -> tuple[float, float]:
    """Return the range of `estimates` and `required_values`, without outlying interval bounds."""
    values, included = estimates.to_numpy(), [*required_values]
    is_finite = np.isfinite(values)
    if is_finite.any():
        magnitudes = np.where(is_finite, abs(values), 0)
        median_bound = np.median(magnitudes.max(axis=1)[is_finite.any(axis=1)])
        limit = 3 * max(magnitudes[:, 0].max(), median_bound)
        included += values[is_finite].clip(-limit, limit).tolist()
    return min(included, default=0), max(included, default=0)


def _position_quantiles(
    values: pl.DataFrame, name: str
) -> tuple[ContinuousScale, pl.DataFrame, pl.DataFrame]:
    """Return one scale for all columns of `values`, and each value's position and label."""
    stacked = Dimension.from_columns(name, pl.concat(values.get_columns()))
    scale, stacked_positions = _create_quantile_scale(stacked)
    positions, labels = (
        pl.DataFrame(
            column.to_numpy().reshape(values.width, -1).tolist(), values.columns, orient="col"
        )
        for column in (stacked_positions, stacked.build_column())
    )
    # A null bound leaves the interval open at that end.
    open_bounds = (
        pl.when(values[column].is_null()).then(limit).otherwise(column).alias(column)
        for column, limit in [("low", -np.inf), ("high", np.inf)]
        if column in values
    )
    return scale, positions.with_columns(open_bounds), labels


def _create_quantile_scale(quantiles: Dimension) -> tuple[ContinuousScale, pl.Series]:
    """Return a scale for `quantiles` of any ordered dtype, and the position of each row."""
    values = quantiles.levels["value"].to_physical().cast(pl.Float64).to_numpy()
    values = values[np.isfinite(values)]
    is_log = bool(len(values) and 0 < values.min() < values.max() / 50)
    scale = PositionScale.from_dimension(quantiles, CHART_SIZE.height, is_log=is_log)
    if not scale:
        # Values that are equal as floats are spaced evenly.
        ticks = {float(code): label for code, label in enumerate(quantiles.labels)}
        domain = [-0.5, len(quantiles) - 0.5]
        positions = pl.Series(quantiles.codes, dtype=pl.Float64)
        return ContinuousScale(quantiles.name, domain, ticks=ticks), positions
    low, high = np.log(scale.domain) if scale.type == "log" else scale.domain
    padded = np.array([low, high]) + np.array([-0.03, 0.03]) * (high - low)
    domain = (np.exp(padded) if scale.type == "log" else padded).tolist()
    return replace(scale, domain=domain, has_grid=True), scale.positions["x_mid"]
