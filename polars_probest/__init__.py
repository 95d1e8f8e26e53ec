"""Probability tables, histograms and Bayes classifiers inside Polars.

Importing this package gives every DataFrame and LazyFrame a `.prob` namespace.
"""

from typing import Any

import polars as pl

lazy from polars_probest.distribution import Distribution
lazy from polars_probest.exceptions import ProbError
lazy from polars_probest.models.classifier.classifier import BayesClassifier
lazy from polars_probest.models.classifier.results import BayesError, Evaluation
lazy from polars_probest.models.density.model import DensityModel
lazy from polars_probest.namespace import Prob
lazy from polars_probest.results import Independence, Sparsity

# Lazy, because importing NumPy would double the time that `import polars` takes.
lazy from polars_probest.schema.binning.specs import Bins

__version__ = "0.3.0"

__all__ = [
    "BayesClassifier",
    "BayesError",
    "Bins",
    "DensityModel",
    "Distribution",
    "Evaluation",
    "Independence",
    "Prob",
    "ProbError",
    "Sparsity",
]


@pl.api.register_dataframe_namespace("prob")
@pl.api.register_lazyframe_namespace("prob")
class _ProbAccessor:
    """Estimate probabilities from this frame; see `polars_probest.Prob`."""

    def __new__(cls, frame: Any) -> Any:
        return Prob(frame)
