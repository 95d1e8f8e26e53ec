"""The main calls on real tables, through every interface, against hand-written Polars."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from tests.benchmarks import polars_queries as queries
from tests.benchmarks.interfaces import Case, create_interface_jobs
from tests.benchmarks.polars_queries import QUANTILE_LEVELS
from tests.benchmarks.real_data import IS_LATE, create_flights, create_loans
from tests.benchmarks.results import extract_columns

TwoEngineCase = partial(Case, engines=("streaming", "in-memory"))


@dataclass(frozen=True)
class Variables:
    """The variables that the calls use on one table."""

    # Text, with dozens of levels.
    key: str
    # Text, with thousands of levels and with nulls.
    high_cardinality_key: str
    # Text, with a few levels and no nulls.
    outcome: str
    event: pl.Expr
    # Numeric, with ties and nulls.
    value: str
    # Bin edges that cover all of `value`.
    edges: np.ndarray


FLIGHT_VARIABLES = Variables(
    key="carrier",
    high_cardinality_key="tailnum",
    outcome="origin",
    event=IS_LATE,
    value="arr_delay",
    edges=np.arange(-90, 1290, 15),
)
LOAN_VARIABLES = Variables(
    key="state",
    high_cardinality_key="emp_title",
    outcome="grade",
    event=(pl.col("loan_status") == "Fully Paid").alias("paid"),
    value="debt_to_income",
    edges=np.linspace(0, 500, 101),
)


def create_grouped_cases(variables, key):
    outcome, event, value = variables.outcome, variables.event, variables.value
    yield TwoEngineCase(
        f"`marginal` of `{key}`",
        lambda frame: frame.prob.marginal(key),
        lambda frame: queries.build_joint(frame, key),
        partial(extract_columns, keys=[key], names=["count", "prob"]),
    )
    yield TwoEngineCase(
        f"`cond` by `{key}`",
        lambda frame: frame.prob.cond(outcome, given=key),
        lambda frame: queries.build_cond(frame, outcome, key),
        partial(extract_columns, keys=[key, outcome], names=["count", "prob"]),
    )
    yield TwoEngineCase(
        f"`rate` by `{key}`",
        lambda frame: frame.prob.rate(event, key),
        lambda frame: queries.build_rate(queries.count_events(frame, event, key), key),
        partial(extract_columns, keys=[key], names=["count", "total", "ci_high", "lift"]),
    )
    yield TwoEngineCase(
        f"`with_rate` by `{key}`",
        lambda frame: frame.prob.with_rate(event, key),
        lambda frame: queries.build_window_rate(frame, event, key),
        lambda table: table["rate"].to_numpy(),
    )
    yield TwoEngineCase(
        f"`quantiles` by `{key}`",
        lambda frame: frame.prob.quantiles(value, QUANTILE_LEVELS, key),
        lambda frame: queries.build_group_quantiles(frame, value, key),
        partial(extract_columns, keys=[key], names=["quantile"]),
    )


def create_cases(variables):
    key, outcome, event, value = variables.key, variables.outcome, variables.event, variables.value
    yield from create_grouped_cases(variables, key)
    yield from create_grouped_cases(variables, variables.high_cardinality_key)
    yield TwoEngineCase(
        "`joint`",
        lambda frame: frame.prob.joint(key, outcome),
        lambda frame: queries.build_joint(frame, key, outcome),
    )
    yield TwoEngineCase(
        "`distribution`",
        lambda frame: frame.prob.distribution(key, outcome),
        lambda frame: queries.count_cells(frame, key, outcome),
    )
    yield TwoEngineCase(
        "`hist`",
        lambda frame: frame.prob.hist(value, bins=variables.edges),
        lambda frame: queries.build_hist(frame.lazy().drop_nulls(value), value, variables.edges),
    )
    yield TwoEngineCase(
        "`quantiles`, no groups",
        lambda frame: frame.prob.quantiles(value, QUANTILE_LEVELS),
        lambda frame: queries.build_quantiles(frame, value),
        lambda table: table["quantile"],
    )
    yield TwoEngineCase(
        "`of`",
        lambda frame: frame.prob.of(event),
        lambda frame: frame.lazy().select(event.mean()),
    )
    yield TwoEngineCase(
        "`entropy`",
        lambda frame: frame.prob.entropy(key),
        lambda frame: queries.build_entropy(frame, key),
    )
    yield Case(
        "`crosstab`",
        lambda frame: frame.prob.crosstab(key, outcome, None),
        lambda frame: queries.compute_crosstab(frame, key, outcome),
    )
    yield Case(
        "`mutual_info`",
        lambda frame: frame.prob.mutual_info(key, outcome, bins={key: None}),
        lambda frame: queries.compute_mutual_info(frame, key, outcome),
    )


def create_jobs(create_table, variables, row_count):
    return create_interface_jobs(create_cases(variables), create_table, row_count)


GROUPS = {
    "calls-flights": (partial(create_jobs, create_flights, FLIGHT_VARIABLES), 10_000_000),
    "calls-loans": (partial(create_jobs, create_loans, LOAN_VARIABLES), 5_000_000),
}
