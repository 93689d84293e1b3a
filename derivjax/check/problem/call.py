"""A call of the user's code, and a way to make another from it."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import keystr

from derivjax.check.arrays import dtype_of, from_tensor, like
from derivjax.check.caching import cached_property


@dataclass(frozen=True)
class AttributeKey:
    path: str  # from the operation's module, such as "norm.eps"


RANDOM_SEED = AttributeKey("the random seed")  # of the global generators, which is set as an attribute is
Key = int | str | AttributeKey  # an argument's position or keyword, or a module's attribute


class Place(NamedTuple):
    """A leaf of an argument, by its number; or the whole argument."""

    key: Key
    leaf: int | None = None


class Axis(NamedTuple):
    place: Place
    number: int


@dataclass(frozen=True)
class Alteration:
    """The value of an option that is made from an array, at whatever size that has."""

    description: str  # follows the array's name
    change: Callable[[Any], Any]


@dataclass(frozen=True)
class Variation:
    """How a call differs from the example."""

    sizes: Mapping[Axis, int] = field(default_factory=dict)
    options: Mapping[Place, Any] = field(default_factory=dict)
    batched: tuple[Place, ...] = ()  # the arrays that gain a leading axis
    ties: bool = True  # whether an integer that stands for a size follows it
    declared: bool = False  # whether the user has said that this call must work

    @property
    def resizes(self) -> bool:
        return bool(self.sizes or self.batched)

    @property
    def reseeds(self) -> bool:
        return Place(RANDOM_SEED) in self.options

    def guesses_sizes(self, base: "Variation") -> bool:
        """Whether it has other sizes than the example and than this variation, which is known to work."""
        return bool(self.batched) or self.sizes not in ({}, base.sizes)

    def resized(self, axes: Iterable[Axis], size: int) -> "Variation":
        return dataclasses.replace(self, sizes={**self.sizes, **dict.fromkeys(axes, size)})


def is_array(leaf: Any) -> bool:
    return dtype_of(leaf) is not None and hasattr(leaf, "shape")


def _flatten(value: Any) -> list[tuple[Any, Any]]:
    try:
        return jax.tree.leaves_with_path(value)
    except (TypeError, ValueError):  # such as a dict whose keys do not sort
        return []


class Call:
    """`attributes` are those that differ from the module's own."""

    def __init__(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        names: Sequence[str],
        attributes: Mapping[AttributeKey, Any] = {},
    ) -> None:
        self.attributes = attributes
        self.args, self.kwargs, self.names = tuple(args), dict(kwargs or {}), names
        self.values: dict[Key, Any] = {**dict(enumerate(args)), **self.kwargs}

    @cached_property
    def _found(self) -> dict[Place, tuple[Any, Any]]:
        return {Place(key, i): found for key, value in self.values.items() for i, found in enumerate(_flatten(value))}

    @cached_property
    def leaves(self) -> dict[Place, Any]:
        return {place: leaf for place, (_, leaf) in self._found.items()}

    @cached_property
    def arrays(self) -> dict[Place, Any]:
        return {place: leaf for place, leaf in self.leaves.items() if is_array(leaf)}

    def name(self, place: Place) -> str:
        if isinstance(place.key, AttributeKey):
            return place.key.path
        if isinstance(place.key, int):
            name = self.names[place.key]
        else:
            name = place.key
        if place.leaf is None:
            return name
        return name + keystr(self._found[place][0])

    def _altered(self, place: Place, value: Any) -> Any:
        if not isinstance(value, Alteration):
            return value
        array = self.leaves[place]
        return like(value.change(np.asarray(from_tensor(array))), array)

    def replaced(self, changes: Mapping[Place, Any]) -> "Call":
        changes = {place: self._altered(place, value) for place, value in changes.items()}
        values = dict(self.values)
        for key in {place.key for place in changes if place.leaf is not None}:
            leaves, structure = jax.tree.flatten(values[key])
            values[key] = structure.unflatten([changes.get(Place(key, i), leaf) for i, leaf in enumerate(leaves)])
        values |= {place.key: value for place, value in changes.items() if place.leaf is None}
        args = [values.pop(i) for i in range(len(self.args))]
        kwargs = {key: value for key, value in values.items() if isinstance(key, str)}
        attributes = {key: value for key, value in values.items() if isinstance(key, AttributeKey)}
        return Call(args, kwargs, self.names, {**self.attributes, **attributes})
