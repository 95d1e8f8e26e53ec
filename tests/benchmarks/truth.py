"""The default classifier against known truths, as the rows grow.

python -m tests.benchmarks.truth [name ...]
"""

import sys

import polars_probest  # noqa: F401
from tests.benchmarks.report import print_header, print_row
from tests.truths import GaussianProblem, score_classifier

PROBLEMS = {
    "plain": (GaussianProblem(), range(2, 8)),
    "1-feature": (GaussianProblem(features=1), range(2, 8)),
    "500-features": (GaussianProblem(features=500), range(2, 6)),
    "30-classes": (GaussianProblem(classes=30), range(3, 8)),
    "1000-classes": (GaussianProblem(classes=1000, separation=3), range(4, 7)),
    "1-in-100": (GaussianProblem(rare_proportion=0.01, separation=2), range(3, 8)),
    "1-in-100000": (GaussianProblem(rare_proportion=1e-5, separation=5), range(6, 8)),
}


def main():
    print_header("data", "rows", "log-loss", "best", "miscalibration", "error", "held_out", "z")
    for name in sys.argv[1:] or PROBLEMS:
        problem, powers = PROBLEMS[name]
        for rows in (10**power for power in powers):
            *values, standard_error = metrics = score_classifier(problem, rows)
            z = (metrics.held_out - metrics.error) / standard_error
            print_row(name, f"{rows:,}", *(f"{value:.4g}" for value in values), f"{z:+.1f}")


if __name__ == "__main__":
    main()
