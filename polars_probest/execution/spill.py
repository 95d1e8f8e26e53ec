"""Execute a plan once and keep its rows, so that later passes read exactly those rows."""

import shutil
import tempfile
import weakref
from pathlib import Path

import polars as pl

from polars_probest import polars_compat
from polars_probest.execution.config import ExecutionConfig, get_config


class SpilledRows:
    """The rows of one execution of a plan, in order.

    Up to `ExecutionConfig.max_spill_buffer_bytes` they stay in memory. More rows spill to a
    private temporary directory, which is deleted with this object.
    """

    def __init__(self, plan: pl.LazyFrame, config: ExecutionConfig | None = None) -> None:
        self._max_buffered_bytes = (config or get_config()).max_spill_buffer_bytes
        self._paths: list[Path] = []
        self._batches = [pl.DataFrame(schema=plan.collect_schema())]
        self._buffered_bytes = 0.0
        polars_compat.stream_batches(plan, self._append_batch)

    def get_frame(self) -> pl.DataFrame | pl.LazyFrame:
        """Return the rows. A LazyFrame can be read only while this object exists."""
        buffered_rows = pl.concat(self._batches, rechunk=False)
        if not self._paths:
            return buffered_rows
        return pl.concat([pl.scan_ipc(self._paths, glob=False), buffered_rows.lazy()])

    def _append_batch(self, batch: pl.DataFrame) -> None:
        self._batches.append(batch)
        self._buffered_bytes += batch.estimated_size()
        if self._buffered_bytes > self._max_buffered_bytes:
            directory = self._paths[0].parent if self._paths else self._create_directory()
            self._paths.append(directory / f"{len(self._paths)}.arrow")
            pl.concat(self._batches, rechunk=False).write_ipc(self._paths[-1], compression="lz4")
            self._batches, self._buffered_bytes = [batch.clear()], 0

    def _create_directory(self) -> Path:
        directory = tempfile.mkdtemp(prefix="polars_probest-")
        weakref.finalize(self, shutil.rmtree, directory)
        return Path(directory)
