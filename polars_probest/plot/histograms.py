"""Histograms and cumulative curves of one variable.

`bins` is a frame with the positions of a `PositionScale`, `prob`, and the bar height `value`.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from polars_probest.plot import style
from polars_probest.plot.dimensions import (
    GROUP_COLUMNS,
    MAX_PANEL_COUNT,
    Dimension,
    build_group_columns,
    build_tooltips,
    encode_color,
)
from polars_probest.plot.estimates import EstimatePlot, select_estimates
from polars_probest.plot.formatting import format_count, format_intervals, format_percent
from polars_probest.plot.positions import IS_OVERFLOW, PositionScale
from polars_probest.plot.scales import ContinuousScale, create_linear_scale, create_percent_scale
from polars_probest.plot.spec import ChartSpec, Layer, create_text_layer
from polars_probest.plot.style import Spec

type Statistic = Literal["probability", "density", "cumulative share"]

_HEIGHT_COLUMNS = pl.col("^(value|low|high)$")


@dataclass(frozen=True)
class HistogramLayers:
    """Builds layers of bins on `x_scale` and `y_scale`, with one series per level of `color`."""

    x_scale: PositionScale
    y_scale: ContinuousScale
    color: Dimension | None

    @property
    def line_encoding(self) -> Spec:
        return (
            self.x_scale.encode_channel("x", "x")
            | self.y_scale.encode_channel("y")
            | encode_color(self.color)
        )

    @property
    def bar_encoding(self) -> Spec:
        return self.line_encoding | {"x2": {"field": "x2"}, "y2": {"datum": 0}}

    def build_tooltip_layer(self, bins: pl.DataFrame) -> Layer:
        mark = {"type": "rect"} | style.TRANSPARENT
        return Layer(bins, mark, self.bar_encoding | encode_color(None), has_tooltips=True)

    def build_outlines(self, bins: pl.DataFrame) -> list[Layer]:
        """Draw each series of `bins` as one step area, which can overlap and has no seams."""
        points = compute_step_points(bins)
        opacity = 1 if not self.color else 0.15 if len(self.color) <= 4 else 0
        area = style.STEP_LINE | {"type": "area", "opacity": opacity}
        line = style.STEP_LINE | {"strokeWidth": 1.8 if self.color else 0.6}
        return [Layer(points, mark, self.line_encoding) for mark in (area, line)]

    def build_overflow_bars(self, bins: pl.DataFrame) -> list[Layer]:
        """Draw the overflow rows of `bins`. Their width is arbitrary, so `prob` is printed."""
        bins, band = bins.filter(IS_OVERFLOW, pl.col("prob") > 0), pl.struct("x_mid", "^panel$")
        labels = bins.with_columns(
            text=pl.Series([*map(format_percent, bins["prob"])], dtype=pl.String),
            value=pl.max("value").over(band),
            offset=-4 - 14 * pl.int_range(pl.len()).reverse().over(band),
        ).filter(pl.len().over(band) <= 6)
        encoding = self.x_scale.encode_channel("x", "x_mid") | self.y_scale.encode_channel("y")
        encoding |= encode_color(self.color) if self.color else {}
        bar = {"type": "rect", "opacity": 0.55}
        return [
            Layer(self.dodge_bars(bins), bar, self.bar_encoding, has_tooltips=True),
            create_text_layer(labels, encoding, baseline="bottom", dy={"expr": "datum.offset"}),
        ]

    def dodge_bars(self, bins: pl.DataFrame, fill_ratio: float = 1) -> pl.DataFrame:
        """Divide the central `fill_ratio` of each bin among the levels of `color`."""
        index = pl.col("color").to_physical() if self.color else pl.lit(0)
        start, end, series_count = pl.col("x"), pl.col("x2"), len(self.color) if self.color else 1

        def interpolate(offset: float) -> pl.Expr:
            fraction = (1 - fill_ratio) / 2 + fill_ratio * (index + offset) / series_count
            if self.x_scale.type == "log":
                return start * (end / start) ** fraction
            return start + (end - start) * fraction

        return bins.with_columns(x=interpolate(0.0), x_mid=interpolate(0.5), x2=interpolate(1.0))


def build_histogram_spec(
    result: pl.DataFrame, x: Dimension, group: Dimension | None, statistic: Statistic, unit: str
) -> ChartSpec:
    """Draw `prob` of `result` over `x` for each level of `group`. `unit` is the unit of `count`."""
    is_small = np.zeros(result.height, bool)
    if group:
        sizes = np.bincount(group.codes, result["count"])
        # Below this size, sampling noise makes spikes that would set the range of the y axis.
        min_size = min(100, sizes.max() / 4) if unit == "rows" else sizes.max() / 20
        is_small = (sizes < min_size)[group.codes]
        pairs = zip(group.labels, map(format_count, sizes), strict=True)
        prefix = "n =" if unit == "rows" else unit
        group = replace(group, labels=[f"{label} ({prefix} {size})" for label, size in pairs])
    has_panels = group and len(style.PALETTE) < len(group) <= MAX_PANEL_COUNT
    color, panel = (None, group) if has_panels else (group, None)
    size = style.PANEL_SIZE if panel else style.CHART_SIZE
    bins = select_estimates(result).with_columns(
        build_tooltips([group, x], format_cells(result)),
        *build_group_columns(color, panel),
        prob="value",
        is_missing=x.missing_mask[x.codes],
        is_small=is_small,
        level=x.codes,
    )
    if statistic == "cumulative share":
        series = pl.struct(GROUP_COLUMNS, "is_missing")
        bins = bins.with_columns(value=pl.col("prob").cum_sum().over(series, order_by="level"))
        bins = bins.drop("low", "high", strict=False)
    x_scale = PositionScale.from_dimension(x, size.width) if x.is_binned or len(x) > 2 else None
    if not x_scale:
        title = "probability" if statistic == "density" else statistic
        plot = EstimatePlot.from_proportions(bins.select(_HEIGHT_COLUMNS), title)
        return plot.build_spec([x, group] if group else [x])
    bins = bins.hstack(x_scale.positions)
    if statistic == "cumulative share":
        return ChartSpec(_build_cumulative_layers(bins, x_scale, color), size)
    layers = _build_bar_layers(bins, x, x_scale, color, statistic, size.width)
    note = "small groups do not set the y axis, and are clipped at its top"
    return ChartSpec(layers, size, [note] if is_small.any() else [])


def _build_bar_layers(
    bins: pl.DataFrame,
    x: Dimension,
    x_scale: PositionScale,
    color: Dimension | None,
    statistic: Statistic,
    pixels: int,
) -> list[Layer]:
    is_large = ~pl.col("is_small")
    if statistic == "density":
        bins = bins.with_columns(_HEIGHT_COLUMNS / pl.Series(x_scale.widths))
        # An overflow bar is labeled with its share, and capped so as not to compress the others.
        peak = pl.col("value").filter(is_large, ~IS_OVERFLOW, pl.col("value") > 0).max()
        cap = pl.when(IS_OVERFLOW).then(1.5 * peak).fill_null(math.inf)
        bins = bins.with_columns(pl.col("value").clip(0, cap))
    heights = pl.max_horizontal(pl.max("value"), pl.col("^high$").filter(~IS_OVERFLOW).max())
    max_height = bins.filter(is_large).select(heights).item() or 0
    if statistic == "density":
        y_scale = create_density_scale(x_scale, statistic, max_height)
    else:
        y_scale = create_percent_scale(statistic, max_height)
    bins = bins.with_columns(_HEIGHT_COLUMNS.clip(*y_scale.domain))

    builder, inner = HistogramLayers(x_scale, y_scale, color), bins.filter(~IS_OVERFLOW)
    is_narrow = len(x) > pixels / 8
    is_outlined = x.is_binned and bool(color or is_narrow)
    if is_outlined:
        thin_line = style.STEP_LINE | {"strokeWidth": 1, "opacity": 0.5}
        layers = [
            Layer(compute_step_points(inner.filter("is_small")), thin_line, builder.line_encoding),
            *builder.build_outlines(inner.filter(is_large)),
            builder.build_tooltip_layer(inner),
        ]
    else:
        inner = builder.dodge_bars(inner, 1 if x.is_binned else 0.8)
        bar = {"type": "rect", "stroke": "white", "strokeWidth": 0 if is_narrow else 1}
        layers = [Layer(inner, bar, builder.bar_encoding, has_tooltips=True)]
    if "low" in bins:
        interval = x_scale.encode_channel("x", "x_mid") | y_scale.encode_channel("y", "low", "high")
        interval |= encode_color(color) if is_outlined and color else {}
        layers.append(Layer(inner, {"type": "rule"}, interval))
    return layers + builder.build_overflow_bars(bins)


def _build_cumulative_layers(
    bins: pl.DataFrame, x_scale: PositionScale, color: Dimension | None
) -> list[Layer]:
    builder = HistogramLayers(x_scale, create_percent_scale("cumulative share", 1), color)
    inner = bins.filter(~IS_OVERFLOW)
    points = compute_step_points(inner, pl.col("value") - pl.col("prob"), "value")
    return [
        Layer(points, style.LINE, builder.line_encoding),
        builder.build_tooltip_layer(inner),
        *builder.build_overflow_bars(bins.with_columns(value="prob")),
    ]


def create_density_scale(x_scale: PositionScale, title: str, high: float) -> ContinuousScale:
    return create_linear_scale(f"{title}, per {x_scale.unit}" if x_scale.unit else title, 0, high)


def compute_step_points(
    bins: pl.DataFrame, start: str | pl.Expr = "value", end: str | float = 0.0
) -> pl.DataFrame:
    """Return `start` at each left edge of `bins`, and `end` at right edges with no adjacent bin."""
    starts = bins.select(GROUP_COLUMNS, "x", value=start)
    ends = bins.select(GROUP_COLUMNS, x="x2", value=end)
    # The row order determines the z-order of the series, so it must be deterministic.
    points = pl.concat([starts, ends]).unique(
        [GROUP_COLUMNS, "x"], keep="first", maintain_order=True
    )
    return points.sort("x", maintain_order=True)


def format_cells(result: pl.DataFrame) -> dict[str, list[str]]:
    """Return the tooltip texts for `prob`, `count` and the interval of `result`."""
    return {
        "share": [*map(format_percent, result["prob"])],
        "count": [*map(format_count, result["count"])],
        **format_intervals(select_estimates(result), format_percent),
    }
