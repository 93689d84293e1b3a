"""The property that a backward pass, run in the example's own types, errs by no more than those types explain.

`MatchesReference` measures a formula's rounding and allows it, however large. This asks whether it had to be so large.
The norm of each gradient's error may be the largest of four: a fixed share of its own norm; a few roundings of its
usual norm, if its terms cancel; the error of plain autodiff in the same types; and what rounding the inputs does to
the true gradient. The last does not count at the example itself, if there is plain autodiff to go by.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from derivjax.check.arrays import from_tensor
from derivjax.check.compare.tolerance import SAFETY, of_a_long_sum
from derivjax.check.engine.outcomes import Agrees, Case, Differs, Outcome, Rejected, Unknown
from derivjax.check.engine.properties.runs import outcome_of_exception
from derivjax.check.engine.spec import Options
from derivjax.check.engine.violations import CrashesWhen, Imprecise
from derivjax.check.jaxpr.primitives import eps_of
from derivjax.check.problem.operation import OperationAtCall
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.raised import Raised
from derivjax.check.reasons import Caveat, Reason
from derivjax.check.references.autodiff import exact_reference
from derivjax.check.references.estimate import Field
from derivjax.check.sampling.sampler import Sampler

_ZERO = 1e-5  # of the largest gradient: one that cancels to less, as a bias before a norm does, has no digits to lose
_LOST = 0.25  # a share that no rounding explains, in a gradient that is not much smaller than usual
_USUAL = 1 / 16  # a gradient below this share of its usual size may have cancelled
_POINTS = 3  # it must be too large at each, since one rounding may happen to move a maximum


class PreciseInOwnType:
    """`problem` is the claim about the backward pass. Only for the example itself are its own ties tried too."""

    def __init__(
        self, at_call: OperationAtCall, problem: Problem, options: Options, *, is_example: bool, guesses_sizes: bool
    ) -> None:
        self._guesses_sizes = guesses_sizes
        self._at_call, self._problem, self._options, self._is_example = at_call, problem, options, is_example
        self._sampler = Sampler(problem, options.seed)

    def category(self, case: Case) -> str:
        return "precision"

    def test(self, case: Case) -> Outcome:
        truth = self._truth()
        if truth is None:
            return Unknown(Caveat(Reason.NO_FLOAT64), condition="the type is less precise than float64")
        lost = None
        if self._is_example:
            lost = self._lost_at_the_example()
        if lost:
            return self._failure(self._problem.space.example, lost)
        try:
            return self._test_at(truth, self._as_given()) or self._test_at(truth, self._near_points()) or Agrees()
        except Exception as error:
            x, when = self._problem.space.example, "the types are the example's"
            found = CrashesWhen(self._at_call, x, when, "precision", Raised.of(error))
            return outcome_of_exception(found, self._problem.mode, guesses_sizes=self._guesses_sizes)

    def _truth(self) -> Field | None:
        """The gradient in float64: the backward pass's own, which has been checked, or else autodiff's."""
        problem = self._problem
        if problem.mode.wide or problem.hand.interpreted:
            return lambda point: problem.hand(point).claim
        exact = exact_reference(problem)
        return None if exact is None or exact.has_stops else exact

    def _failure(self, x: np.ndarray, name: str, error: float | None = None, allowed: float = 0.0) -> Differs:
        dtype = min((leaf.dtype for leaf in self._problem.space.layout.leaves), key=lambda dtype: dtype.itemsize)
        return Differs(violation=Imprecise(self._at_call, x, name, dtype, self._problem.mode.wide, error, allowed))

    def _near_points(self) -> Iterator[Point | None]:
        for _ in range(_POINTS):
            yield self._sampler.inside(self._sampler.near(0.3), "near", narrow=True)

    def _as_given(self) -> Iterator[Point]:
        """A half-precision example, with several cotangents. No other point keeps its offsets and its equal rows."""
        if self._is_example and self._problem.arguments.varied_eps > eps_of(np.float32):
            for _ in range(_POINTS):
                yield self._sampler.point(self._problem.space.example, "example", narrow=True)

    def _test_at(self, truth: Field, points: Iterator[Point | None]) -> Differs | Rejected | None:
        """None unless one gradient is too wrong at all of the points."""
        least: dict[str, tuple[float, float]] | None = None
        x = self._problem.space.example
        for point in points:
            if point is None:
                return Rejected()
            found, x = self._excessive_errors(truth, point), point.x
            if least is None:
                least = found
            else:
                least = {name: min(least[name], found[name]) for name in least if name in found}
            if not least:
                break
        if not least:
            return None
        name, (error, allowed) = next(iter(least.items()))
        return self._failure(x, name, error, allowed)

    def _norms(self, gradient: np.ndarray) -> np.ndarray:
        """One for each array."""
        blocks = (gradient[part.column.span] for part in self._problem.kind.parts)
        return np.array([np.linalg.norm(np.nan_to_num(block, nan=np.inf)) for block in blocks])

    def _excessive_errors(self, truth: Field, point: Point) -> dict[str, tuple[float, float]]:
        """For each gradient that errs too much, its error and what is allowed, both relative to its norm."""
        problem, at_call, kind = self._problem, self._at_call, self._problem.kind
        cotangents = at_call.cotangents(point.seed, biased=True)
        arrays = [np.asarray(from_tensor(cotangent)) for cotangent in cotangents]
        probe = problem.f.output.join(arrays if kind.is_conjugated else [array.conj() for array in arrays])
        point = point._replace(probe=probe, narrow=False)
        true = truth(point)[0]
        largest_float = min(float(jnp.finfo(leaf.dtype).max) for leaf in problem.space.layout.leaves)
        if not (abs(true) < largest_float / 2).all():
            return {}

        def errors(reference: Any = None, *, plain: bool = False) -> np.ndarray:
            found = at_call.operation.rounded_pullback(at_call.applied(point.x, reference), cotangents, plain=plain)
            gradient = kind.project(kind.assemble([[from_tensor(array) for array in found]]))[0]
            return self._norms(problem.space.tangent(gradient, point.x) - true)

        error, size = errors(), self._norms(true)
        eps = max(problem.arguments.eps, at_call.survey.eps)
        rtol = max(of_a_long_sum(eps), self._options.rtol, problem.least_rtol)
        allowed = np.where(size > _ZERO * size.max(), rtol * size, np.inf)
        if (error > allowed).any():
            allowed = np.maximum(allowed, SAFETY * eps * self._usual_norms(truth, point))
            is_exact_input = False
            with contextlib.suppress(Exception):  # a kernel has no plain autodiff
                allowed = np.maximum(allowed, SAFETY * errors(at_call.subject.reference, plain=True))
                is_exact_input = point.kind == "example"
            if not is_exact_input:
                allowed = np.maximum(allowed, SAFETY * self._norms(truth(self._rounded(point))[0] - true))
        return {kind.parts[i].name: (error[i] / size[i], allowed[i] / size[i]) for i in np.flatnonzero(error > allowed)}

    def _usual_norms(self, truth: Field, point: Point) -> np.ndarray:
        """At inputs of size 1. A formula such as 1 - tanh(x)^2 keeps the roundings of that size in its tail."""
        usual = self._sampler.inside(self._sampler.normal(), "unit")
        if usual is None:
            return np.zeros(len(self._problem.kind.parts))
        return np.nan_to_num(self._norms(truth(usual._replace(probe=point.probe, narrow=False))[0]), posinf=0)

    def _rounded(self, point: Point) -> Point:
        """With each entry of the input and of the cotangent moved by up to one rounding."""
        rng, eps = point.rng(), self._problem.arguments.eps
        moved = lambda array: array * (1 + eps * rng.uniform(-1, 1, array.shape))
        return point._replace(x=self._problem.space.fold(moved(point.x), rng), probe=moved(point.probe))

    def _lost_at_the_example(self) -> str | None:
        """The example's own ties are in no other point, and rounding may pick any of their subgradients. But all of
        those have one slope as the example is scaled. This names a gradient that has lost most of it."""
        problem = self._problem
        near = None
        if problem.has_narrow_pass:
            near = self._sampler.inside(self._sampler.near(0.3), "near")
        if near is None:
            return None
        example = near._replace(x=problem.space.example, kind="example")
        narrow, wide, usual = (
            problem.hand(point).claim[0] * problem.space.outward(point.x)
            for point in (example._replace(narrow=True), example, near)
        )
        for part in problem.kind.parts:
            span = part.column.span
            size, error = abs(wide[span]).sum(), abs(np.sum(narrow[span] - wide[span]))
            has_its_usual_size = size > _USUAL * abs(usual[span]).sum()
            is_above_rounding = _LOST * size > _ZERO * abs(usual).sum()
            if has_its_usual_size and is_above_rounding and error > _LOST * size:
                return part.name
        return None
