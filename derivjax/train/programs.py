"""A user's loss and gradient as arguments of a compiled loop, so that a refit compiles nothing and nothing is stale.

Every fit traces the functions again, which reads any global that they use. Two traces that do the same operations
share their compiled code, and the arrays that they close over are passed to it as data.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from derivjax.check.frontends.jax import trace
from derivjax.check.jaxpr import internals
from derivjax.fused.host import on_host
from derivjax.models import Model
from derivjax.models.traceable import as_gradient, as_number, scalar_like, traceable_grad, traceable_loss
from derivjax.pytree import pytree_dataclass, static

Name = Literal["loss", "grad"]

# The models that are being fitted, by their `id`. Compiled code finds here the functions that it calls on the host.
_ON_HOST: weakref.WeakValueDictionary[int, Model] = weakref.WeakValueDictionary()


class Data(NamedTuple):
    """Some rows, as a user's functions take them."""

    X: Any
    y: Any
    weights: Any | None


def on_data(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's function of (params, X, y) as one of (params, X, y, weights). Weights of None are left out."""

    def call(params: Any, X: Any, y: Any, weights: Any) -> Any:
        if weights is None:
            return function(params, X, y)
        return function(params, X, y, sample_weight=weights)

    return call


class _Operations:
    """A jaxpr without its constants, equal to any other that does the same."""

    def __init__(self, jaxpr: internals.Jaxpr, results: Any) -> None:
        self.jaxpr, self.results = internals.without_constants(jaxpr), results
        self._key = internals.fingerprint(self.jaxpr), results
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Operations) and self._key == other._key


@pytree_dataclass
class _Traced:
    constants: list[Any]
    operations: _Operations = static()

    @classmethod
    def of(cls, function: Callable[..., Any], args: tuple[Any, ...]) -> "_Traced":
        jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*args)
        constants = [np.array(value) if isinstance(value, np.ndarray) else value for value in jaxpr.consts]
        return cls(constants=constants, operations=_Operations(jaxpr, jax.tree.structure(results)))

    def __call__(self, *args: Any) -> Any:
        results = internals.as_function(self.operations.jaxpr)(*self.constants, *jax.tree.leaves(args))
        return self.operations.results.unflatten(results)


@pytree_dataclass
class _Untraceable:
    identity: Any  # the bytes of the model's `id`, which would not survive as one integer while x64 is off
    name: Name = static()

    @classmethod
    def of(cls, model: Model, name: Name) -> "_Untraceable":
        _ON_HOST[id(model)] = model
        return cls(identity=np.array([id(model)], np.uint64).view(np.uint8), name=name)

    def __call__(self, params: Any, *data: Any) -> Any:
        like = scalar_like(params) if self.name == "loss" else params
        return on_host(functools.partial(_call_by_identity, self.name), like, self.identity, params, *data)


def _call_by_identity(name: Name, identity: np.ndarray, *args: Any) -> Any:
    return call_directly(_ON_HOST[identity.view(np.uint64).item()], name, *args)


def call_directly(model: Model, name: Name, params: Any, *data: Any) -> Any:
    """The model's loss or gradient on real arrays, with the layout of its result checked."""
    read = as_number if name == "loss" else as_gradient
    return read(on_data(getattr(model, name))(params, *data), params)


@pytree_dataclass
class Program:
    """A `Model` on data of one shape. Its methods take (params, X, y, weights)."""

    value: Any  # None if `derivative` is autodiff's, which gives the value too
    derivative: Any

    @classmethod
    def of(cls, model: Model, autodiff: bool, *args: Any) -> "Program":
        """`args` are examples of the methods' arguments, or their shapes."""
        if autodiff:
            return cls(value=None, derivative=_Traced.of(jax.value_and_grad(on_data(traceable_loss(model.loss))), args))
        value = _staged(model, "loss", traceable_loss(model.loss), args)
        return cls(value=value, derivative=_staged(model, "grad", traceable_grad(model.grad), args))

    def loss(self, *args: Any) -> jax.Array:
        return self.derivative(*args)[0] if self.value is None else self.value(*args)

    def grad(self, *args: Any) -> Any:
        return self.derivative(*args)[1] if self.value is None else self.derivative(*args)

    def loss_and_grad(self, *args: Any) -> tuple[jax.Array, Any]:
        return self.derivative(*args) if self.value is None else (self.value(*args), self.derivative(*args))


def _staged(model: Model, name: Name, traceable: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    traced = _Traced.of(on_data(traceable), args)
    calls_host = internals.has_any(traced.operations.jaxpr, ["pure_callback"])
    if calls_host and trace(on_data(getattr(model, name)), *args) is None:
        return _Untraceable.of(model, name)  # each trace has a new callback, so no two would be equal
    return traced
