"""Shrinks a call that fails to the fewest changes and the smallest sizes, and says what the failures have in common."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence

from derivjax.check import display
from derivjax.check.diagnose.wording import conditions_of
from derivjax.check.engine.shrink import Pass, shrink
from derivjax.check.problem.call import Axis, Place, Variation
from derivjax.check.sampling.sizes import Group, Sizes

Fails = Callable[[Variation], bool | None]  # None if the call is refused, or gives no answer

_PROBES = (*range(1, 11), 12, 16, 17, 24, 32, 48, 64, 96, 128, 256)
_SMALL = (2, 3, 4, 8)  # for the axes that play no part in the failure


def smallest_call(sizes: Sizes, base: Variation, variation: Variation, fails: Fails) -> tuple[Variation, list[str]]:
    """The simplest variation that fails, and the conditions under which it does."""
    # The base may be smaller than the example. An axis that the variation leaves alone has the example's size.
    all_sizes = {axis: sizes.size(axis) for axis in base.sizes} | dict(variation.sizes)
    variation = dataclasses.replace(variation, sizes=all_sizes)
    undoing = [functools.partial(_without_option, place) for place in variation.options]
    undoing += [functools.partial(_at_base_size, sizes, base, axes) for axes in sizes.moved(base, variation)]
    is_other_call = lambda candidate: candidate.options or sizes.moved(base, candidate)
    fewest = shrink(variation, undoing, lambda candidate: is_other_call(candidate) and fails(candidate))

    conditions, moved = conditions_of(sizes, base, fewest, with_sizes=False), sizes.moved(base, fewest)
    small = fewest
    for axes in moved:
        scan = _Scan(sizes, base, small, axes, fails)
        small = small.resized(axes, scan.failing[0])
        conditions.append(scan.condition())
    idle = [group for group in sizes.groups if not any(axes[0] in group.axes for axes in moved)]
    passes: list[Pass[Variation]] = [functools.partial(_smaller, sizes, group) for group in idle]
    return shrink(small, passes, fails), conditions


def _without_option(place: Place, variation: Variation) -> Iterator[Variation]:
    yield dataclasses.replace(variation, options={p: value for p, value in variation.options.items() if p != place})


def _at_base_size(sizes: Sizes, base: Variation, axes: Sequence[Axis], variation: Variation) -> Iterator[Variation]:
    yield variation.resized(axes, sizes.size_in(base, axes[0]))


def _smaller(sizes: Sizes, group: Group, variation: Variation) -> Iterator[Variation]:
    now = sizes.size_in(variation, group.axes[0])
    return (variation.resized(group.axes, size) for size in _SMALL if size < now)


class _Scan:
    """Whether the call fails, at enough sizes of some axes to show a pattern and where it begins."""

    def __init__(self, sizes: Sizes, base: Variation, variation: Variation, axes: Sequence[Axis], fails: Fails) -> None:
        self._variation, self._axes, self._fails = variation, axes, fails
        group = next(group for group in sizes.groups if axes[0] in group.axes)
        if group.name.isidentifier():
            self._name = group.name
        else:
            self._name = sizes.axis_name(axes[0])
        self._usual = sizes.size_in(base, axes[0])
        left_behind = [axis for axis in group.axes if axis not in axes]
        self._partner = sizes.axis_name(left_behind[0]) if left_behind else None
        found = variation.sizes[axes[0]]
        self._outcomes = {found: True}
        self._is_broadcast = bool(left_behind) and found == 1
        if self._is_broadcast:
            return
        least = 2 if left_behind else 1
        for size in (self._usual, *(size for size in _PROBES if least <= size <= max(2 * found, 4 * self._usual))):
            self._probe(size)
        last_passing = self._bisect()
        if max(_PROBES) // 2 < last_passing < found:  # it may be the length of a block
            self._probe(2 * last_passing)
            self._probe(3 * last_passing)

    def _probe(self, size: int) -> None:
        if size not in self._outcomes:
            outcome = self._fails(self._variation.resized(self._axes, size))
            if outcome is not None:
                self._outcomes[size] = outcome

    def _bisect(self) -> int:
        """Returns the size just below the smallest that fails."""
        high = self.failing[0]
        low = max((size for size in self._outcomes if size < high), default=high)
        while high - low > 1:
            middle = (low + high) // 2
            if high - low > 3:
                middle |= 1  # an odd size is never a whole number of blocks
            self._probe(middle)
            if self._outcomes.get(middle):
                low, high = (low, middle)
            else:
                low, high = (middle, high)
        return low

    @property
    def failing(self) -> list[int]:
        return sorted(size for size, fails in self._outcomes.items() if fails)

    def condition(self) -> str:
        if self._is_broadcast:
            return f"{self._name} is 1, and is broadcast against {self._partner}"
        return f"{self._name} {self._pattern()}"

    def _pattern(self) -> str:
        bad, good = self.failing, sorted(size for size, fails in self._outcomes.items() if not fails)
        later, earlier = [size for size in good if size > bad[0]], [size for size in good if size < bad[0]]
        block = math.gcd(*later)
        if self._partner and good == [self._usual]:
            return f"differs from {self._partner}"
        if len(good) == 1 and later and len(bad) > 3:
            return f"is not {good[0]}"
        if len(later) > 1 and block > 1 and all(size % block for size in bad):
            beyond = ""
            if any(size % block for size in earlier):
                beyond = f"above {earlier[-1]} and "
            return f"is {beyond}not a multiple of {block}"
        if len(bad) > 1 and not later:
            is_overtaking = self._partner and earlier[-1:] == [self._usual]
            if is_overtaking:
                return f"exceeds {self._partner}"
            return f"is {bad[0]} or more"
        if len(bad) > 1 and not earlier and bad[-1] < later[0]:
            return f"is {bad[-1]} or less"
        return f"is {display.listing([str(size) for size in bad[:6]], len(bad))}"
