"""`entropy` and `mutual_info`, against SciPy and scikit-learn."""

import math

import numpy as np
from pytest import approx
from scipy import stats
from sklearn.metrics import mutual_info_score

from tests.helpers import PETALS


def test_information_agrees_with_scipy_and_scikit_learn(prob):
    a, b, c = np.random.default_rng(0).integers(0, 3, (3, 200))
    data = prob({"a": a, "b": (a + b) // 2, "c": c})
    assert data.entropy("a") == approx(stats.entropy(np.bincount(a), base=2))
    assert data.mutual_info("a", "b", base=math.e) == approx(mutual_info_score(a, (a + b) // 2))
    assert data.entropy("a", given="b") == approx(data.entropy("a", "b") - data.entropy("b"))
    within = sum(
        (c == v).mean() * mutual_info_score(a[c == v], ((a + b) // 2)[c == v]) for v in range(3)
    )
    assert data.mutual_info("a", "b", given="c", base=math.e) == approx(within)
    assert data.mutual_info("a", "a") == approx(data.entropy("a"))
    assert prob(PETALS).entropy("Y", weights="p") == approx(stats.entropy([35, 65], base=2))
    assert prob({"a": []}).entropy("a") is None
