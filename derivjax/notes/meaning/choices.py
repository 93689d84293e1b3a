"""Where notation can be read in several ways, and the search through those readings from the likeliest down."""

import enum
import heapq
import itertools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")
MAX_READINGS = 40


class Weight(enum.Enum):
    """How an option is chosen."""

    EITHER = enum.auto()  # authors use both, and a section keeps to the one under which most of it is true
    UNSURE = enum.auto()  # a slip could look like the other option, so one true claim is not enough to choose it
    ANY = enum.auto()  # each option is a fair reading, and no slip looks like another: a claim may take its own
    FIRST = enum.auto()  # the first option under which the shapes fit is the meaning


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

    def option(self, key: Hashable) -> object:
        """The one that was taken at a fork."""
        options = self.forks[key].options
        return options[min(self.picks.get(key, 0), len(options) - 1)]

    def taken(self) -> dict[Hashable, int]:
        return {key: self.picks.get(key, 0) for key in self.forks}


class Search:
    """Yields `Choices`, those with the fewest departures from `start` first. The `pinned` forks keep their options."""

    def __init__(
        self, start: Mapping[Hashable, int] | None = None, pinned: Collection[Hashable] = (), most: int = MAX_READINGS
    ) -> None:
        self._most = most
        self._start, self._pinned, self._order = dict(start or {}), pinned, itertools.count()
        self._queue: list[tuple[int, int, dict[Hashable, int]]] = [(0, next(self._order), self._start)]
        self._seen: set[frozenset[tuple[Hashable, int]]] = set()
        self.departures = 0  # of the choices last yielded

    def __iter__(self) -> Iterator[Choices]:
        for _ in range(self._most):
            if not self._queue:
                return
            self.departures, _, picks = heapq.heappop(self._queue)
            yield Choices(picks)

    def start_from(self, picks: Mapping[Hashable, int]) -> None:
        """Queue a reading that lies far from the start."""
        heapq.heappush(self._queue, (1, next(self._order), {**self._start, **picks}))

    def vary(self, choices: Choices, keys: Sequence[Hashable]) -> None:
        """Queue the readings that differ from `choices` by taking the next option at one of `keys`."""
        for key in keys:
            count = len(choices.forks[key].options)
            picks = {**choices.picks, key: (choices.picks.get(key, 0) + 1) % count}
            is_new = picks[key] != self._start.get(key, 0) % count and frozenset(picks.items()) not in self._seen
            if is_new and key not in self._pinned:
                self._seen.add(frozenset(picks.items()))
                heapq.heappush(self._queue, (self.departures + 1, next(self._order), picks))
