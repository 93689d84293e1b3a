"""Sums over the rows of large arrays, a block at a time, so that each is read from memory once and stays in cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def sum_blocks(term: Callable[..., Any], rows: tuple[Any, ...], size: int) -> Any:
    """`term(*rows)`, for a `term` that is a sum over rows, computed on blocks of `size` rows and added up.

    The first of `rows` is an array; the others are arrays as long as it, or numbers or None, which every block gets as
    they are. The running sum is compensated, so its error does not grow with the number of blocks.
    """
    count, rest = divmod(len(rows[0]), size)
    if count < 2:
        return term(*rows)

    def add(sums: tuple[Any, Any], start: jax.Array) -> tuple[tuple[Any, Any], None]:
        total, lost = sums
        part = jax.tree.map(jnp.add, term(*cut(rows, start, size)), lost)
        new = jax.tree.map(jnp.add, total, part)
        return (new, jax.tree.map(lambda part, new, total: part - (new - total), part, new, total)), None

    last = term(*cut(rows, count * size, rest))
    (total, _), _ = jax.lax.scan(add, (last, jax.tree.map(jnp.zeros_like, last)), size * jnp.arange(count))
    return total


def cut(rows: tuple[Any, ...], start: Any, length: int) -> list[Any]:
    """`length` rows of each array from `start`, which may be traced. Numbers and None pass as they are."""

    def part(array: Any) -> Any:
        if not getattr(array, "ndim", 0):
            return array
        return jax.lax.dynamic_slice_in_dim(array, start, length, allow_negative_indices=False)

    return jax.tree.map(part, list(rows))
