"""Sizes, colors and mark properties that all charts share."""

from typing import Any, NamedTuple

import altair as alt

type Chart = alt.Chart | alt.LayerChart | alt.FacetChart | alt.ConcatChart
# A fragment of a Vega-Lite specification.
type Spec = dict[str, Any]


class Size(NamedTuple):
    width: int
    height: int


CHART_SIZE, PANEL_SIZE = Size(600, 320), Size(280, 170)
FONT_SIZE, LINE_HEIGHT, CHARACTER_WIDTH = 13, 15, 7

BLUE, BLACK, GRAY, LIGHT_GRAY = "#2f6db0", "#222222", "#6b6b6b", "#c4c4c4"
PALETTE = (
    f"{BLUE} #e8892b #2a9d8f #c8434f #8c6bb1 #6b4f3a #e58fc0 #a3b52c #63c3e8 #1b2a55 "
    "#f2cf3c #1e6b33"
).split()
_FONT_SIZES = {"labelFontSize": FONT_SIZE, "titleFontSize": FONT_SIZE}
LEGEND_STYLE: Spec = _FONT_SIZES | {"titleFontWeight": 400, "titleColor": GRAY}
HORIZONTAL_LEGEND: Spec = {"orient": "top", "columns": 6, "titleOrient": "left", "offset": 28}
AXIS_STYLE = LEGEND_STYLE | {"gridColor": "#e9e9e9", "domainColor": "#bbb", "tickColor": "#bbb"}
DASHED_RULE = {"type": "rule", "strokeDash": [5, 4], "color": GRAY}
DOT = {"type": "circle", "size": 50, "opacity": 1}
LINE = {"type": "line", "strokeWidth": 2}
STEP_LINE = LINE | {"interpolate": "step-after"}
# For marks that exist only to carry a tooltip.
TRANSPARENT = {"opacity": 0}


def encode_nominal(field: str, **properties: Any) -> Spec:
    return {"field": field, "type": "nominal", **properties}


def encode_quantitative(field: str, **properties: Any) -> Spec:
    return {"field": field, "type": "quantitative", **properties}
