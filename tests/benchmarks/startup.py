"""Time the first calls of a new process, with `backend="auto"` and `backend="polars"`.

python -m tests.benchmarks.startup [row count ...]
"""

import argparse
import subprocess
import sys

import numpy as np

from tests.benchmarks.report import format_milliseconds, print_header, print_row

PROCESS_COUNT = 3
SCRIPT = """
import time, polars as pl, polars_probest
frame = pl.select(a=pl.int_range({row_count}) % 50, b=pl.int_range({row_count}) % 7)
for _ in range(3):
    start = time.perf_counter()
    frame.prob.cond("b", given="a", backend={backend!r})
    print(time.perf_counter() - start)
"""


def time_first_calls(row_count, backend):
    """Return the durations in seconds of the first three calls of a new process."""
    script = SCRIPT.format(row_count=row_count, backend=backend)
    return [*map(float, subprocess.check_output([sys.executable, "-c", script]).split())]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "row_counts", nargs="*", type=int, default=[1000, 5_000_000, 20_000_000, 60_000_000]
    )
    arguments = parser.parse_args()

    print_header(
        "`cond` in a new process, ms", "first call", "second", "third", 'first, `"polars"`', "ratio"
    )
    for row_count in arguments.row_counts:
        durations = [
            [time_first_calls(row_count, backend) for backend in ("auto", "polars")]
            for _ in range(PROCESS_COUNT)
        ]
        auto_seconds, polars_seconds = np.median(durations, axis=0)
        print_row(
            f"{row_count:,} rows",
            *map(format_milliseconds, [*auto_seconds, polars_seconds[0]]),
            f"{polars_seconds[0] / auto_seconds[0]:.2f}x",
        )


if __name__ == "__main__":
    main()
