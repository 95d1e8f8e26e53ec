"""A dense and a sparse `Factor` gather the same values as a dict, as arrays and as expressions."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polars_probest.execution.config import ExecutionConfig
from polars_probest.execution.factor import Factor
from polars_probest.execution.row_encoder import BLOCK_ROW_COUNT, RowEncoder
from polars_probest.schema.axis import CategoricalAxis
from polars_probest.schema.variables import Variable

VARIABLES = [Variable("a", pl.Int64()), Variable("b", pl.String()), Variable("c", pl.Boolean())]
AXES = [*map(CategoricalAxis, VARIABLES)]
SCHEMA = {variable.key: variable.dtype for variable in VARIABLES}
DEFAULT = -1.0
cell_strategy = st.tuples(
    st.sampled_from([None, -2, 0, 1, 10**12]),
    st.sampled_from([None, "", "a", "thirteen byte"]),
    st.none() | st.booleans(),
)


def create_frame(rows):
    return pl.DataFrame(rows, SCHEMA, orient="row")


def create_factor(values_by_cell, max_dense_cell_count):
    values = np.array([*values_by_cell.values()], float)
    cells = create_frame([*values_by_cell])
    return Factor.from_cells(AXES, cells, values, DEFAULT, max_dense_cell_count)


def create_encoder(factor, backend="polars"):
    return RowEncoder(factor.axes, 0, backend, ExecutionConfig())


def gather_by_expression(factor, rows):
    codes = [axis.build_code_expression() for axis in factor.axes]
    return rows.select(factor.build_gather_expression(codes)).to_series().to_list()


@pytest.mark.parametrize("max_dense_cell_count", [10**6, 30, 0], ids=["dense", "mixed", "sparse"])
@given(
    values_by_cell=st.dictionaries(cell_strategy, st.floats(0, 1), max_size=12),
    other_cells=st.lists(cell_strategy, max_size=12),
)
def test_gather_equals_dict_lookup(max_dense_cell_count, values_by_cell, other_cells):
    factor = create_factor(values_by_cell, max_dense_cell_count)
    cells = [*other_cells, *values_by_cell]
    rows, encoder = create_frame(cells), create_encoder(factor)
    expected = [values_by_cell.get(cell, DEFAULT) for cell in cells]
    assert factor.gather_values(encoder.encode_rows(rows)).tolist() == expected
    assert factor.gather_rows(rows, encoder).tolist() == expected
    assert gather_by_expression(factor, rows) == expected


def test_sparse_factor_stores_only_occupied_cells():
    values_by_cell = {(index, str(index), True): index for index in range(100)}
    assert create_factor(values_by_cell, 10**6).values.shape == (102 * 102 * 3,)
    assert create_factor(values_by_cell, 1000).values.shape == (101 * 3,)
    assert create_factor(values_by_cell, 0).values.shape == (101,)


def test_nan_value_is_null_in_expression():
    factor = create_factor({(0, "a", True): float("nan"), (1, "a", True): 2}, 10**6)
    assert gather_by_expression(factor, create_frame([(0, "a", True), (1, "a", True)])) == [None, 2]


def test_leading_dimensions_are_gathered_together():
    axes = create_factor({(0, "a", True): 0}, 10**6).axes[:2]
    values = np.arange(2 * 3 * 3).reshape(2, 3, 3)
    codes = [np.array([0, 2, 1]), np.array([1, 0, 2])]
    result = Factor(axes, values.reshape(2, 9)).gather_values(codes)
    np.testing.assert_array_equal(result, values[:, *codes])


@pytest.mark.parametrize("backend", ["polars", "kernel"])
@pytest.mark.parametrize("max_dense_cell_count", [10**6, 0], ids=["dense", "sparse"])
def test_gather_rows_spans_blocks(max_dense_cell_count, backend):
    cells = [(0, "a", True), (5, None, False), (0, "unseen", True)]
    factor = create_factor({cells[0]: 10, cells[1]: 20}, max_dense_cell_count)
    indices = np.random.default_rng(0).integers(0, 3, BLOCK_ROW_COUNT + 1000)
    result = factor.gather_rows(create_frame(cells)[indices], create_encoder(factor, backend))
    np.testing.assert_array_equal(result, np.array([10, 20, DEFAULT])[indices])
