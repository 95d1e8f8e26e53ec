"""Compare a frame's features with the counts that a model stores."""

from dataclasses import replace

import polars as pl

from polars_probest.estimators.drift import build_drift_table
from polars_probest.execution.count_table import CountTable
from polars_probest.execution.executor import count_on_axes
from polars_probest.execution.scan import AnyFrame, Scan
from polars_probest.models.factors.model import Model
from polars_probest.schema.variables import Variable


def compute_model_drift(model: Model, frame: AnyFrame) -> pl.DataFrame:
    """Return the result of `drift` for each feature that a table of `model` uses."""
    references = [_get_finest_marginal(model, feature) for feature in model.used_features]
    scan = _create_feature_scan(model, frame)
    currents = count_on_axes(scan, [table.axes for table in references]) if references else []
    return build_drift_table(zip(references, currents, strict=True))


def _get_finest_marginal(model: Model, feature: Variable) -> CountTable:
    """Return the stored counts of `feature` on the axis that has the most occupied cells."""
    marginals = (
        table.marginalize_to([axis])
        for table in model.tables
        for axis in table.axes
        if axis.name == feature.name
    )
    return max(marginals, key=lambda table: table.get_occupied_cells().height)


def _create_feature_scan(model: Model, frame: AnyFrame) -> Scan:
    """Scan the features of `frame` as in training. Without the weights, each row has weight 1."""
    scan = model.create_scan(frame)
    if (weights := scan.weights) and not set(weights.variable.source_columns) <= set(scan.schema):
        ones = Variable(weights.variable.name, pl.Float64(), pl.lit(1.0))
        scan = replace(scan, weights=replace(weights, variable=ones))
    # With nulls="drop", training dropped the rows that lack any feature, even an unused one.
    features = model.features if model.drops_missing else model.used_features
    return scan.select_variables(model.get_bindable_variables(features)).bind_frame(frame)
