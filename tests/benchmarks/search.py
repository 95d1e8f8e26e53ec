"""Measure `find_segments`, `explain_change` and `rank_associations`.

python -m tests.benchmarks.search simulations [--runs N] [--trials REGEX]
python -m tests.benchmarks.search pairs | wide | memory | pysubgroup | dython

The last two need `pip install --no-deps pysubgroup dython`, and `pip install seaborn`.
"""

import argparse
import re
import statistics
import subprocess
import sys
import time
from functools import partial
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import polars as pl
lazy import dython.nominal
lazy import pysubgroup

from tests import searches
from tests.benchmarks.memory import SCRIPT
from tests.benchmarks.report import format_milliseconds, print_header, print_row

c = pl.col


def create_skewed_frame(row_count, column_count):
    """Return Zipf columns of 4 to 23 values, and an event `y` that is frequent in one segment."""
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {f"x{i}": np.minimum(random.zipf(1.6, row_count), 4 + i % 20) for i in range(column_count)}
    )
    return searches.add_event(frame, 0.1 + 0.2 * ((c("x3") == 2) & (c("x9") == 3)), random)


def load_late_flights():
    frame = searches.load_flights().drop_nulls("arr_delay")
    return frame.with_columns(y=c("arr_delay") > 15).drop("arr_delay")


def measure_seconds(function, round_count):
    durations = []
    for _ in range(round_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def print_comparison(calls, peers, peer_round_count=1):
    """Print the median time of each of `calls` after a first call, and of each of `peers`."""
    peer_seconds = {name: measure_seconds(peer, peer_round_count) for name, peer in peers.items()}
    print_header(
        "call", "ms", *(f"{n}: {format_milliseconds(s)} ms" for n, s in peer_seconds.items())
    )
    for name, call in calls.items():
        call()
        seconds = measure_seconds(call, 5)
        ratios = (f"{peer / seconds:.1f}x" for peer in peer_seconds.values())
        print_row(name, format_milliseconds(seconds), *ratios)


def report_pairs():
    frame = create_skewed_frame(5_000_000, 20)
    before, after = frame.iter_slices(frame.height // 2)
    pairs = [*combinations(frame.columns[:-1], 2)]
    plans = [frame.lazy().group_by(pair).agg(pl.len(), c("y").sum()) for pair in pairs]
    database = duckdb.connect()
    database.register("source", frame)
    database.execute("CREATE TABLE rows AS FROM source")
    sets = ", ".join(f"({a}, {b})" for a, b in pairs)
    query = f"SELECT {', '.join(frame.columns[:-1])}, count(*), count_if(y) FROM rows"
    calls = {
        "`find_segments`": partial(frame.prob.find_segments, "y"),
        "`explain_change`, of two halves": partial(before.prob.explain_change, after, "y"),
        "`rank_associations`": frame.drop("y").prob.rank_associations,
    }
    peers = {
        "Polars": partial(pl.collect_all, plans),
        "DuckDB": lambda: database.sql(f"{query} GROUP BY GROUPING SETS ({sets})").pl(),
    }
    print_comparison(calls, peers, 3)


def report_pysubgroup():
    """With `tailnum` and `time_hour`, the peer would have a condition for each of 11,000 values."""
    frame = load_late_flights().drop("tailnum", "time_hour")
    table = frame.to_pandas()

    def run_search(algorithm):
        selectors = pysubgroup.create_selectors(table, nbins=10, ignore=["y"])
        target, quality = pysubgroup.BinaryTarget("y", True), pysubgroup.StandardQF(0.5)
        task = pysubgroup.SubgroupDiscoveryTask(table, target, selectors, quality, 10, depth=2)
        return algorithm().execute(task)

    peers = {name: partial(run_search, getattr(pysubgroup, name)) for name in ("DFS", "BeamSearch")}
    print_comparison({"`find_segments`": partial(frame.prob.find_segments, "y")}, peers)


def report_dython():
    frame = load_late_flights().drop("year", "time_hour")
    table = frame.to_pandas()
    peers = {"dython": partial(dython.nominal.associations, table, compute_only=True)}
    print_comparison({"`rank_associations`": frame.prob.rank_associations}, peers)


def report_wide():
    frame = create_skewed_frame(200_000, 200)
    print_header("200,000 rows by 200 columns", "ms", "first row")
    for name, arguments in [("find_segments", ["y"]), ("rank_associations", [])]:
        start = time.perf_counter()
        result = getattr(frame.prob, name)(*arguments)
        print_row(name, format_milliseconds(time.perf_counter() - start), str(result.row(0)[:2]))


def report_memory(file_counts=(20, 80)):
    print_header("peak MB, with an identifier", *(f"{count}M rows" for count in file_counts))
    with TemporaryDirectory() as directory:
        path = str(Path(directory) / "rows.parquet")
        frame = create_skewed_frame(1_000_000, 19)
        frame.with_columns(id=pl.row_index().cast(pl.String).str.zfill(36)).write_parquet(path)
        for call in "find_segments('y')", "rank_associations()":
            peaks = []
            for count in file_counts:
                code = f"scan.prob.{call}"
                script = SCRIPT.format(path=path, file_count=count, backend="auto", code=code)
                peaks.append(subprocess.check_output([sys.executable, "-c", script], text=True))
            print_row(f"`{call}`", *map(str.strip, peaks))


def report_simulations(run_count, pattern):
    for heading, trials in [
        ("found", searches.POWER_TRIALS),
        ("false positives", searches.FALSE_POSITIVE_TRIALS),
    ]:
        print_header("trial", f"{heading} in {run_count} runs")
        for name in filter(re.compile(pattern).search, trials):
            print_row(name, str(searches.count_successes(trials[name], run_count)))


def main():
    reports = [report_pairs, report_wide, report_memory, report_pysubgroup, report_dython]
    reports = {report.__name__.removeprefix("report_"): report for report in reports}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", choices=["simulations", *reports])
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--trials", default="")
    options = parser.parse_args()
    reports["simulations"] = partial(report_simulations, options.runs, options.trials)
    reports[options.report]()


if __name__ == "__main__":
    main()
