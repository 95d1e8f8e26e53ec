"""The cluster corrections, against deleting each cluster and against dense matrices."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from polars_probest.stats.design import SamplingDesign, WeightSums
from polars_probest.stats.groups import GroupIndex
from polars_probest.stats.precision import estimate_precision


@given(st.lists(st.integers(1, 300), min_size=2, max_size=12, unique=True))
def test_corrections_match_the_jackknife_and_bell_mccaffrey(half_sizes):
    # Mirrored clusters make the proportion 1/2, where no rare-outcome correction applies.
    sizes, count = 10.0 * np.tile(half_sizes, 2), 2 * len(half_sizes)
    events = sizes * np.repeat([0.1, 0.9], len(half_sizes))
    single = GroupIndex.create_single_group(count)
    design = SamplingDesign(single, np.array([float(count)]), GroupIndex.create_singletons(count))
    actual = estimate_precision(design, WeightSums(*[sizes] * 3), WeightSums(*[events] * 3), single)

    deleted = (events.sum() - events) / (sizes.sum() - sizes)
    variance = (count - 1) / count * np.sum((deleted - 0.5) ** 2)
    assert actual.corrected_sizes == approx([0.25 / variance])
    shares = sizes / sizes.sum()
    covariance = (np.diag(shares) - np.outer(shares, shares)) / np.outer(1 - shares, 1 - shares)
    eigenvalues = np.linalg.eigvalsh(covariance)
    assert actual.degrees_of_freedom == approx([eigenvalues.sum() ** 2 / np.sum(eigenvalues**2)])
