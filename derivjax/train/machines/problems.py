"""What the solvers of kernel machines share."""

import functools
from typing import Any

import jax
import numpy as np

from derivjax.devices import default_device, supports
from derivjax.train.precision import precision_of
from derivjax.train.problem import Problem, Solution, Solver

FEWER_CENTRES = "Fit model.bind(X[:2000]), or another sample of the rows, to use fewer centres."


class TooNarrow(Exception):
    """Float32 cannot resolve this problem: a Gram matrix squares the spread of the data, or worse."""

    @classmethod
    def signal(cls, problem: Problem) -> None:
        """Abandon the fit for one in float64, unless that is what it is already or the device has none."""
        if problem.X.dtype == np.float32 and supports(default_device(), np.dtype(np.float64)):
            raise cls


def widening(solve: Solver) -> Solver:
    """`solve`, run again in float64 if it signals `TooNarrow`. The result is then float64 too."""

    @functools.wraps(solve)
    def widened(problem: Problem) -> Solution:
        try:
            return solve(problem)
        except TooNarrow:
            with precision_of(np.dtype(np.float64)):
                return solve(jax.tree.map(_widen, problem))

    return widened


def _widen(leaf: Any) -> Any:
    return leaf.astype(np.float64) if getattr(leaf, "dtype", None) == np.float32 else leaf


def product_noise(diagonal: Any, a: Any, rows: Any = True) -> Any:
    """The rounding error of K a in the given rows, from the `diagonal` of K.

    A term is at most |a_j| √(K_ii K_jj), and errors add at random.
    """
    xp, lengths = diagonal.__array_namespace__(), abs(diagonal) ** 0.5
    return np.finfo(diagonal.dtype).eps * xp.where(rows, lengths, 0).max() * xp.linalg.norm(a * lengths)


def weights_of(problem: Problem) -> np.ndarray:
    """The weight of each row, on the host."""
    given = problem.sample_weight
    return np.ones(len(problem.X), problem.X.dtype) if given is None else np.asarray(given)


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """The given rows, distinct and in order, with no copy if they are all."""
    return X if len(rows) == len(X) else X[rows]


def require_finite_kernel(finite: bool | np.bool_, problem: Problem) -> None:
    """Raise unless the kernel's values were `finite`, or a wider float might make them so."""
    if not finite:
        TooNarrow.signal(problem)
        raise ValueError(
            f"{problem.model.kernel} gives NaN or infinity on this data, in {problem.X.dtype}. "
            "If its values overflow, scale the features."
        )
