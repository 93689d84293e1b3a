"""The verdict on one recorded call. Nobody has given it a domain, so a failure must first prove to be a sure fault."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from derivjax.check import display
from derivjax.check.engine.spec import Options
from derivjax.check.errors import NothingToDifferentiate
from derivjax.check.operations import OperationCheck
from derivjax.check.report import Report
from derivjax.check.rules.examples import example_of, floating_arrays, has_infinite_entry
from derivjax.check.rules.neighbourhoods import Structure, neighbourhood, structures_of
from derivjax.check.state.guard import guarding
from derivjax.recording.calls import Example, RecordedCall
from derivjax.recording.verdicts import RuleVerdict

# Relative to each entry. The second is for a function that is too noisy to be differenced within the first.
_RADII = (1e-3, 5e-2)
_AT_OTHER_CALLS = ("size", "option", "layout", "side_effect", "precision")
_UNNAMED = ("other", "region", "entries", "nonfinite", "size", "option")
_MOST_WITH_COTANGENTS = 3  # calls
_PACE = 2.5  # of the clock, so that a slow rule gets 6 seconds where `check_op` gives it 15


class Judged(NamedTuple):
    verdict: RuleVerdict
    report: Report
    summary: str = ""  # one line
    near: "NearFailure | None" = None


class NearFailure(NamedTuple):
    """What is known about a failure near the recorded call."""

    structure: Structure
    unused_outputs: list[int]
    approximates: bool


def doubt(headline: str, options: Options, *details: str) -> Judged:
    return Judged("inconclusive", Report("inconclusive", headline, details, seed=options.seed), headline)


def unsure(failure: Judged, why: str, options: Options) -> Judged:
    return doubt(
        f"it differs from the derivative, but {why}", options, failure.report.headline, *failure.report.details
    )


def judge(call: RecordedCall, options: Options, *, vary: bool) -> Judged:
    """Raises whatever keeps the call from being checked."""
    with example_of(call) as example, guarding(example):
        try:
            operation = _operation(example, options, vary=vary)
        except NothingToDifferentiate:
            return _without_gradient(example, options)
        report = operation.check_unasked(None, options, pace=_PACE)
        if report.verdict != "fail":
            return Judged(report.verdict, report, "" if report else " ".join(report.details[:1]))
        why_unsure = _why_unsure(call)
        if operation.raised_at_example:
            found = _raises(operation, report, options)
        else:
            found = _near_the_call(operation, call, report, options)
    if why_unsure and found.verdict == "fail":
        return unsure(found, why_unsure, options)
    return found


def _why_unsure(call: RecordedCall) -> str:
    """Why the call that was checked is not quite one that the program made; or nothing."""
    if any(map(has_infinite_entry, floating_arrays(call.values()))):
        return "only at a call with an infinite entry"
    if call.is_aliased:
        return "another argument holds one of its operands too, and a check varies only the operand"
    return ""


def with_edit(call: RecordedCall, failure: Judged, options: Options) -> Judged:
    """The same failure from a check that also seeks the edit. An edit must mend the rule far from the call too."""
    if failure.near is None:
        return failure
    with example_of(call) as example, guarding(example):
        operation = _operation(example, options, vary=True)
        operation.leave_out_outputs(failure.near.unused_outputs)
        report = operation.check(failure.near.structure.domain, options, suggests_domain=False)
    if report.verdict == "fail" and _is_about_values(report) == _is_about_values(failure.report):
        return failure._replace(report=report, summary=report.headline)
    return failure


def unless_meant(failure: Judged, calls: Sequence[RecordedCall], options: Options) -> Judged:
    """Values that differ in a way that has no name, and that no edit mends, may be meant to. An approximate algorithm
    is often given the gradient of what it approximates; and the gradient of an eigenvector exists only for a cotangent
    that does not see its phase."""
    report = failure.report
    is_named = report.fix is not None or (report.mistake is not None and report.mistake.kind not in _UNNAMED)
    if is_named or failure.near is None:
        return failure
    if failure.near.approximates:
        return unsure(failure, "that may be meant, since its forward pass is random, iterative or discrete", options)
    with_cotangents = [call for call in calls if call.with_own_cotangents()][:_MOST_WITH_COTANGENTS]
    if any(_is_right_only_for_own_cotangents(call, options) for call in with_cotangents):
        return _local(report, "right for the cotangents that reached it, but not for all")
    return failure


def _is_right_only_for_own_cotangents(call: RecordedCall, options: Options) -> bool:
    at_the_call = dataclasses.replace(options, points=1, explain=False)
    with example_of(call) as example, guarding(example), contextlib.suppress(Exception):
        plain = _operation(example, options, vary=False)
        plain.leave_out_outputs([i for i in plain.traits().ignored_outputs if i not in call.cotangents])
        contracted = _operation(example._replace(function=call.with_own_cotangents()), options, vary=False)
        domains = [neighbourhood(structure, plain.arguments, _RADII[0]) for structure in structures_of(plain.arguments)]
        passes = lambda operation: any(operation.check_unasked(d, at_the_call, pace=_PACE) for d in domains)
        return passes(contracted) and not passes(plain)
    return False


def _operation(example: Example, options: Options, *, vary: bool) -> OperationCheck:
    operation = OperationCheck.of_example(example, vary=vary, seed=options.seed)
    operation.spares_forward_mode = True  # which may have been written only for `torch.func`
    return operation


def _is_surrogate(report: Report) -> bool:
    return report.mistake is not None and report.mistake.kind == "surrogate"


def _is_about_values(report: Report) -> bool:
    return report.mistake is not None and report.mistake.kind not in _AT_OTHER_CALLS


def _raises(operation: OperationCheck, report: Report, options: Options) -> Judged:
    raised = operation.raised_at_example
    assert raised
    if raised.is_crash:
        return Judged("fail", report, report.headline)
    return doubt(f"its backward pass refuses the call: {raised.text}", options, *raised.lines[1:])


def _without_gradient(example: Example, options: Options) -> Judged:
    """No operand needed a gradient, and none gets one; perhaps because a pass raises."""
    example = example._replace(marked=floating_arrays((example.args, example.kwargs)))
    if not example.marked:
        return doubt("it was called with no floating array", options)
    operation = _operation(example, options, vary=False)
    report = operation.check_unasked(None, options.without_explanation(), pace=_PACE)
    if operation.raised_at_example:
        return _raises(operation, report, options)
    return doubt("it gives no operand a gradient, and none needed one", options)


def _near_the_call(operation: OperationCheck, call: RecordedCall, far: Report, options: Options) -> Judged:
    """`far` is the failure of a check without a domain."""
    traits, results = operation.traits(), []
    unused = [number for number in traits.ignored_outputs if number not in call.cotangents]
    operation.leave_out_outputs(unused)
    pace = _PACE if _is_about_values(far) else 1.0  # the size or the option that failed must be reached again
    for structure, near in _in_neighbourhoods(operation, options, pace):
        if near:
            return _local(far, f"right near the recorded calls, {_conditions(structure, unused)}")
        results.append((structure, near))
    if _is_surrogate(far):
        return Judged("surrogate", far)
    for _, near in results:
        if near.verdict == "inconclusive":
            return unsure(Judged("fail", far), "that could not be confirmed near the recorded call", options)
    structure, near = results[-1]
    return Judged("fail", near, near.headline, NearFailure(structure, unused, traits.approximates))


def _in_neighbourhoods(operation: OperationCheck, options: Options, pace: float) -> Iterator[tuple[Structure, Report]]:
    for structure in structures_of(operation.arguments):
        for radius in _RADII:
            report = operation.check_unasked(neighbourhood(structure, operation.arguments, radius), options, pace=pace)
            if report.verdict != "inconclusive" or radius == _RADII[-1]:
                yield structure, report
                break


def _conditions(structure: Structure, unused: list[int]) -> str:
    conditions = [structure.words] if structure.words else []
    if unused:
        conditions.append(f"output {display.some_of(list(map(str, unused)))} is not used")
    return f"as long as {' and '.join(conditions)}" if conditions else "but not further out"


def _local(failure: Report, summary: str) -> Judged:
    return Judged("local", dataclasses.replace(failure, details=(f"It is {summary}.", *failure.details)), summary)
