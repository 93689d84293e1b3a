"""The Gaussian kernel exp(-‖a - b‖² / 2σ²) as the exponential of one matrix product, for points that are used often."""

from typing import Any

import jax
import jax.numpy as jnp


def full_product(A: jax.Array, B: jax.Array) -> jax.Array:
    """A B, never in TF32 or bfloat16. Where the result is a small difference of large terms, those would leave none."""
    return jnp.matmul(A, B, precision="highest")


def is_compact(half_norms: Any, dtype: Any) -> Any:
    """Whether ⟨a, b⟩ - ‖a‖²/2 - ‖b‖²/2, which loses eps ‖b‖² to cancellation, keeps two thirds of its digits."""
    return half_norms.max(initial=0) <= float(jnp.finfo(dtype).eps) ** (-1 / 3)


@jax.jit
def embed(X: jax.Array, sigma: Any) -> tuple[jax.Array, jax.Array]:
    """Rows (x, 1, -‖x‖²/2) for `embedded_gram`, where x is a row of X less their mean, over σ; and each ‖x‖²/2."""
    x = (X - X.mean(axis=0, keepdims=True)) / sigma
    half_norms = jnp.sum(x * x, axis=1, keepdims=True) / 2
    return jnp.hstack([x, jnp.ones_like(half_norms), -half_norms]), half_norms


def embedded_gram(A: jax.Array, B: jax.Array) -> jax.Array:
    """The Gram matrix of embedded rows. Swapping the last two columns of B puts both norms into the product."""
    return jnp.exp(full_product(A, jnp.hstack([B[:, :-2], B[:, -1:], B[:, -2:-1]]).T))


def embedded_times(A: jax.Array, B: jax.Array, v: jax.Array) -> jax.Array:
    """`embedded_gram(A, B) @ v` for a short B. As a sum, XLA fuses it into one pass that stores no matrix."""
    return jnp.sum(embedded_gram(A, B) * v[None], axis=1)
