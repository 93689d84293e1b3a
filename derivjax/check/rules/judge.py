"""The verdict on one recorded call. Nobody has given it a domain, so a failure must first prove to be a sure fault."""

import dataclasses
from collections.abc import Iterator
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


class Judged(NamedTuple):
    verdict: RuleVerdict
    report: Report
    summary: str = ""  # one line
    structure: Structure | None = None  # of a failure whose report may yet gain an edit


def doubt(headline: str, options: Options, *details: str) -> Judged:
    return Judged("inconclusive", Report("inconclusive", headline, details, seed=options.seed), headline)


def judge(call: RecordedCall, options: Options, *, vary: bool) -> Judged:
    """Raises whatever keeps the call from being checked."""
    with example_of(call) as example, guarding(example):
        try:
            operation = OperationCheck.of_example(example, vary=vary, seed=options.seed)
        except NothingToDifferentiate:
            return _without_gradient(example, options)
        report = operation.check_unasked(None, options)
        if report.verdict != "fail":
            return Judged(report.verdict, report, "" if report else " ".join(report.details[:1]))
        if operation.raised_at_example:
            return _raises(operation, report, options)
        has_stand_ins = call.is_guessed or any(map(has_infinite_entry, floating_arrays(call.leaves)))
        if has_stand_ins and not _is_surrogate(report):
            headline = "it differs from the derivative, but only at values that stand in for unknown or infinite ones"
            return doubt(headline, options, report.headline, *report.details)
        return _near_the_call(operation, call, report, options)


def with_edit(call: RecordedCall, failure: Judged, options: Options) -> Judged:
    """The same failure from a check that also seeks the edit. An edit must mend the rule far from the call too."""
    if failure.structure is None:
        return failure
    with example_of(call) as example, guarding(example):
        operation = OperationCheck.of_example(example, vary=True, seed=options.seed)
        operation.leave_out_ignored_outputs(call.used_outputs)
        report = operation.check(failure.structure.domain, options, suggests_domain=False)
    if report.verdict == "fail" and _is_about_values(report) == _is_about_values(failure.report):
        return Judged("fail", report, report.headline)
    return failure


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
    operation = OperationCheck.of_example(example, vary=False, seed=options.seed)
    report = operation.check_unasked(None, options.without_explanation())
    if operation.raised_at_example:
        return _raises(operation, report, options)
    return doubt("it gives no operand a gradient, and none needed one", options)


def _near_the_call(operation: OperationCheck, call: RecordedCall, far: Report, options: Options) -> Judged:
    """`far` is the failure of a check without a domain."""
    ignored = operation.leave_out_ignored_outputs(call.used_outputs)
    results = []
    for structure, near in _in_neighbourhoods(operation, options):
        if near:
            return _local(far, structure, ignored)
        results.append((structure, near))
    if _is_surrogate(far):
        return Judged("surrogate", far)
    for _, near in results:
        if near.verdict == "inconclusive":
            headline = "it differs from the derivative, but that could not be confirmed near the recorded call"
            return doubt(headline, options, *near.details, far.headline, *far.details)
    structure, near = results[-1]
    return Judged("fail", near, near.headline, structure)


def _in_neighbourhoods(operation: OperationCheck, options: Options) -> Iterator[tuple[Structure, Report]]:
    for structure in structures_of(operation.arguments):
        for radius in _RADII:
            report = operation.check_unasked(neighbourhood(structure, operation.arguments, radius), options)
            if report.verdict != "inconclusive" or radius == _RADII[-1]:
                yield structure, report
                break


def _local(far: Report, structure: Structure, ignored: list[int]) -> Judged:
    conditions = [structure.words] if structure.words else []
    if ignored:
        conditions.append(f"output {display.some_of(list(map(str, ignored)))} is not used")
    summary = "right near the recorded calls, but not further out"
    if conditions:
        summary = f"right near the recorded calls, as long as {' and '.join(conditions)}"
    return Judged("local", dataclasses.replace(far, details=(f"It is {summary}.", *far.details)), summary)
