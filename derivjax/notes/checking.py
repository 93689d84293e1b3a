"""Checking a file of notes, from its document to its report."""

import os
from collections.abc import Callable, Sequence
from typing import Any, cast

from derivjax import seeds
from derivjax.check import DerivativeError
from derivjax.check.frontends.jax import scope
from derivjax.notes.advice import Advice, advise
from derivjax.notes.errors import Trouble
from derivjax.notes.pages.page import Page
from derivjax.notes.pages.reader import read_page
from derivjax.notes.report import ClaimReport, DefinitionReport, NotesReport, RootCause
from derivjax.notes.text.document import read_document
from derivjax.notes.text.passages import Document
from derivjax.notes.verdicts.run import Judged, judge_claims

_SHARE_OF_VERDICTS = 0.8  # of the progress bar; the rest is for the advice


def check_notes(path: str | os.PathLike[str], *, seed: int | None = None, raise_exception: bool = True) -> NotesReport:
    """Check every claim in the mathematics of a Markdown file, a Jupyter notebook or a LaTeX file.

    Unless every claim passes, this raises `DerivativeError` with the report, as the other checks do.
    It raises `NotesError` if the file cannot be read at all. Nothing in it is ever run as code.
    """
    __tracebackhide__ = True
    report = check_document(read_document(os.fspath(path)), seeds.resolve(seed))
    if raise_exception and not report:
        raise DerivativeError(cast(Any, report))
    return report


def check_document(document: Document, seed: int, advance: Callable[[float], None] = lambda share: None) -> NotesReport:
    """`advance` is told of each share of the work as it is done."""
    page = read_page(document)
    with scope(x64=True):
        judged = judge_claims(page, page.claims, seed, lambda: advance(_SHARE_OF_VERDICTS / 2 / len(page.claims)))
        advice = advise(document, page, judged, seed)
    claims = [found for found in judged if found.is_claim]
    reports = tuple(_claim_report(document, found, advice) for found in claims)
    return NotesReport(document.file, reports, _definitions(page, judged), _root_causes(document, claims, advice))


def _claim_report(document: Document, judged: Judged, advice: Sequence[Advice]) -> ClaimReport:
    claim, verdict, reading = judged
    line, cause, lines = document.lines[claim.line], verdict.cause, list(verdict.lines)
    heading = cause.heading if cause else ""
    at = claim.at
    if cause and cause.trouble is Trouble.TYPO and cause.line is not None and cause.column is not None:
        if cause in (claim.left.cause, claim.right.cause) and not (claim.continues and cause != claim.right.cause):
            line, at = document.lines[cause.line], at._replace(column=cause.column)
        else:  # the typo is reported where it stands
            heading = "claims that wait for a typo to be mended"
            lines[0] = f"{lines[0].removesuffix('.')}, on {document.lines[cause.line]}."
    helpful = [found for found in advice if claim in found.gains]
    lines += [f"It gets a verdict with this before {found.addition.before}: {found.addition.text}" for found in helpful]
    assert verdict.verdict != "definition"
    return ClaimReport(
        line.file,
        line.number,
        line.cell,
        verdict.verdict,
        message="\n".join(lines),
        source=line.text,
        doubted=verdict.doubted,
        cause=heading,
        remedies=tuple(found.directive for found in helpful),
        column=at.column + 1,
        reading=reading,
    )


def _definitions(page: Page, judged: Sequence[Judged]) -> tuple[DefinitionReport, ...]:
    taken_up = [new for claim, verdict, _ in judged if verdict.verdict == "definition" for new in claim.redefinitions]
    places = sorted({(found.line, str(found.head)) for found in (*page.definitions, *taken_up)})
    lines = page.history.lines
    return tuple(DefinitionReport(lines[at].file, lines[at].number, lines[at].cell, head) for at, head in places)


def _root_causes(document: Document, claims: Sequence[Judged], advice: Sequence[Advice]) -> tuple[RootCause, ...]:
    """The unchecked claims, grouped by the line that blocks them. One that is no identity is blocked by none."""
    roots, verdicts = [], {found.claim: found.verdict for found in claims}
    for found in advice:
        before, message = found.addition.before, verdicts[found.gains[0]].lines[0]
        roots.append(RootCause(before.file, before.number, before.cell, len(found.gains), message, found.addition.text))
    groups: dict[object, list[Judged]] = {}
    for found in claims:
        cause, is_advised = found.verdict.cause, any(found.claim in each.gains for each in advice)
        if cause is None or is_advised or cause.trouble in (Trouble.EQUATION, Trouble.APPROXIMATION, Trouble.DOUBTED):
            continue
        line = found.claim.line if cause.line is None else cause.line
        groups.setdefault(cause.subject if cause.trouble is Trouble.UNKNOWN_COMMAND else line, []).append(found)
    for (claim, verdict, _), *others in groups.values():
        line = document.lines[claim.line if verdict.cause is None or verdict.cause.line is None else verdict.cause.line]
        roots.append(RootCause(line.file, line.number, line.cell, 1 + len(others), verdict.lines[0]))
    return tuple(sorted(roots, key=lambda root: -root.claims))
