"""Integrals by quadrature, in NumPy or in JAX.

Each rule is paired with a coarser one. Where the two disagree, as at a kink or if the integral diverges, the value is
NaN, and a check passes over that point.

An integrand takes nodes along a first axis, followed by `depth` axes of enclosing sums and points. It returns its
values with its own axes after those.
"""

import functools
import itertools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

Array = Any  # of NumPy or of JAX
Integrand = Callable[[Array], Array]

TOLERANCE = 1e-6  # within which a value, or a derivative of one, can be relied on
# How far the coarser rule may differ, relative to the integral of the absolute value. Halving the trapezoid rule's step
# squares its error, where a few more Gauss-Hermite nodes gain little.
_TRAPEZOID_GAP, _HERMITE_GAP = 1e-7, 1e-10
_STEP, _SEARCH_STEP = 1 / 24, 1 / 8  # of the trapezoid rule, after the change of variable
_REACH = 4.0
_SEARCHES = 2  # passes that find where on an infinite range the integrand lies
_FEWEST_NODES, _MOST_NODES = 4, 64  # of a Gauss-Hermite rule, along one axis


def _grid(step: float, depth: int) -> np.ndarray:
    count = round(_REACH / step)
    return np.arange(-count, count + 1).reshape(-1, *(1,) * depth) * step


def _along(weights: Array, values: Array) -> Array:
    """`weights`, with axes of length 1 for the values' own."""
    return weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))


def _largest(xp: SimpleNamespace, values: Array, leading: int) -> Array:
    """The largest magnitude over all but the `leading` axes."""
    return xp.reduce_max(xp.abs(values), tuple(range(leading, values.ndim)))


def _unless_inaccurate(xp: SimpleNamespace, value: Array, error: Array, scale: Array, gap: float) -> Array:
    """It multiplies by NaN rather than selecting it, so that derivatives are NaN too."""
    accuracy = max(gap, 100 * float(np.finfo(value.dtype).eps))
    return value * _along(xp.where(error <= accuracy * scale, 1, np.nan).astype(value.dtype), value)


def integrate(xp: SimpleNamespace, f: Integrand, low: Array | None, high: Array | None, depth: int) -> Array:
    """The integral from `low` to `high`, where None is infinite, by a double-exponential rule."""
    if low is not None and high is not None:
        t = _grid(_STEP, depth)
        u = 1.5 * np.sinh(t)
        nodes = low + (high - low) * (1 / (1 + np.exp(-2 * u)))
        return _trapezoid(xp, f(nodes), (high - low) * (_STEP * 0.75 * np.cosh(t) / np.cosh(u) ** 2))
    if low is not None:
        return _over_half_line(xp, lambda distance: f(low + distance), depth)
    if high is not None:
        return _over_half_line(xp, lambda distance: f(high - distance), depth)
    return _over_line(xp, f, depth)


def _over_line(xp: SimpleNamespace, f: Integrand, depth: int) -> Array:
    def rule(centre: Array, width: Array, step: float) -> tuple[Array, Array]:
        t = _grid(step, depth)
        return centre + width * np.sinh(np.sinh(t)), width * (step * np.cosh(np.sinh(t)) * np.cosh(t))

    centre, width = 0.0, 1.0
    for _ in range(_SEARCHES):
        nodes, weights = rule(centre, width, _SEARCH_STEP)
        mean = _mean_under(xp, f(nodes), weights, 2)  # the square has a variance even if the tails are heavy
        centre = mean(nodes)
        width = xp.sqrt(2 * mean((nodes - centre) ** 2)) + mean(weights) / 2
    nodes, weights = rule(centre, width, _STEP)
    return _trapezoid(xp, f(nodes), weights)


def _over_half_line(xp: SimpleNamespace, f: Integrand, depth: int) -> Array:
    def rule(scale: Array, step: float) -> tuple[Array, Array]:
        t = _grid(step, depth)
        nodes = scale * np.exp(1.5 * np.sinh(t))
        return nodes, nodes * (step * 1.5 * np.cosh(t))

    nodes, weights = rule(1.0, _SEARCH_STEP)
    scale = _mean_under(xp, f(nodes), weights, 1)(np.log(nodes))
    nodes, weights = rule(xp.exp(scale), _STEP)
    return _trapezoid(xp, f(nodes), weights)


def _mean_under(xp: SimpleNamespace, values: Array, weights: Array, power: int) -> Callable[[Array], Array]:
    """The mean over the nodes, weighted by a power of the integrand's magnitude. No derivative flows through it."""
    size = _largest(xp, xp.constant(values), weights.ndim)
    size = xp.where(size < np.inf, size, 0)
    mass = (size / xp.reduce_max(size, (0,))[None]) ** power * weights
    share = mass / xp.reduce_sum(mass, (0,))[None]
    return lambda quantity: xp.reduce_sum(share * quantity, (0,))[None]


def _trapezoid(xp: SimpleNamespace, values: Array, weights: Array) -> Array:
    """Far out, an integrand such as f log f overflows or is 0 · ∞. That counts as 0 if its neighbours are tiny."""
    terms = values * _along(weights, values)
    size = _largest(xp, terms, weights.ndim)
    is_finite = size < np.inf
    terms, size = xp.where(_along(is_finite, terms), terms, 0), xp.where(is_finite, size, 0)
    fine, coarse = xp.reduce_sum(terms, (0,)), 2 * xp.reduce_sum(terms[::2], (0,))
    beside_gaps = xp.where(is_finite[:-2] & is_finite[2:], 0, size[1:-1])
    cut_off = size[0] + size[-1] + xp.reduce_sum(beside_gaps, (0,))
    error = _largest(xp, fine - coarse, weights.ndim - 1) + 100 * cut_off
    has_value = xp.reduce_max(xp.where(is_finite, 1.0, 0.0), (0,))
    return _unless_inaccurate(xp, fine, error / has_value, xp.reduce_sum(size, (0,)), _TRAPEZOID_GAP)


@functools.cache
def _gauss_hermite(count: int, dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    grid = np.array(list(itertools.product(range(count), repeat=dimensions)))
    return nodes[grid], (weights / weights.sum())[grid].prod(1)


def normal_rules(dimensions: int, budget: float) -> tuple[int, int]:
    """The nodes along each axis, of the fine and of the coarse rule. Both are exact up to degree 5."""
    fine = int(np.clip(budget ** (1 / dimensions), _FEWEST_NODES, _MOST_NODES))
    return fine, min(fine - 1, round(0.8 * fine))


def normal_mean(
    xp: SimpleNamespace, f: Integrand, shape: tuple[int, ...], counts: tuple[int, int], depth: int
) -> Array:
    """The mean of f over a standard normal number or vector, by Gauss-Hermite quadrature."""
    (nodes, weights), (other_nodes, other_weights) = (_gauss_hermite(count, max(shape, default=1)) for count in counts)
    values = f(np.concatenate([nodes, other_nodes]).reshape(-1, *(1,) * depth, *shape))
    terms = values * _along(np.concatenate([weights, other_weights]).astype(values.dtype), values)
    fine, coarse = xp.reduce_sum(terms[: len(nodes)], (0,)), xp.reduce_sum(terms[len(nodes) :], (0,))
    scale = xp.reduce_sum(_largest(xp, terms, depth + 1), (0,))
    return _unless_inaccurate(xp, fine, _largest(xp, fine - coarse, depth), scale, _HERMITE_GAP)
