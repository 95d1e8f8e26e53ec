"""Count through the executor, count with an independent oracle, and record the aggregators."""

import math
from bisect import bisect_right
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import repeat
from unittest.mock import patch

import polars as pl
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from polars_probest.execution.aggregators.dense import DenseAggregator
from polars_probest.execution.aggregators.sort import SortAggregator
from polars_probest.execution.executor import execute_request
from polars_probest.execution.parser import parse_request
from polars_probest.execution.scan import Scan
from polars_probest.schema.variables import Variable

# For properties whose examples all use the same `configure` call.
allow_function_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

# Arrow stores a string of up to 12 bytes inline.
STRINGS = [
    "",
    "a",
    "é",
    "twelve bytes",
    "thirteen byte",
    "thirteen bytE",
    "much longer than 12 bytes",
]
KEY_STRATEGIES = {
    pl.Int8: st.integers(-128, 127),
    pl.Int64: st.integers(-3, 3) | st.sampled_from([-(2**63), 2**63 - 1]),
    pl.UInt64: st.integers(2**64 - 3, 2**64 - 1) | st.integers(2**63 - 1, 2**63),
    pl.Float32: st.sampled_from([-0.0, 0.0, 0.5, -math.inf]),
    pl.Float64: st.sampled_from([-0.0, 0.0, 0.1, 5e-324, math.inf]),
    pl.Boolean: st.booleans(),
    pl.String: st.sampled_from(STRINGS),
    pl.Categorical: st.sampled_from(STRINGS),
    pl.Enum(STRINGS): st.sampled_from(STRINGS),
}


@st.composite
def draw_frame_and_edges(draw):
    """Draw a sliced, chunked frame with a `key`, a float `x` and a `weight`; and edges for `x`."""
    edges = draw(
        st.lists(st.floats(allow_nan=False), min_size=2, max_size=6, unique=True).map(sorted)
        | st.integers(2, 30).map(lambda edge_count: [i / 10 for i in range(edge_count)])
    )
    boundary_values = [
        math.nextafter(edge, side) for edge in edges for side in (-math.inf, edge, math.inf)
    ]
    dtype = draw(st.sampled_from(list(KEY_STRATEGIES)))
    row = st.tuples(
        st.none() | KEY_STRATEGIES[dtype],
        st.none() | st.floats() | st.sampled_from(boundary_values),
        st.integers(0, 5),
    )
    schema = {"key": dtype, "x": pl.Float64, "weight": pl.Int32}
    chunks = draw(st.lists(st.lists(row, max_size=12), min_size=1, max_size=3))
    frame = pl.concat([pl.DataFrame(rows, schema, orient="row") for rows in chunks], rechunk=False)
    return frame.slice(draw(st.integers(0, 3))), edges


def create_batched_frame(frame, batch_row_count):
    """Return a LazyFrame that yields `frame` in batches of at most `batch_row_count` rows."""
    return pl.concat(batch.lazy() for batch in frame.iter_slices(batch_row_count))


def create_request(source, grouping_sets, bins=None, event=None, **scan_options):
    """Return a request for `grouping_sets`, each of which is a sequence of column names."""
    scan = Scan.from_frame(source, **scan_options)
    names = dict.fromkeys(name for names in grouping_sets for name in names)
    request = parse_request(
        scan,
        {"outcome": [Variable(name, scan.schema[name]) for name in names]},
        bins,
        event=event and Variable(event, scan.schema[event]),
    )
    axes = {axis.name: axis for axis in request.axes}
    return replace(request, grouping_sets=[tuple(map(axes.get, names)) for names in grouping_sets])


def count_cells(source, grouping_sets, measures=("count",), **options):
    """Return `{cell: measures}` for each grouping set, as the executor counts it."""
    results = []
    for table in execute_request(create_request(source, grouping_sets, **options)):
        keys = [axis.key for axis in table.axes]
        rows = table.frame.select(*keys, *measures).rows()
        results.append({row[: len(keys)]: row[len(keys) :] for row in rows})
        assert len(results[-1]) == len(rows), "a cell occurs twice"
    return results


def count_expected_cells(frame, grouping_sets, bins=None, event=None, weights=None):
    """Return what `count_cells` should, in plain Python.

    The measures are `count`, and with an `event` also `event_count`.
    """
    columns = frame.to_dict(as_series=False)
    for name, edges in (bins or {}).items():
        columns[name] = [
            None if x is None or math.isnan(x) else bisect_right(edges, x) for x in columns[name]
        ]
    results = []
    for names in grouping_sets:
        events = columns[event] if event else repeat(False, frame.height)
        row_weights = columns[weights] if weights else repeat(1, frame.height)
        rows = Counter(zip(events, row_weights, *map(columns.get, names), strict=True))
        counts, event_counts = Counter(), Counter()
        for (outcome, weight, *cell), row_count in rows.items():
            counts[*cell] += row_count * weight * (outcome is not None)
            event_counts[*cell] += row_count * weight * bool(outcome)
        measures = [counts, event_counts] if event else [counts]
        results.append({cell: tuple(sums[cell] for sums in measures) for cell in counts})
    return results


class AggregatorLog:
    """The cells that the dense and the sort aggregator produced. The group-by counted the rest."""

    def __init__(self):
        # Pairs of an aggregator's name and its frames of cells per grouping set.
        self.results = []

    @property
    def names(self):
        """The aggregators that ran, apart from the group-by."""
        return {name for name, _ in self.results}

    def get_frames(self, name, set_index=0):
        return [
            cells
            for result_name, frames_by_set in self.results
            for cells in frames_by_set[set_index]
            if result_name == name
        ]

    def sum_counts(self, name, set_index=0):
        """Return the weight that aggregator `name` counted itself, without its fallback rows."""
        return sum(cells["count"].sum() for cells in self.get_frames(name, set_index))


@contextmanager
def record_aggregators():
    """Yield an `AggregatorLog` of the calls made in this context."""
    log = AggregatorLog()

    def wrap_method(name, finalize_state):
        def finalize_and_record(aggregator, state):
            log.results.append((name, result := finalize_state(aggregator, state)))
            return result

        return finalize_and_record

    with ExitStack() as stack:
        for name, aggregator_class in {"dense": DenseAggregator, "sort": SortAggregator}.items():
            wrapper = wrap_method(name, aggregator_class.finalize_state)
            stack.enter_context(patch.object(aggregator_class, "finalize_state", wrapper))
        yield log
