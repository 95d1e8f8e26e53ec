"""Altair charts of result frames. Requires the extra `plot`.

- `formatting`, `ticks` and `style` produce labels and colors; `spec` assembles layers.
- A `Dimension` holds the levels of a key column. A `ContinuousScale` maps values to an axis, and a
  `PositionScale` maps the levels of a `Dimension` to one.
- `estimates`, `histograms` and `heat_maps` are the chart types. They take plain frames.
- The other modules convert a result frame or a model to one of those types.
"""

from polars_probest.validation import require_extra

require_extra("altair", "plot")
