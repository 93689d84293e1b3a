"""Sizes of arrays and ranges of indices, while they are still symbols: finding which must be equal, then numbers."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

SMALL = 8  # a size that is given as a larger number is costly, and seldom matters


class Mismatch(Exception):
    """Shapes do not fit under the reading being tried. `culprits` marks the terms involved, as `Term.below` does."""

    def __init__(self, message: str, culprits: int = -1, *, certain: bool = True) -> None:
        super().__init__(message)
        self.culprits = culprits
        self.certain = certain  # false where the notation may be at fault rather than the mathematics
        self.within: object = None  # the innermost definition in which it arose


class Dim(NamedTuple):
    """`name + offset`. The name is one of the page's sizes, "?1" for one not yet known, or empty in a plain number."""

    name: str
    offset: int = 0

    @property
    def is_open(self) -> bool:
        return self.name.startswith("?")

    def plus(self, shift: int) -> "Dim":
        return Dim(self.name, self.offset + shift)

    def __str__(self) -> str:
        name = f"n_{{{self.name[1:]}}}" if self.is_open else self.name
        return f"({name}{self.offset:+})" if name and self.offset else name or str(self.offset)


Shape = tuple[Dim, ...]
ROW = Dim("", 1)  # the first size of a row vector. A column has a single size.


@dataclass(eq=False)
class Range:
    """The values of an index: from `low` to `high` where those are written, else the whole axis `dim`."""

    letter: str
    dim: Dim
    low: Dim | None = None
    high: Dim | None = None
    usual: Dim | None = None  # the upper bound that the letter has elsewhere on the page
    uses: list[tuple[Dim, int]] = field(default_factory=list)  # the axes that it indexes, each with a shift


class Sizes:
    """The equations between sizes that one reading of a claim has met."""

    def __init__(self, smaller: set[tuple[str, str]], declared: set[str]) -> None:
        self.smaller, self._declared = smaller, declared
        self.ranges: list[Range] = []
        self.from_zero: list[Dim] = []
        self.least = 2  # no named size is sampled below this
        self._links: dict[str, Dim] = {}
        self._count = itertools.count(1)

    def fresh(self) -> Dim:
        return Dim(f"?{next(self._count)}")

    def new_range(self, letter: str, low: Dim | None = None, high: Dim | None = None) -> Range:
        self.ranges.append(Range(letter, self.fresh(), low, high))
        return self.ranges[-1]

    def find(self, dim: Dim) -> Dim:
        while dim.name in self._links:
            dim = self._links[dim.name].plus(dim.offset)
        return dim

    def unify(self, a: Dim, b: Dim) -> bool:
        """Make two sizes equal, if they can be."""
        a, b = self.find(a), self.find(b)
        if a.name == b.name or ROW in (a, b) or not (a.is_open or b.is_open):
            return a == b
        a, b = (a, b) if a.is_open else (b, a)
        self._links[a.name] = b.plus(-a.offset)
        return True

    def equate(self, name: str, dim: Dim) -> None:
        """Take a named size to be another, as a page may assume."""
        if name not in self._links and self.find(dim).name != name:
            self._links[name] = dim

    def unify_shapes(self, a: Shape, b: Shape) -> bool:
        return len(a) == len(b) and all(map(self.unify, a, b))

    def describe(self, shape: Shape) -> str:
        dims = [str(self.find(dim)) for dim in shape]
        return "a number" if not dims else f"a vector of {dims[0]}" if len(dims) == 1 else " × ".join(dims)

    def origin(self, dim: Dim) -> int:
        """The index of an axis's first entry."""
        return 0 if self.find(dim) in map(self.find, self.from_zero) else 1

    def share(self, a: Range, b: Range) -> None:
        """Let two indices have the same values, where one of them has no bounds of its own."""
        if a.high or b.high:
            a.usual = b.usual = a.high or b.high
        else:
            self.unify(a.dim, b.dim)

    def settle(self) -> None:
        """Size each open axis by the indices that run over it, and see that no index leaves its axis."""
        for idle in (span for span in self.ranges if not span.uses and not span.high):  # as in \sum_i 1
            if twin := next((s for s in self.ranges if s.letter == idle.letter and (s.uses or s.high)), None):
                self.share(idle, twin)
        bounded = [(span, span.high.plus(shift), dim) for span in self.ranges if span.high for dim, shift in span.uses]
        usual = [(span, span.usual, span.dim) for span in self.ranges if span.usual and not span.high]
        bounded.sort(key=lambda need: (not need[1].name, -need[1].offset))
        literal = [need for need in bounded if not need[1].name]
        for _, last, dim in [*bounded[: len(bounded) - len(literal)], *usual, *literal]:
            if self.find(dim).is_open:
                self.unify(dim, Dim("", 2) if (size := last.plus(1 - self.origin(dim))) == ROW else size)
        for span, last, dim in bounded:
            last, end = self.find(last), self.find(dim).plus(self.origin(dim) - 1)
            first = min(span.low.offset + shift for _, shift in span.uses) if span.low and not span.low.name else 1
            if end.name in self._declared and last.name not in {"", *self._declared} and not self._is_within(last, end):
                self.equate(last.name, Dim(end.name, end.offset - last.offset))  # the sums have their own letter for it
            elif not last.name and end.name:
                self.least = max(self.least, last.offset - end.offset)
            elif first < self.origin(dim) or not self._is_within(last, end):
                reach = f"the index {span.letter} reaches {last}"
                raise Mismatch(f"{reach} on an axis that runs from {self.origin(dim)} to {end}", certain=False)

    def _is_within(self, last: Dim, end: Dim) -> bool:
        return (last.name == end.name or (last.name, end.name) in self.smaller) and last.offset <= end.offset

    def samples(self, dims: Iterable[Dim], *, small: bool) -> list[dict[str, int]]:
        """Small, unequal values for the sizes in `dims`: rising, falling, and then in two more orders.

        If `small`, a size such as 784 gets a small value too, under its digits.
        """
        found = [self.find(dim) for dim in dims]
        names = list(dict.fromkeys(dim.name for dim in found if dim.name))
        least = max([self.least, *(1 - dim.offset for dim in found if dim.name)])
        samples, numbers = [], {dim.offset for dim in found if not dim.name and small}
        for step, order in enumerate([names, names[::-1], names[1::2] + names[::2], names[-2::-2] + names[::-2]]):
            values = {name: least + min(step, 1) + n % 5 for n, name in enumerate(order)}
            for less, more in sorted(self.smaller) * 2:
                if less in values and more in values and values[less] > values[more]:
                    values[less], values[more] = values[more], values[less]
            values |= _stand_ins(numbers, least, gap=1 + step % 2)
            samples += [values] * (values not in samples)
        return samples

    def value(self, dim: Dim, values: Mapping[str, int]) -> int:
        dim = self.find(dim)
        return dim.offset + values[dim.name] if dim.name else values.get(str(dim.offset), dim.offset)

    def bounds(self, span: Range, values: Mapping[str, int]) -> tuple[int, int]:
        """The first and the last value of an index. Without written bounds, they are the widest that fit."""
        shifts = [shift for _, shift in span.uses] or [0]
        origin = self.origin(span.dim)
        first = self.value(span.low, values) if span.low else origin - min(shifts)
        last = self.value(span.high, values) if span.high else self.value(span.dim, values) + origin - 1 - max(shifts)
        return first, last


def _stand_ins(numbers: set[int], least: int, gap: int) -> dict[str, int]:
    """Small values for the large numbers, in their order. Neighbours such as 784 and 785 stay neighbours."""
    last, value, found = -SMALL, max([least, *(number for number in numbers if number <= SMALL)]), {}
    for number in sorted(number for number in numbers if number > SMALL):
        found[str(number)] = value = value + (number - last if number - last < 3 else gap)
        last = number
    return found
