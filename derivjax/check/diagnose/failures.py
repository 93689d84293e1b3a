"""What a diagnosis knows of a failed claim, and the test that a repair must pass before it is stated."""

from collections.abc import Iterator, Sequence

import numpy as np

from derivjax.check.caching import cached_property
from derivjax.check.compare.comparator import Comparator, Effort
from derivjax.check.compare.results import Compared, PointResult
from derivjax.check.compare.tables import ALL_COLUMNS, Table
from derivjax.check.diagnose.factors import Factors
from derivjax.check.diagnose.hypothesis import Hypothesis, Repair
from derivjax.check.engine.discrepancy import stacked
from derivjax.check.engine.record import Record
from derivjax.check.problem.analytic import Answer
from derivjax.check.problem.kinds import Part
from derivjax.check.problem.space import Point

_EVERY_COLUMN = 512  # up to so many are all measured once, to describe the wrong ones
_SCALES = (1e-5, 1e-2, 1e2)  # times the example
_FRESH = 12  # points on which a repair is tried; a third as many where each is costly


def _has_few_points(record: Record) -> bool:
    return record.options.points is not None and record.options.points < _FRESH


def table_at(point: Point, record: Record, wanted: Sequence[int] = (), *, by_autodiff: bool = True) -> Table:
    """At any point. Differences measure the `wanted` columns, and all others if they are few."""
    comparator, kind = record.comparator, record.problem.kind
    truth = np.full(kind.shape, np.nan)
    if comparator.exact and by_autodiff:
        truth = comparator.exact(point).copy()
    error = record.problem.f.eps**0.5 * (abs(truth) + np.median(abs(truth)))
    if kind.shape[1] <= ALL_COLUMNS and not _has_few_points(record):
        wanted = range(kind.shape[1])
    for column in wanted:
        if kind.order and not np.isfinite(truth[:, column]).all():
            truth[:, column], error[:, column] = comparator.differences.column(point, column)
    rtol = max(record.options.rtol, 1e-5 if point.narrow else 0)
    table = Table(point, comparator.claim(point), truth, error + rtol * abs(truth) + 1e-300)
    measure_the_rest(table, record)
    return table


def measure_the_rest(table: Table, record: Record) -> None:
    """Fills in the columns that are not known yet: roughly, and only if that is cheap."""
    kind, columns = record.problem.kind, np.flatnonzero(np.isnan(table.truth).all(0))
    is_cheap = kind.order == 1 and ALL_COLUMNS < kind.shape[1] <= _EVERY_COLUMN and not record.options.points
    if is_cheap and len(columns):
        table.truth[:, columns], error = record.comparator.differences.rough_columns(table.point, columns)
        if record.coverage:
            eps = record.coverage.eps
        else:
            eps = record.problem.f.eps
        table.tolerance[:, columns] = error + max(record.options.rtol, eps**0.5) * abs(table.claim).max()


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
    """`results`, `tables` and `wrong` are those of the record's `Discrepancy`. In a backward pass with taps, only the
    first wrong tap is judged, since every later one inherits its error."""

    def __init__(self, record: Record) -> None:
        discrepancy = record.discrepancy
        assert discrepancy
        self.record, self.comparator, self.sampler = record, record.comparator, record.sampler
        self.kind, self.is_widespread = record.problem.kind, discrepancy.is_widespread
        self.results, self.tables, self.wrong = discrepancy.results, discrepancy.tables, discrepancy.wrong
        self.ignored = np.zeros(self.kind.shape, bool)
        self.limits: list[str] = []  # lines on what a diagnosis could not search
        self._first = discrepancy.first
        wrong_paths = {part.path for part in self._parts_with(self.mask)}
        wrong_taps = [tap for tap in record.problem.claim.taps if tap in wrong_paths]
        if wrong_taps:
            self._judge_only(self.entries_of([part for part in self.kind.parts if part.path == wrong_taps[0]]))
        self.judged_parts, self.wrong_parts = self._parts_with(~self.ignored), self._parts_with(self.mask)
        if not self.wrong:
            self.wrong_parts = self._parts_with(self._wrong_uphill())

    def _wrong_uphill(self) -> np.ndarray:
        """The entries of each array that differed when it alone moved, though none of its entries does on its own."""
        entries = np.zeros(self.kind.shape, bool)
        for result in self.results:
            if result.dispute and not result.dispute.reading.has_random_signs:
                entries[:, result.dispute.reading.columns] = True
        return entries

    def _parts_with(self, entries: np.ndarray) -> list[Part]:
        return [part for part in self.kind.parts if entries[part.block].any()]

    def entries_of(self, parts: Sequence[Part]) -> np.ndarray:
        entries = np.zeros(self.kind.shape, bool)
        for part in parts:
            entries[part.block] = True
        return entries

    @property
    def path(self) -> str:
        """That of the first wrong array."""
        return self.wrong_parts[0].path if self.wrong_parts else ""

    @cached_property
    def factors(self) -> Factors:
        return Factors.of(self.record.problem.claim)

    def _judge_only(self, kept: np.ndarray) -> None:
        self.comparator, self.ignored = altered(self.comparator, ignored=~kept), ~kept
        wrong = [table._replace(tolerance=np.where(kept, table.tolerance, np.inf)) for table in self.wrong]
        self.wrong = [table for table in wrong if table.excess.max() > 1]
        self.results = [result for result in self.results if any(result.point is table.point for table in self.wrong)]

    @property
    def first(self) -> Compared:
        """The failure that shows the mistake best."""
        shown = (result for result in self.results if self.wrong and result.point is self.wrong[0].point)
        return next(shown, self._first)

    @property
    def mask(self) -> np.ndarray:
        """The entries that were seen to be wrong. Beside a gross error, one that is barely out does not count."""
        mask = np.zeros(self.kind.shape, bool)
        for table in [table for table in self.wrong if table.point.ordinary] or self.wrong:
            excess = table.excess
            mask |= excess > np.clip(excess.max() / 1e4, 1, 100)
        return mask

    def stacked(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The claim, the truth and the tolerance at each failing point."""
        return stacked(self.wrong)

    @cached_property
    def _fresh(self) -> list[Point]:
        """Points that no repair was fitted to: ordinary ones, and some like those that failed."""
        record, sampler = self.record, self.sampler
        if self.comparator.exact and not record.problem.is_large:
            count = _FRESH
        else:
            count = _FRESH // 3
        count = min(count, max(2, record.options.points or _FRESH))
        failing = [result.point for result in reversed(self.results) if result.point.generic][: count // 3]
        alike = [sampler.inside(sampler.near(1e-2, point.x), point.kind, narrow=point.narrow) for point in failing]
        return [*filter(None, alike), *sampler.ordinary(count - len(failing))]

    @cached_property
    def _at_other_scales(self) -> list[PointResult]:
        """A run that fails early has not been there, where another branch of the claim may be right."""
        if self.record.problem.is_large or _has_few_points(self.record):
            return []
        sampler = self.sampler
        points = (sampler.inside(sign * scale * abs(sampler.near(0.3)), "far") for scale in _SCALES for sign in (1, -1))
        return [self.comparator.compare_at(point, Effort.SCREEN) for point in points if point]

    def _changed_by(self, repair: Repair, *, generic: bool) -> Iterator[Point]:
        """The points that agreed, and at which a repair changes the claim."""
        for result in (*self.record.results, *self._at_other_scales):
            if not isinstance(result, Compared) or result.dispute or (generic and not result.point.generic):
                continue
            value, error = result.claim
            if (abs(repair(result.point, value) - value) > error).any():
                yield result.point

    def _is_far_out(self, repair: Repair) -> bool:
        """Most guesses are, which costs no call to see."""
        for point, claim, truth, tolerance in self.wrong:
            if (abs(repair(point, claim) - truth) > 100 * tolerance + 1e-3 * abs(claim - truth)).any():
                return True
        return False

    def points_that_confirm(self, hypothesis: Hypothesis) -> int:
        """At how many fresh points the repaired claim agrees; 0 unless it does at all of them, at the old ones that
        failed, and at those that agreed."""
        repair, ignored, generic = hypothesis.repair, hypothesis.ignored, hypothesis.is_for_smooth_points
        failed = [result.point for result in self.results if result.point.generic or not generic][:2]
        if not failed or (repair and self._is_far_out(repair)):
            return 0
        comparator = altered(self.comparator, repair, ignored)
        if any(comparator.compare_at(point).fails for point in failed):
            return 0
        if repair and any(comparator.compare_at(point).fails for point in self._changed_by(repair, generic=generic)):
            return 0
        return confirm(comparator, self._fresh)


def confirm(repaired: Comparator, points: Sequence[Point]) -> int:
    """At how many of these points a repaired claim agrees; 0 if it fails at any, or if fewer than two can tell."""
    agreed = 0
    for point in points:
        result = repaired.compare_at(point)
        if result.fails:
            return 0
        if isinstance(result, Compared) and not result.dispute:
            agreed += 1
    return agreed if agreed >= 2 else 0
