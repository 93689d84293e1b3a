"""Gives each recorded rule one verdict. Whatever goes wrong with one rule, the others are still checked."""

import collections
import dataclasses
import functools
import time
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from derivjax.check import display
from derivjax.check.arrays import size_of
from derivjax.check.engine.spec import Options
from derivjax.check.frontends.jax import scope
from derivjax.check.report import Report
from derivjax.check.rules.examples import Skipped, floating_arrays, has_infinite_entry
from derivjax.check.rules.excuses import excuse_of_call, excuse_of_mistake
from derivjax.check.rules.judge import judge, with_edit
from derivjax.check.rules.judged import Judged, doubt
from derivjax.check.rules.loop import briefly
from derivjax.check.rules.replay import Replay, record_by_tracing
from derivjax.check.rules.time_limit import within
from derivjax.check.state.guard import guarding
from derivjax.recording.calls import RecordedCall
from derivjax.recording.jax.operands import JaxCall
from derivjax.recording.recorder import Recorder
from derivjax.recording.rules import Rule
from derivjax.recording.verdicts import VERDICTS, RuleVerdict

TIME_LIMIT = 60.0  # seconds, for one call of a rule
_SECONDS_PER_POINT = 5.0  # added to that, if the user has asked for a number of points
# Seconds in which more calls of a rule are begun: until it has a verdict, and again from then on.
_FOR_CALLS_THAT_MATTER, _FOR_OTHER_CALLS = 10.0, 0.3
_MOST_INCONCLUSIVE = 4  # calls
_ENOUGH_ENTRIES = 8  # for an example to show a mistake that is more than elementwise


class CheckedRule(NamedTuple):
    verdict: RuleVerdict
    test: str  # that made the call which the report is about
    report: Report | None = None
    summary: str = ""


class Sweep:
    def __init__(self, recorder: Recorder, skipped: Skipped, options: Options) -> None:
        self._recorder, self._skipped, self._options = recorder, skipped, options
        self._seconds = TIME_LIMIT + _SECONDS_PER_POINT * (options.points or 0)
        self.unchecked: list[str] = []
        self._trace_again()
        self._replay = Replay(recorder)

    def _trace_again(self) -> None:
        """The rules in a function that JAX traced before the recording began were not seen then."""
        hooks = self._recorder.hooks.get("jax")
        for call in hooks.take_traced_before() if hooks else ():
            try:
                within(self._seconds, functools.partial(_record_inside, self._recorder, call))
            except Exception as error:
                why = display.exception(error)
                self.unchecked.append(f"the rules in a function that was compiled before the recording: {why}.")

    def check(self, rule: Rule) -> CheckedRule:
        sample = self._recorder.samples[rule]
        wanted = [call for call in sample.calls if not self._skipped.has(rule, call.function)]
        if self._skipped.has(rule) or (sample.calls and not wanted):
            return CheckedRule("skipped", sample.first_test)
        try:
            calls = within(self._seconds, lambda: self._examples(rule))
            why_none = sample.why_no_example
        except Exception as error:
            calls, why_none = [], f"restoring its calls ended with {display.exception(error)}"
        if not calls:
            found = doubt(f"there is no example: {why_none}", self._options)
            return CheckedRule(found.verdict, sample.first_test, found.report, found.summary)
        call, found = self._judge_calls(calls)
        report = found.report
        cropping = ["the recorded call was too large to keep, and was cropped."] if call.is_cropped else []
        mistake = report.mistake and report.mistake._replace(path=rule.name)
        report = dataclasses.replace(report, mistake=mistake, findings=[*cropping, *report.findings])
        return CheckedRule(found.verdict, call.test, report, found.summary)

    def _examples(self, rule: Rule) -> list[RecordedCall]:
        calls = self._replay.calls(self._recorder.samples[rule])
        return _in_order([call for call in calls if not self._skipped.has(rule, call.function)])

    def _judge_calls(self, calls: Sequence[RecordedCall]) -> tuple[RecordedCall, Judged]:
        """The first call that gets a verdict is checked in full, and the others briefly."""
        tried = _Tried(has_clock=self._options.points is None)
        for call in filter(tried.wants, calls):
            options = briefly(self._options) if tried.has_verdict else self._options
            found = self._guarded(functools.partial(judge, call, options, vary=not tried.has_verdict))
            if found.verdict == "fail":
                found = self._confirmed(call, found, calls)
            if found.verdict == "fail":
                return call, found
            tried.add(call, found)
        return tried.merged(len(calls))

    def _confirmed(self, call: RecordedCall, failure: Judged, calls: Sequence[RecordedCall]) -> Judged:
        options = self._options
        found = self._guarded(lambda: excuse_of_call(call, failure, options) or failure)
        if found is not failure:
            return found
        mended = self._guarded(lambda: with_edit(call, failure, options))
        if mended.verdict == "surrogate":
            return mended
        best = mended if mended.verdict == "fail" else failure  # a search that breaks down costs only the edit
        return self._guarded(lambda: excuse_of_mistake(best, calls, options) or best)

    def _guarded(self, work: Callable[[], Judged]) -> Judged:
        try:
            return within(self._seconds, work)
        except Exception as error:
            return doubt(f"its check ended with {display.exception(error, 400)}", self._options)


def _record_inside(recorder: Recorder, call: JaxCall) -> None:
    with call.restored() as example, scope(call.x64, call.device), guarding(example):
        leaves = call.structure.flatten_up_to((example.args, example.kwargs))
        positions = [i for i in call.operands if i < len(leaves)]

        def function(*arrays: object) -> None:
            given = dict(zip(positions, arrays))
            args, kwargs = call.structure.unflatten(given.get(i, leaf) for i, leaf in enumerate(leaves))
            example.function(*args, **kwargs)

        arrays, marked = [leaves[i] for i in positions], [i in call.marked for i in positions]
        if not record_by_tracing(recorder, function, arrays, marked):
            raise ValueError("it cannot be traced again")


def _preference(call: RecordedCall) -> tuple[int, ...]:
    """The best example has real and finite values, needs many gradients, is precise, and is small but not tiny."""
    arrays = floating_arrays(call.values())
    entries = max(map(size_of, arrays), default=0)
    has_stand_ins = call.is_guessed or any(map(has_infinite_entry, arrays))
    width = min((array.dtype.itemsize for array in arrays), default=0)
    return has_stand_ins, -len(call.marked), entries < _ENOUGH_ENTRIES, -width, entries


def _in_order(calls: Sequence[RecordedCall]) -> list[RecordedCall]:
    """The best example of each kind, then of each test, and then the rest."""
    kinds, tests, repeats = collections.Counter[Hashable](), collections.Counter[str](), {}
    preferred = sorted(calls, key=_preference)
    for call in preferred:
        repeats[call] = call.is_guessed, kinds[call.kind] > 0, tests[call.test]
        kinds[call.kind] += 1
        tests[call.test] += 1
    return sorted(preferred, key=repeats.__getitem__)


class _Tried:
    """The calls of one rule that have been checked and have not failed."""

    def __init__(self, *, has_clock: bool) -> None:
        self._has_clock, self._start = has_clock, time.monotonic()
        self._results: list[tuple[RecordedCall, Judged]] = []
        self.has_verdict = False

    def add(self, call: RecordedCall, found: Judged) -> None:
        self._results.append((call, found))
        if found.verdict != "inconclusive" and not self.has_verdict:
            self.has_verdict, self._start = True, time.monotonic()

    def wants(self, call: RecordedCall) -> bool:
        """A pass at many points leaves little to find in other values, but other options may run other code."""
        seconds = time.monotonic() - self._start if self._has_clock else 0.0
        if not self.has_verdict:
            return len(self._results) < _MOST_INCONCLUSIVE and seconds < _FOR_CALLS_THAT_MATTER
        verdicts = {found.verdict for _, found in self._results}
        is_new_kind = all(call.kind != other.kind for other, _ in self._results)
        if "surrogate" in verdicts and not is_new_kind:
            return False
        limit = _FOR_CALLS_THAT_MATTER if "local" in verdicts or is_new_kind else _FOR_OTHER_CALLS
        return seconds < limit and not call.is_guessed

    def merged(self, total: int) -> tuple[RecordedCall, Judged]:
        call, found = min(self._results, key=lambda result: VERDICTS.index(result[1].verdict))
        left = total - sum(other.verdict != "inconclusive" for _, other in self._results)
        if found.verdict == "inconclusive" or not left:
            return call, found
        unchecked = [*found.report.unchecked, f"{left} of the {total} recorded calls."]
        return call, found._replace(report=dataclasses.replace(found.report, unchecked=unchecked))
