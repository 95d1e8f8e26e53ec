"""Rounding of derived edges."""

import math

import polars as pl
import pytest

from polars_probest import Bins
from tests.helpers import assert_rows_within_bounds, get_bin_edges
from tests.schema.binning.helpers import DERIVED_SPECS, compute_histogram


def test_derived_edges_are_the_nearest_floats():
    assert get_bin_edges(compute_histogram([0.0, 1.0], 10)) == [i / 10 for i in range(10)] + [
        math.nextafter(1, 2)
    ]
    assert get_bin_edges(compute_histogram([1.0, 2, 5, math.inf], 2)) == [
        1,
        3,
        math.nextafter(5, 6),
    ]
    assert get_bin_edges(compute_histogram([1.0, 1e4], Bins.log(4)))[:-1] == [1, 10, 100, 1000]


@pytest.mark.parametrize("values", [[0.0] * 3, [3e17] * 3, [0.3, 0.1 + 0.2], [7], [-1e308, 1e308]])
@pytest.mark.parametrize("bins", [4, *DERIVED_SPECS])
def test_degenerate_columns_get_bins_of_positive_width(values, bins):
    table = compute_histogram(values, bins)
    assert (table["x_left"] < table["x_right"]).all()
    assert table["prob"].sum() == 1
    assert_rows_within_bounds(pl.Series(values), table)


def test_quantile_edge_at_maximum_moves_to_midpoint():
    assert get_bin_edges(compute_histogram([1.0, 2.0] + [9.0] * 8, Bins.quantiles(3)))[:2] == [
        1,
        5.5,
    ]
