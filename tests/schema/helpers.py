"""Shared inputs of the variable tests."""

import numpy as np
import polars as pl

FRAME = pl.DataFrame(np.random.default_rng(0).integers(-2, 3, (400, 4)), ["d1", "d2", "x", "y"])
