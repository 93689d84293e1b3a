"""Training with an optax optimiser, on the full batch or on minibatches."""

import functools
import inspect
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from derivjax.models import Model, with_grad
from derivjax.train.batches import Plateau, shuffled_batches
from derivjax.train.devices import replicate
from derivjax.train.loop import Loop
from derivjax.train.objective import Objective
from derivjax.train.problem import Problem, Solution
from derivjax.train.start import require_finite_start, starting_point
from derivjax.train.stopping import gradient_vanishes, loss_settles

MAX_STEPS = 10_000


class DivergenceError(ValueError, FloatingPointError):
    """The loss grew without bound, or stopped being a number."""


class State(NamedTuple):
    params: Any
    loss: Any  # at `params`
    running: Any
    following: Any  # the parameters that the optimiser proposes next
    optimizer: Any
    largest: Any  # the largest size that each entry of the gradient has had; None where convergence is not judged here
    tol: Any


class Lookahead(NamedTuple):
    """The state of `optax.lookahead`, with the second, slow set of parameters that it wants beside the first."""

    inner: Any
    slow: Any


class Descend(NamedTuple):
    """One pass: move to the proposed parameters, evaluate them, and ask the optimiser for the next."""

    optimizer: Any

    def __call__(self, objective: Objective, state: State) -> State:
        params, largest = state.following, state.largest
        loss, grad = objective.loss_and_grad(params)
        running = jnp.isfinite(loss)
        if largest is not None:
            flat = ravel_pytree(grad)[0]
            largest = jnp.maximum(largest, jnp.abs(flat))
            running &= ~(gradient_vanishes(flat, largest, state.tol) & loss_settles(state.loss, loss, state.tol))
        updates, optimizer = self._update(objective, params, loss, grad, state.optimizer)
        following, optimizer = optax.apply_updates(params, updates), optax.tree.cast_like(optimizer, state.optimizer)
        return State(params, loss, running, following, optimizer, largest, state.tol)

    def _update(self, objective: Objective, params: Any, loss: Any, grad: Any, state: Any) -> tuple[Any, Any]:
        if isinstance(state, Lookahead):
            updates, inner = self.optimizer.update(grad, state.inner, optax.LookaheadParams(params, state.slow))
            return updates.fast, Lookahead(inner, optax.apply_updates(state.slow, updates.slow))
        update = optax.with_extra_args_support(self.optimizer).update
        if "grad_fn" in inspect.signature(update).parameters:  # SAM
            return update(grad, state, params, grad_fn=lambda params, _: objective.grad(params))
        # Line searches differentiate value_fn themselves, whatever gradient they are handed.
        value_fn = with_grad(objective.loss, objective.grad) if objective.gradient == "analytic" else objective.loss
        extras = {"value": loss, "grad": grad, "value_fn": value_fn}
        try:
            return update(grad, state, params, **extras)
        except ValueError:  # Sophia wants the loss by another name, which a line search would refuse
            return update(grad, state, params, **extras, obj_fn=value_fn)


def descend(problem: Problem) -> Solution:
    """Follow `problem.optimizer` until the gradient vanishes or, on minibatches, the loss levels off."""
    max_steps = MAX_STEPS if problem.max_steps is None else problem.max_steps
    batched = problem.batch_size is not None and problem.batch_size < len(problem.X) - problem.padding
    default_tol = 1e-4 if batched or problem.X.dtype == np.float32 else 1e-7
    tol = default_tol if problem.tol is None else problem.tol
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
    losses, params = np.array(loop.losses, problem.X.dtype), jax.device_get(state.params)
    require_finite_start(losses[0])
    if _diverged(losses, params, span=10 if batched else 1):
        raise DivergenceError(
            f"Training diverged: the loss went from {losses[0]:.4g} to {losses[-1]:.4g} in {len(losses) - 1:,} steps. "
            "Try a smaller step (a lower learning rate), or scale the features."
        )
    reason = None
    if tol and not (converged or batched) and losses[-1] > losses[0]:
        reason = (
            f"The fit did not converge: the loss rose from {losses[0]:.4g} to {losses[-1]:.4g}. Try a smaller step."
        )
    return Solution(params, losses[1:], len(losses) - 1, converged, problem.model, reason=reason)


def _initial_state(optimizer: Any, objective: Objective, params: Any, tol: float) -> State:
    dtype = objective.m.dtype
    largest = np.zeros(sum(leaf.size for leaf in jax.tree.leaves(params)), dtype) if tol else None
    state = State(params, dtype.type(np.inf), np.True_, params, None, largest, dtype.type(tol))
    state = replicate(state, objective.sharding)
    return state._replace(optimizer=replicate(_initial_optimizer(optimizer, state.params), objective.sharding))


@functools.partial(jax.jit, static_argnums=0)
def _initial_optimizer(optimizer: Any, params: Any) -> Any:
    """Its first state, with no weak types: the loop would make them strong, and compile a second time."""
    state = optimizer.init(params)
    state = Lookahead(state, params) if isinstance(state, optax.LookaheadState) else state
    strong = lambda leaf: leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf
    return jax.tree.map(lambda leaf: strong(jnp.asarray(leaf)), state)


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
