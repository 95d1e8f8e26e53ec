"""Charts of a classifier with one feature (class densities) or two (decision regions).

No public frame has each cell's decision and probability, so this module reads the `Model`.
"""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.weights import is_known_distribution
from polars_probest.models.factors.merged_table import MergedTermTable, merge_all_terms
from polars_probest.models.factors.model import Model
from polars_probest.plot import style, tails
from polars_probest.plot.dimensions import Dimension, build_tooltips, validate_mark_count
from polars_probest.plot.estimates import EstimatePlot
from polars_probest.plot.formatting import format_percent, format_variable
from polars_probest.plot.heat_maps import HeatMapGrid, encode_class_opacity
from polars_probest.plot.histograms import (
    HistogramLayers,
    compute_step_points,
    create_density_scale,
)
from polars_probest.plot.positions import IS_OVERFLOW, PositionScale
from polars_probest.plot.scales import ContinuousScale, create_percent_scale
from polars_probest.plot.spec import ChartSpec, Layer
from polars_probest.schema.axis import Axis, BinnedAxis, CodeArray

_MAX_BOUNDARY_COUNT = 12


def plot_decisions(model: Model, title: str | None) -> style.Chart:
    features, target = model.used_features, format_variable(model.target)
    if not features:
        raise ProbError("the classifier selected no feature, so it has no chart; read `priors`")
    table, names = merge_all_terms(model), ", ".join(map(format_variable, features))
    if len(features) == 1:
        return _build_density_spec(table).build_chart(title, f"Distribution of {names} by {target}")
    return _build_region_spec(table).build_chart(title, f"Predicted {target} by {names}")


def _decode_keys(axis: Axis, codes: CodeArray) -> pl.DataFrame:
    keys = axis.decode_codes(codes).to_frame().select(axis.build_label_expressions())
    return pl.DataFrame(keys, ["left", "right"] if keys.width == 2 else ["level"])


def _build_region_spec(table: MergedTermTable) -> ChartSpec:
    model, axes, indices = table.model, [], []
    for merged_axis in table.merged_axes:
        axes.append(axis := merged_axis.axes[0])
        # Open bins and the missing value are drawn only if they occur in the training data.
        inner_codes = range(1, axis.bin_count + 1) if isinstance(axis, BinnedAxis) else ()
        is_inner = np.isin(merged_axis.get_codes(axis), inner_codes)
        indices.append(np.flatnonzero(is_inner | table.compute_observed_mask(merged_axis)))
    validate_mark_count(math.prod(map(len, indices)))
    cells = table.enumerate_cells(indices)
    x, y = (
        Dimension.from_variable(axis.variable, *_decode_keys(axis, codes)).convert_binary_bins()
        for axis, codes in zip(axes, table.get_codes(axes, cells), strict=True)
    )
    probabilities = table.compute_probabilities(cells)
    predicted = model.predict_class_indices(probabilities)
    values = probabilities[predicted, np.arange(len(predicted))]
    classes = replace(
        Dimension.from_variable(model.target, model.class_axis.levels), codes=predicted
    )
    domain = [min(1 / max(len(classes), 2), values.min()), 1]
    scale = ContinuousScale("probability", domain, format=".0%")
    tooltips = build_tooltips([x, y, classes], {scale.title: [*map(format_percent, values)]})
    data = pl.DataFrame({"value": values, "tooltip": tooltips, "color": classes.build_column()})
    return HeatMapGrid(x, y).build_spec(data, encode_class_opacity(scale, classes))


def _tabulate_joint_probabilities(table: MergedTermTable) -> pl.DataFrame:
    """Return P(cell, class) on the finest term of `table`, and its misclassified part `shaded`."""
    model, [merged_axis] = table.model, table.merged_axes
    term = max(model.terms, key=lambda term: term.counts.shape)
    [axis] = term.counts.axes
    # Each cell of the term takes the decision of its first cell on the merged axis.
    codes, indices = np.unique(merged_axis.get_codes(axis), return_index=True)
    codes, indices = codes[codes <= axis.missing_code], indices[codes <= axis.missing_code]
    probabilities = table.compute_probabilities(table.enumerate_cells([indices]))
    predicted, counts = model.predict_class_indices(probabilities), term.counts.to_dense()[:, codes]
    joint = (counts * (model.prior / model.frequencies)[:, None] / counts.sum()).ravel()
    actual, cell = np.indices(counts.shape).reshape(2, -1)
    return _decode_keys(axis, codes[cell]).with_columns(
        label=model.class_axis.decode_codes(actual),
        count=joint,
        prob=joint,
        shaded=joint * (actual != predicted[cell]),
    )


def _build_density_spec(table: MergedTermTable) -> ChartSpec:
    """Draw each class's density times its prior, and shade the Bayes error."""
    model, cells = table.model, _tabulate_joint_probabilities(table)
    note = f"shaded: the plug-in Bayes error, {cells['shaded'].sum():.4f}"
    keys, is_known = cells.columns[:-4], is_known_distribution(model.class_counts.weights)
    is_inner, is_log = pl.lit(False), False
    if len(keys) == 2:
        # The bins of a known density approximate its curve, and do not indicate a log scale.
        is_log = not is_known and tails.has_log_bins(cells, keys)
        cells = cells if is_log else tails.merge_tail_bins(cells, keys, [*keys, "label"])
        is_inner = pl.all_horizontal(pl.col(keys).is_not_null())
    # The open bins of a known density always have a negligible positive probability.
    cells = cells.filter(is_inner | (pl.sum("prob").over(keys) > (2e-5 if is_known else 0)))
    x = Dimension.from_variable(model.used_features[0], *cells[keys]).convert_binary_bins()
    classes = Dimension.from_variable(model.target, cells["label"])
    bins = cells.select("shaded", value="prob")
    x_scale = PositionScale.from_dimension(x, style.CHART_SIZE.width, is_log=is_log)
    if x_scale and (x.is_binned or len(x) > 7):
        spec = _build_curve_spec(bins, x, x_scale, classes)
        return spec._replace(notes=["; ".join([note, *spec.notes])])
    plot = EstimatePlot.from_proportions(bins, "joint probability")
    return plot.build_spec([x], classes).add_notes(note)


def _build_curve_spec(
    bins: pl.DataFrame, x: Dimension, x_scale: PositionScale, classes: Dimension
) -> ChartSpec:
    tooltips = build_tooltips(
        [x, classes], {"share of all rows": [*map(format_percent, bins["value"])]}
    )
    bins = bins.with_columns(
        tooltips, classes.build_column("color"), *x_scale.positions, prob="value"
    )
    heights = pl.col("value", "shaded")
    if x.is_binned:
        bins = bins.with_columns(heights / pl.Series(x_scale.widths))
    # A density may have a pole. The axis ends at 20 times the height that 5% of rows exceed.
    sorted_bins = bins.sort("value", descending=True)
    typical_height = sorted_bins.filter(pl.col("prob").cum_sum() > 0.05)["value"][0]
    max_height = min(sorted_bins["value"][0], 20 * typical_height)
    if x.is_binned:
        y_scale = create_density_scale(x_scale, "prior \N{MULTIPLICATION SIGN} density", max_height)
    else:
        y_scale = create_percent_scale("joint probability", max_height)
    bins = bins.with_columns(heights.clip(*y_scale.domain))

    builder, inner = HistogramLayers(x_scale, y_scale, classes), bins.filter(~IS_OVERFLOW)
    is_predicted = (pl.col("shaded") == 0) & (pl.col("value") > 0)
    errors = inner.group_by("x", "x2").agg(
        value=pl.sum("shaded"), predicted=pl.col("color").filter(is_predicted).first()
    )
    area = style.STEP_LINE | {"type": "area", "opacity": 0.35, "color": style.BLACK}
    x_encoding = x_scale.encode_channel("x", "x")
    layers = [
        Layer(compute_step_points(errors), area, x_encoding | y_scale.encode_channel("y")),
        *builder.build_outlines(inner),
        builder.build_tooltip_layer(inner),
        *builder.build_overflow_bars(bins),
    ]
    predicted = pl.col("predicted").forward_fill()
    boundaries = errors.sort("x").filter(predicted != predicted.shift())
    if not 0 < boundaries.height <= _MAX_BOUNDARY_COUNT:
        return ChartSpec(layers, style.CHART_SIZE)
    layers.append(Layer(boundaries, style.DASHED_RULE, x_encoding))
    return ChartSpec(layers, style.CHART_SIZE, ["dashed: decision boundaries"])
