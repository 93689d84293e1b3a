"""Whether two ways to compute the same thing give the same values: two calls, a call and a trace, or two widths."""

from collections.abc import Callable
from typing import Any

import numpy as np

from derivjax.check.errors import Unrepeatable
from derivjax.check.jaxpr.interpreter import Program
from derivjax.check.jaxpr.primitives import EPS

_ROUNDINGS = 64  # of the largest entry, by which threads that sum in another order may differ
# In place of epsilon, for two libraries' special functions at ordinary points and far from the example.
_BETWEEN_LIBRARIES, _BETWEEN_LIBRARIES_FAR_OUT = 1e4 * EPS, 1e-8
_UNDERFLOW = 1e-30  # JAX flushes what is subnormal in float32 to zero, and the interpreter does not
_SAMPLES, _SAFETY = 8, 16  # of Monte Carlo arithmetic


def is_repeat(first: np.ndarray, second: np.ndarray, eps: float) -> bool:
    """Whether two answers are the same, but for the order in which threads summed."""
    if np.array_equal(first, second):
        return True
    largest = abs(np.nan_to_num(first, posinf=0, neginf=0)).max()
    return np.allclose(first, second, rtol=0, atol=_ROUNDINGS * eps * largest, equal_nan=True)


def reproduces(
    program: Program,
    args: list[np.ndarray],
    flat: Callable[[list[Any]], Any],
    real: np.ndarray,
    *,
    ordinary: bool = True,
) -> bool:
    """Whether a trace gives what a real call gave, as nearly as rounding allows.

    Away from `ordinary` points, JAX and NumPy overflow and underflow differently, so only finite values are compared.
    """
    try:
        traced = flat(program(*args))
    except Exception:
        return False
    eps, underflow = _BETWEEN_LIBRARIES, 0.0
    if not ordinary:
        eps, underflow = _BETWEEN_LIBRARIES_FAR_OUT, _UNDERFLOW
        real = np.where(np.isfinite(real) & np.isfinite(traced), real, traced)
    if is_repeat(real, traced, eps):
        return True
    rounding = abs(flat(program.rounding(args, EPS, np.random.default_rng(0), _SAMPLES)))
    if (abs(traced - real) > _SAFETY * rounding + underflow).any():
        return False
    return bool((np.isnan(traced) == np.isnan(real)).all())


def require_same(name: str, wide: np.ndarray, given: np.ndarray, share: float) -> None:
    """A kernel may read float64 memory as float32, and random numbers may differ with the width."""
    if np.isfinite(given).all() and not np.linalg.norm(wide - given) <= share * np.linalg.norm(given):
        raise ArithmeticError(f"{name} gives other values in float64, as by drawing other random numbers")


def unrepeatable(name: str, change: float = 0.0) -> Unrepeatable:
    return Unrepeatable(
        f"{name} differs between two calls with the same arguments. Fix its random numbers, "
        "for instance by passing a key or a seed, and clear any state that it keeps.",
        change,
    )


def unfaithful(name: str) -> str:
    """Why a function is not run from its trace."""
    return f"The trace of {name}, as the interpreter runs it, does not give the values of a real call"
