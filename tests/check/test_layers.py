"""Each part of the checker imports only from those below it, in the order of docs/architecture.md."""

import ast
import collections
import graphlib
import pathlib

import derivjax.check

ROOT = pathlib.Path(derivjax.check.__file__).parent


def imports_of(file):
    """The parts of the checker that a file imports. A part is a folder, or a module beside the folders."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("derivjax.check"):
            for alias in node.names:
                yield f"{node.module}.{alias.name}".split(".")[2]


def graph():
    needs = collections.defaultdict(set)
    for file in ROOT.rglob("*.py"):
        part = file.relative_to(ROOT).parts[0].removesuffix(".py")
        needs[part] |= set(imports_of(file)) - {part}
    return needs


def test_there_is_no_cycle_between_parts():
    order = list(graphlib.TopologicalSorter(graph()).static_order())
    assert order.index("engine") < order.index("diagnose") < order.index("explain") < order.index("checker")


def test_notes_reach_the_engine_only_through_its_api():
    used = {part for file in (ROOT.parent / "notes").rglob("*.py") for part in imports_of(file)}
    assert "api" in used
    assert used.isdisjoint({"engine", "checker", "explain", "sampling", "references"})
