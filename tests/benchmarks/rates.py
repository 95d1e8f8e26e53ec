"""Rates, comparisons, quantiles and drift, against Polars with SciPy or statsmodels."""

from dataclasses import replace
from functools import partial
from itertools import batched

import numpy as np
import polars as pl
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import (
    confint_proportions_2indep,
    proportion_confint,
    proportions_ztest,
)

import polars_probest  # noqa: F401
from tests.benchmarks.interfaces import PARITY_RATIO
from tests.benchmarks.polars_queries import QUANTILE_LEVELS, build_quantile_columns
from tests.benchmarks.results import extract_quantiles
from tests.benchmarks.sources import (
    INTERFACES,
    collect_if_lazy,
    connect_duckdb,
    load_frame,
    write_parquet,
)
from tests.benchmarks.synthetic_data import (
    create_drifted_features,
    create_latencies,
    create_reference_features,
    create_visits,
)
from tests.benchmarks.timing import Job

EVENT, TOTAL = pl.col("y"), pl.col("total")


def create_quantile_jobs(row_count, interface="scan"):
    frame = load_frame(create_latencies, row_count, interface)
    quantile_columns = build_quantile_columns("ms")
    peers = {"Polars": lambda: collect_if_lazy(frame.group_by("service").agg(quantile_columns))}
    decode_input = None
    if interface == "scan":
        run_sql = connect_duckdb(write_parquet(create_latencies, row_count))
        peers["DuckDB"] = partial(
            run_sql,
            f"select service, quantile_disc(ms, {QUANTILE_LEVELS}) as quantile "
            "from source group by all",
        )
        decode_input = frame.select(pl.all().max()).collect
    yield Job(
        "three `quantiles` by 60 groups",
        lambda: collect_if_lazy(frame.prob.quantiles("ms", QUANTILE_LEVELS, "service")),
        peers,
        partial(extract_quantiles, key="service"),
        target_ratio=2,
        decode_input=decode_input,
        interface=interface,
    )


def create_rate_jobs(row_count, interface="eager"):
    frame = load_frame(create_visits, row_count, interface)

    def count_events():
        counts = frame.lazy().group_by("group").agg(EVENT.sum(), pl.len()).sort("group").collect()
        return counts["y"].to_numpy().astype(float), counts["len"].to_numpy().astype(float)

    def compute_intervals():
        low, high = proportion_confint(*count_events(), method="wilson")
        return {"ci_low": low, "ci_high": high}

    def compare_to_first_group():
        events, totals = count_events()
        low, high = confint_proportions_2indep(
            events[1:], totals[1:], events[0], totals[0], "newcomb"
        )
        p_values = [
            proportions_ztest(events[[index, 0]], totals[[index, 0]])[1]
            for index in range(1, len(totals))
        ]
        p_adjusted = multipletests(p_values, method="holm")[1]
        return {"ci_low": low, "ci_high": high, "p_adjusted": p_adjusted}

    def run_chi_squared_test():
        events, totals = count_events()
        return stats.chi2_contingency([events, totals - events])

    yield Job(
        "`rate` by 100 groups",
        lambda: collect_if_lazy(frame.prob.rate("y", "group")),
        {"Polars and statsmodels": compute_intervals},
        lambda result: [result["ci_low"], result["ci_high"]],
        target_ratio=3,
    )
    yield Job(
        "`compare` by 100 groups",
        lambda: collect_if_lazy(frame.prob.compare("y", "group", baseline=0)),
        {"Polars and statsmodels": compare_to_first_group},
        lambda result: [result["ci_low"], result["ci_high"], result["p_adjusted"]],
        target_ratio=3,
    )
    yield Job(
        "`independence` of 100 groups and an event",
        lambda: frame.prob.independence("y", "group"),
        {"Polars and SciPy": run_chi_squared_test},
        lambda result: result.statistic,
    )


def create_cluster_jobs(row_count, interface="eager"):
    frame = load_frame(create_visits, row_count, interface)

    def compute_effective_size(given):
        clusters = frame.lazy().group_by(*given, "user").agg(EVENT.sum(), total=pl.len())
        rate = EVENT.sum() / TOTAL.sum()
        variance = ((EVENT - rate * TOTAL) ** 2).sum() / TOTAL.sum().cast(float) ** 2
        effective_size = (rate * (1 - rate) / variance).alias("effective")
        if given:
            return clusters.group_by(given).agg(effective_size).sort(given).collect()
        return clusters.select(effective_size).collect()

    for suffix, given in {"": [], ", by 100 groups": ["user_group"]}.items():
        yield Job(
            f"`rate` with clusters of 20 rows{suffix}",
            lambda: collect_if_lazy(frame.prob.rate("y", given, cluster="user")),
            {"Polars": partial(compute_effective_size, given)},
            lambda result: result["effective"],
            target_ratio=1.5,
            relative_tolerance=0.01,
        )


def create_with_rate_jobs(row_count, interface="eager"):
    frame = load_frame(create_visits, row_count, interface)

    def add_window_rates():
        return collect_if_lazy(frame.with_columns(rate=EVENT.mean().over("group")))

    def join_rates():
        rates = frame.lazy().group_by("group").agg(rate=EVENT.mean())
        return frame.lazy().join(rates, on="group", how="left", maintain_order="left").collect()

    def join_out_of_fold_rates():
        folds = np.random.default_rng(0).integers(0, 5, row_count, np.uint8)
        rows, keys = frame.with_columns(fold=folds).lazy(), ["group", "fold"]
        cells = rows.group_by(keys).agg(EVENT.sum(), total=pl.len())
        rate = (EVENT.sum().over("group") - EVENT) / (TOTAL.sum().over("group") - TOTAL)
        rates = cells.select(*keys, rate=rate)
        return rows.join(rates, on=keys, how="left", maintain_order="left").collect()

    def extract_first_rates(table):
        return table["rate"][:1000]

    yield Job(
        "`with_rate` by 100 groups",
        lambda: collect_if_lazy(frame.prob.with_rate("y", "group")),
        {"Polars `over`": add_window_rates, "Polars `join`": join_rates},
        extract_first_rates,
        target_ratio=1.5,
    )
    # The peer assigns other folds, so its rates agree only approximately.
    yield Job(
        "`with_rate`, 5 folds",
        lambda: collect_if_lazy(frame.prob.with_rate("y", "group", folds=5)),
        {"Polars": join_out_of_fold_rates},
        extract_first_rates,
        target_ratio=1.5,
        relative_tolerance=0.1,
    )


def compute_drift(reference, current):
    """Return the PSI and p-value of each column, with floats binned at deciles of `reference`."""
    levels = [i / 10 for i in range(1, 10)]
    deciles = collect_if_lazy(reference.select(pl.col(pl.Float64).quantile(levels, "higher")))
    keys = [
        pl.col(name).bin_intervals(deciles[name][0], labels=False) if name in deciles else name
        for name in reference.collect_schema()
    ]
    tables = pl.collect_all(
        frame.lazy().group_by(key).len().sort(pl.nth(0))
        for key in keys
        for frame in (reference, current)
    )
    count_pairs = [np.array([a["len"], b["len"]]) for a, b in batched(tables, 2, strict=True)]
    proportion_pairs = [counts / counts.sum(axis=1, keepdims=True) for counts in count_pairs]
    return {
        "psi": [np.sum((q - p) * np.log(q / p)) for p, q in proportion_pairs],
        "p_value": [stats.chi2_contingency(counts).pvalue for counts in count_pairs],
    }


def create_drift_jobs(row_count, interface="eager"):
    reference = load_frame(create_reference_features, row_count, interface)
    current = load_frame(create_drifted_features, row_count, interface)
    yield Job(
        "`drift` of 20 columns",
        lambda: reference.prob.drift(current),
        {"Polars and SciPy": partial(compute_drift, reference, current)},
        # Only the two shifted columns have a PSI above sampling noise.
        lambda result: np.sort(result["psi"])[-2:],
        target_ratio=1.5,
        relative_tolerance=0.01,
    )


JOB_FACTORIES = {
    "quantiles": create_quantile_jobs,
    "rates": create_rate_jobs,
    "clusters": create_cluster_jobs,
    "with_rate": create_with_rate_jobs,
    "drift": create_drift_jobs,
}


def create_all_interface_jobs(row_count):
    """Yield every job of this module through every interface, with parity as the target."""
    for create_jobs in JOB_FACTORIES.values():
        for interface in INTERFACES:
            for job in create_jobs(row_count, interface):
                yield replace(job, interface=interface, target_ratio=PARITY_RATIO)


GROUPS = {
    **{name: (create_jobs, 20_000_000) for name, create_jobs in JOB_FACTORIES.items()},
    "inference-1M": (create_all_interface_jobs, 1_000_000),
    "inference-10M": (create_all_interface_jobs, 10_000_000),
}
