"""The one entry point for training."""

import dataclasses
import math
import numbers
import warnings
from collections.abc import Mapping
from typing import Any, Literal

import jax
import numpy as np

from derivjax.kernels.standard import with_widths
from derivjax.models import GLM, Model, Network
from derivjax.models.base import AutodiffReference
from derivjax.models.machines import KernelMachine
from derivjax.train import frames, parts, user_model
from derivjax.train.devices import place
from derivjax.train.inputs import Inputs, read_inputs
from derivjax.train.precision import any_precision, precision_of, usual_rules
from derivjax.train.problem import Problem, Solution
from derivjax.train.progress import ProgressBar
from derivjax.train.randomness import with_fresh_draws
from derivjax.train.result import Result
from derivjax.train.rowwise import require_independent_rows
from derivjax.train.solvers import choose_solver
from derivjax.train.start import read_init

_CHECK_OPTIONS = ("domain", "points", "rtol", "seed", "vary")


class ConvergenceWarning(UserWarning):
    """A fit stopped before it reached its tolerance."""


def fit(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    solver: str | None = None,
    optimizer: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    init: Any = None,
    max_steps: int | None = None,
    tol: float | None = None,
    early_stopping: bool | None = None,
    batch_size: int | None = None,
    gradient: Literal["analytic", "autodiff"] = "analytic",
    dtype: Any = None,
    devices: Any = None,
    seed: int = 0,
    progress: bool | None = None,
    check: bool | Mapping[str, Any] = True,
) -> Result:
    """Fit `model` to the rows of X (m, n) and their targets or labels y. No array of yours is changed.

    For a linear model, X may be a SciPy sparse matrix. For a `Model` of your own, X and y may be pytrees of arrays with
    a row for each sample, integers stay integers, and y may be left out.

    Args:
        solver: the name of one of the model's solvers; by default its best, run to convergence.
        optimizer: an optax optimiser, to use in place of a solver.
        sample_weight: one per row; a weight of 2 counts a row twice, and 0 leaves it out.
        offset: for a linear model, a known term added to each row's score, such as the logarithm of an exposure.
        init: the parameters to start from, laid out like `model.init(X, y)`.
        max_steps: the most steps to take; each solver has its own default.
        tol: the tolerance of the test for convergence. With `tol=0` an optimiser takes every step.
        early_stopping: whether a network stops before it fits noise; by default if it has no penalty, `init` or `tol`.
        batch_size: the rows that each step of `optimizer` sees; by default all.
        gradient: "analytic" for the hand gradient, or "autodiff" for `jax.grad` of the loss.
        dtype: float32 or float64; by default that of the data, whatever `jax_enable_x64` says.
        devices: JAX devices, a `Mesh` or a count, to share the rows; by default those that hold X.
        seed: for a network's first weights and for the order of the batches.
        progress: whether to draw a bar; by default on a long run in a terminal or notebook.
        check: whether to check code of your own first, such as a `Model`, a `Loss`, an activation or a kernel.
            A dict gives options of `check_grad`, such as `dict(domain=dj.domains.positive, points=4)`.

    Raises `ValueError` for bad input, `DivergenceError` if the loss blows up and `DerivativeError` if the check fails.
    Warns with `ConvergenceWarning` if it stops short of `tol`. The result's `stop` says why it stopped.
    """
    _check_settings(model, max_steps, tol, batch_size, gradient, seed)
    check_options = _read_check(check)
    _check_early_stopping(early_stopping, model, optimizer)
    columns, bar = parts.column_names(X), ProgressBar(progress)
    with usual_rules():
        with any_precision():
            inputs = _read_data(model, X, y, sample_weight, offset, dtype, optimizer)
            model = _with_settings_from_data(model, inputs, columns)
        solve = choose_solver(model, solver, optimizer, batch_size)
        problem = Problem(
            model=user_model.taking_y(model) if isinstance(model, Model) and y is None else model,
            X=inputs.X,
            y=inputs.y,
            sample_weight=inputs.sample_weight,
            m=inputs.total_weight,
            init=init,
            max_steps=max_steps,
            tol=tol,
            gradient=gradient,
            seed=seed,
            progress=bar,
            optimizer=optimizer,
            batch_size=batch_size,
            early_stopping=early_stopping,
            has_users_start=init is not None,
        )
        if init is not None or isinstance(model, Model):
            with precision_of(inputs.dtype):
                problem = problem._replace(init=read_init(problem, inputs.dtype))
                if isinstance(model, Model):
                    problem = problem._replace(y=user_model.unbroadcast(problem))
        if check_options is not None:
            user_model.check_kernel(problem)
            if gradient == "analytic" or isinstance(model, GLM):  # Newton's method needs the curvature anyway
                user_model.check_derivatives(problem, check_options)
        if isinstance(model, GLM):
            problem = problem._replace(model=model.uncached())
        with user_model.training_scope(problem), bar:
            if isinstance(model, Model):
                problem = with_fresh_draws(user_model.with_new_traces(problem))
                if problem.is_batched and check_options is not None:
                    require_independent_rows(problem)
            solution = solve(place(problem, devices))
        fitted = solution.model if isinstance(model, KernelMachine) else model
        params, fitted = jax.tree.map(np.array, solution.params), jax.tree.map(_without_jax, fitted)
    _warn_if_short(solution, tol)
    return Result(
        params=params,
        model=fitted,
        losses=np.array(solution.losses),
        steps=int(solution.steps),
        converged=solution.converged,
        n_features=parts.count_features(inputs.X),
        classes=inputs.classes,
        columns=columns,
        duality_gap=solution.duality_gap,
        stop=solution.stop,
        has_offset=offset is not None,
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


def _check_early_stopping(early_stopping: Any, model: Any, optimizer: Any) -> None:
    if not (early_stopping is None or isinstance(early_stopping, bool | np.bool_)):
        raise ValueError(f"early_stopping must be True, False or None, not {early_stopping!r}.")
    if early_stopping and (optimizer is not None or not isinstance(model, Network)):
        raise ValueError("early_stopping is for a Network with its default solver. Leave it out, or add a penalty.")


def _read_check(check: Any) -> Mapping[str, Any] | None:
    """The options for `check_grad`, or None for no check."""
    if not isinstance(check, Mapping):
        return {} if check else None
    for name in check:
        if name not in _CHECK_OPTIONS:
            raise ValueError(f"check has no option {name!r}. Choose from {', '.join(_CHECK_OPTIONS)}.")
    return check


def _read_data(model: Any, X: Any, y: Any, sample_weight: Any, offset: Any, dtype: Any, optimizer: Any) -> Inputs:
    """The data in the fit's precision, which is float64 where L-BFGS could not resolve a user's model in float32."""
    if dtype is not None:
        return read_inputs(model, X, y, sample_weight, offset, _as_dtype(dtype))
    inputs = read_inputs(model, X, y, sample_weight, offset, None)
    is_at_risk = isinstance(model, Model) and optimizer is None and inputs.dtype == np.float32
    if is_at_risk and parts.has_uncentred_column(inputs.X):
        return read_inputs(model, X, y, sample_weight, offset, np.dtype(np.float64))
    return inputs


def _with_settings_from_data(model: Any, inputs: Inputs, columns: tuple[Any, ...] | None) -> Any:
    """`model`, with its kernel's width taken from the rows, or its penalties in the order of the columns."""
    if isinstance(model, KernelMachine):
        return dataclasses.replace(model, kernel=with_widths(model.kernel, inputs.X, inputs.sample_weight))
    return frames.with_aligned_penalties(model, columns, inputs.classes)


def _as_dtype(dtype: Any) -> np.dtype:
    for allowed in map(np.dtype, (np.float32, np.float64)):
        try:
            if allowed == dtype:
                return allowed
        except TypeError:
            break
    raise ValueError(f"dtype must be float32 or float64, not {dtype!r}.")


def _warn_if_short(solution: Solution, tol: float | None) -> None:
    if solution.reason is None and (solution.stop != "max_steps" or tol == 0):
        return
    reason = solution.reason or (
        f"The fit did not converge in {solution.steps:,} steps. "
        "Raise max_steps or tol, or pass tol=0 if this many steps is what you want."
    )
    warnings.warn(reason, ConvergenceWarning, stacklevel=3)


def _without_jax(leaf: Any) -> Any:
    return np.array(leaf) if isinstance(leaf, jax.Array) else leaf
