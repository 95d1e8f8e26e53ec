"""Seeded synthetic tables. Each function caches its latest table only, to bound memory."""

from functools import lru_cache

import numpy as np
import polars as pl


@lru_cache(maxsize=1)
def create_typed_columns(row_count):
    """Return keys of many dtypes and distributions, floats, weights `w` and a 0/1 outcome `y`."""
    rng = np.random.default_rng(row_count)
    x, key = rng.normal(size=row_count), rng.integers(0, 50, row_count)
    frame = pl.DataFrame(
        {
            "key": key,
            "skewed_key": np.minimum(rng.zipf(2, row_count), 1000),
            "high_cardinality_key": rng.integers(0, min(row_count, 10**6), row_count),
            "y": (x + key / 50 + rng.logistic(size=row_count) > 0.5).astype(np.int64),
            "x": x,
            "z": rng.normal(size=row_count),
            "rounded_x": x.round(1),
            "w": rng.random(row_count),
            "time": rng.integers(1_600_000_000, 1_700_000_000, row_count) * 10**6,
        }
    )
    urls = pl.Series(f"https://example.org/products/category-{i}" for i in range(50))
    zipf_indices = np.minimum(rng.zipf(1.5, row_count), 100)
    frame = frame.with_columns(
        pl.col("time").cast(pl.Datetime("us")),
        string_key=pl.Series(f"key {i}" for i in range(50)).gather(key),
        string_y=pl.Series(["no", "yes"]).gather(frame["y"]),
        long_string_key=urls.gather(key),
        skewed_string_key=pl.Series(f"w{i}" for i in range(101)).gather(zipf_indices),
        nullable_key=pl.when(pl.col("w") > 0.1).then("key"),
        sparse_key=pl.col("key") * 10**12,
        sorted_key=pl.int_range(row_count) * 1000 // row_count,
    )
    return frame.with_columns(
        categorical_key=pl.col("string_key").cast(pl.Categorical), date=pl.col("time").dt.date()
    ).rechunk()


@lru_cache(maxsize=1)
def create_features(row_count, feature_count=10):
    """Return float features, as many small integer features, and a class `y`.

    `y` depends on features of both kinds, and on the product of two floats.
    """
    rng = np.random.default_rng(row_count + feature_count)
    floats = rng.normal(size=(feature_count // 2, row_count))
    integers = rng.integers(0, 12, (feature_count // 2, row_count))
    log_odds = (
        floats[0]
        + floats[1] * floats[2]
        + np.sin(2 * floats[3])
        + (integers[0] % 3 - 1)
        + integers[1] / 6
        - 1
    )
    frame = pl.DataFrame({f"f{i}": values for i, values in enumerate([*floats, *integers])})
    return frame.with_columns(y=(log_odds + rng.logistic(size=row_count) > 0).astype(np.int64))


def create_wide_features(row_count):
    return create_features(min(row_count, 1_000_000), 200)


def create_reference_features(row_count):
    """Return the first half of `row_count` rows of 20 features."""
    return create_features(row_count, 20).drop("y")[: row_count // 2]


@lru_cache(maxsize=1)
def create_drifted_features(row_count):
    """Return the second half of `row_count` rows of 20 features, two of them shifted."""
    second_half = create_features(row_count, 20).drop("y")[row_count // 2 :]
    return second_half.with_columns(pl.col("f0", "f1") + 0.3)


@lru_cache(maxsize=1)
def create_latencies(row_count):
    """Return log-normal latencies `ms` of 60 services."""
    rng = np.random.default_rng(1)
    service = rng.integers(0, 60, row_count)
    return pl.DataFrame({"service": service, "ms": rng.lognormal(3 + service / 30, 1)})


@lru_cache(maxsize=1)
def create_visits(row_count):
    """Return an event `y` that is correlated within users, who have 20 rows on average.

    `group` varies within a user, and `user_group` does not.
    """
    rng = np.random.default_rng(2)
    user_count = row_count // 20
    user, group = rng.integers(0, user_count, row_count), rng.integers(0, 100, row_count)
    probability = rng.beta(2, 8, user_count)[user] + group / 1000
    keys = {"user": user, "group": group, "user_group": user % 100}
    return pl.DataFrame(keys | {"y": rng.random(row_count) < probability})


def create_skewed_keys(row_count):
    """Return 20 Zipf-distributed keys with 4 to 23 levels, and an event `y`."""
    rng = np.random.default_rng(0)
    keys = {f"c{i}": np.minimum(rng.zipf(1.6, row_count), 4 + i) for i in range(20)}
    return pl.DataFrame(keys | {"y": rng.random(row_count) < 0.1})
