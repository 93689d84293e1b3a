"""The marked-up page: each document with its mathematics typeset and its relation signs coloured by verdict.

It is one file, which loads nothing. The author's prose is shown as text, and is never read as markup.
"""

import base64
import hashlib
import html
import importlib.resources
import re
from collections.abc import Iterator, Sequence

from pylatexenc.latex2text import LatexNodes2Text

from derivjax.notes.errors import Unreadable
from derivjax.notes.output.typeset import relation_signs, typeset
from derivjax.notes.report import ClaimReport, NotesReport, leading_root_causes, place, tally
from derivjax.notes.text.macros import Macros, split_tex
from derivjax.notes.text.passages import Document, Passage, Position
from derivjax.text import printable

_LABELS = ("pass", "fail", "doubted", "typo", "unchecked")
_SPACES = str.maketrans({"\t": " ", "\xa0": " ", "\u3000": " ", "\u2009": " ", "\u200b": ""})
_STARTS_A_LINE = re.compile(r"\n(?=[ \t]*(?:[-*+>|]|\d+\.)[ \t-])")  # of a list, a quote or a table


def marked_page(results: Sequence[tuple[Document, NotesReport]]) -> str:
    style, script = (
        importlib.resources.files("derivjax.notes.output").joinpath(name).read_text("utf-8")
        for name in ("page.css", "page.js")
    )
    reports = [report for _, report in results]
    articles, count = [], 0
    for document, report in results:
        articles.append(_Article(document, report.claims, count).written())
        count += len(report.claims)
    claims = [claim for report in reports for claim in report.claims]
    title = _text(reports[0].file if len(reports) == 1 else f"{len(reports)} files")
    policy = f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}: derivjax check</title>
<style>{style}</style>
<header><h1>{title}</h1>{"".join(_overview(reports, claims))}</header>
<main>{"".join(articles)}</main>
<aside id="panel" aria-live="polite" hidden>
<nav><button id="next">Next finding</button> <button id="close">Close</button></nav>
{"".join(_details(number, claim) for number, claim in enumerate(claims))}
</aside>
<script>{script}</script>
</html>
"""


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _text(text: str) -> str:
    return html.escape(printable(text.translate(_SPACES)))


def _where(claim: ClaimReport) -> str:
    return _text(place(claim.file, claim.cell, claim.line, claim.column).rstrip(":"))


def _overview(reports: Sequence[NotesReport], claims: Sequence[ClaimReport]) -> Iterator[str]:
    legend = " ".join(f'<span class="key {label}">{label}</span>' for label in _LABELS)
    yield f"<p>{tally(claims)}. Choose a sign to see why.</p><p>{legend}</p>"
    findings = [(number, claim) for number, claim in enumerate(claims) if claim.is_finding]
    if findings:
        yield "<h2>Findings</h2><ul>"
        for number, claim in findings:
            link = f'<a href="#sign-{number}" data-claim="{number}" class="key {claim.label}">{claim.label}</a>'
            yield f"<li>{link} {_where(claim)}: {_text(claim.message.splitlines()[0])}</li>"
        yield "</ul>"
    roots = leading_root_causes(reports)
    if roots:
        yield "<h2>Lines that block the most claims</h2><ul>"
        for root in roots:
            advice = f" If it is true, add before that line: <code>{_text(root.advice)}</code>" if root.advice else ""
            where = _text(place(root.file, root.cell, root.line))
            yield f"<li><b>{root.claims}</b> {where} {_text(root.message)}{advice}</li>"
        yield "</ul>"


def _details(number: int, claim: ClaimReport) -> str:
    lines = claim.message.splitlines() or ["Its sides agree at every point that was tried."]
    lines += [line for line in claim.reading.splitlines() if line not in lines]
    heading = f'<h2><span class="key {claim.label}">{claim.label}</span> {_where(claim)}</h2>'
    rest = "\n".join(lines[1:])
    return (
        f'<section id="details-{number}" hidden>{heading}<p>{_text(lines[0])}</p><pre>{_text(rest)}</pre></section>\n'
    )


class _Article:
    """One document. Its claims are numbered from `first`."""

    def __init__(self, document: Document, claims: Sequence[ClaimReport], first: int) -> None:
        self.document, self.macros = document, Macros()
        self.unmarked: dict[tuple[str, int | None, int], list[tuple[int, ClaimReport]]] = {}  # by their line
        for number, claim in enumerate(claims, first):
            self.unmarked.setdefault((claim.file, claim.cell, claim.line), []).append((number, claim))
        self.in_heading = False
        self.in_preamble = any(
            r"\begin{document}" in found.text for found in document.passages if found.kind == "prose"
        )
        self.in_preamble &= document.is_latex

    def written(self) -> str:
        body = "".join(map(self._passage, self.document.passages)) + self._end_of_heading()
        left_over = "".join(_badge(*found) for line in self.unmarked.values() for found in line)
        return f'<article><h2 class="file">{_text(self.document.file)}</h2><p>{body}{left_over}</article>\n'

    def _passage(self, passage: Passage) -> str:
        if passage.kind == "prose":
            return self._prose(passage)
        if passage.kind == "heading":
            return self._heading(passage)
        if passage.kind == "code":
            opener = '<code class="block">' if "\n" in passage.text else "<code>"
            return f"{opener}{_text(passage.text)}</code>"
        if passage.kind == "unread":
            return f"<code>{_text(self.document.lines[passage.line].text)}</code>{self._badges(passage)}"
        formula = self._formula(passage)  # which also records the macros that it defines
        if passage.kind == "macro":
            return ""
        if passage.kind == "directive":
            return f'<code class="block">derivjax:{_text(passage.text)}</code>{self._badges(passage)}'
        return f'<span class="{passage.kind}">{formula}{self._badges(passage)}</span>'

    def _heading(self, passage: Passage) -> str:
        if self.document.is_latex:
            return f"<h3>{_text(_plain(passage.text))}</h3><p>"
        closer, self.in_heading = self._end_of_heading(), True
        return closer + "<h3>"

    def _end_of_heading(self) -> str:
        was_open, self.in_heading = self.in_heading, False
        return "</h3><p>" if was_open else ""

    def _prose(self, passage: Passage) -> str:
        text = passage.text
        if self.in_preamble:
            _, start, text = text.partition(r"\begin{document}")
            self.in_preamble = not start
        if self.document.is_latex:
            text = _plain(text)
        title = ""
        if self.in_heading:  # in Markdown, it ends with its line
            line, end, text = text.partition("\n")
            title = _text(line.lstrip("# ") if passage.start.column == 0 else line)
            title += self._end_of_heading() if end else ""
        paragraphs = re.split(r"\n[ \t]*\n\s*", text)
        return title + "<p>".join("<br>".join(map(_text, _STARTS_A_LINE.split(paragraph))) for paragraph in paragraphs)

    def _formula(self, passage: Passage) -> str:
        source = f"<code>{_text(passage.text)}</code>"
        try:
            tokens = self.macros.expand(split_tex(passage.text, passage.start))
        except Unreadable:
            return source
        if passage.kind not in ("display", "inline"):
            return source
        claims = {index: found for at, index in relation_signs(tokens).items() for found in self._claims_at(at)[:1]}
        marks = {index: _attributes(*found) for index, found in claims.items()}
        formula = typeset(tokens, marks, passage.kind == "display")
        if formula is None:
            return source
        for index, found in claims.items():
            self._on_line(tokens[index].line).remove(found)
        return formula

    def _on_line(self, index: int) -> list[tuple[int, ClaimReport]]:
        line = self.document.lines[index]
        return self.unmarked.get((line.file, line.cell, line.number), [])

    def _claims_at(self, at: Position) -> list[tuple[int, ClaimReport]]:
        return [found for found in self._on_line(at.line) if found[1].column == at.column + 1]

    def _badges(self, passage: Passage) -> str:
        """For the claims of a passage that have no sign to mark, such as a typo."""
        rows, badges = passage.text.split("\n"), []
        for offset, row in enumerate(rows):
            end = len(row) + (passage.start.column if offset == 0 else 0)
            on_line = self._on_line(min(passage.line + offset, len(self.document.lines) - 1))
            for found in [found for found in on_line if found[1].column <= end + 1]:
                on_line.remove(found)
                badges.append(_badge(*found))
        return "".join(badges)


def _plain(latex: str) -> str:
    """The text that LaTeX prints. A piece of prose between two formulas need not be well formed."""
    latex = re.sub(r"\\(?:eq|auto|[cC])?ref\{([^{}]*)\}", r"(\1)", latex)
    try:
        return LatexNodes2Text(math_mode="verbatim").latex_to_text(latex, tolerant_parsing=True)
    except Exception:
        return latex


def _attributes(number: int, claim: ClaimReport) -> str:
    role = f'tabindex="0" role="button" aria-label="{claim.label}"'
    return f'id="sign-{number}" class="sign {claim.label}" data-claim="{number}" data-verdict="{claim.verdict}" {role}'


def _badge(number: int, claim: ClaimReport) -> str:
    return f" <span {_attributes(number, claim)}>{claim.label}</span>"
