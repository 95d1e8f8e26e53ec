"""Round trips of expressions, and the allowlist of operations."""

import hashlib
import io
import json
import math

import polars as pl
import pytest

import polars_probest as pp
from tests.helpers import FLOWERS
from tests.saved import expressions, objects
from tests.serialization.helpers import save_and_load


def test_saving_python_function_raises(path):
    distribution = pl.DataFrame(FLOWERS).prob.distribution(
        pl.col("X").map_batches(lambda x: x, pl.Int64)
    )
    with pytest.raises(pp.ProbError, match="expression of 'X'"):
        distribution.save(path)


def test_expressions_round_trip(path):
    x, rows = pl.col("x"), expressions.ROWS
    special_values = [
        x < math.inf,
        x.clip(-math.inf, 0),
        x.fill_null(math.nan),
        x.is_in([math.nan]),
    ]
    special_values += [pl.col("t") == pl.lit(5, pl.Datetime("ns")), pl.format("é{{{:>5}}}", "n")]
    distribution = rows.prob.distribution(
        expressions.assign_unique_aliases([*expressions.ELEMENTWISE, *special_values])
    )
    assert (
        save_and_load(distribution, path).update(rows)
        == save_and_load(distribution, path) + distribution
    )
    format_1_distribution = pp.Distribution.load(
        objects.SAVED_DIRECTORY / "1" / "operations-row_by_row.parquet"
    )
    assert format_1_distribution.update(rows) == format_1_distribution + format_1_distribution


@pytest.mark.parametrize("call", ["map_batches", "pipe", "deserialize", "meta.serialize", "str._x"])
def test_disallowed_call_is_rejected_despite_valid_checksum(call, path):
    pl.DataFrame(FLOWERS).prob.distribution(pl.col("X").abs()).save(path)
    header = json.loads(
        pl.read_parquet_metadata(io.BytesIO(path.read_bytes()))["polars_probest"]
    ) | {"sha256": "0" * 64}
    header["variables"][0]["formula"]["call"] = call
    pl.read_parquet(path.read_bytes()).write_parquet(
        file := io.BytesIO(), metadata={"polars_probest": json.dumps(header)}
    )
    digest = hashlib.sha256(file.getvalue()).hexdigest()
    path.write_bytes(file.getvalue().replace(b"0" * 64, digest.encode()))
    with pytest.raises(pp.ProbError, match="could run code"):
        pp.Distribution.load(path)
