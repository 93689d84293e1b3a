"""The verdict on a claim whose meaning is settled.

It passes when its sides agree. A claim that we misread is false too, but a slip lies near a true statement and a
misreading seldom does. So a false claim fails only if a small repair makes it true, or if nothing in it was guessed. It
is doubted if it is near a true statement or only slight things were guessed. Any other is unchecked.
"""

from derivjax.notes.errors import Trouble, Unreadable
from derivjax.notes.pages.names import letter_of
from derivjax.notes.pages.page import Page
from derivjax.notes.pages.roles import has_derivative
from derivjax.notes.text.syntax import names_in
from derivjax.notes.verdicts import explain, suggestions
from derivjax.notes.verdicts.caveats import objection
from derivjax.notes.verdicts.equation import Equation
from derivjax.notes.verdicts.false_claims import ChainSoFar, FalseClaim, on_misfit
from derivjax.notes.verdicts.readings import Misfit, is_empty
from derivjax.notes.verdicts.settled import Settled, contained
from derivjax.notes.verdicts.trial import Witness, check_equation, gross_difference, has_value
from derivjax.notes.verdicts.verdict import DEFINITION, Verdict, doubted, unchecked, unread


class Judge:
    """Claims come in the page's order, since a step of a chain is judged in the light of those before it."""

    def __init__(self, page: Page, seed: int) -> None:
        self.page, self.seed = page, seed
        self.chain = ChainSoFar()

    def __call__(self, settled: Settled) -> Verdict:
        claim, verdict = settled.claim, None
        if not claim.continues:
            self.chain = ChainSoFar()
        with contained(settled):
            verdict = self._judge(settled)
        if verdict is None:
            assert isinstance(settled.outcome, Unreadable)  # which is what `contained` leaves
            verdict = unread(settled.outcome)
        if claim.is_optional:
            is_telling = verdict.is_decided or verdict.trouble in (Trouble.DOUBTED, Trouble.REDEFINITION)
            return verdict if is_telling else DEFINITION
        if settled.skips_from and (verdict.is_decided or verdict.doubted):
            place = self.page.history.place(settled.skips_from.line)
            verdict = verdict._replace(lines=(*verdict.lines, f"Compared with the left side of the step on {place}."))
        self._note_in_chain(settled, verdict)
        return verdict

    def _note_in_chain(self, settled: Settled, verdict: Verdict) -> None:
        is_equality = settled.claim.relation == "="
        is_equation = verdict.trouble is Trouble.EQUATION or bool(settled.premise and settled.premise.is_equation)
        is_equation &= bool(settled.claim.equation) or not has_derivative(settled.claim.left)
        is_false = verdict.verdict == "fail" or verdict.doubted
        sound_side = settled.claim.left if is_false and is_equality else None
        self.chain = ChainSoFar(self.chain.is_in_doubt or (is_equation and is_equality), sound_side)

    def _judge(self, settled: Settled) -> Verdict:
        outcome = settled.outcome
        if isinstance(outcome, Unreadable):
            return unread(outcome).suggesting(*suggestions.for_unreadable(outcome))
        if isinstance(outcome, Misfit):
            return self._on_misfit(settled, outcome)
        if is_empty(outcome):
            reason = next(iter(outcome.reading.idle_derivatives), "both sides are zero, since nothing varies")
            return self._not_an_identity(settled, outcome) or unchecked(Trouble.UNDEFINED, reason)
        glimpsed = None if settled.seems_true else gross_difference(outcome, self.seed)
        result = glimpsed or check_equation(outcome, self.seed)
        if isinstance(result, Witness):
            false = FalseClaim(self.page, settled, outcome, result, self.chain, self.seed)
            return false.verdict(self._not_an_identity(settled, outcome))
        if result is None:
            return self._not_an_identity(settled, outcome) or self._without_value(outcome)
        return self._on_true(settled, outcome)

    def _on_misfit(self, settled: Settled, misfit: Misfit) -> Verdict:
        if settled.rival:
            return suggestions.on_rival(misfit.equation, settled.rival, *explain.how_read(misfit.equation))
        verdict = self._not_an_identity(settled, misfit.equation)
        return verdict or on_misfit(self.page, settled.claim, misfit, self.chain, self.seed)

    def _on_true(self, settled: Settled, equation: Equation) -> Verdict:
        against = objection(equation, self.seed)
        if against:
            return against
        lines, premise = [], settled.premise
        if premise:
            lines.append(f"{'It solves' if premise.question.solves else 'Given'} {premise.text}, {premise.source}.")
        if equation.subject:
            lines.append(f"As functions of {equation.subject}.")
        return Verdict("pass", tuple(lines))

    def _without_value(self, equation: Equation) -> Verdict:
        details = explain.how_read(equation)
        is_plain = not equation.reading.guess_count and not equation.has_quadrature and not equation.zeros
        are_numbers = not any(variable.shape for variable in equation.variables)
        if is_plain and are_numbers and has_value(equation, 0, self.seed) and not has_value(equation, 1, self.seed):
            return doubted("its right side has no value at any point where its left side has one", *details)
        reason = "too few points were found at which both sides have a value that can be measured"
        return unchecked(Trouble.NO_VALUE, reason, *details)

    def _not_an_identity(self, settled: Settled, equation: Equation) -> Verdict | None:
        """The verdict on a claim that is not true as read, if it need not be."""
        claim, opaque = settled.claim, equation.reading.opaque
        is_lost = any(new.name == old.name for new in claim.redefinitions[:1] for old in opaque)
        if claim.redefinitions and (claim.is_announced or is_lost):
            return DEFINITION
        if opaque and _needs_opaque(equation) and not (claim.is_remark and claim.equation):
            reason = next(iter(opaque.values()))
            return unread(reason).suggesting(*suggestions.for_unreadable(reason), *suggestions.substitutions(equation))
        if claim.equation and not settled.seems_true:
            return unchecked(Trouble.EQUATION, f"it does not hold for all values, and {claim.equation}")
        return None


def _needs_opaque(equation: Equation) -> bool:
    """Whether the claim may be false only for want of a definition that could not be used."""
    left, right = (equation.reading.reach(names_in(side)) for side in equation.question.sides)
    is_one_sided = any(letter_of(found.name) in left ^ right for found in equation.reading.opaque)
    return is_one_sided or not equation.fits or is_empty(equation)
