"""Loaded as a plugin, so that it reaches the docstrings in the package too."""

import os

import polars as pl
import pytest
from hypothesis import settings

import polars_probest as pp

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=60)
settings.register_profile("deep", database=None, deadline=None, max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(pl=pl, pp=pp)
