"""Tests of `polars_probest.plot.calls`."""

import pytest

from polars_probest.execution.spill import SpilledRows
from polars_probest.plot import calls
from tests.plot.frames import create_event_frame


@pytest.mark.parametrize(
    ("is_deterministic", "expected_columns"), [(True, []), (False, [["event", "group", "weight"]])]
)
def test_only_used_columns_of_nondeterministic_plan_are_spilled(
    monkeypatch, is_deterministic, expected_columns
):
    spilled_columns = []

    def record_spill(plan):
        spilled_columns.append(plan.collect_schema().names())
        return SpilledRows(plan)

    monkeypatch.setattr(calls, "SpilledRows", record_spill)
    frame = create_event_frame(a=(1, 4), b=(3, 4)).with_columns(weight=2, unused=0)
    plan = frame.lazy() if is_deterministic else frame.lazy().map_batches(lambda batch: batch)
    chart = plan.prob.plot.rate("event", "group", weights="weight")
    assert spilled_columns == expected_columns
    assert chart.to_dict() == frame.prob.plot.rate("event", "group", weights="weight").to_dict()
