"""Other values for the settings and the data, at which an edit must hold too.

A setting is a number, a switch or a floating array that is not differentiated: an argument, a default, a global, an
attribute or a variable of a closure. `20` for `1 / dt` holds at the example, and is refuted once `dt` has moved.
"""

import collections
import contextlib
import enum
import functools
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

from derivjax.check.arrays import is_pandas
from derivjax.check.fixes.other_data import other_data
from derivjax.check.fixes.sites import seen
from derivjax.check.fixes.switches import Switch, Switches, SwitchUse
from derivjax.check.fixes.undoing import NoSearch, Undo
from derivjax.check.jaxpr.primitives import EPS
from derivjax.check.problem.arguments import Arguments
from derivjax.check.state.reach import CACHE

Moves = dict[Hashable, Any]  # the other value of each setting, by its key
Values = Callable[[Arguments], np.ndarray | None]  # of f, or None if it does not take these settings

MOST_SETTINGS, MOST_SWITCHES = 200, 6
_EXTREME = 100


def is_extreme(value: Any) -> bool:
    """Whether it is a float so small or large that formulas in it agree to first order, as 1 + e and 1 / (1 - e) do."""
    if not isinstance(value, float | np.floating):
        return False
    size = abs(float(value))
    return 0 < size < 1 / _EXTREME or _EXTREME < size < np.inf


def _key(name: str, value: Any) -> Hashable:
    """An array is one setting under any name. Equal numbers are one object by chance, so those go by name too."""
    is_plain = isinstance(value, float | np.number | np.bool | Switch)
    return (name, type(value), value) if is_plain else id(value)


class Settings:
    """`given` is the dict of the arguments that do not vary, which `undo` holds. `words` are the names that the code
    reads; a whole number or a switch is moved only if it is read, and only if its use shows that this is safe."""

    def __init__(self, undo: Undo, arguments: Arguments, given: dict[str, Any], words: Collection[str]) -> None:
        self._undo, self._arguments, self._given = undo, arguments, given
        named_last = sorted(undo.snapshot.named_values(), key=lambda pair: bool(pair[0]))
        self._found = {_key(name, value): (name, value) for name, value in named_last}
        self._is_read = lambda name: not name or name in words or name in given
        self.numbers: Moves = {}  # of all the numbers and arrays on which f depends
        self.to_ordinary_sizes: Moves = {}  # of the floats that are very small or very large
        self.switches: list[Moves] = []  # each is tried on its own, beside those
        arrays = (*undo.snapshot.reach.arrays, *undo.snapshot.reach.tensors, *(a for _, a in self._found.values()))
        self.sizes = {size for found in map(seen, (*arrays, *arguments.leaves)) if found for size in found.shape}

    @contextlib.contextmanager
    def moved(self, moves: Moves) -> Iterator[Arguments]:
        """Inside, the user's objects hold the other values. No array of theirs is written to. A cached result may have
        a setting built in, so each `functools` cache has an empty one in its place."""
        caches = (value for _, value in self._found.values() if type(value) is CACHE)
        others = moves | {id(cache): functools.cache(cache.__wrapped__) for cache in caches}
        with self._undo.afterwards():
            self._undo.snapshot.replace(lambda name, value: others.get(_key(name, value), value), in_caches=False)
            yield self._arguments.with_unvaried(self._given)

    def _other_whole_number(self, name: str, value: Any, movable: Collection[float]) -> Any:
        if not (self._is_read(name) and float(value) in movable):
            return None
        if isinstance(value, bool | np.bool):
            return not value
        may_be_a_size = value > 1 and int(value) in self.sizes
        return None if may_be_a_size else value + 1

    def _other_numbers(self, movable: Collection[float], *, unevenly: bool) -> list[Moves]:
        """Those that have not moved yet, grouped by name, since a log may hold thousands under one. Each float gets its
        own factor, so that two which are equal do not stay so."""
        rng = np.random.default_rng(int(unevenly))
        by_name: dict[str, Moves] = collections.defaultdict(dict)
        for key, (name, value) in self._found.items():
            found = seen(value)
            if key in self.numbers or scipy.sparse.issparse(value):  # whose entries are a setting of their own
                continue
            if found and not (found.is_floating or found.shape):
                other = self._other_whole_number(name, value, movable)
            elif (found or is_pandas(value)) and 0 not in np.shape(value):
                other = other_data(value, rng, unevenly=unevenly)
            else:
                other = None
            if other is not None:
                by_name[name][key] = other
        if len(by_name) > MOST_SETTINGS:
            raise NoSearch(f"it could not be confirmed at other values of over {MOST_SETTINGS} numbers and arrays")
        return list(by_name.values())

    def _values(self, values: Values, moves: Moves) -> np.ndarray | None:
        with self.moved(moves) as arguments:
            return values(arguments)

    def choose(self, values: Values, movable: Collection[float], switches: Switches) -> None:
        """Finds the moves. `movable` are the whole numbers that f only computes with. Raises `NoSearch` if the code has
        settings that cannot all be tried."""
        flips = list(self._flips(switches))
        current = self._values(values, {})
        if current is None:
            raise NoSearch("it could not be confirmed at other settings")
        # A weight of zero hides the settings of its term until it has moved, and a normalised loss ignores a scaling.
        for unevenly in (False, True):
            for move in self._other_numbers(movable, unevenly=unevenly):
                after = self._values(values, self.numbers | move)
                if after is not None and not np.allclose(after, current, rtol=64 * EPS, atol=0):
                    self.numbers, current = self.numbers | move, after
        ordinary = self._ordinary_sizes()
        if ordinary and self._values(values, self.numbers | ordinary) is not None:
            self.to_ordinary_sizes = ordinary
        self.switches = [move for move in flips if self._values(values, self.numbers | move) is not None]
        if len(self.switches) > MOST_SWITCHES:
            raise NoSearch(f"it could not be confirmed at over {MOST_SWITCHES} other values of booleans and texts")

    def _ordinary_sizes(self) -> Moves:
        rng = np.random.default_rng(0)
        extreme = {
            key: value for key, (name, value) in self._found.items() if self._is_read(name) and is_extreme(value)
        }
        return {key: type(value)(np.sign(value) * rng.uniform(0.2, 0.5)) for key, value in extreme.items()}

    def _other_switches(self, value: Switch, labels: Collection[str]) -> list[Switch]:
        if isinstance(value, enum.Enum):
            return [other for other in type(value) if other is not value]
        if isinstance(value, bool):
            return [not value]
        if isinstance(value, int):
            if value in (0, 1):
                return [1 - value]
            return [] if value in self.sizes else [value + 1]
        return [other for other in dict.fromkeys([*labels, ""]) if other != value]  # "" leads to `else`

    def _flips(self, switches: Switches) -> Iterator[Moves]:
        for key, (name, value) in self._found.items():
            if not (name and self._is_read(name) and isinstance(value, Switch)):
                continue
            is_safe = value in switches.values[SwitchUse.SAFE]
            if value in switches.values[SwitchUse.UNKNOWN] or (is_safe and value is None):
                raise NoSearch(f"it could not be confirmed at another value of {name}, which may choose a formula")
            if is_safe:
                yield from ({key: other} for other in self._other_switches(value, switches.labels))

    def rounds(self, *, at_ordinary_sizes: bool = False) -> list[Moves]:
        """The sets of moves at which an edit must hold."""
        every = [self.numbers, *(self.numbers | switch for switch in self.switches)]
        if at_ordinary_sizes and self.to_ordinary_sizes:
            every.append(self.numbers | self.to_ordinary_sizes)
        return [moves for moves in every if moves]

    def unmoved(self) -> set[float]:
        """The single numbers that stay as they are, unless one that moves has the same value."""
        described = {key: seen(value) for key, (_, value) in self._found.items()}
        numbers = {key: found.number for key, found in described.items() if found}
        moved = {numbers.get(key) for key in self.numbers}
        return {number for number in numbers.values() if number is not None and number not in moved}

    def named_sizes(self) -> collections.Counter[float]:
        """The whole numbers that the code reads by name, and that stay as they are because they equal a size. Each is
        counted once for each of its names."""
        named = (value for name, value in self._found.values() if name and self._is_read(name))
        whole = (value for value in named if isinstance(value, int | np.integer))
        return collections.Counter(float(value) for value in whole if value in self.sizes)
