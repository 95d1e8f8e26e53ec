"""`pdf` gives the same column from the kernel as from the plan."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from polars_probest.execution.factor import Factor
from tests.execution.helpers import allow_function_fixtures, draw_frame_and_edges


@allow_function_fixtures
@given(
    frame_and_edges=draw_frame_and_edges(),
    options=st.sampled_from([{}, {"given": "key"}, {"given": "x"}, {"variables": "key"}]),
    dtype=st.sampled_from([pl.Float64, pl.Float32]),
)
def test_kernel_equals_plan(configure, frame_and_edges, options, dtype):
    configure(min_kernel_row_count=0, kernel_load_job_size=0)
    frame, edges = frame_and_edges
    distribution = frame[::2].prob.distribution("key", "x", bins={"x": edges})
    rows = frame.cast({"x": dtype})
    expected = distribution.pdf(rows.lazy(), **options).collect()
    assert_frame_equal(distribution.pdf(rows, **options), expected, check_exact=True)


@pytest.mark.parametrize(("min_kernel_row_count", "expected_call_count"), [(0, 1), (4, 0)])
def test_kernel_is_used_from_min_row_count(
    configure, monkeypatch, min_kernel_row_count, expected_call_count
):
    configure(min_kernel_row_count=min_kernel_row_count, kernel_load_job_size=0)
    calls, gather_column = [], Factor.gather_column
    monkeypatch.setattr(
        Factor, "gather_column", lambda *arguments: calls.append(1) or gather_column(*arguments)
    )
    frame = pl.DataFrame({"x": [0.5, 0.5, 3.0]})
    densities = frame.prob.distribution("x", bins=[0, 1, 5]).pdf(frame)["pdf"]
    assert densities.to_list() == pytest.approx([2 / 3, 2 / 3, 1 / 12])
    assert len(calls) == expected_call_count
