"""Dot-and-interval, range and bar charts: one estimate per group, in rows or along a line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_probest.plot import style
from polars_probest.plot.dimensions import (
    GROUP_COLUMNS,
    Dimension,
    build_group_columns,
    build_tooltips,
    combine_dimensions,
    encode_color,
)
from polars_probest.plot.formatting import Formatter, format_count, format_intervals, format_percent
from polars_probest.plot.positions import IS_OVERFLOW, PositionScale
from polars_probest.plot.scales import ContinuousScale, create_percent_scale
from polars_probest.plot.spec import ChartSpec, Layer, create_text_layer
from polars_probest.plot.style import DOT, Size, Spec

_MAX_LABELED_ROW_COUNT = 150
_MAX_SUBROW_COUNT = 6
_MAX_DOTS_PER_LINE = 60


@dataclass(frozen=True)
class EstimatePlot:
    # The column `value`, optionally `low` and `high`, and for bars optionally `shaded`.
    estimates: pl.DataFrame
    scale: ContinuousScale
    # Text columns to the right of the rows, by heading.
    annotation_columns: Mapping[str, Sequence[str | None]]
    # Values that get a dashed line, by label.
    references: Mapping[str, float] = frozendict()
    # The sample size of each estimate. The name of the Series is the unit.
    sizes: pl.Series | None = None
    # "dot" gives each color a sub-row, "range" joins the colors on one row, and "bar" starts at 0.
    mark_type: Literal["dot", "range", "bar"] = "dot"
    formatter: Formatter = format_percent
    # The width of the axis, in pixels, when groups are rows.
    row_width: int = 440
    # The tooltip of each interval, where `formatter` cannot derive it from the positions.
    interval_texts: Sequence[str] = ()

    @classmethod
    def from_proportions(cls, estimates: pl.DataFrame, title: str) -> EstimatePlot:
        """Return a bar chart of `estimates` on a percent axis named `title`."""
        scale = create_percent_scale(title, float(np.nan_to_num(estimates.to_numpy()).max()))
        texts = [*map(format_percent, estimates["value"])]
        return cls(estimates, scale, {title: texts}, mark_type="bar")

    def build_spec(self, groups: Sequence[Dimension], series: Dimension | None = None) -> ChartSpec:
        """Put the first continuous, or else the first, of `groups` on the axis.

        Color encodes `series`, or else the next group if it has few levels. The rest are panels.
        """
        texts = {**self.annotation_columns, **format_intervals(self.estimates, self.formatter)}
        texts |= {"interval": self.interval_texts} if self.interval_texts else {}
        data = self.estimates.select(pl.all().clip(*self.scale.domain)).with_columns(
            build_tooltips([*groups, series], texts), size=1 if self.sizes is None else self.sizes
        )
        groups = sorted(
            groups, key=lambda group: (not group.is_time_point, not group.is_continuous)
        )
        primary, *panels = groups or [Dimension.from_columns("", pl.Series(["all"] * data.height))]
        is_line = self.mark_type != "bar" and primary.is_continuous
        max_color_count, color = len(style.PALETTE) if is_line else _MAX_SUBROW_COUNT, series
        if not series and panels and len(panels[0]) <= max_color_count:
            color, *panels = panels
        data = data.with_columns(build_group_columns(color, combine_dimensions(panels)))
        size = style.PANEL_SIZE if panels else style.CHART_SIZE
        if is_line and (x_scale := PositionScale.from_dimension(primary, size.width)):
            spec = self._build_line_spec(data, x_scale, color, size, len(primary))
        else:
            weights = np.maximum(data["size"].to_numpy(), 1e-300)
            if series:
                weights *= series.codes == (len(series) - 1 if self.mark_type == "range" else 0)
            rows = primary.sort_levels(data["value"].to_numpy(), weights)
            spec = self._build_row_spec(data, rows, color, 200 if panels else self.row_width)
        return spec.add_notes(*self._describe_hidden_values())

    def _describe_hidden_values(self) -> list[str]:
        (low, high), values, notes = self.scale.domain, self.estimates.to_numpy(), []
        if null_count := self.estimates["value"].null_count():
            notes.append(f"no estimate for {null_count:,} of the {len(values):,} groups")
        if (np.maximum(low - values, values - high) > (high - low) * 1e-9).any():
            marks = "intervals" if "low" in self.estimates else "bars"
            notes.append(f"{marks} are clipped at the end of the axis")
        return notes

    def _build_row_spec(
        self, data: pl.DataFrame, rows: Dimension, color: Dimension | None, width: int
    ) -> ChartSpec:
        subrow_count = len(color) if color and self.mark_type != "range" else 1
        is_labeled = len(rows) * subrow_count <= _MAX_LABELED_ROW_COUNT
        height = len(rows) * _compute_row_height(rows, subrow_count) if is_labeled else 560
        y = rows.encode_rows(height, color if subrow_count > 1 else None)
        data = data.with_columns(rows.build_column("y"))
        if self.mark_type == "range":
            value, row = pl.col("value"), pl.struct("y", "^panel$")
            data = data.with_columns(low=value.min().over(row), high=value.max().over(row))

        alignment = self._choose_reference_alignment(width)
        top = {"y": {"value": 0}}
        layers = self._build_reference_layers("x", top, baseline="bottom", dy=-6, align=alignment)
        color_encoding = encode_color(color, **style.HORIZONTAL_LEGEND)
        encoding, is_bar = (
            self.scale.encode_channel("x") | y | color_encoding,
            self.mark_type == "bar",
        )
        if is_bar:
            bar = {"type": "bar", "height": {"band": 0.75}}
            layers.insert(0, Layer(data, bar, encoding, has_tooltips=True))
            if "shaded" in data:
                shade = bar | {"opacity": 0.45, "color": style.BLACK}
                layers.append(Layer(data, shade, self.scale.encode_channel("x", "shaded") | y))
        if "low" in data:
            rule: Spec = {"type": "rule", "strokeWidth": 2 if is_labeled else 1}
            rule["color"] = style.BLACK if is_bar else style.LIGHT_GRAY
            interval = self.scale.encode_channel("x", "low", "high") | y
            interval |= color_encoding if self.mark_type == "dot" and is_labeled else {}
            layers.append(Layer(data, rule, interval))
        if not is_bar:
            dot = DOT | {"size": 80 if is_labeled else 14}
            layers.append(Layer(data, dot, encoding, has_tooltips=True))
        if is_labeled:
            layers += self._build_annotation_layers(data, y)
        skips_labels = height < style.FONT_SIZE * len(rows)
        notes = [f"{len(rows):,} groups, of which only some are labeled"] if skips_labels else []
        return ChartSpec(layers, Size(width, height), notes, max_column_count=2)

    def _choose_reference_alignment(self, width: int) -> str:
        """Align reference labels away from the headings at both ends of an axis `width` wide."""
        values = [max(self.references.values(), default=self.scale.domain[0]), *self.scale.domain]
        value, low, high = np.log(values) if self.scale.type == "log" else values
        offset = width * (value - low) / (high - low)
        return "left" if offset < 45 else "right" if offset > width - 45 else "center"

    def _build_annotation_layers(self, data: pl.DataFrame, y: Spec) -> list[Layer]:
        layers, offset, right_edge = [], 0, {"x": {"value": "width"}}
        for heading, texts in self.annotation_columns.items():
            offset += (
                style.CHARACTER_WIDTH * max(len(text or "") for text in [heading, *texts]) + 20
            )
            cells = data.select("y", GROUP_COLUMNS, text=pl.Series(texts, dtype=pl.String))
            mark: Spec = {"align": "right", "dx": offset}
            layers.append(create_text_layer(cells.drop_nulls("text"), right_edge | y, **mark))
            mark |= {"baseline": "bottom", "dy": -6, "color": style.GRAY}
            corner = right_edge | {"y": {"value": 0}}
            layers.append(create_text_layer(pl.DataFrame({"text": [heading]}), corner, **mark))
        return layers

    def _build_line_spec(
        self,
        data: pl.DataFrame,
        x_scale: PositionScale,
        color: Dimension | None,
        size: Size,
        level_count: int,
    ) -> ChartSpec:
        data = data.hstack(x_scale.positions)
        inner = data.filter(~IS_OVERFLOW)
        point_count = pl.len().over(pl.struct(GROUP_COLUMNS, IS_OVERFLOW))
        isolated = data.filter(IS_OVERFLOW | (point_count == 1))
        x = x_scale.encode_channel("x", "x_mid") | encode_color(color)
        encoding, notes = x | self.scale.encode_channel("y"), []
        layers = self._build_reference_layers("y", {"x": {"value": "width"}}, align="left", dx=6)
        if "panel" in data:
            layers, notes = layers[:1], [f"dashed: {label}" for label in self.references]
        if "low" in data:
            interval = x | self.scale.encode_channel("y", "low", "high")
            layers.append(Layer(inner, {"type": "area", "opacity": 0.18}, interval))
            layers.append(Layer(isolated, {"type": "rule"}, interval))
        is_dense = level_count > _MAX_DOTS_PER_LINE * size.width / style.CHART_SIZE.width
        layers.append(Layer(inner, style.LINE | {"strokeWidth": 1.3 if is_dense else 2}, encoding))
        if is_dense:
            layers.append(Layer(isolated, DOT, encoding))
        if self.sizes is not None:
            extremes = self.sizes.sort()[[0, -1]].unique(maintain_order=True).to_list()
            if is_dense or extremes[-1] <= 2 * extremes[0]:
                notes.append(
                    f"{self.sizes.name} per point: {' to '.join(map(format_count, extremes))}"
                )
            else:
                legend = style.LEGEND_STYLE | {"title": self.sizes.name, "values": extremes}
                legend |= {"format": ",.6~r", "symbolFillColor": style.GRAY}
                areas = {"range": [14, min(130, 4 * size.width // level_count + 14)]}
                area = style.encode_quantitative("size", scale=areas, legend=legend)
                encoding = encoding | {"size": area}
        dot = DOT | style.TRANSPARENT if is_dense else DOT
        return ChartSpec([*layers, Layer(data, dot, encoding, has_tooltips=True)], size, notes)

    def _build_reference_layers(
        self, channel: str, label_position: Spec, **mark: Any
    ) -> list[Layer]:
        data = pl.DataFrame({"text": [*self.references], "value": [*self.references.values()]})
        encoding = self.scale.encode_channel(channel)
        labels = create_text_layer(data, encoding | label_position, color=style.GRAY, **mark)
        return [Layer(data, style.DASHED_RULE, encoding), labels]


def select_estimates(result: pl.DataFrame, column: str = "prob") -> pl.DataFrame:
    """Select `column` of `result` as `value`, and its interval, if any, as `low` and `high`."""
    # A key column may be named `ci_low` too, but keys precede `column`.
    if "ci_low" in result.columns[result.columns.index(column) :]:
        return result.select(value=column, low="ci_low", high="ci_high")
    return result.select(value=column)


def _compute_row_height(rows: Dimension, subrow_count: int) -> int:
    if subrow_count > 1 or rows.label_line_count > 1:
        return max(19 * subrow_count, style.LINE_HEIGHT * rows.label_line_count) + 8
    return 32 if len(rows) <= 8 else 22 if len(rows) <= 30 else 16
