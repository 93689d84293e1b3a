"""Let compiled code call a user's function that JAX cannot trace: NumPy, SciPy, Numba or C."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.fused.host import on_host

_NEEDS_VALUES = jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError


def traceable_loss(loss: Callable[..., Any]) -> Callable[..., Any]:
    """`loss(params, ...)` for use on tracers. It gives one number, or raises."""
    return lambda params, *args, **kwargs: _call(loss, as_number, scalar_like(params), (params, *args), kwargs)


def traceable_grad(grad: Callable[..., Any]) -> Callable[..., Any]:
    """`grad(params, ...)` for use on tracers. It gives a pytree shaped like `params`, or raises."""
    return lambda params, *args, **kwargs: _call(grad, as_gradient, params, (params, *args), kwargs)


def entrywise(fn: Callable[..., Any], z: Any, *others: Any, name: str = "An activation and its slope") -> Any:
    """`fn(z, *others)`, for a function of each entry. z may be a tracer; if it is NumPy's, so is the result."""

    def read(values: Any, z: Any) -> Any:
        if np.shape(values) != z.shape:
            raise ValueError(f"{name} must keep the shape of z, {z.shape}, not give {np.shape(values)}.")
        return values

    if isinstance(z, np.ndarray):
        return np.asarray(read(fn(*map(np.array, (z, *others))), z), z.dtype)
    return _call(fn, read, z, (z, *others), {})


def _call(fn: Callable[..., Any], read: Callable[[Any, Any], Any], like: Any, args: Any, kwargs: Any) -> Any:
    """`read(fn(*args, **kwargs), like)`, in the dtypes of `like`: traced if it can be, and otherwise on the host."""
    try:
        result = fn(*args, **kwargs)
    except Exception as error:
        # Numba, C and assignment refuse a tracer each in its own way, but unlike a true fault they accept NumPy.
        if not isinstance(error, _NEEDS_VALUES) and not _accepts_numpy(fn, args, kwargs):
            raise
        return on_host(lambda args, kwargs: read(fn(*args, **kwargs), like), like, args, kwargs)
    return jax.tree.map(lambda leaf, wanted: jnp.asarray(leaf, jnp.result_type(wanted)), read(result, like), like)


def _accepts_numpy(fn: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    rng = np.random.default_rng(0)
    sample = lambda leaf: np.array(rng.random(leaf.shape), leaf.dtype) if isinstance(leaf, jax.Array) else leaf
    try:
        with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
            fn(*jax.tree.map(sample, args), **jax.tree.map(sample, kwargs))
    except np.linalg.LinAlgError:  # an objection to the sample's values
        pass
    except Exception:
        return False
    return True


def scalar_like(params: Any) -> jax.ShapeDtypeStruct:
    """The type of a loss at these parameters."""
    return jax.ShapeDtypeStruct((), jnp.result_type(*jax.tree.leaves(params)))


def as_number(value: Any, _: Any) -> Any:
    """`value`, if it is one number."""
    if value is None or np.shape(value) != ():
        found = "None" if value is None else f"shape {np.shape(value)}"
        raise ValueError(f"The loss must return one number, but it returned {found}. Take a sum or a mean.")
    return value


def as_gradient(grad: Any, params: Any) -> Any:
    """`grad` in the structure of `params`. One sequence may stand for another, such as a tuple for an `Affine`."""
    paths, structure = jax.tree.flatten_with_path(params)
    if jax.tree_util.treedef_is_leaf(structure) and isinstance(grad, tuple | list):
        grad = (jnp if any(isinstance(entry, jax.core.Tracer) for entry in jax.tree.leaves(grad)) else np).asarray(grad)  # pyright: ignore[reportAttributeAccessIssue]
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
