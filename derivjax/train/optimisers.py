"""How to call the optimisers of optax that need more than a gradient, alone or wrapped in others."""

import functools
import inspect
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from derivjax.models import with_grad
from derivjax.train.objective import Objective


class Lookahead(NamedTuple):
    """The state of `optax.lookahead`, with the second, slow set of parameters that it wants beside the first."""

    inner: Any
    slow: Any


@functools.partial(jax.jit, static_argnums=0)
def first_state(optimizer: Any, params: Any) -> Any:
    """Its first state, with no weak types: the loop would make them strong, and compile a second time."""
    state = optimizer.init(params)
    state = Lookahead(state, params) if _find(state, optax.LookaheadState) else state
    strong = lambda leaf: leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf
    return jax.tree.map(lambda leaf: strong(jnp.asarray(leaf)), state)


def update(optimizer: Any, objective: Objective, params: Any, loss: Any, grad: Any, state: Any) -> tuple[Any, Any]:
    """The change to `params`, and the next state."""
    if isinstance(state, Lookahead):
        updates, inner = optimizer.update(grad, state.inner, optax.LookaheadParams(params, state.slow))
        return updates.fast, Lookahead(inner, optax.apply_updates(state.slow, updates.slow))
    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)  # pyright: ignore[reportArgumentType]
    call = optax.with_extra_args_support(optimizer).update
    if "grad_fn" in inspect.signature(call).parameters:  # SAM
        return call(grad, state, params, grad_fn=lambda params, _: objective.grad(params))
    # Line searches differentiate value_fn themselves, whatever gradient they are handed.
    value_fn = with_grad(objective.loss, objective.grad) if objective.gradient == "analytic" else objective.loss
    extras = {"value": loss, "grad": grad, "value_fn": value_fn}
    try:
        return call(grad, state, params, **extras)
    except ValueError:  # Sophia wants the loss by another name, which a line search would refuse
        return call(grad, state, params, **extras, obj_fn=value_fn)


def evaluated_at(params: Any, state: Any) -> Any:
    """The parameters that the optimiser means to be used: for most, the very `params` that it takes gradients at."""
    if isinstance(state, Lookahead):
        return state.slow
    masked = lambda node: isinstance(node, optax.MaskedNode)  # a parameter that another optimiser trains
    for found in _find(state, optax.contrib.ScheduleFreeState):
        if jax.tree.structure(found.z, is_leaf=masked) != jax.tree.structure(params):
            raise ValueError(
                "This schedule-free optimiser is wrapped in one that reshapes the parameters, so those to evaluate "
                "cannot be recovered. Put the schedule-free one outermost."
            )
        averaged = lambda z, y, found=found: (
            y if masked(z) else optax.contrib.schedule_free_eval_params(found._replace(z=z), y)
        )
        params = jax.tree.map(averaged, found.z, params, is_leaf=masked)
    return params


def _find(state: Any, kind: type) -> list[Any]:
    """The states of that kind, however deeply they are wrapped."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]
