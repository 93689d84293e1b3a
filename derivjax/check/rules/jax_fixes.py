"""Finds the edit that mends a custom rule of JAX's. A jaxpr keeps what the rule once gave, so the function that carries
the rule is caught as f calls it, and is checked again on its own, as an operation."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from derivjax.check.arrays import dtype_of
from derivjax.check.engine.spec import Options
from derivjax.check.fixes.source import listening
from derivjax.check.frontends.jax import new_traces, trace
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.rules import RuleCall
from derivjax.check.operations import OperationCheck
from derivjax.check.problem.function import Function
from derivjax.check.problem.signatures import function_name
from derivjax.check.report import Report


def carries(function: Any, use: RuleCall) -> bool:
    """Whether this `custom_vjp` or `custom_jvp` is the one that was used."""
    primal, backward = getattr(function, "fun", None) or function.f, internals.backward_function(use.rule_eqn)
    is_alike = (function_name(primal, "<lambda>"), internals.defined_at(primal)) == use.rule[1:3]
    return is_alike and backward in (None, getattr(function, "bwd", None))  # one line may make many rules


def _first_call(f: Function, x: np.ndarray, use: RuleCall) -> tuple[Any, Any, Any] | None:
    calls = []

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code.co_name == "__call__" and not calls:
            names = frame.f_locals
            function, method = names.get("self"), use.rule.kind.replace("custom_", "def")  # defvjp or defjvp
            if hasattr(type(function), method) and carries(function, use):
                calls.append((function, names["args"], names.get("kwargs", {})))

    with new_traces()(), listening(note):
        trace(lambda x: f.output.read(f.call(x)), x)
    return next(iter(calls), None)


def _alone(
    call: tuple[Any, Any, Any], operands: dict[int, Any], varied: Sequence[int]
) -> tuple[Callable[..., Any], Any]:
    """The function of the varied operands, and those. Under `vmap`, the function sees a part of each."""
    function, args, kwargs = call
    static = getattr(function, "nondiff_argnums", ())
    leaves, structure = jax.tree.flatten(([None if i in static else a for i, a in enumerate(args)], kwargs))
    held = dict(zip(operands, leaves, strict=True))
    for i, leaf in held.items():
        if isinstance(leaf, Tracer) or i in varied:
            is_array = dtype_of(operands[i]) is not None
            if is_array:
                held[i] = np.resize(np.nan_to_num(operands[i]), np.shape(leaf))
            else:
                held[i] = operands[i]

    def op(*values: Any) -> Any:
        given, keywords = structure.unflatten((held | dict(zip(varied, values))).values())
        return function(*(args[i] if i in static else a for i, a in enumerate(given)), **keywords)

    return op, [held[i] for i in varied]


def with_fix(
    report: Report,
    f: Function,
    x: np.ndarray,
    use: RuleCall,
    operands: Sequence[Any],
    varied: Sequence[int],
    options: Options,
) -> Report:
    """The report on a rule that has failed from these operands, with the edit that mends it if there is one."""
    first = internals.closed_over(use.eqn)
    with contextlib.suppress(Exception):  # the function may not be callable on its own
        call = None
        if use.eqn is use.rule_eqn:
            call = _first_call(f, x, use)
        if call:
            op, example = _alone(call, dict(enumerate(operands[first:], first)), [i for i in varied if i >= first])
            check = OperationCheck(op, example, None, vary=False)
            alone = check.check(None, options, suggests_domain=False, edited=call[0])
            if alone.fix:
                return dataclasses.replace(report, fix=alone.fix, details=(*report.details, *alone.fix.lines))
            if alone.verdict == "fail":
                return dataclasses.replace(report, unchecked=alone.unchecked)
    return report
