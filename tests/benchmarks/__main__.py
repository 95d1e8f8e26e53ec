"""Time calls against their peers, and print the ratios of median durations as Markdown.

python -m tests.benchmarks --list
python -m tests.benchmarks flights 'calls-1[kM]' --jobs 'rate|quantiles' --max-seconds 1
"""

import argparse
import re
from collections import defaultdict

import polars as pl

from tests.benchmarks import flights, interfaces, pairs, peers, rates, real_calls
from tests.benchmarks.report import format_milliseconds, print_header, print_row
from tests.benchmarks.timing import assert_results_agree, time_job

# Maps a group's name to the function that yields its jobs, and the row count to pass to it.
GROUPS = (
    peers.GROUPS
    | rates.GROUPS
    | interfaces.GROUPS
    | pairs.GROUPS
    | flights.GROUPS
    | real_calls.GROUPS
)


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "patterns",
        nargs="*",
        type=re.compile,
        default=[re.compile(".*")],
        metavar="GROUP",
        help="a regular expression that matches whole group names (default: all groups)",
    )
    parser.add_argument(
        "--jobs", type=re.compile, default="", help="a regular expression to search job labels for"
    )
    parser.add_argument(
        "--max-seconds",
        type=float,
        default=1,
        help="start no further round of a job after this time (default: %(default)s)",
    )
    parser.add_argument(
        "--min-rounds",
        type=int,
        default=3,
        help="time at least this many rounds, whatever --max-seconds (default: %(default)s)",
    )
    parser.add_argument("--rows", type=int, help="override the row count of every group")
    parser.add_argument(
        "--pivot",
        action="store_true",
        help="end with a table of ratios by job, group and interface",
    )
    parser.add_argument("--list", action="store_true", help="print the selected groups and exit")
    arguments = parser.parse_args()

    if arguments.min_rounds < 1:
        parser.error(f"--min-rounds must be at least 1, got {arguments.min_rounds}")
    for pattern in arguments.patterns:
        if not any(map(pattern.fullmatch, GROUPS)):
            parser.error(f"no group matches {pattern.pattern!r}; choose from {', '.join(GROUPS)}")
    return arguments


def load_kernel():
    """Load Numba, so that the choice of `backend="auto"` does not depend on earlier jobs."""
    pl.select(key=pl.int_range(100_000) % 10).prob.marginal("key", backend="kernel")


def print_timings(job, timings):
    fastest_peer, *other_timings = (
        f"{name} {format_milliseconds(seconds)}" for name, seconds in timings.peer_seconds.items()
    )
    if timings.decode_seconds is not None:
        other_timings.append(f"decoding only {format_milliseconds(timings.decode_seconds)}")
    target = ""
    if job.target_ratio:
        target = f"{job.target_ratio}x" + (", missed" if timings.ratio < job.target_ratio else "")
    print_row(
        job.label,
        format_milliseconds(timings.call_seconds),
        fastest_peer,
        f"{timings.ratio:.3g}x",
        target,
        "; ".join(other_timings),
    )


def print_pivot_table(ratios_by_job):
    """Print one row per job and one column per group. A cell has one ratio per interface."""
    group_names = [*dict.fromkeys(name for ratios in ratios_by_job.values() for name in ratios)]
    print_header("ratio (eager / lazy / scan)", *group_names)
    for job_name, ratios in ratios_by_job.items():
        cells = (" / ".join(f"{ratio:.2f}" for ratio in ratios[name]) for name in group_names)
        print_row(job_name, *cells)


def main():
    arguments = parse_arguments()
    selected_groups = {
        name: (create_jobs, arguments.rows or row_count)
        for name, (create_jobs, row_count) in GROUPS.items()
        if any(pattern.fullmatch(name) for pattern in arguments.patterns)
    }
    if arguments.list:
        print_header("group", "rows")
        for name, (_, row_count) in selected_groups.items():
            print_row(name, f"{row_count:,}")
        return

    load_kernel()
    ratios_by_job = defaultdict(lambda: defaultdict(list))
    for name, (create_jobs, row_count) in selected_groups.items():
        title = f"{name}, {row_count:,} rows"
        print_header(title, "ms", "fastest peer, ms", "ratio", "target", "others, ms")
        # A job closes over loop variables of its generator, so it must run before the next yield.
        for job in create_jobs(row_count):
            if arguments.jobs.search(job.label):
                assert_results_agree(job)
                timings = time_job(job, arguments.max_seconds, arguments.min_rounds)
                print_timings(job, timings)
                ratios_by_job[job.name][name].append(timings.ratio)
    if arguments.pivot:
        print_pivot_table(ratios_by_job)


if __name__ == "__main__":
    main()
