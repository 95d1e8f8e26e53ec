"""Small frames and models that the density tests share."""

from functools import cache

import numpy as np
import polars as pl

EDGES = [-8.0, -1.0, 0.0, 0.5, 8.0]


def create_clustered_frame(row_count, seed=0):
    """Return columns that depend on a hidden cluster, so that one tree does not fit them."""
    rng = np.random.default_rng(seed)
    clusters = rng.integers(0, 3, row_count)
    a, b, c = (clusters + (rng.random((3, row_count)) < 0.3) * rng.integers(1, 3, row_count)) % 3
    return pl.DataFrame(
        {
            "word": pl.Series(["a", "b", None]).gather(a),
            "level": b * 10,
            "flag": (c == 0) ^ (b == 1),
            "x": clusters - 1 + rng.normal(0, 0.7, row_count),
        }
    )


@cache
def fit_small_model():
    return create_clustered_frame(3000).prob.fit_density(bins={"x": EDGES})


@cache
def enumerate_cells():
    """Return each cell of the small model at its center, with `prob` from `score_rows`."""
    cells = pl.DataFrame({"word": ["a", "b", None]})
    bins = {"x_left": EDGES[:-1], "x_right": EDGES[1:]}
    for columns in {"level": [0, 10, 20]}, {"flag": [False, True]}, bins:
        cells = cells.join(pl.DataFrame(columns), how="cross")
    cells = cells.with_columns(x=(pl.col("x_left") + pl.col("x_right")) / 2)
    prob = pl.col("log_density").exp() * (pl.col("x_right") - pl.col("x_left"))
    return fit_small_model().score_rows(cells).with_columns(prob=prob).drop("log_density")
