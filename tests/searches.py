"""Simulations with a known answer for the searches: real columns of flights, and a drawn event.

Each trial takes a random generator, and returns whether the search gave the stated outcome.
"""

from functools import cache, partial

import numpy as np
import polars as pl

import polars_probest  # noqa: F401
from tests.datasets import flights

ROW_COUNT = 20_000
c = pl.col
load_flights = cache(flights)


def draw_flights(random, row_count=ROW_COUNT):
    frame = load_flights()
    return frame[random.choice(frame.height, row_count, replace=False)]


def add_event(frame, rates, random):
    rates = frame.with_columns(rate=rates)["rate"].to_numpy()
    return frame.with_columns(y=random.random(frame.height) < rates)


def draw_group_effects(frame, column, draw):
    """Return a value of `draw(group_count)` for each row, the same within a group of `column`."""
    group_ids = frame[column].rank("dense").fill_null(0).to_numpy()
    return draw(group_ids.max() + 1)[group_ids]


def compute_jaccard_index(frame, segment, expected):
    found, expected = pl.sql_expr(segment).fill_null(False), expected.fill_null(False)
    return frame.select((found & expected).sum() / (found | expected).sum()).item()


def lists_noise(random, rate=0.1, has_identifiers=False, **options):
    frame = draw_flights(random)
    if has_identifiers:
        numbers = pl.Series(random.permutation(frame.height))
        frame = frame.with_columns(id=numbers, key="k" + numbers.cast(pl.String), user=numbers // 3)
        frame = frame.with_columns(user="u" + c("user").cast(pl.String))
    return not add_event(frame, rate, random).prob.find_segments("y", **options).is_empty()


def lists_clustered_noise(random, cluster, passes_cluster=True):
    """The clusters' rates have a mean of 0.1 and an intraclass correlation of 0.1."""
    frame = draw_flights(random).drop_nulls("tailnum").with_columns(date=c("time_hour").dt.date())
    rates = draw_group_effects(frame, cluster, partial(random.beta, 0.9, 8.1))
    options = {"cluster": cluster} if passes_cluster else {}
    return not add_event(frame, rates, random).prob.find_segments("y", **options).is_empty()


def lists_weighted_noise(random):
    frame = add_event(draw_flights(random), 0.1, random)
    weights = random.lognormal(0, 1, frame.height) * np.where(frame["carrier"] == "WN", 10, 1)
    frame = frame.with_columns(w=weights)
    return not frame.prob.find_segments("y", weights="w", weight_kind="survey").is_empty()


def select_range(frame, column, share, random):
    """Return a predicate for a random range of `column` with `share` of the rows."""
    start = random.uniform(0, 1 - share)
    return c(column).is_between(*map(frame[column].quantile, [start, start + share]), "left")


def plant_range(frame, random):
    return select_range(frame, "arr_time", 0.02, random), 0.1


def plant_level_and_range(frame, random):
    is_origin = c("origin") == "JFK"
    return is_origin & select_range(frame.filter(is_origin), "dep_time", 0.06, random), 0.1


def plant_two_ranges(frame, random):
    ranges = [select_range(frame, column, 0.145, random) for column in ("air_time", "dep_time")]
    return ranges[0] & ranges[1], 0.1


def plant_missing(frame, random):
    return c("arr_delay").is_null() & (c("origin") != "JFK"), 0.1


def plant_interaction(frame, random):
    """Each of the two conditions alone has a rate of 0.1."""
    a, b = c("carrier") == "DL", select_range(frame, "day", 0.14, random)
    return a & b, 0.1 + 0.2 * (a - a.mean()) * (b - b.mean()) / (1 - a.mean()) / (1 - b.mean())


def plant_three_conditions(frame, random):
    is_early = c("hour") < 10
    return is_early & (c("origin") == "EWR") & select_range(frame, "day", 0.2, random), 0.1


def finds_planted_segment(random, plant, **options):
    """A segment of about 2% of the rows has a rate of 0.3. It must be the only one listed."""
    frame = draw_flights(random)
    expected, other_rates = plant(frame, random)
    frame = add_event(frame, pl.when(expected).then(0.3).otherwise(other_rates), random)
    segments = frame.prob.find_segments("y", **options)["segment"]
    return len(segments) == 1 and compute_jaccard_index(frame, segments[0], expected) > 2 / 3


BASE_RATES = 0.05 + 0.2 * (c("hour") >= 15) + 0.15 * (c("carrier") == "EV")


def explain(random, rates_after, kept_share=None, **options):
    """Return both frames and the result. `kept_share` thins the second frame's rows."""
    before, after = draw_flights(random), draw_flights(random)
    if kept_share is not None:
        after = after.filter(pl.Series(random.random(after.height)) < kept_share)
    before, after = add_event(before, BASE_RATES, random), add_event(after, rates_after, random)
    return after, before.prob.explain_change(after, "y", **options)


def lists_uniform_change(random, rates_after):
    return explain(random, rates_after)[1].height > 1


def explains_change_as(random, kind, expected, rates_after, kept_share=None):
    """`expected` must be the only segment, and `kind` must have 80% of all the effects."""
    after, result = explain(random, rates_after, kept_share)
    sizes = result.select(c("mix_effect", "rate_effect").abs().sum())
    return (
        result.height == 2
        and max(compute_jaccard_index(after, result[0, 0], e) for e in (expected, ~expected)) > 0.9
        and sizes[f"{kind}_effect"][0] > 0.8 * sum(sizes.row(0))
    )


def explains_reversal(random):
    """Every flight's rate rises, and the overall rate falls."""
    kept_share = pl.when(c("hour") >= 15).then(0.25).otherwise(1)
    _, result = explain(random, BASE_RATES + 0.025, kept_share)
    mix, rate, effect = result.select(c("mix_effect", "rate_effect", "effect").sum()).row(0)
    return mix < effect < 0 < rate


def lists_unrelated_pair(random, cluster=None):
    """Each column is shuffled: by row, or as a whole cluster's value."""
    frame = draw_flights(random).drop_nulls("tailnum")
    if cluster:
        columns = [
            frame[name].gather(draw_group_effects(frame, cluster, partial(random.choice, 19_000)))
            for name in ("origin", "carrier", "distance", "hour", "month")
        ]
        frame = frame.select(cluster, *columns)
    else:
        rare = {f"rare_{i}": pl.Series(random.random(frame.height) < 0.001) for i in range(6)}
        frame = frame.with_columns(**rare, id="k" + pl.row_index().cast(pl.String))
        frame = pl.DataFrame([column[random.permutation(frame.height)] for column in frame])
    return frame.prob.rank_associations(cluster=cluster)["p_adjusted"].min() < 0.05


_ODDS = 1.8 * BASE_RATES / (1 - BASE_RATES)
_IS_LATE, _IS_CHANGED = c("hour") >= 15, (c("carrier") == "UA") & (c("origin") == "EWR")

# Each should be true in at most 5% of the runs.
FALSE_POSITIVE_TRIALS = {
    "noise": lists_noise,
    "noise, depth 3, both directions": partial(lists_noise, max_depth=3, direction="both"),
    "noise, depth 1": partial(lists_noise, max_depth=1),
    "noise, rate 0.001": partial(lists_noise, rate=0.001),
    "noise, identifier columns": partial(lists_noise, has_identifiers=True),
    "noise, survey weights": lists_weighted_noise,
    "noise, clusters of aircraft": partial(lists_clustered_noise, cluster="tailnum"),
    "noise, clusters of dates": partial(lists_clustered_noise, cluster="date"),
    "noise, clusters of destinations": partial(lists_clustered_noise, cluster="dest"),
    "no change": partial(lists_uniform_change, rates_after=BASE_RATES),
    "same difference everywhere": partial(lists_uniform_change, rates_after=BASE_RATES + 0.1),
    "same ratio everywhere": partial(lists_uniform_change, rates_after=BASE_RATES * 2.4),
    "same odds ratio everywhere": partial(lists_uniform_change, rates_after=_ODDS / (1 + _ODDS)),
    "shuffled columns": lists_unrelated_pair,
    "shuffled clusters": partial(lists_unrelated_pair, cluster="dest"),
}
# Each should be true in at least 90% of the runs.
POWER_TRIALS = {
    "range": partial(finds_planted_segment, plant=plant_range),
    "level and range": partial(finds_planted_segment, plant=plant_level_and_range),
    "two ranges": partial(finds_planted_segment, plant=plant_two_ranges),
    "missing values": partial(finds_planted_segment, plant=plant_missing),
    "interaction without marginal effect": partial(finds_planted_segment, plant=plant_interaction),
    "three conditions": partial(finds_planted_segment, plant=plant_three_conditions, max_depth=3),
    "mix shift": partial(
        explains_change_as,
        kind="mix",
        expected=_IS_LATE,
        rates_after=BASE_RATES,
        kept_share=pl.when(_IS_LATE).then(0.25).otherwise(1),
    ),
    "rate change": partial(
        explains_change_as,
        kind="rate",
        expected=_IS_CHANGED,
        rates_after=BASE_RATES + 0.3 * _IS_CHANGED,
    ),
    "Simpson reversal": explains_reversal,
}


def count_successes(trial, run_count):
    return sum(trial(np.random.default_rng([1, seed])) for seed in range(run_count))
