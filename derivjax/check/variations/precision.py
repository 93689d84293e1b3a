"""Whether a backward pass, run in the example's own types, errs by more than those types explain.

The comparison measures a formula's rounding and allows it, however large. This asks whether it had to be so large. For
each gradient, the norm of its error may be the largest of three: a fixed share of its own norm; what rounding the
inputs does to the true gradient; and the error of plain autodiff in the same types.
"""

import contextlib
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from derivjax.check import display
from derivjax.check.frontends.arrays import from_tensor
from derivjax.check.frontends.operation import Survey
from derivjax.check.jaxpr.primitives import EPS
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.references.autodiff import exact_reference
from derivjax.check.report import Mistake, Report
from derivjax.check.problem.call import Call
from derivjax.check.sampling.values import Sampler
from derivjax.check.variations.attempts import Attempts, Found
from derivjax.check.variations.passes import BACKWARD, AtCall, Passes, gradient_name

_LONG_SUMS = 3e-4  # what thousands of float32 terms lose when they are added one by one, which is a fair way to add
_MARGIN = 4  # times the effect of rounding the inputs, or the error of plain autodiff
_ZERO = 1e-5  # of the largest gradient: one that cancels to less, as a bias before a norm does, has no digits to lose
_LOST = 0.25  # a share that no rounding explains, in a gradient that is not much smaller than usual
_POINTS = 3  # it must be too large at each, since one rounding may happen to move a maximum


class _Excess(NamedTuple):
    error: float  # both relative to the gradient's norm
    allowed: float


def _too_large(
    passes: Passes, at: AtCall, problem: Problem, truth: Any, point: Point, rtol: float
) -> dict[str, _Excess]:
    kind, cotangents, eps = problem.kind, at.cotangents(point.seed, biased=True), problem.arguments.eps
    numbers = [np.asarray(from_tensor(v)) for v in cotangents]
    probe = problem.f.output.join(numbers if kind.is_conjugated else [v.conj() for v in numbers])
    point, rng = point._replace(probe=probe, narrow=False), point.rng()
    true = truth(point)[0]
    if not (abs(true) < min(float(jnp.finfo(leaf.dtype).max) for leaf in problem.space.layout.leaves) / 2).all():
        return {}
    norms = lambda a: np.array([np.linalg.norm(np.nan_to_num(a[part.block[1]], nan=np.inf)) for part in kind.parts])

    def errors(reference: Any = None, *, plain: bool = False) -> np.ndarray:
        found = passes.operation.rounded_pullback(at.applied(point.x, reference), cotangents, plain=plain)
        return norms(kind.project(kind.assemble([list(map(from_tensor, found))]))[0] - true)

    error, size = errors(), norms(true)
    allowed = np.where(size > _ZERO * size.max(), rtol * size, np.inf)
    if (error > allowed).any():
        rounded = lambda a: a * (1 + eps * rng.uniform(-1, 1, a.shape))
        moved = truth(point._replace(x=problem.space.fold(rounded(point.x), rng), probe=rounded(probe)))[0]
        allowed = np.maximum(allowed, _MARGIN * norms(moved - true))
        with contextlib.suppress(Exception):  # a kernel has no plain autodiff
            allowed = np.maximum(allowed, _MARGIN * errors(passes.reference, plain=True))
    found = zip(kind.parts, error / size, allowed / size)
    return {part.name: _Excess(error, allowed) for part, error, allowed in found if error > allowed}


def _lost_at_the_example(problem: Problem, seed: int) -> str | None:
    """The example's own ties are in no other point, and rounding may pick any of their subgradients. But all of those
    have one slope as the example is scaled. This names a gradient that has lost most of it."""
    sampler = Sampler(problem, seed)
    if not problem.mode.wide or (near := sampler.inside(sampler.near(0.3), "near")) is None:
        return None
    example = near._replace(x=problem.space.example, kind="example")
    points = example._replace(narrow=True), example, near
    narrow, wide, usual = (problem.hand(point).claim[0] * problem.space.outward(point.x) for point in points)
    for part in problem.kind.parts:
        span = part.column.span
        size, error = abs(wide[span]).sum(), abs(np.sum(narrow[span] - wide[span]))
        if size > _LOST**2 * abs(usual[span]).sum() and error > _LOST * size > _ZERO * abs(usual).sum():
            return part.name
    return None


def _failure(name: str, what: str, why: str, survey: Survey, args: tuple[Any, ...], seed: int) -> Found:
    source = survey.sources.get(name) or survey.sources.get("")
    mistake, details = Mistake("precision", None, name, display.place(source)), (why, *display.quote(source))
    return Found(
        Report("fail", f"{gradient_name(name)} {what}", details, mistake=mistake, counterexample=args, seed=seed)
    )


def check_precision(attempts: Attempts, passes: Passes, call: Call, problem: Problem, when: list[str]) -> None:
    """Raises `Found` if it does."""
    options, at = attempts.trials.options, AtCall(passes, call)
    if problem.arguments.eps == EPS:
        return
    is_wide = problem.mode.wide or problem.hand.interpreted
    exact = None if is_wide else exact_reference(problem)
    if not is_wide and (exact is None or exact.has_stops):
        return attempts.leave_out(
            [*when, "the type is narrow"], "its precision, with nothing in float64 to measure it by; pass reference="
        )
    survey, sampler, found = passes.survey(call), Sampler(problem, options.seed), []
    rtol = max(max(problem.arguments.eps, survey.eps) ** 0.75, _LONG_SUMS, options.rtol)
    dtype = min((leaf.dtype for leaf in problem.space.layout.leaves), key=lambda dtype: dtype.itemsize)
    cause = " It is right in float64: a long sum, a count or a cancellation needs a wider type." * problem.mode.wide
    given = next(each for each in attempts.trials.problems if each.claim.hand_name == BACKWARD)
    if call is attempts.trials.sizes.example and (name := _lost_at_the_example(given, options.seed)):
        raise _failure(name, f"is lost in {dtype} at the example", cause.strip(), survey, call.args, options.seed)
    point, names = None, []
    for _ in range(_POINTS):
        if (point := sampler.inside(sampler.near(0.3), "near", narrow=True)) is None:
            return None
        try:
            found.append(_too_large(passes, at, problem, exact or (lambda p: problem.hand(p).claim), point, rtol))
        except Exception as error:
            return attempts.leave_out(
                [*when, "the types are the example's"], f"only {BACKWARD} raises {display.exception(error)}"
            )
        if not (names := [name for name in found[0] if all(name in each for each in found)]):
            attempts.counts["precision"] += 1
            return None
    assert point
    error, allowed = min(each[names[0]] for each in found)
    what = (f"errs by {100 * error:.2g}%" if error < 1 else "is lost") + f" in {dtype}"
    why = f"That type explains an error of {100 * allowed:.2g}% of its norm.{cause}"
    what += f" when {' and '.join(when)}" * bool(when)
    raise _failure(names[0], what, why, survey, at.args(point.x), options.seed)
