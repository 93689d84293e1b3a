"""Checks each use of each rule, and makes one report of them all."""

import abc
import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeVar

from derivjax.check import display
from derivjax.check.engine.calls import Calls
from derivjax.check.engine.decide import decide
from derivjax.check.engine.run import run
from derivjax.check.engine.spec import Options, Spec
from derivjax.check.errors import InputError
from derivjax.check.report import Report, merged

Item = TypeVar("Item")

FEW_POINTS = 4  # for a rule that has been checked in full at the same shapes, as in each layer of a network
MASKED = 1e4  # stands in for an infinite entry, as in a softmax's mask, so that the operand can be varied


class RuleUse(abc.ABC):
    """One claim about a rule, at operands that reach it."""

    rule: Hashable
    name: str
    shapes: Hashable  # uses of one rule at the same shapes are alike
    subject: str  # what is claimed, for a message
    is_always_brief = False

    @abc.abstractmethod
    def check(self, options: Options, *, is_repeat: bool) -> Report: ...

    @abc.abstractmethod
    def is_right_in_place(self, options: Options) -> bool:
        """Whether the rule is right for all that the user's domain lets reach it. False if there is no domain."""


class RuleFinder(abc.ABC):
    name: str  # of the function
    sought: str  # what its framework calls a rule
    unchecked: list[str]  # filled while the rules are found
    unmatched: Sequence[str] = ()  # the names in `skip` that no rule has; set at the same time

    @abc.abstractmethod
    def find_rules(self, options: Options) -> Iterator[RuleUse]: ...

    def spread(self, name: str, calls: Sequence[Item], most: int) -> Sequence[Item]:
        """At most so many of a rule's calls, evenly spaced from the first to the last."""
        if len(calls) <= most:
            return calls
        self.unchecked.append(f"the operands of {name} at all but {most} of its {len(calls):,} calls.")
        return [calls[round(i * (len(calls) - 1) / (most - 1))] for i in range(most)]


def passes_with_nonzero_derivative(spec: Spec, options: Options) -> bool:
    """An all-zero true derivative would agree with any rule, so it is no evidence."""

    def judge(calls: Calls) -> bool:
        evidence = run(calls, options.without_explanation())
        return decide(evidence).passes and not any(record.resolution.is_zero for record in evidence.records)

    return spec.with_calls(judge)


def check_each_rule(finder: RuleFinder, options: Options, *, briefly: bool = False) -> Report:
    __tracebackhide__ = True
    few = dataclasses.replace(options, points=min(options.points or FEW_POINTS, FEW_POINTS))
    reports, names, seen = [], {}, set()
    failures: dict[Hashable, tuple[str, Report]] = {}
    for use in finder.find_rules(options):
        if use.rule in failures:
            continue
        names[use.name] = None
        is_repeat = use.is_always_brief or (use.rule, use.shapes) in seen
        seen.add((use.rule, use.shapes))
        report = _check(use, few if is_repeat or briefly else options, is_repeat=is_repeat)
        if report.verdict == "fail" and use.is_right_in_place(options):
            note = f"the rule of {use.name} is right for what the domain lets reach it, but not for all inputs."
            reports.append(Report("pass", "", resolution=report.resolution, findings=[note], seed=options.seed))
        elif report.verdict == "fail":
            failures[use.rule] = use.name, report
        elif report and is_repeat:  # a short check adds nothing to what the full one says that it left out
            reports.append(dataclasses.replace(report, unchecked=[]))
        else:
            reports.append(report)
    if failures:
        report = _of_failures(finder.name, list(failures.values()))
    else:
        report = _without_failure(finder, reports, list(names), options)
    unmatched = [f"skip names {name}, but {finder.name} uses no such rule." for name in finder.unmatched]
    return dataclasses.replace(report, findings=[*unmatched, *report.findings])


def _check(use: RuleUse, options: Options, *, is_repeat: bool) -> Report:
    __tracebackhide__ = True
    try:
        report = use.check(options, is_repeat=is_repeat)
    except InputError as error:
        headline = f"{use.subject} of {use.name} could not be tried at the operands that reach it"
        return Report("inconclusive", headline, (str(error),), seed=options.seed)
    return dataclasses.replace(report, mistake=report.mistake and report.mistake._replace(path=use.name))


def _without_failure(finder: RuleFinder, reports: list[Report], names: list[str], options: Options) -> Report:
    doubtful = [report for report in reports if not report]
    if not reports:
        headline = f"found no {finder.sought} to check in {finder.name}"
        report = Report("inconclusive", headline, ("The framework's own rules do not count.",), seed=options.seed)
    elif doubtful:
        report = doubtful[0]
    else:
        if finder.unchecked:
            which = "every custom rule checked"
        else:
            which = "every custom rule"
        report = merged(reports, f"{which} in {finder.name} is right: {display.listing(names[:8], len(names))}")
    return dataclasses.replace(report, unchecked=list(dict.fromkeys(finder.unchecked + report.unchecked)))


def _of_failures(f_name: str, failures: Sequence[tuple[str, Report]]) -> Report:
    """The first rule's mistake and counterexample, and every rule's explanation."""
    names, reports = zip(*failures)
    if len(reports) == 1:
        return reports[0]
    details = []
    for report in reports:
        details += [report.headline, *(f"  {line}" for line in report.details)]
    headline = f"{len(reports)} custom rules in {f_name} are wrong: {', '.join(names)}"
    return dataclasses.replace(reports[0], headline=headline, details=tuple(details))
