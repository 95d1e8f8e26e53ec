"""The first seeds of the simulations that `tests.benchmarks.search` runs in full."""

import pytest

from tests.searches import (
    FALSE_POSITIVE_TRIALS,
    POWER_TRIALS,
    count_successes,
    lists_clustered_noise,
)


@pytest.mark.parametrize("name", FALSE_POSITIVE_TRIALS)
def test_nothing_is_listed_without_an_effect(name):
    assert count_successes(FALSE_POSITIVE_TRIALS[name], 1) == 0


@pytest.mark.parametrize("name", POWER_TRIALS)
def test_planted_effect_is_found(name):
    assert count_successes(POWER_TRIALS[name], 1) == 1


def test_clustered_noise_is_listed_if_the_clusters_are_ignored():
    assert count_successes(lambda random: lists_clustered_noise(random, "dest", False), 1) == 1
