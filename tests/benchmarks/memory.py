"""Measure the peak memory of new processes as the scanned rows or the threads grow (Linux only).

python -m tests.benchmarks.memory
python -m tests.benchmarks.memory --millions 40 --threads 2 32 --jobs quantiles
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

from tests.benchmarks.polars_queries import QUANTILE_LEVELS
from tests.benchmarks.real_data import create_flights
from tests.benchmarks.report import print_header, print_row
from tests.benchmarks.sources import write_parquet
from tests.benchmarks.synthetic_data import create_features, create_latencies

FILE_ROW_COUNT = 2_000_000
SCRIPT = """
import re, polars as pl, polars_probest as pp
scan, backend = pl.scan_parquet([{path!r}] * {file_count}), {backend!r}
late = (pl.col('arr_delay') > 15).alias('late')
# Loading the kernel takes a fixed amount, which only the larger run might need.
pl.DataFrame({{'x': [0]}}).prob.marginal('x', backend=backend)
{code}
print(int(re.search(r'VmHWM:\\s+(\\d+)', open('/proc/self/status').read())[1]) // 1024)
"""


@dataclass(frozen=True)
class MemoryJob:
    name: str
    # Statements that use the variables `scan`, `backend` and `late`.
    code: str
    # The scan repeats one Parquet file of `create_table(FILE_ROW_COUNT)`.
    create_table: Callable = create_features


FlightJob = partial(MemoryJob, create_table=create_flights)
JOBS = [
    MemoryJob("plain Polars group-by", "scan.group_by('f5', 'y').len().collect()"),
    MemoryJob(
        "plain Polars sum of all 11 columns",
        "scan.select(pl.sum_horizontal(pl.all()).sum()).collect()",
    ),
    MemoryJob(
        "plain Polars means by 60 groups",
        "scan.group_by('service').mean().collect()",
        create_latencies,
    ),
    MemoryJob("`cond`, lazy", "scan.prob.cond('y', given='f5', backend=backend).collect()"),
    MemoryJob(
        "`distribution`", "scan.prob.distribution('f0', 'y', bins={'f0': 100}, backend=backend)"
    ),
    MemoryJob(
        "quantile bins",
        "scan.prob.hist('f0', bins=pp.Bins.quantiles(20), backend=backend).collect()",
    ),
    MemoryJob(
        "`quantiles`, no groups", "scan.prob.quantiles('f0', 0.9, backend=backend).collect()"
    ),
    MemoryJob(
        "`quantiles` by 60 groups",
        f"scan.prob.quantiles('ms', {QUANTILE_LEVELS}, 'service', backend=backend).collect()",
        create_latencies,
    ),
    MemoryJob(
        "default fit, then lazy prediction",
        "scan.prob.classifier('y', backend=backend).predict_proba(scan)"
        ".select(pl.sum('prob_1')).collect()",
    ),
    MemoryJob("`evaluate`", "scan.head(9999).prob.classifier('y', backend=backend).evaluate(scan)"),
    FlightJob(
        "plain Polars group-by of flights",
        "scan.group_by('origin', 'tailnum').agg(late.sum()).collect()",
    ),
    FlightJob("`hist` of flights", "scan.prob.hist('arr_delay', backend=backend).collect()"),
    FlightJob(
        "`quantiles` of flights",
        "scan.prob.quantiles('arr_delay', 0.9, 'dest', ci=0.95, backend=backend).collect()",
    ),
    FlightJob(
        "clustered `compare`",
        "scan.prob.compare(late, 'origin', cluster='tailnum', backend=backend).collect()",
    ),
    FlightJob(
        "`with_rate`, 5 folds",
        "scan.prob.with_rate(late, 'tailnum', folds=5, backend=backend)"
        ".select(pl.sum('rate')).collect()",
    ),
    FlightJob("`drift`", "scan.prob.drift(scan, backend=backend)"),
    FlightJob("`find_segments`", "scan.prob.find_segments(late, backend=backend)"),
    FlightJob("`rank_associations`", "scan.prob.rank_associations(backend=backend)"),
    FlightJob(
        "`fit_density`, then `score_rows`",
        "scan.prob.fit_density(backend=backend).score_rows(scan)"
        ".select(pl.sum('log_density')).collect()",
    ),
]


def measure_peak_megabytes(job, backend, million_count, thread_count, process_count):
    """Return the median peak resident memory of `process_count` processes that run `job`."""
    path = str(write_parquet(job.create_table, FILE_ROW_COUNT))
    file_count = max(1, million_count * 10**6 // FILE_ROW_COUNT)
    script = SCRIPT.format(path=path, file_count=file_count, backend=backend, code=job.code)
    environment = os.environ | {"POLARS_MAX_THREADS": str(thread_count)}
    return statistics.median(
        int(subprocess.check_output([sys.executable, "-c", script], env=environment))
        for _ in range(process_count)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", nargs="+", type=int, default=[10, 100], help="of rows")
    parser.add_argument("--threads", nargs="+", type=int, default=[2])
    parser.add_argument("--jobs", type=re.compile, default="", help="searched for in job names")
    parser.add_argument("--backends", nargs="+", default=["polars", "kernel"])
    parser.add_argument("--processes", type=int, default=3, help="processes per measurement")
    arguments = parser.parse_args()

    sizes = [*product(arguments.millions, arguments.threads)]
    print_header("peak MB", "backend", *(f"{m}M rows, {n} threads" for m, n in sizes), "growth")
    for job, backend in product(JOBS, arguments.backends):
        if arguments.jobs.search(job.name):
            peaks = [measure_peak_megabytes(job, backend, *s, arguments.processes) for s in sizes]
            print_row(job.name, backend, *map(str, peaks), f"{peaks[-1] / peaks[0] - 1:+.0%}")


if __name__ == "__main__":
    main()
