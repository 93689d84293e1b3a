"""Judges a claim at many points, and weighs how much that proves."""

import collections
import itertools
from collections.abc import Iterator

import numpy as np

from derivjax.check.judge import Judge
from derivjax.check.outcome import Outcome
from derivjax.check.space import Point
from derivjax.check.thresholds import Thresholds

_ENOUGH = 3  # agreeing points, for a pass


class Survey:
    def __init__(self, judge: Judge, most: int | None, rtol: float) -> None:
        self.judge, self.sampler = judge, judge.sampler
        self.outcomes: list[Outcome] = []
        self.error = 0.0
        self._most, self._usable = most, 0
        self._relative = np.full(judge.form.shape, np.inf)  # the least tolerance of each entry, over its size
        self._absolute = np.full(judge.form.shape, np.inf)  # the least tolerance, as an effect on f
        self._size = np.zeros(judge.form.shape)  # the largest claim, as an effect on f
        self._solid = np.zeros(judge.form.shape, bool)  # whether the claim is more than its own rounding
        self._unit = judge.subject.unit
        self.limit = max(1e-2, 30 * rtol)  # the coarsest resolution that still counts as a check
        settled = 4 if self.sampler.is_large else 16 if judge.reference else 10
        swept: set[str] = set()
        for point in itertools.islice(self._points(), most):
            sweep = point.kind in ("near", "unit") and point.kind not in swept
            swept.add(point.kind)
            outcome = judge(point, sweep=sweep or most == 1)
            self._record(outcome)
            judge.hasty = sum(o.point.generic for o in self.failures) >= 2
            if len(self.failures) == settled or outcome.status == "misshapen":
                break
        judge.hasty = False
        if not self.failures and most is None and not judge.reference and judge.form.columns:
            self._look_closer()

    def _look_closer(self) -> None:
        """An entry that drowns in the rounding of f may show where the other inputs are zero."""
        for column in np.flatnonzero(self._drowned.any(0))[:4]:
            alone = np.arange(self.sampler.space.size) == column
            if point := self.sampler.inside(self.sampler.near(0.3) * alone, "edge"):
                outcome = self.judge.variant(ignored=np.broadcast_to(~alone, self._size.shape))(point)
                outcome.measured = not outcome.fails
                self._record(outcome)

    def _points(self) -> Iterator[Point]:
        yield from self.sampler.survey()
        if not self.failures:
            yield from Thresholds(self.sampler).points([o.point for o in self.outcomes])

    @property
    def failures(self) -> list[Outcome]:
        return [o for o in self.outcomes if o.fails]

    @property
    def judged(self) -> int:
        return sum(o.status != "skipped" for o in self.outcomes)

    @property
    def remarks(self) -> dict[str, list[Outcome]]:
        found = collections.defaultdict(list)
        for outcome in self.outcomes:
            if outcome.remark:
                found[outcome.remark].append(outcome)
        return found

    def _record(self, outcome: Outcome) -> None:
        point = outcome.point
        self.outcomes.append(outcome)
        if outcome.tolerance is None:
            return
        self._unit = max(self._unit, 0 if point.narrow and self.judge.subject.mode.wide else outcome.unit)
        self._usable += outcome.status == "agrees" and (point.generic or point.kind == "example")
        size = abs(outcome.claim) if outcome.truth is None else np.fmax(abs(outcome.truth), 0)
        if outcome.fails or (point.ordinary and point.generic and not (point.narrow and self.judge.subject.mode.wide)):
            self.error = max(self.error, _relative_error(outcome))
        if outcome.measured:
            reach = self.sampler.space.sizes(point.x) if self.judge.form.columns else 1
            self._relative = np.fmin(self._relative, outcome.tolerance / size)
            self._absolute = np.fmin(self._absolute, outcome.tolerance * reach)
            self._solid |= abs(outcome.claim) > 100 * (outcome.tolerance if outcome.own is None else outcome.own)
            self._size = np.fmax(self._size, abs(outcome.claim) * reach)
        if self.sampler.is_large and not outcome.fails and self._usable > _ENOUGH:
            outcome.claim, outcome.truth, outcome.tolerance, outcome.own = np.zeros((0, 0)), None, None, None

    @property
    def _resolved(self) -> np.ndarray:
        return self._relative <= max(self.limit, self._unit**0.2)

    @property
    def is_zero(self) -> bool:
        """Whether the derivative is zero at every point, so that no error in it is relative to anything."""
        return not self._resolved.any() and bool((self._absolute <= self._unit**0.5).all())

    @property
    def resolution(self) -> float:
        """That of the worst entry, among those that are large enough to check."""
        if self.is_zero:
            return max(float(self._absolute.max()), self._unit)
        return float(self._relative[self._resolved].max() if self._resolved.any() else self._relative.min())

    @property
    def _drowned(self) -> np.ndarray:
        return ~self._resolved & self._solid & (not self.is_zero)

    @property
    def too_small(self) -> int:
        """How many entries are not zero, yet drown in the rounding of f."""
        return int(self._drowned.sum())

    def doubt(self) -> str | None:
        """Why a survey without failures is not a pass."""
        if self._usable < min(_ENOUGH, self._most or _ENOUGH):
            return (
                f"Only {self._usable} of the points tried could be used: at the rest, a function was not finite, "
                "raised or had a kink. Give another example, or say where the inputs lie with domain=."
            )
        if self.is_zero:
            return None
        if not self._resolved.any():
            return (
                "There is too much noise in the values to measure the derivative: "
                f"no entry is known to better than {self.resolution:.0%}. Use float64, or tighten any inner solver."
            )
        largest = self._size[self._resolved].max()
        if blind := int((~self._resolved & (self._absolute > max(self.limit, self._unit**0.2) * 10 * largest)).sum()):
            return f"{blind:,} of the {self._size.size:,} entries could not be measured. Try a smaller example."
        return None


def _relative_error(outcome: Outcome) -> float:
    if outcome.truth is not None:
        gap, size = np.fmax(abs(outcome.claim - outcome.truth), 0).max(), np.fmax(abs(outcome.truth), 0).max()
    elif outcome.reading is not None:
        gap, size = abs(outcome.reading.claimed - outcome.reading.true), abs(outcome.reading.true)
    else:
        return 0.0
    # Where the truth is no larger than its own rounding, a ratio says nothing.
    floor = outcome.reading.tolerance if outcome.reading else np.min(outcome.tolerance)  # pyright: ignore
    return float(gap / max(size, gap)) if gap > 0 and (outcome.fails or size > 10 * floor) else 0.0
