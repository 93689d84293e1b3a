"""The array operations that formulas need, in NumPy and in JAX. JAX's are mostly `lax`'s, which trace fastest."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax

_ALIKE = "exp log sin cos tan sinh cosh tanh sqrt abs sign".split()
_BOTH: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    **{name: (getattr(np, name), getattr(lax, name)) for name in _ALIKE},
    **{f"arc{name}": (getattr(np, f"arc{name}"), getattr(lax, f"a{name}")) for name in ("sin", "cos", "tan")},
    "eq": (np.equal, lax.eq),
    "ne": (np.not_equal, lax.ne),
    "lt": (np.less, lax.lt),
    "le": (np.less_equal, lax.le),
    "gt": (np.greater, lax.gt),
    "ge": (np.greater_equal, lax.ge),
    "add": (np.add, lax.add),
    "negative": (np.negative, lax.neg),
    "multiply": (np.multiply, lax.mul),
    "divide": (np.divide, lax.div),
    "max": (np.maximum, lax.max),
    "min": (np.minimum, lax.min),
    "power": (np.power, jnp.power),
    "whole_power": (np.power, lax.integer_pow),
    "erf": (scipy.special.erf, lax.erf),
    "sigmoid": (scipy.special.expit, lax.logistic),
    "softplus": (functools.partial(np.logaddexp, 0), jax.nn.softplus),
    "softmax": (scipy.special.softmax, jax.nn.softmax),
    "lgamma": (scipy.special.gammaln, lax.lgamma),
    "digamma": (scipy.special.digamma, lax.digamma),
    "constant": (np.asarray, lax.stop_gradient),
    "reduce_sum": (np.sum, lax.reduce_sum),
    "reduce_prod": (np.prod, lax.reduce_prod),
    "reduce_max": (functools.partial(np.max, initial=-np.inf), lax.reduce_max),
    "reduce_min": (functools.partial(np.min, initial=np.inf), lax.reduce_min),
    "where": (np.where, jnp.where),
    "matmul": (np.matmul, functools.partial(jnp.matmul, precision="highest")),
    "det": (np.linalg.det, jnp.linalg.det),
    "inverse": (np.linalg.inv, jnp.linalg.inv),
    "qr": (np.linalg.qr, jnp.linalg.qr),
    "concatenate": (np.concatenate, lax.concatenate),
    "broadcast": (np.broadcast_to, lambda x, shape: lax.broadcast_in_dim(x, shape, range(len(shape)))),
}
NUMPY, JAX = (SimpleNamespace(**{name: pair[n] for name, pair in _BOTH.items()}) for n in (0, 1))


def entrywise(xp: SimpleNamespace, function: str, x: Any, *others: Any) -> Any:
    """A function of arrays that have equally many axes, some of which may be 1."""
    match function, others:
        case "add" | "max" | "min", _:
            return functools.reduce(getattr(xp, function), others, x)
        case "select", (a, b):
            return xp.where(x != 0, a, b)
        case "sech", _:
            return 1 / xp.cosh(x)
        case "logit", _:
            return xp.log(x / (1 - x))
        case "factorial", _:
            return xp.exp(xp.lgamma(x + 1))
        case "log_factorial", _:
            return xp.lgamma(x + 1)
        case "gamma", _:
            return xp.exp(xp.lgamma(_positive(xp, x)))
        case "log_gamma", _:
            return xp.lgamma(_positive(xp, x))
        case "digamma", _:
            return xp.digamma(_positive(xp, x))
        case "binomial", (k,):
            return xp.exp(xp.lgamma(x + 1) - xp.lgamma(k + 1) - xp.lgamma(x - k + 1))
    return getattr(xp, function)(x, *others)


def _positive(xp: SimpleNamespace, x: Any) -> Any:
    """`x` where it is positive. Elsewhere its value and its derivative are NaN."""
    return x * xp.where(x > 0, 1, np.nan).astype(x.dtype)


def cholesky(xp: SimpleNamespace, x: Any) -> Any:
    """The lower triangular L with L L^T = x, for a stack of small matrices. It is NaN unless x is positive definite."""
    columns = []
    for k in range(x.shape[-1]):
        columns.append(x[..., k : k + 1] / xp.sqrt(x[..., k : k + 1, k : k + 1]))
        x = x - columns[-1] * columns[-1].swapaxes(-1, -2)
    return xp.concatenate(columns, x.ndim - 1)


def identity(x: Any) -> np.ndarray:
    """The identity matrix that goes with a stack of square matrices."""
    return np.eye(x.shape[-1], dtype=x.dtype).reshape((1,) * (x.ndim - 2) + x.shape[-2:])


def trace(xp: SimpleNamespace, x: Any) -> Any:
    return xp.reduce_sum(xp.multiply(x, identity(x)), (x.ndim - 2, x.ndim - 1))


def by_products(xp: SimpleNamespace, x: Any, wanted: str, *, strict: bool) -> Any:
    """The "det" or "inverse" of small matrices by Faddeev and LeVerrier's recurrence, which needs no compiled routine.

    If `strict`, an inverse that is mostly rounding, as that of X^T X with too few rows is, comes out as NaN.
    """
    n, ones, wide = x.shape[-1], identity(x), (*x.shape[:-2], 1, 1)
    adjugate, moved, coefficient = ones, x, xp.negative(trace(xp, x)).reshape(wide)
    for k in range(2, n + 1):
        adjugate = xp.add(moved, xp.multiply(coefficient, ones))
        moved = xp.matmul(x, adjugate)
        coefficient = xp.divide(trace(xp, moved), -float(k)).reshape(wide)
    if wanted == "det":
        return (xp.negative(coefficient) if n % 2 else coefficient).reshape(x.shape[:-2])
    if not strict:
        return xp.divide(adjugate, xp.negative(coefficient))
    error = xp.reduce_max(xp.abs(xp.add(xp.divide(moved, coefficient), ones)), (x.ndim - 2, x.ndim - 1)).reshape(wide)
    return xp.divide(adjugate, xp.multiply(coefficient, xp.where(error < 1e-10, -1.0, np.nan)))
