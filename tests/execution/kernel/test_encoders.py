"""The kernel's encoders read the Arrow memory layouts that other libraries produce."""

import io
from collections import Counter

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx

from polars_probest.execution.dictionary import ColumnDictionary
from polars_probest.execution.kernel.encoders import compile_encoder
from polars_probest.schema.axis import CategoricalAxis
from polars_probest.schema.variables import Variable
from tests.helpers import convert_table_to_dict, predict_probabilities

A, B = "customer-segment-A", "customer-segment-B"
STRINGS = ["", "x", A, B, "twelve bytes", "thirteen byte"]
SCHEMA = {"string": pl.String, "n": pl.Int16, "flag": pl.Boolean, "x": pl.Float32, "w": pl.Float64}


def concat_in_arrow(chunks, string_type):
    tables = [chunk.to_arrow() for chunk in chunks]
    columns = {
        name: pa.concat_arrays(
            [
                pa.array(t[name].to_pylist(), string_type if name == "string" else t[name].type)
                for t in tables
            ]
        )
        for name in SCHEMA
    }
    return pa.table(columns)


def convert_through_ipc(chunks):
    table, file = concat_in_arrow(chunks, pa.string_view()), io.BytesIO()
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=7)
    return pl.read_ipc(file.getvalue())


def convert_through_duckdb(chunks):
    with duckdb.connect(config={"arrow_output_version": "1.4"}) as connection:
        connection.execute("set produce_arrow_string_view = true")
        return pl.DataFrame(connection.from_arrow(concat_in_arrow(chunks, pa.string())))


CONVERSIONS = {
    "views": lambda chunks: pl.DataFrame(concat_in_arrow(chunks, pa.string_view())),
    "offsets": lambda chunks: pl.DataFrame(concat_in_arrow(chunks, pa.large_string()).slice(1)),
    "sliced views": lambda chunks: pl.DataFrame(concat_in_arrow(chunks, pa.string_view()).slice(3)),
    "dictionary": lambda chunks: pl.DataFrame(
        concat_in_arrow(chunks, pa.dictionary(pa.int8(), pa.string()))
    ),
    "ipc": convert_through_ipc,
    "duckdb": convert_through_duckdb,
    "pandas": lambda chunks: pl.from_pandas(
        pl.concat(chunks).to_pandas().astype({"flag": "boolean"}).iloc[::-1]
    ),
}
row_strategy = st.tuples(
    st.none() | st.sampled_from(STRINGS),
    st.none() | st.integers(-2, 2),
    st.none() | st.booleans(),
    st.none() | st.sampled_from([-1.0, 0.0, 0.5, 3.0]),
    st.sampled_from([0.5, 2.0]),
)
chunks_strategy = st.lists(
    st.lists(row_strategy, min_size=1, max_size=9).map(
        lambda r: pl.DataFrame(r, SCHEMA, orient="row")
    ),
    min_size=2,
    max_size=4,
)


@pytest.mark.parametrize("convert_chunks", CONVERSIONS.values(), ids=CONVERSIONS)
@given(chunks=chunks_strategy, offset=st.integers(0, 9), weights=st.sampled_from([None, "w"]))
def test_backends_agree_on_foreign_memory_layouts(convert_chunks, chunks, offset, weights):
    frame = pl.concat([convert_chunks(chunks), convert_chunks(chunks[::-1])], rechunk=False).slice(
        offset
    )
    options = {"bins": {"x": [0, 1]}, "weights": weights}
    result, expected = (
        frame.prob.joint("string", "n", "flag", "x", backend=backend, **options)
        for backend in ("kernel", "polars")
    )
    assert_frame_equal(result, expected, check_exact=True)
    assert convert_table_to_dict(
        frame.prob.marginal("string", backend="kernel"), "count"
    ) == Counter(frame["string"])
    classifier = pl.concat(chunks).prob.classifier(
        "w", model="naive", bins=[0, 1], backend="kernel"
    )
    assert predict_probabilities(classifier, frame) == approx(
        predict_probabilities(classifier.with_options(backend="polars"), frame)
    )


@pytest.mark.parametrize("repeat_count", [3, 100_000])
def test_empty_string_buffer_keeps_its_index(prob, repeat_count):
    strings = [["x"], [A] * repeat_count, [B] * repeat_count]
    frame = pl.DataFrame({"k": pa.concat_arrays([pa.array(s, pa.string_view()) for s in strings])})
    assert convert_table_to_dict(prob(frame).marginal("k"), "count") == {
        A: repeat_count,
        B: repeat_count,
        "x": 1,
    }
    classifier = prob({"k": [A, B, "x"], "y": [A, B, "x"]}).classifier("y", model="joint")
    assert classifier.predict(frame)["prediction"].equals(frame["k"])


def test_unaligned_float_buffer(prob):
    memory = pa.py_buffer(b"\0" + np.arange(100.0).tobytes()).slice(1)
    frame = pl.DataFrame({"x": pa.Array.from_buffers(pa.float64(), 100, [None, memory])})
    assert prob(frame).hist("x", bins=4, weights="x")["count"].sum() == 4950


def assert_codes_equal_oracle(levels, unseen_values, row_count):
    """Encode a random sequence of `levels`, `unseen_values` and nulls with a hash table."""
    values = pl.concat([levels, unseen_values, levels.clear(1)])
    column = values.sample(row_count, with_replacement=True, seed=0)
    axis = CategoricalAxis(Variable("x", levels.dtype))
    codes = compile_encoder(ColumnDictionary(axis, levels)).encode_column(column)
    expected_codes = {value: code for code, value in enumerate([*levels, None])}
    assert codes.tolist() == [
        expected_codes.get(value if value == value else None, len(levels) + 1) for value in column
    ]


@pytest.mark.parametrize("row_count", [1, 63, 64, 65, 50_001])
def test_strings_that_differ_in_one_byte_get_different_codes(row_count):
    levels, unseen_values = (
        pl.Series(
            ["." * i + letter + "." * (n - i - 1) for n in range(1, 70) for i in range(n)]
            + ["\0" * n + letter * (letter == "b") for n in range(14)]
        )
        for letter in "ab"
    )
    assert_codes_equal_oracle(levels, unseen_values, row_count)
    assert_codes_equal_oracle(levels[::200], unseen_values[::200], row_count)


@pytest.mark.parametrize(
    ("dtype", "unseen_values"),
    [
        (pl.Float32, [-0.0, float("nan"), float("inf"), 0.5]),
        (pl.Float64, [-0.0, float("nan"), -float("nan"), 5e-324]),
        (pl.Int64, [-1, 1, 2**63 - 1]),
    ],
)
def test_hashed_numbers_equal_oracle(dtype, unseen_values):
    levels = pl.Series(np.arange(-3000, 3000) * 1024).cast(dtype)
    assert_codes_equal_oracle(levels, pl.Series(unseen_values * 200, dtype=dtype), 50_001)
