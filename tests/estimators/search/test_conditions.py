"""A segment's SQL selects the rows that were planted, for every dtype."""

import datetime as dt
from decimal import Decimal
from itertools import combinations

import numpy as np
import polars as pl
import pytest

from polars_probest.estimators.search.axes import SearchAxis
from polars_probest.estimators.search.conditions import Condition
from polars_probest.schema.axis import BinnedAxis, CategoricalAxis
from polars_probest.schema.numeric_domain import NumericDomain
from polars_probest.schema.variables import Variable
from tests.estimators.search.frames import assert_segments_select_totals

TICKS = pl.Series([-1001, -1000, -1, 0, 1, 86_400_000])
TEXTS = ["", "it's", 'a "b"', "a\\", "x' OR 'a' = 'a", "é\n%"]
ORDERED_VALUES = [
    pl.Series([-128, -1, 0, 1, 126, 127], dtype=pl.Int8),
    pl.Series([0, 1, 2**53, 2**53 + 1, 2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
    pl.Series([-(2**100), 0, 1, 2**100, 2**100 + 1, 2**101], dtype=pl.Int128),
    pl.Series([-1e300, -0.1, 1e-300, 0.3, 0.1 + 0.2, 1e300]),
    *(pl.Series([-0.7, 0, 0.1, 0.7, 3, 1000], dtype=t) for t in (pl.Float16, pl.Float32)),
    pl.Series([Decimal(f"12345678901234567.1{i}") for i in range(6)]),
    *(TICKS.cast(pl.Duration(unit)) for unit in ("ms", "us", "ns")),
    *(TICKS.cast(pl.Datetime(unit)) for unit in ("ms", "us", "ns")),
    TICKS.cast(pl.Datetime("us", "UTC")),
    TICKS.cast(pl.Datetime("ns", "America/New_York")),
    (TICKS * 10**10).cast(pl.Duration("ms")),
    (TICKS + 1001).cast(pl.Time),
    pl.Series([-800_000, -1, 0, 20_000, 2_932_896, 2_932_897]).cast(pl.Date),
]
UNORDERED_VALUES = [
    *(pl.Series(TEXTS, dtype=dtype) for dtype in (pl.String, pl.Categorical, pl.Enum(TEXTS))),
    pl.Series(TEXTS).cast(pl.Binary),
]


def assert_planted_rows_are_selected(values, planted, name="x", **options):
    indices = np.repeat(np.arange(len(values)), 40)
    frame = pl.DataFrame({name: values[indices], "y": np.isin(indices, planted)})
    result = frame.prob.find_segments("y", **options)
    assert result["count", "total"].rows() == [(40 * len(planted),) * 2], result["segment"]
    assert_segments_select_totals(frame, result)


def get_dtype_name(values):
    return str(values.dtype)


@pytest.mark.parametrize("values", ORDERED_VALUES + UNORDERED_VALUES, ids=get_dtype_name)
def test_runs_of_values_and_missing_are_selected(values):
    for planted in [0], [1], [4], [5], [0, 1, 2], [2, 3], [4, 5], [6]:
        assert_planted_rows_are_selected(values.extend_constant(None, 1), planted)


@pytest.mark.parametrize("values", ORDERED_VALUES, ids=get_dtype_name)
def test_sets_of_discrete_values_are_selected(values):
    assert_planted_rows_are_selected(values, [0, 2, 4], bins={"x": None})


@pytest.mark.parametrize("planted", [[0], [2, 3], [4, 5], [0, 1, 2, 3]])
@pytest.mark.parametrize("bins", [None, {"x": None}])
def test_nan_is_missing_and_in_no_range(planted, bins):
    values = pl.Series([-1.0, 0.0, 1.0, 2.0, float("nan"), None])
    assert_planted_rows_are_selected(values, planted, bins=bins)


@pytest.mark.parametrize("planted", [[0], [1], [3], [2, 3]])
@pytest.mark.parametrize("bins", [None, {"x": None}])
def test_infinity_is_a_value(planted, bins):
    assert_planted_rows_are_selected(pl.Series([-np.inf, 0, 1, np.inf]), planted, bins=bins)


@pytest.mark.parametrize("name", ['a "b"', "it's", "^a.*$", "*", "", "a.b", "weight", "pattern"])
def test_any_column_name_is_quoted(name):
    assert_planted_rows_are_selected(pl.Series([True, False, None]), [1], name)


@pytest.mark.parametrize(
    ("start", "step", "expected"),
    [
        (0, 1, '"x" >= 700'),
        (0.0003, 0.001, '"x" >= 0.7'),
        (Decimal("0.03"), Decimal("0.10"), '"x" >= 70.00'),
        (dt.date(2020, 1, 1), dt.timedelta(1), """"x" >= DATE '2021-12-01'"""),
        (dt.timedelta(0), dt.timedelta(seconds=6), """"x" >= INTERVAL '70 minutes'"""),
        (
            dt.datetime(2020, 1, 1, 20, 7),
            dt.timedelta(hours=1),
            """"x" >= TIMESTAMP '2020-01-31 00:00:00'""",
        ),
    ],
)
def test_edges_of_a_quantity_are_round(start, step, expected):
    frame = pl.DataFrame({"x": [start + i * step for i in range(1000)]})
    result = frame.with_columns(y=pl.row_index() >= 700).prob.find_segments("y")
    assert result["segment"].to_list() == [expected]


@pytest.mark.parametrize("value_count", [2, 3, 9])
def test_shares_of_the_error_rate_sum_to_at_most_one(value_count):
    variable, codes = Variable("x", pl.Int64()), range(value_count + 1)
    binned = BinnedAxis(variable, tuple(range(value_count - 1)), NumericDomain(pl.Int64()))
    runs = [tuple(range(*bounds)) for bounds in combinations(codes, 2)] + [(value_count,)]
    sets = [subset for size in codes for subset in combinations(codes, size + 1)]
    categorical = CategoricalAxis(variable, pl.Series(range(value_count)))
    for axis, conditions in (binned, runs), (categorical, sets):
        costs = [Condition(SearchAxis(axis, False), each).cost for each in conditions]
        assert 0.45 < np.exp(np.negative(costs)).sum() <= 1
