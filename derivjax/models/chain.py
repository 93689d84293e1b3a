"""The chain rule from a pointwise loss l of the scores z = X w + b to the derivatives of Σ s l(z, y) in w and b.

It is written once: the linear models' methods and all their solvers call these functions. X (m, n) is a NumPy, SciPy
or JAX matrix, and the work is done by its library; QR passes one of extra precision.
The share s of each row is (m,), one number, or None for 1. y may bring an offset, which is added to z.
"""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse

from derivjax.fused.linear import plain_pull_back, pull_back, transposed_times
from derivjax.models.base import Affine, WithOffset, affine_map, scale_rows
from derivjax.models.losses import Curvature, Pointwise


def loss_inputs(loss: Pointwise, z: Any, y: Any) -> tuple[Any, Any]:
    """The two arguments of the loss: the scores, which are X w + b plus any offset, and the targets in their shape."""
    if isinstance(y, WithOffset):
        z, y = z + y.offset.astype(z.dtype), y.y
    return z, loss.targets(y, z)


class _Slopes(NamedTuple):
    """r = s dl/dz, and s l if that is wanted. Equal tuples share a compilation, which closures would not."""

    loss: Pointwise
    with_value: bool

    def __call__(self, z: Any, y: Any, share: Any) -> list[Any]:
        z, y = loss_inputs(self.loss, z, y)
        parts = [self.loss.slope, self.loss.value] if self.with_value else [self.loss.slope]
        return [scale_rows(part(z, y), share) for part in parts]


class _SlopeChanges(NamedTuple):
    """dr = s (d²l/dz²) dz."""

    loss: Pointwise

    def __call__(self, z: Any, dz: Any, y: Any, share: Any) -> Any:
        return self.given(self.loss.curvature(*loss_inputs(self.loss, z, y)), dz, share)

    @staticmethod
    def given(curvature: Curvature, dz: Any, share: Any) -> Any:
        return scale_rows(curvature.times(dz), share)


def value(loss: Pointwise, params: Affine, X: Any, y: Any, share: Any) -> Any:
    """Σ s l."""
    z, y = loss_inputs(loss, affine_map(params, X), y)
    return scale_rows(loss.value(z, y), share).sum()


def gradient(loss: Pointwise, params: Affine, X: Any, y: Any, share: Any, with_value: bool) -> tuple[Affine, Any]:
    """(Xᵀ r, Σ r) for r = s dl/dz, since dz = X dw + db; and Σ s l if that is wanted, from the same read of X."""
    weights, bias, *values = pull_back(_Slopes(loss, with_value), (params,), X, y, share)
    return Affine(weights, bias), values[0].sum() if with_value else None


def hessian_times(loss: Pointwise, at: Affine | Curvature, v: Affine, X: Any, y: Any, share: Any) -> Affine:
    """The change in the gradient along v = (dw, db): (Xᵀ dr, Σ dr), for dr = s (d²l/dz²) (X dw + db).

    `at` is the parameters, or the curvature that they give, which a solver keeps for many products.
    """
    if isinstance(at, Curvature):
        return Affine(*plain_pull_back(functools.partial(_SlopeChanges.given, at), (v,), X, share))
    return Affine(*pull_back(_SlopeChanges(loss), (at, v), X, y, share))


def hessian(curvature: Curvature, X: Any, share: Any, signed: bool = False) -> Any:
    """The Hessian for K scores, as K x K blocks Cᵀ diag(s d²l/dz_k dz_j) C, where C = [X 1].

    `signed` says that a curvature may be negative.
    """
    h, p = curvature
    xp = namespace(X)
    if share is not None:
        h = scale_rows(xp.ones(X.shape[0], X.dtype) if h is None else h, share)
    if p is None:
        return _bordered_gram(X, h, signed)
    K, size = p.shape[1], X.shape[1] + 1
    if scipy.sparse.issparse(X):
        block = lambda k, j: _bordered_gram(X, h[:, k] if k == j else -scale_rows(p[:, k] * p[:, j], share), True)
        upper = {(k, j): block(k, j) for k in range(K) for j in range(k, K)}
        return np.block([[upper[min(k, j), max(k, j)] for j in range(K)] for k in range(K)])
    # One product gives every block as if k ≠ j. On the diagonal that would cancel, so those blocks have their own.
    C = xp.concatenate([X, xp.ones((len(X), 1), X.dtype)], axis=1)
    spread = lambda factors: (factors[:, :, None] * C[:, None, :]).reshape(len(C), -1)
    B = spread(scale_rows(p, None if share is None else share**0.5))
    blocks, own = (B.T @ B).reshape(K, size, K, size), transposed_times(spread(h), C).reshape(K, size, 1, size)
    return xp.where(xp.eye(K, dtype=bool)[:, None, :, None], own, -blocks).reshape(K * size, K * size)


def _bordered_gram(X: Any, h: Any, signed: bool) -> Any:
    """Cᵀ diag(h) C, where h may be None for ones. C = [X 1] is never built."""
    xp = namespace(X)
    if scipy.sparse.issparse(X):
        square = (X.T @ (X if h is None else scipy.sparse.diags_array(h) @ X)).toarray()
    elif signed and h is not None:
        square = transposed_times(X * h[:, None], X)
    else:
        B = X if h is None else X * xp.sqrt(h)[:, None]
        square = B.T @ B  # of a matrix with itself, which BLAS does in half the time
    h = xp.ones(X.shape[0], X.dtype) if h is None else h
    edge = xp.concatenate([transposed_times(X, h), h.sum()[None]])
    return xp.concatenate([xp.concatenate([square, edge[:-1, None]], axis=1), edge[None]])


def namespace(X: Any) -> Any:
    """The library of the dense arrays that go with X."""
    return jax.numpy if isinstance(X, jax.Array) else np
