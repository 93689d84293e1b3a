"""The settings that a module holds as attributes, in any framework."""

import contextlib
import copy
import enum
import functools
import inspect
import typing
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

_FRAMEWORKS = ("builtins", "equinox", "flax", "functools", "jax", "jaxlib", "torch")
_DEEPEST = 8  # modules within modules


class Attribute(NamedTuple):
    value: Any
    owner: str  # the path of the module that has it
    is_given: bool  # whether the constructor takes it by this name. If not, it may have been computed from others
    annotation: Any = None


def is_integers(value: Any) -> bool:
    """Whether it is a tuple such as a stride or a dilation."""
    return type(value) in (tuple, list) and bool(value) and all(type(item) is int for item in value)


def _is_setting(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool | enum.Enum) or is_integers(value)


def is_frameworks(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _FRAMEWORKS


def joined(path: str, name: str) -> str:
    return ".".join(filter(None, (path, name)))


def _constructor_parameters(kind: type) -> dict[str, Any]:
    """Their annotations, by name."""
    found = {}
    for base in reversed(kind.__mro__):
        with contextlib.suppress(Exception):  # it has no signature, or an annotation cannot be resolved
            found |= dict.fromkeys(inspect.signature(base.__init__).parameters)
            found |= typing.get_type_hints(base.__init__)
    return found


def own_attributes(module: Any, path: str, buffers: Mapping[str, Any] = {}) -> dict[str, Attribute]:
    """By their paths. A framework's own module has no hand-written derivative, and its kernels may trust its sizes."""
    if is_frameworks(type(module)):
        return {}
    given, found = _constructor_parameters(type(module)), {}
    for name, value in vars(module).items():
        is_setting = _is_setting(value) or (isinstance(value, str) and name in given)
        if is_setting and not name.startswith("_"):
            found[joined(path, name)] = Attribute(value, path, name in given, given.get(name))
    return found | {joined(path, name): Attribute(buffer, path, name in given) for name, buffer in buffers.items()}


def _is_module(thing: Any) -> bool:
    is_function = isinstance(thing, type | FunctionType | MethodType | functools.partial)
    is_wrapper = type(thing).__module__.startswith("jax")  # a copy of a custom rule would keep its old derivative
    return callable(thing) and not (is_function or is_wrapper) and hasattr(thing, "__dict__")


def _modules(module: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not _is_module(module) or path.count(".") > _DEEPEST:
        return
    yield path, module
    for name, value in vars(module).items():
        if not name.startswith("_"):
            yield from _modules(value, joined(path, name))


def all_attributes(function: Any) -> dict[str, Attribute]:
    """Those of a callable object or of a method's owner, and of the callable objects that it holds."""
    while isinstance(function, functools.partial):
        function = function.func
    found = {}
    for path, module in _modules(getattr(function, "__self__", function), ""):
        found |= own_attributes(module, path)
    return found


def with_attribute(function: Any, path: str, value: Any) -> Any:
    """A copy in which one of `all_attributes` has another value."""
    if isinstance(function, functools.partial):
        return functools.partial(with_attribute(function.func, path, value), *function.args, **function.keywords)
    if hasattr(function, "__self__"):
        return getattr(with_attribute(function.__self__, path, value), function.__name__)
    name, _, rest = path.partition(".")
    other = copy.copy(function)
    vars(other)[name] = with_attribute(vars(function)[name], rest, value) if rest else value
    return other
