"""Judges a claim at one point, with both witnesses."""

import copy
import functools
from collections.abc import Callable, Iterator

import numpy as np

from derivjax.check.excuses import Excuses
from derivjax.check.kinks import Conventions, Neighbourhood, Violation
from derivjax.check.layout import Mismatch
from derivjax.check.outcome import Outcome
from derivjax.check.points import Sampler
from derivjax.check.rounding import Rounding, safety
from derivjax.check.slopes import Slopes
from derivjax.check.space import Point
from derivjax.check.subject import Reference, Subject

Repair = Callable[[Point, np.ndarray], np.ndarray]


class AutodiffErrs(Exception):
    """The first witness is wrong at an ordinary point, and so cannot be trusted anywhere."""


def _values(subject: Subject, point: Point) -> np.ndarray:
    return subject.f(point.x)[:, None]


def _claim(subject: Subject, point: Point) -> np.ndarray:
    try:
        return subject.form.project(subject.hand(point).claim)
    except Mismatch:
        return np.full(subject.form.shape, np.nan)


def _is_last_digits(gap: np.ndarray, truth: np.ndarray, unit: float) -> bool:
    return bool(abs(gap).max() < safety(unit) * unit * abs(truth).max())


class Judge:
    def __init__(self, sampler: Sampler, reference: Reference | None, rtol: float, least_unit: float = 0.0) -> None:
        self.sampler, self.reference = sampler, reference
        self.subject, self.form = sampler.subject, sampler.subject.form
        self.hasty = False  # whether the verdict is settled, so that costly second looks are dropped
        self.ignored = np.zeros(self.form.shape, bool)
        self._repair: Repair = lambda point, claim: claim
        self._least_unit = max(self.subject.unit, least_unit)
        self._exact = reference or (functools.partial(_values, self.subject) if self.form.order == 0 else None)
        self._rtol = rtol
        self.slopes = Slopes(sampler)

    @functools.cached_property
    def rounding(self) -> Rounding:
        truth = self._exact or functools.partial(_claim, self.subject)
        return Rounding(self.sampler, self.reference, truth, self._rtol)

    @functools.cached_property
    def _conventions(self) -> Conventions | None:
        return self.reference and Conventions(self.reference, self.sampler.point(self.sampler.example, "example"))

    def variant(self, repair: Repair | None = None, ignored: np.ndarray | None = None) -> "Judge":
        """A judge of the claim as repaired, or of only some of its entries."""
        other = copy.copy(self)
        other.rounding, other._repair = self.rounding, repair or self._repair
        other.ignored = self.ignored if ignored is None else self.ignored | ignored
        return other

    def _claim(self, point: Point) -> np.ndarray:
        return self._repair(point, _claim(self.subject, point))

    def __call__(self, point: Point, *, sweep: bool = False) -> Outcome:
        """With `sweep`, the second witness is heard at length."""
        try:
            answer = self.subject.hand(point)
        except Mismatch as mismatch:
            return Outcome(point, "misshapen", np.zeros(self.form.shape), mismatch=mismatch.with_traceback(None))
        given = self.form.project(answer.claim)
        claim = np.where(self.ignored, 0, self._repair(point, given))
        given_unit = self.subject.arguments.unit if point.narrow else 0
        unit = max(self._least_unit, answer.unit, self.rounding.hidden_unit, given_unit)
        if not np.isfinite(claim).all():
            truth = self._exact(point) if self._exact else None
            return self._excuses.nonfinite(
                Outcome(point, "nonfinite", claim, truth, raised=answer.raised), answer, unit
            )
        if self._exact:
            outcome = self._by_autodiff(point, claim, given, unit, sweep)
        else:
            outcome = self._by_slopes(point, claim, unit, sweep)
        outcome.unit = unit
        if outcome.fails and not point.ordinary and self._excuses.overflows(point, answer, unit):
            return Outcome(point, "skipped", claim, remark="overflow")
        return outcome

    @property
    def _excuses(self) -> Excuses:
        return Excuses(self.sampler, self.reference, self._claim)

    def _by_autodiff(self, point: Point, claim: np.ndarray, given: np.ndarray, unit: float, sweep: bool) -> Outcome:
        assert self._exact
        truth, rounding = self._exact(point), self.rounding
        known = np.isfinite(truth) | self.ignored
        tolerance = np.where(self.ignored | ~known, np.inf, rounding.floor(point, truth, unit))
        if not np.array_equal(claim, given):  # a repair is no more exact than what it takes away
            tolerance = tolerance + max(1e-10, 8 * unit) * np.fmax(abs(claim - given), 0) * ~self.ignored
        apart = lambda: abs(claim - np.where(known, truth, 0)) > tolerance
        measured = point.ordinary or bool(apart().any())
        if measured:
            tolerance = tolerance + np.where(known, rounding.of_reference(point, unit, 2), 0)
        if apart().any() and not (self.hasty and point.kind != "far" and rounding.is_gross(claim - truth, tolerance)):
            again = rounding.second_look(point, unit, 2 if self.hasty else 8)
            tolerance = tolerance + again + rounding.of_hand(point, self._claim, unit)
        slight = abs(claim - truth) < (1e-5 if self.hasty else 0.02) * np.maximum(abs(claim), rounding.typical)
        if apart().any() and slight[apart()].all():
            tolerance = tolerance + rounding.hidden(point, self._claim, claim, unit)
        differs = bool(apart().any())
        if differs and point.narrow and self.subject.mode.wide and _is_last_digits(claim - truth, truth, unit):
            return self(point._replace(narrow=False))  # narrow rounding may have settled a near tie otherwise
        outcome = Outcome(point, "differs" if differs else "agrees", claim, truth, tolerance, measured)
        if self.form.order == 0:
            return self._across_jump(outcome, unit) if differs and not point.generic else outcome
        if differs and self.hasty and point.generic:
            return outcome
        if differs or not known.all():
            return self._second_opinion(outcome, unit, sweep)
        if sweep or (self.subject.may_kink and not point.generic):
            return self._cross_examine(outcome, unit)
        return outcome

    def _across_jump(self, outcome: Outcome, unit: float) -> Outcome:
        """Values need not agree exactly on a jump: there, only a disagreement that persists on both sides counts."""
        point, space = outcome.point, self.sampler.space
        move = space.direction(min(100 * unit**0.5, 0.03) * space.reach(point.x), self.sampler.rng)
        beside = [self(point._replace(x=point.x + sign * move, kind="edge")) for sign in (1, -1)]
        return outcome if all(o.fails for o in beside) else Outcome(point, "skipped", outcome.claim)

    def _cross_examine(self, outcome: Outcome, unit: float) -> Outcome:
        """The hand derivative agrees with autodiff; do the function's values?"""
        point, claim = outcome.point, outcome.claim
        if not self.reference or self.reference.heeds_stops or self.hasty or outcome.tolerance is None:
            return outcome
        for columns in self.slopes.groups(point, claim, self._columns(), sweep=False):
            test = functools.partial(self.slopes.test, point, claim, outcome.tolerance, columns)
            if not test(hasty=True)[0].refutes or self.rounding.is_too_fast(point, self.reference, claim):
                continue
            allowance = outcome.tolerance + self.rounding.of_reference(point, unit, 4)
            reading, _ = self.slopes.test(point, claim, allowance, columns, hasty=False)
            nearby = functools.partial(Neighbourhood, self.sampler, point, self.reference, allowance, unit)
            if reading.refutes and not nearby().widen().is_kinked:
                if point.generic:
                    raise AutodiffErrs
                return Outcome(point, "differs", claim, tolerance=allowance, remark="autodiff", reading=reading)
        return outcome

    def _second_opinion(self, outcome: Outcome, unit: float, sweep: bool) -> Outcome:
        """Autodiff disagrees or is not finite, and errs more often than people think."""
        point, claim, truth, tolerance = outcome.point, outcome.claim, outcome.truth, outcome.tolerance
        assert self.reference and truth is not None and tolerance is not None
        known = np.isfinite(truth) | self.ignored
        if point.generic and known.all() and self.rounding.is_too_fast(point, self.reference, truth):
            return outcome  # differences would side with a claim that leaves the oscillation out
        if self.subject.may_kink or not known.all():
            slack = np.where(known, tolerance, self.rounding.floor(point, claim, unit))
            nearby = Neighbourhood(self.sampler, point, self.reference, slack, unit)
            if nearby.is_kinked or (not point.generic and not self.hasty and nearby.widen().is_kinked):
                return self._at_kink(nearby, claim) or Outcome(point, "agrees", claim, remark="kink")
            slight = (abs(claim - truth) <= tolerance + 1e-4 * np.maximum(abs(claim), self.rounding.typical)).all()
            if slight and not point.generic and nearby.is_known and nearby.surrounds(claim):
                return Outcome(point, "skipped", claim)  # a slight kink may hide in the drift of a steep slope
            if nearby.is_known and not nearby.surrounds(np.where(self.ignored, 0, truth)):
                if nearby.jumps:
                    return Outcome(point, "skipped", claim, remark="kink")
                known[:] = False
        if self.reference.heeds_stops:
            return outcome if known.all() else Outcome(point, "skipped", claim)
        if outcome.fails and known.any() and self.hasty:
            return outcome
        if outcome.fails and known.any():
            row, column = np.unravel_index(np.argmax(outcome.excess), claim.shape)
            test = lambda a: self.slopes.test(point, a, tolerance, np.array([column]), hasty=False, row=int(row))[0]
            if not test(np.nan_to_num(truth)).refutes or test(claim).refutes:
                return outcome
            known[:] = False
        judged = self.variant(ignored=known & known.all(0))._by_slopes(point, claim, unit, sweep)
        if judged.status == "agrees" and judged.tolerance is not None:
            judged.tolerance = np.where(known, tolerance, judged.tolerance)
        judged.remark = judged.remark or (None if judged.fails else "autodiff")
        return judged

    def _at_kink(self, nearby: Neighbourhood, claim: np.ndarray) -> Outcome | None:
        """None if the claim lies within the nearby slopes."""
        point = nearby.point
        violation = nearby.violation(claim, lambda: self._conventions(point) if self._conventions else [])
        if violation is None:
            return None
        if nearby.jumps:
            return Outcome(point, "skipped", claim, remark="kink")
        return Outcome(point, "differs", claim, violation=violation)

    def _columns(self) -> np.ndarray:
        return np.flatnonzero(~self.ignored.all(0))

    def _by_slopes(self, point: Point, claim: np.ndarray, unit: float, sweep: bool) -> Outcome:
        """Differences are the only witness. The hand derivative, which other points test, gives the nearby slopes."""
        allowance = np.where(self.ignored, np.inf, self.rounding.floor(point, claim, unit))
        allowance = allowance + self.rounding.of_hand(point, self._claim, unit)
        outcome = Outcome(point, "agrees", claim, tolerance=np.full(claim.shape, np.inf), measured=point.ordinary)
        outcome.own = allowance
        assert outcome.tolerance is not None
        hand = self._claim if point.generic and not point.ordinary and not self.hasty else None
        for columns in self.slopes.groups(point, claim, self._columns(), sweep=sweep):
            aligned = sweep and len(claim) == 1 and self.sampler.rng.random() < 0.5
            test = functools.partial(self.slopes.test, point, claim, columns=columns, aligned=aligned, hand=hand)
            reading, noticed = test(allowance, hasty=self.hasty)
            slight = abs(reading.claimed - reading.true) < 1e-3 * abs(reading.true) + 100 * reading.tolerance
            if reading.refutes and slight:
                hidden = self.rounding.hidden(point, self._claim, claim, unit)
                if (hidden > allowance).any():
                    allowance = allowance + hidden
                    reading, noticed = test(allowance, hasty=self.hasty)
            outcome.tolerance[:, columns], outcome.reading = noticed, reading
            if reading.refutes and not self.hasty and self.rounding.is_too_fast(point, self._claim, claim):
                return Outcome(point, "skipped", claim)
            if reading.refutes and slight and point.narrow and self.subject.mode.wide:
                return self(point._replace(narrow=False))  # narrow rounding may have settled a near tie otherwise
            if reading.refutes:
                outcome.status, outcome.tolerance, outcome.measured = "differs", allowance, False
                break
        if point.generic:
            return outcome
        nearby = Neighbourhood(self.sampler, point, self._claim, allowance, unit)
        if not (nearby.is_kinked or (outcome.fails and not self.hasty and nearby.widen().is_kinked)):
            return outcome
        found = self._at_kink(nearby, claim)
        if found and found.violation and point.kind != "single":
            found = next((o for p in self._isolated(point, found.violation) if (o := self(p)).fails), None)
        return found or Outcome(point, "agrees", claim, remark="kink")

    def _isolated(self, point: Point, violation: Violation) -> Iterator[Point]:
        """Points that keep only the kink in question. Where several meet, a sound rule such as relu'(0) = 0 may lie
        outside the nearby slopes, and without a jaxpr there is no telling it from a mistake."""
        space, moved = self.sampler.space, np.flatnonzero(violation.direction)
        shifted = 1.01 * point.x + 0.01 * np.median(space.sizes(point.x))  # ties survive, zeros do not
        candidates = [shifted]
        if len(moved) == 1 and self.form.columns and self.sampler.is_lone_kink(int(moved[0])):
            candidates.append(np.where(violation.direction, point.x, self.sampler.near(0.01, point.x)))
        return filter(None, (self.sampler.inside(x, "single") for x in candidates))
