"""The chart of an `Evaluation`: ROC curve, calibration curve and cost per threshold."""

from typing import Any

import polars as pl

from polars_probest.plot import style
from polars_probest.plot.dimensions import (
    Dimension,
    build_group_columns,
    build_tooltips,
    encode_color,
)
from polars_probest.plot.formatting import (
    format_count,
    format_fixed,
    format_levels,
    format_percent,
    format_value,
)
from polars_probest.plot.scales import create_linear_scale, create_percent_scale
from polars_probest.plot.spec import ChartSpec, Layer, concat_specs, set_title
from polars_probest.plot.style import DOT, TRANSPARENT, Spec

# Three such panels are under 1,000 pixels wide.
_PANEL_SIZE = style.Size(220, 220)
# Points with equal `x` must be connected in row order.
_ROW_ORDER = {"order": style.encode_quantitative("index")}


def plot_evaluation(evaluation: Any, title: str | None) -> style.Chart:
    """Draw the public attributes of `evaluation`, an `Evaluation`."""
    thresholds, calibration = evaluation.thresholds, evaluation.calibration
    classes = thresholds["class"].unique()
    area = f"{'mean AUC' if len(classes) > 1 else 'AUC'} {format_fixed(evaluation.auc)}"
    roc_columns = "false_positive_rate", "recall", "threshold"
    max_probability = calibration["predicted", "observed"].to_numpy().max()
    specs = {
        f"ROC: {area}": _build_curve_spec(thresholds, 1, DOT | TRANSPARENT, *roc_columns),
        "Calibration": _build_curve_spec(
            calibration, max_probability, DOT, "predicted", "observed"
        ),
    }
    if not thresholds["cost"].has_nulls():
        threshold, cost = thresholds["threshold", "cost"].sort("cost", maintain_order=True).row(0)
        optimum = "never chosen" if threshold > 1 else f"at {format_percent(threshold)}"
        specs[f"Minimum cost: {format_value(cost)}, {optimum}"] = _build_cost_spec(thresholds)
    subject = "each class against the rest"
    if len(classes) == 1:
        subject = f"positive class: {format_levels(classes)[0]}"
    counts = evaluation.confusion["count"]
    total = format_count(float(counts.sum()))
    size = f"a weight of {total}" if counts.dtype.is_float() else f"{total} rows"
    note = (
        f"{subject}; {size}; accuracy {evaluation.accuracy:.3f}; log-loss {evaluation.log_loss:.3f}"
    )
    return set_title(concat_specs(specs, 3), title, "Classifier performance", note)


def _build_curve_spec(table: pl.DataFrame, high: float, dot: Spec, *columns: str) -> ChartSpec:
    """Draw the second of `columns` against the first from 0 to `high`, and the diagonal."""
    points, color_encoding = _select_points(table, *columns)
    x_scale, y_scale = (create_percent_scale(name.replace("_", " "), high) for name in columns[:2])
    position = x_scale.encode_channel("x", "x") | y_scale.encode_channel("y", "y")
    diagonal = pl.DataFrame({"x": x_scale.domain, "y": y_scale.domain})
    layers = [
        Layer(diagonal, style.DASHED_RULE | {"type": "line", "strokeWidth": 1}, position),
        Layer(points, style.LINE, position | color_encoding | _ROW_ORDER),
        Layer(points, dot, position | color_encoding, has_tooltips=True),
    ]
    return ChartSpec(layers, _PANEL_SIZE)


def _build_cost_spec(thresholds: pl.DataFrame) -> ChartSpec:
    points, color_encoding = _select_points(thresholds, "threshold", "cost")
    # Thresholds are in descending order, and the first is infinite.
    x_scale = create_percent_scale("threshold", min(1, 1.02 * points["x"][1]))
    costs = points["y"].to_numpy()
    y_scale = create_linear_scale("cost per row", min(0, costs.min()), costs.max())
    points = points.with_columns(pl.col("x").clip(*x_scale.domain))
    # Each cost applies down to the next threshold, and the last one down to 0.
    steps = pl.concat([points, points[-1:].with_columns(pl.col("index") + 1, x=0.0)])
    encoding = x_scale.encode_channel("x", "x") | y_scale.encode_channel("y", "y") | color_encoding
    layers = [
        Layer(steps, style.STEP_LINE, encoding | _ROW_ORDER),
        Layer(points, DOT | TRANSPARENT, encoding, has_tooltips=True),
        Layer(points[int(costs.argmin())], DOT | {"size": 90}, encoding, has_tooltips=True),
    ]
    return ChartSpec(layers, _PANEL_SIZE)


def _select_points(table: pl.DataFrame, *columns: str) -> tuple[pl.DataFrame, Spec]:
    """Return points at the first two of `columns` with tooltips, and their color encoding."""
    classes = Dimension.from_columns("class", table["class"])
    color = classes if len(classes) > 1 else None
    texts = {name.replace("_", " "): [*map(format_value, table[name])] for name in columns}
    tooltips = build_tooltips([classes], texts)
    points = table.select(tooltips, *build_group_columns(color), x=columns[0], y=columns[1])
    return points.with_row_index(), encode_color(color)
