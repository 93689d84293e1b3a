"""What is measured once for each claim, and only if a comparison needs it: typical sizes, and hidden noise."""

from collections.abc import Iterator

import numpy as np

from derivjax.check.caching import cached_property
from derivjax.check.jaxpr.primitives import eps_of
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.references.estimate import NODES, STANDARD_ERRORS, Field, roughness
from derivjax.check.references.exact import Exact
from derivjax.check.sampling.sampler import Sampler

_NOISE_STEP = 2e-6  # relative; the shortest step that crosses many roundings of a float32
_LEAST_SIZE = 1e-6  # taken for a value that is all noise, and so has no size of its own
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

    @cached_property
    def typical_sizes(self) -> np.ndarray:
        """How large each entry is where nothing saturates: at ordinary points, or at the origin if it has no pole."""
        sampler = self._sampler(2)
        sizes = [self._size_at(sampler.inside(sampler.near(0.3), "unit"))]
        for _ in range(0 if self.problem.is_large else 2):
            sizes.append(self._size_at(sampler.inside(_of_size_one(sampler), "unit")))
        start = sampler.inside(_of_size_one(sampler), "unit")
        sizes.append(self._size_at(start))
        if self.problem.is_large:
            ordinary = np.maximum(*sizes)
        else:
            ordinary = _lower_median_of_positive(np.array(sizes))
        if start is None:
            return ordinary
        at_start = None if self.problem.is_huge else sizes[-1]
        del sizes

        def size_at(scale: float) -> np.ndarray:
            point = sampler.inside(scale * start.x, "unit")
            return self._size_at(point and point._replace(probe=start.probe))

        at_origin = size_at(1e-6)
        if (at_origin > 10 * ordinary).any():
            at_origin[size_at(1e-9) >= 2 * at_origin] = 0
        if (at_origin > 10 * ordinary).any() and at_start is not None:
            at_origin[_is_power_law(at_start, size_at(1e-1), size_at(1e-2))] = 0
        return np.maximum(ordinary, at_origin, out=ordinary)

    def _size_at(self, point: Point | None) -> np.ndarray:
        if point is None:
            return np.zeros(self.problem.kind.shape)
        return np.nan_to_num(abs((self.exact or self._hand)(point)), posinf=0, copy=False)

    @cached_property
    def scale(self) -> np.ndarray:
        """The typical sizes, with the median of the others for an entry that was always zero."""
        sizes = self.typical_sizes
        if sizes.all() or not sizes.any():
            return sizes
        return np.where(sizes > 0, sizes, np.median(sizes[sizes > 0]))

    @cached_property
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

        def noise_on_side(step: float) -> np.ndarray:
            lines = (np.array([field(at) for at in scaled_points(self.problem, point, step)]) for field in fields)
            return np.sum([roughness(values) for values in lines], axis=0)

        noise, sizes = noise_on_side(_NOISE_STEP), self.typical_sizes
        if sizes.max() < _LEAST_SIZE:
            # A value such as sin^2 + cos^2 - 1 is all noise, yet so often zero that a few samples may miss that.
            noise = np.maximum(noise, noise_on_side(-_NOISE_STEP))
            level = np.max(noise, where=sizes <= 100 * noise, initial=0)
            noise = np.where(sizes <= 100 * level, level, noise)
        float32_rounding = eps_of(np.float32) * np.maximum(self.scale, _LEAST_SIZE)
        return STANDARD_ERRORS * np.fmin(noise, float32_rounding)


def scaled_points(problem: Problem, point: Point, step: float) -> Iterator[Point]:
    """A point for each node, on one side of this one. It and its probe are scaled, which keeps their zeros and ties."""
    outward = problem.space.outward(point.x)
    for t in step * (NODES + 1.1):
        yield point._replace(x=point.x + t * outward, probe=point.probe * (1 + t))


def _of_size_one(sampler: Sampler) -> np.ndarray:
    sizes = sampler.space.sizes(sampler.example)
    return np.where(sizes < _TINY_EXAMPLE, sizes, 1) * sampler.normal()


def _is_power_law(at_one: np.ndarray, at_tenth: np.ndarray, at_hundredth: np.ndarray) -> np.ndarray:
    """Whether each entry grows toward the origin as at a pole. So does that of x / sqrt(x^2 + eps), until eps ends it,
    and its size at the origin then says nothing of the terms that cancel elsewhere."""
    first, second = at_tenth / at_one, at_hundredth / at_tenth
    return (second > 3) & (first < 2 * second) & (second < 2 * first)


def _lower_median_of_positive(samples: np.ndarray) -> np.ndarray:
    """Along the first axis; 0 where no sample is positive."""
    index = len(samples) - 1 - (samples > 0).sum(0) // 2
    return np.take_along_axis(np.sort(samples, axis=0), index[None], axis=0)[0]
