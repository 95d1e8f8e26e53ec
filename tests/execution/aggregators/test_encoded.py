"""Every aggregator turns an event into the same measures."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_probest as pp
from polars_probest.execution.weights import SQUARE_SCALES
from tests.execution.helpers import (
    allow_function_fixtures,
    count_cells,
    count_expected_cells,
    record_aggregators,
)

AGGREGATORS = ["group_by", "dense", "sort"]
GROUPING_SETS = [["a", "b"]]


@st.composite
def draw_event_frame(draw):
    """Draw keys `a` and `b`, a nullable `event` and a `weight` whose sums are exact."""
    row = st.tuples(
        st.none() | st.integers(0, 2),
        st.none() | st.booleans(),
        st.sampled_from([None, 0, 1]),
        st.sampled_from([0.0, 0.25, 1.0, 3.0]),
    )
    rows = [(0, True, 1, 1.0), *draw(st.lists(row, min_size=1, max_size=30))]
    schema = {"a": pl.Int64, "b": pl.Boolean, "event": pl.Int64, "weight": pl.Float64}
    event_dtype = draw(st.sampled_from([pl.Boolean, pl.UInt8, pl.Int64]))
    return pl.DataFrame(rows, schema, orient="row").cast({"event": event_dtype})


@pytest.mark.parametrize(
    ("aggregator", "weights"),
    [*((name, None) for name in AGGREGATORS), ("group_by", "weight"), ("dense", "weight")],
)
@allow_function_fixtures
@given(frame=draw_event_frame())
def test_event_measures_equal_oracle(configure, aggregator, weights, frame):
    configure(forced_aggregator=aggregator)
    options = {"event": "event", "weights": weights}
    [expected] = count_expected_cells(frame, GROUPING_SETS, **options)
    with record_aggregators() as log:
        assert count_cells(frame, GROUPING_SETS, ["count", "event_count"], **options) == [expected]
    assert log.names == {aggregator} - {"group_by"}
    if log.names:
        assert log.sum_counts(aggregator) == sum(count for count, _ in expected.values())


@pytest.mark.parametrize("aggregator", ["group_by", "dense"])
@allow_function_fixtures
@given(frame=draw_event_frame())
def test_survey_measures_of_event_equal_oracle(configure, aggregator, frame):
    configure(forced_aggregator=aggregator)
    weight = pl.col("weight")
    row_measures = {"rows": weight > 0}
    row_measures |= {name: (weight * scale).pow(2) for name, scale in SQUARE_SCALES.items()}
    options = {"event": "event", "weights": "weight"}
    for name, measure in row_measures.items():
        result = count_cells(
            frame, GROUPING_SETS, [name, f"event_{name}"], weight_kind="survey", **options
        )
        measure_frame = frame.with_columns(weight=measure)
        assert result == count_expected_cells(measure_frame, GROUPING_SETS, **options)


@pytest.mark.parametrize("aggregator", AGGREGATORS)
@pytest.mark.parametrize("invalid_value", [2, -1, 2**32])
def test_event_value_other_than_0_and_1_is_rejected(configure, aggregator, invalid_value):
    configure(forced_aggregator=aggregator)
    frame = pl.DataFrame({"a": [0, 0, 1], "event": [1, invalid_value, 0]})
    with pytest.raises(pp.ProbError, match="'event' has other values"):
        count_cells(frame, [["a"]], event="event")


@pytest.mark.parametrize("aggregator", ["group_by", "dense"])
@pytest.mark.parametrize("event", [True, False, None])
@pytest.mark.parametrize("invalid_weight", [-1.0, float("nan"), float("inf"), None])
def test_invalid_weight_is_rejected_whatever_its_event(
    configure, aggregator, event, invalid_weight
):
    configure(forced_aggregator=aggregator)
    frame = pl.DataFrame({"a": 0, "event": [True, event], "weight": [5.0, invalid_weight]})
    with pytest.raises(pp.ProbError, match="'weight' must be finite and not negative"):
        count_cells(frame, [["a"]], event="event", weights="weight")
