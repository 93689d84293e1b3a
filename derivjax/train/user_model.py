"""The care that a user's own code needs: a check before it trains, a y that it will not broadcast, and clean caches."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from derivjax import check, seeds
from derivjax.check.frontends.jax import DrawsAtRandom, Mode, StaleCache, forget, forget_wide_conversions, trace
from derivjax.check.jaxpr import internals
from derivjax.kernels.base import Custom
from derivjax.kernels.mercer import is_refuted
from derivjax.models import GLM, Model, Network
from derivjax.models.activations import ACTIVATIONS
from derivjax.models.base import without_offset
from derivjax.models.machines import KernelMachine
from derivjax.models.verify import check_formulas
from derivjax.recording.jax.internals import x64_is_on
from derivjax.train.devices import to_host
from derivjax.train.parts import is_one_part
from derivjax.train.precision import precision_of
from derivjax.train.problem import Problem
from derivjax.train.programs import on_data

LARGE = 2**20  # entries of X, above which the check tries few points
FEW_POINTS = 8
SHARED_ROWS = 1024  # what the check sees of data that no one process holds
MERCER_ROWS = 256
MERCER_ROUNDING = 1e-5  # allowed to a kernel's values, which may come from float32 or from the root of a rounded square


def check_derivatives(problem: Problem, options: Mapping[str, Any]) -> None:
    """Raise `DerivativeError` if a derivative of the user's is wrong, and warn if that cannot be told.

    `options` are those of `check_grad`.
    """
    model, reports = problem.model, []
    options = {**options, "raise_exception": False}
    if isinstance(model, Model):
        reports.append(_check_gradient(problem, options))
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


def _check_gradient(problem: Problem, options: dict[str, Any]) -> check.Report:
    parts = jax.tree.leaves(problem.X)
    spanning = any(isinstance(part, jax.Array) and not part.is_fully_addressable for part in parts)
    data = problem.X, problem.y, problem.sample_weight
    X, y, weights = jax.tree.map(lambda array: to_host(array[:SHARED_ROWS] if spanning else array), data)
    is_large = sum(part.size for part in jax.tree.leaves(X)) > LARGE
    options = {"points": FEW_POINTS if is_large else None, **options}
    kwargs = {} if weights is None else {"sample_weight": weights}
    return check.check_grad(problem.model.loss, problem.model.grad, problem.init, X, y, kwargs=kwargs, **options)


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


def training_scope(problem: Problem) -> contextlib.AbstractContextManager[None]:
    """The precision of the problem's data, for a built-in model or a user's own."""
    model = problem.model
    if not isinstance(model, Model):
        return precision_of(problem.dtype)
    calls = [on_data(model.loss), on_data(model.grad)]
    return own_precision(problem.dtype, calls, problem.init, problem.X, problem.y, problem.sample_weight)


@contextlib.contextmanager
def own_precision(dtype: np.dtype, functions: list[Callable[..., Any]], *args: Any) -> Iterator[None]:
    """`precision_of(dtype)`, for a user's `functions` of `args`. It never turns x64 off.

    If it must turn x64 on, JAX's caches may hold an array that they close over at the wrong width: float32 on the way
    in, and float64 on the way out. The caches are cleared only then.
    """
    ambient = x64_is_on()
    mode = Mode(x64=ambient or dtype == np.float64, wide=False, switched=not ambient and dtype == np.float64)
    try:
        with precision_of(dtype), jax.enable_x64(mode.x64):
            if mode.switched and any([_is_stale(mode, function, args) for function in functions]):
                forget()
            yield
    finally:
        if mode.exposed:
            forget_wide_conversions()


def _is_stale(mode: Mode, function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    try:
        if (jaxpr := trace(function, *args)) is not None:
            mode.inspect(jaxpr)
    except StaleCache:
        return True
    except DrawsAtRandom:
        pass
    return False
