"""The covariance of a `Model`'s parameters, from the derivative of its hand gradient."""

import numpy as np

from derivjax.fused.memory import require_memory
from derivjax.train.inference.covariance import Covariance
from derivjax.train.inference.whitening import NoCurvature, whiten
from derivjax.train.problem import Problem
from derivjax.train.rowwise import RowFunctions, divisor_of, size_of

_GROUPS = 32  # of rows, whose gradients estimate the spread of the rows' own
_NEITHER = (
    "The loss is neither a sum nor a mean over rows, so it cannot be read as the likelihood of independent samples. "
    "It may tie rows together, as Cox's or a Gaussian process's does, add a penalty to a sum, or close over an array "
    "with an entry for each row, which belongs in X. For such a loss, bootstrap the fit."
)


def own_covariance(problem: Problem, robust: bool) -> Covariance:
    """At `problem.init`."""
    functions = RowFunctions(problem.model, problem.init, (problem.X, problem.y, problem.sample_weight))
    x = functions.x.astype(float)
    require_memory(8 * 8 * len(x) ** 2, f"The covariance of {len(x):,} parameters", "Fit a smaller model.")
    gradient = functions.gradient(x)
    try:
        divisor = divisor_of(functions)
    except (TypeError, ValueError, IndexError) as error:  # it takes all the rows, but not some of them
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
    step = max(0.1, np.sqrt(100 * rounding))
    for direction in directions.T:
        rise = functions.loss(x + step * direction) + functions.loss(x - step * direction) - 2 * least
        if not 2 / 3 < size * rise / step**2 < 3 / 2:
            raise NoCurvature(direction / np.linalg.norm(directions, axis=1), size * rise / step**2)


def _row_products(functions: RowFunctions, directions: np.ndarray) -> np.ndarray:
    weights = functions.data[2]
    along = functions.group_gradients(np.arange(functions.rows)[:, None]) @ directions
    return along.T @ (along if weights is None else along * weights[:, None])


def _group_products(functions: RowFunctions, divisor: str, directions: np.ndarray) -> np.ndarray | None:
    """An estimate of `_row_products` from random groups of rows, whose gradients are uncorrelated."""
    if functions.data[2] is not None:
        return None
    count = min(_GROUPS, functions.rows)
    rows = np.random.default_rng(0).permutation(functions.rows)[: functions.rows // count * count]
    groups = rows.reshape(count, -1)
    along = functions.group_gradients(groups) @ directions * (1 if divisor == "one" else groups.shape[1])
    return along.T @ along * functions.rows / groups.size
