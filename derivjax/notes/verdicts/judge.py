"""The verdict on a claim whose meaning is settled.

It passes when its sides agree. A claim that we misread is false too, but a slip lies near a true statement and a
misreading seldom does. So a false claim fails only if a small repair makes it true, or if nothing in it was guessed.
Any other is doubted.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from derivjax.notes.errors import Trouble, Unreadable
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.pages.names import letter_of
from derivjax.notes.pages.page import Claim, Page
from derivjax.notes.pages.roles import has_derivative
from derivjax.notes.text.syntax import Node, names_in, walk
from derivjax.notes.verdicts import explain
from derivjax.notes.verdicts.equation import HORIZON, Equation
from derivjax.notes.verdicts.readings import Misfit, as_read, is_empty, is_true
from derivjax.notes.verdicts.repairs import Repair, Repairer
from derivjax.notes.verdicts.settled import Settled, contained
from derivjax.notes.verdicts.signs import gives_derivative, is_meant_always, starts_with_definition, suspect_side
from derivjax.notes.verdicts.trial import Witness, check_equation, glimpse

EQUATION = "equations and conditions, which are not identities"


class Verdict(NamedTuple):
    verdict: Literal["pass", "fail", "unchecked", "definition"]
    lines: tuple[str, ...] = ()
    doubted: bool = False
    cause: str = ""  # of an unchecked claim, in words that others share
    remedies: tuple[str, ...] = ()  # what the author could add so that it is checked


def _unchecked(cause: str, reason: str, *details: str, remedies: tuple[str, ...] = ()) -> Verdict:
    return Verdict(
        "unchecked",
        (f"{reason[0].upper()}{reason[1:]}.".replace("Derivjax", "derivjax"), *details),
        False,
        cause,
        remedies,
    )


def _doubted(reason: str, *details: str, remedies: tuple[str, ...] = ()) -> Verdict:
    return _unchecked("doubted", reason, *details, remedies=remedies)._replace(doubted=True)


def _unreadable(reason: Unreadable) -> Verdict:
    trouble, subject = reason.cause
    if trouble is Trouble.UNKNOWN_COMMAND:
        return _unchecked(trouble.value, str(reason), remedies=(rf"\newcommand{{{subject}}}{{...}}",))
    return _unchecked(subject if trouble is Trouble.UNSUPPORTED else trouble.value, str(reason))


class Judge:
    """Claims come in the page's order, since a step of a chain is judged in the light of those before it."""

    def __init__(self, page: Page, seed: int) -> None:
        self.page, self.seed = page, seed
        self.is_chain_in_doubt = False
        self.sound_side: Node | None = None  # in this chain, the last one before a step that was false

    def __call__(self, settled: Settled) -> Verdict:
        claim, verdict = settled.claim, None
        if not claim.continues:
            self.is_chain_in_doubt, self.sound_side = False, None
        with contained(settled):
            verdict = self._judge(settled)
        if verdict is None:
            assert isinstance(settled.outcome, Unreadable)  # which is what `contained` leaves
            verdict = _unreadable(settled.outcome)
        if settled.skips_from is not None and (verdict.verdict != "unchecked" or verdict.doubted):
            place = self.page.history.place(settled.skips_from.line)
            verdict = verdict._replace(lines=(*verdict.lines, f"Compared with the left side of the step on {place}."))
        self.is_chain_in_doubt |= verdict.cause == EQUATION or bool(settled.premise and settled.premise.is_equation)
        self.sound_side = claim.left if verdict.verdict == "fail" or verdict.doubted else None
        return verdict

    def _judge(self, settled: Settled) -> Verdict:
        claim, equation, premise = settled.claim, settled.outcome, settled.premise
        if isinstance(equation, Unreadable):
            return _unreadable(equation)
        if isinstance(equation, Misfit) and settled.rival:
            return self._on_rival(equation.equation, settled.rival, *explain.how_read(equation.equation))
        if isinstance(equation, Misfit):
            return self._not_an_identity(settled) or self._on_misfit(claim, equation)
        if is_empty(equation):
            reason = next(iter(equation.reading.idle_derivatives), "both sides are zero, since nothing varies")
            return self._not_an_identity(settled) or _unchecked("derivatives of what is not defined", reason)
        result = None if settled.seems_true else self._glimpse(equation)
        is_checked, result = result is None, result or check_equation(equation, self.seed)
        if isinstance(result, Witness):
            verdict = self._not_an_identity(settled) or self._on_witness(settled, equation, result, is_checked)
            return self._unless_nearly_true(verdict, equation, result)
        if result is None:
            reason = "too few points were found at which both sides have a value that can be measured"
            return self._not_an_identity(settled) or _unchecked("no value", reason, *explain.how_read(equation))
        return Verdict("pass", (f"Given {premise.text}, {premise.source}.",) if premise and premise.source else ())

    def _unless_nearly_true(self, verdict: Verdict, equation: Equation, witness: Witness) -> Verdict:
        """What seems to be no identity is doubted even so, if a sign or a factor would make it one."""
        if (
            verdict.verdict == "unchecked"
            and not verdict.doubted
            and (equation.variables or equation.reading.unsupported_notation)
        ):
            repairs = Repairer(equation, suspect_side(equation), self.seed).rescalings(witness)
            if repair := next((r for r in repairs if r.is_numeric and r.kind != "term" and not r.is_trivial), None):
                return _doubted(
                    "it is false as read, and nearly an identity", repair.message, *explain.how_read(equation)
                )
        return verdict

    def _glimpse(self, equation: Equation) -> Witness | None:
        """A gross difference, for which the checker is not needed unless the claim is to fail."""
        try:
            witness = glimpse(equation, self.seed)
        except Unreadable:
            return None
        is_gross = witness and not np.allclose(witness.left, witness.right, rtol=1e-2, atol=1e-3)
        return witness if witness and is_gross and not any(map(str.isdigit, witness.sizes)) else None

    def _not_an_identity(self, settled: Settled) -> Verdict | None:
        claim, premise, equation = settled.claim, settled.premise, settled.equation
        assert equation
        lost = {found.name for found in equation.reading.opaque}
        if claim.redefinitions and (claim.is_announced or claim.redefinitions[0].name in lost):
            return Verdict("definition")
        left, right = (equation.reading.reach(names_in(side)) for side in equation.question.sides)
        is_one_sided = any(letter_of(found.name) in left ^ right for found in equation.reading.opaque)
        is_incomplete = is_one_sided or not equation.fits or is_empty(equation) or not equation.is_balanced
        if equation.reading.opaque and is_incomplete and not (claim.is_remark and claim.equation):
            return _unreadable(next(iter(equation.reading.opaque.values())))
        if settled.lost_step and not premise:
            place = self.page.history.place(settled.lost_step.line)
            return _doubted(f"it does not follow from the equation on {place}", *explain.how_read(equation))
        if claim.equation and not settled.seems_true:
            return _unchecked(EQUATION, f"it does not hold for all values, and {claim.equation}")
        if premise and not premise.source:
            remedy = f"assume {premise.text}"
            hint = f"If that is meant, write {explain.directive(remedy, self.page)}"
            return _doubted(f"it holds only if {premise.text}", hint, remedies=(remedy,))
        return None

    def _on_witness(self, settled: Settled, equation: Equation, witness: Witness, is_checked: bool) -> Verdict:
        claim = settled.claim
        details = lambda witness: (*explain.how_read(equation), *explain.counterexample(equation, witness))
        if _is_rounded(equation, witness):
            return _unchecked("rounded values", r"it holds only to the digits shown; write \approx for a rounded value")
        if settled.rival:
            return self._on_rival(equation, settled.rival, *details(witness))
        is_meant, guess = is_meant_always(claim, equation), next(self._guesses(claim, equation), None)
        repair = Repairer(equation, self._suspect(equation), self.seed).find(witness)
        is_slip = bool(repair and _shows_a_slip(repair, is_meant, equation))
        is_slip &= not (repair and repair.is_whole and self.is_chain_in_doubt)  # 0 = 2a = a
        if equation.reading.unsupported_notation:
            reason = equation.reading.unsupported_notation[0]
            return (
                _doubted(f"it may be false, though {reason}", repair.message)
                if repair and is_slip
                else _unreadable(reason)
            )
        if claim.redefinitions:
            if verdict := self._on_redefinition(
                settled, repair if is_slip and not equation.strangers(1) else None, *details(witness)
            ):
                return verdict
        elif not is_meant and not is_slip:
            reason = "it does not hold for all values, and reads as an equation or a condition"
            hint = f"Put {explain.directive('skip', self.page)} before a formula that is not an identity."
            return (
                _doubted(reason, *details(witness), hint)
                if equation.is_balanced
                else _unchecked(EQUATION, reason, hint)
            )
        if is_slip or not guess:
            if isinstance(sure := witness if is_checked else check_equation(equation, self.seed), Witness):
                return Verdict(
                    "fail", (repair.message if repair and is_slip else "The two sides differ.", *details(sure))
                )
            guess = "autodiff and differences do not bear each other out"
        return _doubted(f"it is false as read, but {guess}", *details(witness))

    def _suspect(self, equation: Equation) -> int:
        """The left side is the wrong one if the right side equals what came before it in the chain."""
        if self.sound_side is not None:
            old = equation.question
            question = replace(old, sides=(self.sound_side, old.sides[1]))
            if is_true(as_read(question, equation.reading.choices), self.seed):
                return 0
        return suspect_side(equation)

    def _on_rival(self, false: Equation, true: Equation, *details: str) -> Verdict:
        taken, forks = false.reading.choices.taken(), true.reading.choices.forks
        changed = [forks[key] for key, option in true.reading.choices.taken().items() if option != taken.get(key, 0)]
        questions = " and ".join(dict.fromkeys(fork.question for fork in changed if fork.question))
        remedies = tuple(explain.declarations(true, true.guesses())) * ("shape" in questions)
        paste = [f"It holds with {explain.directive(', '.join(remedies), self.page)}"] * bool(remedies)
        if any(fork.weight is Weight.UNSURE for fork in changed):
            return _doubted(f"it is true or false, depending on {questions}", *details, *paste, remedies=remedies)
        reason = "it is true only under another reading than its section has"
        return _doubted(f"{reason}, depending on {questions}" if questions else reason, *details)

    def _on_redefinition(self, settled: Settled, repair: Repair | None, *details: str) -> Verdict | None:
        """None if it is a claim like any other: near the old formula or worked from it, and not taken up as new."""
        name = settled.claim.redefinitions[0].name
        # An author who writes := means = as a claim, and so does one who works out a derivative that has a name.
        old = [found for found in settled.equation.reading.bodies if found.name == name] if settled.equation else []
        is_worked = settled.claim.is_continued or any(found.is_explicit or has_derivative(found.body) for found in old)
        if is_worked and not (settled.is_new or settled.is_followed):
            return None
        reason = f"it differs from the earlier {name}"
        advice = "If this is meant as a new definition, write := in place of =."
        if repair and (settled.is_new or settled.is_followed or repair.is_whole):
            return _doubted(reason, repair.message, *details, advice)
        if repair:
            return None
        if settled.is_followed:
            return Verdict("definition")
        if settled.is_new:
            return _unchecked("names that get a new formula", f"{reason}, and is taken as a new definition", advice)
        return _doubted(reason, *details, advice)

    def _on_misfit(self, claim: Claim, misfit: Misfit) -> Verdict:
        equation, error = misfit
        if equation.reading.unsupported_notation:
            return _unreadable(equation.reading.unsupported_notation[0])
        guesses = equation.guesses(error.culprits)
        remedies = tuple(f"the shape of {variable}" for variable in guesses)
        example = explain.directive(", ".join(explain.declarations(equation, guesses)), self.page)
        paste = [f"Declare the shapes, as in {example}"] * bool(guesses)
        is_meant = claim.continues or gives_derivative(equation) or starts_with_definition(equation)
        details = (f"Shapes do not match: {error}.", *explain.how_read(equation))
        if error.certain and (equation.is_left_sound or self.sound_side):
            suspect = suspect_side(equation) if equation.is_left_sound else 0
            repair = Repairer(equation, suspect, self.seed).find(None)
            if repair and _shows_a_slip(repair, is_meant, equation):
                if reused := [used.name for used in equation.reading.bodies if self.page.history.is_reused(used.name)]:
                    return _doubted(
                        f"its shapes do not fit, but {reused[0]} has several meanings", repair.message, *details
                    )
                return Verdict("fail", (repair.message, *details))
            if is_meant and not (guesses or claim.redefinitions or claim.fallbacks):
                guess = next(self._guesses(claim, equation), None)
                return _doubted(f"its shapes do not fit, but {guess}", *details) if guess else Verdict("fail", details)
        return _unchecked("shapes", f"no reading was found in which the shapes fit: {error}", *paste, remedies=remedies)

    def _guesses(self, claim: Claim, equation: Equation) -> Iterator[str]:
        """What we cannot be sure to have read rightly."""
        reading, history = equation.reading, self.page.history
        yield from reading.doubts
        if self.is_chain_in_doubt:
            yield "an earlier step of its chain does not hold for all values"
        variables = [term.data for term in equation.graph.among(-1, "variable") if not term.data.hidden]
        if claim.is_remark:
            yield "the sentence around it may say when it holds"
        if equation.fits and (
            alone := equation.strangers(1) + equation.strangers(0) * (not gives_derivative(equation))
        ):
            yield f"only one side has {', '.join(map(str, alone))}, which nothing defines"
        for variable in variables:
            is_open = any(equation.graph.sizes.find(dim).is_open for dim in variable.shape)
            if not variable.declared and (is_open or (not variable.shape and len(variables) > 1)):
                yield f"the shape of {variable} is a guess"
            if len(variables) > 1 and letter_of(variable.name) in self.page.spoken_of:
                yield f"the text may say more of {variable}"
        for used in reading.bodies:
            is_stale = used.section != claim.section and any(not variable.declared for variable in variables)
            if is_stale or used.tentative or history.is_reused(used.name):
                yield f"{used.name} may not mean what {history.place(used.line)} says"
        if any(part.kind == "dots" for side in equation.question.sides for part in walk(side)):
            yield "it may only name the entries of an array"
        if reading.opaque or reading.choices.picks.get(HORIZON):
            yield "some of what the page defines could not be used"
        ambiguities = (fork for fork in reading.choices.forks.values() if fork.weight is Weight.EITHER)
        yield from (f"it depends on {fork.question}" for fork in ambiguities if fork.question)
        if equation.fits and (lone := equation.lone_indices()):
            yield f"only one side has the index {lone[0]}"


def _shows_a_slip(repair: Repair, is_meant: bool, equation: Equation) -> bool:
    """Whether a repair could not as well make up for a misreading, or turn an equation into a truism."""
    reading, is_plain = equation.reading, repair.kind == "sign" or (repair.kind == "scale" and repair.is_numeric)
    alone = equation.strangers(1) + equation.strangers(0) * (not is_meant) if equation.fits else []
    is_unsure = bool(reading.opaque or reading.choices.picks.get(HORIZON) or reading.doubts)
    is_plain &= not (is_unsure and repair.has_size)
    if (
        equation.unlikely_shapes() + is_unsure > 1
        if repair.kind in ("transpose", "order")
        else is_unsure and not is_plain
    ):
        return False
    if equation.fits and not equation.variables and not equation.dims():  # any two numbers differ by some factor
        return repair.kind == "sign"
    if alone and not is_plain and not (is_meant and repair.kind == "term" and all(v.declared for v in alone)):
        return False
    if repair.is_omission and not gives_derivative(equation):  # the author may know that term to vanish
        return False
    if repair.kind in ("index", "factor") or (repair.kind == "scale" and not is_plain):  # as the chain rule brings
        return is_meant and (gives_derivative(equation) or not equation.guesses())
    return is_meant or not repair.is_trivial


def _is_rounded(equation: Equation, witness: Witness) -> bool:
    has_decimals = any("." in part.text for side in equation.reading.sides for part in walk(side))
    return has_decimals and not equation.variables and np.allclose(witness.left, witness.right, rtol=0.02, atol=0.005)
