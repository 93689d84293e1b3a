"""Tells PyTorch's objects from the rest without importing it, and makes arrays like the user's own."""

import contextlib
import functools
import math
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.core import Tracer
from jax.sharding import NamedSharding, PartitionSpec
from jax.tree_util import keystr

from derivjax.check.jaxpr.primitives import is_inexact


@functools.lru_cache(256)
def _bases(kind: type) -> frozenset[str]:
    return frozenset(f"{base.__module__}.{base.__name__}" for base in kind.__mro__)


def is_tensor(thing: Any) -> bool:
    return "torch.Tensor" in _bases(type(thing))


def is_module(thing: Any) -> bool:
    return "torch.nn.modules.module.Module" in _bases(type(thing))


def is_pandas(thing: Any) -> bool:
    """Whether it is a Series or a DataFrame."""
    return "pandas.core.generic.NDFrame" in _bases(type(thing))


def dtype_of(leaf: Any) -> Any:
    """The NumPy type of a number, an array or a tensor; None for any other object."""
    if isinstance(leaf, numbers.Number | np.generic | np.ndarray):
        return np.asarray(leaf).dtype
    if is_tensor(leaf):
        return _tensors().dtype_of(leaf)
    dtype = getattr(leaf, "dtype", None)
    if isinstance(dtype, np.dtype) and hasattr(leaf, "__array__"):
        return dtype
    return None


def is_dense(array: Any) -> bool:
    return not is_tensor(array) or _tensors().is_dense(array)


def is_floating(leaf: Any) -> bool:
    dtype = dtype_of(leaf)
    return dtype is not None and is_inexact(dtype)


def has_jax_array(tree: Any) -> bool:
    return any(isinstance(leaf, jax.Array) for leaf in leaves_with_names({"": tree}).values())


def leaves_with_names(trees: Mapping[str, Any]) -> dict[str, Any]:
    """The leaves of each named tree, by names such as `p['w']`."""
    found = {}
    for name, tree in trees.items():
        with contextlib.suppress(TypeError, ValueError):  # such as a dict whose keys do not sort
            found |= {name + keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
    return found


def labels_of(thing: Any) -> tuple[Any, ...]:
    """Those of a pandas Series."""
    if {"pandas.core.series.Series", "pandas.Series"} & _bases(type(thing)):
        return tuple(thing.index)
    return ()


def labelled(array: np.ndarray, labels: tuple[Any, ...]) -> Any:
    return sys.modules["pandas"].Series(array, list(labels))


def in_order(answer: Any, *axes: tuple[Any, ...]) -> Any:
    """A dict, a Series or a DataFrame, with its last axes in the order of these labels if it has the same."""
    if isinstance(answer, Mapping):
        if len(axes) == 1 and answer.keys() == set(axes[0]):
            return [answer[label] for label in axes[0]]
        return answer
    for axis, (own, labels) in enumerate(zip(getattr(answer, "axes", [])[::-1], axes[::-1]), 1):
        if labels and own.is_unique and set(own) == set(labels):
            answer = answer.reindex(list(labels), axis=answer.ndim - axis)
    return answer


def _tensors():  # noqa: ANN202
    """It imports PyTorch, so ask for it only once a tensor has been met."""
    from derivjax.check import tensors

    return tensors


def from_tensor(leaf: Any) -> Any:
    """A tensor as a NumPy array of the same type; anything else as it is."""
    return _tensors().to_numpy(leaf) if is_tensor(leaf) else leaf


def size_of(leaf: Any) -> int:
    return math.prod(np.shape(leaf))


def sharding_of(array: Any) -> jax.sharding.Sharding | None:
    """That of a JAX array on a mesh. Any other array goes to the check's own device."""
    if isinstance(array, jax.Array) and not isinstance(array, Tracer) and isinstance(array.sharding, NamedSharding):
        return array.sharding
    return None


def sharded_like(array: Any, original: Any) -> Any:
    """On a mesh with explicit axes, an array's sharding is part of its type. Either may be a tracer."""
    if not (isinstance(original, jax.Array) and any(jax.typeof(original).sharding.spec)):
        return array
    return jax.sharding.reshard(array, sharding_of(original) or jax.typeof(original).sharding)


def unsharded(array: Any) -> Any:
    """Without such a sharding, so that it can be joined with any other."""
    if isinstance(array, Tracer) and any(jax.typeof(array).sharding.spec):
        return jax.sharding.reshard(array, jax.typeof(array).sharding.update(spec=PartitionSpec()))
    return array


def like(array: np.ndarray, original: Any) -> Any:
    """A copy of `array`, in the framework and on the device of `original`, and laid out in memory as that is."""
    if is_tensor(original):
        return _tensors().like(array, original)
    if isinstance(original, jax.Array):
        return jax.device_put(array.copy(), sharding_of(original))
    copy = np.empty_like(original, array.dtype, shape=array.shape, subok=False)
    copy[...] = array
    return copy
