"""`rank_associations`: the strength of the association of every pair of variables."""

import math
from collections.abc import Iterator, Sequence
from itertools import batched, combinations

import numpy as np
import polars as pl
lazy from scipy.special import chdtrc

from polars_probest.estimators.base import create_float_columns
from polars_probest.estimators.contingency import TwoWayTable
from polars_probest.estimators.groups import factorize_keys
from polars_probest.estimators.search.requests import count_total, select_design
from polars_probest.estimators.search.space import (
    MAX_LEVEL_COUNT,
    AxisSet,
    SearchSpace,
    count_cells,
)
from polars_probest.estimators.survey_design import read_weight_sums
from polars_probest.execution.request import CountRequest
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import ROWS, is_known_distribution, is_survey
from polars_probest.schema.axis import FloatArray
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.stats import association
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.independence import ContingencyTable, compute_scaled_chi_square_tail
from polars_probest.stats.rao_scott import CorrectedTest, apply_rao_scott_correction
from polars_probest.stats.significance import apply_holm_correction

# With clusters, a table may have a cell for each row, so a pass counts only this many.
_CLUSTERED_PAIR_COUNT = 64
_MEASURED_PAIR_COUNT = 1024


def rank_variable_pairs(
    scan: Scan, variables: object, bins: IntoBins, cluster: object
) -> pl.DataFrame:
    space = SearchSpace.from_arguments([scan], None, variables, bins, cluster, MAX_LEVEL_COUNT)
    [request], pairs = space.requests, [*combinations(space.coarse_axes, 2)]
    measures = np.full((3, len(pairs)), np.nan)
    if pairs and space.sample.frames[0].height:
        measures = _measure_pairs(space, request, pairs)
    cramers_v, nats, p_values = measures
    names = [
        pl.Series(f"variable_{side}", [pair[index].axis.name for pair in pairs], pl.String)
        for index, side in enumerate("ab")
    ]
    columns = {
        "cramers_v": cramers_v,
        "mutual_info": nats / math.log(2),
        "p_adjusted": apply_holm_correction(p_values),
    }
    table = pl.DataFrame([*names, *create_float_columns(columns)])
    order = pl.col("cramers_v").round(10), pl.col("mutual_info").round(10)
    return table.sort(order, descending=True, maintain_order=True)


def _measure_pairs(
    space: SearchSpace, request: CountRequest, pairs: Sequence[AxisSet]
) -> FloatArray:
    """Return three rows: Cramér's V, the mutual information in nats, and the p-value."""
    weights, scale = request.weights, 1.0
    if weights and not is_known_distribution(weights):
        total = count_total(request, "rank_associations")
        scale = float(total.frame[ROWS].sum()) / total.total_weight if is_survey(weights) else 1.0
    matrices = (table[0, 0] * scale for table in space.count_tables(pairs).values())
    has_design = is_survey(weights) or request.roles["cluster"]
    tests = _test_under_design(request, pairs) if has_design else None
    parts = []
    for batch in batched(matrices, _MEASURED_PAIR_COUNT, strict=False):
        table = _stack_tables(batch)
        if is_known_distribution(weights):
            parts.append(_measure_distributions(table))
        else:
            corrections = np.array([next(tests) for _ in batch]).T if tests else None
            parts.append(_measure_samples(table, corrections))
    return np.concatenate(parts, axis=1)


def _stack_tables(matrices: Sequence[FloatArray]) -> ContingencyTable:
    """Return one stratum for each of `matrices`, whose longer side becomes the rows."""
    cells = []
    for matrix in matrices:
        matrix = matrix.T if matrix.any(axis=0).sum() > matrix.any(axis=1).sum() else matrix
        row_ids, column_ids = np.nonzero(matrix)
        cells.append((matrix[row_ids, column_ids], row_ids, column_ids))
    counts, *codes = map(np.concatenate, zip(*cells, strict=True))
    lengths = [len(counts) for counts, _, _ in cells]
    strata = GroupIndex(np.repeat(np.arange(len(cells)), lengths), len(cells))
    rows, columns = (strata.split_groups(ids, int(ids.max()) + 1) for ids in codes)
    return ContingencyTable(counts, strata, rows, columns)


def _measure_distributions(table: ContingencyTable) -> FloatArray:
    bounds = table.stratum_totals * (table.shapes.min(axis=0) - 1)
    cramers_v = association.compute_corrected_cramers_v(table.compute_statistics(), 0, 0, bounds)
    nats = association.compute_mutual_information(table)
    return np.array([cramers_v, nats, np.full_like(nats, np.nan)])


def _measure_samples(table: ContingencyTable, corrections: FloatArray | None) -> FloatArray:
    """Correct for chance. `corrections` has a row for each field of `CorrectedTest`."""
    statistics, (means, variances) = table.compute_statistics(), table.compute_null_moments()
    nats = association.compute_mutual_information(table)
    chance_nats = association.compute_expected_mutual_information(table, table.counts)
    p_values = compute_scaled_chi_square_tail(statistics, means, variances)
    design_effects: FloatArray = np.ones_like(means)
    if corrections is not None:
        np.divide(corrections[1], means, out=design_effects, where=table.is_informative)
        p_values, means, variances = corrections
    # Two rare levels that coincide once inflate Pearson's statistic, but not the likelihood ratio.
    degrees = np.maximum(2 * table.stratum_totals * chance_nats, 1)
    p_values = np.maximum(
        p_values, chdtrc(degrees, 2 * table.stratum_totals * nats / design_effects)
    )
    bounds = association.compute_max_corrected_statistics(table)
    cramers_v = association.compute_corrected_cramers_v(statistics, means, variances, bounds)
    nats = np.where(table.is_informative, (nats - design_effects * chance_nats).clip(0), 0)
    return np.array([cramers_v, nats, p_values])


def _test_under_design(request: CountRequest, pairs: Sequence[AxisSet]) -> Iterator[CorrectedTest]:
    batch_size = _CLUSTERED_PAIR_COUNT if request.roles["cluster"] else len(pairs)
    for batch in batched(pairs, batch_size, strict=False):
        for cells, codes in count_cells(request, batch):
            cells = cells.hstack(pl.DataFrame(codes, ["row", "column"]))
            cells, design = select_design(cells, request)
            assert design is not None
            sums = read_weight_sums(cells).scale_to_row_count()
            stratum = GroupIndex.create_single_group(cells.height)
            rows, columns = (factorize_keys(cells, [key]) for key in ("row", "column"))
            table, table_cells = TwoWayTable.from_cells(sums.weights, stratum, rows, columns)
            yield apply_rao_scott_correction(table, design, sums, table_cells)
