"""The `df.prob.plot` namespace."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack

import polars as pl

from polars_probest.estimators.quantiles import QuantileLevels
from polars_probest.estimators.search.segments import Direction
from polars_probest.execution.scan import AnyFrame, Backend, Nulls
from polars_probest.execution.weights import WeightKind
from polars_probest.plot import notes, results, searches
from polars_probest.plot.calls import Call
from polars_probest.plot.dimensions import Dimension, join_names, read_dimensions
from polars_probest.plot.formatting import format_levels, format_variable
from polars_probest.plot.style import Chart
from polars_probest.plot.tables import plot_table
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.variables import (
    IntoVariable,
    IntoVariables,
    Variable,
    resolve_single_variable,
)
from polars_probest.stats.effects import EffectMeasure
from polars_probest.validation import validate_choice


class Options(TypedDict, total=False):
    """Keyword arguments. Each chart accepts those of the `df.prob` method of the same name."""

    bins: IntoBins
    weights: IntoVariable | None
    weight_kind: WeightKind
    nulls: Nulls
    backend: Backend
    complete: bool | None
    alpha: float
    ci: float | None
    shrink: bool | float
    cluster: IntoVariables | None
    strata: IntoVariables | None
    adjust: IntoVariables | None
    max_depth: int
    top_k: int
    direction: Direction


class Plot:
    """Altair charts. Each takes `title` and the arguments of the `df.prob` method of its name.

    A chart embeds only that method's result, so its size does not depend on the row count.
    """

    def __init__(self, frame: AnyFrame) -> None:
        self._frame = frame

    def hist(
        self,
        *variables: IntoVariables,
        given: IntoVariables | None = None,
        cumulative: bool = False,
        title: str | None = None,
        **options: Unpack[Options],
    ) -> Chart:
        """Plot the density of one variable for each `given` group, or a heat map of two.

        With `cumulative`, plot the proportion of rows below each value.
        """
        validate_choice("cumulative", cumulative, Literal[True, False])
        call = Call.from_frame(self._frame, "hist", options, variables=variables, given=given)
        return plot_table(call, title, cumulative)

    def joint(
        self, *variables: IntoVariables, title: str | None = None, **options: Unpack[Options]
    ) -> Chart:
        """Plot P(variables) as bars for one variable, or as a heat map for two."""
        call = Call.from_frame(self._frame, "joint", options, variables=variables, given=None)
        return plot_table(call, title)

    def cond(
        self,
        *variables: IntoVariables,
        given: IntoVariables | None = None,
        title: str | None = None,
        **options: Unpack[Options],
    ) -> Chart:
        """Plot P(variables | given) with 95% intervals. A binary outcome shows one level."""
        call = Call.from_frame(self._frame, "cond", options, variables=variables, given=given)
        return plot_table(call, title)

    def rate(
        self,
        event: IntoVariable,
        given: IntoVariables | None = None,
        *,
        title: str | None = None,
        **options: Unpack[Options],
    ) -> Chart:
        """Plot the rate of `event`, its interval and the size of each `given` group."""
        call = Call.from_frame(self._frame, "rate", options, event=event, given=given)
        call.set_default_ci()
        result = call.execute(*map(call.get_arguments, ["event", "given"]))
        [outcome], variables = call.variables["event"], call.variables["given"]
        groups = read_dimensions(result, variables)
        default_title = f"Rate of {format_variable(outcome)}{_format_group_suffix(groups)}"
        spec = results.build_rate_spec(result, groups, call.count_unit)
        return spec.build_chart(title, default_title, *_build_notes(call, outcome, variables))

    def compare(
        self,
        event: IntoVariable,
        by: IntoVariable,
        *,
        baseline: Any = None,
        measure: EffectMeasure = "difference",
        given: IntoVariables | None = None,
        title: str | None = None,
        **options: Unpack[Options],
    ) -> Chart:
        """Plot the effect of each level of `by` on `event`, with its interval and p-value."""
        call = Call.from_frame(self._frame, "compare", options, event=event, by=by, given=given)
        call.set_default_ci()
        keywords = {"baseline": baseline, "measure": measure, "given": call.get_arguments("given")}
        result = call.execute(*map(call.get_arguments, ["event", "by"]), **keywords)
        [outcome] = call.variables["event"]
        variables = [*call.variables["given"], *call.variables["by"]]
        *groups, levels = read_dimensions(result, variables)
        subject = f"{levels.name} {levels.labels[0]}" if len(levels) == 1 else f"each {levels.name}"
        baseline_name = (
            "the other rows" if baseline is None else format_levels(pl.Series([baseline]))[0]
        )
        default_title = f"Rate of {format_variable(outcome)}: {subject} against {baseline_name}"
        drawn_groups = groups if groups and len(levels) == 1 else [*groups, levels]
        spec = results.build_comparison_spec(result, drawn_groups, call.count_unit, measure)
        return spec.build_chart(title, default_title, *_build_notes(call, outcome, variables))

    def quantiles(
        self,
        variable: IntoVariable,
        q: QuantileLevels,
        given: IntoVariables | None = None,
        *,
        title: str | None = None,
        **options: Unpack[Options],
    ) -> Chart:
        """Plot the quantiles `q` of `variable` in each `given` group; with `ci`, intervals too."""
        call = Call.from_frame(self._frame, "quantiles", options, variable=variable, given=given)
        if call.has_design:
            call.set_default_ci()
        result = call.execute(call.get_arguments("variable"), q, call.get_arguments("given"))
        [outcome], variables = call.variables["variable"], call.variables["given"]
        name, groups = format_variable(outcome), read_dimensions(result, variables)
        spec = results.build_quantile_spec(result, groups, call.count_unit, name)
        default_title = f"Percentiles of {name}{_format_group_suffix(groups)}"
        return spec.build_chart(title, default_title, *_build_notes(call, outcome, variables))

    def drift(
        self,
        other: AnyFrame,
        variables: IntoVariables | None = None,
        *,
        title: str | None = None,
        **options: Unpack[Options],
    ) -> Chart:
        """Plot the population stability index of `variables` between this frame and `other`."""
        call = Call.from_frame(self._frame, "drift", options)
        spec = results.build_drift_spec(call.execute(other, variables))
        return spec.build_chart(title, "Drift of each variable", notes.describe_method(call))

    def find_segments(
        self,
        event: IntoVariable,
        variables: IntoVariables | None = None,
        *,
        title: str | None = None,
        **options: Unpack[Options],
    ) -> Chart:
        """Plot the rate of `event`, with its interval, in each unusual segment."""
        call = Call.from_frame(self._frame, "find_segments", options)
        spec = searches.build_segment_spec(call.execute(event, variables), call.count_unit)
        default_title = f"Segments with an unusual rate of {self._format_event(event)}"
        return spec.build_chart(title, default_title, "95% intervals", notes.describe_method(call))

    def explain_change(
        self,
        other: AnyFrame,
        event: IntoVariable,
        variables: IntoVariables | None = None,
        *,
        title: str | None = None,
        **options: Unpack[Options],
    ) -> Chart:
        """Plot a waterfall from the rate of `event` in this frame to that in `other`."""
        call = Call.from_frame(self._frame, "explain_change", options)
        spec = searches.build_waterfall_spec(call.execute(other, event, variables))
        default_title = f"Change in the rate of {self._format_event(event)}"
        note = "each row counts toward the first segment that it matches"
        return spec.build_chart(title, default_title, note, notes.describe_method(call))

    def rank_associations(
        self,
        variables: IntoVariables | None = None,
        *,
        title: str | None = None,
        **options: Unpack[Options],
    ) -> Chart:
        """Plot Cramér's V of each pair as a heat map, with related variables next to each other."""
        call = Call.from_frame(self._frame, "rank_associations", options)
        spec = searches.build_association_spec(call.execute(variables))
        return spec.build_chart(title, "Association of each pair", notes.describe_method(call))

    def _format_event(self, event: IntoVariable) -> str:
        return format_variable(
            resolve_single_variable("event", event, self._frame.collect_schema())
        )


def _build_notes(call: Call, outcome: Variable, groups: Sequence[Variable]) -> list[str]:
    method_note = notes.describe_method(call, expects_intervals="ci" in call.options)
    return [method_note, notes.describe_excluded_rows(call, [outcome], groups)]


def _format_group_suffix(groups: Sequence[Dimension]) -> str:
    return f" by {join_names(groups)}" if groups else ""
