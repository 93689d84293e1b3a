"""Read the numbers and matrices that kernels and kernel machines are given."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def as_setting(value: Any, name: str, *, zero: bool = False, hint: str = "") -> Any:
    """One finite number above 0, or from 0 up if `zero` is allowed, as a float. A tracer passes unchecked."""
    if isinstance(value, jax.core.Tracer):  # pyright: ignore[reportAttributeAccessIssue]
        return value
    array = np.asarray(value)
    if array.ndim or array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be one number, not {value!r}.")
    number = float(array)
    if not math.isfinite(number) or number < 0 or (number == 0 and not zero):
        sign = "not negative" if zero else "positive"
        raise ValueError(f"{name} must be finite and {sign}, but it is {number:g}. {hint}".strip())
    return number


def as_points(values: Any, name: str) -> jax.Array:
    """`values` as a float matrix with one point per row."""
    array = jnp.asarray(values)
    if array.ndim != 2:
        raise ValueError(f"{name} must be a matrix with one point per row, but it has shape {array.shape}.")
    if jnp.iscomplexobj(array):
        raise ValueError(f"{name} holds complex numbers, but it must be real.")
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def as_pair(A: Any, B: Any) -> tuple[jax.Array, jax.Array]:
    """Two sets of points in one space, with one dtype."""
    A, B = as_points(A, "A"), as_points(B, "B")
    if A.shape[1] != B.shape[1]:
        raise ValueError(f"The points of A have {A.shape[1]} features, but those of B have {B.shape[1]}.")
    dtype = jnp.result_type(A, B)
    return A.astype(dtype), B.astype(dtype)
