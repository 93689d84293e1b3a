"""The few words of prose that bear on a claim: "symmetric", "one-hot", "let" and their like, in several languages.

They are consulted only for a claim that is false without them.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from derivjax.notes.pages.conditions import Structure
from derivjax.notes.text.passages import Passage

_WORDS = {
    "symmetric": r"s[yi]m+[eé]tri|definit[eo]?\b|covarian|симметр|对称|對稱|対称|대칭|正定|协方差|共分散|공분산",
    "simplex": r"one.?hot|1-of-|one-of-|sums? (?:up )?to (?:one|1)|adds? up to|独热|獨熱|ワンホット|원.?핫",
    "orthonormal": r"orth?o(?:gonal|norm)|ортогон|ортонорм|正交|直交|직교",
    "unit": r"unit.(?:vector|norm|length|direction)|unitaire|unitario|einheitsvektor|единичн"
    r"|单位向量|単位ベクトル|단위.?벡터",
    "centred": r"cent(?:e?red|rée?|rad)|zero.mean|zentriert|центрирован|中心化|零均值",
}
_NEGATION = re.compile(
    r"(?:\b(?:not|no|non|neither|nor|without|nicht|kein\w*|pas|não|не|unlike)\b|n't|[不非无未])[^,;，；]{0,30}$|\b(?:a|un|не)$",
    re.IGNORECASE,
)
_LATER_NEGATION = re.compile(r".{0,6}(?:ではな|でな|아니|않)")
_ANNOUNCEMENT = re.compile(
    r"(?:\b(?:let|define|consider|soit|sei|sea|sia|seja|пусть)|[设設令]|定[义義])\W*$", re.IGNORECASE
)
_SENTENCE_END = re.compile(r"[.;!?。；！？]|\n\s*\n")


class Remark(NamedTuple):
    structure: Structure  # its letter is empty where the word stands near no formula
    line: int
    is_firm: bool  # said of a symbol as it is introduced, so that it can be relied on


def remarks_in(passages: Sequence[Passage], subjects: Sequence[set[str]], firm: Sequence[bool]) -> Iterator[Remark]:
    """Each such word, with the letters of the nearest inline formula in its sentence.

    `subjects` and `firm` give, for each passage, the letters that it speaks of and whether it introduces them.
    """
    for place, passage in enumerate(passages):
        for kind, before, after in _words_in(passage):
            gaps = sorted((len(gap), near) for gap, near in ((before, place - 1), (after, place + 1)) if _reaches(gap))
            neighbours = [near for _, near in gaps if 0 <= near < len(passages) and subjects[near]]
            if kind == "simplex" or not neighbours:
                yield Remark(Structure("", kind), passage.line, False)
            for near in neighbours if kind == "simplex" else neighbours[:1]:
                for letter in sorted(subjects[near]):
                    yield Remark(Structure(letter, kind), passages[near].line, firm[near] or kind == "simplex")


def _words_in(passage: Passage) -> Iterator[tuple[str, str, str]]:
    """The kind of each word that is not negated, with the text before and after it."""
    text = passage.text if passage.kind == "prose" else ""
    for kind, pattern in _WORDS.items():
        for found in re.finditer(pattern, text, re.IGNORECASE):
            before, after = text[max(found.start() - 80, 0) : found.start()], text[found.end() : found.end() + 80]
            if not _NEGATION.search(before) and not _LATER_NEGATION.match(after):
                yield kind, before, after


def announces_definition(prose: str) -> bool:
    """Whether it ends in a word such as "Let"."""
    return _ANNOUNCEMENT.search(prose.rstrip()[-40:]) is not None


def _reaches(gap: str) -> bool:
    return len(gap) < 80 and not _SENTENCE_END.search(gap)
