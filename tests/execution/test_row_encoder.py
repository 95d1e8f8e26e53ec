"""`RowEncoder` gives the codes that each axis defines, with and without the kernel."""

import math
from bisect import bisect_right

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polars_probest.execution.config import ExecutionConfig
from polars_probest.execution.row_encoder import BLOCK_ROW_COUNT, RowEncoder, iterate_blocks
from polars_probest.schema.axis import CategoricalAxis
from polars_probest.schema.variables import Variable
from tests.execution.helpers import create_request, draw_frame_and_edges

parametrize_backend = pytest.mark.parametrize("backend", ["polars", "kernel"])


def encode_rows(axes, rows, backend):
    encoder = RowEncoder(axes, rows.height, backend, ExecutionConfig())
    assert encoder.uses_kernel == (backend == "kernel")
    return [codes.tolist() for codes in encoder.encode_rows(rows)]


@parametrize_backend
@given(case=draw_frame_and_edges(), fitted_row_count=st.integers(0, 12))
def test_codes_equal_oracle_and_expression(backend, case, fitted_row_count):
    frame, edges = case
    request = create_request(frame, [["key", "x"]], {"x": edges})
    rows, (key_axis, x_axis) = request.scan.collect_rows(), request.axes
    key_axis = key_axis.fit_categories(frame["key"].head(fitted_row_count))
    levels = [*key_axis.levels, None]
    expected = [
        [levels.index(key) if key in levels else len(levels) for key in frame["key"]],
        [
            len(edges) + 1 if x is None or math.isnan(x) else bisect_right(edges, x)
            for x in frame["x"]
        ],
    ]
    assert encode_rows([key_axis, x_axis], rows, backend) == expected
    for axis, codes in zip([key_axis, x_axis], expected, strict=True):
        assert rows.select(axis.build_code_expression()).to_series().to_list() == codes


@parametrize_backend
@pytest.mark.parametrize(
    ("levels", "values", "expected"),
    [
        # Code 3 is for missing, and 4 for unseen.
        ([1, 2, 3], pl.Series([3, 0, None, 4, 1]), [2, 4, 3, 4, 0]),
        ([1, 3, 5], pl.Series([2, 5, None]), [4, 2, 3]),
        ([-300, 44, 300], pl.Series([44, -44, None], dtype=pl.Int8), [1, 4, 3]),
        ([0.5, 1.0, 2.0], pl.Series([2, 0, 1]), [2, 4, 1]),
        ([0.0, 0.7, 2.0], pl.Series([0.7, math.nan, -0.0, 9], dtype=pl.Float32), [1, 3, 0, 4]),
        (["a", "b", "c"], pl.Series(["c", "z", "a"], dtype=pl.Enum(["z", "c", "a"])), [2, 4, 0]),
    ],
    ids=["range", "gaps", "narrower integer", "integer for float", "narrower float", "enum"],
)
def test_levels_are_matched_in_dtype_of_rows(levels, values, expected, backend):
    axis = CategoricalAxis(Variable("key", values.dtype), pl.Series(levels))
    assert encode_rows([axis], values.to_frame(axis.key), backend) == [expected]


@pytest.mark.parametrize(
    ("chunk_lengths", "expected_lengths"),
    [
        ([0], [0]),
        ([5, 7], [12]),
        ([2 * BLOCK_ROW_COUNT + 1], [BLOCK_ROW_COUNT, BLOCK_ROW_COUNT, 1]),
        ([100_000, BLOCK_ROW_COUNT + 1], [100_000, BLOCK_ROW_COUNT, 1]),
    ],
)
def test_blocks_partition_rows(chunk_lengths, expected_lengths):
    chunks = [pl.select(index=pl.int_range(length)) for length in chunk_lengths]
    rows = pl.concat(chunks, rechunk=False)
    blocks = [*iterate_blocks(rows)]
    assert [block.height for _, block in blocks] == expected_lengths
    assert pl.concat(block for _, block in blocks).equals(rows)
    assert all(block.equals(rows[block_slice]) for block_slice, block in blocks)
