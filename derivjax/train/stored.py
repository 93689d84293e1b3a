"""A kernel machine's Gram matrices do not depend on its parameters, so a loop can make them once for all its steps."""

import copy
from typing import Any

import jax

from derivjax.kernels.base import Kernel
from derivjax.models.machines import KernelMachine
from derivjax.pytree import pytree_dataclass

MOST_BYTES = 2**28  # of both matrices. Above that, each step makes them again in tiles


@pytree_dataclass
class Stored(Kernel):
    """The kernel of points that are given as their kernel values against the centres, which B must be."""

    def _gram(self, A: jax.Array, B: jax.Array) -> jax.Array:
        return A

    def _times(self, A: jax.Array, B: jax.Array | None, V: jax.Array) -> jax.Array:
        return A @ V


def can_store(model: Any, X: Any) -> bool:
    if not isinstance(model, KernelMachine):
        return False
    return (len(X) + len(model.centres)) * len(model.centres) * X.dtype.itemsize <= MOST_BYTES


@jax.jit
def store(model: KernelMachine, X: jax.Array) -> tuple[KernelMachine, jax.Array]:
    """A model and rows with the same loss as these, in which each point is its row of the Gram matrix."""
    stored = copy.copy(model)
    vars(stored).update(kernel=Stored(), centres=model.kernel(model.centres, model.centres))
    return stored, model.kernel(X, model.centres)
