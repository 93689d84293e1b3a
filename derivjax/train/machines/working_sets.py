"""Solve the dual of one two-class SVM, a working set at a time, without ever holding a large Gram matrix.

Each step picks rows, solves the dual on them alone, and brings every row's residual up to date with a matrix product.
All of that runs on the device. The host reads a few numbers between steps, each of which is thousands of pair updates.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.fused.gram import bucket, pad_rows
from derivjax.kernels import Kernel
from derivjax.train.machines.box_qp import Box, improve

WORKING_SET = 1024
COLUMNS = 128  # of the Gram matrix, made at once when the residuals are updated


class Iterate(NamedTuple):
    beta: jax.Array  # t α, followed by zeros
    bias: float
    primal: float
    gap: float  # the primal less the dual, which bounds the primal's distance from its minimum
    violation: float
    noise: float  # an estimate of the rounding error in the violation


def dual_steps(kernel: Kernel, X: Any, signs: np.ndarray, costs: np.ndarray, tol: float) -> Iterator[Iterate]:
    """Ever better solutions for X (m, n), signs t (m,) of ±1, and bounds 0 ≤ α ≤ costs (m,)."""
    rows, eps = bucket(len(X)), np.finfo(X.dtype).eps
    X, signs = jax.device_put(pad_rows(X, rows, "edge")), pad_rows(signs, rows, "edge")
    bounds = signs * pad_rows(costs, rows, "constant")
    box = jax.device_put(Box(np.zeros_like(signs), signs, np.minimum(bounds, 0), np.maximum(bounds, 0)))
    whole, working = kernel(X, X) if rows <= WORKING_SET else None, np.arange(WORKING_SET, dtype=np.int32)
    violation, noise, travel, reach = 2.0, 0.0, 0.0, 0.0
    while True:
        if whole is None:  # the rows outside the set will move its optimum, so it is not worth finding exactly
            working, K, part = choose(kernel, X, box, working)
            beta = improve(K, part, max(violation / 10, tol, noise), max(tol, noise))
            box = spread(kernel, X, box, working, beta)
        else:
            K, part = whole, box
            beta = improve(K, part, max(violation / 1000, noise), max(tol, noise))
            box = _moved(box, K, beta)
        numbers = np.asarray(summarise(box, K, beta, part.beta)).tolist()
        bias, primal, gap, violation, distance, longest = numbers
        # Each term of a residual, Δβ_j k(x_i, x_j), is at most |Δβ_j| √(K_ii K_jj), and their errors add at random.
        travel, reach = float(np.hypot(travel, distance)), max(reach, longest)
        noise = float(eps) * travel * reach
        yield Iterate(box.beta, bias, primal, gap, violation, noise)


_moved = jax.jit(Box.moved)


@jax.jit
def choose(kernel: Kernel, X: jax.Array, box: Box, previous: jax.Array) -> tuple[jax.Array, jax.Array, Box]:
    """The next working set, its Gram matrix and its part of the problem.

    Half of the previous set stays: its free rows first, then its newest. The rest are the worst violators on each side.
    """
    kept = previous[jax.lax.top_k(box.free()[previous].astype(jnp.float32), WORKING_SET // 2)[1]]
    bias, working = _bias(box), kept
    for excess in (box.rising() - bias, bias - box.falling()):
        score = jnp.nan_to_num(excess.astype(jnp.float32)).at[working].set(-jnp.inf)  # float32 has the fast top_k
        working = jnp.concatenate([jax.lax.top_k(score, WORKING_SET // 4)[1], working])
    return working, kernel(X[working], X[working]), jax.tree.map(lambda column: column[working], box)


@jax.jit
def spread(kernel: Kernel, X: jax.Array, box: Box, working: jax.Array, beta: jax.Array) -> Box:
    """The whole problem once the working set has moved to `beta`. Only the columns whose β changed are made."""
    change = beta - box.beta[working]
    order = jax.lax.top_k((change != 0).astype(jnp.float32), WORKING_SET)[1].reshape(-1, COLUMNS)

    def subtract(block: jax.Array, residual: jax.Array) -> jax.Array:
        return residual - kernel.times(X, X[working[order[block]]], change[order[block]])

    residual = jax.lax.fori_loop(0, -(-jnp.count_nonzero(change) // COLUMNS), subtract, box.residual)
    return box._replace(beta=box.beta.at[working].set(beta), residual=residual)


@jax.jit
def summarise(box: Box, K: jax.Array, beta: jax.Array, before: jax.Array) -> jax.Array:
    """The bias, primal, gap and violation, and two lengths in feature space: of the step, and of its longest row.

    Since Kβ = t - r, a row's hinge is t (r - b), so its cost is max(lower (r - b), upper (r - b)).
    """
    bias = _bias(box)
    excess, signs = box.residual - bias, jnp.sign(box.lower + box.upper)
    hinge = jnp.maximum(box.lower * excess, box.upper * excess)
    primal, gap = box.beta @ (signs - box.residual) / 2 + hinge.sum(), (hinge - box.beta * excess).sum()
    lengths = jnp.sqrt(jnp.abs(K.diagonal()))
    step = jnp.linalg.norm((beta - before) * lengths)
    return jnp.stack([bias, primal, gap, box.violation(), step, jnp.where(beta != 0, lengths, 0).max()])


def _bias(box: Box) -> jax.Array:
    """The mean residual of the free rows. With none, any value between the two sides is optimal: take the middle."""
    free, sides = box.free(), jnp.stack([box.rising().max(), box.falling().min()])
    mean = lambda values, mask: jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(dtype=values.dtype), 1)
    return jnp.where(free.any(), mean(box.residual, free), mean(sides, jnp.isfinite(sides)))
