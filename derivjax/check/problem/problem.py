"""A claim, and the same made ready to be tried."""

import contextlib
import enum
import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from derivjax.check import clock
from derivjax.check.caching import cached_property
from derivjax.check.errors import InputError, Mismatch, TraceDiffers, Unrepeatable
from derivjax.check.frontends.jax import Mode
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.primitives import EPS
from derivjax.check.problem.agreement import unfaithful
from derivjax.check.problem.analytic import AnalyticDerivative, HowToRun
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.coarse_products import FLOAT32_EPS, may_be_in_tf32, measured_eps
from derivjax.check.problem.function import Function
from derivjax.check.problem.kinds import DerivativeKind
from derivjax.check.problem.overwrites import HeldArrays
from derivjax.check.problem.space import Point, Space, beside

LARGE = 100_000  # entries of the input or of the claim
HUGE = 2**20  # entries of the input
# The relative bias that the usual tolerance of an ODE solver or a root finder leaves in a slope. It is smooth, so
# values alone cannot tell it from a mistake of that size.
SOLVER_BIAS = 1e-4
LARGEST_BIAS = 100 * SOLVER_BIAS  # at any one point
_MORE_TURNS = 2
_RAISED_BY = "_derivjax_raised_by"


class Size(enum.IntEnum):
    SMALL = 0
    LARGE = 1  # gets fewer points
    HUGE = 2  # gets a few points, and nothing that takes dozens of arrays unless the two sides differ


@dataclass(frozen=True)
class Claim:
    """That `hand` is the derivative of `f`, of this kind."""

    f: Callable[..., Any]
    hand: Callable[..., Any]
    f_name: str
    hand_name: str
    arguments: Arguments
    kind: type[DerivativeKind]
    domain: Any = None
    interpreted: bool = False  # whether `hand` may run from its jaxpr
    skips_real_calls: bool = False  # use both jaxprs without comparing them with direct calls
    may_stop: bool = True  # whether a `stop_gradient` or `detach` in `f` may be meant to change its derivative
    marked: Collection[str] = ()  # the arrays that need a gradient: no stop may be meant to take all of it
    probe_name: str = "v"
    other_examples: Sequence[np.ndarray] = ()  # flat points that matter as much as the example
    taps: Sequence[str] = ()  # the names of the last argument's leaves, in the order of the backward pass
    matrix: Callable[..., Any] | None = None  # the user's function, if that gives a sparse matrix or an operator
    is_transposed: bool = False  # whether `hand` is a product with the transpose of that
    returns_both: bool = False  # whether `f` and `hand` are two halves of what one function returns
    is_operation: bool = False  # whether a framework differentiates `f`, and `hand` is what that gives
    ties_widths: bool = False  # whether `f` must run in the types of `hand`, as when they draw random numbers
    may_multiply: bool = True  # whether they may have a matrix product
    path: str = ""  # what a mistake's `path` is, if not the wrong array's


class Problem:
    """It must be used in the scope in which it was made."""

    def __init__(self, claim: Claim, mode: Mode, *, may_trace: bool = True) -> None:
        __tracebackhide__ = True
        self.claim, self.mode, self.arguments = claim, mode, claim.arguments
        self.space = Space(claim.arguments, claim.domain, held=len(claim.taps))
        self._may_trace = may_trace  # False once a trace has differed from a real call
        self.held = HeldArrays(claim.arguments.unvaried())
        try:
            self._prepare()
        except Unrepeatable:
            written = self.held.overwritten()
            if not written:
                raise
            self.held.restore()
            raise InputError(
                f"{claim.f_name} or {claim.hand_name} overwrites {written[0]}, and so differs between two calls. "
                "That array has been put back. Work on a copy of it."
            ) from None
        self.has_coarse_products = False  # whether they cost two digits or more
        if claim.may_multiply and may_be_in_tf32(self.arguments):
            with contextlib.suppress(Mismatch):  # the first point will report it
                self._allow_for_coarse_products()
        self.least_rtol = max(self.arguments.framework.least_rtol, self.space.rounding_of_charts)
        if self.iterates:
            self.least_rtol = max(self.least_rtol, SOLVER_BIAS)
        # Whether points are tried in the example's own types as well as in float64. For a solver or a slow loop in JAX
        # each would be traced anew, so those types are left to the test of precision.
        is_too_costly = self.has_costly_calls and (self.iterates or clock.is_slow())
        self.has_narrow_pass = mode.wide and self.arguments.eps > EPS and not is_too_costly

    def _allow_for_coarse_products(self) -> None:
        rng = np.random.default_rng(0)
        x = self.space.fold(beside(self.space.example), rng)
        probe, inward = self.kind.draw(x, rng), -self.space.outward(x)

        def claim_at(step: float) -> np.ndarray:
            return self.hand(Point(x + step * inward, "near", (1 - step) * probe, narrow=True)).claim

        entries = np.arange(math.prod(self.kind.shape)).reshape(self.kind.shape)
        eps = measured_eps(claim_at, [entries[part.block].ravel() for part in self.kind.parts])
        self.has_coarse_products = eps > max(self.arguments.eps, 100 * FLOAT32_EPS)
        self.arguments.narrows_to(eps)
        if self.f.eps > EPS:
            spans = [slot.span for slot in self.f.output.slots]
            self.f.eps = max(self.f.eps, measured_eps(lambda step: self.f(x + step * inward), spans))

    @property
    def size(self) -> Size:
        if self.space.size > HUGE:
            return Size.HUGE
        if max(self.space.size, math.prod(self.kind.shape)) > LARGE:
            return Size.LARGE
        return Size.SMALL

    @property
    def is_large(self) -> bool:
        return self.size >= Size.LARGE

    @property
    def is_huge(self) -> bool:
        return self.size is Size.HUGE

    @property
    def _watches_every_point(self) -> bool:
        """Whether each point has a call that looks for overwritten arguments. An operation has a test of its own."""
        return not (self.claim.skips_real_calls or self.claim.is_operation)

    def value_at(self, x: np.ndarray) -> np.ndarray | Exception:
        """The value of f at a point that is about to be tried, or what it raised."""
        return self.f.at_point(x, watched=self._watches_every_point)

    def matrix_at(self, x: np.ndarray) -> Any:
        """The user's sparse matrix or operator, if the claim has one; None where its function raises."""
        style = self.arguments.own_style(self.mode.wide)
        args, kwargs = self.arguments.at(x, style, self.space.manifolds)
        with contextlib.suppress(Exception):
            return self.claim.matrix and style.run(functools.partial(self.claim.matrix, *args, **kwargs))
        return None

    def _has_any(self, primitives: Collection[str]) -> bool:
        programs = filter(None, (self.f.program, self.hand.program))
        return any(internals.has_any(program.jaxpr, primitives) for program in programs)

    @cached_property
    def iterates(self) -> bool:
        """Whether it is an operation with a loop that ends on a test of values, as a solver's does."""
        return self.claim.is_operation and (self._has_any(["while"]) or self.arguments.framework.has_iterated)

    def converges_slowly(self, point: Point, usual: float) -> bool:
        """Whether its loops take far more turns than the `usual`. They may then stop at their limit, and even if
        they meet their tolerance, that leaves a larger error."""
        return math.isfinite(usual) and self._turns(point._replace(narrow=False)) > _MORE_TURNS * usual

    def turns_at_example(self) -> float:
        """Infinite if it is no solver."""
        if not self.iterates:
            return math.inf
        x = self.space.example
        return self._turns(Point(x, "example", self.kind.draw(x, np.random.default_rng(0))))

    def _turns(self, point: Point) -> float:
        if not (self.f.program and self.hand.program):
            self.hand(point)
            return self.arguments.framework.turns
        try:
            self.f.program(point.x)
            self.hand.program(point.x, point.probe)
        except Exception:  # such as a loop that does not end
            return math.inf
        return self.f.program.turns + self.hand.program.turns

    @cached_property
    def has_costly_calls(self) -> bool:
        """Whether it is an operation for which a real call traces or compiles a loop or a kernel anew. JAX can only
        trace those, so its traces are confirmed only at the example and at a failure."""
        return self.claim.is_operation and self.hand.interpreted and self._has_any(internals.RECOMPILED)

    def confirm(self, point: Point) -> None:
        """Raises `TraceDiffers` if a function that runs from its trace gives another value when it is called."""
        if self.claim.skips_real_calls:
            return
        is_example = point.kind == "example"
        if self.f.program:
            if not self.f.agrees_with_real_call(point.x, ordinary=point.ordinary):
                raise TraceDiffers
        elif is_example:
            self.f.at_point(point.x, watched=True)
        if self.hand.interpreted:
            if not self.hand.agrees_with_real_call(point):
                raise TraceDiffers
        elif is_example or self._watches_every_point:
            self.hand.call_watched(point)

    def _prepare(self) -> None:
        __tracebackhide__ = True
        claim, arguments, mode = self.claim, self.arguments, self.mode
        self.f = Function(
            claim.f,
            claim.f_name,
            arguments,
            self.space,
            mode,
            scalar=claim.kind.scalar,
            skips_real_calls=claim.skips_real_calls,
            needs_trace=claim.is_operation,
            ties_widths=claim.ties_widths,
            why_opaque=unfaithful(f"{claim.f_name} or of {claim.hand_name}") if not self._may_trace else "",
        )
        self.kind = claim.kind(self.space, self.f.output)
        self.kind.require(self.f, claim.f_name)
        how = HowToRun(
            self._may_trace,
            claim.interpreted,
            claim.skips_real_calls,
            runs_f=claim.is_operation,
            ties_widths=claim.ties_widths,
        )
        try:
            self.hand = AnalyticDerivative(claim.hand, claim.hand_name, self.f, arguments, self.kind, mode, how)
        except Exception as error:
            if not isinstance(error, InputError):
                vars(error)[_RAISED_BY] = claim.hand_name
            raise
        with contextlib.suppress(Mismatch):  # the first point will report it
            self.kind.require(lambda x: self.hand(Point(x, "near", np.zeros(0))).claim, claim.hand_name)


def raised_by(error: Exception) -> str | None:
    """The name of the hand derivative, if it was that and not f which kept a `Problem` from being made."""
    return vars(error).get(_RAISED_BY)
