"""Other values for the settings and the data, at which an edit must hold too.

A setting is a number, a switch or a floating array that is not differentiated: an argument, a default, a global, an
attribute or a variable of a closure. `20` for `1 / dt` holds at the example, and is refuted once `dt` has moved.
"""

import collections
import contextlib
import enum
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import scipy.sparse

from derivjax.check.diagnose.fixes.sites import seen
from derivjax.check.diagnose.fixes.undoing import NoSearch, Undo
from derivjax.check.diagnose.fixes.usage import Switch, Usage
from derivjax.check.frontends.arrays import from_tensor, is_tensor
from derivjax.check.problem.arguments import Arguments

Moves = Mapping[Hashable, Any]  # the other value of each setting, by its key
Values = Callable[[Arguments], np.ndarray | None]  # of f, or None if it does not take these settings

MOST_SETTINGS, MOST_SWITCHES = 200, 6
_FROM_ZERO = 0.3


def _key(name: str, value: Any) -> Hashable:
    """An array is one setting under any name. Equal numbers are one object by chance, so those go by name too."""
    is_plain = isinstance(value, int | float | str | np.number | np.bool | enum.Enum | None)
    return (name, type(value), value) if is_plain else id(value)


def _is_labels(array: Any) -> bool:
    """Labels, a mask or one-hot rows, which a derivation may count on: `y * y` is 1, or a row sums to 1."""
    entries = np.asarray(from_tensor(array))
    return bool(np.isin(entries, (-1, 0, 1)).all() and (entries != entries.flat[0]).any())


def _scaled(value: Any, factor: float) -> Any:
    """Scaling keeps signs, order, symmetry and an even spacing, and what was between 0 and 1 stays there."""
    value = value.detach() if is_tensor(value) else value
    moved = value * factor if np.any(from_tensor(value)) else value + _FROM_ZERO * factor
    return np.asarray(moved) if type(value) is np.ndarray else moved


class Settings:
    """`given` is the dict of the arguments that do not vary, which `undo` holds. `words` are the names that the code
    reads; a whole number or a switch is moved only if it is read, and only if the `usage` shows that it is safe."""

    def __init__(self, undo: Undo, arguments: Arguments, given: dict[str, Any], words: Collection[str]) -> None:
        self._undo, self._arguments, self._given = undo, arguments, given
        named_last = sorted(undo.snapshot.named_values(), key=lambda pair: bool(pair[0]))
        self._found = {_key(name, value): (name, value) for name, value in named_last}
        self._is_read = lambda name: not name or name in words or name in given
        self.numbers: dict[Hashable, Any] = {}  # the moves of all the numbers and arrays on which f depends
        self.switches: list[dict[Hashable, Any]] = []  # each is tried on its own, beside those
        arrays = (*undo.snapshot.reach.arrays, *undo.snapshot.reach.tensors, *(a for _, a in self._found.values()))
        self.sizes = {size for a in (*arrays, *arguments.leaves) if (found := seen(a)) for size in found.shape}

    @contextlib.contextmanager
    def moved(self, moves: Moves) -> Iterator[Arguments]:
        """Inside, the user's objects hold the other values. No array of theirs is written to."""
        with self._undo.afterwards():
            self._undo.snapshot.replace(lambda name, value: moves.get(_key(name, value), value), in_caches=False)
            yield self._arguments.with_unvaried(self._given)

    def _other_numbers(self, movable: Collection[float]) -> dict[Hashable, Any]:
        """Each float gets its own factor, so that two which are equal do not stay so."""
        rng, others = np.random.default_rng(0), {}
        for key, (name, value) in self._found.items():
            found = seen(value)
            if found is None or not found.size:
                continue
            if found.is_floating and not scipy.sparse.issparse(value):  # whose entries are a setting of their own
                if not _is_labels(value):
                    others[key] = _scaled(value, float(rng.uniform(0.6, 0.9)))
            elif not found.shape and self._is_read(name) and float(value) in movable:
                if isinstance(value, bool | np.bool):
                    others[key] = not value
                elif value <= 1 or int(value) not in self.sizes:  # one that equals a size may be that size
                    others[key] = value + 1
        return others

    def _values(self, values: Values, moves: Moves) -> np.ndarray | None:
        with self.moved(moves) as arguments:
            return values(arguments)

    def choose(self, values: Values, in_f: Usage, in_hand: Usage) -> None:
        """Finds the moves. Raises `NoSearch` if the code has settings that cannot all be tried."""
        by_name: dict[str, dict[Hashable, Any]] = collections.defaultdict(dict)  # a log may hold thousands under one
        for key, other in self._other_numbers(in_f.movable()).items():
            by_name[self._found[key][0]][key] = other
        waiting = list(by_name.values())
        if len(waiting) > MOST_SETTINGS:
            raise NoSearch(f"it could not be confirmed at other values of over {MOST_SETTINGS} numbers and arrays")
        current = self._values(values, {})
        if current is None:
            raise NoSearch("it could not be confirmed at other settings")
        for _ in range(2):  # a weight of zero hides the settings of its term, until it has moved
            count = len(self.numbers)
            for move in [move for move in waiting if move.keys() - self.numbers.keys()]:
                after = self._values(values, self.numbers | move)
                if after is not None and not np.array_equal(after, current):
                    self.numbers, current = self.numbers | move, after
            if len(self.numbers) == count:
                break
        self.switches = [
            move for move in self._flips(in_f, in_hand) if self._values(values, self.numbers | move) is not None
        ]
        if len(self.switches) > MOST_SWITCHES:
            raise NoSearch(f"it could not be confirmed on over {MOST_SWITCHES} other branches")

    def _flips(self, in_f: Usage, in_hand: Usage) -> Iterator[dict[Hashable, Any]]:
        tested, labels = [*in_f.switches, *in_hand.switches], [*in_f.labels, *in_hand.labels]
        for key, (name, value) in self._found.items():
            if not (name and self._is_read(name) and isinstance(value, Switch) and value in tested):
                continue
            if isinstance(value, bool):
                yield {key: not self.numbers.get(key, value)}
            elif isinstance(value, enum.Enum):
                yield from ({key: other} for other in type(value) if other is not value)
            elif isinstance(value, int):
                if key not in self.numbers and (value in (0, 1) or value not in self.sizes):
                    yield {key: 1 - value if value in (0, 1) else value + 1}
            elif isinstance(value, str):  # the empty text stands for whatever leads to `else`
                yield from ({key: other} for other in dict.fromkeys([*labels, ""]) if other != value)
            elif None in in_f.switches:
                raise NoSearch(f"it could not be confirmed where {name} is not None")

    def rounds(self) -> list[Moves]:
        """The sets of moves at which an edit must hold."""
        every = [self.numbers, *(self.numbers | switch for switch in self.switches)]
        return [moves for moves in every if moves]

    def unmoved(self) -> set[float]:
        """The single numbers that stay as they are, unless one that moves has the same value."""
        numbers = {key: found.number for key, (_, value) in self._found.items() if (found := seen(value))}
        moved = {numbers[key] for key in self.numbers}
        return {number for number in numbers.values() if number is not None and number not in moved}

    def named_sizes(self) -> set[float]:
        """The whole numbers that the code reads by name, and that stay as they are because they equal a size."""
        named = (value for name, value in self._found.values() if name and self._is_read(name))
        return {float(value) for value in named if isinstance(value, int | np.integer) and value in self.sizes}
