"""Checking a file of notes, and the report of it."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

from derivjax import seeds
from derivjax.check import DerivativeError
from derivjax.check.frontends.jax import scope
from derivjax.notes.pages.page import Claim, Page
from derivjax.notes.pages.reader import read_page
from derivjax.notes.text.document import read_document
from derivjax.notes.text.passages import Document
from derivjax.notes.verdicts.judge import EQUATION, Judge, Verdict
from derivjax.notes.verdicts.settle import Settler
from derivjax.text import printable

_WIDEST = 400  # characters of a line that are shown
_MOST_REMEDIES = 3


class ClaimReport(NamedTuple):
    """The verdict on one equals sign. In a notebook, `line` counts within the cell."""

    file: str
    line: int
    cell: int | None
    verdict: Literal["pass", "fail", "unchecked"]
    message: str
    source: str
    doubted: bool = False  # it is false as it was read, but that may be a misreading
    cause: str = ""  # why it is unchecked, in words that other claims share
    remedies: tuple[str, ...] = ()  # what the author could declare so that it is checked

    def __str__(self) -> str:
        first, *rest = self.message.split("\n")
        verdict = "doubted" if self.doubted else self.verdict
        lines = [f"{_place(self)} {verdict}{': ' * bool(first)}{first}", f"    | {self.source.strip()}"]
        return "\n".join(printable(_shortened(line)) for line in [*lines, *(f"    {line}" for line in rest)])


class DefinitionReport(NamedTuple):
    file: str
    line: int
    cell: int | None
    name: str  # the left side, as LaTeX

    def __str__(self) -> str:
        return printable(_shortened(f"{_place(self)} defines {self.name}"))


@dataclass(frozen=True)
class NotesReport:
    """The claims and the definitions of one file. True only if there are claims and all of them pass."""

    file: str
    claims: tuple[ClaimReport, ...]
    definitions: tuple[DefinitionReport, ...]

    @property
    def verdict(self) -> Literal["pass", "fail", "unchecked"]:
        verdicts = {claim.verdict for claim in self.claims}
        return "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "unchecked"

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def findings(self, *, verbose: bool = False) -> list[str]:
        """The failures and doubts; if `verbose`, every claim and definition."""
        shown = [claim for claim in self.claims if verbose or claim.verdict == "fail" or claim.doubted]
        return list(map(str, [*shown, *self.definitions * verbose]))

    def __repr__(self) -> str:
        return "\n".join([*self.findings(), *summary(self.claims), printable(f"{self.file}: {tally(self.claims)}")])


def tally(claims: Sequence[ClaimReport]) -> str:
    counts, doubted = Counter(claim.verdict for claim in claims), sum(claim.doubted for claim in claims)
    text = ", ".join(f"{counts[key]} {key}" for key in ("pass", "fail", "unchecked")) if claims else "no claims found"
    return text + f" ({doubted} of them doubted)" * bool(doubted)


def summary(claims: Sequence[ClaimReport]) -> list[str]:
    """What was left unchecked, by cause, and the declarations that most claims wait for."""
    left = [claim for claim in claims if claim.verdict == "unchecked" and not claim.doubted]
    first = {claim.cause: _place(claim).rstrip(":") for claim in reversed(left)}
    causes = Counter(claim.cause for claim in left).most_common()
    remedies = Counter(remedy for claim in claims for remedy in claim.remedies).most_common(_MOST_REMEDIES)
    lines = ["Left unchecked:"] * bool(left) + [f"{n:5}  {cause}, first at {first[cause]}" for cause, n in causes]
    lines += ["Claims that wait for a declaration:"] * bool(remedies) + [f"{n:5}  {remedy}" for remedy, n in remedies]
    return [printable(_shortened(line)).replace("\n", r"\n") for line in lines]


def _place(found: ClaimReport | DefinitionReport) -> str:
    return f"{found.file}:{found.line}:" + (f" cell {found.cell}:" if found.cell else "")


def _shortened(line: str) -> str:
    return line if len(line) <= _WIDEST else line[: _WIDEST - 1] + "…"


def _verdicts(page: Page, seed: int, advance: Callable[[float], None]) -> Iterator[tuple[Claim, Verdict]]:
    settler, judge, step = Settler(page, seed), Judge(page, seed), lambda: advance(0.5 / len(page.claims))
    for _, claims in itertools.groupby(page.claims, lambda claim: claim.section):
        for settled in settler.section(list(claims), step):
            yield settled.claim, judge(settled)
            step()


def check_document(
    file: str, document: Document, seed: int, advance: Callable[[float], None] = lambda share: None
) -> NotesReport:
    """`advance` is told of each share of the work as it is done."""
    page, claims = read_page(document), []
    with scope(x64=True):
        for claim, (verdict, lines, doubted, cause, remedies) in _verdicts(page, seed, advance):
            source, *place = document.lines[claim.line]
            if verdict == "definition":
                page.definitions += claim.redefinitions
            elif not (claim.is_remark and cause == EQUATION):
                claims.append(ClaimReport._make((*place, verdict, "\n".join(lines), source, doubted, cause, remedies)))
    places = dict.fromkeys(sorted((found.line, str(found.head)) for found in page.definitions))
    definitions = (DefinitionReport(*document.lines[line][1:], head) for line, head in places)
    return NotesReport(file, tuple(claims), tuple(definitions))


def check_notes(path: str | os.PathLike[str], *, seed: int | None = None, raise_exception: bool = True) -> NotesReport:
    """Check every equals sign in the mathematics of a Markdown file, a Jupyter notebook or a LaTeX file.

    Unless every claim passes, this raises `DerivativeError` with the report, as the other checks do.
    It raises `NotesError` if the file cannot be read at all. Nothing in it is ever run as code.
    """
    __tracebackhide__ = True
    report = check_document(file := os.fspath(path), read_document(file), seeds.resolve(seed))
    if raise_exception and not report:
        raise DerivativeError(cast(Any, report))
    return report
