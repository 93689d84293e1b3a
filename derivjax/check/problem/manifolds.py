"""Curved domains. Every point is put on the manifold before the user's code sees it, so f is a function of the whole
space whose slope across the manifold is zero."""

import numbers
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from derivjax.check.arrays import is_tensor, like
from derivjax.check.problem.domain import Domain

_POLAR_STEPS = 7  # from singular values within 0.3 of 1, so many reach float64's precision
_FURTHEST = 4.0  # in each coordinate of a chart: past a half turn
_LEGS = 3  # of the way to a point, since one step of a retraction may reach only part of the manifold


class Embedded(Domain):
    """A manifold in the space of arrays. Its methods take NumPy's arrays, JAX's tracers and PyTorch's tensors."""

    couples = is_real = True

    @property
    def manifold(self) -> "Embedded":
        return self

    def onto(self, a: Any) -> Any:
        """The nearest point on it."""
        raise NotImplementedError

    def tangent(self, v: np.ndarray, a: np.ndarray) -> np.ndarray:
        """The part of `v` that is tangent at `a`. `v` may have extra axes in front."""
        raise NotImplementedError


class Sphere(Embedded):
    name = "sphere"

    def fault(self, a: np.ndarray, rounding: float) -> str | None:
        if a.ndim == 0 or a.shape[-1] < 2:
            return f"it has shape {a.shape}, which leaves no direction to move in"
        lengths = np.ravel(np.linalg.norm(a, axis=-1))
        worst = lengths[np.argmax(abs(lengths - 1))]
        if abs(worst - 1) > rounding:
            return f"its last axis has length {worst:.10g}"
        return None

    def fold(self, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        has_direction = a.any(-1, keepdims=True)
        if not has_direction.all():
            a = np.where(has_direction, a, rng.normal(size=a.shape))
        return self.onto(a)

    def room(self, a: np.ndarray) -> float:
        return a.shape[-1] ** -0.5

    def onto(self, a: Any) -> Any:
        return a / (a * a).sum(-1)[..., None] ** 0.5

    def tangent(self, v: np.ndarray, a: np.ndarray) -> np.ndarray:
        return v - a * (v * a).sum(-1, keepdims=True)


class Stiefel(Embedded):
    name = "stiefel"

    def __init__(self, example: np.ndarray | None = None) -> None:
        self._signs = None  # of the determinants
        if example is not None and example.ndim > 1 and example.shape[-1] == example.shape[-2]:
            self._signs = np.sign(np.linalg.det(example))

    def around(self, example: np.ndarray) -> Domain:
        return Stiefel(example)

    def fault(self, a: np.ndarray, rounding: float) -> str | None:
        if a.ndim < 2 or a.shape[-2] < max(2, a.shape[-1]):
            return f"it has shape {a.shape}, and needs at least as many rows as columns"
        gap = abs(a.mT @ a - np.eye(a.shape[-1])).max()
        if gap > rounding:
            return f"the products of its columns are {gap:g} from the identity"
        return None

    def fold(self, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        a = self.onto(np.nan_to_num(a))
        if self._signs is not None:  # no path leads from a rotation to a reflection
            a[..., -1] *= (self._signs * np.sign(np.linalg.det(a)))[..., None]
        return a

    def room(self, a: np.ndarray) -> float:
        return 0.5 / np.sqrt(a.shape[-1] * a.shape[-2])

    def onto(self, a: Any) -> Any:
        """The polar factor. Autodiff cannot take an SVD with equal singular values, so it gets Newton and Schulz's."""
        if isinstance(a, np.ndarray):
            left, _, right = np.linalg.svd(a, full_matrices=False)
            return left @ right
        for _ in range(_POLAR_STEPS):
            a = 1.5 * a - 0.5 * a @ (a.mT @ a)
        return a

    def tangent(self, v: np.ndarray, a: np.ndarray) -> np.ndarray:
        return v - a @ (a.mT @ v + v.mT @ a) / 2


class Chart(Domain):
    """Among the arguments, `size` coordinates stand for its point. They say where it is, by way of steps from the
    `example`; but a derivative is by a further step from there."""

    couples = is_real = True

    def __init__(self, retract: Callable[[Any, Any], Any], size: int, example: Any = None) -> None:
        self.retract, self.size, self.example = retract, size, example
        self.name = f"chart({getattr(retract, '__name__', '...')}, {size})"

    @property
    def manifold(self) -> "Chart":
        return self

    def coordinates(self) -> Any:
        """Of the example."""
        tensor = next(filter(is_tensor, jax.tree.leaves(self.example)), None)
        if tensor is None:
            return np.zeros(self.size)
        return like(np.zeros(self.size), tensor)

    def fault(self, a: np.ndarray, rounding: float) -> str | None:
        if self.example is None:
            return "a chart serves only check_grad and the checks of Jacobians, Hessians and products"
        return None

    def fold(self, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.where(abs(a) > _FURTHEST, _FURTHEST * np.sin(a), a)

    def room(self, a: np.ndarray) -> float:
        return 1.0

    def point(self, start: Any, coordinates: Any, step: Any) -> Any:
        """`start` is a fresh copy of the example."""
        for move in [coordinates / 2] * _LEGS + [step]:
            if move is not None and move.any():
                start = self.retract(start, 1 * move)  # a copy, which the retraction may write to
        return start

    def __and__(self, other: Domain) -> Domain:
        raise ValueError(
            f"A chart cannot be combined with {other}: let its retraction keep to where the points may lie."
        )

    __rand__ = __and__


def chart(retract: Callable[[Any, Any], Any], size: int) -> Domain:
    """A manifold on which `retract(x, step)` moves `x` by a step of `size` numbers, as on a Lie group.

    The derivative is by `step`, at 0. `x` is whatever the domain is given for: an array, a pytree or any object.
    """
    if not callable(retract) or not isinstance(size, numbers.Integral) or size < 1:
        raise ValueError(
            f"chart takes a function retract(x, step) and the size of a step; got {retract!r:.60}, {size!r}."
        )
    return Chart(retract, int(size))
