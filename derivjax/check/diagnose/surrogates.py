"""Recognises a surrogate gradient: a rule that gives a slope to a function which is constant between its jumps."""

from collections.abc import Sequence

import numpy as np

from derivjax.check import display
from derivjax.check.diagnose.failures import Failures
from derivjax.check.diagnose.hypothesis import Diagnosis
from derivjax.check.problem.kinds import Part
from derivjax.check.problem.space import Point
from derivjax.check.references.autodiff import exact_reference
from derivjax.check.report import Mistake

_SCALES = (1, -1, 0.3, -0.3)  # of the random inputs at which the values are examined
_SMALL_SCALES = (1e-3, -1e-3)
_LARGE_SCALES = (30, -30)
# Relative steps. A bisection is a staircase too, but finer than the first. Rounding to half precision is finer than the
# second, which is for a function whose autodiff does not tell that from a quantiser.
_SHORT_STEP, _LONG_STEP = 1e-4, 2e-2
_SPREADS = (0.01, 0.1, 0.3)  # of the points near the example
_MOST_CHANGES = 0.1  # the share of the values that may cross a jump


def diagnose(failures: Failures) -> Diagnosis | None:
    """Only if that is so for every wrong array: a plain mistake beside a surrogate is still worth naming."""
    claim = failures.record.problem.claim
    parts = failures.wrong_parts or failures.kind.parts  # along one entry, differences may see the mean slope
    if not (claim.is_operation and parts and all(_Staircase(failures, part).is_piecewise_constant() for part in parts)):
        return None
    names = [part.name for part in parts if part.name and failures.kind.columns]
    where = f" in {display.some_of(names)}" if names else ""
    lines = [
        f"{claim.f_name} is piecewise constant{where}, and {claim.hand_name} is not zero: a surrogate gradient.",
        "To check it, give check_op the function whose derivative it is meant to be, as gradient_of=.",
    ]
    return Diagnosis(Mistake("surrogate", None, failures.path), lines)


class _Staircase:
    """Examines the values of f as a function of one array."""

    def __init__(self, failures: Failures, part: Part) -> None:
        self._failures, self._part = failures, part
        self._problem, self._sampler = failures.record.problem, failures.sampler
        self._inputs = part.column.span if self._problem.kind.columns else slice(None)
        self._outputs = part.row.span if self._problem.kind.rows else slice(None)
        self._normal = self._sampler.normal()

    def _points_at(self, scales: Sequence[float]) -> list[Point]:
        found = []
        for scale in scales:
            x = self._sampler.example.copy()
            x[self._inputs] = scale * self._normal[self._inputs]
            found.append(self._sampler.inside(x, "unit"))
        return [point for point in found if point]

    def _changed(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        f = self._problem.f
        here, there = f(first)[self._outputs], f(second)[self._outputs]
        return abs(there - here) > f.eps * abs(here)

    def _step(self, points: Sequence[Point]) -> float | None:
        """None if autodiff has a slope at one of these points or of the check's, and can be believed."""
        failures = self._failures
        exact = failures.comparator.exact or exact_reference(self._problem)  # differences may have refuted it
        if exact is None:
            return _LONG_STEP
        tried = [result.point for result in failures.record.results if result.point.generic]
        slopes = (exact(point)[self._part.block] for point in (*points, *tried, *self._points_at(_SMALL_SCALES)))
        if not any(np.nan_to_num(slope).any() for slope in slopes):
            return _SHORT_STEP
        is_autodiff_wrong = any(result.remark == "autodiff" for result in failures.results)
        return _LONG_STEP if is_autodiff_wrong else None

    def is_piecewise_constant(self) -> bool:
        """Whether some values change with the array, and yet a small step in it hardly ever changes them."""
        sampler, moderate = self._sampler, self._points_at(_SCALES)
        far_apart = (*moderate, *self._points_at(_LARGE_SCALES))
        depends = np.any([self._changed(point.x, sampler.example) for point in far_apart], axis=0)
        if not (moderate and depends.any()):
            return False
        near = [point for point in (sampler.inside(sampler.near(spread), "near") for spread in _SPREADS) if point]
        step = self._step([*moderate, *near])
        if step is None:
            return False
        factors = np.ones(self._problem.space.size)
        factors[self._inputs] += step * sampler.rng.uniform(-1, 1, factors[self._inputs].size)

        def share_changed(points: Sequence[Point]) -> float:
            return float(np.mean([self._changed(point.x, factors * point.x)[depends] for point in points]))

        return all(share_changed(points) <= _MOST_CHANGES for points in (moderate, near) if points)
