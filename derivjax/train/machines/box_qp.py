"""The SVM's dual on one working set: minimise ½ βᵀKβ - tᵀβ with lower ≤ β ≤ upper and Σβ fixed, where β = t α.

The residual r = t - Kβ is minus the gradient, and r_i is the bias that would put row i on its margin. At the solution
no row whose β can rise has a larger residual than one whose β can fall.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve

from derivjax.fused.one_kernel import in_one_kernel, jit_with_kernels
from derivjax.models.svm import dual_residual

PAIR_STEPS = 30_000  # about the cost of an interior-point solve, or of compiling one
PAIRS_PER_TURN = 64  # on an accelerator, where each turn of an open-ended loop waits for the host to read its condition
INTERIOR_STEPS = 150


class Box(NamedTuple):
    """A feasible point. A row with lower = upper takes no part."""

    beta: Any
    residual: Any
    lower: Any
    upper: Any

    @classmethod
    def at_zero(cls, signs: Any, costs: Any) -> "Box":
        """The start, for signs t and bounds 0 ≤ α ≤ costs."""
        xp, bounds = signs.__array_namespace__(), signs * costs
        return cls(xp.zeros_like(signs), signs, xp.minimum(bounds, 0), xp.maximum(bounds, 0))

    @property
    def xp(self) -> Any:
        """NumPy or jax.numpy, whichever holds the point."""
        return self.beta.__array_namespace__()

    def rising(self) -> Any:
        """The residuals of the rows whose β can rise, and -inf elsewhere."""
        return self.xp.where(self.beta < self.upper, self.residual, -jnp.inf)

    def falling(self) -> Any:
        """The residuals of the rows whose β can fall, and +inf elsewhere."""
        return self.xp.where(self.beta > self.lower, self.residual, jnp.inf)

    def free(self) -> Any:
        return (self.lower < self.beta) & (self.beta < self.upper)

    def violation(self) -> Any:
        """How far the point is from optimal: the quantity that libsvm's tolerance bounds."""
        return self.rising().max() - self.falling().min()

    def bias(self) -> Any:
        """The mean residual of the free rows. With none, any value between the sides is optimal: take the middle."""
        xp, free = self.xp, self.free()
        sides = xp.stack([self.rising().max(), self.falling().min()])
        mean = lambda values, mask: xp.where(mask, values, 0).sum() / xp.maximum(mask.sum(dtype=values.dtype), 1)
        return xp.where(free.any(), mean(self.residual, free), mean(sides, xp.isfinite(sides)))

    def excess(self) -> Any:
        """How strongly each β wants to move in a direction that is open to it. Below 0, it is content at its bound."""
        bias = self.bias()
        return self.xp.maximum(self.rising() - bias, bias - self.falling())

    def take(self, rows: Any) -> "Box":
        return Box(*(column[rows] for column in self))

    def moved(self, K: Any, beta: Any) -> "Box":
        return self._replace(beta=beta, residual=dual_residual(self.residual, lambda v: K @ v, beta - self.beta))


def improve(K: jax.Array, box: Box, target: float, tol: float) -> tuple[jax.Array, bool]:
    """A better β, by pair updates towards a violation of `target`, and whether K's precision has been outrun.

    Updates that stall above `tol` mean that K is ill-conditioned. The interior-point method copes, but not in float32.
    """
    beta, violation = update_pairs(K, box, target)
    stalled = float(violation) > max(target, tol)
    if stalled and K.dtype == jnp.float64:
        return interior_point(K, box, beta, tol), False
    return beta, stalled


@jit_with_kernels
def update_pairs(K: jax.Array, box: Box, target: float) -> tuple[jax.Array, jax.Array]:
    """The β that `pair_updates` reaches with the Gram matrix K, and its violation."""

    def update(K: jax.Array, box: Box, target: float, per_turn: int = 1) -> tuple[jax.Array, jax.Array]:
        box, worst, _ = pair_updates(partial(_at, K), K.diagonal(), box, target, per_turn)
        return box.beta, worst

    on_cpu, elsewhere = partial(in_one_kernel, update), partial(update, per_turn=PAIRS_PER_TURN)
    return jax.lax.platform_dependent(K.astype(box.beta.dtype), box, target, cpu=on_cpu, default=elsewhere)


def pair_updates(
    gram_row: Callable[[jax.Array], jax.Array], diagonal: jax.Array, box: Box, target: float, per_turn: int = 1
) -> tuple[Box, jax.Array, jax.Array]:
    """Sequential minimal optimisation: the new point, its violation, and the number of steps.

    Moving s from β_j to β_i lowers the objective by s g - s² c / 2, with g = r_i - r_j and c = K_ii + K_jj - 2 K_ij.
    Each step takes the i with the largest residual, the j that promises most, g² / c, and s = g / c cut to the box.
    """
    limits = jnp.finfo(diagonal.dtype)

    def step(state: tuple[Box, jax.Array, jax.Array]) -> tuple[Box, jax.Array, jax.Array]:
        box, _, steps = state
        i = _argmax(box.rising())
        gain = _at(box.rising(), i) - box.falling()
        both, row_i = _at(diagonal, i) + diagonal, gram_row(i)
        curvature = jnp.maximum(both - 2 * row_i, limits.eps * jnp.abs(both) + limits.tiny**0.5)  # 0 for twin rows
        j = _argmax(jnp.where(gain > 0, gain * gain / curvature, -1))
        rise, fall = _at(box.upper, i) - _at(box.beta, i), _at(box.beta, j) - _at(box.lower, j)
        worst = gain.max()
        s = jnp.where(worst > target, jnp.minimum(_at(gain, j) / _at(curvature, j), jnp.minimum(rise, fall)), 0)
        risen = jnp.where(s == rise, _at(box.upper, i), _at(box.beta, i) + s)  # land on a bound exactly
        fallen = jnp.where(s == fall, _at(box.lower, j), _at(box.beta, j) - s)
        beta = _with(_with(box.beta, i, risen), j, fallen)
        residual = dual_residual(box.residual, lambda s: s * (row_i - gram_row(j)), s)
        return box._replace(beta=beta, residual=residual), worst, steps + 1

    def several(state: tuple[Box, jax.Array, jax.Array]) -> tuple[Box, jax.Array, jax.Array]:
        return jax.lax.fori_loop(0, per_turn, lambda _, state: step(state), state)  # past the target, s is 0

    start = box, jnp.array(jnp.inf, diagonal.dtype), jnp.int32(0)
    turn = step if per_turn == 1 else several
    return jax.lax.while_loop(lambda state: (state[1] > target) & (state[2] < PAIR_STEPS), turn, start)


def _argmax(values: jax.Array) -> jax.Array:
    """As two plain reductions, which a CPU runs on vectors. It runs `argmax` an entry at a time."""
    places = jnp.arange(len(values), dtype=jnp.int32)
    return jnp.where(values == values.max(), places, len(values) - 1).min()


def _at(array: jax.Array, index: jax.Array) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _with(array: jax.Array, index: jax.Array, value: jax.Array) -> jax.Array:
    return jax.lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


class _Interior(NamedTuple):
    slack: jax.Array  # (2, q): β - lower and upper - β, kept apart so that a tiny one keeps its digits
    price: jax.Array  # (2, q): the multipliers of those two bounds
    best: jax.Array  # the feasible β with the least violation so far
    violation: jax.Array
    steps: Any


@jax.jit
def interior_point(K: jax.Array, box: Box, fallback: jax.Array, tol: float) -> jax.Array:
    """Mehrotra's predictor-corrector method, whose cost does not depend on the conditioning of K.

    It follows r(β) - b + price₀ - price₁ = 0 and slack * price = μ as μ falls to 0. Each iterate is rounded to the
    bounds that it is heading for, and the best of those points is returned, or `fallback` if that is better still.
    """
    width, eps = box.upper - box.lower, jnp.finfo(K.dtype).eps
    live, side = width > 0, jnp.array([[1], [-1]], K.dtype)
    coupling = jnp.where(live[:, None] & live[None], K, 0)

    def position(slack: jax.Array) -> jax.Array:
        return jnp.where(live, jnp.where(slack[0] < slack[1], box.lower + slack[0], box.upper - slack[1]), box.beta)

    def rounded(slack: jax.Array, price: jax.Array) -> tuple[jax.Array, jax.Array]:
        binding = slack * (K.diagonal() + 1 / width)[None] < price
        point = box._replace(beta=position(jnp.where(binding, 0, slack)))
        room = jnp.where(point.free(), slack.min(axis=0), 0)
        excess = (point.beta - box.beta).sum()
        beta = jnp.clip(point.beta - excess * room / jnp.where(room.any(), room.sum(), 1), box.lower, box.upper)
        feasible = jnp.abs((beta - box.beta).sum()) <= 8 * eps * (jnp.abs(beta) + jnp.abs(box.beta)).sum()
        return beta, jnp.where(feasible, box.moved(K, beta).violation(), jnp.inf)

    def step(state: _Interior) -> _Interior:
        slack, price = state.slack, state.price
        point = box.moved(K, position(slack))
        barrier = (price / slack).sum(axis=0) + 64 * eps * K.diagonal()  # rounding can leave K a little indefinite
        factor = cho_factor(coupling + jnp.diag(barrier), lower=True)
        along_sum = cho_solve(factor, live.astype(K.dtype))

        def advance(products: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
            """Newton's step towards slack * price = products, and the share of it that keeps both positive."""
            d = cho_solve(factor, live * (point.residual + (side * products / slack).sum(axis=0)))
            d -= along_sum * (d + point.beta - box.beta).sum() / along_sum.sum()
            d_slack = side * d[None]
            d_price = live[None] * ((products - price * d_slack) / slack - price)
            return d_slack, d_price, 1 / jnp.maximum(jnp.maximum(-d_slack / slack, -d_price / price).max(), 1)

        mu = lambda slack, price: (live[None] * slack * price).sum() / (2 * live.sum())
        d_slack, d_price, share = advance(0)
        centring = (mu(slack + share * d_slack, price + share * d_price) / mu(slack, price)) ** 3
        d_slack, d_price, share = advance(centring * mu(slack, price) - share * d_slack * d_price)
        slack, price = slack + 0.99 * share * d_slack, price + 0.99 * share * d_price
        beta, violation = rounded(slack, price)
        best = jnp.where(violation < state.violation, beta, state.best)
        return _Interior(slack, price, best, jnp.fmin(violation, state.violation), state.steps + 1)

    def unfinished(state: _Interior) -> jax.Array:
        return (state.violation > tol) & (state.steps < INTERIOR_STEPS) & jnp.isfinite(state.price).all()

    slack = jnp.stack([jnp.where(live, width / 2, 1)] * 2)
    price = jnp.full_like(slack, 1 + jnp.abs(live * box.moved(K, position(slack)).residual).max())
    start = _Interior(slack, price, fallback, box.moved(K, fallback).violation(), 0)
    return jax.lax.while_loop(unfinished, step, start).best
