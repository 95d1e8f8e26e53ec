"""Dense arrays that are indexed by the codes of several axes."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_probest.schema.axis import Axis, CodeArray
from polars_probest.schema.integer_range import IntegerRange


def compute_flat_indices[Column: (CodeArray, pl.Expr)](
    axes: Sequence[Axis | IntegerRange], codes: Sequence[Column]
) -> Column:
    """Return each row's row-major flat index, given one column of `codes` for each of `axes`."""
    indices = codes[0]
    for axis, axis_codes in zip(axes[1:], codes[1:], strict=True):
        indices = indices * axis.code_count + axis_codes
    return indices


def enumerate_grid_codes(axes: Sequence[Axis]) -> list[CodeArray]:
    """Return all combinations of the codes of `axes` in row-major order, as one array per axis."""
    return list(np.indices([axis.code_count for axis in axes], np.uint32).reshape(len(axes), -1))
