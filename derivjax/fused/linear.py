"""The last step of a linear model's chain rule, Xᵀ r, where r itself comes from a product with X."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from derivjax.fused.blocks import sum_blocks

Residual = Callable[..., jax.Array]  # (some rows of X, the same rows of the other arrays) -> r, (rows,) or (rows, K)

_BLOCK_BYTES = 2**22
_FEWEST_ROWS, _MOST_ROWS = 2**8, 2**15


def plain_pull_back(residual: Residual, X: jax.Array, *rows: Any) -> tuple[jax.Array, jax.Array]:
    """(Xᵀ r, Σ r) for r = residual(X, *rows). As rᵀ X, so that X is not transposed."""
    r = residual(X, *rows)
    return jnp.tensordot(r, X, (0, 0)).T, r.sum(axis=0)


def pull_back(residual: Residual, X: jax.Array, *rows: Any) -> tuple[jax.Array, jax.Array]:
    """`plain_pull_back`; but a CPU takes a large X in blocks, and finds each still in cache for the second product.

    That needs a trace: run eagerly, the loop would be compiled at every call. And rows that the compiler has spread
    over devices are left to it, since a loop over them would gather them.
    """
    plain = lambda *arrays: plain_pull_back(residual, *arrays)
    size = min(max(_BLOCK_BYTES // max(X.shape[1] * X.dtype.itemsize, 1), _FEWEST_ROWS), _MOST_ROWS)
    if len(X) < 4 * size or not _is_staged() or _may_be_sharded(X):
        return plain(X, *rows)
    return jax.lax.platform_dependent(cpu=lambda: sum_blocks(plain, (X, *rows), size), default=lambda: plain(X, *rows))


def _is_staged() -> bool:
    """Whether operations are being recorded for compilation, which X does not show if it is a constant of the trace."""
    return isinstance(jax.lax.iota(int, 1), jax.core.Tracer)  # pyright: ignore[reportAttributeAccessIssue]


def _may_be_sharded(X: jax.Array) -> bool:
    mesh = jax.typeof(X).sharding.mesh
    return any(size > 1 for axis, size in mesh.shape.items() if axis not in mesh.manual_axes)
