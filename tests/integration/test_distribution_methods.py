"""`of`, `crosstab`, `classifier`, `bayes_error` and `pdf(variables=)` of a `Distribution`.

Each is compared with the same call on the rows, and with values computed by hand.
"""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import polars_probest as pp
from tests.helpers import MODELS, PETALS, create_mixed_frame, predict_probabilities

c = pl.col
FRAME = create_mixed_frame(3000).with_columns(
    frequency=pl.int_range(pl.len()) % 4, survey=50 + 100 * c("z").abs(), flag=c("z") > 0
)
BINS = {"x": [-1.0, 0.0, 0.5, 2.0]}
FEATURES = ["x", "level", "word"]
WEIGHT_OPTIONS = {
    "unweighted": {},
    "frequency": {"weights": "frequency", "weight_kind": "frequency"},
    "survey": {"weights": "survey", "weight_kind": "survey"},
}
parametrize_weights = pytest.mark.parametrize(
    "weight_options", WEIGHT_OPTIONS.values(), ids=list(WEIGHT_OPTIONS)
)


@pytest.fixture(params=["counted", "loaded"])
def create_distribution(request, tmp_path):
    """`frame.prob.distribution`, as it is or after `save` and `load`."""

    def count_rows(frame, *variables, **options):
        distribution = frame.prob.distribution(*variables, **options)
        if request.param == "counted":
            return distribution
        distribution.save(tmp_path / "distribution")
        return pp.Distribution.load(tmp_path / "distribution")

    return count_rows


@pytest.fixture
def petals(create_distribution):
    """100 P(X, Y) for X = 0 to 6 is 0 5 10 15 5 0 0 at Y = 0, and 0 0 5 15 20 15 10 at Y = 1."""
    frame = pl.DataFrame(PETALS)
    return create_distribution(frame, "X", "Y", weights="p", weight_kind="probability")


# Values computed by hand


def test_event_probability_of_known_table(petals):
    assert petals.of(c("Y") == 1) == approx(0.65)
    assert petals.of(c("X") + c("Y") == 4) == approx(0.05 + 0.15)
    assert petals.of(c("Y") == 1, given=c("X") == 4) == approx(0.8)
    assert petals.of(c("X") <= 2, given=[c("Y") == 0, c("X") > 1]) == approx(1 / 3)
    assert petals.of(c("Y") == 1, given=c("X") == 0) is None


def test_crosstab_of_known_table(petals):
    likelihoods = petals.crosstab("Y", "X", "rows")
    assert likelihoods.columns == ["Y", "1", "2", "3", "4", "5", "6"]
    expected = [np.array([5, 10, 15, 5, 0, 0]) / 35, np.array([0, 5, 15, 20, 15, 10]) / 65]
    assert likelihoods.drop("Y").to_numpy() == approx(np.array(expected))
    assert petals.crosstab("X", "Y", margins=True).row(-1) == approx(("All", 0.35, 0.65, 1))


def test_classifier_of_known_table(petals):
    points = {"X": [1, 2, 3, 4, 5]}
    assert predict_probabilities(petals.classifier("Y"), points)[:, 1] == approx(
        [0, 1 / 3, 1 / 2, 4 / 5, 1]
    )
    # With equal priors, P(Y = 1 | X = 3) is (15 / 65) / (15 / 65 + 15 / 35).
    balanced = petals.classifier("Y", priors={0: 0.5, 1: 0.5})
    assert predict_probabilities(balanced, {"X": [3]})[0, 1] == approx(0.35)


def test_bayes_error_of_known_table(petals):
    error = petals.bayes_error("Y")
    # The smaller joint probability at X = 2, 3 and 4.
    assert error.plug_in == approx(0.05 + 0.15 + 0.05)
    assert error.baseline == approx(0.35)
    assert (error.held_out, error.unseen_share) == (None, 0)


def test_marginal_pdf_of_known_table(create_distribution):
    table = pl.DataFrame({"x": [1, 1, 3, 3], "g": list("aabb"), "y": [0, 1, 0, 1]})
    known = create_distribution(
        table.with_columns(p=pl.Series([0.1, 0.2, 0.3, 0.4])),
        ["x", "g", "y"],
        bins={"x": [0, 2, 6]},
        weights="p",
        weight_kind="probability",
    )
    for points, options, expected in [
        (table[["x"]], {"variables": "x"}, [0.3 / 2, 0.3 / 2, 0.7 / 4, 0.7 / 4]),
        (table[["y"]], {"variables": "y"}, [0.4, 0.6, 0.4, 0.6]),
        (table, {"variables": ["y", "g"]}, [0.1, 0.2, 0.3, 0.4]),
        (table, {"variables": "y", "given": "x"}, [1 / 3, 2 / 3, 3 / 7, 4 / 7]),
        (table, {"variables": "x", "given": "y"}, [1 / 8, 1 / 6, 3 / 16, 1 / 6]),
    ]:
        for frame in points, points.lazy():
            assert known.pdf(frame, **options).lazy().collect()["pdf"].to_list() == approx(expected)


# The same call on the rows


@parametrize_weights
def test_event_probability_equals_that_of_rows(create_distribution, weight_options):
    distribution = create_distribution(FRAME, *FEATURES, "flag", bins=BINS, **weight_options)
    for event, given in [
        ("flag", None),
        (c("word") == "a", None),
        (c("word").is_null(), "flag"),
        (c("level") > 1, [c("word") != "b", "flag"]),
    ]:
        assert distribution.of(event, given) == approx(
            FRAME.prob.of(event, given, **weight_options)
        )


@parametrize_weights
@pytest.mark.parametrize("nulls", [None, "drop"])
def test_crosstab_equals_that_of_rows(create_distribution, weight_options, nulls):
    distribution = create_distribution(FRAME, *FEATURES, bins=BINS, **weight_options)
    for arguments in [
        ("word", "x"),
        ("x", "level", "rows", True),
        (["level", "x"], "word", "columns", "Total"),
        (["word", "level"], "x", None, True),
    ]:
        expected = FRAME.prob.crosstab(*arguments, bins=BINS, nulls=nulls, **weight_options)
        assert_frame_equal(distribution.crosstab(*arguments, nulls=nulls), expected)


@parametrize_weights
def test_marginal_pdf_equals_pdf_of_smaller_distribution(create_distribution, weight_options):
    options = {"bins": BINS, **weight_options}
    distribution = create_distribution(FRAME, *FEATURES, "y", **options)
    for variables, given in [(["x"], []), (["word", "x"], []), (["x"], ["y"]), (["y"], ["x"])]:
        expected = FRAME.prob.distribution(*variables, *given, **options).pdf(FRAME, given or None)
        assert_frame_equal(distribution.pdf(FRAME, given or None, variables=variables), expected)


@parametrize_weights
@pytest.mark.parametrize("model", ["joint", "naive"])
@pytest.mark.parametrize("alpha", [0, 1])
def test_classifier_equals_that_of_rows(create_distribution, weight_options, model, alpha):
    distribution = create_distribution(FRAME, *FEATURES, "y", bins=BINS, **weight_options)
    options = {"model": model, "alpha": alpha}
    expected = FRAME.prob.classifier(
        "y", FEATURES, bins=BINS | {"level": None}, **options, **weight_options
    )
    result = distribution.classifier("y", **options)
    assert predict_probabilities(result, FRAME) == approx(predict_probabilities(expected, FRAME))


@parametrize_weights
@pytest.mark.parametrize("model", [*MODELS, "auto"])
def test_tuned_classifier_is_as_accurate_as_that_of_rows(weight_options, model):
    test_rows = create_mixed_frame(5000, seed=1)
    distribution = FRAME.prob.distribution(*FEATURES, "y", bins=BINS, **weight_options)
    # A distribution has only the bin of `x`, whose exact values would identify copied rows.
    binned_x = np.array([-2, -0.5, 0.25, 1, 3])[np.digitize(FRAME["x"], BINS["x"])]
    expected = FRAME.with_columns(x=binned_x).prob.classifier(
        "y", FEATURES, bins=BINS | {"level": None}, model=model, **weight_options
    )
    result_brier_score, expected_brier_score = (
        np.mean((predict_probabilities(each, test_rows)[:, 1] - test_rows["y"].to_numpy()) ** 2)
        for each in (distribution.classifier("y", model=model), expected)
    )
    assert result_brier_score == approx(expected_brier_score, abs=0.002)


def test_classifier_evaluates_counted_expressions(create_distribution, tmp_path):
    features = [(c("x") * c("z")).alias("product"), (c("level") % 2).alias("parity")]
    bins, options = {"product": [-0.5, 0.0, 0.5], "parity": None}, {"model": "joint", "alpha": 1}
    distribution = create_distribution(FRAME, *features, "word", "y", bins=bins)
    classifier = distribution.classifier("y", ["product", "parity"], **options)
    classifier.save(tmp_path / "classifier")
    new_rows = create_mixed_frame(500, seed=1).select("x", "z", "level")
    expected = FRAME.prob.classifier("y", features, bins=bins, **options)
    for result in classifier, pp.BayesClassifier.load(tmp_path / "classifier"):
        assert_frame_equal(result.predict_proba(new_rows), expected.predict_proba(new_rows))


@parametrize_weights
def test_updated_classifier_weights_new_rows_like_counted_rows(weight_options):
    first, second, options = FRAME[:1000], FRAME[1000:], {"model": "joint", "alpha": 0}
    distribution = first.prob.distribution("x", "y", bins=BINS, **weight_options)
    result = distribution.classifier("y", **options).update(second)
    expected = FRAME.prob.classifier("y", "x", bins=BINS, **options, **weight_options)
    assert predict_probabilities(result, FRAME) == approx(predict_probabilities(expected, FRAME))


@parametrize_weights
@pytest.mark.parametrize("nulls", [None, "drop"])
def test_bayes_error_equals_that_of_rows(create_distribution, weight_options, nulls):
    distribution = create_distribution(FRAME, *FEATURES, "y", bins=BINS, **weight_options)
    result = distribution.bayes_error("y", ["x", "word"], nulls=nulls)
    expected = FRAME.prob.bayes_error("y", ["x", "word"], bins=BINS, nulls=nulls, **weight_options)
    assert result.plug_in == approx(expected.plug_in)
    assert result.by_class == approx(expected.by_class)
    assert result.baseline == approx(expected.baseline)
    # The two calls draw different folds.
    assert result.held_out == approx(expected.held_out, abs=0.02)


def test_bayes_error_defaults_to_all_other_variables():
    distribution = FRAME.prob.distribution(*FEATURES, "y", bins=BINS)
    assert distribution.bayes_error("y") == distribution.bayes_error("y", FEATURES)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.of(c("x") > 0), "only its bins were counted"),
        (lambda d: d.of(c("y") == 1, given=c("x") > 0), "only its bins were counted"),
        (lambda d: d.of("y"), "must be Boolean"),
        (lambda d: d.of(c("y") > c("y").mean()), "depends on other rows"),
        (lambda d: d.crosstab(c("y") + 1, "x"), "not expressions"),
        (lambda d: d.classifier("z"), "'z' was not counted"),
        (lambda d: d.classifier("y", ["x", "y"]), "'y'"),
        (lambda d: d.classifier("y", c("x").abs()), "not expressions"),
        (lambda d: d.bayes_error("y", folds="x"), "`folds` of a Distribution must be a number"),
        (lambda d: d.pdf(FRAME, variables="z"), "'z'"),
        (lambda d: d.pdf(FRAME, "x", variables="x"), "'x'"),
    ],
)
def test_invalid_argument_is_rejected(call, message):
    with pytest.raises(pp.ProbError, match=message):
        call(FRAME.prob.distribution("x", "y", bins=BINS))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_pdf_of_forty_variables(is_lazy):
    values = np.random.default_rng(0).integers(0, 3, (51, 40)).astype(float)
    frame = pl.DataFrame(values)
    bins = dict.fromkeys(frame.columns, (0, 1, 2, 3))
    distribution = frame[[0, *range(49)]].prob.distribution(frame.columns, bins=bins)
    densities = distribution.pdf(frame.lazy() if is_lazy else frame).lazy().collect()["pdf"]
    assert densities.to_list() == pytest.approx([2 / 50] + [1 / 50] * 48 + [0, 0])
    empty = frame.clear().prob.distribution(frame.columns, bins=bins)
    assert empty.pdf(frame)["pdf"].null_count() == 51
