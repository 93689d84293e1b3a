"""What a failed survey knows of the truth, and the test that a repair must pass before it is stated."""

import functools

import numpy as np

from derivjax.check.judge import Repair
from derivjax.check.outcome import Outcome
from derivjax.check.space import Point
from derivjax.check.survey import Survey

_ALL_COLUMNS = 24  # with more, differences measure only a sample


class Evidence:
    def __init__(self, survey: Survey) -> None:
        self.survey, self.judge, self.sampler, self.form = survey, survey.judge, survey.sampler, survey.judge.form
        self.judge.hasty = True
        self.failures = sorted((o for o in survey.failures if o.status == "differs"), key=_preference)
        unmeasured = [o for o in self.failures if o.truth is None and o.reading is not None]
        if not any(o.truth is not None and o.point.generic for o in self.failures):
            self._measure(unmeasured[: 2 if self.form.shape[1] > _ALL_COLUMNS else 3])
        self.wrong = [o for o in self.failures if o.truth is not None and o.excess.max() > 1]
        self.wrong = [o for o in self.wrong if o.point.generic] or self.wrong

    def _measure(self, outcomes: list[Outcome]) -> None:
        """Where differences refuted a direction, find out the truth entry by entry."""
        columns = self._sample()
        for outcome in outcomes:
            assert outcome.tolerance is not None and outcome.reading is not None
            allowance, moved = outcome.tolerance, outcome.reading.columns
            outcome.truth, outcome.tolerance = np.full(self.form.shape, np.nan), np.full(self.form.shape, np.inf)
            for column in columns:
                self._measure_column(outcome, column, allowance)
            if outcome.excess.max() > 1 or len(columns) == self.form.shape[1]:
                continue
            for _ in range(3):
                if (column := self.judge.slopes.locate(outcome.point, outcome.claim, allowance, moved)) is None:
                    break
                self._measure_column(outcome, column, allowance)
                columns.append(column)
                moved = np.setdiff1d(range(self.form.shape[1]), columns)
                if not self.judge.slopes.test(outcome.point, outcome.claim, allowance, moved, hasty=True)[0].refutes:
                    break

    def _measure_column(self, outcome: Outcome, column: int, allowance: np.ndarray) -> None:
        assert outcome.truth is not None and outcome.tolerance is not None
        outcome.truth[:, column], error = self.judge.slopes.column(outcome.point, column)
        outcome.tolerance[:, column] = error + allowance[:, column]

    def _sample(self) -> list[int]:
        if self.form.columns is None or self.form.shape[1] <= _ALL_COLUMNS:
            return list(range(self.form.shape[1]))
        spans = [slot.span for slot in self.form.columns.slots[-8:]]
        drawn = [self.sampler.rng.integers(s.start, s.stop, 1 + 8 // len(spans)) for s in spans]
        return sorted({*np.concatenate(drawn).tolist(), 0, self.form.shape[1] - 1})

    def focus(self, kept: np.ndarray) -> None:
        """From here on, judge only these entries."""
        self.judge = self.judge.variant(ignored=~kept)
        for outcome in self.wrong:
            outcome.tolerance = np.where(kept, outcome.tolerance, np.inf)  # pyright: ignore
        self.failures = self.wrong = [o for o in self.wrong if o.excess.max() > 1]

    @property
    def mask(self) -> np.ndarray:
        """The entries that were seen to be wrong."""
        seen = [o for o in self.wrong if o.point.ordinary] or self.wrong
        # Beside a gross error, a hasty judge takes no second look at an entry that is barely out.
        return np.any(
            [o.excess > np.clip(o.excess.max() / 1e4, 1, 100) for o in seen] or [0 * self.judge.ignored], axis=0
        )

    @property
    def gap(self) -> float:
        """The largest error of an entry, over that entry's size, at the median failing point."""
        if not self.wrong:
            return np.inf
        claim, truth, tolerance = self.stacked()
        size = np.maximum(abs(truth), self.judge.rounding.typical)
        gaps = np.max(abs(claim - truth) / size, axis=(1, 2), where=abs(claim - truth) > tolerance, initial=0)
        return float(np.median(gaps))

    def stacked(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Claim, truth and tolerance at each failing point."""
        return tuple(np.array([getattr(o, name) for o in self.wrong]) for name in ("claim", "truth", "tolerance"))  # pyright: ignore

    @functools.cached_property
    def _fresh(self) -> list[Point]:
        """Points that no repair was fitted to: ordinary ones, and some like those that failed."""
        count = 12 if self.judge.reference and not self.sampler.is_large else 4
        sampler = self.sampler
        alike = [o.point for o in self.failures if o.point.generic][::-1][: count // 3]
        drawn = [sampler.inside(sampler.near(1e-2, p.x), p.kind, narrow=p.narrow) for p in alike]
        return [point for point in drawn if point] + sampler.ordinary(count - len(alike))

    def holds(self, repair: Repair | None = None, ignored: np.ndarray | None = None, *, generic: bool = False) -> int:
        """At how many fresh points the repaired claim agrees; 0 unless it is at all of them, and at the old ones.

        A `generic` repair is not expected to hold at kinks.
        """
        judge = self.judge.variant(repair, ignored)
        old = [o.point for o in self.failures if o.point.generic or not generic][:2]
        if not old or any(judge(point).fails for point in old):
            return 0
        agreed = 0
        for point in self._fresh:
            outcome = judge(point)
            if outcome.fails:
                return 0
            agreed += outcome.status == "agrees" and outcome.tolerance is not None
        return agreed if agreed >= 2 else 0


def fit(x: np.ndarray, y: np.ndarray, tolerance: np.ndarray) -> tuple[float, float] | None:
    """The c, and its error, for which y = c x within the tolerance; None if there is none."""
    usable = np.isfinite(x + y + tolerance)
    x, y, tolerance = x[usable], y[usable], tolerance[usable]
    if not x.any():
        return None
    sharpness = abs(x) / tolerance
    tolerance = tolerance * max(1, abs(np.median((y / x)[sharpness >= 0.1 * sharpness.max()])))
    # A hasty judge does not seek the hand formula's own rounding, so the tolerance may lack it.
    for hidden in (0, 1e-6 * (abs(y) + np.median(abs(y))), 1e-6 * abs(y).max()):
        bar = tolerance + hidden
        scale = (abs(x) / bar).max()
        a, b = x / bar / scale, y / bar / scale
        c = float(a @ b / (a @ a))
        if (abs(y - c * x) <= 4 * bar).all():
            return c, float(1 / scale)
    return None


def _preference(outcome: Outcome) -> tuple[bool, ...]:
    point = outcome.point
    return not point.generic, not point.ordinary, point.narrow
