"""Row weights: parsing, validation, per-cell measures and sample sizes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.schema.text import read_text_profile
from polars_probest.schema.variables import Variable, resolve_single_variable
from polars_probest.validation import validate_choice

type WeightKind = Literal["frequency", "survey", "probability", None]

# Internal columns: the weight of a row; per cell, the weight sum and the non-integer weight count.
WEIGHT = "weight"
COUNT = "count"
FRACTIONAL = "fractional"
# The number of rows with positive weight.
ROWS = "rows"
# Squared weights are summed at two scales, because either one alone can overflow or underflow.
SQUARES = "squares_up"
SQUARE_SCALES = {SQUARES: 2.0**500, "squares_down": 2.0**-500}

WEIGHT_OVERFLOW_MESSAGE = "the sum of the weights overflows; divide them by a large number"
WEIGHT_KIND_HINT = (
    'pass weight_kind="frequency" (repeated rows), "survey" (sampling weights) or '
    '"probability" (a known distribution)'
)


@dataclass(frozen=True, eq=False)
class Weights:
    variable: Variable
    kind: WeightKind = None
    # Whether to compute the measures that `compute_sample_size` requires.
    needs_sample_size: bool = True
    needs_row_count: bool = False

    def __post_init__(self) -> None:
        dtype = self.variable.dtype
        if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
            raise ProbError(
                f"weights {self.variable.name!r} have dtype {dtype}; cast them to a numeric dtype"
            )

    @classmethod
    def from_argument(
        cls, weights: object, kind: WeightKind, frame: pl.DataFrame | pl.LazyFrame
    ) -> Weights | None:
        validate_choice("weight_kind", kind, WeightKind)
        if weights is None:
            return None
        return cls._from_variable(
            resolve_single_variable("weights", weights, frame.collect_schema()), frame, kind
        )

    @classmethod
    def _from_variable(
        cls, variable: Variable, frame: pl.DataFrame | pl.LazyFrame, kind: WeightKind
    ) -> Weights:
        if variable.dtype != pl.String:
            return cls(variable, kind)
        profile = read_text_profile(frame.lazy(), variable.source_expression)
        if profile.values.is_empty():
            return cls(variable.cast(pl.Float64()), kind)
        remedy = profile.describe_conversion(variable.name)
        raise ProbError(
            f"weights {variable.name!r} have dtype String, and must be numeric: {remedy}"
        )

    def bind_frame(self, frame: pl.DataFrame | pl.LazyFrame) -> Weights:
        bound = self._from_variable(
            self.variable.bind_schema(frame.collect_schema()), frame, self.kind
        )
        return replace(self, variable=bound.variable)

    def build_expression(self) -> pl.Expr:
        # Sums of narrower dtypes would overflow or lose precision.
        return self.variable.source_expression.cast(pl.Float64).alias(WEIGHT)

    def build_extra_measures(self) -> dict[str, pl.Expr]:
        """Return the expressions, by measure name, that are summed per cell besides `WEIGHT`."""
        weight = pl.col(WEIGHT)
        measures = {ROWS: (weight > 0).cast(pl.Float64)} if self.needs_row_count else {}
        if self.needs_sample_size and self.kind == "survey":
            for name, scale in SQUARE_SCALES.items():
                measures[name] = (weight * scale) * (weight * scale)
        if self.needs_sample_size and self.kind is None and not self.variable.dtype.is_integer():
            measures[FRACTIONAL] = (weight != weight.floor()).cast(pl.Float64)
        return measures

    def format_invalid_message(self, invalid_value: str) -> str:
        return (
            f"weights {self.variable.name!r} must be finite and not negative, but contain "
            f"{invalid_value}; fill or filter out those rows"
        )

    def validate_batch(self, batch: pl.DataFrame) -> None:
        column = batch[WEIGHT]
        values = column.to_numpy()
        if len(values) and not 0 <= values.min() <= values.max() < math.inf:
            value = column.filter(~(column.is_finite() & (column >= 0)).fill_null(False))[0]
            raise ProbError(self.format_invalid_message("null" if value is None else repr(value)))


def get_count_dtype(weights: Weights | None) -> pl.DataType:
    return pl.Float64() if weights else pl.Int64()


def is_sample(weights: Weights | None) -> bool:
    """Return whether `weights.kind` alone implies that the rows are a sample."""
    return weights is None or weights.kind in ("frequency", "survey")


def is_known_distribution(weights: Weights | None) -> bool:
    return weights is not None and weights.kind == "probability"


def is_survey(weights: Weights | None) -> bool:
    return weights is not None and weights.kind == "survey"


def add_survey_row_count(weights: Weights | None) -> Weights | None:
    """Return `weights` with the `ROWS` measure enabled if they are survey weights."""
    return weights and replace(weights, needs_row_count=is_survey(weights))


def format_sample_size_error(weights: Weights, operation: str) -> str:
    if weights.kind == "probability":
        return f'{operation} needs a sample size, which weight_kind="probability" does not have'
    return (
        f"{operation} needs a sample size, but weights {weights.variable.name!r} are not "
        f"integers; {WEIGHT_KIND_HINT}"
    )


def compute_sample_size(weights: Weights | None, sums: dict[str, float]) -> float | None:
    """Return the effective sample size from measure `sums`; None if `weights` define none."""
    if weights is not None and (weights.kind == "probability" or sums.get(FRACTIONAL)):
        return None
    if SQUARES not in sums:
        return sums[COUNT]
    return pl.DataFrame(sums).select(build_effective_size_expression(pl.col)).item()  # type: ignore[no-any-return]


def compute_cell_sample_sizes(cells: pl.DataFrame) -> pl.Series:
    """Return the row count of each of `cells`; with survey weights, its effective sample size."""
    if SQUARES not in cells:
        return cells[COUNT]
    return cells.select(build_effective_size_expression(pl.col)).to_series()


def build_effective_size_expression(get_sum: Callable[[str], pl.Expr]) -> pl.Expr:
    """Return Kish's `sum(w) ** 2 / sum(w ** 2)`. `get_sum` maps a measure's name to its sum."""
    upscaled, downscaled = (
        (get_sum(COUNT) * scale) / get_sum(name) * (get_sum(COUNT) * scale)
        for name, scale in SQUARE_SCALES.items()
    )
    return pl.when(get_sum(SQUARES).is_finite()).then(upscaled).otherwise(downscaled).fill_nan(0)
