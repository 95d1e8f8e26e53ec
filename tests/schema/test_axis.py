"""Encoding of values on an axis, against NumPy and dictionary lookups."""

import numpy as np
import polars as pl
import pytest

from polars_probest.schema.axis import BinnedAxis, CategoricalAxis
from polars_probest.schema.grid import compute_flat_indices, enumerate_grid_codes
from polars_probest.schema.integer_range import IntegerRange
from polars_probest.schema.numeric_domain import NumericDomain
from polars_probest.schema.variables import Variable

BINNED_AXIS = BinnedAxis(Variable("x", pl.Float64()), (0.0, 1.0, 2.5), NumericDomain(pl.Float64()))


def test_binned_codes_match_searchsorted():
    values = [-np.inf, -1.0, 0.0, 0.5, 1.0, 2.5, np.inf]
    code = BINNED_AXIS.build_code_expression(pl.lit(pl.Series([*values, None, np.nan])))
    expected = np.searchsorted(BINNED_AXIS.edges, values, "right").tolist()
    assert pl.select(code).to_series().to_list() == expected + [BINNED_AXIS.missing_code] * 2


@pytest.mark.parametrize("dtype", [pl.Int8(), pl.Float32(), pl.String(), pl.Date()], ids=str)
def test_categorical_codes_are_sorted_levels_then_missing_then_unseen(dtype):
    cells = pl.Series([7, 3, None, 5]).cast(dtype)
    axis = CategoricalAxis(Variable("x", dtype)).fit_categories(cells[:3])
    assert axis.encode_cells(cells).tolist() == [1, 0, 2, 3]
    assert axis.encode_cells(cells.drop_nulls()).tolist() == [1, 0, 3]
    assert axis.decode_codes(np.array([1, 0, 2])).to_list() == cells[:3].to_list()


@pytest.mark.parametrize("minimum", [-(2**63) + 1, -1, 2**63 - 4])
def test_integer_range_codes_are_offsets_then_missing_then_unseen(minimum):
    column = pl.Series([minimum, minimum + 2, None, minimum - 1, minimum + 3])
    integer_range = IntegerRange.from_column(column[:3])
    codes = integer_range.encode_column(column)
    assert codes.tolist() == [0, 2, 3, 4, 4]
    assert integer_range.decode_codes(codes[:3], pl.Int64()).to_list() == column[:3].to_list()


def test_flat_indices_match_ravel_multi_index():
    axes = [BINNED_AXIS, IntegerRange(0, 3), IntegerRange(5, 1)]
    codes = enumerate_grid_codes(axes)
    expected = np.ravel_multi_index(codes, [axis.code_count for axis in axes])
    assert compute_flat_indices(axes, codes).tolist() == expected.tolist() == list(range(90))
