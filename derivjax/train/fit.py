"""The one entry point for training."""

import warnings
from typing import Any, Literal

import jax
import numpy as np

from derivjax.train import data
from derivjax.train.labels import encode_labels
from derivjax.train.precision import precision_of
from derivjax.train.problem import Problem
from derivjax.train.result import Result
from derivjax.train.solvers import choose_solver


class ConvergenceWarning(UserWarning):
    """A fit stopped before it reached its tolerance."""


def fit(
    model: Any,
    X: Any,
    y: Any,
    *,
    solver: str | None = None,
    sample_weight: Any = None,
    init: Any = None,
    max_steps: int | None = None,
    tol: float | None = None,
    gradient: Literal["analytic", "autodiff"] = "analytic",
    dtype: Any = None,
    seed: int = 0,
) -> Result:
    """Fit `model` to the rows of X and their targets y."""
    solve = choose_solver(model, solver)
    with jax.enable_x64(True):
        X, classes = data.as_matrix(X), None
        dtype = data.float_dtype(X) if dtype is None else np.dtype(dtype)
        y = data.as_column(data.as_array(y, "y"), "y", len(X))
        if model.task == "regression":
            y = data.cast(data.as_numbers(y, "y"), dtype, "y")
        else:
            classes, y = encode_labels(np.asarray(y), model)
        if sample_weight is not None:
            sample_weight = data.cast(data.as_weights(sample_weight, len(X)), dtype, "sample_weight")
        m = float(len(X) if sample_weight is None else sample_weight.sum(dtype=np.float64))
        X = data.cast(X, dtype, "X")
    init = jax.tree.map(lambda leaf: np.array(leaf, dtype), init)
    with precision_of(dtype):
        solution = solve(Problem(model, X, y, sample_weight, m, init, max_steps, tol, gradient, seed, lambda *_: None))
    if solution.reason or not (solution.converged or tol == 0):
        reason = solution.reason or f"The fit did not converge in {solution.steps} steps. Raise max_steps."
        warnings.warn(reason, ConvergenceWarning, stacklevel=2)
    if solution.model is not None:
        model = jax.tree.map(lambda leaf: np.array(leaf) if isinstance(leaf, jax.Array) else leaf, solution.model)
    params, losses = jax.tree.map(np.array, solution.params), np.array(solution.losses)
    steps, converged = int(solution.steps), bool(solution.converged)
    return Result(params, model, losses, steps, converged, X.shape[1], classes, solution.duality_gap)
