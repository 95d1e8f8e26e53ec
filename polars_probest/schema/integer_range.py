"""Offset encoding of integer-backed columns: a value's code is its distance from a minimum."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from polars_probest import polars_compat
from polars_probest.schema.axis import CodeArray
from polars_probest.schema.numeric_domain import (
    NumericDomain,
    convert_to_physical,
    get_numpy_dtype,
    has_integer_storage,
)


class IntegerRange(NamedTuple):
    """Codes below `length` are offsets, `length` is null, and `length + 1` is out of range."""

    minimum: int
    length: int

    @classmethod
    def from_column(cls, column: pl.Series) -> Self | None:
        """Return the smallest range that contains `column`, or None if it is not integer-backed."""
        if not (has_integer_storage(column.dtype) or column.dtype == pl.Boolean):
            return None
        values = convert_to_physical(column)
        minimum, maximum = int(values.min() or 0), int(values.max() or 0)  # type: ignore[arg-type]
        return cls(minimum, maximum - minimum + 1)

    @property
    def code_count(self) -> int:
        return self.length + 2

    @property
    def unseen_code(self) -> int:
        return self.length + 1

    @property
    def unsigned_minimum(self) -> np.uint64:
        return np.uint64(self.minimum % 2**64)

    def encode_column(self, column: pl.Series) -> CodeArray:
        values = convert_to_physical(column)
        array = (values.fill_null(strategy="zero") if values.has_nulls() else values).to_numpy()
        # Unsigned subtraction wraps, so values below `minimum` also get offsets above `length`.
        codes = np.subtract(array, self.unsigned_minimum, dtype=np.uint64, casting="unsafe")
        if codes.max(initial=0) >= self.length:
            codes[codes >= self.length] = self.unseen_code
        if values.has_nulls():
            codes[values.is_null().to_numpy()] = self.length
        return codes.view(np.int64)  # type: ignore[no-any-return]

    def decode_codes(self, codes: CodeArray, dtype: pl.DataType) -> pl.Series:
        numpy_dtype = get_numpy_dtype(NumericDomain(dtype).physical_dtype)
        values = pl.Series((codes.astype(np.uint64) + self.unsigned_minimum).astype(numpy_dtype))
        if len(null_indices := np.flatnonzero(codes == self.length)):
            values = values.scatter(null_indices, None)
        return convert_from_physical(values, dtype)


def convert_from_physical(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    if values.dtype == dtype:
        return values
    if isinstance(dtype, pl.Categorical | pl.Enum):
        return polars_compat.convert_codes_to_categories(values, dtype)
    return values.cast(dtype)
