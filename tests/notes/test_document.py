"""Files as people save them."""

import json

import pytest

from derivjax.notes import NotesError, check_notes
from derivjax.notes.errors import MAX_FILE_BYTES

TRUE, FALSE = r"\frac{d}{dx} x^2 = 2x", r"\frac{d}{dx} x^2 = -2x"
PLAIN = f"Text.\n$$\n{TRUE}\n$$\n"


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        "\ufeff" + PLAIN,
        PLAIN.replace(" ", "\u00a0"),
        PLAIN.replace("= 2x", "＝ 2x，"),
        PLAIN.replace("2x", "2\u200bx。"),
        f"Text.\n\n$${TRUE}$$",
        f"Text.\n\nSo $${TRUE}$$ holds.",
        f"Text.\n\\[\n{TRUE}\n\\]",
        f"Text.\n\\\\[\n{TRUE}\n\\\\]",
        f"Text.\n```math\n{TRUE}\n```",
        f"Text.\n\\begin{{equation*}}\n{TRUE}\n\\end{{equation*}}",
        f"- Text.\n  $$\n  {TRUE}\n  $$",
        f"1. Text.\n   ```math\n   {TRUE}\n   ```",
        f"> Text.\n> $$\n> {TRUE}\n> $$",
        f"> - > Text.\n>   > $$\n>   > {TRUE}\n>   > $$",
        f"Text.\n\nThe slope is ${TRUE}$, as ever.",
        f"Text.\n\n    $${TRUE}$$",
        f'!!! note "Title"\n    Text.\n    $${TRUE}$$',
        f'=== "Tab"\n\n    Now ${TRUE}$.',
        f"````{{prf:theorem}} Title\n```{{note}}\n$${TRUE}$$\n```\n````",
        f"::: {{.callout-note}}\n$$\n{TRUE}\n$$ {{#eq-slope}}\n:::",
        f"```{{math}}\n:label: slope\n{TRUE}\n```",
        f":::{{math}}\n\n{TRUE}\n:::",
        f"Text.\n\nSo {{math}}`{TRUE}`.",
        f"Text.\n<script type='math/tex; mode=display'>% <![CDATA[\n{TRUE} %]]></script>",
        f"In US$ it is\n$$\n{TRUE}\n$$",
        f"Text.\n\\begin{{displaymath}}\n{TRUE}\n\\end{{displaymath}}",
        "Text.\n\\begin{eqnarray*}\n" + TRUE.replace("=", "&=&") + "\n\\end{eqnarray*}",
        "Text.\n\\begin{IEEEeqnarray}{rCl}\n" + TRUE.replace("=", "&=&") + "\n\\end{IEEEeqnarray}",
        "Text.\n$$\n" + TRUE.replace("\\", "\\\\") + "\n$$",
        "Text.\n$$\n" + TRUE.replace("2x", "2 \\\\, x") + "\n$$",
        f"Text.\n\n`$${TRUE}$$`",
        f"<p align=center>\n$$\n{TRUE}\n$$\n</p>",
        "$$\n\\frac{d}{dx} x^2\n=\n3x\n- x\n$$",
        "$$\\frac{d}{dx} x^2\n\n    = 2x$$",
        f"It costs $5, or $6 with tax, or 7$.\n$$\n{TRUE}\n$$ and \\$8.",
    ],
)
def test_each_way_to_write_a_formula_gives_the_same_claim(check, content):
    assert [(claim.line, claim.verdict) for claim in check(content).claims] == [(3, "pass")]


@pytest.mark.parametrize(
    "content",
    [
        f"```latex\n$${FALSE}$$\n```",
        f"Text.\n\n    print('$${FALSE}$$')",
        f"```{{code-block}} latex\n$${FALSE}$$\n```",
        f":::{{code-block}} latex\n$${FALSE}$$\n:::",
        f"Type `$${FALSE}$$` or ``$${FALSE}$$``.",
        f"<!-- $${FALSE}$$ -->",
        f"<pre>\n$${FALSE}$$\n</pre>",
        "The lines meet where $$2t = s$$, and $Ax = b$ has a solution if $n = 3$.",
        f"<!-- derivjax: skip -->\n\n$${FALSE}$$",
    ],
)
def test_code_comments_and_skipped_blocks_hold_no_claim(check, content):
    report = check(content)
    assert report.claims == ()
    assert not report


def test_skip_covers_one_block(verdicts):
    assert verdicts(f"<!-- derivjax: skip -->\n$${FALSE}$$\n$${FALSE}$$") == "fail"


@pytest.mark.parametrize("inline", ["$a := x^2$", "$ a := x^2 $", "$`a := x^2`$", r"\(a := x^2\)", "记$a=x^2$，则"])
def test_inline_mathematics_is_read_after_an_amount_of_money(verdicts, inline):
    assert verdicts(f"For $5 and up, {inline}\n\n$$\\frac{{da}}{{dx}} = 2x$$") == "pass"


def test_an_unclosed_display_is_reported_and_ends_at_the_next_heading(check):
    first, second = check(f"$$ x =\n\n# Next\n\n$${TRUE}$$").claims
    assert (first.verdict, first.message, second.verdict) == ("unchecked", "$$ is never closed.", "pass")


@pytest.mark.parametrize(
    "content",
    [f"```{{mystery}}\n$${TRUE}$$\n```", rf"$$x \begin{{bmatrix}} {TRUE} \end{{bmatrix}}$$", r"As $a \oplus b = b$."],
)
def test_mathematics_that_is_not_read_is_reported(verdicts, content):
    assert verdicts(f"$${TRUE}$$\n\n{content}") == "pass unchecked"


def test_a_latex_cell_is_read(verdicts):
    cells = [{"cell_type": "code", "source": ["%%latex\n", rf"\begin{{align}} {FALSE} \end{{align}}"]}]
    assert verdicts(json.dumps({"cells": cells}), "notes.ipynb") == "fail"


def test_a_notebook_is_read_by_its_markdown_cells(check):
    cells = [
        {"cell_type": "markdown", "source": ["$$f(x) := x^2$$\n"]},
        {"cell_type": "code", "source": ["raise SystemExit  # $$1 = 2$$"], "outputs": []},
        {"cell_type": "markdown", "source": "Text\n\n$$f'(x) = x$$"},
    ]
    (claim,) = check(json.dumps({"cells": cells, "nbformat": 4}), "notes.ipynb").claims
    assert (claim.cell, claim.line, claim.verdict) == (3, 3, "fail")
    assert "notes.ipynb:3:9: cell 3: fail" in str(claim)


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("é".encode("latin-1"), "notes.md", "not UTF-8"),
        (PLAIN.encode("utf-16"), "notes.md", "not UTF-8"),
        (PLAIN.encode("utf-16-le"), "notes.md", "not UTF-8"),
        (b"{", "notes.ipynb", "not a Jupyter notebook"),
        (b'{"cells": [1]}', "notes.ipynb", "not a Jupyter notebook"),
        (b"[" * 100_000, "notes.ipynb", "not a Jupyter notebook"),
        (b" " * (MAX_FILE_BYTES + 1), "notes.md", "larger than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(write, content, name, cause):
    with pytest.raises(NotesError, match=f"{name}: .*{cause}"):
        check_notes(write(content, name))


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(NotesError, match=r"gone\.md: No such file"):
        check_notes(tmp_path / "gone.md")
