"""Classifiers with edge-case rows, and an oracle that looks rows up in result tables."""

from functools import cache

import numpy as np
import polars as pl

import polars_probest as pp
from tests.helpers import MODELS, create_mixed_frame
from tests.saved import objects

SAVED_CASES = [
    *(f"{model}-{name}" for model in MODELS for name in ("dates", "three-classes", "decisions")),
    *("weighted-plain", "naive-survey", "sparse", "normals", "poissons"),
]


FITTED_CASES = {
    "weighted": {},
    "monotone": {"monotone": {"x": 1}},
    "smoothed joint": {"model": "joint", "alpha": 0.5, "bins": {"x": [-9, -8, -1, 0, 1, 8, 9]}},
}


@cache
def get_case(name):
    """Return a classifier, and rows with missing, unseen, on-edge and out-of-range values."""
    if name in SAVED_CASES:
        classifier = pp.BayesClassifier.load(
            objects.SAVED_DIRECTORY / "1" / f"classifier-{name}.parquet"
        )
        rows = objects.TEST_ROWS
    else:
        classifier = create_mixed_frame(1500).prob.classifier("y", **FITTED_CASES[name])
        rows = create_mixed_frame(200, seed=1)
    rng, columns = np.random.default_rng(0), []
    for column in rows.select(classifier.features):
        unusual = {
            pl.Float64: [np.nan, np.inf, -np.inf, -1e9],
            pl.Int64: [-5, 99],
            pl.String: ["new", ""],
        }.get(column.dtype, [])
        edges = classifier.edges.get(column.name, [])
        special = pl.Series([None, *unusual, *edges[:: 1 + len(edges) // 20]], dtype=column.dtype)
        samples = [values[rng.integers(0, len(values), 300)] for values in (column, special)]
        columns.append(samples[0].zip_with(pl.Series(rng.random(300) < 0.7), samples[1]))
    return classifier, pl.DataFrame(columns)


CASES = [*FITTED_CASES, *SAVED_CASES]


def list_key_features(table, classifier):
    return [name for name in classifier.features if {name, f"{name}_left"} & {*table.columns}]


def match_value(table, name, value):
    """Return a mask of the rows of `table` that the docs assign to `value` of feature `name`."""
    value = None if value != value else value
    mask = pl.repeat(True, table.height, eager=True)
    if f"{name}_left" in table:
        left, right = table[f"{name}_left"], table[f"{name}_right"]
        is_missing = left.is_null() & right.is_null()
        if value is None:
            mask &= is_missing
        else:
            mask &= (left <= value).fill_null(True) & (right > value).fill_null(True) & ~is_missing
    if name in table:
        unseen = table.get_column(f"{name}_unseen", default=mask & False)
        is_listed = table[name].eq_missing(value) & ~unseen
        mask &= is_listed if is_listed.any() else unseen
    return mask.to_numpy()


def match_row(table, classifier, row):
    return np.all(
        [match_value(table, name, row[name]) for name in list_key_features(table, classifier)],
        axis=0,
    )
