"""`sparsity`."""

import polars as pl
import pytest

import polars_probest as pp


def test_sparsity_counts_cells_and_singletons(prob):
    wide = prob({f"c{i}": [0.5, 0.5, 1.5, 2.5] for i in range(30)}).sparsity(
        pl.all(), bins={f"c{i}": 5 for i in range(30)}
    )
    assert wide == pp.Sparsity(5**30, 3, 2, 0.5)
    weighted = prob({"x": [0, 0, 1], "w": [2.5, 2.5, 5.0]})
    assert weighted.sparsity("x", weights="w", weight_kind="survey").singletons == 1
    assert weighted.sparsity("x", weights="w", weight_kind="probability").unseen_share == 0
    with pytest.raises(pp.ProbError, match="weight_kind"):
        weighted.sparsity("x", weights="w")
