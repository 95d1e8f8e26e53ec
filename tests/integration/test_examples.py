"""The examples, the notebook and the snippets in the docs all run.

`python -m tests.integration.test_examples` redraws the pictures in the docs.
"""

import doctest
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
RECIPES = ROOT / "docs" / "recipes"
EXPECTED = {
    "cluster.py": "held_out      0.15",
    "flights.py": "P(late) = 0.2371",
    "larger_than_memory.py": "median load: 1.6",
    "scikit_learn.py": "accuracy: 1.000",
}


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_example(script):
    assert EXPECTED[script.name] in run(script)


def test_the_notebook_runs_from_top_to_bottom(tmp_path):
    executed = tmp_path / "executed.ipynb"
    command = "from nbclient.cli import main; main()"
    run("-c", command, ROOT / "examples" / "textbook.ipynb", "--output", executed)
    assert "TOO LOW" in executed.read_text(encoding="utf-8")


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def run_page(page):
    """Its snippets, in the current directory."""
    # A closing fence would be read as part of the expected output.
    text = page.read_text("utf-8").replace("```", "\n")
    test = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    assert doctest.DocTestRunner().run(test).failed == 0


@pytest.mark.parametrize(
    "page", [p for p in PAGES if ">>>" in p.read_text("utf-8")], ids=lambda path: path.name
)
def test_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)
    if page.parent == RECIPES:
        shown = set(re.findall(r"!\[.*\]\((.*)\)", page.read_text("utf-8")))
        assert shown == {picture.name for picture in tmp_path.glob("*.png")} != set()


def redraw():
    with TemporaryDirectory() as scratch, chdir(scratch):
        run(ROOT / "examples" / "flights.py", "late.png")
        for page in RECIPES.glob("*.md"):
            run_page(page)
        for picture in Path().glob("*.png"):
            folder = ROOT / "docs" if picture.name == "late.png" else RECIPES
            # With a palette, the file is far smaller.
            Image.open(picture).convert("RGB").quantize().save(folder / picture.name, optimize=True)


if __name__ == "__main__":
    redraw()
