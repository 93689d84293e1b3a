"""Tells a point at which floating point has broken down from one at which the derivative is wrong.

Far from the example, a formula may lose every digit: 1 + 1e-20 is 1. It is then smooth again, so no error bar measured
at the point can show it. But on the way there the digits went one by one, and the noise grew until it was as large as
the gap. Where a mistake begins, the error bars are no wider than they are at the example. Only if the result had
underflowed is that noise unseen, and then the last digit goes in one jump of f.
"""

import numpy as np

from derivjax.check.compare.comparator import Comparator, Effort
from derivjax.check.compare.results import Compared, LeftOut, PointResult
from derivjax.check.problem.space import Point
from derivjax.check.reasons import Reason
from derivjax.check.sampling.sampler import CLOSEST

_GROWTH = 10  # error bars that are this many times those beside the example have grown
_LOST = 1e-3  # relative; error bars this wide show that the digits are going, however large the gap becomes
_CLEAR = 0.15  # relative; a jump in f widens the error bars too, but not this far from it
_WITHIN = 0.01  # relative; how closely the place where the two begin to differ is found
_JUMP = 1e3  # times the change of f over the two stretches beside it
MOST_STEPS = 30
_PLACES = 4


class _Path:
    """The line from the example, at share 0, to a failing point, at share 1. On a manifold it is projected."""

    def __init__(self, comparator: Comparator, end: Point) -> None:
        self._comparator, self._space, self._end = comparator, comparator.problem.space, end

    def point(self, share: float) -> Point:
        example = self._space.example
        x = self._space.fold(example + share * (self._end.x - example), self._end.rng())
        return self._end._replace(x=x, kind="far")

    def share_to_move(self, amount: float, share: float) -> float:
        """The share of the path over which some entry moves by `amount` of its size, starting from this share."""
        sizes = self._space.step_scale(self.point(share).x, inside=False)
        return amount / np.max(abs(self._end.x - self._space.example) / sizes)

    def jumps_out_of_underflow(self, before: float, after: float) -> bool:
        """Whether the hand derivative underflows at the first share, and f has a jump between the two."""
        problem, start = self._comparator.problem, self.point(before)
        if "underflow" not in problem.hand.flags(start, problem.hand(start)):
            return False
        length = after - before
        values = np.array([problem.f(self.point(before + i * length).x) for i in (-1, 0, 1, 2)])
        earlier, across, later = abs(np.diff(values, axis=0))
        return bool((across > _JUMP * (earlier + later + problem.f.eps * abs(values[1]))).any())

    def compare(self, share: float, effort: Effort) -> PointResult | None:
        """None where f is not finite."""
        point = self.point(share)
        if not np.isfinite(self._comparator.problem.f(point.x)).all():
            return None
        return self._comparator.compare_at(point, effort)


def lies_beyond_breakdown(comparator: Comparator, failure: Compared, most_steps: int = MOST_STEPS) -> bool:
    """Finds by bisection where the two begin to differ, and looks at the error bars just before that."""
    end = failure.point
    if end.kind == "example" or end.narrow or failure.remark == "kink":
        return False
    path = _Path(comparator, end)
    start = min(path.share_to_move(CLOSEST, 0), 0.5)
    first = path.compare(start, Effort.MEASURE)
    if not isinstance(first, Compared) or first.fails:
        return False
    last_agreeing, first_failing, onset = _find_onset(path, start, failure, most_steps)
    if not end.ordinary and path.jumps_out_of_underflow(last_agreeing, first_failing):
        return True

    def width_at(share: float) -> float:
        result = path.compare(share, Effort.MEASURE)
        if isinstance(result, Compared):
            return _relative_width(comparator, result, onset)
        if isinstance(result, LeftOut) and result.reason in (Reason.NO_REFERENCE, Reason.LOST_DIGITS):
            return np.inf
        return 0.0

    def is_wider(distance: float, level: float) -> bool:
        """Where few digits are left, f is a staircase, and on one stair it looks exact. So several places are tried."""
        for place in range(_PLACES):
            share = last_agreeing - path.share_to_move(distance + _WITHIN * place, last_agreeing)
            if width_at(max(share, last_agreeing / 2)) > level:
                return True
        return False

    # The reported resolution comes from ordinary points. A failure at one is discarded only for bars above `_LOST`.
    if end.ordinary:
        needed = _LOST
    else:
        needed = min(_relative_gap(comparator, failure) / _GROWTH, _LOST)
    needed = max(needed, min(_relative_gap(comparator, onset), 1) / _GROWTH**2)
    return is_wider(0, needed) and is_wider(_CLEAR, _GROWTH * _relative_width(comparator, first, onset))


def _find_onset(path: _Path, start: float, failure: Compared, most_steps: int) -> tuple[float, float, Compared]:
    """The last share of the path at which the claim does not fail, the first at which it does, and that failure."""
    low, high, onset = start, 1.0, failure
    for _ in range(most_steps):
        if high - low <= path.share_to_move(_WITHIN, high):
            break
        middle = (low + high) / 2
        result = path.compare(middle, Effort.SETTLE)
        if isinstance(result, Compared) and result.fails:
            high, onset = middle, result
        else:
            low = middle
    return low, high, onset


def _relative_gap(comparator: Comparator, failure: Compared) -> float:
    assert failure.dispute
    return float(np.nanmax(failure.dispute.excess)) * _relative_width(comparator, failure, failure)


def _relative_width(comparator: Comparator, result: Compared, disputed: Compared) -> float:
    """A result's tolerance over the size of the derivative, in the entries where another result differs."""
    assert disputed.dispute
    reading, problem = disputed.dispute.reading, comparator.problem
    if reading.weights is None:
        entries = disputed.dispute.worst
    else:
        entries = (slice(None), reading.columns)
    if problem.kind.columns:
        lengths = problem.space.step_scale(result.point.x)
    else:
        lengths = 1
    typical = comparator.profile.scale
    size = np.maximum(abs(result.claim.value), typical if typical.any() else 1)  # zero has no size, so any unit will do
    return float(np.max((result.tolerance * lengths)[entries]) / np.max((size * lengths)[entries]))
