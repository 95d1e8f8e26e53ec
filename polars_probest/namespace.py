"""`df.prob`: the public signatures and their documentation."""

from collections.abc import Mapping
from typing import Any, cast

import polars as pl

from polars_probest.estimators.comparison import ComparisonEstimator
from polars_probest.estimators.crosstab import Normalize, build_crosstab
from polars_probest.estimators.drift import compute_drift
from polars_probest.estimators.event_probability import compute_event_probability
from polars_probest.estimators.independence import run_independence_test
from polars_probest.estimators.information import compute_entropy, compute_mutual_information
from polars_probest.estimators.probability import ProbabilityEstimator
from polars_probest.estimators.quantiles import QuantileLevels, estimate_quantiles
from polars_probest.estimators.rates import RateEstimator, create_event_request
from polars_probest.estimators.row_rates import add_rate_column
from polars_probest.estimators.sparsity import compute_sparsity
from polars_probest.execution.scan import AnyFrame, Backend, Nulls, Scan
from polars_probest.execution.weights import WeightKind
from polars_probest.results import Independence, Sparsity
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.variables import (
    IntoVariable,
    IntoVariables,
    resolve_single_variable,
    validate_frame,
)
from polars_probest.stats.effects import EffectMeasure
lazy from polars_probest.distribution import Distribution, count_distribution
lazy from polars_probest.estimators.search.associations import rank_variable_pairs
lazy from polars_probest.estimators.search.segments import (
    Direction,
    explain_rate_change,
    find_unusual_segments,
)
lazy from polars_probest.models.classifier.classifier import BayesClassifier
lazy from polars_probest.models.classifier.results import BayesError
lazy from polars_probest.models.density.fitting import fit_density_model
lazy from polars_probest.models.density.model import DensityModel
lazy from polars_probest.models.factors.decision import Costs, Priors
lazy from polars_probest.models.metrics.error import compute_table_error
lazy from polars_probest.models.metrics.ranking import rank_features
lazy from polars_probest.models.selection.design import Hyperparameters, ModelChoice
lazy from polars_probest.models.selection.fitting import fit_model
lazy from polars_probest.models.selection.training import TrainingSample
lazy from polars_probest.plot.namespace import Plot


class Prob[Frame: (pl.DataFrame, pl.LazyFrame)]:
    """The `.prob` namespace. `pp.Prob(df)` is `df.prob`, in a form that type checkers see.

    A variable is a column name, an expression or a selector. A LazyFrame gives a lazy table;
    everything else computes at once. These options mean the same wherever they appear:

    Other Parameters
    ----------------
    bins
        `{name: spec}`. A spec is a count, a list of edges, a rule (`"auto"`, `"sqrt"`,
        `"sturges"`, `"scott"`, `"fd"`, `"cv"`), a `Bins`, or None for "discrete".
    weights
        A column or expression, finite and not negative.
    weight_kind
        `"frequency"`, `"survey"` or `"probability"`. It matters wherever sample size does.
    nulls
        `"keep"` makes missing a value of its own; `"drop"` leaves out rows missing any variable.
    complete
        Whether to list empty cells.
    alpha
        A pseudo-count for each possible outcome.
    ci
        The level of a Wilson interval on `prob`, which assumes independent rows unless you give
        `cluster` or `strata`.
    cluster, strata
        For rows that are not independent: the sampling unit, such as a user, and the strata within
        which those units were sampled.
    shrink
        True pulls each group toward the overall probability, as far as the variance between groups
        warrants. A number is that many pseudo-rows. `prob` is the posterior mean.
    backend
        `"auto"`, `"polars"` or `"kernel"`. The answer is the same.
    """

    def __init__(self, frame: Frame) -> None:
        validate_frame("frame", frame)
        self._accessed_frame: Frame = frame

    @property
    def _frame(self) -> Frame:
        # Polars caches a namespace on its frame: a cycle that would keep a deleted frame in memory.
        vars(self._accessed_frame).pop("prob", None)
        return self._accessed_frame

    def joint(
        self,
        *variables: IntoVariables,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        complete: bool | None = None,
        alpha: float = 0,
        ci: float | None = None,
        cluster: IntoVariables | None = None,
        strata: IntoVariables | None = None,
        backend: Backend = "auto",
    ) -> Frame:
        """P(variables): the probability of each combination. `marginal` is the same call.

        Missing is a value of its own, and only occupied cells are listed, unless you say otherwise.

        Examples
        --------
        >>> pl.DataFrame({"x": ["a", "a", "a", None]}).prob.marginal("x")
        shape: (2, 4)
        ┌──────┬───────┬───────┬──────┐
        │ x    ┆ count ┆ total ┆ prob │
        │ ---  ┆ ---   ┆ ---   ┆ ---  │
        │ str  ┆ i64   ┆ i64   ┆ f64  │
        ╞══════╪═══════╪═══════╪══════╡
        │ a    ┆ 3     ┆ 4     ┆ 0.75 │
        │ null ┆ 1     ┆ 4     ┆ 0.25 │
        └──────┴───────┴───────┴──────┘
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        estimator = ProbabilityEstimator("joint", complete, alpha, ci=ci)
        request = estimator.create_request(scan, variables, None, bins, cluster, strata)
        return cast("Frame", estimator.estimate_table(request))

    marginal = joint

    def cond(
        self,
        *variables: IntoVariables,
        given: IntoVariables | None = None,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        complete: bool | None = None,
        alpha: float = 0,
        ci: float | None = None,
        shrink: bool | float = False,
        cluster: IntoVariables | None = None,
        strata: IntoVariables | None = None,
        backend: Backend = "auto",
    ) -> Frame:
        """P(variables | given): every outcome within each observed group.

        By default, rows with a missing outcome are dropped and a missing `given` is a group.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1, 1, 2], "y": ["no", "yes", "yes"]})
        >>> df.prob.cond("y", given="x")
        shape: (4, 5)
        ┌─────┬─────┬───────┬───────┬──────┐
        │ x   ┆ y   ┆ count ┆ total ┆ prob │
        │ --- ┆ --- ┆ ---   ┆ ---   ┆ ---  │
        │ i64 ┆ str ┆ i64   ┆ i64   ┆ f64  │
        ╞═════╪═════╪═══════╪═══════╪══════╡
        │ 1   ┆ no  ┆ 1     ┆ 2     ┆ 0.5  │
        │ 1   ┆ yes ┆ 1     ┆ 2     ┆ 0.5  │
        │ 2   ┆ no  ┆ 0     ┆ 1     ┆ 0.0  │
        │ 2   ┆ yes ┆ 1     ┆ 1     ┆ 1.0  │
        └─────┴─────┴───────┴───────┴──────┘
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        estimator = ProbabilityEstimator("cond", complete, alpha, ci=ci, shrink=shrink)
        request = estimator.create_request(scan, variables, given, bins, cluster, strata)
        return cast("Frame", estimator.estimate_table(request))

    def hist(
        self,
        *variables: IntoVariables,
        given: IntoVariables | None = None,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        complete: bool | None = None,
        alpha: float = 0,
        ci: float | None = None,
        cluster: IntoVariables | None = None,
        strata: IntoVariables | None = None,
        backend: Backend = "auto",
    ) -> Frame:
        """The density p(variables | given).

        Every positional variable is binned (`"auto"` by default), so `bins` may be one spec for
        them all. Values outside the edges get a row whose open side is null.

        Examples
        --------
        >>> pl.DataFrame({"x": [0.5, 1.5, 3.0, 12.0]}).prob.hist("x", bins=[0, 2, 10])
        shape: (3, 6)
        ┌────────┬─────────┬───────┬───────┬──────┬─────────┐
        │ x_left ┆ x_right ┆ count ┆ total ┆ prob ┆ density │
        │ ---    ┆ ---     ┆ ---   ┆ ---   ┆ ---  ┆ ---     │
        │ f64    ┆ f64     ┆ i64   ┆ i64   ┆ f64  ┆ f64     │
        ╞════════╪═════════╪═══════╪═══════╪══════╪═════════╡
        │ 0.0    ┆ 2.0     ┆ 2     ┆ 4     ┆ 0.5  ┆ 0.25    │
        │ 2.0    ┆ 10.0    ┆ 1     ┆ 4     ┆ 0.25 ┆ 0.03125 │
        │ 10.0   ┆ null    ┆ 1     ┆ 4     ┆ 0.25 ┆ null    │
        └────────┴─────────┴───────┴───────┴──────┴─────────┘
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        estimator = ProbabilityEstimator("hist", complete, alpha, ci=ci)
        request = estimator.create_request(scan, variables, given, bins, cluster, strata)
        return cast("Frame", estimator.estimate_table(request))

    def of(
        self,
        event: IntoVariable,
        given: IntoVariables | None = None,
        *,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        backend: Backend = "auto",
    ) -> float | None:
        """P(event | given), or None if the condition never holds.

        Rows where either is null are left out. Several conditions must all hold.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1, 1, 2], "y": [0, 1, 1]})
        >>> df.prob.of(pl.col("y") == 1, given=pl.col("x") == 1)
        0.5
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, None, backend)
        return compute_event_probability(scan, event, given)

    def rate(
        self,
        event: IntoVariable,
        given: IntoVariables | None = None,
        *,
        ci: float | None = 0.95,
        shrink: bool | float = False,
        adjust: IntoVariables | None = None,
        cluster: IntoVariables | None = None,
        strata: IntoVariables | None = None,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        backend: Backend = "auto",
    ) -> Frame:
        """How often the event happens in each group, with an interval and the `lift` over all rows.

        With survey weights, `cluster` or `strata`, the table also has the group's `rows`, and its
        effective sample size (`effective`).

        Parameters
        ----------
        event
            Boolean, or 0 and 1. Rows where it is missing are left out.
        adjust
            Confounders. `prob` is the group's rate standardized to their overall distribution;
            null if the group lacks combinations that hold over 10% of all rows.

        Examples
        --------
        >>> df = pl.DataFrame({"plan": list("aaaabbbb"), "left": [1, 0, 0, 0, 1, 1, 1, 0]})
        >>> df.prob.rate("left", given="plan")
        shape: (2, 7)
        ┌──────┬───────┬───────┬──────┬──────────┬──────────┬──────┐
        │ plan ┆ count ┆ total ┆ prob ┆ ci_low   ┆ ci_high  ┆ lift │
        │ ---  ┆ ---   ┆ ---   ┆ ---  ┆ ---      ┆ ---      ┆ ---  │
        │ str  ┆ i64   ┆ i64   ┆ f64  ┆ f64      ┆ f64      ┆ f64  │
        ╞══════╪═══════╪═══════╪══════╪══════════╪══════════╪══════╡
        │ a    ┆ 1     ┆ 4     ┆ 0.25 ┆ 0.045587 ┆ 0.699358 ┆ 0.5  │
        │ b    ┆ 3     ┆ 4     ┆ 0.75 ┆ 0.300642 ┆ 0.954413 ┆ 1.5  │
        └──────┴───────┴───────┴──────┴──────────┴──────────┴──────┘
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        request = create_event_request(scan, event, given, bins, adjust, cluster, strata)
        return cast("Frame", RateEstimator(ci=ci, shrink=shrink).estimate_table(request))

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
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        backend: Backend = "auto",
    ) -> Frame:
        """The `effect` of each level of `by` on the event's rate, with an interval and a p-value.

        `p_adjusted` corrects for the number of comparisons in the table, by Holm's method.

        Parameters
        ----------
        baseline
            The level to compare with; if `by` is binned, a value in that bin. By default, each
            level is compared with all other rows.
        measure
            `"difference"`, `"ratio"` or `"odds_ratio"`.
        given
            Compares within each of these groups, and gives rows for each.
        adjust
            Compares within each of these groups, and pools the effects (Mantel-Haenszel).
            `prob` and `baseline_prob` stay the plain rates.

        Examples
        --------
        >>> df = pl.DataFrame({"arm": list("AABB"), "won": [1, 0, 1, 0], "n": [10, 90, 25, 75]})
        >>> counted = {"weights": "n", "weight_kind": "frequency"}
        >>> found = df.prob.compare("won", "arm", baseline="A", **counted)
        >>> found.select("arm", pl.col("effect", "ci_low", "ci_high", "p_value").round(3)).rows()
        [('B', 0.15, 0.045, 0.253, 0.009)]
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        estimator = ComparisonEstimator(ci=ci, baseline=baseline, measure=measure)
        groups = [given, resolve_single_variable("by", by, scan.schema)]
        request = create_event_request(scan, event, groups, bins, adjust, cluster, strata)
        return cast("Frame", estimator.estimate_table(request))

    def with_rate(
        self,
        event: IntoVariable,
        given: IntoVariables,
        *,
        name: str = "rate",
        shrink: bool | float = False,
        folds: int | IntoVariable | None = None,
        seed: int = 0,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        backend: Backend = "auto",
    ) -> Frame:
        """The frame, in its order, plus the event's rate in each row's group.

        With `folds`, a row's rate comes from the other folds, so it is safe as a feature. If they
        lack its group, it is their overall rate. `folds` is a number of random folds, or a column
        such as a user ID whose groups are each held out whole.

        Examples
        --------
        >>> df = pl.DataFrame({"plan": list("abab"), "left": [1, 1, 0, None]})
        >>> df.prob.with_rate("left", given="plan")["rate"].to_list()
        [0.5, 1.0, 0.5, 1.0]
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        return cast("Frame", add_rate_column(scan, event, given, bins, name, shrink, folds, seed))

    def independence(
        self,
        a: IntoVariables,
        b: IntoVariables,
        given: IntoVariables | None = None,
        *,
        cluster: IntoVariables | None = None,
        strata: IntoVariables | None = None,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        backend: Backend = "auto",
    ) -> Independence:
        """Test whether `a` and `b` are independent, within each `given` group.

        Examples
        --------
        >>> pl.DataFrame({"x": [0, 1] * 4, "y": ["a", "b"] * 4}).prob.independence("x", "y")
        Independence
          statistic  8.000
          df         1
          p_value    0.0286
          cramers_v  1.0000  from 0 (independent) to 1
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        return run_independence_test(scan, a, b, given, bins, cluster, strata)

    def quantiles(
        self,
        variable: IntoVariable,
        q: QuantileLevels,
        given: IntoVariables | None = None,
        *,
        ci: float | None = None,
        cluster: IntoVariables | None = None,
        strata: IntoVariables | None = None,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        backend: Backend = "auto",
    ) -> Frame:
        """In each group, the least value whose cumulative probability reaches `q`.

        This is exact (NumPy's `inverted_cdf`), and streams a scan instead of materializing
        it. Missing values are left out. `bins` is for `given`. `ci` adds `ci_low` and `ci_high`; a
        bound is null if the group has too few rows for it.

        Examples
        --------
        >>> pl.DataFrame({"ms": [30, 10, 900, 20]}).prob.quantiles("ms", [0.5, 0.99]).rows()
        [(0.5, 20, 4), (0.99, 900, 4)]
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        table = estimate_quantiles(scan, variable, q, given, bins, ci, cluster, strata)
        return cast("Frame", table)

    def drift(
        self,
        other: AnyFrame,
        variables: IntoVariables | None = None,
        *,
        cluster: IntoVariables | None = None,
        strata: IntoVariables | None = None,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        backend: Backend = "auto",
    ) -> pl.DataFrame:
        """How each variable has changed from this frame to `other`, the largest `psi` first.

        `psi` is corrected where chance alone could raise it over 0.03. `distance` is the total
        variation distance. Missing, out-of-range and new values are cells too.

        Parameters
        ----------
        variables
            By default, every column of both frames that the weights and the design do not use.
        bins
            Floats, Decimals, times and integers with over 32 values are binned at this frame's
            deciles by default, with a dominant value in a bin of its own. One spec may stand for
            all numbers and times.

        Examples
        --------
        >>> before = pl.DataFrame({"size": [1, 1, 2, 2], "plan": list("aabb")})
        >>> after = pl.DataFrame({"size": [1, 2, 1, 2], "plan": list("abcc")})
        >>> before.prob.drift(after).select("variable", "distance").rows()
        [('plan', 0.5), ('size', 0.0)]
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        return compute_drift(scan, other, variables, bins, cluster, strata)

    def find_segments(
        self,
        event: IntoVariable,
        variables: IntoVariables | None = None,
        *,
        max_depth: int = 2,
        top_k: int = 10,
        direction: Direction = "high",
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        cluster: IntoVariables | None = None,
        backend: Backend = "auto",
    ) -> pl.DataFrame:
        """The segments in which the rate of `event` is unusual, the strongest first.

        `segment` is a SQL predicate for `pl.sql_expr`. Each one is significant after a correction
        for the whole search, also among the rows that the segments above it leave.

        Parameters
        ----------
        variables
            By default, every scalar column that the event, the weights and `cluster` do not use.
        max_depth
            The most conditions in a segment: 1, 2 or 3.
        direction
            Whether to look for a `"high"` rate, a `"low"` one, or `"both"`.

        Examples
        --------
        >>> df = pl.DataFrame({"plan": list("aabb") * 50, "age": [20, 60] * 100})
        >>> df = df.with_columns(left=(pl.col("plan") == "a") & (pl.col("age") == 20))
        >>> print(*df.prob.find_segments("left").select("segment", "total").row(0))
        "plan" = 'a' AND "age" = 20 50
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, None, backend)
        return find_unusual_segments(
            scan, event, variables, max_depth, top_k, direction, bins, cluster
        )

    def explain_change(
        self,
        other: AnyFrame,
        event: IntoVariable,
        variables: IntoVariables | None = None,
        *,
        max_depth: int = 2,
        top_k: int = 10,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        cluster: IntoVariables | None = None,
        backend: Backend = "auto",
    ) -> pl.DataFrame:
        """The segments that account for the change in the rate of `event` from here to `other`.

        A row belongs to the first segment that it matches. The last row, with a null `segment`,
        has the others, so `effect` sums to the overall change. `mix_effect` is the part from a
        change in the segment's share of the rows, and `rate_effect` that from its own rate.

        Examples
        --------
        >>> before = pl.DataFrame({"app": list("abc") * 100, "failed": False})
        >>> after = before.with_columns(failed=pl.col("app") == "b")
        >>> before.prob.explain_change(after, "failed")["segment", "prob_after"].rows()
        [('"app" = \\'b\\'', 1.0), (None, 0.0)]
        """
        validate_frame("other", other)
        scan = Scan.from_frame(self._frame, weights, weight_kind, None, backend)
        scans = scan, Scan(other, other.collect_schema())
        return explain_rate_change(scans, event, variables, max_depth, top_k, bins, cluster)

    def rank_associations(
        self,
        variables: IntoVariables | None = None,
        *,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        cluster: IntoVariables | None = None,
        backend: Backend = "auto",
    ) -> pl.DataFrame:
        """Cramér's V and the mutual information, in bits, of every pair, the strongest first.

        Both are corrected for chance. `p_adjusted` has Holm's correction for all pairs.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [0, 1] * 50, "y": list("ab") * 50, "z": list("ccdd") * 25})
        >>> df.prob.rank_associations()["variable_a", "variable_b"].row(0)
        ('x', 'y')
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, None, backend)
        return rank_variable_pairs(scan, variables, bins, cluster)

    def crosstab(
        self,
        rows: IntoVariables,
        columns: IntoVariable,
        normalize: Normalize = "all",
        margins: bool | str = False,
        *,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        backend: Backend = "auto",
    ) -> pl.DataFrame:
        """A wide table of proportions of `"all"`, of `"rows"` or of `"columns"`; counts for None.

        `margins` adds a row and a column of totals, and the row keys become text. They are named
        `All`, or the text that you give, with underscores added if that name is in use.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1, 1, 2], "y": ["no", "yes", "yes"]})
        >>> df.prob.crosstab("x", "y", normalize="rows").to_dicts()
        [{'x': 1, 'no': 0.5, 'yes': 0.5}, {'x': 2, 'no': 0.0, 'yes': 1.0}]
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        return build_crosstab(scan, rows, columns, normalize, margins, bins)

    def entropy(
        self,
        *variables: IntoVariables,
        given: IntoVariables | None = None,
        base: float = 2,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        backend: Backend = "auto",
    ) -> float | None:
        """H(variables | given) of the cells, in bits by default; None if there are no rows.

        Examples
        --------
        >>> pl.DataFrame({"coin": ["heads", "tails"]}).prob.entropy("coin")
        1.0
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        return compute_entropy(scan, variables, given, base, bins)

    def mutual_info(
        self,
        a: IntoVariables,
        b: IntoVariables,
        given: IntoVariables | None = None,
        base: float = 2,
        *,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        backend: Backend = "auto",
    ) -> float | None:
        """I(a; b | given), in bits by default; None if there are no rows.

        This is the plug-in value. If a variable has over 32 values and is not in `bins`, the value
        that chance would give is subtracted.

        Examples
        --------
        >>> pl.DataFrame({"x": [0, 1], "y": ["a", "b"]}).prob.mutual_info("x", "y")
        1.0
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        return compute_mutual_information(scan, a, b, given, base, bins)

    def sparsity(
        self,
        *variables: IntoVariables,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        backend: Backend = "auto",
    ) -> Sparsity:
        """Count the empty and the single-row cells in the table of `variables`.

        Examples
        --------
        >>> pl.DataFrame({"x": [1, 1, 1, 2], "y": [1, 1, 1, 2]}).prob.sparsity("x", "y")
        Sparsity
          cells         4
          occupied      2
          singletons    1
          unseen_share  0.2500  of new rows land in an empty cell
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        return compute_sparsity(scan, variables, bins)

    def distribution(
        self,
        *variables: IntoVariables,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        backend: Backend = "auto",
    ) -> Distribution:
        """Count `variables` once, as `joint` does, for many later queries."""
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        return count_distribution(scan, variables, bins)

    def fit_density(
        self,
        variables: IntoVariables | None = None,
        *,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        seed: int = 0,
        backend: Backend = "auto",
    ) -> DensityModel:
        """Fit a model of the joint distribution of up to 256 `variables`; by default, all columns.

        It scores how unusual a row is, answers conditional queries, fills in missing values and
        draws synthetic rows. Quantities are binned, and identifier columns are omitted.

        Examples
        --------
        >>> df = pl.DataFrame({"sky": ["clear", "gray"] * 50, "rain": [False, True] * 50})
        >>> rows = pl.DataFrame({"sky": ["gray", "clear"], "rain": [True, True]})
        >>> rows.pipe(df.prob.fit_density().score_rows)["log_density"].round(1).to_list()
        [-0.7, -6.0]
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, backend=backend)
        return fit_density_model(scan, variables, bins, seed)

    def classifier(
        self,
        target: IntoVariable,
        features: IntoVariables | None = None,
        *,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        model: ModelChoice = "auto",
        alpha: float | None = None,
        interactions: int | None = None,
        monotone: Mapping[str, int] | None = None,
        max_bins: int | None = None,
        positive_class: object = None,
        folds: IntoVariable | None = None,
        priors: Priors | None = None,
        costs: Costs | None = None,
        backend: Backend = "auto",
    ) -> BayesClassifier:
        """Fit a Bayes classifier. Rows with no label are left out.

        Parameters
        ----------
        features
            By default, every column that the target, the weights and the folds do not use.
        bins
            Floats, Decimals, times and integers with over 32 values are binned, by default where
            that best separates the classes (`"supervised"`). One spec may stand for all of them.
        model
            `"joint"` (one full table: the textbook rule), `"naive"` (one per feature),
            `"weighted"` (a sum of small, smoothed tables) or `"auto"`, which chooses.
        alpha
            The smoothing: by default 0 for `"joint"`, 1 for `"naive"`, and otherwise tuned.
        interactions
            The most features in one table. 1 gives a scorecard.
        monotone
            `{feature: 1}`, for two classes: the probability of `positive_class` never decreases as
            the feature increases. With -1 it never increases.
        max_bins
            The maximum number of bins, or groups of levels, per feature, not counting missing
            values. The default is 10 for `interactions=1` with two classes.
        positive_class
            Of two classes, the one that `monotone`, `average_precision`, thresholds, charts, points
            and reasons refer to. By default the last, but `monotone` on text labels requires it.
        folds
            A column, such as a user or a day, each of whose groups is held out whole.
        priors
            `{class: probability}`, in place of the class frequencies.
        costs
            `{(actual, predicted): cost}`; any other mistake costs 1.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [0, 0, 1], "y": ["a", "a", "b"]})
        >>> clf = df.prob.classifier("y")
        >>> pl.DataFrame({"x": [1, 0]}).pipe(clf.predict).rows()
        [(1, 'b'), (0, 'a')]
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        options = Hyperparameters(
            model, alpha, interactions, monotone, max_bins, positive_class, folds
        )
        return BayesClassifier(*fit_model(scan, target, features, bins, options, priors, costs))

    def bayes_error(
        self,
        target: IntoVariable,
        given: IntoVariables,
        *,
        folds: int | IntoVariable = 5,
        seed: int = 0,
        bins: IntoBins = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        backend: Backend = "auto",
    ) -> BayesError:
        """The error of the Bayes rule on the full table of `given`, as `classifier` would bin it.

        `folds` is a number of random folds, or a column whose groups (days, users) are each held
        out whole.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [0, 0, 0, 1], "y": ["a", "a", "b", "b"]})
        >>> df.prob.bayes_error("y", given="x").plug_in
        0.25
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        return compute_table_error(scan, target, given, bins, folds, seed)

    def informative(
        self,
        target: IntoVariable,
        features: IntoVariables | None = None,
        *,
        bins: IntoBins = None,
        folds: IntoVariable | None = None,
        weights: IntoVariable | None = None,
        weight_kind: WeightKind = None,
        nulls: Nulls = None,
        backend: Backend = "auto",
    ) -> pl.DataFrame:
        """Rank the features by `gain`, the held-out log-loss that each one saves, in nats.

        Each group of the column `folds` is held out whole.

        Examples
        --------
        >>> df = pl.DataFrame({"id": list("abcdefgh"), "x": [0, 1] * 4, "y": ["p", "q"] * 4})
        >>> df.prob.informative("y")["feature"].to_list()
        ['x', 'id']
        """
        scan = Scan.from_frame(self._frame, weights, weight_kind, nulls, backend)
        return rank_features(TrainingSample.from_scan(scan, target, features, bins, folds))

    @property
    def plot(self) -> Plot:
        """Altair charts: `plot.rate`, `plot.hist` and so on, with the arguments of those calls."""
        return Plot(self._frame)
