"""A compiled search for a step that meets the weak Wolfe conditions, which can be met at a kink too."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

MAX_TRIALS = 50
DECREASE, FLATTENING = 1e-4, 0.9


class Point(NamedTuple):
    x: Any
    loss: Any
    grad: Any


class _Bracket(NamedTuple):
    best: Point  # the furthest point that lowered the loss, at the step `low`
    low: Any
    high: Any
    t: Any  # the step to try next
    found: Any
    blocked: Any
    trials: Any


def line_search(
    evaluate: Callable[[jax.Array], Point], start: Point, direction: jax.Array, slope: jax.Array, orthant: Any
) -> tuple[Point, jax.Array, jax.Array]:
    """A point along `direction`, where the loss has the given `slope`; whether it meets the conditions; and, if not,
    whether the way was blocked: the gradient still pointed on where the loss had stopped falling.

    An entry stops at 0 where it would take the sign opposite to that in `orthant`, if that is not None.
    """
    rounding = 100 * jnp.finfo(slope.dtype).eps * jnp.abs(start.loss)

    def try_step(bracket: _Bracket) -> _Bracket:
        t = bracket.t
        x, moving = start.x + t * direction, direction
        if orthant is not None:
            x, moving = jnp.where(x * orthant < 0, 0, jnp.stack([x, direction]))
        trial = evaluate(x)
        trial_slope, change = trial.grad @ moving, trial.loss - start.loss
        # Near a minimum the change is lost in rounding, but the slopes still tell whether the loss fell.
        fell = (change <= DECREASE * t * slope) | ((change <= rounding) & (trial_slope <= -FLATTENING * slope))
        fell &= jnp.isfinite(trial.loss) & jnp.isfinite(trial_slope)
        low, high = jnp.where(fell, t, bracket.low), jnp.where(fell, bracket.high, t)
        parabola = jnp.clip(jnp.nan_to_num(-slope * t / (2 * (change - slope * t))), 0.01, 0.5) * t
        following = jnp.where(low == 0, parabola, jnp.where(jnp.isinf(high), 8 * t, (low + high) / 2))
        best = jax.tree.map(lambda new, old: jnp.where(fell, new, old), trial, bracket.best)
        found = fell & (trial_slope >= FLATTENING * slope)
        blocked = jnp.where(fell, bracket.blocked, ~(trial_slope >= FLATTENING * slope))
        return _Bracket(best, low, high, following, found, blocked, bracket.trials + 1)

    zero = jnp.zeros_like(slope)
    first = _Bracket(start, zero, zero + jnp.inf, zero + 1, np.False_, np.True_, np.int32(0))
    last = jax.lax.while_loop(lambda bracket: ~bracket.found & (bracket.trials < MAX_TRIALS), try_step, first)
    return last.best, last.found, last.blocked & ~last.found
