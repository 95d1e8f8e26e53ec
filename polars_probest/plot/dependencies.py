"""A bar chart of the pairs of variables with the most mutual information."""

import polars as pl

from polars_probest.plot.dimensions import Dimension
from polars_probest.plot.estimates import EstimatePlot
from polars_probest.plot.formatting import format_fixed
from polars_probest.plot.scales import create_linear_scale
from polars_probest.plot.spec import ChartSpec
from polars_probest.plot.style import Chart

_MAX_PAIR_COUNT = 20
_MIN_BITS = 0.005
_TITLE = "Strongest dependencies"


def plot_dependencies(pairs: pl.DataFrame, title: str | None) -> Chart:
    """Draw `pairs`, which has `variable_a`, `variable_b` and `mutual_info` in bits."""
    strongest = pairs.filter(pl.col("mutual_info") >= _MIN_BITS)
    strongest = strongest.sort("mutual_info", descending=True).head(_MAX_PAIR_COUNT)
    if strongest.is_empty():
        return ChartSpec.from_message("the variables are independent").build_chart(title, _TITLE)
    bits = strongest["mutual_info"]
    rows = Dimension.from_labels(
        "pair", strongest["variable_a"] + " and " + strongest["variable_b"]
    )
    scale = create_linear_scale("mutual information (bits)", 0, bits[0])
    annotations = {"bits": [*map(format_fixed, bits)]}
    plot = EstimatePlot(bits.to_frame("value"), scale, annotations, mark_type="bar")
    note = f"{strongest.height} of {pairs.height:,} pairs of variables, under the model"
    return plot.build_spec([rows]).build_chart(title, _TITLE, note)
