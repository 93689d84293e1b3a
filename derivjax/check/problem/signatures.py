"""The names of a user's function and of its parameters."""

import inspect
from typing import Any

from derivjax.check.arrays import is_module


def function_name(function: Any, otherwise: str) -> str:
    """`otherwise` is for a lambda, and for any other callable without a name."""
    if is_module(function):
        return type(function).__name__
    name = getattr(getattr(function, "func", function), "__name__", "<lambda>")
    if name == "<lambda>":
        return otherwise
    return name


def signature_of(function: Any) -> inspect.Signature:
    """An empty one if it has none, as for some functions written in C."""
    if is_module(function):
        function = function.forward
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return inspect.Signature()


def positional_names(signature: inspect.Signature, count: int) -> list[str]:
    names = [p.name for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"args[{i}]" for i in range(len(names), count)]


def parameter_names(function: Any, count: int) -> list[str]:
    return positional_names(signature_of(function), count)
