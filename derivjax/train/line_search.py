"""The search for a step that meets the weak Wolfe conditions, which can be met at a kink too.

Every solver that searches uses this one: in a compiled loop if its numbers are JAX's, and in Python if they are not.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

MAX_TRIALS = 50
DECREASE, FLATTENING = 1e-4, 0.9


class Trial(NamedTuple):
    point: Any  # whatever the solver keeps of a step: any pytree
    loss: Any
    slope: Any  # of the loss, along the line


class Outcome(NamedTuple):
    point: Any  # the furthest one that lowered the loss, or else the start
    t: Any  # its step, or 0
    found: Any  # whether it meets the conditions
    blocked: Any  # if not: whether the slope still pointed on where the loss had stopped falling


class _Bracket(NamedTuple):
    best: Any
    low: Any
    high: Any
    t: Any  # the step to try next
    found: Any
    blocked: Any
    trials: Any


def line_search(evaluate: Callable[[Any], Trial], start: Trial, rounding: Any) -> Outcome:
    """Try the step t = 1, then shorter or longer ones. `rounding` is a change in the loss that means nothing."""
    compiled, slope = isinstance(start.slope, jax.Array), start.slope
    xp: Any = jnp if compiled else np
    choose = _choose_leaves if compiled else lambda first, a, b: a if first else b

    def try_step(bracket: _Bracket) -> _Bracket:
        t = bracket.t
        trial = evaluate(t)
        change, flattened = trial.loss - start.loss, xp.greater_equal(trial.slope, FLATTENING * slope)
        # Near a minimum the change is lost in rounding, but the slopes still tell whether the loss fell.
        fell = (change <= DECREASE * t * slope) | ((change <= rounding) & (trial.slope <= -FLATTENING * slope))
        fell &= xp.isfinite(trial.loss) & xp.isfinite(trial.slope)
        low, high = choose(fell, (t, bracket.high), (bracket.low, t))
        parabola = xp.fmin(xp.fmax(-slope * t / (2 * (change - slope * t)), 0.01), 0.5) * t
        following = choose(low == 0, parabola, choose(xp.isinf(high), 8 * t, (low + high) / 2))
        best, blocked = choose(fell, (trial.point, bracket.blocked), (bracket.best, ~flattened))
        return _Bracket(best, low, high, following, fell & flattened, blocked, bracket.trials + 1)

    zero = xp.zeros_like(slope)
    last = _Bracket(start.point, zero, zero + np.inf, zero + 1, np.False_, np.True_, np.int32(0))
    unfinished = lambda bracket: ~bracket.found & (bracket.trials < MAX_TRIALS)
    if compiled:
        last = jax.lax.while_loop(unfinished, try_step, last)
    while not compiled and unfinished(last):
        last = try_step(last)
    return Outcome(last.best, last.low, last.found, last.blocked & ~last.found)


def _choose_leaves(first: jax.Array, a: Any, b: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(first, a, b), a, b)
