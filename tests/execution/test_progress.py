"""The progress bar."""

import io
import subprocess
import sys

import nbformat
import polars as pl
import pytest

from polars_probest import progress
from tests.helpers import create_streaming_frame


@pytest.mark.parametrize(
    ("is_terminal", "delay_seconds", "is_shown"),
    [(True, 0, True), (True, 3600, False), (False, 0, False)],
)
def test_bar_is_shown_in_terminal_after_delay(monkeypatch, is_terminal, delay_seconds, is_shown):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    stream.isatty = lambda: is_terminal
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay_seconds)
    create_streaming_frame(pl.DataFrame({"x": [1]})).prob.distribution("x")
    assert ("counting" in stream.getvalue()) == is_shown


def test_notebook_shows_bar_then_keeps_no_text(tmp_path):
    start_bar = """
from polars_probest import progress
progress.DELAY_SECONDS = 0
bar = progress.track_progress("selecting tables", "rounds")
advance = bar.__enter__()
"""
    cells = [start_bar + "_ = bar.__exit__(None, None, None)", start_bar]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    nbformat.write(notebook, path := tmp_path / "bar.ipynb")
    command = "from nbclient.cli import main; main()"
    subprocess.run([sys.executable, "-c", command, "--inplace", path], check=True)
    finished, unfinished = (cell.outputs for cell in nbformat.read(path, 4).cells)
    assert [output.data for output in finished] == [{}]
    assert unfinished[0].data["text/plain"].startswith("selecting tables: 0 rounds")
