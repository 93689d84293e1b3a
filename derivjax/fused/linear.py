"""The chain rule of a linear model, Xᵀ r(X w + b), with X read from memory once."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.fused.blocks import cut, sum_blocks

Pair = tuple[jax.Array, jax.Array]  # weights (n,) and a bias (), or (n, K) and (K,)
Residual = Callable[..., Any]  # (the scores under each map, then the same rows of the other arrays) -> r, or (r, l)
Sums = tuple[jax.Array, ...]  # (Xᵀ r, Σ r), or (Xᵀ r, Σ r, Σ l)

_BLOCK_BYTES = 2**23
_FEWEST_ROWS, _MOST_ROWS = 2**10, 2**16  # in a block. Rows so long that fewer fit gain nothing from blocks
_PLAIN_ROWS = 2**14  # in a block that is not cut into strips
_STRIPS = 16  # a block is cut into this many, of rows or of columns
_STRIP_ROW_BYTES = range(128, 1536)  # where strips were measured to beat plain blocks, on JAX 0.10 and 0.12
_LANES = 8  # a strip of columns is a whole number of SIMD registers wide


def transposed_times(X: Any, r: Any) -> Any:
    """Xᵀ r, for a NumPy, SciPy or JAX matrix. As rᵀ X, so that X is not transposed."""
    return jnp.tensordot(r, X, (0, 0)).T if isinstance(X, jax.Array) else (r.T @ X).T


def plain_pull_back(residual: Residual, maps: tuple[Any, ...], X: Any, *rows: Any) -> Sums:
    """(Xᵀ r, Σ r) for r = residual(X w + b for each map, *rows).

    If `residual` returns a pair (r, l), such as each row's slope and its loss, Σ l follows.
    """
    terms = jax.tree.leaves(residual(*(X @ w + b[None] for w, b in maps), *rows))
    return transposed_times(X, terms[0]), *(term.sum(axis=0) for term in terms)


def pull_back(residual: Residual, maps: tuple[Any, ...], X: Any, *rows: Any) -> Sums:
    """`plain_pull_back`; but a CPU takes a large JAX X in blocks, each still in cache for the second product.

    Blocks also keep a float32 sum accurate, which one long product does not. Rows that the compiler has spread over
    devices are left to it, since a loop over them would gather them. `residual` is static, as `jit` has it.
    """
    if not isinstance(X, jax.Array):
        return plain_pull_back(residual, maps, X, *rows)
    size = min(_BLOCK_BYTES // max(X.shape[1] * X.dtype.itemsize, 1), _MOST_ROWS) // _STRIPS * _STRIPS
    if not (X.size and _FEWEST_ROWS <= size <= len(X) // 4) or _may_be_sharded(X):
        return plain_pull_back(residual, maps, X, *rows)
    return _in_blocks(residual, size, maps, X, *rows)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _in_blocks(residual: Residual, size: int, *args: Any) -> Sums:
    plain = functools.partial(plain_pull_back, residual)

    def blocked(maps: tuple[Pair, ...], X: jax.Array, *rows: Any) -> Sums:
        term = functools.partial(plain, maps)
        if maps[0][0].ndim > 1 or X.dtype.itemsize < 4:
            return sum_blocks(term, (X, *rows), size)
        if X.shape[1] * X.dtype.itemsize in _STRIP_ROW_BYTES:
            return _in_strips(residual, maps, X, rows, size)
        return sum_blocks(term, (X, *rows), min(size, _PLAIN_ROWS))

    tuned = jax.custom_jvp(lambda *args: jax.lax.platform_dependent(*args, cpu=blocked, default=plain))
    tuned.defjvp(functools.partial(jax.jvp, plain))  # through the loop, each slice's cotangent would be as large as X
    return tuned(*args)


def _in_strips(residual: Residual, maps: tuple[Pair, ...], X: jax.Array, rows: tuple[Any, ...], size: int) -> Sums:
    """`plain_pull_back` of vectors, in blocks that are never copied.

    XLA copies a slice of X to feed a product, a reduction or several other slices, but reads it in place for
    elementwise work. So both products are sums of strips, each cut from X itself. A block's strips of rows are added
    to one running strip, which is summed only at the end, so no entry takes more than one addition per block.
    """
    height = size // _STRIPS

    def block(start: Any) -> Sums:
        scores = (_product_in_strips(X, w, start, size) + b for w, b in maps)
        terms = [term.reshape(_STRIPS, height) for term in jax.tree.leaves(residual(*scores, *cut(rows, start, size)))]
        strips = (cut((X,), start + i * height, height)[0] * terms[0][i, :, None] for i in range(_STRIPS))
        return tuple(functools.reduce(operator.add, parts) for parts in (strips, *terms))

    count, rest = divmod(len(X), size)
    last = plain_pull_back(residual, maps, *cut((X, *rows), count * size, rest))
    zeros = tuple(jnp.broadcast_to(jnp.zeros_like(part), (height, *part.shape)) for part in last)
    sums = jax.lax.fori_loop(0, count, lambda i, sums: jax.tree.map(jnp.add, sums, block(i * size)), zeros)
    return jax.tree.map(lambda running, part: running.sum(axis=0) + part, sums, last)


def _product_in_strips(X: jax.Array, w: jax.Array, start: Any, length: int) -> jax.Array:
    """X w on one block. The last strip of columns is moved back to fit, and its overlap is given weights of 0."""
    n = len(w)
    width = min(_LANES * -(-n // (_LANES * _STRIPS)), n)
    # The last sum is a product, which XLA fuses with nothing. It is with signs, which are multiplied in and out again,
    # because JAX 0.10.2 can miscompile a product with a constant-filled array such as ones.
    signs = ((-1) ** np.arange(width)).astype(X.dtype)

    def strip(first: int) -> jax.Array:
        left = min(first, n - width)
        kept = signs * (np.arange(left, left + width) >= first)
        part = jax.lax.dynamic_slice(X, (start, left), (length, width), allow_negative_indices=False)
        return part * (w[left : left + width] * kept)[None]

    return functools.reduce(operator.add, map(strip, range(0, n, width))) @ signs


def _may_be_sharded(X: jax.Array) -> bool:
    mesh = jax.typeof(X).sharding.mesh
    return any(size > 1 for axis, size in mesh.shape.items() if axis not in mesh.manual_axes)
