import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats
from sklearn.metrics import mutual_info_score
from statsmodels.stats.multitest import multipletests

import polars_probest as pp
from tests.estimators.search.frames import c, create_frame

FRAME = create_frame(0.1 + 0.3 * (c("plan") == "a") + 0.012 * c("size"), 20_000).drop("amount")


def get_pair(result, a, b):
    return result.row(by_predicate=(c("variable_a") == a) & (c("variable_b") == b), named=True)


def test_well_filled_tables_give_the_textbook_values(prob):
    result = prob(FRAME).rank_associations()
    assert result[:, :2].rows() == [("plan", "y"), ("size", "y"), ("plan", "size")]
    tables = [stats.contingency.crosstab(FRAME[a], FRAME[b]).count for a, b in result[:, :2].rows()]
    expected_v = [stats.contingency.association(table) for table in tables]
    assert result["cramers_v"].to_list() == pytest.approx(expected_v, abs=0.02)
    expected_bits = [mutual_info_score(None, None, contingency=t) / np.log(2) for t in tables]
    assert result["mutual_info"].to_list() == pytest.approx(expected_bits, abs=0.001)
    _, expected_p, *_ = multipletests(
        [stats.chi2_contingency(t).pvalue for t in tables], method="holm"
    )
    assert np.log(result["p_adjusted"][1:]).to_list() == pytest.approx(
        np.log(expected_p[1:]), rel=0.1, abs=0.01
    )


def test_monotone_function_of_a_quantity_has_a_v_of_one():
    frame = create_frame().select("amount", cube=c("amount") ** 3)
    [(_, _, cramers_v, bits, _)] = frame.prob.rank_associations().rows()
    assert (cramers_v, bits) == pytest.approx((1, np.log2(10)), abs=0.02)


@pytest.mark.parametrize("level_count", [1, 1000, 5000, 20_000])
def test_unrelated_levels_show_no_association(prob, level_count):
    codes = np.random.default_rng(0).permutation(FRAME.height) % level_count
    frame = FRAME.select("plan", id=pl.Series(codes).cast(pl.String))
    [(_, _, cramers_v, bits, p_adjusted)] = prob(frame).rank_associations().rows()
    assert cramers_v < 0.02 and bits < 0.01 and p_adjusted > 0.05


def test_variable_with_many_levels_determines_its_group():
    store = pl.row_index() % 1000
    frame = FRAME.select(store=store.cast(pl.String), region=store % 4)
    assert frame.prob.rank_associations()["cramers_v"].item() > 0.95


def test_missing_is_a_value():
    frame = FRAME.select("y", x=pl.when("y").then(float("nan")).otherwise("size"))
    assert frame.prob.rank_associations()["cramers_v"].item() > 0.99


def test_bins_replace_the_automatic_edges():
    frame = FRAME.select("size", is_odd=c("size") % 2 == 1)
    assert frame.prob.rank_associations(bins={"size": [0, 2, 4, 6]})["cramers_v"].item() == 0


def test_frequency_weights_equal_repeated_rows(prob):
    cells = FRAME.group_by(pl.all()).len()
    assert_frame_equal(prob(cells).rank_associations(weights="len"), FRAME.prob.rank_associations())


def test_known_distribution_has_exact_measures_and_no_p_value():
    cells = pl.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "p": [0.4, 0.1, 0.1, 0.4]})
    result = cells.prob.rank_associations(weights="p", weight_kind="probability")
    bits = 1 - stats.entropy([0.8, 0.2], base=2)
    assert result.rows() == [("a", "b", pytest.approx(0.6), pytest.approx(bits), None)]


@pytest.mark.parametrize(
    "options", [{"cluster": "user"}, {"weights": "w", "weight_kind": "survey"}]
)
def test_p_value_under_a_design_is_that_of_independence(options):
    frame = FRAME.with_columns(user=pl.row_index() // 20, w=1 + pl.row_index() % 7, constant=1)
    result = frame.prob.rank_associations(["size", "y", "constant"], **options)
    expected = frame.prob.independence("size", "y", **options).p_value
    assert np.log(result["p_adjusted"][0] / 3) == pytest.approx(np.log(expected), rel=0.05)
    assert result[1:, 2:].rows() == [(0, 0, 1)] * 2


def test_copied_rows_show_an_association_only_without_cluster():
    frame = pl.concat([create_frame(pl.lit(0.3), 200).with_row_index("user")] * 30)
    naive = get_pair(frame.prob.rank_associations(), "plan", "size")
    clustered = get_pair(frame.prob.rank_associations(cluster="user"), "plan", "size")
    assert naive["p_adjusted"] < 1e-10 and naive["cramers_v"] > 0.1
    assert clustered["p_adjusted"] > 0.05 and clustered["cramers_v"] == 0


def test_empty_frame_has_null_measures_and_one_variable_has_no_pair(prob):
    assert prob(FRAME.clear()).rank_associations()[:, 2:].rows() == [(None,) * 3] * 3
    assert_frame_equal(prob(FRAME).rank_associations("y"), FRAME.prob.rank_associations().clear())


def test_weights_without_a_sample_size_are_refused():
    with pytest.raises(pp.ProbError, match="`rank_associations` needs a sample size"):
        FRAME.prob.rank_associations(weights=c("size") / 7)
