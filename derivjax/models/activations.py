"""The activations of a network's hidden layers, each with its derivative by hand."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from derivjax.models.losses import LOGISTIC


class Activation(NamedTuple):
    """A function g applied to each entry of z, and its derivative g'. Both take z, and may use JAX or NumPy."""

    value: Callable[[Any], Any]
    slope: Callable[[Any], Any]


def _sigmoid_slope(z: Any) -> Any:
    """g' = g (1 - g), which is also the curvature of the log loss."""
    return LOGISTIC.curvature(z, 0).diagonal


def _tanh(z: Any) -> Any:
    return z.__array_namespace__().tanh(z)


def _relu(z: Any) -> Any:
    return z.__array_namespace__().where(z <= 0, 0, z)


ACTIVATIONS = {
    "sigmoid": Activation(LOGISTIC.output, _sigmoid_slope),
    "tanh": Activation(_tanh, lambda z: 1 - _tanh(z) ** 2),
    "relu": Activation(_relu, lambda z: (z > 0).astype(z.dtype)),  # slope 0 at the kink
    "softplus": Activation(lambda z: LOGISTIC.value(z, 0), LOGISTIC.output),  # log(1 + exp z), whose slope is sigmoid
    "identity": Activation(lambda z: z, jnp.ones_like),
}


def as_activations(activation: Any, layers: int) -> Any:
    """`activation` as a network stores it: one name or `Activation`, or a tuple of them with one per hidden layer."""
    if not isinstance(activation, tuple | list) or _is_pair(activation):
        return _as_activation(activation)
    if len(activation) != layers:
        raise ValueError(
            f"activation has {len(activation)} entries, but there are {layers} hidden layers. "
            "Give one for all, or one for each; the last layer's is set by `output`."
        )
    return tuple(map(_as_activation, activation))


def _as_activation(activation: Any) -> str | Activation:
    if _is_pair(activation):
        return Activation(*activation)
    if isinstance(activation, str) and activation in ACTIVATIONS:
        return activation
    raise ValueError(
        f"Unknown activation {activation!r}. Choose from {', '.join(map(repr, ACTIVATIONS))}, "
        "or give your own function with its derivative, as the pair (g, dg)."
    )


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and all(map(callable, value))
