"""What a failed run knows of the truth, and the test that a repair must pass before it is stated."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from derivjax.check.compare.comparator import Comparator
from derivjax.check.problem.analytic import Answer
from derivjax.check.problem.space import Point
from derivjax.check.compare.results import Compared, PointResult, compare
from derivjax.check.run import CheckRun

Repair = Callable[[Point, np.ndarray], np.ndarray]

_ALL_COLUMNS = 24  # with more, differences measure only a sample
_EVERY_COLUMN = 512  # up to so many are all measured once, to describe the wrong ones
_SCALES = (1e-5, 1e-2, 1e2)  # times the example
_FRESH = 12  # points on which a repair is tried; a third as many where each is costly


class Table(NamedTuple):
    """The claim beside the truth at one point, entry by entry. The truth is NaN where it is not known."""

    point: Point
    claim: np.ndarray
    truth: np.ndarray
    tolerance: np.ndarray

    @staticmethod
    def of(result: Compared) -> "Table | None":
        if seen := result.entrywise:
            if seen.differs or not result.dispute:
                return Table(result.point, seen.claimed, seen.reading.estimate.value, seen.tolerance)
        elif not result.dispute and result.remark != "kink":
            return Table(result.point, result.claim.value, result.claim.value, result.tolerance)
        return None

    @staticmethod
    def at(point: Point, run: CheckRun, wanted: Sequence[int] = (), *, exact: bool = True) -> "Table":
        """Whatever the claim is there. Differences measure the `wanted` columns, and all others if they are few."""
        comparator, kind = run.comparator, run.problem.kind
        truth = comparator.exact(point).copy() if comparator.exact and exact else np.full(kind.shape, np.nan)
        error = run.problem.f.eps**0.5 * (abs(truth) + np.median(abs(truth)))
        is_few = kind.shape[1] <= _ALL_COLUMNS and (run.most or _FRESH) >= _FRESH
        for column in range(kind.shape[1]) if is_few else wanted:
            if kind.order and not np.isfinite(truth[:, column]).all():
                truth[:, column], error[:, column] = comparator.differences.column(point, column)
        table = Table(point, comparator.claim(point), truth, error)
        error += max(run.rtol, 1e-5 * point.narrow) * abs(truth) + 1e-300
        table.measure_the_rest(run)
        return table

    def measure_the_rest(self, run: CheckRun) -> None:
        """Roughly, and only if that is cheap."""
        kind, columns = run.problem.kind, np.flatnonzero(np.isnan(self.truth).all(0))
        if kind.order == 1 and _ALL_COLUMNS < kind.shape[1] <= _EVERY_COLUMN and len(columns) and not run.most:
            self.truth[:, columns], error = run.comparator.differences.rough_columns(self.point, columns)
            self.tolerance[:, columns] = error + max(run.rtol, run.coverage.eps**0.5) * abs(self.claim).max()

    @property
    def excess(self) -> np.ndarray:
        """Each entry's error over its tolerance; 0 where it is not known."""
        return np.nan_to_num(abs(self.claim - self.truth) / self.tolerance)

    @property
    def worst(self) -> tuple[int, int]:
        gaps = np.where(self.excess > 1, abs(self.claim - self.truth), 0)
        row, column = np.unravel_index(np.argmax(gaps), gaps.shape)
        return int(row), int(column)


def altered(comparator: Comparator, repair: Repair | None = None, ignored: np.ndarray | None = None) -> Comparator:
    """The comparator of the claim as repaired, or of only some of its entries."""

    def hand(point: Point) -> Answer:
        answer = comparator.hand(point)
        claim = repair(point, answer.claim) if repair else answer.claim
        # A repair is no more exact than what it takes away.
        error = answer.error + max(1e-10, 8 * answer.eps) * np.fmax(abs(claim - answer.claim), 0)
        if ignored is not None:
            claim, error = np.where(ignored & ~np.isfinite(claim), 0, claim), np.where(ignored, np.inf, error)
        return answer._replace(claim=claim, error=error)

    return comparator.with_hand(hand)


class Failures:
    """`results` are the points that differ, the most ordinary first; `wrong` has a table for those that have one."""

    def __init__(self, run: CheckRun) -> None:
        self.run, self.comparator, self.sampler, self.kind = run, run.comparator, run.sampler, run.problem.kind
        self.ignored = np.zeros(self.kind.shape, bool)
        differing = [result for result in run.failures if isinstance(result, Compared)]
        self.results = sorted(differing, key=lambda r: (not r.point.generic, not r.point.ordinary, r.point.narrow))
        self.tables = list(filter(None, (Table.of(r) for r in run.results if isinstance(r, Compared) and not r.fails)))
        wrong = list(filter(None, map(Table.of, self.results)))
        if not any(table.point.generic for table in wrong):
            count = min(2 if self.kind.shape[1] > _ALL_COLUMNS else 3, max(1, (run.most or 99) // 3))
            wrong += self._measure([r for r in self.results if r.remark != "kink" and not Table.of(r)][:count])
        self.tables += wrong
        wrong = [table for table in wrong if table.excess.max() > 1]
        self.wrong = [table for table in wrong if table.point.generic] or wrong

    def _measure(self, results: list[Compared]) -> list[Table]:
        """Where differences refuted a direction, find out the truth entry by entry."""
        columns, tables = self._sample(), []
        for result in results:
            assert result.dispute
            table = Table(result.point, result.claim.value, *(np.full(self.kind.shape, a) for a in (np.nan, np.inf)))
            for column in columns:
                self._measure_column(table, result, column)
            left = result.dispute.reading.columns
            for _ in range(3 if table.excess.max() <= 1 else 0):
                if left is None or (column := self._locate(result, np.setdiff1d(left, columns))) is None:
                    break
                self._measure_column(table, result, column)
                columns.append(column)
            tables.append(table)
        return tables

    def _measure_column(self, table: Table, result: Compared, column: int) -> None:
        table.truth[:, column], error = self.comparator.differences.column(table.point, column)
        table.tolerance[:, column] = error + result.claim.error[:, column]

    def _locate(self, result: Compared, columns: np.ndarray) -> int | None:
        """A wrong column among these, by halving."""
        claim = self.comparator.rounding.beside_differences(result.point, result.claim)
        refutes = lambda chosen: (
            len(chosen) and compare(claim, self.comparator.differences.glance(result.point, chosen)).differs
        )
        if not refutes(columns):
            return None
        while len(columns) > 1:
            first, second = np.array_split(columns, 2)
            columns = first if refutes(first) else second
        return int(columns[0])

    def _sample(self) -> list[int]:
        if self.kind.columns is None or self.kind.shape[1] <= _ALL_COLUMNS:
            return list(range(self.kind.shape[1]))
        spans = [slot.span for slot in self.kind.columns.slots[-8:]]
        drawn = [self.sampler.rng.integers(s.start, s.stop, 1 + 8 // len(spans)) for s in spans]
        return sorted({*np.concatenate(drawn).tolist(), 0, self.kind.shape[1] - 1})

    def focus(self, kept: np.ndarray) -> None:
        """From here on, judge only these entries."""
        self.comparator, self.ignored = altered(self.comparator, ignored=~kept), ~kept
        wrong = [table._replace(tolerance=np.where(kept, table.tolerance, np.inf)) for table in self.wrong]
        self.wrong = [table for table in wrong if table.excess.max() > 1]
        self.results = [r for r in self.results if any(r.point is table.point for table in self.wrong)]

    @property
    def mask(self) -> np.ndarray:
        """The entries that were seen to be wrong. Beside a gross error, one that is barely out does not count."""
        seen = [table.excess for table in self.wrong if table.point.ordinary] or [table.excess for table in self.wrong]
        return np.any([excess > np.clip(excess.max() / 1e4, 1, 100) for excess in seen] or [0 * self.ignored], axis=0)

    @property
    def is_widespread(self) -> bool:
        """Whether it fails at a fair share of ordinary points, as it would for a wrong factor."""
        ordinary = [r.fails for r in self.run.results if r.point.ordinary and isinstance(r, Compared)]
        return 4 * sum(ordinary) >= len(ordinary)

    def gaps(self) -> tuple[float, float]:
        """The usual and the largest relative error of the worst entry, at ordinary points if any fail. An entry that
        happens to be near zero at a point does not set either."""
        if not self.wrong:
            return self.run.error, self.run.error
        ordinary = np.array([table.point.ordinary for table in self.wrong])
        claim, truth, tolerance = (a[ordinary] if ordinary.any() else a for a in self.stacked())
        differs = abs(claim - truth) > tolerance
        gap, size = (a[:, differs.any(0)] for a in (np.where(differs, abs(claim - truth), np.nan), abs(truth)))
        usual = np.sort(gap / size, axis=0)[(np.isfinite(gap).sum(0) - 1) // 2, np.arange(gap.shape[1])].max()
        largest = float(np.nanmax(gap / np.fmax(size, np.nanmedian(size, axis=0))))
        return min(float(usual), largest), largest

    def stacked(self) -> tuple[np.ndarray, ...]:
        """Claim, truth and tolerance at each failing point."""
        return tuple(map(np.array, list(zip(*self.wrong))[1:]))

    @functools.cached_property
    def _fresh(self) -> list[Point]:
        """Points that no repair was fitted to: ordinary ones, and some like those that failed."""
        is_cheap, sampler = self.comparator.exact and not self.run.problem.is_large, self.sampler
        count = min(_FRESH if is_cheap else _FRESH // 3, max(2, self.run.most or _FRESH))
        alike = [r.point for r in self.results if r.point.generic][::-1][: count // 3]
        drawn = [sampler.inside(sampler.near(1e-2, p.x), p.kind, narrow=p.narrow) for p in alike]
        return [point for point in drawn if point] + sampler.ordinary(count - len(alike))

    @functools.cached_property
    def _at_other_scales(self) -> list[PointResult]:
        """A run that fails early has not been there, where another branch of the claim may be right."""
        sampler, is_costly = self.sampler, self.run.problem.is_large or (self.run.most or np.inf) < _FRESH
        sizes = (sign * scale * abs(sampler.near(0.3)) for scale in _SCALES * (not is_costly) for sign in (1, -1))
        points = (sampler.inside(x, "far") for x in sizes)
        return [self.comparator.look(point, careful=False) for point in points if point]

    def _disturbed(self, repair: Repair, *, generic: bool) -> Iterator[Point]:
        """The points that agreed, and at which a repair changes the claim."""
        for result in (*self.run.results, *self._at_other_scales):
            if isinstance(result, Compared) and not result.dispute and (result.point.generic or not generic):
                value, error = result.claim
                yield from [result.point] if (abs(repair(result.point, value) - value) > error).any() else ()

    def holds(self, repair: Repair | None = None, ignored: np.ndarray | None = None, *, generic: bool = False) -> int:
        """At how many fresh points the repaired claim agrees; 0 unless it does at all of them, at the old ones
        that failed, and at those that agreed.

        A `generic` repair is not expected to hold at kinks.
        """
        for point, claim, truth, tolerance in self.wrong:  # most guesses are far out, which costs no call to see
            if repair and (abs(repair(point, claim) - truth) > 100 * tolerance + 1e-3 * abs(claim - truth)).any():
                return 0
        comparator = altered(self.comparator, repair, ignored)
        old, agreed = [r.point for r in self.results if r.point.generic or not generic][:2], 0
        if not old or any(comparator.compare_at(point).fails for point in old):
            return 0
        if repair and any(comparator.compare_at(point).fails for point in self._disturbed(repair, generic=generic)):
            return 0
        for result in map(comparator.compare_at, self._fresh):
            if result.fails:
                return 0
            agreed += isinstance(result, Compared)
        return agreed if agreed >= 2 else 0


def fit(x: np.ndarray, y: np.ndarray, tolerance: np.ndarray) -> tuple[float, float] | None:
    """The c, and its error, for which y = c x within the tolerance; None if there is none."""
    usable = np.isfinite(x + y + tolerance)
    x, y, tolerance = x[usable], y[usable], tolerance[usable]
    if not x.any():
        return None
    sharpness = abs(x) / tolerance
    tolerance = tolerance * max(1, abs(np.median((y / x)[sharpness >= 0.1 * sharpness.max()])))
    # A column that differences measured on its own lacks the hand formula's noise in its tolerance.
    for hidden in (0, 1e-6 * (abs(y) + np.median(abs(y))), 1e-6 * abs(y).max()):
        bar = tolerance + hidden
        scale = (abs(x) / bar).max()
        a, b = x / bar / scale, y / bar / scale
        c = float(a @ b / (a @ a))
        if (abs(y - c * x) <= 4 * bar).all():
            return c, float(1 / scale)
    return None
