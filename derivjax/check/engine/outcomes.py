"""A case, a property that is tested on it, and the four outcomes."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from derivjax.check.compare.comparator import Effort
from derivjax.check.compare.results import PointResult
from derivjax.check.engine.violations import Finding
from derivjax.check.problem.call import Variation
from derivjax.check.problem.space import Point
from derivjax.check.reasons import Caveat


@dataclass(frozen=True)
class Case:
    variation: Variation = field(default_factory=Variation)  # other sizes and options; empty for the example's
    point: Point | None = None  # None for a property that chooses its own points
    effort: Effort = Effort.SETTLE
    preferred: np.ndarray | None = None  # the columns to try first, where each has its own cost


@dataclass(frozen=True)
class Agrees:
    result: PointResult | None = None


@dataclass(frozen=True)
class Differs:
    """Whatever could excuse a difference at this case has been tried. Only `decide` may yet take it for a bias."""

    result: PointResult | None = None
    violation: Finding | None = None  # what a property other than `MatchesReference` has found


@dataclass(frozen=True)
class Unknown:
    """The case is valid, but is no evidence either way."""

    caveat: Caveat
    result: PointResult | None = None
    condition: str = ""  # what else was true of the call, in words


@dataclass(frozen=True)
class Rejected:
    """The function itself does not take the case. The report says so only if there is a caveat."""

    caveat: Caveat | None = None


Outcome = Agrees | Differs | Unknown | Rejected


class Property(Protocol):
    def test(self, case: Case) -> Outcome: ...

    def category(self, case: Case) -> str | None:
        """The kind of mistake that agreement on this case rules out, if the report counts such cases."""
        ...
