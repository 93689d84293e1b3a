"""Call a function that JAX cannot trace from compiled code."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from derivjax.recording.jax.internals import x64_is_on


def on_host(fn: Callable[..., Any], like: Any, *args: Any) -> Any:
    """`fn(*args)` from inside a trace, with the shapes and dtypes of `like`. JAX arrays reach it as fresh NumPy ones.

    The arrays cross as bytes: the callback may run on a thread where x64 is off, and JAX would cut them to 32 bits.
    """
    leaves, structure = jax.tree.flatten(args)
    crossing = {i: jax.typeof(leaf) for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
    fixed = {i: leaf for i, leaf in enumerate(leaves) if i not in crossing}
    results, result_structure = jax.tree.flatten(jax.tree.map(jax.typeof, like))
    x64 = x64_is_on()

    def on_bytes(*packed: Any) -> list[np.ndarray]:
        arrays = {
            i: np.array(raw).view(kind.dtype).reshape(kind.shape) for (i, kind), raw in zip(crossing.items(), packed)
        }
        with jax.enable_x64(x64):
            values = jax.tree.leaves(fn(*structure.unflatten([leaf for _, leaf in sorted((fixed | arrays).items())])))
        return [np.array(value, kind.dtype).reshape(-1).view(np.uint8) for value, kind in zip(values, results)]

    @jax.custom_jvp
    def call(*arrays: jax.Array) -> list[jax.Array]:
        sizes = [jax.ShapeDtypeStruct((kind.size * kind.dtype.itemsize,), np.uint8) for kind in results]
        packed = [array.reshape(-1).view(np.uint8) for array in arrays]
        values = jax.pure_callback(on_bytes, sizes, *packed, vmap_method="sequential")
        return [value.view(kind.dtype).reshape(kind.shape) for value, kind in zip(values, results)]

    @call.defjvp
    def refuse(*_: Any) -> Any:  # JAX would take the derivative of bytes to be 0
        raise ValueError("This needs the derivative of a function that JAX cannot trace. Write it with jax.numpy.")

    return result_structure.unflatten(call(*(leaves[i] for i in crossing)))
