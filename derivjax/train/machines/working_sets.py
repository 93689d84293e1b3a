"""Solve the dual of one two-class SVM, a working set at a time, without ever holding a large Gram matrix.

Each step picks rows, solves the dual on them alone, and brings every row's residual up to date with a matrix product.
All of that runs on the device. The host reads a few numbers between steps, each of which is hundreds of pair updates.
"""

import itertools
import math
from collections import deque
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.fused.gaussian import embed, embedded_gram, embedded_times, is_compact
from derivjax.fused.gram import bucket, pad_rows
from derivjax.fused.jit_unless_cpu import jit_unless_cpu
from derivjax.kernels import Gaussian, Kernel
from derivjax.models.svm import dual_residual
from derivjax.pytree import pytree_dataclass
from derivjax.train.machines.box_qp import Box, improve
from derivjax.train.machines.problems import product_noise

WORKING_SET = 1024
COLUMNS = 128  # of the Gram matrix, made at once when the residuals are updated
LARGE = 8 * WORKING_SET  # rows, beyond which the shortcuts save more than they cost
SHRUNK_STEPS = 100  # taken on the unsettled rows alone, at most, before the rest are looked at again
PATIENCE = 5  # steps that improve nothing, after which the solver has met rounding


class Iterate(NamedTuple):
    box: Box  # padded with rows that take no part
    bias: float = 0.0
    primal: float = math.inf
    gap: float = math.inf  # the primal less the dual, which bounds the primal's distance from its minimum
    violation: float = 2.0
    unsettled: float = math.inf  # how many rows are on their margin, beyond it or close to it
    gain: float = 0.0  # how much the last step lowered the dual objective
    noise: float = 0.0  # an estimate of the rounding error in the violation
    last: bool = False  # it meets the tolerance, or rounding allows no better


@pytree_dataclass
class _EmbeddedGaussian(Kernel):
    def _gram(self, A: jax.Array, B: jax.Array) -> jax.Array:
        return embedded_gram(A, B)

    def _times(self, A: jax.Array, B: jax.Array | None, V: jax.Array) -> jax.Array:
        return embedded_times(A, A if B is None else B, V)


def dual_steps(kernel: Kernel, X: Any, signs: np.ndarray, costs: np.ndarray, tol: float) -> Iterator[Iterate]:
    """Ever better solutions for X (m, n), signs t (m,) of ±1, and bounds 0 ≤ α ≤ costs (m,)."""
    rows = bucket(len(X))
    box = Box.at_zero(pad_rows(signs, rows, "edge"), pad_rows(costs, rows, "constant"))
    X, box = jax.device_put((pad_rows(X, rows, "edge"), box))
    point = Iterate(box)
    if isinstance(kernel, Gaussian) and rows > WORKING_SET:
        embedded, half_norms = embed(X, kernel.sigma)
        if is_compact(half_norms := np.asarray(half_norms), X.dtype):
            kernel, X = _EmbeddedGaussian(), embedded
        if rows > LARGE and X.dtype == np.float64 and is_compact(half_norms, np.float32):
            point = yield from _search_in_float32(kernel, X, point, tol)
            yield point
    yield from _steps(kernel, X, point, tol)


def _search_in_float32(kernel: Kernel, X: jax.Array, start: Iterate, tol: float) -> Generator[Iterate, None, Iterate]:
    """Take the steps that float32 kernel values can guide, at twice the speed, then make the residuals anew from X."""
    point = start
    for point in _steps(kernel, X.astype(np.float32), start, tol):
        if point.last or 4 * point.noise > (tol or np.inf):
            break
        yield point._replace(noise=0.0)
    box = _move_all(kernel, X, start.box, np.asarray(point.box.beta))
    point = _measure(
        start.box, box, float(np.finfo(X.dtype).eps * np.linalg.norm(box.beta))
    )  # a Gaussian's diagonal is 1
    return point._replace(last=point.violation <= tol)


def _steps(kernel: Kernel, X: jax.Array, point: Iterate, tol: float) -> Iterator[Iterate]:
    whole = kernel(X, X) if len(X) <= WORKING_SET else None
    working, shrunk = np.arange(WORKING_SET, dtype=np.int32), bucket(len(X) // 4)
    least, idle = math.inf, 0
    while not point.last:
        before, enough, outrun = point.box, max(tol, point.noise), False
        if whole is not None:
            beta, outrun = improve(whole, before, max(point.violation / 1000, point.noise), enough)
            box, noise = _moved(before, whole, beta), _rounding(whole, before.beta, beta)
        elif len(X) > LARGE and point.unsettled <= shrunk:
            box, noise = _solve_unsettled(kernel, X, point, shrunk, max(point.violation / 1000, enough))
        else:  # the rows outside the set will move its optimum, so that is not worth finding exactly
            working, K, part = choose(kernel, X, before, working)
            beta, outrun = improve(K, part, max(point.violation / 10, enough), enough)
            box, noise = spread(kernel, X, before, working, beta), _rounding(K, part.beta, beta)
        previous, point = point, _measure(before, box, noise)
        noise = math.hypot(previous.noise, point.noise)
        improved = point.violation < least or point.gain > np.finfo(box.beta.dtype).eps * point.primal
        least, idle = min(least, point.violation), 0 if improved else idle + 1
        point = point._replace(noise=noise, last=not point.violation > max(tol, noise) or outrun or idle == PATIENCE)
        yield point


def _solve_unsettled(kernel: Kernel, X: jax.Array, point: Iterate, size: int, tol: float) -> tuple[Box, float]:
    """Shrinking: most rows are now firmly at a bound, so solve for the others and update the rest once, afterwards."""
    rows, part_of_X, part = _least_settled(X, point.box, size)
    steps = _steps(kernel, part_of_X, Iterate(part, violation=point.violation), tol)
    (end,) = deque(itertools.islice(steps, SHRUNK_STEPS), maxlen=1)
    beta = np.array(point.box.beta)
    beta[np.asarray(rows)] = end.box.beta
    return _move_all(kernel, X, point.box, beta), end.noise


def _move_all(kernel: Kernel, X: jax.Array, box: Box, beta: np.ndarray) -> Box:
    """A large problem at another β. Its rows are a whole number of working sets."""
    same = beta == np.asarray(box.beta)
    for working in np.argsort(same, stable=True).astype(np.int32).reshape(-1, WORKING_SET):
        if not same[working[0]]:
            box = spread(kernel, X, box, working, beta[working])
    return box


def _measure(before: Box, box: Box, noise: Any) -> Iterate:
    return Iterate(box, *np.asarray(_statistics(before, box, noise)).tolist())


_statistics = jit_unless_cpu(lambda *args: iterate_statistics(*args))
_moved = jit_unless_cpu(Box.moved)
_rounding = jit_unless_cpu(lambda K, old, new: product_noise(K.diagonal(), new - old, rows=new != 0))


@partial(jax.jit, static_argnames="size")
def _least_settled(X: jax.Array, box: Box, size: int) -> tuple[jax.Array, jax.Array, Box]:
    rows = _largest(box.excess(), size)
    return rows, X[rows], box.take(rows)


@jax.jit
def choose(kernel: Kernel, X: jax.Array, box: Box, previous: jax.Array) -> tuple[jax.Array, jax.Array, Box]:
    """The next working set, its Gram matrix and its part of the problem.

    Half of the previous set stays: its free rows first, then its newest. The rest are the worst violators on each side.
    """
    working, middle = previous[_largest(box.free()[previous], WORKING_SET // 2)], box.bias()
    for excess in (box.rising() - middle, middle - box.falling()):
        score = jnp.nan_to_num(excess.astype(jnp.float32)).at[working].set(-jnp.inf)
        working = jnp.concatenate([_largest(score, WORKING_SET // 4), working])
    return working, kernel(X[working], X[working]), box.take(working)


@jax.jit
def spread(kernel: Kernel, X: jax.Array, box: Box, working: jax.Array, beta: jax.Array) -> Box:
    """The whole problem once the working set has moved to `beta`. Only the columns whose β changed are made."""
    change = beta - box.beta[working]
    order = _largest(change != 0, WORKING_SET).reshape(-1, COLUMNS)

    def subtract(block: jax.Array, residual: jax.Array) -> jax.Array:
        columns = partial(kernel.times, X, X[working[order[block]]])
        return dual_residual(residual, columns, change[order[block]].astype(X.dtype))

    residual = jax.lax.fori_loop(0, -(-jnp.count_nonzero(change) // COLUMNS), subtract, box.residual)
    return box._replace(beta=box.beta.at[working].set(beta), residual=residual)


def iterate_statistics(before: Box, box: Box, noise: Any) -> Any:
    """The numbers of an `Iterate`, in order, after a step from `before`.

    Since Kβ = t - r, a row's hinge is t (r - b), so its cost is max(lower (r - b), upper (r - b)).
    """
    xp, bias, violation = box.xp, box.bias(), box.violation()
    offset, signs = box.residual - bias, xp.sign(box.lower + box.upper)
    hinge = xp.maximum(box.lower * offset, box.upper * offset)
    primal, gap = (box.beta * (signs - box.residual) / 2 + hinge).sum(), (hinge - box.beta * offset).sum()
    gain = ((box.beta - before.beta) * (box.residual + before.residual)).sum() / 2
    return xp.stack([bias, primal, gap, violation, (box.excess() > -violation / 4).sum(), gain, noise])


def _largest(scores: jax.Array, count: int) -> jax.Array:
    """Their places, the earlier first in a tie. Only float32 has a fast `top_k` on the CPU."""
    return jax.lax.top_k(scores.astype(jnp.float32), count)[1]
