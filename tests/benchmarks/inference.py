"""Coverage and false positives of every call, for each combination of options in hostile designs.

python -m tests.benchmarks.inference [PART ...] [--only PATTERN] [--max-runs COUNT]

Each row is one scenario with its worst error rate: the share of intervals that miss the truth, or
of tests that reject a true hypothesis. Runs are added until that rate is two standard errors from
its limit. The exit status is 1 if any row exceeds the limit, as Wilson's minimum does.
"""

import argparse
import re
import sys
from collections import Counter

from tests.benchmarks.report import print_header, print_row
from tests.simulation import (
    MAX_FALSE_POSITIVE_RATE,
    MIN_COVERAGE,
    Scenario,
    cross_options,
    measure_comparison_errors,
    measure_coverages,
    measure_drift_errors,
    measure_independence_errors,
)

RARE_RATE = 0.03
# Each of these is crossed with all options.
BASE_SCENARIOS = [
    Scenario((300, 300), "single"),
    Scenario((1000, 1000), "single", RARE_RATE),
    *[
        Scenario(counts, sizes)
        for counts in [(3, 3), (3, 30), (30, 30), (300, 30)]
        for sizes in ("equal", "lognormal", "pareto")
    ],
    Scenario((100, 30), "dominant"),
    Scenario((30, 30), "equal", is_paired=True),
    Scenario((30, 30), "lognormal", is_paired=True),
    Scenario((100, 100), "equal", RARE_RATE),
    Scenario((100, 100), "lognormal", RARE_RATE),
    Scenario((20,) * 10, "lognormal"),
]
EXTREME_SCENARIOS = [
    # Wilson's interval has its lowest coverage at 0.17 expected events, where it misses the limit.
    Scenario((100, 100), "single", 0.0017),
    Scenario((100, 100), "single", 0.0017, weights="lognormal"),
    Scenario((20, 20), "equal", 0.1),
    Scenario((20, 20), "equal", 0.001),
    Scenario((300, 300), "single", cell_count=100),
    Scenario((300, 300), "single", weights="lognormal", cell_count=100),
    Scenario((30, 30), "lognormal", cell_count=100),
    Scenario((30,) * 100, "single", RARE_RATE),
    Scenario((30,) * 100, "single", weights="related"),
    Scenario((30,) * 100, "single", RARE_RATE, weights="lognormal", has_strata=True),
    Scenario((5,) * 100, "equal"),
    Scenario((5,) * 100, "lognormal", RARE_RATE),
    Scenario((5,) * 100, "pareto", weights="related", has_strata=True, cell_count=8),
    Scenario((30,) * 100, "equal", is_paired=True),
    Scenario((3000, 3000), "single", cell_count=10_000),
    Scenario((3000, 3000), "single", weights="related", cell_count=10_000),
    Scenario((300, 30), "lognormal", cell_count=10_000),
    Scenario((3,) * 10_000, "single"),
    Scenario((3,) * 10_000, "single", weights="lognormal"),
    Scenario((3,) * 10_000, "pareto"),
]
SCENARIOS = [*cross_options(scenario) for scenario in BASE_SCENARIOS] + EXTREME_SCENARIOS
MAX_BATCH_ROW_COUNT = 2_000_000


def measure_interval_errors(scenario, run_count, seed):
    coverages = measure_coverages(scenario, run_count, seed)
    return {name: 1 - coverage for name, coverage in coverages.items()}


# For each part: its function, the limit on its error rates, and the number of runs in a batch.
PARTS = {
    "intervals": (measure_interval_errors, 1 - MIN_COVERAGE, 200),
    "compare": (measure_comparison_errors, MAX_FALSE_POSITIVE_RATE, 200),
    "independence": (measure_independence_errors, MAX_FALSE_POSITIVE_RATE, 50),
    "drift": (measure_drift_errors, MAX_FALSE_POSITIVE_RATE, 50),
}


def find_worst_error(part, scenario, max_run_count):
    """Return the number of runs, and the name and the value of the highest error rate."""
    measure_errors, limit, batch_size = PARTS[part]
    batch_size = min(batch_size, 1 + MAX_BATCH_ROW_COUNT // scenario.draw_rows(1).height)
    error_sums = Counter()
    for seed, run_count in enumerate(range(batch_size, max_run_count + batch_size, batch_size)):
        error_sums.update(measure_errors(scenario, batch_size, seed))
        [(name, error_sum)] = error_sums.most_common(1)
        error_rate = error_sum / (seed + 1)
        # An excess needs more evidence, so that a test at exactly 5% does not fail by chance.
        z = (error_rate - limit) / (limit * (1 - limit) / run_count) ** 0.5
        if not -2 < z < 4:
            break
    return run_count, name, error_rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="by default, all")
    parser.add_argument("--only", default="", help="run the scenarios whose name matches this")
    parser.add_argument("--max-runs", type=int, default=2000)
    arguments, failure_count = parser.parse_args(), 0
    for part in arguments.parts or PARTS:
        limit = PARTS[part][1]
        print_header(part, "runs", "highest error rate", f"at most {limit:.3f}")
        for scenario in SCENARIOS:
            if re.search(arguments.only, str(scenario)):
                run_count, name, rate = find_worst_error(part, scenario, arguments.max_runs)
                failure_count += rate > limit
                verdict = "no" if rate > limit else "yes"
                print_row(str(scenario), str(run_count), f"{rate:.3f} ({name})", verdict)
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
