"""The key columns of a result frame as ordered levels, with their labels and encodings."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_probest.exceptions import ProbError
from polars_probest.plot import formatting, style
from polars_probest.plot.style import Spec, encode_nominal
from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.schema.numeric_domain import is_binnable_dtype, is_time_point_dtype
from polars_probest.schema.variables import Variable, get_dtype_category

MAX_MARK_COUNT = 250_000
MAX_PANEL_COUNT = 60
# The columns that `build_group_columns` returns.
GROUP_COLUMNS = cs.by_name("color", "panel", require_all=False)


@dataclass(frozen=True, eq=False)
class Dimension:
    name: str
    # One row per level: `left` and `right` if the variable is binned, and otherwise `value`.
    levels: pl.DataFrame
    labels: list[str]
    # The index into `levels` of each row of the result frame.
    codes: CodeArray
    # In pixels. Longer labels are truncated.
    max_label_width: int = 280

    @classmethod
    def from_columns(cls, name: str, *columns: pl.Series) -> Self:
        """Read one column of values, or the two edge columns of a binned variable."""
        validate_mark_count(len(columns[0]))
        keys = ["left", "right"] if len(columns) == 2 else ["value"]
        rows = pl.DataFrame(dict(zip(keys, columns, strict=True)))
        levels = rows.unique().sort(pl.all_horizontal(pl.all().is_null()), *keys)
        codes = rows.join(
            levels.with_row_index(), on=keys, how="left", nulls_equal=True, maintain_order="left"
        )["index"]
        formatter = formatting.format_bins if len(columns) == 2 else formatting.format_levels
        labels = formatting.make_labels_unique(formatter(*levels))
        return cls(formatting.escape_script_tags(name), levels, labels, codes.to_numpy())

    @classmethod
    def from_labels(cls, name: str, labels: pl.Series) -> Self:
        """Read text whose levels stay in the order of their first occurrence."""
        return cls.from_columns(name, labels.cast(pl.Enum(labels.unique(maintain_order=True))))

    @classmethod
    def from_variable(cls, variable: Variable, *columns: pl.Series) -> Self:
        return cls.from_columns(formatting.format_variable(variable), *columns)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def dtype(self) -> pl.DataType:
        return self.levels.dtypes[0]

    @property
    def is_binned(self) -> bool:
        return self.levels.width == 2

    @property
    def is_quantitative(self) -> bool:
        return is_binnable_dtype(self.dtype)

    @property
    def is_time_point(self) -> bool:
        return is_time_point_dtype(self.dtype)

    @property
    def is_continuous(self) -> bool:
        """Return whether estimates per level are drawn as a line instead of labeled rows."""
        if self.is_time_point:
            return len(self) > 1
        return self.is_quantitative and len(self) > (12 if self.is_binned else 7)

    @property
    def missing_mask(self) -> CodeArray:
        return self.levels.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()

    @property
    def label_width(self) -> int:
        return min(self.max_label_width, style.CHARACTER_WIDTH * max(map(len, self.labels)) + 8)

    @property
    def label_line_count(self) -> int:
        return 1 + max(label.count("\n") for label in self.labels)

    @property
    def band_axis_width(self) -> int:
        """Return the pixels that the labels require on a horizontal axis; 0 for bins."""
        return 0 if self.is_binned else self.label_width * len(self)

    def convert_to_enum(self) -> Self:
        """Return the same labels as ordered categories, which get bands and a discrete palette."""
        levels = pl.DataFrame({"value": self.labels}, {"value": pl.Enum(self.labels)})
        return replace(self, levels=levels)

    def convert_binary_bins(self) -> Self:
        """Convert at most two bins, as of a 0/1 feature, to categories."""
        is_binary = self.is_binned and len(self) - self.missing_mask.sum() <= 2
        return self.convert_to_enum() if is_binary else self

    def sort_levels(self, values: FloatArray, weights: FloatArray) -> Self:
        """Sort text levels by the descending weighted mean of `values`. Others stay in order."""
        if get_dtype_category(self.dtype) != "text" or self.dtype == pl.Enum:
            return self
        weights = np.where(np.isnan(values), 0, weights)
        sums = np.bincount(self.codes, np.nan_to_num(values) * weights)
        with np.errstate(invalid="ignore"):
            order = np.lexsort([-sums / np.bincount(self.codes, weights), self.missing_mask])
        labels, codes = [self.labels[index] for index in order], order.argsort()[self.codes]
        return replace(self, levels=self.levels[order], labels=labels, codes=codes)

    def build_column(self, name: str = "") -> pl.Series:
        """Return the label of each row as the Enum column `name`."""
        return pl.Series(name, self.labels, pl.Enum(self.labels))[self.codes]

    def mask_texts(self, texts: Sequence[str], code: int) -> list[str | None]:
        """Return `texts` with None for the rows whose level is not `code`."""
        return [text if self.codes[row] == code else None for row, text in enumerate(texts)]

    def encode_bands(self, channel: str, pixels: int) -> Spec:
        """Encode `channel` with one band per level, on an axis that is `pixels` long.

        Labels are rotated if they are wider than their bands, and skipped if they still overlap.
        """
        axis = style.AXIS_STYLE | {"ticks": False, "domain": False, "grid": False}
        axis |= {"title": self.name, "labelPadding": 10, "labelLimit": self.max_label_width}
        is_rotated = channel == "x" and pixels < self.label_width * len(self)
        axis["labelAngle"] = -90 if is_rotated else 0
        if pixels < style.FONT_SIZE * len(self):
            axis |= {"labelOverlap": "greedy", "labelSeparation": 2}
        domain = self.labels[::-1] if channel == "y" and self.is_quantitative else self.labels
        return {channel: encode_nominal(channel, scale={"domain": domain}, axis=axis)}

    def encode_rows(self, pixels: int, offset: Dimension | None = None) -> Spec:
        """Encode `y` as table rows from the top down, with one sub-row per level of `offset`."""
        y = self.encode_bands("y", pixels)["y"]
        y["scale"]["domain"] = self.labels
        y["axis"] |= {"titleAngle": 0, "titleAlign": "right", "titleX": -10, "titleY": -6}
        if self.label_line_count > 1:
            lines = "split(datum.label, '\\n')"
            shift = f"(1 - length({lines})) * {style.LINE_HEIGHT / 2}"
            y["axis"] |= {"labelExpr": lines, "labelOffset": {"expr": shift}}
        if not offset:
            return {"y": y}
        y["scale"] |= {"paddingInner": 0.2, "paddingOuter": 0.1}
        # Without `sort`, Vega-Lite would interpolate the labels into an expression.
        y_offset = encode_nominal("color", scale={"domain": offset.labels}, sort="ascending")
        return {"y": y, "yOffset": y_offset}


def find_key_columns(key_names: Container[str], name: str) -> list[str]:
    """Return the column of the variable `name`, or its two edge columns, among `key_names`."""
    candidates = [name] if name in key_names else [f"{name}_left", f"{name}_right"]
    return [candidate for candidate in candidates if candidate in key_names]


def read_dimensions(result: pl.DataFrame, variables: Sequence[Variable]) -> list[Dimension]:
    """Read the leading columns of `result`, which are the keys of `variables` in that order."""
    columns, dimensions = result.get_columns(), []
    for variable in variables:
        column_count = 2 if columns[0].name == f"{variable.name}_left" else 1
        dimensions.append(Dimension.from_variable(variable, *columns[:column_count]))
        columns = columns[column_count:]
    return dimensions


def combine_dimensions(dimensions: Sequence[Dimension]) -> Dimension | None:
    """Return a dimension with one level per observed combination of `dimensions`."""
    if len(dimensions) < 2:
        return dimensions[0] if dimensions else None
    columns = pl.DataFrame([item.build_column(str(index)) for index, item in enumerate(dimensions)])
    codes = [dimension.codes for dimension in dimensions]
    _, first_rows, combined_codes = np.unique(codes, axis=1, return_index=True, return_inverse=True)
    labels = formatting.make_labels_unique(map(", ".join, columns[first_rows].rows()))
    levels = pl.DataFrame({"value": labels})
    return Dimension(join_names(dimensions), levels, labels, combined_codes.ravel())


def join_names(dimensions: Sequence[Dimension]) -> str:
    return ", ".join(dimension.name for dimension in dimensions)


def build_tooltips(
    dimensions: Sequence[Dimension | None], texts_by_name: Mapping[str, Sequence[str | None]]
) -> pl.Series:
    """Return the column `tooltip`: each row's labels in `dimensions`, then its texts."""
    entries = [(item.name, item.build_column()) for item in dimensions if item]
    entries += [(name, pl.Series(texts)) for name, texts in texts_by_name.items()]
    parts = [f"{name}: " + texts.cast(pl.String) for name, texts in entries]
    return pl.select(tooltip=pl.concat_str(parts, separator="; ", ignore_nulls=True)).to_series()


def encode_color(color: Dimension | None, **legend: object) -> Spec:
    """Encode the levels of `color`, or a constant color if it is None."""
    if not color:
        return {"color": {"value": style.BLUE}}
    scale: Spec = {"domain": color.labels}
    if len(color) > len(style.PALETTE) or (color.is_quantitative and len(color) > 4):
        scale["scheme"] = {"name": "turbo", "extent": [-0.02, 1.05]}
    else:
        scale["range"] = np.where(color.missing_mask, "#999", style.PALETTE[: len(color)]).tolist()
    defaults = {"title": color.name, "symbolOpacity": 1, "labelLimit": 280}
    legend = style.LEGEND_STYLE | defaults | legend
    return {"color": encode_nominal("color", scale=scale, legend=legend)}


def build_group_columns(color: Dimension | None, panel: Dimension | None = None) -> list[pl.Series]:
    """Return the columns `color` and `panel`, omitting each whose dimension is None."""
    columns = [color.build_column("color")] if color else []
    if not panel:
        return columns
    if len(panel) > MAX_PANEL_COUNT:
        raise ProbError(
            f"{panel.name} requires {len(panel):,} panels, but the limit is {MAX_PANEL_COUNT}; "
            "bin it, or filter the frame"
        )
    headings = [f"{panel.name}: {label}" for label in panel.labels]
    return [*columns, replace(panel, labels=headings).build_column("panel")]


def validate_mark_count(mark_count: int) -> None:
    if mark_count > MAX_MARK_COUNT:
        raise ProbError(
            f"the chart requires {mark_count:,} marks, but the limit is {MAX_MARK_COUNT:,}; "
            "use fewer bins or levels"
        )
