"""What a few calls show about a rule that did not pass, and that bears on whether it is at fault."""

from typing import NamedTuple

import numpy as np

from derivjax.check.engine.calls import Calls
from derivjax.check.problem import kinds
from derivjax.check.problem.call import RANDOM_SEED, Place, Variation
from derivjax.check.problem.operation import OperationSubject
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.sampling.sampler import Sampler

_RANDOM_POINTS = 3


class Traits(NamedTuple):
    ignored_outputs: list[int]  # those of the floating ones whose cotangents the backward pass ignores
    approximates: bool  # whether it draws random numbers, iterates until a test is met, or gives spikes


def traits_of(calls: Calls) -> Traits:
    subject, problem = calls.subject, calls.example.problems[0]
    assert isinstance(subject, OperationSubject)
    sampler = Sampler(problem, 0)
    points = [sampler.point(sampler.example, "example"), *sampler.ordinary(_RANDOM_POINTS)]
    numbers = subject.at(calls.sizes.example).kept_outputs
    is_random = subject.operation.draws_with is not None or _has_random_gradient(calls, points[0])
    approximates = is_random or problem.iterates or _has_discrete_output(problem, points)
    return Traits([numbers[i] for i in _ignored_outputs(problem, points[:2])], approximates)


def _ignored_outputs(problem: Problem, points: list[Point]) -> list[int]:
    """None, if all are."""
    outputs = problem.f.output
    if type(problem.kind) is not kinds.Pullback or len(outputs.leaves) == 1:
        return []

    def is_ignored(number: int) -> bool:
        mask = np.zeros(outputs.size)
        for slot in outputs.slots:
            mask[slot.span] = slot.number == number
        return not any(problem.hand(point._replace(probe=mask * point.probe)).claim.any() for point in points)

    ignored = list(filter(is_ignored, range(len(outputs.leaves))))
    return ignored if len(ignored) < len(outputs.leaves) else []


def _has_random_gradient(calls: Calls, point: Point) -> bool:
    """Whether it changes with the seed of PyTorch's generator."""
    problem = calls.example.problems[0]
    if problem.arguments.framework.can_trace:
        return False
    assert isinstance(calls.subject, OperationSubject)
    reseeded = calls.prepare(Variation(options={Place(RANDOM_SEED): calls.subject.seed ^ 1})).problems[:1]
    return any(not calls.is_same([problem.hand(point).claim], [other.hand(point).claim]) for other in reseeded)


def _has_discrete_output(problem: Problem, points: list[Point]) -> bool:
    """Whether a floating output holds only whole numbers."""
    by_output = zip(*(problem.f.output.split(problem.f(point.x)) for point in points))
    return any(all((np.round(y) == y).all() for y in values) for values in by_output)
