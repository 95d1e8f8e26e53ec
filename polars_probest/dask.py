"""Count Parquet files on a Dask cluster. Needs the extra `dask`.

Workers scan their own files with Polars and return counts, which are summed in a tree. Every
worker needs this package, and must see the files under the same paths as the client.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

import polars as pl

from polars_probest import polars_compat
from polars_probest.distribution import Distribution, count_distribution
from polars_probest.estimators.quantiles import QuantileLevels, estimate_quantiles
from polars_probest.estimators.search.associations import rank_variable_pairs
from polars_probest.estimators.search.segments import (
    Direction,
    explain_rate_change,
    find_unusual_segments,
)
from polars_probest.exceptions import ProbError
from polars_probest.execution.scan import Backend, Nulls, Scan
from polars_probest.execution.weights import WeightKind
from polars_probest.models.classifier.classifier import BayesClassifier
from polars_probest.models.density.fitting import fit_density_model
from polars_probest.models.density.model import DensityModel
from polars_probest.models.factors.decision import Costs, Priors
from polars_probest.models.selection.design import Hyperparameters, ModelChoice
from polars_probest.models.selection.fitting import fit_model
from polars_probest.progress import suppress_progress, track_progress
from polars_probest.schema.binning.specs import IntoBins
from polars_probest.schema.variables import (
    IntoVariable,
    IntoVariables,
    make_unique_name,
    resolve_variables,
)
from polars_probest.validation import require_extra

require_extra("distributed", "dask")

import distributed  # noqa: E402

type Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_FAN_IN = 8


def distribution(
    client: distributed.Client,
    files: Files,
    *variables: IntoVariables,
    bins: IntoBins = None,
    weights: IntoVariable | None = None,
    weight_kind: WeightKind = None,
    nulls: Nulls = None,
    backend: Backend = "auto",
) -> Distribution:
    """Return `df.prob.distribution` of `files`: any source that `pl.scan_parquet` accepts."""
    scan = _create_scan(client, files, [variables], weights, weight_kind, nulls, backend)
    return count_distribution(scan, variables, bins)


def quantiles(
    client: distributed.Client,
    files: Files,
    variable: IntoVariable,
    q: QuantileLevels,
    given: IntoVariables | None = None,
    *,
    ci: float | None = None,
    cluster: IntoVariables | None = None,
    strata: IntoVariables | None = None,
    bins: IntoBins = None,
    weights: IntoVariable | None = None,
    weight_kind: WeightKind = None,
    nulls: Nulls = None,
    backend: Backend = "auto",
) -> pl.DataFrame:
    """Return `df.prob.quantiles` of `files`: any source that `pl.scan_parquet` accepts."""
    variables = [variable, given, cluster, strata]
    scan = _create_scan(client, files, variables, weights, weight_kind, nulls, backend)
    table = estimate_quantiles(scan, variable, q, given, bins, ci, cluster, strata)
    return cast("pl.DataFrame", table)


def fit_density(
    client: distributed.Client,
    files: Files,
    variables: IntoVariables | None = None,
    *,
    bins: IntoBins = None,
    weights: IntoVariable | None = None,
    weight_kind: WeightKind = None,
    seed: int = 0,
    backend: Backend = "auto",
) -> DensityModel:
    """Return `df.prob.fit_density` of `files`: any source that `pl.scan_parquet` accepts."""
    scan = _create_scan(client, files, variables, weights, weight_kind, None, backend)
    return fit_density_model(scan, variables, bins, seed)


def classifier(
    client: distributed.Client,
    files: Files,
    target: IntoVariable,
    features: IntoVariables | None = None,
    *,
    bins: IntoBins = None,
    weights: IntoVariable | None = None,
    weight_kind: WeightKind = None,
    nulls: Nulls = None,
    model: ModelChoice = "auto",
    alpha: float | None = None,
    interactions: int | None = None,
    monotone: Mapping[str, int] | None = None,
    max_bins: int | None = None,
    positive_class: object = None,
    folds: IntoVariable | None = None,
    priors: Priors | None = None,
    costs: Costs | None = None,
    backend: Backend = "auto",
) -> BayesClassifier:
    """Return `df.prob.classifier` of `files`: any source that `pl.scan_parquet` accepts."""
    fold_variable = folds if isinstance(folds, str | pl.Expr) else None
    scan = _create_scan(
        client, files, [target, features, fold_variable], weights, weight_kind, nulls, backend
    )
    options = Hyperparameters(model, alpha, interactions, monotone, max_bins, positive_class, folds)
    return BayesClassifier(*fit_model(scan, target, features, bins, options, priors, costs))


def find_segments(
    client: distributed.Client,
    files: Files,
    event: IntoVariable,
    variables: IntoVariables | None = None,
    *,
    max_depth: int = 2,
    top_k: int = 10,
    direction: Direction = "high",
    bins: IntoBins = None,
    weights: IntoVariable | None = None,
    weight_kind: WeightKind = None,
    cluster: IntoVariables | None = None,
    backend: Backend = "auto",
) -> pl.DataFrame:
    """Return `df.prob.find_segments` of `files`: any source that `pl.scan_parquet` accepts."""
    used = [event, variables, cluster]
    scan = _create_scan(client, files, used, weights, weight_kind, None, backend)
    return find_unusual_segments(scan, event, variables, max_depth, top_k, direction, bins, cluster)


def explain_change(
    client: distributed.Client,
    files: Files,
    other: Files,
    event: IntoVariable,
    variables: IntoVariables | None = None,
    *,
    max_depth: int = 2,
    top_k: int = 10,
    bins: IntoBins = None,
    weights: IntoVariable | None = None,
    weight_kind: WeightKind = None,
    cluster: IntoVariables | None = None,
    backend: Backend = "auto",
) -> pl.DataFrame:
    """Return `df.prob.explain_change` from `files` to the files `other`."""
    used = [event, variables, cluster]
    scan = _create_scan(client, files, used, weights, weight_kind, None, backend)
    scans = scan, _create_scan(client, other, None, None)
    return explain_rate_change(scans, event, variables, max_depth, top_k, bins, cluster)


def rank_associations(
    client: distributed.Client,
    files: Files,
    variables: IntoVariables | None = None,
    *,
    bins: IntoBins = None,
    weights: IntoVariable | None = None,
    weight_kind: WeightKind = None,
    cluster: IntoVariables | None = None,
    backend: Backend = "auto",
) -> pl.DataFrame:
    """Return `df.prob.rank_associations` of `files`: any source that `pl.scan_parquet` accepts."""
    scan = _create_scan(client, files, [variables, cluster], weights, weight_kind, None, backend)
    return rank_variable_pairs(scan, variables, bins, cluster)


def _create_scan(
    client: distributed.Client, files: Files, variables: Any, weights: Any, *options: Any
) -> Scan:
    cluster = _ClusterSource(client, files)
    # A worker sees only its own file.
    for variable in resolve_variables("variables", [variables, weights], cluster.schema):
        variable.validate_portability()
    return replace(
        Scan.from_frame(pl.LazyFrame(schema=cluster.schema), weights, *options), source=cluster
    )


class _ClusterSource:
    """A source with one partition per file."""

    def __init__(self, client: Any, files: Files) -> None:
        sources = [files] if isinstance(files, str | os.PathLike) else files
        # A worker has its own home and working directory.
        paths = [
            path if "://" in path else os.path.abspath(os.path.expanduser(path))
            for path in (os.fspath(source) for source in sources)
        ]
        if not paths:
            raise ProbError("`files` matches no file; give paths, a directory or a glob pattern")
        self.client = client
        self.schema, self._files = client.submit(_list_sources, paths, pure=False).result()

    def reduce_partitions[T](
        self, task: Callable[[pl.LazyFrame, int], T], merge: Callable[[Sequence[T]], T]
    ) -> T:
        submit = partial(self.client.submit, pure=False)
        scan = partial(_process_file, task, self.schema)
        level = [submit(scan, file, index) for index, file in enumerate(self._files)]
        # Only the root is kept, so that Dask frees each partial count once it has been added.
        finished = distributed.as_completed(level, loop=self.client.loop)  # type: ignore[no-untyped-call]
        while len(level) > 1:
            level = [submit(merge, level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        try:
            with track_progress("scanning", "files", len(self._files)) as advance:
                for future in finished:
                    if future.status == "error":
                        future.result()
                    advance(1)
            return level[0].result()  # type: ignore[no-any-return]
        finally:
            finished.clear()  # type: ignore[no-untyped-call]
            level[0].cancel()


def _list_sources(paths: list[str]) -> tuple[pl.Schema, list[pl.DataFrame]]:
    """Return the schema of `paths`, and a row for each file with its hive keys and its path."""
    # As in Polars, only a single directory has hive partitions.
    listings = [_list_path(path, may_have_partitions=len(paths) == 1) for path in paths]
    return listings[0][0], [file for _, files in listings for file in files.iter_slices(1)]


def _list_path(path: str, may_have_partitions: bool) -> tuple[pl.Schema, pl.DataFrame]:
    # The path of an existing file is never a glob pattern.
    scan = partial(pl.scan_parquet, path, glob=not os.path.exists(path))
    with _add_path_to_errors(path):
        file_schema = scan(hive_partitioning=False).collect_schema()
        if not may_have_partitions:
            scan = partial(scan, hive_partitioning=False)
        schema = scan().collect_schema() if may_have_partitions else file_schema
        name = make_unique_name("path", schema)
        files = _list_files(scan(include_file_paths=name), [name])
        # A hive key overrides a column of the same name inside the files.
        relative_path = (
            files.item(0, 0).partition(path)[2] if files.height and may_have_partitions else ""
        )
        partitions = [c for c in schema if c not in file_schema or f"/{c}=" in relative_path]
        if partitions:
            files = _list_files(scan(include_file_paths=name), [*partitions, name])
    return schema, files


def _list_files(scan: pl.LazyFrame, names: list[str]) -> pl.DataFrame:
    """Return the columns `names` of each file. Polars filters on them before it reads rows."""
    recorded_rows = []

    def record_rows(rows: pl.Series) -> pl.Series:
        recorded_rows.append(rows.struct.unnest().unique(maintain_order=True))
        return rows.is_null()

    columns = pl.selectors.by_name(names)
    predicate = pl.struct(columns).map_batches(record_rows, pl.Boolean, is_elementwise=True)
    empty_frame = scan.filter(predicate).select(columns).collect(engine="streaming")
    return pl.concat([empty_frame, *recorded_rows]).unique(maintain_order=True)


def _process_file[T](
    task: Callable[[pl.LazyFrame, int], T], schema: pl.Schema, file: pl.DataFrame, index: int
) -> T:
    *partitions, (path,) = file
    with _add_path_to_errors(path), suppress_progress():
        # Every file must match the schema of the first, as in a single scan.
        file_schema = pl.Schema({name: dtype for name, dtype in schema.items() if name not in file})
        frame = polars_compat.scan_parquet_file(path, file_schema)
        return task(frame.with_columns(pl.lit(value).first() for value in partitions), index)


@contextmanager
def _add_path_to_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ProbError) as error:
        problem = "it matches no file" if "paths were empty" in str(error) else error
        raise ProbError(f"cannot count {path}: {problem}") from None
