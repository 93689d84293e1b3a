"""Call a fitted model's methods on users' data, in the precision of that data."""

import contextlib
import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import scipy.sparse

from derivjax.devices import default_device
from derivjax.models import GLM, Model, Network
from derivjax.models.activations import ACTIVATIONS
from derivjax.models.base import HostRows
from derivjax.models.linear import LinearModel
from derivjax.models.machines import KernelMachine
from derivjax.train import data, frames, parts
from derivjax.train.devices import to_host
from derivjax.train.inputs import read_offset
from derivjax.train.precision import any_precision, own_precision, precision_of, usual_rules

if TYPE_CHECKING:
    from derivjax.train.result import Result

_LARGE_NETWORK = 2**30  # multiplications, which NumPy does in about the time that XLA takes to compile a new size


def predict(result: "Result", name: str, X: Any, offset: Any) -> Any:
    """The model's method of that `name`, on the rows of X, as NumPy arrays."""
    model = result.model
    if isinstance(model, Model):
        return _predict_with_own_model(result, X)
    if offset is not None:
        frames.require_one_row_order({"X": X, "offset": offset})
    is_on_device = isinstance(X, jax.Array) or isinstance(offset, jax.Array)
    with _reading() if is_on_device else contextlib.nullcontext():
        X = data.as_rows(X, matrix=True, sparse=isinstance(model, LinearModel))
        require_features(X.shape[1], result.n_features)
        dtype = data.float_dtype(X, *jax.tree.leaves(result.params))
        if X.dtype != dtype:
            X = data.cast(X, dtype, "X")
        options = {}
        if offset is not None:
            options["offset"] = data.cast(read_offset(model, offset, X.shape[0], result.classes), dtype, "offset")
    if _runs_in_numpy(result, X):
        with np.errstate(over="ignore"):
            return getattr(model, name)(result.params, HostRows(X), **options)
    params = jax.tree.map(lambda leaf: leaf.astype(dtype), result.params)
    with usual_rules(), precision_of(dtype):
        if isinstance(model, GLM) and not isinstance(X, jax.Array):  # its `predict` may use jax.numpy
            return getattr(model, name)(params, HostRows(X), **options)
        return np.array(to_host(call_method(model, name, params, data.cast(X, dtype, "X"), **options)))


def require_features(count: int, fitted: int) -> None:
    if count != fitted:
        raise ValueError(f"X has {count} features, but the model was fitted with {fitted}.")


def call_method(model: Any, name: str, params: Any, X: Any, *rest: Any, **options: Any) -> Any:
    """`model.name(params, X, *rest)` in JAX, compiled as a whole where the model leaves that to its caller."""
    if isinstance(model, GLM | KernelMachine) or scipy.sparse.issparse(X):
        return getattr(model, name)(params, X, *rest, **options)
    model = jax.tree.map(lambda leaf: np.array(leaf, X.dtype), model)
    return _compiled_method(model, name, params, X, *rest, **options)


@functools.partial(jax.jit, static_argnames="name")
def _compiled_method(model: Any, name: str, *args: Any, **options: Any) -> jax.Array:
    return getattr(model, name)(*args, **options)


def _runs_in_numpy(result: "Result", X: Any) -> bool:
    """Whether the rows are on the host, and compiling for their number would cost more than it saves."""
    model = result.model
    if isinstance(X, jax.Array) or isinstance(model, GLM | KernelMachine):
        return False
    if not isinstance(model, Network):
        return True
    if not all(activation in ACTIVATIONS.values() for activation in model.activations):
        return False
    work = len(X) * sum(layer.weights.size for layer in result.params)
    return work <= _LARGE_NETWORK or default_device().platform == "cpu"


def _predict_with_own_model(result: "Result", X: Any) -> Any:
    """A pytree may leave out the parts that only training needs, so only one array has its width checked."""
    frames.require_one_row_order(parts.named_parts(X, "X"))
    with _reading():
        X = parts.read_parts(X, "X")
        if parts.is_one_part(X):
            require_features(parts.count_features(X), result.n_features)
        dtype = parts.float_dtype(X, [result.params])
        X = parts.cast_parts(X, dtype, "X")
    params = jax.tree.map(lambda leaf: leaf.astype(dtype), result.params)
    with usual_rules(), own_precision(dtype, [result.model.predict], params, X):
        return jax.tree.map(lambda leaf: np.array(to_host(leaf)), result.model.predict(params, X))


@contextlib.contextmanager
def _reading() -> Any:
    with usual_rules(), any_precision():
        yield
