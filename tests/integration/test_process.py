"""Behavior that depends on process-wide state. Each case runs in a new interpreter."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

PRELUDE = """
import sys, numpy as np, polars as pl, polars_probest as pp
generator = np.random.default_rng(0)
frame = pl.DataFrame({"x": generator.normal(size=300_000), "k": generator.integers(0, 9, 300_000)})
frame = frame.with_columns(y=pl.col("x") > 0, word=pl.col("k").cast(pl.String))
"""


def run_script(code, prelude=PRELUDE, **environment):
    """Run `prelude` and `code` in a subprocess, and return its output split at whitespace."""
    process = subprocess.run(
        [sys.executable, "-W", "error", "-c", prelude + code],
        capture_output=True,
        text=True,
        timeout=200,
        env=os.environ | {name: str(value) for name, value in environment.items()},
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.split()


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@pytest.mark.parametrize("thread_count", [1, 2])
def test_concurrent_and_nested_plans_do_not_deadlock(engine, thread_count, tmp_path):
    code = f"""
def print_total(plans, column):
    print(sum(table[column].sum() for table in pl.collect_all(plans, engine={engine!r})))

frame[:1000].write_parquet(path := {str(tmp_path / "rows.parquet")!r})
print_total([pl.scan_parquet(path).prob.hist("x", bins=5) for _ in range(600)], "count")
two_chunks = pl.concat([frame, frame], rechunk=False)
for backend in "polars", "kernel":
    classifier = frame[:2000].prob.classifier("y", model="naive", backend=backend)
    predicted = [classifier.predict(rows.lazy()) for rows in (frame, frame, two_chunks)]
    print_total([plan.select(n=pl.col("prediction").len()) for plan in predicted], "n")
    print_total([classifier.explain(frame.lazy()).select(n=pl.len()) for _ in range(2)], "n")
    ordered = [plan.sort("k") for plan in predicted]
    print_total([p.prob.hist("x", given="prediction", backend=backend) for p in ordered], "count")
    print_total([p.prob.cond("y", given="word", backend=backend) for p in predicted], "count")
    table = frame.lazy().prob.hist("x", bins=5, backend=backend)
    print_total([table.prob.hist("prob", bins=2, weights="count")] * 3, "count")

    def fit_and_count(rows):
        fitted = rows.prob.classifier("y", model="naive", backend=backend)
        return fitted.predict(rows).prob.hist("x", backend=backend).select("count")

    schema = {{"count": pl.Int64}}
    nested = [two_chunks.lazy().map_batches(fit_and_count, schema=schema) for _ in range(3)]
    print_total(nested, "count")
"""
    backend_totals = [1_200_000, 2_400_000, 1_200_000, 1_200_000, 900_000, 1_800_000]
    assert [*map(float, run_script(code, POLARS_MAX_THREADS=thread_count))] == [
        600_000,
        *backend_totals,
        *backend_totals,
    ]


def test_deferred_table_uses_full_thread_pool():
    code = """
def print_thread_count(values):
    print(pl.thread_pool_size())
    return values

variable = pl.col("x").map_batches(print_thread_count, pl.Float64)
frame.lazy().prob.hist(variable, bins=5).collect(engine="streaming")
"""
    assert run_script(code, POLARS_MAX_THREADS=3) == ["3"]


KERNEL_SCRIPT = """
large = pl.concat([frame] * 20)
classifier = frame[:2000].prob.classifier("y", model="naive")
for _ in range(6):
    assert large.prob.cond("y", given="word")["count"].sum() == large.height
    assert large.lazy().select(pl.all()).prob.distribution("x", bins={"x": 4}).total == large.height
    expected = classifier.with_options(backend="polars").predict(frame)
    assert classifier.predict(frame).equals(expected)
try:
    print(frame.prob.joint("k", backend="kernel").equals(frame.prob.joint("k", backend="polars")))
except pp.ProbError as error:
    print('backend="auto"' in str(error))
"""


def test_auto_backend_tolerates_broken_numba(tmp_path):
    assert run_script(KERNEL_SCRIPT, NUMBA_DISABLE_JIT=1) == ["True"]
    assert run_script("np.__version__ = '99.0'" + KERNEL_SCRIPT) == ["True"]
    locator_setting = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    assert run_script(KERNEL_SCRIPT, **locator_setting, NUMBA_CACHE_DIR=os.devnull + "/cache") == [
        "True"
    ]
    run_script('frame.prob.joint("word", backend="kernel")', NUMBA_CACHE_DIR=tmp_path)
    cache_files = [*tmp_path.rglob("*.nb?")]
    assert cache_files
    for file in cache_files:
        file.write_bytes(file.read_bytes()[:40])
    assert run_script(KERNEL_SCRIPT, NUMBA_CACHE_DIR=tmp_path) == ["True"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("backend", ["polars", "kernel"])
def test_scan_memory_is_bounded_under_in_memory_engine_affinity(backend, tmp_path):
    values = np.random.default_rng(0).normal(size=1_000_000)
    pl.DataFrame({"x": values}).write_parquet(path := tmp_path / "rows.parquet")
    code = f"""
import re
pl.Config.set_engine_affinity("in-memory")
for file_count in 5, 60:
    scan = pl.scan_parquet([{str(path)!r}] * file_count)
    scan.prob.distribution("x", bins={{"x": 10}}, backend={backend!r})
    print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""
    small_peak_kib, large_peak_kib = map(int, run_script(code, POLARS_MAX_THREADS=2))
    assert large_peak_kib - small_peak_kib < 55 * values.nbytes / 1024 / 3


@pytest.mark.parametrize(
    "setting",
    [
        "sys.stderr.close()",
        "sys.stderr = None",
        "sys.stderr = type('Log', (), {'write': len, 'flush': int})()",
        "sys.modules['ipykernel'] = sys",
    ],
)
def test_progress_bar_has_no_side_effects(setting):
    code = f"""
import multiprocessing
{setting}
print(frame.lazy().select(pl.all()).prob.distribution("x", bins={{"x": "auto"}}).total)
multiprocessing.set_start_method("spawn")
"""
    assert run_script(code) == ["300000"]


def test_long_scan_loads_kernel_during_call():
    code = """
from polars_probest.execution.config import ExecutionConfig, use_config
(context := use_config(ExecutionConfig(kernel_load_call_size=10_000_000))).__enter__()
rows = pl.concat([frame] * 30).lazy().select(pl.all())
options = {"model": "naive", "bins": {"x": [-1.0, 0, 1], "k": None}}
expected = rows.prob.classifier("y", backend="polars", **options)
print("numba" in sys.modules)
result = rows.prob.classifier("y", **options)
print("numba" in sys.modules, all(map(pl.DataFrame.equals, result.tables, expected.tables)))
"""
    assert run_script(code, POLARS_MAX_THREADS=2) == ["False", "True", "True"]


MINIMAL_PRELUDE = "import sys, polars as pl, polars_probest"


def test_optional_packages_are_not_imported():
    packages = {"numpy", "numba", "pyarrow", "altair", "sklearn", "dask", "scipy"}
    print_imported = f"print(*{packages} & set(sys.modules), '|')"
    code = f"""
{print_imported}
frame = pl.DataFrame({{"x": [0.5, 1.5] * 500, "y": [0, 1] * 500}})
frame.prob.hist("x", given="y"), frame.prob.classifier("y").predict(frame)
{print_imported}
"""
    assert run_script(code, MINIMAL_PRELUDE) == ["|", "numpy", "|"]


def test_table_does_not_import_models_or_serialization():
    code = """
pl.DataFrame({"x": [0, 1]}).prob.rate("x")
print(*{"polars_probest.models", "polars_probest.serialization"} & set(sys.modules))
"""
    assert not run_script(code, MINIMAL_PRELUDE)


def test_kernel_is_loaded_by_second_large_call():
    code = """
frame = pl.select(x=(pl.int_range(20_000_000) % 3).cast(pl.Int8))
for rows in frame.lazy().select(pl.all()), frame:
    rows.prob.distribution("x", bins={"x": "auto"})
    print("numba" in sys.modules)
"""
    assert run_script(code, MINIMAL_PRELUDE) == ["False", "True"]


def test_without_numba_auto_backend_counts_and_kernel_backend_names_extra():
    code = """
sys.modules["numba"] = None
frame = pl.select(x=pl.repeat(1, 20_000_000, dtype=pl.Int8))
print(frame.prob.marginal("x")["count"].item())
try:
    frame.prob.marginal("x", backend="kernel")
except ImportError as error:
    print("polars_probest[fast]" in str(error))
"""
    assert run_script(code, MINIMAL_PRELUDE) == ["20000000", "True"]
