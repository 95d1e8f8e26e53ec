"""The coarse-to-fine search for a range, against trying every range."""

import numpy as np
import polars as pl
import pytest

from polars_probest.estimators.search.axes import SearchAxis
from polars_probest.estimators.search.best_condition import find_best_conditions
from polars_probest.estimators.search.conditions import compute_costs
from polars_probest.schema.axis import BinnedAxis
from polars_probest.schema.numeric_domain import NumericDomain
from polars_probest.schema.variables import Variable
from polars_probest.stats.contrasts import RateLevel


@pytest.mark.parametrize("bin_count", [3, 17, 31, 200])
def test_best_range_matches_exhaustive_search(bin_count):
    random, contrast, dtype = np.random.default_rng(0), RateLevel(1), pl.Int64()
    binned = BinnedAxis(Variable("x", dtype), tuple(range(bin_count - 1)), NumericDomain(dtype))
    axis, codes = SearchAxis(binned, has_nan=False), np.arange(binned.code_count)
    starts, stops = np.triu_indices(bin_count + 1, 1)
    starts, stops = np.append(starts, bin_count), np.append(stops, bin_count + 1)
    masks = (starts[:, None] <= codes) & (codes < stops[:, None])
    # Each parent has one of the conditions planted, the missing code among them.
    planted = masks[[-1, *random.choice(len(masks), 20)]]
    events = random.binomial(200, np.where(planted, 0.4, 0.1))
    sums, total = np.array([[np.full(events.shape, 200.0), events]]), np.array([[1e7, 1e6]])

    gains = contrast.compute_gains(sums @ masks.T, total[..., None, None])
    expected = masks[(gains - compute_costs(axis, starts, stops)).argmax(axis=1)]
    assert (find_best_conditions(contrast, axis, sums, total).masks == expected).all()
