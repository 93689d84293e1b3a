"""Explains a claim in the terms of its call: which sizes or options make it fail, and which gradient is wrong."""

import contextlib
import dataclasses

from derivjax.check import clock, display
from derivjax.check.diagnose.wording import conditions_of, gradient_name
from derivjax.check.engine.decide import may_be_bias
from derivjax.check.engine.properties.matches_reference import MatchesReference
from derivjax.check.engine.record import Record
from derivjax.check.engine.stages.attempts import Status, failing_record, status_of, why_invalid
from derivjax.check.engine.stages.one_claim import sample_in_full
from derivjax.check.explain import claims
from derivjax.check.explain.explanation import Explanation
from derivjax.check.explain.rerun import Rerun
from derivjax.check.explain.smallest import smallest_call
from derivjax.check.frontends.operation import Source
from derivjax.check.problem.call import Variation
from derivjax.check.problem.operation import BACKWARD, OperationAtCall, OperationSubject
from derivjax.check.problem.problem import Claim

_POINTS = 30  # for a diagnosis at the smallest call; a third as many where each is costly


def explain_at_base(rerun: Rerun, record: Record) -> Explanation:
    explanation = _in_terms_of_operation(rerun, claims.explain(rerun, record))
    if not record.variation.sizes:
        return explanation
    line = f"The example was made smaller: {rerun.calls.shapes(record.variation)}."
    return dataclasses.replace(explanation, lines=[*explanation.lines, line])


def with_conditions(rerun: Rerun, record: Record, explanation: Explanation) -> Explanation:
    conditions = conditions_of(rerun.calls.sizes, rerun.evidence.base.variation, record.variation)
    if not conditions:
        return explanation
    return dataclasses.replace(explanation, headline=f"{explanation.headline}, when {' and '.join(conditions)}")


def shrunk(rerun: Rerun, variation: Variation, status: Status) -> tuple[Variation, list[str]]:
    """The simplest variation that has the same status, and the conditions under which it does."""
    runner = rerun.runner()

    def fails(candidate: Variation) -> bool | None:
        if clock.is_late():
            return None
        found = status_of(runner, candidate)
        if found in (status, Status.AGREES):
            return found is status
        return None

    return smallest_call(rerun.calls.sizes, rerun.evidence.base.variation, variation, fails)


def headline(rerun: Rerun, what: str, conditions: list[str], variation: Variation) -> str:
    text = f"{what} when {' and '.join(conditions) or 'the sizes are those of the example'}"
    if variation.resizes:
        return f"{text}; smallest case: {rerun.calls.shapes(variation)}"
    return text


def explain(rerun: Rerun, found: Record) -> Explanation:
    """For a claim that is right at the base call, and has failed at another."""
    small, conditions = shrunk(rerun, found.variation, Status.DIFFERS)
    runner = rerun.runner()
    if why_invalid(runner, small):
        record = None
    else:
        record = failing_record(runner, small)
    if record is None:
        record, conditions = found, conditions_of(rerun.calls.sizes, rerun.evidence.base.variation, found.variation)
    record = _sampled_for_diagnosis(rerun, record) or _closed(record)
    explanation = claims.explain(rerun, record)
    assert explanation.mistake
    part = _wrong_part(rerun, record.problem.claim, explanation.mistake.path)
    mistake = explanation.mistake
    if mistake.kind != "surrogate":
        mistake = mistake._replace(kind="option" if record.variation.options else "size")
    explanation = _in_terms_of_operation(rerun, dataclasses.replace(explanation, mistake=mistake))
    text = headline(rerun, f"{part} is wrong", conditions, record.variation)
    return dataclasses.replace(explanation, headline=text, lines=[*explanation.lines, advice(rerun, record.variation)])


def advice(rerun: Rerun, variation: Variation) -> str:
    """How to rule out a call."""
    if variation.reseeds:
        return "Other random numbers take another path through the code. To replay it, seed the global generator so."
    way_out = "pass vary=False"
    names = [rerun.calls.sizes.example.name(place) for place in variation.options]
    if len(names) == 1 and "[" not in names[0] and not variation.declared:
        way_out = f"hold it fixed with vary={{{names[0]!r}: []}}"
    return f"If that call is not meant to work, refuse it in the code, or {way_out}."


def _closed(record: Record) -> Record:
    record.matches.options = dataclasses.replace(record.options, explain=True)
    record.close()
    return record


def _sampled_for_diagnosis(rerun: Rerun, record: Record) -> Record | None:
    """The same claim at more points, with real calls beside its traces. None if it does not fail there."""
    claim = dataclasses.replace(
        record.problem.claim, skips_real_calls=False, other_examples=[record.failures[0].point.x]
    )
    if record.problem.is_large or rerun.options.points:
        points = _POINTS // 3
    else:
        points = _POINTS
    options = dataclasses.replace(rerun.options, points=points)
    with contextlib.suppress(Exception):  # such as a trace that differs; the failure stands
        matches = MatchesReference(rerun.calls.problem(claim), options, record.matches.calibration)
        sampled = sample_in_full(rerun.runner(), matches, record.variation)
        if sampled.failures and not may_be_bias(sampled):
            return sampled
    return None


def _wrong_part(rerun: Rerun, claim: Claim, path: str) -> str:
    leaves = claim.arguments.layout.leaves
    name = path or (leaves[0].name if len(leaves) == 1 else "")
    is_backward_pass = isinstance(rerun.calls.subject, OperationSubject) and claim.hand_name == BACKWARD
    if name and is_backward_pass:
        return gradient_name(name)
    return claim.hand_name


def _in_terms_of_operation(rerun: Rerun, explanation: Explanation) -> Explanation:
    """With the operation's own arguments as the counterexample, and the line of its backward pass."""
    subject, record = rerun.calls.subject, explanation.record
    mistake, args = explanation.mistake, explanation.counterexample
    if not (isinstance(subject, OperationSubject) and record and mistake and args):
        return explanation
    claim, call = record.problem.claim, rerun.calls.call(record.variation)
    if claim.kind.order:
        args = (args[0], *args[2:])  # without the probe
    at_call = subject.at(call)
    leaves = at_call.arguments.layout.leaves
    if not mistake.path and len(leaves) == 1:
        mistake = mistake._replace(path=leaves[0].name)
    lines = []
    if claim.hand_name == BACKWARD:
        source, lines = _source_of_gradient(at_call, mistake.path)
        mistake = mistake._replace(source=display.place(source) or mistake.source)
        if mistake.kind not in ("size", "option") and _gets_no_gradient(at_call, mistake.path):
            lines.append(f"{mistake.path} gets no gradient at all. If it is a constant, leave it out with argnums.")
    return dataclasses.replace(
        explanation, mistake=mistake, counterexample=args[: len(call.args)], lines=[*lines, *explanation.lines]
    )


def _source_of_gradient(at_call: OperationAtCall, name: str) -> tuple[Source | None, list[str]]:
    """The line that last wrote it, or else that of the backward pass; and the lines of a report that quote it."""
    sources = at_call.survey.sources
    if name and name in sources:
        return sources[name], [f"{gradient_name(name)} comes from:", *display.quote(sources[name])]
    if "" in sources:
        return sources[""], ["The rule:", *display.quote(sources[""])]
    return None, []


def _gets_no_gradient(at_call: OperationAtCall, name: str) -> bool:
    with contextlib.suppress(Exception):
        return name in at_call.without_gradient()
    return False
