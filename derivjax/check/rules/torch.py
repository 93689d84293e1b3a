"""Finds each `Function` and library operator inside a function of tensors, with the operands that reach it."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from derivjax.check.arrays import is_floating, is_tensor
from derivjax.check.engine.spec import Options
from derivjax.check.errors import InputError
from derivjax.check.frontends.framework import pytorch
from derivjax.check.operations import OperationCheck
from derivjax.check.problem.arguments import Argnums, as_sequence
from derivjax.check.problem.operation import BACKWARD
from derivjax.check.problem.signatures import function_name
from derivjax.check.report import Report
from derivjax.check.rules.loop import MASKED, RuleFinder, RuleUse, passes_with_nonzero_derivative

_MOST_CALLS = 32  # of one rule


class TorchRules(RuleFinder):
    sought = "Function or library operator"

    def __init__(
        self,
        f: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Any,
        argnums: Argnums,
        skip: Sequence[Any],
        domain: Any,
    ) -> None:
        for item in skip:
            if not (isinstance(item, str) or pytorch().rule_of(item)):
                raise ValueError(f"skip takes Functions and library operators, or their names; got {item!r:.60}.")
        self._f, self._args, self._kwargs, self._argnums, self._domain = f, args, kwargs, argnums, domain
        self._skipped = {item if isinstance(item, str) else pytorch().rule_of(item) for item in skip}
        self.name, self.unchecked = function_name(f, "f"), []
        self.whole_is_right = functools.cache(self._whole_is_right)

    def find_rules(self, options: Options) -> Iterator[RuleUse]:
        __tracebackhide__ = True
        calls = collections.defaultdict(list)
        for call in self._record_calls():
            if any(is_tensor(leaf) and is_floating(leaf) for leaf in jax.tree.leaves(call.args)):
                calls[call.rule].append(call)
        met = {*calls, *map(pytorch().rule_name, calls)}
        self.unmatched = sorted(
            item if isinstance(item, str) else pytorch().rule_name(item) for item in self._skipped - met
        )
        for rule, its_calls in calls.items():
            name = pytorch().rule_name(rule)
            if rule in self._skipped or name in self._skipped:
                self.unchecked.append(f"the rule of {name}, which is in skip.")
            else:
                yield from (_Use(self, name, call) for call in self.spread(name, its_calls, _MOST_CALLS))

    def _record_calls(self) -> list[Any]:
        """An operand needs a gradient if it depends on the arguments in `argnums`, or on a module's parameters."""
        __tracebackhide__ = True
        chosen = {i % len(self._args) for i in as_sequence(self._argnums)}

        def call() -> None:
            __tracebackhide__ = True
            args = [_copied(arg, needs_gradient=i in chosen) for i, arg in enumerate(self._args)]
            self._f(*args, **_copied(dict(self._kwargs or {}), needs_gradient=False))

        devices = [leaf.device for leaf in jax.tree.leaves(self._args) if is_tensor(leaf)]
        surveyor = pytorch().Surveyor(pytorch().device_of(devices), keeps_operands=True)
        surveyor.run(call)
        return surveyor.uses

    def _whole_is_right(self, options: Options) -> bool:
        """Whether the gradient of f is, on the user's domain. A skipped rule would spoil it."""
        if self._domain is None or self._skipped:
            return False
        whole = OperationCheck(self._f, self._args, self._kwargs, argnums=self._argnums, vary=False)
        return passes_with_nonzero_derivative(whole.spec(self._domain), options)


class _Use(RuleUse):
    subject = BACKWARD

    def __init__(self, finder: TorchRules, name: str, call: Any) -> None:
        self._finder, self._call, self.rule, self.name = finder, call, call.rule, name
        self.shapes = tuple(tuple(leaf.shape) for leaf in jax.tree.leaves(call.args) if is_tensor(leaf))

    def check(self, options: Options, *, is_repeat: bool) -> Report:
        __tracebackhide__ = True
        args, kwargs = jax.tree.map(_finite, (self._call.args, self._call.kwargs))
        try:
            operation = OperationCheck(self.rule, args, kwargs, vary=False, seed=options.seed, as_marked=True)
            return operation.check(None, options, suggests_domain=False)
        except ValueError as error:
            raise InputError(str(error)) from None

    def is_right_in_place(self, options: Options) -> bool:
        if not self._finder.whole_is_right(options):
            return False
        self._finder.unchecked.append(f"the derivatives of {self.name} by anything but the arguments in argnums.")
        return True


def _copied(tree: Any, *, needs_gradient: bool) -> Any:
    def copied(leaf: Any) -> Any:
        if not is_tensor(leaf):
            return leaf
        copy = leaf.detach().clone()
        if needs_gradient and is_floating(leaf):
            return pytorch().computed(copy)
        return copy

    return jax.tree.map(copied, tree)


def _finite(leaf: Any) -> Any:
    if is_tensor(leaf) and leaf.is_floating_point():
        return leaf.nan_to_num(float("nan"), MASKED, -MASKED)
    return leaf
