"""Argument resolution that a schema cannot settle, and that therefore reads some rows."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.execution.drivers import summarize_batches
from polars_probest.execution.scan import Scan
from polars_probest.schema.binning.specs import (
    BinsByVariable,
    BinSpec,
    IntoBins,
    get_requested_bins,
    parse_bins,
)
from polars_probest.schema.levels import MAX_INTEGER_LEVEL_COUNT
from polars_probest.schema.numeric_domain import is_binnable_dtype
from polars_probest.schema.text import (
    MAX_MARKER_COUNT,
    TextProfile,
    merge_text_profiles,
    read_text_profile,
)
from polars_probest.schema.variables import Variable

_INTEGER_PREVIEW_ROW_COUNT = 2**16
_TEXT_PREVIEW_ROW_COUNT = 512


def list_scalar_columns(schema: pl.Schema, excluded: Container[str]) -> list[str]:
    """Return the columns that are variables when the user names none."""
    return [
        name
        for name, dtype in schema.items()
        if name not in excluded and not (dtype.is_nested() or dtype == pl.Object)
    ]


def is_empty_text(scan: Scan, variable: Variable) -> bool:
    """Return whether the String `variable` has no value, as a column that is empty in a CSV."""
    return _read_profile(scan, variable).values.is_empty()


def coerce_text_to_number(scan: Scan, variable: Variable, problem: str) -> Variable:
    """Return `variable` for a role that needs numbers.

    A String variable without any value, as in an empty CSV column, is cast to Float64. Any other
    String variable is refused with `problem`, an offending value and the conversion.
    """
    if variable.dtype != pl.String:
        return variable
    profile = _read_profile(scan, variable)
    if profile.values.is_empty():
        return variable.cast(pl.Float64())
    raise ProbError(f"{problem}: {profile.describe_conversion(variable.name)}")


def resolve_bins(
    scan: Scan,
    bins: IntoBins,
    variables: Sequence[Variable],
    binned: Sequence[Variable] = (),
    default: BinSpec = None,
) -> tuple[tuple[Variable, ...], BinsByVariable]:
    """Return `variables` with the binned ones in an ordered dtype, and their bin specs.

    The variables in `binned` get `default`, or the one spec in `bins`. Without a `default`, one
    spec stands for the quantities among `variables`.
    """
    if not (bins is None or isinstance(bins, Mapping) or default):
        quantities = _find_quantities(scan, variables)
        bins = {variable.name: bins for variable in quantities} or bins
    specs = get_requested_bins(bins, variables, binned, default)
    coerced = tuple(
        variable
        if specs.get(variable.name) is None
        else coerce_text_to_number(
            scan,
            variable,
            f"column {variable.name!r} has dtype String, which cannot be binned "
            f"(bins={{{variable.name!r}: None}} leaves it discrete)",
        )
        for variable in variables
    )
    return coerced, parse_bins(bins, coerced, binned, default)


def check_numeric_text(scan: Scan, variables: Sequence[Variable]) -> None:
    """Refuse an automatic variable that is String only because a few values are not numbers.

    As text it would have a level for each number, and show no association with anything.
    """
    texts = [variable for variable in variables if variable.dtype == pl.String]
    if not texts:
        return
    preview = _read_first_rows(scan, texts, _TEXT_PREVIEW_ROW_COUNT)
    for variable in texts:
        if not _may_hold_numbers(preview[variable.key]):
            continue
        profile = summarize_batches(
            _select_only(scan, [variable]), "checking text", _profile_batch, merge_text_profiles
        )
        number_count = len(profile.numbers) + len(profile.formatted_numbers)
        has_few_markers = profile.non_number_count and len(profile.markers) <= MAX_MARKER_COUNT
        if has_few_markers and number_count > MAX_INTEGER_LEVEL_COUNT:
            name = variable.name
            raise ProbError(
                f"column {name!r} looks numeric but has dtype String: "
                f"{profile.describe_conversion(name)}. To use it as text, pass "
                f"bins={{{name!r}: None}}"
            )


def _may_hold_numbers(first_values: pl.Series) -> bool:
    distinct = first_values.drop_nulls().unique().to_list()
    marker_count = sum(not any(map(str.isdigit, value)) for value in distinct)
    if marker_count > 1 and marker_count == len(distinct):
        return False
    return len(TextProfile.from_values(first_values).markers) <= MAX_MARKER_COUNT


def _find_quantities(scan: Scan, variables: Sequence[Variable]) -> list[Variable]:
    """Return the only ordered variable, or else all but the integers with few values."""
    ordered = [variable for variable in variables if is_binnable_dtype(variable.dtype)]
    integers = [variable for variable in ordered if variable.dtype.is_integer()]
    if len(ordered) < 2 or not integers:
        return ordered
    preview = _read_first_rows(scan, integers, _INTEGER_PREVIEW_ROW_COUNT)
    return [
        variable
        for variable in ordered
        if variable not in integers
        or preview[variable.key].drop_nulls().n_unique() > MAX_INTEGER_LEVEL_COUNT
    ]


def _select_only(scan: Scan, variables: Sequence[Variable]) -> Scan:
    return replace(scan, variables=tuple(variables), required_variables=(), weights=None)


def _read_first_rows(scan: Scan, variables: Sequence[Variable], row_count: int) -> pl.DataFrame:
    read_head = partial(Scan.read_head, row_count=row_count)
    return _select_only(scan, variables).reduce_partitions(read_head, pl.concat)


def _read_profile(scan: Scan, variable: Variable) -> TextProfile:
    return _select_only(scan, [variable]).reduce_partitions(_profile_partition, merge_text_profiles)


def _profile_partition(scan: Scan) -> TextProfile:
    return read_text_profile(scan.build_plan(), pl.first())


def _profile_batch(rows: pl.DataFrame) -> TextProfile:
    return TextProfile.from_values(rows.to_series())
