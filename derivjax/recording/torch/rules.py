"""Which classes and operators have a hand-written derivative, and where."""

import linecache
import re
from collections.abc import Iterator
from typing import Any

import torch

from derivjax.recording.rules import COMPILED, Code, Rule, Scope, code_of
from derivjax.recording.torch import internals


def is_function(thing: Any) -> bool:
    return isinstance(thing, type) and issubclass(thing, torch.autograd.Function)


def _overrides(function: Any, name: str) -> bool:
    own, default = (type.__getattribute__(f, name) for f in (function, torch.autograd.Function))
    return own is not default


def has_setup_context(function: Any) -> bool:
    """If so, its `forward` takes no `ctx`."""
    return _overrides(function, "setup_context")


def _class_statement(name: str, method: Code) -> Code:
    """The line above a method that defines this class, or else the method's own."""
    statement = re.compile(rf"\s*class {re.escape(name)}\b")
    lines = (line for line in range(method.line, 0, -1) if statement.match(linecache.getline(method.file, line)))
    return method._replace(line=next(lines, method.line))


def rule_of_function(function: Any, scope: Scope) -> Rule | None:
    """None if it has no derivative, or is out of scope."""
    derivatives = [name for name in ("backward", "vjp", "jvp") if _overrides(function, name)]
    if not derivatives or function.__module__.startswith("torch."):
        return None
    forward, derivative = (code_of(type.__getattribute__(function, name)) for name in ("forward", derivatives[0]))
    own = (code_of(method) for method in vars(function).values() if isinstance(method, staticmethod | classmethod))
    wanted = next(filter(scope, (*own, forward, derivative)), None)
    return wanted and Rule(function.__name__, _class_statement(function.__name__, wanted), derivative)


def rule_of_operator(operator: Any, scope: Scope) -> Rule | None:
    """The same for a library operator."""
    backward = next((found for other, found in internals.python_operators() if other is operator), COMPILED)
    if backward is None or (backward is COMPILED and not internals.has_autograd_kernel(operator)):
        return None
    derivative = COMPILED if backward is COMPILED else code_of(backward)
    forward = internals.registered_forward(operator)
    wanted = next(filter(scope, (code_of(forward), derivative) if forward else (derivative,)), None)
    return wanted and Rule(operator.name(), wanted, derivative)


def defined_rules(scope: Scope) -> Iterator[Rule]:
    """A base class is left out if a subclass inherits its backward pass, and so stands for it."""
    is_inherited = lambda base: any("backward" not in vars(function) for function in base.__subclasses__())
    functions = [function for function in internals.all_functions() if not is_inherited(function)]
    yield from filter(None, (rule_of_function(function, scope) for function in functions))
    yield from filter(None, (rule_of_operator(operator, scope) for operator, _ in internals.python_operators()))
