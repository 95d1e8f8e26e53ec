"""The Vega-Lite scale and axis of a quantitative channel."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from polars_probest.plot import style
from polars_probest.plot.style import Spec
from polars_probest.plot.ticks import Ticks, round_step


@dataclass(frozen=True, eq=False)
class ContinuousScale:
    title: str
    domain: Sequence[float]
    type: str = "linear"
    # Overrides Vega's ticks. The labels enter an expression, so they must not contain user text.
    ticks: Ticks = field(default_factory=dict)
    # The d3 format of Vega's ticks and of legend labels.
    format: str = ",.10~g"
    has_grid: bool = True

    def build_spec(self) -> Spec:
        scale = {"type": self.type, "domain": list(self.domain), "nice": False}
        return scale | ({"zero": False} if self.type == "linear" else {})

    def encode_channel(
        self, channel: str, field: str = "value", end_field: str | None = None
    ) -> Spec:
        """Encode `field` on `channel`, or the range from `field` to `end_field`."""
        axis = style.AXIS_STYLE | {"title": self.title, "labelFlush": False, "labelPadding": 6}
        axis |= dict.fromkeys(["grid", "labelOverlap"], self.has_grid)
        axis |= dict.fromkeys(["domain", "ticks"], not self.has_grid)
        if positions := sorted(self.ticks):
            labels = json.dumps([self.ticks[position].split("\n") for position in positions])
            expression = f"{labels}[indexof({json.dumps(positions)}, +datum.value)]"
            axis |= {"values": positions, "labelExpr": expression}
        elif self.type == "linear":
            axis |= {"tickCount": 5, "format": self.format}
        start = style.encode_quantitative(field, scale=self.build_spec(), axis=axis, stack=None)
        start |= {"type": "temporal"} if self.type == "utc" else {}
        return {channel: start} | ({f"{channel}2": {"field": end_field}} if end_field else {})


def create_linear_scale(
    title: str, low: float, high: float, format: str = ContinuousScale.format
) -> ContinuousScale:
    """Return a scale whose domain extends `low` and `high` to round values."""
    high = high if high > low else low + 1
    step = round_step((high - low) / 6)
    domain = [math.floor(low / step + 1e-9) * step, math.ceil(high / step - 1e-9) * step]
    return ContinuousScale(title, [float(f"{bound:.15g}") for bound in domain], format=format)


def create_percent_scale(title: str, high: float, low: float = 0) -> ContinuousScale:
    return create_linear_scale(title, low, high, ".10~%")
