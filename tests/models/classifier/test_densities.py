"""`BayesClassifier.from_densities` against closed forms and numerical integration."""

import math

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import polars_probest as pp

from_densities = pp.BayesClassifier.from_densities


@pytest.mark.parametrize(
    ("priors", "boundary", "error"), [(None, 1, 0.158655), ({0: 0.3, 1: 0.7}, 0.576351, 0.138749)]
)
def test_normal_boundary_and_error_match_closed_form(priors, boundary, error):
    classifier = from_densities({0: stats.norm(0, 1), 1: stats.norm(2, 1)}, priors)
    boundary_value = approx(boundary, abs=1e-6)
    assert classifier.regions().rows() == [(None, boundary_value, 0), (boundary_value, None, 1)]
    assert classifier.bayes_error().plug_in == approx(error, abs=1e-6)
    assert classifier.predict(pl.DataFrame({"x": [-1e9, 1e9]}))["prediction"].to_list() == [0, 1]


def test_unequal_variances_give_two_boundaries():
    classifier = from_densities(
        {"narrow": stats.norm(0, 1), "wide": stats.norm(0, 2)}, feature="class"
    )
    boundary_value = math.sqrt(8 * math.log(2) / 3)
    assert classifier.regions()["class_right"].to_list() == [
        approx(-boundary_value, abs=1e-6),
        approx(boundary_value, abs=1e-6),
        None,
    ]
    assert classifier.bayes_error().plug_in == approx(
        stats.norm.sf(boundary_value) + stats.norm.cdf(boundary_value / 2) - 0.5, abs=1e-6
    )


@pytest.mark.parametrize(
    "distributions",
    [
        [stats.norm(-1), stats.norm(0), stats.norm(1e-3, 1e-2)],
        [stats.uniform(0, 2), stats.uniform(1, 4), stats.expon()],
        [stats.cauchy(), stats.laplace(1), stats.gamma(2)],
        [stats.wald(), stats.invgauss(2), stats.cauchy()],
    ],
)
def test_error_matches_numerical_integration(distributions):
    x = np.sinh(np.linspace(-19, 19, 4_000_001)) / 10
    right = (
        np.trapezoid(np.max([distribution.pdf(x) for distribution in distributions], axis=0), x) / 3
    )
    assert from_densities(dict(enumerate(distributions))).bayes_error().plug_in == approx(
        1 - right, abs=5e-6
    )


def test_discrete_distributions_and_costs():
    counts = np.arange(60)
    poisson = from_densities({0: stats.poisson(2), 1: stats.poisson(5)})
    assert poisson.bayes_error().plug_in == approx(
        np.minimum(*(stats.poisson(m).pmf(counts) for m in (2, 5))).sum() / 2
    )
    cost_sensitive = from_densities({0: stats.norm(0, 1), 1: stats.norm(2, 1)}, costs={(0, 1): 3})
    assert cost_sensitive.regions()["x_right"][0] == approx(1 + math.log(3) / 2, abs=1e-6)
    with pytest.raises(pp.ProbError, match="class 1 needs the methods"):
        from_densities({0: stats.norm(), 1: "normal"})


def create_discrete_distribution(*probabilities):
    return stats.rv_discrete(values=([0, 0.5, 1], probabilities))


@pytest.mark.parametrize(
    ("distributions", "error"),
    [
        (
            [
                create_discrete_distribution(0.1, 0.8, 0.1),
                create_discrete_distribution(0.45, 0.1, 0.45),
            ],
            0.15,
        ),
        (
            [
                create_discrete_distribution(0.1, 0.8, 0.1)(loc=0.5),
                create_discrete_distribution(0.45, 0.1, 0.45)(),
            ],
            0.275,
        ),
        ([stats.poisson(2, loc=0.5), stats.poisson(2)], 0),
        ([stats.poisson(2, loc=0.1), stats.bernoulli(0.5, loc=2.1)], 5 / 3 / math.e**2),
        ([stats.Binomial(n=2, p=0.5), stats.binom(2, 0.9)], 0.22),
        ([stats.Normal(), stats.Normal(mu=2, sigma=1)], stats.norm.cdf(-1)),
        ([stats.Uniform(a=0, b=2), stats.uniform(1, 2)], 0.25),
    ],
)
def test_all_scipy_distribution_apis_are_supported(distributions, error):
    classifier = from_densities(dict(enumerate(distributions)))
    assert classifier.priors == approx({0: 0.5, 1: 0.5})
    assert classifier.bayes_error().plug_in == approx(error, abs=1e-6)


@pytest.mark.parametrize(
    "distributions", [[stats.norm(), stats.poisson(1)], [stats.norm(0, -1), stats.t]]
)
def test_invalid_distributions_raise(distributions):
    with pytest.raises(pp.ProbError, match=r"all discrete or all|check its parameters"):
        from_densities(dict(enumerate(distributions)))
