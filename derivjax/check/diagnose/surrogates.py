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

_SCALES, _LARGE_SCALES = (1, -1, 0.3, -0.3), (30, -30)  # of the random inputs at which the values are examined
# Relative steps. A bisection is a staircase too, but finer than the first. Rounding to half precision is finer than the
# second, which is for a function whose autodiff does not tell that from a quantiser.
_SHORT_STEP, _LONG_STEP = 1e-4, 2e-2
_SPREADS = (0.01, 0.1, 0.3)  # of the points near the example
_MOST_CHANGES = 0.1  # the share of the values that may cross a jump


def diagnose(failures: Failures) -> Diagnosis | None:
    """Only if that is so for every wrong array: a plain mistake beside a surrogate is still worth naming."""
    claim = failures.record.problem.claim
    parts = failures.wrong_parts or failures.kind.parts  # along one entry, differences may see the mean slope
    is_rule = claim.is_operation or claim.is_part
    if not (is_rule and parts and all(_is_piecewise_constant(failures, part) for part in parts)):
        return None
    names = [part.name for part in parts if part.name and failures.kind.columns]
    where = f" in {display.some_of(names)}" if names else ""
    lines = [
        f"{claim.f_name} is piecewise constant{where}, and {claim.hand_name} is not zero: a surrogate gradient.",
        "To check it, give check_op the function whose derivative it is meant to be, as gradient_of=.",
    ]
    return Diagnosis(Mistake("surrogate", None, failures.path), lines)


def _is_piecewise_constant(failures: Failures, part: Part) -> bool:
    """Whether some values change with this array, and yet a small step in it hardly ever changes them."""
    problem, sampler = failures.record.problem, failures.sampler
    inputs = part.column.span if problem.kind.columns else slice(None)
    outputs = part.row.span if problem.kind.rows else slice(None)
    normal = sampler.normal()

    def points_at(scales: Sequence[float]) -> list[Point]:
        found = []
        for scale in scales:
            x = sampler.example.copy()
            x[inputs] = scale * normal[inputs]
            found.append(sampler.inside(x, "unit"))
        return [point for point in found if point]

    def changed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        here, there = problem.f(first)[outputs], problem.f(second)[outputs]
        return abs(there - here) > problem.f.eps * abs(here)

    moderate = points_at(_SCALES)
    depends = np.any([changed(point.x, sampler.example) for point in (*moderate, *points_at(_LARGE_SCALES))], axis=0)
    if not (moderate and depends.any()):
        return False
    exact = failures.comparator.exact or exact_reference(problem)  # differences may have refuted it
    near = [point for point in (sampler.inside(sampler.near(spread), "near") for spread in _SPREADS) if point]
    tried = [result.point for result in failures.record.results if result.point.generic]
    is_autodiff_flat = exact and not any(np.nan_to_num(exact(p)[part.block]).any() for p in (*moderate, *near, *tried))
    factors = np.ones(problem.space.size)
    factors[inputs] += (_SHORT_STEP if is_autodiff_flat else _LONG_STEP) * sampler.rng.uniform(
        -1, 1, normal[inputs].size
    )
    shares = (np.mean([changed(p.x, factors * p.x)[depends] for p in group]) for group in (moderate, near) if group)
    return all(share <= _MOST_CHANGES for share in shares)
