"""`entropy` and `mutual_info`."""

import math
from collections.abc import Sequence

import numpy as np

from polars_probest.estimators.contingency import build_two_way_tables, find_high_cardinality_axes
from polars_probest.estimators.survey_design import read_weight_sums
from polars_probest.exceptions import ProbError
from polars_probest.execution.count_table import CountTable
from polars_probest.execution.executor import execute_request
from polars_probest.execution.parser import parse_request
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import COUNT
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.variables import Variable, resolve_required_variables, resolve_variables
from polars_probest.stats import association
from polars_probest.validation import validate_number


def compute_entropy(
    scan: Scan, variables: object, given: object, base: float, bins: IntoBins = None
) -> float | None:
    nats_per_unit = _get_nats_per_unit(base)
    outcomes = resolve_required_variables("variables", variables, scan.schema)
    conditions = resolve_variables("given", given, scan.schema)
    request = parse_request(
        scan, {"outcome": outcomes, "given": conditions}, bins, needs_sample_size=False
    )
    [counts] = execute_request(request)
    nats = _compute_joint_entropy(counts, outcomes + conditions)
    nats -= _compute_joint_entropy(counts, conditions)
    return max(0.0, nats) / nats_per_unit if counts.total_weight else None


def compute_mutual_information(
    scan: Scan, a: object, b: object, given: object, base: float, bins: IntoBins = None
) -> float | None:
    nats_per_unit = _get_nats_per_unit(base)
    a_variables = resolve_required_variables("a", a, scan.schema)
    b_variables = resolve_required_variables("b", b, scan.schema)
    conditions = resolve_variables("given", given, scan.schema)
    # A plain column may occur in several arguments.
    distinct = {
        v if v.expression is not None else v.name: v for v in a_variables + b_variables + conditions
    }
    request = parse_request(scan, {"outcome": [*distinct.values()]}, bins)
    [counts] = execute_request(request)
    cells = counts.get_occupied_cells()
    if not cells.height:
        return None
    given_axes, *sides = (
        [counts.get_axis(variable.name) for variable in variables]
        for variables in (conditions, a_variables, b_variables)
    )
    sums = read_weight_sums(cells).scale_to_row_count()
    # Without a sample size, there is no chance to correct for.
    fine_axes = find_high_cardinality_axes(cells, counts.axes, bins) if counts.sample_size else []
    estimates = [0.0]
    for table, table_cells in build_two_way_tables(
        cells, sums.weights, given_axes, sides, fine_axes
    ):
        nats = association.compute_mutual_information(table)
        if fine_axes:
            squares = table_cells.sum_by_group(sums.squares)
            nats = nats - association.compute_expected_mutual_information(table, squares)
        estimates.append(float(np.average(nats, weights=table.stratum_totals)))
    return max(estimates) / nats_per_unit


def _get_nats_per_unit(base: float) -> float:
    if validate_number("base", base) <= 1:
        raise ProbError(f"`base` must be above 1, such as 2 or math.e; got {base!r}")
    return math.log(base)


def _compute_joint_entropy(counts: CountTable, variables: Sequence[Variable]) -> float:
    axes = dict.fromkeys(counts.get_axis(variable.name) for variable in variables)
    weights = counts.marginalize_to([*axes]).frame[COUNT].to_numpy()
    # Sorted, so that the order of the cells cannot change the last digits.
    weights = np.sort(weights[weights > 0])
    probabilities = weights / weights.sum()
    return float(-np.sum(probabilities * np.log(probabilities)))
