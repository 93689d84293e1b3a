"""Least squares from its sufficient statistics: after XᵀX is known, a step of descent need not read X."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from derivjax.models.base import Affine
from derivjax.models.penalties import Penalty
from derivjax.train.linear.objective import Objective
from derivjax.train.problem import Problem


class Moments(NamedTuple):
    """A `LinearRegression`'s loss on a whole data set, as a pytree of n² numbers.

    The mean squared error is quadratic, so its expansion about any anchor is exact. With u the change in the weights
    and c the change in the prediction at the centre of the data, it is E + g·u + e c + (uᵀ C u + c²) / 2. The anchor is
    near the minimum, where E, g and e are measured on the rows, so a small loss is not a difference of large terms.
    """

    centre: Any  # (n,): the mean row, or 0 without an intercept
    covariance: Any  # C (n, n), about the centre
    anchor: Affine
    error: Any  # E
    slope: Affine  # g and e
    penalty: Penalty  # already divided by m
    intercept: Any  # 1 or 0

    def loss(self, params: Affine) -> jax.Array:
        u, c = self._change(params)
        error = self.error + u @ (self.slope.weights + self.covariance @ u / 2) + c * (self.slope.bias + c / 2)
        return error + self.penalty.value(params.weights)

    def grad(self, params: Affine) -> Affine:
        u, c = self._change(params)
        bias = self.slope.bias + c
        weights = self.slope.weights + self.covariance @ u + bias * self.centre
        return Affine(weights + self.penalty.slope(params.weights), bias)

    def _change(self, params: Affine) -> tuple[Any, Any]:
        u = params.weights - self.anchor.weights
        return u, self.intercept * (params.bias - self.anchor.bias) + self.centre @ u


def moments_of(problem: Problem) -> Moments:
    """The moments of a `LinearRegression` problem, in the precision of its data, from three passes over the rows."""
    full = Objective.of(problem)
    zeros = np.zeros(full.shape)
    objective = dataclasses.replace(full, penalty=Penalty(zeros, zeros))
    H = objective.hessian(zeros, 0)
    mean = H[-1, :-1] * objective.intercept
    covariance = H[:-1, :-1] - np.outer(mean, mean)

    def centred(theta: np.ndarray) -> tuple[float, Affine]:
        _, error, gradient = objective.at(theta)
        return error, Affine(gradient[0, :-1] - gradient[0, -1] * mean, gradient[0, -1])

    baseline = objective.baseline
    # Damping keeps the anchor at a moderate distance along directions that the data barely see
    spread = np.sqrt(np.maximum(H.diagonal()[:-1], np.finfo(float).tiny))
    damped = covariance / spread[:, None] / spread[None] + objective.rows.eps ** (1 / 3) * np.eye(len(mean))
    weights = -np.linalg.solve(damped, centred(baseline)[1].weights / spread) / spread
    anchor = objective.to_params(np.append(weights, baseline[0, -1] - mean @ weights)[None])
    error, slope = centred(objective.to_theta(anchor))
    penalty = Penalty(*(strength[0, :-1] for strength in full.penalty))
    moments = Moments(objective.rows.origin + mean, covariance, anchor, error, slope, penalty, objective.intercept)
    return jax.tree.map(lambda leaf: np.asarray(leaf, problem.X.dtype), moments)
