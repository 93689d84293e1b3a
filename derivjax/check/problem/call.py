"""A call of the user's code, and a way to make another from it."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
from jax.tree_util import keystr

from derivjax.check.arrays import dtype_of

Key = int | str  # an argument's position or keyword


class Place(NamedTuple):
    """A leaf of an argument, by its number; or the whole argument."""

    key: Key
    leaf: int | None = None


class Axis(NamedTuple):
    place: Place
    number: int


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
    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None, names: Sequence[str]) -> None:
        self.args, self.kwargs, self.names = tuple(args), dict(kwargs or {}), names
        self.values: dict[Key, Any] = {**dict(enumerate(args)), **self.kwargs}

    @functools.cached_property
    def _found(self) -> dict[Place, tuple[Any, Any]]:
        return {Place(key, i): found for key, value in self.values.items() for i, found in enumerate(_flatten(value))}

    @functools.cached_property
    def leaves(self) -> dict[Place, Any]:
        return {place: leaf for place, (_, leaf) in self._found.items()}

    @functools.cached_property
    def arrays(self) -> dict[Place, Any]:
        return {place: leaf for place, leaf in self.leaves.items() if is_array(leaf)}

    def name(self, place: Place) -> str:
        if isinstance(place.key, int):
            name = self.names[place.key]
        else:
            name = place.key
        if place.leaf is None:
            return name
        return name + keystr(self._found[place][0])

    def replaced(self, changes: Mapping[Place, Any]) -> "Call":
        values = dict(self.values)
        for key in {place.key for place in changes if place.leaf is not None}:
            leaves, structure = jax.tree.flatten(values[key])
            values[key] = structure.unflatten([changes.get(Place(key, i), leaf) for i, leaf in enumerate(leaves)])
        values |= {place.key: value for place, value in changes.items() if place.leaf is None}
        args = [values.pop(i) for i in range(len(self.args))]
        return Call(args, {str(key): value for key, value in values.items()}, self.names)
