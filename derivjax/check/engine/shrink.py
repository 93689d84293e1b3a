"""The one shrinker. It makes a failing case simpler, be that by its options, its sizes or its values."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Shrunk = TypeVar("Shrunk")
Pass = Callable[[Shrunk], Iterable[Shrunk]]  # from a case to simpler ones, the simplest first


def shrink(case: Shrunk, passes: Iterable[Pass[Shrunk]], fails: Callable[[Shrunk], object]) -> Shrunk:
    """Each pass in turn proposes simpler cases, and the first that still fails is kept.

    "Simpler" is what a reader would rather debug: fewer options changed, then smaller sizes, then more zeros, ones and
    short numbers among the values. The order of the passes says so, and no pass undoes an earlier one's work.
    """
    for simpler in passes:
        case = next((candidate for candidate in simpler(case) if fails(candidate)), case)
    return case
