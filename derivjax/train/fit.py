"""The one entry point for training."""

import math
import numbers
import warnings
from typing import Any, Literal

import jax
import numpy as np

from derivjax.models import Model
from derivjax.models.base import AutodiffReference
from derivjax.train import data, own
from derivjax.train.devices import place
from derivjax.train.precision import any_precision, precision_of
from derivjax.train.problem import Problem, Solution
from derivjax.train.progress import ProgressBar
from derivjax.train.result import Result
from derivjax.train.solvers import choose_solver
from derivjax.train.start import read_init
from derivjax.train.targets import read_targets


class ConvergenceWarning(UserWarning):
    """A fit stopped before it reached its tolerance."""


def fit(
    model: Any,
    X: Any,
    y: Any,
    *,
    solver: str | None = None,
    optimizer: Any = None,
    sample_weight: Any = None,
    init: Any = None,
    max_steps: int | None = None,
    tol: float | None = None,
    batch_size: int | None = None,
    gradient: Literal["analytic", "autodiff"] = "analytic",
    dtype: Any = None,
    devices: Any = None,
    seed: int = 0,
    progress: bool | None = None,
    check: bool = True,
) -> Result:
    """Fit `model` to the rows of X (m, n) and their targets or labels y. No array of yours is changed.

    solver          the name of one of the model's solvers; by default its best, run to convergence
    optimizer       an optax optimiser, to use in place of a solver
    sample_weight   one per row; a weight of 2 counts a row twice, and 0 leaves it out
    init            the parameters to start from, laid out like `model.init(X, y)`
    max_steps, tol  when to stop; each solver has its own defaults. With `tol=0` an optimiser takes every step
    batch_size      the rows that each step of `optimizer` sees; by default all
    gradient        "analytic" for the hand gradient, or "autodiff" for `jax.grad` of the loss
    dtype           float32 or float64; by default that of the data, whatever `jax_enable_x64` says
    devices         JAX devices, a `Mesh` or a count, to share the rows; by default those that hold X
    seed            of a network's first weights and of the order of the batches
    progress        whether to draw a bar; by default on a long run in a terminal or notebook
    check           whether to check a derivative of your own first: a `Model`'s gradient, or an activation's slope

    Raises `ValueError` for bad input, `DivergenceError` if the loss blows up and `DerivativeError` if the check fails.
    Warns with `ConvergenceWarning` if it stops short of `tol`.
    """
    _check_settings(model, max_steps, tol, batch_size, gradient, seed)
    solve = choose_solver(model, solver, optimizer, batch_size)
    columns = data.column_names(X)
    with any_precision():
        X, y, sample_weight, classes = _read_data(model, X, y, sample_weight, dtype)
    m = float(len(X) if sample_weight is None else sample_weight.sum(dtype=np.float64))
    bar = ProgressBar(progress)
    problem = Problem(model, X, y, sample_weight, m, init, max_steps, tol, gradient, seed, bar, optimizer, batch_size)
    with precision_of(X.dtype):
        problem = problem._replace(init=read_init(problem))
        if isinstance(model, Model):
            problem = problem._replace(y=own.unbroadcast(problem))
    if check and gradient == "analytic":
        own.check_derivatives(problem)
    with own.training_scope(problem), bar:
        solution = solve(place(problem, devices))
    _warn_if_short(solution, tol)
    return Result(
        params=jax.tree.map(np.array, solution.params),
        model=jax.tree.map(_without_jax, model if solution.model is None else solution.model),
        losses=np.array(solution.losses),
        steps=int(solution.steps),
        converged=bool(solution.converged),
        n_features=math.prod(X.shape[1:]),
        classes=classes,
        columns=columns,
        duality_gap=solution.duality_gap,
    )


def _check_settings(model: Any, max_steps: Any, tol: Any, batch_size: Any, gradient: Any, seed: Any) -> None:
    if isinstance(model, type):
        raise ValueError(f"model must be an instance, {model.__name__}(), not the class itself.")
    if not isinstance(model, Model | AutodiffReference):
        raise ValueError(f"model must be one of dj.models, or dj.Model(loss, grad), not a {type(model).__name__}.")
    if not isinstance(model, Model) and not type(model).__module__.startswith("derivjax."):
        raise ValueError(
            f"{type(model).__name__} is a subclass of a built-in model, whose solvers would ignore what it overrides. "
            "Fit dj.Model(model.loss, model.grad, model.init, model.predict) instead."
        )
    for name, value, least in (("max_steps", max_steps, 1), ("batch_size", batch_size, 1), ("seed", seed, 0)):
        whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        if not (whole and int(value) >= least) and (value is not None or name == "seed"):
            raise ValueError(f"{name} must be an integer of {least} or more, not {value!r}.")
    if tol is not None and not (isinstance(tol, numbers.Real) and 0 <= float(tol) < math.inf):
        raise ValueError(f"tol must be a finite number of 0 or more, not {tol!r}.")
    if gradient not in ("analytic", "autodiff"):
        raise ValueError(f'gradient must be "analytic" or "autodiff", not {gradient!r}.')


def _read_data(model: Any, X: Any, y: Any, sample_weight: Any, dtype: Any) -> tuple[Any, Any, Any, Any]:
    """X, y and the weights in the fit's precision, and a classifier's labels."""
    X = data.as_rows(X, matrix=not isinstance(model, Model))
    weights = None if sample_weight is None else data.as_weights(sample_weight, len(X))
    typed = not isinstance(y, list | tuple)
    y, classes = read_targets(model, y, len(X), weights)
    if dtype is None:
        dtype = data.float_dtype(X, *[y] * (typed and y is not None and y.dtype.kind == "f"))
    dtype = _as_dtype(dtype)
    if y is not None:
        counts = y.dtype.kind == "i" and (classes is not None or isinstance(model, Model))
        y = data.cast(y, y.dtype if counts else dtype, "y")
    return data.cast(X, dtype, "X"), y, None if weights is None else data.cast(weights, dtype, "sample_weight"), classes


def _as_dtype(dtype: Any) -> np.dtype:
    for allowed in map(np.dtype, (np.float32, np.float64)):
        try:
            if allowed == dtype:
                return allowed
        except TypeError:
            break
    raise ValueError(f"dtype must be float32 or float64, not {dtype!r}.")


def _warn_if_short(solution: Solution, tol: float | None) -> None:
    if solution.reason is None and (solution.converged or tol == 0):
        return
    reason = solution.reason or (
        f"The fit did not converge in {solution.steps:,} steps. "
        "Raise max_steps or tol, or pass tol=0 if this many steps is what you want."
    )
    warnings.warn(reason, ConvergenceWarning, stacklevel=3)


def _without_jax(leaf: Any) -> Any:
    return np.array(leaf) if isinstance(leaf, jax.Array) else leaf
