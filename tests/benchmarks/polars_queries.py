"""The results of the package's calls, written by hand as Polars queries."""

import numpy as np
import polars as pl

COUNT, TOTAL, PROB = pl.col("count"), pl.col("total"), pl.col("prob")
QUANTILE_LEVELS = [0.5, 0.9, 0.99]
Z_95 = 1.959964


def count_cells(frame, *keys, weights=None):
    return frame.lazy().group_by(keys).agg(count=pl.col(weights).sum() if weights else pl.len())


def count_events(frame, event, *keys):
    """Return, by `keys`, the rows in which `event` holds (`count`) and is not null (`total`)."""
    sums = {"count": event.sum(), "total": event.count()}
    return frame.lazy().group_by(keys).agg(**sums) if keys else frame.lazy().select(**sums)


def build_bin_index(name, edges):
    return pl.col(name).bin_intervals(pl.Series(edges), labels=False)


def build_joint(frame, *keys):
    cells = count_cells(frame, *keys)
    key_names = cells.collect_schema().names()[: len(keys)]
    table = cells.with_columns(total=COUNT.sum(), prob=COUNT / COUNT.sum())
    return table.sort(key_names, nulls_last=True)


def build_cond(frame, outcome, key, weights=None):
    cells = count_cells(frame, key, outcome, weights=weights).cache()
    grid = cells.select(key).unique().join(cells.select(outcome).unique(), how="cross")
    return (
        grid.join(cells, on=[key, outcome], how="left", nulls_equal=True)
        .with_columns(COUNT.fill_null(0))
        .with_columns(total=COUNT.sum().over(key))
        .with_columns(prob=COUNT / TOTAL)
        .sort(key, outcome, nulls_last=True)
    )


def add_wilson_interval(table):
    correction = Z_95**2 / TOTAL
    center = PROB + correction / 2
    half_width = (PROB * (1 - PROB) * correction + correction**2 / 4).sqrt()
    return table.with_columns(
        ci_low=(center - half_width) / (1 + correction),
        ci_high=(center + half_width) / (1 + correction),
    )


def build_rate(event_counts, *keys):
    """Return the table of `rate` from `event_counts`, which has `keys`, `count` and `total`."""
    table = event_counts.sort(keys) if keys else event_counts
    table = add_wilson_interval(table.with_columns(prob=COUNT / TOTAL))
    return table.with_columns(lift=PROB / (COUNT.sum() / TOTAL.sum()))


def build_window_rate(frame, event, *keys):
    return frame.lazy().with_columns(rate=event.mean().over(keys))


def build_quantile_columns(name):
    """Return one aggregation of the column `name` for each of `QUANTILE_LEVELS`."""
    return [pl.col(name).quantile(q, "equiprobable").alias(str(q)) for q in QUANTILE_LEVELS]


def build_quantiles(frame, name):
    quantiles = pl.col(name).quantile(QUANTILE_LEVELS, "equiprobable")
    return frame.lazy().select(quantile=quantiles).explode("quantile")


def build_group_quantiles(frame, name, key):
    table = frame.lazy().group_by(key).agg(*build_quantile_columns(name), total=pl.len()).sort(key)
    quantiles = pl.concat_arr(map(str, QUANTILE_LEVELS))
    return table.select(key, "total", quantile=quantiles).explode("quantile")


def build_hist(frame, name, edges):
    bounds = pl.LazyFrame({"left": edges[:-1], "right": edges[1:]}).with_row_index(name, 1)
    cells = count_cells(frame, build_bin_index(name, edges))
    return (
        bounds.join(cells, on=name, how="full", coalesce=True)
        .with_columns(COUNT.fill_null(0))
        .with_columns(total=COUNT.sum(), prob=COUNT / COUNT.sum())
        .sort(name)
        .with_columns(density=PROB / (pl.col("right") - pl.col("left")))
    )


def build_decile_hist(frame, name):
    levels = [i / 10 for i in range(11)]
    edges = frame.lazy().select(pl.col(name).quantile(levels, "higher")).collect().item().to_list()
    return build_hist(frame, name, [*edges[:-1], np.nextafter(edges[-1], np.inf)])


def build_entropy(frame, key):
    return count_cells(frame, key).select(COUNT.entropy(2))


def build_plug_in_error(frame, target, key):
    groups = count_cells(frame, key, target).group_by(key).agg(COUNT.sum(), majority=COUNT.max())
    return groups.select(1 - pl.col("majority").sum() / COUNT.sum())


def compute_crosstab(frame, row_key, column_key):
    cells = count_cells(frame, row_key, column_key).sort(column_key, row_key).collect()
    return cells.pivot(column_key, index=row_key).fill_null(0)


def compute_mutual_info(frame, a, b):
    cells = count_cells(frame, a, b).collect()

    def compute_entropy(*keys):
        return cells.group_by(keys).agg(COUNT.sum()).select(COUNT.entropy(2)).item()

    return compute_entropy(a) + compute_entropy(b) - compute_entropy(a, b)
