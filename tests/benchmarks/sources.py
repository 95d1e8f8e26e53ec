"""Present a generated table as a DataFrame, a LazyFrame, a Parquet file or a DuckDB table."""

import tempfile
from functools import cache, partial
from pathlib import Path

import duckdb
import polars as pl

from tests.helpers import create_streaming_frame

INTERFACES = ("eager", "lazy", "scan")
THREAD_COUNT = pl.thread_pool_size()

_temporary_directory = tempfile.TemporaryDirectory()
OUTPUT_DIRECTORY = Path(_temporary_directory.name)


@cache
def write_parquet(create_table, row_count):
    """Write `create_table(row_count)` to a temporary file, once, and return its path."""
    path = OUTPUT_DIRECTORY / f"{create_table.__name__}-{row_count}.parquet"
    create_table(row_count).write_parquet(path)
    return path


def load_frame(create_table, row_count, interface):
    """Return `create_table(row_count)` as the frame of `interface`, one of `INTERFACES`."""
    if interface == "scan":
        return pl.scan_parquet(write_parquet(create_table, row_count))
    table = create_table(row_count)
    return create_streaming_frame(table) if interface == "lazy" else table


def collect_if_lazy(result, engine="auto"):
    return result.collect(engine=engine) if isinstance(result, pl.LazyFrame) else result


def create_polars_peers(build_query, *arguments):
    """Return one peer per Polars engine, which collects `build_query(*arguments)`."""

    def run_query(engine):
        return build_query(*arguments).collect(engine=engine)

    return {f"Polars {engine}": partial(run_query, engine) for engine in ("streaming", "in-memory")}


def connect_duckdb(source):
    """Return a function that runs SQL, with Polars' thread count, and returns a DataFrame.

    The table `source` is a view if `source` is the path of a Parquet file. A DataFrame is copied to
    DuckDB's own storage, which DuckDB reads fastest.
    """
    connection = duckdb.connect(config={"threads": THREAD_COUNT})
    if isinstance(source, Path):
        connection.read_parquet(str(source)).create_view("source")
    else:
        connection.from_arrow(source.to_arrow()).create("source")
    return lambda query: connection.sql(query).pl()


def build_count_query(keys):
    """Return SQL that counts the rows of `source` by `keys`, a list of SQL expressions as text."""
    return f"select {keys}, count(*) as count from source group by all"
