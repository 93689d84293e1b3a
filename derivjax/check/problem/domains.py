"""Where a function's inputs may lie. A check's points and steps stay inside, and only directions along it count."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from derivjax.check.problem.domain import Domain
from derivjax.check.problem.manifolds import Sphere, Stiefel, chart

__all__ = [
    "Domain",
    "chart",
    "interval",
    "near",
    "positive",
    "simplex",
    "spd",
    "sphere",
    "stiefel",
    "symmetric",
    "unit_interval",
    "where",
]


@dataclass(frozen=True, eq=False, repr=False)
class _Interval(Domain):
    lo: np.ndarray
    hi: np.ndarray
    name: str = ""
    closed: bool = True
    is_real = True

    def fault(self, a: np.ndarray, rounding: float) -> str | None:
        try:
            lo, hi = np.broadcast_to(self.lo, a.shape), np.broadcast_to(self.hi, a.shape)
        except ValueError:
            return f"it has shape {a.shape}, and the bounds have shape {self.lo.shape}"
        if self.closed:
            outside = (a < lo - rounding * abs(lo)) | (a > hi + rounding * abs(hi))
        else:
            outside = a <= lo
        return f"it holds {a[outside][0]:g}" if outside.any() else None

    def fold(self, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # Mirror at the bound that was crossed. Between two bounds, the further out `a` is, the nearer an end it lands.
        width, share = self.hi - self.lo, rng.uniform(0.05, 0.95, a.shape)
        beyond = np.maximum(self.lo - a, a - self.hi)
        mirrored = np.where(beyond > 0, beyond, share)
        depth = np.where(mirrored < width, mirrored, width * share / (1 + np.log1p(mirrored / width) * share))
        folded = np.where(a <= self.lo, self.lo + depth, self.hi - depth)
        return np.where(beyond < 0, a, np.where(width > 0, folded, self.lo))

    def room(self, a: np.ndarray) -> np.ndarray:
        return np.maximum(np.minimum(a - self.lo, self.hi - a), 0)


class _Simplex(Domain):
    name, couples, is_real = "simplex", True, True

    def fault(self, a: np.ndarray, rounding: float) -> str | None:
        if a.ndim == 0:
            return "it is a scalar"
        if (a < 0).any():
            return f"it holds {a.min():g}"
        excess = np.ravel(a.sum(-1) - 1)
        worst = excess[np.argmax(abs(excess))]
        if abs(worst) > rounding:
            return f"its last axis sums to {1 + worst:.10g}"
        return None

    def fold(self, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        a = np.where(a == 0, 1e-3 * (abs(a).max() or 1), abs(a))
        return a / a.sum(-1, keepdims=True)

    def room(self, a: np.ndarray) -> np.ndarray:
        return a.min(-1, keepdims=True) / 2

    def along(self, v: Any, *, bound: bool = False) -> Any:
        mean = v.mean(-1, keepdims=True)
        return v + mean if bound else v - mean


class _Symmetric(Domain):
    name, couples, is_real = "symmetric", True, True

    def fault(self, a: np.ndarray, rounding: float) -> str | None:
        if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
            return f"it has shape {a.shape}, which is not square"
        gap = abs(a - a.mT).max()
        if gap > rounding * abs(a).max():
            return f"it differs from its transpose by {gap:g}"
        return None

    def fold(self, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.triu(a) + np.triu(a, 1).mT

    def along(self, v: Any, *, bound: bool = False) -> Any:
        return (v + v.mT) / 2


class _PositiveDefinite(_Symmetric):
    name = "spd"

    def fault(self, a: np.ndarray, rounding: float) -> str | None:
        fault = super().fault(a, rounding)
        if fault:
            return fault
        least = np.linalg.eigvalsh(a).min()
        if least <= 0:
            return f"it has the eigenvalue {least:g}"
        return None

    def fold(self, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        a = super().fold(a, rng)
        values, vectors = np.linalg.eigh(a)
        if values.min() > 1e-14 * values.max():
            return a
        values = abs(values) + 0.1 * (abs(values).max() or 1)
        return super().fold(vectors * values[..., None, :] @ vectors.mT, rng)

    def room(self, a: np.ndarray) -> np.ndarray:
        return np.linalg.eigvalsh(a)[..., :1, None] / a.shape[-1]


class _Near(Domain):
    def __init__(self, radius: float) -> None:
        self.radius, self.name = radius, f"near({radius!r})"

    def around(self, example: np.ndarray) -> Domain:
        return _Interval(example - self.radius, example + self.radius, self.name)


class _Where(Domain):
    def __init__(self, predicate: Callable[[Any], Any]) -> None:
        self.predicates, self.name = (predicate,), f"where({getattr(predicate, '__name__', '...')})"


def near(radius: float) -> Domain:
    """Each entry within `radius` of the example's."""
    if not (np.ndim(radius) == 0 and 0 < radius < np.inf):
        raise ValueError(f"radius must be a finite number above 0; got {radius!r}.")
    return _Near(float(radius))


def where(predicate: Callable[[Any], Any]) -> Domain:
    """Where `predicate(x)` is true, for the array or pytree `x` that the domain is given for."""
    if not callable(predicate):
        raise ValueError(f"where takes a function that says whether a point is inside; got {predicate!r:.60}.")
    return _Where(predicate)


def stacked(domains: list[Domain | None]) -> Domain | None:
    """One domain for a vector, from an interval or None for each entry. None if they are anything else."""
    entries = [domain or interval(-np.inf, np.inf) for domain in domains]
    bounds = [(d.lo, d.hi) for d in entries if isinstance(d, _Interval) and not d.lo.ndim]
    if len(bounds) == len(entries):
        return interval(*zip(*bounds))
    return None


def between(lo: np.ndarray, hi: np.ndarray, name: str) -> Domain:
    """An interval whose bounds are too many to be its name."""
    return _Interval(lo, hi, name)


def interval(lo: ArrayLike, hi: ArrayLike) -> Domain:
    """Entries from `lo` to `hi`, which may be arrays and may be infinite."""
    low, high = np.broadcast_arrays(np.array(lo, float), np.array(hi, float))
    if not (low <= high).all():
        raise ValueError(f"An interval needs lo <= hi and no NaN; got lo={lo}, hi={hi}.")
    text = lambda bound: str(np.asarray(bound).tolist()).replace("inf", "np.inf")
    return _Interval(low, high, f"interval({text(lo)}, {text(hi)})")


positive: Domain = _Interval(np.array(0.0), np.array(np.inf), "positive", closed=False)
"""Entries above 0."""
unit_interval: Domain = _Interval(np.array(0.0), np.array(1.0), "unit_interval")
"""Entries from 0 to 1."""
simplex: Domain = _Simplex()
"""Entries of 0 or more that sum to 1 along the last axis."""
symmetric: Domain = _Symmetric()
"""Matrices, in the last two axes, that equal their transposes."""
spd: Domain = _PositiveDefinite()
"""Symmetric positive definite matrices."""
sphere: Domain = Sphere()
"""Unit vectors along the last axis."""
stiefel: Domain = Stiefel()
"""Matrices, in the last two axes, with orthonormal columns. A rotation stays a rotation."""
