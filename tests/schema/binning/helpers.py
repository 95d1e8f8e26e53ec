"""Shared inputs of the binning tests."""

import polars as pl

from polars_probest import Bins

RULES = ["auto", "sqrt", "sturges", "scott", "fd", "cv"]
DERIVED_SPECS = [3, Bins.quantiles(3), *RULES]


def compute_histogram(values, bins="auto", **options):
    return pl.DataFrame({"x": values}).prob.hist("x", bins=bins, **options)
