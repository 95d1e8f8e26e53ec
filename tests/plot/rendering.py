"""Render a chart with Vega, and read its data back from the scenegraph's marks and axis labels."""

import re
from types import SimpleNamespace

import numpy as np
import vl_convert


class RenderedChart:
    """The visible scenegraph items of `chart`, with `x` and `y` in absolute pixels."""

    def __init__(self, chart):
        scenegraph = vl_convert.vegalite_to_scenegraph(chart.to_dict())
        self.width, self.items = scenegraph["width"], []
        self._add_items(scenegraph["scenegraph"], 0, 0, None)

    def _add_items(self, mark, left, top, channel):
        for item in mark["items"]:
            x, y = left + (item.get("x") or 0), top + (item.get("y") or 0)
            if mark["marktype"] == "group":
                child_channel = {"bottom": "x", "left": "y"}.get(item.get("orient"), channel)
                for child in item.get("items", []):
                    self._add_items(child, x, y, child_channel)
            elif item.get("opacity", 1) and item.get("size", 1):
                metadata = {"type": mark["marktype"], "role": mark["role"], "channel": channel}
                x2 = left + item["x2"] if "x2" in item else x + item.get("width", 0)
                y2 = top + item["y2"] if "y2" in item else y + item.get("height", 0)
                position = {"x": x, "y": y, "x2": x2, "y2": y2}
                self.items.append(SimpleNamespace(**item | metadata | position))

    def get_marks(self, mark_type):
        """Return the marks of `mark_type` from left to right."""
        marks = [item for item in self.items if (item.role, item.type) == ("mark", mark_type)]
        return sorted(marks, key=lambda item: (round(item.x), item.y))

    def get_marks_by_row(self, mark_type):
        return sorted(self.get_marks(mark_type), key=lambda item: item.y)

    def get_dashed_rules(self):
        return [rule for rule in self.get_marks("rule") if hasattr(rule, "strokeDash")]

    def get_texts(self, role="mark"):
        texts = [item.text for item in self.items if (item.role, item.type) == (role, "text")]
        return [line for text in texts for line in ([text] if isinstance(text, str) else text)]

    @property
    def subtitle(self):
        return "\n".join(self.get_texts("title-subtitle"))

    def get_ticks(self, channel):
        """Return the first line and the position of each axis label of `channel`, in order."""
        key = "axis-label", channel
        labels = [item for item in self.items if (item.role, item.channel) == key]
        assert not any(getattr(label, "angle", 0) for label in labels)
        ticks = [(getattr(label, channel), np.ravel(label.text)[0].item()) for label in labels]
        return [(text, position) for position, text in sorted(ticks)]

    def get_labels(self, channel):
        return [text for text, _ in self.get_ticks(channel)]

    def get_nearest_label(self, channel, position):
        return min(self.get_ticks(channel), key=lambda tick: abs(tick[1] - position))[0]

    def read_values(self, channel, positions, log=False):
        """Convert pixel `positions` to data values by fitting a scale to the numeric ticks."""
        ticks = [(_parse_number(text), position) for text, position in self.get_ticks(channel)]
        tick_values, tick_positions = np.transpose([tick for tick in ticks if tick[0] is not None])
        tick_values = np.log(tick_values) if log else tick_values
        scale = np.polynomial.Polynomial.fit(tick_positions, tick_values, 1)
        assert np.allclose(scale(tick_positions), tick_values, atol=np.ptp(tick_values) / 100)
        values = scale(np.array(positions))
        return np.exp(values) if log else values

    def read_dots(self, log=False):
        return self.read_values("x", [dot.x for dot in self.get_marks_by_row("symbol")], log)

    def read_intervals(self, log=False):
        rules = [rule for rule in self.get_marks_by_row("rule") if not hasattr(rule, "strokeDash")]
        return self.read_values("x", [(rule.x, rule.x2) for rule in rules], log)

    def read_bar_heights(self):
        return self.read_values("y", [bar.y for bar in self.get_marks("rect")])


def parse_rgb(color):
    return [*(bytes.fromhex(color[1:]) if color[0] == "#" else map(int, re.findall(r"\d+", color)))]


def _parse_number(text):
    text = text.replace(",", "").replace("\N{MINUS SIGN}", "-")
    match = re.fullmatch(r"([-+]?[\d.]+)([%kM]?)", text)
    return match and float(match[1]) * {"": 1, "%": 0.01, "k": 1e3, "M": 1e6}[match[2]]
