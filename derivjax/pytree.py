"""Frozen dataclasses that are pytrees: the form of every built-in model and kernel. And a pytree as one vector."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import jax
import numpy as np

T = TypeVar("T")


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """A field that is structure: it must be hashable, and a new value compiles anew. Other fields are leaves."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree_dataclass(cls: type[T]) -> type[T]:
    """Make `cls` a frozen, keyword-only dataclass and a pytree, whose instances are equal when their values are.

    `__post_init__` runs when a user builds an instance, but not when JAX rebuilds one around tracers or other leaves.
    """
    made: Any = dataclasses.dataclass(frozen=True, kw_only=True, eq=False)(cls)
    fields = dataclasses.fields(made)
    dynamic = [field.name for field in fields if not field.metadata.get("static")]
    fixed = [field.name for field in fields if field.metadata.get("static")]

    def flatten(instance: T) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(instance, name)) for name in dynamic]
        return children, tuple(getattr(instance, name) for name in fixed)

    def unflatten(structure: tuple[Any, ...], children: Any) -> T:
        instance = object.__new__(made)
        vars(instance).update(zip(dynamic + fixed, (*children, *structure)))
        return instance

    jax.tree_util.register_pytree_with_keys(made, flatten, unflatten)
    made.__eq__ = _equal
    made.__hash__ = lambda instance: hash(jax.tree.structure(instance))
    return made


def flatten(tree: Any) -> tuple[np.ndarray, Callable[[np.ndarray], Any]]:
    """The leaves as one new vector, and the way back: `ravel_pytree` in NumPy, which compiles nothing."""
    leaves, structure = jax.tree.flatten(tree)
    ends = np.cumsum([np.size(leaf) for leaf in leaves])[:-1]
    unravel = lambda x: structure.unflatten([a.reshape(np.shape(leaf)) for a, leaf in zip(np.split(x, ends), leaves)])
    return np.concatenate([np.ravel(leaf) for leaf in leaves]), unravel


def _equal(first: Any, second: Any) -> bool:
    (leaves, structure), (others, other_structure) = jax.tree.flatten(first), jax.tree.flatten(second)
    return structure == other_structure and all(a is b or np.array_equal(a, b) for a, b in zip(leaves, others))
