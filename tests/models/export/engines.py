"""The SQL engines that execute exported queries, each with its default settings.

Tables are created and loaded without the exporter's quoting or literals.
"""

import json
import math
import os
import sqlite3
import sys
from contextlib import contextmanager
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow as pa
lazy import chdb.session
lazy import psycopg
lazy import pymysql
lazy from pyspark.sql import SparkSession


def quote_name(name, quote='"'):
    return quote + name.replace(quote, quote * 2) + quote


def get_column_type(dtype, types):
    """Return the entry of `types` for `dtype`, for its base type, or for "zoned"."""
    if getattr(dtype, "time_zone", None):
        return types["zoned"]
    return types.get(dtype) or types[dtype.base_type()]


def convert_to_rows(table):
    """Return the rows of an Arrow table, with None for temporal values, which Python may lack."""
    columns = (
        [None] * len(column) if pa.types.is_temporal(column.type) else column.to_pylist()
        for column in table.columns
    )
    return list(zip(*columns, strict=True))


class Engine:
    """A DB-API connection."""

    def execute(self, statement):
        cursor = self.connection.cursor()
        cursor.execute(statement)
        return cursor

    def fetch_result(self, query):
        """Return the column names and the rows of `query`."""
        cursor = self.execute(query)
        return [column[0] for column in cursor.description], list(cursor.fetchall())

    def create_table(self, table, frame, types, quote='"'):
        columns = (
            f"{quote_name(name, quote)} {get_column_type(dtype, types)}"
            for name, dtype in frame.schema.items()
        )
        self.execute(f"DROP TABLE IF EXISTS {quote_name(table, quote)}")
        self.execute(f"CREATE TABLE {quote_name(table, quote)} ({', '.join(columns)})")

    def close(self):
        self.connection.close()


COMMON_TYPES = {
    **dict.fromkeys([pl.String, pl.Enum, pl.Categorical, pl.Null], "TEXT"),
    **dict.fromkeys([pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt32], "BIGINT"),
    pl.Boolean: "BOOLEAN",
    pl.Float32: "FLOAT4",
    pl.Float64: "DOUBLE PRECISION",
    pl.Decimal: "DECIMAL(38, 10)",
    pl.Date: "DATE",
    pl.Time: "TIME(6)",
}


class DuckDB(Engine):
    dialect = "duckdb"

    def __init__(self, directory):
        self.connection = duckdb.connect(config={"threads": 1})

    def load_table(self, table, frame):
        self.connection.register("arrow_table", frame.to_arrow())
        self.connection.execute(f"CREATE OR REPLACE TABLE {quote_name(table)} AS FROM arrow_table")

    def fetch_result(self, query):
        result = self.connection.sql(query).to_arrow_table()
        return result.column_names, convert_to_rows(result)


class SQLite(Engine):
    dialect = "sqlite"

    def __init__(self, directory):
        self.connection = sqlite3.connect(":memory:")

    def load_table(self, table, frame):
        self.create_table(table, frame, dict.fromkeys([*frame.dtypes, "zoned"], " "))
        adapters = {Decimal: float, date: str, datetime: datetime.isoformat, time: str}
        rows = [[adapters.get(type(v), lambda v: v)(v) for v in row] for row in frame.rows()]
        statement = f"INSERT INTO {quote_name(table)} VALUES ({', '.join('?' * frame.width)})"
        self.connection.executemany(statement, rows)


class PostgreSQL(Engine):
    dialect = "postgres"

    def __init__(self, directory):
        port = os.environ["TEST_POSTGRES_PORT"]
        self.connection = psycopg.connect(
            host="127.0.0.1", port=port, user="postgres", autocommit=True
        )

    def load_table(self, table, frame):
        types = {pl.Datetime: "TIMESTAMP", "zoned": "TIMESTAMPTZ", pl.Duration: "INTERVAL"}
        self.create_table(table, frame, COMMON_TYPES | types)
        with self.connection.cursor().copy(f"COPY {quote_name(table)} FROM STDIN") as copy:
            for row in frame.rows():
                copy.write_row(row)
        self.execute(f"ANALYZE {quote_name(table)}")


class MySQL(Engine):
    dialect = "mysql"

    def __init__(self, directory):
        port = int(os.environ["TEST_MYSQL_PORT"])
        self.connection = pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True)
        self.execute("CREATE DATABASE IF NOT EXISTS test")
        self.execute("USE test")

    def load_table(self, table, frame):
        types = {pl.Datetime: "DATETIME(6)", "zoned": "DATETIME(6)", pl.Duration: "TIME(6)"}
        self.create_table(table, frame, COMMON_TYPES | types, "`")
        [[offset]] = self.execute("SELECT TIMEDIFF(NOW(), UTC_TIMESTAMP())").fetchall()

        def adapt_value(value):
            if isinstance(value, datetime) and value.tzinfo:
                return value.astimezone(UTC) + offset
            # MySQL has no infinity; the largest double is in the same bin.
            return (
                math.copysign(sys.float_info.max, value)
                if value in (math.inf, -math.inf)
                else value
            )

        rows = [[*map(adapt_value, row)] for row in frame.fill_nan(None).rows()]
        placeholders = ", ".join(["%s"] * frame.width)
        statement = f"INSERT INTO {quote_name(table, '`')} VALUES ({placeholders})"
        self.connection.cursor().executemany(statement, rows)


class ClickHouse(Engine):
    dialect = "clickhouse"

    def __init__(self, directory):
        self.connection = chdb.session.Session(str(directory / "data"))
        self._input_path = directory / "input.arrow"

    def execute(self, statement):
        return self.connection.query(statement, "Arrow")

    @contextmanager
    def raise_size_limits(self):
        self.execute("SET max_query_size = 10000000, max_ast_elements = 1000000")
        try:
            yield
        finally:
            self.execute("SET max_query_size = DEFAULT, max_ast_elements = DEFAULT")

    def load_table(self, table, frame):
        frame = frame.cast({pl.Null: pl.String, pl.Categorical: pl.String})
        # ClickHouse would shift naive datetimes to the server's time zone.
        frame = frame.with_columns(cs.datetime(time_zone=None).dt.replace_time_zone("UTC"))
        frame.write_ipc(self._input_path, compat_level=pl.CompatLevel.oldest())
        self.execute(
            f"CREATE OR REPLACE TABLE {json.dumps(table, ensure_ascii=False)} ENGINE = Memory AS "
            f"SELECT * FROM file('{self._input_path}', Arrow)"
        )

    def fetch_result(self, query):
        result = pa.ipc.open_file(self.execute(query).bytes()).read_all()
        return result.column_names, convert_to_rows(result)


class Spark(Engine):
    dialect = "spark"

    def __init__(self, directory):
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        settings = {
            "spark.master": "local[1]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.sql.warehouse.dir": str(directory / "warehouse"),
        }
        self.connection = SparkSession.builder.config(map=settings).getOrCreate()
        self.connection.sparkContext.setLogLevel("OFF")
        self._directory, self._file_count = directory, 0

    def execute(self, statement):
        return self.connection.sql(statement)

    def load_table(self, table, frame):
        self._file_count += 1
        path = self._directory / f"{self._file_count}.parquet"
        # Parquet has no duration type, so durations are written as seconds.
        frame.with_columns(
            pl.col(pl.Null).cast(pl.String),
            cs.duration().dt.total_microseconds().cast(pl.Decimal(30, 6)) / 10**6,
        ).write_parquet(path)
        rows = self.connection.read.parquet(str(path))
        casts = {
            name: rows[name].cast("INTERVAL SECOND") for name in frame.select(cs.duration()).columns
        }
        rows.withColumns(casts).createOrReplaceTempView(quote_name(table, "`"))

    def fetch_result(self, query):
        result = self.execute(query)
        return result.columns, [tuple(row) for row in result.collect()]

    def close(self):
        self.connection.stop()


EMBEDDED_ENGINES = [DuckDB, SQLite]
EXTERNAL_ENGINES = [PostgreSQL, MySQL, ClickHouse, Spark]


def assert_query_matches(engine, classifier, frame, table="rows"):
    expected = frame.with_row_index("id").pipe(classifier.predict_proba).pipe(classifier.predict)
    engine.load_table(table, frame.with_row_index("id").cast({"id": pl.Int64}))
    assert_result_matches(engine, classifier, table, expected)


def assert_result_matches(engine, classifier, table, expected):
    column_names, rows = engine.fetch_result(classifier.to_sql(table, engine.dialect))
    rows.sort(key=lambda row: row[0])
    assert column_names == expected.columns
    outputs = slice(-1 - len(classifier.classes), -1)
    probabilities = np.array([row[outputs] for row in rows])
    np.testing.assert_allclose(probabilities, expected[:, outputs].to_numpy(), rtol=0, atol=1e-9)
    assert [row[-1] for row in rows] == expected["prediction"].to_list()
