"""Text and HTML representations, and errors of the public interface."""

import inspect
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import polars_probest as pp
from tests.helpers import PENGUIN_EDGES, PENGUINS, PETALS

MARKUP = '<img src=x onerror="alert(1)"></script>'


def test_representations_are_escaped_and_bounded():
    frame = pl.DataFrame({MARKUP: [MARKUP, "b"] * 5, "x" * 10_000: [MARKUP * 100, "q"] * 5})
    wide = pl.DataFrame(np.ones((3, 500), int))
    classifier = frame.prob.classifier(MARKUP)
    for instance in (
        *(frame.prob.distribution(pl.all()), frame.prob.sparsity(pl.all())),
        *(classifier, classifier.bayes_error(), classifier.evaluate(frame)),
        *(wide.prob.distribution(pl.all()), wide.prob.classifier("column_0", model="naive")),
    ):
        assert "<img" not in instance._repr_html_()
        assert len(repr(instance)) < 4000
        assert len(instance._repr_html_()) < 30_000


def test_distribution_repr_lists_rows_and_axes():
    assert repr(
        pl.DataFrame(PENGUINS).prob.distribution("X", "Y", bins={"X": PENGUIN_EDGES})
    ).splitlines() == [
        "Distribution",
        "  rows  10 in 7 cells",
        "  X     4 bins from 4 to 16",
        "  Y     Int64, 2 values",
    ]


@pytest.mark.parametrize(
    ("kind", "cells_text", "classifier_text"),
    [
        (None, "whose weights sum to 1", "total weight 1"),
        ("probability", "of a known distribution", "source a known distribution"),
    ],
)
def test_reprs_describe_weights(kind, cells_text, classifier_text):
    counted = pl.DataFrame(PETALS).prob.distribution("X", "Y", weights="p", weight_kind=kind)
    assert repr(counted).splitlines()[1] == f"  cells  14, {cells_text}"
    assert classifier_text in " ".join(repr(counted.classifier("Y")).split())


@pytest.mark.parametrize(
    ("module", "statement", "command"),
    [
        ("altair", "pl.DataFrame().prob.plot", "pip install altair"),
        ("sklearn", "import polars_probest.sklearn", "pip install scikit-learn"),
        ("distributed", "import polars_probest.dask", "pip install distributed"),
    ],
)
def test_missing_extra_error_names_install_command(module, statement, command):
    setup = f"import sys; sys.modules[{module!r}] = None; import polars as pl, polars_probest"
    arguments = [sys.executable, "-c", f"{setup}; {statement}"]
    assert command in subprocess.run(arguments, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    "public_class", [pp.Prob, pp.Distribution, pp.BayesClassifier, pp.Evaluation]
)
def test_unknown_keyword_error_names_public_class(public_class):
    for name, method in inspect.getmembers(public_class, inspect.isroutine):
        if not name.startswith("_"):
            with pytest.raises(TypeError, match=rf"^{public_class.__name__}\."):
                method(unknown_option=1)
