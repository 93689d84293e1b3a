"""The verdict on a claim that is false as it was read: a failure, a doubt, or neither."""

import functools
from dataclasses import replace
from typing import NamedTuple

from derivjax.notes.errors import Cause, Trouble
from derivjax.notes.pages.page import Claim, Page
from derivjax.notes.pages.roles import has_derivative, is_constant
from derivjax.notes.text.syntax import Node, names_in, parts, walk
from derivjax.notes.verdicts import explain, suggestions
from derivjax.notes.verdicts.equation import Equation
from derivjax.notes.verdicts.evidence import Guess, capital_differentiated_as_number, guesses, is_rounded, shows_a_slip
from derivjax.notes.verdicts.order import true_of_a_vector
from derivjax.notes.verdicts.readings import Misfit, as_read, holds, is_true
from derivjax.notes.verdicts.repairs import Repair, Repairer
from derivjax.notes.verdicts.settled import Settled
from derivjax.notes.verdicts.signs import gives_derivative, is_meant_always, starts_with_definition, suspect_side
from derivjax.notes.verdicts.trial import Witness, check_equation, glimpse
from derivjax.notes.verdicts.verdict import DEFINITION, Verdict, doubted, failed, unchecked, unread

_REVERSED = {"<": ">", ">": "<", r"\le": r"\ge", r"\ge": r"\le"}
_NEW_DEFINITION = "If this is meant as a new definition, write := in place of =."


class ChainSoFar(NamedTuple):
    is_in_doubt: bool = False  # an earlier step does not hold for all values
    sound_side: Node | None = None  # the last one before a step that was false


class FalseClaim:
    """`is_meant` says that the author means it as an identity. `Claim` and `Settled` explain the other signs."""

    def __init__(
        self, page: Page, settled: Settled, equation: Equation, witness: Witness, chain: ChainSoFar, seed: int
    ) -> None:
        self.page, self.settled, self.claim = page, settled, settled.claim
        self.equation, self.witness, self.chain, self.seed = equation, witness, chain, seed
        self.is_meant = is_meant_always(self.claim, equation)

    def verdict(self, excuse: Verdict | None) -> Verdict:
        """`excuse` is the verdict if the claim need not be an identity."""
        if self.equation.is_inequality:
            return excuse or self._as_inequality()
        if excuse and excuse.trouble is not Trouble.EQUATION:
            return excuse
        verdict = self._as_step() or self._as_failed_solution() or excuse or self._as_identity()
        return self._unless_nearly_true(verdict) if verdict.trouble is Trouble.EQUATION else verdict

    def _details(self, witness: Witness | None = None) -> list[str]:
        return explain.how_read(self.equation) + explain.counterexample(self.equation, witness or self.witness)

    def _confirmed(self, message: str) -> Verdict:
        """A failure, if the checker finds a difference too."""
        witness = check_equation(self.equation, self.seed)
        if isinstance(witness, Witness):
            return failed(message, *self._details(witness))
        reason = "it is false at a glance, but autodiff and finite differences do not agree on that"
        return unchecked(Trouble.NO_VALUE, reason, *self._details())

    def _as_inequality(self) -> Verdict:
        """If it is false at only some points, it may be a constraint or rest on a premise. Else it is wrong."""
        equation, relation = self.equation, self.claim.relation
        reverse = as_read(replace(equation.question, relation=_REVERSED[relation]), equation.choices)
        is_read = not equation.reading.doubts and not equation.reading.unsupported_notation
        if not (is_read and reverse and holds(reverse, self.seed)) or any(t.op == "arbitrary" for t in equation.terms):
            reason = "it does not hold for all values, and may be a condition"
            return unchecked(Trouble.EQUATION, reason, *self._details())
        message = f"Wrong direction: it holds with {_REVERSED[relation]} in place of {relation}."
        has_constant = is_constant(self.claim.left) or is_constant(self.claim.right)
        if self.claim.is_implied or self.claim.is_remark or (has_constant and not self.claim.continues):
            return doubted("it is never true, but may be a supposition", message, *self._details())
        return self._confirmed(message)

    def _as_step(self) -> Verdict | None:
        """A step in solving an equation fails if a sign or a factor would make it follow."""
        for step, equation in self.settled.lost_steps:
            witness = glimpse(equation, self.seed)
            repair = witness and Repairer(equation, _nonzero_side(equation), self.seed).find(witness)
            if not (witness and repair and repair.is_plain):
                continue
            verb = "solve" if step.question.solves else "follow from"
            reason = f"It does not {verb} {step.text}, {step.source}."
            if repair.has_size and equation.reading.guess_count:
                return doubted(reason.removesuffix("."), repair.message, *explain.how_read(equation))
            counterexample = explain.counterexample(equation, witness)
            return failed(repair.message, reason, *explain.how_read(equation), *counterexample)
        return None

    def _as_failed_solution(self) -> Verdict | None:
        """A formula for the unknown, in the symbols of the equation before it, is no mere definition."""
        for step, equation in self.settled.lost_steps if self.claim.is_optional else ():
            solved = step.question.solves
            if solved and names_in(self.claim.right) - equation.reading.scope.survey.sizes <= names_in(solved.relation):
                reason = f"it does not solve {step.text}, {step.source}, and is taken as a definition"
                return unchecked(Trouble.REDEFINITION, reason, _NEW_DEFINITION)
        return None

    def _as_false_rule(self) -> Verdict:
        """A product of probabilities states a model. A sum or an integral of them is more likely a step."""
        reading = self.equation.reading
        is_worked = any(part.kind == "moment" or part.text in (r"\int", r"\sum") for part in walk(reading.sides[1]))
        if not (is_worked and reading.tables) or self.equation.one_sided_variables(1):
            return DEFINITION
        reason = "it does not follow from the rules of probability, and is taken as a definition"
        return unchecked(Trouble.REDEFINITION, reason, _NEW_DEFINITION)

    def _unless_nearly_true(self, verdict: Verdict) -> Verdict:
        """What seems to be no identity is doubted even so, if a sign or a factor would make it one."""
        accumulates = self.claim.head in parts(self.claim.right, "sum")[1:]
        if not self.equation.variables or self.claim.is_optional or accumulates:
            return verdict
        for repair in Repairer(self.equation, suspect_side(self.equation), self.seed).rescalings(self.witness):
            if repair.is_plain and not repair.is_trivial:
                reason = "it is false as read, and nearly an identity"
                return doubted(reason, repair.message, *explain.how_read(self.equation))
        return verdict

    @functools.cached_property
    def _repair(self) -> Repair | None:
        return Repairer(self.equation, self._suspect(), self.seed).find(self.witness)

    @functools.cached_property
    def _slip(self) -> Repair | None:
        """The repair, if it is evidence of a slip."""
        repair = self._repair
        if repair is None or (repair.is_whole and self.chain.is_in_doubt):  # 0 = 2a = a
            return None
        return repair if shows_a_slip(repair, self.is_meant, self.equation) else None

    def _suspect(self) -> int:
        """The left side is the wrong one if the right side equals what came before it in the chain."""
        equation, sound = self.equation, self.chain.sound_side
        if sound is not None:
            question = replace(equation.question, sides=(sound, equation.question.sides[1]))
            if is_true(as_read(question, equation.choices), self.seed):
                return 0
        return suspect_side(equation)

    def _as_identity(self) -> Verdict:
        equation = self.equation
        if is_rounded(equation, self.witness):
            return unchecked(Trouble.APPROXIMATION, "it holds only to the digits shown")
        if self.settled.rival:
            return suggestions.on_rival(equation, self.settled.rival, *self._details())
        slip = self._slip
        if self.claim.is_optional:
            return self._confirmed(slip.message) if slip else self._as_false_rule()
        if equation.reading.unsupported_notation:
            reason = equation.reading.unsupported_notation[0]
            if slip:
                return doubted(f"it may be false, though {reason}", slip.message)
            return unread(reason).suggesting(*suggestions.substitutions(equation))
        verdict = self._on_unstated_premise() or self._on_redefinition()
        if verdict:
            return verdict
        if slip:
            return self._on_slip(slip)
        if not self.is_meant and not self.claim.redefinitions:
            hint = f"Put {explain.directive('skip', self.page)} before a formula that is not an identity."
            reason = "it does not hold for all values, and reads as an equation or a condition"
            return unchecked(Trouble.EQUATION, reason, hint).suggesting(*suggestions.statistics(equation))
        return self._without_slip()

    def _on_unstated_premise(self) -> Verdict | None:
        premises = self.settled.premises
        # A remark may make a new definition equal the old, as \lambda = 0 does.
        if premises is None or self.settled.is_new:
            return None
        premise = next((found for found in premises.unstated() if found.makes_true(self.equation, self.seed)), None)
        if premise is None or (premise.is_equation and self._slip and self._slip.is_plain):
            return None
        reason, repair = f"it holds only if {premise.text}", self._repair
        is_near = repair and repair.kind != "term"  # a premise makes a term vanish, too
        if repair and is_near and self.is_meant and not repair.is_trivial:
            return doubted(reason, repair.message)
        is_lasting = bool(premise.question.structures)  # a matrix stays symmetric
        return unchecked(Trouble.PREMISE, reason).suggesting(f"{'assume' if is_lasting else 'given'} {premise.text}")

    def _on_redefinition(self) -> Verdict | None:
        """None if it is a claim like any other: near the old formula or worked from it, and not taken up as new."""
        settled = self.settled
        if not self.claim.redefinitions:
            return None
        name, seems_new = self.claim.redefinitions[0].name, settled.is_new or settled.is_followed
        # An author who writes := means = as a claim, and so does one who works out a derivative that has a name.
        old = [found for found in self.equation.reading.bodies if found.name == name]
        is_worked = self.claim.is_continued or any(found.is_explicit or has_derivative(found.body) for found in old)
        slip = None if self.equation.one_sided_variables(1) else self._slip
        reason = f"it differs from the earlier {name}"
        if not seems_new and (is_worked or (slip and not slip.is_whole)):
            return None
        if slip:
            return doubted(reason, slip.message, *self._details(), _NEW_DEFINITION)
        if settled.is_followed:
            return DEFINITION
        return unchecked(Trouble.REDEFINITION, f"{reason}, and is taken as a new definition", _NEW_DEFINITION)

    def _on_slip(self, slip: Repair) -> Verdict:
        capital = capital_differentiated_as_number(self.equation)
        if capital:
            return doubted(f"it is false if {capital} is a number, but that is a guess", slip.message, *self._details())
        vector = true_of_a_vector(self.equation, self.seed) if slip.kind == "transpose" else None
        if vector:
            reason = f"it is false if {vector} is a matrix, and true if it is a vector"
            return doubted(reason, slip.message, *self._details())
        return self._confirmed(slip.message)

    def _without_slip(self) -> Verdict:
        found = guesses(self.page, self.claim, self.equation)
        if self.chain.is_in_doubt:
            found.insert(0, Guess("an earlier step of its chain does not hold for all values", True))
        if not found:
            return self._confirmed("The two sides differ.")
        reason, repair = f"it is false as read, but {found[0].text}", self._repair
        if repair and not self.chain.is_in_doubt and not (repair.kind == "term" and found[0].is_weighty):
            return doubted(reason, repair.message, *self._details())
        statistics = suggestions.statistics(self.equation)
        if not found[0].is_weighty and not statistics:
            return doubted(reason, *self._details())
        verdict = unchecked(Trouble.PREMISE, reason, *self._details())
        return verdict.suggesting(*statistics, *suggestions.substitutions(self.equation))


def _nonzero_side(equation: Equation) -> int:
    return 0 if is_constant(equation.reading.sides[1]) and not equation.question.solves else 1


def on_misfit(page: Page, claim: Claim, misfit: Misfit, chain: ChainSoFar, seed: int) -> Verdict:
    """The verdict on a claim whose shapes fit under no reading."""
    equation, error = misfit
    if equation.reading.unsupported_notation:
        return unread(equation.reading.unsupported_notation[0])
    if error.certain and claim.relation == "=" and (equation.is_left_sound or chain.sound_side):
        verdict = _on_wrong_shapes(page, claim, misfit, seed)
        if verdict:
            return verdict
    verdict = unchecked(Trouble.SHAPES, f"no reading was found in which the shapes fit: {error}")
    cause = Cause(Trouble.SHAPES, line=error.within and error.within.line)
    return verdict._replace(cause=cause).suggesting(*suggestions.for_misfit(misfit, seed))


def _on_wrong_shapes(page: Page, claim: Claim, misfit: Misfit, seed: int) -> Verdict | None:
    equation, error = misfit
    is_meant = claim.continues or gives_derivative(equation) or starts_with_definition(equation)
    details = (f"Shapes do not match: {error}.", *explain.how_read(equation))
    repair = Repairer(equation, suspect_side(equation) if equation.is_left_sound else 0, seed).find(None)
    if repair and shows_a_slip(repair, is_meant, equation):
        reused = next((used.name for used in equation.reading.bodies if page.history.is_reused(used.name)), None)
        if reused:
            return doubted(f"its shapes do not fit, but {reused} has several meanings", repair.message, *details)
        return failed(repair.message, *details)
    if not is_meant or equation.guesses(error.culprits) or claim.redefinitions or claim.fallbacks:
        return None
    found = guesses(page, claim, equation)
    if not found:
        return failed(*details)
    return None if found[0].is_weighty else doubted(f"its shapes do not fit, but {found[0].text}", *details)
