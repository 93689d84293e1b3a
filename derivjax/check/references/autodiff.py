"""The reference that gives every entry at once: autodiff of f's values."""

import contextlib

import numpy as np

from derivjax.check.frontends.jax import trace
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.interpreter import Program
from derivjax.check.jaxpr.primitives import TABLE
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.references.autograd import Autograd
from derivjax.check.references.exact import Exact


class Autodiff(Exact):
    """Autodiff of f's values. It ignores `custom_jvp` and `custom_vjp` rules: otherwise a wrong rule would be compared
    with itself. It also ignores the user's `stop_gradient`, unless it `heeds_stops`."""

    def __init__(self, problem: Problem, example: Point, *, heeds_stops: bool) -> None:
        super().__init__(problem)
        assert problem.f.program
        self.heeds_stops = heeds_stops
        self.has_stops = any(map(internals.is_users_stop, internals.equations(problem.f.program.jaxpr)))
        self.jaxpr = internals.bypass(
            problem.f.program.jaxpr,
            lambda e: internals.is_users_rule(e) or (internals.is_users_stop(e) and not heeds_stops),
        )
        self.is_elementary = all(
            e.primitive.name in TABLE or internals.callee(e) for e in internals.equations(self.jaxpr)
        )
        values = internals.as_function(self.jaxpr)
        self.function = self.kind.differentiated(lambda x: values(x)[0])
        derivative = trace(self.kind.autodiff(self.function), example.x, example.probe)
        if derivative is None:
            raise NotImplementedError("f has no derivative in JAX")
        self.program = self._derivative = Program(derivative)
        self._derivative(*self.inputs(example))

    def inputs(self, point: Point) -> list[np.ndarray]:
        return [point.x, point.probe]

    def __call__(self, point: Point) -> np.ndarray:
        with contextlib.suppress(Exception):  # a loop that does not end, or a callback that raises
            return self.kind.project(self._derivative(*self.inputs(point))[0].reshape(self.kind.shape))
        return np.full(self.kind.shape, np.nan)


def exact_reference(problem: Problem, *, heeds_stops: bool = False) -> Exact | None:
    """None if its framework cannot trace or differentiate f."""
    if problem.kind.order == 0:
        return Exact(problem)
    if problem.space.has_charts:
        return None
    x = problem.space.example
    example = Point(x, "example", problem.kind.draw(x, np.random.default_rng(0)))
    with contextlib.suppress(Exception):
        if problem.f.program:
            return Autodiff(problem, example, heeds_stops=heeds_stops)
        if not problem.arguments.framework.can_trace:
            return Autograd(problem, example, heeds_stops=heeds_stops)
    return None
