"""The verdict on each claim of a page.

A claim passes when its sides agree. It fails only if they differ, nothing on the page accounts for that, and there is a
sign that it was meant to hold for all values. In every other case it is unchecked, with the reason.
"""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from derivjax.notes.errors import Unreadable
from derivjax.notes.meaning.graph import Variable
from derivjax.notes.pages.names import letter_of
from derivjax.notes.pages.page import Claim, Page
from derivjax.notes.text.syntax import Node, names_in, walk
from derivjax.notes.verdicts import explain
from derivjax.notes.verdicts.equation import Equation, Question
from derivjax.notes.verdicts.premises import Premise, Premises
from derivjax.notes.verdicts.readings import Misfit, is_empty, likeliest, true_reading
from derivjax.notes.verdicts.redefinitions import Redefinitions
from derivjax.notes.verdicts.repairs import Repair, Repairer
from derivjax.notes.verdicts.signs import gives_derivative, is_meant_always, starts_with_definition
from derivjax.notes.verdicts.trial import Witness, check_equation, glance, holds


class Verdict(NamedTuple):
    verdict: Literal["pass", "fail", "unchecked"]
    lines: tuple[str, ...] = ()
    redefines: bool = False  # whether a new formula for a defined name is to count from here on


class Falsity(NamedTuple):
    """A claim that does not hold as we read it."""

    equation: Equation
    evidence: Witness | Misfit


def _unchecked(reason: str, *details: str, redefines: bool = True) -> Verdict:
    return Verdict("unchecked", (f"{reason[0].upper()}{reason[1:]}.", *details), redefines)


class Judge:
    """Claims must come in the page's order, since each verdict bears on the later ones."""

    def __init__(self, page: Page, seed: int) -> None:
        self.page, self.seed = page, seed
        self.names = Redefinitions(page)
        self.decided: set[tuple[Node, ...]] = set()  # the sides of the claims that passed or failed
        self.familiar = {letter for definition in page.definitions for letter in definition.mentions}
        self.is_chain_in_doubt = False

    def __call__(self, claim: Claim) -> Verdict:
        self.is_chain_in_doubt &= claim.continues
        try:
            verdict = self._judge(claim)
        except Unreadable as reason:
            verdict = _unchecked(str(reason))
        except RecursionError:
            verdict = _unchecked("written out, it nests deeper than the limit")
        if verdict.verdict != "unchecked":
            self.decided.add((claim.left, claim.right))
            self.familiar |= names_in(claim.left) | names_in(claim.right)
        if verdict.redefines:
            self.names.adopt(claim)
        return verdict

    def _judge(self, claim: Claim) -> Verdict:
        question = Question(
            (claim.left, claim.right), claim.scope._replace(adopted=self.names.adopted), claim.conditions
        )
        outcome = self._outcome(question, claim)
        if claim.later and (isinstance(outcome, Falsity) or outcome.verdict != "pass"):
            second = self._outcome(replace(question, scope=claim.later._replace(adopted=self.names.adopted)), claim)
            if _is_unsure(outcome) if isinstance(second, Falsity) else second.verdict == "pass":
                outcome = second
        if isinstance(outcome, Verdict):
            return outcome
        if claim.equation:
            return _unchecked(f"it does not hold for all values, and {claim.equation}")
        if self.names.is_surely_new(claim, outcome.equation):
            return self._new_definition(claim)
        if self._follows_disputed(outcome.equation):
            place = self.page.history.place(self.names.disputed[0].line)
            return _unchecked(f"it holds only if {place} is a new definition; write := there for one", redefines=False)
        premises = Premises(self.page, claim, outcome.equation, self.decided)
        # Some remark may make a new definition equal to the old one, as \lambda = 0 does.
        is_new = bool(claim.redefinitions) and isinstance(outcome.evidence, Witness) and outcome.equation.strangers(1)
        for premise in premises:
            if (premise.source or not is_new) and self._suffices(premise, outcome.equation):
                self.is_chain_in_doubt |= premise.is_equation
                return _given(premise)
        # A counterexample and a repair should keep to the symmetric or one-hot arrays that the page speaks of.
        if (narrowed := premises.with_structures(premises.firm)) != outcome.equation.question:
            outcome = found if isinstance(found := self._outcome(narrowed, claim), Falsity) else outcome
        equation, evidence = outcome
        if isinstance(evidence, Misfit):
            return self._on_misfit(claim, evidence)
        verdict = self._on_witness(claim, equation, evidence)
        self.is_chain_in_doubt |= verdict.verdict == "unchecked"
        return verdict

    def _outcome(self, question: Question, claim: Claim) -> Verdict | Falsity:
        try:
            equation = likeliest(question)
        except Unreadable as reason:
            return _unchecked(str(reason))
        if isinstance(equation, Misfit):
            return Falsity(equation.equation, equation)
        result = check_equation(equation, self.seed)
        if isinstance(result, Witness):
            return self._under_other_reading(equation, claim) or Falsity(equation, result)
        if not result:
            return _unchecked("too few points were found at which both sides have a value", *explain.how_read(equation))
        return _unchecked(equation.reading.idle_derivatives[0]) if is_empty(equation) else Verdict("pass")

    def _under_other_reading(self, false: Equation, claim: Claim) -> Verdict | None:
        if (found := true_reading(false, self.seed, self.names.settled(claim, false))) is None:
            return None
        true, open_forks = found
        dropped = false.reading.bodies.keys() - true.reading.bodies.keys()
        if (remarked := dropped & self.names.remarked) and not false.strangers(1):
            place = self.page.history.place(max(found.line for found in remarked))
            return _unchecked(f"it is true or false, depending on whether {place} is a new definition", redefines=False)
        if not open_forks:
            return Verdict("pass", redefines=bool(dropped & self.names.replacing))
        questions = " and ".join(dict.fromkeys(fork.question for fork in open_forks if fork.question))
        paste = [f"It holds with {explain.declarations_to_paste(true, true.guesses())}"] * ("shape" in questions)
        return _unchecked(f"it is true or false, depending on {questions}", *paste, redefines=False)

    def _follows_disputed(self, false: Equation) -> bool:
        if not any(letter_of(found.name) in false.reading.mentioned for found in self.names.disputed):
            return False
        scope = false.question.scope._replace(adopted={*self.names.adopted, *self.names.disputed})
        return self._suffices(Premise(replace(false.question, scope=scope), "", None), false)

    def _suffices(self, premise: Premise, false: Equation) -> bool:
        try:
            equation = likeliest(premise.question)
            if isinstance(equation, Misfit) or is_empty(equation) or not holds(equation, self.seed):
                return False
        except Unreadable:
            return False
        # At the solution of an equation a gradient is zero, and so is any multiple of it.
        is_solved = bool(equation.zeros) or premise.question.scope != false.question.scope
        return not is_solved or any(np.abs(side).max(initial=0) > 1e-9 for side in glance(equation) or ())

    def _on_witness(self, claim: Claim, equation: Equation, witness: Witness) -> Verdict:
        details = (*explain.how_read(equation), *explain.counterexample(equation, witness))
        doubts, undefined = self._doubts(equation), self._undefined(equation)
        is_meant = is_meant_always(claim, equation)
        has_new_symbols = bool(claim.redefinitions and equation.strangers(1))
        is_unsure = bool(doubts) or has_new_symbols or any(not variable.declared for variable in undefined)
        repair = Repairer(equation, self.seed).find(shapes_fit=True)
        if repair and _shows_a_slip(repair, is_meant, is_unsure):
            return Verdict("fail", (repair.message, *details))
        if self.names.reads_as_new(claim, equation):
            return self._new_definition(claim)
        if doubts:
            return _unchecked(f"it is false as read, but {doubts[0]}", *details)
        if not is_meant:
            hint = "Put <!-- derivjax: skip --> before a formula that is not an identity."
            return _unchecked(
                "it does not hold for all values, and reads as an equation or a condition", hint, redefines=False
            )
        if undefined:
            names = ", ".join(map(str, undefined))
            return _unchecked(f"it is false as read, but only one side has {names}, which nothing defines", *details)
        if _is_rounded(equation, witness):
            return _unchecked(r"it holds only to the digits shown; write \approx for a rounded value")
        may_be_new = bool(claim.redefinitions) and not claim.is_continued
        self.names.disputed = claim.redefinitions if may_be_new else self.names.disputed
        hint = ["If this is meant as a new definition, write := in place of =."] * may_be_new
        return Verdict("fail", ("The two sides differ.", *details, *hint))

    def _new_definition(self, claim: Claim) -> Verdict:
        self.names.replacing.update(claim.redefinitions)
        name = claim.redefinitions[0].name
        return _unchecked(f"it differs from the earlier {name}, and is taken as a new definition; write := for one")

    def _on_misfit(self, claim: Claim, misfit: Misfit) -> Verdict:
        equation, error = misfit
        guesses = equation.guesses(error.culprits)
        paste = [f"Declare the shapes, as in {explain.declarations_to_paste(equation, guesses)}"] * bool(guesses)
        if not equation.is_left_sound:
            return _unchecked(f"its left side cannot be read: {error}", *paste)
        is_meant = claim.continues or gives_derivative(equation) or starts_with_definition(equation)
        repair = Repairer(equation, self.seed).find(shapes_fit=False) if error.certain else None
        details = (f"Shapes do not match: {error}.", *explain.how_read(equation))
        if repair and _shows_a_slip(repair, is_meant, is_unsure=False):
            return Verdict("fail", (repair.message, *details))
        is_sure = error.certain and not (guesses or self._doubts(equation) or self.names.is_in_new_section(claim))
        if is_sure and (is_meant or not equation.reading.terms):
            return Verdict("fail", details)
        return _unchecked(f"no reading was found in which the shapes fit: {error}", *paste)

    def _doubts(self, equation: Equation) -> list[str]:
        is_far_fetched = sum(equation.reading.choices.picks.values()) > 2
        return [
            *equation.reading.doubts,
            *["an earlier step of its chain does not hold for all values"] * self.is_chain_in_doubt,
            *["its shapes are only a guess"] * is_far_fetched,
        ]

    def _undefined(self, equation: Equation) -> list[Variable]:
        """Symbols that one side has alone and that the page has not worked with: its prose may say what they are."""
        alone = equation.strangers(1) and equation.strangers(1) + equation.strangers(0)
        return [variable for variable in alone if letter_of(variable.name) not in self.familiar or "'" in variable.name]


def _is_unsure(outcome: Verdict | Falsity) -> bool:
    """Whether what follows a claim may tell us more about it."""
    if isinstance(outcome, Verdict) or isinstance(outcome.evidence, Misfit):
        return True
    return bool(outcome.equation.reading.doubts or outcome.equation.guesses() or outcome.equation.strangers(1))


def _given(premise: Premise) -> Verdict:
    if premise.source:
        return Verdict("pass", (f"Given {premise.text}, {premise.source}.",), redefines=premise.is_equation)
    hint = f"If that is meant, write <!-- derivjax: assume {premise.text} -->"
    return _unchecked(f"it holds only if {premise.text}", hint, redefines=False)


def _shows_a_slip(repair: Repair, is_meant: bool, is_unsure: bool) -> bool:
    """Adding or dropping something can make a mere equation true, so that shows a slip only where all is known."""
    if repair.kind in ("term", "index", "factor"):
        return not is_unsure and (is_meant or (repair.kind == "term" and not repair.is_trivial))
    return is_meant or not repair.is_trivial


def _is_rounded(equation: Equation, witness: Witness) -> bool:
    has_decimals = any("." in part.text for side in equation.reading.sides for part in walk(side))
    return has_decimals and not equation.variables and np.allclose(witness.left, witness.right, rtol=0.02, atol=0.005)
