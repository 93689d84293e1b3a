"""What the sections share. Each takes a `scale`, the share of its problems' rows to use, and yields rows of results."""

from typing import NamedTuple

OURS = "derivjax"


class Row(NamedTuple):
    """What one contender took on one problem. Times are in seconds, and a problem's first row is its baseline."""

    problem: str
    contender: str
    warm: float  # the median call
    spread: float  # the interquartile range of the calls
    first: float | None = None  # a derivative's compilation, or the whole of a first fit
    memory: int | None = None  # in bytes
    error: float | None = None  # each section says of what
    accurate: bool = True  # whether `error` is within that section's tolerance
    settings: str = ""


def size_of(X):
    return f"{X.shape[0]:,} x {X.shape[1]:,}"


def some_of(names, scale):
    """All the names at full scale. In a quick run, which is mostly compilation, every fourth."""
    return list(names)[:: 1 if scale == 1 else 4]
