"""Weighing a false claim: what was guessed in reading it, and whether a repair shows a slip."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.graph import Variable
from derivjax.notes.pages.names import is_zero, letter_of
from derivjax.notes.pages.page import Claim, Page
from derivjax.notes.pages.roles import is_constant
from derivjax.notes.pages.scope import Definition
from derivjax.notes.text.syntax import DOTS, listed, walk
from derivjax.notes.verdicts.equation import HORIZON, Equation
from derivjax.notes.verdicts.order import differentiated_by, guessed_numbers
from derivjax.notes.verdicts.repairs import Repair
from derivjax.notes.verdicts.signs import gives_derivative
from derivjax.notes.verdicts.trial import Witness


class Guess(NamedTuple):
    """Something that we cannot be sure to have read rightly."""

    text: str
    is_weighty: bool  # it is a likelier cause of a mismatch than a slip is


def guesses(page: Page, claim: Claim, equation: Equation) -> list[Guess]:
    """The weighty ones first."""
    weighty = [Guess(text, True) for text in _weighty_guesses(page, claim, equation)]
    slight = (*_about_variables(page, equation), *_about_notation(page, claim, equation))
    if slight and equation.fits and equation.variables and is_constant(claim.right) and not is_zero(claim.right):
        weighty.append(Guess("it may give the value at one point", True))
    return weighty + [Guess(text, False) for text in slight]


def _weighty_guesses(page: Page, claim: Claim, equation: Equation) -> Iterator[str]:
    reading = equation.reading
    yield from reading.doubts
    if equation.unspecified[0] != equation.unspecified[1]:
        yield from reading.unspecified
    if claim.is_remark:
        yield "the sentence around it may say when it holds"
    alone = _unexplained_variables(equation, gives_derivative(equation))
    if alone:
        yield f"only one side has {', '.join(alone)}, which nothing defines"
    if DOTS in walk(listed(*equation.question.sides)):
        yield "it may only name the entries of an array"
    if reading.opaque:
        yield "some of what the page defines could not be used"
    yield from (f"nothing says how {loss.data} depends on the other symbols" for loss in reading.arbitrary)
    for used in _one_sided_definitions(equation):
        if used.tentative or page.history.is_reused(used.name):
            yield f"{used.name} may not mean what {page.history.place(used.line)} says"


def _one_sided_definitions(equation: Equation) -> list[Definition]:
    named = [{term.data for term in equation.graph.among(side.below, "named")} for side in equation.reading.terms]
    return [used for used in equation.reading.bodies if named and (used in named[0]) != (used in named[1])]


def _unexplained_variables(equation: Equation, may_lose_some: bool) -> list[str]:
    """Those of one side alone. A derivative or a simplification may lose some of the left side's."""
    if not equation.fits:
        return []
    sides = [1] if may_lose_some else [1, 0]
    return [str(variable) for side in sides for variable in equation.one_sided_variables(side)]


def _about_variables(page: Page, equation: Equation) -> Iterator[str]:
    variables = [variable for variable in equation.named_variables() if not equation.is_integrated(variable)]
    for variable in variables:
        is_open = any(equation.graph.sizes.find(dim).is_open for dim in variable.shape)
        if not variable.declared and (is_open or (not variable.shape and len(variables) > 1)):
            yield f"the shape of {variable} is a guess"
        if len(variables) > 1 and letter_of(variable.name) in page.spoken_of:
            yield f"the text may say more of {variable}"
    if equation.fits:
        yield from (f"only one side has the index {letter}" for letter in equation.lone_indices())


def _about_notation(page: Page, claim: Claim, equation: Equation) -> Iterator[str]:
    reading, history = equation.reading, page.history
    yield from reading.unspecified
    has_undeclared = any(not variable.declared for variable in equation.named_variables())
    for used in reading.bodies:
        is_stale = used.section != claim.section and has_undeclared
        if is_stale or used.tentative or history.is_reused(used.name):
            yield f"{used.name} may not mean what {history.place(used.line)} says"
    if equation.choices.picks.get(HORIZON):
        yield "some of what the page defines could not be used"
    for fork in equation.choices.forks.values():
        if fork.weight is Weight.EITHER and fork.question:
            yield f"it depends on {fork.question}"


def capital_differentiated_as_number(equation: Equation) -> str | None:
    """An undeclared capital that the claim differentiates by. As a matrix or a rotation it has another derivative."""
    letters = differentiated_by(equation)
    return next((name for name in guessed_numbers(equation).values() if letter_of(name) in letters), None)


def shows_a_slip(repair: Repair, is_meant: bool, equation: Equation) -> bool:
    """Whether a repair could not as well make up for a misreading, or turn an equation into a truism."""
    reading = equation.reading
    is_unsure = bool(reading.opaque or equation.choices.picks.get(HORIZON) or reading.doubts or reading.unspecified)
    is_plain = repair.is_plain and not (is_unsure and repair.has_size)
    if not _outweighs_guesses(repair, is_plain, is_unsure, equation):
        return False
    if equation.fits and not equation.variables and not equation.dims():  # any two numbers differ by some factor
        return repair.kind == "sign"
    if not is_plain and _has_unexplained_variables(repair, is_meant, equation):
        return False
    if _may_vanish(repair, equation):
        return False
    if repair.kind == "inverse":  # A^T A = I is a condition
        return is_meant
    if repair.kind == "swap" and repair.is_trivial:  # p(z | x) is proportional to p(x | z) under a flat prior
        return False
    if repair.kind in ("index", "factor") or (repair.kind == "scale" and not is_plain):  # as the chain rule brings
        return is_meant and (gives_derivative(equation) or not equation.guesses())
    return is_meant or not repair.is_trivial


def _may_vanish(repair: Repair, equation: Equation) -> bool:
    """Whether the author may know a term to vanish, or a path to an undefined loss that no formula shows."""
    if repair.is_omission and not gives_derivative(equation):
        return True
    by_free_symbols = any(
        target.op == "variable" for targets in equation.reading.arbitrary.values() for target in targets
    )
    has_guessed_numbers = any(
        not variable.shape and variable not in _losses(equation) for variable in equation.guesses()
    )
    return repair.kind == "term" and by_free_symbols and has_guessed_numbers


def _losses(equation: Equation) -> list[Variable]:
    return [loss.data for loss in equation.reading.arbitrary]


def _outweighs_guesses(repair: Repair, is_plain: bool, is_unsure: bool, equation: Equation) -> bool:
    """A transpose or an order could make up for a wrong guess at a shape."""
    if repair.kind in ("transpose", "order"):
        return equation.unlikely_shapes() <= (0 if is_unsure else 1)
    return is_plain or not is_unsure


def _has_unexplained_variables(repair: Repair, is_meant: bool, equation: Equation) -> bool:
    """A term too many explains those that are declared."""
    if not _unexplained_variables(equation, is_meant):
        return False
    are_declared = all(variable.declared for variable in equation.one_sided_variables(1))
    return not (is_meant and repair.kind == "term" and are_declared)


def is_rounded(equation: Equation, witness: Witness) -> bool:
    has_decimals = any("." in part.text for side in equation.reading.sides for part in walk(side))
    return has_decimals and not equation.variables and np.allclose(witness.left, witness.right, rtol=0.02, atol=0.005)
