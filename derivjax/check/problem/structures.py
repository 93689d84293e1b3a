"""Sets that the arrays of a recorded call are tested for, beside the public ones of `domains`."""

from typing import Any

import numpy as np

from derivjax.check.problem.domain import Domain
from derivjax.check.problem.domains import simplex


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


SKEW, HERMITIAN, COLUMN_SIMPLEX = _Skew(), _Hermitian(), _ColumnSimplex()
TRIANGULAR = (
    _Triangular("strictly lower", is_lower=True, is_strict=True),
    _Triangular("strictly upper", is_lower=False, is_strict=True),
    _Triangular("lower", is_lower=True, is_strict=False),
    _Triangular("upper", is_lower=False, is_strict=False),
)
