"""Checks each `Function` and library operator inside a function of tensors, at the operands that reach it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from derivjax.check import display
from derivjax.check.api.conclusion import with_author
from derivjax.check.api.op import OperationCheck
from derivjax.check.api.rule_reports import FEW_POINTS, MASKED, brief, failure, without_failure
from derivjax.check.errors import InputError
from derivjax.check.frontends.arrays import is_tensor, pytorch
from derivjax.check.problem.arguments import Argnums, function_name, is_floating
from derivjax.check.report import Report
from derivjax.check.verdict import Examined, Options

_MOST_CALLS = 32  # of one rule, spread evenly over them


def _uses(f: Callable[..., Any], args: Sequence[Any], kwargs: Any, argnums: Argnums) -> list[Any]:
    """An operand needs a gradient if it depends on the arguments in `argnums`, or on a module's parameters."""
    __tracebackhide__ = True
    torch, chosen = pytorch(), {i % len(args) for i in (argnums if isinstance(argnums, Sequence) else [argnums])}

    def fresh(leaf: Any, is_varied: bool) -> Any:
        if not is_tensor(leaf):
            return leaf
        copy = leaf.detach().clone()
        return torch.computed(copy) if is_varied and is_floating(leaf) else copy

    def call() -> None:
        __tracebackhide__ = True
        given = [jax.tree.map(lambda leaf, i=i: fresh(leaf, i in chosen), arg) for i, arg in enumerate(args)]
        f(*given, **jax.tree.map(lambda leaf: fresh(leaf, False), dict(kwargs or {})))

    devices = [leaf.device for leaf in jax.tree.leaves(args) if is_tensor(leaf)]
    surveyor = torch.Surveyor(max(devices, key=lambda device: device.type != "cpu"), keeps_operands=True)
    surveyor.run(call)
    return surveyor.uses


def _check(use: Any, options: Options) -> Examined:
    __tracebackhide__ = True
    name = pytorch().rule_name(use.rule)
    try:
        check = OperationCheck(use.rule, *jax.tree.map(_finite, (use.args, use.kwargs)), vary=False, as_marked=True)
        return check(None, with_author(check, None, options, use.rule, has_rules=True))
    except (InputError, ValueError) as error:
        headline = f"the backward pass of {name} could not be tried at the operands that reach it"
        return Examined(Report("inconclusive", headline, (str(error),), seed=options.seed))


def _finite(leaf: Any) -> Any:
    """A large number stands in for an infinite entry, as in a softmax's mask, so that the operand can be varied."""
    return leaf.nan_to_num(float("nan"), MASKED, -MASKED) if is_tensor(leaf) and leaf.is_floating_point() else leaf


def check_torch_rules(
    f: Callable[..., Any], args: Any, kwargs: Any, argnums: Argnums, skip: Sequence[Any], domain: Any, options: Options
) -> Examined:
    __tracebackhide__ = True
    torch, f_name, calls = pytorch(), function_name(f, "f"), {}
    for use in _uses(f, args, kwargs, argnums):
        if any(is_tensor(leaf) and is_floating(leaf) for leaf in jax.tree.leaves(use.args)):
            calls.setdefault(use.rule, []).append(use)
    skipped = {item if isinstance(item, str) else torch.rule_of(item) for item in skip}
    reports, failures, names, unchecked = [], [], {}, []
    for rule, uses in calls.items():
        name, seen = torch.rule_name(rule), set()
        if rule in skipped or name in skipped:
            unchecked.append(f"the rule of {name}, which is in skip.")
            continue
        if len(uses) > _MOST_CALLS:
            unchecked.append(f"the operands of {name} at all but {_MOST_CALLS} of its {len(uses):,} calls.")
        names[name] = None
        for use in (
            (uses[i * len(uses) // _MOST_CALLS] for i in range(_MOST_CALLS)) if len(uses) > _MOST_CALLS else uses
        ):
            shapes = tuple(tuple(leaf.shape) for leaf in jax.tree.leaves(use.args) if is_tensor(leaf))
            few = dataclasses.replace(options, points=min(options.points or FEW_POINTS, FEW_POINTS))
            report, distance = brief(_check(use, few)) if shapes in seen else _check(use, options)
            seen.add(shapes)
            if report.verdict == "fail":
                mistake = report.mistake and report.mistake._replace(path=name)
                failures.append((name, Examined(dataclasses.replace(report, mistake=mistake), distance)))
                break
            reports.append(report)
    if failures and domain is not None and not skip:  # a rule may fail only for operands that the domain keeps from it
        whole = OperationCheck(f, args, kwargs, argnums=argnums, vary=False)
        report = whole(whole.domain(domain), dataclasses.replace(options, explain=False)).report
        if report and report.picture and report.picture.true.any():  # zeros vouch for nothing
            wrong = display.listing([name for name, _ in failures], len(failures))
            note = f"the rule of {wrong} is right for what the domain lets reach it, but not for all inputs."
            left_out = f"the derivatives of {wrong} by anything but the arguments in argnums."
            reports, failures = [*reports, dataclasses.replace(report, findings=[note], unchecked=[left_out])], []
    if failures:
        return Examined(failure(f_name, failures).report)
    return Examined(without_failure(f_name, "Function or library operator", reports, list(names), unchecked, options))
