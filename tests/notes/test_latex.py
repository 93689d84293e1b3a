"""LaTeX files: their structure, their macros and what they include."""

import pytest

from derivjax.notes import NotesError

TRUE, FALSE = r"\frac{d}{dx} x^2 = 2x", r"\frac{d}{dx} x^2 = -2x"


@pytest.mark.parametrize(
    ("preamble", "body"),
    [
        ("", rf"\[ {TRUE} \]"),
        ("", rf"100\% so: $${TRUE}$$ % $${FALSE}$$"),
        ("", rf"Both $a$$b$ and \({TRUE}\)."),
        (
            "",
            rf"\begin{{proof}}\begin{{gather*}} {TRUE} \text{{ if $x > 0$}} \label{{a=b}} \end{{gather*}}\end{{proof}}",
        ),
        ("", rf"\iffalse \ifx ab \fi \[{FALSE}\] \else \[{TRUE}\] \fi"),
        ("", rf"\verb|${FALSE}$| \url{{a%20b}} \[{TRUE}\] \begin{{lstlisting}} ${FALSE}$ \end{{lstlisting}}"),
        ("", rf"\lstinline[language=C]|a $ b| \[{TRUE}\]"),
        (r"\newif\ifdraft \draftfalse", rf"\ifdraft \[{FALSE}\] \else \[{TRUE}\] \fi"),
        (r"\newcommand{\be}{\begin{equation}} \def\ee{\end{equation}}", rf"\be {TRUE} \ee"),
        (r"\newcommand\eq[1]{\begin{align*}#1\end{align*}}", rf"\eq{{{TRUE}}}"),
        (r"\newenvironment{steps}{\begin{align}}{\end{align}}", rf"\begin{{steps}} {TRUE} \end{{steps}}"),
        (r"\DeclarePairedDelimiter\bars{\lvert}{\rvert}", r"\[ \bars*{x}^2 = \bars[\big]{x^2} \]"),
        (r"\let\oldfrac\frac \let\half=\frac", r"\[ \half{x}{2} + \oldfrac{x}{2} = x \]"),
        (r"\newcommand{\by}[2][x]{\frac{d #2}{d #1}}", r"\[ \by{x^2} = x \by[t]{(2t)} \]"),
    ],
)
def test_each_way_to_write_a_formula_gives_one_claim(check, preamble, body):
    text = f"\\documentclass{{article}} {preamble}\n\\begin{{document}}\n{body}\n\\end{{document}}\n\\[{FALSE}\\]"
    assert [(claim.line, claim.verdict) for claim in check(text, "a.tex").claims] == [(3, "pass")]


def test_an_included_file_has_its_own_lines_and_the_preambles_macros(write, check):
    write(r"\newcommand{\slope}{\frac{d}{dx}}", "macros.tex")
    write("\n\n" + r"\[ \slope x^3 = x^2 \]", "parts/one.tex")
    report = check("\\input macros\n\\include{parts/one}\n" + r"$\slope x = 1$", "main.tex")
    found = [(claim.file.split("/")[-1], claim.line, claim.verdict) for claim in report.claims]
    assert found == [("one.tex", 3, "fail"), ("main.tex", 3, "pass")]


def test_an_import_and_a_local_package_are_read(write, verdicts):
    write(r"\newcommand{\slope}{\frac{d}{dx}}", "mine.sty")
    write(r"\[ \slope x^3 = x^2 \]", "parts/one.tex")
    assert verdicts(r"\usepackage{amsmath,mine} \import{parts/}{one}", "main.tex") == "fail"


@pytest.mark.parametrize(
    ("text", "cause"),
    [(r"\input{gone}", "gone was not found"), (r"\input{a}", "includes itself"), (r"\[ x =", "never closed")],
)
def test_what_cannot_be_read_is_reported_and_costs_nothing_else(check, text, cause):
    lost, other = check(text + "\n\\section{Next}\n" + rf"\[{TRUE}\]", "a.tex").claims
    assert (lost.verdict, cause in lost.message, other.verdict) == ("unchecked", True, "pass")


def test_only_latex_source_is_included(write, check):
    write(rf"\[{FALSE}\]", "secret.txt")
    assert check(r"\input{secret.txt}", "a.tex").claims == ()


def test_inclusions_that_multiply_are_refused(write, check):
    for n in range(30):
        write(rf"\input{{f{n + 1}}}" * 2, f"f{n}.tex")
    with pytest.raises(NotesError, match="past the limit"):
        check(r"\input{f0}", "a.tex")


def test_a_directive_is_a_comment(verdicts):
    claim = r"\[ \nabla_x (x^T A x) = 2Ax \]"
    assert (
        verdicts("% derivjax: assume A = A^T\n" + claim + "\n% derivjax: skip\n" + rf"\[{FALSE}\]", "a.tex") == "pass"
    )
