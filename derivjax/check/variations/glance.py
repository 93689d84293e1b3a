"""A cheap look at a claim, with no error bar measured. It can only send a call on to the whole comparison."""

import numpy as np

from derivjax.check.problem.analytic import Answer
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.references.autodiff import exact_reference
from derivjax.check.references.directions import Differences
from derivjax.check.references.estimate import APPROXIMATION, Estimate, Reading
from derivjax.check.references.exact import Exact
from derivjax.check.compare.results import compare
from derivjax.check.sampling.values import Sampler

_DEAD = 1e-3  # an array whose true entries are zero is held to this share of the others' size


def _usual_sizes(problem: Problem, claim: np.ndarray) -> np.ndarray:
    sizes = np.empty(claim.shape)
    for part in problem.kind.parts:
        sizes[part.block] = abs(claim[part.block]).mean()
    return np.maximum(sizes, _DEAD * sizes.mean())


def agrees_at_the_example(problem: Problem, seed: int, rtol: float) -> bool:
    point = Sampler(problem, seed).point(problem.space.example, "example")
    return agrees(problem, exact_reference(problem), point, problem.hand(point), rtol) is not False


def agrees(problem: Problem, exact: Exact | None, point: Point, answer: Answer, rtol: float) -> bool | None:
    """Whether the claim is within `rtol` of each entry, or of its array's usual one. None if nothing is known."""
    if not np.isfinite(answer.claim).all():
        return None if answer.raised or not point.ordinary else False
    rtol = max(rtol, problem.least_rtol, answer.eps**0.75, 0 if exact else APPROXIMATION)
    claim = Estimate(answer.claim, rtol * (abs(answer.claim) + _usual_sizes(problem, answer.claim)) + 1e-300)
    if exact and np.isfinite(truth := exact(point)).all():
        readings = [Reading(Estimate(truth, np.zeros(truth.shape)), "exact")]
    else:
        differences = Differences(problem, None)
        groups = differences.groups(point, claim, careful=False) if problem.kind.order else ()
        readings = (differences.glance(point, columns) for columns in groups)
    comparisons = [compare(claim, reading) for reading in readings]
    return not any(c.differs for c in comparisons) if any(c.known.any() for c in comparisons) else None
