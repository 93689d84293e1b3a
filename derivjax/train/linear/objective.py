"""A linear model's objective on its data, as the solvers see it."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from derivjax.fused.rows import Rows
from derivjax.models.base import Affine
from derivjax.models.losses import Logistic, Loss, Softmax, Squared
from derivjax.models.penalties import Penalty
from derivjax.train.linear import terms
from derivjax.train.problem import Problem


class Point(NamedTuple):
    theta: np.ndarray
    loss: float  # with both penalties
    gradient: np.ndarray  # of the smooth part: without the L1 penalty


class Step(NamedTuple):
    direction: np.ndarray
    gain: float  # the fall in the loss if it were linear along the step: for Newton's, twice what is left to gain
    complete: bool = True  # whether every weight that wants to move could


@dataclasses.dataclass(frozen=True)
class Objective:
    """The loss as a function of theta (K, n + 1), in float64 on the host.

    A row of theta holds one score's weights and then its bias, taken at `rows.origin`.
    """

    rows: Rows
    loss: type[Loss]
    penalty: Penalty  # shaped like theta, and already divided by m
    intercept: bool
    autodiff: bool

    @classmethod
    def of(cls, problem: Problem) -> "Objective":
        model = problem.model
        rows = Rows.of(problem.X, problem.y, problem.sample_weight, problem.m, centre=model.intercept)
        strengths = Penalty.on(model.init(rows.X, rows.y).weights.astype(float), model.l2, model.l1)
        penalty = Penalty(*(np.pad(np.atleast_2d(strength.T), ((0, 0), (0, 1))) / problem.m for strength in strengths))
        return cls(rows, model.pointwise, penalty, model.intercept, problem.gradient == "autodiff")

    @property
    def shape(self) -> tuple[int, int]:
        return self.penalty.l2.shape

    @property
    def unpenalised(self) -> np.ndarray:
        return (self.penalty.l2 == 0) & (self.penalty.l1 == 0)

    @property
    def free(self) -> np.ndarray:
        """The entries of theta to solve for. Softmax sees only differences: where no penalty decides, one is held."""
        free = np.ones(self.shape, bool)
        if self.loss is Softmax:
            free[0] = ~self.unpenalised.all(axis=0)
        free[:, -1] &= self.intercept
        return free

    def to_theta(self, params: Affine) -> np.ndarray:
        weights = np.atleast_2d(np.asarray(params.weights, float).T)
        bias = np.asarray(params.bias, float).ravel() * self.intercept
        return np.column_stack([weights, bias + weights @ self.rows.origin])

    def to_params(self, theta: np.ndarray) -> Affine:
        """In the precision of the data. Softmax's undecided differences are split evenly, for the smallest weights."""
        if self.loss is Softmax:
            theta = theta - (theta.mean(axis=0) * self.unpenalised.all(axis=0))[None]
        weights = theta[:, :-1].astype(self.rows.X.dtype)
        bias = theta[:, -1] - weights @ self.rows.origin
        if self.loss is Softmax:
            return Affine(weights.T, (bias - bias.mean()).astype(weights.dtype))
        return Affine(weights[0], bias.astype(weights.dtype).reshape(()))

    def baseline(self) -> np.ndarray:
        """The best theta whose weights are 0."""
        theta = np.zeros(self.shape)
        if self.intercept:
            mean = self.mean(terms.target_sums, theta)
            log = lambda p: np.log(np.maximum(p, self.rows.eps))
            theta[:, -1] = mean if self.loss is Squared else log(mean) - (log(1 - mean) if self.loss is Logistic else 0)
        return theta

    def at(self, theta: np.ndarray) -> Point:
        value, gradient = self.mean(terms.value_and_autodiff if self.autodiff else terms.value_and_gradient, theta)
        gradient = gradient + self.penalty.curvature(theta)
        gradient[:, -1] *= self.intercept
        return Point(theta, float(value + self.penalty.value(theta)), gradient)

    def hessian(self, theta: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """The Hessian for `theta.ravel()`, or for just those columns of X and the bias."""
        l2 = self.penalty.l2 if columns is None else self.penalty.l2[:, np.append(columns, -1)]
        K, size = l2.shape
        if self.loss is Softmax:
            H, diagonal = self.mean(terms.softmax_hessian, theta, columns, width=K * size)
            H.reshape(K, size, K, size)[range(K), :, range(K)] = diagonal.reshape(K, size, size)
        else:
            whole = self.loss is Squared and self.rows.weight is None and columns is None
            H = self.mean(terms.gram, theta, columns, whole=whole)
        H[np.diag_indices_from(H)] += l2.ravel()
        return H

    def curvature_along(self, theta: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """VᵀHV, for directions V (q, K, n + 1)."""
        flat = directions.reshape(len(directions), -1)
        data = self.mean(terms.curvature_along, theta, directions, width=len(directions) * len(theta))
        return data + flat * self.penalty.l2.reshape(1, -1) @ flat.T

    def rounding(self, diagonal: np.ndarray) -> np.ndarray:
        """For a Hessian's diagonal (K, n + 1), the part that the rounding of X alone could account for."""
        offsets = np.append(self.rows.origin, 0)[None] ** 2 * diagonal[:, -1:]
        return (2 * float(np.finfo(self.rows.X.dtype).eps)) ** 2 * (diagonal + offsets)

    def mean(self, term: Any, *args: Any, width: int = 0, whole: bool = False) -> Any:
        """The mean over the rows of one of `terms`."""
        sums = self.rows.sum(terms.Term(term, self.loss), *args, width=max(width, self.shape[0]), whole=whole)
        divide = lambda total: np.asarray(total) / self.rows.total
        return tuple(map(divide, sums)) if isinstance(sums, tuple) else divide(sums)
