"""Cholesky factors that know their condition."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack


class Cholesky(NamedTuple):
    """H = S UᵀU S, with S the scale that gives UᵀU a unit diagonal, so that the units of the features do not matter."""

    upper: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, H: np.ndarray, floor: float) -> "Cholesky | None":
        """None unless the scaled H is positive definite, with its smallest eigenvalue estimated above `floor`."""
        if not (np.isfinite(H).all() and (H.diagonal() > 0).all()):
            return None
        scale = np.sqrt(H.diagonal())
        factor = cls.of_scaled(H / scale[:, None] / scale[None], scale)
        smallest = lapack.dpocon(factor.upper, 1.0)[0] if factor and len(H) else np.inf  # pyright: ignore
        return factor if smallest > floor else None

    @classmethod
    def of_scaled(cls, scaled: np.ndarray, scale: np.ndarray) -> "Cholesky | None":
        """None unless `scaled`, which is finite and has about a unit diagonal, is positive definite."""
        try:
            # NumPy's factor, not SciPy's: each has its own BLAS threads, and the idle ones spin on the same cores
            return cls(np.linalg.cholesky(scaled).T, scale)
        except np.linalg.LinAlgError:
            return None

    def solve(self, g: np.ndarray) -> np.ndarray:
        """H⁻¹ g, for a vector g."""
        return lapack.dpotrs(self.upper, g / self.scale)[0] / self.scale if len(g) else g  # pyright: ignore


def submatrix(H: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The rows and columns of H at those places, or under that mask. It is H itself if the mask keeps them all."""
    if kept.dtype == bool:
        return H if kept.all() else submatrix(H, np.flatnonzero(kept))
    return H.take(kept, axis=0).take(kept, axis=1)
