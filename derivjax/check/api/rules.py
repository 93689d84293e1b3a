"""Checks each hand-written rule inside a function, on its own and at the values that reach it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from derivjax.check import display
from derivjax.check.arrays import is_tensor
from derivjax.check.engine.spec import Options
from derivjax.check.errors import InputError, RaisesUnderX64
from derivjax.check.explain import domains
from derivjax.check.jaxpr.primitives import EPS
from derivjax.check.problem.arguments import Argnums, Arguments
from derivjax.check.problem.call import Call
from derivjax.check.problem.signatures import parameter_names
from derivjax.check.report import Report, conclude, merged
from derivjax.check.rules.jax import JaxRules
from derivjax.check.rules.loop import check_each_rule
from derivjax.check.rules.torch import TorchRules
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
    skip = [skip] if isinstance(skip, str) or callable(skip) else list(skip)
    options = Options.of(points, rtol, seed)
    with guarding(f, args, kwargs):
        if any(map(is_tensor, Call(args, None, ()).leaves.values())):
            report = check_each_rule(TorchRules(f, args, kwargs, argnums, skip, domain), options)
        else:
            arguments = Arguments(args, kwargs, argnums, parameter_names(f, len(args)), only_arrays=True)
            report = _JaxCheck(f, arguments, skip).check_and_suggest_domain(domain, options)
    return conclude(report, raise_exception)


class _JaxCheck:
    """All rules share one trace of f, and so one mode."""

    def __init__(self, f: Callable[..., Any], arguments: Arguments, skip: Sequence[Any]) -> None:
        for item in skip:
            if not (isinstance(item, str) or hasattr(item, "fun") or hasattr(item, "f")):
                raise ValueError(f"skip takes custom_vjp and custom_jvp functions, or their names; got {item!r:.60}.")
        self._f, self._arguments, self._skip = f, arguments, skip

    def check_and_suggest_domain(self, domain: Any, options: Options) -> Report:
        """A rule may be wrong only for operands that f never makes near the example."""
        __tracebackhide__ = True
        arguments, report = self._arguments, self._check(domain, options)
        if report.mistake is None or report.mistake.kind in ("shape", "surrogate"):
            return report

        def check_on(domain: Any) -> domains.Result:
            return domains.Result(bool(self._check(domain, options.without_explanation())))

        found = None
        if check_on(domains.within(domains.smallest_radius(arguments), arguments, domain)).passes:
            found = domains.neighbourhood(check_on, arguments, domain, abs(arguments.example).max() or 1.0)
        found = found or domains.manifold(check_on, arguments, domain)
        if found is None:
            return report
        return dataclasses.replace(report, holds_on=found.domain, details=(*found.lines, *report.details))

    def _check(self, domain: Any, options: Options) -> Report:
        __tracebackhide__ = True
        prepare = lambda mode: JaxRules(self._f, self._arguments, self._skip, domain, mode, skips_real_calls=False)
        return self._arguments.in_best_mode(prepare, lambda rules: self._check_in_mode(rules, options))

    def _check_in_mode(self, rules: JaxRules, options: Options, *, briefly: bool = False) -> Report:
        __tracebackhide__ = True
        if rules.function.program is None:
            return rules.check_as_a_whole(rules.function.why_opaque, options)
        try:
            report = check_each_rule(rules, options, briefly=briefly)
            if report and rules.mode.wide and self._arguments.eps > EPS:
                return self._also_in_own_types(report, rules, options)
            return report
        except jax.errors.UnexpectedTracerError:
            pass
        except (TypeError, ValueError) as error:  # as JAX raises where two types do not match
            if rules.mode.switched and not isinstance(error, InputError):
                raise RaisesUnderX64(display.exception(error)) from None
            raise
        return rules.check_as_a_whole(f"A rule closes over a value that {rules.name} computes", options)

    def _also_in_own_types(self, wide: Report, rules: JaxRules, options: Options) -> Report:
        mode = dataclasses.replace(rules.mode, wide=False)
        narrow_rules = JaxRules(self._f, self._arguments, self._skip, rules.domain, mode, skips_real_calls=True)
        narrow = self._check_in_mode(narrow_rules, options, briefly=True)
        if narrow.verdict == "fail":
            return narrow
        if not narrow:
            return dataclasses.replace(
                wide, unchecked=[*wide.unchecked, f"the example's own types: {narrow.headline}."]
            )
        return merged([wide, dataclasses.replace(narrow, findings=[], unchecked=[], error=0.0)], wide.headline)
