"""Where notation can be read in several ways, and the search through those readings from the likeliest down."""

import enum
import heapq
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")
MAX_READINGS = 150


class Weight(enum.Enum):
    """What it means that a false claim is true under another option."""

    EITHER = enum.auto()  # authors use both, so that was meant: the claim passes
    UNSURE = enum.auto()  # we cannot know which was meant: the claim is unchecked
    FIRST = enum.auto()  # nothing: the first option under which the shapes fit is the meaning


class Fork(NamedTuple):
    options: Sequence[object]
    weight: Weight
    question: str  # what is open, for the reader


class Choices:
    """One option for each fork. A fork that is not listed takes its first."""

    def __init__(self, picks: dict[Hashable, int] | None = None) -> None:
        self.picks = picks or {}
        self.forks: dict[Hashable, Fork] = {}  # those met so far

    def choose(self, key: Hashable, options: Sequence[T], weight: Weight, question: str = "") -> T:
        if len(options) > 1:
            self.forks[key] = Fork(options, weight, question)
        return options[min(self.picks.get(key, 0), len(options) - 1)]


class Search:
    """Yields `Choices`, those with the fewest departures from the likeliest options first."""

    def __init__(self) -> None:
        self._order = itertools.count()
        self._queue: list[tuple[int, int, dict[Hashable, int]]] = [(0, next(self._order), {})]
        self._seen: set[frozenset[tuple[Hashable, int]]] = set()

    def __iter__(self) -> Iterator[Choices]:
        for _ in range(MAX_READINGS):
            if not self._queue:
                return
            yield Choices(heapq.heappop(self._queue)[2])

    def vary(self, choices: Choices, keys: Sequence[Hashable]) -> None:
        """Queue the readings that differ from `choices` by taking the next option at one of `keys`."""
        for key in keys:
            picks = {**choices.picks, key: choices.picks.get(key, 0) + 1}
            if picks[key] < len(choices.forks[key].options) and frozenset(picks.items()) not in self._seen:
                self._seen.add(frozenset(picks.items()))
                heapq.heappush(self._queue, (sum(picks.values()), next(self._order), picks))
