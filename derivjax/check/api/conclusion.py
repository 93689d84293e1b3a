"""The last step of every public check: find where a failed claim does hold, then raise or return."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from derivjax.check.diagnose.fixes.search import Author
from derivjax.check.problem import domains
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.space import map_domains
from derivjax.check.report import Report, conclude
from derivjax.check.sampling.values import CLOSEST
from derivjax.check.verdict import Examined, Options

Check = Callable[[Any, Options], Examined]  # (domain, options)

_MARGIN = 4  # the radius tried is this much less than the distance to the nearest failure, so that other seeds pass too
_TRIES = 5


def _holds_on(check: Check, arguments: Arguments, domain: Any, options: Options, distance: float) -> Any:
    sizes = abs(arguments.example[arguments.example != 0])
    least = CLOSEST * (np.median(sizes) if sizes.size else 1) / _MARGIN
    for _ in range(_TRIES):
        if (radius := distance / _MARGIN) < least:
            break
        digits, exponent = f"{radius:e}".split("e")
        near = domains.near(radius := float(f"{digits[0]}e{exponent}"))  # rounded down, to be short
        narrowed = map_domains(lambda given, _, near=near: given & near if given else near, domain, arguments.layout)
        report, within = check(narrowed, dataclasses.replace(options, explain=False))
        if report:
            return narrowed
        distance = min(radius, within) if report.verdict == "fail" else radius
    return None


def with_author(check: Check, domain: Any, options: Options, function: Any, *, has_rules: bool = False) -> Options:
    """The options with which a failure is searched for the edit that mends `function`, or one of its rules."""
    again = lambda: check(domain, dataclasses.replace(options, explain=False)).report
    return dataclasses.replace(options, author=Author(function, has_rules, again, options.points))


def finish(check: Check, arguments: Arguments, domain: Any, options: Options, raise_exception: bool) -> Report:
    __tracebackhide__ = True
    report, distance = check(domain, options)
    if distance and (found := _holds_on(check, arguments, domain, options, distance)) is not None:
        lines = (
            "They agree around the example, and differ only further out. If the function clips or is guarded there",
            f"on purpose, check again with domain={found!r}, which passes.",
        )
        report = dataclasses.replace(report, holds_on=found, details=(*lines, *report.details))
    return conclude(report, raise_exception)
