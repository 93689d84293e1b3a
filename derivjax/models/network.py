"""A fully connected network, with backpropagation written by hand."""

import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from derivjax.models.activations import ACTIVATIONS, Activation, as_activations
from derivjax.models.base import (
    Affine,
    AutodiffReference,
    HostRows,
    Mean,
    Task,
    affine_map,
    as_affine,
    as_column,
    as_features,
)
from derivjax.models.losses import LOGISTIC, SOFTMAX, SQUARED, Pointwise, binary_probabilities, one_hot
from derivjax.models.penalties import Penalty, as_strength
from derivjax.models.traceable import entrywise
from derivjax.pytree import pytree_dataclass, static

Layers = tuple[Affine, ...]

_LOSSES: dict[str, Pointwise] = {"sigmoid": LOGISTIC, "softmax": SOFTMAX, "linear": SQUARED}


@pytree_dataclass
class Network(AutodiffReference):
    """Layers z(l) = a(l-1) W(l) + b(l) and a(l) = g(z(l)), from a(0) = X. The last z is scored by the output's loss.

    hidden:      the number of units in each hidden layer.
    activation:  "sigmoid", "tanh", "relu", "softplus", "identity" or your own pair (g, dg); or one per hidden layer.
    output:      "sigmoid" (log loss, summed over the outputs), "softmax" (cross-entropy) or "linear" ((h - y)² / 2).
    l2, l1:      a number, or one entry per layer: a number, or an array shaped like that layer's weights.

    The parameters are a tuple of `Affine`, one per layer, with weights (in, out). y is classes 0..K-1 or values, of
    shape (m,), or a matrix of targets (m, K).
    """

    hidden: Any = static(default=(25,))
    activation: Any = static(default="sigmoid")
    output: str = static(default="sigmoid")
    l2: Any = 0.0
    l1: Any = 0.0

    def __post_init__(self) -> None:
        hidden = _as_sizes(self.hidden)
        if not (isinstance(self.output, str) and self.output in _LOSSES):
            raise ValueError(f"Unknown output {self.output!r}. Choose from {', '.join(map(repr, _LOSSES))}.")
        vars(self).update(
            hidden=hidden,
            activation=as_activations(self.activation, len(hidden)),
            l2=_as_strengths(self.l2, len(hidden) + 1, "l2"),
            l1=_as_strengths(self.l1, len(hidden) + 1, "l1"),
        )

    @property
    def task(self) -> Task:
        return "regression" if self.output == "linear" else "multiclass"

    @property
    def pointwise(self) -> Pointwise:
        """The loss of the last layer's scores."""
        return _LOSSES[self.output]

    @property
    def activations(self) -> tuple[Activation, ...]:
        """The activation of each hidden layer."""
        each = self.activation if type(self.activation) is tuple else (self.activation,) * len(self.hidden)
        return tuple(ACTIVATIONS[g] if isinstance(g, str) else g for g in each)

    def init(self, X: Any, y: Any, seed: int = 0) -> Layers:
        """Zero biases, and weights uniform within ±sqrt(6 / (in + out)), which suits features of about unit size."""
        X = as_features(X) if scipy.sparse.issparse(X) else X if isinstance(X, jax.Array) else np.asarray(X)
        if X.ndim != 2:
            raise ValueError(f"X must be a matrix with one row per example, but it has shape {X.shape}.")
        dtype = X.dtype if jnp.issubdtype(X.dtype, jnp.floating) else float
        rng, layers = np.random.default_rng(seed), []
        for shape in itertools.pairwise((X.shape[1], *self.hidden, self._outputs_for(y))):
            weights = rng.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape))
            layers.append(Affine(weights.astype(dtype), np.zeros(shape[1], dtype)))
        return tuple(layers)

    def loss(self, params: Layers, X: Any, y: Any, sample_weight: Any = None, m: Any = None) -> jax.Array:
        """J = mean(l(z(L), y)) + Σ l2 W² / 2m + Σ l1 |W| / m, where the sums leave out the biases."""
        layers, X = self._read(params, X)
        mean, z = Mean.over(X, sample_weight, m), self._propagate(layers, X)[1][-1]
        penalty = sum(penalty.value(layer.weights) for layer, penalty in zip(layers, self.penalties(layers)))
        return mean.of(self.pointwise.value(z, self._targets(y, z))) + penalty / mean.m

    def grad(self, params: Layers, X: Any, y: Any, sample_weight: Any = None, m: Any = None) -> Layers:
        """Backpropagation. With δ(l) = dJ/dz(l), which has a row per example, and the outputs h:

        δ(L)     = (h - y) / m                                 for each of the three outputs with its loss
        δ(l-1)   = (δ(l) W(l)ᵀ) ⊙ g'(z(l-1))                   since z(l) = g(z(l-1)) W(l) + b(l)
        dJ/dW(l) = a(l-1)ᵀ δ(l) + (l2 W + l1 sign(W)) / m
        dJ/db(l) = the sum of the rows of δ(l)
        """
        layers, X = self._read(params, X)
        mean, (a, z) = Mean.over(X, sample_weight, m), self._propagate(layers, X)
        delta = mean.weigh(self.pointwise.slope(z[-1], self._targets(y, z[-1])))
        grads = []
        for l, penalty in reversed(list(enumerate(self.penalties(layers)))):
            W = layers[l].weights
            dW = jnp.tensordot(a[l], delta, (0, 0))  # aᵀ δ; written with .T, XLA may store a second, transposed a
            grads.append(Affine(dW + penalty.slope(W) / mean.m, delta.sum(axis=0)))
            if l:
                delta = (delta @ W.T) * entrywise(self.activations[l - 1].slope, z[l - 1])
        return (list if isinstance(params, list) else tuple)(reversed(grads))  # pyright: ignore[reportReturnType]

    def penalties(self, params: Layers) -> list[Penalty]:
        """The penalty on each layer's weights."""
        l2, l1 = (each if isinstance(each, tuple) else (each,) * len(params) for each in (self.l2, self.l1))
        return [Penalty.on(layer.weights, *strengths) for layer, *strengths in zip(params, l2, l1)]

    def forward(self, params: Layers, X: Any) -> jax.Array:
        """The outputs h, of shape (m, K)."""
        return self.pointwise.output(self._scores(params, X))

    def features(self, params: Layers, X: Any) -> jax.Array:
        """What the last layer sees: the values of the last hidden layer, (m, units)."""
        return self._propagate(*self._read(params, X))[0][-1]

    def predict(self, params: Layers, X: Any) -> jax.Array:
        """The likeliest class of each row; from linear outputs, their values: (m,) for one output, else (m, K)."""
        z = self._scores(params, X)
        if self.task == "regression":
            return z[:, 0] if z.shape[1] == 1 else z
        return (z[:, 0] > 0).astype(int) if z.shape[1] == 1 else z.argmax(axis=1)

    def predict_proba(self, params: Layers, X: Any) -> jax.Array:
        """Each class's probability, (m, K). Several sigmoid outputs are divided by their sum; see `forward`."""
        z = self._class_scores(params, X)
        if z.shape[1] == 1:
            return binary_probabilities(z[:, 0])
        return SOFTMAX.output(z if self.output == "softmax" else -LOGISTIC.value(z, 1))

    def decision_function(self, params: Layers, X: Any) -> jax.Array:
        """The last layer's scores z, (m, K). With two classes there is one per row, positive for class 1."""
        z = self._class_scores(params, X)
        return z[:, 0] if z.shape[1] == 1 else z[:, 1] - z[:, 0] if z.shape[1] == 2 else z

    def _class_scores(self, params: Layers, X: Any) -> jax.Array:
        if self.task == "regression":
            raise ValueError('A network with output="linear" has no classes. Use predict.')
        return self._scores(params, X)

    def _scores(self, params: Layers, X: Any) -> jax.Array:
        return self._propagate(*self._read(params, X))[1][-1]

    def _propagate(self, layers: Layers, X: jax.Array) -> tuple[list[jax.Array], list[jax.Array]]:
        """Each layer's input a, and its scores z."""
        a, z = [X], [affine_map(layers[0], X)]
        for layer, g in zip(layers[1:], self.activations):
            a.append(entrywise(g.value, z[-1]))
            z.append(affine_map(layer, a[-1]))
        return a, z

    def _read(self, params: Any, X: Any) -> tuple[Layers, jax.Array]:
        if isinstance(X, HostRows):
            return params, X.X
        if isinstance(params, Affine) or not isinstance(params, tuple | list) or len(params) != len(self.hidden) + 1:
            raise ValueError(f"With hidden={self.hidden}, params must be a tuple of {len(self.hidden) + 1} dj.Affine.")
        layers = tuple(as_affine(layer, 2, f"params[{l}]") for l, layer in enumerate(params))
        shapes = [layer.weights.shape for layer in layers]
        expected = list(itertools.pairwise((shapes[0][0], *self.hidden, shapes[-1][1])))
        if shapes != expected:
            raise ValueError(f"With hidden={self.hidden} the weights have shapes {expected}, but params has {shapes}.")
        return layers, as_features(X, shapes[0][0])

    def _targets(self, y: Any, z: jax.Array) -> jax.Array:
        """y as a matrix shaped like the scores."""
        y = jnp.asarray(y)
        if y.shape == z.shape:
            return self.pointwise.targets(y, z)
        if z.shape[1] > 1 and (self.task == "regression" or y.shape[1:] not in ((), (1,))):
            raise ValueError(f"The network's outputs have shape {z.shape}, but y has shape {y.shape}.")
        y = as_column(y, len(z), "y")
        return self.pointwise.targets(y[:, None], z) if z.shape[1] == 1 else one_hot(y, z.shape[1], z.dtype)

    def _outputs_for(self, y: Any) -> int:
        y = y if isinstance(y, jax.Array) else np.asarray(y)
        if y.ndim == 2 and y.shape[1] > 1:
            return y.shape[1]
        classes = 1 if self.task == "regression" else max(int(y.max()) + 1, 2)
        return 1 if classes == 2 and self.output == "sigmoid" else classes


def from_bias_first(thetas: Sequence[Any]) -> Layers:
    """A network's parameters from one matrix Θ per layer, of shape (out, in + 1) with the biases in column 0."""
    layers = []
    for l, theta in enumerate(map(np.asarray, thetas)):
        if theta.ndim != 2 or theta.shape[1] < 2 or (layers and theta.shape[1] != len(layers[-1].bias) + 1):
            columns = len(layers[-1].bias) + 1 if layers else "in + 1"
            raise ValueError(f"thetas[{l}] must have shape (out, {columns}), bias first, but has shape {theta.shape}.")
        theta = theta if theta.dtype.kind == "f" else theta.astype(float)
        layers.append(Affine(theta[:, 1:].T.copy(), theta[:, 0].copy()))
    return tuple(layers)


def to_bias_first(params: Layers) -> tuple[np.ndarray, ...]:
    """One matrix Θ per layer, of shape (out, in + 1) with the biases in column 0."""
    return tuple(np.column_stack([layer.bias, np.asarray(layer.weights).T]) for layer in params)


def _as_sizes(hidden: Any) -> tuple[int, ...]:
    sizes = tuple(hidden) if np.iterable(hidden) else (hidden,)
    if not all(isinstance(size, numbers.Integral) and not isinstance(size, bool) and int(size) > 0 for size in sizes):
        raise ValueError(f"hidden must give each hidden layer's size as a whole number above 0, not {hidden!r}.")
    return tuple(map(int, sizes))


def _as_strengths(value: Any, layers: int, name: str) -> Any:
    if not isinstance(value, tuple | list) and np.ndim(value) == 0:
        return as_strength(value, name)
    if len(value) != layers:
        raise ValueError(f"{name} must be one number, or one entry for each of the {layers} layers, not {len(value)}.")
    return tuple(as_strength(each, f"{name}[{l}]") for l, each in enumerate(value))
