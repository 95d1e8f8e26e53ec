from itertools import combinations

import polars as pl
import pytest

from polars_probest.execution.aggregators.layouts import count_cells, create_layouts, flatten_layout
from polars_probest.execution.dictionary import ColumnDictionary
from polars_probest.schema.axis import CategoricalAxis
from polars_probest.schema.integer_range import IntegerRange
from polars_probest.schema.variables import Variable


def create_dictionary(code_count):
    axis = CategoricalAxis(Variable("x", pl.Int64()))
    return ColumnDictionary(axis, IntegerRange(0, code_count - 1))


EVENT = create_dictionary(3)
PAIRS = [(EVENT, *pair) for pair in combinations(map(create_dictionary, [10] * 20), 2)]


@pytest.mark.parametrize(
    ("row_count", "max_cell_count", "expected_array_count"),
    [(10**7, 10**8, 55), (1000, 10**8, 190), (10**7, 10**5, 190)],
    ids=["many rows", "few rows", "little memory"],
)
def test_columns_are_grouped_if_cheaper(row_count, max_cell_count, expected_array_count):
    layouts = create_layouts(PAIRS, row_count, max_cell_count)
    assert len({*layouts}) == expected_array_count
    assert sum(count_cells(flatten_layout(layout)) for layout in {*layouts}) <= max_cell_count
    for table, layout in zip(PAIRS, layouts, strict=True):
        assert {*table} <= {*flatten_layout(layout)}
        assert layout[0] == (EVENT,)


def test_single_table_keeps_its_order():
    layouts = create_layouts([None, PAIRS[0]], 10**7, 10**8)
    assert layouts == [None, tuple((dictionary,) for dictionary in PAIRS[0])]
