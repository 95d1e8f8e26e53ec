import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_probest as pp


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize(
    "values",
    [
        pl.col("x"),
        pl.col("x").cast(pl.Float32),
        pl.col("x").round(3),
        pl.col("x").exp().sort(),
        pl.col("x").clip(0) * pl.col("x").shift().sign(),
        (pl.col("x") * 9000).cast(pl.Int32),
        (pl.col("x") * 50).cast(pl.Int64) + 2**62,
    ],
    ids=str,
)
def test_backends_give_same_quantile_bins(values, weights):
    generator, row_count = np.random.default_rng(0), 500_000
    frame = pl.DataFrame(
        {"x": generator.normal(size=row_count), "weight": generator.integers(0, 3, row_count)}
    ).with_columns(values)
    result, expected = (
        frame.prob.hist("x", bins=pp.Bins.quantiles(300), weights=weights, backend=backend)
        for backend in ("kernel", "polars")
    )
    assert_frame_equal(result, expected, check_exact=True)
