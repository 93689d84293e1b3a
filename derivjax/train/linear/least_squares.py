"""Least squares and ridge, solved directly: by the normal equation where that is safe, and by QR where it is not."""

import dataclasses

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, lsqr

from derivjax.models.base import Affine
from derivjax.train.linear import terms
from derivjax.train.linear.cholesky import Cholesky, submatrix
from derivjax.train.linear.iterative import MOST_PRODUCTS
from derivjax.train.linear.minimum import SWAMPED
from derivjax.train.linear.newton import newton
from derivjax.train.linear.objective import Objective, as_theta
from derivjax.train.linear.qr import solve_precisely
from derivjax.train.linear.wide import is_wide, solve_in_row_space
from derivjax.train.problem import Problem, Solution

_SMALL = 2**12  # entries of X. Below this, the last digit costs too little to be worth a decision


def least_squares(problem: Problem) -> Solution:
    """The minimum, or the one with the smallest weights. It needs no start, and counts as one step."""
    if scipy.sparse.issparse(problem.X):
        return _solve_sparse(problem)
    return solve_in_row_space(_solve, problem) if is_wide(problem) else _solve(problem)


def _solve(problem: Problem) -> Solution:
    with np.errstate(all="ignore"):  # squares that overflow or vanish send the problem to QR, which forms none
        objective = Objective.of(problem)
        small = objective.rows.on_host and objective.rows.X.size <= _SMALL
        found = None if small else _normal_equation(objective)
        if found is None:
            rows = objective.rows.to_host()._replace(origin=np.zeros(problem.X.shape[1]))
            objective = dataclasses.replace(objective, rows=rows)
            l2 = np.broadcast_to(problem.model.l2, len(rows.origin))
            theta, loss, resolved = solve_precisely(rows, l2, objective.intercept)
        else:
            (theta, loss), resolved = found, True
    stop, reason = ("converged", None) if resolved else ("stalled", SWAMPED)
    return Solution(objective.to_params(theta), np.array([loss]), 1, stop, reason=reason)


def _solve_sparse(problem: Problem) -> Solution:
    """QR would fill the matrix in, so this takes Newton's steps. Then it sheds any weights that change no score."""
    solution = newton(problem._replace(init=None))
    if np.any(problem.model.l2) or not solution.converged:
        return solution
    (w, b), X, s = solution.params, problem.X.astype(float, copy=False), problem.sample_weight
    X = X if s is None else X[s > 0]
    mean = np.ones(X.shape[0]) @ X / X.shape[0] * problem.model.intercept
    centred = LinearOperator(X.shape, lambda v: X @ v - mean @ v, lambda r: r @ X - mean * r.sum(), dtype=float)  # pyright: ignore[reportCallIssue]
    scores = centred @ w
    least = lsqr(centred, scores, atol=0, btol=1e-14, conlim=0, iter_lim=MOST_PRODUCTS)[0]  # from 0, so the smallest
    same = np.linalg.norm(centred @ least - scores) <= 1e-12 * np.linalg.norm(scores)
    if same and np.linalg.norm(least) < (1 - 1e-6) * np.linalg.norm(w):
        return solution._replace(params=Affine(least.astype(w.dtype), np.asarray(b + mean @ (w - least), b.dtype)))
    return solution


def _normal_equation(objective: Objective) -> tuple[np.ndarray, float] | None:
    """Solve with XᵀX, then refine on the residuals of the data. None if XᵀX is too ill-conditioned for that."""
    theta, eps = objective.baseline.copy(), objective.rows.eps
    H, gradient = objective.mean(terms.normal_equation, theta)
    gradient = as_theta(gradient)
    H[np.diag_indices_from(H)] += objective.penalty.l2[0]
    diagonal = H.diagonal()[None]
    free = objective.free & ((diagonal != 0) | (gradient != 0))  # a constant column keeps its weight of 0
    noise = np.max(objective.rounding(diagonal)[free] / diagonal[free], initial=0)
    factor = Cholesky.of(submatrix(H, free), max(1e-7, 100 * eps) + 100 * noise)
    if factor is None:
        return None
    theta[free] -= factor.solve(gradient[free])
    last = np.inf
    while True:
        _, loss, gradient = objective.at(theta)
        step = factor.solve(gradient[free])
        theta[free] -= step
        size = np.linalg.norm(step * factor.scale)
        if not eps**0.5 * np.linalg.norm(theta[free] * factor.scale) < size < last / 2:
            return theta, loss
        last = size
