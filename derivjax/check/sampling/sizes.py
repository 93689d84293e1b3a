"""Which axes of a call move together, and the same call at other sizes."""

import collections
import copy
import itertools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from derivjax.check.arrays import from_tensor, is_dense, is_floating, like
from derivjax.check.problem.call import Axis, Call, Key, Place, Variation
from derivjax.check.sampling import indices, notation

LARGEST_AXIS_NUMBER = 3  # an integer up to this is more likely the number of an axis than a size
_JITTER = 0.9  # each resized entry shrinks by up to this factor, so that no two rows are the same


class Group(NamedTuple):
    axes: tuple[Axis, ...]
    size: int  # in the example
    name: str = ""  # if it was declared


class Sizes:
    """Axes that the `shapes` of their arguments name alike are a group. Those of the `inferred` arguments
    that have no declared shape join a group of their size, or else make one."""

    def __init__(
        self, example: Call, shapes: Mapping[Key, str], varied: Collection[Key], inferred: Collection[Key] = ()
    ) -> None:
        self.example, self._varied = example, varied
        self._shapes = {place: shapes[place.key] for place in example.arrays if place.key in shapes}
        self.formulas: dict[Axis, str] = {}  # the sizes that are declared in terms of others, such as "n+1"
        self.groups = self._declared_groups()
        self._require_declared_sizes()
        for place, array in example.arrays.items():
            if place.key in inferred and place not in self._shapes:
                for number in np.flatnonzero(array.shape):
                    self._join_a_group(Axis(place, int(number)))
        self._offsets = indices.row_offsets(example)
        sparse_sizes = {size for a in self._offsets.values() for size in (len(a), len(a) - 1, int(a[-1]))}
        sparse_sizes |= {size for array in example.arrays.values() if not is_dense(array) for size in array.shape}
        self.held = [group for group in self.groups if not group.name and group.size in sparse_sizes]  # never resized
        self.groups = [group for group in self.groups if group not in self.held]
        self.ties: dict[Place, Group] = {}  # the integers that stand for sizes
        self.permutations: list[Place] = []  # the arrays that must stay so
        self.only_shrinks = False  # whether a size that was not declared stays within the example's

    def restricted(self, may_shrink: Collection[Group]) -> "Sizes":
        """With the declared sizes as they are, and of the others only smaller values of these."""
        other = copy.copy(self)
        other.groups = [group for group in self.groups if group.name or group in may_shrink]
        other.only_shrinks = True
        return other

    def _declared_groups(self) -> list[Group]:
        named = collections.defaultdict(list)
        for place, shape in self._shapes.items():
            names = notation.axis_names(shape, self.example.arrays[place].shape, self.example.name(place))
            for number, name in enumerate(names):
                if name and notation.is_formula(name):
                    self.formulas[Axis(place, number)] = name
                elif name:
                    named[name].append(Axis(place, number))
        return [Group(tuple(axes), self.size(axes[0]), name) for name, axes in named.items()]

    def _require_declared_sizes(self) -> None:
        declared = {axis: group.size for group in self.groups for axis in group.axes} | self._by_formula({})
        for axis, size in declared.items():
            actual = self.size(axis)
            if actual != size:
                raise ValueError(f"{self.axis_name(axis)} is {actual}, but the declared shapes make it {size}.")

    def _join_a_group(self, axis: Axis) -> None:
        """The group is then no longer wholly declared, and loses its name."""
        for number, group in enumerate(self.groups):
            if group.size == self.size(axis):
                self.groups[number] = Group((*group.axes, axis), group.size)
                return
        self.groups.append(Group((axis,), self.size(axis)))

    def size(self, axis: Axis) -> int:
        return self.example.arrays[axis.place].shape[axis.number]

    def largest(self, axis: Axis) -> float:
        """The size above which this axis is never tried."""
        if self.only_shrinks and any(axis in group.axes and not group.name for group in self.groups):
            return self.size(axis)
        return math.inf

    def size_in(self, variation: Variation, axis: Axis) -> int:
        return variation.sizes.get(axis, self.size(axis))

    def moved(self, base: Variation, variation: Variation) -> list[list[Axis]]:
        """The sets of axes that have moved together from the base."""
        has_moved = lambda axis: self.size_in(variation, axis) != self.size_in(base, axis)
        found = ([axis for axis in group.axes if has_moved(axis)] for group in self.groups)
        return [axes for axes in found if axes]

    def broadcast_array(self, variation: Variation) -> Place | None:
        """One that has an axis of size 1 in this variation, beside longer ones of the same group."""
        for group in self.groups:
            ones = [axis for axis in group.axes if self.size_in(variation, axis) == 1]
            if group.size > 1 and 0 < len(ones) < len(group.axes):
                return ones[0].place
        return None

    def axis_name(self, axis: Axis) -> str:
        name, rank = self.example.name(axis.place), len(self.example.arrays[axis.place].shape)
        if rank == 1:
            return f"{name}'s length"
        if axis.number == 0:
            return f"{name}'s first size"
        if axis.number == rank - 1:
            return f"{name}'s last size"
        return f"{name}.shape[{axis.number}]"

    def find_ties(self, matters: Callable[[Place, Any], bool]) -> None:
        """An integer stands for a size if it equals one and `matters`, as a block's length does not."""
        for place, leaf in self.example.leaves.items():
            group = next((group for group in self.groups if type(leaf) is int and group.size == leaf), None)
            if group and leaf > LARGEST_AXIS_NUMBER and matters(place, leaf // 2):
                self.ties[place] = group

    def _by_formula(self, sizes: Mapping[Axis, int]) -> dict[Axis, int]:
        known = {group.name: sizes.get(group.axes[0], group.size) for group in self.groups}
        return {axis: notation.evaluate(formula, known) for axis, formula in self.formulas.items()}

    def batches(self) -> list[tuple[Place, ...]]:
        """The sets of arrays that may take a leading axis together, the likeliest first."""
        if self._shapes:
            return list(filter(None, [tuple(p for p, shape in self._shapes.items() if notation.is_variadic(shape))]))
        if self.only_shrinks:
            return []
        places = list(dict.fromkeys(axis.place for group in self.groups for axis in group.axes))
        shapes = {place: tuple(self.example.arrays[place].shape) for place in places}
        first = next(iter(shapes.values()), ())
        within = tuple(place for place, shape in shapes.items() if shape == first[: len(shape)])
        alike = tuple(place for place, shape in shapes.items() if shape[:-1] == first[:-1] or place in within)
        return list(dict.fromkeys(filter(None, (within, tuple(places[:1]), alike, tuple(places)))))

    def batch_size(self, variation: Variation) -> int:
        """Unlike any other size, so that nothing fits by chance."""
        used = {variation.sizes.get(axis, group.size) for group in self.groups for axis in group.axes}
        return next(size for size in itertools.count(2) if size not in used)

    def apply(self, variation: Variation, *, jitter: bool = True) -> Call:
        sizes, changes = {**variation.sizes, **self._by_formula(variation.sizes)}, {}
        if any(size > self.largest(axis) for axis, size in variation.sizes.items()):
            raise ValueError("an axis would be longer than the example's")
        shrunk = {(self.size(axis), size) for axis, size in sizes.items() if size < self.size(axis)}
        if self.broadcast_array(variation):  # clipped to that axis, every index would be 0
            shrunk = {(old, new) for old, new in shrunk if new > 1}
        for number, (place, array) in enumerate(self.example.arrays.items()):
            shape = _new_shape(place, array, sizes)
            is_resized = shape != tuple(array.shape) or place in variation.batched
            may_index = not is_floating(array) and is_dense(array) and place not in (*self._offsets, *self.permutations)
            if not (is_resized or (shrunk and may_index)):
                continue
            if place in self.permutations:
                new = indices.resized_permutation(
                    np.asarray(from_tensor(array)), *shape, backward=self._is_an_inverse(place)
                )
            else:
                new = _clipped(_stretched(np.asarray(from_tensor(array)), shape), shrunk)
            if place in variation.batched:
                new = np.stack([new] * self.batch_size(variation))
            if is_floating(array) and place.key in self._varied and jitter:
                new = (new * np.random.default_rng(number).uniform(_JITTER, 1, new.shape)).astype(new.dtype)
            changes[place] = like(new, array)
        if variation.ties:
            changes |= self._tied_integers(sizes)
        return self.example.replaced(changes).replaced(variation.options)

    def _is_an_inverse(self, place: Place) -> bool:
        """Whether this permutation undoes an earlier one."""
        *earlier, own = (
            from_tensor(self.example.arrays[p]) for p in self.permutations[: self.permutations.index(place) + 1]
        )
        return any(np.array_equal(np.argsort(own), other) for other in earlier)

    def _tied_integers(self, sizes: Mapping[Axis, int]) -> dict[Place, int]:
        """Each follows its group, if the axes of that have moved together."""
        found = {}
        for place, group in self.ties.items():
            new_sizes = {sizes.get(axis, group.size) for axis in group.axes}
            if len(new_sizes) == 1:
                found[place] = new_sizes.pop()
        return found


def _new_shape(place: Place, array: Any, sizes: Mapping[Axis, int]) -> tuple[int, ...]:
    shape = tuple(sizes.get(Axis(place, number), int(size)) for number, size in enumerate(array.shape))
    if min(shape, default=1) < 1 <= min(array.shape, default=1):
        raise ValueError("an axis would be empty")
    return shape


def _stretched(a: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Each entry is the nearest of `a`'s, which keeps signs, ranges, order and both ends."""
    for axis, size in enumerate(shape):
        if size != a.shape[axis]:
            a = a.take(np.linspace(0, a.shape[axis] - 1, size).round().astype(int), axis)
    return a


def _clipped(a: np.ndarray, shrunk: Collection[tuple[int, int]]) -> np.ndarray:
    """Integers that could be indices into an axis, or lengths along it, stay so when it shrinks."""
    if a.dtype.kind not in "iu" or not a.size:
        return a
    largest = int(a.max())
    as_indices = [new - 1 for old, new in shrunk if largest < old]
    as_lengths = [new for old, new in shrunk if largest == old]
    return np.minimum(a, min([largest, *as_indices, *as_lengths])).astype(a.dtype)


def with_repeats(call: Call, places: Collection[Place]) -> Call:
    """At the same sizes, these arrays with entries dropped and repeated, as resizing does to them."""

    def coarse(array: Any) -> Any:
        a = np.asarray(from_tensor(array))
        return like(a[np.ix_(*(np.arange(size) // 2 * 2 for size in a.shape))], array)

    return call.replaced({place: coarse(call.arrays[place]) for place in places})
