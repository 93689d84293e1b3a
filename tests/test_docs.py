"""Runs the Python examples of the README and the docs: each page's blocks in order, in one namespace."""

import importlib.util
import pathlib
import re

import matplotlib
import pytest
from markdown_it import MarkdownIt

matplotlib.use("agg")

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
# Rounding differs between machines. It decides a check's resolution, and how many of its points can be used.
VARYING = re.compile(r"(?<=Resolution )\S+|\d+(?=( of \d+)?( fresh)? points)")


def fences(page):
    return [token for token in MarkdownIt().parse(page.read_text(encoding="utf-8")) if token.type == "fence"]


@pytest.mark.parametrize("page", [p for p in PAGES if any(f.info == "python" for f in fences(p))], ids=lambda p: p.name)
def test_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    """A block marked `text output` is what the Python block before it prints."""
    has_torch, is_left_out = importlib.util.find_spec("torch") is not None, False
    monkeypatch.chdir(tmp_path)
    namespace, printed = {"__name__": "__main__"}, ""
    words = lambda text: VARYING.sub("#", text).split()
    for i, block in enumerate(fences(page)):
        if block.info == "python" and (is_left_out := "torch" in block.content and not has_torch):
            continue
        if block.info == "python":
            script = tmp_path / str(i) / "example.py"
            script.parent.mkdir()
            script.write_text(block.content, encoding="utf-8")
            exec(compile(block.content, script, "exec"), namespace)
            printed = capsys.readouterr().out
        elif block.info == "text output" and not is_left_out:
            assert words(printed) == words(block.content), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs" / "index.md").read_text(encoding="utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"({page.name})" not in index] == ["index.md"]
