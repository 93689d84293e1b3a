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
    for n, passage in enumerate(passages):
        for kind, pattern in _WORDS.items() if passage.kind == "prose" else ():
            for found in re.finditer(pattern, passage.text, re.IGNORECASE):
                before, after = (
                    passage.text[max(found.start() - 80, 0) : found.start()],
                    passage.text[found.end() :][:80],
                )
                if _NEGATION.search(before) or re.match(r".{0,6}(?:ではな|でな|아니|않)", after):
                    continue
                gaps = [(len(gap), near) for gap, near in ((before, n - 1), (after, n + 1)) if _reaches(gap)]
                gaps = [(gap, near) for gap, near in gaps if 0 <= near < len(passages) and subjects[near]]
                if not gaps or kind == "simplex":
                    yield Remark(Structure("", kind), passage.line, False)
                for _, near in sorted(gaps)[: 2 if kind == "simplex" else 1]:
                    is_firm = firm[near] or kind == "simplex"
                    yield from (
                        Remark(Structure(letter, kind), passages[near].line, is_firm) for letter in subjects[near]
                    )


def statistic_named(before: str, after: str) -> str | None:
    """ "mean" or "variance", if the prose around a symbol calls it that."""
    words = r"(?:sample |empirical |batch |arithmetic )?(mean|average|variance)\b"
    found = re.match(rf" (?:is |be |denotes? |being )?(?:the|their|its) {words}", after) or re.search(
        rf"{words},? $", before[-40:]
    )
    return found and found.group(1).replace("average", "mean")


def announces_definition(prose: str) -> bool:
    """Whether it ends in a word such as "Let"."""
    return _ANNOUNCEMENT.search(prose.rstrip()[-40:]) is not None


def _reaches(gap: str) -> bool:
    return len(gap) < 80 and not _SENTENCE_END.search(gap)
