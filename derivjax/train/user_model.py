"""The care that a user's own code needs: a check before it trains, a y that it will not broadcast, and clean caches."""

import contextlib
import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from derivjax import check, seeds
from derivjax.check.frontends.jax import new_traces, trace
from derivjax.check.jaxpr import internals
from derivjax.kernels.base import Custom
from derivjax.kernels.mercer import is_refuted
from derivjax.models import GLM, Model, Network
from derivjax.models.activations import ACTIVATIONS
from derivjax.models.base import without_offset
from derivjax.models.machines import KernelMachine
from derivjax.models.verify import check_formulas
from derivjax.train.devices import to_host
from derivjax.train.model_check import check_gradient
from derivjax.train.parts import is_one_part
from derivjax.train.precision import own_precision, precision_of
from derivjax.train.problem import Problem
from derivjax.train.programs import on_data

MERCER_ROWS = 256
MERCER_ROUNDING = 1e-5  # allowed to a kernel's values, which may come from float32 or from the root of a rounded square


def check_derivatives(problem: Problem, options: Mapping[str, Any]) -> None:
    """Raise `DerivativeError` if a derivative of the user's is wrong, and warn if that cannot be told.

    `options` are those of `check_grad`.
    """
    model, reports = problem.model, []
    options = {**options, "raise_exception": False}
    if isinstance(model, Model):
        reports.append(check_gradient(problem, options))
    if isinstance(model, GLM):
        reports.append(check_formulas(model, without_offset(problem.y), seeds.resolve(options.get("seed")), options))
    if isinstance(model, Network):
        z = np.linspace(-2.5, 3.0, 6).reshape(2, 3)
        for g in dict.fromkeys(g for g in model.activations if g not in ACTIVATIONS.values()):
            reports.append(check.check_grad(lambda z, g=g: g.value(z).sum(), g.slope, z, **options))
    for report in reports:
        if report.verdict == "fail":
            error = check.DerivativeError(report)
            error.add_note("fit checks a derivative of your own before it trains. To skip that, pass check=False.")
            raise error
        if report.verdict != "pass":
            warnings.warn(f"Training with a derivative that could not be verified.\n{report}", stacklevel=3)


def check_kernel(problem: Problem) -> None:
    """Raise if some of the rows prove that a user's function is not a kernel. The loss then has no minimum."""
    if not isinstance(problem.model, KernelMachine):
        return
    kernel, rows = problem.model.kernel, len(problem.X)
    if not any(isinstance(part, Custom) for part in jax.tree.leaves(kernel, is_leaf=lambda k: isinstance(k, Custom))):
        return
    chosen = np.random.default_rng(problem.seed).choice(rows, min(rows, MERCER_ROWS), replace=False)
    if is_refuted(kernel, to_host(problem.X)[np.sort(chosen)], MERCER_ROUNDING):
        raise ValueError(
            "This function is not a kernel, so the loss has no minimum: its Gram matrix on X is not symmetric and "
            "positive semidefinite. A kernel measures likeness; a distance d can become one, as in exp(-d). "
            "dj.kernels.check_mercer gives the evidence. To fit it all the same, pass check=False."
        )


def unbroadcast(problem: Problem) -> Any:
    """y as a vector or as a column: the one of the two that the user's loss does not broadcast to (m, m)."""
    model, params, X, y = problem.model, problem.init, problem.X, problem.y
    if not is_one_part(y) or y.shape not in ((problem.rows,), (problem.rows, 1)):
        return y
    other = y[:, None] if y.ndim == 1 else y[:, 0]
    rows = 1009  # a size that nothing else is likely to have

    def fits(y: Any) -> bool | None:
        resized = lambda array: jax.ShapeDtypeStruct((rows, *array.shape[1:]), array.dtype)
        data = jax.tree.map(resized, (X, y, problem.sample_weight))
        with jax.numpy_rank_promotion("allow"):
            jaxpr = trace(on_data(model.loss), params, *data)
        if jaxpr is None:
            return None
        results = (variable for eqn in internals.equations(jaxpr) for variable in eqn.outvars)
        return all(getattr(variable.aval, "shape", None) != (rows, rows) for variable in results)

    if as_given := fits(y):
        return y
    if fits(other):
        return other
    # With no trace to go by, parameters that hold no matrix give a vector of predictions.
    vectors = all(leaf.ndim < 2 for leaf in jax.tree.leaves(params))
    return other if as_given is None and vectors and y.ndim == 2 else y


def taking_y(model: Model) -> Model:
    """`model`, for data without a y, which its functions need not take then."""

    def adapted(function: Any, arguments: int) -> Any:
        if function is None or not _takes_only(function, arguments - 1):
            return function

        def without_y(*args: Any, **options: Any) -> Any:
            return function(*args[:-1], **options)

        without_y.__name__ = getattr(function, "__name__", without_y.__name__)
        return without_y

    loss, grad, init = adapted(model.loss, 3), adapted(model.grad, 3), adapted(model.init, 2)
    return dataclasses.replace(model, loss=loss, grad=grad, init=init)


def _takes_only(function: Callable[..., Any], count: int) -> bool:
    """Whether `function` has that many positional parameters, apart from `sample_weight`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # compiled code may have no signature
        return False
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return False
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.name != "sample_weight"]
    return len(positional) == count


def with_new_traces(problem: Problem) -> Problem:
    """The problem, whose `Model` shares no trace with an earlier call.

    JAX keeps its trace of a function that is given to `jit`, `scan`, `cond` or `checkpoint`, with the globals it read.
    """
    args, context = (problem.init, problem.X, problem.y, problem.sample_weight), new_traces()

    def renewed(function: Callable[..., Any]) -> Callable[..., Any]:
        jaxpr = trace(on_data(function), *args)
        if jaxpr is None or not internals.stages_users_code(jaxpr):
            return function

        @functools.wraps(function)
        def call(*args: Any, **options: Any) -> Any:
            with context():
                return function(*args, **options)

        return call

    model = problem.model
    return problem._replace(model=dataclasses.replace(model, loss=renewed(model.loss), grad=renewed(model.grad)))


def training_scope(problem: Problem) -> contextlib.AbstractContextManager[None]:
    """The precision of the problem's data, for a built-in model or a user's own."""
    model = problem.model
    if not isinstance(model, Model):
        return precision_of(problem.dtype)
    calls = [on_data(model.loss), on_data(model.grad)]
    return own_precision(problem.dtype, calls, problem.init, problem.X, problem.y, problem.sample_weight)
