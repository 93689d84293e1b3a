"""A guess at the mistake, and what is stated once it has been confirmed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from derivjax.check.problem.space import Point
from derivjax.check.report import Mistake

Repair = Callable[[Point, np.ndarray], np.ndarray]  # from the claim at a point to the right one


class Hint(NamedTuple):
    """What the search for an edit should try first."""

    operation: str | None = None  # whose slope is missing
    names: frozenset[str] = frozenset()  # on the lines of f whose derivative is wrong


class Diagnosis(NamedTuple):
    mistake: Mistake
    lines: list[str]
    exact: bool = False  # whether a repair makes the claim right
    hint: Hint = Hint()


class Hypothesis(NamedTuple):
    """It is confirmed if the claim agrees at fresh points once it is repaired, or once some entries are ignored. With
    neither, it is an observation, which needs no confirming."""

    mistake: Mistake
    lines: list[str]
    repair: Repair | None = None
    change: str = ""  # the repair in words, such as "Negated"
    ignored: np.ndarray | None = None
    is_for_smooth_points: bool = False  # whether the repair is not expected to hold at a kink
    hint: Hint = Hint()

    def confirmed_at(self, count: int) -> Diagnosis:
        if self.repair:
            return Diagnosis(self.mistake, [*self.lines, agreement(self.change, count)], True, self.hint)
        return Diagnosis(self.mistake, [*self.lines, f"Everything else agrees, at {count} fresh points."])


def agreement(change: str, count: int) -> str:
    return f"{change}, the two agree at {count} fresh points."
