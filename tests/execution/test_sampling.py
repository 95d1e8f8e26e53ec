"""Priority samples are bounded, reproducible and representative, and keep rare classes."""

import numpy as np
import polars as pl
import pytest

from polars_probest.execution.sampling import EXPANSION_WEIGHT, draw_sample, subsample_rows
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import WEIGHT
from polars_probest.schema.variables import Variable, resolve_variables
from tests.helpers import create_streaming_frame

ROW_COUNT, SAMPLE_SIZE, RARE_ROW_COUNT = 50_000, 2000, 20
FRAME = pl.select(x=pl.int_range(ROW_COUNT)).with_columns(
    y=pl.col("x") < RARE_ROW_COUNT, w=1 + 9 * (pl.col("x") >= ROW_COUNT // 2)
)
VARIABLES = resolve_variables("variables", ["x", "y"], FRAME.schema)
VALUE_KEY, CLASS_KEY = (variable.key for variable in VARIABLES)


def sample_frame(frame, weight_kind=None):
    scan = Scan.from_frame(frame, weight_kind and "w", weight_kind)
    return draw_sample(scan.select_variables(VARIABLES), CLASS_KEY, SAMPLE_SIZE)


def test_small_input_is_kept_in_canonical_order():
    sample = sample_frame(FRAME[:100].reverse())
    assert sample.contains_all_rows
    assert sample.rows[VALUE_KEY].to_list() == [*range(100)]


def test_sample_keeps_rare_class_and_extremes_of_all_rows():
    sample = sample_frame(FRAME)
    assert not sample.contains_all_rows
    assert SAMPLE_SIZE <= sample.rows.height <= SAMPLE_SIZE + RARE_ROW_COUNT
    assert sample.rows.filter(CLASS_KEY)[EXPANSION_WEIGHT].to_list() == [1] * RARE_ROW_COUNT
    assert sample.ranges["x"][:2] == (0, ROW_COUNT - 1)


@pytest.mark.parametrize("weight_kind", [None, "frequency", "survey", "probability"])
def test_sample_is_representative_and_independent_of_batching(configure, weight_kind):
    rows = sample_frame(FRAME, weight_kind).rows
    weights = FRAME["w"].to_numpy() if weight_kind else np.ones(ROW_COUNT)
    assert rows[EXPANSION_WEIGHT].sum() == pytest.approx(weights.sum(), rel=0.1)
    mean = np.average(rows[VALUE_KEY].to_numpy(), weights=rows[EXPANSION_WEIGHT].to_numpy())
    assert mean == pytest.approx(np.average(FRAME["x"].to_numpy(), weights=weights), rel=0.05)
    if weight_kind == "frequency":
        assert set(rows[WEIGHT]) == {1}

    configure(batch_row_count=1000, min_thread_row_count=1000)
    chunked = create_streaming_frame(pl.concat(FRAME.iter_slices(3001), rechunk=False))
    assert sample_frame(chunked, weight_kind).rows.equals(rows)


def test_subsample_rescales_expansion_weights():
    rows = subsample_rows(sample_frame(FRAME[:1000]).rows, 100)
    assert rows[EXPANSION_WEIGHT].to_list() == pytest.approx([10] * 100)


def test_sample_without_classes_has_only_variable_and_weight_columns():
    scan = Scan.from_frame(pl.DataFrame({"x": range(5000)}))
    rows = draw_sample(scan.select_variables([Variable("x", pl.Int64())]), None, 500).rows
    assert rows.columns == ["v:x", "weight", "row_weight", "expansion_weight"]
    assert rows["v:x"].n_unique() == 500
    assert 2250 < rows["v:x"].mean() < 2750
