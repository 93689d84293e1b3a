"""The base of the references that give every entry at once. For a claim of equality, they are the values of f."""

import contextlib
from typing import Any

import numpy as np

from derivjax.check.frontends.numpy import Flag, watching
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.interpreter import Step
from derivjax.check.jaxpr.primitives import is_float
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point


class Exact:
    """The values of f, from its jaxpr if it has one."""

    has_stops = heeds_stops = False  # whether f has a `stop_gradient` or `detach` of the user's, and whether it counts
    is_elementary = True  # whether it rests only on the derivatives of common primitives, which are beyond doubt

    def __init__(self, problem: Problem) -> None:
        self._problem, self.kind, self.program = problem, problem.kind, problem.f.program

    def inputs(self, point: Point) -> list[np.ndarray]:
        return [point.x]

    def __call__(self, point: Point) -> np.ndarray:
        return self._problem.f(point.x)[:, None]

    def truncation(self, point: Point) -> np.ndarray | float:
        """How far the value is from its limit, if loops that stop at a tolerance have one. A formula may give that."""
        if self.program and any(eqn.primitive.name == "while" for eqn in internals.equations(self.program.jaxpr)):
            with contextlib.suppress(Exception):
                runs = (self.program(*self.inputs(point), overrun=times)[0] for times in range(3))
                value, further, furthest = (self.kind.project(a.reshape(self.kind.shape)) for a in runs)
                return np.where(abs(furthest - further) <= abs(further - value) / 2, abs(furthest - value), 0)
        return 0.0

    def flags(self, point: Point) -> set[Flag]:
        with watching() as flags:
            self(point)
        return flags

    def rests_on_underflow(self, point: Point, value: np.ndarray) -> np.ndarray:
        """The entries of the `value` at a point that change when every result that underflows is NaN instead."""
        with watching() as flags, contextlib.suppress(Exception):

            def spoil(step: Step, _: list[Any], outputs: list[Any]) -> None:
                for i, output in enumerate(outputs):
                    if "underflow" in flags and is_float(step.eqn.outvars[i]):
                        outputs[i] = np.where(abs(output) < np.finfo(float).tiny, np.nan, output)
                flags.clear()

            if self.program:
                spoilt = self.program(*self.inputs(point), observe=spoil)[0]
                return self.kind.project(spoilt.reshape(self.kind.shape)) != value
        return np.ones(value.shape, bool)
