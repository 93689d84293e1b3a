"""The verdicts on the claims of a page."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from derivjax.notes.errors import Trouble
from derivjax.notes.pages.page import Claim, Page
from derivjax.notes.verdicts.explain import how_read
from derivjax.notes.verdicts.judge import Judge
from derivjax.notes.verdicts.settle import Settler
from derivjax.notes.verdicts.settled import Settled
from derivjax.notes.verdicts.verdict import Verdict


class Judged(NamedTuple):
    claim: Claim
    verdict: Verdict
    reading: str  # the formulas and the shapes, as they were understood

    @property
    def is_claim(self) -> bool:
        """It may have turned out to be a definition, or a condition within a sentence."""
        is_condition = self.claim.is_remark and self.verdict.trouble is Trouble.EQUATION
        return self.verdict.verdict != "definition" and not is_condition


def judge_claims(
    page: Page,
    claims: Iterable[Claim],
    seed: int,
    step: Callable[[], None] = lambda: None,
    is_wanted: Callable[[Settled], bool] = lambda _: True,
) -> list[Judged]:
    """`step` is called twice for each claim. One that is not wanted only helps to settle what the others mean."""
    settler, judge, judged = Settler(page, seed), Judge(page, seed), []
    for _, section in itertools.groupby(claims, lambda claim: claim.section):
        for settled in filter(is_wanted, settler.section(list(section), step)):
            verdict = judge(settled)
            reading = how_read(settled.equation) if settled.equation else []
            judged.append(Judged(settled.claim, verdict, "\n".join(reading)))
            step()
    return judged
