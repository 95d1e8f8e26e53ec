"""The chart of `BayesClassifier.tables`: one panel per table, showing its score contribution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.plot import heat_maps, style
from polars_probest.plot.dimensions import (
    Dimension,
    build_group_columns,
    build_tooltips,
    encode_color,
    find_key_columns,
    join_names,
)
from polars_probest.plot.estimates import EstimatePlot
from polars_probest.plot.formatting import format_count, format_value
from polars_probest.plot.histograms import compute_step_points
from polars_probest.plot.positions import IS_OVERFLOW, PositionScale
from polars_probest.plot.scales import ContinuousScale, create_linear_scale
from polars_probest.plot.spec import ChartSpec, Layer, concat_specs, set_title
from polars_probest.schema.axis import FloatArray
from polars_probest.schema.variables import Variable
from polars_probest.validation import format_values

_DEFAULT_TABLE_COUNT = 12
_MAX_CELL_COUNT = 20_000
# An impossible class scores -inf, which would compress all other scores.
_MAX_SCORE = 10
# Two such panels, with their labels, counts and legends, are under 1,000 pixels wide.
_PANEL_SIZE, _MAX_LABEL_WIDTH = style.Size(250, 200), 120


@dataclass(frozen=True)
class _ScoreTable:
    dimensions: Sequence[Dimension]
    classes: Dimension
    # By series and cell. Two classes have one series, the log-odds; more have one per class.
    scores: FloatArray
    # The training rows, or their weight, per cell. The name of the Series is the unit.
    sizes: pl.Series

    @classmethod
    def from_frame(
        cls,
        frame: pl.DataFrame,
        keys: dict[Variable, list[str]],
        classes: Dimension,
        positive_index: int,
    ) -> Self:
        """Read `frame`, an item of `BayesClassifier.tables` with the key columns `keys`."""
        indices = _index_result_columns(frame)
        scores = frame.to_series(indices["score"]).to_numpy().reshape(-1, len(classes)).T
        if len(classes) == 2:
            log_odds = scores[positive_index] - scores[1 - positive_index]
            scores = log_odds[None].clip(-_MAX_SCORE, _MAX_SCORE)
        else:
            scores = scores.clip(-_MAX_SCORE, _MAX_SCORE)
            scores = scores - scores.mean(axis=0)
        cells = frame.gather_every(len(classes))
        sizes = cells.to_series(indices["total"])
        # Unseen levels are not drawn, nor are open bins and missing values without any rows.
        is_drawn = np.ones(cells.height, bool)
        for is_unseen in cells.get_columns()[indices["score"] + 1 :]:
            is_drawn &= ~is_unseen.to_numpy()
        for variable, names in keys.items():
            codes = Dimension.from_variable(variable, *cells[names]).codes
            is_observed = np.bincount(codes, sizes.fill_null(1).to_numpy() * is_drawn)[codes] > 0
            is_drawn &= is_observed | np.all([key.is_not_null() for key in cells[names]], axis=0)
        dimensions = [
            replace(
                Dimension.from_variable(variable, *cells[names].filter(is_drawn)),
                max_label_width=_MAX_LABEL_WIDTH,
            )
            for variable, names in keys.items()
        ]
        sizes = sizes.filter(is_drawn).alias("weight" if sizes.dtype.is_float() else "rows")
        return cls(dimensions, classes, scores[:, is_drawn], sizes)

    def compute_variance(self) -> float:
        """Return the variance of the scores over the training rows, summed over the series."""
        weights = self.sizes.fill_null(0).to_numpy() + 1e-100
        return float(np.trace(np.atleast_2d(np.cov(self.scores, aweights=weights, ddof=0))))

    def build_spec(self, scale: ContinuousScale) -> ChartSpec:
        if len(self.dimensions) == 2:
            return self._build_heat_map_spec(scale)
        series_codes, cells = np.indices(self.scores.shape).reshape(2, -1)
        x = replace(self.dimensions[0], codes=self.dimensions[0].codes[cells])
        series = replace(self.classes, codes=series_codes)
        color = series if len(self.scores) > 1 else None
        data = pl.DataFrame({"value": self.scores.ravel()})
        size_texts = [*map(format_count, self.sizes[cells])]
        x_scale = PositionScale.from_dimension(x, _PANEL_SIZE.width) if x.is_continuous else None
        if not x_scale:
            annotations = {self.sizes.name: series.mask_texts(size_texts, 0)}
            plot = EstimatePlot(
                data, scale, annotations, {"": 0}, mark_type="range", row_width=_PANEL_SIZE.width
            )
            rows = replace(x.convert_to_enum() if x.is_continuous else x, name="")
            return plot.build_spec([rows], color)
        tallest = f"tallest bar: {format_count(self.sizes.fill_null(0).to_numpy().max())}"
        x_scale = replace(x_scale, title=f"{x_scale.title} ({tallest})")
        texts = {scale.title: [*map(format_value, data["value"])], self.sizes.name: size_texts}
        data = data.with_columns(
            build_tooltips([x, color], texts), *build_group_columns(color), *x_scale.positions
        )
        y, inner = (
            scale.encode_channel("y") | encode_color(color, **style.HORIZONTAL_LEGEND),
            data.filter(~IS_OVERFLOW),
        )
        middle = x_scale.encode_channel("x", "x_mid") | y
        layers = [
            self._build_size_layer(x_scale, scale),
            Layer(pl.DataFrame({"value": [0]}), style.DASHED_RULE, scale.encode_channel("y")),
            Layer(
                compute_step_points(inner, end="value"),
                style.STEP_LINE,
                x_scale.encode_channel("x", "x") | y,
            ),
            Layer(inner, style.DOT | style.TRANSPARENT, middle, has_tooltips=True),
            Layer(data.filter(IS_OVERFLOW), style.DOT, middle, has_tooltips=True),
        ]
        return ChartSpec(layers, _PANEL_SIZE, [f"gray bars: {self.sizes.name} per bin"])

    def _build_size_layer(self, x_scale: PositionScale, y_scale: ContinuousScale) -> Layer:
        """Draw `sizes` as bars in the bottom quarter of `y_scale`."""
        (low, high), sizes = y_scale.domain, self.sizes.fill_null(0).to_numpy()
        heights = low + (high - low) / 4 * sizes / sizes.max()
        bars = x_scale.positions.head(len(sizes)).with_columns(value=heights, baseline=low)
        encoding = x_scale.encode_channel("x", "x", "x2")
        encoding |= y_scale.encode_channel("y", "value", "baseline")
        return Layer(bars, {"type": "rect", "color": "#d9d9d9"}, encoding)

    def _build_heat_map_spec(self, scale: ContinuousScale) -> ChartSpec:
        values, limit = self.scores.max(axis=0), max(map(abs, scale.domain))
        top_class = None
        if len(self.scores) > 1:
            top_class = replace(self.classes, codes=self.scores.argmax(axis=0))
            scale = replace(scale, domain=[0, scale.domain[1]])
            color = heat_maps.encode_class_opacity(scale, top_class, **style.HORIZONTAL_LEGEND)
        else:
            scale = replace(scale, domain=[-limit, limit])
            color = heat_maps.encode_gradient(scale, heat_maps.DIVERGING_COLORS, orient="top")
        # The y axis has room for long labels.
        x, y = sorted(self.dimensions, key=lambda dimension: dimension.band_axis_width)
        x, y = (axis if axis.is_continuous else axis.convert_to_enum() for axis in (x, y))
        texts = {
            scale.title: [*map(format_value, values)],
            self.sizes.name: [*map(format_count, self.sizes)],
        }
        tooltips = build_tooltips([x, y, top_class], texts)
        cells = pl.DataFrame({"value": values}).with_columns(
            tooltips, *build_group_columns(top_class)
        )
        grid = heat_maps.HeatMapGrid(x, y, _PANEL_SIZE)
        return grid.build_spec(cells, color)


def plot_scores(
    frames: Sequence[pl.DataFrame],
    features: Sequence[Variable],
    target: Variable,
    positive_index: int,
    selection: object,
    title: str | None,
) -> style.Chart:
    """Draw the `frames` in `selection`, or the strongest by default."""
    keys = [_find_keys(frame, features) for frame in frames]
    indices = range(len(frames)) if selection is None else _resolve_selection(selection, keys)
    labels = frames[0].to_series(_index_result_columns(frames[0])["count"] - 1)
    classes = Dimension.from_variable(target, labels.unique(maintain_order=True))
    tables = [
        _ScoreTable.from_frame(frames[index], keys[index], classes, positive_index)
        for index in indices
        if len(keys[index]) <= 2 and frames[index].height <= _MAX_CELL_COUNT * len(classes)
    ]
    limit_note = f"tables with over two features or {_MAX_CELL_COUNT:,} cells cannot be drawn"
    if not tables:
        raise ProbError(f"{limit_note}; read `tables` instead")
    notes = [limit_note] if len(tables) < len(indices) else []
    tables.sort(key=_ScoreTable.compute_variance, reverse=True)
    tables = tables[:_DEFAULT_TABLE_COUNT] if selection is None else tables

    name = "log-odds" if len(classes) == 2 else "score"
    # Pairs share a scale of their own. They add little, and would be pale on that of the features.
    scales = {
        feature_count: _create_score_scale(
            name, [t for t in tables if len(t.dimensions) == feature_count]
        )
        for feature_count in (1, 2)
    }
    specs = {
        join_names(table.dimensions): table.build_spec(scales[len(table.dimensions)])
        for table in tables
    }
    notes += dict.fromkeys(note for spec in specs.values() for note in spec.notes)
    if len(classes) != 2:
        subject = f"each {classes.name}"
    else:
        is_event = classes.dtype == pl.Boolean and positive_index == 1
        subject = classes.name if is_event else f"{classes.name} = {classes.labels[positive_index]}"
    default_title = f"What each table adds to the {name} of {subject}"
    count_note = f"{len(tables)} of {len(frames)} tables, strongest first"
    return set_title(concat_specs(specs, 2), title, default_title, count_note, *notes)


def _create_score_scale(title: str, tables: Sequence[_ScoreTable]) -> ContinuousScale:
    scores = np.concatenate([[0], *(table.scores.ravel() for table in tables)])
    return create_linear_scale(title, scores.min(), scores.max())


def _index_result_columns(frame: pl.DataFrame) -> dict[str, int]:
    """Index the columns of `frame`. A result column named like a key has `_` appended."""
    return {name.rstrip("_"): index for index, name in enumerate(frame.columns)}


def _find_keys(frame: pl.DataFrame, features: Sequence[Variable]) -> dict[Variable, list[str]]:
    """Return the level column, or else the two edge columns, of each of `features` in `frame`."""
    key_names = frame.columns[: _index_result_columns(frame)["count"] - 1]
    keys = {feature: find_key_columns(key_names, feature.name) for feature in features}
    return {feature: names for feature, names in keys.items() if names}


def _resolve_selection(selection: object, keys: Sequence[dict[Variable, list[str]]]) -> list[int]:
    """Return the indices of the tables that `selection` names by index or by feature."""
    names = [[feature.name for feature in table_keys] for table_keys in keys]
    indices: set[int] = set()
    for item in (
        selection if isinstance(selection, list | tuple | range) and selection else [selection]
    ):
        matches = {index for index in range(len(keys)) if item in (index, *names[index])}
        if not matches:
            raise ProbError(
                f"`tables` takes indices below {len(keys)} or the feature names "
                f"{format_values(dict.fromkeys(chain(*names)))}, got {item!r}"
            )
        indices |= matches
    return sorted(indices)
