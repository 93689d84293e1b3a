"""When a gradient counts as zero, and when a loss has run off."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

UNBOUNDED = (
    "The loss has no minimum: it fell without end as the parameters grew. Check its sign, and that y holds the targets "
    "that it is written for, such as 0 and 1 rather than -1 and 1."
)


def out_of_sight(dtype: Any) -> float:
    """A size that no loss or parameter has at a minimum: about 1e17 in float32, and 1e39 in float64."""
    return float(np.finfo(dtype).eps) ** -2.5


def is_unbounded(loss: float, x: np.ndarray) -> bool:
    """Whether a falling loss has taken itself or its parameters out of sight."""
    return bool(loss < 0 and max(-loss, np.abs(x).max()) > out_of_sight(x.dtype))


def gradient_vanishes(grad: jax.Array, largest: jax.Array, tol: Any) -> jax.Array:
    """Whether `grad` is below `tol` times the `largest` sizes that its entries have had, all as flat vectors.

    Each entry must also have shrunk by sqrt(tol) against its own largest, unless that was only rounding. Otherwise a
    feature in large units would decide for the rest.
    """
    size, top = jnp.abs(grad), largest.max()
    bound = jnp.minimum(tol * top, jnp.sqrt(tol) * largest + 8 * jnp.finfo(grad.dtype).eps * top)
    return (tol > 0) & jnp.all(size <= bound)


def loss_settles(before: jax.Array, after: jax.Array, tol: Any) -> jax.Array:
    """Whether a step hardly changed the loss. From a far start, a gradient can shrink a lot and still be large."""
    return jnp.abs(before - after) <= tol * jnp.maximum(jnp.abs(after), 1)
