"""Steps for a smooth objective: Newton's, with BFGS updates in between where a Hessian is dear."""

import collections

import numpy as np

from derivjax.train.linear import terms
from derivjax.train.linear.cholesky import Cholesky, submatrix
from derivjax.train.linear.iterative import Map, diagonal_inverse, sharp_step
from derivjax.train.linear.minimum import may_have_none
from derivjax.train.linear.objective import Objective, Point, Step, as_theta

DENSE = 2048  # the most unknowns for which a Hessian is formed and factored
_QUADRATIC_FALL = 1e-6  # of the gain, in one step. The Hessian can then have changed by about a thousandth
_CHEAP = 5e7  # multiplications in a Hessian that is worth forming at every step


class SmoothSteps:
    """Proposes -H⁻¹g. A Hessian is kept, and corrected by the gradients seen since, for as long as it serves."""

    def __init__(self, objective: Objective, sample: Objective | None) -> None:
        self._objective, self._sample = objective, sample
        rows, size = len(objective.rows.y), objective.penalty.l2.size
        cheap = size <= DENSE and (rows * size**2 <= _CHEAP or not objective.rows.on_host)
        self._patience = 0 if cheap else min(1 + size // 64, 10)  # about the steps that a Hessian costs
        self._pairs: collections.deque[tuple[np.ndarray, np.ndarray]] = collections.deque(maxlen=30)
        self._last: tuple[Point, Step] | None = None
        self._age, self._damping, self._is_sharp = 0, 0.0, False
        self.diagonal = np.zeros(objective.shape)

    def propose(self, point: Point, damping: float, doubt: float) -> Step:
        """The next step. One that gains less than `doubt` is worked out again from a fresh Hessian."""
        if self._is_sharp:
            return self._by_products(point, damping)
        closing = self._closing_step(point, damping, doubt)
        if closing is not None:
            self._last = None  # if the fit goes on, it is with a fresh Hessian
            return closing
        if self._last is None or not self._patience or damping != self._damping:
            self._damping = damping
            self._refresh(point.theta)
            step = self._step(point)
        else:
            before, last_step = self._last
            moved, change = point.theta - before.theta, point.gradient - before.gradient
            if np.vdot(moved, change) > 0:
                self._pairs.append((moved, change))
            self._age += 1
            step = self._step(point)
            if step.gain <= doubt or (step.gain > last_step.gain / 4 and self._age >= self._patience):
                self._refresh(point.theta)
                step = self._step(point)
        self._last = point, step
        return step

    def sharpen(self) -> bool:
        """Beyond `DENSE` unknowns, go over to steps from products with the true Hessian."""
        was_rough = self._objective.penalty.l2.size > DENSE and not self._is_sharp
        self._is_sharp |= was_rough
        return was_rough

    def _by_products(self, point: Point, damping: float) -> Step:
        objective = self._objective

        def times(v: np.ndarray) -> np.ndarray:
            change = as_theta(objective.mean(terms.damped_times, point.theta, damping, objective.split(v)))
            change += objective.penalty.curvature(v)
            change[:, -1] *= objective.intercept
            return change

        inverse, self.diagonal = _approximate(objective, point.theta, damping)
        return sharp_step(objective, point, times, inverse)

    def _closing_step(self, point: Point, damping: float, doubt: float) -> Step | None:
        """The step by the exact Hessian of one step ago, if that step all but reached the minimum.

        Where weights may run off, only a fresh Hessian tells a minimum from a tail.
        """
        if self._last is None or self._patience or damping != self._damping or may_have_none(self._objective):
            return None
        step = self._step(point)
        return step if step.gain <= min(doubt, _QUADRATIC_FALL * self._last[1].gain) else None

    def _step(self, point: Point) -> Step:
        """The two loops of L-BFGS, around the Hessian in hand."""
        q, amounts = point.gradient, []
        for moved, change in reversed(self._pairs):
            amounts.append(np.vdot(moved, q) / np.vdot(moved, change))
            q = q - amounts[-1] * change
        r = self._inverse(q)
        for (moved, change), amount in zip(self._pairs, reversed(amounts)):
            r = r + (amount - np.vdot(change, r) / np.vdot(moved, change)) * moved
        return Step(-r, float(np.vdot(point.gradient, r)))

    def _refresh(self, theta: np.ndarray) -> None:
        objective, damping, self._age = self._objective, self._damping, 0
        if theta.size > DENSE:
            self._inverse, self.diagonal = _approximate(objective, theta, damping)
            return
        self._pairs.clear()
        sample, self._sample = self._sample, None  # a sample gets one chance: it may lack a rare feature or class
        if sample is not None:
            H = sample.hessian(theta, damping)
            self.diagonal = H.diagonal().reshape(theta.shape)
            if inverse := _factored(objective, H, objective.free):
                self._inverse = inverse
                return
        H = objective.hessian(theta, damping)
        self.diagonal = H.diagonal().reshape(theta.shape)
        free = objective.free & (self.diagonal > objective.rounding(self.diagonal))
        self._inverse = _factored(objective, H, free) or _spectral(objective, theta, damping, H, free)


def _scatter(values: np.ndarray, free: np.ndarray) -> np.ndarray:
    full = np.zeros(values.shape[:-1] + free.shape)
    full[..., free] = values
    return full


def _factored(objective: Objective, H: np.ndarray, free: np.ndarray) -> Map | None:
    """By Cholesky, if H is well conditioned on the `free` entries."""
    diagonal = H.diagonal().reshape(free.shape)
    noise = (objective.rounding(diagonal)[free] / diagonal[free]).max(initial=0)
    factor = Cholesky.of(submatrix(H, free), objective.weak + noise)
    return None if factor is None else lambda g: _scatter(factor.solve(g[free]), free)


def _spectral(objective: Objective, theta: np.ndarray, damping: float, H: np.ndarray, free: np.ndarray) -> Map:
    """By eigenvectors. Curvature along the weak ones is measured again on the data, and those with none are left out.

    That tells collinear columns from nearly collinear ones, which H cannot: it squares the condition number of X.
    """
    diagonal = H.diagonal().reshape(free.shape)
    scale = np.sqrt(diagonal[free])
    values, vectors = np.linalg.eigh(submatrix(H, free) / scale[:, None] / scale[None])
    vectors = vectors.T / scale[None]
    if count := np.count_nonzero(values < objective.weak):
        measured = objective.curvature_along(theta, damping, _scatter(vectors[:count], free))
        values[:count], rotation = np.linalg.eigh(measured)
        vectors[:count] = rotation.T @ vectors[:count]
    real = values > 10 * objective.weak**2 + vectors**2 @ objective.rounding(diagonal)[free]
    values, vectors = values[real], vectors[real]
    return lambda g: _scatter(vectors @ g[free] / values @ vectors, free)


def _approximate(objective: Objective, theta: np.ndarray, damping: float) -> tuple[Map, np.ndarray]:
    """The same matrix for each class, from their mean curvature; or, with too many features, only its diagonal."""
    if theta.shape[1] > DENSE:
        return diagonal_inverse(objective, *objective.mean(terms.mean_diagonal, theta, damping))
    G = objective.mean(terms.mean_hessian, theta, damping) + np.diag(objective.penalty.l2.mean(axis=0))
    diagonal = G.diagonal()[None]
    free = (objective.free & (diagonal > objective.rounding(diagonal)))[-1]
    G = submatrix(G, free)
    scale = np.outer(*[np.sqrt(G.diagonal())] * 2)
    inverse = np.linalg.inv(G / scale + objective.weak * np.eye(len(G))) / scale
    return lambda g: _scatter(g[:, free] @ inverse, free), diagonal
