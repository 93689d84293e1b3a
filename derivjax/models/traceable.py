"""Let compiled code call a user's function that JAX cannot trace: NumPy, SciPy, Numba or C."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def traceable_loss(loss: Callable[..., Any]) -> Callable[..., Any]:
    """`loss(params, ...)`, callable under `jit`, which gives one number or raises."""

    def scalar(params: Any, *args: Any, **kwargs: Any) -> Any:
        value = loss(params, *args, **kwargs)
        if value is None or np.shape(value) != ():
            found = "None" if value is None else f"shape {np.shape(value)}"
            raise ValueError(f"The loss must return one number, but it returned {found}. Take a sum or a mean.")
        return value

    return _traceable(scalar, lambda params: jax.ShapeDtypeStruct((), jnp.result_type(*jax.tree.leaves(params))))


def traceable_grad(grad: Callable[..., Any]) -> Callable[..., Any]:
    """`grad(params, ...)`, callable under `jit`, which gives a pytree shaped like `params` or raises."""
    return _traceable(lambda params, *args, **kwargs: _like(grad(params, *args, **kwargs), params), lambda tree: tree)


def _traceable(fn: Callable[..., Any], shapes: Callable[[Any], Any]) -> Callable[..., Any]:
    def call(params: Any, *args: Any, **kwargs: Any) -> Any:
        like = shapes(params)
        try:
            result = fn(params, *args, **kwargs)
        except Exception:
            if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((params, args, kwargs))):  # pyright: ignore[reportAttributeAccessIssue]
                raise
            # Each library refuses a tracer in its own way. A true fault raises again on the host.
            return _on_host(lambda args, kwargs: fn(*args, **kwargs), like, (params, *args), kwargs)
        return jax.tree.map(lambda leaf, wanted: jnp.asarray(leaf, jnp.result_type(wanted)), result, like)

    return call


def _like(grad: Any, params: Any) -> Any:
    """`grad` in the structure of `params`. One sequence may stand for another, such as a tuple for an `Affine`."""
    paths, structure = jax.tree.flatten_with_path(params)
    if jax.tree_util.treedef_is_leaf(structure) and isinstance(grad, tuple | list):
        grad = (np if isinstance(params, np.ndarray) else jnp).asarray(grad)
    leaves, found = jax.tree.flatten_with_path(grad)
    keys = lambda pairs: [[key for key in path if isinstance(key, jax.tree_util.DictKey)] for path, _ in pairs]
    if keys(leaves) != keys(paths):
        raise ValueError(f"The gradient must be laid out like the parameters, {structure}, but it is {found}.")
    for (path, param), (_, leaf) in zip(paths, leaves):
        if np.shape(leaf) != np.shape(param):
            raise ValueError(
                f"The gradient of params{jax.tree_util.keystr(path)} has shape {np.shape(leaf)}, "
                f"but the parameter has shape {np.shape(param)}."
            )
    return structure.unflatten([leaf for _, leaf in leaves])


def _on_host(fn: Callable[..., Any], like: Any, *args: Any) -> Any:
    """`fn(*args)` from inside a trace. It is given fresh NumPy arrays in place of the JAX arrays among `args`.

    The arrays cross as bytes: the callback may run on a thread where x64 is off, and JAX would cut them to 32 bits.
    """
    leaves, structure = jax.tree.flatten(args)
    crossing = {i: jax.typeof(leaf) for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
    fixed = {i: leaf for i, leaf in enumerate(leaves) if i not in crossing}
    results, result_structure = jax.tree.flatten(jax.tree.map(jax.typeof, like))
    x64 = jax.config.jax_enable_x64  # pyright: ignore[reportAttributeAccessIssue]

    def on_bytes(*packed: Any) -> list[np.ndarray]:
        arrays = {
            i: np.array(raw).view(kind.dtype).reshape(kind.shape) for (i, kind), raw in zip(crossing.items(), packed)
        }
        with jax.enable_x64(x64):
            values = jax.tree.leaves(fn(*structure.unflatten([leaf for _, leaf in sorted((fixed | arrays).items())])))
        return [np.array(value, kind.dtype).reshape(-1).view(np.uint8) for value, kind in zip(values, results)]

    @jax.custom_jvp
    def call(*arrays: jax.Array) -> list[jax.Array]:
        sizes = [jax.ShapeDtypeStruct((kind.size * kind.dtype.itemsize,), np.uint8) for kind in results]
        packed = [array.reshape(-1).view(np.uint8) for array in arrays]
        values = jax.pure_callback(on_bytes, sizes, *packed, vmap_method="sequential")
        return [value.view(kind.dtype).reshape(kind.shape) for value, kind in zip(values, results)]

    @call.defjvp
    def refuse(*_: Any) -> Any:  # JAX would take the derivative of bytes to be 0
        raise ValueError("This needs the derivative of a function that JAX cannot trace. Write it with jax.numpy.")

    return result_structure.unflatten(call(*(leaves[i] for i in crossing)))
