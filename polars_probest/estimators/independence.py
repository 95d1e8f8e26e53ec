"""`independence`: Pearson's test of two sets of variables."""

from polars_probest.estimators.contingency import (
    TwoWayTable,
    build_two_way_tables,
    find_high_cardinality_axes,
)
from polars_probest.estimators.survey_design import (
    count_sample,
    read_weight_sums,
    resolve_survey_design,
    select_independent_sample,
    validate_survey_design,
)
from polars_probest.execution.constraints import require_sample_size
from polars_probest.execution.parser import parse_request
from polars_probest.execution.scan import Scan
from polars_probest.results import Independence
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.variables import resolve_required_variables, resolve_variables
from polars_probest.stats.association import (
    compute_corrected_cramers_v,
    compute_max_corrected_statistics,
)
from polars_probest.stats.design import SamplingDesign, WeightSums
from polars_probest.stats.rao_scott import apply_rao_scott_correction


def run_independence_test(
    scan: Scan,
    a: object,
    b: object,
    given: object,
    bins: IntoBins = None,
    cluster: object = None,
    strata: object = None,
) -> Independence:
    row_variables = resolve_required_variables("a", a, scan.schema)
    column_variables = resolve_required_variables("b", b, scan.schema)
    roles = {
        "outcome": row_variables + column_variables,
        "given": resolve_variables("given", given, scan.schema),
        **resolve_survey_design(scan.schema, cluster, strata),
    }
    request = parse_request(scan, roles, bins)
    validate_survey_design(request)
    cells, design = count_sample(request)
    cells = require_sample_size(cells, request.weights, "`independence`")
    if design is None:
        cells, design = select_independent_sample(cells, request.weights)
    if not cells.height:
        return Independence(None, 0, None, None)

    sums, outcomes = read_weight_sums(cells).scale_to_row_count(), request.get_axes("outcome")
    sides = outcomes[: len(row_variables)], outcomes[len(row_variables) :]
    fine_axes = find_high_cardinality_axes(cells, request.get_axes("outcome", "given"), bins)
    tables = build_two_way_tables(cells, sums.weights, request.get_axes("given"), sides, fine_axes)
    results = [_test_table(table, sums, design, bool(fine_axes)) for table in tables]
    best = min(results, key=lambda result: result.p_value or 0)
    if len(results) == 1 or not best.df:
        return best
    # Bonferroni's correction, for having tested two tables.
    p_value = min(1.0, len(results) * (best.p_value or 0))
    cramers_v = max(result.cramers_v or 0.0 for result in results)
    return Independence(best.statistic, best.df, p_value, cramers_v)


def _test_table(
    two_way: TwoWayTable, sums: WeightSums, design: SamplingDesign | None, corrects_for_chance: bool
) -> Independence:
    table, degrees = two_way.table, two_way.table.degrees_of_freedom
    if not degrees:
        return Independence(0.0, 0, 1.0, None)
    statistic = corrected_statistic = float(table.compute_statistics().sum())
    if design is None:
        p_value = table.compute_p_value()
        mean, variance = (float(moment.sum()) for moment in table.compute_null_moments())
    else:
        p_value, mean, variance = apply_rao_scott_correction(table, design, sums, two_way.cells)
        corrected_statistic *= degrees / mean
    if corrects_for_chance:
        max_statistic = float(compute_max_corrected_statistics(table).sum())
        cramers_v = float(compute_corrected_cramers_v(statistic, mean, variance, max_statistic))
    else:
        max_statistic = float(table.stratum_totals @ (table.shapes.min(axis=0) - 1))
        cramers_v = min(1.0, (statistic / max_statistic) ** 0.5)
    return Independence(corrected_statistic, degrees, p_value, cramers_v)
