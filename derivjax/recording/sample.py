"""Chooses which calls of a rule are kept."""

import collections
from collections.abc import Hashable
from typing import Any, NamedTuple

from derivjax.recording.calls import RecordedCall

MEGABYTE = 2**20
_MOST_CALLS = 12
_DUE = frozenset((2, *(8**power for power in range(8))))
_MOST_SIGNATURES = 1000  # that are counted at a time
_LARGEST_FIRST, _LARGEST_LATER = 16 * MEGABYTE, 2 * MEGABYTE  # a larger call is cropped
_SMALL_INTEGER = 4  # up to this size an integer is more likely a choice, such as an axis, than a size or a count


class Likeness(NamedTuple):
    """What tells one call from another, from the coarsest difference to the finest."""

    kind: Hashable  # the options, and each array's type, number of axes and need for a gradient
    origin: tuple[str, int]  # the test function, and the object if one piece of source has made several
    shapes: Hashable
    test: str  # with its parameters
    nbytes: int


def function_of(test: str) -> str:
    """A test's name without its parameters."""
    return test.partition("[")[0]


def option_key(value: Any) -> Hashable:
    """The value of an argument that is likely to choose a branch, and otherwise only its type."""
    is_choice = value is None or isinstance(value, bool | str) or (type(value) is int and abs(value) <= _SMALL_INTEGER)
    return value if is_choice else type(value)


class Sample:
    """Every call of one rule, whole."""

    def __init__(self) -> None:
        self.calls: list[RecordedCall] = []
        self.first_test = ""
        self.why_no_example = "each of its calls raised an exception"

    def is_due(self, signature: Hashable, test: str) -> bool:
        """Whether a call is worth a closer look. This is asked at each call, so it must be quick."""
        return True

    def welcomes(self, likeness: Likeness, signature: Hashable) -> bool:
        return True

    def room(self, free: float) -> float:
        """The bytes that the next call's arrays may take, if so many are free for all rules together."""
        return free

    def add(self, call: RecordedCall, likeness: Likeness) -> None:
        self.calls.append(call)


class VariedSample(Sample):
    """A few calls that differ as much as possible, and among like ones the smallest."""

    def __init__(self) -> None:
        super().__init__()
        self._likenesses: list[Likeness] = []
        self._counts: dict[Hashable, int] = {}  # of the calls with each signature, in the current test
        self._test = ""
        self._unwelcome: set[Hashable] = set()  # signatures, for the rest of the current test function's parameters

    def is_due(self, signature: Hashable, test: str) -> bool:
        """Of like calls in one test, the first, second, eighth and 64th are, and so on."""
        if test != self._test or len(self._counts) > _MOST_SIGNATURES:
            if function_of(test) != function_of(self._test) or len(self._unwelcome) > _MOST_SIGNATURES:
                self._unwelcome.clear()
            self._test, self._counts = test, {}
        count = self._counts[signature] = self._counts.get(signature, 0) + 1
        return count in _DUE and signature not in self._unwelcome

    def welcomes(self, likeness: Likeness, signature: Hashable) -> bool:
        """Whether the call would stay, once the most redundant one has been dropped."""
        if len(self.calls) < _MOST_CALLS or _most_redundant([*self._likenesses, likeness]) < len(self.calls):
            return True
        if self._counts.get(signature) == 1:
            self._unwelcome.add(signature)
        return False

    def room(self, free: float) -> float:
        """Always a share of what is free, so that some is left for any number of later rules."""
        if self.calls:
            return min(_LARGEST_LATER, free / 256)
        return min(_LARGEST_FIRST, free / 12)

    def add(self, call: RecordedCall, likeness: Likeness) -> None:
        call.kind = likeness.kind, likeness.origin[1]
        self.calls.append(call)
        self._likenesses.append(likeness)
        self._unwelcome.clear()
        if len(self.calls) > _MOST_CALLS:
            index = _most_redundant(self._likenesses)
            del self.calls[index], self._likenesses[index]


def _most_redundant(likenesses: list[Likeness]) -> int:
    """The index of the call that has the most others like it. Among equals it is the largest, and then the latest."""
    levels = [(likeness[:1], likeness[:2], likeness[:3], likeness[:4]) for likeness in likenesses]
    counts = collections.Counter(key for keys in levels for key in keys)

    def redundancy(index: int) -> tuple[int, ...]:
        return (*(counts[key] for key in levels[index]), likenesses[index].nbytes.bit_length(), index)

    return max(range(len(likenesses)), key=redundancy)
