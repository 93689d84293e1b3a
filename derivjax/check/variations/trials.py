"""Tries one variation of the example."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from derivjax.check import display
from derivjax.check.errors import Mismatch, TraceDiffers
from derivjax.check.frontends.arrays import from_tensor, like
from derivjax.check.frontends.jax import DrawsAtRandom, Mode, StaleCache
from derivjax.check.frontends.operation import Survey
from derivjax.check.frontends.timeout import Timeout
from derivjax.check.problem.arguments import is_floating
from derivjax.check.problem.function import Function, is_repeat
from derivjax.check.problem.problem import Claim, Problem, raised_by
from derivjax.check.problem.space import Space, beside, map_domains
from derivjax.check.references.autodiff import exact_reference
from derivjax.check.problem.call import Call, Place, Variation
from derivjax.check.sampling.sizes import Sizes
from derivjax.check.sampling.values import Sampler
from derivjax.check.variations import glance
from derivjax.check.variations.subject import Subject
from derivjax.check.verdict import Examined, Options, examine

_FEW_POINTS = 10  # for a call that a glance has disputed; enough to reach the point where it did
_LEAST_SECONDS = 0.2  # taken for the example's, since another call may have to compile on a busy machine
_MANY_ENTRIES = 500  # at one point, so many show what fewer need two points to show


class Outcome(NamedTuple):
    """A call is "refused" if the function does not take it, and "raises" if only its derivative does not."""

    status: Literal["agrees", "differs", "refused", "raises", "unknown"]
    why: str = ""
    claim: Claim | None = None  # the one that differs, with the point where it does among its examples
    problems: tuple[Problem, ...] = ()
    variation: Variation = Variation()  # as it was last tried
    seconds: float = 0.0  # of processor time


def is_failure(examined: Examined | None) -> bool:
    return examined is not None and examined.report.verdict == "fail"


class Trials:
    """It must be used in the scope in which it was made."""

    def __init__(self, subject: Subject, sizes: Sizes, domain: Any, mode: Mode, options: Options) -> None:
        __tracebackhide__ = True
        self.subject, self.sizes, self.mode, self.options, self._domain = subject, sizes, mode, options, domain
        start = time.monotonic()
        self.problems = [Problem(claim, mode) for claim in subject.claims(sizes.example, domain, mode)]
        self._timeout = Timeout(max(time.monotonic() - start, _LEAST_SECONDS))
        self.has_timed_out = False
        self.rtol = options.rtol  # of a glance

    def _domain_of(self, call: Call) -> Any:
        """An argument that has fallen back to its default takes its domain with it."""
        kept = self.subject.arguments(call).argnums if isinstance(self._domain, tuple) else ()
        if not kept or len(kept) == len(self.problems[0].arguments.argnums):
            return self._domain
        return tuple(d for i, d in zip(self.problems[0].arguments.argnums, self._domain) if i in kept)

    def call(self, variation: Variation) -> Call:
        """Resized arrays are folded into their domains."""
        call = self.sizes.apply(variation) if variation != Variation() else self.sizes.example
        if self._domain is None or not (variation.sizes or variation.batched):
            return call
        arguments, rng, folded = self.subject.arguments(call), np.random.default_rng(0), {}
        places = [place for key in arguments.argnums for place in call.leaves if place.key == key]

        def fold(domain: Any, part: Any) -> None:
            for place in (places[i] for i in jax.tree.leaves(part) if domain and i < len(places)):
                if place in call.arrays and is_floating(leaf := call.arrays[place]):
                    a = np.asarray(from_tensor(leaf))
                    folded[place] = like(
                        domain.around(a.astype(float)).fold(a.astype(float), rng).astype(a.dtype), leaf
                    )

        map_domains(fold, self._domain_of(call), arguments.layout)
        return call.replaced(folded)

    def problems_at(self, variation: Variation) -> list[Problem]:
        call = self.call(variation)
        return [Problem(claim, self.mode) for claim in self.subject.claims(call, self._domain_of(call), self.mode)]

    def survey(self, variation: Variation, outcome: Outcome) -> Survey:
        return self.subject.survey(self.call(variation), outcome.problems[0])

    @property
    def _trusts_traces(self) -> bool:
        """Whether other calls need no real call beside their traces. JAX traces an operation whenever it
        differentiates it, so that is an ordinary call of it; and tensors are never traced."""
        is_faithful = lambda problem: problem.claim.is_operation and problem.f.program and problem.hand.program
        return all(problem.arguments.tensors or is_faithful(problem) for problem in self.problems)

    def _function(self, claim: Claim) -> Function:
        space = Space(claim.arguments, None, held=len(claim.taps))
        why = "" if self._trusts_traces else "one real call is enough"
        return Function(
            claim.f, claim.f_name, claim.arguments, space, self.mode, scalar=False, trusted=True, why_opaque=why
        )

    def values(self, call: Call) -> list[np.ndarray] | None:
        """The function's outputs, or None if it does not take the call."""

        def run() -> list[np.ndarray]:
            f = self._function(claim := next(self.subject.claims(call, None, self.mode)))
            return f.output.split(f(claim.arguments.example))

        found = self._guarded(run)
        return None if isinstance(found, Exception) else found

    def is_same(self, first: list[np.ndarray] | None, second: list[np.ndarray] | None) -> bool:
        if first is None or second is None or [a.shape for a in first] != [a.shape for a in second]:
            return False
        return all(is_repeat(a, b, self.problems[0].f.eps) for a, b in zip(first, second))

    def matters(self, place: Place, value: Any) -> bool:
        """Whether the function's values change with it, at the example or beside it, where no term is zero."""
        example, moved = self.sizes.example, {}
        for p, leaf in example.leaves.items():
            if p.key in self.subject.argnums and is_floating(leaf):
                a = np.asarray(from_tensor(leaf))
                moved[p] = like(beside(a).astype(a.dtype), leaf)
        for call in (example.replaced(moved), example):
            if (before := self.values(call)) is not None:
                return not self.is_same(before, self.values(call.replaced({place: value})))
        return False

    def _guarded(self, work: Callable[[], Any]) -> Any:
        """Its result, or what it raised. A call that is not the user's own may also never end."""
        try:
            return self._timeout.call(work)
        except StaleCache:
            raise
        except Exception as error:
            self.has_timed_out |= isinstance(error, TimeoutError)
            return error.with_traceback(None)

    def shapes(self, variation: Variation) -> str:
        call = self.call(variation)
        shapes = [f"{call.name(place)} {tuple(a.shape)}" for place, a in call.arrays.items()]
        return display.listing(shapes[:6], len(shapes))

    @property
    def hand_name(self) -> str:
        return next((p.claim for p in self.problems if p.kind.order), self.problems[0].claim).hand_name

    def glance(self, variation: Variation, call: Call | None = None) -> Outcome:
        """At the variation's call, or at one like it. Integers that follow a size stay behind if they are refused."""
        outcome = self._glance(variation, call)
        if outcome.status == "refused" and self.sizes.ties and variation.ties and variation.sizes and not call:
            return self.glance(dataclasses.replace(variation, ties=False))
        return outcome._replace(variation=variation)

    def _glance(self, variation: Variation, call: Call | None) -> Outcome:
        def state() -> list[Claim]:
            given = call or self.call(variation)
            return list(self.subject.claims(given, self._domain_of(given), self.mode))

        start = time.process_time()
        if isinstance(claims := self._guarded(state), Exception):
            return Outcome("refused", display.exception(claims))
        problems = ()
        for claim in claims:
            stated = dataclasses.replace(claim, trusted=self._trusts_traces)
            problem = self._guarded(functools.partial(Problem, stated, self.mode))
            if isinstance(problem, DrawsAtRandom):
                return Outcome("unknown", f"{problem}; turn on jax_enable_x64 to check it")
            if isinstance(problem, TimeoutError):
                return Outcome("unknown", "it did not finish")
            if isinstance(problem, Exception):
                status = "raises" if raised_by(problem) or problems else "refused"
                return Outcome(status, display.exception(problem))
            problems += (problem,)
            if (outcome := self._compare(problem, claim, widely=bool(variation.options))).status != "agrees":
                return outcome
        return Outcome("agrees", problems=problems, seconds=time.process_time() - start)

    def _compare(self, problem: Problem, claim: Claim, *, widely: bool) -> Outcome:
        """An option may open a branch of its own, so it is tried more `widely`."""
        sampler, exact = Sampler(problem, self.options.seed), exact_reference(problem)
        heeding = exact_reference(problem, heeds_stops=True) if exact and exact.has_stops and claim.may_stop else None
        points = sampler.ordinary(2 if widely or (exact and problem.space.size < _MANY_ENTRIES) else 1)
        if widely and (far := sampler.inside(4 * sampler.rng.normal(size=problem.space.size), "far")):
            points.append(far)
        is_known = False
        for point in points:
            differs = Outcome("differs", claim=dataclasses.replace(claim, other_examples=[point.x]))
            try:
                problem.confirm(point)
                answer = problem.hand(point)
            except (Mismatch, TraceDiffers):
                return differs
            found = (glance.agrees(problem, reference, point, answer, self.rtol) for reference in (exact, heeding))
            if (agrees := next(found)) is False and not (heeding and next(found)):
                return differs
            is_known |= agrees is not None
        return Outcome("agrees") if is_known else Outcome("unknown", "no reference knows the derivative there")

    def settle(self, outcome: Outcome, *, explain: bool) -> Examined | None:
        """The whole comparison, for a call that differs at a glance. None if it cannot be made."""
        assert outcome.claim
        problem = self._guarded(lambda: outcome.claim and Problem(outcome.claim, self.mode))
        if isinstance(problem, Exception):
            return None
        is_thorough = explain and not (problem.is_large or self.options.points)
        points = _FEW_POINTS * (3 if is_thorough else 1)
        return examine(problem, dataclasses.replace(self.options, points=points, explain=explain))
