"""Checks one recorded call. Nobody has given it a domain, so a failure counts only if it shows near the call too."""

import dataclasses
from collections.abc import Iterator

from derivjax.check import display
from derivjax.check.engine.spec import Options
from derivjax.check.errors import NothingToDifferentiate
from derivjax.check.operations import OperationCheck
from derivjax.check.report import Report
from derivjax.check.rules.examples import example_of, floating_arrays
from derivjax.check.rules.judged import Judged, NearFailure, doubt, local, unsure
from derivjax.check.rules.neighbourhoods import Structure, neighbourhood, structures_of
from derivjax.check.rules.traits import traits_of
from derivjax.check.state.guard import guarding
from derivjax.recording.calls import Example, RecordedCall

# Relative to each entry. The second is for a function that is too noisy to be differenced within the first.
RADII = (1e-3, 5e-2)
_AT_OTHER_CALLS = ("size", "option", "layout", "side_effect", "precision")
PACE = 2.5  # of the clock, so that a slow rule gets 6 seconds where `check_op` gives it 15


def judge(call: RecordedCall, options: Options, *, vary: bool) -> Judged:
    """A failure has yet to face `excuses`. Raises whatever keeps the call from being checked."""
    with example_of(call) as example, guarding(example):
        try:
            operation = operation_of(example, options, vary=vary)
        except NothingToDifferentiate:
            return _without_gradient(example, options)
        far = operation.check_unasked(None, options, pace=PACE)
        if far:
            return Judged("pass", far)
        if operation.raised_at_example:
            return _raises(operation, far, options)
        return _near_the_call(operation, call, far, options)


def with_edit(call: RecordedCall, failure: Judged, options: Options) -> Judged:
    """The same failure from a check that also seeks the edit. An edit must mend the rule far from the call too."""
    if failure.near is None:
        return failure
    with example_of(call) as example, guarding(example):
        operation = operation_of(example, options, vary=True)
        operation.leave_out_outputs(failure.near.unused_outputs)
        report = operation.check(failure.near.structure.domain, options, suggests_domain=False)
    if _is_surrogate(report):
        return _surrogate(report)
    if report.verdict == "fail" and _is_about_other_calls(report) == _is_about_other_calls(failure.report):
        return failure._replace(report=report, summary=report.headline)
    return failure


def operation_of(example: Example, options: Options, *, vary: bool) -> OperationCheck:
    operation = OperationCheck.of_example(example, vary=vary, seed=options.seed)
    operation.spares_forward_mode = True  # which may have been written only for `torch.func`
    return operation


def _is_surrogate(report: Report) -> bool:
    return report.mistake is not None and report.mistake.kind == "surrogate"


def _surrogate(report: Report) -> Judged:
    """Its summary is the diagnosis: the first sentence that is no part of a quotation."""
    sentences = (line for line in report.details if line.endswith(".") and not line.startswith(" "))
    return Judged("surrogate", report, next(sentences, "").removesuffix("."))


def _is_about_other_calls(report: Report) -> bool:
    return report.mistake is not None and report.mistake.kind in _AT_OTHER_CALLS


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
    operation = operation_of(example, options, vary=False)
    report = operation.check_unasked(None, options.without_explanation(), pace=PACE)
    if operation.raised_at_example:
        return _raises(operation, report, options)
    return doubt("it gives no operand a gradient, and none needed one", options)


def _near_the_call(operation: OperationCheck, call: RecordedCall, far: Report, options: Options) -> Judged:
    """`far` is the report of a check without a domain, which did not pass."""
    traits, results = operation.spec(None).with_calls(traits_of), []
    unused = [number for number in traits.ignored_outputs if number not in call.cotangents]
    operation.leave_out_outputs(unused)
    pace = 1.0 if _is_about_other_calls(far) else PACE  # the size or the option that failed must be reached again
    for structure, near in _in_neighbourhoods(operation, options, pace):
        if near and not (far.mistake or structure.domain or unused):
            unchecked = [f"points far from the recorded call: {far.headline} there.", *near.unchecked]
            return Judged("pass", dataclasses.replace(near, unchecked=unchecked))
        if near:
            return local(far, f"right near the recorded calls, {_conditions(structure, unused)}")
        results.append((structure, near))
    if far.verdict == "inconclusive":
        return Judged("inconclusive", far, " ".join(far.details[:1]))
    if _is_surrogate(far):
        return _surrogate(far)
    if any(near.verdict == "inconclusive" for _, near in results):
        return unsure(far, "that could not be confirmed near the recorded call", options)
    structure, near = results[-1]
    return Judged("fail", near, near.headline, NearFailure(structure, unused, traits.approximates))


def _in_neighbourhoods(operation: OperationCheck, options: Options, pace: float) -> Iterator[tuple[Structure, Report]]:
    for structure in structures_of(operation.arguments):
        for radius in RADII:
            report = operation.check_unasked(neighbourhood(structure, operation.arguments, radius), options, pace=pace)
            if report.verdict != "inconclusive" or radius == RADII[-1]:
                yield structure, report
                break


def _conditions(structure: Structure, unused: list[int]) -> str:
    conditions = [structure.words] if structure.words else []
    if unused:
        conditions.append(f"no gradient reaches output {display.some_of(list(map(str, unused)))}")
    return f"as long as {' and '.join(conditions)}" if conditions else "but not further out"
