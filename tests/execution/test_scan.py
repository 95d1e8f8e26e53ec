import numpy as np
import polars as pl


def test_join_with_more_rows_than_its_file_is_not_truncated(tmp_path):
    pl.DataFrame({"x": np.arange(2100) % 3}).write_parquet(tmp_path / "rows")
    rows = pl.scan_parquet(tmp_path / "rows")
    pairs = rows.join(rows, how="cross")
    assert pairs.prob.distribution("x").joint()["count"].to_list() == [700 * 2100] * 3
