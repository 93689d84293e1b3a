"""Checks a chain of expressions that should all be equal."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from derivjax.check.arguments import Argnums, Arguments, is_floating, parameter_names
from derivjax.check.engine import Options, check, conclude
from derivjax.check.forms import Values
from derivjax.check.report import Report, merged
from derivjax.check.subject import Claim


def check_steps(
    steps: Sequence[Callable[..., Any]],
    *args: Any,
    argnums: Argnums | None = None,
    kwargs: Mapping[str, Any] | None = None,
    domain: Any = None,
    points: int | None = None,
    rtol: float | None = None,
    seed: int | None = None,
    raise_exception: bool = True,
) -> Report:
    """Check that each `steps[i](*args)` equals the one before, and name the first that does not: "step i".

    Every argument with floating leaves is varied, unless `argnums` chooses. Steps are compared wherever both are
    finite. Other options are `check_grad`'s.
    """
    __tracebackhide__ = True
    steps, options = list(steps), Options.of(points, rtol, seed)
    if len(steps) < 2:
        raise ValueError(f"A chain needs at least two steps; got {len(steps)}.")
    if argnums is None:
        argnums = tuple(i for i, arg in enumerate(args) if any(map(is_floating, jax.tree.leaves(arg)))) or (0,)
        if len(args) == 1 and not (isinstance(domain, tuple) and len(domain) == 1):
            argnums = 0
    arguments = Arguments(args, kwargs, argnums, parameter_names(steps[0], len(args)))
    reports = []
    for i in range(1, len(steps)):
        claim = Claim(steps[i - 1], steps[i], f"step {i - 1}", f"step {i}", arguments, Values, domain, interpreted=True)
        report = check(claim, options)
        if report.mistake:
            report = dataclasses.replace(report, mistake=report.mistake._replace(path=f"step {i}"))
            return conclude(report, raise_exception)
        reports.append(report)
    doubtful = next((report for report in reports if not report), None)
    return conclude(merged(reports, f"all {len(steps)} steps agree") if doubtful is None else doubtful, raise_exception)
