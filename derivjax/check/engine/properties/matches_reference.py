"""The main property: at a point, the hand derivative equals the true one."""

import math
from typing import NamedTuple

import numpy as np

from derivjax.check import clock, display
from derivjax.check.compare.breakdown import MOST_STEPS, lies_beyond_breakdown
from derivjax.check.compare.comparator import Comparator, Effort
from derivjax.check.compare.results import Compared, LeftOut, NotFinite, PointResult
from derivjax.check.engine.calls import Excuse
from derivjax.check.engine.outcomes import Agrees, Case, Differs, Outcome, Unknown
from derivjax.check.engine.spec import Options
from derivjax.check.errors import RaisesUnderX64
from derivjax.check.frontends.jax import StaleCache, any_stale
from derivjax.check.problem.problem import LARGEST_BIAS, Problem
from derivjax.check.reasons import Caveat, Reason
from derivjax.check.references.autodiff import exact_reference
from derivjax.check.references.estimate import NoiseModel
from derivjax.check.references.exact import Exact
from derivjax.check.sampling.sampler import Sampler


class Calibration(NamedTuple):
    """What one call of a function has taught, which need not be learned again at another size."""

    is_opaque: bool = False  # whether its framework cannot differentiate it
    is_autodiff_refuted: bool = False  # whether it can, but wrongly, as through a bisection
    has_hidden_stops: bool = False  # whether it can, but only if it obeys the user's stops
    turns: float = math.inf  # of a solver's loops
    noise: NoiseModel | None = None

    @property
    def is_hidden(self) -> bool:
        """Whether autodiff misses some of the work. It may do so in silence, as beside a C++ extension."""
        return self.is_opaque or self.is_autodiff_refuted


class MatchesReference:
    """Where a `stop_gradient` parts autodiff from the slope of the values, the claim may be either, so long as it is
    the same one at every point. So there may be two comparators, and one that fails is dropped."""

    def __init__(
        self, problem: Problem, options: Options, calibration: Calibration | None = None, excuse: Excuse | None = None
    ) -> None:
        self.problem, self.options, self._excuse = problem, options, excuse
        self.sampler = Sampler(problem, options.seed)
        self.calibration = calibration or Calibration()
        self._has_failed = False
        if self.calibration.is_opaque:
            exact = None
        else:
            exact = exact_reference(problem)
        self.comparators = [self._comparator_for(exact)]
        if calibration is None:
            has_hidden_stops = exact is None and self._has_autodiff_with_stops()
            self.calibration = Calibration(
                exact is None, self._is_autodiff_refuted(), has_hidden_stops, problem.turns_at_example()
            )
        if self.calibration.is_autodiff_refuted:
            self.comparators = [self._comparator_for(None)]
        if exact:
            may_have_stops = exact.has_stops
        else:  # at another call than the base, an option may have turned some on
            may_have_stops = self.calibration.has_hidden_stops or (
                not self.calibration.is_opaque and self._has_autodiff_with_stops()
            )
        if may_have_stops and problem.claim.may_stop:
            obeying = exact_reference(problem, heeds_stops=True)
            if obeying and not self._cuts_off_an_input(exact, obeying):
                self.comparators.append(self._comparator_for(obeying))
        self.has_two_meanings = len(self.comparators) > 1

    def _comparator_for(self, exact: Exact | None) -> Comparator:
        comparator = Comparator.of(self.problem, exact, self.options.rtol, self.options.seed)
        return comparator.with_noise(self.calibration.noise)

    @property
    def comparator(self) -> Comparator:
        return self.comparators[0]

    def _has_autodiff_with_stops(self) -> bool:
        """As for a step of a power iteration that works in place under `no_grad`."""
        if self.problem.arguments.framework.can_trace or not self.problem.claim.is_operation:
            return False
        return exact_reference(self.problem, heeds_stops=True) is not None

    def _cuts_off_an_input(self, exact: Exact | None, obeying: Exact) -> bool:
        """Whether the stops leave no gradient at all for an array that needs one, and on which f depends. Without the
        `exact` reference every array counts, since a stop may then be only the way out to NumPy."""
        kind = self.problem.kind
        parts = [part for part in kind.parts if exact is None or part.name in self.problem.claim.marked]
        point = self.comparator.profile.ordinary_point() if parts and kind.columns else None
        if point is None:
            return False
        stopped = obeying(point)
        slope = exact(point) if exact else np.ones(kind.shape)
        return any(np.nan_to_num(slope[part.block]).any() and not stopped[part.block].any() for part in parts)

    def _is_autodiff_refuted(self) -> bool:
        """Whether it is wrong at an ordinary point. To show that again at each point would cost a measurement."""
        comparator = self.comparator
        if not (comparator.exact and comparator.can_use_differences):
            return False
        if self.problem.is_large and self.problem.arguments.framework.can_trace:  # a jaxpr hides no kernel
            return False
        point = comparator.profile.ordinary_point()
        result = point and comparator.compare_at(point, Effort.SCREEN)
        if not (isinstance(result, Compared) and result.entrywise and result.entrywise.differs):
            return False
        return comparator.differences_refute_autodiff(result.point, result.entrywise)

    def obeying_stops(self) -> "MatchesReference":
        """A fresh one, with only the reference that obeys `stop_gradient`."""
        other = MatchesReference(self.problem, self.options, self.calibration)
        del other.comparators[:-1]
        return other

    def category(self, case: Case) -> None:
        return None

    def test(self, case: Case) -> Outcome:
        assert case.point
        is_confirmed = not self.problem.has_costly_calls
        if is_confirmed:
            self.problem.confirm(case.point)
        result = self._by_any_comparator(case)
        if result.fails and not (is_confirmed or self._has_failed):
            self.problem.confirm(case.point)
        if isinstance(result, LeftOut):
            return Unknown(Caveat(result.reason), result)
        if result.fails:
            return self._failure(result)
        assert isinstance(result, Compared)
        if result.dispute:
            return Unknown(Caveat(Reason.AMBIGUOUS_KINK), result)
        self._calibrate(result)
        return Agrees(result)

    def _by_any_comparator(self, case: Case) -> PointResult:
        first = self._compare(self.comparator, case, case.effort)
        if len(self.comparators) == 1 or self._has_failed:
            return first
        second = self._compare(self.comparators[1], case, case.effort if first.fails else Effort.SETTLE)
        if first.fails and not second.fails:
            del self.comparators[0]
            return second
        if second.fails and not first.fails:
            del self.comparators[1]
        return first

    def _compare(self, comparator: Comparator, case: Case, effort: Effort) -> PointResult:
        assert case.point
        result = comparator.compare_at(case.point, effort, case.preferred)
        if result.fails and self.problem.converges_slowly(case.point, self.calibration.turns):
            return LeftOut(case.point, Reason.SLOW_CONVERGENCE)
        if self._has_failed or not (isinstance(result, Compared) and result.fails):  # one certain failure is enough
            return result
        is_slight = result.dispute is not None and result.dispute.relative_error < LARGEST_BIAS
        if self.problem.iterates and (is_slight or clock.is_slow()):  # the search is costly, and seeks a large gap
            return result
        steps = min(MOST_STEPS, self.options.points or MOST_STEPS)
        if lies_beyond_breakdown(comparator, result, steps):
            return LeftOut(case.point, Reason.LOST_DIGITS)
        return result

    def _failure(self, result: PointResult) -> Outcome:
        self._require_sound_mode(result)
        caveat = None
        if self._excuse and not self._has_failed:
            caveat = self._excuse(result)
        if caveat:
            return Unknown(caveat)
        self._has_failed = True
        return Differs(result)

    def _require_sound_mode(self, failure: PointResult) -> None:
        """Raises, so that the check starts again, if turning on x64 may have caused the failure."""
        problem, mode = self.problem, self.problem.mode
        if not mode.switched:
            return
        is_traced = problem.f.program and problem.hand.program  # a trace has been searched for stale arrays already
        if mode.exposed and not (mode.cleared or is_traced or self._has_failed) and any_stale():
            raise StaleCache
        if isinstance(failure, NotFinite) and failure.raised:
            raise RaisesUnderX64(display.exception(failure.raised))

    def _calibrate(self, result: Compared) -> None:
        """Keeps the least noise that has been measured, so that a kink beside one point loosens no screen."""
        if not (result.is_measured and result.point.ordinary and result.point.generic):
            return
        order, known = self.problem.kind.order, self.calibration.noise
        found = next((c.reading.noise_model for c in result.comparisons if c.reading.noise_model), None)
        if found and (known is None or found.relative / found.step**order < known.relative / known.step**order):
            self.calibration = self.calibration._replace(noise=found)
            self.comparators[0] = self.comparator.with_noise(found)
