"""Seeded samples with known truths, and the error rates of intervals and tests on them.

A `Scenario` is a population and a way to sample it. Its replications share one frame, as the groups
of `run`, so that one call analyzes all of them.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl
from scipy import stats

import polars_probest  # noqa: F401

MIN_COVERAGE, MAX_FALSE_POSITIVE_RATE = 0.92, 0.075
MEASURES = ["difference", "ratio", "odds_ratio"]
# With `weights="related"`: the share of rows with the large weight, and that weight.
HEAVY_SHARE, HEAVY_WEIGHT = 0.1, 5
# The event rate of the other rows, and of the second stratum, relative to the highest.
LIGHT_RATE_FACTOR, STRATUM_RATE_FACTOR = 0.3, 0.7
QUANTILE_LEVELS = [0.5, 0.9]

CLUSTER_SIZES = {
    "single": lambda random, shape: np.ones(shape),
    "equal": lambda random, shape: np.full(shape, 20),
    "lognormal": lambda random, shape: random.lognormal(1, 2, shape),
    "pareto": lambda random, shape: 3 * (1 + random.pareto(1.1, shape)),
    "dominant": lambda random, shape: np.where(np.indices(shape)[1], 10, 10 * shape[1]),
}


@dataclass(frozen=True)
class Scenario:
    # The number of clusters in each level. With `sizes="single"`, a cluster is an independent row.
    cluster_counts: tuple[int, ...]
    sizes: str = "equal"
    # The highest event rate, which the factors for levels, strata, weights and cells scale down.
    rate: float = 0.3
    intraclass_correlation: float = 0.1
    # Whether every cluster has rows in all levels.
    is_paired: bool = False
    # None, "related" to the event, or "lognormal" and unrelated.
    weights: str | None = None
    has_strata: bool = False
    # The number of `adjust` cells, whose shares fall as 1/rank while their rates rise.
    cell_count: int = 1
    # The event rate of every level but the first, relative to the first.
    rate_ratio: float = 1.0

    def __str__(self):
        counts = self.cluster_counts
        levels = f"{len(counts):,} x {counts[0]}" if counts[2:] else f"{counts[0]} + {counts[1]}"
        units = "rows" if self.sizes == "single" else f"{self.sizes} clusters"
        details = [f"{levels} {units}", f"rate {self.rate}"]
        details += ["paired"] * self.is_paired + ["strata"] * self.has_strata
        details += [f"{self.weights} weights"] * bool(self.weights)
        return ", ".join(details + [f"{self.cell_count:,} cells"] * (self.cell_count > 1))

    @property
    def options(self):
        """The arguments that describe the design."""
        options = {"weights": "w", "weight_kind": "survey"} if self.weights else {}
        options |= {"cluster": "cluster"} if self.sizes != "single" else {}
        return options | ({"strata": "stratum"} if self.has_strata else {})

    @property
    def adjust(self):
        return "cell" if self.cell_count > 1 else None

    @property
    def cell_shares(self):
        shares = 1 / np.arange(1, self.cell_count + 1)
        return shares / shares.sum()

    @property
    def cell_factors(self):
        return np.linspace(1, 0.2, self.cell_count)[::-1]

    def compute_cell_rates(self):
        """Return the first level's population rate in each `adjust` cell."""
        factor = (1 + STRATUM_RATE_FACTOR) / 2 if self.has_strata else 1
        if self.weights == "related":
            masses = [HEAVY_SHARE * HEAVY_WEIGHT, 1 - HEAVY_SHARE]
            factor *= np.average([1, LIGHT_RATE_FACTOR], weights=masses)
        return self.rate * factor * self.cell_factors

    def compute_effect(self, measure):
        """Return the population value of Mantel and Haenszel's estimate."""
        p0, shares = self.compute_cell_rates(), self.cell_shares
        p1 = self.rate_ratio * p0
        if self.sizes == "single":
            # The expected weight of a cell of n rows is proportional to n - 1, or 0 if it is empty.
            expected_counts = shares * sum(self.cluster_counts[:2])
            shares = expected_counts + np.expm1(-expected_counts)
            shares /= shares.sum()
        return {
            "difference": shares @ (p1 - p0),
            "ratio": self.rate_ratio,
            "odds_ratio": shares @ (p1 * (1 - p0)) / (shares @ (p0 * (1 - p1))),
        }[measure]

    def draw_rows(self, run_count, seed=0):
        """Return `run_count` samples, with an event `y` and a standard normal value `x`."""
        random = np.random.default_rng(seed)
        levels = np.repeat(np.arange(len(self.cluster_counts)), self.cluster_counts)
        clusters = np.arange(len(levels)) % (
            self.cluster_counts[0] if self.is_paired else len(levels)
        )
        shape = run_count, clusters.max() + 1
        sizes = np.ceil(CLUSTER_SIZES[self.sizes](random, shape)).clip(max=20_000).astype(int)
        concentration = 1 / self.intraclass_correlation - 1
        rates = random.beta(self.rate * concentration, (1 - self.rate) * concentration, shape)
        runs, members = np.divmod(
            np.repeat(np.arange(run_count * len(levels)), sizes[:, clusters].ravel()), len(levels)
        )
        row_count, row_clusters = len(runs), clusters[members]

        cells = random.choice(self.cell_count, row_count, p=self.cell_shares)
        probabilities = rates[runs, row_clusters] * self.cell_factors[cells]
        probabilities *= np.where(levels[members] > 0, self.rate_ratio, 1)
        strata = row_clusters % 2
        if self.has_strata:
            probabilities *= np.where(strata, STRATUM_RATE_FACTOR, 1)
        weights = random.lognormal(0, 1, row_count)
        if self.weights == "related":
            is_heavy = random.random(row_count) < HEAVY_SHARE
            weights = np.where(is_heavy, HEAVY_WEIGHT, 1.0)
            probabilities *= np.where(is_heavy, 1, LIGHT_RATE_FACTOR)
        values = random.normal(0, self.intraclass_correlation**0.5, shape)[runs, row_clusters]
        values += random.normal(0, (1 - self.intraclass_correlation) ** 0.5, row_count)
        return pl.DataFrame(
            {
                "run": runs,
                "level": levels[members],
                "cluster": runs * shape[1] + row_clusters,
                "stratum": 2 * runs + strata,
                "cell": cells,
                "w": weights,
                "y": random.random(row_count) < probabilities,
                "x": values,
            }
        )


def cross_options(scenario):
    """Yield `scenario` with every combination of survey weights, strata and `adjust`."""
    for weights, has_strata, cell_count in product(
        [None, "related", "lognormal"], [False, True], [1, 8]
    ):
        # Each of the two strata needs two clusters.
        if not has_strata or sum(scenario.cluster_counts) >= 4 * (1 + scenario.is_paired):
            yield replace(scenario, weights=weights, has_strata=has_strata, cell_count=cell_count)


def compute_coverage(table, truth):
    """Return the share of intervals that contain `truth`. A null bound excludes nothing."""
    is_missed = (table["ci_low"].to_numpy() > truth) | (table["ci_high"].to_numpy() < truth)
    return 1 - is_missed.mean()


def measure_coverages(scenario, run_count, seed=0):
    """Return the coverage of each call's 95% interval."""
    rows, options = scenario.draw_rows(run_count, seed), scenario.options
    first_level = rows.filter(pl.col("level") == 0)
    cell_rates = scenario.compute_cell_rates()
    truth = scenario.cell_shares @ cell_rates
    # Rows of the other levels define the design, and the mix that `adjust` standardizes to.
    event = pl.when(pl.col("level") == 0).then("y")
    table = rows.prob.rate(event, "run", adjust=scenario.adjust, **options)
    coverages = {"rate": compute_coverage(table, truth)}
    if not scenario.adjust:
        table = rows.prob.cond(event, given="run", ci=0.95, **options).filter("y")
        coverages["cond"] = compute_coverage(table, truth)
        value = pl.when(pl.col("level") == 0).then("x")
        table = rows.prob.hist(value, given="run", bins=[-np.inf, 1.5, np.inf], ci=0.95, **options)
        coverages["hist"] = compute_coverage(table.filter(x_left=1.5), stats.norm.sf(1.5))
        table = rows.prob.quantiles(value, QUANTILE_LEVELS, "run", ci=0.95, **options)
        for q in QUANTILE_LEVELS:
            coverages[f"quantile {q}"] = compute_coverage(table.filter(q=q), stats.norm.ppf(q))
    if not scenario.adjust and not {"cluster", "strata"} & set(options):
        table = first_level.prob.rate("y", "run", shrink=True, **options)
        coverages["shrink"] = compute_coverage(table, truth)

    shifted = replace(scenario, rate_ratio=0.6)
    rows = shifted.draw_rows(run_count, seed)
    options = options | {"given": "run", "baseline": 0, "adjust": scenario.adjust}
    for measure in MEASURES:
        table = rows.prob.compare("y", "level", measure=measure, **options)
        coverages[measure] = compute_coverage(table, shifted.compute_effect(measure))
    return coverages


def measure_comparison_errors(scenario, run_count, seed=0):
    """Return the false-positive rates of `compare` at level 0.05, per test and per family."""
    rows, rates = scenario.draw_rows(run_count, seed), {}
    options = scenario.options | {"given": "run", "adjust": scenario.adjust}
    level_count = len(scenario.cluster_counts)
    for name, baseline in ("baseline", 0), ("rest", None):
        table = rows.prob.compare("y", "level", baseline=baseline, **options)
        p_values = pl.col("p_value").fill_null(1)
        rates[name] = table.select((p_values < 0.05).mean()).item()
        if level_count > 2:
            # Holm's method rejects something exactly when Bonferroni's does.
            families = table.group_by("run").agg(p_values.min() * pl.col("p_value").count() < 0.05)
            rates[f"{name}, family-wise"] = families["p_value"].mean()
    return rates


def measure_independence_errors(scenario, run_count, seed=0):
    """Return the false-positive rate of `independence`, which takes a call for each run."""
    p_values = [
        rows.prob.independence("level", "y", scenario.adjust, **scenario.options).p_value
        for rows in scenario.draw_rows(run_count, seed).partition_by("run")
    ]
    return {"independence": np.mean(np.array(p_values, float) < 0.05)}


def measure_drift_errors(scenario, run_count, seed=0):
    """Return the rates of a significant `p_value` and of a `psi` over 0.1, for each variable.

    The frames are the two levels. With more levels, each cluster goes to a random frame, and
    `level` is a variable.
    """
    rows = scenario.draw_rows(run_count, seed)
    names, is_after = [scenario.adjust or "x"], rows["level"] > 0
    if len(scenario.cluster_counts) > 2:
        cluster_sides = np.random.default_rng([seed, 1]).random(rows["cluster"].max() + 1) < 0.5
        names, is_after = [*names, "level"], cluster_sides[rows["cluster"].to_numpy()]
    rows = rows.with_columns(pl.col("level", "cell").cast(pl.String), is_after=is_after)
    results = pl.concat(
        run.filter(is_after=False).prob.drift(run.filter("is_after"), names, **scenario.options)
        for run in rows.partition_by("run")
    )
    alarms = pl.col("p_value") < 0.05, pl.col("psi") > 0.1
    rates = results.group_by("variable").agg(alarm.fill_null(False).mean() for alarm in alarms)
    return {
        f"{column} of {name}": rate
        for name, column, rate in rates.unpivot(index="variable", variable_name="column").rows()
    }
