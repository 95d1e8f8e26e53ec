"""`Distribution`: stored counts, which answer the calls of `df.prob` without the rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, cast

import polars as pl

from polars_probest.display import DisplayMixin, format_number
from polars_probest.estimators import integrals
from polars_probest.estimators.comparison import ComparisonEstimator
from polars_probest.estimators.crosstab import Normalize, build_crosstab
from polars_probest.estimators.density import DensityLookup
from polars_probest.estimators.event_probability import compute_event_probability
from polars_probest.estimators.independence import run_independence_test
from polars_probest.estimators.probability import ProbabilityEstimator
from polars_probest.estimators.quantiles import QuantileLevels
from polars_probest.estimators.rates import RateEstimator, create_event_request
from polars_probest.exceptions import ProbError
from polars_probest.execution.count_table import CountTable, are_counts_equal
from polars_probest.execution.executor import count_on_axes, execute_request
from polars_probest.execution.marginalization import create_cell_scan
from polars_probest.execution.parser import get_counted_axes, parse_request
from polars_probest.execution.scan import AnyFrame, Backend, Nulls, Scan
from polars_probest.execution.weights import add_survey_row_count, is_known_distribution
from polars_probest.results import Independence
from polars_probest.schema.axis import Axis, filter_binned_axes
from polars_probest.schema.binning.specs import Bins, ExplicitBins, IntoBins
from polars_probest.schema.levels import convert_to_python_values
from polars_probest.schema.variables import (
    IntoVariable,
    IntoVariables,
    Variable,
    get_frame_schema,
    resolve_required_variables,
    resolve_single_variable,
    resolve_variables,
    validate_distinct_names,
    validate_new_column_names,
)
from polars_probest.serialization import files
from polars_probest.serialization.tables import deserialize_tables, serialize_tables
from polars_probest.stats.effects import EffectMeasure
from polars_probest.validation import validate_integer
lazy from polars_probest.models.classifier.classifier import BayesClassifier
lazy from polars_probest.models.classifier.results import BayesError
lazy from polars_probest.models.factors.decision import Costs, Priors
lazy from polars_probest.models.metrics.error import compute_table_error
lazy from polars_probest.models.selection.design import Hyperparameters, ModelChoice
lazy from polars_probest.models.selection.fitting import fit_model
lazy from polars_probest.plot.style import Chart
lazy from polars_probest.plot.tables import plot_distribution

MAX_SAMPLE_ROW_COUNT = 10**9


class Distribution(DisplayMixin):
    """Axes plus counts, from `df.prob.distribution(...)`. It is immutable.

    Its tables are those of the namespace, with the same options, but no row is read again.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [1.0, 2.0, 3.0, 7.0], "y": ["a", "a", "b", "b"]})
    >>> d = df.prob.distribution("x", "y", bins={"x": [0, 5, 10]})
    >>> d.cond("y", given="x").select("x_left", "y", "count").rows()
    [(0.0, 'a', 2), (0.0, 'b', 1), (5.0, 'a', 0), (5.0, 'b', 1)]
    >>> d.cdf("x", 7.5)
    0.875
    """

    def __init__(self, counts: CountTable, drops_missing: bool = False) -> None:
        self._counts = counts
        self._drops_missing = drops_missing
        # `pdf` is often called for one batch of rows after another.
        self._density_lookups: dict[object, DensityLookup] = {}

    @property
    def variables(self) -> list[str]:
        """The variables' names."""
        return [axis.name for axis in self._counts.axes]

    @property
    def total(self) -> float:
        """The number of rows counted, or their weight."""
        return self._counts.total_weight

    @property
    def edges(self) -> dict[str, list[Any]]:
        """The edges of each binned variable, in the form that `bins` takes."""
        return {
            a.name: convert_to_python_values(a.edge_values)
            for a in filter_binned_axes(self._counts.axes)
        }

    def joint(
        self,
        *variables: IntoVariables,
        nulls: Nulls = None,
        complete: bool | None = None,
        alpha: float = 0,
        ci: float | None = None,
        cluster: IntoVariables | None = None,
        strata: IntoVariables | None = None,
    ) -> pl.DataFrame:
        """P(variables), by default of all of them."""
        estimator = ProbabilityEstimator("joint", complete, alpha, ci=ci)
        return self._estimate_table(estimator, variables, None, nulls, cluster, strata)

    marginal = joint

    def cond(
        self,
        *variables: IntoVariables,
        given: IntoVariables | None = None,
        nulls: Nulls = None,
        complete: bool | None = None,
        alpha: float = 0,
        ci: float | None = None,
        shrink: bool | float = False,
        cluster: IntoVariables | None = None,
        strata: IntoVariables | None = None,
    ) -> pl.DataFrame:
        """P(variables | given), by default of all variables that are not given."""
        estimator = ProbabilityEstimator("cond", complete, alpha, ci=ci, shrink=shrink)
        return self._estimate_table(estimator, variables, given, nulls, cluster, strata)

    def hist(
        self,
        *variables: IntoVariables,
        given: IntoVariables | None = None,
        nulls: Nulls = None,
        complete: bool | None = None,
        alpha: float = 0,
        ci: float | None = None,
        cluster: IntoVariables | None = None,
        strata: IntoVariables | None = None,
    ) -> pl.DataFrame:
        """The density p(variables | given), on the bins that were counted."""
        estimator = ProbabilityEstimator("hist", complete, alpha, ci=ci)
        return self._estimate_table(estimator, variables, given, nulls, cluster, strata)

    def rate(
        self,
        event: IntoVariable,
        given: IntoVariables | None = None,
        *,
        ci: float | Literal["auto"] | None = "auto",
        shrink: bool | float = False,
        adjust: IntoVariables | None = None,
        cluster: IntoVariables | None = None,
        strata: IntoVariables | None = None,
        nulls: Nulls = None,
    ) -> pl.DataFrame:
        """As `df.prob.rate`. The event may be an expression of the unbinned variables.

        By default the interval is at 95%. A known distribution has none, since it is no sample.
        """
        if ci == "auto":
            ci = None if is_known_distribution(self._counts.weights) else 0.95
        scan = Scan.from_counts(self._counts, nulls)
        request = create_event_request(scan, event, given, None, adjust, cluster, strata)
        return cast("pl.DataFrame", RateEstimator(ci=ci, shrink=shrink).estimate_table(request))

    def compare(
        self,
        event: IntoVariable,
        by: IntoVariable,
        *,
        baseline: Any = None,
        measure: EffectMeasure = "difference",
        given: IntoVariables | None = None,
        adjust: IntoVariables | None = None,
        ci: float | None = 0.95,
        cluster: IntoVariables | None = None,
        strata: IntoVariables | None = None,
        nulls: Nulls = None,
    ) -> pl.DataFrame:
        """As `df.prob.compare`, with an event as in `rate`."""
        scan = Scan.from_counts(self._counts, nulls)
        estimator = ComparisonEstimator(ci=ci, baseline=baseline, measure=measure)
        groups = [given, resolve_single_variable("by", by, scan.schema)]
        request = create_event_request(scan, event, groups, None, adjust, cluster, strata)
        return cast("pl.DataFrame", estimator.estimate_table(request))

    def independence(
        self,
        a: IntoVariables,
        b: IntoVariables,
        given: IntoVariables | None = None,
        *,
        cluster: IntoVariables | None = None,
        strata: IntoVariables | None = None,
        nulls: Nulls = None,
    ) -> Independence:
        """As `df.prob.independence`."""
        scan = Scan.from_counts(self._counts, nulls)
        return run_independence_test(scan, a, b, given, None, cluster, strata)

    def of(self, event: IntoVariable, given: IntoVariables | None = None) -> float | None:
        """As `df.prob.of`. The event and the conditions are expressions of unbinned variables."""
        return compute_event_probability(Scan.from_counts(self._counts), event, given)

    def crosstab(
        self,
        rows: IntoVariables,
        columns: IntoVariable,
        normalize: Normalize = "all",
        margins: bool | str = False,
        *,
        nulls: Nulls = None,
    ) -> pl.DataFrame:
        """As `df.prob.crosstab`."""
        scan = Scan.from_counts(self._counts, nulls)
        return build_crosstab(scan, rows, columns, normalize, margins)

    def classifier(
        self,
        target: str,
        features: IntoVariables | None = None,
        *,
        model: ModelChoice = "auto",
        alpha: float | None = None,
        interactions: int | None = None,
        monotone: Mapping[str, int] | None = None,
        max_bins: int | None = None,
        positive_class: object = None,
        priors: Priors | None = None,
        costs: Costs | None = None,
        nulls: Nulls = None,
    ) -> BayesClassifier:
        """As `df.prob.classifier`, on the counted bins. The default features are all the others.

        Examples
        --------
        >>> table = pl.DataFrame({"x": [0, 0, 1, 1], "y": list("abab"), "p": [0.4, 0.1, 0.2, 0.3]})
        >>> known = table.prob.distribution("x", "y", weights="p", weight_kind="probability")
        >>> known.classifier("y").predict(pl.DataFrame({"x": [0, 1]}))["prediction"].to_list()
        ['a', 'b']
        >>> round(known.bayes_error("y").plug_in, 9)
        0.3
        """
        hyperparameters = Hyperparameters(
            model, alpha, interactions, monotone, max_bins, positive_class
        )
        training_arguments = self._create_training_arguments(target, features, nulls)
        return BayesClassifier(*fit_model(*training_arguments, hyperparameters, priors, costs))

    def bayes_error(
        self,
        target: str,
        given: IntoVariables | None = None,
        *,
        folds: int = 5,
        seed: int = 0,
        nulls: Nulls = None,
    ) -> BayesError:
        """As `df.prob.bayes_error`, on the counted bins. By default all the others are given."""
        if isinstance(folds, str | pl.Expr):
            raise ProbError(f"`folds` of a Distribution must be a number of folds; got {folds!r}")
        return compute_table_error(
            *self._create_training_arguments(target, given, nulls), folds, seed
        )

    def pdf[Frame: (pl.DataFrame, pl.LazyFrame)](
        self,
        frame: Frame,
        given: IntoVariables | None = None,
        *,
        variables: IntoVariables | None = None,
        name: str = "pdf",
    ) -> Frame:
        """The frame, plus each row's density (binned variables) or mass (discrete ones).

        It is 0 in an empty cell, and null where the condition was never seen. With `variables`
        it is their marginal density; by default, that of all variables that are not given.
        """
        validate_new_column_names(get_frame_schema(frame), [name], "pass another `name`")
        key = self._get_outcome_axes(variables, given), self._get_axes("given", given)
        if key not in self._density_lookups:
            self._density_lookups[key] = DensityLookup.from_counts(self._counts, *key)
        return self._density_lookups[key].add_column(frame, name)

    def cdf(self, name: str, x: Any, given: IntoVariables | None = None) -> Any:
        """The probability below `x`; None if `x` is inside an open bin that has a count.

        A list of points, or `given`, makes it a frame: `<given...>, <name>, prob, total`.
        """
        groups = None if given is None else self._get_axes("given", given)
        return integrals.compute_cdf(self._counts, name, x, groups)

    def between(self, name: str, a: Any, b: Any, given: IntoVariables | None = None) -> Any:
        """The probability from `a` up to `b`; None if either is inside an occupied open bin.

        Lists, or `given`, make it a frame: `<given...>, <name>_left, <name>_right, prob, total`.
        """
        groups = None if given is None else self._get_axes("given", given)
        return integrals.compute_interval_probability(self._counts, name, a, b, groups)

    def quantile(self, name: str, q: QuantileLevels, given: IntoVariables | None = None) -> Any:
        """The value with probability `q` below it; None if that is inside an open bin.

        A list of levels, or `given`, makes it a frame with the bounds of each quantile's bin:
        `<given...>, q, quantile, <name>_left, <name>_right, total`.
        """
        groups = None if given is None else self._get_axes("given", given)
        return integrals.compute_quantile(self._counts, name, q, groups)

    def label(self, name: str) -> pl.Expr:
        """An expression that gives each row its bin, as an ordered Enum; null if it is missing.

        Examples
        --------
        >>> df = pl.DataFrame({"age": [12, 40, 70]})
        >>> d = df.prob.distribution("age", bins={"age": [0, 18, 65]})
        >>> df.select(d.label("age"))["age"].to_list()
        ['[0, 18)', '[18, 65)', '>= 65']
        """
        return integrals.build_bin_label_expression(self._counts, name)

    def sample(self, n: int, seed: int | None = None) -> pl.DataFrame:
        """Draw `n` rows, uniformly within each bin."""
        return integrals.draw_rows(
            self._counts, validate_integer("n", n, 0, MAX_SAMPLE_ROW_COUNT), seed
        )

    def update(self, frame: AnyFrame, *, backend: Backend = "auto") -> Distribution:
        """A distribution that has also counted these rows, on the same edges."""
        counts = self._counts
        scan = Scan.from_frame(
            frame, nulls="drop" if self._drops_missing else None, backend=backend
        )
        scan = replace(scan, weights=add_survey_row_count(counts.weights))
        scan = scan.select_variables([*map(counts.get_bindable_variable, self.variables)])
        [new_counts] = count_on_axes(scan.bind_frame(frame), [counts.axes])
        return Distribution(counts + new_counts, self._drops_missing)

    def __add__(self, other: Distribution) -> Distribution:
        """The counts of both. The variables and edges must be the same."""
        if not isinstance(other, Distribution):
            return NotImplemented
        if self._drops_missing != other._drops_missing:
            raise ProbError('cannot add a distribution with nulls="drop" to one that keeps them')
        return Distribution(self._counts + other._counts, self._drops_missing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Distribution) and are_counts_equal(self._counts, other._counts)

    def save(self, path: files.FilePath) -> None:
        """Write one Parquet file. If that fails, an existing file at `path` is unchanged."""
        variables = [axis.variable for axis in self._counts.axes]
        document = serialize_tables(variables, [self._counts]) | {
            "drops_missing": self._drops_missing
        }
        files.write_document(path, "Distribution", document, self._from_document)

    @classmethod
    def load(cls, path: files.FilePath) -> Distribution:
        """Read a file that `save` wrote."""
        return files.read_document(path, "Distribution", cls._from_document)

    @classmethod
    def _from_document(cls, document: files.Document) -> Distribution:
        _, tables = deserialize_tables(document)
        return cls(tables[0], document["drops_missing"])

    def plot(
        self, *variables: IntoVariable, given: IntoVariables | None = None, title: str | None = None
    ) -> Chart:
        """An Altair chart of one or two variables; see `df.prob.plot`."""
        conditions = self._get_axes("given", given)
        outcomes = self._get_outcome_axes(variables or None, given)
        drawn, groups = ([axis.variable for axis in axes] for axes in (outcomes, conditions))
        return plot_distribution(self, drawn, groups, self.edges, self._counts.weights, title)

    def __reduce__(self) -> tuple[Any, ...]:
        return Distribution, (self._counts, self._drops_missing)

    def _get_axes(self, argument: str, names: object) -> tuple[Axis, ...]:
        schema = Scan.from_counts(self._counts).schema
        return get_counted_axes(self._counts, resolve_variables(argument, names, schema))

    def _get_outcome_axes(self, variables: object, excluded: object) -> tuple[Axis, ...]:
        """Return the axes of `variables`; if that is None, all but those that `excluded` names."""
        outcomes = self._get_axes("variables", variables)
        if variables is None:
            excluded_axes = self._get_axes("given", excluded)
            outcomes = tuple(axis for axis in self._counts.axes if axis not in excluded_axes)
        if not outcomes:
            raise ProbError(f"no variable is left to estimate; there are only {self.variables}")
        return outcomes

    def _estimate_table(
        self,
        estimator: ProbabilityEstimator,
        variables: object,
        given: object,
        nulls: Nulls,
        cluster: object,
        strata: object,
    ) -> pl.DataFrame:
        outcomes = self._get_outcome_axes(variables or None, [given, cluster, strata])
        scan, names = Scan.from_counts(self._counts, nulls), [axis.name for axis in outcomes]
        request = estimator.create_request(scan, names, given, None, cluster, strata)
        return cast("pl.DataFrame", estimator.estimate_table(request))

    def _create_training_arguments(
        self, target: str, features: object, nulls: Nulls
    ) -> tuple[Scan, Variable, list[Variable], dict[str, Bins | None]]:
        """Return a scan of the cells as weighted rows, the target, the features and their bins."""
        target_axis = self._counts.get_axis(target)
        axes = *self._get_outcome_axes(features, target), target_axis
        validate_distinct_names(axis.name for axis in axes)
        scan = create_cell_scan(self._counts.marginalize_to(axes), nulls)
        bins: dict[str, Bins | None] = dict.fromkeys(axis.name for axis in axes)
        bins |= {axis.name: ExplicitBins(axis.edge_values) for axis in filter_binned_axes(axes)}
        return scan, target_axis.variable, [axis.variable for axis in axes[:-1]], bins

    def _get_display_fields(self) -> list[tuple[str, str]]:
        weights, total = self._counts.weights, format_number(self.total)
        cell_count = f"{self._counts.frame.height:,}"
        if is_known_distribution(weights):
            size = "cells", f"{cell_count}, of a known distribution"
        elif weights:
            size = "cells", f"{cell_count}, whose weights sum to {total}"
        else:
            size = "rows", f"{total} in {cell_count} cells"
        axes = [(a.name, a.format_summary(self._counts.frame[a.key])) for a in self._counts.axes]
        return [size, *axes]

    def _get_preview_frame(self) -> pl.DataFrame | None:
        try:
            return self.joint()
        except ProbError:  # A variable is named like a result column.
            return None


def count_distribution(scan: Scan, variables: object, bins: IntoBins) -> Distribution:
    outcomes = resolve_required_variables("variables", variables, scan.schema)
    [counts] = execute_request(parse_request(scan, {"outcome": outcomes}, bins))
    return Distribution(counts, scan.nulls == "drop")
