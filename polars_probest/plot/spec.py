"""Assembly of layers into an Altair chart.

Fields have fixed names, because Vega-Lite parses `.`, `:` and `[` in a field name. User text occurs
only in data and titles. Vega-Lite would interpolate titles into the expressions of its default
tooltips and ARIA descriptions, so a mark takes both from the field `tooltip`, or has neither.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import altair as alt
import polars as pl

from polars_probest.exceptions import ProbError
from polars_probest.plot import style
from polars_probest.plot.formatting import escape_script_tags
from polars_probest.plot.style import FONT_SIZE, Chart, Size, Spec, encode_nominal


class Layer(NamedTuple):
    data: pl.DataFrame
    mark: Spec
    encoding: Spec
    has_tooltips: bool = False

    def build_chart(self, data_index: int) -> alt.Chart:
        tooltips = dict.fromkeys(["tooltip", "description"], encode_nominal("tooltip"))
        encoding = self.encoding | tooltips if self.has_tooltips else self.encoding
        properties: Spec = {
            "mark": self.mark | {"aria": self.has_tooltips},
            "transform": [{"filter": {"field": "data_index", "equal": data_index}}],
        }
        return alt.Chart(**properties, encoding=alt.FacetedEncoding(**encoding))


class ChartSpec(NamedTuple):
    """Layers and subtitle lines. Data without the Enum column `panel` repeats in every panel."""

    layers: Sequence[Layer]
    size: Size
    notes: Sequence[str] = ()
    # This many panels side by side are under 1,000 pixels wide.
    max_column_count: int = 3

    @classmethod
    def from_message(cls, message: str) -> ChartSpec:
        return cls([create_text_layer(pl.DataFrame({"text": [message]}), {})], style.PANEL_SIZE)

    def add_notes(self, *notes: str) -> ChartSpec:
        return self._replace(notes=[*self.notes, *notes])

    def build_chart(self, title: str | None, default_title: str, *notes: str) -> Chart:
        return set_title(self.build_untitled_chart(), title, default_title, *notes, *self.notes)

    def build_untitled_chart(self) -> Any:
        layers = [layer for layer in self.layers if layer.data.height] or self.layers[:1]
        # A facet requires one dataset for all layers, so each layer filters on `data_index`.
        frames = {id(layer.data): layer.data for layer in layers}
        panel_columns = [frame[["panel"]] for frame in frames.values() if "panel" in frame]
        panels = pl.concat(panel_columns).unique().sort("panel") if panel_columns else None
        records: list[Spec] = []
        for index, frame in enumerate(frames.values()):
            if panels is not None:
                frame = frame if "panel" in frame else frame.join(panels, how="cross")
                frame = frame.with_columns(panel_index=pl.col("panel").to_physical())
            records += frame.fill_nan(None).with_columns(data_index=index).to_dicts()
        charts = (layer.build_chart([*frames].index(id(layer.data))) for layer in layers)
        chart: Any = alt.layer(*charts, view={"stroke": None}, **self.size._asdict())
        # Altair's limit of 5,000 rows does not apply to inline values.
        chart.data = {"values": records}
        if panels is None:
            return chart
        header = {"title": None, "labelFontSize": FONT_SIZE + 1, "labelFontWeight": 600}
        # A list as `sort` would be interpolated into an expression.
        facet = encode_nominal("panel", sort={"field": "panel_index", "op": "min"}, header=header)
        column_count = 2 if len(panels) == 4 else self.max_column_count
        return chart.facet(facet, columns=column_count).resolve_axis(x="independent")


def set_title(chart: Any, title: str | None, default_title: str, *notes: str) -> Chart:
    """Set the title of `chart`, with a subtitle line for each non-empty item of `notes`."""
    if not isinstance(title, str | None):
        raise ProbError(f"`title` must be a str, got {title!r}; style it with `.configure_title`")
    lines = [*map(escape_script_tags, [default_title] if title is None else title.splitlines())]
    chart.title = alt.Title(
        lines if len(lines) > 1 else "".join(lines),
        subtitle=[escape_script_tags(note[0].upper() + note[1:]) for note in notes if note],
        anchor="start",
        fontSize=FONT_SIZE + 5,
        subtitleFontSize=FONT_SIZE,
        subtitleColor=style.GRAY,
        offset=14,
    )
    return chart  # type: ignore[no-any-return]


def concat_specs(specs_by_heading: Mapping[str, ChartSpec], column_count: int) -> Any:
    panels = [spec.build_untitled_chart() for spec in specs_by_heading.values()]
    for panel, heading in zip(panels, specs_by_heading, strict=True):
        panel.title = alt.Title(heading, fontSize=FONT_SIZE + 1, anchor="start", frame="group")
    return alt.concat(*panels, columns=column_count, spacing=30)


def create_text_layer(
    data: pl.DataFrame, encoding: Spec, field: str = "text", **mark: Any
) -> Layer:
    defaults = {"type": "text", "fontSize": FONT_SIZE, "color": style.BLACK}
    return Layer(data, defaults | mark, encoding | {"text": encode_nominal(field)})


EMPTY_SPEC = ChartSpec.from_message("no rows")
