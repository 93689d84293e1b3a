"""The covariance of a linear model's parameters, from its hand Hessian. The work is done on the host, in float64."""

import dataclasses
from typing import Any

import jax
import numpy as np
import scipy.sparse

from derivjax.fused.memory import require_memory
from derivjax.models.base import Affine
from derivjax.pytree import flatten
from derivjax.train.devices import to_host
from derivjax.train.inference.covariance import Covariance
from derivjax.train.inference.whitening import NoCurvature, whiten
from derivjax.train.linear import terms
from derivjax.train.linear.cholesky import submatrix
from derivjax.train.linear.objective import Objective
from derivjax.train.problem import Problem

_EPS = float(np.finfo(float).eps)
_PENALISED = (
    "The L2 penalty shrinks the estimates towards 0, and no interval allows for that bias. It is read as a normal "
    "prior on the weights, and is part of the Hessian."
)
_CENTRED = "Softmax sees only differences between classes. Where no penalty decides, the values sum to 0 over them."


def linear_covariance(problem: Problem, robust: bool) -> Covariance:
    """At `problem.init`."""
    model, m = problem.model, problem.m
    if np.any(model.l1):
        raise ValueError(
            "There are no standard errors under an L1 penalty: the loss has no Hessian where a weight is 0, and the "
            "data has chosen which those are. Use l2, or no penalty."
        )
    X = problem.X if scipy.sparse.issparse(problem.X) else to_host(problem.X)
    objective = Objective.of(problem._replace(X=X))
    objective = dataclasses.replace(objective, dtype=np.dtype(float))
    size = objective.penalty.l2.size
    if size > 2048:
        require_memory(8 * 8 * size**2, f"The covariance of {size:,} parameters", "Fit fewer columns.")
    params: Any = problem.init
    theta = objective.to_theta(params)
    directions = _whitened(objective, theta, problem.dtype) / np.sqrt(m)
    point = objective.at(theta)
    products = None
    may_misfit = not objective.loss.from_zero and not np.any(model.l2)  # counts may be overdispersed, for example
    if robust or may_misfit:
        width = len(directions) * len(theta)
        products = m * objective.mean(terms.gradient_products, theta, objective.split(directions), width=width)
    notes = [_PENALISED] if np.any(model.l2) else []
    estimates = params
    if objective.loss.joint:
        notes.append(_CENTRED)
        estimates = objective.to_params(theta)
    covariance = Covariance(
        estimates=flatten(estimates)[0].astype(float),
        directions=np.column_stack([flatten(objective.to_params(direction))[0] for direction in directions]),
        gradient=m * np.tensordot(directions, point.gradient, 2),
        products=products,
        rounding=_rounding_of_scores(objective, problem, theta),
        rows=m,
        notes=tuple(notes),
    )
    if not objective.loss.quadratic:
        return covariance
    return _with_noise_variance(covariance, objective, theta, directions)


def _whitened(objective: Objective, theta: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Directions (q, K, n + 1) in theta, along which the Hessian of the mean loss is an identity."""
    free = objective.free

    def as_thetas(basis: np.ndarray) -> np.ndarray:
        thetas = np.zeros((basis.shape[1], *free.shape))
        thetas[:, free] = basis.T
        return thetas

    H = objective.hessian(theta, None)
    diagonal = abs(H.diagonal()).reshape(free.shape)
    of_data = dataclasses.replace(objective, dtype=dtype).rounding(diagonal)[free]
    of_sums = 16 * _EPS**2 * sum(objective.rows.X.shape)
    noise = of_sums + np.max(of_data / np.where(diagonal[free] > 0, diagonal[free], np.inf))
    measure = lambda basis: objective.curvature_along(theta, None, as_thetas(basis))
    try:
        return as_thetas(whiten(measure, submatrix(H, free.ravel()), 4 * noise, _EPS))
    except NoCurvature as error:
        raise NoCurvature(flatten(objective.split(as_thetas(error.involved[:, None])[0]))[0]) from None


def _with_noise_variance(
    covariance: Covariance, objective: Objective, theta: np.ndarray, directions: np.ndarray
) -> Covariance:
    """Least squares estimates σ² from its residuals. A penalised weight uses up less than one degree of freedom."""
    m = objective.rows.total
    shrinkage = m * np.sum(directions**2 * objective.penalty.l2[None])
    degrees = float(m - len(directions) + shrinkage)
    if degrees < 1:
        raise ValueError(
            f"{len(directions)} parameters fit {m:g} rows exactly, so nothing is left to estimate the noise from. "
            "A row counts as often as its sample weight says."
        )
    squares = 2 * m * float(objective.mean(terms.value_sums, theta)[0])
    return covariance._replace(dispersion=squares / degrees, degrees_of_freedom=degrees)


def _rounding_of_scores(objective: Objective, problem: Problem, theta: np.ndarray) -> float:
    """The change in the scores, as the Hessian of the summed loss measures it, from rounding the parameters."""
    squares, _, corner = objective.mean(terms.mean_diagonal, theta, 0.0)
    sizes = np.sqrt(objective.rows.total * np.append(squares + corner * objective.rows.origin**2, corner))
    params: Affine = jax.tree.map(abs, problem.init)
    terms_of_scores = np.sum(sizes[:-1] @ params.weights) + sizes[-1] * params.bias.sum()
    return 100 * float(np.finfo(problem.dtype).eps * terms_of_scores)
