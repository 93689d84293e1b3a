"""Explains an answer of the wrong shape, and tries the transposes and sums that would mend it."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from derivjax.check.compare.results import Misshapen
from derivjax.check.diagnose.array_patterns import swap_of
from derivjax.check.diagnose.failures import confirm
from derivjax.check.diagnose.hypothesis import Diagnosis, agreement
from derivjax.check.engine.record import Record
from derivjax.check.problem.kinds import Mend
from derivjax.check.report import Mistake, MistakeKind

_POINTS, _MOST_SWAPS, _MOST_AXES = 4, 4, 3


def _mends(given: tuple[int, ...], wanted: tuple[int, ...]) -> Iterator[tuple[MistakeKind, str, Mend]]:
    """The ways from one shape to the other, each with its words."""
    if len(given) > 1 and (*given[:-2], given[-1], given[-2]) == wanted and 1 not in given[-2:]:
        yield "transpose", "Transposed", lambda a: a.mT
    elif np.prod(given) == np.prod(wanted):
        yield "shape", "Reshaped", lambda a: a.reshape(wanted)
    for axes in _surplus_axes(given, wanted):
        over = f"axis {axes[0]}" if len(axes) == 1 else f"axes {axes}"
        for verb, reduce in (("Summed", np.sum), ("Averaged", np.mean)):
            yield "shape", f"{verb} over {over}", lambda a, reduce=reduce, axes=axes: reduce(a, axes).reshape(wanted)


def _surplus_axes(given: tuple[int, ...], wanted: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """The sets of axes without which the given shape is the wanted one, apart from axes of length 1."""
    long_axes = [axis for axis, length in enumerate(given) if length != 1]
    wanted_lengths = [length for length in wanted if length != 1]
    for count in range(1, _MOST_AXES + 1):
        for axes in itertools.combinations(long_axes, count):
            if [given[axis] for axis in long_axes if axis not in axes] == wanted_lengths:
                yield axes


def misshapen(result: Misshapen, record: Record) -> Diagnosis:
    mismatch, problem, parts = result.mismatch, record.problem, record.problem.kind.parts
    part = next((part for part in parts if part.path == mismatch.path), None)
    name = part.name if part and len(parts) > 1 else mismatch.path
    if name:
        subject = f"The {problem.kind.noun} for {name}"
    else:
        subject = f"The {problem.kind.noun}"
    finding, points = f"{subject} {mismatch.problem}.", record.sampler.ordinary(_POINTS)

    def holds(mends: dict[str, Mend]) -> bool:
        mended = record.comparator.with_hand(functools.partial(problem.hand, mends=mends))
        return confirm(mended, points) == len(points) > 0

    if part and mismatch.shape is not None:
        for other in [other for other in parts if other.shape == mismatch.shape][:_MOST_SWAPS]:
            if holds({part.path: other, other.path: part}):
                return swap_of(part, other, problem.kind.noun).confirmed_at(len(points))
        for kind, change, mend in _mends(mismatch.shape, part.shape):
            if holds({mismatch.path: mend}):
                return Diagnosis(Mistake(kind, None, mismatch.path), [finding, agreement(change, len(points))], True)
    return Diagnosis(Mistake("shape", None, mismatch.path), [finding], True)
