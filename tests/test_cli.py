import json
import os
import re
from pathlib import Path

import pytest

from derivjax.cli import main
from derivjax.models import catalog
from derivjax.notes.search import SUFFIXES

TRUE, FALSE, OPEN = r"$$\frac{d}{dx} x^2 = 2x$$", r"$$\frac{d}{dx} x^2 = x$$", "$$x^2 = 2x + 1$$"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `derivjax check` in a folder that holds `files`, and gives the status, the output and the errors."""
    monkeypatch.chdir(tmp_path)

    def run(files, *args):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return main(["check", *args]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("text", "status"), [(TRUE, 0), (TRUE + FALSE + OPEN, 1), (TRUE + OPEN, 2), ("No mathematics.", 2)]
)
def test_exit_status(run, text, status):
    assert run({"a.md": text}, "a.md")[0] == status


def test_output_starts_with_the_file_and_the_line(run):
    _, out, _ = run({"a.md": f"{TRUE}\n\n{FALSE}"}, "a.md")
    assert out.startswith("a.md:3:20: fail: Wrong factor")
    assert out.endswith("a.md: 1 pass, 1 fail, 0 unchecked\n")


def test_a_folder_is_searched_and_json_lists_every_claim(run):
    files = {"notes/b/c.md": FALSE, "notes/a.md": TRUE, "notes/.hidden/d.md": OPEN, "notes/e.txt": OPEN, "f.md": OPEN}
    status, out, _ = run(files, "--json", "notes", "f.md")
    claims = [(c["file"], c["line"], c["verdict"], bool(c["message"])) for c in json.loads(out)["claims"]]
    assert status == 1
    assert claims == [
        ("notes/a.md", 1, "pass", False),
        ("notes/b/c.md", 1, "fail", True),
        ("f.md", 1, "unchecked", True),
    ]


def test_by_default_what_is_unchecked_is_summed_up_by_cause(run):
    files = {"a.md": TRUE + "\n\n" + r"$$\mystery{x} = 2x$$" * 2 + "\n\n$$x^2 = 0$$"}
    assert run(files, "a.md")[1].split("\n") == [
        "Left unchecked:",
        "    2  unknown commands, first at a.md:3",
        "    1  equations and conditions, which are not identities, first at a.md:5",
        "Lines that block the most claims:",
        r"    2  a.md:3: \mystery is not notation that derivjax knows.",
        "a.md: 1 pass, 0 fail, 3 unchecked",
        "",
    ]
    assert run(files, "--verbose", "a.md")[1].count("    | ") == 4


def test_a_doubt_is_printed_with_its_reading_and_marked_in_json(run):
    status, out, _ = run({"a.md": r"$$\frac{d}{dx} (a x^2) = a \sin x + x^3$$"}, "a.md")
    assert (status, out.startswith("a.md:1:24: doubted:"), "Read as:" in out) == (2, True, True)
    (claim,) = json.loads(run({}, "--json", "a.md")[1])["claims"]
    assert (claim["verdict"], claim["doubted"]) == ("unchecked", True)


def test_a_search_follows_links_once_and_leaves_out_what_is_not_the_authors(run, tmp_path):
    files = {"far/a.md": TRUE, "notes/.b.md": FALSE, "notes/env/pyvenv.cfg": "", "notes/env/c.md": FALSE}
    files |= {"notes/main.tex": r"\def\two{2} \input{part}", "notes/part.tex": r"\[ x + x = \two x \]"}
    run(files, "far")
    for name, target in dict(one="far", two="far", loop="notes").items():
        (tmp_path / "notes" / name).symlink_to(tmp_path / target)
    status, out, _ = run({}, "--json", "notes")
    assert (status, [claim["file"] for claim in json.loads(out)["claims"]]) == (0, ["notes/part.tex", "notes/one/a.md"])


def test_a_folder_that_cannot_be_searched_is_reported(run, monkeypatch):
    def scandir(path, real=os.scandir):
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    status, _, errors = run({"notes/a.md": TRUE, "notes/locked/b.md": FALSE}, "notes")
    assert (status, errors) == (2, "notes/locked: this folder was not searched: Permission denied.\n")


@pytest.mark.parametrize(
    ("where", "status"), [("verdicts.settled.likeliest", 2), ("checking.read_page", 3), ("search.read_all", 3)]
)
def test_a_failure_of_the_tool_is_not_a_false_claim(run, monkeypatch, where, status):
    monkeypatch.setattr(f"derivjax.notes.{where}", lambda *args, **kwargs: 1 / 0)
    found, out, errors = run({"a.md": TRUE}, "--verbose", "a.md")
    assert (found, "ZeroDivisionError" in out + errors) == (status, True)


def test_the_hook_takes_every_suffix_and_a_page_without_mathematics(run):
    hook = dict(re.findall(r"(\w+): (.*)", (Path(__file__).parents[1] / ".pre-commit-hooks.yaml").read_text()))
    assert all(re.search(hook["files"], f"notes{suffix.title()}") for suffix in SUFFIXES)
    options = hook["entry"].split()[2:]
    assert [run({"a.md": text}, *options, "a.md")[0] for text in ("Words.", FALSE, OPEN)] == [0, 1, 2]
    assert [run({"a.md": text}, "--allow-unchecked", "a.md")[0] for text in ("Words.", FALSE, OPEN)] == [0, 1, 0]


def test_a_missing_file_gets_one_line_and_the_others_are_checked(run):
    status, out, errors = run({"a.md": TRUE}, "gone.md", "a.md")
    assert (status, errors) == (2, "gone.md: No such file or directory.\n")
    assert "a.md: 1 pass" in out


def test_text_from_a_file_has_no_effect_on_the_terminal(run):
    _, out, _ = run({"a\x1b[2J.md": f"\x1b[31m\u202e[bold]{FALSE}\x07"}, ".")
    assert r"\x1b[31m\u202e[bold]" in out
    assert all(line.isprintable() for line in out.split("\n"))


def test_with_no_file_it_checks_every_model_and_the_whole_handbook(run):
    status, out, _ = run({})
    header, *rows = out.split("\n\n")[0].split("\n")
    assert status == 0
    assert re.split(r"  +", header) == ["model", "points", "worst error", "resolution", "verdict"]
    assert [(row.split("  ")[0], row.split()[-1]) for row in rows] == [(name, "pass") for name in catalog.MODELS]
    assert re.search(r"handbook, \d+ pages: [1-9]\d+ pass, 0 fail, 0 unchecked", out)


def test_a_false_page_in_the_handbook_fails_the_command(run, monkeypatch, tmp_path):
    monkeypatch.setattr(catalog, "MODELS", {"LinearRegression": catalog.MODELS["LinearRegression"]})
    monkeypatch.setattr("derivjax.cli.HANDBOOK", tmp_path)
    status, out, _ = run({"page.md": FALSE}, "--json")
    result = json.loads(out)
    assert (status, result["models"][0]["verdict"], result["claims"][0]["verdict"]) == (1, "pass", "fail")
