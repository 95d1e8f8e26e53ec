"""Tables, histograms and classifiers on synthetic data, against the fastest form of each peer."""

from functools import partial

import boost_histogram as bh
import fast_histogram
import numpy as np
import pandas as pd
import polars as pl
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.naive_bayes import CategoricalNB

import polars_probest as pp
from tests.benchmarks.interfaces import PARITY_RATIO
from tests.benchmarks.polars_queries import build_bin_index, count_cells
from tests.benchmarks.results import extract_sorted_values, extract_total_count
from tests.benchmarks.sources import THREAD_COUNT, build_count_query, connect_duckdb, write_parquet
from tests.benchmarks.synthetic_data import create_features, create_typed_columns
from tests.benchmarks.timing import Job

BIN_RANGE = (-8, 8)
# The index of `x` among 100 equal bins of `BIN_RANGE`.
X_BIN_INDEX_SQL = "floor((x + 8) * 6.25)::int"


def fill_boost_histogram(axes, *columns):
    histogram = bh.Histogram(*axes, storage=bh.storage.Int64())
    return histogram.fill(*columns, threads=THREAD_COUNT).view()


def create_cond_jobs(row_count):
    frame = create_typed_columns(row_count)
    run_sql = connect_duckdb(
        frame["key", "skewed_key", "y", "string_key", "skewed_string_key", "string_y"]
    )
    for description, key, outcome, target_ratio in [
        ("uniform integers", "key", "y", 3),
        ("skewed integers", "skewed_key", "y", 3),
        ("strings", "string_key", "string_y", 2),
        ("skewed strings", "skewed_string_key", "string_y", 2),
    ]:
        peers = {
            "Polars": lambda: count_cells(frame, key, outcome).collect(),
            "DuckDB": partial(run_sql, build_count_query(f"{key}, {outcome}")),
        }
        if frame[key].dtype.is_integer():
            keys, outcomes = frame[key].to_numpy(), frame[outcome].to_numpy()
            axes = bh.axis.Integer(0, keys.max() + 1), bh.axis.Integer(0, 2)
            peers |= {
                "NumPy": lambda: np.bincount(keys * 2 + outcomes),
                "boost-histogram": lambda: fill_boost_histogram(axes, keys, outcomes),
            }
        yield Job(
            f"`cond`, {description}",
            lambda: frame.prob.cond(outcome, given=key),
            peers,
            extract_sorted_values,
            target_ratio,
        )


def create_hist_jobs(row_count):
    frame = create_typed_columns(row_count)
    x, z, rounded_x = (frame[name].to_numpy() for name in ("x", "z", "rounded_x"))
    run_sql = connect_duckdb(frame["x", "z"])

    def count_with_polars(edges, *names):
        return count_cells(frame, *(build_bin_index(name, edges) for name in names)).collect()

    def create_equal_bin_peers(column, bin_count, get_range=lambda: BIN_RANGE):
        return {
            "boost-histogram": lambda: fill_boost_histogram(
                [bh.axis.Regular(bin_count, *get_range())], column
            ),
            "fast-histogram": lambda: fast_histogram.histogram1d(column, bin_count, get_range()),
        }

    yield Job(
        "`hist`, 100 equal bins",
        lambda: frame.prob.hist("x", bins=pp.Bins.regular(100, BIN_RANGE)),
        create_equal_bin_peers(x, 100)
        | {
            "NumPy": lambda: np.histogram(x, 100, BIN_RANGE)[0],
            "DuckDB": partial(run_sql, build_count_query(X_BIN_INDEX_SQL)),
            "Polars": partial(count_with_polars, np.linspace(*BIN_RANGE, 101), "x"),
        },
        extract_sorted_values,
        target_ratio=2,
    )
    yield Job(
        "`hist`, 100 equal bins over the data",
        lambda: frame.prob.hist("x", bins=100),
        create_equal_bin_peers(x, 100, lambda: (x.min(), x.max() + 1e-12)),
        extract_sorted_values,
        target_ratio=2,
    )
    grid_query = build_count_query("floor((x + 8) * 3.125)::int, floor((z + 8) * 3.125)::int")
    yield Job(
        "`hist`, 50 by 50 bins",
        lambda: frame.prob.hist("x", "z", bins=pp.Bins.regular(50, BIN_RANGE)),
        {
            "boost-histogram": lambda: fill_boost_histogram(
                [bh.axis.Regular(50, *BIN_RANGE)] * 2, x, z
            ),
            "fast-histogram": lambda: fast_histogram.histogram2d(x, z, 50, [BIN_RANGE] * 2),
            "DuckDB": partial(run_sql, grid_query),
            "Polars": partial(count_with_polars, np.linspace(*BIN_RANGE, 51), "x", "z"),
        },
        extract_sorted_values,
        target_ratio=2,
    )
    # These peers assign some values on an edge to the wrong bin, so only the totals must agree.
    yield Job(
        "`hist`, values on the edges",
        lambda: frame.prob.hist("rounded_x", bins=pp.Bins.regular(160, BIN_RANGE)),
        create_equal_bin_peers(rounded_x, 160),
        extract_total_count,
        target_ratio=1,
    )
    unequal_edges = np.sort([*BIN_RANGE, *np.random.default_rng(0).normal(size=99)])
    yield Job(
        "`hist`, 100 unequal bins",
        lambda: frame.prob.hist("x", bins=unequal_edges),
        {
            "boost-histogram": lambda: fill_boost_histogram([bh.axis.Variable(unequal_edges)], x),
            "NumPy": lambda: np.histogram(x, unequal_edges)[0],
            "Polars": partial(count_with_polars, unequal_edges, "x"),
        },
        extract_sorted_values,
        target_ratio=5,
    )
    yield Job(
        "`hist`, automatic bins",
        lambda: frame.prob.hist("x"),
        {"NumPy": lambda: np.histogram(x, "auto")[0]},
        extract_total_count,
        target_ratio=4,
    )
    decile_levels = [i / 10 for i in range(1, 10)]

    def count_deciles_with_polars():
        edges = frame.select(pl.col("x").quantile(decile_levels, "higher")).item()
        return count_with_polars(edges, "x")

    yield Job(
        "`hist`, quantile bins",
        lambda: frame.prob.hist("x", bins=pp.Bins.quantiles(10)),
        {
            "Polars": count_deciles_with_polars,
            "NumPy": lambda: np.histogram(x, np.quantile(x, [0, *decile_levels, 1]))[0],
        },
        extract_sorted_values,
        target_ratio=2,
        relative_tolerance=0.001,
    )
    lazy_frame = frame.lazy()
    yield Job(
        "lazy `hist`",
        lambda: lazy_frame.prob.hist("x", bins=unequal_edges).collect(),
        {"Polars": partial(count_with_polars, unequal_edges, "x")},
        extract_sorted_values,
        PARITY_RATIO,
    )
    yield Job(
        "lazy `cond`",
        lambda: lazy_frame.prob.cond("y", given="key").collect(),
        {"Polars": count_cells(lazy_frame, "key", "y").collect},
        extract_sorted_values,
        PARITY_RATIO,
    )


def create_scan_jobs(row_count):
    path = write_parquet(create_typed_columns, row_count)
    scan, run_sql = pl.scan_parquet(path), connect_duckdb(path)
    for name, call in {
        "Parquet to `distribution`, integers": lambda: scan.prob.distribution("key", "y"),
        'Parquet to lazy `cond`, `backend="kernel"`': lambda: scan.prob.cond(
            "y", given="key", backend="kernel"
        ).collect(),
    }.items():
        yield Job(
            name,
            call,
            {
                "Polars": count_cells(scan, "key", "y").collect,
                "DuckDB": partial(run_sql, build_count_query("key, y")),
            },
            extract_sorted_values,
            target_ratio=2,
            decode_input=scan.select(pl.col("key", "y").sum()).collect,
        )
    bin_index = ((pl.col("x") + 8) * 6.25).floor().cast(pl.Int32)
    yield Job(
        "Parquet to `distribution`, binned",
        lambda: scan.prob.distribution("x", bins={"x": pp.Bins.regular(100, BIN_RANGE)}),
        {
            "Polars": count_cells(scan, bin_index).collect,
            "DuckDB": partial(run_sql, build_count_query(X_BIN_INDEX_SQL)),
        },
        extract_sorted_values,
        target_ratio=1.35,
        decode_input=scan.select(pl.col("x").sum()).collect,
    )


def create_small_frame_jobs(row_count):
    frame = create_typed_columns(row_count)
    table = frame["key", "y"].to_pandas()
    yield Job(
        "`cond`",
        lambda: frame.prob.cond("y", given="key")["prob"],
        {"pandas": lambda: pd.crosstab(table["key"], table["y"], normalize="index")},
        lambda probabilities: probabilities.to_numpy().ravel(),
        target_ratio=4,
    )


def create_distribution_jobs(row_count):
    frame = create_typed_columns(row_count)
    distribution = frame.prob.distribution("x", bins={"x": 100})
    scipy_distribution = stats.rv_histogram(
        (distribution.hist()["count"].to_numpy(), distribution.edges["x"]), density=False
    )
    points = frame.select(x="z")
    yield Job(
        "`pdf`",
        lambda: distribution.pdf(points)["pdf"],
        {"SciPy": lambda: scipy_distribution.pdf(points["x"].to_numpy())},
        np.asarray,
    )
    yield Job(
        "`sample`",
        lambda: distribution.sample(row_count)["x"],
        {"SciPy": lambda: scipy_distribution.rvs(size=row_count)},
        lambda sample: sample.std(),
        relative_tolerance=0.01,
    )


def create_classifier_jobs(row_count):
    frame, edges = create_features(row_count), np.linspace(-2, 2, 15)
    features, labels = frame.drop("y").to_numpy(), frame["y"].to_numpy()
    evaluation_rows = slice(50_000)

    def encode_features(rows):
        return np.hstack([np.searchsorted(edges, rows[:, :5], "right"), rows[:, 5:].astype(int)])

    def compute_accuracy(model):
        if isinstance(model, pp.BayesClassifier):
            return model.evaluate(frame[evaluation_rows]).accuracy
        rows = features[evaluation_rows]
        rows = encode_features(rows) if isinstance(model, CategoricalNB) else rows
        return model.score(rows, labels[evaluation_rows])

    def fit_naive_model():
        bins = dict.fromkeys(frame.columns[:5], edges)
        return frame.prob.classifier("y", model="naive", bins=bins)

    def fit_categorical_nb():
        return CategoricalNB().fit(encode_features(features), labels)

    def fit_boosted_trees():
        return HistGradientBoostingClassifier(random_state=0).fit(features, labels)

    yield Job(
        "naive fit, 10 features",
        fit_naive_model,
        {"CategoricalNB": fit_categorical_nb},
        compute_accuracy,
        target_ratio=24,
        relative_tolerance=1e-3,
    )
    naive_model, categorical_nb = fit_naive_model(), fit_categorical_nb()
    yield Job(
        "naive `predict_proba`",
        lambda: naive_model.predict_proba(frame)["prob_0", "prob_1"],
        {"CategoricalNB": lambda: categorical_nb.predict_proba(encode_features(features))},
        lambda probabilities: (np.asarray(probabilities).argmax(axis=1) == labels).mean(),
        target_ratio=16,
        relative_tolerance=1e-3,
    )
    yield Job(
        "default fit, 10 features",
        lambda: frame.prob.classifier("y"),
        {"boosted trees": fit_boosted_trees},
        compute_accuracy,
        target_ratio=15,
        relative_tolerance=0.02,
    )


GROUPS = {
    "cond": (create_cond_jobs, 20_000_000),
    "hist": (create_hist_jobs, 20_000_000),
    "scan": (create_scan_jobs, 20_000_000),
    "small": (create_small_frame_jobs, 1000),
    "distribution": (create_distribution_jobs, 1_000_000),
    "classifier": (create_classifier_jobs, 2_000_000),
}
