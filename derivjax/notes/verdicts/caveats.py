"""Why a claim that is true at every point tried may still not pass."""

from dataclasses import replace

from derivjax.notes.errors import Trouble
from derivjax.notes.pages.names import is_zero
from derivjax.notes.pages.roles import is_constant
from derivjax.notes.text.syntax import parts
from derivjax.notes.verdicts import explain
from derivjax.notes.verdicts.bounds import shrinks_with_size, touches
from derivjax.notes.verdicts.equation import Equation
from derivjax.notes.verdicts.order import needs_to_commute
from derivjax.notes.verdicts.readings import as_read
from derivjax.notes.verdicts.repairs import Repairer
from derivjax.notes.verdicts.signs import suspect_side
from derivjax.notes.verdicts.trial import glimpse, is_tight
from derivjax.notes.verdicts.verdict import Verdict, doubted, unchecked


def objection(equation: Equation, seed: int) -> Verdict | None:
    commuting = needs_to_commute(equation, seed)
    if commuting:
        reason = f"it holds for numbers and not for matrices, and nothing gives the shape of {', '.join(commuting)}"
        return unchecked(Trouble.SHAPES, reason, *explain.how_read(equation))
    if equation.is_inequality:
        return _against_inequality(equation, seed)
    return _against_constant(equation, seed) if equation.subject else None


def _against_inequality(equation: Equation, seed: int) -> Verdict | None:
    if equation.question.relation in ("<", ">") and touches(equation, seed):
        return unchecked(Trouble.EQUATION, "it is strict, and its sides are equal at some point")
    if is_tight(equation, seed):
        return None
    if any(term.op == "arbitrary" for term in equation.terms):  # our stand-in for one is bounded
        return unchecked(Trouble.UNDEFINED, "it is a bound on a function that no formula defines")
    if _bounds_information(equation):
        return unchecked(Trouble.UNDEFINED, "it depends on how many values its variables take")
    if shrinks_with_size(equation, seed):
        return unchecked(Trouble.NO_VALUE, "it holds at small sizes, but its margin shrinks as they grow")
    return None


def _bounds_information(equation: Equation) -> bool:
    """As H(q) < 2 does, which is true of a table of three values."""
    terms = [term for side in equation.reading.sides for term in parts(side, "sum")]
    has_constant = any(is_constant(term) and not is_zero(term) for term in terms)
    has_logarithm = any(term.op == "entrywise" and term.data == "log" for term in equation.terms)
    return bool(equation.reading.tables) and has_constant and has_logarithm


def _against_constant(equation: Equation, seed: int) -> Verdict | None:
    """An author who writes a term out, where the constant could have taken it up, means it to be right too."""
    strict = as_read(replace(equation.question, varies_all=True), equation.choices)
    witness = strict and glimpse(strict, seed)
    if not (strict and witness):
        return None
    repairs = Repairer(strict, suspect_side(strict), seed).rescalings(witness)
    repair = next((found for found in repairs if found.is_plain), None)
    if repair is None:
        return None
    return doubted(f"it holds as a function of {equation.subject}, but not of its other symbols", repair.message)
