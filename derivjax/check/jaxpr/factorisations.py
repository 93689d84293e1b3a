"""JAX's Cholesky, LU and triangular solve on one real matrix, by the LAPACK routines that it calls on a CPU.

Compiling one of them takes as long as a hundred calls in a check.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from derivjax.check.jaxpr.internals import Equation

_blas: Any = scipy.linalg.blas
_lapack: Any = scipy.linalg.lapack


def factorisation(eqn: Equation) -> Callable[..., Any] | None:
    """The equation as a function of float64 arrays; None if it is another, or is batched or complex."""
    matrix = eqn.invars[0].aval if eqn.invars else None
    if matrix is None or matrix.ndim != 2 or matrix.dtype.kind != "f":
        return None
    if eqn.primitive.name == "triangular_solve":
        return functools.partial(_triangular_solve, eqn.params)
    return {"cholesky": _cholesky, "lu": _lu}.get(eqn.primitive.name)


def _cholesky(a: np.ndarray) -> np.ndarray:
    """The factor in the lower triangle, or NaN throughout if `a` is not positive definite."""
    factor, failed = _lapack.dpotrf(a, lower=True, clean=False)
    return np.full_like(factor, np.nan) if failed else factor


def _lu(a: np.ndarray) -> list[np.ndarray]:
    """The two factors in one matrix, the row exchanges, and the permutation that those come to."""
    factors, pivots, _ = _lapack.dgetrf(a)
    permutation = np.arange(len(a), dtype=np.int32)
    for row, pivot in enumerate(pivots):
        permutation[row], permutation[pivot] = permutation[pivot], permutation[row]
    return [factors, pivots.astype(np.int32), permutation]


def _triangular_solve(params: dict[str, Any], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    side = 0 if params["left_side"] else 1
    return _blas.dtrsm(
        1.0, a, b, side=side, lower=params["lower"], trans_a=params["transpose_a"], diag=params["unit_diagonal"]
    )
