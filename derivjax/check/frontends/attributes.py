"""The settings that a module holds as attributes, in any framework, and copies of it with other values for them."""

import argparse
import contextlib
import copy
import dataclasses
import enum
import functools
import inspect
import typing
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from derivjax.check.arrays import is_module

_FRAMEWORKS = ("equinox", "flax", "jax", "jaxlib", "torch")
_DEEPEST = 6  # objects within objects
_LONGEST = 4  # tuple of numbers that is a setting, and not data
_MOST_ITEMS = 200  # of a list or a dict that may hold settings


class Attribute(NamedTuple):
    value: Any
    owner: str  # the path of the object that has it
    is_given: bool  # whether the constructor takes it by this name. If not, it may have been computed from others
    annotation: Any = None


def is_few(value: Any, kind: type) -> bool:
    """Whether it is a short tuple of such numbers, as a stride or Adam's betas are."""
    return type(value) in (tuple, list) and 0 < len(value) <= _LONGEST and all(type(item) is kind for item in value)


def is_configuration(thing: Any) -> bool:
    """Whether it only holds values, so that a copy of it is harmless."""
    is_record = dataclasses.is_dataclass(thing) or isinstance(thing, SimpleNamespace | argparse.Namespace)
    return (is_record or type(thing).__name__.endswith("Config")) and hasattr(thing, "__dict__") and not callable(thing)


def is_callable_object(thing: Any) -> bool:
    """JAX's own wrappers do not count, since a copy of a custom rule would keep its old derivative."""
    is_function = isinstance(thing, type | FunctionType | MethodType | functools.partial)
    is_wrapper = type(thing).__module__.startswith("jax")
    return callable(thing) and hasattr(thing, "__dict__") and not (is_function or is_wrapper)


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


def _members(thing: Any) -> Mapping[str, Any]:
    if type(thing) in (tuple, list):
        return {str(number): item for number, item in enumerate(thing[:_MOST_ITEMS])}
    table = thing if type(thing) is dict else vars(thing)
    is_name = lambda name: isinstance(name, str) and name.isidentifier() and "__" not in name
    return {name: value for name, value in table.items() if is_name(name)} if len(table) <= _MOST_ITEMS else {}


def _own_settings(holder: Any, path: str) -> Iterator[tuple[str, Attribute]]:
    """A framework's own module has no hand-written derivative, and its kernels may trust its sizes."""
    if type(holder) in (tuple, list) or type(holder).__module__.partition(".")[0] in _FRAMEWORKS:
        return
    members = _members(holder)
    is_plain = isinstance(holder, dict | SimpleNamespace | argparse.Namespace)
    given = dict.fromkeys(members) if is_plain else _constructor_parameters(type(holder))
    for name, value in members.items():
        is_number = isinstance(value, int | float | np.number | np.bool | enum.Enum)
        is_choice = name in given and (value is None or isinstance(value, str))
        if is_number or is_choice or is_few(value, int) or is_few(value, float):
            yield joined(path, name), Attribute(value, path, name in given, given.get(name))


def attributes_of(holder: Any, path: str = "", depth: int = 0) -> dict[str, Attribute]:
    """Its own, and those of the configurations and callable objects in it, by their paths. A PyTorch module inside it
    is not entered, since that has its attributes set in place."""
    found = dict(_own_settings(holder, path))
    for name, member in _members(holder).items() if depth < _DEEPEST else ():
        is_container = type(member) in (tuple, list, dict) and not name.startswith("_")
        if is_container or is_configuration(member) or (is_callable_object(member) and not is_module(member)):
            found |= attributes_of(member, joined(path, name), depth + 1)
    return found


def attributes_of_function(function: Any) -> dict[str, Attribute]:
    """Those of a callable object, or of a method's owner."""
    while isinstance(function, functools.partial):
        function = function.func
    owner = getattr(function, "__self__", function)
    return attributes_of(owner) if is_callable_object(owner) and not is_module(owner) else {}


def with_attribute(holder: Any, path: str, value: Any) -> Any:
    """A shallow copy, in which the attribute at this path has another value."""
    if not path:
        return value
    if isinstance(holder, functools.partial):
        return functools.partial(with_attribute(holder.func, path, value), *holder.args, **holder.keywords)
    if isinstance(holder, MethodType):
        return getattr(with_attribute(holder.__self__, path, value), holder.__name__)
    name, _, rest = path.partition(".")
    member = with_attribute(_members(holder)[name], rest, value)
    if type(holder) in (tuple, list):
        return type(holder)(member if str(number) == name else item for number, item in enumerate(holder))
    other = copy.copy(holder)
    (other if type(other) is dict else vars(other))[name] = member
    return other
