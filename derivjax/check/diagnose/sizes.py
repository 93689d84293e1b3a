"""How a size is written, both in a diagnosis and in an edit."""

import math
from collections.abc import Iterator
from typing import NamedTuple


class SizeName(NamedTuple):
    cost: float  # of two names for one size, the one that costs less is used
    text: str
    size: int
    is_one_axis: bool


def names_of_sizes(array: str, shape: tuple[int, ...], source: str, *, is_tensor: bool = False) -> Iterator[SizeName]:
    """For each axis of an array, and for all its entries. A name that the user's `source` has already is preferred."""
    if not shape:
        return
    names = [(f"len({array})", shape[0])]
    names += [(f"{array}.shape[{axis}]", length) for axis, length in enumerate(shape)]
    names.append((f"{array}.numel()" if is_tensor else f"{array}.size", math.prod(shape)))
    for position, (text, size) in enumerate(names):
        cost = 0.02 * (max(position - 1, 0) + len(shape))
        if not array.isidentifier():
            cost += 0.1
        if text in source:
            cost -= 0.3
        elif position == 1:  # `len` is shorter
            continue
        yield SizeName(cost, text, size, size in shape)
