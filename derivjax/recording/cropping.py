"""Makes a call that is too large to keep into a smaller one. Axes of equal size stay equal."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from derivjax.recording.calls import NoExample

_SHORTEST = 8  # an axis of up to this size may have a meaning, such as three coordinates
_LONG = 128  # a leading axis is cut first while it is longer, since the last one more often has a structure


def cropped_sizes(arrays: Sequence[tuple[Sequence[int], int]], room: float) -> dict[int, int]:
    """The new size for each old one that must change. `arrays` has each one's shape and the bytes of one entry."""
    sizes: dict[int, int] = {}

    def nbytes(array: tuple[Sequence[int], int]) -> int:
        shape, itemsize = array
        return itemsize * math.prod(sizes.get(size, size) for size in shape)

    while sum(map(nbytes, arrays)) > room:
        shape, _ = max(arrays, key=nbytes)
        long = [size for size in shape if sizes.get(size, size) > _LONG]
        old = long[0] if long else max(shape, key=lambda size: sizes.get(size, size), default=0)
        if sizes.get(old, old) <= _SHORTEST:
            raise NoExample("its operands were too large to keep")
        sizes[old] = sizes.get(old, old) // 2
    return sizes


def cropped(array: Any, sizes: dict[int, int], is_integer: Callable[[Any], bool]) -> Any:
    """The leading corner of a tensor or a NumPy array. Integers that may index an axis that was cut wrap around."""
    if not sizes:
        return array
    corner = array[tuple(slice(sizes.get(size, size)) for size in array.shape)]
    if not (is_integer(corner) and math.prod(corner.shape)):
        return corner
    largest = int(corner.max())
    indexed = min((old for old in sizes if old > largest), default=None)
    if indexed is None or largest < sizes[indexed]:
        return corner
    return corner - corner.clip(0) // sizes[indexed] * sizes[indexed]  # a negative one is more likely a flag


def cropped_option(value: Any, sizes: dict[int, int]) -> Any:
    """An integer that equals a size follows it."""
    return sizes.get(value, value) if type(value) is int else value
