"""`rate(adjust=)`, against published figures and the definition."""

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal
from pytest import approx

from tests import datasets
from tests.surveys import (
    BERKELEY,
    BOUNDS,
    DESIGN,
    FREQUENCY,
    SURVEY,
    compute_linearized_error,
    compute_widths,
    create_survey_rows,
    create_trial_rows,
)

c = pl.col


def test_berkeley_rates_match_published_values(prob):
    crude = prob(BERKELEY).rate("admitted", "sex", **FREQUENCY)
    assert crude["prob"].to_list() == approx([0.445, 0.304], abs=5e-4)
    table = prob(BERKELEY).rate("admitted", "sex", adjust="dept", **FREQUENCY)
    assert table["prob"].to_list() == approx([0.3873, 0.4300], abs=5e-5)
    assert table["count", "total"].equals(crude["count", "total"])
    gap = BERKELEY.filter((c("sex") == "men") | (c("dept") != "B"))
    table = prob(gap).rate("admitted", "sex", adjust="dept", **FREQUENCY)
    assert table.null_count()["prob", "ci_low", "lift"].row(0) == (1, 1, 1)


def test_rate_of_a_certain_event_is_exactly_one():
    random = np.random.default_rng(0)
    sizes = {"g": 300, "age": 30, "user": 20}
    rows = pl.DataFrame({name: random.integers(0, n, 200_000) for name, n in sizes.items()})
    for frame in rows, rows.lazy():
        assert (frame.prob.rate(c("g") >= 0, "g", adjust="age").lazy().collect()["prob"] == 1).all()
    table = rows.prob.rate(c("g") >= 0, "g", adjust="age", cluster="user")
    assert table["effective"].is_between(15, sizes["user"]).all()


def test_survey_rate_matches_linearization():
    rows = create_survey_rows(1, 3000)
    table = rows.prob.rate("y", "g", adjust="age", **SURVEY, **DESIGN)
    cells = [(rows["age"] == age).to_numpy() for age in range(2)]
    standard_weights = [rows["w"].to_numpy() @ cell / rows["w"].sum() for cell in cells]
    is_in_group = (rows["g"] == 0).to_numpy()

    def rate(w, y):
        return sum(
            m * (w @ (y * k * is_in_group)) / (w @ (k * is_in_group))
            for m, k in zip(standard_weights, cells, strict=True)
        )

    mean, error, _ = compute_linearized_error(rows, rate, DESIGN)
    assert table["prob"][0] == approx(mean)
    # The residuals are scaled up by the leverage of their cells.
    assert 0.95 < table["effective"][0] / (mean * (1 - mean) / error**2) < 1


def test_single_cell_gives_the_plain_interval(prob):
    rows = create_survey_rows(0).with_columns(cell=0)
    for options in {}, SURVEY:
        plain = prob(rows).rate("y", "g", **options)
        assert_frame_equal(prob(rows).rate("y", "g", adjust="cell", **options), plain)


def test_lacking_cell_widens_the_interval_by_its_share(prob):
    sizes = np.array([[490, 490, 40], [490, 490, 0]])
    rows = create_trial_rows([[100, 200, 10], [50, 250, 0]], sizes, "g", "cell")
    actual = prob(rows).rate("y", "g", adjust="cell", **FREQUENCY).row(1, named=True)
    shared = prob(rows.filter(c("cell") < 2)).rate("y", "g", adjust="cell", **FREQUENCY)
    rate, low, high = shared["prob", *BOUNDS].row(1)
    assert actual["prob"] == approx(rate)
    assert (actual["ci_low"], actual["ci_high"]) == approx((0.98 * low, 0.98 * high + 0.02))


def test_flights_have_monthly_rates_although_months_lack_destinations():
    flights, late = datasets.flights(), c("arr_delay") > 15
    adjusted, plain = (flights.prob.rate(late, "month", adjust=each) for each in ("dest", None))
    assert adjusted["prob"].to_numpy() == approx(plain["prob"].to_numpy(), abs=0.01)
    assert (compute_widths(adjusted) < 0.025).all()
