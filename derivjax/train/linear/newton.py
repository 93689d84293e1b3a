"""Newton's method for every linear model: a line search along proposed steps, until the exact gradient says stop."""

import dataclasses
from collections.abc import Callable

import numpy as np

from derivjax.models.losses import Softmax, Squared
from derivjax.train.linear import separation
from derivjax.train.linear.objective import Objective, Point, Step
from derivjax.train.linear.smooth import DENSE, SmoothSteps
from derivjax.train.linear.sparse import SparseSteps
from derivjax.train.linear.wide import is_wide, solve_in_row_space
from derivjax.train.problem import Problem, Solution

_STUCK = "Newton's method found no step that lowers the loss. Try float64 data, or a penalty such as l2=1.0."


def newton(problem: Problem) -> Solution:
    """Stops when the gradient's size, measured by the Hessian, is small: gᵀH⁻¹g ≤ tol² loss. No unit enters that."""
    if is_wide(problem) and len(problem.X) < DENSE:
        return solve_in_row_space(_newton, problem)
    return _newton(problem)


def _newton(problem: Problem) -> Solution:
    max_steps = 1000 if problem.max_steps is None else problem.max_steps
    tol = 1e-6 if problem.tol is None else problem.tol
    with np.errstate(all="ignore"):  # a trial step may overflow, and is then refused
        objective = Objective.of(problem)
        start = None if problem.init is None else objective.to_theta(problem.init)
        solution = _minimise(objective, start, max_steps, tol, np.random.default_rng(problem.seed), problem.progress)
    return solution._replace(params=objective.to_params(solution.params))


def _minimise(
    objective: Objective,
    start: np.ndarray | None,
    max_steps: int,
    tol: float,
    rng: np.random.Generator,
    progress: Callable[[int, int, float], None],
) -> Solution:
    sample = _sample(objective, rng)
    point = _first_point(objective, sample, rng) if start is None else objective.at(start)
    steps = SparseSteps(objective) if objective.penalty.l1.any() else SmoothSteps(objective, sample)
    losses, last_gain = [], np.inf

    def finish(theta: np.ndarray, converged: bool = False, reason: str | None = None) -> Solution:
        return Solution(theta, np.array(losses), len(losses), converged, reason=reason)

    while len(losses) < max_steps:
        enough = tol**2 * point.loss
        # A fresh Hessian gives the last step all its digits, but would be half the work of a sampled fit
        step = steps.propose(point, doubt=max(separation.flat(objective), enough * (sample is None)))
        _require_in_range(objective, point, steps.diagonal)
        if reason := separation.diagnose(objective, point, step):
            return finish(point.theta, reason=reason)
        noise = _noise(objective, point, steps.diagonal)
        stalled = max(last_gain / 2, enough) < step.gain <= noise and not separation.runs_on(objective, point, step)
        converged = step.complete and (-noise <= step.gain <= enough or stalled)
        if converged and step.gain <= noise + 1e-12 * point.loss:  # too small a step to need a pass to judge it
            losses.append(max(point.loss - step.gain / 2, 0))
            return finish(point.theta + step.direction, converged=True)
        if (better := _line_search(objective, point, step, noise)) is None:
            return finish(point.theta, reason=_STUCK)
        point, last_gain = better, step.gain
        losses.append(point.loss)
        progress(len(losses), max_steps, point.loss)
        if converged:
            return finish(point.theta, converged=True)
    return finish(point.theta)


def _sample(objective: Objective, rng: np.random.Generator) -> Objective | None:
    """The objective on a sample of the rows, if there are so many that its solution and Hessian save time."""
    rows, unknowns = len(objective.rows.X), objective.penalty.l2.size
    size = max(min(rows // 10, 300 * unknowns), 30 * unknowns, 4000)
    if not objective.rows.on_host or objective.loss is Squared or 4 * size > rows or rows * unknowns < 2**20:
        return None
    return dataclasses.replace(objective, rows=objective.rows.sample(size, rng))


def _first_point(objective: Objective, sample: Objective | None, rng: np.random.Generator) -> Point:
    """A rough solution for the sample, if it beats the weights of 0 on all the rows."""
    if sample is not None:
        rough = _minimise(sample, None, 12, 0.03, rng, lambda *_: None)
        if rough.converged and (point := objective.at(rough.params)).loss < sample.at(sample.baseline()).loss:
            return point
    return objective.at(objective.baseline())


def _require_in_range(objective: Objective, point: Point, diagonal: np.ndarray) -> None:
    """Raise if squaring the data overflowed, or lost a column that matters."""
    limits = np.finfo(np.float64 if objective.rows.on_host else objective.rows.X.dtype)
    if not (np.isfinite(point.loss) and np.isfinite(diagonal).all()):
        raise ValueError(f"X, y or init is too large: its squares overflow {limits.dtype}. Rescale it.")
    lost = objective.unpenalised & (diagonal == 0) & (abs(point.gradient) > float(limits.tiny) ** 0.9)
    if lost[:, :-1].any():
        column = lost.any(axis=0).argmax()
        raise ValueError(f"Column {column} of X is too small: its squares vanish in {limits.dtype}. Rescale it.")


def _noise(objective: Objective, point: Point, diagonal: np.ndarray) -> float:
    """A change in the loss that rounding could hide: that of the loss itself, and of the terms in each score."""
    eps = objective.rows.eps
    in_loss = 64 * eps * (point.loss + (objective.loss is Softmax))  # the log of a sum near 1 is good only to eps
    in_scores = eps * float(np.sum(abs(point.theta) * np.sqrt(diagonal)))
    return in_loss + 4 * in_scores * (np.sqrt(point.loss) + in_scores)


def _line_search(objective: Objective, point: Point, step: Step, noise: float) -> Point | None:
    """The whole step if it lowers the loss enough; else the bottom of the parabola through what is known, and so on."""
    t = 1.0
    for _ in range(40):
        trial = objective.at(point.theta + t * step.direction)
        if trial.loss <= point.loss - 1e-4 * t * step.gain + noise:
            return trial
        shortfall = trial.loss - point.loss + t * step.gain
        t *= min(max(0.1, t * step.gain / (2 * shortfall)), 0.5)
    return None
