"""Round trips of distributions and classifiers."""

import pickle
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_probest as pp
from tests.helpers import MODELS, create_mixed_frame
from tests.serialization.helpers import save_and_load


@pytest.mark.parametrize(
    "values",
    [
        pl.Series([1, None, 2**64 - 1], dtype=pl.UInt64),
        pl.Series([0.1, float("inf"), 0.7], dtype=pl.Float32),
        pl.Series([Decimal("1.25"), Decimal("3.00")]),
        pl.Series([datetime(2020, 1, 1, tzinfo=UTC)]).dt.convert_time_zone("Asia/Tokyo"),
        pl.Series([date(2020, 1, 1)]),
        pl.Series([time(23, 59)]),
        pl.Series([timedelta(1)]),
        pl.Series(["b", "a"], dtype=pl.Categorical),
        pl.Series(["b"], dtype=pl.Enum(["c", "b"])),
        pl.Series([True, None]),
        pl.Series([None]),
        pl.Series([], dtype=pl.Int8),
    ],
    ids=lambda values: str(values.dtype),
)
def test_distribution_round_trips_for_every_dtype(values, path):
    is_binnable = values.dtype.is_numeric() or values.dtype.is_temporal()
    frame = pl.DataFrame({"*": values, "b": values})
    distribution = frame.prob.distribution(
        "*", "b", bins={"b": 3} if is_binnable else None, weights=pl.lit(0.5), weight_kind="survey"
    )
    loaded = save_and_load(distribution, path)
    assert loaded == distribution
    assert_frame_equal(
        loaded.update(frame).joint(ci=0.9, complete=True),
        (distribution + distribution).joint(ci=0.9, complete=True),
    )


@pytest.mark.parametrize("model", MODELS)
def test_classifier_round_trips(model, path):
    frame = create_mixed_frame(500)
    features = [pl.col("x").abs().log1p(), "z", pl.col("word").is_in(["a"]), "level"]
    options = {"model": model, "priors": {False: 0.4, True: 0.6}, "costs": {(True, False): 2}}
    classifier = frame.prob.classifier(pl.col("y") > 0, features, **options)
    loaded = save_and_load(classifier, path)
    assert loaded == classifier
    assert loaded.bayes_error() == classifier.bayes_error()
    assert_frame_equal(
        loaded.predict_proba(frame), classifier.predict_proba(frame), check_exact=True
    )
    assert save_and_load(loaded.update(frame), path) == classifier.update(frame)


@pytest.mark.parametrize("model", MODELS)
def test_pickle_excludes_training_rows(model):
    frame = create_mixed_frame(20_000)
    classifier = frame.prob.classifier("y", ["x", "word"], model=model)
    pickled = pickle.dumps(classifier)
    assert len(pickled) < frame["x"].estimated_size() / 2
    assert pickle.loads(pickled) == classifier
    assert pickle.loads(pickled).bayes_error() == classifier.bayes_error()


def test_modified_loaded_classifier_has_no_stale_error_estimate(path):
    loaded = save_and_load(create_mixed_frame(200).prob.classifier("y", model="naive"), path)
    with pytest.raises(pp.ProbError, match="use `evaluate`"):
        loaded.with_options(alpha=50).bayes_error()
