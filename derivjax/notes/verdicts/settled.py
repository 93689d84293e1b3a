"""A claim with the meaning that has been settled for it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from derivjax.notes.errors import as_unreadable
from derivjax.notes.pages.page import Claim
from derivjax.notes.text.syntax import number
from derivjax.notes.verdicts.equation import Equation, Question
from derivjax.notes.verdicts.premises import Premise, Premises
from derivjax.notes.verdicts.readings import (
    Misfit,
    Outcome,
    Picks,
    is_true,
    likeliest,
)
from derivjax.notes.verdicts.trial import Witness, check_equation


@dataclass
class Settled:
    claim: Claim
    question: Question
    outcome: Outcome
    seems_true: bool = False
    premise: Premise | None = None  # which the page states and the claim needs. `outcome` is under it
    premises: Premises | None = None  # all that were at hand, if it is false without one
    rival: Equation | None = None  # a reading under which it is true, and which its section does not bear out
    is_new: bool = False  # it gives a known name another meaning, to judge by its form
    is_followed: bool = False  # later claims are true only if it does
    skips_from: Claim | None = None  # the earlier step whose left side it is compared with
    obscure_since: Claim | None = None  # the first step of its chain after which no side could be read
    lost_steps: list[tuple[Premise, Equation]] = field(default_factory=list)  # after an equation, and false under it
    _obscure: dict[int, bool] = field(default_factory=dict)

    def read(self, question: Question, seed: int, start: Picks | None = None, pinned: Picks | None = None) -> None:
        self.question, self.outcome = question, likeliest(question, start, pinned or ())
        self.seems_true = is_true(self.outcome, seed)
        if self.seems_true and isinstance(self.outcome, Equation):  # a glance may miss a case, such as u < 0
            self.seems_true = not isinstance(check_equation(self.outcome, seed), Witness)

    def is_obscure(self, side: int) -> bool:
        """Whether it may be this side that keeps the claim from being understood."""
        if self.true_reading or self.premise:
            return False
        if isinstance(self.outcome, Equation):
            return self.outcome.is_doubtful[side] or (side == 0 and bool(self.outcome.one_sided_variables(0)))
        if side not in self._obscure:
            alone = likeliest(
                replace(self.question, sides=(self.question.sides[side], number(0)), relation="="), most=10
            )
            self._obscure[side] = not isinstance(alone, Equation) or alone.is_doubtful[0]
        return self._obscure[side]

    @property
    def equation(self) -> Equation | None:
        if isinstance(self.outcome, Misfit):
            return self.outcome.equation
        return self.outcome if isinstance(self.outcome, Equation) else None

    @property
    def true_reading(self) -> Equation | None:
        return self.equation if self.seems_true else self.rival


@contextlib.contextmanager
def contained(settled: Settled) -> Iterator[None]:
    """Whatever goes wrong within costs only this claim."""
    try:
        yield
    except Exception as error:
        settled.outcome = as_unreadable(error)
        settled.seems_true, settled.rival, settled.premise = False, None, None
