"""Samples one claim over many points: which points come next, how closely each is measured, and when to stop."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from derivjax.check import clock
from derivjax.check.compare.comparator import Effort
from derivjax.check.compare.results import Misshapen
from derivjax.check.engine.coverage import Coverage
from derivjax.check.engine.decide import GROSS, doubt_about, may_be_bias
from derivjax.check.engine.outcomes import Case, Unknown
from derivjax.check.engine.properties.matches_reference import MatchesReference
from derivjax.check.engine.record import ENOUGH_POINTS, Record
from derivjax.check.engine.runner import Runner
from derivjax.check.problem.call import Variation
from derivjax.check.problem.problem import LARGEST_BIAS, Size
from derivjax.check.problem.space import Point
from derivjax.check.reasons import Reason
from derivjax.check.sampling import scan, strategies
from derivjax.check.sampling.branches import Branches

_FAILURES_FOR_A_DIAGNOSIS = {Size.SMALL: 12, Size.LARGE: 4, Size.HUGE: 1}
_MEASURED_POINTS = {Size.SMALL: 3, Size.LARGE: 1, Size.HUGE: 0}  # in each type, as far as the budget allows
_MOST_ISOLATED_COLUMNS = 4


def sample_in_full(runner: Runner, matches: MatchesReference, variation: Variation) -> Record:
    """Tries the claim at every kind of point, as far as the budget goes."""
    record = _start(runner, matches, variation)
    resume(runner, record)
    return record


def _start(runner: Runner, matches: MatchesReference, variation: Variation) -> Record:
    record = runner.evidence.record_of(matches, variation)
    record.coverage = Coverage(matches.comparator, matches.options.rtol)
    record.pending = itertools.islice(_points(record, record.coverage), matches.options.points)
    return record


def resume(runner: Runner, record: Record) -> None:
    """Tries the points that are pending. If they show only what may be a solver's bias, looks for a gross error."""
    _try_pending_points(runner, record)
    if may_be_bias(record) and record.options.rtol < LARGEST_BIAS and not record.problem.iterates:
        options = dataclasses.replace(record.options, rtol=LARGEST_BIAS)
        tolerant = _start(
            runner, MatchesReference(record.problem, options, record.matches.calibration), record.variation
        )
        _try_pending_points(runner, tolerant)
        if not (tolerant.failures and tolerant.error > GROSS):
            runner.evidence.forget(tolerant)


def _try_pending_points(runner: Runner, record: Record) -> None:
    budget, coverage, cost_of_measuring = runner.budget, record.coverage, 0
    assert coverage
    record.cut_short = None
    for point in record.pending:
        effort, before = _effort(record, coverage, point, budget.allows_extra(cost_of_measuring)), budget.spent
        preferred = None
        if record.problem.kind.one_at_a_time:
            preferred = np.asarray(coverage.wanted.any(0))
        _try_case(runner, record, Case(record.variation, point, effort, preferred))
        if effort is Effort.MEASURE:
            cost_of_measuring = budget.spent - before
        if _has_enough_failures(record):
            break
        if budget.is_spent and _may_stop_early(runner, record, coverage):
            record.cut_short = budget.reason if record.tried != record.options.points else None
            break
        del point  # before the next is drawn
    record.close()


def _try_case(runner: Runner, record: Record, case: Case) -> None:
    """The outcome holds several arrays of the input's size, so it must not live on through the next case."""
    before = runner.budget.spent
    outcome = runner.test(record.matches, case)
    if isinstance(outcome, Unknown) and outcome.caveat.reason is Reason.LOST_DIGITS:
        runner.budget.refund(runner.budget.spent - before)


def _may_stop_early(runner: Runner, record: Record, coverage: Coverage) -> bool:
    """A diagnosis or a thin pass is worth more calls than the budget has, but not much more time."""
    if record.failures:
        return runner.budget.is_out_of_time and (len(record.failures) >= ENOUGH_POINTS or clock.is_late())
    return not record.has_few_points and (clock.is_over() or not coverage.doubt())


def _has_enough_failures(record: Record) -> bool:
    if not record.failures:
        return False
    if isinstance(record.failures[-1], Misshapen) or not record.options.explain:
        return True
    return len(record.failures) >= _FAILURES_FOR_A_DIAGNOSIS[record.problem.size]


def _effort(record: Record, coverage: Coverage, point: Point, is_affordable: bool) -> Effort:
    """Error bars are measured in full, even though the two sides agree, only to learn the resolution."""
    if record.problem.is_huge or not _is_worth_measuring(record, coverage, point, is_affordable):
        return Effort.SETTLE
    return Effort.MEASURE


def _is_worth_measuring(record: Record, coverage: Coverage, point: Point, is_affordable: bool) -> bool:
    if point.kind == "alone" or point.has_partial_probe:  # each is there to show entries that no other point does
        return True
    if not point.generic:
        return point.kind == "example" and record.options.points == 1
    if point.ordinary and not record.measured:
        return True
    if point.ordinary and is_affordable and record.measured[point.narrow] < _MEASURED_POINTS[record.problem.size]:
        return True
    if record.failures:
        return False
    if not coverage.seen.any():
        return not coverage.is_zero
    return point.ordinary and is_affordable and not record.problem.is_large and bool(coverage.wanted.any())


def _points(record: Record, coverage: Coverage) -> Iterator[Point]:
    """The table of strategies, and then the searches that start from what it has found."""
    sampler = record.sampler
    yield from strategies.points(sampler, strategies.STRATEGIES)
    generic = [result.point.x for result in record.results if result.point.generic]
    if not generic or any(failure.point.ordinary for failure in record.failures):
        return
    record.branches = Branches(sampler)
    yield from record.branches.points(generic)
    yield from scan.points(sampler, record.comparator.claim, generic[0])
    if record.problem.kind.columns:
        yield from _isolating_points(record, np.flatnonzero(coverage.hidden.any(0)))


def _isolating_points(record: Record, hidden_columns: np.ndarray) -> Iterator[Point]:
    """Points at which one input is not zero, so that its derivative is not lost in the rounding of f."""
    sampler = record.sampler
    for column in hidden_columns[:_MOST_ISOLATED_COLUMNS]:
        x = np.zeros(sampler.space.size)
        x[column] = sampler.near(0.3)[column]
        point = sampler.inside(x, "special")
        if point is not None:
            yield point._replace(kind="alone")


def sample_each_claim(runner: Runner, share: float) -> None:
    """Those of the base call, until one does not pass. They share the stage's calls equally."""
    base = runner.evidence.base
    for number, problem in enumerate(base.problems):
        own_share = share / len(base.problems)  # of the calls that were left when the stage began
        share_left = 1 - number * own_share
        runner.budget.start_claim(own_share / share_left)
        matches = MatchesReference(problem, runner.options, excuse=runner.calls.excuse)
        record = sample_in_full(runner, matches, base.variation)
        runner.evidence.calibrations[problem.claim.hand_name] = matches.calibration
        if record.failures or doubt_about(record):
            return
