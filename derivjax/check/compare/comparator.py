"""Compares a claim with the references at one point."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from derivjax.check.caching import cached_property
from derivjax.check.compare import nonfinite
from derivjax.check.compare.profile import Profile
from derivjax.check.compare.results import Compared, Comparison, LeftOut, Misshapen, PointResult, compare
from derivjax.check.compare.tolerance import SAFETY, Cost, ErrorBar, Evaluation, beside_differences
from derivjax.check.errors import Mismatch
from derivjax.check.jaxpr.primitives import eps_of
from derivjax.check.problem.analytic import Answer
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.reasons import Reason
from derivjax.check.references.autodiff import Autodiff
from derivjax.check.references.directions import Differences
from derivjax.check.references.estimate import Estimate, NoiseModel, Reading
from derivjax.check.references.exact import Exact
from derivjax.check.references.subgradients import Neighbours, Selections

Hand = Callable[[Point], Answer]

_DIRECTIONS = 12  # sampled around a point before a claim fails there; a piece of f that fills a third is then seen


class Effort(enum.IntEnum):
    SCREEN = 0  # measures nothing at the point. Agreement is final, but a difference is only a hint
    SETTLE = 1  # measures whatever it takes to make a difference certain
    MEASURE = 2  # measures every term even where the two agree, to learn the resolution


def _claim_of(hand: Hand, shape: tuple[int, int], point: Point) -> np.ndarray:
    try:
        return hand(point).claim
    except Mismatch:
        return np.full(shape, np.nan)


@dataclass(frozen=True)
class Comparator:
    problem: Problem
    hand: Hand  # the user's, or one that a diagnosis has repaired
    exact: Exact | None
    differences: Differences
    selections: Selections | None
    profile: Profile

    @staticmethod
    def of(problem: Problem, exact: Exact | None, rtol: float, seed: int) -> "Comparator":
        claim = functools.partial(_claim_of, problem.hand, problem.kind.shape)
        profile = Profile(problem, exact, claim, rtol, seed)
        selections = None
        if isinstance(exact, Autodiff):
            selections = Selections(exact)
        return Comparator(
            problem, problem.hand, exact, Differences(problem, profile.ordinary_point), selections, profile
        )

    def with_hand(self, hand: Hand) -> "Comparator":
        return dataclasses.replace(self, hand=hand)

    def with_noise(self, noise: NoiseModel | None) -> "Comparator":
        return dataclasses.replace(self, differences=self.differences.with_noise(noise))

    def claim(self, point: Point) -> np.ndarray:
        """The hand derivative's claim; NaN if it has the wrong shape."""
        return _claim_of(self.hand, self.problem.kind.shape, point)

    @property
    def can_use_differences(self) -> bool:
        """They give the slope of the values, which is not what a reference that obeys `stop_gradient` means."""
        return self.problem.kind.order > 0 and not (self.exact and self.exact.heeds_stops)

    def compare_at(
        self, point: Point, effort: Effort = Effort.SETTLE, preferred: np.ndarray | None = None
    ) -> PointResult:
        """`preferred` marks the columns to try first, where not all can be tried."""
        try:
            answer = self.hand(point)
        except Mismatch as mismatch:
            return Misshapen(point, mismatch.with_traceback(None))
        if not np.isfinite(answer.claim).all():
            return nonfinite.judge(self.problem, point, answer, self.claim, self.exact)
        at_point = _AtPoint(self, point, answer, preferred)
        if effort is Effort.SETTLE:
            screened = at_point.result(Effort.SCREEN)
            if not (isinstance(screened, Compared) and screened.dispute):
                return screened
        return at_point.result(effort)

    def differences_refute_autodiff(self, point: Point, comparison: Comparison) -> bool:
        """Whether the values of f contradict autodiff, in the entry where that differs most from the claim."""
        if not (self.exact and self.can_use_differences):
            return False
        row, column = comparison.worst
        autodiff = np.nan_to_num(comparison.reading.estimate.value, posinf=0, neginf=0)
        estimate = beside_differences(self.profile, point, Estimate(autodiff, comparison.tolerance))
        if _is_agreement(compare(estimate, self.differences.central(point, np.array([column]), autodiff, row))):
            return False
        reading = self.differences.measured(point, np.array([column]), self.exact, 0.0, row)
        excess = compare(estimate, reading).excess
        return bool(excess[row if reading.rows is None else 0] > 1)


class _Band(NamedTuple):
    """Columns that move together."""

    differences: Differences
    columns: np.ndarray


class _AtPoint:
    """One comparison in progress. What a screen has computed is kept, in case a difference must be settled."""

    def __init__(self, comparator: Comparator, point: Point, answer: Answer, preferred: np.ndarray | None) -> None:
        self._comparator, self._problem, self._exact = comparator, comparator.problem, comparator.exact
        self._point, self._answer, self._preferred = point, answer, preferred
        self._bar = ErrorBar(Evaluation(comparator.profile, point, answer, comparator.claim))
        self._effort = Effort.SCREEN
        self._bands: list[_Band] | None = None
        self._agreeing_bands: dict[int, Comparison] = {}

    @property
    def _most_cost(self) -> Cost:
        if self._effort is Effort.SCREEN:
            return Cost.ONCE
        return Cost.EACH_POINT

    def result(self, effort: Effort) -> Compared | LeftOut:
        self._effort = effort
        is_rounding_negligible = self._problem.iterates and self._problem.mode.wide  # beside a solver's tolerance
        if effort is Effort.MEASURE:
            self._bar.add_all(Cost.ONCE if is_rounding_negligible else Cost.EACH_POINT)
        if self._may_be_on_a_kink():
            return self._result_at_special_point()
        return self._result_given(self._truth())

    def _compared(self, comparisons: list[Comparison], remark: str | None = None) -> Compared:
        is_measured = self._effort is Effort.MEASURE
        return Compared(self._point, self._bar.claim, comparisons, is_measured, self._answer.eps, remark)  # pyright: ignore[reportArgumentType]

    def _compare(self, reading: Reading, most: Cost) -> Comparison:
        """Widens the error bar until the two agree, or no term of this cost is left."""
        while True:
            comparison = compare(self._bar.claim_beside(reading), reading)
            if not (comparison.differs and self._bar.add_next(most)):
                return comparison

    @cached_property
    def _exact_value(self) -> np.ndarray:
        assert self._exact
        return self._exact(self._point)

    def _truth(self) -> Estimate | None:
        """Far out, autodiff's own formulas may leave the range of floats, and then it does not know."""
        if self._exact is None:
            return None
        value = self._exact_value
        if self._effort is Effort.SCREEN or self._point.ordinary:
            return Estimate(value, np.broadcast_to(0.0, value.shape))
        flags = self._exact.flags(self._point)
        is_lost = np.full(value.shape, "overflow" in flags)
        if "underflow" in flags and self._comparator.can_use_differences:
            is_lost |= self._exact.rests_on_underflow(self._point, value)
        return Estimate(value, np.where(is_lost, np.inf, 0.0))

    def _result_given(self, truth: Estimate | None, *, is_autodiff_wrong: bool = False) -> Compared | LeftOut:
        """Compares with the exact reference, and with finite differences unless that one is enough."""
        comparisons = []
        if truth:
            entrywise = self._compare(Reading(truth, "exact"), self._most_cost)
            if not entrywise.differs:
                comparisons.append(entrywise)
            elif self._effort > Effort.SCREEN and self._comparator.differences_refute_autodiff(self._point, entrywise):
                is_autodiff_wrong = True
            else:
                return self._compared([entrywise])
        is_all_known = bool(comparisons) and bool(comparisons[0].known.all())
        if self._needs_differences(is_all_known):
            comparisons += self._by_differences(is_second_opinion=is_all_known)
        if not any(comparison.known.any() for comparison in comparisons):
            return LeftOut(self._point, Reason.NO_REFERENCE)
        if truth and self._is_contradicted(truth, comparisons[-1]):
            is_autodiff_wrong = True
        return self._compared(comparisons, "autodiff" if is_autodiff_wrong and self._problem.kind.order else None)

    def _is_contradicted(self, autodiff: Estimate, last: Comparison) -> bool:
        """Whether autodiff is not finite, or differs from the same reading that the claim differs from."""
        if not np.isfinite(autodiff.value).all():
            return True
        error = self._bar.claim_beside(last.reading).error
        return last.differs and compare(Estimate(autodiff.value, error), last.reading).differs

    def _needs_differences(self, is_all_known: bool) -> bool:
        """They are the only reference, or they test what a claim may share with autodiff: a mistake of JAX's own."""
        if not self._comparator.can_use_differences:
            return False
        if not (self._exact and self._exact.is_elementary and is_all_known):
            return True
        return self._effort is Effort.MEASURE or not (self._point.generic or self._problem.is_huge)

    def _by_differences(self, *, is_second_opinion: bool) -> Iterator[Comparison]:
        """One comparison for each band of columns, up to the first that differs."""
        is_measuring = self._effort is Effort.MEASURE and not is_second_opinion
        if self._bands is None:
            differences = self._comparator.differences
            bands = differences.bands(self._point, self._bar.claim, self._preferred, few=is_measuring)
            self._bands = [*(_Band(differences, columns) for columns in bands), *self._uphill_bands(bands)]
        for number, band in enumerate(self._bands):
            if is_measuring:
                comparison = self._compare(self._measured_difference(band), self._most_cost)
            else:
                comparison = self._agreeing_bands.get(number) or self._cheapest_comparison(band)
            yield comparison
            if comparison.differs:
                return
            self._agreeing_bands[number] = comparison

    def _uphill_bands(self, bands: list[np.ndarray]) -> list[_Band]:
        """For one array of a gradient, if only values with the digits of half precision or TF32 can test it."""
        kind, point = self._problem.kind, self._point
        is_coarse = self._exact is None and max(self._problem.f.eps, self._answer.eps) > eps_of(np.float32)
        is_gradient = kind.order == 1 and kind.shape[0] == 1 and kind.columns is not None
        if not (is_coarse and is_gradient and bands and point.ordinary and point.generic):
            return []
        span = kind.parts[point.rng().integers(len(kind.parts))].column.span
        columns = np.concatenate(bands)
        columns = columns[(span.start <= columns) & (columns < span.stop)]
        return [_Band(self._comparator.differences.uphill(self._answer.claim[0]), columns)] if columns.size else []

    def _cheapest_comparison(self, band: _Band) -> Comparison:
        """A central difference; if that does not agree, a fitted slope; if neither does, a measured one."""
        differences, columns = band
        comparison = self._compare(differences.central(self._point, columns, self._answer.claim), Cost.ONCE)
        if not _is_agreement(comparison) and self._effort is Effort.SCREEN:
            comparison = self._compare(differences.fitted(self._point, columns), Cost.ONCE)
        if not _is_agreement(comparison) and self._effort > Effort.SCREEN:
            comparison = self._compare(self._measured_difference(band), Cost.EACH_POINT)
        return comparison

    def _measured_difference(self, band: _Band) -> Reading:
        return band.differences.measured(self._point, band.columns, self._comparator.claim, self._answer.eps)

    def _may_be_on_a_kink(self) -> bool:
        """Whether the derivative must be sampled around the point. For a value, or for millions of entries, that waits
        until the two differ."""
        if self._point.generic:
            return False
        if self._problem.kind.order == 0 or self._problem.is_huge:
            return self._effort > Effort.SCREEN
        return True

    def _result_at_special_point(self) -> Compared | LeftOut:
        """On a zero or a tie, autodiff takes some side or none. It is trusted only as far as nearby slopes agree."""
        self._bar.add_all(self._most_cost)  # with too small a bar, rounding would look like a kink
        is_derivative, is_screen = self._problem.kind.order > 0, self._effort is Effort.SCREEN
        if is_derivative:
            field = self._exact or self._comparator.claim
        else:
            field = self._gap
        directions = 1 if is_screen or self._problem.is_huge else _DIRECTIONS
        nearby = Neighbours(self._problem, self._point, field, self._bar.claim.error, directions)
        if is_derivative and not is_screen and nearby.jumps():
            return LeftOut(self._point, Reason.JUMP)
        if is_derivative and nearby.pieces > 1:
            comparisons = [compare(self._bar.claim, reading) for reading in self._subgradients(nearby)]
            return self._compared(comparisons, "kink")
        truth = self._truth()
        if truth is None:
            return self._result_given(None)
        centre = truth.value if is_derivative else self._gap(self._point)
        truth = Estimate(truth.value, truth.error + SAFETY * nearby.spread(centre))
        return self._result_given(truth, is_autodiff_wrong=not nearby.surround(centre))

    def _gap(self, point: Point) -> np.ndarray:
        """Two expressions need not agree exactly on a jump; there, only a gap that persists beside it counts."""
        assert self._exact
        return self._comparator.claim(point) - self._exact(point)

    def _subgradients(self, nearby: Neighbours) -> list[Reading]:
        """Entry by entry, the claim is tested only where so few pieces of f meet that all have been sampled."""
        point, selections = self._point, self._comparator.selections
        readings = nearby.along_the_kink()
        is_isolated = point.kind == "single" or (point.kind == "example" and nearby.pieces == 2)
        if self._problem.is_huge or not is_isolated:
            return readings
        also_allowed = []
        if selections and self._effort > Effort.SCREEN:
            also_allowed = selections(point)
        if self._exact and np.isfinite(self._exact_value).all():
            also_allowed.append(self._exact_value)
        # Without a jaxpr, there is no knowing whether the checker's own zero lies on one kink or on several.
        is_certain = selections is not None or point.kind == "example"
        return [*readings, nearby.across_the_kink(also_allowed, certain=is_certain)]


def _is_agreement(comparison: Comparison) -> bool:
    """A reading that is not finite, as when its step left the domain, is none."""
    value, error = comparison.reading.estimate
    return not comparison.differs and bool(np.isfinite(value + error).all())
