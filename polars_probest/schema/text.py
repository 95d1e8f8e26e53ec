"""Diagnosis of numeric columns that `read_csv` has inferred as String."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import polars as pl

from polars_probest.validation import format_values

# A column with more distinct non-numeric values than this is treated as text.
MAX_MARKER_COUNT = 5
_SAMPLE_SIZE = 1000
# Matches a number with padding, commas, a currency sign, a percent sign or a unit.
_FORMATTED_NUMBER = r"^\s*[-+]?[$€£]?\s*[-+]?\d[\d,]*(\.\d+)?(\s*[%$€£]| \p{L}{1,6})?\s*$"
_DECIMAL_COMMA = r",(\d{1,2}|\d{4,})(\D|$)"


class TextProfile(NamedTuple):
    """A sample of the distinct values of a String column, partitioned by whether they parse."""

    numbers: pl.Series
    formatted_numbers: pl.Series
    markers: pl.Series

    @classmethod
    def from_values(cls, values: pl.Series) -> Self:
        distinct = values.drop_nulls().unique(maintain_order=True)
        is_number = distinct.cast(pl.Float64, strict=False).is_not_null()
        is_formatted = ~is_number & distinct.str.contains(_FORMATTED_NUMBER)
        masks = is_number, is_formatted, ~(is_number | is_formatted)
        return cls(*(distinct.filter(mask).head(_SAMPLE_SIZE) for mask in masks))

    @property
    def values(self) -> pl.Series:
        return pl.concat([*self])

    @property
    def non_number_count(self) -> int:
        return len(self.formatted_numbers) + len(self.markers)

    def describe_conversion(self, name: str) -> str:
        """Return why column `name` is text, and an expression that converts it to numbers."""
        column = f"pl.col({name!r})"
        if len(self.formatted_numbers):
            has_decimal_comma = self.formatted_numbers.str.contains(_DECIMAL_COMMA).any()
            column += '.str.replace(",", ".")' if has_decimal_comma else ""
            column += '.str.replace_all("[^0-9.-]", "")'
        conversion = f"`with_columns({column}.cast(pl.Float64, strict=False))`"
        if not self.non_number_count:
            return f"convert it with {conversion}"
        example = (self.formatted_numbers if len(self.formatted_numbers) else self.markers)[0]
        advice = f"it holds {example[:60]!r}, which is not a number; convert it with {conversion}"
        if len(self.markers) <= MAX_MARKER_COUNT and not len(self.formatted_numbers):
            return f"{advice}, or read the file with null_values=[{format_values(self.markers)}]"
        return f"{advice}, which makes text that is no number null"


def read_text_profile(rows: pl.LazyFrame, value: pl.Expr) -> TextProfile:
    """Profile the first values of `value` in `rows`, and the first that are not numbers."""
    values = rows.select(value.alias("value")).drop_nulls()
    first_values = values.head(_SAMPLE_SIZE).collect(engine="streaming").to_series()
    profile = TextProfile.from_values(first_values)
    if profile.non_number_count or len(first_values) < _SAMPLE_SIZE:
        return profile
    non_numbers = values.filter(pl.col("value").cast(pl.Float64, strict=False).is_null())
    examples = non_numbers.head(_SAMPLE_SIZE).collect(engine="streaming").to_series()
    return TextProfile.from_values(pl.concat([first_values, examples]))


def merge_text_profiles(profiles: Sequence[TextProfile]) -> TextProfile:
    return TextProfile.from_values(pl.concat(profile.values for profile in profiles))
