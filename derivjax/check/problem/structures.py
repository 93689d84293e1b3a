"""Sets that the arrays of a recorded call are tested for, beside the public ones of `domains`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import log_softmax

from derivjax.check.arrays import is_tensor
from derivjax.check.problem.domain import Domain
from derivjax.check.problem.domains import simplex
from derivjax.check.problem.manifolds import Embedded, Sphere, Stiefel

Masks = tuple[np.ndarray, np.ndarray]

_NEWTON_STEPS = 5  # from within 0.1 of the manifold, so many reach float64's precision


class _Subspace(Domain):
    """Matrices, in the last two axes, that `along` leaves as they are."""

    couples = is_real = True

    def fault(self, a: np.ndarray, rounding: float) -> str | None:
        if a.ndim < 2 or a.shape[-1] != a.shape[-2] or a.shape[-1] < 2:
            return f"it has shape {a.shape}"
        gap = abs(a - self.along(a)).max()
        return f"it is off by {gap:g}" if gap > rounding * abs(a).max() else None

    def fold(self, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.along(a)


class _Skew(_Subspace):
    name, is_real = "skew", False

    def along(self, v: Any, *, bound: bool = False) -> Any:
        return (v + v.mT) / 2 if bound else (v - v.mT) / 2


class _Hermitian(_Subspace):
    name, is_real = "hermitian", False

    @property
    def imaginary_part(self) -> Domain:
        return SKEW

    def along(self, v: Any, *, bound: bool = False) -> Any:
        return (v + v.conj().mT) / 2


class _Triangular(_Subspace):
    is_real = False

    def __init__(self, name: str, *, is_lower: bool, is_strict: bool) -> None:
        self.name, self._is_lower, self._is_strict = name, is_lower, is_strict

    def along(self, v: Any, *, bound: bool = False) -> Any:
        lower = np.tri(v.shape[-1], k=-1 if self._is_strict else 0)
        return v * (lower if self._is_lower else lower.T)


class _ColumnSimplex(Domain):
    """A simplex along the axis before the last, as in a matrix whose columns sum to 1."""

    name, couples, is_real = "columns on the simplex", True, True

    def fault(self, a: np.ndarray, rounding: float) -> str | None:
        return simplex.fault(a.mT, rounding) if a.ndim > 1 else "it is no matrix"

    def fold(self, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return simplex.fold(a.mT, rng).mT

    def room(self, a: np.ndarray) -> np.ndarray:
        return np.asarray(simplex.room(a.mT)).mT

    def along(self, v: Any, *, bound: bool = False) -> Any:
        return simplex.along(v.mT, bound=bound).mT


class _LogSimplex(Embedded):
    """Logarithms of probabilities, along the last axis."""

    name = "log-probabilities"

    def fault(self, a: np.ndarray, rounding: float) -> str | None:
        if a.ndim == 0 or a.shape[-1] < 2:
            return f"it has shape {a.shape}"
        gap = abs(a - log_softmax(a, axis=-1)).max()
        return f"it is off by {gap:g}" if gap > rounding else None

    def fold(self, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return log_softmax(a, axis=-1)

    def room(self, a: np.ndarray) -> float:
        return 0.1

    def onto(self, a: Any) -> Any:
        """By Newton's method along the normal, exp(a)."""
        for _ in range(_NEWTON_STEPS):
            p = math.e**a
            a = a - p * ((p.sum(-1) - 1) / (p * p).sum(-1))[..., None]
        return a

    def tangent(self, v: np.ndarray, a: np.ndarray) -> np.ndarray:
        p = np.exp(a)
        return v - p * (v * p).sum(-1, keepdims=True) / (p * p).sum(-1, keepdims=True)


class _RigidMotion(Embedded):
    """A rotation beside a translation. `parts` gives for a shape the masks of the rotation and of the translation, or
    None. Any other entries are the last row of a homogeneous matrix."""

    def __init__(self, name: str, rotation: Embedded, parts: Callable[[tuple[int, ...]], Masks | None]) -> None:
        self.name, self._rotation, self._parts = name, rotation, parts

    def fault(self, a: np.ndarray, rounding: float) -> str | None:
        if self._parts(a.shape) is None:
            return f"it has shape {a.shape}"
        gap = abs(a - self.onto(a)).max()
        return None if gap <= rounding else f"it is off by {gap:g}"

    def fold(self, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.onto(a)

    def room(self, a: np.ndarray) -> float:
        return 0.1

    def _masks(self, a: Any) -> Masks:
        masks = self._parts(tuple(a.shape))
        if masks is None:
            raise ValueError(f"No {self.name} has shape {a.shape}.")
        return masks

    def onto(self, a: Any) -> Any:
        rotation, translation = self._masks(a)
        corner = np.zeros(rotation.shape)
        corner.flat[-1] = 1 - (rotation + translation).flat[-1]
        if is_tensor(a):
            rotation, translation, corner = map(a.new_tensor, (rotation, translation, corner))
        return self._rotation.onto(a * rotation) * rotation + a * translation + corner

    def tangent(self, v: np.ndarray, a: np.ndarray) -> np.ndarray:
        rotation, translation = self._masks(a)
        return self._rotation.tangent(v * rotation, a * rotation) * rotation + v * translation


def _parts_of_matrix(shape: tuple[int, ...]) -> Masks | None:
    if shape[-2:] not in ((2, 3), (3, 3), (3, 4), (4, 4)):
        return None
    rotation, translation, size = np.zeros(shape[-2:]), np.zeros(shape[-2:]), shape[-1] - 1
    rotation[:size, :size] = translation[:size, size] = 1
    return rotation, translation


def _parts_of_vector(quaternion: slice, shape: tuple[int, ...]) -> Masks | None:
    if shape[-1:] != (7,):
        return None
    rotation = np.zeros(7)
    rotation[quaternion] = 1
    return rotation, 1 - rotation


class _Ascending(Domain):
    """Strictly, along the last axis."""

    name, is_real = "ascending", True

    def fault(self, a: np.ndarray, rounding: float) -> str | None:
        return None if a.ndim and (np.diff(a) > 0).all() else "it is not sorted"

    def fold(self, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.sort(a)

    def room(self, a: np.ndarray) -> np.ndarray:
        gaps = np.diff(a, prepend=-np.inf, append=np.inf)
        return np.minimum(gaps[..., :-1], gaps[..., 1:]) / 2


SKEW, HERMITIAN, COLUMN_SIMPLEX = _Skew(), _Hermitian(), _ColumnSimplex()
LOG_SIMPLEX, ASCENDING = _LogSimplex(), _Ascending()
RIGID_MOTIONS = (
    _RigidMotion("pose matrix", Stiefel(), _parts_of_matrix),
    _RigidMotion("quaternion and translation", Sphere(), functools.partial(_parts_of_vector, slice(4))),
    _RigidMotion("translation and quaternion", Sphere(), functools.partial(_parts_of_vector, slice(3, 7))),
)
TRIANGULAR = (
    _Triangular("strictly lower", is_lower=True, is_strict=True),
    _Triangular("strictly upper", is_lower=False, is_strict=True),
    _Triangular("lower", is_lower=True, is_strict=False),
    _Triangular("upper", is_lower=False, is_strict=False),
)
