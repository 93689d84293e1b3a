"""Shrinks a call that fails to the fewest changes and the smallest sizes, and says what the failures have in common."""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence

from derivjax.check import display
from derivjax.check.problem.call import Axis, Variation, is_array
from derivjax.check.sampling.sizes import Sizes

Fails = Callable[[Variation], bool | None]  # None if the call is refused

_PROBES = (*range(1, 11), 12, 16, 17, 24, 32, 48, 64, 96, 128, 256)
_SMALL = (2, 3, 4, 8)  # for the axes that play no part in the failure


def resized(variation: Variation, axes: Collection[Axis], size: int) -> Variation:
    return dataclasses.replace(variation, sizes={**variation.sizes, **dict.fromkeys(axes, size)})


def _moved(sizes: Sizes, base: Variation, variation: Variation) -> list[list[Axis]]:
    """The sets of axes that have moved together from the base."""
    at = lambda v, axis: v.sizes.get(axis, sizes.size(axis))
    found = ([axis for axis in group.axes if at(variation, axis) != at(base, axis)] for group in sizes.groups)
    return list(filter(None, found))


def fewest_changes(sizes: Sizes, base: Variation, variation: Variation, fails: Fails) -> Variation:
    for place in variation.options:
        fewer = dataclasses.replace(variation, options={p: v for p, v in variation.options.items() if p != place})
        variation = fewer if (fewer.options or _moved(sizes, base, fewer)) and fails(fewer) else variation
    for axes in _moved(sizes, base, variation):
        fewer = resized(variation, axes, base.sizes.get(axes[0], sizes.size(axes[0])))
        variation = fewer if (fewer.options or _moved(sizes, base, fewer)) and fails(fewer) else variation
    return variation


def _scan(variation: Variation, axes: Sequence[Axis], usual: int, least: int, fails: Fails) -> dict[int, bool]:
    """Whether it fails, at enough sizes of these axes to show a pattern and where it begins."""
    found = variation.sizes[axes[0]]
    seen = {found: True}

    def probe(*wanted: int) -> None:
        for size in wanted:
            if size not in seen and (outcome := fails(resized(variation, axes, size))) is not None:
                seen[size] = outcome

    probe(usual, *(size for size in _PROBES if least <= size <= max(2 * found, 4 * usual)))
    high = min(size for size in seen if seen[size])
    low = max((size for size in seen if size < high), default=high)
    while high - low > 1:
        probe(middle := (low + high) // 2 | (high - low > 3))  # an odd size is never a whole number of blocks
        low, high = (low, middle) if seen.get(middle) else (middle, high)
    probe(*[2 * low, 3 * low] * (max(_PROBES) // 2 < low < found))
    return seen


def _pattern(seen: dict[int, bool], partner: tuple[str, int] | None) -> str:
    bad, good = (sorted(size for size in seen if seen[size] is wanted) for wanted in (True, False))
    later, earlier = [size for size in good if size > bad[0]], [size for size in good if size < bad[0]]
    if partner and good == [partner[1]]:
        return f"differs from {partner[0]}"
    if len(good) == 1 and later and len(bad) > 3:
        return f"is not {good[0]}"
    if len(later) > 1 and (block := math.gcd(*later)) > 1 and all(size % block for size in bad):
        beyond = f"above {earlier[-1]} and " if any(size % block for size in earlier) else ""
        return f"is {beyond}not a multiple of {block}"
    if len(bad) > 1 and not later:
        is_overtaking = partner and earlier[-1:] == [partner[1]]
        return f"exceeds {partner[0]}" if partner and is_overtaking else f"is {bad[0]} or more"
    if len(bad) > 1 and not earlier and bad[-1] < later[0]:
        return f"is {bad[-1]} or less"
    return f"is {display.listing(list(map(str, bad[:6])), len(bad))}"


def smallest(sizes: Sizes, base: Variation, variation: Variation, fails: Fails) -> tuple[Variation, list[str]]:
    """The variation, and a condition for each set of axes that it needs moved."""
    conditions, moved = [], _moved(sizes, base, variation)
    for axes in moved:
        group = next(group for group in sizes.groups if axes[0] in group.axes)
        usual, rest = base.sizes.get(axes[0], group.size), [axis for axis in group.axes if axis not in axes]
        seen = _scan(variation, axes, usual, 1 + bool(rest), fails)
        variation = resized(variation, axes, min(size for size in seen if seen[size]))
        name = group.name if group.name.isidentifier() else sizes.axis_name(axes[0])
        conditions.append(f"{name} {_pattern(seen, (sizes.axis_name(rest[0]), usual) if rest else None)}")
    for group in (group for group in sizes.groups if not any(axes[0] in group.axes for axes in moved)):
        now = variation.sizes.get(group.axes[0], group.size)
        smaller = (resized(variation, group.axes, size) for size in _SMALL if size < now)
        variation = next(filter(fails, smaller), variation)
    return variation, conditions


def conditions_of(sizes: Sizes, base: Variation, variation: Variation, *, with_sizes: bool = True) -> list[str]:
    """How a variation differs from the base, in words."""
    call, moved = sizes.example, _moved(sizes, base, variation) if with_sizes else []
    shown = lambda value: "an array" if is_array(value) else f"{value!r:.40}"
    batched = " and ".join(map(call.name, variation.batched))
    return [
        *(f"{call.name(place)}={shown(value)}" for place, value in variation.options.items()),
        *[f"a leading axis is added to {batched}"] * bool(batched),
        *(f"{sizes.axis_name(axes[0])} is {variation.sizes[axes[0]]}" for axes in moved),
    ]
