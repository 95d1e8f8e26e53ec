"""Heat maps: one rectangle per cell of two dimensions, colored by the column `value`."""

from dataclasses import replace

import numpy as np
import polars as pl

from polars_probest.plot import style
from polars_probest.plot.dimensions import (
    Dimension,
    build_group_columns,
    build_tooltips,
    encode_color,
)
from polars_probest.plot.formatting import format_percent
from polars_probest.plot.histograms import format_cells
from polars_probest.plot.positions import PositionScale
from polars_probest.plot.scales import ContinuousScale
from polars_probest.plot.spec import ChartSpec, Layer, create_text_layer
from polars_probest.plot.style import Size, Spec

DIVERGING_COLORS = ["#123f75", "#6ea6dc", "#f7f7f7", "#f0a055", "#a03c0a"]
SEQUENTIAL_COLORS = ["#e8f0fa", "#5b9bd5", "#0b2a5b"]
_DEFAULT_SIZE, _MAX_SIZE = Size(520, 360), Size(720, 1440)
_MAX_LABELED_CELL_COUNT = 200


class HeatMapGrid:
    """The axes for `x` and `y`. Without a fixed `size`, band axes grow to fit their labels."""

    def __init__(self, x: Dimension, y: Dimension, size: Size | None = None) -> None:
        self.columns: list[pl.Series] = []
        self.encoding: Spec = {}
        # The scale of each dimension that is not drawn as bands.
        self.scales: dict[Dimension, PositionScale] = {}
        size, max_size = size or _DEFAULT_SIZE, size or _MAX_SIZE
        self.size = Size(
            self._add_axis("x", x, size.width, max_size.width),
            self._add_axis("y", y, size.height, max_size.height),
        )

    def _add_axis(self, channel: str, dimension: Dimension, pixels: int, max_pixels: int) -> int:
        """Encode `dimension` on `channel`, and return the length of the axis."""
        level_count = len(dimension)
        is_continuous = dimension.is_binned or level_count > 12
        if is_continuous and (scale := PositionScale.from_dimension(dimension, pixels, channel)):
            self.scales[dimension] = scale
            self.columns += scale.positions.get_columns()
            self.encoding |= scale.encode_channel(channel, channel, f"{channel}2")
        else:
            pixels = _compute_band_axis_length(dimension, channel, pixels, max_pixels)
            self.columns.append(dimension.build_column(channel))
            self.encoding |= dimension.encode_bands(channel, pixels)
        # Rounding to pixels removes seams between cells, but would collapse narrow bands.
        is_rounded = dimension in self.scales or 8 * level_count < pixels
        self.encoding[channel]["scale"]["round"] = is_rounded
        return pixels

    def build_spec(self, cells: pl.DataFrame, color_encoding: Spec) -> ChartSpec:
        """Draw `cells`, which has `value`, `tooltip`, and optionally the label `text`.

        Cells with a null `value` are omitted.
        """
        data = cells.with_columns(self.columns).drop_nulls("value")
        layers = [Layer(data, {"type": "rect"}, self.encoding | color_encoding, has_tooltips=True)]
        if "text" in data:
            scale = color_encoding["color"]["scale"]
            threshold = scale["domain"][1] * (0.3 if scale["type"] == "sqrt" else 0.55)
            color = {"expr": f"datum.value > {threshold} ? 'white' : '{style.BLACK}'"}
            font_size = style.FONT_SIZE if self.size.width >= 44 * data["x"].n_unique() else 11
            labeled = data.drop_nulls("text")
            layers.append(
                create_text_layer(labeled, self.encoding, color=color, fontSize=font_size)
            )
        return ChartSpec(layers, self.size)


def _compute_band_axis_length(
    dimension: Dimension, channel: str, pixels: int, max_pixels: int
) -> int:
    """Return the length nearest to `pixels` at which the bands fit their labels."""
    min_band, max_band = (max(dimension.label_width, 48), 130) if channel == "x" else (16, 60)
    pixels = max(min(pixels, max_band * len(dimension)), min_band * len(dimension))
    return min(pixels, max_pixels)


def encode_gradient(scale: ContinuousScale, colors: list[str], **legend: object) -> Spec:
    spec = scale.build_spec() | {"range": colors, "interpolate": "rgb"}
    legend |= style.LEGEND_STYLE | {"title": scale.title, "tickCount": 4, "format": scale.format}
    return {"color": style.encode_quantitative("value", scale=spec, legend=legend)}


def encode_class_opacity(scale: ContinuousScale, classes: Dimension, **legend: object) -> Spec:
    """Encode `classes` as hue, and the column `value` on `scale` as opacity."""
    color_encoding = encode_color(classes, **legend)
    spec = scale.build_spec() | {"range": [0.15, 1]}
    legend |= style.LEGEND_STYLE | {"title": scale.title, "tickCount": 5, "format": scale.format}
    legend["symbolFillColor"] = style.BLACK
    return color_encoding | {
        "opacity": style.encode_quantitative("value", scale=spec, legend=legend)
    }


def build_heat_map_spec(
    result: pl.DataFrame,
    x: Dimension,
    y: Dimension,
    panel: Dimension | None,
    is_density: bool = False,
) -> ChartSpec:
    """Draw `prob` of `result`, divided by the drawn bin widths if `is_density`."""
    grid = HeatMapGrid(x, y, style.PANEL_SIZE if panel else None)
    widths = [scale.widths for axis, scale in grid.scales.items() if is_density and axis.is_binned]
    values = result["prob"].to_numpy() / np.prod(widths, axis=0)
    values = np.where(values > 0, values, np.nan)
    low, median, high = np.nanquantile(values, [0, 0.5, 1])
    scale = ContinuousScale("probability", [0, high], format="~%")
    if widths:
        scale = ContinuousScale("density", [0, high], format="~g")
    # On a linear scale, a few large values would leave all other cells the lightest color.
    if high > 20 * median:
        scale = (
            replace(scale, type="log", domain=[low, high])
            if widths
            else replace(scale, type="sqrt")
        )
    cells = pl.DataFrame({"value": values}, nan_to_null=True).with_columns(
        build_tooltips([panel, x, y], format_cells(result)), *build_group_columns(None, panel)
    )
    labels_fit = grid.size.width >= 44 * len(x) and grid.size.height >= 16 * len(y)
    if labels_fit and not grid.scales and len(x) * len(y) <= _MAX_LABELED_CELL_COUNT:
        cells = cells.with_columns(text=pl.Series([*map(format_percent, result["prob"])]))
    return grid.build_spec(cells, encode_gradient(scale, SEQUENTIAL_COLORS))
