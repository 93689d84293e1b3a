"""Checks each hand-written rule inside a function, on its own and at the values that reach it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from derivjax.check.arrays import is_tensor
from derivjax.check.engine.spec import Options
from derivjax.check.explain import domains
from derivjax.check.problem.arguments import Argnums, Arguments
from derivjax.check.problem.call import Call
from derivjax.check.problem.signatures import parameter_names
from derivjax.check.report import Report, conclude
from derivjax.check.rules.examples import Skipped
from derivjax.check.rules.inside import record_jax, record_pytorch
from derivjax.check.rules.loop import RulesInside
from derivjax.check.rules.whole import Whole
from derivjax.check.state.guard import guarding


def check_rules(
    f: Callable[..., Any],
    *args: Any,
    argnums: Argnums = 0,
    skip: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    domain: Any = None,
    points: int | None = None,
    rtol: float | None = None,
    seed: int | None = None,
    raise_exception: bool = True,
) -> Report:
    """Check each `custom_vjp` and `custom_jvp` inside `f`, other than JAX's own, against its function's values; or
    if `args` holds tensors, each `torch.autograd.Function` and `torch.library` operator.

    `f` may be large, jitted and return any arrays. Each rule is checked on its own, from the operands that reach it on
    each turn of a loop; the counterexample is in those operands. Every floating operand counts if the rule gives it a
    derivative, or if it depends on the arguments in `argnums`. With no rule to check, the verdict is "inconclusive".

    `skip` lists the functions, or their names, whose rules are meant to differ from the slope. Other options are
    `check_grad`'s.
    """
    __tracebackhide__ = True
    skipped, options = Skipped(skip), Options.of(points, rtol, seed)
    takes_tensors = any(map(is_tensor, Call(args, None, ()).leaves.values()))
    whole = Whole(f, args, kwargs, argnums, takes_tensors)
    with guarding(f, args, kwargs):
        if takes_tensors:
            report = RulesInside(whole, record_pytorch(f, args, kwargs, argnums), skipped, options).report(domain)
        else:
            arguments = Arguments(args, kwargs, argnums, parameter_names(f, len(args)), only_arrays=True)
            rules = RulesInside(whole, record_jax(f, whole.name, arguments, domain), skipped, options)
            report = _with_passing_domain(rules.report(domain), rules, arguments, domain)
    return conclude(report, raise_exception)


def _with_passing_domain(report: Report, rules: RulesInside, arguments: Arguments, domain: Any) -> Report:
    """A rule may be wrong only for operands that f never makes near the example."""
    if report.mistake is None or report.mistake.kind in ("shape", "surrogate"):
        return report

    def check_on(domain: Any) -> domains.Result:
        return domains.Result(rules.is_right_in_place(domain))

    found = None
    if check_on(domains.within(domains.smallest_radius(arguments), arguments, domain)).passes:
        found = domains.neighbourhood(check_on, arguments, domain, abs(arguments.example).max() or 1.0)
    found = found or domains.manifold(check_on, arguments, domain)
    if found is None:
        return report
    return dataclasses.replace(report, holds_on=found.domain, details=(*found.lines, *report.details))
