"""Tables, a classifier and predictions from Parquet files, without loading them into memory.

python examples/larger_than_memory.py [millions of rows]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import polars_probest as pp

file_count = int(sys.argv[1]) if sys.argv[1:] else 3

with tempfile.TemporaryDirectory() as directory:
    for index in range(file_count):
        rng = np.random.default_rng(index)
        load, site = rng.gamma(2, size=10**6).astype(np.float32), rng.integers(0, 20, 10**6)
        failed = rng.logistic(size=10**6) < load + site % 3 - 5
        readings = pl.DataFrame(
            {"load": load, "site": site, "shift": site * 7 % 3, "failed": failed}
        )
        readings.write_parquet(Path(directory) / f"readings-{index}.parquet")
    scan = pl.scan_parquet(Path(directory) / "readings-*.parquet").filter(pl.col("site") != 13)

    risk = scan.prob.cond("failed", given="load", bins={"load": pp.Bins.quantiles(5)})
    print(risk.filter("failed").collect())

    distribution = scan.prob.distribution("load", "site", bins={"load": pp.Bins.width(0.05)})
    print(distribution, f"\nmedian load: {distribution.quantile('load', 0.5):.3f}")

    classifier = scan.prob.classifier("failed")
    print(classifier)
    output_path = Path(directory) / "risky.parquet"
    scan.pipe(classifier.predict_proba).filter(pl.col("prob_True") > 0.99).sink_parquet(output_path)
    print("rows at over 99% risk:", pl.scan_parquet(output_path).select(pl.len()).collect().item())
