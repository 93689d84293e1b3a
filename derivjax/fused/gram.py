"""Products with a Gram matrix K = gram(A, B) that is made a tile at a time, used while in cache, and never stored."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.fused.blocks import sum_blocks

Gram = Callable[[jax.Array, jax.Array], jax.Array]

TILE = 512  # the side of a square tile on a CPU, whose cache it fits
LARGE_TILE = 8192  # elsewhere. Tiles run one after another, so each must keep a whole accelerator busy


def gram_times(gram: Gram, A: jax.Array, B: jax.Array | None, V: jax.Array) -> jax.Array:
    """`gram(A, B) @ V`, for V (q,) or (q, K).

    `B=None` stands for A. That matrix is symmetric, so each tile above the diagonal also serves as its mirror image.
    """
    return _by_platform(partial(_times_in_tiles, gram, A, B, V), len(A) * len(A if B is None else B))


def _times_in_tiles(gram: Gram, A: jax.Array, B: jax.Array | None, V: jax.Array, side: int) -> jax.Array:
    symmetric, B = B is None, A if B is None else B
    if len(A) * len(B) <= side**2:
        return gram(A, B) @ V
    width = _even_share(len(B), side)
    height = width if symmetric else _even_share(len(A), side**2 // width)
    a, b, v = _blocks(A, height, "edge"), _blocks(B, width, "edge"), _blocks(V, width, "constant")

    @partial(jax.checkpoint, prevent_cse=False)  # or autodiff would store every tile
    def add_tile(total: jax.Array, tile: jax.Array) -> tuple[jax.Array, None]:
        i, j = tile
        K = gram(a[i], b[j])
        total = total.at[i].add(K @ v[j])
        return total.at[j].add((i != j) * (v[i].T @ K).T) if symmetric else total, None

    tiles = np.triu_indices(len(a)) if symmetric else np.indices((len(a), len(b))).reshape(2, -1)
    zeros = jnp.zeros((len(a), height, *V.shape[1:]), jnp.result_type(A, V))
    total, _ = jax.lax.scan(add_tile, zeros, np.stack(tuple(tiles), axis=1).astype(np.int32))
    return total.reshape(-1, *V.shape[1:])[: len(A)]


def gram_pull_back(
    residual: Callable[..., Any], gram: Gram, A: jax.Array, B: jax.Array, V: jax.Array, *rows: Any
) -> tuple[jax.Array, ...]:
    """(Kᵀ r, Σ r) for r = residual(K V, *rows) and K = gram(A, B), with each row of K made once.

    `rows` are numbers, or have one entry for each row of A. `residual` treats each row on its own. If it returns a
    pair (r, l), such as each row's slope and its loss, Σ l follows.
    """

    def of_block(a: jax.Array, *rows: Any) -> tuple[jax.Array, ...]:
        K = gram(a, B)
        terms = jax.tree.leaves(residual(K @ V, *rows))
        return (terms[0].T @ K).T, *(term.sum(axis=0) for term in terms)

    in_blocks = lambda side: sum_blocks(of_block, (A, *rows), max(side**2 // len(B), TILE // 4))
    return _by_platform(in_blocks, len(A) * len(B))


def _by_platform(tiled: Callable[[int], Any], entries: int) -> Any:
    """`tiled(side)`, with the side that suits the platform it is lowered for.

    Weights of both signs make the terms of K v cancel, so no accelerator may cut the products to TF32 or bfloat16.
    """

    def in_full() -> Any:
        with jax.default_matmul_precision("highest"):
            return tiled(LARGE_TILE)

    if entries <= TILE**2:
        return in_full()
    return jax.lax.platform_dependent(cpu=lambda: tiled(TILE), default=in_full)


def pad_rows(array: Any, rows: int, mode: str) -> Any:
    """`array` lengthened with zeros ("constant") or with its last row ("edge"), where any kernel is defined.

    NumPy stays NumPy, so nothing compiles.
    """
    if rows == len(array):
        return array
    return array.__array_namespace__().pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1), mode)


def bucket(rows: int) -> int:
    """A size to pad `rows` to, so that sets of similar size share their compiled code.

    It is a power of two from 128 to 1,024, and beyond that adds at most an eighth.
    """
    if rows <= 1024:
        return max(128, 1 << (rows - 1).bit_length())
    step = 1 << ((rows - 1).bit_length() - 4)
    return math.ceil(rows / step) * step


def _even_share(rows: int, most: int) -> int:
    """The size of the fewest equal blocks, none above `most`, that cover `rows`."""
    return math.ceil(rows / math.ceil(rows / most))


def _blocks(array: jax.Array, size: int, mode: str) -> jax.Array:
    return pad_rows(array, math.ceil(len(array) / size) * size, mode).reshape(-1, size, *array.shape[1:])
