"""Irregular columns give the result of clean ones, or an error with a conversion that works."""

import datetime as dt
import io
import re

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx

import polars_probest as pp
from polars_probest.sklearn import HistogramBayesClassifier
from tests.helpers import MODELS, create_mixed_frame, create_streaming_frame

c = pl.col
CLEAN_FRAME = create_mixed_frame(3000)
EMPTY_DTYPES = [pl.String, pl.Null]
FRAME_KINDS = [pl.DataFrame, create_streaming_frame]


def replace_with_empty(frame, name, dtype):
    return frame.with_columns(pl.lit(None, dtype).alias(name))


def apply_suggested_conversion(frame, error):
    """Evaluate the conversion that an error message recommends."""
    [conversion] = re.findall(r"`(with_columns\(.*?\))`", str(error.value))
    return eval(f"frame.{conversion}", {"frame": frame, "pl": pl})


# Edges in another dtype


@pytest.mark.parametrize("backend", ["polars", "kernel"])
@given(
    values=st.lists(st.integers(-500, 500), min_size=2, max_size=30, unique=True),
    divisor=st.sampled_from([1, 10, 7, 2**-20]),
    bins=st.sampled_from([1, pp.Bins.quantiles(4)]),
)
def test_float32_rows_fall_in_same_bins(values, divisor, bins, backend):
    wide = pl.DataFrame({"x": [value / divisor for value in values]})
    narrow = wide.cast(pl.Float32)
    distribution = wide.prob.distribution("x", bins={"x": bins})
    assert distribution.update(narrow, backend=backend) == distribution + distribution
    assert_frame_equal(distribution.pdf(narrow)[["pdf"]], distribution.pdf(wide)[["pdf"]])
    assert_frame_equal(narrow.select(distribution.label("x")), wide.select(distribution.label("x")))
    assert wide.prob.drift(narrow, bins=bins, backend=backend)["psi"].item() == 0


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float16, pl.Int8, pl.Decimal(4, 1)])
def test_ratings_do_not_drift_in_another_dtype(prob, dtype):
    ratings = pl.DataFrame({"rating": [1.0, 2.0, 3.0, 4.0, 5.0] * 40})
    assert prob(ratings).drift(ratings.cast(dtype))["psi"].item() == 0
    assert prob(ratings.cast(dtype)).drift(ratings)["psi"].item() == 0


def test_listed_top_edge_still_excludes_its_value_in_float32():
    distribution = pl.DataFrame({"x": [0.5]}).prob.distribution("x", bins={"x": [0, 0.7]})
    labels = pl.DataFrame({"x": [0.7]}, {"x": pl.Float32}).select(distribution.label("x"))
    assert labels.item() == ">= 0.7"


@pytest.mark.parametrize("bins", [3, "auto", pp.Bins.quantiles(2), pp.Bins.width("1000y")], ids=str)
@pytest.mark.parametrize(
    "values",
    [
        pl.Series([dt.date(2020, 1, 1), dt.date.max]),
        pl.Series([dt.date.min, dt.date.max]),
        pl.Series([dt.datetime(2020, 1, 1), dt.datetime.max]),
        pl.Series([dt.datetime(2020, 1, 1), dt.datetime.max]).dt.replace_time_zone("Asia/Tokyo"),
    ],
    ids=lambda values: f"{values.dtype}",
)
def test_last_date_has_null_edge(prob, values, bins):
    frame = pl.DataFrame({"end": values, "y": [0, 1]}).sample(200, with_replacement=True, seed=0)
    rows = prob(frame).hist("end", bins=bins).rows()
    assert sum(row[2] for row in rows) == 200
    assert rows[-1][0] is not None and rows[-1][1] is None and rows[-1][-1] > 0
    distribution = prob(frame).distribution("end", "y", bins={"end": bins})
    assert distribution.edges["end"][-1] is None
    recounted_distribution = prob(frame).distribution("end", "y", bins=distribution.edges)
    assert (
        recounted_distribution.joint()
        .select("end_right", "count")
        .equals(distribution.joint()["end_right", "count"])
    )
    assert "None" in repr(distribution) and "end" in distribution._repr_html_()
    assert distribution.quantile("end", 1.0).year == 9999
    assert prob(frame).crosstab("y", "end", bins={"end": bins}).columns[-1].startswith(">= ")
    assert frame.prob.plot.hist("end", bins=bins).to_dict()["datasets"]
    classifier = prob(frame).classifier("y", bins=bins, model="naive")
    assert classifier.tables[0].drop("y").select("end_left", "end_right").rows().count(
        (None, None)
    ) == len(classifier.classes)
    assert classifier.edges["end"] and classifier.plot().to_dict() and repr(classifier)


def test_stratum_outside_python_range_is_named(prob):
    strata = pl.Series([0, 0, 2**62]).cast(pl.Datetime("us"))
    frame = pl.DataFrame({"stratum": strata, "unit": [1, 2, 3], "y": [0, 1, 1]})
    with pytest.raises(pp.ProbError, match=r"only one cluster in .*148108"):
        prob(frame).rate("y", cluster="unit", strata="stratum")


def test_large_survey_weights_do_not_warn(prob):
    generator = np.random.default_rng(0)
    weights = generator.uniform(5, 50, 200_000)
    frame = pl.DataFrame({"y": generator.random(200_000) < 0.3, "w": weights})
    table = prob(frame).joint("y", weights="w", weight_kind="survey", ci=0.95)
    expected_prob = np.average(frame["y"], weights=weights)
    assert table["prob"][1] == approx(expected_prob)
    assert expected_prob - 0.005 < table["ci_low"][1] < expected_prob - 0.001


# Empty columns


@pytest.mark.parametrize("dtype", EMPTY_DTYPES)
@pytest.mark.parametrize("name", ["x", "level", "word"])
def test_drift_reads_empty_column_as_missing(prob, name, dtype):
    empty = replace_with_empty(CLEAN_FRAME, name, dtype)
    typed = replace_with_empty(CLEAN_FRAME, name, CLEAN_FRAME.schema[name])
    assert_frame_equal(prob(CLEAN_FRAME).drift(empty), CLEAN_FRAME.prob.drift(typed))
    assert_frame_equal(prob(empty).drift(CLEAN_FRAME), typed.prob.drift(CLEAN_FRAME))
    variable, _, distance, p_value = prob(empty).drift(CLEAN_FRAME).row(0)
    assert variable == name and 0.7 < distance <= 1 and p_value < 1e-3


@pytest.mark.parametrize("create_frame", FRAME_KINDS)
@pytest.mark.parametrize("dtype", EMPTY_DTYPES)
@pytest.mark.parametrize("model", MODELS)
def test_classifier_reads_empty_column_as_missing(model, dtype, create_frame):
    classifier = CLEAN_FRAME.prob.classifier("y", model=model)
    typed = replace_with_empty(CLEAN_FRAME, "x", pl.Float64)
    empty = create_frame(replace_with_empty(CLEAN_FRAME, "x", dtype))
    expected = classifier.predict_proba(typed)["prob_1"]
    assert classifier.predict_proba(empty).lazy().collect()["prob_1"].equals(expected)
    exported = empty.lazy().select(classifier.to_expr(1)).collect().to_series()
    assert exported.to_numpy() == approx(expected.to_numpy())
    assert classifier.update(empty) == classifier.update(typed)
    assert classifier.evaluate(empty) == classifier.evaluate(typed)


@pytest.mark.parametrize("dtype", EMPTY_DTYPES)
def test_expression_of_empty_column_is_evaluated_on_nulls(dtype):
    features = [c("x").abs(), c("z").fill_null(0).sign().cast(pl.Int8)]
    classifier = CLEAN_FRAME.prob.classifier("y", features, model="naive")
    empty, typed = (
        CLEAN_FRAME.with_columns(x=pl.lit(None, d), z=pl.lit(None, d)) for d in (dtype, float)
    )
    assert classifier.predict_proba(empty)["prob_1"].equals(
        classifier.predict_proba(typed)["prob_1"]
    )


@pytest.mark.parametrize("dtype", EMPTY_DTYPES)
def test_counts_of_empty_column_accept_values_later(dtype):
    empty = replace_with_empty(CLEAN_FRAME, "level", dtype)
    typed = replace_with_empty(CLEAN_FRAME, "level", pl.Int64)
    distribution, expected = (frame.prob.distribution("level", "y") for frame in (empty, typed))
    assert_frame_equal(
        distribution.update(CLEAN_FRAME).joint(), expected.update(CLEAN_FRAME).joint()
    )
    assert_frame_equal(
        (distribution + expected).joint(), (expected + expected).joint(), check_dtypes=False
    )
    fitted, expected = (frame.prob.classifier("y", model="naive") for frame in (empty, typed))
    assert_frame_equal(fitted.predict_proba(CLEAN_FRAME), expected.predict_proba(CLEAN_FRAME))
    assert CLEAN_FRAME.select(fitted.to_expr()).equals(CLEAN_FRAME.select(expected.to_expr()))
    assert_frame_equal(
        fitted.update(CLEAN_FRAME).predict_proba(CLEAN_FRAME),
        expected.update(CLEAN_FRAME).predict_proba(CLEAN_FRAME),
    )


def test_header_only_csv_gives_empty_results(prob):
    frame = pl.read_csv(io.StringIO("x,group,y,w\n"))
    assert prob(frame).rate("y", given="group").is_empty()
    assert prob(frame).rate("y", given="x", bins={"x": 3}, weights="w", ci=None).is_empty()
    assert prob(frame).compare("y", by="group").is_empty()
    assert prob(frame).with_rate("y", "group").is_empty()
    assert prob(frame).hist("x").is_empty()
    assert prob(frame).quantiles("x", 0.5, given="group").is_empty()
    assert prob(frame).of("y") is None


# Numbers that were read as text

FORMATS = {
    "#N/A": lambda value: "#N/A" if value == 4000 else str(value),
    "1,001": lambda value: f"{value:,}",
    " kg": lambda value: f"{value} kg",
    ",0": lambda value: f"{value},0",
    "$": lambda value: f"${value:,.2f}",
}


@pytest.fixture(params=FORMATS, ids=list(FORMATS))
def numeric_text_case(request):
    """A frame with `amount` as text, the same with it as numbers, and part of an invalid value."""
    amounts = [*range(999), *range(1001, 5000)]
    numbers = pl.DataFrame({"amount": amounts}, {"amount": pl.Float64}).with_columns(
        y=c("amount") > 2000
    )
    texts = numbers.with_columns(amount=pl.Series(map(FORMATS[request.param], amounts)))
    if request.param == "#N/A":
        numbers = numbers.with_columns(c("amount").replace(4000, None))
    return texts, numbers, re.escape(request.param)


@pytest.mark.parametrize(
    "call",
    [
        lambda prob, numbers: prob.hist("amount"),
        lambda prob, numbers: prob.quantiles("amount", 0.5),
        lambda prob, numbers: prob.rate("y", "amount", bins={"amount": 3}),
        lambda prob, numbers: prob.informative("y"),
        lambda prob, numbers: prob.classifier("y"),
        lambda prob, numbers: prob.joint("y", weights="amount"),
        lambda prob, numbers: prob.drift(numbers),
        lambda prob, numbers: prob.drift(numbers.cast({"amount": pl.String})),
    ],
)
def test_numeric_text_is_rejected_with_valid_conversion(prob, numeric_text_case, call):
    texts, numbers, invalid_value = numeric_text_case
    with pytest.raises(pp.ProbError, match=f"'amount'.*holds .*{invalid_value}") as error:
        call(prob(texts), numbers)
    assert_frame_equal(apply_suggested_conversion(texts, error), numbers)


def test_numeric_text_is_rejected_in_prediction(numeric_text_case):
    texts, numbers, invalid_value = numeric_text_case
    with pytest.raises(pp.ProbError, match=f"'amount'.*holds .*{invalid_value}") as error:
        numbers.prob.classifier("y").predict(texts)
    assert_frame_equal(apply_suggested_conversion(texts, error), numbers)


def test_numeric_text_can_be_declared_as_text(numeric_text_case):
    texts, _, _ = numeric_text_case
    assert texts.prob.informative("y", bins={"amount": None})["gain"].item() < 0.01
    assert texts.prob.informative("y", "amount")["gain"].item() < 0.01


@pytest.mark.parametrize("template", ["{:05}", "A{}", "{} Main Street"])
def test_text_codes_stay_text(template):
    codes = pl.DataFrame({"code": [template.format(i % 100) for i in range(3000)]})
    frame = codes.with_columns(y=c("code").rank("dense") % 2)
    assert frame.prob.informative("y")["gain"].item() > 0.6


# Automatic variables


def test_nested_columns_are_skipped(prob):
    nested = CLEAN_FRAME.with_columns(tags=pl.concat_list("level"), pair=pl.struct("x", "z"))
    assert prob(nested).classifier("y") == CLEAN_FRAME.prob.classifier("y")
    assert_frame_equal(prob(nested).informative("y"), CLEAN_FRAME.prob.informative("y"))
    assert_frame_equal(prob(nested).drift(nested), CLEAN_FRAME.prob.drift(CLEAN_FRAME))


def test_list_expression_with_lookup_is_a_feature():
    frame = pl.DataFrame({"tags": [["a"], ["b"]] * 10, "y": [1, 0] * 10})
    first_tag = c("tags").list.eval(pl.element().str.to_uppercase()).list.first()
    classifier = frame.prob.classifier("y", first_tag.is_in(pl.Series(["A"]).implode()))
    assert classifier.predict(frame)["prediction"].equals(frame["y"])


def test_random_feature_is_rejected_on_other_rows():
    frame = pl.DataFrame({"coin": [[0, 1]] * 20, "y": [1, 0] * 10})
    classifier = frame.prob.classifier("y", c("coin").list.sample(1).list.first(), model="naive")
    with pytest.raises(pp.ProbError, match="is random"):
        classifier.predict(frame)


@pytest.mark.parametrize("create_frame", FRAME_KINDS)
@pytest.mark.parametrize("features", [["x", "constant"], ["constant"]])
def test_prediction_needs_only_used_features(features, create_frame):
    frame = CLEAN_FRAME.with_columns(constant=1)
    classifier = frame.prob.classifier("y", features, model="weighted")
    assert all("constant" not in table.columns for table in classifier.tables)
    predicted = classifier.predict(create_frame(CLEAN_FRAME)).lazy().collect()
    assert_frame_equal(predicted, classifier.predict(frame).drop("constant"))
    assert CLEAN_FRAME.select(classifier.to_expr()).to_series().equals(predicted["prediction"])
    assert classifier.evaluate(create_frame(CLEAN_FRAME)) == classifier.evaluate(frame)


def test_sklearn_adapter_checks_arrow_column_names():
    features, labels = pa.table(CLEAN_FRAME.select("x", "z", "word")), CLEAN_FRAME["y"]
    model = HistogramBayesClassifier().fit(features, labels)
    assert model.classifier_ == CLEAN_FRAME.prob.classifier("y", ["x", "z", "word"])
    with pytest.raises(ValueError, match="same order"):
        model.predict(features.select(["z", "x", "word"]))


@pytest.mark.parametrize(
    "quantity", [c("x"), (c("x") * 100).cast(pl.Int32), (c("x") * 100).cast(int).cast(pl.Date)]
)
def test_one_bin_spec_applies_to_the_quantity(prob, quantity):
    frame = CLEAN_FRAME.with_columns(quantity)
    variables, bins = ["x", "level", "word"], {"x": 5}
    assert_frame_equal(
        prob(frame).rate("y", variables, bins=5), frame.prob.rate("y", variables, bins=bins)
    )
    assert prob(frame).sparsity(variables, bins=5) == frame.prob.sparsity(variables, bins=bins)
    assert prob(frame).distribution(variables, bins=5) == frame.prob.distribution(
        variables, bins=bins
    )
