"""Solve many small two-class SVMs in a few compiled calls, from one Gram matrix of all the rows.

One at a time, each would spend longer in Python, and on kernel values that the others need too, than on its solution.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.fused.gram import bucket, pad_rows
from derivjax.fused.jit_unless_cpu import is_on_cpu
from derivjax.fused.one_kernel import in_one_kernel, jit_with_kernels
from derivjax.kernels import Kernel
from derivjax.train.machines.box_qp import Box, pair_updates
from derivjax.train.machines.problems import product_noise
from derivjax.train.machines.working_sets import WORKING_SET, Iterate, iterate_statistics

MOST_ROWS = 4096  # whose Gram matrix takes 128 MiB in float64
GROUP = 64  # pairs in one compiled call, between which Ctrl-C is seen
_SIZE_STEP = 128  # a pair is padded to a multiple of this, so that similar data sets share their compiled code


class Pair(NamedTuple):
    """The part of the data that one machine sees."""

    rows: np.ndarray
    signs: np.ndarray
    costs: np.ndarray


def solve_small_pairs(kernel: Kernel, X: Any, pairs: list[Pair], tol: float) -> Iterator[Iterate | None]:
    """Each pair's solution, or None where it is left to `dual_steps`: if it is large, or has not clearly met `tol`."""
    size = -(-max(len(pair.rows) for pair in pairs) // _SIZE_STEP) * _SIZE_STEP
    fewest_pairs = 3 if size <= WORKING_SET else 6  # for fewer, working sets need fewer kernel values
    is_suited = len(pairs) >= fewest_pairs and len(X) <= MOST_ROWS and tol > 0
    X = jax.device_put(pad_rows(X, bucket(len(X)), "edge")) if is_suited else X
    if not (is_suited and is_on_cpu(X)):
        yield from [None] * len(pairs)
        return
    K = kernel(X, X)
    for first in range(0, len(pairs), GROUP):
        group = pairs[first : first + GROUP]
        boxes, summaries = jax.device_get(_solve_group(K, _stacked(group, size), len(group), tol))
        for place, summary in enumerate(summaries[: len(group)].tolist()):
            point = Iterate(boxes.take(place), *summary, last=True)
            is_solved = point.violation <= tol and 4 * point.noise <= tol and np.isfinite(point.primal)
            yield point if is_solved else None


def _stacked(group: list[Pair], size: int) -> Pair:
    """The pairs in arrays (GROUP, size). The padding costs 0, so it takes no part."""
    rows = np.zeros((GROUP, size), np.int32)
    signs, costs = np.zeros((2, GROUP, size), group[0].costs.dtype)
    for place, pair in enumerate(group):
        count = len(pair.rows)
        rows[place, :count], signs[place, :count], costs[place, :count] = pair
    return Pair(rows, signs, costs)


@jit_with_kernels
def _solve_group(K: jax.Array, stacked: Pair, count: int, tol: float) -> tuple[Box, jax.Array]:
    """The first `count` of the stacked problems at their solutions, and the numbers of an `Iterate` for each."""
    starts = Box.at_zero(stacked.signs, stacked.costs)

    def solve(K: jax.Array, rows: jax.Array, start: Box, tol: float) -> tuple[Box, jax.Array]:
        def entries(first: Any) -> jax.Array:
            return K.at[first, rows].get(mode="promise_in_bounds", wrap_negative_indices=False)

        diagonal = entries(rows)
        box, _, steps = pair_updates(lambda i: entries(rows[i]), diagonal, start, tol)
        noise = jnp.sqrt(steps.astype(K.dtype)) * product_noise(diagonal, box.beta)  # each step rounds the residuals
        return box, iterate_statistics(start, box, noise)

    def add_solution(place: jax.Array, solutions: Any) -> Any:
        solution = in_one_kernel(solve, K, stacked.rows[place], starts.take(place), tol)
        return jax.tree.map(lambda stack, part: stack.at[place].set(part), solutions, solution)

    return jax.lax.fori_loop(0, count, add_solution, (starts, jnp.zeros((GROUP, 7), K.dtype)))
