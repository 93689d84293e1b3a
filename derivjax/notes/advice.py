"""The lines that an author could add. One is advised only if a trial shows that it gains verdicts and loses none.

A trial reads the file again with the line in it. Each line is first tried alone, on the displays that it is for. Those
that gain a verdict are then tried together on the whole page, and any that may have cost a verdict are dropped.
"""

import bisect
import re
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from derivjax.notes.errors import NotesError
from derivjax.notes.pages.formulas import as_formula, statements_of
from derivjax.notes.pages.page import Claim, Page
from derivjax.notes.pages.reader import read_page
from derivjax.notes.text.document import read_document
from derivjax.notes.text.macros import Macros
from derivjax.notes.text.passages import NOWHERE, Addition, Document, Passage
from derivjax.notes.text.syntax import listed, names_in
from derivjax.notes.verdicts.explain import directive
from derivjax.notes.verdicts.run import Judged, judge_claims
from derivjax.notes.verdicts.settled import Settled

_MOST_CANDIDATES = 16  # are tried alone
_MOST_LINES = 5  # are advised at a time
_MOST_ROUNDS = 3  # of trying them together
_MOST_BLOCKS = 3  # displays on which a line is tried alone
_OPENING_FENCE = re.compile(r"[ \t>]*(```|~~~|:::)+[`~:]* *\{?math")

Outcomes = dict[Hashable, str]  # the verdict on each claim, by its place in the file


class Advice(NamedTuple):
    directive: str  # without the marks of a comment
    addition: Addition
    line: int  # that it goes before
    gains: tuple[Claim, ...]  # that then have a verdict


def advise(document: Document, page: Page, judged: Sequence[Judged], seed: int) -> list[Advice]:
    """The most useful first."""
    try:
        return _Adviser(document, page, judged, seed).advice()
    except NotesError:  # the file is gone, or was a pipe
        return []


def _is_table_row(text: str) -> bool:
    return text.lstrip().startswith("|")


def _place(page: Page, claim: Claim) -> Hashable:
    """It stays the same when a line is added."""
    return page.history.lines[claim.line], claim.at.column


class _Adviser:
    def __init__(self, document: Document, page: Page, judged: Sequence[Judged], seed: int) -> None:
        self.document, self.page, self.judged, self.seed = document, page, judged, seed
        self.before = {_place(page, claim): verdict.verdict for claim, verdict, _ in judged}
        self.failing_sections = {claim.section for claim, verdict, _ in judged if verdict.verdict == "fail"}
        self.waiting = [found.claim for found in judged if found.is_claim and not found.verdict.is_decided]

    def _promising(self) -> list[Advice]:
        """The lines that gain a verdict when each is tried alone."""
        lines: list[Advice] = []
        for candidate in self._candidates()[:_MOST_CANDIDATES]:
            is_served = any(candidate.gains[0] in line.gains for line in lines)
            if len(lines) < _MOST_LINES and not is_served and self._gains_alone(candidate):
                lines.append(candidate)
        return lines

    def advice(self) -> list[Advice]:
        lines = self._promising()
        for _ in range(_MOST_ROUNDS):
            if not lines:
                break
            after = self._trial(lines)
            lost = [claim for claim, *_ in self.judged if self._is_lost(claim, after)]
            if not lost:
                return self._with_gains(lines, after)
            blamed = [line for line in lines if any(self._may_affect(line, claim) for claim in lost)]
            lines = [line for line in lines if line not in (blamed or lines[-1:])]
        return []

    def _candidates(self) -> list[Advice]:
        """Each suggestion with the claims that made it, those of the most claims first."""
        claims: dict[tuple[str, int | None], list[Claim]] = {}
        first_lines: dict[tuple[str, int | None], int] = {}
        for found in self.judged:
            claim, verdict, _ = found
            for text in verdict.suggestions if found.is_claim else ():
                is_local = text.startswith("given")  # it covers one display
                key = text, claim.block if is_local else None
                cause_line = verdict.cause.line if verdict.cause and not is_local else None
                claims.setdefault(key, []).append(claim)
                first_lines.setdefault(key, claim.line if cause_line is None else min(cause_line, claim.line))
        candidates = []
        for key in sorted(claims, key=lambda key: -len(claims[key])):
            text, line = key[0], self._line_before(first_lines[key])
            addition = Addition(directive(text, self.page), self.document.lines[line])
            candidates.append(Advice(text, addition, line, tuple(claims[key])))
        return candidates

    def _line_before(self, line: int) -> int:
        """The nearest line at or above this one that starts outside any formula, table or fence."""
        lines = self.document.lines
        in_file = (passage for passage in self.document.passages if lines[passage.line].file == lines[line].file)
        formulas = [passage for passage in in_file if passage.kind in ("display", "inline")]
        while True:
            at = bisect.bisect_left(formulas, line, key=lambda passage: passage.line)
            if at == 0 or formulas[at - 1].line + formulas[at - 1].text.count("\n") < line:
                break
            line = formulas[at - 1].line
        while line > 0 and _is_table_row(lines[line].text) and _is_table_row(lines[line - 1].text):
            line -= 1
        return line - 1 if line > 0 and _OPENING_FENCE.match(lines[line - 1].text) else line

    def _trial(self, lines: Sequence[Advice], blocks: Collection[int] | None = None) -> Outcomes:
        page = read_page(read_document(self.document.file, [line.addition for line in lines]))
        claims = [claim for claim in page.claims if blocks is None or claim.block in blocks]

        def is_wanted(settled: Settled) -> bool:
            """Most of the time goes into repairing false claims, which matters only where a failure could be lost."""
            claim = settled.claim
            is_known_to_wait = self.before.get(_place(page, claim)) == "unchecked"
            return bool(settled.seems_true) or not is_known_to_wait or claim.section in self.failing_sections

        judged = judge_claims(page, claims, self.seed, is_wanted=is_wanted)
        return {_place(page, claim): verdict.verdict for claim, verdict, _ in judged}

    def _gains_alone(self, candidate: Advice) -> bool:
        after = self._trial([candidate], sorted({claim.block for claim in candidate.gains})[:_MOST_BLOCKS])
        passes = any(after.get(_place(self.page, claim)) == "pass" for claim in candidate.gains)
        is_understood = after.keys() <= self.before.keys()
        return passes and is_understood

    def _is_lost(self, claim: Claim, after: Outcomes) -> bool:
        place = _place(self.page, claim)
        return self.before[place] in ("pass", "fail") and after.get(place) != self.before[place]

    def _may_affect(self, line: Advice, claim: Claim) -> bool:
        statements = statements_of(Passage("directive", line.directive, NOWHERE), Macros())
        letters = names_in(listed(*(as_formula(found) for main in statements for found in (main, *main.asides))))
        written = names_in(claim.left) | names_in(claim.right)
        written = written.union(*(found.mentions for letter in written for found in claim.scope.defined_with(letter)))
        return line.line <= claim.line and bool(letters & written)

    def _with_gains(self, lines: list[Advice], after: Outcomes) -> list[Advice]:
        """A new verdict is put down to the line that was made for it, or else to the first that bears on it."""
        gains: dict[Advice, list[Claim]] = {line: [] for line in lines}
        for claim in self.waiting:
            if after.get(_place(self.page, claim)) in ("pass", "fail"):
                causes = [line for line in lines if claim in line.gains]
                causes += [line for line in lines if self._may_affect(line, claim)]
                gains[(causes or lines)[0]].append(claim)
        lines = [line._replace(gains=tuple(gains[line])) for line in lines if gains[line]]
        return sorted(lines, key=lambda line: -len(line.gains))
