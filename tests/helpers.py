import numpy as np
import polars as pl
import pytest

import polars_probest as pp

MODELS = ["joint", "naive", "weighted"]
FLOWERS = {"X": [5, 3, 4, 4, 2, 5, 2, 5, 4, 3], "Y": [0, 0, 1, 1, 0, 1, 1, 1, 1, 0]}
PENGUINS = {
    "X": [7.2, 11.3, 8.0, 5.1, 5.6, 12.3, 13.1, 10.9, 12.0, 5.0],
    "Y": [0, 1, 1, 0, 1, 1, 1, 0, 1, 0],
}
PENGUIN_EDGES = [4, 7, 10, 13, 16]
PETALS = {
    "X": [*range(7)] * 2,
    "Y": [0] * 7 + [1] * 7,
    "p": [n / 100 for n in (0, 5, 10, 15, 5, 0, 0, 0, 0, 5, 15, 20, 15, 10)],
}


def expect_prob_error(match):
    """Expect exactly `ProbError`. See `collect_table` in conftest.py for plain lazy plans."""
    return pytest.raises(pp.ProbError, match=match)


def create_streaming_frame(frame):
    """Return a LazyFrame that is streamed. One without any step is treated as a DataFrame."""
    return frame.lazy().select(pl.all())


def convert_table_to_dict(table, value="prob"):
    """Return the column `value` of a result table by key; a key of several columns is a tuple."""
    keys = table.columns[: table.columns.index("count")]
    return {row[:-1] if len(keys) > 1 else row[0]: row[-1] for row in table[[*keys, value]].rows()}


def get_bin_edges(table, name="x"):
    return sorted({*table[f"{name}_left"].drop_nulls(), *table[f"{name}_right"].drop_nulls()})


def assert_rows_within_bounds(values, table, name="x"):
    """Assert that each bin's count equals the number of `values` within its reported bounds."""
    values = values.drop_nulls().drop_nans() if values.dtype.is_float() else values.drop_nulls()
    left, right = table[f"{name}_left"], table[f"{name}_right"]
    numbers = values.to_physical().to_list()
    for low, high, count in zip(
        left.to_physical(), right.to_physical(), table["count"], strict=True
    ):
        assert low is None or high is None or low < high
        assert count == sum(
            (low is None or low <= x) and (high is None or x < high) for x in numbers
        )
    assert table["count"].sum() == len(numbers)


def predict_probabilities(classifier, data):
    frame = pl.DataFrame(data)
    return classifier.predict_proba(frame)[:, frame.width :].to_numpy()


def create_mixed_frame(rows, seed=0, classes=2):
    """Return two floats, an integer and a nullable string, and a class `y` that depends on all."""
    generator = np.random.default_rng(seed)
    x, z = generator.normal(size=(2, rows))
    level, word = generator.integers(0, 4, (2, rows))
    score = 2 * x + 2 * x * z + level - word + generator.logistic(size=rows)
    y = np.digitize(score, np.linspace(-3, 3, classes + 1)[1:-1])
    words = pl.Series(["a", "b", "c", None]).gather(word)
    return pl.DataFrame({"x": x, "z": z, "level": level, "word": words, "y": y})
