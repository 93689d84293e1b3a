"""Mercer's condition on one finite set: a kernel's Gram matrix is symmetric and positive semidefinite."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import scipy.linalg

from derivjax.check import DerivativeError, Report
from derivjax.fused.memory import require_memory
from derivjax.kernels.arguments import as_points
from derivjax.kernels.base import as_kernel, require_gram_shape


@dataclass(frozen=True, eq=False, repr=False)
class MercerReport(Report):
    """True only on a pass. `witness` is a unit vector c with `c @ k(X, X) @ c < 0`, if one was found."""

    witness: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"{self.verdict.upper()}  {self.headline}"


def check_mercer(kernel: Callable[[Any, Any], Any], X: Any, raise_exception: bool = True) -> MercerReport:
    """Test that `kernel(X, X)` is symmetric and positive semidefinite, for X (m, n), in the precision of X.

    A failure proves that the function is not a kernel, and raises `DerivativeError` unless told not to. A pass says
    only that these points do not refute it.
    """
    as_kernel(kernel)
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        points = np.asarray(as_points(np.array(X), "X"))
        if not points.size:
            raise ValueError(f"X is empty: its shape is {points.shape}.")
        if len(bad := np.argwhere(~np.isfinite(points))):
            raise ValueError(f"X{bad[0].tolist()} is {points[tuple(bad[0])]}, but every value must be finite.")
    require_memory(6 * 8 * len(points) ** 2, f"Testing {len(points):,} points", "Test a sample of them.")
    report = _judge(*_measure(kernel, points))
    if raise_exception and not report:
        raise DerivativeError(report)
    return report


def is_refuted(kernel: Callable[[Any, Any], Any], X: np.ndarray, rounding: float) -> bool:
    """Whether Mercer's condition fails on X by more than that relative error in the kernel's values explains."""
    K, moved, eps = _measure(kernel, X)
    return not _judge(K, moved, max(eps, rounding))


def _measure(kernel: Callable[[Any, Any], Any], X: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The Gram matrix, how far each entry moves when X is shaken in its last place, and the unit of rounding."""

    def gram(points: np.ndarray) -> np.ndarray:
        with jax.enable_x64(X.dtype == np.float64), jax.default_matmul_precision("highest"):
            K = np.asarray(kernel(points.copy(), points.copy()))
        require_gram_shape(K, len(X), len(X))
        return K

    K, eps = gram(X), float(jax.numpy.finfo(X.dtype).eps)
    if len(bad := np.argwhere(~np.isfinite(K))):
        i, j = bad[0]
        raise ValueError(f"The kernel of X[{i}] and X[{j}] is {K[i, j]}, but a kernel's values must be finite.")
    shaken = X * (1 + eps * np.random.default_rng(0).integers(-2, 3, X.shape)).astype(X.dtype)
    with np.errstate(all="ignore"):
        moved = np.abs(gram(shaken).astype(float) - K)
    return K.astype(float), moved, max(eps, float(np.finfo(K.dtype).eps) if K.dtype.kind == "f" else 0)


def _judge(K: np.ndarray, moved: np.ndarray, eps: float) -> MercerReport:
    # A unit diagonal keeps the signs of the eigenvalues, and stops large points from hiding a fault among small ones.
    root = np.sqrt(np.abs(K.diagonal()) + eps**0.5 * (np.abs(K).max() or 1))
    scale = np.outer(root, root)
    S = K / scale
    # A move beyond √eps is a jump in the function, not rounding.
    noise = 4 * (np.linalg.norm(np.fmin(moved / scale, eps**0.5)) + 2 * eps * np.linalg.norm(S))
    lowest, direction = scipy.linalg.eigh((S + S.T) / 2, subset_by_index=(0, 0))
    if lowest[0] < -noise:
        witness = direction[:, 0] / root
        witness /= np.linalg.norm(witness)
        message = (
            f"not a kernel: on these {len(K)} points the report's witness c gives c @ k(X, X) @ c = "
            f"{witness @ K @ witness:.3g}, and a squared length cannot be negative"
        )
        return MercerReport("fail", message, witness=witness)
    i, j = np.unravel_index(np.argmax(np.abs(S - S.T)), S.shape)
    if abs(S[i, j] - S[j, i]) > noise:
        message = f"not a kernel: k(X[{i}], X[{j}]) = {K[i, j]:.9g}, but k(X[{j}], X[{i}]) = {K[j, i]:.9g}"
        return MercerReport("fail", message + ", and an inner product is symmetric")
    message = f"the Gram matrix of these {len(K)} points is symmetric and positive semidefinite, to rounding"
    return MercerReport("pass", message + "; other points could still refute the kernel")
