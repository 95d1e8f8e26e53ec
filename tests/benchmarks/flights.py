"""Jobs on the flights table, against both Polars engines and DuckDB."""

from functools import partial

import polars as pl

import polars_probest  # noqa: F401
from tests.benchmarks import polars_queries as queries
from tests.benchmarks.polars_queries import QUANTILE_LEVELS
from tests.benchmarks.real_data import IS_LATE, create_flights
from tests.benchmarks.results import extract_columns, extract_quantiles, extract_total_count
from tests.benchmarks.sources import (
    build_count_query,
    connect_duckdb,
    create_polars_peers,
    load_frame,
    write_parquet,
)
from tests.benchmarks.timing import Job


def create_parquet_jobs(row_count):
    path = write_parquet(create_flights, row_count)
    scan, run_sql = pl.scan_parquet(path), connect_duckdb(path)

    def extract_counts(result):
        table = result if isinstance(result, pl.DataFrame) else result.joint()
        return extract_columns(table, ["origin", "carrier"], ["count"])

    yield Job(
        "Parquet to `distribution` of `origin`, `carrier`",
        lambda: scan.prob.distribution("origin", "carrier"),
        create_polars_peers(queries.count_cells, scan, "origin", "carrier")
        | {"DuckDB": partial(run_sql, build_count_query("origin, carrier"))},
        extract_counts,
        target_ratio=2.5,
    )

    quantile_columns = queries.build_quantile_columns("arr_delay")
    quantile_query = (
        f"select carrier, quantile_disc(arr_delay, {QUANTILE_LEVELS}) as quantile "
        "from source group by all"
    )
    yield Job(
        "Parquet to `quantiles` of `arr_delay` by `carrier`",
        lambda: scan.prob.quantiles("arr_delay", QUANTILE_LEVELS, "carrier").collect(),
        create_polars_peers(lambda: scan.group_by("carrier").agg(quantile_columns))
        | {"DuckDB": partial(run_sql, quantile_query)},
        partial(extract_quantiles, key="carrier"),
        target_ratio=2.5,
    )

    # The peers get the same number of bins, but of equal width, so only the totals must agree.
    bin_count = scan.prob.hist("arr_delay").collect().height
    hist_query = f"""
        select least((arr_delay - low) * {bin_count} // (high - low), {bin_count - 1}),
            count(*) as count
        from source, (select min(arr_delay) as low, max(arr_delay) as high from source)
        where arr_delay is not null group by all
    """
    yield Job(
        "Parquet to `hist` of `arr_delay`, automatic bins",
        lambda: scan.prob.hist("arr_delay").collect(),
        create_polars_peers(scan.select, pl.col("arr_delay").hist(bin_count=bin_count))
        | {"DuckDB": partial(run_sql, hist_query)},
        extract_total_count,
        target_ratio=2,
    )


def build_event_count_query(keys):
    """Return SQL that counts late flights (`count`) and known arrivals (`total`) by `keys`."""
    return (
        f"select {keys}, count_if(arr_delay > 15)::bigint as count, count(arr_delay) as total "
        "from source group by all"
    )


def create_in_memory_jobs(row_count):
    frame = create_flights(row_count)
    run_sql = connect_duckdb(frame)

    def compute_rates_with_duckdb():
        counts = run_sql(build_event_count_query("tailnum"))
        return queries.build_rate(counts, "tailnum")

    yield Job(
        "`rate` by `tailnum`",
        lambda: frame.prob.rate(IS_LATE, "tailnum"),
        create_polars_peers(
            lambda: queries.build_rate(queries.count_events(frame, IS_LATE, "tailnum"), "tailnum")
        )
        | {"DuckDB": compute_rates_with_duckdb},
        partial(extract_columns, keys=["tailnum"], names=["count", "total", "ci_high", "lift"]),
        target_ratio=2.5,
        relative_tolerance=1e-6,
    )

    def extract_carrier_counts(table):
        sums = table.group_by("carrier").agg(pl.col("count", "total").sum())
        return extract_columns(sums, ["carrier"], ["count", "total"])

    yield Job(
        '`rate` by `carrier` with `cluster="tailnum"`; peers only count',
        lambda: frame.prob.rate(IS_LATE, "carrier", cluster="tailnum"),
        create_polars_peers(queries.count_events, frame, IS_LATE, "carrier", "tailnum")
        | {"DuckDB": partial(run_sql, build_event_count_query("carrier, tailnum"))},
        extract_carrier_counts,
        target_ratio=2,
    )
    yield Job(
        "`with_rate` by `carrier`, `dest`",
        lambda: frame.prob.with_rate(IS_LATE, ["carrier", "dest"]),
        create_polars_peers(queries.build_window_rate, frame, IS_LATE, "carrier", "dest"),
        lambda table: table["rate"].to_numpy(),
        target_ratio=2,
    )
    yield Job(
        "`quantiles` of `arr_delay`, no groups",
        lambda: frame.prob.quantiles("arr_delay", QUANTILE_LEVELS),
        create_polars_peers(queries.build_quantiles, frame, "arr_delay"),
        lambda table: table["quantile"],
        target_ratio=1,
    )
    lazy_frame = load_frame(create_flights, row_count, "lazy")
    yield Job(
        "lazy `rate`, no groups",
        lambda: lazy_frame.prob.rate(IS_LATE).collect(),
        create_polars_peers(lambda: queries.build_rate(queries.count_events(lazy_frame, IS_LATE))),
        lambda table: table["count", "total", "ci_low", "ci_high"].to_numpy(),
        target_ratio=1,
        relative_tolerance=1e-6,
    )


def create_jobs(row_count):
    yield from create_parquet_jobs(row_count)
    yield from create_in_memory_jobs(row_count)


GROUPS = {"flights": (create_jobs, 10_000_000)}
