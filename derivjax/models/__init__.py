"""Models as mathematics: each has a loss, a gradient derived by hand, and `jax.grad` of the loss as its reference."""

from derivjax.models.base import Affine

__all__ = [
    "Affine",
]
