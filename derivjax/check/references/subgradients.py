"""The reference at a kink: the Clarke subdifferential, estimated by sampling the derivative beside the point."""

import contextlib
import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np

from derivjax.check.caching import cached_property
from derivjax.check.frontends.jax import trace
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.interpreter import Program
from derivjax.check.jaxpr.primitives import ORDERINGS
from derivjax.check.jaxpr.replay import Apply, Visit, replay
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.references.autodiff import Autodiff
from derivjax.check.references.estimate import Estimate, Field, Reading

# Each sample is taken at two distances, as fractions of the step scale. What changes between them bounds what is left
# to change on the way to the point, even at a cusp such as |x|^0.01, if it is multiplied by `_DRIFTS`.
NEAR, _FURTHER, _DRIFTS = 1e-7, 1e-5, 30
_NEAREST = 5e-14  # a few hundred roundings of a float64
_SAMPLES_FOR_A_JUMP = 2  # one on each side
_RANKINGS = frozenset("reduce_max reduce_min argmax argmin cummax cummin sort top_k".split())


def _distance_within_a_feature(problem: Problem, point: Point, scale: np.ndarray) -> float:
    """How far from the point the nearer samples are taken, as a fraction of the step scale.

    An example's entry may be far larger than the width over which f changes, as a date is. That would look like a jump.
    So the distance is shortened until f changes in proportion to it. At a true jump it never does.
    """
    usual, f, space = max(NEAR, 4 * problem.f.eps), problem.f, problem.space
    if point.kind != "example" or usual > NEAR or not problem.kind.order:
        return usual
    move, value = space.direction(scale, point.rng()), f(point.x)
    change = lambda distance: abs(f(space.fold(point.x + distance * move, point.rng())) - value)
    distance, further = usual, change(_FURTHER)
    while distance >= _NEAREST:
        nearer = change(distance)
        if (nearer <= further / 10 + 1e4 * f.eps * abs(value)).all():
            return distance
        distance, further = distance * NEAR / _FURTHER, nearer
    return usual


class Neighbours:
    """A derivative on both sides of a point, along `count` random directions. `slack` is its rounding."""

    def __init__(self, problem: Problem, point: Point, derivative: Field, slack: np.ndarray, count: int) -> None:
        self._problem, self._point, space, rng = problem, point, problem.space, point.rng()
        scale = space.step_scale(point.x, inside=False)
        near = _distance_within_a_feature(problem, point, scale)
        distances = near, min(near * _FURTHER / NEAR, 0.1)
        self._places: list[list[np.ndarray]] = []  # for the first samples, the inputs at the two distances
        shape = problem.kind.shape
        self._lowest, self._highest = np.full(shape, np.inf), np.full(shape, -np.inf)  # over both distances
        samples, slacks = np.empty((2, 2 * count, *shape))
        taken = 0
        for move in (sign * v for v in rng.normal(size=(count, space.size)) for sign in (1, -1)):
            places = [space.fold(point.x + distance * space.along(scale * move), rng) for distance in distances]
            a, b = (derivative(point._replace(x=x, narrow=not problem.mode.wide)) for x in places)
            if not np.isfinite(a + b).all():
                continue
            if taken < _SAMPLES_FOR_A_JUMP:
                self._places.append(places)
            self._lowest = np.minimum(self._lowest, np.minimum(a, b))
            self._highest = np.maximum(self._highest, np.maximum(a, b))
            samples[taken] = a
            slacks[taken] = slack + _DRIFTS * abs(b - a)
            taken += 1
        self._samples, self._slacks = samples[:taken], slacks[:taken]

    def spread(self, centre: np.ndarray) -> np.ndarray:
        """How far the samples lie from a value at the point itself."""
        above = np.maximum(self._highest, centre) - centre
        below = centre - np.minimum(self._lowest, centre)
        return np.maximum(above, below)

    def surround(self, centre: np.ndarray) -> bool:
        """Whether a value at the point itself is the limit of the samples."""
        return not any((abs(sample - centre) > slack).any() for sample, slack in zip(self._samples, self._slacks))

    @cached_property
    def pieces(self) -> int:
        """How many smooth pieces were seen to meet here, counted up to 3."""
        distinct: list[tuple[np.ndarray, np.ndarray]] = []
        for a, slack in zip(self._samples, self._slacks):
            if len(distinct) < 3 and all((abs(a - b) > slack + other).any() for b, other in distinct):
                distinct.append((a, slack))
        return len(distinct)

    def jumps(self) -> bool:
        """Whether f itself is discontinuous here, so that no slope means anything."""
        f = self._problem.f
        value = f(self._point.x)
        for places in self._places:
            near, further = map(f, places)
            if not (abs(near - value) <= abs(further - near) + 1e4 * f.eps * abs(value)).all():
                return True
        return False

    def along_the_kink(self) -> list[Reading]:
        """Scaling the point keeps its zeros and ties. If all pieces have one slope in that direction, then f has a
        derivative along it, and every sound chain rule gives that (Bolte and Pauwels' conservative fields)."""
        outward = self._problem.space.outward(self._point.x)
        if not self._problem.kind.columns or not outward.any():
            return []
        values, errors = self._samples @ outward, np.nan_to_num(self._slacks, posinf=1e300) @ abs(outward)
        is_one = (values - errors).max(0) <= (values + errors).min(0)
        return [Reading(_hull(values, np.where(is_one, errors, np.inf)), "subgradient", outward)]

    def across_the_kink(self, selections: list[np.ndarray], *, certain: bool) -> Reading:
        """Each entry lies between its nearby values, or among `selections`. Only where few pieces meet are they all
        sure to have been sampled."""
        samples = np.concatenate([self._samples, np.reshape(selections, (-1, *self._samples.shape[1:]))])
        return Reading(_hull(samples, self._slacks.max(0)), "subgradient", certain=certain)


def _hull(values: np.ndarray, errors: np.ndarray) -> Estimate:
    low, high = (values - errors).min(0), (values + errors).max(0)
    return Estimate((low + high) / 2, (high - low) / 2)


class Selections:
    """What the chain rule gives at a kink when each operation takes one of its sides, regardless of the others.

    People choose a side for each operation, as in relu'(0) = 0. Where two kinks lie on top of each other, the result
    need not be a subgradient, yet it is what every framework computes.
    """

    _SIDES = 64  # operations past this number share theirs
    _DRAWS = 24

    def __init__(self, reference: Autodiff) -> None:
        self._reference, self._program = reference, None

    def _derivative(self, x: Any, probe: Any, sides: Any) -> Any:
        def values(x: Any) -> Any:
            counter = itertools.count()

            def nudge(site: Visit, operands: list[Any], apply: Apply) -> list[Any]:
                name = site.eqn.primitive.name
                if any(site.active) and (name in ORDERINGS | _RANKINGS or internals.rule_of(site.eqn)):
                    i = site.active.index(True)
                    a, side = operands[i], sides[next(counter) % self._SIDES]
                    ramp = jnp.linspace(1, 2, a.size).reshape(a.shape)  # so that ties break, by position
                    operands[i] = a + (side * ramp * (1e-12 * abs(a) + 1e-30)).astype(a.dtype)
                return apply(operands)

            return replay(self._reference.jaxpr, [x], nudge)[0]

        kind = self._reference.kind
        return kind.autodiff(kind.differentiated(values))(x, probe)

    def __call__(self, point: Point) -> list[np.ndarray]:
        kind, found = self._reference.kind, []
        with contextlib.suppress(Exception):
            self._program = self._program or Program(
                trace(self._derivative, point.x, point.probe, np.ones(self._SIDES))
            )
            for sides in point.rng().choice([-1.0, 1.0], (self._DRAWS, self._SIDES)):
                found.append(kind.project(self._program(point.x, point.probe, sides)[0].reshape(kind.shape)))
        return [a for a in found if np.isfinite(a).all()]
