"""Run a cheap function of arrays without waiting for the compiler."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def is_on_cpu(tree: Any) -> bool:
    """Whether NumPy can read all these arrays where they are."""
    arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    return all(device.platform == "cpu" for array in arrays for device in array.devices())


def jit_unless_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, written for NumPy and JAX alike: compiled on an accelerator, and run as NumPy on the CPU.

    There NumPy reads the same memory, and a few passes over a vector take far less time than compiling them.
    """
    compiled = jax.jit(function)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if not is_on_cpu(args):
            return compiled(*args)
        with np.errstate(all="ignore"):
            return function(*jax.tree.map(np.asarray, args))

    return call
