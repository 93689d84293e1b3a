"""The covariance of a `Model`'s parameters, from the derivative of its hand gradient."""

import operator

import jax
import numpy as np

from derivjax.fused.memory import require_memory
from derivjax.models.base import scale_rows
from derivjax.train.inference.covariance import Covariance
from derivjax.train.inference.whitening import NoCurvature, whiten
from derivjax.train.problem import Problem
from derivjax.train.programs import Data
from derivjax.train.rowwise import Divisor, RowFunctions, divisor_of, size_of

_GROUPS = 64  # of rows, whose gradients estimate the spread of the rows' own
_PROBES = (0.1, 0.01)  # standard errors. Over the first, the curvature of a weakly decided parameter may change
_REFUSALS = TypeError, ValueError, IndexError  # what a function raises that cannot take fewer rows
_NEITHER = (
    "The loss is neither a sum nor a mean over rows, so it cannot be read as the likelihood of independent samples. "
    "If it ties rows together in independent groups, give each group one row of X. If it closes over an array with an "
    "entry for each row, pass that in X, and pass weights as sample_weight=. Otherwise, as for Cox's loss or a sum "
    "plus a penalty, bootstrap the fit."
)
_NOT_BY_ROW = (
    "Robust standard errors need the gradient of each row, but the model's grad failed on a single row. It must not "
    "squeeze the axis of the rows, nor take a number of groups or classes from the data."
)


def own_covariance(problem: Problem, robust: bool) -> Covariance:
    """At `problem.init`."""
    functions = RowFunctions(problem.model, problem.init, Data(problem.X, problem.y, problem.sample_weight))
    x = functions.x.astype(float)
    require_memory(8 * 8 * len(x) ** 2, f"The covariance of {len(x):,} parameters", "Fit a smaller model.")
    gradient = functions.gradient(x)
    try:
        divisor = divisor_of(functions)
    except _REFUSALS as error:  # it takes all the rows, but not some of them
        raise ValueError(_NEITHER) from error
    if divisor is None:
        raise ValueError(_NEITHER)
    size = size_of(divisor, functions.data)
    directions = _whitened(functions, size)
    _require_curvature_of_loss(functions, size, directions)
    reading = "a sum" if divisor == "one" else "a mean"
    return Covariance(
        estimates=x,
        directions=directions,
        gradient=size * gradient @ directions,
        products=_row_products(functions, directions) if robust else _group_products(functions, divisor, directions),
        rounding=0.0,
        rows=problem.m,
        notes=(f"The loss is {reading} over rows.",),
    )


def _whitened(functions: RowFunctions, size: float) -> np.ndarray:
    """Directions (p, p) along which the Hessian of the summed loss is an identity."""
    x, eps = functions.x.astype(float), float(np.finfo(functions.x.dtype).eps)
    is_differentiable = functions.gradient_change(np.zeros_like(x)) is not None

    def curvatures(directions: np.ndarray) -> np.ndarray:
        if is_differentiable:
            changes = [functions.gradient_change(direction) for direction in directions.T]
        else:
            changes = [_difference(functions, direction) for direction in directions.T]
        return size * np.array(changes) @ directions

    basis = np.eye(len(x))
    if not is_differentiable:
        # A finite difference needs a step that suits each parameter. Start from its size, and go on from its spread.
        basis = np.diag(np.maximum(abs(x), eps ** (1 / 4) * (abs(x).max() or 1)))
        spreads = abs(curvatures(basis).diagonal()) ** -0.5
        basis = basis * np.where(np.isfinite(spreads), spreads, 1)[None]
    return basis @ whiten(lambda mix: curvatures(basis @ mix), curvatures(basis), 100 * eps**2, eps)


def _difference(functions: RowFunctions, direction: np.ndarray) -> np.ndarray:
    """The derivative of the gradient along `direction`, by a central difference of fourth order."""
    x = functions.x.astype(float)
    step = float(np.finfo(functions.x.dtype).eps) ** (1 / 7)  # long, since a standard error is short beside x
    across = lambda h: functions.gradient(x + h * direction) - functions.gradient(x - h * direction)
    return (8 * across(step / 2) - across(step)) / (6 * step)


def _require_curvature_of_loss(functions: RowFunctions, size: float, directions: np.ndarray) -> None:
    """Raise unless the loss itself curves as its gradient says, over a small part of a standard error.

    It does not along a valley of equally good parameters, at a kink, or if the gradient is not that of the loss.
    """
    x = functions.x.astype(float)
    least = functions.loss(x)
    rounding = float(np.finfo(functions.x.dtype).eps) * abs(least) * size
    steps = [max(step, np.sqrt(100 * rounding)) for step in _PROBES]

    def curvature(direction: np.ndarray, step: float) -> float:
        rise = functions.loss(x + step * direction) + functions.loss(x - step * direction) - 2 * least
        return size * rise / step**2

    for direction in directions.T:
        if not any(2 / 3 < curvature(direction, step) < 3 / 2 for step in steps):
            raise NoCurvature(direction / np.linalg.norm(directions, axis=1), curvature(direction, steps[-1]))


def _row_products(functions: RowFunctions, directions: np.ndarray) -> np.ndarray:
    rows, weights = functions.take(np.arange(functions.rows)[:, None]), functions.data.weights
    if weights is not None:
        rows = rows._replace(weights=np.ones_like(rows.weights))
    try:
        along = functions.group_gradients(rows) @ directions
    except _REFUSALS as error:
        raise ValueError(_NOT_BY_ROW) from error
    return along.T @ scale_rows(along, weights)


def _group_products(functions: RowFunctions, divisor: Divisor, directions: np.ndarray) -> np.ndarray | None:
    """An estimate of `_row_products` from random groups of rows, or None if the gradient cannot take so few.

    The rows' gradients g are uncorrelated, so with weights s, the square of Σ √s g estimates Σ s g².
    """
    weights = functions.data.weights
    rows = np.arange(functions.rows) if weights is None else np.flatnonzero(weights)
    count = len(rows) if len(rows) < 2 * _GROUPS else _GROUPS
    table = np.random.default_rng(0).permutation(rows)[: len(rows) // count * count].reshape(count, -1)
    groups = functions.take(table)
    if groups.weights is not None:
        groups = groups._replace(weights=np.sqrt(groups.weights))
    try:
        gradients = functions.group_gradients(groups)
    except _REFUSALS:
        return None
    sizes = [size_of(divisor, jax.tree.map(operator.itemgetter(i), groups)) for i in range(count)]
    along = scale_rows(gradients, np.array(sizes)) @ directions
    return along.T @ along * len(rows) / table.size
