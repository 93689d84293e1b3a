"""Checks the rules of a recording, and makes one report of them all."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from derivjax.check import display
from derivjax.check.engine.spec import Options
from derivjax.check.progress import progress_bar
from derivjax.check.report import DerivativeError, Report, merged
from derivjax.check.rules.examples import Skipped
from derivjax.check.rules.loop import of_failures
from derivjax.check.rules.sweep import CheckedRule, Sweep
from derivjax.recording.recorder import Recorder
from derivjax.recording.rules import Rule


def check_recorded(
    recorder: Recorder, skip: Sequence[Any], points: int | None, seed: int | None, raise_exception: bool
) -> Report:
    __tracebackhide__ = True
    skipped, options = Skipped(skip), Options.of(points, None, seed)
    if recorder.is_recording:
        raise ValueError("The recording has not ended. Call check() after the `with` block.")
    sweep, checked = Sweep(recorder, skipped, options), {}
    with progress_bar(len(recorder.samples)) as begin:
        for rule in recorder.samples:
            begin(rule.name)
            checked[rule] = sweep.check(rule)
    calls = [call for sample in recorder.samples.values() for call in sample.calls]
    unmatched = [f"skip names {name}, but no such rule ran." for name in skipped.unmatched(recorder.samples, calls)]
    report = _of_all(checked, options)
    notes, unchecked = _other_verdicts(checked)
    report = dataclasses.replace(
        report,
        findings=[*unmatched, *notes, *report.findings],
        unchecked=[*sweep.unchecked, *unchecked, *report.unchecked],
    )
    if raise_exception and (report.verdict == "fail" or not checked):
        raise DerivativeError(report)
    return report


def _reports(checked: Mapping[Rule, CheckedRule], *verdicts: str) -> list[tuple[str, Report]]:
    """Each under a headline that names its rule."""
    return [
        (rule.name, dataclasses.replace(found.report, headline=f"{rule.name}: {found.report.headline}"))
        for rule, found in checked.items()
        if found.verdict in verdicts and found.report is not None
    ]


def _of_all(checked: Mapping[Rule, CheckedRule], options: Options) -> Report:
    failures, right = _reports(checked, "fail"), _reports(checked, "pass", "local")
    if failures:
        return of_failures("that ran", failures)
    # Libraries have rules that are not meant to be differentiated at all. The report still names them.
    own = {rule: found for rule, found in checked.items() if not rule.definition.is_installed}
    doubts = _reports(own if right else checked, "inconclusive")
    if doubts:
        return doubts[0][1]
    if not right:
        headline = "no rule that ran could be compared with a derivative" if checked else "no hand-written rule ran"
        return Report("inconclusive", headline, ("The framework's own rules do not count.",), seed=options.seed)
    names = display.listing([name for name, _ in right[:8]], len(right))
    reports = [
        dataclasses.replace(report, unchecked=[f"in {name}, {line}" for line in report.unchecked])
        if report
        else Report("pass", "", resolution=report.resolution, seed=report.seed)
        for name, report in right
    ]
    return merged(reports, f"every rule checked is right at and near its recorded calls: {names}")


def _other_verdicts(checked: Mapping[Rule, CheckedRule]) -> tuple[list[str], list[str]]:
    """The report's notes, and its lines on what was not checked."""
    notes, unchecked = [], []
    for rule, found in checked.items():
        match found.verdict:
            case "local":
                notes.append(f"{rule.name} is local: {found.summary}.")
            case "surrogate":
                notes.append(f"{rule.name} has a surrogate gradient, which is not meant to be the derivative.")
            case "skipped":
                unchecked.append(f"the rule of {rule.name}, which is in skip.")
            case "inconclusive":
                unchecked.append(f"the rule of {rule.name}: {found.summary.rstrip('.')}.")
    return notes, unchecked
