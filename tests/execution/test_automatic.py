import datetime as dt

import numpy as np
import polars as pl
import pytest

import polars_probest as pp
from polars_probest.execution.automatic import fit_automatic_axes, select_automatic_variables
from polars_probest.execution.executor import count_grouping_sets
from polars_probest.execution.scan import Scan
from polars_probest.schema.axis import BinnedAxis
from polars_probest.schema.variables import Variable


def count_automatically(frame, bins=None, **options):
    scan, specs = select_automatic_variables(Scan.from_frame(frame), None, bins)
    return count_grouping_sets(scan, [(a,) for a in fit_automatic_axes(scan, specs, **options)])


def test_default_variables_omit_nested_excluded_and_weight_columns():
    frame = pl.DataFrame({"a": [1], "tags": [[1]], "event": [True], "w": [2], "b": ["x"]})
    event = Variable("event", pl.Boolean())
    scan, specs = select_automatic_variables(Scan.from_frame(frame, "w"), None, None, [event])
    assert ([variable.name for variable in scan.variables], specs) == (["a", "b", "event"], {})
    with pytest.raises(pp.ProbError, match="'tags' has the nested dtype"):
        select_automatic_variables(Scan.from_frame(frame), "tags", None)
    with pytest.raises(pp.ProbError, match="none of the columns 'tags'"):
        select_automatic_variables(Scan.from_frame(frame[["tags"]]), None, None)


def test_only_quantities_with_many_or_unrepeated_values_are_binned():
    index = np.arange(200)
    columns = {
        "integer": index % 32,
        "rating": index % 5 / 2,
        "text": index.astype(str),
        "empty": pl.Series([None] * 200, dtype=pl.Float64),
        "declared": index,
        "amount": index % 33,
        "sparse": [0.5, 0.7, 0.9] + [None] * 197,
        "day": [dt.date(2020, 1, 1) + dt.timedelta(int(i)) for i in index],
    }
    axes = [t.axes[0] for t in count_automatically(pl.DataFrame(columns), {"declared": None})]
    assert [a.name for a in axes if isinstance(a, BinnedAxis)] == ["amount", "sparse", "day"]


@pytest.mark.parametrize("dtype", [pl.Int32, pl.Float32, pl.Float64, pl.Decimal(9, 2)])
@pytest.mark.parametrize("dominant_value", [0, 45, 100])
def test_dominant_value_has_its_own_bin(dtype, dominant_value):
    values = [dominant_value] * 900 + [value for value in range(1, 92) if value != 45]
    [table] = count_automatically(pl.DataFrame({"x": values}).cast(dtype))
    *other_counts, dominant_count = table.frame["count"].sort()
    assert dominant_count == 900
    assert max(other_counts) == 10


def test_extra_levels_split_bins():
    frame = pl.DataFrame({"x": np.arange(1000)})
    [table] = count_automatically(frame, bin_count=2, extra_levels=[0.99])
    assert table.axes[0].edges == (0, 500, 990, 1000)
