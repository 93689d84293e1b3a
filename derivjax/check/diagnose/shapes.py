"""Explains an answer of the wrong shape, and tries the transposes and sums that would mend it."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from derivjax.check.compare.results import Misshapen
from derivjax.check.diagnose.diagnosis import swapped
from derivjax.check.diagnose.failures import confirm
from derivjax.check.diagnose.hypothesis import Diagnosis
from derivjax.check.engine.record import Record
from derivjax.check.problem.kinds import Mend
from derivjax.check.report import Mistake, MistakeKind


def _mends(given: tuple[int, ...], wanted: tuple[int, ...]) -> Iterator[tuple[MistakeKind, str, Mend]]:
    if len(given) > 1 and given[:-2] + given[:-3:-1] == wanted and 1 not in given[-2:]:
        yield "transpose", "Transposed", lambda a: a.mT
    elif np.prod(given) == np.prod(wanted):
        yield "shape", "Reshaped", lambda a: a.reshape(wanted)
    kept = [n for n in wanted if n != 1]
    for count in range(1, min(len(given), 3) + 1):
        for axes in itertools.combinations(range(len(given)), count):
            if [n for i, n in enumerate(given) if i not in axes and n != 1] == kept and all(given[i] > 1 for i in axes):
                over = f"axis {axes[0]}" if count == 1 else f"axes {axes}"
                for verb, reduce in (("Summed", np.sum), ("Averaged", np.mean)):
                    yield "shape", f"{verb} over {over}", lambda a, r=reduce, axes=axes: r(a, axes).reshape(wanted)


def misshapen(result: Misshapen, record: Record) -> Diagnosis:
    mismatch, problem, parts = result.mismatch, record.problem, record.problem.kind.parts
    part = next((part for part in parts if part.path == mismatch.path), None)
    name = part.name if part and len(parts) > 1 else mismatch.path
    lines, points = [f"The {problem.kind.noun}{name and ' for '}{name} {mismatch.problem}."], record.sampler.ordinary(4)

    def holds(mends: dict[str, Mend]) -> bool:
        mended = record.comparator.with_hand(functools.partial(problem.hand, mends=mends))
        return confirm(mended, points) == len(points) > 0

    for other in [other for other in parts if other.shape == mismatch.shape][:4] if part else ():
        if part and holds({part.path: other, other.path: part}):
            return swapped(part, other, problem.kind.noun, len(points))
    for kind, change, mend in _mends(mismatch.shape, part.shape) if part and mismatch.shape is not None else ():
        if holds({mismatch.path: mend}):
            lines.append(f"{change}, the two agree at {len(points)} fresh points.")
            return Diagnosis(Mistake(kind, None, mismatch.path), lines, True)
    return Diagnosis(Mistake("shape", None, mismatch.path), lines, True)
