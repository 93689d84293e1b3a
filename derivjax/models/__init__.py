"""Models as mathematics: each has a loss, a gradient derived by hand, and `jax.grad` of the loss as its reference."""

from derivjax.models.base import Affine
from derivjax.models.linear import LinearRegression, LogisticRegression, SoftmaxRegression

__all__ = [
    "Affine",
    "LinearRegression",
    "LogisticRegression",
    "SoftmaxRegression",
]
