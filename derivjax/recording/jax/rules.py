"""Whose a custom rule is. A library such as Equinox wraps the user's functions in its own, and so does `defjvps`."""

import gc
import inspect
from collections.abc import Iterator
from typing import Any

from derivjax.recording.jax import internals
from derivjax.recording.rules import Rule, Scope, code_of, is_outside_frameworks, python_function

_DEPTH = 2  # of wrappers around a function of the user's


def _wrapped_functions(wrapper: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """The Python functions that a wrapper closes over: alone, in a tuple, or as an attribute that it reads."""
    wrapper = python_function(wrapper)
    if wrapper is None or not depth:
        return
    for held in (value for cell in wrapper.__closure__ or () for value in gc.get_referents(cell)):
        attributes = (inspect.getattr_static(held, name, None) for name in wrapper.__code__.co_names)
        for found in held if type(held) is tuple else (held, *attributes):
            if inspect.isfunction(found):
                yield found
                yield from _wrapped_functions(found, depth - 1)


def _from_other_modules(wrapper: Any, scope: Scope) -> list[Any]:
    module = code_of(wrapper).module
    return [f for f in _wrapped_functions(wrapper) if code_of(f).module != module and scope(code_of(f))]


def rule_of(rule: Any, scope: Scope) -> Rule | None:
    """None if it has no derivative, or is out of scope."""
    function, derivative = internals.functions_of(rule)
    if derivative is None:
        return None
    in_function = _from_other_modules(function, scope)
    # What the function itself uses too is a callback, such as the equation of a solver.
    only_in_derivative = [f for f in _from_other_modules(derivative, scope) if f not in in_function]
    if only_in_derivative:
        function, derivative = next(iter(in_function), function), only_in_derivative[0]
    elif in_function and code_of(derivative).package == "jax":  # `custom_gradient` has one function for both
        function = derivative = in_function[0]
    wanted = next(filter(scope, map(code_of, (function, derivative))), None)
    return wanted and Rule(_name(rule, function, derivative), wanted, code_of(derivative))


def _name(rule: Any, function: Any, derivative: Any) -> str:
    """That of the derivative if the function has none."""
    if isinstance(rule, internals.HighPrimitive):
        return type(rule).__name__
    names = (getattr(f, "__name__", "<lambda>") for f in (function, python_function(function), derivative))
    return next((name for name in names if name != "<lambda>"), "<lambda>")


def is_own_function(function: Any) -> bool:
    """Whether it is one of JAX's, and wraps none of the user's."""
    return code_of(function).package == "jax" and not _from_other_modules(function, is_outside_frameworks)


def defined_rules(scope: Scope) -> Iterator[Rule]:
    rules = (found for found in gc.get_referrers(*internals.RULE_CLASSES) if type(found) in internals.RULE_CLASSES)
    return filter(None, (rule_of(rule, scope) for rule in rules))
