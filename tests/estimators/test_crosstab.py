"""`crosstab`, against pandas."""

from datetime import timedelta

import pandas as pd
import polars as pl
import pytest
from pytest import approx

import polars_probest as pp
from tests.helpers import FLOWERS, PENGUIN_EDGES, PENGUINS


@pytest.mark.parametrize("margins", [False, True])
@pytest.mark.parametrize(
    ("ours", "theirs"), [("all", "all"), ("rows", "index"), ("columns", "columns"), (None, False)]
)
def test_crosstab_agrees_with_pandas(prob, ours, theirs, margins):
    table = prob(FLOWERS).crosstab("X", "Y", normalize=ours, margins=margins)
    expected = pd.crosstab(
        pd.Series(FLOWERS["X"]), pd.Series(FLOWERS["Y"]), normalize=theirs, margins=margins
    )
    assert table.columns == ["X", *map(str, expected.columns)]
    assert [*map(str, table["X"])] == [*map(str, expected.index)]
    assert table.drop("X").to_numpy() == approx(expected.to_numpy())


def test_crosstab_headings():
    binned = pl.DataFrame(PENGUINS).prob.crosstab("Y", "X", bins={"X": PENGUIN_EDGES[1:-1]})
    assert binned.columns == ["Y", "< 7.0", "[7.0, 10.0)", "[10.0, 13.0)", ">= 13.0"]
    clashing = pl.DataFrame({"*": [1] * 4, "b": ["null", None, "All", "*"]}).prob.crosstab(
        "*", "b", None, True
    )
    assert clashing.columns == ["*", "*_", "All", "null", "null_", "All_"]
    assert clashing.row(0) == ("1", 1, 1, 1, 1, 4)
    assert pl.DataFrame(FLOWERS).clear().prob.crosstab("X", "Y").shape == (0, 1)
    with pytest.raises(pp.ProbError, match="use `joint`"):
        pl.DataFrame({"a": 0, "b": range(20_000)}).prob.crosstab("a", "b")


@pytest.mark.parametrize(
    ("keys", "margins", "expected"),
    [
        (["All", "Some"], True, ["All", "Some", "All_"]),
        (["All", "Some"], "Total", ["All", "Some", "Total"]),
        ([timedelta(1), timedelta(2)], True, ["1 day, 0:00:00", "2 days, 0:00:00", "All"]),
        ([b"\xff", None], True, ["b'\\xff'", None, "All"]),
        ([[1], [2]], True, ["[1]", "[2]", "All"]),
    ],
)
def test_margins_keep_the_keys_distinct(prob, keys, margins, expected):
    table = prob({"k": keys, "y": [0, 1]}).crosstab("k", "y", None, margins)
    assert table["k"].to_list() == expected
    assert table[:, -1].to_list() == [1, 1, 2]
