"""Checks a chain of expressions that should all be equal."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from derivjax.check.api.conclusion import finish
from derivjax.check.problem.arguments import Argnums, Arguments, is_floating, parameter_names
from derivjax.check.problem.kinds import Values
from derivjax.check.problem.problem import Claim
from derivjax.check.report import Report, merged
from derivjax.check.state.guard import guarding
from derivjax.check.verdict import Examined, Options, check


def _check_chain(steps: Sequence[Callable[..., Any]], arguments: Arguments, domain: Any, options: Options) -> Examined:
    __tracebackhide__ = True
    reports = []
    for i in range(1, len(steps)):
        names = f"step {i - 1}", f"step {i}"
        claim = Claim(steps[i - 1], steps[i], *names, arguments, Values, domain, interpreted=True)
        report, distance = check(claim, options)
        if report.verdict == "fail":
            mistake = report.mistake and report.mistake._replace(path=f"step {i}")
            return Examined(dataclasses.replace(report, mistake=mistake), distance)
        reports.append(report)
    doubtful = next((report for report in reports if not report), None)
    return Examined(merged(reports, f"all {len(steps)} steps agree") if doubtful is None else doubtful)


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
    unchosen = argnums is None
    if argnums is None:
        argnums = tuple(i for i, arg in enumerate(args) if any(map(is_floating, jax.tree.leaves(arg)))) or (0,)
        if len(args) == 1 and not (isinstance(domain, tuple) and len(domain) == 1):
            argnums = 0
    arguments = Arguments(args, kwargs, argnums, parameter_names(steps[0], len(args)))
    arguments.integers += [name for name, a in arguments.fixed().items() if unchosen and type(a) is int]
    with guarding(*steps, args, kwargs):
        return finish(functools.partial(_check_chain, steps, arguments), arguments, domain, options, raise_exception)
