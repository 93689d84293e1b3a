"""A fitted model."""

import functools
import math
import os
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse

from derivjax.models import GLM, Model, Network
from derivjax.models.linear import LinearModel
from derivjax.models.machines import KernelMachine
from derivjax.train import archive, data
from derivjax.train.devices import to_host
from derivjax.train.precision import any_precision, precision_of, usual_rules
from derivjax.train.problem import Stop
from derivjax.train.user_model import own_precision


class Result(NamedTuple):
    """What `fit` returns. It holds NumPy arrays, so it pickles exactly, and it predicts in the data's precision."""

    params: Any
    model: Any  # for a kernel machine, bound to its centres
    losses: np.ndarray  # after each step; on minibatches, each is that of one batch
    steps: int
    converged: bool  # whether a minimum was reached, to the tolerance
    n_features: int
    classes: np.ndarray | None = None  # a classifier's labels, sorted
    columns: tuple[Any, ...] | None = None  # the names of the features, if X was a data frame
    duality_gap: float | None = None  # of an SVM
    stop: Stop | None = None  # why the fit stopped. A file of format 1 does not say

    def __repr__(self) -> str:
        loss = f"{self.losses[-1]:.6g}" if len(self.losses) else None
        stop = "" if self.stop in (None, "converged") else f", stop={self.stop!r}"
        return f"Result({self.model!r}, steps={self.steps}, converged={self.converged}{stop}, loss={loss})"

    def predict(self, X: Any) -> np.ndarray:
        """A prediction for each row of X, in the form that y had: values, labels, or rows of 0 and 1."""
        if self._fitted_to_matrix:
            h = self._apply("forward", X)
            chosen = h > 0.5 if self.model.output == "sigmoid" else np.arange(h.shape[1]) == h.argmax(axis=1)[:, None]
            return chosen.astype(int)
        predicted = self._apply("predict", X)
        return predicted if self.classes is None else self.classes[predicted]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities (m, K), with a column for each of `classes`, or for each column of a matrix y."""
        return self._apply("forward" if self._fitted_to_matrix else "predict_proba", X)

    def decision_function(self, X: Any) -> np.ndarray:
        """A classifier's scores. With two classes there is one per row, positive for `classes[1]`."""
        return self._apply("decision_function", X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this result to one .npz file at `path`, for `load`. If that fails, a file already there stays whole."""
        archive.write(path, self._asdict())

    @property
    def _fitted_to_matrix(self) -> bool:
        return isinstance(self.model, Network) and self.model.task != "regression" and self.classes is None

    def _apply(self, name: str, X: Any) -> Any:
        method, own = getattr(self.model, name, None), isinstance(self.model, Model)
        if method is None:
            hint = " Give it one: dj.Model(loss, grad, predict=...)." * (name == "predict")
            raise ValueError(f"This {type(self.model).__name__} has no {name}.{hint}")
        columns = data.column_names(X)
        with usual_rules():
            with any_precision():
                X = data.as_rows(X, matrix=not own, sparse=isinstance(self.model, LinearModel))
                dtype = data.float_dtype(X, *jax.tree.leaves(self.params))
                X = data.cast(X, dtype, "X")
            if (count := math.prod(X.shape[1:])) != self.n_features:
                raise ValueError(f"X has {count} features, but the model was fitted with {self.n_features}.")
            require_columns(columns, self.columns)
            params = jax.tree.map(lambda leaf: leaf.astype(dtype), self.params)
            with own_precision(dtype, [method], params, X) if own else precision_of(dtype):
                return jax.tree.map(lambda leaf: np.array(to_host(leaf)), call_method(self.model, name, params, X))


def require_columns(found: tuple[Any, ...] | None, fitted: tuple[Any, ...] | None) -> None:
    """Raise if a data frame's columns are not those of the fit. 0, 1, ... are no names, unless reordered."""
    if found is None or fitted is None:
        return
    places = tuple(range(len(fitted)))
    if places in (found, fitted) and not set(found) & set(fitted):
        return
    for j, (name, expected) in enumerate(zip(found, fitted)):
        if name != expected:
            raise ValueError(
                f"Column {j} of X is {name!r}, but the model was fitted with {expected!r} there. "
                "Pass X[list(result.columns)]."
            )


def call_method(model: Any, name: str, params: Any, X: Any, *rest: Any) -> Any:
    """`model.name(params, X, *rest)`, compiled as a whole where the model leaves that to its caller."""
    if isinstance(model, Model | GLM | KernelMachine) or scipy.sparse.issparse(X):
        return getattr(model, name)(params, X, *rest)
    return _compiled_method(jax.tree.map(lambda leaf: np.array(leaf, X.dtype), model), name, params, X, *rest)


@functools.partial(jax.jit, static_argnames="name")
def _compiled_method(model: Any, name: str, *args: Any) -> jax.Array:
    return getattr(model, name)(*args)


def load(path: str | os.PathLike[str]) -> Result:
    """The result that `Result.save` wrote to `path`. Nothing in the file is run as code."""
    return archive.read(path, _whole_result)


def _whole_result(fields: dict[str, Any]) -> Result:
    """The result with these fields, if they agree with each other. Tracing the model once finds out."""
    result = Result(**fields)
    X = jax.ShapeDtypeStruct((1, result.n_features), np.float32)
    with jax.enable_x64(False), usual_rules():
        method = result.model.predict if result.classes is None else result.model.decision_function
        scores = jax.eval_shape(method, jax.tree.map(np.copy, result.params), X)
    if result.classes is not None and result.classes.shape != (scores.shape[1:] or (2,)):
        raise ValueError(f"its {len(result.classes)} labels do not match its parameters")
    return result
