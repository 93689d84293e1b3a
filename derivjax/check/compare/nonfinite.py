"""Decides whether NaN, infinity or an exception from the hand derivative, where f is finite, is a mistake."""

import numpy as np

from derivjax.check.compare.results import LeftOut, NotFinite
from derivjax.check.problem.analytic import Answer
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.reasons import Reason
from derivjax.check.references.estimate import Field

# How a function says that an input is not for it. Any other exception, such as a NameError, is a fault in its code.
_REFUSALS = (ValueError, ArithmeticError, AssertionError, RuntimeError, TimeoutError)
# Python's `math` raises where NumPy would give NaN. The words changed with Python 3.14.
_DOMAIN_ERRORS = ("math domain error", "expected a ")
_SHRINKAGE = 1e-3  # nothing overflows or saturates at an ordinary point that is multiplied by this


def judge(problem: Problem, point: Point, answer: Answer, hand: Field, exact: Field | None) -> NotFinite | LeftOut:
    raised = answer.raised
    mistake = NotFinite(point, answer.claim, raised)
    if point.kind == "example":
        if exact is not None and _has_infinite_slope(answer.claim, exact(point)):
            return LeftOut(point, Reason.NOT_FINITE)
        return mistake
    if problem.kind.order == 0:  # an equality is claimed only where both sides are defined
        return LeftOut(point, Reason.RAISES if raised else Reason.NOT_FINITE, raised)

    flags = problem.hand.flags(point, answer)
    has_domain_error = "domain" in flags or str(raised).startswith(_DOMAIN_ERRORS)
    if raised and not has_domain_error:
        if problem.claim.is_operation and answer.is_crash and (point.ordinary or not isinstance(raised, _REFUSALS)):
            return mistake
        if isinstance(raised, _REFUSALS) or not point.generic:
            return LeftOut(point, Reason.RAISES, raised)
        return mistake
    if not point.generic:
        return LeftOut(point, Reason.NOT_FINITE)
    if "overflow" in flags:
        return LeftOut(point, Reason.LOST_DIGITS)
    if has_domain_error or (point.ordinary and _persists_when_shrunk(problem, point, hand)):
        return mistake
    return LeftOut(point, Reason.LOST_DIGITS)


def _has_infinite_slope(claim: np.ndarray, truth: np.ndarray) -> bool:
    """Whether every entry that is not finite is the same infinity in the true derivative."""
    return bool((claim == truth)[~np.isfinite(claim)].all())


def _persists_when_shrunk(problem: Problem, point: Point, hand: Field) -> bool:
    shrunk = point._replace(x=problem.space.fold(_SHRINKAGE * point.x, point.rng()))
    return not np.isfinite(hand(shrunk)).all() and bool(np.isfinite(problem.f(shrunk.x)).all())
