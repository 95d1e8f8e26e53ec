"""`sparsity`: how many cells of a table are empty or hold one row."""

import math

import polars as pl

from polars_probest.estimators.completion import get_possible_cells
from polars_probest.exceptions import ProbError
from polars_probest.execution.executor import execute_request
from polars_probest.execution.parser import parse_request
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import (
    COUNT,
    compute_cell_sample_sizes,
    format_sample_size_error,
    is_known_distribution,
)
from polars_probest.results import Sparsity
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.variables import resolve_required_variables


def compute_sparsity(scan: Scan, variables: object, bins: IntoBins) -> Sparsity:
    outcomes = resolve_required_variables("variables", variables, scan.schema)
    [counts] = execute_request(parse_request(scan, {"outcome": outcomes}, bins))
    cells = counts.frame.filter(pl.col(COUNT) > 0) if scan.weights else counts.frame
    level_counts = pl.select(pl.lit(get_possible_cells(cells, a)).n_unique() for a in counts.axes)
    cell_count = math.prod(level_counts.row(0))
    if not cells.height:
        return Sparsity(cell_count, 0, 0, None)
    if is_known_distribution(scan.weights):
        return Sparsity(cell_count, cells.height, 0, 0.0)
    if scan.weights and counts.sample_size is None:
        raise ProbError(format_sample_size_error(scan.weights, "`sparsity`"))
    is_singleton = compute_cell_sample_sizes(cells).to_numpy() <= 1 + 1e-12
    singleton_weights = cells[COUNT].to_numpy()[is_singleton]
    unseen_probability = float(singleton_weights.sum() / counts.total_weight)
    return Sparsity(cell_count, cells.height, len(singleton_weights), unseen_probability)
