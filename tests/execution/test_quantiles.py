"""Every execution path of `compute_group_quantiles` equals NumPy's `inverted_cdf`."""

import numpy as np
import polars as pl
import pytest

from polars_probest import ProbError
from polars_probest.execution import quantiles, rank_search, value_counts
from polars_probest.execution.executor import fit_axes
from polars_probest.execution.scan import Scan
from polars_probest.schema.variables import resolve_variables
from tests.execution.helpers import create_batched_frame
from tests.helpers import create_streaming_frame

LEVELS = [0, 0.07, 0.25, 0.1 + 0.2, 0.5, 0.99, 1]
ROW_COUNT = 3000

COUNTS, GROUP_COUNTS = "value counts", "group counts"
HISTOGRAM, REFINEMENT = "QuantileHistogramAggregator", "RefinementAggregator"

NO_SELECTION = {"max_selection_level_count": 0, "value_sample_row_count": 200}
NO_COUNTS = NO_SELECTION | {"max_value_count_cell_count": 0}
PATH_CONFIGS = {
    "selection": {},
    "counts": NO_SELECTION | {"min_rows_per_value_count_cell": 1e-9},
    "histogram": NO_COUNTS,
    "refinement": NO_COUNTS | {"max_buffered_quantile_row_count": 0},
}


def compute_expected_quantiles(frame, levels=LEVELS, weights=None):
    """Apply NumPy to the row indices of each sorted group, which works for every dtype."""
    frame = frame.filter(pl.col("x").is_not_null() & (pl.col(weights) > 0 if weights else True))
    groups = frame.sort("g", "x", nulls_last=True).partition_by("g")
    levels = np.broadcast_to(levels, (len(groups), np.shape(levels)[-1]))
    expected = []
    for group, group_levels in zip(groups, levels, strict=True):
        row_weights = group[weights].to_numpy() if weights else None
        indices = np.arange(group.height)
        indices = np.quantile(indices, group_levels, method="inverted_cdf", weights=row_weights)
        expected.append(group["x"].gather(indices))
    return pl.concat(expected)


def assert_quantiles_match_numpy(source, weights=None, backend="auto"):
    plan = source.prob.quantiles("x", LEVELS, "g", weights=weights, backend=backend).lazy()
    table = plan.collect()
    assert table.schema == plan.collect_schema()
    expected = compute_expected_quantiles(source.lazy().collect(), LEVELS, weights)
    assert table["quantile"].equals(expected, check_dtypes=True)
    return table


@pytest.fixture
def passes(monkeypatch):
    """Record the name of each pass over the rows. Selection makes none."""
    names = []

    def record_calls(module, function_name, get_pass_name):
        function = getattr(module, function_name)

        def call_function(*arguments):
            names.append(get_pass_name(arguments[-1]))
            return function(*arguments)

        monkeypatch.setattr(module, function_name, call_function)

    record_calls(value_counts, "count_tables", lambda _: COUNTS)
    record_calls(rank_search, "count_grouping_sets", lambda _: GROUP_COUNTS)
    record_calls(rank_search, "run_aggregator", lambda aggregator: type(aggregator).__name__)
    return names


@pytest.fixture(params=PATH_CONFIGS)
def path(request, configure):
    configure(**PATH_CONFIGS[request.param])
    return request.param


def create_columns():
    random = np.random.default_rng(0)
    normal = random.normal(size=ROW_COUNT)
    integers = pl.Series(random.integers(0, 10**6, ROW_COUNT))
    extremes = [-np.inf, -1e308, -0.0, 0, 5e-324, np.inf]
    return {
        "float64": pl.Series(normal),
        "float32": pl.Series(normal, dtype=pl.Float32),
        "float16": pl.Series(normal).cast(pl.Float16),
        "ties": pl.Series(normal.round()),
        "large float32 ties": pl.Series(2**25 + 4 * normal.round(), dtype=pl.Float32),
        "constant": pl.Series([7] * ROW_COUNT, dtype=pl.UInt8),
        "extremes": pl.Series(random.choice(extremes, ROW_COUNT)),
        "clustered": pl.Series(np.where(normal > 2, 1e300 * normal, 1 + 1e-13 * normal)),
        "sorted": integers.sort(),
        "int8": (integers % 256 - 128).cast(pl.Int8),
        "int64": pl.Series(random.integers(-(2**63), 2**63 - 1, ROW_COUNT)),
        "large int64": integers + 2**62,
        "uint64": pl.Series(2**64 - 1 - integers.to_numpy().astype(np.uint64)),
        "int128": pl.Series([(v - 500_000) * 2**107 + v for v in integers], dtype=pl.Int128),
        "decimal": (integers / 100).cast(pl.Decimal(12, 2)),
        "datetime": (integers + 17 * 10**17).cast(pl.Datetime("ns", "Asia/Tokyo")),
        "date": (integers % 9999).cast(pl.Date),
        "duration": (integers - 500).cast(pl.Duration("ms")),
        "time": integers.cast(pl.Time),
    }


COLUMNS = create_columns()


def create_frame(values):
    random = np.random.default_rng(1)
    groups = pl.Series(["a", "b", None]).gather(random.integers(0, 3, len(values)))
    return pl.DataFrame({"g": groups, "x": values, "n": random.integers(0, 4, len(values))})


@pytest.mark.parametrize("name", COLUMNS)
def test_every_dtype_matches_numpy(path, name):
    column = COLUMNS[name]
    frame = create_frame(column if name == "float16" else column.clone().scatter([5, 77], None))
    for weights in None, "n":
        for backend in "kernel", "polars":
            assert_quantiles_match_numpy(create_streaming_frame(frame), weights, backend)
    expected = compute_expected_quantiles(frame.with_columns(g=0))
    for source in frame, create_streaming_frame(frame):
        ungrouped = source.prob.quantiles("x", LEVELS).lazy().collect()["quantile"]
        assert ungrouped.equals(expected, check_dtypes=True)


def test_config_forces_each_path(path, passes):
    assert_quantiles_match_numpy(create_frame(COLUMNS["ties"]))
    expected = {
        "selection": [],
        "counts": [COUNTS],
        "histogram": [HISTOGRAM],
        "refinement": [HISTOGRAM, REFINEMENT],
    }
    assert passes == expected[path]


@pytest.mark.parametrize(
    ("given", "is_lazy", "name", "config", "expected"),
    [
        ("g", True, "float64", {"max_selection_rows_per_group": 1000}, []),
        ("g", True, "float64", {"max_selection_rows_per_group": 999}, [HISTOGRAM]),
        ("g", False, "float64", {"max_materialized_quantile_row_count": 2999}, [HISTOGRAM]),
        (None, False, "float64", {}, []),
        (None, True, "float64", {}, []),
        (None, True, "float64", {"max_materialized_quantile_row_count": 2999}, [HISTOGRAM]),
        (None, False, "ties", {}, []),
        (None, False, "ties", {"min_kernel_row_count": 0, "kernel_load_job_size": 0}, [COUNTS]),
        (None, False, "ties", {"max_materialized_quantile_row_count": 2999}, [COUNTS]),
        ("g", False, "ties", {}, [COUNTS]),
        (None, False, "large int64", {}, [HISTOGRAM]),
    ],
)
def test_selection_limits(configure, passes, given, is_lazy, name, config, expected):
    configure(max_selection_row_count=200, min_value_count_row_count=10, **config)
    frame = create_frame(COLUMNS[name])
    source = create_streaming_frame(frame) if is_lazy else frame
    table = source.prob.quantiles("x", LEVELS, given).lazy().collect()
    assert passes == expected
    grouped_frame = frame if given else frame.with_columns(g=0)
    assert table["quantile"].equals(compute_expected_quantiles(grouped_frame))


def test_clustered_values_need_several_refinement_passes(configure, passes):
    configure(**PATH_CONFIGS["refinement"])
    values = np.append(np.zeros(1000), 1 + 1e-9 * np.random.default_rng(0).random(20_000))
    assert_quantiles_match_numpy(create_streaming_frame(pl.DataFrame({"g": 0, "x": values})))
    assert passes[:3] == [HISTOGRAM, REFINEMENT, REFINEMENT]


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_fractional_weights_match_numpy(path, scale):
    random = np.random.default_rng(2)
    frame = create_frame(COLUMNS["float64"].round(1))
    frame = frame.with_columns(w=random.random(ROW_COUNT) * scale)
    assert_quantiles_match_numpy(frame, "w")


def test_rounded_weight_sums_preserve_ties(prob, path):
    table = prob({"x": range(10), "w": 0.1}).quantiles("x", [0.3, 0.8], weights="w")
    assert table["quantile"].to_list() == [2, 7]


@pytest.mark.parametrize("weights", [None, "n"])
def test_levels_may_differ_per_group(path, weights):
    frame = create_frame(COLUMNS["float64"].round(1))
    # This group has no values, so it has no row of levels.
    frame = pl.concat([pl.DataFrame([("aa", None, 1)], frame.schema, orient="row"), frame])
    levels = np.array([[0.1, 0.5], [1, 0.3], [0.77, 0]])
    scan = Scan.from_frame(frame, weights)
    variables = resolve_variables("variables", ["g", "x"], scan.schema)
    scan = scan.select_variables(variables, variables[1:])
    groups, values = quantiles.compute_group_quantiles(scan, fit_axes(scan, {})[:1], levels)
    assert groups.to_series().to_list() == ["a", "b", None]
    assert values.equals(compute_expected_quantiles(frame, levels, weights))


@pytest.mark.parametrize(
    ("order", "expected_passes"),
    [
        ("random", [HISTOGRAM]),
        ("by value", [HISTOGRAM, REFINEMENT]),
        ("by group", [HISTOGRAM, GROUP_COUNTS, HISTOGRAM]),
    ],
)
def test_scan_of_many_batches(tmp_path, configure, passes, order, expected_passes):
    configure(max_selection_level_count=0, max_materialized_value_count=0)
    random, row_count = np.random.default_rng(3), 600_000
    groups = random.integers(0, 9, row_count)
    if order == "by group":
        groups = (900 * np.linspace(0, 1, row_count) ** 4).astype(int)
    values = random.lognormal(groups % 3) + np.arange(row_count) * (order == "by value")
    file_path = tmp_path / "rows.parquet"
    pl.DataFrame({"g": groups, "x": values}).write_parquet(file_path, row_group_size=50_000)
    assert_quantiles_match_numpy(pl.scan_parquet(file_path))
    assert passes == expected_passes


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
@pytest.mark.parametrize("backend", ["polars", "kernel"])
def test_groups_absent_from_sample(path, passes, dtype, backend):
    groups = pl.Series([0] * 2000 + [None, 7, -3] * 100).cast(dtype)
    frame = pl.DataFrame({"g": groups, "x": COLUMNS["float64"][: len(groups)]})
    assert_quantiles_match_numpy(create_streaming_frame(frame), backend=backend)
    assert (GROUP_COUNTS in passes) == (path in ("histogram", "refinement"))


@pytest.mark.parametrize("weights", [None, "n"])
@pytest.mark.parametrize("dtype", [pl.Int8, pl.Float32, pl.Float64, pl.Date, pl.Decimal(9, 2)])
@pytest.mark.parametrize("late_values", [[], [127], [0.5] * 3000])
def test_discrete_values_absent_from_sample(prob, configure, weights, dtype, late_values):
    configure(**NO_SELECTION)
    values = pl.Series(
        [*np.random.default_rng(4).integers(-2, 3, 3000).astype(float), *late_values]
    )
    frame = create_frame(values.cast(pl.Int32 if dtype == pl.Date else dtype).cast(dtype))
    table = prob(frame).quantiles("x", LEVELS, "g", weights=weights)
    expected = compute_expected_quantiles(frame, LEVELS, weights)
    assert table["quantile"].equals(expected, check_dtypes=True)
    assert table["total"].sum() == len(LEVELS) * (frame["n"].sum() if weights else frame.height)


@pytest.mark.parametrize("backend", ["polars", "kernel"])
@pytest.mark.parametrize(
    ("late_value_count", "expected_passes"), [(10, [COUNTS]), (5000, [COUNTS, HISTOGRAM])]
)
def test_counting_stops_if_column_proves_continuous(
    configure, passes, backend, late_value_count, expected_passes
):
    configure(**NO_SELECTION, max_value_count_cell_count=100)
    values = [0.0, 2.0] * 2000 + [*np.random.default_rng(0).normal(size=late_value_count)]
    frame = pl.DataFrame({"g": 0, "x": values})
    source = create_batched_frame(frame, 1000)
    assert_quantiles_match_numpy(source, backend=backend)
    assert [name for name in passes if name != REFINEMENT] == expected_passes


def test_nondeterministic_plan_is_executed_once(configure):
    configure(**PATH_CONFIGS["refinement"])
    values = np.random.default_rng(0).random((5, 9999))
    draws = iter(values)
    noise = pl.col("x").map_batches(lambda _: pl.Series(next(draws)), pl.Float64)
    table = pl.LazyFrame({"x": range(9999)}).select(noise).prob.quantiles("x", LEVELS).collect()
    assert table["quantile"].to_list() == [*np.quantile(values[0], LEVELS, method="inverted_cdf")]


@pytest.mark.parametrize("change", [pl.col("x") + 1, pl.col("g") + "new"])
def test_file_modified_between_passes_raises(tmp_path, configure, monkeypatch, change):
    configure(**PATH_CONFIGS["refinement"], max_materialized_value_count=0)
    frame, file_path = create_frame(COLUMNS["float64"]), tmp_path / "rows.csv"
    frame.write_csv(file_path)
    run_aggregator = rank_search.run_aggregator

    def run_and_modify_file(scan, aggregator):
        result = run_aggregator(scan, aggregator)
        frame.with_columns(change).write_csv(file_path)
        return result

    monkeypatch.setattr(rank_search, "run_aggregator", run_and_modify_file)
    with pytest.raises(ProbError, match="changed in between"):
        pl.scan_csv(file_path).prob.quantiles("x", LEVELS, "g").collect()
