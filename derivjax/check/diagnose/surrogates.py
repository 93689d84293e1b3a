"""Recognises a surrogate gradient: a rule that gives a slope to a function which is constant between its jumps."""

import numpy as np

from derivjax.check import display
from derivjax.check.compare.results import Compared
from derivjax.check.diagnose.failures import Failures
from derivjax.check.diagnose.hypothesis import Diagnosis
from derivjax.check.problem.kinds import Part
from derivjax.check.report import Mistake

_POINTS = 3
_SMALL_STEP = 1e-6  # relative
_SCALES = (1, -1, 30, -30)  # of the random inputs among which a jump is sought


def diagnose(failures: Failures) -> Diagnosis | None:
    """Only if that is so for every wrong array: a plain mistake beside a surrogate is still worth naming."""
    claim, parts = failures.record.problem.claim, failures.wrong_parts
    is_rule = claim.is_operation or claim.is_part
    if not (is_rule and parts and all(_is_flat(failures, part) and _jumps(failures, part) for part in parts)):
        return None
    names = [part.name for part in parts if part.name and failures.kind.columns]
    where = f" in {display.some_of(names)}" if names else ""
    lines = [
        f"{claim.f_name} is piecewise constant{where}, and {claim.hand_name} is not zero: a surrogate gradient.",
        "To check it, give check_op the function whose derivative it is meant to be, as gradient_of=.",
    ]
    return Diagnosis(Mistake("surrogate", None, failures.path), lines)


def _is_flat(failures: Failures, part: Part) -> bool:
    """Whether the true derivative of this array is zero. At a large input, or between fine steps, differences give the
    mean slope of a staircase. So autodiff is asked first, and then only ordinary points."""
    record, exact = failures.record, failures.comparator.exact
    ordinary = [r for r in record.results if isinstance(r, Compared) and r.point.ordinary and r.point.generic]
    failing = [result for result in ordinary if result.fails]
    is_autodiff_flat = exact and not any(exact(result.point)[part.block].any() for result in ordinary[:_POINTS])
    if is_autodiff_flat and failing and _has_wide_stairs(failures, part):
        return True
    tables = [table for table in failures.wrong if table.point.generic and table.point.ordinary]
    if not tables or any((abs(table.truth) > table.tolerance)[part.block].any() for table in tables):
        return False
    by_values = (r for r in ordinary if not r.dispute and any(c.reading.source != "exact" for c in r.comparisons))
    return not any((abs(result.claim.value) > result.tolerance)[part.block].any() for result in by_values)


def _has_wide_stairs(failures: Failures, part: Part) -> bool:
    """Whether a small step leaves the values exactly as they are. A bisection is a staircase too, but a far finer."""
    problem, sampler = failures.record.problem, failures.sampler
    inputs = part.column.span if problem.kind.columns else slice(None)
    point = sampler.inside(sampler.near(0.3), "near")
    if point is None:
        return False
    x = point.x.copy()
    x[inputs] *= 1 + _SMALL_STEP
    outputs = part.row.span if problem.kind.rows else slice(None)
    return bool(np.mean(problem.f(x)[outputs] == problem.f(point.x)[outputs]) > 0.9)


def _jumps(failures: Failures, part: Part) -> bool:
    """Whether the values change with this array all the same."""
    problem, sampler = failures.record.problem, failures.sampler
    inputs = part.column.span if problem.kind.columns else slice(None)
    outputs = part.row.span if problem.kind.rows else slice(None)
    for scale in _SCALES:
        x = sampler.example.copy()
        x[inputs] = scale * sampler.normal()[inputs]
        change = (problem.f(problem.space.fold(x, sampler.rng)) - problem.f.at_example)[outputs]
        if (abs(change) > problem.f.eps**0.5 * abs(problem.f.at_example[outputs])).any():
            return True
    return False
