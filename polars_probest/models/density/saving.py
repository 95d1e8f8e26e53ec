"""Serialization of a density model as a document."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_probest.execution.weights import COUNT
from polars_probest.models.density.gaussian import Gaussian
from polars_probest.models.density.marginal import Marginal
from polars_probest.models.density.mixture import MAX_STATE_COUNT, Mixture, Tree
from polars_probest.models.density.regression import Features, Regression
from polars_probest.models.density.tables import ROOT, TableLayout
from polars_probest.schema.axis import FloatArray
from polars_probest.serialization.files import Document, check_condition
from polars_probest.serialization.tables import deserialize_tables, serialize_tables


def serialize_model(
    marginals: Sequence[Marginal],
    mixture: Mixture,
    regression: Regression | None,
    identifiers: Sequence[str],
) -> Document:
    trees = [
        {
            "weight": float(weight),
            "parents": [*tree.parents],
            "probabilities": pl.Series(tree.probabilities),
        }
        for weight, tree in zip(mixture.weights, mixture.trees, strict=True)
    ]
    tables = [m.counts for m in marginals] + [m.fine_counts for m in marginals if m.fine_counts]
    return serialize_tables([marginal.axis.variable for marginal in marginals], tables) | {
        "states": [pl.Series(marginal.cell_states, dtype=pl.UInt8) for marginal in marginals],
        "sample_size": float(marginals[0].row_count),
        "identifiers": [*identifiers],
        "trees": trees,
        "regression": regression and _serialize_regression(regression),
    }


def deserialize_model(
    document: Document,
) -> tuple[list[Marginal], Mixture, Regression | None, list[str]]:
    variables, tables = deserialize_tables(document)
    row_count, marginals = document["sample_size"], []
    check_condition(0 < row_count < math.inf, "it is inconsistent: `sample_size` is not positive")
    tables, fine_tables = tables[: len(variables)], tables[len(variables) :]
    fine_counts = {table.axes[0].variable: table for table in fine_tables}
    for variable, table, states in zip(variables, tables, document["states"], strict=True):
        cell_states = states.cast(pl.UInt8).to_numpy()
        marginal = Marginal(table, cell_states, row_count, fine_counts.get(variable))
        check_condition(
            marginal.axis.variable is variable
            and (table.frame[COUNT] > 0).all()
            and 0 < len(marginal.state_probabilities) <= MAX_STATE_COUNT
            and marginal.state_probabilities.all()
            and np.allclose(
                marginal.fine_marginal.state_probabilities, marginal.state_probabilities
            ),
            f"it is inconsistent: the `states` of {variable.name!r} do not match its table",
        )
        marginals.append(marginal)
    state_counts = [len(marginal.state_probabilities) for marginal in marginals]
    weights = np.array([entry["weight"] for entry in document["trees"]], float)
    _check_distributions(weights)
    trees = [_deserialize_tree(entry, state_counts) for entry in document["trees"]]
    regression = document.get("regression")
    regression = regression and _deserialize_regression(regression, marginals)
    return marginals, Mixture(weights, trees), regression, [*map(str, document["identifiers"])]


def _deserialize_tree(entry: Document, state_counts: Sequence[int]) -> Tree:
    parents = entry["parents"]
    check_condition(
        len(parents) == len(state_counts)
        and all(type(parent) is int and ROOT <= parent < len(parents) for parent in parents),
        "it is inconsistent: `parents` is not a forest",
    )
    layout = TableLayout.from_parents(parents, state_counts)
    tree = Tree(layout, entry["probabilities"].cast(pl.Float64).to_numpy())
    check_condition(
        len(tree.probabilities) == layout.offsets[-1],
        "it is inconsistent: `probabilities` does not have one value per cell",
    )
    # `order` raises a `ValueError` if there is a cycle.
    for variable in tree.order:
        _check_distributions(tree.tables[variable])
    return tree


def _serialize_regression(regression: Regression) -> Document:
    return {
        "quantities": [*regression.features.quantities],
        "indicators": regression.features.indicators.tolist(),
        "centers": pl.Series(regression.centers),
        "scales": pl.Series(regression.scales),
        "means": pl.Series(regression.gaussian.means),
        "precision": pl.Series(regression.gaussian.precision.ravel()),
        "variance_factors": pl.Series(regression.gaussian.variance_factors),
    }


def _deserialize_regression(entry: Document, marginals: Sequence[Marginal]) -> Regression:
    features = Features(entry["quantities"], np.array(entry["indicators"], np.intp).reshape(-1, 2))
    size = len(features.quantities) + len(features.indicators)
    keys = "centers", "scales", "means", "variance_factors"
    vectors = np.array([entry[key].to_numpy() for key in keys], float).reshape(len(keys), size)
    centers, scales, means, variance_factors = vectors
    precision = entry["precision"].cast(pl.Float64).to_numpy().reshape(size, size)
    check_condition(
        all(index >= 0 and marginals[index].fine_counts for index in features.quantities)
        and all(0 <= index < len(marginals) for index in features.indicators[:, 0])
        and np.isfinite(vectors).all()
        and min(*scales, *variance_factors) > 0
        and (np.linalg.eigvalsh(precision) > 0).all(),
        "it is inconsistent: `regression` is not a normal distribution of its variables",
    )
    return Regression(features, centers, scales, Gaussian(means, precision, variance_factors))


def _check_distributions(probabilities: FloatArray) -> None:
    check_condition(
        (probabilities > 0).all() and (abs(probabilities.sum(axis=0) - 1) < 1e-9).all(),
        "it is inconsistent: probabilities are not positive, or do not sum to 1",
    )
