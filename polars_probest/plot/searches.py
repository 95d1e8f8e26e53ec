"""Chart specs for the result frames of the searches across many variables."""

from collections.abc import Iterable
from dataclasses import replace
from textwrap import fill

import numpy as np
import polars as pl
lazy from scipy.cluster.hierarchy import leaves_list, linkage

from polars_probest.plot import style
from polars_probest.plot.dimensions import Dimension, build_tooltips, encode_color
from polars_probest.plot.estimates import EstimatePlot, select_estimates
from polars_probest.plot.formatting import (
    format_count,
    format_fixed,
    format_p_value,
    format_percent,
    make_labels_unique,
)
from polars_probest.plot.heat_maps import SEQUENTIAL_COLORS, HeatMapGrid, encode_gradient
from polars_probest.plot.scales import ContinuousScale, create_percent_scale
from polars_probest.plot.spec import EMPTY_SPEC, ChartSpec, Layer
from polars_probest.plot.style import Size

_AXIS_WIDTH = 240
# A predicate is wrapped to lines of this many characters.
_LINE_LENGTH, _MAX_LINE_COUNT = 58, 4
_MAX_LABELED_VARIABLE_COUNT = 24


def build_segment_spec(result: pl.DataFrame, unit: str) -> ChartSpec:
    if result.is_empty():
        return ChartSpec.from_message("no segment is significant")
    rates, lifts = result["prob"].to_numpy(), result["lift"].to_numpy()
    # A segment without events has a lift of 0, which does not determine the overall rate.
    overall = [*(rates[lifts > 0] / lifts[lifts > 0])[:1]]
    scale = create_percent_scale("rate", max([*result["ci_high"], *overall]))
    annotations = {
        "rate": [*map(format_percent, rates)],
        "lift": [f"{lift:.2f}" for lift in lifts],
        unit: [*map(format_count, result["total"])],
        "adjusted p": [*map(format_p_value, result["p_adjusted"])],
    }
    references = {f"overall {format_percent(rate)}": rate for rate in overall}
    plot = EstimatePlot(
        select_estimates(result), scale, annotations, references, row_width=_AXIS_WIDTH
    )
    return plot.build_spec([_create_rows(result["segment"])])


def build_waterfall_spec(result: pl.DataFrame) -> ChartSpec:
    """Draw the overall rate before, each segment's two effects, and the overall rate after."""
    start = (result["share_before"] * result["prob_before"]).sum()
    effects = result["mix_effect", "rate_effect"].to_numpy().ravel()
    levels = np.cumulative_sum(effects, include_initial=True) + float(start)
    remainder = "all other rows" if result.height > 1 else "all rows"
    rows = _create_rows(["before", *result["segment"].fill_null(remainder), "after"])

    def format_changes(name: str) -> list[str]:
        pairs = result[f"{name}_before", f"{name}_after"].rows()
        return [" → ".join(map(format_percent, pair)) for pair in pairs]

    points = [format_percent(effect, "+").rstrip("%") for effect in result["effect"]]
    annotations: dict[str, list[str | None]] = {
        "points": [None, *points, format_percent(float(result["effect"].sum()), "+").rstrip("%")],
        "share of rows": [None, *format_changes("share"), None],
        "rate": [format_percent(levels[0]), *format_changes("prob"), format_percent(levels[-1])],
    }
    scale = create_percent_scale("overall rate", levels.max(), levels.min())
    totals = pl.DataFrame({"value": [*levels[::2], levels[-1]]})
    spec = EstimatePlot(totals, scale, annotations, row_width=_AXIS_WIDTH).build_spec([rows])

    y, labels = rows.encode_rows(spec.size.height), rows.build_column("y")
    kinds = Dimension.from_columns("effect", pl.Series(["mix", "rate"]))
    encoding = (
        scale.encode_channel("x", "low", "high")
        | y
        | encode_color(kinds, **style.HORIZONTAL_LEGEND)
    )
    connectors = totals[:-1].with_columns(labels[:-1], y2=labels[1:])
    rule = {"type": "rule", "color": style.LIGHT_GRAY}
    layers = [Layer(connectors, rule, scale.encode_channel("x") | y | {"y2": {"field": "y2"}})]
    for index, kind in enumerate(kinds.labels):
        bars = pl.DataFrame({"low": levels[index:-1:2], "high": levels[index + 1 :: 2]})
        mark = {"type": "bar", "height": 9, "yOffset": 9 * index - 4.5}
        layers.append(Layer(bars.with_columns(labels[1:-1], color=pl.lit(kind)), mark, encoding))
    # The dots are the running total.
    dot = style.DOT | {"size": 30}
    dots = [
        layer._replace(mark=dot, encoding=layer.encoding | {"color": {"value": style.BLACK}})
        if layer.has_tooltips
        else layer
        for layer in spec.layers
    ]
    return spec._replace(layers=[*layers, *dots])


def build_association_spec(result: pl.DataFrame) -> ChartSpec:
    """Draw Cramér's V of each pair, with the variables in the order of an average linkage tree."""
    result = result.drop_nulls("cramers_v")
    if result.is_empty():
        return EMPTY_SPEC
    names, ids = np.unique(result["variable_a", "variable_b"].to_numpy(), return_inverse=True)
    distances = np.ones((len(names), len(names)))
    distances[ids.min(axis=1), ids.max(axis=1)] = 1 - result["cramers_v"].to_numpy()
    tree = linkage(distances[np.triu_indices(len(names), 1)], "average", optimal_ordering=True)
    order = pl.Enum(names[leaves_list(tree)].tolist())

    swapped = result.with_columns(variable_a="variable_b", variable_b="variable_a")
    cells = pl.concat([result, swapped])
    x, y = (Dimension.from_columns("", column.cast(order)) for column in cells[:, :2])
    texts = {
        "variables": [
            *(x.build_column().cast(pl.String) + " and " + y.build_column().cast(pl.String))
        ],
        "Cramér's V": [*map(format_fixed, cells["cramers_v"])],
        "mutual information, bits": [*map(format_fixed, cells["mutual_info"])],
        "adjusted p": [*map(format_p_value, cells["p_adjusted"])],
    }
    is_labeled, value = len(names) <= _MAX_LABELED_VARIABLE_COUNT, pl.col("cramers_v")
    label = pl.when(value >= 0.1, is_labeled).then(value.round(2).cast(pl.Decimal(3, 2)))
    data = cells.select(build_tooltips([], texts), value=value, text=label.cast(pl.String))
    pixels = min(len(names) * (32 if is_labeled else 15), 1500)
    color = encode_gradient(ContinuousScale("Cramér's V", [0, 1]), SEQUENTIAL_COLORS)
    return HeatMapGrid(x, y, Size(pixels, pixels)).build_spec(data, color)


def _create_rows(labels: Iterable[str]) -> Dimension:
    """Return a dimension that keeps `labels` in their order, and wraps them."""
    rows = Dimension.from_labels("segment", pl.Series([*labels]))
    wrapped = (
        fill(
            label, _LINE_LENGTH, max_lines=_MAX_LINE_COUNT, break_on_hyphens=False, placeholder=" …"
        )
        for label in rows.labels
    )
    return replace(rows, labels=make_labels_unique(wrapped), max_label_width=8 * _LINE_LENGTH)
