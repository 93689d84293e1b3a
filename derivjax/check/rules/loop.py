"""Checks each call of each rule inside a function, and makes one report of them all."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from derivjax.check import display
from derivjax.check.caching import cached_property
from derivjax.check.engine.calls import Calls
from derivjax.check.engine.decide import decide
from derivjax.check.engine.run import run
from derivjax.check.engine.spec import Options, Spec
from derivjax.check.errors import NothingToDifferentiate
from derivjax.check.operations import OperationCheck
from derivjax.check.report import Report, merged
from derivjax.check.rules.examples import Skipped, example_of, floating_arrays
from derivjax.check.rules.replay import Replay
from derivjax.check.rules.whole import Whole
from derivjax.recording.calls import RecordedCall
from derivjax.recording.jax.operands import JaxCall
from derivjax.recording.recorder import Recorder

_FEW_POINTS = 4  # for a rule that has been checked in full at the same shapes, as in each layer of a network
_MOST_JAX_CALLS, _MOST_PYTORCH_CALLS = 128, 32  # of one rule


def briefly(options: Options) -> Options:
    return dataclasses.replace(options, points=min(options.points or _FEW_POINTS, _FEW_POINTS))


def passes_with_nonzero_derivative(spec: Spec, options: Options) -> bool:
    """An all-zero true derivative would agree with any rule, so it is no evidence."""

    def judge(calls: Calls) -> bool:
        evidence = run(calls, options.without_explanation())
        return decide(evidence).passes and not any(record.resolution.is_zero for record in evidence.records)

    return spec.with_calls(judge)


class _Checked(NamedTuple):
    name: str
    report: Report
    call: RecordedCall | None  # None if the rule could not be run on its own


class RulesInside:
    def __init__(self, whole: Whole, recorder: Recorder, skipped: Skipped, options: Options) -> None:
        __tracebackhide__ = True
        self._whole, self._options = whole, options
        self._unchecked: list[str] = []
        self._checked: list[_Checked] = []
        self._skipped_functions: list[Any] = []
        replay, met = Replay(recorder), []
        for rule, sample in recorder.samples.items():
            calls = [call for call in replay.calls(sample) if not call.is_nested and floating_arrays(call.values())]
            met += calls
            wanted = [call for call in calls if not skipped.has(rule, call.function)]
            self._skipped_functions += [call.function for call in calls if skipped.has(rule, call.function)]
            if len(wanted) < len(calls):
                self._unchecked.append(f"the rule of {rule.name}, which is in skip.")
            if not sample.calls and not skipped.has(rule):
                report = _could_not_try(rule.name, sample.why_no_example, options)
                self._checked.append(_Checked(rule.name, report, None))
            self._check_calls(rule.name, self._spread(rule.name, wanted, replay.count(sample)))
        self._unmatched = skipped.unmatched(recorder.samples, met)

    def _spread(self, name: str, calls: Sequence[RecordedCall], count: int) -> list[RecordedCall]:
        """Evenly spaced from the first to the last."""
        most = _MOST_JAX_CALLS if any(isinstance(call, JaxCall) for call in calls) else _MOST_PYTORCH_CALLS
        if len(calls) <= most:
            return list(calls)
        self._unchecked.append(f"the operands of {name} at all but {most} of its {count:,} calls.")
        return [calls[round(i * (len(calls) - 1) / (most - 1))] for i in range(most)]

    def _check_calls(self, name: str, calls: list[RecordedCall]) -> None:
        """Up to the first failure of each object that the rule's source has made."""
        __tracebackhide__ = True
        seen = set()
        while calls:
            call, *calls = calls
            likeness = id(call.function), tuple(tuple(array.shape) for array in floating_arrays(call.values()))
            is_repeat = likeness in seen
            seen.add(likeness)
            try:
                report, calls = self._check_with_like_calls(call, calls, is_repeat=is_repeat)
            except NothingToDifferentiate:
                self._unchecked.append(f"the rule of {name}, which gives no derivative where none is needed.")
                continue
            except Exception as error:
                report = _could_not_try(name, display.exception(error, 400), self._options)
                self._checked.append(_Checked(name, report, None))
                continue
            if report.mistake:
                report = dataclasses.replace(report, mistake=report.mistake._replace(path=name))
                calls = [other for other in calls if other.function is not call.function]
            elif is_repeat:  # a short check adds nothing to what the full one says that it left out
                report = dataclasses.replace(report, unchecked=[])
            self._checked.append(_Checked(name, report, call))

    def _check_with_like_calls(
        self, call: RecordedCall, others: Sequence[RecordedCall], *, is_repeat: bool
    ) -> tuple[Report, list[RecordedCall]]:
        """Those that differ only in the differentiated values are more points of the same check. Returns the rest."""
        __tracebackhide__ = True
        options = briefly(self._options) if is_repeat else self._options
        with example_of(call) as example:
            operation = OperationCheck.of_example(example, vary=False, seed=options.seed)
            rest = [other for other in others if not _is_included(operation, call, other)]
            points = options.points and options.points + len(others) - len(rest)
            return operation.check(None, dataclasses.replace(options, points=points), suggests_domain=False), rest

    def is_right_in_place(self, domain: Any) -> bool:
        """Whether the rules that failed are right for all that the domain lets reach them."""
        if domain is None or not self._are_right_by_constants:
            return False
        with contextlib.suppress(Exception):  # f may not be differentiable as a whole, as through a while loop
            return passes_with_nonzero_derivative(self._whole_operation().spec(domain), self._options)
        return False

    def _whole_operation(self) -> OperationCheck:
        checked = [checked.call.function for checked in self._checked if checked.call]
        return self._whole.operation(self._skipped_functions, checked, self._options.seed)

    @cached_property
    def _are_right_by_constants(self) -> bool:
        """The whole has no derivative by the operands that do not depend on its arguments."""
        for call in filter(None, (failure.call for failure in self._failures)):
            with example_of(call) as example, contextlib.suppress(NothingToDifferentiate):
                operation = OperationCheck.of_example(example, vary=False, seed=self._options.seed, only_unmarked=True)
                if not operation.check(None, self._options.without_explanation()):
                    return False
        return True

    @property
    def _failures(self) -> list[_Checked]:
        return [checked for checked in self._checked if checked.report.verdict == "fail"]

    def report(self, domain: Any) -> Report:
        __tracebackhide__ = True
        failures, name = self._failures, self._whole.name
        if failures and not self.is_right_in_place(domain):
            report = of_failures(f"in {name}", [(failure.name, failure.report) for failure in failures])
        else:
            report = self._without_failure(domain)
        unmatched = [f"skip names {item}, but {name} uses no such rule." for item in self._unmatched]
        return dataclasses.replace(report, findings=[*unmatched, *report.findings])

    def _without_failure(self, domain: Any) -> Report:
        __tracebackhide__ = True
        whole, unchecked, seed = self._whole, list(self._unchecked), self._options.seed
        reports = [_excused(checked) for checked in self._checked]
        if self._failures:
            names = display.some_of([failure.name for failure in self._failures])
            unchecked.append(f"the derivatives of {names} by any parameters that {whole.name} holds.")
        doubtful = [report for report in reports if not report]
        if not reports:
            headline = f"found no {whole.sought} to check in {whole.name}"
            report = Report("inconclusive", headline, ("The framework's own rules do not count.",), seed=seed)
        elif doubtful:
            report = self._in_doubt(doubtful[0], domain)
        else:
            which = "every custom rule checked" if unchecked else "every custom rule"
            names = list(dict.fromkeys(checked.name for checked in self._checked))
            report = merged(reports, f"{which} in {whole.name} is right: {display.listing(names[:8], len(names))}")
        return dataclasses.replace(report, unchecked=list(dict.fromkeys(unchecked + report.unchecked)))

    def _in_doubt(self, doubt: Report, domain: Any) -> Report:
        """A rule that cannot run on its own, as one that sums over the devices of a `shard_map`, can inside f."""
        __tracebackhide__ = True
        stranded = [checked.name for checked in self._checked if checked.call is None]
        has_other_doubt = any(checked.call and checked.report.verdict == "inconclusive" for checked in self._checked)
        if has_other_doubt:
            return doubt
        try:
            report = self._whole_operation().check(domain, self._options, suggests_domain=False)
        except Exception:
            return doubt
        names = display.some_of(list(dict.fromkeys(stranded)))
        left_out = f"{names} alone, which runs only inside {self._whole.name}; so only the derivatives by argnums."
        mistake = report.mistake and report.mistake._replace(path=stranded[0])
        return dataclasses.replace(report, mistake=mistake, unchecked=[left_out, *report.unchecked])


def _is_included(operation: OperationCheck, call: RecordedCall, other: RecordedCall) -> bool:
    if other.function is not call.function or other.marked != call.marked or getattr(call, "cells", ()):
        return False
    with example_of(other) as example:
        return operation.include(example.args, example.kwargs)


def _could_not_try(name: str, why: str, options: Options) -> Report:
    headline = f"the rule of {name} could not be tried at the operands that reach it"
    return Report("inconclusive", headline, (why,), seed=options.seed)


def _excused(checked: _Checked) -> Report:
    """Its report, or a pass in place of a failure."""
    report = checked.report
    if report.verdict != "fail":
        return report
    note = f"the rule of {checked.name} is right for what the domain lets reach it, but not for all inputs."
    return Report("pass", "", resolution=report.resolution, findings=[note], seed=report.seed)


def of_failures(where: str, failures: Sequence[tuple[str, Report]]) -> Report:
    """The first rule's mistake and counterexample, and every rule's explanation."""
    names, reports = zip(*failures)
    if len(reports) == 1:
        return reports[0]
    details = []
    for report in reports:
        details += [report.headline, *(f"  {line}" for line in report.details)]
    headline = f"{len(reports)} custom rules {where} are wrong: {', '.join(names)}"
    return dataclasses.replace(reports[0], headline=headline, details=tuple(details))
