"""Recognises a rule that can only have been written to differ from the derivative."""

from collections.abc import Sequence

import numpy as np

from derivjax.check.arrays import from_tensor, is_dense
from derivjax.check.diagnose.failures import Failures
from derivjax.check.diagnose.hypothesis import Diagnosis
from derivjax.check.problem import kinds
from derivjax.check.problem.agreement import is_repeat
from derivjax.check.problem.problem import Problem
from derivjax.check.report import Mistake

_SCALES = (1, 100)  # of the points beside the example; a function may be the identity only for small inputs


def diagnose(failures: Failures) -> Diagnosis | None:
    problem, sampler = failures.record.problem, failures.sampler
    points = filter(None, (sampler.inside(scale * sampler.normal(), "far") for scale in _SCALES))
    inputs, name = [sampler.example, *(point.x for point in points)], problem.claim.f_name
    if all(_returns_its_inputs(problem, x) for x in inputs):
        line = f"{name} returns its input as it is, so it is there only to change the gradient."
    elif _is_straight_through(failures, inputs):
        line = f"{name} is a projection, and its cotangent is passed on as it is: a straight-through estimator."
    else:
        return None
    return Diagnosis(Mistake("surrogate", None, failures.path), [line])


def _is_same(problem: Problem, first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and is_repeat(first, second, problem.f.eps)


def _returns_its_inputs(problem: Problem, x: np.ndarray) -> bool:
    fixed = (np.asarray(from_tensor(array)) for array in problem.arguments.fixed().values() if is_dense(array))
    inputs = [*problem.arguments.layout.split(x), *fixed]
    outputs = problem.f.output.split(problem.f(x))
    return all(any(_is_same(problem, output, array) for array in inputs) for output in outputs)


def _is_straight_through(failures: Failures, inputs: Sequence[np.ndarray]) -> bool:
    """Whether f(f(x)) = f(x) for one array x, whose gradient is the cotangent, and any other gradient is zero."""
    problem, first = failures.record.problem, failures.first
    if type(problem.kind) is not kinds.Pullback:
        return False
    gradient, cotangent = first.claim.value.ravel(), first.point.probe.ravel()
    spans = [slot.span for slot in problem.space.slots if gradient[slot.span].any()]
    if len(spans) != 1 or not _is_same(problem, gradient[spans[0]], cotangent):
        return False

    def is_projected(x: np.ndarray) -> bool:
        y, again = problem.f(x), x.copy()
        again[spans[0]] = y
        return _is_same(problem, problem.f(again), y)

    is_constant = all(_is_same(problem, problem.f(x), problem.f(inputs[0])) for x in inputs)
    return not is_constant and all(map(is_projected, inputs))
