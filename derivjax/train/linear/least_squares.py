"""Least squares and ridge, solved directly: by the normal equation where that is safe, and by QR where it is not."""

import dataclasses

import numpy as np

from derivjax.train.linear import terms
from derivjax.train.linear.cholesky import Cholesky
from derivjax.train.linear.objective import Objective
from derivjax.train.linear.qr import solve_precisely
from derivjax.train.linear.wide import is_wide, solve_in_row_space
from derivjax.train.problem import Problem, Solution

_SMALL = 2**12  # entries of X. Below this, the last digit costs too little to be worth a decision


def least_squares(problem: Problem) -> Solution:
    """The minimum, or the one with the smallest weights. It needs no start, and counts as one step."""
    return solve_in_row_space(_solve, problem) if is_wide(problem) else _solve(problem)


def _solve(problem: Problem) -> Solution:
    with np.errstate(all="ignore"):  # squares that overflow or vanish send the problem to QR, which forms none
        objective = Objective.of(problem)
        small = objective.rows.on_host and objective.rows.X.size <= _SMALL
        found = None if small else _normal_equation(objective)
        if found is None:
            rows = objective.rows.to_host()._replace(origin=np.zeros(problem.X.shape[1]))
            objective = dataclasses.replace(objective, rows=rows)
            found = solve_precisely(rows, np.broadcast_to(problem.model.l2, len(rows.origin)), objective.intercept)
    theta, loss = found
    return Solution(objective.to_params(theta), np.array([loss]), steps=1, converged=True)


def _normal_equation(objective: Objective) -> tuple[np.ndarray, float] | None:
    """Solve with XᵀX, then refine on the residuals of the data. None if XᵀX is too ill-conditioned for that."""
    theta, eps = objective.baseline(), objective.rows.eps
    H, gradient = objective.mean(terms.normal_equation, theta)
    H[np.diag_indices_from(H)] += objective.penalty.l2[0]
    diagonal = H.diagonal()[None]
    free = objective.free & ((diagonal != 0) | (gradient != 0))  # a constant column keeps its weight of 0
    noise = np.max(objective.rounding(diagonal)[free] / diagonal[free], initial=0)
    factor = Cholesky.of(H[np.ix_(free[0], free[0])], max(1e-7, 100 * eps) + 100 * noise)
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
