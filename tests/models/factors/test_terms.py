"""Cell lookup and back-off."""

import math
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import polars_probest as pp
from tests.helpers import (
    FLOWERS,
    convert_table_to_dict,
    predict_probabilities,
)

CELLS = st.tuples(*[st.sampled_from([None, 0, 1, 2])] * 3)


@given(
    train=st.lists(st.tuples(CELLS, st.sampled_from("abc")), min_size=1, max_size=15),
    queries=st.lists(CELLS, min_size=1, max_size=10),
    padding=st.sampled_from([0, 8]),
    backend=st.sampled_from(["polars", "kernel"]),
)
def test_backoff_matches_oracle(train, queries, padding, backend):
    """`padding` adds constant features, which force the sparse lookup."""

    def create_frame(rows):
        columns = pl.DataFrame(rows, dict.fromkeys("uvw", pl.Int64), orient="row")
        return columns.with_columns(**{f"pad{i}": 0 for i in range(padding)})

    classifier = (
        create_frame([row for row, _ in train])
        .with_columns(y=pl.Series(y for _, y in train))
        .prob.classifier("y", model="joint", backend=backend)
    )
    actual = classifier.predict_proba(create_frame(queries), details=True).drop(classifier.features)
    for query, (*probabilities, support, backed_off) in zip(queries, actual.rows(), strict=True):
        kept = [i for i in range(3) if any(row[i] == query[i] for row, _ in train)]
        while not (labels := [y for row, y in train if all(row[i] == query[i] for i in kept)]):
            kept.pop()
        assert probabilities == [labels.count(label) / len(labels) for label in classifier.classes]
        assert (support, backed_off) == (len(labels), len(kept) < 3)


@pytest.mark.parametrize("alpha", [0, 1.5])
def test_joint_probabilities_equal_cond(alpha):
    frame = pl.DataFrame(FLOWERS)
    table = convert_table_to_dict(frame.prob.cond("Y", given="X", alpha=alpha))
    actual = predict_probabilities(frame.prob.classifier("Y", alpha=alpha, model="joint"), frame)
    assert actual.tolist() == [[table[x, 0], table[x, 1]] for x in frame["X"]]


def test_out_of_range_value_uses_nearest_occupied_bin(prob):
    classifier = prob({"x": [1.5, 1.5, 3.5], "y": list("aab")}).classifier("y", bins=range(6))
    actual = classifier.predict(
        pl.DataFrame({"x": [-math.inf, 0.5, 2.5, 4.5, 1e9, math.nan]}), details=True
    )
    assert actual["prediction"].to_list() == list("aaabba")
    assert actual["backed_off"].to_list() == [False, False, True, False, False, True]


def test_unequal_values_of_other_dtypes_are_unseen():
    classifier = pl.DataFrame({"x": [1, 2, 2], "y": list("abb")}).prob.classifier(
        "y", model="joint"
    )
    assert classifier.predict(pl.DataFrame({"x": [1.0, 1.5]}), details=True)[
        "backed_off"
    ].to_list() == [False, True]
    assert classifier.predict(pl.DataFrame({"x": [None]}))["prediction"].item() == "b"
    with pytest.raises(pp.ProbError, match="'x' was counted as Int64, but here it is String"):
        classifier.predict(pl.DataFrame({"x": ["1"]}))


def test_last_time_bin_is_not_extrapolated():
    day = np.arange(3000) // 10
    days = pl.Series([date(2024, 1, 1) + timedelta(int(d)) for d in day])
    frame = pl.DataFrame({"day": days, "a": 0, "b": 0, "y": day // 30 % 2})
    future = {"day": [date(2030, 1, 1)], "a": 0, "b": 0}
    assert predict_probabilities(frame.prob.classifier("y"), future)[0, 1] == approx(0.5, abs=0.15)
