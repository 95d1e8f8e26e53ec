"""Chance-corrected association of variables with many values."""

import math

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats
from sklearn.metrics import mutual_info_score

from tests.surveys import SURVEY


def create_amounts(row_count=5000):
    """Return an event that depends on an integer amount and on a 1,000-level code, and shuffles."""
    random = np.random.default_rng(0)
    amounts, codes = random.integers(0, 10**6, row_count), random.integers(0, 1000, row_count)
    rows = pl.DataFrame({"amount": amounts, "code": codes, "text": codes.astype(str)})
    return rows.with_columns(
        is_large=amounts + random.normal(0, 10**5, row_count) > 5 * 10**5,
        is_odd=codes % 2 == 1,
        noise=random.integers(0, 40, row_count).astype(str),
    )


@pytest.mark.parametrize("options", [{}, SURVEY])
@pytest.mark.parametrize("variable", ["amount", "code", "text"])
def test_unrelated_variable_shows_no_association(prob, variable, options):
    rows = create_amounts().with_columns(w=np.random.default_rng(1).lognormal(0, 0.5, 5000))
    result = prob(rows).independence(variable, "noise", **options)
    assert result.cramers_v < 0.03 and result.p_value > 0.01
    assert prob(rows).mutual_info(variable, "noise", **options) < 0.04


@pytest.mark.parametrize(
    ("variable", "event"), [("amount", "is_large"), ("code", "is_odd"), ("text", "is_odd")]
)
def test_real_dependence_is_found(prob, variable, event):
    result = prob(create_amounts()).independence(variable, event)
    assert result.cramers_v > 0.75 and result.p_value < 1e-3
    assert prob(create_amounts()).mutual_info(variable, event) > 0.5


def test_variable_declared_in_bins_keeps_the_plug_in_values(prob):
    rows, bins = create_amounts(), {"code": None, "noise": None}
    table = stats.contingency.crosstab(rows["code"], rows["noise"]).count
    actual = prob(rows).independence("code", "noise", bins=bins)
    assert actual.cramers_v == approx(stats.contingency.association(table))
    nats = prob(rows).mutual_info("code", "noise", base=math.e, bins=bins)
    assert nats == approx(mutual_info_score(rows["code"], rows["noise"]))


def test_identifier_and_missing_amounts(prob):
    rows = create_amounts().with_columns(id=pl.int_range(pl.len()).cast(pl.String))
    assert prob(rows).independence("id", "is_odd").cramers_v == 0
    assert prob(rows).mutual_info("id", "is_odd") == approx(0, abs=1e-3)
    rows = rows.with_columns(amount=pl.when("is_odd").then("amount"))
    assert prob(rows).independence("amount", "is_odd").cramers_v > 0.99
