"""The report on a file of notes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from derivjax.notes.errors import Trouble
from derivjax.text import printable

_WIDEST = 400  # characters of a line that are shown
_MOST_ROOT_CAUSES = 5


class ClaimReport(NamedTuple):
    """The verdict on one relation sign. In a notebook, `line` counts within the cell."""

    file: str
    line: int
    cell: int | None
    verdict: Literal["pass", "fail", "unchecked"]
    message: str
    source: str
    doubted: bool = False  # it is false as it was read, and a slip is likelier than a misreading
    cause: str = ""  # why it is unchecked, in words that other claims share
    remedies: tuple[str, ...] = ()  # directives that were tried, and gave it a verdict
    column: int = 1  # of its relation sign, from 1
    reading: str = ""  # its formulas and shapes, as they were understood

    @property
    def label(self) -> str:
        """The verdict, or "doubted" or "typo"."""
        if self.cause == Trouble.TYPO.value:
            return "typo"
        return "doubted" if self.doubted else self.verdict

    @property
    def is_finding(self) -> bool:
        return self.label in ("fail", "doubted", "typo")

    def __str__(self) -> str:
        first, *rest = self.message.split("\n")
        heading = f"{place(self.file, self.cell, self.line, self.column)} {self.label}"
        lines = [f"{heading}: {first}" if first else heading, f"    | {self.source.strip()}"]
        return "\n".join(map(one_line, [*lines, *(f"    {line}" for line in rest)]))


class DefinitionReport(NamedTuple):
    file: str
    line: int
    cell: int | None
    name: str  # the left side, as LaTeX

    def __str__(self) -> str:
        return one_line(f"{place(self.file, self.cell, self.line)} defines {self.name}")


class RootCause(NamedTuple):
    """A line that leaves claims unchecked. `advice` is a line to add before it, which gave that many claims a verdict
    in a trial, and cost no other claim its own."""

    file: str
    line: int
    cell: int | None
    claims: int
    message: str
    advice: str | None = None

    def __str__(self) -> str:
        lines = [f"{self.claims:5}  {place(self.file, self.cell, self.line)} {self.message}"]
        if self.advice:
            lines.append(f"       If it is true, add before that line: {self.advice}")
        return "\n".join([one_line(lines[0]), *map(printable, lines[1:])])


@dataclass(frozen=True)
class NotesReport:
    """The claims and the definitions of one file. True only if there are claims and all of them pass."""

    file: str
    claims: tuple[ClaimReport, ...]
    definitions: tuple[DefinitionReport, ...]
    root_causes: tuple[RootCause, ...] = ()

    @property
    def verdict(self) -> Literal["pass", "fail", "unchecked"]:
        verdicts = {claim.verdict for claim in self.claims}
        if "fail" in verdicts:
            return "fail"
        return "pass" if verdicts == {"pass"} else "unchecked"

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def findings(self, *, verbose: bool = False) -> list[str]:
        """The failures, doubts and typos; if `verbose`, every claim and definition."""
        if verbose:
            return [str(found) for found in (*self.claims, *self.definitions)]
        return [str(claim) for claim in self.claims if claim.is_finding]

    def __repr__(self) -> str:
        return "\n".join([*self.findings(), *summary([self]), one_line(f"{self.file}: {tally(self.claims)}")])


def tally(claims: Sequence[ClaimReport]) -> str:
    if not claims:
        return "no claims found"
    counts, doubted = Counter(claim.verdict for claim in claims), sum(claim.doubted for claim in claims)
    text = ", ".join(f"{counts[key]} {key}" for key in ("pass", "fail", "unchecked"))
    return f"{text} ({doubted} of them doubted)" if doubted else text


def summary(reports: Sequence[NotesReport]) -> list[str]:
    """What was left unchecked, by cause, and the few lines that block the most claims."""
    left = [claim for report in reports for claim in report.claims if claim.label == "unchecked"]
    lines = ["Left unchecked:"] if left else []
    for cause, count in Counter(claim.cause for claim in left).most_common():
        first = next(claim for claim in left if claim.cause == cause)
        lines.append(one_line(f"{count:5}  {cause}, first at {place(first.file, first.cell, first.line).rstrip(':')}"))
    roots = leading_root_causes(reports)
    if roots:
        lines += ["Lines that block the most claims:", *map(str, roots)]
    return lines


def leading_root_causes(reports: Sequence[NotesReport]) -> list[RootCause]:
    """Those with advice, which were tried together, and a few of the others."""
    roots = sorted((root for report in reports for root in report.root_causes), key=lambda root: -root.claims)
    advised = [root for root in roots if root.advice]
    others = [root for root in roots if not root.advice and root.claims > 1]
    return advised[: 2 * _MOST_ROOT_CAUSES] + others[: max(_MOST_ROOT_CAUSES - len(advised), 2)]


def place(file: str, cell: int | None, *numbers: int) -> str:
    text = ":".join([file, *map(str, numbers)]) + ":"
    return f"{text} cell {cell}:" if cell else text


def one_line(text: str) -> str:
    shortened = text if len(text) <= _WIDEST else text[: _WIDEST - 1] + "…"
    return printable(shortened).replace("\n", r"\n")
