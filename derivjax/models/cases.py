"""Random data and parameters that fit a built-in model."""

from typing import Any, NamedTuple

import jax
import numpy as np

from derivjax.models.machines import KernelMachine


class Case(NamedTuple):
    """A model with arguments for its pure methods, as NumPy arrays. A kernel machine is bound to centres."""

    model: Any
    params: Any
    X: np.ndarray
    y: np.ndarray


def random_case(model: Any, rng: np.random.Generator, rows: int, features: int, params: Any = None) -> Case:
    """Random rows for `model`. It has `features` columns, unless the model or `params` needs another number."""
    features, outputs = _sizes(model, params, features)
    X = rng.standard_normal((rows, features))
    if isinstance(model, KernelMachine) and model.centres is None and params is not None:
        model = model.bind(rng.standard_normal((len(params.weights), features)))
    if model.task == "regression":
        y = model.pointwise.draw_targets(rng, (rows, outputs) if outputs and outputs > 1 else rows)
    else:
        classes = 2 if model.task == "binary" else max(outputs or int(rng.integers(2, 5)), 2)
        y = (classes - 1 - rng.permutation(rows)) % classes  # the last class is present, so `init` counts them all
    return case_on(model, rng, X, y, params)


def case_on(model: Any, rng: np.random.Generator, X: np.ndarray, y: np.ndarray, params: Any = None) -> Case:
    """A case on the given rows, with random parameters unless those are given too."""
    if isinstance(model, KernelMachine) and model.centres is None:
        model = model.bind(X)
    if params is None:
        draw = lambda leaf: rng.standard_normal(leaf.shape) / np.sqrt(leaf.shape[0] if leaf.ndim else 1)
        params = jax.tree.map(lambda leaf: np.asarray(draw(leaf), leaf.dtype), model.init(X, y))
    return Case(model, params, X, y)


def _sizes(model: Any, params: Any, features: int) -> tuple[int, int | None]:
    """The numbers of features and outputs, as far as centres, weights or per-weight penalties fix them."""
    if isinstance(model, KernelMachine):
        outputs = None if params is None else min(np.size(params.bias), 3)  # an SVM has a column per pair of classes
        return features if model.centres is None else model.centres.shape[1], outputs
    weights = jax.tree.leaves(params)[::2]
    outputs = None
    for layers in (jax.tree.leaves(model.l2), jax.tree.leaves(model.l1), weights):
        if layers and np.ndim(layers[0]):
            features = len(layers[0])
        if layers and np.ndim(layers[-1]) == 2:
            outputs = np.shape(layers[-1])[1]
    return features, outputs
