"""Tests of `polars_probest.plot.spec`."""

import json
import re

import numpy as np
import polars as pl
import pytest
import vl_convert

from tests.plot.frames import MIXED_FRAME, create_event_frame
from tests.plot.rendering import RenderedChart

MARKUP = '<img src=x onerror="alert(1)"></script>'
SPECIAL_NAMES = ["a.b{0}\n", 'it\'s "[0]":Q', 'back\\"+nope()+"', MARKUP]
CHART_BUILDERS = {
    "density": lambda df, x, z, word, y, **options: df.prob.plot.hist(x, given=word, **options),
    "heat map": lambda df, x, z, word, y, **options: df.prob.plot.hist(
        x, z, given=word, bins=3, **options
    ),
    "bars": lambda df, x, z, word, y, **options: df.prob.plot.joint(word, **options),
    "cond": lambda df, x, z, word, y, **options: df.prob.plot.cond(word, given=y, **options),
    "rate": lambda df, x, z, word, y, **options: df.prob.plot.rate(
        y, [x, word], bins={x: 15}, **options
    ),
    "compare": lambda df, x, z, word, y, **options: df.prob.plot.compare(y, word, **options),
    "quantiles": lambda df, x, z, word, y, **options: df.prob.plot.quantiles(
        x, [0.5, 0.9], word, **options
    ),
    "drift": lambda df, x, z, word, y, **options: df.prob.plot.drift(df[:200], **options),
    "distribution": lambda df, x, z, word, y, **options: df.prob.distribution(word, y).plot(
        **options
    ),
    "one feature": lambda df, x, z, word, y, **options: df.prob.classifier(
        y, word, model="joint"
    ).plot(**options),
    "regions": lambda df, x, z, word, y, **options: df.prob.classifier(
        word, [x, z], model="naive", bins=4
    ).plot(**options),
    "tables": lambda df, x, z, word, y, **options: df.prob.classifier(
        y, model="naive", bins=4
    ).plot(**options),
    "evaluation": lambda df, x, z, word, y, **options: (
        df.prob.classifier(word, y, model="joint").evaluate(df).plot(**options)
    ),
}


def test_chart_may_exceed_altair_row_limit():
    frame = pl.DataFrame({"x": np.arange(5184) // 72, "y": np.arange(5184) % 72})
    assert len(RenderedChart(frame.prob.plot.hist("x", "y", bins=72)).get_marks("rect")) == 5184


@pytest.mark.parametrize("plot_chart", CHART_BUILDERS.values(), ids=CHART_BUILDERS)
def test_user_text_is_never_interpreted(plot_chart):
    def build_chart(names, payload):
        word = pl.col("word").cast(pl.String) + payload
        frame = MIXED_FRAME.select("x", "z", word, pl.col("y") == pl.col("y").first())
        return plot_chart(
            frame.rename(dict(zip(frame.columns, names, strict=True))), *names, title=payload
        )

    names, payload = [f"{name}SECRET" for name in SPECIAL_NAMES], f"SECRET{MARKUP}'\\"
    special_chart = build_chart(names, payload)
    assert MARKUP not in special_chart.to_html()
    compiled = json.dumps(vl_convert.vegalite_to_vega(special_chart.to_dict()))
    expressions = re.findall(r'"(?:signal|expr|update|test)": "(?:[^"\\]|\\.)*"', compiled)
    assert expressions
    assert not any("SECRET" in expression for expression in expressions)
    rendered = RenderedChart(special_chart)
    assert rendered.get_texts("title-text")[-1].replace("\N{ZERO WIDTH SPACE}", "") == payload
    mark_counts = [
        sum(item.role == "mark" for item in output.items)
        for output in (rendered, RenderedChart(build_chart("abcd", "t")))
    ]
    assert mark_counts[0] == mark_counts[1] > 3


def test_empty_frame_shows_placeholder():
    plot = create_event_frame(a=(1, 2)).with_columns(x=1.0).clear().prob.plot
    for chart in plot.hist("x"), plot.rate("event", "group"), plot.quantiles("x", 0.5):
        assert RenderedChart(chart).get_texts() == ["no rows"]
