"""Assemble a query from steps, each of which adds intermediate columns.

No syntax for omitting those columns from the result is common to all engines. Only this differs
between the layouts; all of them scan the table once.
"""

import re
from collections.abc import Iterable, Mapping

from polars_probest.models.export.sql_case import indent_lines
from polars_probest.models.export.sql_dialects import Dialect


class QueryBuilder:
    """The steps of a query, whose generated names differ from all `reserved_names`."""

    def __init__(self, dialect: Dialect, reserved_names: Iterable[str]) -> None:
        self._dialect, self._prefix = dialect, "_pp_"
        reserved_text = " ".join(reserved_names).lower()
        while self._prefix in reserved_text:
            self._prefix += "_"
        self.source_alias = f"{self._prefix}source"
        self.column_names: list[str] = []
        self._steps: dict[str, list[str]] = {}

    def add_step(self, step_name: str, columns: Iterable[tuple[str, str]]) -> list[str]:
        """Add (name hint, expression) `columns` as one step, and return their unique names."""
        names = []
        for hint, expression in columns:
            name = self._prefix + re.sub("[^a-z0-9]+", "_", hint.lower())[:30]
            while name in self.column_names:
                name += f"_{len(self.column_names)}"
            names.append(name)
            self.column_names.append(name)
            self._steps.setdefault(self._prefix + step_name, []).append(f"{expression} AS {name}")
        return names

    def format_query(self, table: str, outputs: Mapping[str, str]) -> str:
        """Format a `SELECT` of the columns of `table` and the expressions `outputs`, by name."""
        layout, fence, steps = self._dialect.layout, self._dialect.optimizer_fence, {**self._steps}
        source, result = f"{table} AS {self.source_alias}", f"{self._prefix}result"
        columns = [f"{expression} AS {name}" for name, expression in outputs.items()]
        match layout:
            case "EXCEPT" | "EXCLUDE":
                omitted_columns = _parenthesize_text(",\n".join(self.column_names))
                return _format_ctes(
                    steps, source, fence, [f"* {layout} {omitted_columns}", *columns]
                )
            case "LATERAL":
                # MySQL would evaluate a correlated CTE only once, so each step is a join.
                for name, step_columns in steps.items():
                    source += _format_lateral_join(_format_select(step_columns), name)
            case "LATERAL_WITH":
                # Joined as one row first, the inputs keep PostgreSQL's cost estimate low. It would
                # otherwise compile all branches with its JIT, even for a few thousand rows.
                name = next(iter(steps))
                source += _format_lateral_join(_format_select(steps.pop(name)) + fence, name)
                inputs = f"(SELECT {name}.* OFFSET 0) AS {name}"
                source += _format_lateral_join(_format_ctes(steps, inputs, fence, columns), result)
                columns = [f"{result}.*"]
            case "JSON_EACH":
                # SQLite's only lateral join is to a table-valued function, so outputs pass as JSON.
                array = f"JSON_ARRAY(JSON_ARRAY{_parenthesize_text(',\n'.join(outputs.values()))})"
                subquery = _parenthesize_text(_format_ctes(steps, "", fence, [array]))
                source += f"\nCROSS JOIN JSON_EACH({subquery}) AS {result}"
                columns = [f"{result}.value ->> {i} AS {name}" for i, name in enumerate(outputs)]
        return _format_select([f"{self.source_alias}.*", *columns], source)


def _format_ctes(
    steps: Mapping[str, list[str]], source: str, fence: str, columns: list[str]
) -> str:
    """Format `steps` as a chain of CTEs on `source`, and select `columns` from the last."""
    ctes = []
    for name, step_columns in steps.items():
        # Listed before `*`, a step's column takes precedence over a table column of its name.
        select = _format_select([*step_columns, "*"] if source else step_columns, source)
        ctes.append(f"{name} AS {_parenthesize_text(select + fence)}")
        source = name
    return f"WITH {',\n'.join(ctes)}\n{_format_select(columns, source)}"


def _format_lateral_join(subquery: str, alias: str) -> str:
    return f"\nCROSS JOIN LATERAL {_parenthesize_text(subquery)} AS {alias}"


def _format_select(columns: list[str], source: str = "") -> str:
    return indent_lines("SELECT\n" + ",\n".join(columns)) + (f"\nFROM {source}" if source else "")


def _parenthesize_text(text: str) -> str:
    return indent_lines(f"(\n{text}") + "\n)"
