"""A claim made ready to be judged: the space, both functions and the first witness."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from derivjax.check import internals
from derivjax.check.arguments import EPS, Arguments
from derivjax.check.forms import Form
from derivjax.check.functions import Function, trace
from derivjax.check.hand import Hand
from derivjax.check.interpreter import Program, role
from derivjax.check.precision import Mode
from derivjax.check.space import Point, Space


@dataclass(frozen=True)
class Claim:
    """That `hand` is what `form` derives from `f`."""

    f: Callable[..., Any]
    hand: Callable[..., Any]
    f_name: str
    hand_name: str
    arguments: Arguments
    form: type[Form]
    domain: Any = None
    interpreted: bool = False  # whether `hand` may run from its jaxpr
    taps: Sequence[str] = ()  # the names of the last argument's leaves, in the order of the backward pass


class Reference:
    """The first witness: autodiff of f's values, deaf to the user's own rules."""

    def __init__(self, f: internals.Jaxpr, form: Form, example: Point, *, heed_stops: bool) -> None:
        self.form, self.heeds_stops = form, heed_stops
        self.jaxpr = internals.bypass(
            f, lambda e: internals.is_users_rule(e) or (internals.is_users_stop(e) and not heed_stops)
        )
        values = internals.as_function(self.jaxpr)
        self.function = form.differentiated(lambda x: values(x)[0])
        derivative = self.jaxpr if form.order == 0 else trace(form.autodiff(self.function), example.x, example.probe)
        if derivative is None:
            raise NotImplementedError("f has no derivative in JAX")
        self.program = Program(derivative)
        self.program(*self.inputs(example))

    def inputs(self, point: Point) -> list[np.ndarray]:
        return [point.x, point.probe] if self.form.order else [point.x]

    def __call__(self, point: Point) -> np.ndarray:
        with contextlib.suppress(TimeoutError):
            return self.form.project(self.program(*self.inputs(point))[0].reshape(self.form.shape))
        return np.full(self.form.shape, np.nan)


class Subject:
    def __init__(self, claim: Claim, mode: Mode) -> None:
        __tracebackhide__ = True
        self.claim, self.mode, self.arguments = claim, mode, claim.arguments
        self.space = Space(claim.arguments, claim.domain, held=len(claim.taps))
        try:
            self._prepare(traced=True)
        except (jax.errors.UnexpectedTracerError, jax.errors.TracerArrayConversionError):
            self._prepare(traced=False)  # the hand derivative reads what f stored, so f must run on numbers
        self.unit = max(self.f.unit, self.hand.unit, EPS if mode.wide else claim.arguments.unit)
        equations = list(internals.equations(self.f.program.jaxpr)) if self.f.program else []
        self.has_stops = self.form.order > 0 and any(map(internals.is_users_stop, equations))
        self.may_kink = not self.f.program or any(map(_may_kink, equations))

    def _prepare(self, *, traced: bool) -> None:
        __tracebackhide__ = True
        claim, arguments, mode = self.claim, self.arguments, self.mode
        self.f = Function(claim.f, claim.f_name, arguments, mode, scalar=claim.form.scalar, traced=traced)
        if not claim.interpreted:
            self.f.require_repeatable()
        self.form = claim.form(self.space, self.f.output)
        self.hand = Hand(claim.hand, claim.hand_name, self.f, arguments, self.form, mode, interpreted=claim.interpreted)

    def reference(self, *, heed_stops: bool = False) -> Reference | None:
        """None if JAX cannot trace or differentiate f."""
        if self.f.program is None:
            return None
        x = self.space.example
        example = Point(x, "example", self.form.draw(x, np.random.default_rng(0)))
        try:
            return Reference(self.f.program.jaxpr, self.form, example, heed_stops=heed_stops)
        except Exception:
            return None


def _may_kink(eqn: internals.Equation) -> bool:
    pieces = "abs max min clamp reduce_max reduce_min cummax cummin sort top_k sqrt cbrt pow rem svd eigh".split()
    return role(eqn) == "decides" or eqn.primitive.name in pieces or eqn.primitive.name.startswith("reduce_window_m")
