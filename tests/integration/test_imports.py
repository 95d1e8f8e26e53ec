"""The import graph of the package has no cycle.

Every import statement counts: eager, `lazy`, and under `TYPE_CHECKING`.
"""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import polars_probest


def build_import_graph(package_directory):
    """Return, by module name, the modules of the package that its source imports."""
    paths = {}
    for path in package_directory.rglob("*.py"):
        parts = path.relative_to(package_directory.parent).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path
    return {
        module: set(iterate_imported_modules(module, path, paths)) & paths.keys()
        for module, path in paths.items()
    }


def iterate_imported_modules(module, path, all_modules):
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{source}.{alias.name}"
                yield submodule if submodule in all_modules else source


def find_cycle(graph):
    """Return the modules of one cycle, each of which imports the next; None if there is none."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return None


def test_package_has_no_import_cycle():
    graph = build_import_graph(Path(polars_probest.__file__).parent)
    assert "polars_probest.execution.planner" in graph["polars_probest.execution.counting"]
    cycle = find_cycle(graph)
    assert cycle is None, " imports ".join(cycle)


@pytest.mark.parametrize(
    "statement",
    [
        "import package.first",
        "from package import first",
        "from .first import name",
        "lazy from package.first import name",
        "if TYPE_CHECKING:\n    from package.first import name",
    ],
)
def test_cycle_is_found_for_each_kind_of_import(statement, tmp_path):
    (package_directory := tmp_path / "package").mkdir()
    (package_directory / "first.py").write_text("from package.second import name")
    (package_directory / "second.py").write_text(statement)
    cycle = find_cycle(build_import_graph(package_directory))
    assert set(cycle) == {"package.first", "package.second"}
