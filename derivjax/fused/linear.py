"""The gradient of a linear model, Xᵀ r(X w)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def pull_back(
    residual: Callable[..., jax.Array], X: jax.Array, w: jax.Array, *rows: Any
) -> tuple[jax.Array, jax.Array]:
    """(Xᵀ r, Σ r) for r = residual(X w, *rows)."""
    r = residual(X @ w, *rows)
    return jnp.tensordot(r, X, (0, 0)).T, r.sum(axis=0)
