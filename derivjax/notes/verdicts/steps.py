"""The steps in solving an equation. Each must follow from the one before, and a solution must satisfy it."""

from collections.abc import Iterator
from dataclasses import replace

from derivjax.notes.pages.conditions import Condition
from derivjax.notes.pages.names import symbol_of
from derivjax.notes.pages.page import Claim, Page
from derivjax.notes.pages.roles import has_derivative
from derivjax.notes.text.syntax import Node, listed, number
from derivjax.notes.verdicts.equation import Equation
from derivjax.notes.verdicts.premises import Premise

_MOST_DISPLAYS = 2  # from an equation to its next step


def is_next_to(earlier: Claim | None, claim: Claim) -> bool:
    return earlier is not None and earlier.section == claim.section and claim.block - earlier.block <= _MOST_DISPLAYS


def steps_from(earlier: Claim | None, claim: Claim, false: Equation, page: Page) -> Iterator[Premise]:
    """The ways in which `claim` may be the next step after `earlier`. What sets a derivative to zero starts afresh."""
    if earlier is None or not is_next_to(earlier, claim):
        return
    is_identity = not claim.equation and (claim.continues or claim.is_continued or claim.redefinitions)
    question = false.question
    if is_identity or claim.relation != "=" or not false.fits or has_derivative(listed(*question.sides)):
        return
    condition = Condition(Node("relation", "=", (earlier.left, earlier.right)), earlier.line)
    step = Premise(question, str(condition.relation), f"from {page.history.place(earlier.line)}", True, True)
    if _is_unknown(claim.left):
        yield step._replace(question=replace(question, solves=condition))
    if not claim.is_optional:
        yield step._replace(question=replace(question, conditions=(*question.conditions, condition)))


def _is_unknown(side: Node) -> bool:
    r"""A symbol, or a square such as \sigma^2."""
    symbol = symbol_of(side)
    return symbol is not None and symbol.rest in ((), (Node("sup", "", (number(2),)),))
