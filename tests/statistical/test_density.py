"""The density model on held-out rows, against independent marginals and scikit-learn."""

import numpy as np
import polars as pl
import pytest

from tests import datasets
from tests.models.density import tasks


@pytest.fixture(scope="module")
def diamonds():
    return tasks.split_rows(tasks.read_r_table("ggplot2", "diamonds"), 4500)


@pytest.mark.parametrize(
    ("row_count", "column_count", "level_count"),
    [(8, 5, 2), (30, 10, 3), (100, 40, 2), (200, 8, 20), (3000, 10, 5)],
)
def test_independent_columns_are_fitted_as_well_as_by_their_marginals(
    row_count, column_count, level_count
):
    values = np.random.default_rng(0).integers(0, level_count, (row_count + 3000, column_count))
    training_rows, test_rows = pl.DataFrame(values[:row_count]), pl.DataFrame(values[row_count:])
    counts = (values[:row_count, :, None] == np.arange(level_count)).sum(axis=0).clip(0.5)
    expected = np.log(counts / row_count)[np.arange(column_count), values[row_count:]].sum(1).mean()
    actual = tasks.compute_log_likelihood(training_rows.prob.fit_density(), test_rows)
    # One spurious table of two binary variables would cost about this much.
    assert actual > expected - 5 / row_count


@pytest.mark.parametrize("design", ["six copies", "bootstrap", "oversampled minority", "weights"])
def test_duplicated_rows_do_not_cause_overfitting(diamonds, design):
    rows, test_rows = diamonds[0].head(600), diamonds[1]
    frame, options = pl.concat([rows] * 6), {}
    if design == "bootstrap":
        frame = rows.sample(3000, with_replacement=True, seed=0)
    elif design == "oversampled minority":
        frame = pl.concat([rows, *[rows.head(60)] * 3])
    elif design == "weights":
        frame, options = rows, {"weights": pl.lit(6)}
    expected = tasks.compute_log_likelihood(rows.prob.fit_density(), test_rows)
    actual = tasks.compute_log_likelihood(frame.prob.fit_density(**options), test_rows)
    assert actual > expected - 0.5


def test_mixture_beats_a_sum_of_marginals_and_its_samples_pass_drift(diamonds):
    training_rows, test_rows = diamonds
    model = training_rows.prob.fit_density()
    marginal_likelihoods = [model.score_rows(test_rows, n)["log_density"] for n in model.variables]
    assert tasks.compute_log_likelihood(model, test_rows) > sum(marginal_likelihoods).mean() + 5
    drift = test_rows.prob.drift(model.sample(test_rows.height, 0))
    assert drift["psi"].max() < 0.1 and drift["p_value"].min() > 0.001


def test_swapped_values_are_detected_and_explained(diamonds):
    auc, forest_auc, named_fraction = tasks.measure_swap_detection(pl.concat(diamonds), 0.02)
    assert auc > forest_auc + 0.05
    assert named_fraction > 0.5


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "read_table",
    [
        # The year is independent of the rest, and its mode is a worse guess than its mean.
        lambda: datasets.penguins().drop("year"),
        tasks.read_breast_cancer,
        lambda: tasks.read_r_table("ggplot2", "diamonds"),
        lambda: tasks.read_r_table("modeldata", "credit_data"),
    ],
    ids=["penguins", "breast_cancer", "diamonds", "credit_data"],
)
def test_imputation_error_is_near_iterative_imputers(read_table):
    training_rows, test_rows = tasks.split_rows(read_table(), 4500)
    errors = tasks.measure_imputation(training_rows.prob.fit_density(), training_rows, test_rows)
    assert errors["mae"].mean() < 1.05 * errors["peer_mae"].mean()
    # A regression may put a value between two levels, which lowers its squared error.
    binned = errors.filter("is_binned")
    assert binned["rmse"].mean() < 1.05 * binned["peer_rmse"].mean()
