"""Published results on real data."""

import math

import polars as pl
import pytest
from pytest import approx

from tests import datasets

LATE = (pl.col("arr_delay") > 15).alias("late")


@pytest.fixture(scope="module")
def flights():
    return datasets.flights()


def test_late_flight_rates_match_reference(prob, flights):
    assert prob(flights).of(LATE) == 77_630 / 327_346
    table = (
        prob(flights)
        .cond(LATE, given=["carrier", "hour"], ci=0.95)
        .filter(carrier="FL", hour=17, late=True)
    )
    assert table.select("count", "total", "ci_low", "ci_high").row(0) == approx(
        (185, 364, 0.457, 0.559), abs=5e-4
    )


def test_penguin_flipper_error_matches_reference(prob):
    error = prob(datasets.penguins()).bayes_error(
        "species", "flipper_length_mm", bins=range(170, 241, 10), nulls="drop"
    )
    assert error.plug_in == approx(75 / 342)


@pytest.mark.parametrize(
    "features",
    [["tailnum"], ["tailnum", "carrier", "hour", "origin", "dest", "month", "day", "time_hour"]],
)
@pytest.mark.parametrize("is_test", [pl.col("month") > 9, pl.int_range(pl.len()) % 5 == 0])
def test_default_classifier_beats_prior(flights, features, is_test):
    train, test = flights.filter(~is_test), flights.filter(is_test)
    train_rate, test_rate = train.prob.of(LATE), test.prob.of(LATE)
    prior_loss = -test_rate * math.log(train_rate) - (1 - test_rate) * math.log(1 - train_rate)
    assert train.prob.classifier(LATE, features).evaluate(test).log_loss < prior_loss
