"""Checks a chain of expressions that should all be equal."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from derivjax.check.arrays import is_floating
from derivjax.check.checker import check
from derivjax.check.engine.calls import Calls
from derivjax.check.engine.spec import Options, Spec
from derivjax.check.problem.arguments import Argnums, Arguments
from derivjax.check.problem.kinds import Values
from derivjax.check.problem.problem import Claim
from derivjax.check.problem.signatures import parameter_names
from derivjax.check.report import Report, conclude, resolution_line
from derivjax.check.specs import require_function
from derivjax.check.state.guard import guarding


def _spec(steps: Sequence[Callable[..., Any]], arguments: Arguments, domain: Any) -> Spec:
    claims = []
    for i, step in enumerate(steps):
        require_function(f"step {i}", step)
        if i:
            name = f"step {i}"
            claims.append(
                Claim(steps[i - 1], step, f"step {i - 1}", name, arguments, Values, interpreted=True, path=name)
            )
    return Spec(arguments, domain, lambda domain, mode: Calls.of_claims(claims, domain, mode))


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
        report = check(_spec(steps, arguments, domain), options)
    if report:
        headline, details = f"all {len(steps)} steps agree", (resolution_line(report.resolution),)
        report = dataclasses.replace(report, headline=headline, details=details)
    return conclude(report, raise_exception)
