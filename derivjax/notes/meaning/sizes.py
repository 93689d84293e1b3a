"""Sizes of arrays and ranges of indices, while they are still symbols: finding which must be equal, then numbers."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from derivjax.notes.pages.scope import Definition

SMALL = 8  # a size that is given as a larger number is costly, and seldom matters


class Mismatch(Exception):
    """Shapes do not fit under the reading being tried. `culprits` marks the terms involved, as `Term.below` does."""

    def __init__(self, message: str, culprits: int = -1, *, certain: bool = True) -> None:
        super().__init__(message)
        self.culprits = culprits
        self.certain = certain  # false where the notation may be at fault rather than the mathematics
        self.within: Definition | None = None  # the innermost definition in which it arose
        self.template = message  # the message before its sizes were filled in

    def inside(self, definition: Definition, place: str) -> "Mismatch":
        """The same error, as seen from a claim that uses `definition`."""
        if self.within:
            return self
        placed = Mismatch(f"in {place}, {self}", self.culprits, certain=False)
        placed.within, placed.template = definition, self.template
        return placed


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


class _Reach(NamedTuple):
    """The last position that an index takes on an axis."""

    span: Range
    last: Dim
    axis: Dim


class Sizes:
    """The equations between sizes that one reading of a claim has met."""

    def __init__(self, smaller: set[tuple[str, str]], declared: set[str]) -> None:
        self.smaller, self._declared = smaller, declared
        self.ranges: list[Range] = []
        self.from_zero: list[Dim] = []
        self.least = 2  # no named size is sampled below this
        self._links: dict[str, Dim] = {}
        self._sums: dict[str, Shape] = {}  # the sizes of block matrices, each with its parts
        self._count = itertools.count(1)

    def fresh(self) -> Dim:
        return Dim(f"?{next(self._count)}")

    def new_range(self, letter: str, low: Dim | None = None, high: Dim | None = None) -> Range:
        self.ranges.append(Range(letter, self.fresh(), low, high))
        return self.ranges[-1]

    def find(self, dim: Dim) -> Dim:
        link = self._links.get(dim.name)
        if link is None:
            return dim
        if link.name in self._links:  # shorten the path for the next time
            link = self._links[dim.name] = self.find(link)
        return link.plus(dim.offset) if dim.offset else link

    def unify(self, a: Dim, b: Dim) -> bool:
        """Make two sizes equal, if they can be."""
        a, b = self.find(a), self.find(b)
        if a.name == b.name:
            return a == b
        if a.name in self._sums and b.name in self._sums:
            return a.offset == b.offset and self.unify_shapes(self._sums[a.name], self._sums[b.name])
        if self._sums and (a.name in self.names(b) or b.name in self.names(a)):
            return False
        if ROW in (a, b) or not (a.is_open or b.is_open):
            return False
        a, b = (a, b) if a.is_open else (b, a)
        self._links[a.name] = b.plus(-a.offset)
        return True

    def total(self, dims: Iterable[Dim]) -> Dim:
        """The sum of some sizes."""
        found = [self.find(dim) for dim in dims]
        named, offset = tuple(Dim(dim.name) for dim in found if dim.name), sum(dim.offset for dim in found)
        if len(named) < 2:
            return Dim(named[0].name if named else "", offset)
        name = f"({' + '.join(map(str, named))})"
        self._sums[name] = named
        return Dim(name, offset)

    def names(self, dim: Dim) -> list[str]:
        """The sizes that need a value before `dim` has one."""
        name = self.find(dim).name
        if name in self._sums:
            return [found for part in self._sums[name] for found in self.names(part)]
        return [name] if name else []

    def equate(self, name: str, dim: Dim) -> None:
        """Take a named size to be another, as a page may assume."""
        if name not in self._links and self.find(dim).name != name:
            self._links[name] = dim

    def unify_shapes(self, a: Shape, b: Shape) -> bool:
        return len(a) == len(b) and all(map(self.unify, a, b))

    def describe(self, shape: Shape) -> str:
        dims = [str(self.find(dim)) for dim in shape]
        if len(dims) == 1:
            return f"a vector of {dims[0]}"
        return " × ".join(dims) or "a number"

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
        self._share_idle_ranges()
        reaches = [
            _Reach(span, span.high.plus(shift), dim) for span in self.ranges if span.high for dim, shift in span.uses
        ]
        reaches.sort(key=lambda reach: (not reach.last.name, -reach.last.offset))
        usual = [_Reach(span, span.usual, span.dim) for span in self.ranges if span.usual and not span.high]
        # A written size says most about an axis, and a fixed position such as x_2 least.
        for _, last, dim in sorted([*reaches, *usual], key=lambda reach: bool(reach.span.high and not reach.last.name)):
            if self.find(dim).is_open:
                size = last.plus(1 - self.origin(dim))
                self.unify(dim, Dim("", 2) if size == ROW else size)
        for reach in reaches:
            self._keep_within_axis(reach)

    def _share_idle_ranges(self) -> None:
        r"""An index that indexes nothing, as in `\sum_i 1`, has the values that its letter has elsewhere."""
        for idle in self.ranges:
            if idle.uses or idle.high:
                continue
            twin = next((span for span in self.ranges if span.letter == idle.letter and (span.uses or span.high)), None)
            if twin:
                self.share(idle, twin)

    def _keep_within_axis(self, reach: _Reach) -> None:
        span, origin = reach.span, self.origin(reach.axis)
        last, end = self.find(reach.last), self.find(reach.axis).plus(origin - 1)
        first = min(span.low.offset + shift for _, shift in span.uses) if span.low and not span.low.name else 1
        is_within = self._is_within(last, end)
        if end.name in self._declared and last.name not in {"", *self._declared} and not is_within:
            self.equate(last.name, Dim(end.name, end.offset - last.offset))  # the sums have their own letter for it
        elif end.name and not last.name:
            self.least = max(self.least, last.offset - end.offset)
        elif first < origin or not is_within:
            message = f"the index {span.letter} reaches {last} on an axis that runs from {origin} to {end}"
            raise Mismatch(message, certain=False)

    def _is_within(self, last: Dim, end: Dim) -> bool:
        return (last.name == end.name or (last.name, end.name) in self.smaller) and last.offset <= end.offset

    def samples(self, dims: Iterable[Dim], *, small: bool) -> list[dict[str, int]]:
        """Small, unequal values for the sizes in `dims`: rising, falling, and then in two more orders.

        If `small`, a size such as 784 gets a small value too, under its digits.
        """
        found = [self.find(dim) for dim in dims]
        names = list(dict.fromkeys(name for dim in found for name in self.names(dim)))
        least = max([self.least, *(1 - dim.offset for dim in found if dim.name)])
        samples, numbers = [], {dim.offset for dim in found if not dim.name and small}
        for step, order in enumerate([names, names[::-1], names[1::2] + names[::2], names[-2::-2] + names[::-2]]):
            values = {name: least + min(step, 1) + n % 5 for n, name in enumerate(order)}
            for less, more in sorted(self.smaller) * 2:
                if less in values and more in values and values[less] > values[more]:
                    values[less], values[more] = values[more], values[less]
            values |= _stand_ins(numbers, least, gap=1 + step % 2)
            if values not in samples:
                samples.append(values)
        return samples

    def value(self, dim: Dim, values: Mapping[str, int]) -> int:
        dim = self.find(dim)
        if dim.name in self._sums:
            return dim.offset + sum(self.value(part, values) for part in self._sums[dim.name])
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
