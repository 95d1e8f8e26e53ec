"""Tables with known results, seeded survey rows, and the linearized variance by its definition."""

import numpy as np
import polars as pl
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

FREQUENCY = {"weights": "n", "weight_kind": "frequency"}
SURVEY = {"weights": "w", "weight_kind": "survey"}
DESIGN = {"cluster": "psu", "strata": "stratum"}
BOUNDS = ["ci_low", "ci_high"]

# Bickel, Hammel and O'Connell 1975: admitted and rejected, in departments A to F.
_APPLICANTS = {
    "men": [(512, 313), (353, 207), (120, 205), (138, 279), (53, 138), (22, 351)],
    "women": [(89, 19), (17, 8), (202, 391), (131, 244), (94, 299), (24, 317)],
}
BERKELEY = pl.DataFrame(
    {"sex": sex, "dept": dept, "admitted": admitted, "n": n}
    for sex, pairs in _APPLICANTS.items()
    for dept, pair in zip("ABCDEF", pairs, strict=True)
    for admitted, n in zip([True, False], pair, strict=True)
)


def create_survey_rows(seed, row_count=600):
    """Return six strata of four units, whose numbers `psu` restart in each stratum."""
    random = np.random.default_rng(seed)
    unit, g, age = (random.integers(0, level_count, row_count) for level_count in (24, 3, 2))
    probabilities = random.beta(4, 8, 24)[unit] + g / 20 + age / 10
    columns = {"stratum": unit // 4, "psu": unit % 4, "unit": unit, "g": g, "age": age}
    weights = random.lognormal(0, 0.5, row_count)
    return pl.DataFrame(columns | {"w": weights, "y": random.random(row_count) < probabilities})


def create_count_rows(counts, *names):
    """Return a row for each cell of the array `counts`, with its indices and its count `n`."""
    counts = np.asarray(counts)
    indices = np.indices(counts.shape).reshape(counts.ndim, -1)
    return pl.DataFrame(dict(zip(names, indices, strict=True)) | {"n": counts.ravel()})


def create_trial_rows(events, sizes, *names):
    """Return the counts without and with the event `y`, for each cell of `events`."""
    events, sizes = np.asarray(events), np.asarray(sizes)
    return create_count_rows([sizes - events, events], "y", *names)


def compute_linearized_error(rows, estimate, design, domain=True):
    """Return `estimate(weights, events)`, its standard error, and the `domain`'s design df."""
    w, y = rows["w"].to_numpy(), rows["y"].to_numpy()
    strata = rows[design["strata"]].to_numpy() if "strata" in design else np.zeros(len(w), int)
    clusters = rows[design["cluster"]].to_numpy() if "cluster" in design else np.arange(len(w))
    variance, degrees_of_freedom = 0, 0
    for stratum in np.unique(strata):
        is_in_stratum = strata == stratum
        units = [is_in_stratum & (clusters == each) for each in np.unique(clusters[is_in_stratum])]
        changes = [estimate(w * (1 + 1e-5 * u), y) - estimate(w * (1 - 1e-5 * u), y) for u in units]
        variance += len(units) * np.var(np.array(changes) / 2e-5, ddof=1)
        degrees_of_freedom += max(0, sum((unit & domain).any() for unit in units) - 1)
    return estimate(w, y), variance**0.5, degrees_of_freedom


def compute_modified_wilson_interval(counts, totals, level=0.95):
    """Return Wilson's bounds, extended to the one-sided Poisson bound of a count of 1, 2 or 3."""

    def compute_lower_bounds(counts):
        bounds = proportion_confint(counts, totals, 1 - level, "wilson")[0]
        poisson_bounds = stats.gamma.isf(level, counts) / totals
        return np.where(np.isin(counts, [1, 2, 3]), np.minimum(bounds, poisson_bounds), bounds)

    return compute_lower_bounds(counts), 1 - compute_lower_bounds(np.subtract(totals, counts))


def compute_widths(table):
    return (table["ci_high"] - table["ci_low"]).to_numpy()
