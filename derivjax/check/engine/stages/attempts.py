"""Tries one variation of the call, at a few points."""

import contextlib
import dataclasses
import enum
from collections.abc import Sequence
from typing import NamedTuple

from derivjax.check.compare.results import LeftOut
from derivjax.check.engine import validity
from derivjax.check.engine.calls import Excuse, PreparedCall
from derivjax.check.engine.decide import may_be_bias
from derivjax.check.engine.evidence import UnknownCall
from derivjax.check.engine.outcomes import Agrees, Case, Differs, Rejected, Unknown
from derivjax.check.engine.properties.matches_reference import MatchesReference
from derivjax.check.engine.properties.runs import DerivativeRuns
from derivjax.check.engine.record import Record
from derivjax.check.engine.runner import Refuted, Runner
from derivjax.check.engine.stages.one_claim import sample_in_full
from derivjax.check.problem.call import Call, Variation
from derivjax.check.problem.operation import OperationSubject
from derivjax.check.problem.problem import Problem
from derivjax.check.reasons import Caveat, Reason
from derivjax.check.sampling import strategies

_POINTS_FOR_BIAS = 10  # at a call where the two differ only slightly


class Status(enum.Enum):
    AGREES = enum.auto()
    DIFFERS = enum.auto()
    RAISES = enum.auto()  # the derivative does, at a call that must work
    REFUSED = enum.auto()  # by the function itself
    UNKNOWN = enum.auto()


class Attempt(NamedTuple):
    status: Status
    prepared: PreparedCall

    @property
    def agrees(self) -> bool:
        return self.status is Status.AGREES


def attempt(runner: Runner, variation: Variation) -> Attempt:
    """Adds the variation to the evidence. Raises `Refuted` for a failure, and `OutOfCalls` in place of trying it."""
    if not (variation.declared and variation.options):  # a value that the user has listed is always tried
        runner.budget.require_calls()
    prepared = runner.calls.prepare(variation)
    found = _try(runner, prepared, lambda _: why_invalid(runner, prepared.variation))
    if found.status is Status.DIFFERS:
        _look_closer(runner, runner.evidence.records[-1])
        raise Refuted
    return found


def status_of(runner: Runner, variation: Variation, call: Call | None = None) -> Status:
    """What would become of the variation, or of a `call` like it. This adds nothing to the evidence."""
    try:
        return _try(runner.for_experiments(), runner.calls.prepare(variation, call), None).status
    except Refuted:
        return Status.RAISES


def status_near_example(runner: Runner, variation: Variation) -> Status:
    """The same from one point, for a question about the call and not about a mistake."""
    experiment, prepared = runner.for_experiments(), runner.calls.prepare(variation)
    if prepared.raised:
        return Status.UNKNOWN
    statuses = (_try_claim(experiment, p, variation, None, strategies.AT_OTHER_SIZES) for p in prepared.problems)
    return next((status for status in statuses if status is not Status.AGREES), Status.AGREES)


def failing_record(runner: Runner, variation: Variation) -> Record | None:
    """That of the claim which differs at the variation, if one does."""
    experiment = runner.for_experiments()
    with contextlib.suppress(Refuted):
        if _try(experiment, runner.calls.prepare(variation), None).status is Status.DIFFERS:
            return experiment.evidence.records[-1]
    return None


def why_invalid(runner: Runner, variation: Variation) -> Caveat | None:
    differs = lambda variation, call: status_of(runner, variation, call) is Status.DIFFERS
    found = validity.why_variation_is_invalid(runner.calls, runner.evidence.base.variation, variation, differs)
    return found or _why_broadcasting_is_not_meant(runner, variation)


def _why_broadcasting_is_not_meant(runner: Runner, variation: Variation) -> Caveat | None:
    """NumPy's rules let nearly any forward pass broadcast by accident. A backward pass that forgets to sum is wrong in
    the broadcast array alone; one that is wrong elsewhere too has taken the sizes to be equal."""
    calls, place = runner.calls, runner.calls.sizes.broadcast_array(variation)
    if place is None or not isinstance(calls.subject, OperationSubject):
        return None
    call = calls.call(variation)
    others = calls.subject.without(place, call)
    if others is None:
        return None
    with contextlib.suppress(Exception):  # asking for fewer gradients is another call, which may be refused
        claim = next(claim for claim in others.claims(call, None, calls.mode) if claim.kind.order)
        if _try_claim(runner.for_experiments(), calls.problem(claim), variation, None) is not Status.DIFFERS:
            return None
    return Caveat(Reason.NO_BROADCASTING, {"array": call.name(place)})


def _try(runner: Runner, prepared: PreparedCall, excuse: Excuse | None) -> Attempt:
    for problem in prepared.problems:
        status = _try_claim(runner, problem, prepared.variation, excuse)
        if status is not Status.AGREES:
            return Attempt(status, prepared)
    match runner.test(DerivativeRuns(runner.calls, prepared, runner.evidence.base.variation), Case(prepared.variation)):
        case Agrees():
            return Attempt(Status.AGREES, prepared)
        case Rejected():
            return Attempt(Status.REFUSED, prepared)
    return Attempt(Status.UNKNOWN, prepared)


def _strategies_for(variation: Variation) -> Sequence[strategies.Strategy]:
    if variation.options and not variation.reseeds:
        return strategies.AT_OTHER_OPTIONS
    if variation.resizes or variation.options:
        return strategies.AT_OTHER_SIZES
    return strategies.AT_OWN_SIZES


def _try_claim(
    runner: Runner,
    problem: Problem,
    variation: Variation,
    excuse: Excuse | None,
    chosen: Sequence[strategies.Strategy] = (),
) -> Status:
    matches = MatchesReference(
        problem, runner.options, runner.evidence.calibrations.get(problem.claim.hand_name), excuse
    )
    record = runner.evidence.record_of(matches, variation)
    for point in strategies.points(matches.sampler, chosen or _strategies_for(variation)):
        outcome = runner.test(matches, Case(variation, point))
        if isinstance(outcome, Differs):
            return Status.DIFFERS
        if isinstance(outcome, Unknown) and outcome.result is None:  # the call is not one that the code is meant for
            runner.evidence.forget(record)
            return Status.UNKNOWN
    runner.evidence.forget(record)
    if record.judged:
        return Status.AGREES
    is_slow = any(isinstance(result, LeftOut) and result.reason is Reason.SLOW_CONVERGENCE for result in record.results)
    reason = Reason.SLOW_AT_CALL if is_slow else Reason.NOTHING_KNOWN
    runner.evidence.unknown_calls.append(UnknownCall(variation, "", Caveat(reason)))
    return Status.UNKNOWN


def _look_closer(runner: Runner, record: Record) -> None:
    """One point cannot tell a constant factor from a solver's bias."""
    record.close()
    if may_be_bias(record):
        record.matches.options = dataclasses.replace(record.options, points=_POINTS_FOR_BIAS)
        sample_in_full(runner, record.matches, record.variation)
