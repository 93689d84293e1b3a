"""Rough inverses of a sparse Hessian on the entries that are free to move, one score at a time."""

import functools
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from derivjax.train.linear.cholesky import Cholesky
from derivjax.train.linear.iterative import Hessian, Map

HEAVY_ROWS = 100
_LEAST_REMAINDER = 1e-4  # of a diagonal entry, once the heavy rows' part is taken out. It keeps the inverse bounded
_TINY = float(np.finfo(float).tiny)


class _Split(NamedTuple):
    """One score's block of the Hessian, as about RᵀR + diag(remainder)."""

    R: Any
    remainder: np.ndarray


class Preconditioner:
    def __init__(self, H: Hessian) -> None:
        self._H, self._curvatures = H, H.score_curvatures()
        for_weights = (H.squared.T @ self._curvatures).T
        self.diagonal = np.column_stack([for_weights, self._curvatures.sum(axis=0)]) + H.l2  # (K, columns + 1)
        self.reciprocal = np.where(self.diagonal > _TINY, 1 / self.diagonal, 0)  # 0 for an entry that cannot move
        if not H.has_intercept:
            self.reciprocal[:, -1] = 0

    def by_diagonal(self, free: np.ndarray) -> Map:
        reciprocal = np.where(free, self.reciprocal, 0)
        return lambda g: reciprocal * g

    def with_heavy_rows(self, free: np.ndarray) -> Map:
        """Exact for the rows that weigh most, and diagonal for the rest.

        A long document near the decision boundary ties all its words together, which no diagonal can undo.
        """
        movable = free & (self.reciprocal > 0)
        inverses = [_woodbury(split, mask) for split, mask in zip(self._splits, movable)]
        return lambda g: np.stack([inverse(part) for inverse, part in zip(inverses, g)])

    @functools.cached_property
    def _splits(self) -> list[_Split]:
        """R holds the rows of [A 1] that make most of the scaled diagonal, times the roots of their curvatures."""
        shares = self._curvatures * (self._H.squared @ self.reciprocal[:, :-1].T)
        by_row, splits = self._H.A.tocsr(), []
        for share, curvature, diagonal in zip(shares.T, self._curvatures.T, self.diagonal):
            heavy = np.argsort(-share)[:HEAVY_ROWS]
            rows = scipy.sparse.hstack([by_row[heavy], scipy.sparse.csr_array(np.ones((len(heavy), 1)))], format="csr")
            R: Any = scipy.sparse.diags_array(np.sqrt(curvature[heavy])) @ rows
            remainder = diagonal - R.power(2).sum(axis=0)
            splits.append(_Split(R, np.maximum(remainder, _LEAST_REMAINDER * diagonal + _TINY)))
        return splits


def _woodbury(split: _Split, movable: np.ndarray) -> Map:
    """(D + RᵀR)⁻¹ = D⁻¹ - D⁻¹ Rᵀ (I + R D⁻¹ Rᵀ)⁻¹ R D⁻¹, on the `movable` entries."""
    R, transpose = split.R, split.R.T
    reciprocal = np.where(movable, 1 / split.remainder, 0)
    scaled = scipy.sparse.csr_array((R.data * reciprocal[R.indices], R.indices, R.indptr), R.shape)
    capacitance = np.eye(R.shape[0]) + (scaled @ transpose).toarray()
    factor = Cholesky.of_scaled(capacitance, np.ones(len(capacitance)))
    if factor is None:
        return lambda g: reciprocal * g
    return lambda g: reciprocal * (g - transpose @ factor.solve(scaled @ g))
