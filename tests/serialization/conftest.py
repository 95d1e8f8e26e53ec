"""Fixtures of the serialization tests."""

import pytest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd [name].parquet"
