"""Which arrays of an operation's example are differentiated."""

from collections.abc import Collection
from typing import NamedTuple

from derivjax.check.arrays import is_floating, size_of
from derivjax.check.problem.call import Call, Place


class Inputs(NamedTuple):
    """The differentiated arrays of a call."""

    argnums: tuple[int, ...]
    constants: frozenset[Place] = frozenset()  # the floating arrays in those arguments that are not differentiated
    keywords: tuple[str, ...] = ()  # the keyword arguments that are
    marked: frozenset[str] = frozenset()  # the names of those for which the example asks for a gradient

    @staticmethod
    def at(call: Call, places: Collection[Place], marked: Collection[Place] = ()) -> "Inputs":
        keys = {place.key for place in places}
        argnums = tuple(i for i in range(len(call.args)) if i in keys)
        constants = frozenset(place for place in floating(call) if place.key in argnums and place not in places)
        keywords = tuple(key for key in call.kwargs if key in keys)
        return Inputs(argnums, constants, keywords, frozenset(map(call.name, marked)))

    def has(self, place: Place) -> bool:
        return place.key in (*self.argnums, *self.keywords) and place not in self.constants


def floating(call: Call) -> list[Place]:
    """The floating arrays; or if there is no array at all, the Python floats."""
    leaves = call.arrays or call.leaves
    return [place for place, leaf in leaves.items() if is_floating(leaf) and size_of(leaf)]
