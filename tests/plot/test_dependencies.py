"""Tests of `polars_probest.plot.dependencies`."""

import numpy as np
import polars as pl

from tests.plot.rendering import RenderedChart


def test_pairs_are_sorted_by_mutual_information():
    a, c, e = np.random.default_rng(0).integers(0, 4, (3, 4000))
    frame = pl.DataFrame({"a": a % 2, "b": a % 2, "c.x": c, "d": c, "e": e})
    rendered = RenderedChart(frame.prob.fit_density().plot())
    assert rendered.get_labels("y") == ["c.x and d", "a and b"]
    texts = [mark.text for mark in rendered.get_marks("text")]
    assert [round(float(text), 1) for text in texts if text != "bits"] == [2, 1]


def test_one_variable_has_no_dependencies():
    rendered = RenderedChart(pl.DataFrame({"a": [1, 2]}).prob.fit_density().plot())
    assert [mark.text for mark in rendered.get_marks("text")] == ["the variables are independent"]
