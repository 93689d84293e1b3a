"""What is measured once for each claim, and only if a comparison needs it: typical sizes, and hidden noise."""

import functools

import numpy as np

from derivjax.check.jaxpr.primitives import eps_of
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.references.estimate import NODES, STANDARD_ERRORS, Field, roughness
from derivjax.check.references.exact import Exact
from derivjax.check.sampling.sampler import Sampler

_NOISE_STEP = 2e-6  # relative; the shortest step that crosses many roundings of a float32
_LEAST_SIZE = 1e-6  # a value that is all noise, such as sin^2 + cos^2 - 1, has no size of its own
_TINY_EXAMPLE = 1e-3  # an entry of the example below this has a scale of its own, and is not drawn at size 1


class Profile:
    """`hand` is the user's derivative, and `rtol` the relative error that the user allows it."""

    def __init__(self, problem: Problem, exact: Exact | None, hand: Field, rtol: float, seed: int) -> None:
        self.problem, self.exact, self._hand, self._seed = problem, exact, hand, seed
        self.rtol = max(rtol, problem.least_rtol)

    def _sampler(self, purpose: int) -> Sampler:
        """One with its own random numbers, so that a result does not depend on when it is first needed."""
        return Sampler(self.problem, (self._seed, purpose))

    def ordinary_point(self) -> Point | None:
        sampler = self._sampler(1)
        return sampler.inside(sampler.near(0.3), "near")

    @functools.cached_property
    def typical_sizes(self) -> np.ndarray:
        """How large each entry is where nothing saturates: at ordinary points, or at the origin if it has no pole."""
        sampler, space = self._sampler(2), self.problem.space
        derivative = self.exact or self._hand

        def draw() -> np.ndarray:
            sizes = space.sizes(space.example)
            return np.where(sizes < _TINY_EXAMPLE, sizes, 1) * sampler.normal()

        def size_at(x: np.ndarray) -> np.ndarray:
            point = sampler.inside(x, "unit")
            if point is None:
                return np.zeros(self.problem.kind.shape)
            return np.nan_to_num(abs(derivative(point)), posinf=0, copy=False)

        ordinary = size_at(sampler.near(0.3))
        if self.problem.is_large:
            ordinary = np.maximum(ordinary, size_at(draw()))
        else:
            ordinary = _lower_median_of_positive(np.array([ordinary, *(size_at(draw()) for _ in range(3))]))
        direction = draw()
        near_origin = size_at(1e-6 * direction)
        has_pole = size_at(1e-9 * direction) >= 2 * near_origin
        near_origin[has_pole] = 0
        return np.maximum(ordinary, near_origin, out=ordinary)

    @functools.cached_property
    def scale(self) -> np.ndarray:
        """The typical sizes, with the median of the others for an entry that was always zero."""
        sizes = self.typical_sizes
        if sizes.all() or not sizes.any():
            return sizes
        return np.where(sizes > 0, sizes, np.median(sizes[sizes > 0]))

    @functools.cached_property
    def hidden_noise(self) -> np.ndarray | float:
        """The noise at an ordinary point in code that has no jaxpr, as from a cast to float32 inside it. At another
        point the same cast may give a constant error, which no measurement there would find."""
        fields: list[Field] = []
        if not self.problem.hand.program:
            fields.append(self._hand)
        if self.exact and not self.exact.program:
            fields.append(self.exact)
        point = self.ordinary_point() if fields else None
        if point is None:
            return 0.0
        line = scaled_points(self.problem, point, _NOISE_STEP)
        noise = sum(roughness(np.array([field(at) for at in line])) for field in fields)
        float32_rounding = eps_of(np.float32) * np.maximum(self.scale, _LEAST_SIZE)
        return STANDARD_ERRORS * np.fmin(noise, float32_rounding)


def scaled_points(problem: Problem, point: Point, step: float) -> list[Point]:
    """A point for each node, on one side of this one. It and its probe are scaled, which keeps their zeros and ties."""
    outward = problem.space.outward(point.x)
    return [point._replace(x=point.x + t * outward, probe=point.probe * (1 + t)) for t in step * (NODES + 1.1)]


def _lower_median_of_positive(samples: np.ndarray) -> np.ndarray:
    """Along the first axis; 0 where no sample is positive."""
    index = len(samples) - 1 - (samples > 0).sum(0) // 2
    return np.take_along_axis(np.sort(samples, axis=0), index[None], axis=0)[0]
