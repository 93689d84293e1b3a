"""A hand-written rule: what it is called, where it was written, and whose it is."""

import functools
import inspect
import itertools
import linecache
import pathlib
from collections.abc import Callable
from typing import Any, NamedTuple

_OWN_RULES_TO_COPY = "jax.experimental.pallas.ops"  # example kernels, which people check as their own


class Code(NamedTuple):
    """Where a function was written."""

    module: str
    file: str
    line: int

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def is_installed(self) -> bool:
        return lies_in_installed_packages(pathlib.PurePath(self.file))


class Rule(NamedTuple):
    """All the classes or functions that one piece of source makes are one rule."""

    name: str
    definition: Code  # of its class or function
    derivative: Code


Scope = Callable[[Code], bool]  # whether a rule that was written there is wanted

COMPILED = Code("", "", 0)


def lies_in_installed_packages(path: pathlib.PurePath) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def is_outside_frameworks(code: Code) -> bool:
    return code.package not in ("jax", "torch") or code.module.startswith(_OWN_RULES_TO_COPY)


def python_function(function: Any) -> Any:
    """The function from under any wrappers and partials, or None if it is not written in Python."""
    function = inspect.unwrap(function)
    while isinstance(function, functools.partial):
        function = inspect.unwrap(function.func)
    if not inspect.isroutine(function):
        function = inspect.getattr_static(type(function), "__call__", None)
    function = getattr(function, "__func__", function)
    return function if inspect.isfunction(function) else None


def code_of(function: Any) -> Code:
    """Its line is that of `def`, after any decorators."""
    function = python_function(function)
    if function is None:
        return COMPILED
    file, first = function.__code__.co_filename, function.__code__.co_firstlineno
    line = first
    if linecache.getline(file, first).lstrip().startswith("@"):
        lines = itertools.islice(enumerate(linecache.getlines(file), 1), first, None)
        line = next((number for number, text in lines if text.lstrip().startswith("def ")), first)
    return Code(function.__globals__.get("__name__", ""), file, line)
