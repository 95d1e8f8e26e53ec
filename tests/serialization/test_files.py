"""Atomic writes, checksums and errors for invalid files."""

import io
import json
import math
import os

import polars as pl
import pytest

import polars_probest as pp
from tests.helpers import FLOWERS
from tests.saved import objects
from tests.serialization.helpers import DISTRIBUTION


def rewrite_format_1_file(path, header=None, columns=None):
    """Write a format 1 file, which has no checksum, with `header` and `columns` overridden."""
    data = (objects.SAVED_DIRECTORY / "distribution-1.parquet").read_bytes()
    new_header = json.loads(pl.read_parquet_metadata(io.BytesIO(data))["polars_probest"]) | (
        header or {}
    )
    body = pl.read_parquet(data).with_columns(**columns or {})
    body.write_parquet(path, metadata={"polars_probest": json.dumps(new_header)})


def create_header_with_expression(expr):
    return {
        "variables": [
            {"name": name, "formula": json.loads(expr.meta.serialize(format="json"))}
            for name in "XY"
        ]
    }


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: pl.DataFrame(FLOWERS).write_parquet(path), "did not write"),
        (
            lambda path: pl.DataFrame(FLOWERS).prob.classifier("Y").save(path),
            "use `BayesClassifier.load`",
        ),
        (lambda path: rewrite_format_1_file(path, {"format": 99}), "version 99.*upgrade"),
        (lambda path: rewrite_format_1_file(path, {"format": 2}), "checksum is missing"),
        (lambda path: rewrite_format_1_file(path, {"tables": []}), "corrupt"),
        (
            lambda path: rewrite_format_1_file(
                path, columns={"table.0.count": pl.col("table.0.count") * 2}
            ),
            "do not sum to its total",
        ),
        (
            lambda path: rewrite_format_1_file(
                path, columns={"table.0.cell.0": pl.col("table.0.cell.0") + 7}
            ),
            "cells of 'X'",
        ),
        (
            lambda path: rewrite_format_1_file(
                path, create_header_with_expression(pl.col("X").map_batches(abs) + 1)
            ),
            "could run code",
        ),
    ],
)
def test_invalid_file_error_names_cause(corrupt_file, message, path):
    DISTRIBUTION.save(path)
    corrupt_file(path)
    with pytest.raises(pp.ProbError, match=message):
        pp.Distribution.load(path)


def test_failed_save_preserves_existing_file(path, monkeypatch):
    def raise_disk_full(file):
        raise OSError("no space left")

    DISTRIBUTION.save(path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        (DISTRIBUTION + DISTRIBUTION).save(path)
    assert pp.Distribution.load(path) == DISTRIBUTION
    assert list(path.parent.iterdir()) == [path]


def test_save_preserves_permissions(path):
    DISTRIBUTION.save(path)
    for mode in 0o600, 0o664:
        path.chmod(mode)
        DISTRIBUTION.save(path)
        assert path.stat().st_mode & 0o777 == mode


def test_bit_flip_in_any_byte_is_detected(path):
    DISTRIBUTION.save(path)
    data = path.read_bytes()
    for offset in range(len(data)):
        path.write_bytes(
            data[:offset] + bytes([data[offset] ^ 1 << offset % 8]) + data[offset + 1 :]
        )
        with pytest.raises(pp.ProbError):
            pp.Distribution.load(path)


def test_header_is_strict_json(path):
    pl.DataFrame(FLOWERS).prob.distribution("X", bins={"X": [-math.inf, 0, math.inf]}).save(path)
    header = json.loads(
        pl.read_parquet_metadata(io.BytesIO(path.read_bytes()))["polars_probest"],
        parse_constant=pytest.fail,
    )
    assert header["format"] == 3
