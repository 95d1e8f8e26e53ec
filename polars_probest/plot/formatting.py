"""Label text for numbers, times, bins and variable names."""

import math
import re
from collections.abc import Callable, Iterable, Sequence

import polars as pl

from polars_probest.schema.levels import convert_to_python_values
from polars_probest.schema.numeric_domain import is_time_point_dtype
from polars_probest.schema.variables import Variable

type Formatter = Callable[[float | None], str]

_MISSING_LABEL, _NULL_TEXT = "missing", "n/a"
_ZERO_WIDTH_SPACE = "\N{ZERO WIDTH SPACE}"
# Patterns for the `str` of a Boolean expression, and the title template for each.
_CONDITION_TEMPLATES = {
    r'\[\(col\("([^"]*)"\)\) == \((?:dyn \w+: )?([^()]*)\)\]': r"\1 = \2",
    r'\[\(col\("([^"]*)"\)\) ([<>!]=?) \((?:dyn \w+: )?([^()]*)\)\]': r"\1 \2 \3",
    r'col\("([^"]*)"\)\.not\(\)': r"not \1",
    r'col\("([^"]*)"\)\.is_null\(\)': r"missing \1",
    r'.*\.alias\("(.*)"\)': r"\1",
}


def escape_script_tags(text: str) -> str:
    """Return `text` on one line, without the `</` or `<!` that could end Altair's `<script>`."""
    return re.sub("<(?=[/!])", f"<{_ZERO_WIDTH_SPACE}", " ".join(text.splitlines()))


def make_labels_unique(labels: Iterable[str]) -> list[str]:
    """Append zero-width spaces to duplicate `labels`, because scales identify levels by label."""
    unique_labels: dict[str, None] = {}
    for label in labels:
        while label in unique_labels:
            label += _ZERO_WIDTH_SPACE
        unique_labels[label] = None
    return list(unique_labels)


def format_variable(variable: Variable) -> str:
    """Return the name of `variable`, or its condition: `~col("paid")` is named `paid` by Polars."""
    if variable.dtype != pl.Boolean or variable.expression is None:
        return variable.name
    for pattern, template in _CONDITION_TEMPLATES.items():
        if match := re.fullmatch(pattern, str(variable.expression), re.DOTALL):
            return match.expand(template)
    return f"a condition on {variable.name}"


def format_value(value: float | None, digits: int = 3) -> str:
    """Format `value` with at least `digits` significant digits and no trailing zeros."""
    if value is None or value != value:
        return _NULL_TEXT
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if isinstance(value, float) and value and not 1e-5 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    if value == int(value):
        return f"{int(value):,}"
    decimal_count = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{decimal_count}f}"
    return text.rstrip("0").rstrip(".") if decimal_count else text


def format_fixed(value: float | None) -> str:
    return _NULL_TEXT if value is None else f"{value:.3f}"


def format_p_value(p_value: float | None) -> str:
    return "< 0.001" if p_value is not None and p_value < 0.001 else format_fixed(p_value)


def format_count(count: float | None) -> str:
    return f"{count:,.0f}" if count and 100 <= count < 1e15 else format_value(count)


def format_percent(proportion: float | None, sign: str = "") -> str:
    """Format `proportion` with enough decimals that it does not round to 0% or 100%."""
    if proportion is None:
        return _NULL_TEXT
    margin = min(abs(proportion), 1 - abs(proportion))
    decimal_count = max(1, -1 - math.floor(math.log10(margin))) if margin > 1e-12 else 0
    return f"{proportion:{sign}.{decimal_count}%}"


def format_intervals(estimates: pl.DataFrame, formatter: Formatter) -> dict[str, list[str]]:
    """Return the tooltip entry for the columns `low` and `high` of `estimates`, if they exist."""
    if "low" not in estimates:
        return {}
    bounds = estimates["low", "high"].rows()
    return {"interval": [f"{formatter(low)} to {formatter(high)}" for low, high in bounds]}


def strip_separators(texts: list[str]) -> list[str]:
    """Remove thousands separators if no number in `texts` has over four digits, as with years."""
    is_long = any(re.search(r"\d\d,|,.*,", text) for text in texts)
    return texts if is_long else [text.replace(",", "") for text in texts]


def format_levels(levels: pl.Series) -> list[str]:
    """Return the shortest labels that distinguish the values in `levels`."""
    dtype = levels.dtype
    if dtype.is_float():
        texts = strip_separators(_format_floats(levels.cast(pl.String).cast(pl.Float64).to_list()))
    elif dtype.is_integer():
        texts = strip_separators([*map(format_value, levels)])
    elif isinstance(dtype, pl.Datetime | pl.Time):
        texts = levels.dt.to_string(_choose_time_format(levels.drop_nulls())).to_list()
    elif dtype == pl.Duration:
        texts = levels.dt.to_string("polars").to_list()
    elif dtype == pl.Boolean:
        texts = levels.cast(pl.String).to_list()
    else:
        values = convert_to_python_values(levels)
        texts = [escape_script_tags(str(value)) or '""' for value in values]
    missing = f"({_MISSING_LABEL})" if _MISSING_LABEL in texts else _MISSING_LABEL
    pairs = zip(levels.is_null(), texts, strict=True)
    return [missing if is_null else text for is_null, text in pairs]


def format_bins(left: pl.Series, right: pl.Series) -> list[str]:
    """Label the bins `[left, right)`. Integer and Date bins show their inclusive upper bound."""
    is_discrete = left.dtype.is_integer() or left.dtype == pl.Date
    upper = pl.select(pl.lit(right).to_physical() - 1).to_series() if is_discrete else right
    texts, bin_count = format_levels(pl.concat([left, right, upper.cast(right.dtype)])), len(left)
    separator = " to " if re.search("[- ]", "".join(texts)) else "\N{EN DASH}"
    below, above = ("before {}", "from {}") if is_time_point_dtype(left.dtype) else ("< {}", "{}+")

    def format_bin(index: int) -> str:
        low, high, upper_bound = texts[index::bin_count]
        if low in (_MISSING_LABEL, "-∞"):
            return low if high in (_MISSING_LABEL, "-∞") else below.format(high)
        if high in (_MISSING_LABEL, "∞"):
            return low if low == "∞" else above.format(low)
        return low if low == upper_bound else low + separator + upper_bound

    return [*map(format_bin, range(bin_count))]


def _choose_time_format(times: pl.Series) -> str:
    """Return a strftime format that omits seconds, or the time of day, if zero in all `times`."""
    time_format = "%H:%M:%S%.f" if times.dt.second(fractional=True).sum() else "%H:%M"
    if not isinstance(times.dtype, pl.Datetime):
        return time_format
    if not times.dt.time().to_physical().max():
        return "%F"
    return f"%F {time_format} %Z" if times.dtype.time_zone else f"%F {time_format}"


def _format_floats(values: Sequence[float | None]) -> list[str]:
    """Format each of `values` with enough digits to differ from its sorted neighbors."""
    sorted_values, texts = sorted({value for value in values if value is not None}), {}
    for index, value in enumerate(sorted_values):
        window = sorted_values[max(index - 1, 0) : index + 2]
        for digits in range(6 if float(f"{value:.6g}") == value else 3, 18):
            texts[value] = format_value(value, digits)
            if [format_value(other, digits) for other in window].count(texts[value]) == 1:
                break
    return [_NULL_TEXT if value is None else texts[value] for value in values]
