"""Settling what a section's claims mean, before any of them is judged.

Each claim is glanced at, in the order of the page, to learn which names have been given a new meaning and under which
readings it is true. Then the section votes on one reading.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from derivjax.notes.errors import Cause, Trouble, Unreadable
from derivjax.notes.meaning.calculus import LAYOUTS
from derivjax.notes.meaning.definitions import IGNORED
from derivjax.notes.pages.names import is_zero
from derivjax.notes.pages.page import Claim, Page
from derivjax.notes.text.syntax import Node, names_in
from derivjax.notes.verdicts.equation import HORIZON, Equation, Question
from derivjax.notes.verdicts.premises import Premise, Premises
from derivjax.notes.verdicts.readings import Misfit, Outcome, Picks, as_read, is_empty, is_true, likeliest, true_reading
from derivjax.notes.verdicts.redefinitions import Redefinitions
from derivjax.notes.verdicts.settled import Settled, contained
from derivjax.notes.verdicts.signs import is_meant_always
from derivjax.notes.verdicts.steps import is_next_to, steps_from
from derivjax.notes.verdicts.trial import seems_true
from derivjax.notes.verdicts.vote import Vote

_READINGS_IN_A_SECTION = 16
_OWN_SECTION: Picks = {HORIZON: 1}
_OWN_DISPLAY: Picks = {HORIZON: 2}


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
            found.append(self._unsettled(claim))
            if claim.relation == r"\approx":
                found[-1].outcome = Unreadable("an approximation is not checked", Cause(Trouble.APPROXIMATION))
            elif claim.is_optional and claim.equation and not is_next_to(self.last_equation, claim):
                found[-1].outcome = Unreadable("it solves no equation")
            else:
                with contained(found[-1]):
                    self._glance(found[-1])
                    self._bridge(found)
            advance()
        self.vote(found)
        return found

    def _unsettled(self, claim: Claim) -> Settled:
        question = Question(
            (claim.left, claim.right),
            claim.scope._replace(adopted=self.names.adopted),
            claim.conditions,
            horizons=claim.horizons,
            section=claim.section,
            relation=claim.relation,
            head=claim.head,
        )
        return Settled(claim, question, Unreadable("it has not been read"))

    def _glance(self, settled: Settled) -> None:
        settled.read(settled.question, self.seed)
        if not (settled.seems_true or settled.claim.is_optional):
            self._read_with_later_text(settled)
            self._narrow(settled)
        if not settled.seems_true:
            settled.rival = self._rival(settled)
        false = settled.equation
        if settled.claim.is_optional:
            if false and settled.claim.equation:
                self._find_premise(settled, false)
            return
        if false and not settled.true_reading:
            settled.is_new = self.names.reads_as_new(settled.claim, false)
            if settled.claim.given or not false.reading.unsupported_notation:
                self._find_premise(settled, false)
        self._note_role(settled)
        self._note_definitions(settled)

    def _read_with_later_text(self, settled: Settled) -> None:
        """What comes right after a claim, as "where r = y - Xw" does, may speak of its symbols."""
        claim, equation = settled.claim, settled.equation
        letters = equation.reading.mentioned if equation else names_in(claim.left) | names_in(claim.right)
        if claim.later is None or not claim.later.letters_since(claim.scope) & letters:
            return
        if claim.equation and _has_zero_side(claim):  # what follows is its solution
            return
        question, outcome = settled.question, settled.outcome
        settled.read(replace(question, scope=claim.later._replace(adopted=self.names.adopted)), self.seed)
        if isinstance(outcome, Equation) and not isinstance(settled.outcome, Equation):
            settled.question, settled.outcome = question, outcome

    def _narrow(self, settled: Settled) -> None:
        """Where a claim makes no sense with all that came before it, a name may have been used afresh."""
        starts = [_OWN_SECTION, _OWN_DISPLAY]
        if isinstance(settled.outcome, Misfit) and settled.outcome.error.within:
            starts.insert(1, {(IGNORED, settled.outcome.error.within): 1})
        for start in starts:
            wide = settled.outcome
            if settled.seems_true or (isinstance(wide, Equation) and not is_empty(wide)):
                return
            narrow = likeliest(settled.question, start, most=_READINGS_IN_A_SECTION)
            settled.seems_true = is_true(narrow, self.seed)
            if settled.seems_true or _is_clearer(narrow, wide, start):
                settled.outcome = narrow

    def _rival(self, settled: Settled) -> Equation | None:
        outcome = settled.outcome
        if isinstance(outcome, Equation):
            return true_reading(outcome, self.seed)
        layouts = [key for key in LAYOUTS if isinstance(outcome, Misfit) and key in outcome.equation.choices.forks]
        others = (likeliest(settled.question, {key: 1}, most=_READINGS_IN_A_SECTION) for key in layouts)
        return next((other for other in others if isinstance(other, Equation) and is_true(other, self.seed)), None)

    def _find_premise(self, settled: Settled, false: Equation) -> None:
        premises = settled.premises = Premises(self.page, settled.claim, false, self.identities)
        steps = list(steps_from(self.last_equation, settled.claim, false, self.page))
        for premise in (*steps, *premises.stated()):
            equation = premise.makes_true(false, self.seed)
            if equation:
                settled.premise, settled.question, settled.outcome = premise, premise.question, equation
                settled.seems_true = True
                return
        for step in steps:
            self._note_lost_step(settled, step, false)
        # A counterexample and a repair should keep to the cases and the symmetric arrays that the page speaks of.
        narrowed = premises.narrowed()
        found = as_read(narrowed, false.choices) if narrowed != false.question else None
        if found:
            settled.question, settled.outcome = narrowed, found

    def _note_lost_step(self, settled: Settled, step: Premise, false: Equation) -> None:
        equation = step.read(false)
        if equation and (equation.zeros or step.question.solves) and seems_true(equation, self.seed) is False:
            settled.lost_steps.append((step, equation))

    def _note_role(self, settled: Settled) -> None:
        """Remember the claim as an identity, which is no premise for later ones, or as an equation, which is."""
        claim, equation, premise = settled.claim, settled.outcome, settled.premise
        if settled.true_reading and not (premise and premise.is_equation):
            self.identities.add((claim.left, claim.right))
            return
        if not isinstance(equation, Equation) or claim.is_point or claim.relation != "=":
            return
        if equation.reading.unsupported_notation:
            return
        is_identity = is_meant_always(claim, equation) or equation.is_balanced
        if claim.equation or not is_identity or (premise and premise.is_step):
            self.last_equation = claim
        elif not premise:  # it may be a slip, from which anything would follow
            self.identities.add((claim.left, claim.right))

    def _note_definitions(self, settled: Settled) -> None:
        if not settled.true_reading:
            self.names.adopt(settled.claim, is_sure=settled.is_new)
        elif settled.rival and self.names.goes_back(settled.rival):
            self.names.adopt(settled.claim, is_sure=True)

    def _bridge(self, found: list[Settled]) -> None:
        """Across a side that cannot be read, such as an operator of the author's own, the sides around it are compared.
        And a name is defined by the first side of its chain that can be read."""
        settled = found[-1]
        if not settled.claim.continues or settled.claim.relation != "=" or not settled.is_obscure(0):
            return
        before = found[-2] if len(found) > 1 else None
        if before and _leads_to(before.claim, settled.claim) and before.is_obscure(1):
            start = settled.obscure_since = before.obscure_since or before.claim
            claim = replace(settled.claim, left=start.left, continues=start.continues, equation=start.equation)
            question = replace(settled.question, sides=(claim.left, claim.right))
            bridged = Settled(claim, question, settled.outcome, skips_from=start)
            self._glance(bridged)
            if not (bridged.is_obscure(0) or bridged.is_obscure(1)):
                found[-1] = bridged
                return
        if settled.claim.fallbacks and not settled.is_obscure(1):
            self.names.adopted |= set(settled.claim.fallbacks)


def _has_zero_side(claim: Claim) -> bool:
    return is_zero(claim.left) or is_zero(claim.right)


def _leads_to(before: Claim, claim: Claim) -> bool:
    return before.is_continued and before.relation == "=" and before.right == claim.left


def _is_clearer(narrow: Outcome, wide: Outcome, start: Picks) -> bool:
    """Whether a false reading of less of the page should take the place of one that makes no sense."""
    if isinstance(wide, Unreadable) and wide.cause.trouble is Trouble.LIMIT:
        return False
    if isinstance(wide, Misfit) and wide.error.certain and start is _OWN_DISPLAY:
        return False
    return isinstance(narrow, Equation) and narrow.is_balanced and not is_empty(narrow)
