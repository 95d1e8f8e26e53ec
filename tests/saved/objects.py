"""The objects that are saved in every format version, and their expected results.

To add the missing files of a format, with the release that writes it:

    python -m tests.saved.objects <format version>
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import polars as pl
from scipy import stats

import polars_probest as pp
from tests.saved import expressions

SAVED_DIRECTORY = Path(__file__).parent
ROWS = pl.read_parquet(SAVED_DIRECTORY / "rows.parquet")
TRAINING_ROWS, UPDATE_ROWS = ROWS[:600], ROWS[600:900]
# These include missing values, unseen levels and values outside the training range.
TEST_ROWS = ROWS[900:]

BASIC_FEATURES = ["x", "z", "level", "word"]
TEMPORAL_FEATURES = ["day", "moment", "x", "flag"]
EXPRESSION_FEATURES = [
    pl.col("x").abs().log1p(),
    pl.col("word").is_in(["a", "c"]),
    pl.col("day").dt.weekday(),
    pl.when(pl.col("z") > 0).then("level").otherwise(-1).alias("upper"),
]
CLASSIFIERS = {
    "plain": ("y", BASIC_FEATURES, {}),
    "three-classes": ("grade", BASIC_FEATURES, {"alpha": 0.5, "nulls": "drop"}),
    "dates": ("y", TEMPORAL_FEATURES, {}),
    "frequencies": ("y", BASIC_FEATURES, {"weights": "times", "weight_kind": "frequency"}),
    "survey": (
        "y",
        BASIC_FEATURES,
        {"weights": pl.col("share") * 3, "weight_kind": "survey", "alpha": 2},
    ),
    "expressions": ((pl.col("y") > 0).alias("good"), EXPRESSION_FEATURES, {}),
    "decisions": ("y", BASIC_FEATURES, {"priors": {0: 0.8, 1: 0.2}, "costs": {(1, 0): 3.5}}),
}
CONSTRAINED_CLASSIFIERS = {
    "monotone": (BASIC_FEATURES, {"monotone": {"x": 1, "level": 1}}),
    "scorecard": (BASIC_FEATURES, {"interactions": 1}),
    "positive-class": (
        BASIC_FEATURES,
        {"interactions": 1, "max_bins": 3, "monotone": {"x": -1}, "positive_class": 0},
    ),
    "no-tables": (pl.col("x").is_infinite(), {"model": "weighted"}),
}
DISTRIBUTIONS = {
    "plain": (["x", "word"], {"bins": {"x": [-1, 0, 0.5, 2]}}),
    "dates": (["day", "moment"], {"bins": {"day": pp.Bins.width("1q"), "moment": 3}}),
    "frequencies": (["level", "flag"], {"weights": "times", "nulls": "drop"}),
    "fractions": (["level"], {"weights": "share"}),
    "survey": (["z", "y"], {"bins": {"z": 4}, "weights": "share", "weight_kind": "survey"}),
    "known": (["level", "y"], {"weights": "share", "weight_kind": "probability"}),
    "expressions": (EXPRESSION_FEATURES[:3], {"bins": {"x": 3}}),
}
DENSITY_MODELS = {
    "plain": ([*BASIC_FEATURES, "y"], {"bins": {"z": [-1, 0, 1]}}),
    "dates": ([*TEMPORAL_FEATURES, EXPRESSION_FEATURES[1]], {"weights": "times"}),
    "regression": ([*BASIC_FEATURES, "y"], {}),
}


def create_objects():
    for name, (variables, options) in DENSITY_MODELS.items():
        yield f"density-{name}", TRAINING_ROWS.prob.fit_density(variables, **options)
    for name, (target, features, options) in CLASSIFIERS.items():
        for model in "joint", "naive", "weighted":
            fitted = TRAINING_ROWS.prob.classifier(target, features, model=model, **options)
            yield f"classifier-{model}-{name}", fitted
    yield (
        "classifier-sparse",
        TRAINING_ROWS.prob.classifier("y", [*BASIC_FEATURES, "day"], bins=30, model="joint"),
    )
    for name, (features, options) in CONSTRAINED_CLASSIFIERS.items():
        yield f"classifier-{name}", TRAINING_ROWS.prob.classifier("y", features, **options)
    from_densities = pp.BayesClassifier.from_densities
    yield (
        "classifier-normals",
        from_densities({0: stats.norm(), 1: stats.norm(1, 2)}, {0: 0.3, 1: 0.7}),
    )
    poissons = {"few": stats.poisson(1), "many": stats.poisson(3)}
    yield (
        "classifier-poissons",
        from_densities(poissons, feature="level", costs={("few", "many"): 2}),
    )
    for name, (variables, options) in DISTRIBUTIONS.items():
        yield f"distribution-{name}", TRAINING_ROWS.prob.distribution(variables, **options)
    operations = {"row_by_row": expressions.ELEMENTWISE, "across_rows": expressions.NON_ELEMENTWISE}
    for name, variables in operations.items():
        aliased = expressions.assign_unique_aliases(variables)
        yield f"operations-{name}", expressions.ROWS.prob.distribution(aliased)


def compute_results(name, saved):
    """Return the results of the object `saved` as JSON values."""
    if name.startswith("operations"):
        return {"joint": _convert_to_json(saved.joint())}
    if isinstance(saved, pp.DensityModel):
        rows = TEST_ROWS.head(40)
        return {
            "cond": _convert_to_json(saved.cond("x", given=saved.variables[-1])),
            "scores": saved.score_rows(rows)["log_density"].to_list(),
            "explained": saved.explain(rows)["log_prob"].to_list(),
            "filled": saved.fill_missing(rows.with_columns(x=None))["x"].to_list(),
        }
    if isinstance(saved, pp.Distribution):
        ci = 0.9 if "survey" in name else None
        return {
            "joint": _convert_to_json(saved.joint(ci=ci)),
            "updated": _convert_to_json(saved.update(UPDATE_ROWS).joint(ci=ci)),
            "pdf": saved.pdf(TEST_ROWS)["pdf"].to_list(),
        }

    def compute_predictions(classifier):
        predicted = TEST_ROWS.pipe(classifier.predict, details=True).pipe(classifier.predict_proba)
        return _convert_to_json(predicted.drop(TEST_ROWS.columns))

    error = asdict(saved.bayes_error())
    results = {
        "about": [saved.model, saved.target, *saved.features, saved.alpha, *saved.priors.values()],
        "predictions": compute_predictions(saved),
        "error": error | {"by_class": [*error["by_class"].values()]},
    }
    if saved.target in ("y", "grade", "good"):
        results["average_precision"] = saved.evaluate(UPDATE_ROWS).average_precision
        results["updated"] = compute_predictions(saved.update(UPDATE_ROWS))
        results["smoothed"] = compute_predictions(saved.with_options(alpha=3, priors=None))
    return results


def _convert_to_json(table):
    return {
        column.name: [v if isinstance(v, int | float | None) else str(v) for v in column.to_list()]
        for column in table
    }


def load_object(path):
    object_types = {"classifier": pp.BayesClassifier, "density": pp.DensityModel}
    return object_types.get(path.name.partition("-")[0], pp.Distribution).load(path)


if __name__ == "__main__":
    (directory := SAVED_DIRECTORY / sys.argv[1]).mkdir(exist_ok=True)
    for name, instance in create_objects():
        if (path := directory / f"{name}.parquet").exists():
            continue
        instance.save(path)
        path.with_suffix(".json").write_text(
            json.dumps(compute_results(name, load_object(path))) + "\n"
        )
