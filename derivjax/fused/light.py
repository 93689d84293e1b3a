"""Run a cheap function of arrays without waiting for the compiler."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def light(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, written for NumPy and JAX alike: compiled on an accelerator, and run as NumPy on the CPU.

    There NumPy reads the same memory, and a few passes over a vector take far less time than compiling them.
    """
    compiled = jax.jit(function)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        arrays = [leaf for leaf in jax.tree.leaves(args) if isinstance(leaf, jax.Array)]
        if any(device.platform != "cpu" for array in arrays for device in array.devices()):
            return compiled(*args)
        with np.errstate(all="ignore"):
            return function(*jax.tree.map(np.asarray, args))

    return call
