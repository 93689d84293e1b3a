"""JAX's devices, as a check, a recording and a fit must know them."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.core import Tracer


def cpu() -> Any:
    """The CPU, which always has float64; None if JAX was started without it."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def default_device() -> Any:
    """Where JAX puts a new array. Putting one there to find out would take a fifth of a small fit's time."""
    chosen = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def home_device(leaves: Iterable[Any]) -> Any:
    """Where an ordinary call with these arguments runs."""
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array) and not isinstance(leaf, Tracer)]
    holders = [min(array.sharding.addressable_devices, key=lambda device: device.id) for array in arrays]
    accelerators = [device for device in holders if device != cpu()]
    if accelerators:
        return accelerators[0]
    if any(array.committed for array in arrays):
        return cpu()
    return default_device()


def supports(device: Any, dtype: Any) -> bool:
    return dtype != np.float64 or device.platform != "tpu"
