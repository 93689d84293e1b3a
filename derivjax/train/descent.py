"""Training with an optax optimiser, on the full batch or on minibatches."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from derivjax.models import Model
from derivjax.pytree import flatten
from derivjax.train.batches import Plateau, shuffled_batches
from derivjax.train.devices import replicate
from derivjax.train.loop import Loop
from derivjax.train.objective import Objective
from derivjax.train.optimisers import evaluated_at, first_state, update
from derivjax.train.problem import Problem, Solution
from derivjax.train.start import require_finite_start, starting_point
from derivjax.train.stopping import UNBOUNDED, gradient_vanishes, is_unbounded, loss_settles

MAX_STEPS = 10_000
_UNITS = (
    "The optimiser stopped short of the minimum: the features are in such different units that no one step size suits "
    "them all. Scale the features, or leave out optimizer=."
)


class DivergenceError(ValueError, FloatingPointError):
    """The loss grew without bound, or stopped being a number."""


class State(NamedTuple):
    params: Any  # those to return, which for some optimisers are not those that they take gradients at
    loss: Any  # at `params`
    grad: Any  # there, flat; None where convergence is not judged here
    running: Any
    following: Any  # the parameters that the optimiser proposes next
    optimizer: Any
    largest: Any  # the largest size that each entry of the gradient has had, or None likewise
    tol: Any


class Descend(NamedTuple):
    """One pass: move to the proposed parameters, evaluate them, and ask the optimiser for the next."""

    optimizer: Any

    def __call__(self, objective: Objective, state: State) -> State:
        following, largest, flat = state.following, state.largest, None
        loss, grad = objective.loss_and_grad(following)
        updates, optimizer = update(self.optimizer, objective, following, loss, grad, state.optimizer)
        if (params := evaluated_at(following, state.optimizer)) is not following:
            loss, grad = objective.loss_and_grad(params)
        running = jnp.isfinite(loss)
        if largest is not None:
            flat = ravel_pytree(grad)[0]
            largest = jnp.maximum(largest, jnp.abs(flat))
            running &= ~(gradient_vanishes(flat, largest, state.tol) & loss_settles(state.loss, loss, state.tol))
        following, optimizer = optax.apply_updates(following, updates), optax.tree.cast_like(optimizer, state.optimizer)
        return State(params, loss, flat, running, following, optimizer, largest, state.tol)


def descend(problem: Problem) -> Solution:
    """Follow `problem.optimizer` until the gradient vanishes or, on minibatches, the loss levels off."""
    max_steps = MAX_STEPS if problem.max_steps is None else problem.max_steps
    batched, tol = problem.is_batched, tolerance_of(problem)
    problem, params = starting_point(problem)
    objective = Objective.of(problem, 0 if batched else max_steps)
    loop = Loop(Descend(problem.optimizer), objective, problem, max_steps)
    start = functools.partial(_initial_state, problem.optimizer, objective, tol=0.0 if batched else tol)
    state = start(params)
    if batched:
        state, converged = _run_batches(loop, state, problem, objective, tol)
    else:
        if tol and problem.init is not None and not isinstance(problem.model, Model):
            # The gradient at a good start is small already, so take its scale from the model's own start.
            cold = start(starting_point(problem._replace(init=None))[1])
            state = state._replace(largest=loop.chunk(cold, None, 0, 1)[0].largest)
        state = loop.run(state)
        converged = not state.running
    losses, params = np.array(loop.losses, problem.dtype), jax.device_get(state.params)
    require_finite_start(losses[0])
    if _diverged(losses, params, span=10 if batched else 1):
        raise DivergenceError(
            f"Training diverged: the loss went from {losses[0]:.4g} to {losses[-1]:.4g} in {len(losses) - 1:,} steps. "
            "Try a smaller step (a lower learning rate), or scale the features."
        )
    stop, reason = "converged" if converged else "max_steps", None
    if is_unbounded(losses[-1], flatten(params)[0]):
        stop, reason = "no_minimum", UNBOUNDED
    elif converged and not batched and _hides_a_slope(loop, start, jax.device_get(state._replace(optimizer=None))):
        stop, reason = "stalled", _UNITS
    elif tol and not (converged or batched) and losses[-1] > losses[0]:
        reason = (
            f"The fit did not converge: the loss rose from {losses[0]:.4g} to {losses[-1]:.4g}. Try a smaller step."
        )
    return Solution(params, losses[1:], len(losses) - 1, stop, problem.model, reason=reason)


def tolerance_of(problem: Problem) -> float:
    if problem.tol is not None:
        return problem.tol
    return 1e-4 if problem.is_batched or problem.dtype == np.float32 else 1e-7


def _initial_state(optimizer: Any, objective: Objective, params: Any, tol: float) -> State:
    dtype = objective.m.dtype
    zeros = np.zeros(sum(leaf.size for leaf in jax.tree.leaves(params)), dtype) if tol else None
    state = State(params, dtype.type(np.inf), zeros, np.True_, params, None, zeros, dtype.type(tol))
    state = replicate(state, objective.sharding)
    return state._replace(optimizer=replicate(first_state(optimizer, state.params), objective.sharding))


def _hides_a_slope(loop: Loop, start: Callable[[Any], State], state: State) -> bool:
    """Whether entries of the gradient that passed for rounding, beside far larger ones, are real.

    If so, a step along them that should lower the loss a little does. Along rounding, such a step is huge and does not.
    """
    unshrunk = np.abs(state.grad) > np.sqrt(state.tol) * state.largest
    if not unshrunk.any():
        return False
    x, unravel = flatten(state.params)
    fall = np.sqrt(state.tol) * abs(state.loss)
    with np.errstate(over="ignore"):
        x[unshrunk] -= fall / int(unshrunk.sum()) / state.grad[unshrunk]
    return bool(loop.chunk(start(unravel(x)), None, 0, 1)[0].loss < state.loss - fall / 2)


def _run_batches(loop: Loop, state: State, problem: Problem, objective: Objective, tol: float) -> tuple[State, bool]:
    plateau = Plateau(tol)
    for batches in shuffled_batches(objective.rows, problem.batch_size or 0, problem.seed):
        state = loop.run(state, replicate(batches, objective.sharding))
        if not (loop.passes_left and state.running):
            break
        if tol and plateau.reached(loop.losses[-len(batches) :], state.params):
            return state, True
    return state, False


def _diverged(losses: np.ndarray, params: Any, span: int) -> bool:
    """Whether the run overflowed, ended or stayed far above its start, or ended above it and rising ever faster.

    Each end is judged by `span` losses, since that of one small batch can be far from the rest.
    """
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((losses, params))):
        return True
    span = max(1, min(span, len(losses) // 2))
    first, last = float(losses[:span].max()), float(losses[-span:].min())
    rises = np.diff(losses[-10:])
    runaway = len(rises) >= 5 and rises[0] > 0 and bool(np.all(np.diff(rises) > 0))
    stayed = len(losses) > 100 and losses[-50:].min() - first > 10 * max(abs(first), 1)  # a log loss only bounces
    return stayed or last - first > (abs(first) if runaway else 1e3 * max(abs(first), 1))
