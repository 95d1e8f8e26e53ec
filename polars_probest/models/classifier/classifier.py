"""`BayesClassifier`: documents the public methods and delegates them."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from types import EllipsisType
from typing import Any

import polars as pl

from polars_probest.display import DisplayMixin, format_number
from polars_probest.execution.count_table import are_counts_equal
from polars_probest.execution.scan import AnyFrame, Backend, validate_backend
from polars_probest.execution.weights import is_known_distribution
from polars_probest.models.classifier import saving
from polars_probest.models.classifier.densities import fit_known_densities
from polars_probest.models.classifier.drift import compute_model_drift
from polars_probest.models.classifier.results import BayesError, Evaluation
from polars_probest.models.classifier.scorecard import build_scorecard
from polars_probest.models.export.expression import build_expression
from polars_probest.models.factors import attribution, frames, merged_table, prediction
from polars_probest.models.factors.decision import Costs, Priors
from polars_probest.models.factors.model import Model
from polars_probest.models.factors.terms import Method
from polars_probest.models.metrics.error import compute_model_error
from polars_probest.models.metrics.evaluation import evaluate_model
from polars_probest.models.selection.fitting import ValidationSample, extend_validation_samples
from polars_probest.models.selection.scoring import rebuild_terms, update_model
from polars_probest.schema.levels import convert_to_python_values
from polars_probest.schema.variables import IntoVariable
from polars_probest.serialization import files
from polars_probest.validation import format_values
lazy from polars_probest.models.export.sql import build_query
lazy from polars_probest.plot.decisions import plot_decisions
lazy from polars_probest.plot.scores import plot_scores
lazy from polars_probest.plot.style import Chart


class BayesClassifier(DisplayMixin):
    """Count tables plus a lookup, from `df.prob.classifier(...)`. It is immutable.

    A tie goes to the first class. An unseen value or an empty cell backs off to a coarser table,
    and a value beyond all the training data uses the nearest occupied bin.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [0, 0, 0, 0, 1], "y": ["a", "a", "a", "b", "b"]})
    >>> clf = df.prob.classifier("y", "x", model="joint")
    >>> clf.predict_proba(pl.DataFrame({"x": [0, 7]}), details=True)
    shape: (2, 5)
    ┌─────┬────────┬────────┬─────────┬────────────┐
    │ x   ┆ prob_a ┆ prob_b ┆ support ┆ backed_off │
    │ --- ┆ ---    ┆ ---    ┆ ---     ┆ ---        │
    │ i64 ┆ f64    ┆ f64    ┆ i64     ┆ bool       │
    ╞═════╪════════╪════════╪═════════╪════════════╡
    │ 0   ┆ 0.75   ┆ 0.25   ┆ 4       ┆ false      │
    │ 7   ┆ 0.6    ┆ 0.4    ┆ 5       ┆ true       │
    └─────┴────────┴────────┴─────────┴────────────┘
    """

    def __init__(
        self,
        model: Model,
        samples: Sequence[ValidationSample] = (),
        error: BayesError | None = None,
    ) -> None:
        # A file holds no rows, so a loaded classifier has `error` instead of `samples`.
        self._model, self._samples, self._saved_error = model, list(samples), error
        # Evaluating these properties validates the options against the classes.
        _ = model.intercept, model.cost_matrix, model.positive_index

    @classmethod
    def from_densities(
        cls,
        densities: Mapping[Any, Any],
        priors: Priors | None = None,
        feature: str = "x",
        *,
        costs: Costs | None = None,
    ) -> BayesClassifier:
        """Build the optimal classifier for known `densities` of one feature, such as SciPy's.

        The priors are equal by default. The error and the boundaries are accurate to 1e-6.

        Examples
        --------
        >>> from scipy.stats import norm
        >>> clf = pp.BayesClassifier.from_densities({0: norm(0, 1), 1: norm(2, 1)})
        >>> round(clf.bayes_error().plug_in, 6)
        0.158655
        """
        return cls(fit_known_densities(densities, priors, costs, feature))

    @property
    def model(self) -> Method:
        """`"joint"`, `"naive"` or `"weighted"`."""
        return self._model.kind

    @property
    def target(self) -> str:
        """The target's name."""
        return self._model.target.name

    @property
    def features(self) -> list[str]:
        """The features' names."""
        return [feature.name for feature in self._model.features]

    @property
    def classes(self) -> list[Any]:
        """The classes, sorted."""
        return list(self._model.classes)

    @property
    def positive_class(self) -> Any:
        """Of two classes, the one that was given, or else the last. Otherwise None."""
        model = self._model
        return model.classes[model.positive_index] if len(model.classes) == 2 else None

    @property
    def priors(self) -> dict[Any, float]:
        """Each class's prior: the one that was given, or its frequency."""
        return self._model.label_values(self._model.prior)

    @property
    def alpha(self) -> float:
        """The smoothing parameter."""
        return self._model.alpha

    @property
    def intercept(self) -> dict[Any, float]:
        """Each class's score before any table: its log prior, plus a fitted bias if weighted."""
        return self._model.label_values(self._model.intercept)

    @property
    def edges(self) -> dict[str, list[Any]]:
        """For each binned feature, every edge that some table has."""
        axes = (
            axis.bins for axis in merged_table.merge_all_terms(self._model).merged_axes if axis.bins
        )
        return {a.name: convert_to_python_values(a.edge_values.drop_nulls()) for a in axes}

    @property
    def tables(self) -> list[pl.DataFrame]:
        """One per set of features: keys, class, `count`, `total`, `prob`, `weight` and `score`.

        `score` is what the cell adds to the class's `intercept`. Every row of data has a cell:
        null keys are for a missing value or, where `<feature>_unseen` is true, for one that the
        table does not list. The joint model alone lists only occupied cells, and backs off from
        the others.
        """
        return [frame.clone() for frame in self._frames]

    def predict[Frame: (pl.DataFrame, pl.LazyFrame)](
        self, frame: Frame, *, details: bool = False, name: str = "prediction"
    ) -> Frame:
        """Return `frame` plus the class of minimum expected cost, in the column `name`.

        `details` adds `support`, the training rows behind the prediction, and `backed_off`.
        """
        return prediction.add_predictions(frame, self._model, name, details)

    def predict_proba[Frame: (pl.DataFrame, pl.LazyFrame)](
        self, frame: Frame, *, details: bool = False, prefix: str = "prob_"
    ) -> Frame:
        """Return `frame` plus one probability column per class, named `<prefix><class>`."""
        return prediction.add_probabilities(frame, self._model, prefix, details)

    def explain[Frame: (pl.DataFrame, pl.LazyFrame)](
        self, frame: Frame, *, by: attribution.AttributionUnit = "table"
    ) -> Frame:
        """Return each table's contribution to each row's scores.

        The columns are `row`, `table`, `features` and `score_<class>`, where `table` is an index
        into `tables`, or null for the intercept. With `by="feature"` they are `row`, `feature` and
        the scores. A row's contributions sum to its log probabilities, plus a constant.
        """
        return attribution.explain_rows(frame, self._model, by)

    def rank_reasons[Frame: (pl.DataFrame, pl.LazyFrame)](
        self, frame: Frame, top_k: int = 4, *, name: str = "reasons"
    ) -> Frame:
        """Return `frame` plus a list of the features that count most toward the positive class.

        A row's list has up to `top_k` features that increase that class's log-odds, as
        `explain(frame, by="feature")` attributes them, the largest increase first.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [0, 0, 1, 1], "z": [0, 1, 1, 1], "y": [0, 0, 1, 1]})
        >>> df.prob.classifier("y", model="naive").rank_reasons(df)["reasons"].to_list()
        [[], ['z'], ['x', 'z'], ['x', 'z']]
        """
        return attribution.add_reasons(frame, self._model, top_k, name)

    def to_scorecard(self, points: float = 600, odds: float = 50, pdo: float = 20) -> pl.DataFrame:
        """Return the model as points: `feature`, `bin`, `count`, `total`, `prob`, `woe`, `points`.

        It requires two classes and one feature per table, as `interactions=1` gives. The points of
        the first row, `"(base)"`, and of an applicant's bin of each feature sum to
        `points + pdo * log2(odds against the positive class / odds)`.

        Parameters
        ----------
        points, odds
            The total at which the odds against the positive class are `odds` to 1.
        pdo
            The points that double those odds.

        Examples
        --------
        >>> df = pl.DataFrame({"home": ["own"] * 3 + ["rent"] * 3, "bad": [0, 0, 0, 0, 1, 1]})
        >>> card = df.prob.classifier("bad", model="naive").to_scorecard(600, odds=2)
        >>> card.select("bin", "count", "total", pl.col("points").round()).rows()[:3]
        [(None, 2, 6, 600.0), ('rent', 2, 3, -23.0), ('own', 0, 3, 28.0)]
        """
        return build_scorecard(self._model, self._tables, points, odds, pdo)

    def evaluate(self, frame: AnyFrame, *, weights: IntoVariable | None = None) -> Evaluation:
        """Compute metrics over the rows of `frame` that have a label.

        By default the rows are weighted as in training, if the frame has those weights.
        """
        return evaluate_model(self._model, frame, weights)

    def drift(self, frame: AnyFrame) -> pl.DataFrame:
        """Return `df.prob.drift` from the stored training counts to `frame`, which needs no label.

        Each feature that a table uses is compared on the finest bins that the model has for it.
        The rows are weighted as in training, if the frame has those weights.

        Examples
        --------
        >>> df = pl.DataFrame({"plan": list("aabb"), "y": [0, 0, 1, 1]})
        >>> clf = df.prob.classifier("y", model="naive")
        >>> clf.drift(pl.DataFrame({"plan": list("abcc")})).select("variable", "distance").rows()
        [('plan', 0.5)]
        """
        return compute_model_drift(self._model, frame)

    def bayes_error(self) -> BayesError:
        """Estimate this classifier's error on the training rows and on held-out rows."""
        return replace(self._error, by_class=dict(self._error.by_class))

    def regions(self, *, complete: bool = False) -> pl.DataFrame:
        """Return the merged decision regions: keys as in `tables`, and `prediction`.

        `complete` adds those of the levels and missing values that training did not have.
        """
        return frames.build_region_frame(self._model, complete)

    def to_expr(self, label: Any = None) -> pl.Expr:
        """Return a Polars expression for the prediction, or for the probability of `label`.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [0, 0, 0, 0, 1], "y": ["a", "a", "a", "b", "b"]})
        >>> clf = df.prob.classifier("y", model="joint")
        >>> df.tail(2).select(clf.to_expr(), clf.to_expr("b").round(9)).rows()
        [('a', 0.25), ('b', 1.0)]
        """
        return build_expression(self._model, label)

    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "duckdb",
        *,
        name: str = "prediction",
        prefix: str = "prob_",
    ) -> str:
        """Return a `SELECT` of the columns of `table`, the probabilities and the prediction.

        `table` is one name, or a tuple such as `("schema", "name")`. `dialect` is `"duckdb"`,
        `"sqlite"`, `"postgres"`, `"mysql"`, `"clickhouse"` or `"spark"`, which the tests execute;
        or `"bigquery"` or `"snowflake"`, which they do not.
        """
        return build_query(self._model, table, dialect, name, prefix)

    def with_options(
        self,
        *,
        priors: Priors | EllipsisType | None = ...,
        costs: Costs | EllipsisType | None = ...,
        alpha: float | EllipsisType = ...,
        positive_class: object = ...,
        backend: Backend | EllipsisType = ...,
    ) -> BayesClassifier:
        """Return a copy with the same counts and other options.

        None clears `priors`, `costs` or `positive_class`. A new `positive_class` changes no
        prediction: `monotone` constraints keep the meaning that they had in the fit.
        """
        options = {
            "priors": priors,
            "costs": costs,
            "alpha": alpha,
            "positive_class": positive_class,
            "backend": backend,
        }
        changes: Any = {name: copy(value) for name, value in options.items() if value is not ...}
        model = replace(self._model, **changes)
        validate_backend(model.backend)
        # These options do not affect predictions, so a saved error remains valid.
        error = self._saved_error if changes.keys() <= {"positive_class", "backend"} else None
        if alpha is not ...:
            model = rebuild_terms(model)
        return BayesClassifier(model, self._samples, error)

    def update(self, frame: AnyFrame) -> BayesClassifier:
        """Return a copy that also counts `frame`, with the same edges, tables and weights."""
        scan = self._model.create_scan(frame).bind_frame(frame).make_repeatable()
        model = update_model(self._model, scan)
        if self.model == "joint" or not self._samples:
            return BayesClassifier(model)
        return BayesClassifier(model, extend_validation_samples(self._samples, scan))

    def save(self, path: files.FilePath) -> None:
        """Write one Parquet file. If that fails, an existing file at `path` is unchanged."""
        document = saving.serialize_model(self._model, self._persisted_error)
        files.write_document(path, "BayesClassifier", document, self._deserialize_document)

    @classmethod
    def load(cls, path: files.FilePath) -> BayesClassifier:
        """Read a file that `save` wrote."""
        return files.read_document(path, "BayesClassifier", cls._deserialize_document)

    @classmethod
    def _deserialize_document(cls, document: files.Document) -> BayesClassifier:
        model, error = saving.deserialize_model(document)
        return cls(model, error=error)

    def plot(
        self, *, tables: int | str | Sequence[int | str] | None = None, title: str | None = None
    ) -> Chart:
        """Plot densities for one feature, decision regions for two, and table scores for more.

        `tables` selects the tables to plot: by index, or by the name of a feature that they use.
        """
        model = self._model
        if tables is None and len(model.used_features) <= 2:
            return plot_decisions(model, title)
        return plot_scores(
            self.tables, model.features, model.target, model.positive_index, tables, title
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BayesClassifier):
            return NotImplemented
        model, other_model = self._model, other._model
        return (
            self.features == other.features
            and saving.serialize_settings(model) == saving.serialize_settings(other_model)
            and are_counts_equal(model.class_counts, other_model.class_counts)
            and all(map(are_counts_equal, model.tables, other_model.tables, strict=True))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Like a saved file, a pickle must not contain sampled training rows.
        return BayesClassifier, (self._model, (), self._persisted_error)

    @property
    def _persisted_error(self) -> BayesError | None:
        """The error if recomputing it requires the validation samples, and otherwise None."""
        return self._error if self._samples or self._saved_error else None

    @cached_property
    def _tables(self) -> list[merged_table.MergedTermTable]:
        return merged_table.merge_terms_by_features(self._model)

    @cached_property
    def _frames(self) -> list[pl.DataFrame]:
        return [frames.build_table_frame(table) for table in self._tables]

    @cached_property
    def _error(self) -> BayesError:
        return self._saved_error or compute_model_error(self._model, self._samples)

    def _get_display_fields(self) -> list[tuple[str, str]]:
        model = self._model
        fields = [
            ("model", f"{model.kind}, alpha={model.alpha:g}"),
            ("target", f"{self.target}: {format_values(model.classes, 10)}"),
            *([("positive_class", repr(self.positive_class))] if len(model.classes) == 2 else []),
            ("features", format_values(self.features, 10)),
        ]
        weights, total = model.class_counts.weights, model.class_counts.total_weight
        if is_known_distribution(weights):
            fields.append(("source", "a known distribution"))
        else:
            fields.append(("total weight" if weights else "rows", format_number(total)))
        fields += [
            (name, str(value))
            for name, value in (("priors", model.priors), ("costs", model.costs))
            if value
        ]
        for index, table in enumerate(self._tables):
            labels = (
                f"{axis.name} ({table.count_bins(axis)} bins)" if axis.bins else axis.name
                for axis in table.merged_axes
            )
            fields.append((f"table {index}", " by ".join(labels)))
        return fields

    def _get_preview_frame(self) -> pl.DataFrame | None:
        tables, classes = self._model.tables, self._model.classes
        is_small = sum(table.frame.height for table in tables) <= 10_000 and len(classes) <= 100
        return self.tables[0] if len(self._tables) == 1 and is_small else None
