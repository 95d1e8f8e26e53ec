"""Many grouping sets in one `CountRequest`, against Polars' `collect_all`."""

from itertools import combinations

import numpy as np
import polars as pl

from polars_probest.execution.executor import execute_request
from polars_probest.execution.request import EVENT_COUNT, CountRequest
from polars_probest.execution.scan import Scan
from polars_probest.schema.axis import CategoricalAxis
from polars_probest.schema.variables import resolve_variables
from tests.benchmarks.results import extract_columns
from tests.benchmarks.synthetic_data import create_skewed_keys
from tests.benchmarks.timing import Job


def count_pairs(frame):
    """Count the rows and events of each pair of keys. The last column of `frame` is the event."""
    scan = Scan.from_frame(frame, backend="kernel")
    *keys, event = resolve_variables("variables", frame.columns, scan.schema)
    grouping_sets = [*combinations(map(CategoricalAxis, keys), 2)]
    request = CountRequest(scan.select_variables([*keys, event]), grouping_sets, event=event)
    return [table.frame for table in execute_request(request)]


def count_pairs_with_polars(frame):
    *keys, event = frame.columns
    sums = pl.len().alias("count"), pl.col(event).sum().alias(EVENT_COUNT)
    return pl.collect_all(frame.lazy().group_by(pair).agg(sums) for pair in combinations(keys, 2))


def extract_pair_counts(tables):
    return np.vstack(
        [extract_columns(table, table.columns[:2], ["count", EVENT_COUNT]) for table in tables]
    )


def create_jobs(row_count):
    frame = create_skewed_keys(row_count)
    yield Job(
        "all 190 pairs of 20 columns",
        lambda: count_pairs(frame),
        {"Polars `collect_all`": lambda: count_pairs_with_polars(frame)},
        extract_pair_counts,
        target_ratio=6,
    )


GROUPS = {"pairs": (create_jobs, 5_000_000)}
