"""`create_physical_plan`, by table of cases. No row is counted."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from polars_probest.execution.config import ExecutionConfig
from polars_probest.execution.kernel.status import KernelStatus, kernel_monitor
from polars_probest.execution.planner import PhysicalPlan, create_physical_plan
from polars_probest.execution.source import SourceStatistics
from tests.execution.helpers import create_request

ROW_COUNT = 100_000
INDEX = pl.int_range(ROW_COUNT)
FRAME = pl.select(
    small=INDEX % 5,
    string=(INDEX % 7).cast(pl.String),
    binary=(INDEX % 7).cast(pl.String).cast(pl.Binary),
    sparse=np.random.default_rng(0).integers(0, 10**9, ROW_COUNT),
    other_sparse=np.random.default_rng(1).integers(0, 10**12, ROW_COUNT),
    runs=INDEX // 20 * 10**6,
    x=INDEX / ROW_COUNT,
    flag=INDEX % 2 == 0,
)
DENSE_SET, SPARSE_SET = ["small", "string"], ["sparse", "small"]


def create_plan(
    grouping_sets=(DENSE_SET,),
    kind="memory",
    row_count=ROW_COUNT,
    has_sample=True,
    is_kernel_loaded=True,
    accepts_lazy_counts=False,
    thread_count=1,
    config=frozendict(),
    **request_options,
):
    request = create_request(FRAME, grouping_sets, **request_options)
    sample = request.scan.collect_rows().head(row_count or ROW_COUNT) if has_sample else None
    scan = replace(request.scan, config=ExecutionConfig(**config))
    request = replace(request, scan=scan, accepts_lazy_counts=accepts_lazy_counts)
    statistics = SourceStatistics(kind, row_count, sample, thread_count)
    status_before = kernel_monitor.status
    plan = create_physical_plan(request, statistics, KernelStatus(is_loaded=is_kernel_loaded))
    assert kernel_monitor.status == status_before
    return plan


def force_aggregator(name):
    return {"config": {"forced_aggregator": name}}


QUERY, DENSE, SORT = (
    PhysicalPlan("query"),
    PhysicalPlan("batches", "dense"),
    PhysicalPlan("batches", "sort"),
)
PROVISIONAL_STREAM = PhysicalPlan("stream", is_provisional=True)
SPARSE, STREAM = {"grouping_sets": [SPARSE_SET]}, {"kind": "stream"}
SEVERAL = {"grouping_sets": [DENSE_SET, ["small"]]}
LAZY = {"kind": "stream", "accepts_lazy_counts": True, "has_sample": False}
CASES = {
    "stored counts": ({"kind": "counts"}, PhysicalPlan("marginalize")),
    "partitions": ({"kind": "partitions"}, PhysicalPlan("partitions")),
    "few rows": ({"row_count": 1000}, QUERY),
    "few rows, several sets": ({"row_count": 1000} | SEVERAL, PhysicalPlan("batches")),
    "few rows, kernel backend": ({"row_count": 10, "backend": "kernel"}, DENSE),
    "too few rows for the kernel": ({"row_count": 30_000}, QUERY),
    "no sample yet": ({"has_sample": False}, PhysicalPlan("batches", is_provisional=True)),
    "few cells": ({}, DENSE),
    "few cells, several sets": (SEVERAL, DENSE),
    "few cells, weights": ({"weights": "x"}, DENSE),
    "few cells, event": ({"event": "flag"}, DENSE),
    "bins": ({"grouping_sets": [["x"]], "bins": {"x": [0, 0.5, 1]}}, DENSE),
    "kernel not loaded": ({"is_kernel_loaded": False}, QUERY),
    "polars backend": ({"backend": "polars"}, QUERY),
    "no keys": ({"grouping_sets": [[]], "event": "flag"}, QUERY),
    "dtype without dictionary": ({"grouping_sets": [["small", "binary"]]}, QUERY),
    "over the cell limit": ({"config": {"max_dense_cell_count": 20}}, QUERY),
    "within the memory limit": ({"config": {"max_dense_bytes": 2**12}}, DENSE),
    "threads exceed the memory limit": (
        {"config": {"max_dense_bytes": 2**12}, "thread_count": 64},
        QUERY,
    ),
    "sparse": (SPARSE, SORT),
    "sparse, kernel not loaded": (SPARSE | {"is_kernel_loaded": False}, SORT),
    "sparse, event": (SPARSE | {"event": "flag"}, SORT),
    "sparse, weights": (SPARSE | {"weights": "x"}, QUERY),
    "sparse, polars backend": (SPARSE | {"backend": "polars"}, QUERY),
    "sparse, string key": ({"grouping_sets": [["sparse", "string"]]}, QUERY),
    "sparse, index overflow": ({"grouping_sets": [["sparse", "other_sparse"]]}, QUERY),
    "sparse, long runs": ({"grouping_sets": [["runs"]], "is_kernel_loaded": False}, QUERY),
    "sparse, several sets": ({"grouping_sets": [SPARSE_SET, ["sparse"]]}, PhysicalPlan("batches")),
    "lazy result": (LAZY, PhysicalPlan("lazy_plan")),
    "lazy result, kernel backend": (LAZY | {"backend": "kernel"}, PROVISIONAL_STREAM),
    "lazy result, pending edges": (
        LAZY | {"grouping_sets": [["x"]], "bins": {"x": 5}},
        PROVISIONAL_STREAM,
    ),
    "stream before its first batch": (STREAM | {"has_sample": False}, PROVISIONAL_STREAM),
    "stream with a short batch": (STREAM | {"row_count": 100}, PROVISIONAL_STREAM),
    "stream, kernel not loaded": (STREAM | {"is_kernel_loaded": False}, PROVISIONAL_STREAM),
    "stream, few cells": (STREAM, PhysicalPlan("stream", "dense")),
    "stream, several sets": (STREAM | SEVERAL, DENSE),
    "stream, sparse": (STREAM | SPARSE, PhysicalPlan("stream", "sort")),
    "stream, polars backend": (STREAM | {"backend": "polars", "row_count": None}, QUERY),
    "long stream, polars backend": (
        STREAM | {"backend": "polars", "row_count": 10**9},
        PhysicalPlan("stream"),
    ),
    "forced group_by": (force_aggregator("group_by"), QUERY),
    "forced group_by, sparse": (force_aggregator("group_by") | SPARSE, QUERY),
    "forced dense": (
        force_aggregator("dense") | {"row_count": 9, "is_kernel_loaded": False},
        DENSE,
    ),
    "forced dense, sparse": (force_aggregator("dense") | SPARSE, QUERY),
    "forced sort": (force_aggregator("sort") | {"grouping_sets": [["small"]]}, SORT),
    "forced sort, string key": (force_aggregator("sort"), QUERY),
}


@pytest.mark.parametrize(("options", "expected"), CASES.values(), ids=list(CASES))
def test_plan_selection(options, expected):
    assert create_plan(**options) == expected


def test_only_grouping_sets_within_cell_budget_get_dictionaries():
    plan = create_plan([DENSE_SET, SPARSE_SET, ["binary"], ["small"]])
    assert [table is not None for table in plan.dictionaries] == [True, False, False, True]


def test_grouping_sets_share_dictionary_of_common_column():
    first, second = create_plan([["small", "string"], ["flag", "small"]]).dictionaries
    assert first[0] is second[1]
