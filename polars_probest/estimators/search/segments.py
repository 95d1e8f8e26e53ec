"""`find_segments` and `explain_change`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl

from polars_probest.estimators.base import create_float_columns
from polars_probest.estimators.search.candidates import CandidateSearch
from polars_probest.estimators.search.requests import count_total
from polars_probest.estimators.search.selection import MAX_SEGMENT_COUNT, Segment, select_segments
from polars_probest.estimators.search.space import SearchSpace
from polars_probest.exceptions import ProbError
from polars_probest.execution.request import EVENT_COUNT
from polars_probest.execution.scan import Scan
from polars_probest.execution.weights import COUNT, get_count_dtype
from polars_probest.schema.axis import FloatArray
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.stats.contrasts import Contrast, MixShift, RateChange, RateLevel
from polars_probest.stats.proportions import (
    apply_to_arrays,
    compute_t_size_factors,
    get_interval_builder,
)
from polars_probest.validation import validate_choice, validate_integer

type Direction = Literal["high", "low", "both"]

_SIGNS = {"high": [1], "low": [-1], "both": [1, -1]}
_CONFIDENCE_LEVEL = 0.95
_MAX_PAIR_LEVEL_COUNT = 128
# An automatic variable with this total variation distance only says which frame a row is from.
_SEPARATING_DISTANCE = 0.9


def find_unusual_segments(
    scan: Scan,
    event: object,
    variables: object,
    max_depth: int,
    top_k: int,
    direction: Direction,
    bins: IntoBins,
    cluster: object,
) -> pl.DataFrame:
    validate_choice("direction", direction, Direction)
    space = _create_space([scan], event, variables, max_depth, top_k, bins, cluster)
    contrasts = [*map(RateLevel, _SIGNS[direction])]
    segments, [(total, event_total)] = _search_segments(
        space, contrasts, max_depth, top_k, "find_segments"
    )
    totals, counts = np.reshape([segment.sums for segment in segments], (-1, 2)).T
    rates = counts / totals
    degrees = np.array([segment.degrees_of_freedom for segment in segments])
    sizes = np.array([segment.sample_size for segment in segments])
    sizes *= compute_t_size_factors(_CONFIDENCE_LEVEL, degrees)
    builder = get_interval_builder(has_design=cluster is not None)
    low, high = apply_to_arrays(builder, rates, sizes, confidence_level=_CONFIDENCE_LEVEL)
    columns = {
        "count": counts,
        "total": totals,
        "prob": rates,
        "ci_low": low,
        "ci_high": high,
        "lift": rates * total / event_total,
        # As in a step-down procedure, a segment is no more significant than those above it.
        "p_adjusted": np.maximum.accumulate([segment.p_adjusted for segment in segments]),
    }
    names = pl.Series("segment", [segment.sql for segment in segments], pl.String)
    table = pl.DataFrame([names, *create_float_columns(columns)])
    return table.cast(dict.fromkeys(["count", "total"], get_count_dtype(scan.weights)))


def explain_rate_change(
    scans: Sequence[Scan],
    event: object,
    variables: object,
    max_depth: int,
    top_k: int,
    bins: IntoBins,
    cluster: object,
) -> pl.DataFrame:
    """Attribute the change from the first of two `scans` to the second."""
    space = _create_space(scans, event, variables, max_depth, top_k, bins, cluster)
    for argument, sample in zip(["this frame", "`other`"], space.sample.frames, strict=True):
        if sample.is_empty():
            raise ProbError(f"{argument} has no row with a known event, so it has no rate")
    space = _drop_separating_variables(space) if variables is None else space
    contrasts = [MixShift(1), MixShift(-1), RateChange(1), RateChange(-1)]
    segments, overall = _search_segments(space, contrasts, max_depth, top_k, "explain_change")

    parts = [segment.exclusive_sums for segment in segments]
    # Subtracting weights may leave a rounding error where the remainder has no row.
    remainder = overall - sum(parts)
    totals, events = np.array([*parts, remainder * (remainder > 1e-13 * overall)]).T
    shares = totals / overall[:, :1]
    rates = np.divide(events, totals, out=np.full_like(totals, np.nan), where=totals > 0)
    # A segment that one frame lacks has the rate of the other, so its whole effect is mix.
    before, after = np.nan_to_num(np.where(totals > 0, rates, rates[::-1]))
    overall_rate = np.mean(overall[:, 1] / overall[:, 0])
    mix_effects = (shares[1] - shares[0]) * ((before + after) / 2 - overall_rate) + 0.0
    rate_effects = shares.mean(axis=0) * (after - before)
    columns = {
        "share_before": shares[0],
        "share_after": shares[1],
        "prob_before": rates[0],
        "prob_after": rates[1],
        "mix_effect": mix_effects,
        "rate_effect": rate_effects,
        "effect": mix_effects + rate_effects,
        "p_adjusted": np.array([*(segment.p_adjusted for segment in segments), np.nan]),
    }
    names = pl.Series("segment", [*(segment.sql for segment in segments), None], pl.String)
    return pl.DataFrame([names, *create_float_columns(columns)])


def _create_space(
    scans: Sequence[Scan],
    event: object,
    variables: object,
    max_depth: int,
    top_k: int,
    bins: IntoBins,
    cluster: object,
) -> SearchSpace:
    validate_integer("max_depth", max_depth, 1, 3)
    validate_integer("top_k", top_k, 1, MAX_SEGMENT_COUNT)
    if event is None:
        raise ProbError("`event` must be a Boolean column or expression; got None")
    level_count = _MAX_PAIR_LEVEL_COUNT if max_depth > 1 else None
    return SearchSpace.from_arguments(scans, event, variables, bins, cluster, level_count)


def _search_segments(
    space: SearchSpace, contrasts: Sequence[Contrast], max_depth: int, top_k: int, call_name: str
) -> tuple[list[Segment], FloatArray]:
    """Return the segments, and the weight and the event weight of each frame."""
    totals = [count_total(request, call_name) for request in space.requests]
    overall = np.array([total.frame[COUNT, EVENT_COUNT].row(0) for total in totals], float)
    sizes = [total.sample_size for total in totals]
    if not (space.fine_axes and overall[:, 1].any()):
        return [], overall
    search = CandidateSearch(space, contrasts, max_depth, np.array(sizes) / overall[:, 0])
    return select_segments(search, top_k), overall


def _drop_separating_variables(space: SearchSpace) -> SearchSpace:
    """Omit the variables, such as a date, whose values hardly overlap between the frames."""
    sample, kept = space.sample, []
    for index, axis in enumerate(space.fine_axes):
        before, after = sample.count_rows(axis, sample.match_rows(()))[:, 0] / sample.total[:, :1]
        if abs(after - before).sum() / 2 < _SEPARATING_DISTANCE:
            kept.append(index)
    return replace(
        space,
        fine_axes=[space.fine_axes[index] for index in kept],
        coarse_axes=[space.coarse_axes[index] for index in kept],
    )
