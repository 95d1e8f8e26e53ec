"""Every call through every interface, against the same result written by hand in Polars."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial

import numpy as np
import polars as pl

import polars_probest as pp
from polars_probest.sklearn import HistogramBayesClassifier
from tests.benchmarks import polars_queries as queries
from tests.benchmarks.polars_queries import COUNT, PROB, QUANTILE_LEVELS, count_cells
from tests.benchmarks.results import extract_sorted_values
from tests.benchmarks.sources import INTERFACES, OUTPUT_DIRECTORY, collect_if_lazy, load_frame
from tests.benchmarks.synthetic_data import (
    create_features,
    create_typed_columns,
    create_wide_features,
)
from tests.benchmarks.timing import Job

# The lowest acceptable ratio to hand-written Polars. It applies from `MIN_TARGET_ROW_COUNT` rows.
PARITY_RATIO = 0.87
MIN_TARGET_ROW_COUNT = 1_000_000

EDGES = np.linspace(-8, 8, 101)
FEATURE_EDGES = EDGES[::5]
X_BIN_INDEX = queries.build_bin_index("x", EDGES)


@dataclass(frozen=True)
class Case:
    """A call and its Polars equivalent, each a function of a frame of any interface."""

    name: str
    call: Callable
    polars_call: Callable
    extract_values: Callable = extract_sorted_values
    relative_tolerance: float = 1e-6
    # Each engine is a peer, which collects the result of `polars_call` if that is lazy.
    engines: tuple[str, ...] = ("auto",)

    def create_job(self, get_frame, interface, row_count):
        """Return the job on `get_frame()`, which is not called unless the job runs."""

        def run_call(call, engine="auto"):
            return collect_if_lazy(call(get_frame()), engine)

        peers = {
            f"Polars {engine}".removesuffix(" auto"): partial(run_call, self.polars_call, engine)
            for engine in self.engines
        }
        return Job(
            self.name,
            partial(run_call, self.call),
            peers,
            self.extract_values,
            target_ratio=PARITY_RATIO if row_count >= MIN_TARGET_ROW_COUNT else None,
            relative_tolerance=self.relative_tolerance,
            interface=interface,
        )


def create_interface_jobs(cases, create_table, row_count):
    """Yield the job of each of `cases` on `create_table(row_count)`, through each interface."""
    frame_getters = {
        interface: cache(partial(load_frame, create_table, row_count, interface))
        for interface in INTERFACES
    }
    for case in cases:
        for interface, get_frame in frame_getters.items():
            yield case.create_job(get_frame, interface, row_count)


def create_cond_case(description, key):
    return Case(
        f"`cond`, {description}",
        lambda frame: frame.prob.cond("y", given=key),
        lambda frame: queries.build_cond(frame, "y", key),
    )


def create_table_cases():
    yield Case(
        "`joint`",
        lambda frame: frame.prob.joint("key", "y"),
        lambda frame: queries.build_joint(frame, "key", "y"),
    )
    yield Case(
        "`marginal`",
        lambda frame: frame.prob.marginal("key"),
        lambda frame: queries.build_joint(frame, "key"),
    )
    yield create_cond_case("skewed keys", "skewed_key")
    yield create_cond_case("a million keys", "high_cardinality_key")
    yield create_cond_case("long strings", "long_string_key")
    yield create_cond_case("nulls", "nullable_key")
    yield create_cond_case("sparse integers", "sparse_key")
    yield create_cond_case("sorted keys", "sorted_key")
    yield create_cond_case("Categorical", "categorical_key")
    yield create_cond_case("dates", "date")
    hour = pl.col("time").dt.hour()
    yield Case(
        "`cond`, an expression",
        lambda frame: frame.prob.cond("y", given=hour),
        lambda frame: queries.build_cond(frame.lazy().select(hour, "y"), "y", "time"),
    )
    yield Case(
        "`cond`, weights",
        lambda frame: frame.prob.cond("y", given="key", weights="w"),
        lambda frame: queries.build_cond(frame, "y", "key", weights="w"),
    )
    yield Case(
        "`cond`, `ci`",
        lambda frame: frame.prob.cond("y", given="key", ci=0.95),
        lambda frame: queries.add_wilson_interval(queries.build_cond(frame, "y", "key")),
    )
    yield Case(
        "`rate`",
        lambda frame: frame.prob.rate("y", "key"),
        lambda frame: queries.build_rate(
            frame.lazy().group_by("key").agg(count=pl.col("y").sum(), total=pl.len()), "key"
        ),
    )
    yield Case(
        "`quantiles`",
        lambda frame: frame.prob.quantiles("x", QUANTILE_LEVELS).drop("total"),
        lambda frame: queries.build_quantiles(frame, "x"),
    )
    for description, name in {"by group": "x", "by group, heavy ties": "skewed_key"}.items():
        yield Case(
            f"`quantiles` {description}",
            lambda frame: frame.prob.quantiles(name, QUANTILE_LEVELS, "key").drop("total"),
            lambda frame: queries.build_group_quantiles(frame, name, "key"),
        )
    yield Case(
        "`hist`",
        lambda frame: frame.prob.hist("x", bins=EDGES),
        lambda frame: queries.build_hist(frame, "x", EDGES),
    )
    yield Case(
        "`hist`, quantiles",
        lambda frame: frame.prob.hist("x", bins=pp.Bins.quantiles(10)),
        lambda frame: queries.build_decile_hist(frame, "x"),
        relative_tolerance=0.02,
    )
    month = pl.col("time").dt.truncate("1mo")
    yield Case(
        "`hist`, months",
        lambda frame: frame.prob.hist("time", bins=pp.Bins.width("1mo")),
        lambda frame: queries.build_joint(frame, month),
    )
    event, condition = pl.col("y") == 1, pl.col("time") > datetime(2022, 1, 1)
    yield Case(
        "`of`",
        lambda frame: frame.prob.of(event, condition),
        lambda frame: frame.lazy().select((event & condition).sum() / condition.sum()),
    )
    yield Case(
        "`crosstab`",
        lambda frame: frame.prob.crosstab("key", "y", None),
        lambda frame: queries.compute_crosstab(frame, "key", "y"),
    )
    yield Case(
        "`entropy`",
        lambda frame: frame.prob.entropy("key"),
        lambda frame: queries.build_entropy(frame, "key"),
    )
    yield Case(
        "`mutual_info`",
        lambda frame: frame.prob.mutual_info("key", "y", bins={"key": None}),
        lambda frame: queries.compute_mutual_info(frame, "key", "y"),
    )
    sparse_keys = "high_cardinality_key", "y"
    yield Case(
        "`sparsity`",
        lambda frame: frame.prob.sparsity(*sparse_keys).occupied,
        lambda frame: count_cells(frame, *sparse_keys).select(
            pl.col(sparse_keys).n_unique(), (COUNT == 1).sum().alias("singletons"), pl.len()
        ),
    )
    yield Case(
        "`distribution`",
        lambda frame: frame.prob.distribution("x", "y", bins={"x": EDGES}),
        lambda frame: count_cells(frame, X_BIN_INDEX, "y"),
    )
    yield Case(
        "`bayes_error`",
        lambda frame: frame.prob.bayes_error("y", "key", bins={"key": None}).plug_in,
        lambda frame: queries.build_plug_in_error(frame, "y", "key"),
    )
    yield Case(
        "`classifier`, joint",
        lambda frame: frame.prob.classifier("y", "string_key", model="joint"),
        lambda frame: queries.build_cond(frame, "y", "string_key"),
    )


def save_and_load(fitted_object):
    path = OUTPUT_DIRECTORY / "saved.parquet"
    fitted_object.save(path)
    return type(fitted_object).load(path)


def create_fitted_object_cases(training_frame):
    """Yield the calls on a classifier and a distribution that were saved and loaded."""
    classifier = save_and_load(training_frame.prob.classifier("y", "string_key", model="joint"))
    probabilities = classifier.tables[0].filter(y=1).select("string_key", "prob").lazy()

    def join_probabilities(frame):
        rows = frame.lazy().select("string_key", "y")
        return rows.join(probabilities, on="string_key", how="left", maintain_order="left")

    yield Case(
        "`predict_proba`",
        lambda frame: classifier.predict_proba(frame.select("string_key", "y")),
        join_probabilities,
    )
    predicted_class = (PROB > 0.5).cast(pl.Int64)
    yield Case(
        "`predict`",
        lambda frame: classifier.predict(frame.select("string_key")),
        lambda frame: join_probabilities(frame).select("string_key", predicted_class),
    )
    likelihood = pl.when(y=1).then(PROB).otherwise(1 - PROB)
    log_loss = -likelihood.clip(2**-52, 1 - 2**-52).log().mean()
    yield Case(
        "`evaluate`",
        lambda frame: classifier.evaluate(frame).log_loss,
        lambda frame: join_probabilities(frame).select(log_loss),
    )

    distribution = save_and_load(training_frame.prob.distribution("x", bins={"x": EDGES}))
    densities = pl.lit(pl.Series([0.0, *distribution.hist()["density"], 0.0]))
    yield Case(
        "`pdf`",
        lambda frame: distribution.pdf(frame.select("x")),
        lambda frame: frame.lazy().select("x", pdf=densities.gather(X_BIN_INDEX)),
    )
    yield Case(
        "`update`",
        distribution.update,
        lambda frame: count_cells(frame, X_BIN_INDEX).with_columns(COUNT * 2),
    )


def create_call_jobs(row_count):
    frame = create_typed_columns(row_count)
    for cases in create_table_cases(), create_fitted_object_cases(frame):
        yield from create_interface_jobs(cases, create_typed_columns, row_count)

    chunks = frame["key", "y"].iter_slices(max(10, row_count // 10_000))
    chunked_frame = pl.concat(chunks, rechunk=False)
    case = create_cond_case("many small chunks", "key")
    for interface, source in {"eager": chunked_frame, "lazy": chunked_frame.lazy()}.items():
        yield case.create_job(lambda: source, interface, row_count)


def count_naive_tables(frame):
    """Count each feature of `frame` by class, and return the table of the first."""
    names = frame.collect_schema().names()[:-1]
    float_count = len(names) // 2
    bin_indices = [queries.build_bin_index(name, FEATURE_EDGES) for name in names[:float_count]]
    keys = bin_indices + names[float_count:]
    return pl.collect_all(count_cells(frame, key, "y") for key in keys)[0]


def create_naive_fit_jobs(row_count):
    def fit_classifier(frame):
        return frame.prob.classifier("y", model="naive", bins=FEATURE_EDGES)

    def fit_adapter(frame):
        return adapter.fit(frame.drop("y"), frame["y"]).classifier_

    adapter = HistogramBayesClassifier("naive", bins=FEATURE_EDGES)
    case = Case("naive fit, scikit-learn adapter", fit_adapter, count_naive_tables)
    yield case.create_job(partial(create_features, row_count), "eager", row_count)

    for name, create_table in {
        "naive fit, 10 features": create_features,
        "naive fit, 200 features, at most 1M rows": create_wide_features,
    }.items():
        case = Case(name, fit_classifier, count_naive_tables)
        yield from create_interface_jobs([case], create_table, row_count)


GROUPS = {
    f"{prefix}-{suffix}": (create_jobs, row_count)
    for prefix, create_jobs in {"calls": create_call_jobs, "fits": create_naive_fit_jobs}.items()
    for suffix, row_count in {"1k": 1000, "1M": 1_000_000, "20M": 20_000_000}.items()
}
