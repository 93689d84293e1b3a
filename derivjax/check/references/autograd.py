"""The reference that gives every entry at once for a function of tensors."""

import contextlib
from typing import Any

import numpy as np

from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.references.exact import Exact

_MOST_PASSES = 256  # backward passes for one point; differences test a larger matrix in a few directions


class Autograd(Exact):
    """PyTorch's autograd through the plain operations of f. Like `Autodiff`, it ignores the user's own rules."""

    def __init__(self, problem: Problem, example: Point, *, heeds_stops: bool) -> None:
        super().__init__(problem)
        self.heeds_stops, kind = heeds_stops, self.kind
        self._is_forward = kind.columns is None or kind.shape[0] > kind.shape[1]
        rows, columns = kind.shape
        if self._is_forward or kind.one_at_a_time:
            self._passes = columns
        else:
            self._passes = rows
        if self._passes > _MOST_PASSES or (kind.is_elementwise and kind.order > 1):
            raise NotImplementedError("too many backward passes")
        self._derivative(example)

    def _derivative(self, point: Point) -> np.ndarray:
        f, kind = self._problem.f, self.kind

        def prepare(x: Any) -> Any:
            call = f.prepared(x, f.style)
            return lambda: f.output.pick(call())

        plain = self._problem.arguments.framework.eager_autodiff(f.style, heeds_stops=self.heeds_stops)
        found = plain.products(prepare, point.x, kind.order, self._vectors(point), self._is_forward)
        self.has_stops |= plain.has_stops
        if kind.one_at_a_time:
            return np.diag(found)[None]
        return found.T if self._is_forward else found

    def _vectors(self, point: Point) -> Any:
        """One for each pass."""
        if self.kind.probed:
            return [point.probe]
        if self.kind.is_elementwise:
            return [np.ones(len(point.x))]
        return np.eye(self._passes)

    def __call__(self, point: Point) -> np.ndarray:
        with contextlib.suppress(Exception):
            if self._problem.space.admits(point.x):
                return self.kind.project(self._problem.f.in_time(lambda: self._derivative(point)))
        return np.full(self.kind.shape, np.nan)
