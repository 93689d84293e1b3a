"""The calls that a check can make of its subject: the example, and its variations."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from derivjax.check import display
from derivjax.check.arrays import from_tensor, is_floating, like
from derivjax.check.caching import cached_property
from derivjax.check.compare.results import PointResult
from derivjax.check.frontends.jax import Mode, StaleCache
from derivjax.check.frontends.timeout import Timeout
from derivjax.check.problem.agreement import is_repeat
from derivjax.check.problem.call import Call, Place, Variation
from derivjax.check.problem.function import Function
from derivjax.check.problem.problem import Claim, Problem, raised_by
from derivjax.check.problem.space import Space, beside, map_domains
from derivjax.check.problem.subject import FixedClaims, Subject
from derivjax.check.raised import Raised
from derivjax.check.reasons import Caveat
from derivjax.check.sampling.options import Variable
from derivjax.check.sampling.sizes import Sizes

Result = TypeVar("Result")
Excuse = Callable[[PointResult], Caveat | None]  # why a failure is no evidence of a mistake

_FAR = 4  # times the example, or times 1 if that is larger
_LEAST_SECONDS = 0.2  # taken for the example's time, since another call may have to compile on a busy machine


def _across(array: np.ndarray) -> np.ndarray:
    near = beside(array)
    return -_FAR * near / min(1, abs(near).max())


class PreparedCall(NamedTuple):
    """A variation, with those of its claims that could be made ready. If not all could, `raised` says why."""

    variation: Variation
    call: Call | None
    problems: Sequence[Problem]
    raised: Raised | None = None
    is_refused: bool = False  # whether the function itself raised it, and not its derivative


class Calls:
    """It must be used in the scope in which it was made. Making it runs the example, and raises what that raises.

    `variable` has the other values to try. Unless it `varies`, nothing about the call is changed, not even its layout.
    """

    def __init__(
        self, subject: Subject, sizes: Sizes, variable: Variable, domain: Any, mode: Mode, *, varies: bool
    ) -> None:
        __tracebackhide__ = True
        self.subject, self.sizes, self.varies = subject, sizes, varies
        self.options, self.held = variable
        self.domain, self.mode = domain, mode
        self.unchecked: list[str] = []  # what the subject leaves out
        self.excuse: Excuse | None = None  # asked about the first difference at the example's call
        self.has_timed_out = False
        self.has_device_kernel = False  # whether the subject runs one of the user's on an accelerator
        self._may_trace = True
        start = time.monotonic()
        self.example = self._prepare_example()
        self._timeout = Timeout(max(time.monotonic() - start, _LEAST_SECONDS))

    @staticmethod
    def of_claims(claims: Sequence[Claim], domain: Any, mode: Mode) -> "Calls":
        __tracebackhide__ = True
        return Calls(FixedClaims(claims), Sizes(Call((), None, ()), {}, ()), Variable(), domain, mode, varies=False)

    def _prepare_example(self) -> PreparedCall:
        __tracebackhide__ = True
        call = self.sizes.example
        problems = [self.problem(claim) for claim in self.subject.claims(call, self.domain, self.mode)]
        return PreparedCall(Variation(), call, problems)

    def problem(self, claim: Claim) -> Problem:
        __tracebackhide__ = True
        return Problem(claim, self.mode, may_trace=self._may_trace)

    def stop_tracing(self) -> None:
        """From now on, every value comes from a real call."""
        self._may_trace = False
        self.example = self._prepare_example()

    @property
    def hand_name(self) -> str:
        """That of the first claim about a derivative, as against a value."""
        problems = self.example.problems
        return next((problem for problem in problems if problem.kind.order), problems[0]).claim.hand_name

    def call(self, variation: Variation) -> Call:
        """Resized arrays are folded into their domains."""
        if variation == Variation():
            return self.sizes.example
        call = self.sizes.apply(variation)
        if self.domain is None or not variation.resizes:
            return call
        arguments, rng, folded = self.subject.arguments(call), np.random.default_rng(0), {}
        places = [place for key in arguments.argnums for place in call.leaves if place.key == key]

        def fold(domain: Any, leaf_numbers: Any) -> None:
            if not domain:
                return
            for place in (places[i] for i in jax.tree.leaves(leaf_numbers) if i < len(places)):
                if place in call.arrays and is_floating(call.arrays[place]) and self.subject.differentiates(place):
                    array = np.asarray(from_tensor(call.arrays[place]))
                    inside = domain.around(array.astype(float)).fold(array.astype(float), rng)
                    folded[place] = like(inside.astype(array.dtype), call.arrays[place])

        map_domains(fold, self._domain_of(call), arguments.layout)
        return call.replaced(folded)

    def _domain_of(self, call: Call) -> Any:
        """An argument that has fallen back to its default takes its domain with it."""
        if not isinstance(self.domain, tuple):
            return self.domain
        kept, given = self.subject.arguments(call).argnums, self.example.problems[0].arguments.argnums
        if len(kept) == len(given):
            return self.domain
        return tuple(domain for argnum, domain in zip(given, self.domain) if argnum in kept)

    def prepare(self, variation: Variation, call: Call | None = None, *, in_full: bool = False) -> PreparedCall:
        """Makes the variation's claims ready to be tried, at its own call unless another `call` is given. Only
        `in_full` is each trace compared with real calls."""
        prepared = self._prepare(variation, call, skips_real_calls=self._trusts_traces and not in_full)
        moves_integers = self.sizes.ties and variation.ties and variation.sizes
        if prepared.is_refused and moves_integers and call is None:  # they may not stand for sizes after all
            return self.prepare(dataclasses.replace(variation, ties=False), in_full=in_full)
        return prepared

    def _prepare(self, variation: Variation, call: Call | None, *, skips_real_calls: bool) -> PreparedCall:
        def state_claims() -> tuple[Call, list[Claim]]:
            made = call or self.call(variation)
            return made, list(self.subject.claims(made, self._domain_of(made), self.mode))

        stated = self._guarded(state_claims)
        if isinstance(stated, Raised):
            return PreparedCall(variation, None, (), stated, is_refused=True)
        made, claims = stated
        problems: list[Problem] = []
        for claim in claims:
            problem = self._guarded(
                lambda claim=claim: self.problem(
                    dataclasses.replace(claim, skips_real_calls=skips_real_calls or claim.skips_real_calls)
                )
            )
            if isinstance(problem, Raised):
                is_refused = not (problems or raised_by(problem.error))
                return PreparedCall(variation, made, problems, problem, is_refused)
            problems.append(problem)
        return PreparedCall(variation, made, problems)

    @property
    def _trusts_traces(self) -> bool:
        """Whether other calls need no real call beside their traces. JAX traces an operation whenever it
        differentiates it, so that is an ordinary call of it; and tensors are never traced."""

        def is_trusted(problem: Problem) -> bool:
            is_traced_operation = problem.claim.is_operation and problem.f.program and problem.hand.program
            return bool(is_traced_operation) or not problem.arguments.framework.can_trace

        return all(map(is_trusted, self.example.problems))

    def _guarded(self, work: Callable[[], Result]) -> Result | Raised:
        """Its result, or what it raised. A call that is not the user's own may also never end."""
        try:
            return self._timeout.call(work)
        except StaleCache:
            raise
        except Exception as error:
            self.has_timed_out |= isinstance(error, TimeoutError)
            self.require_working_device()
            return Raised.of(error)

    def require_working_device(self) -> None:
        self.example.problems[0].arguments.framework.require_working_device()

    def values(self, call: Call) -> list[np.ndarray] | None:
        """The function's outputs, or None if it does not take the call."""

        def outputs() -> list[np.ndarray]:
            claim = next(self.subject.claims(call, None, self.mode))
            arguments, space = claim.arguments, Space(claim.arguments, None, held=len(claim.taps))
            why = "" if self._trusts_traces else "one real call is enough"
            f = Function(
                claim.f, claim.f_name, arguments, space, self.mode, scalar=False, skips_real_calls=True, why_opaque=why
            )
            return f.output.split(f.at_example)

        found = self._guarded(outputs)
        return None if isinstance(found, Raised) else found

    def is_same(self, first: list[np.ndarray] | None, second: list[np.ndarray] | None) -> bool:
        """Whether two results of `values` exist, and are equal but for rounding."""
        if first is None or second is None or [a.shape for a in first] != [a.shape for a in second]:
            return False
        eps = self.example.problems[0].f.eps
        return all(is_repeat(a, b, eps) for a, b in zip(first, second))

    def matters(self, place: Place, value: Any, given: Mapping[Place, Any] = {}) -> bool:
        """Whether the function's values change with this one, at any of a few calls. `given` are other options."""
        for call, before in self._calls_beside_example:
            if given:
                call = call.replaced(given)
                before = self.values(call)
            if not self.is_same(before, self.values(call.replaced({place: value}))):
                return True
        return False

    @cached_property
    def _calls_beside_example(self) -> list[tuple[Call, list[np.ndarray] | None]]:
        """With their values. At the first no term is zero. The second has the other signs, and passes thresholds. If
        the function takes neither, there is the example."""
        example, found = self.sizes.example, []
        varied = {p: leaf for p, leaf in example.leaves.items() if self.subject.differentiates(p) and is_floating(leaf)}
        arrays = {place: np.asarray(from_tensor(leaf)) for place, leaf in varied.items()}
        for move in (beside, _across) if self.domain is None else (beside,):
            moved = {place: like(np.asarray(move(a)).astype(a.dtype), varied[place]) for place, a in arrays.items()}
            call = example.replaced(moved)
            values = self.values(call)
            if values is not None:
                found.append((call, values))
        return found or [(example, self.values(example))]

    def shapes(self, variation: Variation) -> str:
        """As a message lists them."""
        call = self.call(variation)
        shapes = [f"{call.name(place)} {tuple(array.shape)}" for place, array in call.arrays.items() if array.shape]
        return display.listing(shapes[:6], len(shapes))
