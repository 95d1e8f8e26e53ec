"""Charts of the result frames of `joint`, `cond` and `hist`."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import polars as pl
import polars.selectors as cs

from polars_probest.exceptions import ProbError
from polars_probest.execution.weights import Weights
from polars_probest.plot import notes, style, tails
from polars_probest.plot.calls import Call, convert_to_argument
from polars_probest.plot.dimensions import Dimension, combine_dimensions, find_key_columns
from polars_probest.plot.formatting import format_variable
from polars_probest.plot.heat_maps import build_heat_map_spec
from polars_probest.plot.histograms import Statistic, build_histogram_spec
from polars_probest.plot.results import build_rate_spec
from polars_probest.plot.spec import EMPTY_SPEC, ChartSpec
from polars_probest.plot.style import Chart
from polars_probest.schema.variables import Variable

_BINARY_LABELS = [("true", "false"), ("1", "0"), ("1.0", "0.0"), ("yes", "no"), ("y", "n")]
_RESULT_COLUMNS = "count", "total", "prob", "density", "ci_low", "ci_high"


@dataclass(frozen=True)
class TableChart:
    """The chart of P(outcomes | given), as `call` estimates it."""

    call: Call
    outcomes: Sequence[Variable]
    given: Sequence[Variable]
    # What is passed to `call` for each of `outcomes`, and then for each of `given`.
    arguments: Sequence[str | pl.Expr]
    # Replacements for variable names that collide with a result column.
    aliases: Mapping[str, str] = frozendict()
    is_cumulative: bool = False

    @property
    def is_conditional(self) -> bool:
        return self.call.name == "cond" and bool(self.given)

    def build_chart(self, title: str | None, may_rebin: bool = False) -> Chart:
        """Execute the call and draw its result. `may_rebin` permits a switch to log bins."""
        subject = _join_names(self.outcomes)
        if self.is_cumulative and len(self.outcomes) > 1:
            raise ProbError(f"a cumulative chart shows one variable; choose among {subject}")
        if len(self.outcomes) > 2 and not self.is_conditional:
            raise ProbError(f"a chart shows one or two variables; choose among {subject}")
        if self.is_conditional:
            self.call.set_default_ci()
        table, excluded_note = self._get_table(may_rebin)
        if not table["count"].sum():
            spec = EMPTY_SPEC
        elif self.is_conditional:
            spec, subject = self._build_conditional_spec(table)
        else:
            spec = self._build_distribution_spec(table)
        has_intervals = any("low" in layer.data for layer in spec.layers)
        lacks_ci = self.is_conditional and not self.call.options["ci"]
        method_note = notes.describe_method(self.call, has_intervals or lacks_ci)
        return spec.build_chart(title, self._format_title(subject), method_note, excluded_note)

    def _execute_call(self, **overrides: object) -> pl.DataFrame:
        outcome_count = len(self.outcomes)
        if self.given:
            overrides["given"] = self.arguments[outcome_count:]
        return self.call.execute(self.arguments[:outcome_count], **overrides)

    def _get_table(self, may_rebin: bool) -> tuple[pl.DataFrame, str]:
        """Return the rows to draw, and the note on excluded rows."""
        call, nulls = self.call, self.call.options.get("nulls")
        # By default `hist` and `cond` drop missing outcomes. Keeping them counts them in one pass.
        drops_outcomes = nulls is None and call.name != "joint"
        overrides: dict[str, object] = {"nulls": "keep"} if drops_outcomes else {}
        if drops_outcomes and call.has_design:
            overrides |= dict.fromkeys(["ci", "cluster", "strata"])
        table = self._execute_call(**overrides)
        if may_rebin and (log_bins := self._suggest_log_bins(table)):
            call.options["bins"] = log_bins
            table = self._execute_call(**overrides)
        if nulls == "drop":
            return table, notes.describe_excluded_rows(call, self.outcomes, self.given)
        return self._separate_missing_outcomes(table) if drops_outcomes else (table, "")

    def _suggest_log_bins(self, table: pl.DataFrame) -> dict[str, object]:
        return {
            bounds[0].removesuffix("_left"): bins
            for bounds in self._get_keys(table, self.outcomes)
            if (bins := tails.suggest_log_bins(table, bounds))
        }

    def _separate_missing_outcomes(self, table: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """Convert a `nulls="keep"` result to the default one, plus rows or a note for missing."""
        flags = [
            pl.all_horizontal(cs.by_name(names).is_null()).alias(str(index))
            for index, names in enumerate(self._get_keys(table, self.outcomes))
        ]
        missing = table.filter(pl.any_horizontal(flags))
        if missing.is_empty() and not self.call.has_design:
            return table, ""
        uses_sample_size = any(map(self.call.options.get, ["ci", "alpha", "shrink"]))
        keys = self._get_keys(table, [*self.given, *self.outcomes])
        # With several binned variables, the edges of a second execution may differ.
        if self.is_conditional or (uses_sample_size and sum(len(key) == 2 for key in keys) > 1):
            counts = missing.select(*flags, "count")
            note = notes.describe_missing_counts(counts, self.outcomes, self.call.count_unit)
            return self._execute_call(), note
        groups = [pl.lit(0), *map(cs.by_name, self._get_flat_keys(table, self.given))]
        if uses_sample_size:
            present = self._execute_call()
        else:
            present = table.filter(~pl.any_horizontal(flags))
            present = present.with_columns(prob=pl.col("count") / pl.sum("count").over(groups))
            present = present.drop_nans("prob")
        missing = missing.filter(pl.col("count") > 0).drop("ci_low", "ci_high", strict=False)
        missing = missing.with_columns(prob=pl.col("count") / pl.col("total"))
        return pl.concat([present, missing], how="diagonal_relaxed"), ""

    def _build_distribution_spec(self, table: pl.DataFrame) -> ChartSpec:
        is_density = self.call.name == "hist"
        keys = self._get_flat_keys(table, [*self.given, *self.outcomes])
        for bounds in self._get_keys(table, self.outcomes):
            if is_density and len(bounds) == 2 and not tails.has_log_bins(table, bounds):
                table = tails.merge_tail_bins(table, bounds, keys)
        group = combine_dimensions(self._read_dimensions(table, self.given))
        x, *others = self._read_dimensions(table, self.outcomes)
        if not others:
            statistic: Statistic = "density" if is_density else "probability"
            statistic = "cumulative share" if self.is_cumulative else statistic
            return build_histogram_spec(table, x, group, statistic, self.call.count_unit)
        [y] = others
        # The y axis has room for long labels.
        if x.band_axis_width > max(style.CHART_SIZE.width, y.band_axis_width):
            x, y = y, x
        return build_heat_map_spec(table, x, y, group, is_density)

    def _build_conditional_spec(self, table: pl.DataFrame) -> tuple[ChartSpec, str]:
        """Return the spec, and the name of the outcome or event that it shows."""
        unit = self.call.count_unit
        if event := self._find_event(table):
            level, subject = event
            table = self._select_event_rows(table, level)
            return build_rate_spec(table, self._read_dimensions(table, self.given), unit), subject
        groups = self._read_dimensions(table, self.given)
        outcome = combine_dimensions(self._read_dimensions(table, self.outcomes))
        assert outcome
        if len(outcome) <= len(style.PALETTE):
            return build_rate_spec(table, groups, unit, outcome), outcome.name
        panel = combine_dimensions(groups[1:])
        return build_heat_map_spec(table, groups[0], outcome, panel), outcome.name

    def _find_event(self, table: pl.DataFrame) -> tuple[str, str] | None:
        """Return the positive or else the rarer level of a binary outcome, and its title."""
        keys, dtype = self._get_flat_keys(table, self.outcomes), self.outcomes[0].dtype
        if len(keys) > 1 or dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
            return None
        counts = pl.DataFrame({"level": table[keys[0]], "count": table["count"]})
        counts = counts.filter(pl.col("count") > 0).group_by("level").sum().sort("count", "level")
        levels = counts["level"].cast(pl.String).to_list()
        if None in levels or len(levels) > 2:
            return None
        name = format_variable(self.outcomes[0])
        by_lowercase = {level.lower(): level for level in levels}
        for positive, negative in _BINARY_LABELS:
            if len(by_lowercase) == len(levels) and by_lowercase.keys() <= {positive, negative}:
                level = by_lowercase.get(positive, positive)
                return level, name if dtype == pl.Boolean else f"{name} = {level}"
        return (levels[0], f"{name} = {levels[0]}") if len(levels) == 2 else None

    def _select_event_rows(self, table: pl.DataFrame, level: str) -> pl.DataFrame:
        """Return each group's row for `level`. An unlisted row is the other level's complement."""
        [[key]] = self._get_keys(table, self.outcomes)
        if self.call.options.get("complete") is False:
            table = self._execute_call(complete=None)
        is_event = table[key].cast(pl.String) == level
        if is_event.any():
            return table.filter(is_event)
        groups = cs.by_name(self._get_flat_keys(table, self.given))
        table = table.sort("count").unique(groups, keep="last")
        sources = {"prob": "prob", "ci_low": "ci_high", "ci_high": "ci_low"}
        complements = {name: 1 - table[source] for name, source in sources.items() if name in table}
        return table.with_columns(count=0, **complements)

    def _get_keys(self, table: pl.DataFrame, variables: Sequence[Variable]) -> list[list[str]]:
        """Return the key column, or the two edge columns, of each of `variables` in `table`."""
        names = (self.aliases.get(variable.name, variable.name) for variable in variables)
        key_names = table.columns[: table.columns.index("count")]
        return [find_key_columns(key_names, name) for name in names]

    def _get_flat_keys(self, table: pl.DataFrame, variables: Sequence[Variable]) -> list[str]:
        return [*chain(*self._get_keys(table, variables))]

    def _read_dimensions(
        self, table: pl.DataFrame, variables: Sequence[Variable]
    ) -> list[Dimension]:
        return [
            Dimension.from_variable(variable, *table[names])
            for variable, names in zip(variables, self._get_keys(table, variables), strict=True)
        ]

    def _format_title(self, subject: str) -> str:
        given = _join_names(self.given)
        if self.call.name != "hist":
            return f"P({subject} | {given})" if given else f"P({subject})"
        prefix = "Cumulative distribution" if self.is_cumulative else "Distribution"
        return f"{prefix} of {subject} by {given}" if given else f"{prefix} of {subject}"


def plot_table(call: Call, title: str | None, is_cumulative: bool = False) -> Chart:
    """Draw a `Prob` call. Variables that are named like a result column are aliased."""
    outcomes, given = call.variables["variables"], call.variables["given"]
    names = {variable.name for variable in (*outcomes, *given)}
    aliases = {name: f"{name} variable" for name in names.intersection(_RESULT_COLUMNS)}
    bins = call.options.get("bins")
    if isinstance(bins, Mapping):
        call.options["bins"] = {aliases.get(name, name): spec for name, spec in bins.items()}
    arguments = [
        variable.source_expression.alias(aliases[variable.name])
        if variable.name in aliases
        else convert_to_argument(variable)
        for variable in (*outcomes, *given)
    ]
    chart = TableChart(call, outcomes, given, arguments, aliases, is_cumulative)
    return chart.build_chart(title, may_rebin=call.name == "hist" and bins is None)


def plot_distribution(
    distribution: object,
    outcomes: Sequence[Variable],
    given: Sequence[Variable],
    binned_names: Container[str],
    weights: Weights | None,
    title: str | None,
) -> Chart:
    """Draw `hist` of a `Distribution` if an outcome is binned, and otherwise `cond` or `joint`."""
    name = "cond" if given else "joint"
    if any(outcome.name in binned_names for outcome in outcomes):
        name = "hist"
    call = Call(distribution, name, {}, weights)
    names = [variable.name for variable in (*outcomes, *given)]
    return TableChart(call, outcomes, given, names).build_chart(title)


def _join_names(variables: Sequence[Variable]) -> str:
    return ", ".join(map(format_variable, variables))
