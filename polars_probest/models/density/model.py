"""`DensityModel`: the public signatures and their documentation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polars_probest.display import DisplayMixin, format_number
from polars_probest.distribution import MAX_SAMPLE_ROW_COUNT
from polars_probest.exceptions import ProbError
from polars_probest.execution.config import get_config
from polars_probest.execution.scan import AnyFrame, Backend
from polars_probest.models.density import queries, saving
from polars_probest.models.density.marginal import Marginal, Selection
from polars_probest.models.density.mixture import Mixture
from polars_probest.models.density.regression import Regression
from polars_probest.models.density.rows import RowModel
from polars_probest.models.density.structure import PairSet
from polars_probest.models.density.tables import WeightedStates
from polars_probest.schema.variables import (
    IntoVariables,
    get_frame_schema,
    resolve_variables,
    validate_new_column_names,
)
from polars_probest.serialization import files
from polars_probest.validation import format_values, validate_integer
lazy from polars_probest.plot.dependencies import plot_dependencies
lazy from polars_probest.plot.style import Chart

type Where = Mapping[str, Any] | None

_PLOT_SAMPLE_ROW_COUNT = 50_000


class DensityModel(DisplayMixin):
    """The joint distribution of many variables, from `df.prob.fit_density`.

    It is a mixture of Chow-Liu trees, in which every query is exact. Null is a value of its own.

    Other Parameters
    ----------------
    where
        `{name: condition}`. A condition is a value, a list of values, or for a numeric or temporal
        variable a tuple `(low, high)`, which excludes `high`. A bound of None is open.

    Examples
    --------
    >>> df = pl.DataFrame({"sky": ["clear", "gray"] * 50, "rain": [False, True] * 50})
    >>> model = df.prob.fit_density()
    >>> model.joint("rain", where={"sky": "gray"}).with_columns(pl.col("prob").round(2)).rows()
    [(False, 0.0), (True, 1.0)]
    >>> model.fill_missing(pl.DataFrame({"sky": ["gray", None], "rain": [None, False]})).rows()
    [('gray', True), ('clear', False)]
    """

    def __init__(
        self,
        marginals: Sequence[Marginal],
        mixture: Mixture,
        regression: Regression | None,
        identifiers: Sequence[str],
        backend: Backend = "auto",
    ) -> None:
        self._marginals, self._mixture, self._regression = marginals, mixture, regression
        self._identifiers, self._backend = identifiers, backend
        self._indices = {marginal.axis.name: index for index, marginal in enumerate(marginals)}
        self._queries = queries.TableQueries(marginals, mixture)

    @property
    def variables(self) -> list[str]:
        """The names of the modeled variables, which exclude identifier columns."""
        return [*self._indices]

    def joint(self, *variables: IntoVariables, where: Where = None) -> pl.DataFrame:
        """P(variables | where): the keys and `prob`. Without `variables`, of all of them."""
        return self.cond(*variables, given=(), where=where)

    def cond(
        self, *variables: IntoVariables, given: IntoVariables, where: Where = None
    ) -> pl.DataFrame:
        """P(variables | given, where): the keys of `given` and `variables`, and `prob`."""
        conditions = self._find_indices("given", given)
        outcomes = self._find_indices("variables", variables)
        if not variables:
            outcomes = [index for index in self._indices.values() if index not in conditions]
        if not outcomes:
            raise ProbError(f"`variables` selects none of {format_values(self.variables)}")
        return self._queries.compute_table(conditions, outcomes, self._select_cells(where))

    def score_rows[Frame: (pl.DataFrame, pl.LazyFrame)](
        self, frame: Frame, variables: IntoVariables | None = None, *, name: str = "log_density"
    ) -> Frame:
        """Return `frame` plus each row's log density, in nats. Unusual rows have the lowest.

        It is finite for every row. With `variables`, the others are summed out and need no column.
        """
        validate_new_column_names(get_frame_schema(frame), [name], "pass another `name`")
        return self._bind_frame(frame, variables).score_rows(frame, name)

    def explain[Frame: (pl.DataFrame, pl.LazyFrame)](self, frame: Frame) -> Frame:
        """Return `row, feature, log_prob`: how probable each value is, given the row's others.

        For a binned variable, that is the probability of the value's bin. The lowest `log_prob`
        of a row says why it is unusual.
        """
        return self._bind_frame(frame).explain_rows(frame)

    def fill_missing[Frame: (pl.DataFrame, pl.LazyFrame)](self, frame: Frame) -> Frame:
        """Replace each null or NaN with the most probable level, or if binned with the median.

        Both are conditional on the row's values that are not missing. If the bins are automatic,
        the median is averaged with a linear regression, by the precision that each has in that row.
        """
        return self._bind_frame(frame).fill_missing(frame)

    def sample(self, n: int, seed: int | None = None, *, where: Where = None) -> pl.DataFrame:
        """Draw `n` synthetic rows. They are not anonymous: they can repeat training rows."""
        row_count = validate_integer("n", n, 0, MAX_SAMPLE_ROW_COUNT)
        seed = None if seed is None else validate_integer("seed", seed, 0, 2**64 - 1)
        conditions = self._select_cells(where)
        selections = [
            conditions.get(index) or marginal.fine_marginal.all_cells
            for index, marginal in enumerate(self._marginals)
        ]
        return queries.draw_rows(self._mixture, selections, row_count, seed)

    def plot(self, *, title: str | None = None) -> Chart:
        """An Altair chart of the pairs of variables with the most mutual information."""
        state_counts, row_count = self._mixture.state_counts, _PLOT_SAMPLE_ROW_COUNT
        likelihoods = [np.ones(count) for count in state_counts]
        states = self._mixture.draw_states(likelihoods, row_count, np.random.default_rng(0))
        rows = WeightedStates(states, np.ones(row_count))
        gains = PairSet.from_state_counts(state_counts).compute_gains(rows)
        first, second = np.triu_indices(len(state_counts), 1)
        names, bits = pl.Series(self.variables), gains[first, second] / row_count / np.log(2)
        pairs = {"variable_a": names[first], "variable_b": names[second], "mutual_info": bits}
        return plot_dependencies(pl.DataFrame(pairs), title)

    def save(self, path: files.FilePath) -> None:
        """Write one Parquet file. If that fails, an existing file at `path` is unchanged."""
        document = saving.serialize_model(
            self._marginals, self._mixture, self._regression, self._identifiers
        )
        files.write_document(path, "DensityModel", document, saving.deserialize_model)

    @classmethod
    def load(cls, path: files.FilePath) -> DensityModel:
        """Read a file that `save` wrote."""
        return cls(*files.read_document(path, "DensityModel", saving.deserialize_model))

    def _find_indices(self, argument: str, value: object) -> list[int]:
        """Return the index of each variable that `value` names."""
        if isinstance(value, str) and value in self._indices:
            return [self._indices[value]]
        if isinstance(value, list | tuple):
            return [*self._find_indices(argument, item) for item in value]
        if isinstance(value, str) and value in self._identifiers:
            raise ProbError(
                f"`{argument}` names {value!r}, which is not modeled because it is an identifier; "
                "to model it anyway, name it in `bins`"
            )
        indices, names = [], self.variables
        schema = pl.Schema({m.axis.name: m.axis.variable.dtype for m in self._marginals})
        for variable in resolve_variables(argument, value, schema):
            if variable.expression is not None:
                raise ProbError(
                    f"`{argument}` takes only the names {format_values(names)}, not expressions; "
                    f"got {variable.expression}"
                )
            indices.append(names.index(variable.name))
        return indices

    def _select_cells(self, where: Where) -> dict[int, Selection]:
        """Return the cells that match each condition of `where`, by the index of its variable."""
        if not isinstance(where, Mapping | None):
            raise ProbError(f"`where` must be a dict from names to conditions; got {where!r}")
        return {
            index: self._marginals[index].select_cells(condition)
            for name, condition in (where or {}).items()
            for index in self._find_indices("where", name)
        }

    def _bind_frame(self, frame: AnyFrame, variables: object = None) -> RowModel:
        indices: Sequence[int] = range(len(self._marginals))
        if variables is not None and not (indices := self._find_indices("variables", variables)):
            raise ProbError(f"`variables` selects none of {format_values(self.variables)}")
        axes = {}
        for index in indices:
            axis, counts = self._marginals[index].axis, self._marginals[index].counts
            variable = counts.get_bindable_variable(axis.name).bind_compatible_frame(frame)
            axes[index] = replace(axis, variable=variable)
        return RowModel(
            self._marginals, self._mixture, self._regression, axes, self._backend, get_config()
        )

    def _get_display_fields(self) -> list[tuple[str, str]]:
        fields = [
            ("rows", format_number(self._marginals[0].counts.total_weight)),
            ("trees", str(len(self._mixture.trees))),
        ]
        if self._identifiers:
            fields.append(("omitted", f"{format_values(self._identifiers)} (identifiers)"))
        for marginal in self._marginals:
            cells = marginal.counts.frame[marginal.axis.key]
            fields.append((marginal.axis.name, marginal.axis.format_summary(cells)))
        return fields
