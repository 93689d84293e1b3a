"""Check a `Model`'s gradient before it trains, in less time than the training takes.

A check makes hundreds of calls. Where a call is costly, they are made on a sample of the rows, and all the rows are
tried at two points only. That shortcut can only pass a gradient. If it does not, the check on all the rows decides.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from derivjax import check
from derivjax.check.frontends.jax import trace
from derivjax.check.jaxpr import internals
from derivjax.models import Model
from derivjax.train import parts
from derivjax.train.devices import to_host
from derivjax.train.precision import own_precision
from derivjax.train.problem import Problem
from derivjax.train.programs import Data, on_data
from derivjax.train.rowwise import RowFunctions

COSTLY_ENTRIES = 2**19  # of all the arrays that one call of the loss makes
COSTLY_SECONDS = 0.005  # the same for a loss that cannot be traced
LARGE = 2**20  # entries of X, above which even the deciding check tries few points
FEW_POINTS = 8
SAMPLE_ROWS = 48
SHARED_ROWS = 1024  # what the check sees of data that no one process holds
_AGREEMENT = 1e-8  # with autodiff in float64, in each entry


def check_gradient(problem: Problem, options: dict[str, Any]) -> check.Report:
    """The report on the model's gradient, around its start. `options` are those of `check_grad`."""
    model, params, data = problem.model, problem.init, _on_host(problem)
    points = FEW_POINTS if sum(part.size for part in jax.tree.leaves(data.X)) > LARGE else None
    if parts.count_rows(data.X) > 2 * SAMPLE_ROWS:
        with own_precision(problem.dtype, [on_data(model.loss), on_data(model.grad)], params, *data):
            traces = [trace(on_data(function), params, *data) for function in (model.loss, model.grad)]
            is_costly = _is_costly(model, traces[0], params, data)
        if is_costly:
            is_traceable = all(jaxpr is not None for jaxpr in traces)
            report = _by_shortcut(model, params, data, is_traceable, options)
            if report is not None and report.verdict == "pass":
                return report
            if report is None:  # the check on all the rows is costly, and has no known slip to diagnose
                points = FEW_POINTS
    return _check(model, params, data, {"points": points, **options})


def _on_host(problem: Problem) -> Data:
    data = Data(problem.X, problem.y, problem.sample_weight)
    if any(isinstance(part, jax.Array) and not part.is_fully_addressable for part in jax.tree.leaves(data)):
        data = jax.tree.map(lambda array: array[:SHARED_ROWS], data)
    return jax.tree.map(to_host, data)


def _check(model: Model, params: Any, data: Data, options: dict[str, Any]) -> check.Report:
    X, y, weights = data
    kwargs = {} if weights is None else {"sample_weight": weights}
    return check.check_grad(model.loss, model.grad, params, X, y, kwargs=kwargs, **options)


def _is_costly(model: Model, jaxpr: internals.Jaxpr | None, params: Any, data: Data) -> bool:
    if jaxpr is not None:
        results = (variable.aval for eqn in internals.equations(jaxpr) for variable in eqn.outvars)
        inputs = jax.tree.leaves(data)
        return sum(getattr(array, "size", 0) for array in (*results, *inputs)) > COSTLY_ENTRIES
    copies, start = jax.tree.map(np.array, (params, *data)), time.perf_counter()
    try:
        on_data(model.loss)(*copies)
    except Exception:  # the check will say what is wrong
        return False
    return time.perf_counter() - start > COSTLY_SECONDS


def _by_shortcut(
    model: Model, params: Any, data: Data, is_traceable: bool, options: dict[str, Any]
) -> check.Report | None:
    """The report on a sample of the rows, if all the rows bear it out; None if either cannot be judged so."""
    rows = np.sort(np.random.default_rng(0).choice(parts.count_rows(data.X), SAMPLE_ROWS, replace=False))
    sample = jax.tree.map(lambda array: array[rows], data)
    try:
        if not is_traceable:
            report = _check(model, params, data, options | {"points": 2})
            return _check(model, params, sample, options) if report else report
        if not _agrees_with_autodiff(model, params, data):
            return None
        return _check(Model(_as_traced(model.loss), _as_traced(model.grad)), params, sample, options)
    except Exception:  # the functions may need all the rows, or their own precision
        return None


def _agrees_with_autodiff(model: Model, params: Any, data: Data) -> bool:
    """On all the rows, at the start and at a point beside it."""
    widen = lambda array: array.astype(np.float64) if array.dtype.kind == "f" else array
    params, data = jax.tree.map(widen, (params, data))
    with own_precision(np.dtype(np.float64), [on_data(model.loss), on_data(model.grad)], params, *data):
        by_hand, reference = RowFunctions(model, params, data), RowFunctions(model, params, data, autodiff=True)
        for x in (by_hand.point_nearby(np.random.default_rng(0)), by_hand.x):
            found, expected = by_hand.gradient(x), reference.gradient(x)
            if not np.allclose(found, expected, rtol=_AGREEMENT, atol=_AGREEMENT**1.5 * abs(expected).max()):
                return False
    return True


def _as_traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as it will train, which is its trace. NumPy runs that sooner than JAX compiles each operation."""
    in_numpy = check.interpreted(function)

    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        return jax.device_put(in_numpy(*args, **kwargs))  # a check does not trace what returns NumPy values

    return traced
