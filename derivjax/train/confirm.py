"""Confirm that an optimiser has converged, by looking for a lower loss with a second-order method.

Its own test cannot tell a minimum from a saddle, or on minibatches from the noise of too large a step.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from derivjax.models import Model
from derivjax.models.linear import LinearModel
from derivjax.models.traceable import traceable_grad, traceable_loss
from derivjax.pytree import flatten
from derivjax.train.descent import tolerance_of
from derivjax.train.devices import to_host
from derivjax.train.lbfgs import Minimiser, may_have_saddles
from derivjax.train.linear.newton import newton
from derivjax.train.linear.objective import Objective
from derivjax.train.precision import precision_of
from derivjax.train.problem import Problem, Solution, Solver, no_progress
from derivjax.train.start import starting_point
from derivjax.train.stationary import LEVELS_OFF, levels_off

STEPS = 60
ROWS_AT_ONCE = 4096  # that a user's functions are given. They may be trained on batches because all would not fit
# How far above the lowest loss a minibatch fit may end: a share of that loss, plus a share of the whole fall to it
_SHARE_OF_LOSS, _SHARE_OF_FALL = 0.1, 1e-3
_NOISE = "The noise of the batches may hide the rest. Lower the learning rate or let it decay, or scale the features."
_SADDLE = "It may be at a saddle, as after a start from zeros. Start from small random values."


def confirmed(descend: Solver) -> Solver:
    """`descend`, whose claim to have converged is withdrawn if a clearly lower loss can be reached."""

    def solver(problem: Problem) -> Solution:
        solution = descend(problem)
        if not solution.converged or not (problem.is_batched or may_have_saddles(problem)):
            return solution
        return _judged(problem._replace(model=solution.model), solution)

    return solver


def _judged(problem: Problem, solution: Solution) -> Solution:
    onwards = problem._replace(
        init=solution.params, max_steps=STEPS, tol=None, optimizer=None, batch_size=None, progress=no_progress
    )
    if isinstance(problem.model, Model) and problem.is_batched:
        onwards = _averaged_over_blocks(onwards, max(ROWS_AT_ONCE, problem.batch_size or 0))
    if isinstance(problem.model, LinearModel):
        minimiser, loss, further = None, _linear_loss(onwards), newton(onwards)
    else:
        minimiser = Minimiser(onwards)
        loss, further = minimiser.loss, minimiser.solve()
    reached = loss(solution.params)
    lowest = min(loss(further.params), reached)
    fall = max(_first_loss(problem, loss), reached) - lowest
    if further.stop == "no_minimum":
        return solution._replace(stop="no_minimum", reason=further.reason)
    if reached - lowest > _allowed_excess(problem, lowest, fall):
        reason = f"The optimiser stalled at a loss of {reached:.6g} on all the rows, where {lowest:.6g} can be reached."
        return solution._replace(stop="stalled", reason=f"{reason} {_likely_causes(problem)}")
    is_still_going = isinstance(problem.model, Model) and further.stop == "max_steps"
    if minimiser is not None and is_still_going and reached - lowest <= math.sqrt(minimiser.tol) * fall:
        start, end = (flatten(params)[0] for params in (solution.params, further.params))
        if levels_off(minimiser, minimiser.evaluate(end), end - start, fall):
            return solution._replace(stop="no_minimum", reason=LEVELS_OFF)
    return solution


def _likely_causes(problem: Problem) -> str:
    causes = [_NOISE] if problem.is_batched else []
    if may_have_saddles(problem):
        causes.append(_SADDLE)
    return " ".join(causes)


def _allowed_excess(problem: Problem, lowest: float, fall: float) -> float:
    """How far above the `lowest` loss a fit may end, given the `fall` to it from the loss without training."""
    if problem.is_batched:
        allowed = min(_SHARE_OF_LOSS * abs(lowest) + _SHARE_OF_FALL * fall, fall / 2)
    else:
        allowed = math.sqrt(tolerance_of(problem)) * max(abs(lowest), fall)
    return allowed + float(np.finfo(problem.dtype).eps)


def _linear_loss(problem: Problem) -> Callable[[Any], float]:
    """The loss on all the rows, as a function of the parameters."""
    objective = Objective.of(problem._replace(gradient="analytic"))

    def loss(params: Any) -> float:
        with precision_of(np.dtype(float) if objective.rows.on_host else problem.dtype), np.errstate(all="ignore"):
            return objective.at(objective.to_theta(params)).loss

    return loss


def _first_loss(problem: Problem, loss: Callable[[Any], float]) -> float:
    """The loss without training: at the model's own start or, if that is lower, that of the best constant score."""
    if isinstance(problem.model, Model):
        return loss(problem.init)
    at_start = loss(starting_point(problem._replace(init=None))[1])
    if isinstance(problem.model, LinearModel):
        objective = Objective.of(problem)
        return min(at_start, loss(objective.to_params(objective.baseline)))
    if problem.model.task != "regression":
        return at_start
    y = to_host(problem.y).reshape(len(problem.y), -1)
    weights = None if problem.sample_weight is None else to_host(problem.sample_weight)
    deviations = y - np.average(y, axis=0, weights=weights)[None]
    return min(at_start, float(np.average(problem.model.pointwise.value(deviations, 0).sum(axis=1), weights=weights)))


def _averaged_over_blocks(problem: Problem, most_rows: int) -> Problem:
    """The problem whose loss is the mean of a `Model`'s over equal blocks of the rows, taken one at a time."""
    count = math.ceil(problem.rows / most_rows)
    if count == 1:
        return problem
    blocks = np.random.default_rng(problem.seed).permutation(problem.rows)[: problem.rows // count * count]
    blocks = blocks.reshape(count, -1).astype(np.int32)

    def averaged(function: Callable[..., Any]) -> Callable[..., Any]:
        def mean(params: Any, X: Any, y: Any, **options: Any) -> Any:
            def add_block(total: Any, rows: jax.Array) -> tuple[Any, None]:
                data, weights = jax.tree.map(lambda array: jax.numpy.asarray(array)[rows], ((X, y), options))
                return jax.tree.map(lambda a, b: a + b / count, total, function(params, *data, **weights)), None

            shapes = jax.eval_shape(lambda params: function(params, X, y, **options), params)
            return jax.lax.scan(jax.checkpoint(add_block), jax.tree.map(jax.numpy.zeros_like, shapes), blocks)[0]

        return mean

    loss, grad = averaged(traceable_loss(problem.model.loss)), averaged(traceable_grad(problem.model.grad))
    return problem._replace(model=dataclasses.replace(problem.model, loss=loss, grad=grad))
