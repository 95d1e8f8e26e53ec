"""Column summaries (extremes or a quantile sketch), from which bin edges are fitted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_probest.execution.aggregators.base import BatchOptions
from polars_probest.execution.drivers import summarize_batches
from polars_probest.execution.kernel.status import kernel_monitor
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import (
    COUNT,
    WEIGHT,
    compute_sample_size,
    is_known_distribution,
)
from polars_probest.schema.axis import BinnedAxis, FloatArray
from polars_probest.schema.binning.edges import fit_binned_axis
from polars_probest.schema.binning.sketch import MAX_BUCKET_COUNT, ColumnSummary, QuantileSketch
from polars_probest.schema.binning.specs import BinsByVariable, QuantileBins
from polars_probest.schema.numeric_domain import convert_to_physical
from polars_probest.schema.variables import Variable
lazy from polars_probest.execution.kernel.quantile_loops import compile_sketch_builder

# Both are keyed by variable name, and omit variables that have no finite value.
type ColumnSummaries = dict[str, ColumnSummary]
type _SketchesWithSums = dict[str, tuple[QuantileSketch, dict[str, float]]]

_LABEL = "finding edges"
# A batch stays in the CPU cache between `min` and `max`.
_EXTREMES_BATCHES = BatchOptions(max_row_count=2**18, is_unordered=True)
# Batches are large because each merge of sketches takes milliseconds.
_SKETCH_BATCHES = BatchOptions(max_row_count=2**24, min_row_count=2**19, is_unordered=True)


def fit_binned_axes(
    scan: Scan, specs: BinsByVariable, reads_rows: bool = True
) -> dict[str, BinnedAxis]:
    """Fit an axis to each variable of `scan` that `specs` bins; to no rows unless `reads_rows`."""
    binned = {v: spec for v in scan.variables if (spec := specs.get(v.name))}
    summaries = summarize_columns(scan, specs) if reads_rows else {}
    return {
        v.name: fit_binned_axis(v, spec, summaries.get(v.name), len(binned))
        for v, spec in binned.items()
    }


def summarize_columns(scan: Scan, specs: BinsByVariable) -> ColumnSummaries:
    """Compute the summary that `specs` requires for each variable of `scan`."""
    binned = {v: spec for v in scan.variables if (spec := specs.get(v.name))}
    variables = [
        v for v, spec in binned.items() if spec.required_summary != "nothing" and v.dtype != pl.Null
    ]
    if not variables:
        return {}
    # A summary skips its own variable's missing values, so a sole variable needs no filter.
    required = tuple(v for v in scan.required_variables if [v] != variables)
    scan = replace(scan, variables=tuple({*variables, *required}), required_variables=required)
    if all(binned[variable].required_summary != "sketch" for variable in variables):
        summarize = partial(compute_extremes, variables)
        return summarize_batches(scan, _LABEL, summarize, merge_extremes, _EXTREMES_BATCHES)
    bin_counts = [spec.bin_count for spec in binned.values() if isinstance(spec, QuantileBins)]
    return _summarize_with_sketches(scan, variables, 1 / (20 * max([100, *bin_counts])))


def _summarize_with_sketches(
    scan: Scan, variables: Sequence[Variable], max_proportion: float
) -> ColumnSummaries:
    """Sketch `variables`. Further passes split buckets with over `max_proportion` of the weight."""

    def run_pass(heavy_buckets: Mapping[str, QuantileSketch]) -> _SketchesWithSums:
        selected = [v for v in variables if v.name in heavy_buckets] or variables
        summarize = partial(_sketch_batch, scan.detach_source(), selected, heavy_buckets)
        merge = partial(_merge_sketch_states, heavy_buckets)
        return summarize_batches(scan, _LABEL, summarize, merge, _SKETCH_BATCHES)

    first_pass = run_pass({})
    sketches = {name: sketch for name, (sketch, _) in first_pass.items()}
    while heavy_buckets := {
        name: buckets
        for name, sketch in sketches.items()
        if len((buckets := sketch.find_heavy_buckets(max_proportion)).bucket_minima)
    }:
        refined = run_pass(heavy_buckets)
        if refined.keys() != heavy_buckets.keys():
            break  # The rows changed between passes.
        for name, (sub_buckets, _) in refined.items():
            sketches[name] = sketches[name].replace_buckets(heavy_buckets[name], sub_buckets)

    summaries = {}
    for name, sketch in sketches.items():
        _, sums = first_pass[name]
        is_known = is_known_distribution(scan.weights)
        size = sums["rows"] if is_known else compute_sample_size(scan.weights, sums)
        if size and scan.weights:
            sketch = replace(sketch, bucket_weights=sketch.bucket_weights / (sums[COUNT] / size))
        minimum, maximum = sketch.bucket_minima.item(0), sketch.bucket_maxima.item(-1)
        summaries[name] = ColumnSummary(minimum, maximum, sketch, size)
    return summaries


def _sketch_batch(
    scan: Scan,
    variables: Sequence[Variable],
    heavy_buckets: Mapping[str, QuantileSketch],
    batch: pl.DataFrame,
) -> _SketchesWithSums:
    """Sketch `variables` in `batch` and sum their weights; given `heavy_buckets`, split those."""
    state = {}
    for variable in variables:
        columns = [variable.key, WEIGHT] if scan.weights else [variable.key]
        values, rows = extract_finite_values(batch[columns], variable)
        if rows.is_empty():
            continue
        weights, sums = None, {"rows": float(rows.height), COUNT: float(rows.height)}
        if scan.weights:
            weights = rows[WEIGHT].to_numpy()
            measures = replace(scan.weights, needs_sample_size=True).build_extra_measures()
            sums |= rows.select(**{COUNT: WEIGHT}, **measures).sum().row(0, named=True)
        if buckets := heavy_buckets.get(variable.name):
            weights = np.ones(len(values)) if weights is None else weights
            sketch = buckets.split_buckets([QuantileSketch(values, values, weights)])
        else:
            sketch = _build_sketch(scan, values, weights)
        if len(sketch.bucket_minima):
            state[variable.name] = sketch, sums
    return state


def _merge_sketch_states(
    heavy_buckets: Mapping[str, QuantileSketch], states: Sequence[_SketchesWithSums]
) -> _SketchesWithSums:
    merged = {}
    for name, entries in _group_by_name(states).items():
        sketches, sums = zip(*entries, strict=True)
        merge = (
            heavy_buckets[name].split_buckets if heavy_buckets else QuantileSketch.merge_sketches
        )
        merged[name] = merge(sketches) if sketches[1:] else sketches[0], merge_weight_sums(sums)
    return merged


def _build_sketch(scan: Scan, values: NDArray[Any], weights: FloatArray | None) -> QuantileSketch:
    """Sketch finite `values`: by hashing in the kernel if they are many, the rest by sorting."""
    sketches, bit_count, block_size = [], 0, scan.config.sketch_block_row_count
    # A weighted sort is slower, so the kernel wins on fewer rows.
    job_size = len(values) if len(values) * (1 if weights is None else 4) >= block_size else 0
    status, hash_values = kernel_monitor.record_job(job_size, 1), None
    if status.should_use_kernel(scan.backend, job_size, scan.config):
        dtype = values.dtype
        hash_values = kernel_monitor.try_compile(
            scan.backend, lambda: compile_sketch_builder(dtype)
        )
    if hash_values:
        # A subset never needs more truncated bits than all the values.
        subset = values[:: 1 + len(values) // (3 * MAX_BUCKET_COUNT)]
        bit_count = QuantileSketch.from_values(subset).truncated_bit_count
        hashed, collisions = hash_values(values, weights, bit_count)
        sketches, values = [hashed], values[collisions]
        weights = None if weights is None else weights[collisions]
    for start in range(0, len(values), block_size):
        block = slice(start, start + block_size)
        block_weights = None if weights is None else weights[block]
        sketches.append(QuantileSketch.from_values(values[block], block_weights, bit_count))
        bit_count = sketches[-1].truncated_bit_count
    return QuantileSketch.merge_sketches(sketches) if hash_values or sketches[1:] else sketches[0]


def compute_extremes(variables: Sequence[Variable], rows: pl.DataFrame) -> ColumnSummaries:
    """Return the smallest and largest finite value in `rows` of each of `variables`."""
    extremes = {}
    for variable in variables:
        values = convert_to_physical(rows[variable.key])
        minimum: Any = values.min()
        maximum: Any = values.max()
        # Filtering triples the time, and infinities are rare.
        if minimum is not None and not (math.isfinite(minimum) and math.isfinite(maximum)):
            values = values.filter(values.is_finite())
            minimum, maximum = values.min(), values.max()
        if minimum is not None:
            extremes[variable.name] = ColumnSummary(minimum, maximum)
    return extremes


def merge_extremes(states: Sequence[ColumnSummaries]) -> ColumnSummaries:
    return {
        name: ColumnSummary(min(s.minimum for s in summaries), max(s.maximum for s in summaries))
        for name, summaries in _group_by_name(states).items()
    }


def extract_finite_values(
    rows: pl.DataFrame, variable: Variable
) -> tuple[NDArray[Any], pl.DataFrame]:
    """Return the finite physical values of `variable`, and the `rows` that contain them."""
    values = rows[variable.key]
    if values.dtype.is_float():
        if values.has_nulls() or not np.isfinite(values.to_numpy()).all():
            rows = rows.filter(values.is_finite())
    elif values.has_nulls():
        rows = rows.filter(values.is_not_null())
    values = convert_to_physical(rows[variable.key])
    if values.dtype in (pl.Int128, pl.UInt128):
        narrow = values.cast(pl.Int64, strict=False)
        return np.array(values.to_list(), object) if narrow.has_nulls() else narrow.to_numpy(), rows
    return values.to_numpy(), rows


def merge_weight_sums(partial_sums: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: sum(values) for name, values in _group_by_name(partial_sums).items()}


def _group_by_name[T](mappings: Sequence[dict[str, T]]) -> dict[str, list[T]]:
    names = dict.fromkeys(name for mapping in mappings for name in mapping)
    return {name: [mapping[name] for mapping in mappings if name in mapping] for name in names}
