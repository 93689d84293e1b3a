"""Searches a black box for a stretch on which the hand derivative is wrong, however narrow.

Its comparisons cannot be seen. But by the mean value theorem, f rises between two points at a slope that its derivative
takes somewhere between them. A ray is halved first where the hand derivative at the two ends accounts worst for the
rise.
"""

import heapq
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from derivjax.check import clock
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.references.estimate import APPROXIMATION, Field
from derivjax.check.sampling.branches import BESIDE
from derivjax.check.sampling.sampler import Sampler

SMALLEST, LARGEST = 1e-4, 1e5  # multiples of a point near the example
_MOST_NODES = 48  # on each ray
_MOST_POINTS = 4  # from each ray


class _Node(NamedTuple):
    scale: float
    value: float
    slope: float


def applies(problem: Problem) -> bool:
    has_hidden_branches = not problem.f.program and problem.arguments.framework.may_branch and not problem.iterates
    return has_hidden_branches and problem.kind.order == 1 and not (problem.is_large or problem.space.manifolds)


def points(sampler: Sampler, hand: Field, start: np.ndarray) -> Iterator[Point]:
    """The points most likely to differ, on the two rays from the origin through `start` and its negative."""
    if not applies(sampler.problem):
        return
    for ray in (start, -start):
        for scale in _suspects(_along(sampler, hand, ray), sampler.problem.f.eps):
            point = sampler.inside(scale * ray, "edge")
            if point is not None:
                yield point


def _along(sampler: Sampler, hand: Field, ray: np.ndarray) -> Callable[[float], _Node]:
    """A random mix of the outputs of f, with its claimed slope, as a function of the distance along the ray."""
    problem, space, kind = sampler.problem, sampler.space, sampler.problem.kind
    point, mix = sampler.point(ray, "edge"), sampler.rng.normal(size=kind.shape[0])
    v = ray
    if not kind.columns:  # the claim is a product already
        point, v = point._replace(probe=ray), np.ones(1)
    weights = kind.sides(point, mix, v)[0]
    if kind.is_elementwise:
        mix = mix * ray

    def node(scale: float) -> _Node:
        x = scale * ray
        is_inside = np.allclose(space.fold(x, sampler.rng), x, rtol=1e-9, atol=0)
        value = weights @ problem.f(x) if is_inside and not clock.is_late() else np.nan
        if not np.isfinite(value):
            return _Node(scale, np.nan, np.nan)
        return _Node(scale, float(value), float(mix @ hand(point._replace(x=x)) @ v))

    return node


def _suspects(node: Callable[[float], _Node], eps: float) -> list[float]:
    def misses(a: _Node, b: _Node) -> tuple[float, float]:
        """What the trapezoid rule misses of the rise: over the slopes, and over what a kink or a bend would leave."""
        width, size = b.scale - a.scale, abs(a.slope) + abs(b.slope)
        noise = 100 * eps * (abs(a.value) + abs(b.value)) / width + APPROXIMATION * size + 1e-300
        missed = abs((b.value - a.value) / width - (a.slope + b.slope) / 2)
        if not missed > noise:
            return 0.0, 0.0
        return missed / (size + missed), missed / (abs(a.slope - b.slope) + noise)

    def stretch(a: _Node, b: _Node) -> tuple[float, _Node, _Node]:
        """With its key in the heap: the lowest is halved first, and one of 0 never."""
        width = np.log(b.scale / a.scale)
        if width <= BESIDE:
            return 0.0, a, b
        return -(np.nan_to_num(misses(a, b)[0]) ** 0.5) * width, a, b

    nodes = [node(scale) for scale in np.geomspace(SMALLEST, LARGEST, 19)]
    stretches = sorted(itertools.starmap(stretch, itertools.pairwise(nodes)))
    while len(stretches) < _MOST_NODES and stretches[0][0]:
        _, a, b = heapq.heappop(stretches)
        halfway = node(np.sqrt(a.scale * b.scale))
        heapq.heappush(stretches, stretch(a, halfway))
        heapq.heappush(stretches, stretch(halfway, b))
    found = sorted(((misses(a, b)[1], np.sqrt(a.scale * b.scale)) for _, a, b in stretches), reverse=True)
    return [scale for surprise, scale in found[:_MOST_POINTS] if surprise > 1]
