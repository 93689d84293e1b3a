"""Call a NumPy function from compiled code."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def gram_on_host(function: Callable[[Any, Any], Any], A: jax.Array, B: jax.Array) -> jax.Array:
    """`function(A, B)`, of shape (len(A), len(B)), for a function that JAX cannot trace.

    The arrays cross as bytes. A callback may run on a thread outside `jax.enable_x64`, which would cut float64 short.
    """
    dtype = A.dtype
    if not len(A) or not len(B):
        return jnp.zeros((len(A), len(B)), dtype)

    def call(*raw: Any) -> np.ndarray:
        gram = function(*(np.array(points).view(dtype)[..., 0] for points in raw))
        return np.ascontiguousarray(gram, dtype)[..., None].view(np.uint8)

    result = jax.ShapeDtypeStruct((len(A), len(B), dtype.itemsize), jnp.uint8)
    raw = (jax.lax.bitcast_convert_type(points, jnp.uint8) for points in (A, B))
    return jax.lax.bitcast_convert_type(jax.pure_callback(call, result, *raw, vmap_method="sequential"), dtype)
