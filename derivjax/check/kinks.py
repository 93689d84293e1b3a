"""Where f has no derivative, a claim passes if it lies within the nearby slopes along every direction tried."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from derivjax.check import internals
from derivjax.check.functions import trace
from derivjax.check.interpreter import Program
from derivjax.check.points import Sampler
from derivjax.check.replay import Apply, Site, replay
from derivjax.check.space import Point
from derivjax.check.subject import Reference


class Violation(NamedTuple):
    row: int
    direction: np.ndarray
    claimed: float
    low: float
    high: float


class Neighbourhood:
    """The derivative at points a hair away, each with a slack for its rounding and for its drift over that distance."""

    def __init__(
        self, sampler: Sampler, point: Point, slope: Callable[[Point], np.ndarray], tolerance: np.ndarray, unit: float
    ) -> None:
        self.point, self._slope, self._tolerance = point, slope, tolerance
        self._f, self._form, self._space, self._rng = (
            sampler.subject.f,
            sampler.subject.form,
            sampler.space,
            sampler.rng,
        )
        self._step = max(1e-7, min(64 * unit, 4e-3), 4 * unit) * self._space.reach(point.x)
        self._slopes: list[np.ndarray] = []
        self._slacks: list[np.ndarray] = []
        self._moves: list[np.ndarray] = []
        self._visit(self._rng.normal(size=self._space.size))
        self._visit(np.ones(self._space.size))

    def _visit(self, direction: np.ndarray) -> None:
        """Look both ways along a direction, tilted a little so that no tie survives."""
        tilted = direction / (abs(direction).max() or 1) + 1e-2 * self._space.direction(
            np.ones(direction.size), self._rng
        )
        move = self._space.along(tilted * self._step)
        for signed in (move, -move):
            near, further = (
                self._slope(self.point._replace(x=self.point.x + t * signed, narrow=False)) for t in (1, 2)
            )
            if np.isfinite(near + further).all():
                self._slopes.append(near)
                self._slacks.append(self._tolerance + 4 * abs(further - near))
                self._moves.append(signed)

    def widen(self) -> "Neighbourhood":
        """Look in more directions, before failing where kinks may meet: a median has one slope along v and -v."""
        self._visit(np.linspace(-1, 1, self._space.size))  # ties broken by position
        for _ in range(5):
            self._visit(self._rng.normal(size=self._space.size))
        return self

    @property
    def is_known(self) -> bool:
        return len(self._slopes) >= 2

    def _bounds(self, direction: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest nearby slope: of each entry, or of each row along a direction."""
        slopes, slacks = np.array(self._slopes), np.array(self._slacks)
        if direction is not None:
            slopes, slacks = slopes @ direction, np.nan_to_num(slacks, posinf=1e300) @ abs(direction)
        return (slopes - slacks).min(0), (slopes + slacks).max(0)

    @property
    def is_kinked(self) -> bool:
        slopes, slacks = np.array(self._slopes), np.array(self._slacks)
        return self.is_known and bool(((slopes - slacks).max(0) > (slopes + slacks).min(0)).any())

    def surrounds(self, claim: np.ndarray) -> bool:
        low, high = self._bounds()
        return bool(((low <= claim) & (claim <= high)).all())

    @property
    def jumps(self) -> bool:
        """Whether f itself is discontinuous here, so that no slope means anything."""
        x, value = self.point.x, self._f(self.point.x)
        for move in self._moves[:4]:
            near, further = self._f(x + move), self._f(x + 2 * move)
            if not (abs(near - value) <= 100 * abs(further - near) + 1e4 * self._f.unit * abs(value) + 1e-290).all():
                return True
        return False

    def violation(self, claim: np.ndarray, conventions: Callable[[], list[np.ndarray]]) -> Violation | None:
        """A direction along which the claim lies outside the nearby slopes, even after a search for more extreme ones.

        Where the checker made many kinks meet, too few of their slopes are sampled to trust a small excess.
        """
        margin = 0 if self.point.kind in ("example", "single") else 10
        directions = self._directions()
        if self._worst(claim, directions, margin) is None:
            return None
        if self._form.shape[0] == 1 and self._form.columns:
            self._visit(claim[0])
        if self.widen().is_kinked:
            found = conventions()
            self._slopes += found
            self._slacks += [self._tolerance] * len(found)
        for _ in range(12):
            if (found := self._worst(claim, directions, margin)) is None:
                return None
            if self._form.columns:
                rises = np.sum([slope * np.sign(move) for slope, move in zip(self._slopes[:4], self._moves)], axis=0)
                self._visit(found.direction / np.where(self._step > 0, self._step, np.inf))
                self._visit(np.sign(rises[found.row] * found.direction))  # the extreme, if each entry has its own kink
            for _ in range(2 if self._space.size > 1000 else 12):  # a tied median has its slope on one side in three
                self._visit(self._rng.normal(size=self._space.size))
            if found := self._along(claim, found.direction, margin):
                return found
        return None

    def _directions(self) -> list[np.ndarray]:
        """All ones, random ones, and ones on each leaf. Single entries are tried apart."""
        size = self._form.shape[1]
        if not self._form.columns or size == 1:
            return []
        index = np.arange(size)
        leaves = [1.0 * ((s.span.start <= index) & (index < s.span.stop)) for s in self._form.columns.slots[:8]]
        return [np.ones(size), *self._rng.normal(size=(3, size)), *leaves]

    def _along(self, claim: np.ndarray, direction: np.ndarray, margin: float) -> Violation | None:
        (low, high), slope = self._bounds(direction), claim @ direction
        outside = np.maximum(low - slope, slope - high) > margin * (high - low)
        row = int(np.argmax(outside))
        return Violation(row, direction, slope[row], low[row], high[row]) if outside[row] else None

    def _worst(self, claim: np.ndarray, directions: list[np.ndarray], margin: float) -> Violation | None:
        low, high = self._bounds()
        excess = np.nan_to_num(np.maximum(low - claim, claim - high) - margin * (high - low), nan=-1)
        if excess.max() > 0:
            directions = [1.0 * (np.arange(claim.shape[1]) == np.argmax(excess.max(0))), *directions]
        return next(filter(None, (self._along(claim, direction, margin) for direction in directions)), None)


class Conventions:
    """What the chain rule gives at a kink when each max, abs or comparison takes one side, the other or the middle.

    People choose such a rule for each operation, as in relu'(0) = 0. Where several kinks meet, the result need not lie
    within the nearby slopes, yet it is what every framework computes.
    """

    def __init__(self, reference: Reference, point: Point) -> None:
        self._form = form = reference.form

        def derivative(x: Any, probe: Any, shares: Any) -> Any:
            visit = lambda site, operands, apply: _with_convention(site, operands, apply, shares)
            return form.autodiff(form.differentiated(lambda x: replay(reference.jaxpr, [x], visit)[0]))(x, probe)

        jaxpr = trace(derivative, point.x, point.probe, np.zeros(4))
        self._program = jaxpr and Program(jaxpr)

    def __call__(self, point: Point) -> list[np.ndarray]:
        if self._program is None:
            return []
        choices = itertools.product((0, 0.5, 1), (0, 0.5, 1), (0, 1), (0, 1))
        found = [self._program(point.x, point.probe, np.array(shares, float))[0] for shares in choices]
        return [self._form.project(a.reshape(self._form.shape)) for a in found if np.isfinite(a).all()]


def _with_convention(site: Site, operands: list[Any], apply: Apply, shares: Any) -> list[Any]:
    eqn, name = site.eqn, site.eqn.primitive.name
    if not any(site.active) or any(v.aval.dtype.kind == "c" for v in eqn.invars):
        return apply(operands)
    if name in internals.RULES and internals.rule_origins(eqn)[0][0] in ("relu", "relu6"):
        visit = lambda site, operands, apply: _with_convention(site, operands, apply, shares)
        return replay(eqn.params["call_jaxpr"], operands, visit, site.active, site)
    (out, *_) = results = apply(operands)
    if name in ("max", "min"):
        a, b = operands if site.active[0] else operands[::-1]
        share = shares[0].astype(out.dtype)
        return [jnp.where(a == b, share * a + (1 - share) * b, out)]
    if name in ("reduce_max", "reduce_min") and operands[0].size:  # by hand, the first of a tie gets it all
        axes = eqn.params["axes"]
        rows = jnp.moveaxis(operands[0], axes, range(-len(axes), 0)).reshape(*out.shape, -1)
        ties = rows == out[..., None]
        first = jnp.where(ties & (jnp.cumsum(ties, axis=-1) == 1), rows, 0).sum(-1)
        return [jnp.where(shares[3] > 0, first, out)]
    if name == "abs":
        return [jnp.where(operands[0] == 0, (2 * shares[1] - 1).astype(out.dtype) * operands[0], out)]
    if name in ("lt", "le", "gt", "ge"):
        return [out ^ ((operands[0] == operands[1]) & (shares[2] > 0))]
    return results
