"""Tells the user's code from a library's."""

import builtins
import enum
import functools
import inspect
import os
import sys
import sysconfig
from typing import Any

_FRAMEWORKS = ("jax", "jaxlib", "torch", "numpy")
_TEST_RUNNERS = ("_pytest", "pytest", "pluggy")
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen")
_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("purelib", "platlib"))


class Origin(enum.Enum):
    USER = enum.auto()
    PACKAGE = enum.auto()  # any other installed package, and derivjax's models
    FRAMEWORK = enum.auto()  # JAX, PyTorch, NumPy or the checker itself
    SYSTEM = enum.auto()  # the standard library, or pytest


def home_of(function: Any) -> str:
    """The top-level package in which a function, a class or an object's class was written."""
    function = inspect.unwrap(function)
    while isinstance(function, functools.partial):
        function = inspect.unwrap(function.func)
    owner = getattr(function, "__self__", None)
    written = owner if isinstance(owner, type) else function
    return str(getattr(written, "__module__", "")).partition(".")[0]


@functools.lru_cache(4096)
def origin_of_code(file: str, module: str, homes: frozenset[str]) -> Origin:
    """An installed package counts as the user's if it is among the `homes` of the functions being checked."""
    package = module.partition(".")[0]
    if package in _FRAMEWORKS or module.startswith("derivjax.check"):
        return Origin.FRAMEWORK
    if package in _TEST_RUNNERS or module in sys.builtin_module_names:
        return Origin.SYSTEM
    if package == "derivjax":
        return Origin.PACKAGE
    if file.startswith(_INSTALLED) or f"{os.sep}site-packages{os.sep}" in file:
        return Origin.USER if package in homes else Origin.PACKAGE
    if file.startswith(_STANDARD):
        return Origin.SYSTEM
    return Origin.USER


def origin_of_module(name: str, homes: frozenset[str]) -> Origin:
    file = getattr(sys.modules.get(name), "__file__", None)
    return origin_of_code(file or "", name, homes)


def origin_of_class(kind: type, homes: frozenset[str]) -> Origin:
    module = str(kind.__module__)
    is_written_in_python = "__module__" in vars(kind) and not hasattr(builtins, kind.__name__)
    if module == "builtins" and is_written_in_python:  # `exec` names no module
        return Origin.USER
    return origin_of_module(module, homes)
