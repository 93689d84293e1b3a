"""Settling what a section's claims mean, before any of them is judged.

Each claim is glanced at, in the order of the page, to learn which names have been given a new meaning and under which
readings it is true. Then the section votes on one reading.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from derivjax.notes.errors import Trouble, Unreadable
from derivjax.notes.meaning.calculus import LAYOUTS
from derivjax.notes.meaning.definitions import IGNORED
from derivjax.notes.pages.page import Claim, Page
from derivjax.notes.text.syntax import Node, names_in
from derivjax.notes.verdicts.equation import HORIZON, Equation, Question
from derivjax.notes.verdicts.premises import Premise, Premises
from derivjax.notes.verdicts.readings import (
    Misfit,
    as_read,
    has_zero,
    is_empty,
    is_true,
    likeliest,
    true_reading,
)
from derivjax.notes.verdicts.redefinitions import Redefinitions
from derivjax.notes.verdicts.settled import Settled, contained
from derivjax.notes.verdicts.signs import is_meant_always
from derivjax.notes.verdicts.trial import check_equation, glances, seems_true
from derivjax.notes.verdicts.vote import Vote

_READINGS_IN_A_SECTION, _READINGS_OF_A_PREMISE = 16, 3


class Settler:
    """Sections must come in the page's order."""

    def __init__(self, page: Page, seed: int) -> None:
        self.page, self.seed, self.names = page, seed, Redefinitions(page)
        self.identities: set[tuple[Node, ...]] = set()  # the sides of the claims that are meant as such
        self.vote = Vote(self.names, seed)
        self.last_equation: Claim | None = None

    def section(self, claims: Sequence[Claim], advance: Callable[[], None]) -> list[Settled]:
        found = []
        for claim in claims:
            scope = claim.scope._replace(adopted=self.names.adopted)
            question = Question((claim.left, claim.right), scope, claim.conditions, (), claim.horizons, claim.section)
            found.append(Settled(claim, question, Unreadable("it has not been read")))
            with contained(found[-1]):
                self._glance(found[-1])
                self._bridge(found)
            advance()
        before = [settled.outcome for settled in found]
        self.vote(found)
        for settled, outcome in zip(found, before):
            if settled.outcome is not outcome:
                with contained(settled):
                    self._find_unstated_premise(settled)
        return found

    def _find_unstated_premise(self, settled: Settled) -> None:
        """A reading that the vote brought in may hold for, say, symmetric matrices. That is a doubt and no failure."""
        if settled.true_reading or settled.premise or settled.is_new or not (false := settled.equation):
            return
        unstated = (found for found in Premises(self.page, settled.claim, false, self.identities) if not found.source)
        settled.premise = next((found for found in unstated if self._under(found, false)), None)

    def _narrow(self, settled: Settled) -> None:
        """Where a claim makes no sense with all that came before it, a name may have been used afresh."""
        culprit = settled.outcome.error.within if isinstance(settled.outcome, Misfit) else None
        for start in [{HORIZON: 1}, *[{(IGNORED, culprit): 1}] * bool(culprit), {HORIZON: 2}]:
            wide = settled.outcome
            if settled.true_reading or (isinstance(wide, Equation) and not is_empty(wide)):
                return
            found = likeliest(settled.question, start, most=_READINGS_IN_A_SECTION)
            is_clear = isinstance(found, Equation) and found.is_balanced and not is_empty(found)
            is_clear &= not (isinstance(wide, Unreadable) and wide.cause.trouble is Trouble.LIMIT)
            settled.seems_true = is_true(found, self.seed)
            if settled.seems_true or (
                is_clear and not (isinstance(wide, Misfit) and wide.error.certain and start.get(HORIZON) == 2)
            ):
                settled.outcome = found

    def _glance(self, settled: Settled) -> None:
        claim = settled.claim
        settled.read(settled.question, self.seed)
        if not settled.seems_true and claim.later and self._explains(settled):
            before = replace(settled)
            settled.read(replace(settled.question, scope=claim.later._replace(adopted=self.names.adopted)), self.seed)
            if not isinstance(settled.outcome, Equation) and isinstance(before.outcome, Equation):
                settled.question, settled.outcome = before.question, before.outcome
        self._narrow(settled)
        if not settled.seems_true and isinstance(settled.outcome, Equation):
            settled.rival = true_reading(settled.outcome, self.seed)
        elif isinstance(settled.outcome, Misfit):
            layouts = (key for key in LAYOUTS if key in settled.outcome.equation.reading.choices.forks)
            others = (likeliest(settled.question, {key: 1}, most=_READINGS_IN_A_SECTION) for key in layouts)
            settled.rival = next((f for f in others if isinstance(f, Equation) and is_true(f, self.seed)), None)
        if not settled.true_reading and (false := settled.equation):
            settled.is_new = self.names.reads_as_new(claim, false)
            if not false.reading.unsupported_notation:
                self._find_premise(settled, false)
        if settled.true_reading and not (settled.premise and settled.premise.is_equation):
            self.identities.add((claim.left, claim.right))
        elif isinstance(settled.outcome, Equation) and not (
            claim.is_point or settled.outcome.reading.unsupported_notation
        ):
            is_identity = is_meant_always(claim, settled.outcome) or settled.outcome.is_balanced
            if claim.equation or not is_identity or (settled.premise and settled.premise.is_step):
                self.last_equation = claim
            elif not settled.premise:  # it may be a slip, from which anything would follow
                self.identities.add((claim.left, claim.right))
        if not settled.true_reading and (not settled.premise or settled.premise.is_equation):
            self.names.adopt(claim, is_sure=settled.is_new)
        elif settled.rival and self.names.goes_back(settled.rival):
            self.names.adopt(claim, is_sure=True)

    def _bridge(self, found: list[Settled]) -> None:
        """Across a side that cannot be read, such as an operator of the author's own, the sides around it are compared.
        And a name is defined by the first side of its chain that can be read."""
        settled, before = found[-1], found[-2] if len(found) > 1 else None
        if not settled.claim.continues or not settled.is_obscure(0):
            return
        if not (before and before.claim.is_continued and before.claim.right == settled.claim.left):
            before = None
        if before and before.is_obscure(1):
            start = settled.obscure_since = before.obscure_since or before.claim
            claim = replace(settled.claim, left=start.left, continues=start.continues, equation=start.equation)
            question = replace(settled.question, sides=(claim.left, claim.right))
            self._glance(bridged := Settled(claim, question, Unreadable("it has not been read"), skips_from=start))
            if not (bridged.is_obscure(0) or bridged.is_obscure(1)):
                found[-1] = bridged
                return
        if settled.claim.fallbacks and not settled.is_obscure(1):
            self.names.adopted |= set(settled.claim.fallbacks)

    def _explains(self, settled: Settled) -> bool:
        """Whether what comes right after a claim, as "where r = y - Xw" does, speaks of its symbols."""
        claim, equation = settled.claim, settled.equation
        letters = equation.reading.mentioned if equation else names_in(claim.left) | names_in(claim.right)
        return bool(claim.later and claim.later.letters_since(claim.scope) & letters)

    def _find_premise(self, settled: Settled, false: Equation) -> None:
        premises = Premises(self.page, settled.claim, false, self.identities)
        if (step := premises.step(self.last_equation)) and (found := self._read_under(step, false)):
            letters = lambda equation: {variable.name for variable in equation.variables}
            is_alike = letters(found) == letters(false) and (settled.claim.is_implied or not has_zero(false))
            if is_alike and found.zeros and not settled.claim.is_remark and seems_true(found, self.seed) is False:
                settled.lost_step = self.last_equation
        for premise in (step, *premises) if step else premises:
            # Some remark may make a new definition equal to the old one, as \lambda = 0 does.
            if (premise.source or not settled.is_new) and (equation := self._under(premise, false)):
                settled.premise = premise
                if premise.source:
                    settled.question, settled.outcome, settled.seems_true = premise.question, equation, True
                return
        # A counterexample and a repair should keep to the cases and the symmetric arrays that the page speaks of.
        if (narrowed := premises.narrowed()) != false.question and (found := as_read(narrowed, false.reading.choices)):
            settled.question, settled.outcome = narrowed, found

    def _read_under(self, premise: Premise, false: Equation) -> Equation | None:
        if not false.fits and premise.question.scope == false.question.scope:
            return None
        equation = likeliest(premise.question, false.reading.choices.picks, most=_READINGS_OF_A_PREMISE)
        return equation if isinstance(equation, Equation) else None

    def _under(self, premise: Premise, false: Equation) -> Equation | None:
        if not ((equation := self._read_under(premise, false)) and is_true(equation, self.seed)):
            return None
        # At the solution of an equation a gradient is zero, and so is any multiple of it.
        is_solved = bool(equation.zeros) or premise.question.scope != false.question.scope
        is_telling = any(np.abs(glance.left).max(initial=0) > 1e-6 for _, glance in glances(equation, self.seed))
        is_earned = is_telling or not is_solved or (premise.is_step and has_zero(equation))
        return equation if is_earned and check_equation(equation, self.seed) is True else None
