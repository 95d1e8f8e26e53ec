"""Shared inputs of the serialization tests."""

import polars as pl

from tests.helpers import FLOWERS

DISTRIBUTION = pl.DataFrame(FLOWERS).prob.distribution("X", "Y", bins={"X": [0, 4, 8]})


def save_and_load(instance, path):
    instance.save(path)
    return type(instance).load(path)
