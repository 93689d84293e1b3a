"""A linear model's objective on its data, as the solvers see it."""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from derivjax.fused.rows import Rows
from derivjax.models.base import Affine, WithOffset, without_offset
from derivjax.models.losses import Pointwise
from derivjax.models.penalties import Penalty
from derivjax.train.devices import to_host
from derivjax.train.linear import terms
from derivjax.train.problem import Problem

_DAMPING = 1e-7  # the least, for scores of about unit size: enough to keep a step finite, too little to slow the end


class Point(NamedTuple):
    theta: np.ndarray
    loss: float  # with both penalties
    gradient: np.ndarray  # of the smooth part: without the L1 penalty


class Step(NamedTuple):
    direction: np.ndarray
    gain: float  # the fall in the loss if it were linear along the step: for Newton's, twice what is left to gain
    complete: bool = True  # whether every weight that wants to move could


class Steps(Protocol):
    """A way to work out Newton's steps."""

    diagonal: np.ndarray  # of the Hessian behind the last step

    def propose(self, point: Point, damping: float, doubt: float) -> Step:
        """The next step. If it gains less than `doubt`, the fit may stop on its evidence."""
        ...

    def sharpen(self) -> bool:
        """From now on, resolve the directions that have next to no curvature too. Says whether that is a change."""
        ...


@dataclasses.dataclass(frozen=True)
class Objective:
    """The loss as a function of theta (K, n + 1), in float64 on the host.

    A row of theta holds one score's weights and then its bias, taken at `rows.origin`.
    """

    rows: Rows
    loss: Pointwise
    penalty: Penalty  # shaped like theta, and already divided by m
    intercept: bool
    autodiff: bool
    dtype: np.dtype  # of the data

    @classmethod
    def of(cls, problem: Problem) -> "Objective":
        model = problem.model
        rows = Rows.of(problem.X, problem.y, problem.sample_weight, problem.m, centre=model.intercept)
        zeros = model.init(rows.X, rows.y)
        strengths = Penalty.on(zeros.weights.astype(float), model.l2, model.l1)
        penalty = Penalty(*(as_theta(Affine(strength, zeros.bias)) / problem.m for strength in strengths))
        return cls(rows, model.pointwise, penalty, model.intercept, problem.gradient == "autodiff", problem.X.dtype)

    @property
    def shape(self) -> tuple[int, int]:
        return self.penalty.l2.shape

    @functools.cached_property
    def unpenalised(self) -> np.ndarray:
        return (self.penalty.l2 == 0) & (self.penalty.l1 == 0)

    @functools.cached_property
    def has_unpenalised_weight(self) -> bool:
        return bool(self.unpenalised[:, :-1].any())

    @functools.cached_property
    def free(self) -> np.ndarray:
        """The entries of theta to solve for. Softmax sees only differences: where no penalty decides, one is held."""
        free = np.ones(self.shape, bool)
        if self.loss.joint:
            free[0] = ~self.unpenalised.all(axis=0)
        free[:, -1] &= self.intercept
        return free

    @property
    def weak(self) -> float:
        """The eigenvalue of a scaled Hessian below which too few of its digits are right."""
        return self.rows.eps ** (2 / 3)

    def split(self, theta: np.ndarray) -> Affine:
        """theta, or a stack of them, laid out as the model's parameters. The bias is still that at the origin."""
        weights, bias = theta[..., :-1], theta[..., -1]
        return Affine(weights.swapaxes(-1, -2), bias) if self.loss.joint else Affine(weights[..., 0, :], bias[..., 0])

    def to_theta(self, params: Affine) -> np.ndarray:
        theta = as_theta(params).astype(float)
        theta[:, -1] = theta[:, -1] * self.intercept + theta[:, :-1] @ self.rows.origin
        return theta

    def to_params(self, theta: np.ndarray) -> Affine:
        """In the precision of the data. Softmax's undecided differences are split evenly, for the smallest weights."""
        if self.loss.joint:
            theta = theta - (theta.mean(axis=0) * self.unpenalised.all(axis=0))[None]
        weights = theta[:, :-1].astype(self.dtype)
        bias = theta[:, -1] - weights @ self.rows.origin
        if self.loss.joint:
            return Affine(weights.T, (bias - bias.mean()).astype(weights.dtype))
        return Affine(weights[0], bias.astype(weights.dtype).reshape(()))

    @functools.cached_property
    def baseline(self) -> np.ndarray:
        """The best theta whose weights are 0, among those that the loss suggests."""
        if not self.intercept:
            return np.zeros(self.shape)
        y = self.rows.y
        biases = self.loss.starts(self._targets[0].ravel(), to_host(without_offset(y)))
        if isinstance(y, WithOffset):  # the bias must undo a typical offset or, under an exponential, the largest
            offset = to_host(y.offset)
            biases = [bias - shift for bias in biases for shift in (offset.mean(axis=0), offset.max(axis=0))]
        thetas = [np.column_stack([np.zeros(self.shape)[:, 1:], bias]) for bias in biases]
        loss = lambda theta: np.nan_to_num(self.mean(terms.value_sums, theta)[0], nan=np.inf, neginf=np.inf)
        return min(thetas, key=loss) if len(thetas) > 1 else thetas[0]

    @property
    def least_damping(self) -> float:
        """Scores may be in the units of y, and too little damping is soon put right."""
        return 0.0 if self.loss.quadratic else _DAMPING / max(float(self._targets[1]), 1)

    def first_damping(self, theta: np.ndarray) -> float:
        """Where the loss is concave, a long step could land on a plateau, so the first are no larger than y."""
        concave = not self.loss.convex and self.mean(terms.weight_concave, theta)
        return self.least_damping / (_DAMPING if concave else 1)

    def misfit(self, point: Point) -> float:
        """What a gain is small beside: the loss or, since that may hold any constant, its fall from the baseline."""
        return point.loss if self.loss.from_zero else max(self._baseline_values[0] - point.loss, 0)

    def size(self, point: Point) -> float:
        """The size of the terms that the loss is a sum of, which sets its rounding error."""
        return point.loss if self.loss.from_zero else abs(point.loss) + self._baseline_values[1]

    def gradient_noise(self, point: Point) -> float:
        """The gᵀ diag(H)⁻¹ g that rounding could explain. On collinear columns, a solve past that blows up."""
        return 10 * point.theta.size * self.rows.eps**2 * self.size(point)

    def at(self, theta: np.ndarray) -> Point:
        gradient, value = self.mean(terms.autodiff_gradient if self.autodiff else terms.gradient, theta)
        gradient = as_theta(gradient) + self.penalty.curvature(theta)
        gradient[:, -1] *= self.intercept
        return Point(theta, float(value + self.penalty.value(theta)), gradient)

    def hessian(self, theta: np.ndarray, damping: float | None, columns: np.ndarray | None = None) -> np.ndarray:
        """The Hessian for `theta.ravel()`, or for just those columns of X and the bias."""
        l2 = self.penalty.l2 if columns is None else self.penalty.l2[:, np.append(columns, -1)]
        whole = self.loss.quadratic and self.rows.weight is None and columns is None
        H = self.mean(terms.hessian, theta, damping, columns, width=l2.size * self.loss.joint, whole=whole)
        H.flat[:: len(H) + 1] += l2.ravel()
        return H

    def curvature_along(self, theta: np.ndarray, damping: float | None, directions: np.ndarray) -> np.ndarray:
        """VᵀHV, for directions V (q, K, n + 1)."""
        flat, width = directions.reshape(len(directions), -1), len(directions) * len(theta)
        data = self.mean(terms.curvature_along, theta, damping, self.split(directions), width=width)
        return data + flat * self.penalty.l2.reshape(1, -1) @ flat.T

    def rounding(self, diagonal: np.ndarray) -> np.ndarray:
        """For a Hessian's diagonal (K, n + 1): the part that X's rounding could explain."""
        offsets = self._squared_origin * diagonal[:, -1:]
        return (2 * float(np.finfo(self.dtype).eps)) ** 2 * (diagonal + offsets)

    def mean(self, term: Any, theta: np.ndarray, *args: Any, width: int = 0, whole: bool = False) -> Any:
        """The mean over the rows of one of `terms`."""
        term, width = terms.Term(term, self.loss), max(width, self.shape[0])
        sums = self.rows.sum(term, self.split(theta), *args, width=width, whole=whole)
        totals, structure = jax.tree.flatten(sums)
        return structure.unflatten([np.asarray(total) / self.rows.total for total in totals])

    @functools.cached_property
    def _squared_origin(self) -> np.ndarray:
        return np.append(self.rows.origin, 0)[None] ** 2

    @functools.cached_property
    def _targets(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean(terms.target_sums, np.zeros(self.shape))

    @functools.cached_property
    def _baseline_values(self) -> list[float]:
        """The loss there and the size of its terms, or zeros if it is not defined there."""
        return [float(value) if np.isfinite(value) else 0.0 for value in self.mean(terms.value_sums, self.baseline)]


def as_theta(params: Affine) -> np.ndarray:
    """The inverse of `Objective.split`."""
    weights, bias = params
    return np.concatenate([weights.T.reshape(bias.size, -1), bias.reshape(-1, 1)], axis=1)
