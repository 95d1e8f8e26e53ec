"""Migration of format 1 files to documents of the current format."""

from typing import Any

import polars as pl

from polars_probest.execution.weights import SQUARE_SCALES
from polars_probest.serialization.expression_translation import translate_syntax_tree


def migrate_document(header: dict[str, Any], columns: dict[str, pl.Series]) -> dict[str, Any]:
    """Build a document from the JSON `header` and the Parquet `columns` of a format 1 file."""

    def migrate_variable(entry: dict[str, Any], dtype_column: str) -> dict[str, Any]:
        expression = entry["formula"] and translate_syntax_tree(entry["formula"])
        return entry | {"dtype": columns[dtype_column], "formula": expression}

    def migrate_table(entry: dict[str, Any], prefix: str) -> dict[str, Any]:
        axes = [
            {
                "name": axis["name"],
                "edges": pl.Series(map(repr, axis["edges"]), dtype=pl.String),
                "scale": columns[f"{prefix}.scale.{i}"],
                "cells": columns[f"{prefix}.cell.{i}"],
            }
            for i, axis in enumerate(entry["axes"])
        ]
        sums = {name: columns[f"{prefix}.{name}"] for name in entry["sums"]}
        if (squares := sums.pop("squares", None)) is not None:
            sums |= {name: squares * scale * scale for name, scale in SQUARE_SCALES.items()}
        if not abs(sums["count"].sum() - entry["total"]) <= 1e-12 * entry["total"]:
            raise ValueError(f"the counts of {prefix} do not sum to its total, {entry['total']}")
        return {"axes": axes, "sums": sums}

    settings = header["settings"]
    if (tunings := settings.pop("tunings", None)) is not None:
        keys = "method", "weight", "blur", "shrink"
        entries = [dict(zip(keys, [settings["model"], *values], strict=True)) for values in tunings]
        # Format 1 stores no scores. A null entry makes the loader compute them from the counts.
        settings |= {"recipes": entries, "scores": [None] * len(entries)}
    variables = [migrate_variable(v, f"variable.{i}") for i, v in enumerate(header["variables"])]
    return {
        "kind": header["kind"],
        "variables": variables,
        "weights": header["weights"] and migrate_variable(header["weights"], "weights"),
        "tables": [migrate_table(entry, f"table.{i}") for i, entry in enumerate(header["tables"])],
        **settings,
    }
