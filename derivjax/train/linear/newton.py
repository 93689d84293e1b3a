"""Newton's method for every linear model: a line search along proposed steps, until the exact gradient says stop.

A row far on the wrong side has a slope but next to no curvature, and in a user's loss it may have none or less. So each
row's curvature is cut off at 0, and `damping` times the size of its slope is added. As in Levenberg and Marquardt's
method, the damping rises when a step proves far too long and falls when one does not. At the end it is negligible.
"""

import contextlib
import dataclasses
from collections.abc import Callable

import numpy as np

from derivjax.train.line_search import Trial, line_search
from derivjax.train.linear import iterative, minimum
from derivjax.train.linear.objective import Objective, Point, Step, Steps
from derivjax.train.linear.proximal import ProximalSteps, SparseProximalSteps
from derivjax.train.linear.smooth import DENSE, SmoothSteps
from derivjax.train.linear.wide import is_wide, solve_in_row_space
from derivjax.train.precision import precision_of
from derivjax.train.problem import Problem, Solution, Stop, no_progress

_PATIENCE = 10  # shortened steps in a row that gain only rounding
_SHORT = 0.15  # the share of its first slope that a step may leave without being extended
_STUCK = "Newton's method found no step that lowers the loss. Try float64 data, or a penalty such as l2=1.0."
_KINKS = ' If the loss has a kink, as |z - y| does, use solver="lbfgs".'


def newton(problem: Problem) -> Solution:
    """Stops when the gradient's size, measured by the Hessian, is small: gᵀH⁻¹g ≤ tol² loss. No unit enters that."""
    if is_wide(problem) and len(problem.X) < DENSE:
        return solve_in_row_space(_newton, problem)
    return _newton(problem)


def _newton(problem: Problem) -> Solution:
    objective = Objective.of(problem)
    solution = _solve(problem, objective, None if problem.init is None else objective.to_theta(problem.init))
    if solution.stop == "no_minimum" and objective.rows.eps > np.finfo(float).eps:
        # In float32, what the other rows can still gain is lost beside one row with a huge value
        objective = dataclasses.replace(objective, rows=objective.rows.to_host())
        again = _solve(problem, objective, solution.params)
        solution = again._replace(losses=np.append(solution.losses, again.losses), steps=solution.steps + again.steps)
    return solution._replace(params=objective.to_params(solution.params))


def _solve(problem: Problem, objective: Objective, start: np.ndarray | None) -> Solution:
    """The solution as a theta."""
    max_steps = 1000 if problem.max_steps is None else problem.max_steps
    tol = 1e-6 if problem.tol is None else problem.tol
    rng = np.random.default_rng(problem.seed)
    # The host works in float64, and so must autodiff and a user's loss in jax.numpy. A trial step may overflow.
    width = precision_of(np.dtype(float)) if objective.rows.on_host else contextlib.nullcontext()
    with width, np.errstate(all="ignore"):
        solution = _minimise(objective, start, max_steps, tol, rng, problem.progress)
        fault = minimum.fault(objective, solution.params, rng) if solution.converged else None
    return solution if fault is None else solution._replace(stop="stalled", reason=fault)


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
    _require_finite_start(objective, point)
    steps, losses, last_gain, idle = _steps(objective, sample), [], np.inf, 0
    damping, least = objective.first_damping(point.theta), objective.least_damping
    may_run_off = minimum.may_have_none(objective) and objective.has_unpenalised_weight

    def finish(theta: np.ndarray, stop: Stop, reason: str | None = None) -> Solution:
        return Solution(theta, np.array(losses), len(losses), stop, reason=reason)

    while len(losses) < max_steps:
        enough, flat = tol**2 * objective.misfit(point), minimum.flat(objective, point)
        # A fresh Hessian gives the last step all its digits, but would be half the work of a sampled fit
        step = steps.propose(point, damping, doubt=max(flat, enough * (sample is None)))
        _require_in_range(objective, point, steps.diagonal)
        noise = _noise(objective, point, steps.diagonal)
        small = -noise <= step.gain <= enough or max(last_gain / 2, enough) < step.gain <= noise
        if small and damping > least:  # it may be the damping that makes the step small
            damping = least
            continue
        if (small or step.gain <= flat) and may_run_off and steps.sharpen():
            continue  # a rough step misses a direction in which weights run off, since it has next to no curvature
        running = (small or step.gain <= flat) and minimum.runs_on(objective, point, step, step.gain > enough)
        if reason := minimum.why_none(objective, point, running and step.gain <= flat):
            return finish(point.theta, "no_minimum", reason)
        converged = step.complete and small and not running
        if converged and step.gain <= noise + 1e-12 * objective.size(point):  # too small to need a pass to judge it
            losses.append(max(point.loss - step.gain / 2, 0 if objective.loss.from_zero else -np.inf))
            return finish(point.theta + step.direction, "converged")
        better, t = _search(objective, point, step, noise)
        is_short = t < 1 or not step.direction.any()
        idle = idle + 1 if is_short and point.loss - better.loss <= noise else 0
        if not t or idle == _PATIENCE:
            if may_run_off and steps.sharpen():
                idle = 0
                continue
            return finish(point.theta, "stalled", _STUCK if objective.loss.convex else _STUCK + _KINKS)
        point, last_gain = better, step.gain
        damping = damping / t if t < 0.25 else max(damping / (10 * t), least) if t >= 1 else damping
        losses.append(point.loss)
        progress(len(losses), max_steps, point.loss)
        if converged:
            return finish(point.theta, "converged")
    crawling = damping > least and not objective.loss.convex and tol > 0
    reason = f"The fit did not converge in {max_steps:,} steps. Raise max_steps.{_KINKS}" if crawling else None
    return finish(point.theta, "max_steps", reason)


def _steps(objective: Objective, sample: Objective | None) -> Steps:
    is_large_and_sparse = objective.rows.is_sparse and objective.penalty.l2.size > iterative.SMALL
    if objective.penalty.l1.any():
        return SparseProximalSteps(objective) if is_large_and_sparse else ProximalSteps(objective)
    if is_large_and_sparse:
        return iterative.ConjugateSteps(objective)
    return SmoothSteps(objective, sample)


def _sample(objective: Objective, rng: np.random.Generator) -> Objective | None:
    """The objective on a sample of the rows, if there are so many that its solution and Hessian save time."""
    rows, unknowns = len(objective.rows.y), objective.penalty.l2.size
    size = max(min(rows // 10, 300 * unknowns), 30 * unknowns, 4000)
    dense = objective.rows.on_host and not objective.rows.is_sparse
    if not dense or objective.loss.quadratic or 4 * size > rows or rows * unknowns < 2**20:
        return None
    return dataclasses.replace(objective, rows=objective.rows.sample(size, rng))


def _first_point(objective: Objective, sample: Objective | None, rng: np.random.Generator) -> Point:
    """A rough solution for the sample, if it beats the weights of 0 on all the rows."""
    if sample is not None:
        rough = _minimise(sample, None, 12, 0.03, rng, no_progress)
        if rough.converged and (point := objective.at(rough.params)).loss < sample.at(sample.baseline).loss:
            return point
    return objective.at(objective.baseline)


def _require_finite_start(objective: Objective, point: Point) -> None:
    """A loss that starts from 0 can only have overflowed, which `_require_in_range` reports."""
    if not (objective.loss.from_zero or (np.isfinite(point.loss) and np.isfinite(point.gradient).all())):
        raise ValueError("The loss or its slope is not finite at the starting parameters. Pass an init where both are.")


def _require_in_range(objective: Objective, point: Point, diagonal: np.ndarray) -> None:
    """Raise if squaring the data overflowed, or lost a column that matters."""
    if diagonal.all() and np.isfinite(point.loss + diagonal.max()):
        return
    limits = np.finfo(np.float64 if objective.rows.on_host else objective.rows.X.dtype)
    if not (np.isfinite(point.loss) and np.isfinite(diagonal).all()):
        own = "" if objective.loss.convex else " Or the loss's curvature is not finite at these scores."
        raise ValueError(f"X, y or init is too large: its squares overflow {limits.dtype}. Rescale it.{own}")
    lost = objective.unpenalised & (diagonal == 0) & (abs(point.gradient) > float(limits.tiny) ** 0.9)
    if lost[:, :-1].any():
        column = lost.any(axis=0).argmax()
        raise ValueError(f"Column {column} of X is too small: its squares vanish in {limits.dtype}. Rescale it.")


def _noise(objective: Objective, point: Point, diagonal: np.ndarray) -> float:
    """A change in the loss that rounding could hide: that of the loss itself, and of the terms in each score."""
    eps, size = objective.rows.eps, objective.size(point)
    in_loss = 64 * eps * (size + objective.loss.joint)  # the log of a sum near 1 is good only to eps
    in_scores = eps * float(np.sum(abs(point.theta) * np.sqrt(diagonal)))
    return in_loss + 4 * in_scores * (np.sqrt(size) + in_scores)


def _search(objective: Objective, point: Point, step: Step, noise: float) -> tuple[Point, float]:
    """The next point, and its share of the step: 0 if none lowers the loss."""
    d, l1 = step.direction, objective.penalty.l1
    has_l1 = l1.any()

    def evaluate(t: float) -> Trial:
        there = objective.at(point.theta + t * d)
        gradient = there.gradient
        if has_l1:
            gradient = gradient + l1 * np.sign(np.where(there.theta == 0, d, there.theta))
        slope = (gradient * d).sum()
        if not step.gain > noise and np.isfinite(slope):  # it is mostly rounding
            slope = np.float64(0)
        return Trial(there, there.loss, slope)

    outcome = line_search(evaluate, Trial(point, point.loss, np.float64(min(-step.gain, 0))), noise)
    if outcome.t == 1 and step.gain > noise and objective.loss.convex and not has_l1:
        return _extended(objective, outcome.point, step), 1.0
    return outcome.point, float(outcome.t)


def _extended(objective: Objective, reached: Point, step: Step) -> Point:
    """A point further along a whole step that fell well short, if that is better. It costs a gradient, not a Hessian.

    Far from the minimum a classifier's curvature falls along each step, so this goes twice as far as a secant would.
    """
    slope_left = -float(np.vdot(reached.gradient, step.direction)) / step.gain
    if not slope_left > _SHORT:
        return reached
    slope_left = min(slope_left, 0.5)
    further = objective.at(reached.theta + 2 * slope_left / (1 - slope_left) * step.direction)
    return further if further.loss < reached.loss else reached
