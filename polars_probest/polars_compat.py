"""Wrappers of the APIs that Polars marks unstable. No other module calls those."""

import io
import re
from collections.abc import Callable
from typing import Any

import polars as pl
lazy import msgpack


def build_bin_index_expression(values: pl.Expr, edges: pl.Series) -> pl.Expr:
    """Return the number of `edges` at or below each value."""
    return values.bin_intervals(edges, labels=False)


def convert_codes_to_categories(codes: pl.Series, dtype: Any) -> pl.Series:
    return codes.cat.to(dtype)


def is_elementwise(expr: pl.Expr, schema: pl.Schema | None) -> bool:
    return expr.meta.is_row_separable(schema=schema)


def serialize_syntax_tree(expr: pl.Expr) -> Any:
    """Decode the binary serialization of `expr`. The JSON one writes infinity and NaN as null."""
    return msgpack.unpackb(expr.meta.serialize())


def deserialize_syntax_tree(tree: Any) -> pl.Expr:
    """Return the expression. This can execute code, so `tree` must never come from a file."""
    return pl.Expr.deserialize(io.BytesIO(msgpack.packb(tree)))


def read_parquet_metadata(data: bytes) -> dict[str, str]:
    return pl.read_parquet_metadata(io.BytesIO(data))


def write_parquet_bytes(frame: pl.DataFrame, metadata: dict[str, str]) -> bytes:
    frame.write_parquet(file := io.BytesIO(), metadata=metadata)
    return file.getvalue()


def scan_parquet_file(path: str, schema: pl.Schema) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, schema=schema, extra_columns="ignore")


def estimate_file_row_count(plan: pl.LazyFrame) -> int | None:
    """Return the row count in the metadata of the files of `plan`. Use it only for planning."""
    estimates = re.findall(r"(?m)^ *ESTIMATED ROWS: (\d+)$", plan.explain(optimized=False))
    return sum(map(int, estimates)) or None


def is_in_memory(plan: pl.LazyFrame) -> bool:
    """Return whether `plan` is a bare `DataFrame.lazy()`. Use it only for planning."""
    return plan.explain(optimized=False).startswith("DF [")


def create_plan_traverser(plan: pl.LazyFrame) -> Any:
    """Return the cursor over the optimized plan that Polars gives to external engines."""
    return plan._ldf.visit()


def collect_in_memory(plan: pl.LazyFrame, row_count: int) -> pl.DataFrame:
    """Collect a plan over `row_count` rows. On few rows, the optimizer costs more than it saves."""
    flags = pl.QueryOptFlags.none() if row_count < 1000 else pl.QueryOptFlags()
    return plan.collect(engine="in-memory", optimizations=flags)


def stream_batches(rows: pl.LazyFrame, callback: Callable[[pl.DataFrame], None]) -> None:
    """Pass each batch to `callback` in row order, regardless of the default engine."""
    rows.sink_batches(callback, engine="streaming")
