"""How many calls of the user's code a run may make, and for an operation how long it may take.

A stage asks before it starts on a point or a call, and what has been started is always finished: a difference is never
left unsettled for lack of calls.
"""

import math

from derivjax.check import clock
from derivjax.check.problem.subject import CallCounter
from derivjax.check.reasons import Reason

MOST_CALLS = 1000  # of a passing check with default options
CALLS_PER_POINT = 25  # if the user has limited the points
_MOST_REFUNDED = 2 * MOST_CALLS
_RESERVE = 170  # for the calls before and after a run, and for the trial that is under way when the rest are spent
_RESERVE_WITH_POINTS = 30


class OutOfCalls(Exception):
    """Ends a stage."""


class Budget:
    def __init__(self, counter: CallCounter, points: int | None) -> None:
        self._counter, self._start, self._points = counter, counter.count, points
        self._stage_start = self._ceiling = 0.0
        self._refunded = 0
        self._end, self._end_of_stage = clock.end_of_run(), math.inf

    @property
    def spent(self) -> int:
        return self._counter.count - self._start - self._refunded

    def refund(self, calls: int) -> None:
        """Those that settled a difference which was no evidence. They must not cost the points that could show one."""
        self._refunded = min(self._refunded + calls, _MOST_REFUNDED)

    def start_stage(self, share: float) -> None:
        """The stage may use this share of the calls that are left. What it does not use goes to the later ones."""
        self._stage_start = self.spent
        self._ceiling = self.spent + share * max(MOST_CALLS - _RESERVE - self.spent, 0)
        if math.isfinite(self._end):
            self._end_of_stage = clock.elapsed() + share * (self._end - clock.elapsed())

    def start_claim(self, share: float) -> None:
        """The same for the points of one claim, unless the user has said how many there are."""
        self.start_stage(share)
        if self._points is not None:
            self._ceiling = self.spent + CALLS_PER_POINT * self._points - _RESERVE_WITH_POINTS

    @property
    def is_spent(self) -> bool:
        return self.spent >= self._ceiling or self.is_out_of_time

    @property
    def is_out_of_time(self) -> bool:
        return clock.elapsed() >= self._end_of_stage

    @property
    def reason(self) -> Reason:
        """Why it `is_spent`."""
        return Reason.OUT_OF_TIME if self.is_out_of_time else Reason.OUT_OF_CALLS

    def allows_extra(self, calls: int) -> bool:
        """Whether work that only sharpens the resolution fits in the first half of the stage's calls."""
        is_slow = clock.elapsed() > self._end_of_stage / 2
        return not is_slow and self.spent + calls <= (self._stage_start + self._ceiling) / 2

    def require_calls(self) -> None:
        if self.is_spent:
            raise OutOfCalls
