"""Compare `fit_density` with pyAgrum, pgmpy and scikit-learn, which must be installed.

python -m tests.benchmarks.density SECTION [Parquet file ...]

`binary` needs files with a column `split` of "train" and "test". The other sections that use real
tables take the files in addition to their own.
"""

import argparse
import itertools
import math
import re
import statistics
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
lazy import pyagrum
lazy from pgmpy.inference import VariableElimination
lazy from pgmpy.metrics import BayesianModelProbability
lazy from pgmpy.models import DiscreteBayesianNetwork

import polars_probest as pp
from tests import datasets
from tests.benchmarks.pairs import count_pairs
from tests.benchmarks.report import print_header, print_row
from tests.benchmarks.synthetic_data import create_skewed_keys
from tests.models.density import tasks

FLIGHT_COLUMNS = "month dep_time dep_delay arr_time arr_delay carrier origin dest air_time distance"
# On a small table, the swaps are repeated with other seeds until there are this many.
MIN_SWAP_COUNT = 300
TABLES = {
    "penguins": datasets.penguins,
    "breast_cancer": tasks.read_breast_cancer,
    "credit_data": lambda: tasks.read_r_table("modeldata", "credit_data"),
    "wa_churn": lambda: tasks.read_r_table("modeldata", "wa_churn"),
    "diamonds": lambda: tasks.read_r_table("ggplot2", "diamonds"),
    "flights": lambda: datasets.flights()[FLIGHT_COLUMNS.split()],
}


def learn_network(rows, domain):
    """Return pyAgrum's hill-climbed network of `rows`, over the levels of the frame `domain`."""
    template = pyagrum.BayesNet()
    for column in domain:
        template.add(pyagrum.LabelizedVariable(column.name, "", column.unique().sort().to_list()))
    learner = pyagrum.BNLearner(rows.to_pandas(), template)
    learner.useGreedyHillClimbing()
    learner.useScoreBIC()
    learner.useSmoothingPrior(0.5)
    return learner.learnBN()


def score_with_pyagrum(network, records):
    instantiation, scores = network.completeInstantiation(), []
    for record in records:
        instantiation.fromdict(record)
        scores.append(network.log2JointProbability(instantiation))
    return np.array(scores) * np.log(2)


def time_calls(*functions, round_count=3):
    """Return the median seconds of each of `functions`, which take turns."""
    durations = [[] for _ in functions]
    for _ in range(round_count):
        for function, values in zip(functions, durations, strict=True):
            start = time.perf_counter()
            function()
            values.append(time.perf_counter() - start)
    return [*map(statistics.median, durations)]


def report_binary(tables):
    print_header("table", "test log-likelihood")
    for name, frame in tables:
        training_rows, test_rows = (frame.filter(split=s).drop("split") for s in ("train", "test"))
        likelihood = tasks.compute_log_likelihood(training_rows.prob.fit_density(), test_rows)
        print_row(name, f"{likelihood:.3f}")


def report_likelihood(tables):
    print_header("table, in deciles", "test log-likelihood", "pyAgrum")
    for name, frame in tables:
        deciles = tasks.convert_to_deciles(frame)
        training_rows, test_rows = tasks.split_rows(deciles)
        likelihood = tasks.compute_log_likelihood(training_rows.prob.fit_density(), test_rows)
        scores = score_with_pyagrum(learn_network(training_rows, deciles), test_rows.to_dicts())
        print_row(name, f"{likelihood:.2f}", f"{scores.mean():.2f}")


def report_anomalies(tables):
    print_header("table", "AUC", "IsolationForest", "named by `explain`")
    for name, frame in tables:
        rows = pl.concat(tasks.split_rows(frame))
        seeds = range(math.ceil(MIN_SWAP_COUNT / (0.01 * rows.height)))
        results = np.mean([tasks.measure_swap_detection(rows, 0.01, seed) for seed in seeds], 0)
        print_row(name, *(f"{x:.2f}" for x in results))


def report_imputation(tables):
    print_header("table", "MAE ratio", "RMSE ratio", "of binned columns", "largest psi", "least p")
    for name, frame in tables:
        training_rows, test_rows = tasks.split_rows(frame)
        model = training_rows.prob.fit_density()
        errors = tasks.measure_imputation(model, training_rows, test_rows)
        binned = errors.filter("is_binned")
        ratios = [
            table[measure].mean() / table[f"peer_{measure}"].mean()
            for table, measure in [(errors, "mae"), (errors, "rmse"), (binned, "rmse")]
        ]
        drift = test_rows.prob.drift(model.sample(test_rows.height, 0))
        print_row(
            name, *(f"{x:.3f}" for x in [*ratios, drift["psi"].max(), drift["p_value"].min()])
        )


def report_query_speed(tables):
    print_header("table", "job", "microseconds each", "pyAgrum", "pgmpy", "ratio")
    for name, frame in tables:
        deciles = tasks.convert_to_deciles(frame)
        training_rows, _ = tasks.split_rows(deciles)
        model, network = training_rows.prob.fit_density(), learn_network(training_rows, deciles)
        for job, counts, functions in create_query_jobs(model, network, training_rows):
            microseconds = np.array(time_calls(*functions)) / counts * 1e6
            ratio = min(microseconds[1:]) / microseconds[0]
            print_row(name, job, *(f"{x:,.1f}" for x in microseconds), f"{ratio:.1f}")


def create_query_jobs(model, network, frame):
    """Yield a name, the item count of each function, and the functions: ours, then the peers'."""
    peer = DiscreteBayesianNetwork(
        [(network.variable(a).name(), network.variable(b).name()) for a, b in network.arcs()]
    )
    peer.add_nodes_from(frame.columns)
    peer.fit(frame.to_pandas().astype(object))
    propagation, elimination = pyagrum.LazyPropagation(network), VariableElimination(peer)
    *others, target = frame.columns

    def query_pyagrum(conditions):
        for condition in conditions:
            propagation.setEvidence(condition)
            propagation.posterior(target)

    def query_pgmpy(conditions):
        for condition in conditions:
            elimination.query([target], condition, show_progress=False)

    def create_query_job(name, count, function, conditions):
        peers = lambda: query_pyagrum(conditions[:200]), lambda: query_pgmpy(conditions[:200])
        return name, [count, *[len(conditions[:200])] * 2], [function, *peers]

    rows = frame.sample(200_000, with_replacement=True, seed=0)
    records, table = rows[:20_000].to_dicts(), rows.to_pandas().astype(object)
    functions = [
        lambda: model.score_rows(rows),
        lambda: score_with_pyagrum(network, records),
        lambda: BayesianModelProbability(peer).log_probability(table),
    ]
    for backend in "polars", "kernel":
        model._backend = backend
        model.score_rows(rows)
        yield f"score a row, {backend=}", [rows.height, len(records), rows.height], functions
    incomplete = rows.with_columns(pl.lit(None, pl.String).alias(target))
    conditions = rows[:200, others].to_dicts()
    yield create_query_job(
        "fill in one column", rows.height, lambda: model.fill_missing(incomplete), conditions
    )
    conditions = frame[others[:3]].unique(maintain_order=True).to_dicts()
    yield create_query_job(
        "`cond` on three columns, per observed group",
        len(conditions),
        lambda: model.cond(target, given=others[:3]),
        conditions,
    )
    yield create_query_job(
        "`joint` with three conditions, per call",
        len(conditions[:200]),
        lambda: [model.joint(target, where=condition) for condition in conditions[:200]],
        conditions,
    )
    # There are more sets of variables than the model caches.
    name_sets = itertools.islice(itertools.combinations(others, 3), 100)
    conditions = [frame.select(names).row(0, named=True) for names in name_sets]
    yield create_query_job(
        "the same, with other variables in each call",
        len(conditions),
        lambda: [model.joint(target, where=condition) for condition in conditions],
        conditions,
    )


def report_fit_speed(_):
    print_header("5M rows of 20 columns", "seconds", "all pairs", "ratio")
    independent = create_skewed_keys(5_000_000)
    *keys, event = independent
    # In half of the rows, by the parity of a third column, a column copies its neighbor.
    dependent = [
        key.zip_with(keys[index // 5] % 2 == 0, keys[index - 1]) for index, key in enumerate(keys)
    ]
    for name, frame in (
        ("independent", independent),
        ("dependent", pl.DataFrame([*dependent, event])),
    ):
        count_pairs(frame)
        seconds = time_calls(pp.Prob(frame[:, :-1]).fit_density, lambda: count_pairs(frame))
        print_row(name, *(f"{x:.2f}" for x in seconds), f"{seconds[0] / seconds[1]:.1f}")


def report_wide_speed(_):
    print_header("rows", "columns", "trees", "seconds")
    rng = np.random.default_rng(0)
    for shape in (300, 256), (20_000, 64), (20_000, 256), (200_000, 256):
        # All columns share one factor, which one tree does not fit.
        values = rng.standard_normal(shape, np.float32)
        frame = pl.DataFrame(values + rng.standard_normal((shape[0], 1), np.float32))
        start = time.perf_counter()
        tree_count = len(frame.prob.fit_density()._mixture.trees)
        print_row(*(f"{x:,}" for x in (*shape, tree_count)), f"{time.perf_counter() - start:.1f}")


SECTIONS = {
    "binary": report_binary,
    "likelihood": report_likelihood,
    "anomalies": report_anomalies,
    "imputation": report_imputation,
    "queries": report_query_speed,
    "fit": report_fit_speed,
    "wide": report_wide_speed,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=SECTIONS)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--tables", type=re.compile, default="", help="searched for in table names")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    is_binary = arguments.section == "binary"
    scans = {path.stem: pl.scan_parquet(path) for path in arguments.files}
    readers = {} if is_binary else dict(TABLES)
    for name, scan in scans.items():
        readers[name] = (scan if is_binary else scan.drop("split", strict=False)).collect
    tables = ((name, read()) for name, read in readers.items() if arguments.tables.search(name))
    SECTIONS[arguments.section](tables)


if __name__ == "__main__":
    main()
